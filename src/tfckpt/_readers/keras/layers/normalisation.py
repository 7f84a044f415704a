"""Normalisation layers."""

from __future__ import annotations

from typing import Any

from tfckpt._graph.graph import Value, rank_of
from tfckpt._readers.keras.builder import AmbiguousError, LayerBuilder, NotTranslatedError, integers, known_rank
from tfckpt._readers.keras.catalog import AFFINE, MOVING, Is, LayerClass, Masks, WeightSpec
from tfckpt._readers.keras.releases import FROZEN_NORM_INFERS, SAVE_AGAIN
from tfckpt._storage.tensors.dtypes import FLOAT32

#: cuDNN's smallest epsilon. TensorFlow's fused op is given no less.
_LEAST_FUSED_EPSILON = 1.001e-5
_RENORM = [WeightSpec(name, {}, "renorm", trained=False) for name in ("moving_stddev", "renorm_mean", "renorm_stddev")]
_TRAITS = [Masks.KEEPS, Is.OPTIONAL, Is.FOR_FLOATS, Is.NOT_STANDALONE]


def axes_of(x: Value, stated: Any) -> list[int]:
    """In order, and counted from the end, so that the last axis needs no known rank."""
    axes = integers(stated)
    return axes if axes == [-1] else sorted(range(-known_rank(x), 0)[axis] for axis in axes)


def spread(build: LayerBuilder, weight: Value, axes: list[int]) -> Value:
    """A weight that has just these axes, with axes of size 1 put between and after them."""
    if axes and rank_of(weight) == len(axes):
        for axis in range(-1, axes[0], -1):
            if axis not in axes:
                weight = build.op("ExpandDims", weight, axis)
    return weight


def _weights(build: LayerBuilder, axes: list[int], *names: str) -> list[Any]:
    return [spread(build, build.weight(name), axes) if name in build.layer.weights else None for name in names]


def moments(build: LayerBuilder, x: Value, axes: list[int]) -> tuple[Value, Value]:
    mean = build.op("Mean", x, axes, keep_dims=True, name="mean")
    return mean, build.op("Mean", build.op("SquaredDifference", x, mean), axes, keep_dims=True, name="variance")


def normalise(
    build: LayerBuilder, x: Value, mean: Value, variance: Value, gamma: Value | None, beta: Value | None, epsilon: float
) -> Value:
    factor = build.op("Rsqrt", build.op("AddV2", variance, float(epsilon)))
    if gamma is not None:
        factor = build.op("Mul", factor, gamma)
    y = build.op("Mul", build.op("Sub", x, mean), factor)
    return y if beta is None else build.op("AddV2", y, beta)


@LayerClass(
    "BatchNormalization",
    "axis! epsilon! momentum=0.99 center=true scale=true renorm_clipping renorm_momentum",
    [Masks.KEEPS, Is.OPTIONAL, Is.STEPWISE, Is.MODAL],
    [*AFFINE, *MOVING, *_RENORM],
    aliases="BatchNormalizationV1 BatchNormalizationV2 SyncBatchNormalization",
    retired="mode=0 fused virtual_batch_size",
    recent="synchronized renorm",
)
def batch_normalisation(build: LayerBuilder, x: Value) -> Value:
    mask = build.mask_of(x) if build.release.version >= (2, 12) else None
    x, epsilon, mode = build.cast(x), float(build.options["epsilon"]), build.options["mode"]
    axes = axes_of(x, build.options["axis"])
    if mode == 1:  # Keras 1's normalisation of each sample
        mean, variance = moments(build, x, [-1])
        spread_out = build.op("AddV2", build.op("Sqrt", build.op("AddV2", variance, epsilon)), epsilon)
        y = build.op("RealDiv", build.op("Sub", x, mean), spread_out)
        return build.op("AddV2", build.op("Mul", y, build.weight("gamma")), build.weight("beta"))
    by_batch = build.trace.by_batch = mode == 2 or _takes_batch_statistics(build)
    fusable = build.dtype == FLOAT32 and epsilon >= _LEAST_FUSED_EPSILON and len(build.weight_shape("moving_mean")) == 1
    # The fused op would be put in inference mode again, by the names of its variables.
    if rank_of(x) == 4 and axes in ([-1], [-3]) and fusable and not (by_batch and (mask or build.shared.inference)):
        return build.move_axis(_fused(build, build.move_axis(x, axes[0], -1), epsilon, by_batch), -1, axes[0])
    gamma, beta, mean, variance = _weights(build, axes, "gamma", "beta", "moving_mean", "moving_variance")
    if by_batch:
        others = [axis for axis in range(known_rank(x)) if axis - known_rank(x) not in axes]
        mean, variance = _masked_moments(build, x, others, mask) if mask else moments(build, x, others)
    return normalise(build, x, mean, variance, gamma, beta, epsilon)


