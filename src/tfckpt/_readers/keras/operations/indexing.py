"""Functions that pick elements of a tensor, or sort them."""

from __future__ import annotations

from functools import partial
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, integers, known_rank, values_in
from tfckpt._readers.keras.layers.core import counted_from_end
from tfckpt._readers.keras.layers.operations import function
from tfckpt._readers.keras.model import mapped
from tfckpt._readers.keras.operations.spellings import spelled
from tfckpt._readers.keras.type_promotion import alike, in_dtype, sizes_in, tensor
from tfckpt._storage.tensors.dtypes import BOOL, INT32, INT64

_MASKS = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"]


@function("__operators__.getitem", "tensor slice_spec=null")
@function("GetItem", "x key=null")
def _get_item(build: LayerBuilder, x: Any, key: Any) -> Value:
    items = key if isinstance(key, list) else [key]
    if any(isinstance(item, (list, np.ndarray)) for item in items) or any(map(known_rank, values_in(items))):
        raise NotTranslatedError("indexes a tensor with a list or with another tensor")
    return build.slice(tensor(build, x), *mapped(items, Value, lambda value: build.cast(value, INT32)))


@function("slice", "input_ begin size")
@function("Slice", "inputs start_indices shape")
def _slice(build: LayerBuilder, x: Any, begin: Any, size: Any) -> Value:
    return build.op("Slice", tensor(build, x), sizes_in(build, begin), sizes_in(build, size))


@function("strided_slice", f"input_ begin end strides=null {' '.join(f'{mask}=0' for mask in _MASKS)}")
def _strided_slice(build: LayerBuilder, x: Any, begin: Any, end: Any, strides: Any, *masks: int) -> Value:
    begin = sizes_in(build, begin)
    strides = build.op("OnesLike", begin) if strides is None else sizes_in(build, strides)
    attrs: dict[str, Any] = dict(zip(_MASKS, integers(masks), strict=True))
    return build.op("StridedSlice", tensor(build, x), begin, sizes_in(build, end), strides, **attrs)


@function("gather compat.v1.gather", "params indices axis=null batch_dims=0")
def _gather(build: LayerBuilder, x: Any, indices: Any, axis: Any = None, batch_dims: int = 0) -> Value:
    axis = batch_dims if axis is None else axis
    return build.op("GatherV2", tensor(build, x), tensor(build, indices), axis, batch_dims=integers(batch_dims)[0])


@spelled("nn.embedding_lookup compat.v1.nn.embedding_lookup", "params ids", unused="partition_strategy")
def _look_up(build: LayerBuilder, table: Any, ids: Any) -> Value:
    if not isinstance(table, Value) and values_in(table):
        raise NotTranslatedError("looks ids up in a table that is in several parts")
    return _gather(build, table, ids)


@function("compat.v1.batch_gather", "params indices")
def _gather_in_batch(build: LayerBuilder, x: Any, indices: Any) -> Value:
    indices = tensor(build, indices)
    return _gather(build, x, indices, None, known_rank(indices) - 1)


@function("Take", "x indices axis=null")
def _take(build: LayerBuilder, x: Any, indices: Any, axis: Any) -> Value:
    x, axis = flat_without(build, x, axis)
    return _gather(build, x, counted_from_end(build, tensor(build, indices, INT32), x, axis), axis)


def flat_without(build: LayerBuilder, x: Any, axis: int | None) -> tuple[Value, int]:
    """The tensor and the axis. Given no axis, Keras 3 flattens the tensor."""
    x = tensor(build, x)
    return (build.reshape(x, [-1]), 0) if axis is None else (x, axis)


@function("TakeAlongAxis", "x indices axis=null")
def _take_along(build: LayerBuilder, x: Any, indices: Any, axis: Any) -> Value:
    """The other axes of the two are broadcast together."""
    x, axis = flat_without(build, x, axis)
    indices = counted_from_end(build, tensor(build, indices, INT32), x, axis)
    x, indices = build.move_axis(x, axis, -1), build.move_axis(indices, axis, -1)
    x, indices = (
        build.op("AddV2", own, build.cast(build.op("ZerosLike", build.slice(other, ..., slice(1))), own.dtype))
        for own, other in ((x, indices), (indices, x))
    )
    return build.move_axis(_gather(build, x, indices, None, known_rank(x) - 1), -1, axis)


def _require_strict(policy: str) -> None:
    if policy == "IGNORE":
        raise NotTranslatedError("ignores the indices that are out of range")


