"""Convolutions and pools, with their channels last.

Keras's own padding is used only where every backend pads as TensorFlow does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from tfckpt._export.keras.calls import layer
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
from tfckpt._graph.ops.layers import LAYER
from tfckpt._lazy import np
from tfckpt._storage.tensors.data import Reshaped
from tfckpt._translate.primitives.lowerings.windows import Window
from tfckpt._translate.primitives.table import Untranslatable

_LAST: dict[str, Any] = {"data_format": "channels_last"}
#: For each axis of a picture, how much goes at the start and at the end.
Trims: TypeAlias = list[tuple[int, int]]


def _window(node: Node) -> Window:
    sizes = list(node.attrs["kernel_shape"])
    return Window(sizes, list(node.attrs["strides"]), list(node.attrs.get("dilations", [1] * len(sizes))))


def _stated(node: Node) -> list[tuple[int, int]]:
    count = len(node.attrs["kernel_shape"])
    pads = node.attrs.get("pads", [0] * 2 * count)
    return list(zip(pads[:count], pads[count:], strict=True))


def _padding(walk: GraphWalk, node: Node, x: Item, filling: float = 0) -> tuple[Item, str]:
    """The input, and Keras's padding for it."""
    if "auto_pad" in node.attrs:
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


def _groups(walk: GraphWalk, x: Item, count: int) -> list[Item]:
    """Equal parts of the last axis. The operation Conv has no groups."""
    if not isinstance(size := x.shape[-1], int):
        raise Untranslatable("whose kernel has a size that is known only as the model runs")
    return [
        arrays.indexed(walk, x, {x.ndim - 1: slice(start, start + size // count)})
        for start in range(0, size, size // count)
    ]


def _by_operation(
    walk: GraphWalk, x: Item, kernel: Item, window: Window, padding: str, depthwise: bool = False
) -> Item:
    """For a kernel that no layer holds. A config has no tuples, so DepthwiseConv can have only one number for each."""
    *sizes, per_group, filters = kernel.shape
    shape = [x.shape[0], *_lengths(x, window, padding), filters]
    if not (depthwise and len(set(window.dilations)) == 1):
        options = {"strides": window.strides, "dilation_rate": window.dilations, "padding": padding, **_LAST}
        groups = rulers.quotient(walk, x.shape[-1], per_group)
        assert isinstance(groups, int)
        pairs = zip(_groups(walk, x, groups), _groups(walk, kernel, groups), strict=True)
        parts = [
            walk.op("Conv", own, walk.tensor(part), shape=[*shape[:-1], part.shape[-1]], **options)
            for own, part in pairs
        ]
        return arrays.joined(walk, parts, -1)
    kernel = walk.tensor(arrays.reshaped(walk, kernel, [*sizes, x.shape[-1], -1]))
    options = {"strides": window.strides[0], "dilation_rate": window.dilations[0], "padding": padding, **_LAST}
    return walk.op("DepthwiseConv", x, kernel, shape=shape, **options)


def _with_bias(walk: GraphWalk, x: Item, bias: Sequence[Any]) -> Item:
    return elementwise(walk, "Add", x, walk.item(bias[0])) if bias else x


@writes("Conv", takes_unread=True)
def _convolution(walk: GraphWalk, node: Node, x: Any, kernel: Any, *bias: Any) -> Item:
    window, groups = _window(node), node.attrs["group"]
    *_, per_group, filters = _kernel_shape(kernel)
    x, padding = _padding(walk, node, with_channels(walk, x, -1, per_group * groups))
    skips: dict[int, int | slice] = {}
    if max(window.dilations) > 1:  # Keras takes no strides with it
        skips = {axis: slice(None, None, stride) for axis, stride in enumerate(window.strides, 1)}
        window = window._replace(strides=[1] * len(skips))
    depthwise = node.attrs["depthwise"] and len(set(window.strides)) == 1
    if not walk.homes.holds(node):
        result = _by_operation(walk, x, walk.item(kernel), window, padding, depthwise)
        return arrays.indexed(walk, _with_bias(walk, result, bias), skips)
    activation, data = activation_after(walk, node), [weight.as_float32 for weight in (kernel, *bias)]
    options = {"kernel_size": window.sizes, "strides": window.strides, "dilation_rate": window.dilations, **_LAST}
    options |= {"padding": padding, "activation": activation.name, "use_bias": bool(bias)}
    if depthwise:
        data[0] = Reshaped(data[0], (*window.sizes, groups, filters // groups))
    options |= {"depth_multiplier": filters // groups} if depthwise else {"filters": filters, "groups": groups}
    new = holder(walk, node, f"{'Depthwise' * depthwise}Conv{len(window.sizes)}D", [kernel, *bias], data, **options)
    result = walk.call(new, [x], [x.shape[0], *_lengths(x, window, padding), filters], "float32")
    result = arrays.indexed(walk, _separable(walk, node, x, result), skips)
    walk.absorb(activation.nodes, result)
    return result


def _separable(walk: GraphWalk, node: Node, x: NewTensor, result: NewTensor) -> NewTensor:
    """A depthwise convolution and the pointwise one after it are one layer, if they lie in one scope."""
    first, second, source = x.keras.call.layer, result.keras.call.layer, node.inputs[0].node
    if not (walk.joins and first.kind == f"Depthwise{second.kind}" and source.op == "Conv"):
        return result
    if walk.homes.is_shared(node) or walk.homes.is_shared(source) or walk.only_user(source.outputs[0]) is not node:
        return result
    is_pointwise = {*second.config["kernel_size"], *second.config["strides"], second.config["groups"]} == {1}
    is_bare = not first.config["use_bias"] and first.config["activation"] == "linear"
    scopes = {tag.name[:-1] if (tag := each.attrs.get(LAYER)) else () for each in (source, node)}
    names = [tag.name[-1] for each in (source, node) if (tag := each.attrs.get(LAYER))]
    is_one = len(scopes) == 1 and () not in scopes and "depthwise" in names[0] and "pointwise" in names[1]
    if not (is_pointwise and is_bare and is_one) or first.config["trainable"] != second.config["trainable"]:
        return result
    options = first.config | {name: second.config[name] for name in ("filters", "activation", "use_bias")}
    new = layer(f"Separable{second.kind}", **options | {"name": layer_name(scopes.pop())})
    weights = [*first.weights.values(), *second.weights.values()]
    new.weights, new.is_original = {f"vars/{place}": weight for place, weight in enumerate(weights)}, True
    walk.replaced.append(first)
    lengths = [
        length if isinstance(length, int) or max(first.config["strides"]) == 1 else None for length in result.shape[1:]
    ]
    return walk.result(new(*x.keras.call.args), "float32", [x.shape[0], *lengths])


def _spread(walk: GraphWalk, x: Item, kernel: Item, window: Window) -> Item:
    """As `valid`, for a kernel that no layer holds: a convolution of the input with zeros in between."""
    for axis, stride in enumerate(window.strides, 1):
        places = rulers.positions(walk, x.shape[axis] * stride)
        is_own = arrays.along(
            walk, elementwise(walk, "Equal", elementwise(walk, "Mod", places, stride), 0), axis, x.ndim
        )
        repeated = arrays.taken(walk, x, elementwise(walk, "FloorDivide", places, stride), axis)
        x = x if stride == 1 else elementwise(walk, "Where", is_own, repeated, 0)
    widths = [(size - 1, max(size - stride, 0)) for size, stride in zip(window.sizes, window.strides, strict=True)]
    flipped = arrays.indexed(walk, kernel, dict.fromkeys(range(len(widths)), slice(None, None, -1)))
    x, window = padded(walk, x, [(0, 0), *widths, (0, 0)]), window._replace(strides=[1] * len(widths))
    return _by_operation(walk, x, arrays.moved(walk, flipped, -1, -2), window, "valid")


def _for_valid(walk: GraphWalk, x: Item, window: Window, trims: Trims) -> tuple[Item, Trims]:
    """The input, longer if the result has to be, and what to cut off a result that has the padding `valid`."""
    widths, cuts = [], []
    for (start, end), size, stride in zip(trims, window.sizes, window.strides, strict=True):
        end += max(stride - size, 0)  # Keras takes the window to be no shorter than the stride
        widths.append((0, max(-(end // stride), 0)))
        cuts.append((start, end + widths[-1][1] * stride))
    return padded(walk, x, [(0, 0), *widths, (0, 0)]), cuts


@writes("ConvTranspose", takes_unread=True)
def _transposed_convolution(walk: GraphWalk, node: Node, x: Any, kernel: Any, *bias: Any) -> Item:
    """On PyTorch, some releases shift the result of `same` if it cuts more off one end than off the other."""
    window, (*_, filters, channels) = _window(node), _kernel_shape(kernel)
    extras = node.attrs.get("output_padding", [0] * len(window.sizes))
    trims = [(start, end - extra) for (start, end), extra in zip(_stated(node), extras, strict=True)]
    surpluses = [size - stride for size, stride in zip(window.sizes, window.strides, strict=True)]
    is_same = all(start == end == surplus / 2 for (start, end), surplus in zip(trims, surpluses, strict=True))
    x, holds = with_channels(walk, x, -1, channels), walk.homes.holds(node)
    if is_same and holds:
        trims, surpluses = [(0, 0)] * len(trims), [0] * len(trims)
    else:
        x, trims = _for_valid(walk, x, window, trims)
    if not holds:
        return _cropped(walk, _with_bias(walk, _spread(walk, x, walk.item(kernel), window), bias), trims)
    steps = zip(x.shape[1:-1], window.strides, surpluses, strict=True)
    shape = [x.shape[0], *(length * stride + max(surplus, 0) for length, stride, surplus in steps), filters]
    activation = activation_after(walk, node)
    options = {"filters": filters, "kernel_size": window.sizes, "strides": window.strides, **_LAST}
    options |= {"padding": "same" if is_same else "valid", "activation": activation.name, "use_bias": bool(bias)}
    new = holder(walk, node, f"Conv{len(trims)}DTranspose", [kernel, *bias], **options)
    result = _cropped(walk, walk.call(new, [x], shape, "float32"), trims)
    walk.absorb(activation.nodes, result)
    return result


def _cropped(walk: GraphWalk, x: Item, trims: Trims) -> Item:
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
    x, padding = _padding(walk, node, x, -math.inf)
    return _pooled(walk, "Max", x, _window(node), padding)


@writes("AveragePool")
def _average_pool(walk: GraphWalk, node: Node, x: Item) -> Item:
    """Padding does not count towards an average. With `same` it does on PyTorch, in some releases."""
    window, lengths = _window(node), x.shape[1:-1]
    if "auto_pad" not in node.attrs:
        return _averaged(walk, x, window, _stated(node))
    # The padding is known only as the model runs. So every window is averaged, and the right ones are looked up.
    x = _averaged(walk, x, window._replace(strides=[1] * len(lengths)), [(size - 1, size - 1) for size in window.sizes])
    for axis, (length, size, stride) in enumerate(zip(lengths, window.sizes, window.strides, strict=True), 1):
        if (count := rulers.quotient(walk, length + stride - 1, stride)) is None:
            raise Untranslatable("on a picture whose size is computed as the model runs")
        before = elementwise(walk, "FloorDivide", arrays.as_array((count - 1) * stride + size - length), 2)
        starts = elementwise(walk, "Multiply", rulers.positions(walk, count), stride)
        x = arrays.taken(
            walk, x, elementwise(walk, "Subtract", elementwise(walk, "Add", starts, size - 1), before), axis
        )
    return x


def _averaged(walk: GraphWalk, x: Item, window: Window, widths: Sequence[tuple[int, int]]) -> Item:
    if all(pair == (0, 0) for pair in widths):
        return _pooled(walk, "Average", x, window)
    ones = arrays.broadcast(walk, np.array(1, np.float32), [1, *x.shape[1:-1], 1])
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
