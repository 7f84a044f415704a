"""What convolutions and pools share: a window's size, steps and padding, and the patches that it covers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfckpt._graph.graph import Node
from tfckpt._lazy import np
from tfckpt._translate.primitives.lowerings.reshaping import flipped
from tfckpt._translate.primitives.op_types import is_exact
from tfckpt._translate.primitives.operand import Operand, Size, same


class Window(NamedTuple):
    """Each has one number for every axis after the batch and the channels."""

    sizes: list[int]
    strides: list[int]
    dilations: list[int]

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations, strict=True)]

    def without(self, axis: int) -> Window:
        return Window(*([*numbers[:axis], *numbers[axis + 1 :]] for numbers in self))


def spatial(node: Node, numbers: Sequence[int]) -> list[int]:
    """Of a number for each axis of the node's input, those that are not for the batch or the channels."""
    return list(numbers[2:] if node.attrs.get("data_format", "NHWC")[1] == "C" else numbers[1:-1])


def paddings(node: Node, sizes: Sequence[Size], window: Window) -> list[tuple[Size, Size]]:
    """What TensorFlow adds before and after each axis of an input with these sizes."""
    if node.attrs["padding"] == "EXPLICIT":
        amounts = node.attrs["explicit_paddings"]
        return list(zip(spatial(node, amounts[::2]), spatial(node, amounts[1::2]), strict=True))
    if node.attrs["padding"] == "VALID":
        return [(0, 0)] * len(sizes)
    return _same_paddings(sizes, window)


