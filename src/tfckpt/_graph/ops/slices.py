"""Ops that take a range of positions along each axis."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from tfckpt._graph.ops.description import Trait, describe
from tfckpt._graph.ops.rule import Mixing, Op, Output
from tfckpt._graph.ops.symbols import Dim, Dims, Symbolic, known

_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
_FAR = 1 << 62


def strided_index(
    attrs: Mapping[str, Any], begin: Sequence[Any], end: Sequence[Any], strides: Sequence[Any]
) -> list[Any]:
    """A StridedSlice as the items of a Python index: slices, single positions, None and an ellipsis."""
    index: list[Any] = []
    for position, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        marked = {mask for mask in _MASKS if attrs[f"{mask}_mask"] >> position & 1}
        if "ellipsis" in marked:
            index.append(...)
        elif "new_axis" in marked:
            index.append(None)
        elif "shrink_axis" in marked:
            index.append(start)
        else:
            index.append(slice(None if "begin" in marked else start, None if "end" in marked else stop, step))
    return index


def strided_masks(index: Sequence[Any]) -> dict[str, Any]:
    """The attributes of the StridedSlice that takes this index."""
    masks = dict.fromkeys(_MASKS, 0)
    for position, item in enumerate(index):
        if isinstance(item, slice):
            masks["begin"] |= (item.start is None) << position
            masks["end"] |= (item.stop is None) << position
        else:
            masks["ellipsis" if item is ... else "new_axis" if item is None else "shrink_axis"] |= 1 << position
    return {f"{mask}_mask": bits for mask, bits in masks.items()}


@describe("Slice")
def _slice(op: Op) -> Output:
    data = op.inputs[0]
    lengths = op.cells(2, None if data.shape is None else len(data.shape))
    starts = op.cells(1, len(lengths))
    shape = tuple(_cut(op, *triple) for triple in zip(op.shape(0, len(lengths)), starts, lengths, strict=True))
    bounds = known((*starts, *shape))
    return Symbolic(shape, data.cells[bounds[0] :][: bounds[1]] if data.cells and bounds and len(shape) == 1 else None)


def _cut(op: Op, dim: Dim, start: Dim, length: Dim) -> Dim:
    if start.size == 0 and (length.size == -1 or length.root is dim.root):
        return dim
    if start.size == 0 and _is_whole(dim, length) and not _is_prefix(op, dim, length):
        return op.tie(dim, length)
    if length.size == -1:
        length = op.formula(operator.sub, dim, start)
    op.require(lambda size, at, count: count >= 0 and at + count <= size, dim, start, length)
    _require_room(op, dim, length, [])
    op.window(dim, start, length)
    return length


def _is_whole(dim: Dim, bound: Dim) -> bool:
    """Whether a bound is the axis's own size. Of an axis of size 1, it more likely picks the first entry."""
    return bound.size == dim.size and ((dim.size or 0) > 1 or dim.root.varies)


def _is_prefix(op: Op, dim: Dim, bound: Dim) -> bool:
    """Whether the op may take a row for each step of an input, as from a table of positions."""
    fits = 1 < (bound.size or 0) <= (dim.size or 0)
    return fits and op.may_follow(bound) and op.takes_table()


def _index(op: Op) -> list[Any]:
    """The index that inputs 1 to 3 give, with symbols for its numbers."""
    count = len(op.cells(next((index for index in (1, 2) if op.has_cells(index)), 3)))
    return strided_index(op.node.attrs, op.cells(1, count), op.cells(2, count), op.cells(3, count))


def _indexed(op: Op, shape: Dims, index: Sequence[Any]) -> Dims:
    spare = len(shape) - sum(isinstance(item, (Dim, slice)) for item in index)
    result: list[Dim] = []
    rest = list(shape)
    for item in index:
        if item is ...:
            result, rest = result + rest[:spare], rest[spare:]
        elif item is None:
            result.append(op.unit())
        elif isinstance(item, slice):
            result.append(_stepped(op, rest.pop(0), item.start, item.stop, item.step))
        else:
            dim = rest.pop(0)
            op.require(lambda size, at: -size <= at < size, dim, item)
            op.window(dim, item, Dim(1))
    return (*result, *rest)


def _taken_cells(cells: Dims, item: Dim | slice) -> Dims | None:
    if isinstance(item, Dim):
        return None if item.size is None else (cells[item.size],)
    bounds = (item.start, item.stop, item.step)
    if known(filter(None, bounds)) is None:
        return None
    return cells[slice(*(bound and bound.size for bound in bounds))]


def _stepped(op: Op, dim: Dim, begin: Dim | None, end: Dim | None, step: Dim) -> Dim:
    if step.size == 1 and (begin is None or begin.size == 0):
        if end is None or end.root is dim.root:
            return dim
        if _is_prefix(op, dim, end):
            return _cut(op, dim, begin or Dim(0), end)
        if _is_whole(dim, end):
            return op.tie(dim, end)
    if step.size == -1 and begin is None and end is None and dim.root.varies:  # as from RGB to BGR
        op.mixes([dim], Mixing.REVERSED)
        return dim
    forward = (step.size or 1) > 0
    first, last = begin or Dim(0 if forward else _FAR), end or Dim(_FAR if forward else -_FAR)
    length = op.formula(lambda size, *bounds: len(range(size)[slice(*bounds)]), dim, first, last, step)
    _require_room(op, dim, length, [bound for bound in (begin, end) if bound is not None])
    if step.size == 1:
        op.window(dim, first, length, end)
    else:
        op.mixes([dim], Mixing.ORDERED)
    return length


def _require_room(op: Op, dim: Dim, length: Dim, bounds: list[Dim]) -> None:
    """A slice clips its bounds to the axis without a word, and may so come out short or empty."""
    if length.size:
        op.require(lambda count: count > 0, length)
    for bound in bounds:
        if bound.size is not None and abs(bound.size) <= (dim.size or 0):
            op.require(lambda size, at: abs(at) <= size, dim, bound)


@describe("StridedSlice")
def _strided_slice(op: Op) -> Output:
    data = op.inputs[0]
    if data.shape is None:
        return None
    index = _index(op)
    shape, taking = _indexed(op, data.shape, index), [item for item in index if isinstance(item, (Dim, slice))]
    if data.cells is None or len(data.shape) != 1 or len(taking) != 1:
        return shape
    return Symbolic(shape, _taken_cells(data.cells, taking[0]))


@describe("StridedSliceGrad")
def _strided_slice_gradient(op: Op) -> Output:
    op.same(_indexed(op, op.cells(0), _index(op)), op.inputs[4].shape)
    return op.cells(0)


@describe("TensorStridedSliceUpdate")
@describe("StridedSliceAssign ResourceStridedSliceAssign", Trait.UPDATES)
def _strided_slice_update(op: Op) -> Output:
    shape = op.inputs[0].contents
    if op.tracing:
        op.broadcast(_indexed(op, shape or op.shape(0), _index(op)), op.inputs[4].shape)
    return shape
