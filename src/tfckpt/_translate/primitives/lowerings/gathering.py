"""Reading and writing elements at positions that a tensor gives."""

from __future__ import annotations

import math

from tfckpt._graph.graph import Node
from tfckpt._storage.tensors.dtypes import BOOL, FLOAT32, INT64
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.checks import as_indices, never_negative, within
from tfckpt._translate.primitives.operand import Operand, Size
from tfckpt._translate.primitives.table import Untranslatable, lowers


@lowers("Gather GatherV2", linear=True)
def _gather(build: OpBuilder, node: Node, x: Operand, indices: Operand, axis: Operand | None = None) -> Operand:
    along, batch = 0 if axis is None else axis.reshaped([]).fixed("axis"), node.attrs.get("batch_dims", 0)
    sizes, positions = x.listed(), indices.constant()
    if sizes is not None and positions is not None and positions.ndim < 2 and never_negative(indices):
        chosen = [sizes[position] for position in positions.reshape(-1).tolist()]
        return build.as_sizes(chosen if positions.ndim else chosen[0], x.dtype)
    indices = as_indices(indices)
    if not batch:
        return x.take(indices, along)
    batch, along = range(indices.rank + 1)[batch] if batch > 0 else indices.rank + batch, range(x.rank)[along]
    # GatherND indexes the axis right after the batch axes, so the axes in between are moved out of its way and back.
    between, picked = along - batch, indices.rank - batch
    turned = x.transposed([*range(batch), along, *range(batch, along), *range(along + 1, x.rank)])
    found = build.op("GatherND", turned, indices.cast(INT64).unsqueezed([-1]), batch_dims=batch)
    first, last, rank = batch + picked, batch + picked + between, x.rank - 1 + picked
    return found.transposed([*range(batch), *range(first, last), *range(batch, first), *range(last, rank)])


@lowers("GatherNd", linear=True)
def _gather_nd(build: OpBuilder, node: Node, x: Operand, indices: Operand) -> Operand:
    return build.op("GatherND", x, as_indices(indices.cast(INT64)))


def scattered(x: Operand, indices: Operand, updates: Operand, reduction: str = "") -> Operand:
    """`x` with the updates written at, or combined with, the positions in the last axis of `indices`."""
    indices = as_indices(indices.cast(INT64))
    if not reduction:
        return x.build.op("ScatterND", x, indices, updates).known(x.shape)
    # Element by element, since that is the form of a combining scatter that every framework has.
    build = x.build
    positions = build.op("GatherND", x.numbered(), indices).reshaped([-1])
    working = x.dtype if x.dtype.kind != "float" or x.dtype.itemsize > 2 else FLOAT32
    flat, changes = x.reshaped([-1]).cast(working), updates.reshaped([-1]).cast(working)
    combined = build.op("ScatterElements", flat, positions, changes, reduction=reduction)
    return combined.cast(x.dtype).reshaped_as(x.dims()).known(x.shape)


def counts(ids: Operand, size: Size) -> Operand:
    """How often a vector holds each number below `size`."""
    build, ids = ids.build, ids.cast(INT64).known((None,))
    return scattered(build.filled([size], 0, INT64), ids.unsqueezed([1]), build.filled(ids.sizes(), 1, INT64), "add")


@lowers("ScatterNd")
def _scatter(build: OpBuilder, node: Node, indices: Operand, updates: Operand, dims: Operand) -> Operand:
    return scattered(build.zeros(dims, updates.dtype), indices, updates, "add")


@lowers("TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax")
def _scatter_into(build: OpBuilder, node: Node, x: Operand, indices: Operand, updates: Operand) -> Operand:
    how = node.op.removeprefix("TensorScatter").lower()
    if how == "sub":
        return scattered(x, indices, -updates, "add")
    return scattered(x, indices, updates, "" if how == "update" else how)


@lowers("OneHot")
def _one_hot(build: OpBuilder, node: Node, indices: Operand, depth: Operand, on: Operand, off: Operand) -> Operand:
    """ONNX's OneHot counts a negative index from the end, where TensorFlow's gives a row with nothing on."""
    axis, classes = node.attrs["axis"], build.range(depth.number())
    if axis != -1:
        classes = classes.unsqueezed(range(1, indices.rank - axis + 1))
    return build.where(indices.cast(INT64).unsqueezed([axis]).equals(classes), on, off)


def true_positions(mask: Operand) -> Operand:
    """Where a vector is true."""
    return mask.build.op("NonZero", mask).known((1, None)).squeezed([0])


@lowers("Where")
def _where(build: OpBuilder, node: Node, x: Operand) -> Operand:
    if x.shape == ():
        return build.filled([x.cast(BOOL).cast(INT64), 0], 0, INT64)
    return build.op("NonZero", x.cast(BOOL)).transposed([1, 0])