def _takes_batch_statistics(build: LayerBuilder) -> bool:
    """For inference, it still does if training has left its moving statistics as they were."""
    layer = build.layer
    if not build.trace.training:
        return False
    if not layer.trainable and build.release.may_be((2, 0), (2, 1)):
        cause = "may be from TensorFlow 2.0 or 2.1, whose frozen batch norm obeys training=True only once it is loaded"
        raise AmbiguousError(f"{cause}; {SAVE_AGAIN}")
    if not layer.trainable:
        return not build.has(FROZEN_NORM_INFERS)
    if not build.shared.inference:
        return True
    from tfckpt._graph.passes.batch_statistics import were_never_updated  # listing a file loads no pass

    return were_never_updated(*(build.shared.data[layer.weights[weight.name]].load() for weight in MOVING))


def _masked_moments(build: LayerBuilder, x: Value, axes: list[int], mask: Value) -> tuple[Value, Value]:
    shares = build.op("ExpandDims", build.cast(mask), -1)
    count = build.op("Sum", build.op("Mul", shares, build.op("OnesLike", x)), axes, keep_dims=True)

    def average(value: Value) -> Value:
        return build.op("DivNoNan", build.op("Sum", build.op("Mul", value, shares), axes, keep_dims=True), count)

    mean = average(x)
    return mean, average(build.op("SquaredDifference", x, mean))


def _fused(build: LayerBuilder, x: Value, epsilon: float, by_batch: bool) -> Value:
    mean, variance = build.weight("moving_mean"), build.weight("moving_variance")
    gamma = build.optional_weight("gamma") or build.op("Fill", build.op("Shape", mean), 1.0)
    beta = build.optional_weight("beta") or build.op("Fill", build.op("Shape", mean), 0.0)
    attrs: dict[str, Any] = {"epsilon": epsilon, "_momentum": float(build.options["momentum"])}
    return build.op("FusedBatchNormV3", x, gamma, beta, mean, variance, is_training=by_batch, **attrs)


def of_floats(build: LayerBuilder, x: Value) -> Value:
    if build.release.major == 3 and x.dtype and x.dtype.kind != "float":
        raise NotTranslatedError(
            f"is given {x.dtype.name}, to which Keras cuts its result off; cast the input to floats"
        )
    return build.cast(x)


@LayerClass(
    "LayerNormalization",
    "axis! epsilon! center! scale!",
    [*_TRAITS, Is.STEPWISE],
    lambda options: [WeightSpec("gamma")] if options.get("rms_scaling") else AFFINE,
    recent="rms_scaling",
)
def layer_normalisation(build: LayerBuilder, x: Value) -> Value:
    x, axes = of_floats(build, x), axes_of(x, build.options["axis"])
    gamma, beta = _weights(build, axes, "gamma", "beta")
    mean, variance = moments(build, x, axes)
    if build.options.get("rms_scaling"):  # despite the name, it divides by the standard deviation
        return scaled_down(build, x, variance, gamma, build.options["epsilon"])
    return normalise(build, x, mean, variance, gamma, beta, build.options["epsilon"])


def scaled_down(build: LayerBuilder, x: Value, square: Value, gamma: Value | None, epsilon: float) -> Value:
    y = build.op("Mul", x, build.op("Rsqrt", build.op("AddV2", square, float(epsilon))))
    return y if gamma is None else build.op("Mul", y, gamma)


@LayerClass("RMSNormalization", "axis! epsilon!", [Is.OPTIONAL, Is.NOT_STANDALONE], [WeightSpec("scale")])
def rms_normalisation(build: LayerBuilder, x: Value) -> Value:
    x = build.cast(x)
    square = build.op("Mean", build.op("Square", x), axes_of(x, build.options["axis"]), keep_dims=True)
    return scaled_down(build, x, square, build.weight("scale"), build.options["epsilon"])


@LayerClass("GroupNormalization", "groups! axis! epsilon! center=true scale=true", _TRAITS, AFFINE)
def group_normalisation(build: LayerBuilder, x: Value) -> Value:
    if build.release.major == 2 and build.mask_of(x):
        raise AmbiguousError("is a group normalisation with a mask, which tfckpt does not translate")
    (axis,), (groups,) = axes_of(x, build.options["axis"]), integers(build.options["groups"])
    x = build.move_axis(of_floats(build, x), axis, -1)
    *outer, channels = build.sizes(x)
    split: list[int | Value] = [channels, 1] if groups == -1 else [groups, build.op("FloorDiv", channels, groups)]
    grouped = build.reshape(x, [*outer, *split])
    mean, variance = moments(build, grouped, [*range(1, len(outer)), len(outer) + 1])
    y = build.reshape(
        normalise(build, grouped, mean, variance, None, None, build.options["epsilon"]), [*outer, channels]
    )
    y = build.with_weight("AddV2", build.with_weight("Mul", y, "gamma"), "beta")
    return build.move_axis(y, -1, axis)


def unit_length(build: LayerBuilder, x: Value, axes: Any, least_square: float = 1e-12) -> Value:
    square = build.op("Sum", build.op("Square", x), axes, keep_dims=True)
    return build.op("Mul", x, build.op("Rsqrt", build.op("Maximum", square, least_square)))


@LayerClass("UnitNormalization", "axis!", _TRAITS)
def unit_normalisation(build: LayerBuilder, x: Value) -> Value:
    least_square = 1e-24 if build.release.major == 3 else 1e-12
    return unit_length(build, build.cast(x), integers(build.options["axis"]), least_square)
