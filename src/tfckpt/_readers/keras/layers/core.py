"""Dense layers, embeddings, masking and dropout."""

from __future__ import annotations

from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._readers.keras.builder import (
    INT32,
    INT64,
    LayerBuilder,
    NotTranslatedError,
    expect_rank,
    known_rank,
    translates,
)
from tfckpt._readers.keras.layers.activations import activate
from tfckpt._readers.keras.ranks import rank_of


def add_bias(build: LayerBuilder, x: Value, name: str = "bias") -> Value:
    bias = build.optional_weight(name)
    return x if bias is None else build.op("BiasAdd", x, bias)


def _product(build: LayerBuilder, x: Value, kernel: str = "kernel") -> Value:
    return build.op("MatMul" if rank_of(x) == 2 else "BatchMatMulV2", build.cast(x), build.weight(kernel))


@translates("Dense", keeps_mask=True)
def dense(build: LayerBuilder, x: Value) -> Value:
    if rank_of(x) == 1:
        row = add_bias(build, _product(build, build.op("ExpandDims", x, 0)))
        return activate(build, build.op("Squeeze", row, squeeze_dims=[0]))
    return activate(build, add_bias(build, _product(build, x)))


@translates("EinsumDense")
def einsum_dense(build: LayerBuilder, x: Value) -> Value:
    equation = build.options["equation"].replace(" ", "")
    y = build.op("Einsum", [build.cast(x), build.weight("kernel")], equation=equation)
    bias = build.optional_weight("bias")  # it is saved with axes of size 1, ready to be broadcast
    return activate(build, y if bias is None else build.op("AddV2", y, bias))


@translates("Highway")
def highway(build: LayerBuilder, x: Value) -> Value:
    x = build.cast(expect_rank(x, 2))
    gate = build.op("Sigmoid", add_bias(build, _product(build, x, "carry_kernel"), "carry_bias"))
    changed = activate(build, add_bias(build, _product(build, x)))
    return build.op("AddV2", build.op("Mul", changed, gate), build.op("Mul", x, build.op("Sub", 1.0, gate)))


@translates("MaxoutDense")
def maxout_dense(build: LayerBuilder, x: Value) -> Value:
    y = build.op("Einsum", [build.cast(expect_rank(x, 2)), build.weight("kernel")], equation="bi,fio->bfo")
    bias = build.optional_weight("bias")
    return build.op("Max", y if bias is None else build.op("AddV2", y, bias), 1)


def counted_from_end(build: LayerBuilder, indices: Value, table: Value, axis: int) -> Value:
    """From Keras 3.3, a negative index counts from the end, as in Python."""
    if build.release.version < (3, 3):
        return indices
    size = build.cast(build.size(table, axis), indices.dtype)
    return build.op("SelectV2", build.op("Less", indices, 0), build.op("AddV2", indices, size), indices)


@translates("Embedding")
def embedding(build: LayerBuilder, x: Value) -> Value:
    words = x if x.dtype in (INT32, INT64) else build.cast(x, INT32)
    table = build.weight("embeddings")
    y = build.op("GatherV2", table, counted_from_end(build, words, table, 0), 0)
    return build.masked(y, build.op("NotEqual", x, 0) if build.options.get("mask_zero") else None)


@translates("Masking")
def masking(build: LayerBuilder, x: Value, mask: Any = None) -> Value:
    x = build.autocast(x)
    steps = build.op("Any", build.op("NotEqual", x, build.options["mask_value"]), -1)
    return build.masked(build.op("SelectV2", build.op("ExpandDims", steps, -1), x, 0), steps)


@translates("Identity")
def identity(build: LayerBuilder, x: Any) -> Any:
    if build.release.major == 3 and isinstance(x, Value):
        return build.same_tensor(x)
    return x


@translates("ActivityRegularization", keeps_mask=True)
def unchanged(_build: LayerBuilder, x: Value) -> Value:
    return x


def refuse_training(build: LayerBuilder) -> None:
    if build.training:
        raise NotTranslatedError("is called with training=True, so its output is random; leave out --no-inference")


@translates("GaussianNoise GaussianDropout AlphaDropout", keeps_mask=True)
def noise(build: LayerBuilder, x: Value) -> Value:
    refuse_training(build)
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


@translates("Dropout", keeps_mask=True)
def dropout(build: LayerBuilder, x: Value) -> Value:
    return drop(build, x, build.options["rate"], build.options.get("noise_shape"))


@translates("SpatialDropoutND", keeps_mask=True)
def spatial_dropout(build: LayerBuilder, x: Value) -> Value:
    space = [1] * (known_rank(expect_rank(x, build.dimensions + 2)) - 2)
    return drop(build, x, build.options["rate"], [None, None, *space] if build.channels_first else [None, *space, None])
