"""Sparse and ragged tensors, and sums over segments of rows.

A sparse tensor is indices, values and a shape. A ragged one is flat values and, for each ragged axis, the positions at
which the rows start.
"""

from __future__ import annotations

import math

from tfckpt._graph.graph import Node
from tfckpt._lazy import np
from tfckpt._storage.tensors.dtypes import BOOL, FLOAT64, INT64
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.checks import as_indices, checked, within
from tfckpt._translate.primitives.lowerings.gathering import counts, largest, scattered, true_positions
from tfckpt._translate.primitives.lowerings.reductions import running_sum, top
from tfckpt._translate.primitives.operand import TO_THE_END, Operand, Size
from tfckpt._translate.primitives.table import Untranslatable, lowers

_OUT_OF_RANGE = "was given an index that is out of range"
_REDUCTIONS = {"Sum": "add", "Mean": "add", "SqrtN": "add", "Prod": "mul", "Max": "max", "Min": "min"}


def _start_of(how: str, x: Operand, is_sorted: bool) -> float:
    """What a reduction starts from. An unsorted segment with no rows keeps that."""
    if how not in ("Max", "Min"):
        return int(how == "Prod")
    if is_sorted and x.dtype.kind == "float":
        return -math.inf if how == "Max" else math.inf
    limits = np.finfo(x.dtype.numpy) if x.dtype.kind == "float" else np.iinfo(x.dtype.numpy)
    return limits.min if how == "Max" else limits.max


def _by_segment(node: Node, rows: Operand, ids: Operand, count: Size | None) -> Operand:
    build, ids = rows.build, ids.cast(INT64).known((None,))
    how = node.op.partition("Segment")[2].removesuffix("WithNumSegments")
    is_sorted = not node.op.startswith("Unsorted")
    if is_sorted:
        falling = ids.sliced((0, 1, TO_THE_END)) < ids.sliced((0, 0, -1))
        ids = checked(ids, falling, "was given segment ids that are not sorted")
    count = largest(ids, -1) + 1 if count is None else count
    places, row = ids.unsqueezed([1]), rows.sizes()[1:]
    start = build.filled([count, *row], _start_of(how, rows, is_sorted), rows.dtype)
    result = scattered(start, places, rows, _REDUCTIONS[how])
    if how in ("Sum", "Prod") or not is_sorted:
        return result
    members = counts(ids, count).unsqueezed(range(1, rows.rank))
    if how in ("Max", "Min"):
        return build.where(members.equals(0), 0, result)
    divisor = members.apply("Max", 1).cast(rows.dtype)
    return result / (divisor if how == "Mean" else divisor.apply("Sqrt"))


@lowers("SegmentSum SegmentMean SegmentProd SegmentMax SegmentMin")
def _segments(build: OpBuilder, node: Node, rows: Operand, ids: Operand) -> Operand:
    return _by_segment(node, rows, ids, None)


@lowers("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin")
def _unsorted_segments(build: OpBuilder, node: Node, x: Operand, ids: Operand, count: Operand) -> Operand:
    rows, flat = x.reshaped([math.prod(ids.sizes()), *x.sizes()[ids.rank :]]), ids.reshaped([-1])
    kept = true_positions(flat >= 0)  # a negative id drops its row
    return _by_segment(node, rows.take(kept), flat.take(kept), count.number())


@lowers(" ".join(f"SparseSegment{how} SparseSegment{how}WithNumSegments" for how in ("Sum", "Mean", "SqrtN")))
def _chosen_segments(
    build: OpBuilder, node: Node, x: Operand, indices: Operand, ids: Operand, *count: Operand
) -> Operand:
    rows = x.take(as_indices(indices.known((None,))))
    return _by_segment(node, rows, ids, count[0].number() if count else None)


@lowers("SparseToDense")
def _to_dense(
    build: OpBuilder, node: Node, indices: Operand, dims: Operand, values: Operand, default: Operand
) -> Operand:
    indices = indices if indices.rank == 2 else indices.reshaped([-1, 1])
    return scattered(build.filled(dims, default, default.dtype), indices, values.apply("Expand", [indices.size(0)]))


@lowers("SparseTensorDenseAdd")
def _add_to_dense(build: OpBuilder, node: Node, indices: Operand, values: Operand, _: Operand, x: Operand) -> Operand:
    return scattered(x, indices, values, "add")


