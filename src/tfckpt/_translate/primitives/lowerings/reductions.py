"""Sums, extremes and rankings along axes, and non-maximum suppression, which keeps the best of boxes that overlap."""

from __future__ import annotations

import math
import operator
from functools import reduce

from tfckpt._graph.graph import Node
from tfckpt._lazy import np
from tfckpt._storage.tensors.dtypes import BOOL, FLOAT32, INT32, INT64
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.checks import as_indices
from tfckpt._translate.primitives.lowerings.gathering import scattered
from tfckpt._translate.primitives.lowerings.reshaping import flipped
from tfckpt._translate.primitives.op_types import is_exact, working_type
from tfckpt._translate.primitives.operand import Operand, Size, same
from tfckpt._translate.primitives.table import Untranslatable, lowers


def _reduced(op: str, node: Node, x: Operand, axes: Operand) -> Operand:
    keep, axes = bool(node.attrs["keep_dims"]), axes.reshaped([-1])
    if axes.data is not None:
        return x.reduced(op, axes.fixed("axis"), keep, _exact=True)
    if x.shape is None and node.outputs[0].shape == () and not keep:  # all axes, however many there are
        return x.stored.reshaped([-1]).reduced(op, [0], _exact=True)
    return x.build.op(op, x, axes.cast(INT64), keepdims=int(keep), noop_with_empty_axes=1, _exact=True)


@lowers("Sum", linear=True)
def _sum(build: OpBuilder, node: Node, x: Operand, axes: Operand) -> Operand:
    return _reduced("ReduceSum", node, x, axes)


def count_along(x: Operand, axes: Operand) -> Size:
    """How many elements go into each result of a reduction."""
    axes = axes.reshaped([-1])
    if axes.data is not None and x.shape is not None:
        return math.prod(x.size(axis) for axis in sorted({range(x.rank)[axis] for axis in axes.fixed("axis")}))
    return x.dims().take(axes.known((None,))).known((None,)).reduced("ReduceProd", [0])


@lowers("Mean", linear=True)
def _mean(build: OpBuilder, node: Node, x: Operand, axes: Operand) -> Operand:
    chosen = axes.constant()
    if x.dtype.kind == "float" and chosen is not None and x.shape is not None and x.rank > 2:
        places = sorted({x.place(range(x.rank)[axis]) for axis in chosen.reshape(-1).tolist()})
        if x.order is not None and places == list(range(2, x.rank)) and x.dtype.itemsize <= 4:
            pooled = build.op("GlobalAveragePool", x.stored).known((*(x.stored.shape or ())[:2], *[1] * len(places)))
            pooled = pooled.laid_out_like(x)
            return pooled if node.attrs["keep_dims"] else pooled.squeezed(chosen.reshape(-1).tolist())
    if x.dtype.kind == "int":
        count = count_along(x, axes)
        return (_sum(build, node, x.cast(INT64), axes) / build.maximum(count, 1)).cast(x.dtype)
    return _reduced("ReduceMean", node, x, axes)


@lowers("Max Min")
def _extreme(build: OpBuilder, node: Node, x: Operand, axes: Operand) -> Operand:
    return _reduced(f"Reduce{node.op}", node, x, axes)


@lowers("Prod")
def _product(build: OpBuilder, node: Node, x: Operand, axes: Operand) -> Operand:
    sizes, chosen = x.listed(), axes.constant()
    if sizes and chosen is not None and chosen.size and not node.attrs["keep_dims"]:
        return build.as_sizes(math.prod(sizes), x.dtype)
    return _reduced("ReduceProd", node, x, axes)


def _compared_sizes(x: Operand) -> list[tuple[Size, Size]]:
    """For a comparison of two shapes, as an assert makes it, the pairs of sizes."""
    equal = x.made_by("Equal")
    left, right = (Operand(x.build, value).listed() for value in equal.inputs) if equal else (None, None)
    return list(zip(left, right, strict=True)) if left and right and len(left) == len(right) else []


@lowers("All Any")
def _all_or_any(build: OpBuilder, node: Node, x: Operand, axes: Operand) -> Operand:
    """By counting, which is right for an empty axis too."""
    if node.op == "All" and node.outputs[0].shape == () and (pairs := _compared_sizes(x)):
        return reduce(operator.and_, (build.op("Equal", *pair) for pair in pairs))
    counted = _reduced("ReduceSum", node, (~x if node.op == "All" else x).cast(INT32), axes)
    return counted.equals(0) if node.op == "All" else counted.cast(BOOL)


