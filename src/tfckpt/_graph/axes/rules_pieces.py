"""Ops that join, cut, pad, gather and scatter along axes."""

from __future__ import annotations

import itertools
import operator

from tfckpt._graph.axes.dims import Dim, Dims, Value, known
from tfckpt._graph.axes.op import Op, Output, UnfollowedError, rule, vector
from tfckpt._graph.axes.relations import Sum


def _replaced(shape: Dims, axis: int, *dims: Dim) -> Dims:
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def _total(op: Op, parts: Dims, free: Dims, total: Dim | None = None) -> Dim:
    sizes = known(parts)
    total = op.tie(total or Dim(), Dim(None if sizes is None else sum(sizes)))
    op.trace.relations.append(Sum(op.name, total, parts, free))
    return total


def _all_cells(op: Op, indices: range) -> Dims | None:
    """The inputs' elements end to end, where some are known and the rest can be counted."""
    if all(op.inputs[index].cells is None for index in indices):
        return None
    try:
        return tuple(cell for index in indices for cell in op.cells(index))
    except UnfollowedError:
        return None


@rule("ConcatV2 Concat")
def _concat(op: Op) -> Output:
    count = len(op.inputs) - 1
    indices, axis_input = (range(count), count) if op.kind == "ConcatV2" else (range(1, count + 1), 0)
    rank = next((len(shape) for index in indices if (shape := op.inputs[index].shape) is not None), None)
    if rank is None:
        return op.recorded()
    shapes, axis = [op.shape(index, rank) for index in indices], op.axis(axis_input, rank)
    parts = tuple(shape[axis] for shape in shapes)
    total = _total(op, parts, parts)
    return Value(op.same(*(_replaced(s, axis, total) for s in shapes)), _all_cells(op, indices) if axis == 0 else None)


@rule("ConcatOffset")
def _concat_offset(op: Op) -> list[Output]:
    shapes = [op.cells(index) for index in range(1, len(op.inputs))]
    axis = op.axis(0, len(shapes[0]))
    op.same(*(_replaced(shape, axis) for shape in shapes))
    ends = itertools.accumulate((s[axis] for s in shapes), lambda a, b: op.formula(operator.add, a, b), initial=Dim(0))
    return [vector(_replaced(tuple(Dim(0) for _ in s), axis, start)) for s, start in zip(shapes, ends, strict=False)]