@lowers("SparseDenseCwiseAdd SparseDenseCwiseDiv SparseDenseCwiseMul")
def _with_dense(build: OpBuilder, node: Node, indices: Operand, values: Operand, dims: Operand, x: Operand) -> Operand:
    values = checked(values, (indices < 0) | (indices >= dims), _OUT_OF_RANGE)
    if node.op.endswith("Div"):
        x = checked(x, x.equals(0), "divides by zero")
    if x.rank:
        places = indices.sliced((1, -x.rank, TO_THE_END)).apply("Min", x.dims() - 1)  # an axis of size 1 is broadcast
        x = build.op("GatherND", x, places)
    return build.op(node.op[-3:], values, x).known((None,))


@lowers("SparseTensorDenseMatMul")
def _times_dense(build: OpBuilder, node: Node, indices: Operand, values: Operand, dims: Operand, x: Operand) -> Operand:
    turned, x = int(node.attrs["adjoint_a"]), x.transposed([1, 0] if node.attrs["adjoint_b"] else [0, 1])
    indices = indices.known((None, 2))
    terms = x.take(as_indices(indices.take(1 - turned, 1))) * values.unsqueezed([1])
    zeros = build.filled([dims.take(turned).number(), x.size(1)], 0, x.dtype)
    return scattered(zeros, indices.take([turned], 1), terms, "add")


def _strides(sizes: list[Size]) -> list[Size]:
    return [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]


def _flat_positions(indices: Operand, dims: Operand) -> Operand:
    indices = checked(indices, (indices < 0) | (indices >= dims), _OUT_OF_RANGE)
    sizes = dims.known(indices.shape and indices.shape[1:]).numbers()
    return (indices.known((None, None)) * indices.build.vector(_strides(sizes))).reduced("ReduceSum", [1])


def _ascending(keys: Operand) -> Operand:
    """The order that sorts a vector, and keeps equal keys as they were."""
    return top(-keys, keys.size(0))[1]