@lowers("EuclideanNorm")
def _norm(build: OpBuilder, node: Node, x: Operand, axes: Operand) -> Operand:
    return _reduced("ReduceSum", node, x * x, axes).apply("Sqrt")


@lowers("L2Loss")
def _half_sum_of_squares(build: OpBuilder, node: Node, x: Operand) -> Operand:
    return build.op("ReduceSum", (x * x).stored, keepdims=0) / 2


@lowers("ArgMax ArgMin")
def _position_of_extreme(build: OpBuilder, node: Node, x: Operand, axis: Operand) -> Operand:
    along = axis.reshaped([]).fixed("axis")
    if x.order is None:
        return build.op(node.op, x, axis=along, keepdims=0).cast(node.attrs["output_type"])
    found = build.op(node.op, x.stored, axis=x.place(along)).laid_out_like(x)
    return found.squeezed([along]).cast(node.attrs["output_type"])


def top(x: Operand, count: Size) -> tuple[Operand, Operand]:
    """The largest values along the last axis, and their positions. Of equal values, the first comes first."""
    if same(count, 0):  # ONNX asks for at least one
        return (nothing := x.sliced((-1, 0, 0))), nothing.cast(INT64)
    if not is_exact("TopK", x.dtype):
        raise Untranslatable(f"on {x.dtype.name} values")
    working = x.cast(working_type("TopK", x.dtype))
    values, positions = x.build.node("TopK", [working, x.build.vector([count])], [working.dtype, INT64])
    shape = x.shape and (*x.shape[:-1], count if isinstance(count, int) else None)
    return values.known(shape).cast(x.dtype), positions.known(shape)


@lowers("TopK TopKV2")
def _top(build: OpBuilder, node: Node, x: Operand, count: Operand | None = None) -> list[Operand]:
    values, positions = top(x, node.attrs["k"] if count is None else count.number())
    return [values, positions.cast(node.outputs[1].dtype or INT32)]


@lowers("NthElement")
def _nth(build: OpBuilder, node: Node, x: Operand, n: Operand) -> Operand:
    position = n.number() if node.attrs["reverse"] else x.size(-1) - 1 - n.number()
    return top(x, position + 1)[0].take(-1, -1)


def _at_labels(scores: Operand, labels: Operand) -> Operand:
    """Each row's score for its label, as a column."""
    return scores.build.op("GatherElements", scores, labels.cast(INT64).unsqueezed([1]), axis=1).known((None, 1))


@lowers("InTopK InTopKV2")
def _in_top(build: OpBuilder, node: Node, scores: Operand, labels: Operand, count: Operand | None = None) -> Operand:
    labels = labels.cast(INT64)
    valid = (labels >= 0) & (labels < scores.size(1))
    own = _at_labels(scores, build.where(valid, labels, 0))
    better = (scores > own).cast(INT64).reduced("ReduceSum", [1])
    unusable = (scores.apply("IsNaN") | scores.apply("IsInf")).cast(INT64).reduced("ReduceSum", [1])
    return valid & unusable.equals(0) & (better < (node.attrs["k"] if count is None else count.number()))


@lowers("Softmax LogSoftmax")
def _softmax(build: OpBuilder, node: Node, x: Operand) -> Operand:
    return x.along(node.op, -1)