@rule("Split")
def _split(op: Op) -> list[Output]:
    shape, count = op.shape(1), op.attr("num_split").i
    axis = op.axis(0, len(shape))
    if not 0 < count <= len(op.trace.graph.nodes):
        raise UnfollowedError
    size = shape[axis].size
    piece = Dim(None if size is None else size // count)
    _total(op, (piece,) * count, (piece,), shape[axis])
    return [_replaced(shape, axis, piece)] * count


@rule("SplitV")
def _split_unevenly(op: Op) -> list[Output]:
    shape = op.shape(0)
    axis = op.axis(2, len(shape))
    size, given = shape[axis].size, known(op.cells(1))
    rest = Dim(None if size is None or given is None else size - sum(given) - 1)
    pieces = tuple(rest if cell.size == -1 else cell for cell in op.cells(1))
    _total(op, pieces, (rest,) if rest in pieces else (), shape[axis])
    return [_replaced(shape, axis, piece) for piece in pieces]


@rule("Pack")
def _pack(op: Op) -> Output:
    shape = op.same(*(value.shape for value in op.inputs))
    if shape is None:
        return op.recorded()
    axis, count = range(len(shape) + 1)[op.attr("axis").i], Dim(len(op.inputs))
    op.pin([count], "stacks a fixed number of tensors")
    return Value((*shape[:axis], count, *shape[axis:]), _all_cells(op, range(len(op.inputs))) if axis == 0 else None)


@rule("Unpack")
def _unpack(op: Op) -> list[Output]:
    shape, cells = op.shape(0), op.inputs[0].cells
    axis = range(len(shape))[op.attr("axis").i]
    op.pin([shape[axis]], "takes the axis apart into a fixed number of tensors")
    if cells and len(shape) == 1:
        return [Value((), (cell,)) for cell in cells]
    return [_replaced(shape, axis)] * min(op.attr("num").i, len(op.trace.graph.nodes))


@rule("Pad PadV2 MirrorPad")
def _pad(op: Op) -> Output:
    margins = op.inputs[1].cells
    if margins is None:  # the gradient of a slice, whose consumer fixes the shape
        return op.recorded()
    triples = zip(margins[::2], op.shape(0, len(margins) // 2), margins[1::2], strict=True)
    return tuple(dim if a.size == b.size == 0 else _total(op, (a, dim, b), (dim,)) for a, dim, b in triples)


@rule("Slice")
def _slice(op: Op) -> Output:
    starts, lengths, cells = op.cells(1), op.cells(2), op.inputs[0].cells
    shape = tuple(_cut(op, *triple) for triple in zip(op.shape(0, len(lengths)), starts, lengths, strict=True))
    bounds = known((*starts, *shape))
    return Value(shape, cells[bounds[0] :][: bounds[1]] if cells and bounds and len(shape) == 1 else None)


def _cut(op: Op, dim: Dim, start: Dim, length: Dim) -> Dim:
    if start.size == 0 and (length.size == -1 or length.root is dim.root):
        return dim
    if start.size == 0 and length.size == dim.size and (dim.size or 0) > 1:
        return op.tie(dim, length)
    if length.size == -1:
        length = op.formula(operator.sub, dim, start)
    op.require(lambda size, at, count: count >= 0 and at + count <= size, dim, start, length)
    op.trace.windows.append((op.name, dim, start, length))
    return length


def _strided(op: Op, shape: Dims) -> tuple[Dims, list[int | slice | None]]:
    """The result of slicing `shape` by inputs 1 to 3, and the index where that is literal."""
    specs = list(zip(op.cells(1), op.cells(2), op.cells(3), strict=True))
    masks = {name: op.attr(f"{name}_mask").i for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}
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
            op.require(lambda size, at: -size <= at < size, dim := rest.pop(0), begin)
            op.trace.windows.append((op.name, dim, begin, Dim(1)))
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
        if end.size == dim.size and (dim.size or 0) > 1:
            return op.tie(dim, end)
    forward = (step.size or 1) > 0
    far = 1 << 62
    begin, end = begin or Dim(0 if forward else far), end or Dim(far if forward else -far)
    length = op.formula(lambda size, *bounds: len(range(size)[slice(*bounds)]), dim, begin, end, step)
    if step.size == 1:
        op.trace.windows.append((op.name, dim, begin, length))
    else:
        op.pin([dim], "steps through the axis")
    return length


@rule("StridedSlice")
def _strided_slice(op: Op) -> Output:
    data = op.inputs[0]
    if data.shape is None:
        return op.recorded()
    shape, index = _strided(op, data.shape)
    if data.cells is None or len(data.shape) != 1 or len(index) != 1 or index[0] is None:
        return shape
    return Value(shape, data.cells[index[0]] if isinstance(index[0], slice) else (data.cells[index[0]],))


@rule("StridedSliceGrad")
def _strided_slice_gradient(op: Op) -> Output:
    op.same(_strided(op, op.cells(0))[0], op.inputs[4].shape)
    return op.cells(0)


@rule("Gather GatherV2 ResourceGather")
def _gather(op: Op) -> Output:
    table, picks = op.inputs[:2]
    shape = op.store().shapes[0] if op.kind == "ResourceGather" else op.shape(0)
    batch = op.attr("batch_dims").i
    axis = op.axis(2, len(shape)) if op.kind == "GatherV2" else batch
    op.trace.lookups.append((op.name, shape[axis]))
    if axis == 0 and (table.store or op.trace.graph.op(op.trace.graph.inputs(op.name)[0].node) == "ReadVariableOp"):
        # Tables with as many rows, and looked up by the same ids, share a vocabulary.
        op.trace.vocabularies.setdefault((id(picks), shape[0].size), (picks, shape[0]))[1].merge(shape[0])
    for cell in picks.cells or ():
        op.require(operator.lt, cell, shape[axis])
    # Ids of unknown rank still leave the trailing axes in place, and those are what later ops meet.
    result = _replaced(shape, axis, *((Dim(),) if picks.shape is None else picks.shape[batch:]))
    positions = None if picks.cells is None or table.cells is None or len(shape) != 1 else known(picks.cells)
    return Value(result, None if positions is None or not table.cells else tuple(table.cells[i] for i in positions))


@rule("GatherNd")
def _gather_nd(op: Op) -> Output:
    *outer, depth = op.shape(1)
    if depth.size is None:
        raise UnfollowedError
    op.trace.lookups += [(op.name, dim) for dim in op.shape(0)[: depth.size]]
    return (*outer, *op.shape(0)[depth.size :])


@rule("ScatterNd")
def _scatter_nd(op: Op) -> Output:
    *outer, depth = op.shape(0)
    if depth.size is None:
        raise UnfollowedError
    op.same((*outer, *op.cells(2)[depth.size :]), op.inputs[1].shape)
    return op.cells(2)


def rows(data: Value, ids: Value) -> Dims:
    """The shape of the rows of `data`, which has one for each id."""
    if data.shape is None:
        raise UnfollowedError
    return data.shape[1 if ids.shape is None else len(ids.shape) :]


@rule("UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd")
def _unsorted_segments(op: Op) -> Output:
    return (*op.cells(2), *rows(op.inputs[0], op.inputs[1]))


@rule("SegmentSum SegmentMean SegmentMax SegmentMin SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN")
def _segments(op: Op) -> Output:
    return (Dim(), *op.shape(0)[1:])


@rule("SparseSegmentSumGrad SparseSegmentMeanGrad SparseSegmentSqrtNGrad")
def _segments_gradient(op: Op) -> Output:
    return (*op.cells(3), *op.shape(0)[1:])


@rule("DynamicPartition")
def _dynamic_partition(op: Op) -> list[Output]:
    return [
        (Dim(), *rows(op.inputs[0], op.inputs[1]))
        for _ in range(min(op.attr("num_partitions").i, len(op.trace.graph.nodes)))
    ]


@rule("DynamicStitch ParallelDynamicStitch")
def _dynamic_stitch(op: Op) -> Output:
    count = len(op.inputs) // 2
    pairs = list(zip(op.inputs[:count], op.inputs[count:], strict=True))
    row = op.same(*(rows(data, ids) for ids, data in pairs if data.shape is not None))
    if row is None:
        return op.recorded()
    if row or any(ids.cells is None or data.cells is None for ids, data in pairs):
        return (Dim(), *row)
    placed = {at: cell for i in range(count) for at, cell in zip(op.ints(i), op.cells(count + i), strict=True)}
    return vector([placed[at] for at in range(len(placed))])


@rule("ListDiff")
def _list_difference(op: Op) -> list[Output]:
    removed = op.ints(1)
    kept = [(at, number) for at, number in enumerate(op.ints(0)) if number not in removed]
    return [vector([Dim(pair[side]) for pair in kept]) for side in (1, 0)]


@rule("Unique")
def _unique(op: Op) -> list[Output]:
    return [(Dim(),), op.inputs[0].shape]


@rule("Where")
def _where(op: Op) -> Output:
    return op.recorded()


@rule("SparseToDense")
def _sparse_to_dense(op: Op) -> Output:
    return op.cells(1)