@lowers("SparseReshape")
def _reshape(build: OpBuilder, node: Node, indices: Operand, dims: Operand, wanted: Operand) -> list[Operand]:
    free = wanted < 0
    rest = dims.reduced("ReduceProd", [0]) / build.where(free, 1, wanted).reduced("ReduceProd", [0]).apply("Max", 1)
    new = build.where(free, rest, wanted).known(wanted.shape)
    differs = ~new.reduced("ReduceProd", [0]).equals(dims.reduced("ReduceProd", [0]))
    new = checked(new, differs, "was given a shape with another number of elements")
    strides = build.vector(_strides(new.numbers())).apply("Max", 1)
    return [_flat_positions(indices, dims).unsqueezed([1]) // strides % new.apply("Max", 1), new]


@lowers("UnravelIndex")
def _unravel(build: OpBuilder, node: Node, positions: Operand, dims: Operand) -> Operand:
    strides, sizes = build.vector(_strides(dims.numbers())), dims.cast(INT64)
    axes = range(1, positions.rank + 1)
    flat = within(positions, sizes.reduced("ReduceProd", [0]), "an index")
    return (flat // strides.unsqueezed(axes) % sizes.unsqueezed(axes)).cast(positions.dtype)


@lowers("SparseReorder")
def _reorder(build: OpBuilder, node: Node, indices: Operand, values: Operand, dims: Operand) -> list[Operand]:
    order = _ascending(_flat_positions(indices, dims))
    return [indices.take(order), values.take(order)]


@lowers("SparseFillEmptyRows")
def _fill_rows(
    build: OpBuilder, node: Node, indices: Operand, values: Operand, dims: Operand, default: Operand
) -> list[Operand]:
    count, width = indices.known((None, None)).sizes()
    every_row = build.filled([dims.take(0).number()], True, BOOL)
    empty = scattered(every_row, indices.take([0], 1), build.filled([count], False, BOOL))
    added = true_positions(empty).unsqueezed([1])
    indices = build.concat([indices, added.padded([(0, 0), (0, width - 1)])], 0)
    values = build.concat([values, build.filled([added.size(0)], default, values.dtype)], 0)
    order = _ascending(indices.take(0, 1))
    return [indices.take(order), values.take(order), empty, _ascending(order).sliced((0, 0, count))]


@lowers("CTCGreedyDecoder")
def _greedy_decode(build: OpBuilder, node: Node, logits: Operand, lengths: Operand) -> list[Operand]:
    steps, batch, classes = logits.known((None,) * 3).sizes()
    blank = node.attrs.get("blank_index", -1)
    best = build.op("ArgMax", logits, axis=2, keepdims=0).transposed([1, 0]).plain()
    lengths = lengths.cast(INT64).known((None,))
    lengths = checked(lengths, lengths > steps, "was given a length beyond the number of steps")
    running = build.range(steps) < lengths.unsqueezed([1])
    kept = running & ~best.equals(classes + blank if blank < 0 else blank)
    if node.attrs["merge_repeated"]:
        kept = kept & ~best.equals(best.padded([(0, 0), (1, 0)], -1).sliced((1, 0, -1)))
    found = build.op("NonZero", kept).transposed([1, 0])
    columns = build.op("GatherND", running_sum(kept.cast(INT64), 1, exclusive=True), found).known((None,))
    peaks = build.where(running, logits.reduced("ReduceMax", [2]).transposed([1, 0]), 0)
    return [
        build.stack([found.take(0, 1), columns], 1),
        build.op("GatherND", best, found),
        build.vector([batch, largest(columns, -1) + 1]),
        -peaks.reduced("ReduceSum", [1], keep=True),
    ]


def _splits(lengths: Operand) -> Operand:
    return running_sum(lengths.known((None,)).padded([(1, 0)]), 0)


def _places(splits: Operand) -> tuple[Operand, Operand]:
    """For each item, its row and its position in that row."""
    splits = splits.cast(INT64).known((None,))
    total = splits.take(-1)
    rows = running_sum(counts(splits.sliced((0, 1, TO_THE_END)), total + 1), 0).sliced((0, 0, total))
    return rows, splits.build.range(total) - splits.take(rows)


@lowers("RaggedRange")
def _ranges(build: OpBuilder, node: Node, start: Operand, limit: Operand, step: Operand) -> list[Operand]:
    start, limit, step = (x.reshaped([-1]) for x in (start, limit, step))
    step = checked(step, step.equals(0), "was given a step of 0")
    working = start.dtype if start.dtype.kind == "float" else FLOAT64
    lengths = ((limit - start).cast(working) / step.cast(working)).apply("Ceil").cast(INT64).apply("Max", 0)
    splits = _splits(lengths)
    rows, columns = _places(splits)
    start, step = (x.apply("Expand", lengths.dims()).known((None,)).take(rows) for x in (start, step))
    return [splits.cast(node.attrs["Tsplits"]), start + columns.cast(step.dtype) * step]


@lowers("RaggedGather")
def _gather_rows(build: OpBuilder, node: Node, *inputs: Operand) -> list[Operand]:
    *nested, values, indices = inputs
    sizes, chosen = indices.sizes(), indices.cast(INT64).reshaped([-1])
    results = [build.range(math.prod(sizes[:axis]) + 1) * sizes[axis] for axis in range(1, len(sizes))]
    for splits in (each.cast(INT64).known((None,)) for each in nested):
        starts = splits.take(as_indices(chosen))
        results.append(_splits(splits.take(chosen + 1) - starts))
        rows, columns = _places(results[-1])
        chosen = starts.take(rows) + columns
    return [*(splits.cast(node.attrs["Tsplits"]) for splits in results), values.take(chosen)]


def _nested_splits(node: Node, partitions: tuple[Operand, ...]) -> list[Operand]:
    nested: list[Operand] = []
    count: Size = 0  # of the rows of the next axis
    for kind, partition in zip(node.attrs["row_partition_types"], partitions, strict=True):
        if kind == "FIRST_DIM_SIZE":
            count = partition.number()
        elif kind in ("ROW_SPLITS", "VALUE_ROWIDS"):
            nested.append(partition.known((None,)) if kind == "ROW_SPLITS" else _splits(counts(partition, count)))
            count = nested[-1].take(-1).number()
        else:
            raise Untranslatable(f"with rows given as {kind!r}")
    return nested


@lowers("RaggedTensorToTensor")
def _ragged_to_dense(
    build: OpBuilder, node: Node, dims: Operand, values: Operand, default: Operand, *parts: Operand
) -> Operand:
    """A size of -1 in `dims` is that of the longest row. Longer rows are cut short."""
    nested = _nested_splits(node, parts)
    sizes: list[Size] = [nested[0].size(0) - 1]
    places = [build.range(sizes[0])]
    for rows, columns in map(_places, nested):
        places = [*(place.take(rows) for place in places), columns]
        sizes.append(largest(columns, -1) + 1)
    for axis, wanted in enumerate(dims.numbers()[: len(sizes)] if dims.rank else ()):
        sizes[axis] = build.choose(wanted < 0, sizes[axis], wanted)
    indices = build.stack(places, 1)
    kept = true_positions((indices >= build.vector(sizes)).cast(INT64).reduced("ReduceSum", [1]).equals(0))
    blank = build.filled([*sizes, *values.sizes()[1:]], default, values.dtype)
    return scattered(blank, indices.take(kept), values.take(kept))
