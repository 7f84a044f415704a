"""Layer ops, but for the convolutions and the recurrent ones, and TensorFlow's own ops that normalise."""

from __future__ import annotations

import math

from tfckpt._graph.graph import Node
from tfckpt._graph.shapes import inverse
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.checks import as_indices
from tfckpt._translate.primitives.lowerings.reshaping import as_given, channels_first
from tfckpt._translate.primitives.operand import Operand
from tfckpt._translate.primitives.table import lowers


@lowers("_Linear")
def _linear(build: OpBuilder, node: Node, x: Operand, kernel: Operand, *bias: Operand) -> Operand:
    count = node.attrs["axes"]
    summed, widths = kernel.sizes()[:count], kernel.sizes()[count:]
    if count > 1:
        x = x.reshaped([*x.sizes()[:-count], math.prod(summed)])
    if kernel.rank > 2:
        kernel = kernel.reshaped([math.prod(summed), math.prod(widths)])
        bias = tuple(each.reshaped([math.prod(widths)]) for each in bias)
    is_turned = bool(kernel.order) and x.rank == 2  # that costs nothing, so a tied weight is stored once
    result = build.op("_Linear", x, kernel.stored if is_turned else kernel, *bias, transB=int(is_turned))
    result.known((*(x.shape or ())[:-1], (kernel.shape or ())[-1]))
    return result if len(widths) == 1 else result.reshaped([*result.sizes()[:-1], *widths])


@lowers("_Embedding")
def _embedding(build: OpBuilder, node: Node, table: Operand, ids: Operand) -> Operand:
    return table.take(as_indices(ids))


@lowers("_BatchNorm")
def _batch_norm(build: OpBuilder, node: Node, x: Operand, *weights: Operand) -> Operand:
    channels = x.known(node.outputs[0].shape).rank + node.attrs["axis"]
    order = [0, channels, *(axis for axis in range(1, x.rank) if axis != channels)]
    vectors = [each if each.rank == 1 else each.reshaped([x.size(channels)]) for each in weights]
    wide = x.transposed(order).cast(vectors[0].dtype)
    result = wide.apply("BatchNormalization", *vectors, epsilon=node.attrs["epsilon"], _momentum=node.attrs["momentum"])
    return result.known(wide.shape).cast(x.dtype).transposed(inverse(order))


@lowers("_LayerNorm")
def _layer_norm(build: OpBuilder, node: Node, x: Operand, *weights: Operand) -> Operand:
    axis = node.attrs["axis"]
    shaped = (each.reshaped(x.sizes()[axis:]) for each in weights)
    return build.op("LayerNormalization", x, *shaped, axis=axis, epsilon=node.attrs["epsilon"]).known(x.shape)


@lowers("_Attention")
def _attention(build: OpBuilder, node: Node, *inputs: Operand) -> Operand:
    if len(inputs) > 3 and inputs[3].shape is not None and inputs[3].rank < 2:  # PyTorch wants queries and keys
        inputs = (*inputs[:3], inputs[3].reshaped([1, -1]))
    attrs = {name: node.attrs[name] for name in ("scale", "dropout", "causal") if name in node.attrs}
    return build.op("_Attention", *inputs, **attrs)


def _normalised(x: Operand, epsilon: float, *statistics: Operand) -> Operand:
    """The statistics are the scale, the offset, the mean and the variance."""
    working = statistics[0].dtype
    return x.build.op("BatchNormalization", x.cast(working), *statistics, epsilon=epsilon).known(x.shape).cast(x.dtype)


def by_own_statistics(x: Operand, scale: Operand, offset: Operand, epsilon: float) -> tuple[Operand, Operand, Operand]:
    """A batch norm in training mode, which Keras's layer norm is too. Gives the mean and the variance as well."""
    axes, wide = [0, *range(2, x.rank)], x.cast(scale.dtype)
    mean = wide.reduced("ReduceMean", axes, keep=True)
    centred = wide - mean
    variance = (centred * centred).reduced("ReduceMean", axes, keep=True)
    scale, offset = (each.unsqueezed(range(1, x.rank - 1)) for each in (scale, offset))
    return (centred / (variance + epsilon).apply("Sqrt") * scale + offset).cast(x.dtype), mean, variance


@lowers("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _fused_batch_norm(
    build: OpBuilder, node: Node, x: Operand, scale: Operand, offset: Operand, mean: Operand, variance: Operand
) -> list[Operand]:
    rank, epsilon = len(node.attrs["data_format"]), float(node.attrs["epsilon"])
    x = channels_first(x, node, rank)
    if not node.attrs["is_training"]:
        return [as_given(_normalised(x, epsilon, scale, offset, mean, variance), node, rank), mean, variance]
    if not any(value.is_used for value in node.outputs[1:]):
        return [as_given(build.op("_BatchStatistics", x, scale, offset, epsilon=epsilon).known(x.shape), node, rank)]
    result, own_mean, own_variance = by_own_statistics(x, scale, offset, epsilon)
    axes = [0, *range(2, rank)]
    count = math.prod(x.size(axis) for axis in axes)
    correction = build.tensor(count).cast(scale.dtype) / build.tensor(build.maximum(count - 1, 1)).cast(scale.dtype)
    updated = [own_mean.squeezed(axes), own_variance.squeezed(axes) * correction]
    if (factor := node.attrs.get("exponential_avg_factor", 1.0)) != 1:
        updated = [old * (1 - factor) + new * factor for old, new in zip((mean, variance), updated, strict=True)]
    return [as_given(result, node, rank), *updated]


@lowers("BatchNormWithGlobalNormalization")
def _oldest_batch_norm(
    build: OpBuilder, node: Node, x: Operand, mean: Operand, variance: Operand, offset: Operand, scale: Operand
) -> Operand:
    scale = scale if node.attrs["scale_after_normalization"] else build.filled(mean.dims(), 1, mean.dtype)
    epsilon = float(node.attrs["variance_epsilon"])
    return as_given(_normalised(channels_first(x, node), epsilon, scale, offset, mean, variance), node)


@lowers("LRN")
def _local_response(build: OpBuilder, node: Node, x: Operand) -> Operand:
    """The primitive divides alpha by the window's size."""
    size = 2 * node.attrs["depth_radius"] + 1
    alpha, beta, bias = (float(node.attrs[name]) for name in ("alpha", "beta", "bias"))
    return as_given(build.op("LRN", channels_first(x, node), size=size, alpha=alpha * size, beta=beta, bias=bias), node)
