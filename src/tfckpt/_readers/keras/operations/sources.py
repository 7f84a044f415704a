"""Functions that make a tensor from sizes and numbers, or that tell a tensor's sizes."""

from __future__ import annotations

from functools import partial
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, integers, known_rank
from tfckpt._readers.keras.layers.operations import function
from tfckpt._readers.keras.operations.spellings import spelled
from tfckpt._readers.keras.type_promotion import alike, divide, floating, in_dtype, known_dtype, sizes_in, tensor
from tfckpt._storage.tensors.dtypes import INT32


def _measure(op: str, build: LayerBuilder, x: Any, dtype: Any) -> Value:
    return build.op(op, tensor(build, x), out_type=known_dtype(dtype))


function("shape compat.v1.shape", 'input out_type="int32"')(partial(_measure, "Shape"))
function("size compat.v1.size", 'input out_type="int32"')(partial(_measure, "Size"))


@function("rank", "input")
def _rank(build: LayerBuilder, x: Any) -> Value:
    return build.op("Rank", tensor(build, x))


def _filled_like(op: str, build: LayerBuilder, x: Any, dtype: Any) -> Value:
    return build.op(op, in_dtype(build, x, dtype))


for _op, _name in (("ZerosLike", "zeros_like"), ("OnesLike", "ones_like")):
    spelled(f"{_name} compat.v1.{_name}", "input|tensor dtype=null", unused="optimize")(partial(_filled_like, _op))
    function(_op, "x dtype=null")(partial(_filled_like, _op))


@function("FullLike", "x fill_value dtype=null")
def _full_like(build: LayerBuilder, x: Any, value: Any, dtype: Any) -> Value:
    x = in_dtype(build, x, dtype)
    return build.op("BroadcastTo", tensor(build, value, x.dtype), build.op("Shape", x))


@function("zeros", 'shape value=0 dtype="float32"')
@function("ones", 'shape value=1 dtype="float32"')
@function("fill", "dims value dtype=null")
def _filled(build: LayerBuilder, shape: Any, value: Any, dtype: Any) -> Value:
    return build.op("Fill", sizes_in(build, shape), in_dtype(build, value, dtype))


@function("constant compat.v1.constant", "value dtype=null shape=null")
def _constant(build: LayerBuilder, values: Any, dtype: Any, shape: Any) -> Value:
    x = in_dtype(build, values, dtype)
    if shape is None:
        return x
    if x.shape is not None and set(x.shape) <= {1}:
        return build.op("Fill", sizes_in(build, shape), build.reshape(x, []))
    return build.op("Reshape", x, sizes_in(build, shape))


@function("range", "start limit=null delta=1 dtype=null")
@function("Arange", "start stop=null step=1 dtype=null")
def _range(build: LayerBuilder, start: Any, limit: Any, step: Any, dtype: Any) -> Value:
    stated = (0, start, step) if limit is None else (start, limit, step)
    has_fractions = any(isinstance(item, float) for item in stated)
    bounds = alike(build, *(floating(build, item) if has_fractions else item for item in stated))
    return in_dtype(build, build.op("Range", *bounds), dtype)


@spelled("linspace", "start stop num", unused="axis")
def _evenly(build: LayerBuilder, start: Any, stop: Any, count: Any) -> Value:
    ends = [divide(build, end, 1) if end.kind == "int" else end for end in alike(build, start, stop)]
    if any(map(known_rank, ends)):
        raise NotTranslatedError("calls linspace with more than a number for each end")
    return build.op("LinSpace", *ends, tensor(build, count, INT32))


@function("meshgrid Meshgrid", "indexing *args")
def _grids(build: LayerBuilder, *given: Any) -> list[Value]:
    """`indexing` comes first, if it was given."""
    indexing, *items = given if isinstance(given[0], str) else ("xy", *given)
    vectors = [build.reshape(tensor(build, item), [-1]) for item in items]
    axes = list(range(len(vectors)))
    if indexing == "xy" and len(axes) > 1:
        axes[:2] = [1, 0]
    shape = build.vector([build.size(vectors[axis], 0) for axis in axes])
    lines = (build.reshape(x, [-1 if own == number else 1 for own in axes]) for number, x in enumerate(vectors))
    return [build.op("BroadcastTo", line, shape) for line in lines]


@function("sequence_mask", 'lengths maxlen=null dtype="bool"')
def _sequence_mask(build: LayerBuilder, lengths: Any, most: Any, dtype: Any) -> Value:
    lengths = tensor(build, lengths, INT32)
    if most is None:
        most = build.op("Maximum", build.op("Max", build.reshape(lengths, [-1]), 0), 0)
    steps = build.op("Range", 0, tensor(build, most, INT32), 1)
    return in_dtype(build, build.op("Less", steps, build.op("ExpandDims", lengths, -1)), dtype)


@function("one_hot", "indices depth axis=-1 dtype=null on_value=null off_value=null")
@function("OneHot", "x num_classes axis=-1 dtype=null on_value=null off_value=null")
def _one_hot(build: LayerBuilder, x: Any, depth: Any, axis: int, dtype: Any, on: Any, off: Any) -> Value:
    x = tensor(build, x)
    x = x if x.kind == "int" else build.cast(x, INT32)
    stated = next((value for value in (on, off) if value is not None), 1.0)
    own = in_dtype(build, stated, dtype).dtype
    on, off = tensor(build, 1 if on is None else on, own), tensor(build, 0 if off is None else off, own)
    return build.op("OneHot", x, depth, on, off, axis=integers(axis)[0])


def _normal(op: str, build: LayerBuilder, shape: Any, mean: Any, deviation: Any, dtype: Any) -> Value:
    """A seed is left out, since no other library would draw the same numbers from it."""
    noise = build.op(op, sizes_in(build, shape), dtype=known_dtype(dtype))
    scaled = build.op("Mul", noise, tensor(build, deviation, noise.dtype))
    return build.op("AddV2", scaled, tensor(build, mean, noise.dtype))


for _op, _name in (("RandomStandardNormal", "normal"), ("TruncatedNormal", "truncated_normal")):
    spelled(f"random.{_name}", 'shape mean=0 stddev=1 dtype="float32"', unused="seed")(partial(_normal, _op))


@spelled("random.uniform", 'shape minval=0 maxval=1 dtype="float32"', unused="seed")
def _uniform(build: LayerBuilder, shape: Any, low: Any, high: Any, dtype: Any) -> Value:
    low, high = in_dtype(build, low, dtype), in_dtype(build, high, dtype)
    if low.kind == "int":
        return build.op("RandomUniformInt", sizes_in(build, shape), low, high)
    noise = build.op("RandomUniform", sizes_in(build, shape), dtype=low.dtype)
    return build.op("AddV2", build.op("Mul", noise, build.op("Sub", high, low)), low)
