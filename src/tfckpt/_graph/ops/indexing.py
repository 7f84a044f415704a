"""Ops that pick or place entries by the numbers in another tensor."""

from __future__ import annotations

import operator

from tfckpt._graph.ops.description import Trait, describe
from tfckpt._graph.ops.rule import Mixing, Op, Output, UnfollowedError
from tfckpt._graph.ops.symbols import Dim, Dims, Symbolic, known, replaced, vector


@describe("Gather GatherV2 ResourceGather", weights={0: "VO"})
def _gather(op: Op) -> Output:
    table, picks = op.inputs[:2]
    shape = op.store().shape if op.kind == "ResourceGather" else table.shape
    if shape is None:
        raise UnfollowedError
    batch = op.attr("batch_dims", 0)
    batch += len(op.shape(1)) if batch < 0 else 0
    if op.kind == "GatherV2" and op.literal(2) is None:
        return op.rank_only(len(shape) - 1 + len(op.shape(1)) - batch)
    axis = op.axis(2, len(shape)) if op.kind == "GatherV2" else batch
    op.looks_up(shape[axis], 1)
    if picks.shape is None:  # the trailing axes stay in place, and those are what later ops meet
        return op.guess(replaced(shape, axis, Dim()))
    op.same(shape[:batch], picks.shape[:batch])
    result, positions = replaced(shape, axis, *picks.shape[batch:]), op.literal(1)
    if positions is None or table.cells is None or len(shape) != 1:
        return result
    return Symbolic(result, tuple(table.cells[position] for position in positions))


def _depth(op: Op, index: int) -> tuple[Dims, int]:
    """The outer shape of a tensor of coordinates, and how many axes each has."""
    *outer, depth = op.shape(index)
    if depth.size is None:
        raise UnfollowedError
    op.pin([depth], "takes the entries as coordinates")
    return tuple(outer), depth.size


@describe("GatherNd ResourceGatherNd")
def _gather_nd(op: Op) -> Output:
    shape, (outer, depth) = op.inputs[0].contents or op.shape(0), _depth(op, 1)
    for coordinate, dim in enumerate(shape[:depth]):
        op.looks_up(dim, 1, coordinate)
    return (*outer, *shape[depth:])


@describe("ScatterNd")
def _scatter_nd(op: Op) -> Output:
    shape = op.cells(2)
    if op.tracing:
        outer, depth = _depth(op, 0)
        op.same((*outer, *shape[depth:]), op.inputs[1].shape)
        for coordinate, dim in enumerate(shape[:depth]):
            op.looks_up(dim, 0, coordinate)
    return shape


_SCATTERS = "Update Add Sub Mul Div Min Max NdUpdate NdAdd NdSub NdMin NdMax"


@describe(" ".join(f"Scatter{how} ResourceScatter{how}" for how in _SCATTERS.split()), Trait.UPDATES)
@describe("TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax")
def _scatter(op: Op) -> Output:
    shape, updates = op.inputs[0].contents, op.inputs[2].shape
    if op.tracing:
        depth = _depth(op, 1)[1] if "Nd" in op.kind or op.kind.startswith("Tensor") else 1
        if shape is None:
            raise UnfollowedError
        if updates and shape[depth:]:
            op.same(shape[depth:], updates[depth - len(shape) :])
        for coordinate, dim in enumerate(shape[:depth] if op.kind.startswith("Tensor") else ()):
            op.looks_up(dim, 1, coordinate)
    return Symbolic(shape, store=op.inputs[0].store)


@describe("OneHot")
def _one_hot(op: Op) -> Output:
    shape, classes, axis = op.inputs[0].shape, op.cell(1), op.attr("axis")
    op.looks_up(classes, 0)
    if shape is None:  # the classes are still the last axis, which is all that broadcasting needs
        return op.guess((Dim(), classes))
    at = len(shape) if axis < 0 else axis
    return (*shape[:at], classes, *shape[at:])


def _rows(op: Op, data: Symbolic, ids: Symbolic) -> Dims:
    """The shape of the rows of `data`, which has one for each id."""
    if data.shape is None or (ids.shape is None and not op.tracing):
        raise UnfollowedError
    return data.shape[1 if ids.shape is None else len(ids.shape) :]


def _sorts_rows(op: Op) -> Dims:
    """Input 1 says where each row of input 0 goes. Returns the shape of a row."""
    row = _rows(op, *op.inputs[:2])
    outer = op.shape(0)[: len(op.shape(0)) - len(row)]
    op.same(outer, op.inputs[1].shape)
    op.mixes(outer, Mixing.ORDERED)
    return row


@describe("UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd")
def _unsorted_segments(op: Op) -> Output:
    return (op.cell(2), *_sorts_rows(op))


@describe("SegmentSum SegmentMean SegmentMax SegmentMin SegmentProd")
def _segments(op: Op) -> Output:
    op.shape(1, 1)
    return (Dim(), *(_sorts_rows(op) if op.tracing else op.shape(0)[1:]))