@lowers("DynamicPartition")
def _partition(build: OpBuilder, node: Node, x: Operand, partitions: Operand) -> list[Operand | None]:
    rows = x.reshaped([math.prod(partitions.sizes()), *x.sizes()[partitions.rank :]])
    flat = within(partitions.reshaped([-1]), len(node.outputs), "a partition")
    return [rows.take(true_positions(flat.equals(value.number))) if value.is_used else None for value in node.outputs]


def largest(x: Operand, floor: int) -> Operand:
    """The largest of an integer vector and the floor."""
    return x.build.concat([x.cast(INT64), x.build.vector([floor])], 0).known((None,)).reduced("ReduceMax", [0])


@lowers("DynamicStitch ParallelDynamicStitch")
def _stitch(build: OpBuilder, node: Node, *inputs: Operand) -> Operand:
    indices, pieces = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    row = pieces[0].sizes()[indices[0].rank :]
    positions = build.concat([index.cast(INT64).reshaped([-1]) for index in indices], 0)
    rows = build.concat([x.reshaped([math.prod(at.sizes()), *row]) for at, x in zip(indices, pieces, strict=True)], 0)
    # Where a position is given twice, the later row wins.
    nowhere = build.filled([largest(positions, -1) + 1], -1, INT64)
    source = nowhere.apply("ScatterElements", as_indices(positions), build.range(positions.size(0)), reduction="max")
    return build.concat([rows, build.zeros([1, *row], rows.dtype)], 0).take(source.known((None,)))


@lowers("Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2")
def _unique(build: OpBuilder, node: Node, x: Operand, axis: Operand | None = None) -> list[Operand]:
    axes = [] if axis is None else axis.fixed("axis")
    working = x.cast(INT64) if x.dtype.kind in ("int", "bool") else x
    along = {"axis": axes[0]} if axes else {}
    _, first, positions, counts = build.node("Unique", [working], [working.dtype, *[INT64] * 3], sorted=0, **along)
    index = node.attrs["out_idx"]
    numbers = [vector.known((None,)).cast(index) for vector in (positions, counts)]
    return [x.take(first.known((None,)), axes[0] if axes else 0), *numbers]


@lowers("ListDiff")
def _difference(build: OpBuilder, node: Node, x: Operand, y: Operand) -> list[Operand]:
    matches = x.unsqueezed([1]).equals(y.known((None,))).cast(INT64).reduced("ReduceSum", [1])
    kept = true_positions(matches.equals(0))
    return [x.take(kept), kept.cast(node.attrs["out_idx"])]


def _count_true(tests: Operand) -> Operand:
    return tests.cast(INT64).reduced("ReduceSum", [-1])


@lowers("LowerBound UpperBound")
def _search_sorted(build: OpBuilder, node: Node, rows: Operand, values: Operand) -> Operand:
    bounds, sought = rows.unsqueezed([1]), values.unsqueezed([2])
    return _count_true(bounds < sought if node.op == "LowerBound" else ~(sought < bounds)).cast(node.attrs["out_type"])


@lowers("Bucketize")
def _bucketize(build: OpBuilder, node: Node, x: Operand) -> Operand:
    bounds = build.constant([float(bound) for bound in node.attrs["boundaries"]], FLOAT32)
    working = x.dtype if x.dtype.name == "float64" else bounds.dtype
    return _count_true(~(x.cast(working).unsqueezed([-1]) < bounds.cast(working))).cast(node.outputs[0].dtype or INT64)


@lowers("BoostedTreesBucketize")
def _bucketize_features(build: OpBuilder, node: Node, *inputs: Operand) -> list[Operand]:
    """The position of the first boundary that is not below each value, or else of the last boundary."""
    results = []
    for values, bounds, output in zip(inputs, inputs[len(inputs) // 2 :], node.outputs, strict=False):
        bounds = bounds.reshaped([-1])
        below = _count_true(bounds < values.reshaped([-1, 1]))
        results.append(below.apply("Min", bounds.size(0) - 1).apply("Max", 0).cast(output.dtype or INT64))
    return results


@lowers("Bincount DenseBincount")
def _bincount(build: OpBuilder, node: Node, x: Operand, size: Operand, weights: Operand) -> Operand:
    count, by_row = size.number(), node.op == "DenseBincount" and x.rank == 2
    if weights.shape is None:
        raise Untranslatable("that may or may not have weights")
    rows: Size = x.size(0) if by_row else 1
    bins = as_indices(x.cast(INT64)).apply("Min", count)  # the last bin is cut off
    bins = bins.reshaped([rows, x.size(1) if by_row else -1])
    unweighted = 0 in weights.shape or node.attrs.get("binary_output")
    amounts = build.filled(bins.dims(), 1, weights.dtype) if unweighted else weights.reshaped_as(bins.dims())
    how = "max" if node.attrs.get("binary_output") else "add"
    zeros = build.filled([rows, count + 1], 0, weights.dtype)
    totals = build.op("ScatterElements", zeros, bins, amounts, axis=1, reduction=how).known((None, None))
    return totals.sliced((1, 0, count)) if by_row else totals.take(0).sliced((0, 0, count))
