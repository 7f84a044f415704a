"""Convolutions, pooling, normalisation and losses, with their gradients."""

from __future__ import annotations

from tfckpt._graph.axes.dims import Dim, Dims
from tfckpt._graph.axes.op import Op, Output, UnfollowedError, rule


def _rank(op: Op) -> int:
    return 5 if "3D" in op.kind else 4


def _channel_axis(op: Op, rank: int) -> int:
    return 1 if op.attr("data_format").s.startswith(b"NC") and rank > 1 else rank - 1


def _spatial_axes(op: Op, rank: int) -> list[int]:
    return [axis for axis in range(1, rank) if axis != _channel_axis(op, rank)]


def _slide(op: Op, axis: int, extent: Dim, window: Dim) -> Dim:
    """The number of places that a window takes along an axis."""
    stride, dilations = op.attr("strides").list.i[axis], op.attr("dilations").list.i
    dilation = dilations[axis] if dilations else 1
    if op.attr("padding").s == b"SAME":
        return extent if stride == 1 else op.formula(lambda size: -(-size // stride), extent)
    padding = sum(op.attr("explicit_paddings").list.i[2 * axis : 2 * axis + 2])
    op.require(lambda size, span: size + padding > (span - 1) * dilation, extent, window)
    return op.formula(lambda size, span: (size + padding - (span - 1) * dilation - 1) // stride + 1, extent, window)


def _convolved(op: Op, image: Dims, kernel: Dims) -> Dims:
    rank = _rank(op)
    channel = _channel_axis(op, rank)
    *window, into, out = kernel
    if into.size and image[channel].size not in (None, into.size):  # grouped
        raise UnfollowedError
    op.tie(image[channel], into)
    if op.kind.startswith("Depthwise"):
        out = _multiplied(op, into, out)
    result = list(image)
    result[channel] = out
    for axis, span in zip(_spatial_axes(op, rank), window, strict=True):
        result[axis] = _slide(op, axis, image[axis], span)
    return tuple(result)


def _multiplied(op: Op, channels: Dim, multiplier: Dim) -> Dim:
    if multiplier.size == 1:
        op.pin([multiplier], "has one filter per channel")
        return channels
    return op.product(channels, multiplier, free=channels)


def _as_shape(op: Op, index: int) -> Dims:
    """An input that gives a shape. In the first 3-D gradients it was a tensor of that shape instead."""
    return op.cells(index) if len(op.shape(index)) == 1 else op.shape(index)


@rule("Conv2D Conv3D DepthwiseConv2dNative")
def _convolution(op: Op) -> Output:
    return _convolved(op, op.shape(0, _rank(op)), op.shape(1, _rank(op)))


@rule("Conv2DBackpropInput Conv3DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput")
def _transposed_convolution(op: Op) -> Output:
    image = _as_shape(op, 0) if op.inputs[0].shape else tuple(Dim() for _ in range(_rank(op)))
    op.same(_convolved(op, image, op.shape(1, _rank(op))), op.inputs[2].shape)
    return image


@rule("Conv2DBackpropFilter Conv3DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter")
def _kernel_gradient(op: Op) -> Output:
    kernel = _as_shape(op, 1)
    op.same(_convolved(op, op.shape(0, _rank(op)), kernel), op.inputs[2].shape)
    return kernel


def _pooled(op: Op, image: Dims) -> Dims:
    result = list(image)
    for axis, span in enumerate(op.attr("ksize").list.i):
        if span != 1 or op.attr("strides").list.i[axis] != 1:
            result[axis] = _slide(op, axis, image[axis], Dim(span))
    return tuple(result)


@rule("MaxPool AvgPool MaxPool3D AvgPool3D MaxPoolWithArgmax")
def _pool(op: Op) -> list[Output]:
    shape = _pooled(op, op.shape(0, _rank(op)))
    return [shape, shape] if op.kind == "MaxPoolWithArgmax" else [shape]


@rule("MaxPoolGrad MaxPool3DGrad AvgPoolGrad AvgPool3DGrad")
def _pool_gradient(op: Op) -> Output:
    image = op.cells(0) if op.kind.startswith("Avg") else op.shape(0, _rank(op))
    op.same(_pooled(op, image), *(value.shape for value in op.inputs[1:]))
    return image


@rule("ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea ResizeNearestNeighborGrad")
def _resize_image(op: Op) -> Output:
    batch, _, _, channels = op.shape(0, 4)
    return (batch, *op.cells(1), channels)


@rule("ResizeBilinearGrad ResizeBicubicGrad")
def _resize_gradient(op: Op) -> Output:
    op.tie(op.shape(0, 4)[3], op.shape(1, 4)[3])
    return op.shape(1)


@rule("SpaceToBatchND BatchToSpaceND")
def _dilate(op: Op) -> Output:
    shape, moved = op.shape(0), len(op.cells(1)) + 1
    result = (op.recorded() or tuple(Dim() for _ in shape))[:moved]
    op.pin([dim for dim in shape[:moved] + result if dim.size], "moves the axis into the batch")
    return result + shape[moved:]


@rule("BiasAdd BiasAddV1")
def _bias(op: Op) -> Output:
    shape = op.inputs[0].shape or op.recorded()
    if shape is None:
        raise UnfollowedError
    op.tie(shape[_channel_axis(op, len(shape))], *op.shape(1, 1))
    return shape


@rule("BiasAddGrad")
def _bias_gradient(op: Op) -> Output:
    shape = op.inputs[0].shape
    return op.recorded() if shape is None else (shape[_channel_axis(op, len(shape))],)


@rule(
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3 "
    "BatchNormWithGlobalNormalization"
)
def _batch_norm(op: Op) -> list[Output]:
    images = 2 if "Grad" in op.kind else 1
    shape = op.same(*(value.shape for value in op.inputs[:images])) or op.shape(0, 4)
    channels = shape[_channel_axis(op, len(shape))]
    for value in op.inputs[images:5]:
        if value.shape and value.shape[0].size != 0:  # in training the statistics are left empty
            op.tie(channels, *value.shape)
    # The reserve spaces are as long as the channels or empty, depending on the release.
    spaces = [(channels,) if (s := op.recorded(i)) is None or s[0].size != 0 else s for i in (3, 4)]
    return [shape, (channels,), (channels,), *spaces]


@rule("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(op: Op) -> list[Output]:
    logits = op.shape(0, 2)
    op.tie(logits[1], op.shape(1, 2)[1])
    return [logits[:1], logits]


@rule("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(op: Op) -> list[Output]:
    logits = op.shape(0, 2)
    return [logits[:1], logits]


@rule("OneHot")
def _one_hot(op: Op) -> Output:
    shape = op.inputs[0].shape
    axis = op.attr("axis").i if "axis" in op.node.attr else -1
    if shape is None:  # the classes are still the last axis, which is all that broadcasting needs
        shape = (Dim(),)
    at = len(shape) if axis < 0 else axis
    return shape[:at] + op.cells(1) + shape[at:]


@rule("Multinomial")
def _sample_classes(op: Op) -> Output:
    return (op.shape(0, 2)[0], *op.cells(1))


@rule("CTCLoss CTCLossV2")
def _ctc_loss(op: Op) -> list[Output]:
    logits = op.shape(0, 3)
    op.trace.windows.append((op.name, logits[2], Dim(-1 if op.kind == "CTCLoss" else 0), Dim(1)))  # the blank
    return [logits[1:2], logits]


@rule("CTCGreedyDecoder CTCBeamSearchDecoder")
def _ctc_decoder(op: Op) -> list[Output]:
    return op.all_recorded()
