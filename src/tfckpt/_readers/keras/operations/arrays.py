"""Functions that make, slice, join and reshape tensors."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._graph.ops import source_of
from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, dtype_named, integers, known_rank, values_in
from tfckpt._readers.keras.entries import policy_in
from tfckpt._readers.keras.layers.core import counted_from_end
from tfckpt._readers.keras.layers.operations import function
from tfckpt._readers.keras.layers.reshaping import repeat
from tfckpt._readers.keras.model import mapped
from tfckpt._readers.keras.operations.arithmetic import axes_or_all
from tfckpt._readers.keras.type_promotion import alike, floating, tensor
from tfckpt._storage.tensors.dtypes import FLOAT32, INT32, DType

#: A config's word for how many parts a split gives is not believed beyond this.
_MOST_PARTS = 4096


def _dtype(stated: Any) -> DType:
    if (dtype := dtype_named(stated)) is None:
        raise NotTranslatedError(f"names the unknown dtype {stated!r}")
    return dtype


def _sizes(build: LayerBuilder, stated: Any) -> Value:
    return tensor(build, [stated] if isinstance(stated, int) else stated, INT32)


@function("identity", "input")
@function("Copy", "x")
def _identity(build: LayerBuilder, x: Any) -> Value:
    return tensor(build, x)


@function("stop_gradient", "input")
@function("StopGradient", "variable")
def _stop_gradient(build: LayerBuilder, x: Value) -> Value:
    return build.op("StopGradient", x)


def _cast(build: LayerBuilder, x: Any, dtype: Any) -> Value:
    return tensor(build, x, dtype and _dtype(dtype))


@function("cast Cast ConvertToTensor", "x dtype=null")
@function("convert_to_tensor compat.v1.convert_to_tensor", "value dtype=null")
def _cast_layer(build: LayerBuilder, x: Any, dtype: Any) -> Value:
    if isinstance(x, Value) and (not dtype or dtype == _held_in(x)):
        return build.same_tensor(x)
    return _cast(build, x, dtype)


def _held_in(x: Value) -> str | None:
    """The name of a tensor's dtype in Keras. With mixed precision, that is not its dtype here."""
    name = policy_in(x.node.origin.options.get("dtype"))
    if x.dtype == FLOAT32 and isinstance(name, str) and name.startswith("mixed_"):
        return name.removeprefix("mixed_")
    return x.type_name


@function("shape compat.v1.shape", 'input out_type="int32"')
def _shape(build: LayerBuilder, x: Value, dtype: Any) -> Value:
    return build.op("Shape", x, out_type=_dtype(dtype))


@function("zeros_like compat.v1.zeros_like", "input dtype=null value=0")
@function("ones_like compat.v1.ones_like", "input dtype=null value=1")
@function("ZerosLike", "x dtype=null value=0")
@function("OnesLike", "x dtype=null value=1")
def _filled_like(build: LayerBuilder, x: Value, dtype: Any, value: int) -> Value:
    return build.op("OnesLike" if value else "ZerosLike", _cast(build, x, dtype))


@function("zeros", 'shape value=0 dtype="float32"')
@function("ones", 'shape value=1 dtype="float32"')
@function("fill", "dims value dtype=null")
def _filled(build: LayerBuilder, shape: Any, value: Any, dtype: Any) -> Value:
    return build.op("Fill", _sizes(build, shape), _cast(build, value, dtype))


@function("range", "start limit=null delta=1 dtype=null")
def _range(build: LayerBuilder, start: Any, limit: Any, step: Any, dtype: Any) -> Value:
    stated = (0, start, step) if limit is None else (start, limit, step)
    has_fractions = any(isinstance(item, float) for item in stated)
    bounds = alike(build, *(floating(build, item) if has_fractions else item for item in stated))
    return _cast(build, build.op("Range", *bounds), dtype)


@function("__operators__.getitem", "tensor slice_spec")
@function("GetItem", "x key")
def _get_item(build: LayerBuilder, x: Any, key: Any) -> Value:
    items = key if isinstance(key, list) else [key]
    if any(isinstance(item, (list, np.ndarray)) for item in items) or any(map(known_rank, values_in(items))):
        raise NotTranslatedError("indexes a tensor with a list or with another tensor")
    return build.slice(tensor(build, x), *mapped(items, Value, lambda value: build.cast(value, INT32)))