@lowers("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(build: OpBuilder, node: Node, logits: Operand, labels: Operand) -> list[Operand]:
    losses = -(labels * logits.along("LogSoftmax", -1)).reduced("ReduceSum", [-1])
    return [losses, logits.along("Softmax", -1) - labels]


@lowers("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(build: OpBuilder, node: Node, logits: Operand, labels: Operand) -> list[Operand]:
    chosen = labels.cast(INT64).unsqueezed([1]).equals(build.range(logits.size(1))).cast(logits.dtype)
    own = _at_labels(logits.along("LogSoftmax", -1), as_indices(labels))
    return [-own.squeezed([1]), logits.along("Softmax", -1) - chosen]


def running_sum(x: Operand, axis: Size = 0, exclusive: bool = False, reverse: bool = False) -> Operand:
    source, place = (x, x.place(axis)) if isinstance(axis, int) else (x.plain(), axis)
    sums = x.build.op("CumSum", source.stored, place, exclusive=int(exclusive), reverse=int(reverse))
    return sums.known(source.stored.shape).laid_out_like(source)


@lowers("Cumsum", linear=True)
def _running_sum(build: OpBuilder, node: Node, x: Operand, axis: Operand) -> Operand:
    return running_sum(x, axis.number(), node.attrs["exclusive"], node.attrs["reverse"])


@lowers("Cumprod")
def _running_product(build: OpBuilder, node: Node, x: Operand, axis: Operand) -> Operand:
    """ONNX has none. Each position gets a copy of the axis with ones from there on, and that is multiplied out."""
    along = range(x.rank)[axis.reshaped([]).fixed("axis")]
    x = flipped(x, [along]) if node.attrs["reverse"] else x
    positions = build.range(x.size(along))
    own, other = positions.unsqueezed([1]), positions
    included = (other < own if node.attrs["exclusive"] else other <= own).unsqueezed(range(2, 1 + x.rank - along))
    factors = build.where(included, x.unsqueezed([along]), 1)
    products = factors.reduced("ReduceProd", [along + 1], _exact=True)
    return flipped(products, [along]) if node.attrs["reverse"] else products


def _kept(boxes: Operand, scores: Operand, most: Operand, *thresholds: Operand) -> Operand:
    """For boxes [sets, n, 4] and scores [sets, 1, n]: a row of set, 0 and box for each that is kept."""
    limits = (threshold.cast(FLOAT32).reshaped([1]) for threshold in thresholds)
    inputs = [boxes.cast(FLOAT32), scores.cast(FLOAT32), most.cast(INT64).reshaped([1]), *limits]
    return boxes.build.op("NonMaxSuppression", *inputs).known((None, 3))


@lowers("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5")
def _suppress(
    build: OpBuilder, node: Node, boxes: Operand, scores: Operand, most: Operand, *rest: Operand
) -> list[Operand]:
    if len(rest) == 3 and rest[2].reshaped([]).fixed("sigma") != 0:
        raise Untranslatable("that lowers scores softly")
    thresholds = rest[:2] or [build.constant(node.attrs["iou_threshold"], FLOAT32)]
    thresholds = [*thresholds, build.constant(np.finfo(np.float32).min)][:2]  # a score of -inf is never kept
    chosen = _kept(boxes.unsqueezed([0]), scores.unsqueezed([0, 1]), most, *thresholds).take(2, 1)
    count = chosen.size(0)
    room = [(0, most.number() - count if node.attrs.get("pad_to_max_output_size") else 0)]
    their_scores = [scores.take(chosen).padded(room)] if len(rest) == 3 else []
    return [chosen.padded(room).cast(INT32), *their_scores, build.tensor(count).cast(INT32)]


@lowers("CombinedNonMaxSuppression")
def _suppress_by_class(
    build: OpBuilder,
    node: Node,
    boxes: Operand,
    scores: Operand,
    per_class: Operand,
    most: Operand,
    *thresholds: Operand,
) -> list[Operand]:
    batch, count, classes = scores.known((None,) * 3).sizes()
    boxes = boxes.apply("Expand", build.vector([batch, count, classes, 4])).transposed([0, 2, 1, 3]).plain()
    scores = scores.transposed([0, 2, 1]).reshaped([batch * classes, 1, count])
    kept = _kept(boxes.reshaped([batch * classes, count, 4]), scores, per_class, *thresholds)
    surviving = scattered(build.filled(scores.sizes(), -math.inf, FLOAT32), kept, build.op("GatherND", scores, kept))
    total = most.number()
    if node.attrs["pad_per_class"]:
        total = build.minimum(total, per_class.number() * classes)
    best, positions = top(surviving.reshaped([batch, classes * count]).padded([(0, 0), (0, total)], -math.inf), total)
    valid = best > -math.inf
    positions = build.where(valid, positions, 0)
    found = build.op("GatherND", boxes.reshaped([batch, classes * count, 4]), positions.unsqueezed([2]), batch_dims=1)
    found = found.apply("Clip", 0, 1) if node.attrs["clip_boxes"] else found
    return [
        build.where(valid.unsqueezed([2]), found, 0),
        build.where(valid, best, 0),
        (positions // count).cast(FLOAT32),
        valid.cast(INT32).reduced("ReduceSum", [1]),
    ]
