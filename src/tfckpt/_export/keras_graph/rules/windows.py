"""Convolutions and pools, with their channels last.

Keras's own padding is used only where every backend pads as TensorFlow does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tfckpt._export.keras.calls import operation
from tfckpt._export.keras_graph import arrays, rulers
from tfckpt._export.keras_graph.arrays import elementwise
from tfckpt._export.keras_graph.rules.activations import activation_after
from tfckpt._export.keras_graph.rules.arithmetic import global_pool
from tfckpt._export.keras_graph.rules.layers import holder, with_channels
from tfckpt._export.keras_graph.rules.shapes import padded
from tfckpt._export.keras_graph.sizes import Length
from tfckpt._export.keras_graph.walk import GraphWalk, writes
from tfckpt._export.keras_graph.weights import Unread
from tfckpt._export.keras_graph.workbench import Item, NewTensor, layer_name
from tfckpt._graph.graph import Node
from tfckpt._lazy import np
from tfckpt._storage.tensors.data import Reshaped
from tfckpt._translate.primitives.lowerings.windows import Window
from tfckpt._translate.primitives.table import Untranslatable

_LAST = {"data_format": "channels_last"}


def _window(node: Node) -> Window:
    sizes = list(node.attrs["kernel_shape"])
    return Window(sizes, list(node.attrs["strides"]), list(node.attrs.get("dilations", [1] * len(sizes))))


def _stated(node: Node) -> list[tuple[int, int]]:
    count = len(node.attrs["kernel_shape"])
    pads = node.attrs.get("pads", [0] * 2 * count)
    return list(zip(pads[:count], pads[count:], strict=True))


def _same(walk: GraphWalk, lengths: Sequence[Length], window: Window) -> list[tuple[Length, Length]]:
    """What TensorFlow's SAME adds."""
    widths = []
    for length, span, stride in zip(lengths, window.spans, window.strides, strict=True):
        steps = rulers.quotient(walk, length + stride - 1, stride)
        total = None if steps is None else (steps - 1) * stride + span - length
        total = max(total, 0) if isinstance(total, int) else total
        before = None if total is None else rulers.quotient(walk, total, 2)
        widths.append((-1, -1) if total is None or before is None else (before, total - before))
    return widths


def _is_same(walk: GraphWalk, node: Node, x: Item) -> bool:
    return "auto_pad" in node.attrs or _stated(node) == _same(walk, x.shape[1:-1], _window(node))


def _padding(walk: GraphWalk, node: Node, x: Item, filling: float = 0) -> tuple[Item, str]:
    """The input, and Keras's padding for it."""
    if "auto_pad" in node.attrs or (any(node.attrs.get("pads", ())) and _is_same(walk, node, x)):
        return x, "same"
    return padded(walk, x, [(0, 0), *_stated(node), (0, 0)], filling), "valid"