@function("slice", "input_ begin size")
@function("Slice", "inputs start_indices shape")
def _slice(build: LayerBuilder, x: Value, begin: Any, size: Any) -> Value:
    return build.op("Slice", x, _sizes(build, begin), _sizes(build, size))


@function("gather compat.v1.gather", "params indices axis=null batch_dims=0")
def _gather(build: LayerBuilder, x: Any, indices: Any, axis: Any, batch_dims: int) -> Value:
    axis = batch_dims if axis is None else axis
    return build.op("GatherV2", tensor(build, x), tensor(build, indices), axis, batch_dims=integers(batch_dims)[0])


@function("Take", "x indices axis=null")
def _take(build: LayerBuilder, x: Any, indices: Any, axis: Any) -> Value:
    x, axis = (build.reshape(x, [-1]), 0) if axis is None else (tensor(build, x), axis)
    return _gather(build, x, counted_from_end(build, tensor(build, indices, INT32), x, axis), axis, 0)


@function("reshape", "tensor shape")
@function("Reshape", "x newshape")
def _reshape(build: LayerBuilder, x: Any, shape: Any) -> Value:
    return build.op("Reshape", tensor(build, x), _sizes(build, shape))


@function("broadcast_to", "input shape")
@function("BroadcastTo", "x shape")
def _broadcast(build: LayerBuilder, x: Any, shape: Any) -> Value:
    return build.op("BroadcastTo", tensor(build, x), _sizes(build, shape))


@function("expand_dims compat.v1.expand_dims", "input axis")
@function("ExpandDims", "x axis")
def _expand(build: LayerBuilder, x: Value, axis: Any) -> Value:
    axes = integers(axis)
    if len(axes) > 1:
        axes = sorted(range(known_rank(x) + len(axes))[own] for own in axes)
    for own in axes:
        x = build.op("ExpandDims", x, own)
    return x


@function("squeeze compat.v1.squeeze", "input axis=[]")
@function("Squeeze", "x axis=[]")
def _squeeze(build: LayerBuilder, x: Value, axis: Any) -> Value:
    return build.op("Squeeze", x, squeeze_dims=integers(axis))


@function("transpose compat.v1.transpose", "a perm=null")
@function("Transpose", "x axes=null")
def _transpose(build: LayerBuilder, x: Value, order: Any) -> Value:
    order = axes_or_all(x, None)[::-1] if order is None else integers(order)
    return build.transpose(x, [axis % len(order) for axis in order])


@function("Swapaxes", "x axis1 axis2")
@function("linalg.matrix_transpose", "a axis1=-1 axis2=-2")
def _swap(build: LayerBuilder, x: Value, first: int, second: int) -> Value:
    order = axes_or_all(x, None)
    order[first], order[second] = order[second], order[first]
    return build.transpose(x, order)


@function("image.transpose", "image")
def _transpose_image(build: LayerBuilder, x: Value) -> Value:
    return _swap(build, x, -3, -2)


@function("Moveaxis", "x source destination")
def _move_axis(build: LayerBuilder, x: Value, source: int, target: int) -> Value:
    return build.same_tensor(x) if source == target else build.move_axis(x, source, target)


@function("reverse", "tensor axis")
@function("Flip", "x axis=null")
def _reverse(build: LayerBuilder, x: Value, axis: Any) -> Value:
    return build.op("ReverseV2", x, axes_or_all(x, axis))


@function("roll", "input shift axis")
@function("Roll", "x shift axis")
def _roll(build: LayerBuilder, x: Value, shift: Any, axis: Any) -> Value:
    for by, own in zip(integers(shift), integers(axis), strict=True):
        cut, before = build.op("FloorMod", -by, build.size(x, own)), [slice(None)] * range(known_rank(x))[own]
        x = build.op("ConcatV2", [build.slice(x, *before, part) for part in (slice(cut, None), slice(cut))], own)
    return x


@function("tile", "input multiples")
@function("Tile", "x repeats")
def _tile(build: LayerBuilder, x: Any, multiples: Any) -> Value:
    x = tensor(build, x)
    if build.release.major == 3:  # NumPy's rule: the shorter of the two gets ones in front
        multiples = [1] * (known_rank(x) - len(integers(multiples))) + integers(multiples)
        x = _expand(build, x, list(range(len(multiples) - known_rank(x))))
    return build.op("Tile", x, _sizes(build, multiples))


