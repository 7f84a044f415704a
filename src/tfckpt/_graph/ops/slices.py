"""Ops that take a range of positions along each axis."""

from __future__ import annotations

import operator

from tfckpt._graph.ops.description import Trait, describe
from tfckpt._graph.ops.rule import Mixing, Op, Output
from tfckpt._graph.ops.symbols import Dim, Dims, Symbolic, known

_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
_FAR = 1 << 62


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
    if start.size == 0 and _is_whole(dim, length):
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


def _strided(op: Op, shape: Dims) -> tuple[Dims, list[int | slice | None]]:
    """The result of slicing `shape` by inputs 1 to 3, and the index where that is literal."""
    count = len(op.cells(next((index for index in (1, 2) if op.has_cells(index)), 3)))
    specs = list(zip(op.cells(1, count), op.cells(2, count), op.cells(3, count), strict=True))
    masks = {name: op.attr(f"{name}_mask") for name in _MASKS}
    flags = [{name for name, mask in masks.items() if mask >> i & 1} for i in range(len(specs))]
    spare = len(shape) - sum(not flag & {"ellipsis", "new_axis"} for flag in flags)
    result: list[Dim] = []
    index: list[int | slice | None] = []
    rest = list(shape)
    for (begin, end, step), flag in zip(specs, flags, strict=True):
        if "ellipsis" in flag:
            result, rest = result + rest[:spare], rest[spare:]
        elif "new_axis" in flag:
            result.append(op.unit())
        elif "shrink_axis" in flag:
            dim = rest.pop(0)
            op.require(lambda size, at: -size <= at < size, dim, begin)
            op.window(dim, begin, Dim(1))
            index.append(begin.size)
        else:
            bounds = (None if "begin" in flag else begin, None if "end" in flag else end, step)
            result.append(_stepped(op, rest.pop(0), *bounds))
            literal = all(bound is None or bound.size is not None for bound in bounds)
            index.append(slice(*(bound and bound.size for bound in bounds)) if literal else None)
    return (*result, *rest), index


def _stepped(op: Op, dim: Dim, begin: Dim | None, end: Dim | None, step: Dim) -> Dim:
    if step.size == 1 and (begin is None or begin.size == 0):
        if end is None or end.root is dim.root:
            return dim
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
    shape, index = _strided(op, data.shape)
    if data.cells is None or len(data.shape) != 1 or len(index) != 1 or index[0] is None:
        return shape
    return Symbolic(shape, data.cells[index[0]] if isinstance(index[0], slice) else (data.cells[index[0]],))


@describe("StridedSliceGrad")
def _strided_slice_gradient(op: Op) -> Output:
    op.same(_strided(op, op.cells(0))[0], op.inputs[4].shape)
    return op.cells(0)


@describe("TensorStridedSliceUpdate")
@describe("StridedSliceAssign ResourceStridedSliceAssign", Trait.UPDATES)
def _strided_slice_update(op: Op) -> Output:
    shape = op.inputs[0].contents
    if op.tracing:
        op.broadcast(_strided(op, shape or op.shape(0))[0], op.inputs[4].shape)
    return shape
