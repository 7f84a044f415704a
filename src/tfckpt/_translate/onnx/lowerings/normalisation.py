"""Batch normalisation, and local response normalisation."""

from __future__ import annotations

from tfckpt._graph.graph import Node
from tfckpt._translate.onnx.builder import OnnxBuilder
from tfckpt._translate.onnx.lowerings.reshaping import as_given, channels_first
from tfckpt._translate.onnx.table import is_used, lowers
from tfckpt._translate.onnx.tensor import Operand, Size


def normalised(x: Operand, epsilon: float, *statistics: Operand) -> Operand:
    """The statistics are the scale, the offset, the mean and the variance."""
    working = statistics[0].dtype
    return x.build.op("BatchNormalization", x.cast(working), *statistics, epsilon=epsilon).known(x.shape).cast(x.dtype)


@lowers("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(
    build: OnnxBuilder, node: Node, x: Operand, scale: Operand, offset: Operand, mean: Operand, variance: Operand
) -> list[Operand]:
    rank, epsilon = len(node.attrs["data_format"]), float(node.attrs["epsilon"])
    x = channels_first(x, node, rank)
    if not node.attrs["is_training"]:
        return [as_given(normalised(x, epsilon, scale, offset, mean, variance), node, rank), mean, variance]
    if build.for_training and not any(map(is_used, node.outputs[1:])):
        return [as_given(build.op("_BatchStatistics", x, scale, offset, epsilon=epsilon).known(x.shape), node, rank)]
    # Keras's layer normalisation is written this way too, so this is not only for training.
    axes, wide = [0, *range(2, rank)], x.cast(scale.dtype)
    own_mean = wide.reduced("ReduceMean", axes, keep=True)
    centred = wide - own_mean
    own_variance = (centred * centred).reduced("ReduceMean", axes, keep=True)
    scale, offset = (each.unsqueezed(range(1, rank - 1)) for each in (scale, offset))
    result = (centred / (own_variance + epsilon).apply("Sqrt") * scale + offset).cast(x.dtype)
    count: Size = 1
    for axis in axes:
        count = count * x.size(axis)
    correction = build.tensor(count).cast(scale.dtype) / build.tensor(build.maximum(count - 1, 1)).cast(scale.dtype)
    updated = [own_mean.squeezed(axes), own_variance.squeezed(axes) * correction]
    if (factor := node.attrs.get("exponential_avg_factor", 1.0)) != 1:
        updated = [old * (1 - factor) + new * factor for old, new in zip((mean, variance), updated, strict=True)]
    return [as_given(result, node, rank), *updated]


@lowers("BatchNormWithGlobalNormalization")
def _oldest_batch_norm(
    build: OnnxBuilder, node: Node, x: Operand, mean: Operand, variance: Operand, offset: Operand, scale: Operand
) -> Operand:
    scale = scale if node.attrs["scale_after_normalization"] else build.filled(mean.dims(), 1, mean.dtype)
    epsilon = float(node.attrs["variance_epsilon"])
    return as_given(normalised(channels_first(x, node), epsilon, scale, offset, mean, variance), node)


@lowers("LRN")
def _local_response(build: OnnxBuilder, node: Node, x: Operand) -> Operand:
    """ONNX divides alpha by the window's size, and ONNX Runtime takes only positive numbers."""
    radius, x = node.attrs["depth_radius"], channels_first(x, node)
    size, (alpha, beta, bias) = 2 * radius + 1, (float(node.attrs[name]) for name in ("alpha", "beta", "bias"))
    if alpha > 0 and beta > 0:
        return as_given(build.op("LRN", x, size=size, alpha=alpha * size, beta=beta, bias=bias), node)
    window = {"kernel_shape": [size, 1, 1], "pads": [radius, 0, 0] * 2, "count_include_pad": 1}
    means = build.op("AveragePool", (x * x).unsqueezed([1]), **window).known((None,) * 5).squeezed([1])
    return as_given(x / (means * (alpha * size) + bias).apply("Pow", beta), node)
