"""Functions that cast, reshape, join and split tensors."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._graph.ops import source_of
from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, integers, known_rank, values_in
from tfckpt._readers.keras.entries import policy_in
from tfckpt._readers.keras.layers.operations import function
from tfckpt._readers.keras.layers.reshaping import repeat
from tfckpt._readers.keras.operations.indexing import flat_without
from tfckpt._readers.keras.operations.reductions import axes_or_all
from tfckpt._readers.keras.operations.spellings import spelled
from tfckpt._readers.keras.type_promotion import alike, in_dtype, sizes_in, tensor
from tfckpt._storage.tensors.dtypes import FLOAT32

#: A config's word for how many parts a split gives is not believed beyond this.
_MOST_PARTS = 4096


@function("identity", "input")
@spelled("ensure_shape", "x", unused="shape")
@function("Copy", "x")
def _identity(build: LayerBuilder, x: Any) -> Value:
    return tensor(build, x)


@function("stop_gradient", "input")
@function("StopGradient", "variable")
def _stop_gradient(build: LayerBuilder, x: Any) -> Value:
    return build.op("StopGradient", tensor(build, x))


@function("cast Cast ConvertToTensor Array", "x dtype=null")
@function("convert_to_tensor compat.v1.convert_to_tensor", "value dtype=null")
def _cast_layer(build: LayerBuilder, x: Any, dtype: Any) -> Value:
    if isinstance(x, Value) and (not dtype or dtype == _held_in(x)):
        return build.same_tensor(x)
    return in_dtype(build, x, dtype)


for _name, _dtype in {"float": "float32", "double": "float64", "int32": "int32", "int64": "int64"}.items():
    function(f"compat.v1.to_{_name}", f'x dtype="{_dtype}"')(_cast_layer)


def _held_in(x: Value) -> str | None:
    """The name of a tensor's dtype in Keras. With mixed precision, that is not its dtype here."""
    name = policy_in(x.node.origin.options.get("dtype"))
    if x.dtype == FLOAT32 and isinstance(name, str) and name.startswith("mixed_"):
        return name.removeprefix("mixed_")
    return x.type_name


@function("reshape", "tensor shape")
@function("Reshape", "x newshape")
@function("Ravel", "x newshape=-1")
def _reshape(build: LayerBuilder, x: Any, shape: Any) -> Value:
    return build.op("Reshape", tensor(build, x), sizes_in(build, shape))


@function("broadcast_to", "input shape")
@function("BroadcastTo", "x shape")
def _broadcast(build: LayerBuilder, x: Any, shape: Any) -> Value:
    return build.op("BroadcastTo", tensor(build, x), sizes_in(build, shape))


@spelled("expand_dims compat.v1.expand_dims", "input axis|dim")
@function("ExpandDims", "x axis")
def _expand(build: LayerBuilder, x: Any, axis: Any) -> Value:
    x, axes = tensor(build, x), integers(axis)
    if len(axes) > 1:
        axes = sorted(range(known_rank(x) + len(axes))[own] for own in axes)
    y: Value = x
    for own in axes:
        y = build.op("ExpandDims", y, own)
    return y


@spelled("squeeze compat.v1.squeeze", "input axis|squeeze_dims=[]")
@function("Squeeze", "x axis=[]")
def _squeeze(build: LayerBuilder, x: Any, axis: Any) -> Value:
    return build.op("Squeeze", tensor(build, x), squeeze_dims=integers(axis))


@function("transpose compat.v1.transpose", "a perm=null")
@function("Transpose", "x axes=null")
def _transpose(build: LayerBuilder, x: Any, order: Any) -> Value:
    x = tensor(build, x)
    order = axes_or_all(x, None)[::-1] if order is None else integers(order)
    return build.transpose(x, [axis % len(order) for axis in order])


@function("Swapaxes", "x axis1 axis2")
@function("linalg.matrix_transpose", "a axis1=-1 axis2=-2")
def swap_axes(build: LayerBuilder, x: Any, first: int, second: int) -> Value:
    x = tensor(build, x)
    order = axes_or_all(x, None)
    order[first], order[second] = order[second], order[first]
    return build.transpose(x, order)


@function("Moveaxis", "x source destination")
def _move_axis(build: LayerBuilder, x: Any, source: int, target: int) -> Value:
    x = tensor(build, x)
    return build.same_tensor(x) if source == target else build.move_axis(x, source, target)


@function("reverse", "tensor axis")
@function("Flip", "x axis=null")
@function("Flipud", "x axis=0")
@function("Fliplr", "x axis=1")
def _reverse(build: LayerBuilder, x: Any, axis: Any) -> Value:
    x = tensor(build, x)
    return build.op("ReverseV2", x, axes_or_all(x, axis))


@function("roll", "input shift axis")
@function("Roll", "x shift axis")
def _roll(build: LayerBuilder, item: Any, shift: Any, axis: Any) -> Value:
    x = tensor(build, item)
    for by, own in zip(integers(shift), integers(axis), strict=True):
        cut, before = build.op("FloorMod", -by, build.size(x, own)), [slice(None)] * range(known_rank(x))[own]
        x = build.op("ConcatV2", [build.slice(x, *before, part) for part in (slice(cut, None), slice(cut))], own)
    return x