@function("repeat", "input repeats axis=null")
@function("Repeat", "x repeats axis=null")
def _repeat(build: LayerBuilder, x: Any, times: Any, axis: Any) -> Value:
    (times,) = [times] if isinstance(times, Value) and not known_rank(times) else integers(times)
    return repeat(build, build.reshape(x, [-1]) if axis is None else tensor(build, x), times, axis or 0)


@function("pad compat.v1.pad", 'tensor paddings mode="constant" constant_values=0')
@function("Pad", 'x pad_width mode="constant" constant_values=0')
def _pad(build: LayerBuilder, x: Value, pads: Any, mode: str, value: Any) -> Value:
    if build.release.major == 3:
        pairs = [pads] if isinstance(pads, int) or isinstance(pads[0], int) else pads
        pads = [(integers(pair) * 2)[:2] for pair in (pairs * known_rank(x) if len(pairs) == 1 else pairs)]
    if mode.lower() != "constant":
        mirror = {"reflect": "REFLECT", "symmetric": "SYMMETRIC"}[mode.lower()]
        return build.op("MirrorPad", x, _sizes(build, pads), mode=mirror)
    return build.op("PadV2", x, _sizes(build, pads), value) if value else build.op("Pad", x, _sizes(build, pads))


@function("concat", "values axis")
@function("Concatenate", "xs axis=0")
def _concatenate(build: LayerBuilder, items: list[Any], axis: int) -> Value:
    values = alike(build, *items)
    return build.op("ConcatV2", values, axis) if len(values) > 1 else values[0]


@function("stack", "values axis=0")
@function("Stack", "x axis=0")
def _stack(build: LayerBuilder, items: list[Any], axis: int) -> Value:
    return build.op("Pack", alike(build, *items), axis=integers(axis)[0])


def _count(parts: Any) -> int:
    if not 0 < (count := integers(parts)[0]) <= _MOST_PARTS:
        raise NotTranslatedError(f"splits a tensor into {count} parts")
    return count


@function("split", "value num_or_size_splits axis=0")
def _split(build: LayerBuilder, x: Value, parts: Any, axis: int) -> list[Value]:
    if isinstance(parts, int):
        return list(build.node("Split", axis, x, num_split=_count(parts)).outputs)
    return list(build.node("SplitV", x, _sizes(build, parts), axis, num_split=_count(len(parts))).outputs)


@function("Split", "x indices_or_sections axis=0")
def _split_at(build: LayerBuilder, x: Value, cuts: Any, axis: int) -> list[Value]:
    if isinstance(cuts, int):
        return _split(build, x, cuts, axis)
    before = [slice(None)] * range(known_rank(x))[axis]
    return [build.slice(x, *before, slice(*pair)) for pair in pairwise([None, *integers(cuts), None])]


@function("unstack", "value num=null axis=0")
@function("Unstack", "x num=null axis=0")
def _unstack(build: LayerBuilder, x: Value, count: Any, axis: int) -> list[Value]:
    if count is None and source_of(x).node.op == "Shape":
        count = x.shape and x.shape[0]  # a rank, which no resize changes
    if count is None:
        count = (build.recorded_shape(x) or [None] * known_rank(x))[axis]
    if count is None:
        raise NotTranslatedError("unstacks an axis whose size the file does not tell")
    return list(build.node("Unpack", x, num=_count(count), axis=integers(axis)[0]).outputs)


@function("one_hot", "indices depth axis=-1 dtype=null on_value=null off_value=null")
@function("OneHot", "x num_classes axis=-1 dtype=null on_value=null off_value=null")
def _one_hot(build: LayerBuilder, x: Value, depth: Any, axis: int, dtype: Any, on: Any, off: Any) -> Value:
    x = x if x.kind == "int" else build.cast(x, INT32)
    stated = next((value for value in (on, off) if value is not None), 1.0)
    own = _cast(build, stated, dtype).dtype
    on, off = tensor(build, 1 if on is None else on, own), tensor(build, 0 if off is None else off, own)
    return build.op("OneHot", x, depth, on, off, axis=integers(axis)[0])