def _same_paddings(sizes: Sequence[Size], window: Window) -> list[tuple[Size, Size]]:
    totals = (_same_padding(*each) for each in zip(sizes, window.spans, window.strides, strict=True))
    return [(total // 2, total - total // 2) for total in totals]


def _same_padding(size: Size, span: int, stride: int) -> Size:
    if stride == 1 or span == 1:
        return span - 1
    total = span - 1 - (size + stride - 1) % stride
    return max(total, 0) if isinstance(total, int) else total.apply("Max", 0)


def padding_attributes(
    x: Operand, node: Node, window: Window, widths: Sequence[tuple[Size, Size]]
) -> dict[str, object] | None:
    """How to tell the primitive of the padding. None where it has no way to, and the input must be padded first."""
    flat = [pair[side] for side in (0, 1) for pair in widths]
    if all(isinstance(width, int) for width in flat):
        return {"pads": flat} if any(flat) else {}
    # Frameworks agree on automatic padding only where there is no dilation, and the window skips no elements.
    steps = zip(window.sizes, window.strides, window.dilations, strict=True)
    return {"auto_pad": "SAME_UPPER"} if all(size >= stride and gap == 1 for size, stride, gap in steps) else None


def lowest(x: Operand) -> float:
    """Padding that is never the maximum."""
    return -math.inf if x.dtype.kind == "float" else int(np.iinfo(x.dtype.numpy).min)


def added_axis(x: Operand, window: Window, widths: Sequence[tuple[Size, Size]]) -> int | None:
    """TensorFlow does a 1-D op as a 2-D one, on an axis of size 1 that is added for it. This finds that axis."""
    if len(window.sizes) != 2 or not x.made_by("Unsqueeze") or x.shape is None:
        return None
    added = Operand(x.build, x.value.node.inputs[1]).listed()
    unpadded = (axis for axis, (before, after) in enumerate(widths) if same(before, 0) and same(after, 0))
    return next((axis for axis in unpadded if added == [x.place(2 + axis)] and window.sizes[axis] == 1), None)


def patches(x: Operand, window: Window, first: int = 2) -> Operand:
    """From the axis `first` on, each axis of the window becomes two: the step, and the place in the window."""
    build = x.build
    for axis in reversed(range(len(window.sizes))):
        steps = build.range((x.size(first + axis) - window.spans[axis]) // window.strides[axis] + 1)
        places = build.range(window.sizes[axis]) * window.dilations[axis]
        x = x.take((steps * window.strides[axis]).unsqueezed([1]) + places, first + axis)
    return x


def _convolved_patches(x: Operand, kernel: Operand, window: Window, groups: int) -> Operand:
    """`x` and the kernel are laid out as for Conv, and `x` is padded."""
    cut = patches(x, window)
    steps, places = range(2, cut.rank, 2), range(3, cut.rank, 2)
    batch, lengths = x.size(0), [cut.size(axis) for axis in steps]
    filters, depth = kernel.size(0), math.prod(kernel.sizes()[1:])
    columns = cut.transposed([0, 1, *places, *steps]).reshaped([batch, groups, depth, math.prod(lengths)])
    product = x.build.op("MatMul", kernel.reshaped([groups, filters // groups, depth]), columns)
    return product.reshaped([batch, filters, *lengths])


def _spread_patches(
    x: Operand, kernel: Operand, window: Window, groups: int, trims: Sequence[tuple[Size, Size]]
) -> Operand:
    """As ConvTranspose, which cuts `trims` off the ends: a convolution of the input with zeros in between."""
    for axis, (stride, span, (start, end)) in enumerate(zip(window.strides, window.spans, trims, strict=True), 2):
        sizes, before, after = x.sizes(), [(0, 0)] * axis, [(0, 0)] * (x.rank - axis - 1)
        x = x.unsqueezed([axis + 1]).padded([*before, (0, 0), (0, stride - 1), *after])
        x = x.reshaped([*sizes[:axis], sizes[axis] * stride, *sizes[axis + 1 :]])
        x = x.padded([*before, (span - 1 - start, span - stride - end), *after])
    channels, per_group, *sizes = kernel.sizes()
    grouped = flipped(kernel, range(2, kernel.rank)).reshaped([groups, channels // groups, per_group, *sizes])
    kernel = grouped.transposed([0, 2, 1, *range(3, grouped.rank)])
    kernel = kernel.reshaped([groups * per_group, channels // groups, *sizes])
    return _convolved_patches(x, kernel, window._replace(strides=[1] * len(sizes)), groups)


def by_patches(op: str, x: Operand, *weights: Operand, **attrs: Any) -> Operand:
    """A Conv, ConvTranspose, MaxPool or AveragePool in any type, as sums or maxima over patches."""
    count = len(attrs["kernel_shape"])
    window = Window(attrs["kernel_shape"], attrs["strides"], attrs.get("dilations", [1] * count))
    pads = attrs.get("pads", [0] * 2 * count)
    stated = list(zip(pads[:count], pads[count:], strict=True))
    widths = _same_paddings(x.sizes()[2:], window) if "auto_pad" in attrs else stated
    everywhere = [(0, 0), (0, 0), *widths]

    def pooled(how: str, source: Operand, filling: float = 0) -> Operand:
        return patches(source.padded(everywhere, filling), window).reduced(how, range(3, 2 * x.rank - 2, 2))

    if op == "MaxPool":
        return pooled("ReduceMax", x, lowest(x))
    if op == "AveragePool":
        means, is_padded = pooled("ReduceMean", x), "auto_pad" in attrs or any(pads)
        return means / pooled("ReduceMean", x.build.filled(x.sizes(), 1, x.dtype)) if is_padded else means
    kernel, *bias = weights
    if op == "Conv":
        result = _convolved_patches(x.padded(everywhere), kernel, window, attrs["group"])
    else:
        extras = attrs.get("output_padding", [0] * count)
        trims = [(start, end - extra) for (start, end), extra in zip(widths, extras, strict=True)]
        result = _spread_patches(x, kernel, window, attrs["group"], trims)
    return result + bias[0].unsqueezed(range(1, count + 1)) if bias else result


def windowed(op: str, x: Operand, *weights: Operand, **attrs: Any) -> Operand:
    """The primitive, or patches for integers, which it does not take."""
    return x.apply(op, *weights, **attrs) if is_exact(op, x.dtype) else by_patches(op, x, *weights, **attrs)
