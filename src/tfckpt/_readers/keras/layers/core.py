"""Dense layers, embeddings, masking, dropout, and the layers of keras.applications."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tfckpt._graph.graph import Value, rank_of
from tfckpt._readers.keras.builder import LayerBuilder, expect_rank
from tfckpt._readers.keras.catalog import BIAS, Is, LayerClass, Masks, Options, WeightSpec
from tfckpt._readers.keras.layers.activations import activate
from tfckpt._storage.tensors.dtypes import INT32, INT64
from tfckpt._storage.tensors.regions import Shape

_KERNEL = WeightSpec("kernel", {"units": -1})
_LORA = "lora_rank lora_alpha"


def _affine(build: LayerBuilder, x: Value, prefix: str = "") -> Value:
    y = build.op("MatMul" if rank_of(x) == 2 else "BatchMatMulV2", build.cast(x), build.weight(f"{prefix}kernel"))
    return build.with_weight("BiasAdd", y, f"{prefix}bias")


@LayerClass(
    "Dense",
    f"units! activation use_bias=true {_LORA}",
    [Masks.KEEPS, Is.LAST_AXIS_ONLY],
    [_KERNEL, BIAS],
    keras_1="TimeDistributedDense",
)
def dense(build: LayerBuilder, x: Value) -> Value:
    if rank_of(x) == 1:
        row = _affine(build, build.op("ExpandDims", x, 0))
        return activate(build, build.op("Squeeze", row, squeeze_dims=[0]))
    return activate(build, _affine(build, x))


def _output_shape(options: Options, shapes: Mapping[str, Shape]) -> Iterator[tuple[str, Any]]:
    kernel, _, output = options["equation"].replace("...", "").partition(",")[2].partition("->")
    stated = options["output_shape"]
    sizes = [stated] if isinstance(stated, int) else stated
    by_letter = dict(zip(kernel, shapes["kernel"], strict=False))
    new = [by_letter.get(letter, size) for letter, size in zip(output[-len(sizes) :], sizes, strict=False)]
    yield "output_shape", new[0] if isinstance(stated, int) else new


@LayerClass(
    "EinsumDense",
    f"equation! output_shape activation bias_axes {_LORA}",
    [Is.NOT_STANDALONE],
    [WeightSpec("kernel"), WeightSpec("bias", only_if="bias_axes")],
    sizes=_output_shape,
)
def einsum_dense(build: LayerBuilder, x: Value) -> Value:
    equation = build.options["equation"].replace(" ", "")
    y = build.op("Einsum", [build.cast(x), build.weight("kernel")], equation=equation)
    return activate(build, build.with_weight("AddV2", y, "bias"))  # it has axes of size 1, ready to be broadcast


@LayerClass(
    "Highway",
    "activation! use_bias=true",
    weights=[WeightSpec("kernel"), WeightSpec("carry_kernel"), BIAS, WeightSpec("carry_bias", only_if="use_bias")],
)
def highway(build: LayerBuilder, x: Value) -> Value:
    x = build.cast(expect_rank(x, 2))
    gate = build.op("Sigmoid", _affine(build, x, "carry_"))
    changed = activate(build, _affine(build, x))
    return build.op("AddV2", build.op("Mul", changed, gate), build.op("Mul", x, build.op("Sub", 1.0, gate)))


@LayerClass("MaxoutDense", "units! nb_feature! use_bias=true", weights=[_KERNEL, BIAS])
def maxout_dense(build: LayerBuilder, x: Value) -> Value:
    y = build.op("Einsum", [build.cast(expect_rank(x, 2)), build.weight("kernel")], equation="bi,fio->bfo")
    return build.op("Max", build.with_weight("AddV2", y, "bias"), 1)


def counted_from_end(build: LayerBuilder, indices: Value, table: Value, axis: int) -> Value:
    """From Keras 3.3, a negative index counts from the end, as in Python."""
    if build.release.version < (3, 3):
        return indices
    size = build.cast(build.size(table, axis), indices.dtype)
    return build.op("SelectV2", build.op("Less", indices, 0), build.op("AddV2", indices, size), indices)


@LayerClass(
    "Embedding",
    f"input_dim! output_dim! mask_zero {_LORA}",
    [Masks.MAKES],
    [WeightSpec("embeddings", {"input_dim": 0, "output_dim": 1})],
    retired="input_length",
)
def embedding(build: LayerBuilder, x: Value) -> Value:
    words = x if x.dtype in (INT32, INT64) else build.cast(x, INT32)
    table = build.weight("embeddings")
    y = build.op("GatherV2", table, counted_from_end(build, words, table, 0), 0)
    return build.masked(y, build.op("NotEqual", x, 0) if build.options.get("mask_zero") else None)


@LayerClass("Masking", "mask_value!", [Masks.MAKES])
def masking(build: LayerBuilder, x: Value, mask: Any = None) -> Value:
    x = build.autocast(x)
    steps = build.op("Any", build.op("NotEqual", x, build.options["mask_value"]), -1)
    return build.masked(build.op("SelectV2", build.op("ExpandDims", steps, -1), x, 0), steps)


@LayerClass("Identity", "", [Masks.MAY_KEEP, Is.NOT_STANDALONE])
def identity(build: LayerBuilder, x: Any) -> Any:
    if build.release.major == 3 and isinstance(x, Value):
        return build.same_tensor(x)
    return x


@LayerClass("ActivityRegularization", "l1 l2", [Masks.KEEPS])
@LayerClass("GaussianNoise", "stddev!", [Masks.KEEPS, Is.STEPWISE, Is.RANDOM])
@LayerClass("GaussianDropout", "rate!", [Masks.KEEPS, Is.STEPWISE, Is.RANDOM])
@LayerClass("AlphaDropout", "rate! noise_shape", [Masks.KEEPS, Is.RANDOM])
def unchanged(_build: LayerBuilder, x: Value) -> Value:
    return x


def drop(build: LayerBuilder, x: Value, rate: float, noise_shape: Any = None) -> Value:
    """`noise_shape` has a 1 for each axis that is dropped as a whole, and None for the others."""
    if build.training and rate:
        sizes: Any = build.op("Shape", x)
        if noise_shape:
            sizes = build.vector([stated or own for stated, own in zip(noise_shape, build.sizes(x), strict=True)])
        kept = build.op("GreaterEqual", build.op("RandomUniform", sizes, dtype=x.dtype), float(rate))
        return build.op("Mul", build.op("Mul", x, 1 / (1 - rate)), build.cast(kept, x.dtype))
    whole = {"_dropout_axes": [axis for axis, size in enumerate(noise_shape) if size == 1]} if noise_shape else {}
    return build.op("Identity", x, name="Dropout", _dropout_rate=float(rate), **whole)


@LayerClass("Dropout", "rate! noise_shape", [Masks.KEEPS, Is.STEPWISE, Is.MODAL])
def dropout(build: LayerBuilder, x: Value) -> Value:
    return drop(build, x, build.options["rate"], build.options.get("noise_shape"))


@LayerClass("SpatialDropout1D", "rate!", [Masks.KEEPS, Is.STEPWISE, Is.MODAL], retired="noise_shape data_format")
@LayerClass("SpatialDropout2D SpatialDropout3D", "rate! data_format", [Masks.KEEPS, Is.MODAL], retired="noise_shape")
def spatial_dropout(build: LayerBuilder, x: Value) -> Value:
    x, space = expect_rank(x, build.dimensions + 2), [1] * build.dimensions
    return drop(build, x, build.options["rate"], [None, None, *space] if build.channels_first else [None, *space, None])


# The layers that models of keras.applications bring with them

_CONVNEXT = "keras.src.applications.convnext"


@LayerClass(
    "LayerScale",
    "init_values! projection_dim!",
    [Is.NOT_STANDALONE],
    [WeightSpec("gamma", {"projection_dim": -1})],
    module=_CONVNEXT,
)
def layer_scale(build: LayerBuilder, x: Value) -> Value:
    return build.op("Mul", build.cast(x), build.weight("gamma"))


@LayerClass("StochasticDepth", "drop_path_rate!", [Is.NOT_STANDALONE, Is.RANDOM], module=_CONVNEXT)
def stochastic_depth(build: LayerBuilder, x: Value) -> Value:
    return build.same_tensor(x)


@LayerClass(
    "CustomScaleLayer",
    "scale!",
    [Is.NOT_STANDALONE],
    aliases="Custom>CustomScaleLayer",
    module="keras.src.applications.inception_resnet_v2",
)
def scaled_sum(build: LayerBuilder, inputs: list[Value]) -> Value:
    kept, scaled = (build.cast(value) for value in inputs)
    return build.op("AddV2", kept, build.op("Mul", scaled, float(build.options["scale"])))
