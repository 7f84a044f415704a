"""Ops that join tensors along an axis, cut them up or pad them."""

from __future__ import annotations

import itertools
import operator

from tfckpt._graph.ops.description import describe
from tfckpt._graph.ops.rule import Mixing, Op, Output
from tfckpt._graph.ops.symbols import Dim, Dims, Symbolic, known, replaced, scalar, vector


def _all_cells(op: Op, indices: range) -> Dims | None:
    """The inputs' elements end to end, where some are known and the rest can be counted."""
    if all(op.inputs[index].cells is None for index in indices) or not all(map(op.has_cells, indices)):
        return None
    return tuple(cell for index in indices for cell in op.cells(index))


@describe("ConcatV2 Concat")
def _concat(op: Op) -> Output:
    count = len(op.inputs) - 1
    indices, axis_input = (range(count), count) if op.kind == "ConcatV2" else (range(1, count + 1), 0)
    rank = next((len(shape) for index in indices if (shape := op.inputs[index].shape) is not None), None)
    if rank is None:
        return None
    if op.literal(axis_input) is None:
        return op.rank_only(rank)
    shapes, axis = [op.shape(index, rank) for index in indices], op.axis(axis_input, rank)
    parts = tuple(shape[axis] for shape in shapes)
    total = op.total(parts, parts)
    joined = op.same(*(replaced(shape, axis, total) for shape in shapes))
    return Symbolic(joined, _all_cells(op, indices) if axis == 0 else None)


@describe("ConcatOffset")
def _concat_offset(op: Op) -> list[Output]:
    shapes = [op.cells(index) for index in range(1, len(op.inputs))]
    axis = op.axis(0, len(shapes[0]))
    op.same(*(replaced(shape, axis) for shape in shapes))
    lengths = (shape[axis] for shape in shapes[:-1])
    starts = itertools.accumulate(lengths, lambda a, b: op.formula(operator.add, a, b), initial=Dim(0))
    return [vector(replaced(tuple(Dim(0) for _ in shapes[0]), axis, start)) for start in starts]


@describe("Split")
def _split(op: Op) -> list[Output]:
    shape, count = op.shape(1), len(op.node.outputs)
    if op.literal(0) is None:
        return [op.rank_only(len(shape))] * count
    axis = op.axis(0, len(shape))
    size = shape[axis].size
    piece = Dim(None if size is None else size // count)
    op.total((piece,) * count, (piece,), shape[axis])
    return _with_cells(op.inputs[1], [replaced(shape, axis, piece)] * count)


@describe("SplitV")
def _split_unevenly(op: Op) -> list[Output]:
    shape, lengths = op.shape(0), op.cells(1, len(op.node.outputs))
    if op.literal(2) is None:
        return [op.rank_only(len(shape)) for _ in lengths]
    axis = op.axis(2, len(shape))
    size, given = shape[axis].size, known(lengths)
    rest = Dim(None if size is None or given is None else size - sum(given) - 1)
    pieces = tuple(rest if cell.size == -1 else cell for cell in lengths)
    op.total(pieces, (rest,) if rest in pieces else pieces, shape[axis])
    return _with_cells(op.inputs[0], [replaced(shape, axis, piece) for piece in pieces])


def _with_cells(whole: Symbolic, shapes: list[Dims]) -> list[Output]:
    """The pieces of a vector, each with its share of the elements."""
    lengths = known(shape[0] for shape in shapes)
    if whole.cells is None or lengths is None or len(shapes[0]) != 1:
        return list(shapes)
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [Symbolic(shape, whole.cells[start:stop]) for shape, (start, stop) in zip(shapes, bounds, strict=True)]


@describe("Pack")
def _pack(op: Op) -> Output:
    shape = op.same(*(value.shape for value in op.inputs))
    if shape is None:
        return None
    axis, count = range(len(shape) + 1)[op.attr("axis")], op.fixed(len(op.inputs), "stacks a fixed number of tensors")
    cells = _all_cells(op, range(len(op.inputs))) if axis == 0 else None
    return Symbolic((*shape[:axis], count, *shape[axis:]), cells)


@describe("ParallelConcat")
def _parallel_concat(op: Op) -> Output:
    op.stop_resize()
    return op.stated("shape")


@describe("Unpack")
def _unpack(op: Op) -> list[Output]:
    shape, cells = op.shape(0), op.inputs[0].cells
    axis = range(len(shape))[op.attr("axis")]
    op.pin([shape[axis]], "takes the axis apart into a fixed number of tensors")
    if cells and len(shape) == 1:
        return [scalar(cell) for cell in cells]
    return [replaced(shape, axis)] * len(op.node.outputs)


@describe("Pad PadV2 MirrorPad")
def _pad(op: Op) -> Output:
    margins, data = op.inputs[1].cells, op.inputs[0].shape
    if margins is None and op.tracing and op.kind == "Pad":  # the gradient of a slice, whose consumer fixes the shape
        return None
    if margins is None:
        return op.rank_only(len(op.cells(1)) // 2 if data is None else len(data))
    return padded(op, op.shape(0, len(margins) // 2), margins)


def padded(op: Op, shape: Dims, margins: Dims) -> Dims:
    """An op that has a `mode` mirrors its input."""
    result = []
    for before, dim, after in zip(margins[::2], shape, margins[1::2], strict=True):
        grows = not before.size == after.size == 0
        result.append(op.total((before, dim, after), (dim,)) if grows else dim)
        if grows and op.attr("mode"):
            op.mixes([dim], Mixing.ORDERED)
            spare = int(op.attr("mode") == "REFLECT")
            op.require(lambda size, *margins, spare=spare: max(margins) <= size - spare, dim, before, after)
    return tuple(result)
