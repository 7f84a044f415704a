"""Convolutions and pools in a dtype for which the runtime has no kernel, as sums and maxima over patches."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tfckpt._translate.onnx.lowerings.reshaping import flipped
from tfckpt._translate.onnx.lowerings.windows import Window
from tfckpt._translate.onnx.tensor import Operand, Size


def patches(x: Operand, window: Window, first: int = 2) -> Operand:
    """From the axis `first` on, each axis of the window becomes two: the step, and the place in the window."""
    build = x.build
    for axis in reversed(range(len(window.sizes))):
        steps = build.range((x.size(first + axis) - window.spans[axis]) // window.strides[axis] + 1)
        places = build.range(window.sizes[axis]) * window.dilations[axis]
        x = x.take((steps * window.strides[axis]).unsqueezed([1]) + places, first + axis)
    return x


def pooled_patches(op: str, x: Operand, window: Window) -> Operand:
    """`op` is a reduction. `x` has its channels first, and is padded."""
    return patches(x, window).reduced(op, range(3, 2 * x.rank - 2, 2))


def convolved_patches(x: Operand, kernel: Operand, window: Window, groups: int) -> Operand:
    """`x` and the kernel are laid out as for ONNX's Conv, and `x` is padded."""
    cut = patches(x, window)
    steps, places = range(2, cut.rank, 2), range(3, cut.rank, 2)
    batch, lengths = x.size(0), [cut.size(axis) for axis in steps]
    filters, depth = kernel.size(0), math.prod(kernel.sizes()[1:])
    columns = cut.transposed([0, 1, *places, *steps]).reshaped([batch, groups, depth, math.prod(lengths)])
    product = x.build.op("MatMul", kernel.reshaped([groups, filters // groups, depth]), columns)
    return product.reshaped([batch, filters, *lengths])


def spread_patches(
    x: Operand, kernel: Operand, window: Window, groups: int, trims: Sequence[tuple[Size, Size]]
) -> Operand:
    """As ONNX's ConvTranspose, which cuts `trims` off the ends: a convolution of the input with zeros in between."""
    for axis, (stride, span, (start, end)) in enumerate(zip(window.strides, window.spans, trims, strict=True), 2):
        sizes, before, after = x.sizes(), [(0, 0)] * axis, [(0, 0)] * (x.rank - axis - 1)
        x = x.unsqueezed([axis + 1]).padded([*before, (0, 0), (0, stride - 1), *after])
        x = x.reshaped([*sizes[:axis], sizes[axis] * stride, *sizes[axis + 1 :]])
        x = x.padded([*before, (span - 1 - start, span - stride - end), *after])
    channels, per_group, *sizes = kernel.sizes()
    grouped = flipped(kernel, range(2, kernel.rank)).reshaped([groups, channels // groups, per_group, *sizes])
    kernel = grouped.transposed([0, 2, 1, *range(3, grouped.rank)])
    kernel = kernel.reshaped([groups * per_group, channels // groups, *sizes])
    return convolved_patches(x, kernel, window._replace(strides=[1] * len(sizes)), groups)
