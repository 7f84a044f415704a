"""Ops that sum, rank, scan or reorder the entries of an axis."""

from __future__ import annotations

import operator

from tfckpt._graph.ops.description import Trait, describe
from tfckpt._graph.ops.rule import Mixing, Op, Output, UnfollowedError
from tfckpt._graph.ops.symbols import Dim, Dims, Symbolic, replaced


def reduced_axes(op: Op) -> set[int]:
    rank = len(op.shape(0))
    return {range(rank)[axis] for axis in op.ints(1)}


def _covers_all_axes(op: Op) -> bool:
    """Whether the axes are `range(0, rank(x))`, as they are for a tensor of unknown rank."""
    data, axes = op.node.inputs
    if axes.node.op != "Range" or (limit := axes.node.inputs[1].node).op != "Rank" or limit.inputs[0] is not data:
        return False
    start, step = (axes.node.inputs[slot].constant() for slot in (0, 2))
    return start is not None and step is not None and (start.tolist(), step.tolist()) == (0, 1)


@describe("Sum Mean Prod Max Min All Any EuclideanNorm ReduceJoin")
def _reduce(op: Op) -> Output:
    data, keep = op.inputs[0], op.attr("keep_dims")
    how = Mixing.SUMMED if op.kind in ("Sum", "EuclideanNorm") else Mixing.POOLED
    if op.literal(1) is None and not keep and (op.recorded() == () or _covers_all_axes(op)):
        op.mixes(data.shape or (), how)
        return ()
    if data.shape is None:
        return None
    if op.literal(1) is None:  # an axis may be listed twice, so only a single one tells the rank
        if not keep and len(op.cells(1)) != 1:
            raise UnfollowedError
        return op.rank_only(len(data.shape) if keep else len(data.shape) - 1)
    axes = reduced_axes(op)
    op.mixes([data.shape[axis] for axis in axes], how)
    shape = tuple(op.unit() if i in axes else dim for i, dim in enumerate(data.shape) if keep or i not in axes)
    if op.kind == "Max" and data.shape == ():  # tf.nn.dynamic_rnn takes that of the number of steps
        return data
    if op.kind != "Prod" or data.cells is None or len(data.shape) != 1 or not axes:
        return shape
    return Symbolic(shape, data.cells if len(data.cells) == 1 else (op.multiplied(*data.cells),))


@describe("L2Loss")
def _norm(op: Op) -> Output:
    op.mixes(op.inputs[0].shape or (), Mixing.SUMMED)
    return ()


@describe("ArgMax ArgMin")
def _arg_extreme(op: Op) -> Output:
    shape = op.shape(0)
    if op.literal(1) is None:
        return op.rank_only(len(shape) - 1)
    axis = op.axis(1, len(shape))
    op.mixes([shape[axis]], Mixing.ORDERED)
    return replaced(shape, axis)


@describe("TopK TopKV2")
def _top_k(op: Op) -> list[Output]:
    *outer, last = op.shape(0)
    count = op.cell(1) if op.kind == "TopKV2" else op.fixed(op.attr("k"))
    op.require(operator.le, count, last)
    op.mixes([last], Mixing.ORDERED)
    return [(*outer, count), (*outer, count)]


@describe("NthElement")
def _nth_element(op: Op) -> Output:
    *outer, last = op.shape(0)
    op.require(operator.lt, op.cell(1), last)
    op.mixes([last], Mixing.POOLED)
    return tuple(outer)


@describe("LowerBound UpperBound")
def _search_sorted(op: Op) -> Output:
    (rows, bounds), values = op.shape(0, 2), op.shape(1, 2)
    op.mixes([bounds], Mixing.ORDERED)
    return (op.tie(rows, values[0]), values[1])


@describe("InTopK InTopKV2")
def _in_top_k(op: Op) -> Output:
    return op.same(op.shape(0, 2)[:1], op.inputs[1].shape)


@describe("Softmax LogSoftmax")
def _softmax(op: Op) -> Output:
    shape = op.inputs[0].shape
    op.mixes((shape or ())[-1:], Mixing.POOLED)
    return shape


@describe("Cumsum Cumprod CumulativeLogsumexp")
def _scan(op: Op) -> Output:
    return _mixed_along(op, 1, Mixing.ORDERED if op.attr("reverse") else Mixing.RUNNING)


@describe("Roll")
def _roll(op: Op) -> Output:
    return _mixed_along(op, 2, Mixing.ORDERED)


def _mixed_along(op: Op, index: int, how: Mixing) -> Dims | None:
    """Input `index` lists the axes. Where it is not constant, they may be any."""
    shape, axes = op.inputs[0].shape or (), op.literal(index)
    op.mixes(shape if axes is None or not shape else [shape[axis] for axis in axes], how)
    return op.inputs[0].shape


@describe("ReverseV2")
def _reverse(op: Op) -> Output:
    shape, cells = _mixed_along(op, 1, Mixing.REVERSED), op.inputs[0].cells
    is_flat = len(shape or ()) == 1 and op.literal(1) in ([0], [-1])
    return Symbolic(shape, cells[::-1] if is_flat and cells else None)


@describe("Reverse")
def _reverse_by_flags(op: Op) -> Output:
    op.mixes(op.inputs[0].shape or (), Mixing.ORDERED)
    return op.inputs[0].shape


@describe("ReverseSequence")
def _reverse_sequence(op: Op) -> Output:
    shape = op.inputs[0].shape
    if shape:
        op.tie(shape[op.attr("batch_dim")], *op.shape(1, 1))
        op.mixes([shape[op.attr("seq_dim")]], Mixing.ORDERED)
    return shape


@describe("RandomShuffle", Trait.RANDOM)
def _shuffle(op: Op) -> Output:
    op.mixes((op.inputs[0].shape or ())[:1], Mixing.ORDERED)
    return op.inputs[0].shape


@describe("Unique UniqueWithCounts UniqueV2 UniqueWithCountsV2")
def _unique(op: Op) -> list[Output]:
    """The later form may name an axis, and then compares whole slices."""
    has_axis = op.kind.endswith("V2") and op.cells(1)
    shape, distinct = op.shape(0, None if has_axis else 1), Dim()
    axis = op.axis(1, len(shape)) if has_axis else 0
    op.mixes(shape, Mixing.ORDERED)
    return [replaced(shape, axis, distinct), (shape[axis],), (distinct,)]


@describe("Where")
def _where(op: Op) -> Output:
    shape = op.inputs[0].shape
    op.mixes(shape or (), Mixing.ORDERED)
    return (Dim(), op.fixed(None if shape is None else len(shape)))


@describe("Bincount DenseBincount")
def _bincount(op: Op) -> Output:
    op.mixes(op.inputs[0].shape or (), Mixing.POOLED)
    return (*(op.shape(0)[:-1] if op.kind == "DenseBincount" else ()), op.cell(1))