def _lengths(x: Item, window: Window, padding: str) -> list[Length | None]:
    """Of the result."""
    lengths: list[Length | None] = []
    for length, span, stride in zip(x.shape[1:-1], window.spans, window.strides, strict=True):
        length = length if padding == "same" else length - span + 1
        if isinstance(length, int) and length <= 0:
            raise Untranslatable("whose window is larger than its input")
        lengths.append(-(-length // stride) if isinstance(length, int) else length if stride == 1 else None)
    return lengths


def _kernel_shape(kernel: Item | Unread) -> Any:
    return kernel.data.shape if isinstance(kernel, Unread) else kernel.shape


@writes("Conv", takes_unread=True)
def _convolution(walk: GraphWalk, node: Node, x: Any, kernel: Any, *bias: Any) -> Item:
    window, groups = _window(node), node.attrs["group"]
    *_, per_group, filters = _kernel_shape(kernel)
    if max(window.strides) > 1 and max(window.dilations) > 1:
        raise Untranslatable("that has both strides and a dilation")
    x = with_channels(walk, x, -1, per_group * groups)
    holds = walk.homes.holds(node)
    if holds and len(walk.homes.calls_like(node)) > 1 and max(window.strides) > 1 and "auto_pad" not in node.attrs:
        x, padding = padded(walk, x, [(0, 0), *_stated(node), (0, 0)]), "valid"  # the calls may differ in size
    else:
        x, padding = _padding(walk, node, x)
    shape = [x.shape[0], *_lengths(x, window, padding), filters]
    options: dict[str, Any] = {
        "strides": window.strides,
        "padding": padding,
        "dilation_rate": window.dilations,
        **_LAST,
    }
    depthwise = node.attrs["depthwise"] and len(set(window.strides)) == 1
    own_shape = (*window.sizes, groups, filters // groups) if depthwise else _kernel_shape(kernel)
    if not holds:
        kernel = walk.tensor(arrays.reshaped(walk, walk.item(kernel), own_shape))
        result = walk.op("DepthwiseConv" if depthwise else "Conv", x, kernel, shape=shape, **options)
        return elementwise(walk, "Add", result, walk.item(bias[0])) if bias else result
    activation = activation_after(walk, node)
    options |= {"depth_multiplier": filters // groups} if depthwise else {"filters": filters, "groups": groups}
    options |= {"kernel_size": window.sizes, "activation": activation.name, "use_bias": bool(bias)}
    kind = f"{'Depthwise' * depthwise}Conv{len(window.sizes)}D"
    data = [Reshaped(kernel.as_float32, own_shape) if depthwise else kernel.as_float32, *(b.as_float32 for b in bias)]
    result = walk.call(holder(walk, node, kind, [kernel, *bias], data, **options), [x], shape, "float32")
    walk.absorb(activation.nodes, result)
    return result


@writes("ConvTranspose", takes_unread=True)
def _transposed_convolution(walk: GraphWalk, node: Node, x: Any, kernel: Any, *bias: Any) -> Item:
    """On PyTorch, some releases shift the result of `same` if it cuts more off one end than off the other."""
    window, (*_, filters, channels) = _window(node), _kernel_shape(kernel)
    extras = node.attrs.get("output_padding", [0] * len(window.sizes))
    trims = [(start, end - extra) for (start, end), extra in zip(_stated(node), extras, strict=True)]
    surpluses = [size - stride for size, stride in zip(window.sizes, window.strides, strict=True)]
    is_same = all(
        start == end and start + end == surplus for (start, end), surplus in zip(trims, surpluses, strict=True)
    )
    x = with_channels(walk, x, -1, channels)
    if is_same:
        trims, surpluses = [(0, 0)] * len(trims), [0] * len(trims)
    else:
        # A result of `valid` is as long as if the window were no shorter than the stride.
        trims = [(start, end + max(-surplus, 0)) for (start, end), surplus in zip(trims, surpluses, strict=True)]
        added = [max(-(end // stride), 0) for (_, end), stride in zip(trims, window.strides, strict=True)]
        x = padded(walk, x, [(0, 0), *((0, count) for count in added), (0, 0)])
        trims = [
            (start, end + count * stride)
            for (start, end), count, stride in zip(trims, added, window.strides, strict=True)
        ]
    lengths = [
        length * stride + max(surplus, 0)
        for length, stride, surplus in zip(x.shape[1:-1], window.strides, surpluses, strict=True)
    ]
    shape = [x.shape[0], *lengths, filters]
    options: dict[str, Any] = {"strides": window.strides, "padding": "same" if is_same else "valid", **_LAST}
    if not walk.homes.holds(node):
        new = operation("ConvTranspose", layer_name([walk.scope]), dilation_rate=[1] * len(trims), **options)
        result: Item = walk.call(new, [x, walk.tensor(walk.item(kernel))], shape, "float32")
        return _cropped(walk, elementwise(walk, "Add", result, walk.item(bias[0])) if bias else result, trims)
    activation = activation_after(walk, node)
    options |= {"filters": filters, "kernel_size": window.sizes, "activation": activation.name, "use_bias": bool(bias)}
    new = holder(walk, node, f"Conv{len(trims)}DTranspose", [kernel, *bias], **options)
    result = _cropped(walk, walk.call(new, [x], shape, "float32"), trims)
    walk.absorb(activation.nodes, result)
    return result


def _cropped(walk: GraphWalk, x: Item, trims: list[tuple[int, int]]) -> Item:
    if not any(start or end for start, end in trims):
        return x
    lengths = [length - start - end for length, (start, end) in zip(x.shape[1:-1], trims, strict=True)]
    options = {"cropping": trims[0]} if len(trims) == 1 else {"cropping": trims, **_LAST}
    return walk.layer(f"Cropping{len(trims)}D", "crop", x, [x.shape[0], *lengths, x.shape[-1]], **options)


def _pooled(walk: GraphWalk, kind: str, x: Item, window: Window, padding: str = "valid") -> NewTensor:
    shape = [x.shape[0], *_lengths(x, window, padding), x.shape[-1]]
    options = {"pool_size": window.sizes, "strides": window.strides, "padding": padding, **_LAST}
    return walk.layer(f"{kind}Pooling{len(window.sizes)}D", "pool", x, shape, **options)


@writes("MaxPool")
def _max_pool(walk: GraphWalk, node: Node, x: Item) -> Item:
    if len(node.outputs) > 1:
        raise Untranslatable("that gives positions too")
    x, padding = _padding(walk, node, x, -math.inf)
    return _pooled(walk, "Max", x, _window(node), padding)


@writes("AveragePool")
def _average_pool(walk: GraphWalk, node: Node, x: Item) -> Item:
    """Padding does not count towards an average. With `same` it does on PyTorch, in some releases."""
    window = _window(node)
    widths: Any = _same(walk, x.shape[1:-1], window) if "auto_pad" in node.attrs else _stated(node)
    if all(pair == (0, 0) for pair in widths):
        return _pooled(walk, "Average", x, window)
    ones = arrays.broadcast(walk, np.array(1, np.float32), [1, *x.shape[1:-1], 1])
    if "auto_pad" in node.attrs:
        raise Untranslatable("that pads and skips elements of a picture with a free size")
    sums, counts = (
        _pooled(walk, "Average", padded(walk, each, [(0, 0), *widths, (0, 0)]), window) for each in (x, ones)
    )
    return walk.op("Divide", sums, counts)


@writes("GlobalAveragePool")
def _global_pool(walk: GraphWalk, node: Node, x: Item) -> Item:
    return global_pool(walk, "Average", x, keep=True)


@writes("LRN")
def _local_response(walk: GraphWalk, node: Node, x: Item) -> Item:
    size, last = node.attrs["size"], x.ndim - 1
    squares = padded(walk, elementwise(walk, "Square", x), [*[(0, 0)] * last, (size // 2, size // 2)])
    total = arrays.indexed(walk, squares, {last: slice(size - 1, None)})
    for start in range(size - 1):
        total = elementwise(walk, "Add", total, arrays.indexed(walk, squares, {last: slice(start, start + 1 - size)}))
    base = elementwise(
        walk, "Add", elementwise(walk, "Multiply", total, node.attrs["alpha"] / size), node.attrs["bias"]
    )
    return walk.op("Divide", x, elementwise(walk, "Power", base, node.attrs["beta"]))