@describe("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN")
@describe("SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments")
def _sparse_segments(op: Op) -> Output:
    op.looks_up(op.shape(0)[0], 1)
    op.same(op.inputs[1].shape, op.inputs[2].shape)
    return (op.cell(3) if op.kind.endswith("NumSegments") else Dim(), *op.shape(0)[1:])


@describe("SparseSegmentSumGrad SparseSegmentMeanGrad SparseSegmentSqrtNGrad")
def _segments_gradient(op: Op) -> Output:
    return (op.cell(3), *op.shape(0)[1:])


@describe("DynamicPartition")
def _dynamic_partition(op: Op) -> list[Output]:
    row = _sorts_rows(op)
    return [(Dim(), *row) for _ in op.node.outputs]


@describe("DynamicStitch ParallelDynamicStitch")
def _dynamic_stitch(op: Op) -> Output:
    count = len(op.inputs) // 2
    pairs = list(zip(op.inputs[:count], op.inputs[count:], strict=True))
    row = op.same(*(_rows(op, data, ids) for ids, data in pairs if data.shape is not None))
    if row is None:
        return None
    if row or any(data.cells is None or ids.cells is None or known(ids.cells) is None for ids, data in pairs):
        return (Dim(), *row)
    placed = {at: cell for i in range(count) for at, cell in zip(op.ints(i), op.cells(count + i), strict=True)}
    return vector([placed[at] for at in range(max(placed, default=-1) + 1)])


@describe("SparseToDense")
def _sparse_to_dense(op: Op) -> Output:
    return op.cells(1)


@describe("SparseReorder SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv")
def _sparse_entries(op: Op) -> list[Output]:
    op.stop_resize()
    count = op.tie(op.shape(0, 2)[0], *op.shape(1, 1))
    return [(count, op.shape(0, 2)[1]), (count,)] if op.kind == "SparseReorder" else [(count,)]


@describe("SparseTensorDenseAdd")
def _add_sparse(op: Op) -> Output:
    op.stop_resize()
    return op.inputs[3].shape


@describe("GatherTree Addons>GatherTree")
def _gather_tree(op: Op) -> Output:
    """A beam search follows each beam back through its parents."""
    steps, batch, beams = op.same(op.shape(0, 3), op.shape(1, 3)) or ()
    op.mixes([steps, beams], Mixing.ORDERED)
    return (steps, op.tie(batch, *op.shape(2, 1)), beams)


@describe("BoostedTreesBucketize")
def _bucketize_features(op: Op) -> list[Output]:
    op.stop_resize()
    return [op.shape(number)[:1] for number in range(len(op.node.outputs))]


@describe("SparseReshape")
def _sparse_reshape(op: Op) -> list[Output]:
    op.stop_resize()
    (rank,) = op.shape(2, 1)
    return [(op.shape(0, 2)[0], rank), (rank,)]


@describe("SparseFillEmptyRows")
def _fill_empty_rows(op: Op) -> list[Output]:
    count = Dim()
    return [(count, op.shape(0, 2)[1]), (count,), (Dim(),), op.shape(1, 1)]


@describe("UnravelIndex")
def _unravel(op: Op) -> Output:
    op.stop_resize()
    return (*op.shape(1, 1), *op.shape(0))


@describe("RaggedRange")
def _ragged_range(op: Op) -> list[Output]:
    return [op.rank_only(1), op.rank_only(1)]


@describe("RaggedGather")
def _ragged_gather(op: Op) -> list[Output]:
    return [*(op.rank_only(1) for _ in op.node.outputs[1:]), (Dim(), *op.shape(len(op.inputs) - 2)[1:])]


@describe("RaggedTensorToTensor")
def _padded(op: Op) -> Output:
    axes = op.rank_only(1 + sum(kind != "FIRST_DIM_SIZE" for kind in op.attr("row_partition_types")))
    wanted = op.cells(0) if op.inputs[0].shape else axes
    outer = (Dim(size.size) if (size.size or 0) > 0 else dim for dim, size in zip(axes, wanted, strict=False))
    return (*outer, *op.shape(1)[1:])


@describe(
    "UniformCandidateSampler LogUniformCandidateSampler LearnedUnigramCandidateSampler "
    "ThreadUnsafeUnigramCandidateSampler FixedUnigramCandidateSampler"
)
def _sampler(op: Op) -> list[Output]:
    """For NCE and sampled softmax. `range_max` is the number of rows that the ids look up."""
    classes, drawn = Dim(op.attr("range_max")), op.fixed(op.attr("num_sampled"), "draws a fixed number of samples")
    op.counts("range_max", classes)
    if op.kind.startswith("Fixed"):
        op.pin([classes], "has a frequency for each class")
    if op.attr("unique"):
        op.require(operator.le, drawn, classes)
    return [(drawn,), op.inputs[0].shape, (drawn,)]
