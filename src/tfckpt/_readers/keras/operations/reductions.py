"""Sums, norms and other functions that go along an axis."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, integers, known_rank
from tfckpt._readers.keras.layers.normalisation import axes_of, moments, spread, unit_length
from tfckpt._readers.keras.layers.operations import function
from tfckpt._readers.keras.operations.indexing import flat_without
from tfckpt._readers.keras.operations.spellings import spelled
from tfckpt._readers.keras.type_promotion import (
    alike,
    counting,
    divide,
    floating,
    in_dtype,
    is_small_integer,
    known_dtype,
    tensor,
)
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.dtypes import BOOL, INT32

_IN_TENSORFLOW = "input_tensor axis|reduction_indices=null keepdims|keep_dims=false"
_MOST_DIFFERENCES = 64


def axes_or_all(x: Value, axis: Any) -> list[int]:
    return list(range(known_rank(x))) if axis is None else integers(axis)


def _reduce(op: str, build: LayerBuilder, x: Any, axis: Any, keep: bool) -> Value:
    x = tensor(build, x, BOOL if op in ("Any", "All") else None)
    if build.release.major == 3 and op == "Mean":
        x = floating(build, x)
    axes = axes_or_all(x, axis)
    if build.release.major == 3 and op in ("Sum", "Prod") and is_small_integer(x):
        # Keras 3 gives 32 bits. Few runtimes compute with unsigned ones.
        y = build.op(op, build.cast(x, INT32), axes, keep_dims=bool(keep))
        return build.cast(y, dtypes.BY_NAME["uint32"]) if x.dtype.name.startswith("u") else y
    return build.op(op, x, axes, keep_dims=bool(keep))


for _op in ("Sum", "Mean", "Prod", "Max", "Min", "Any", "All"):
    _name = f"math.reduce_{_op.lower()}"
    spelled(f"{_name} compat.v1.{_name}", _IN_TENSORFLOW)(partial(_reduce, _op))
    function(_op, "x axis=null keepdims=false")(partial(_reduce, _op))
function("Amax", "x axis=null keepdims=false")(partial(_reduce, "Max"))
function("Amin", "x axis=null keepdims=false")(partial(_reduce, "Min"))


@function("Average", "x weights=null axis=null")
def _average(build: LayerBuilder, x: Any, weights: Any, axis: Any) -> Value:
    """A vector of weights lies along the axis."""
    if weights is None:
        return _reduce("Mean", build, x, axis, False)
    x, weights = (floating(build, value) for value in alike(build, x, weights))
    axes = axes_or_all(x, axis)
    if known_rank(weights) < known_rank(x):
        weights = spread(build, weights, axes_of(x, axes))
    total = build.op("Sum", build.op("Mul", weights, build.op("OnesLike", x)), axes)
    return build.op("RealDiv", build.op("Sum", build.op("Mul", x, weights), axes), total)


@spelled(
    "math.count_nonzero compat.v1.math.count_nonzero",
    'input|input_tensor axis|reduction_indices=null keepdims|keep_dims=false dtype="int64"',
)
@function("CountNonzero", 'x axis=null keepdims=false dtype="int32"')
def _count_nonzero(build: LayerBuilder, x: Any, axis: Any, keep: bool, dtype: Any) -> Value:
    x = tensor(build, x)
    counted = build.cast(x if x.dtype == BOOL else build.op("NotEqual", x, 0), INT32)
    return in_dtype(build, build.op("Sum", counted, axes_or_all(x, axis), keep_dims=bool(keep)), dtype)


@function("math.reduce_variance", "input_tensor axis=null keepdims=false")
@function("Var", "x axis=null keepdims=false")
def _variance(build: LayerBuilder, x: Any, axis: Any, keep: bool) -> Value:
    return _moments(build, floating(build, x), axis, keep)[1]


@function("math.reduce_std", "input_tensor axis=null keepdims=false")
@function("Std", "x axis=null keepdims=false")
def _deviation(build: LayerBuilder, x: Any, axis: Any, keep: bool) -> Value:
    return build.op("Sqrt", _variance(build, x, axis, keep))


@spelled("nn.moments compat.v1.nn.moments", "x axes keepdims|keep_dims=false", unused="shift")
@function("Moments", "x axes keepdims=false")
def _moments(build: LayerBuilder, x: Any, axis: Any, keep: bool) -> list[Value]:
    x = tensor(build, x)
    axes = axes_or_all(x, axis)
    if x.dtype and x.dtype.kind != "float":
        raise NotTranslatedError("takes the moments of integers, which Keras cuts off; cast them to floats")
    both = moments(build, x, axes)
    return [value if keep else build.op("Squeeze", value, squeeze_dims=axes) for value in both]


@spelled("math.reduce_logsumexp compat.v1.math.reduce_logsumexp", _IN_TENSORFLOW)
@function("Logsumexp", "x axis=null keepdims=false")
def _log_sum_exp(build: LayerBuilder, x: Any, axis: Any, keep: bool) -> Value:
    x = floating(build, x)
    axes = axes_or_all(x, axis)
    most = build.op("Max", x, axes, keep_dims=True)
    most = build.op("SelectV2", build.op("IsFinite", most), most, 0)
    total = build.op("Sum", build.op("Exp", build.op("Sub", x, most)), axes, keep_dims=True)
    y = build.op("AddV2", build.op("Log", total), most)
    return y if keep else build.op("Squeeze", y, squeeze_dims=axes)


@spelled("norm compat.v1.norm", 'tensor ord="euclidean" axis=null keepdims|keep_dims=false')
@function("Norm", 'x ord="euclidean" axis=null keepdims=false')
def _norm(build: LayerBuilder, x: Any, order: Any, axis: Any, keep: bool) -> Value:
    """Over two axes, a number for the order means a norm of a matrix."""
    x = floating(build, x) if build.release.major == 3 else tensor(build, x)
    axes = axes_or_all(x, axis)
    is_vector = len(axes) == 1 or (axis is None and build.release.major < 3)
    if order in ("euclidean", "fro") or (is_vector and order == 2):
        return build.op("Sqrt", build.op("Sum", build.op("Square", x), axes, keep_dims=bool(keep)))
    if not is_vector or isinstance(order, str) or order <= 0:
        raise NotTranslatedError(f"takes a norm of the order {order}")
    if order in (1, math.inf):
        return build.op("Sum" if order == 1 else "Max", build.op("Abs", x), axes, keep_dims=bool(keep))
    total = build.op("Sum", build.op("Pow", build.op("Abs", x), order), axes, keep_dims=bool(keep))
    return build.op("Pow", total, 1 / order)


@function("math.reduce_euclidean_norm", "input_tensor axis=null keepdims=false")
def _length(build: LayerBuilder, x: Any, axis: Any, keep: bool) -> Value:
    x = tensor(build, x)
    return build.op("EuclideanNorm", x, axes_or_all(x, axis), keep_dims=bool(keep))


@function("nn.l2_loss", "t")
def _half_of_squares(build: LayerBuilder, x: Any) -> Value:
    return build.op("L2Loss", floating(build, x))


@function("linalg.normalize", 'tensor ord="euclidean" axis=null')
def _by_norm(build: LayerBuilder, x: Any, order: Any, axis: Any) -> list[Value]:
    norm = _norm(build, x, order, axis, True)
    return [divide(build, x, norm), norm]


@function("clip_by_norm", "t clip_norm axes=null")
def _clip_by_norm(build: LayerBuilder, x: Any, most: Any, axis: Any) -> Value:
    x, most = alike(build, x, most)
    norm = _norm(build, x, "euclidean", axis, True)
    return build.op("RealDiv", build.op("Mul", x, most), build.op("Maximum", norm, most))


@spelled("math.l2_normalize compat.v1.math.l2_normalize", "x axis|dim=null epsilon=1e-12")
def _l2_normalise(build: LayerBuilder, x: Any, axis: Any, epsilon: float) -> Value:
    x = floating(build, x)
    return unit_length(build, x, axes_or_all(x, axis), epsilon)


@function("Normalize", "x axis=-1 order=2 epsilon=1e-7")
def _normalise(build: LayerBuilder, x: Any, axis: Any, order: int, epsilon: float) -> Value:
    if order == 2:
        return _l2_normalise(build, x, axis, epsilon**2)
    return build.op("RealDiv", floating(build, x), build.op("Maximum", _norm(build, x, order, axis, True), epsilon))


def _position(op: str, build: LayerBuilder, x: Any, axis: Any, dtype: Any, keep: bool = False) -> Value:
    """Without an axis, TensorFlow takes the first and Keras 3 takes them all."""
    if axis is None and keep:
        raise NotTranslatedError("keeps the axes of a tensor that it has flattened")
    x, axis = flat_without(build, x, axis)
    y = build.op(op, x, axis, output_type=known_dtype(dtype))
    return build.op("ExpandDims", y, axis) if keep else y


for _op in ("ArgMax", "ArgMin"):
    _name = f"math.{_op.lower()}"
    spelled(f"{_name} compat.v1.{_name}", 'input axis|dimension=0 output_type="int64"')(partial(_position, _op))
    function(_op.capitalize(), 'x axis=null dtype="int32" keepdims=false')(partial(_position, _op))


def _running(op: str, build: LayerBuilder, x: Any, axis: int, exclusive: bool, reverse: bool) -> Value:
    return build.op(op, tensor(build, x), axis, exclusive=bool(exclusive), reverse=bool(reverse))


def _running_of_keras(op: str, build: LayerBuilder, x: Any, axis: int | None, dtype: Any) -> Value:
    return build.op(op, *flat_without(build, counting(build, in_dtype(build, x, dtype)), axis))


for _op in ("Cumsum", "Cumprod"):
    function(f"math.{_op.lower()}", "x axis=0 exclusive=false reverse=false")(partial(_running, _op))
    function(_op, "x axis=null dtype=null")(partial(_running_of_keras, _op))


@function("Diff", "a n=1 axis=-1")
def _differences(build: LayerBuilder, item: Any, times: int, axis: int) -> Value:
    if times > _MOST_DIFFERENCES:
        raise NotTranslatedError(f"takes differences more than {_MOST_DIFFERENCES} times")
    x = tensor(build, item)
    before = [slice(None)] * range(known_rank(x))[axis]
    for _ in range(times):
        sides = build.slice(x, *before, slice(1, None)), build.slice(x, *before, slice(-1))
        x = build.op("NotEqual" if x.dtype == BOOL else "Sub", *sides)
    return x