@function("gather_nd compat.v1.gather_nd", 'params indices batch_dims=0 bad_indices_policy=""')
def _gather_nd(build: LayerBuilder, x: Any, indices: Any, batch_dims: int, policy: str) -> Value:
    """Each index gets its place in the batch put before it."""
    x, indices, places = tensor(build, x), tensor(build, indices), []
    _require_strict(policy)
    for axis in range(known_rank(indices))[:batch_dims] if batch_dims else ():
        ones = build.op("OnesLike", build.slice(indices, ..., slice(1)))
        places.append(build.op("Sub", build.op("Cumsum", ones, axis), 1))
    return build.op("GatherNd", x, build.op("ConcatV2", [*places, indices], -1) if places else indices)


@function("scatter_nd", 'indices updates shape bad_indices_policy=""')
def _scatter(build: LayerBuilder, indices: Any, updates: Any, shape: Any, policy: str) -> Value:
    _require_strict(policy)
    return build.op("ScatterNd", tensor(build, indices, INT32), tensor(build, updates), sizes_in(build, shape))


@function("tensor_scatter_nd_update", 'tensor indices updates bad_indices_policy=""')
@function("ScatterUpdate", "inputs indices updates")
def _update(build: LayerBuilder, x: Any, indices: Any, updates: Any, policy: str = "") -> Value:
    _require_strict(policy)
    x, updates = alike(build, x, updates)
    return build.op("TensorScatterUpdate", x, tensor(build, indices), updates)


def _where(op: str, build: LayerBuilder, condition: Any, x: Any, y: Any) -> Value:
    """With only a condition, it gives the places where that holds."""
    if x is None and y is None:
        return build.op("Where", tensor(build, condition, BOOL))
    return build.op(op, tensor(build, condition, BOOL), *alike(build, x, y))


function("where", "condition x=null y=null")(partial(_where, "SelectV2"))
function("compat.v1.where", "condition x=null y=null")(partial(_where, "Select"))
function("Where", "condition x1 x2")(partial(_where, "SelectV2"))


@function("boolean_mask compat.v1.boolean_mask", "tensor mask axis=0")
def _masked(build: LayerBuilder, x: Any, mask: Any, axis: int) -> Value:
    x, places = tensor(build, x), build.op("Where", tensor(build, mask, BOOL))
    if not axis:
        return build.op("GatherNd", x, places)
    if known_rank(tensor(build, mask)) > 1:
        raise NotTranslatedError("masks several axes that are not the first")
    return _gather(build, x, build.reshape(places, [-1]), axis)


@spelled("reverse_sequence compat.v1.reverse_sequence", "input seq_lengths seq_axis|seq_dim batch_axis|batch_dim=0")
def _reverse_steps(build: LayerBuilder, x: Any, lengths: Any, axis: int, batch_axis: int) -> Value:
    steps, batch = integers([axis, batch_axis])
    return build.op("ReverseSequence", tensor(build, x), tensor(build, lengths), seq_dim=steps, batch_dim=batch)


@function("math.top_k", 'input k=1 index_type="int32"')
@function("TopK", "x k")
def _top_k(build: LayerBuilder, x: Any, k: Any, dtype: Any = None) -> list[Value]:
    values, places = build.node("TopKV2", tensor(build, x), k).outputs
    return [values, in_dtype(build, places, dtype)]


def _sort(output: int, build: LayerBuilder, x: Any, axis: int, direction: str = "ASCENDING") -> Value:
    """`output` is 0 for the values, and 1 for their places. Equal values stay in their order."""
    x = build.move_axis(tensor(build, x), axis, -1)
    if x.dtype is not None and (x.dtype == BOOL or x.dtype.name.startswith("u")):
        counted = build.cast(x, INT32 if x.dtype.itemsize < 4 else INT64)
        y = _sort(output, build, counted, -1, direction)
        return build.move_axis(y if output else build.cast(y, x.dtype), -1, axis)

    def turned(value: Value) -> Value:
        """The negative of the lowest integer would overflow."""
        return value if direction == "DESCENDING" else build.op("Sub", -1 if x.kind == "int" else 0, value)

    y = _top_k(build, turned(x), build.size(x, -1))[output]
    return build.move_axis(y if output else turned(y), -1, axis)


for _output, _name in enumerate(["sort", "argsort"]):
    spelled(_name, 'values axis=-1 direction="ASCENDING"', unused="stable")(partial(_sort, _output))
    function(_name.capitalize(), "x axis")(partial(_sort, _output))
