"""Convolutions and pooling, with their gradients."""

from __future__ import annotations

from collections.abc import Sequence

from tfckpt._graph.ops.description import describe
from tfckpt._graph.ops.pieces import padded
from tfckpt._graph.ops.rule import Mixing, Op, Output
from tfckpt._graph.ops.symbols import Dim, Dims, replaced


def _rank(op: Op) -> int:
    return 5 if "3D" in op.kind else 4


def channel_axis(op: Op, rank: int) -> int:
    return 1 if op.attr("data_format", "").startswith("NC") and rank > 1 else rank - 1


def _spatial_axes(op: Op) -> list[int]:
    return [axis for axis in range(1, _rank(op)) if axis != channel_axis(op, _rank(op))]


def slide(op: Op, axis: int, extent: Dim, window: Dim, stride: int) -> Dim:
    """The number of places that a window takes along an axis."""
    dilations = op.attr("dilations") or op.attr("rates")
    dilation = dilations[axis] if dilations else 1
    if window.size != 1 or stride != 1:
        op.mixes([extent], Mixing.ORDERED)
    op.mixes([window], Mixing.ORDERED)
    if op.attr("padding") == "SAME":
        return extent if stride == 1 else op.formula(lambda size: -(-size // stride), extent)
    padding = sum(op.attr("explicit_paddings", ())[2 * axis : 2 * axis + 2])
    too_small = "slides a window that would be larger than its input"
    op.require(lambda size, span: size + padding > (span - 1) * dilation, extent, window, why=too_small)
    return op.formula(lambda size, span: (size + padding - (span - 1) * dilation - 1) // stride + 1, extent, window)


def _convolved(op: Op, image: Dims, kernel: Dims) -> Dims:
    channel = channel_axis(op, _rank(op))
    *window, into, out = kernel
    result = list(image)
    result[channel] = _channels_out(op, image[channel], into, out)
    for axis, span in zip(_spatial_axes(op), window, strict=True):
        result[axis] = slide(op, axis, image[axis], span, op.attr("strides")[axis])
    return tuple(result)


def _channels_out(op: Op, channels: Dim, into: Dim, out: Dim) -> Dim:
    if op.kind.startswith("Depthwise"):
        channels = op.tie(channels, into)
        if op.turns_grey(channels) and channels.size and out.size:  # the one channel gets every colour's filters
            filters = channels.size * out.size
            op.suggest(out, lambda count: filters // count, channels)
            return Dim(filters)
        if out.size == 1:
            op.pin([out], "has one filter per channel")
            return channels
        return op.product(channels, out, free=channels)
    if into.size and out.size and channels.size and channels.size != into.size:
        groups = op.fixed(channels.size // into.size, "splits the channels into a fixed number of groups")
        each = Dim(out.size // (groups.size or 1))
        op.tie(channels, op.product(groups, into, free=into))
        op.contracts(into)
        return op.tie(out, op.product(groups, each, free=each))
    if "Backprop" in op.kind:
        op.tie(channels, into)
    else:
        op.contracts(channels, into)
    return out


def _as_shape(op: Op, index: int) -> Dims:
    """An input that gives a shape. In the first 3-D gradients it was a tensor of that shape instead."""
    is_tensor = op.kind in ("Conv3DBackpropInput", "Conv3DBackpropFilter")
    return op.shape(index, 5) if is_tensor else op.cells(index, _rank(op))


@describe("Conv2D", weights={1: "HWIO"})
@describe("Conv3D", weights={1: "DHWIO"})
@describe("DepthwiseConv2dNative", weights={1: "HWIM"})
def _convolution(op: Op) -> Output:
    return _convolved(op, op.shape(0, _rank(op)), op.shape(1, _rank(op)))


@describe("FusedPadConv2D FusedResizeAndPadConv2D")
def _fused_convolution(op: Op) -> Output:
    """The tool optimize_for_inference writes these. The margins and the kernel are the last two inputs."""
    image = op.shape(0, 4)
    if "Resize" in op.kind:
        op.mixes([*image[1:3], *op.cells(1, 2)], Mixing.ORDERED)
        image = (image[0], *op.cells(1, 2), image[3])
    return _convolved(op, padded(op, image, op.cells(-2, 8)), op.shape(-1, 4))


@describe("Conv2DBackpropInput", weights={1: "HWOI"})
@describe("Conv3DBackpropInput Conv3DBackpropInputV2", weights={1: "DHWOI"})
@describe("DepthwiseConv2dNativeBackpropInput")
def _transposed_convolution(op: Op) -> Output:
    rank = _rank(op)
    image, kernel, small = _as_shape(op, 0), op.shape(1, rank), op.shape(2, rank)
    op.same(_convolved(op, image, kernel), small)
    channel = channel_axis(op, rank)
    op.contracts(small[channel])
    for axis in _spatial_axes(op):
        old, stride = (image[axis].size or 0, small[axis].size or 0), op.attr("strides")[axis]
        op.suggest(image[axis], lambda size, old=old, stride=stride: old[0] + (size - old[1]) * stride, small[axis])
    channels = kernel[-2] if image[channel].size is None else image[channel]
    return (op.tie(image[0], small[0]), *replaced(image, channel, channels)[1:])


@describe("Conv2DBackpropFilter Conv3DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter")
def _kernel_gradient(op: Op) -> Output:
    kernel = _as_shape(op, 1)
    op.same(_convolved(op, op.shape(0, _rank(op)), kernel), op.inputs[2].shape)
    return kernel


@describe("Dilation2D")
def _dilation(op: Op) -> Output:
    (batch, *extents, channels), (*window, depth) = op.shape(0, 4), op.shape(1, 3)
    places = [slide(op, axis, extents[axis - 1], window[axis - 1], op.attr("strides")[axis]) for axis in (1, 2)]
    return (batch, *places, op.tie(channels, depth))


def _pooled(op: Op, image: Dims, spans: Sequence[int], strides: Sequence[int]) -> Dims:
    result = []
    for axis, (dim, span, stride) in enumerate(zip(image, spans, strides, strict=True)):
        if span == stride == 1:
            result.append(dim)
        elif span == dim.size and op.attr("padding") == "VALID" and op.attr("ksize"):
            op.counts("ksize", dim, axis)  # it pools the whole axis, and goes on doing so
            op.mixes([dim], Mixing.POOLED)
            result.append(op.unit())
        else:
            result.append(slide(op, axis, dim, Dim(span), stride))
    return tuple(result)


@describe("MaxPool AvgPool MaxPool3D AvgPool3D MaxPoolWithArgmax")
def _pool(op: Op) -> list[Output]:
    shape = _pooled(op, op.shape(0, _rank(op)), op.attr("ksize"), op.attr("strides"))
    if op.kind == "MaxPoolWithArgmax":  # its positions count through all the axes
        op.mixes(op.shape(0, 4)[1:], Mixing.ORDERED)
    return [shape, shape]


@describe("MaxPoolV2")
def _pool_by_inputs(op: Op) -> Output:
    spans, strides = op.literal(1), op.literal(2)
    return op.rank_only(4) if spans is None or strides is None else _pooled(op, op.shape(0, 4), spans, strides)


@describe("MaxPoolGrad MaxPool3DGrad AvgPoolGrad AvgPool3DGrad")
def _pool_gradient(op: Op) -> Output:
    image = op.cells(0, _rank(op)) if op.kind.startswith("Avg") else op.shape(0, _rank(op))
    op.same(_pooled(op, image, op.attr("ksize"), op.attr("strides")), *(value.shape for value in op.inputs[1:]))
    return image


@describe("SpaceToBatchND BatchToSpaceND SpaceToBatch BatchToSpace")
def _dilate(op: Op) -> Output:
    """These surround a convolution to dilate it. The early forms have one size of block, for a picture's two axes."""
    shape = op.shape(0)
    blocks = op.cells(1) if op.kind.endswith("ND") else (op.fixed(op.attr("block_size")),) * 2
    margins, moved = op.cells(-1, 2 * len(blocks)), shape[1 : len(blocks) + 1]
    op.mixes(moved, Mixing.ORDERED)
    result = []
    for dim, block, before, after in zip(moved, blocks, margins[::2], margins[1::2], strict=True):
        if op.kind.startswith("Space"):
            why = "pads the axis by fixed amounts, and the result must be a multiple of the dilation"
            op.require(lambda size, by, a, b: (size + a + b) % by == 0, dim, block, before, after, why=why)
            result.append(op.formula(lambda size, by, a, b: (size + a + b) // by, dim, block, before, after))
        else:
            result.append(op.formula(lambda size, by, a, b: size * by - a - b, dim, block, before, after))
    count = op.multiplied(*blocks)
    if op.kind.startswith("Space"):
        batch = op.multiplied(count, shape[0])
    else:
        why = "needs a batch that is a multiple of its block"
        op.require(lambda size, by: size % by == 0, shape[0], count, why=why)
        batch = op.formula(lambda size, by: size // by, shape[0], count)
    return (batch, *result, *shape[len(blocks) + 1 :])
