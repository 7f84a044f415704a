"""Batch normalisation, and local response normalisation."""

from __future__ import annotations

import math

from tfckpt._graph.graph import Node
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.lowerings.reshaping import as_given, channels_first
from tfckpt._translate.primitives.operand import Operand
from tfckpt._translate.primitives.table import lowers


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
def _batch_norm(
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