@function("tile", "input multiples")
@function("Tile", "x repeats")
def _tile(build: LayerBuilder, x: Any, multiples: Any) -> Value:
    x = tensor(build, x)
    if build.release.major == 3 and not isinstance(multiples, Value):  # the shorter of the two gets ones in front
        multiples = [multiples] if isinstance(multiples, int) else list(multiples)
        multiples = [1] * (known_rank(x) - len(multiples)) + multiples
        x = _expand(build, x, list(range(len(multiples) - known_rank(x))))
    return build.op("Tile", x, sizes_in(build, multiples))


@function("repeat", "input repeats axis=null")
@function("Repeat", "x repeats axis=null")
def _repeat(build: LayerBuilder, x: Any, times: Any, axis: Any) -> Value:
    (times,) = [times] if isinstance(times, Value) and not known_rank(times) else integers(times)
    x, axis = flat_without(build, x, axis)
    return repeat(build, x, times, axis)


@function("pad compat.v1.pad", 'tensor paddings mode="constant" constant_values=0')
@function("Pad", 'x pad_width mode="constant" constant_values=0')
def _pad(build: LayerBuilder, x: Any, pads: Any, mode: str, value: Any) -> Value:
    x = tensor(build, x)
    if build.release.major == 3 and not values_in(pads):
        pads = np.asarray(pads).tolist()
        pairs = [pads] if isinstance(pads, int) or isinstance(pads[0], int) else pads
        pads = [(integers(pair) * 2)[:2] for pair in (pairs * known_rank(x) if len(pairs) == 1 else pairs)]
    if mode.lower() != "constant":
        mirror = {"reflect": "REFLECT", "symmetric": "SYMMETRIC"}[mode.lower()]
        return build.op("MirrorPad", x, sizes_in(build, pads), mode=mirror)
    return build.op("PadV2", x, sizes_in(build, pads), value) if value else build.op("Pad", x, sizes_in(build, pads))


@function("concat", "values axis")
@function("Concatenate", "xs axis=0")
def _concatenate(build: LayerBuilder, items: list[Any], axis: int) -> Value:
    values = alike(build, *items)
    return build.op("ConcatV2", values, axis) if len(values) > 1 else values[0]


@function("Hstack", "xs")
def _side_by_side(build: LayerBuilder, items: list[Any]) -> Value:
    return _concatenate(build, items, int(known_rank(tensor(build, items[0])) > 1))


@function("Vstack", "xs")
def _one_below_another(build: LayerBuilder, items: list[Any]) -> Value:
    if known_rank(tensor(build, items[0])) < 2:
        raise NotTranslatedError("stacks vectors with vstack, which differs between the backends of Keras")
    return _concatenate(build, items, 0)


@function("Append", "x1 x2 axis=null")
def _append(build: LayerBuilder, first: Any, second: Any, axis: int | None) -> Value:
    return _concatenate(build, [flat_without(build, x, axis)[0] for x in alike(build, first, second)], axis or 0)


@function("stack", "values axis=0")
@function("Stack", "x axis=0")
def _stack(build: LayerBuilder, items: list[Any], axis: int) -> Value:
    return build.op("Pack", alike(build, *items), axis=integers(axis)[0])


def _count(parts: Any) -> int:
    if not 0 < (count := integers(parts)[0]) <= _MOST_PARTS:
        raise NotTranslatedError(f"splits a tensor into {count} parts")
    return count


@spelled("split", "value num_or_size_splits axis=0", unused="num")
def _split(build: LayerBuilder, x: Any, parts: Any, axis: int) -> list[Value]:
    x = tensor(build, x)
    if isinstance(parts, int):
        return list(build.node("Split", axis, x, num_split=_count(parts)).outputs)
    sizes = sizes_in(build, parts)
    return list(build.node("SplitV", x, sizes, axis, num_split=_count(sizes.shape)).outputs)


@function("Split", "x indices_or_sections axis=0")
def _split_at(build: LayerBuilder, x: Any, cuts: Any, axis: int) -> list[Value]:
    x = tensor(build, x)
    if isinstance(cuts, int):
        return _split(build, x, cuts, axis)
    before = [slice(None)] * range(known_rank(x))[axis]
    return [build.slice(x, *before, slice(*pair)) for pair in pairwise([None, *integers(cuts), None])]


@function("unstack", "value num=null axis=0")
@function("Unstack", "x num=null axis=0")
def _unstack(build: LayerBuilder, x: Any, count: Any, axis: int) -> list[Value]:
    x = tensor(build, x)
    if count is None and source_of(x).node.op == "Shape":
        count = x.shape and x.shape[0]  # a rank, which no resize changes
    if count is None:
        count = (build.shared.recorded.get(x) or x.shape or [None] * known_rank(x))[axis]
    if count is None:
        raise NotTranslatedError("unstacks an axis whose size the file does not tell")
    return list(build.node("Unpack", x, num=_count(count), axis=integers(axis)[0]).outputs)
