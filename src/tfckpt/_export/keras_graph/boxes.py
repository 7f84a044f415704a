"""Non-maximum suppression with a fixed number of results. Keras has no such op, so each box is chosen in a step."""

from __future__ import annotations

import math

from tfckpt._export.keras_graph.expansions import TARGET
from tfckpt._graph.graph import Node
from tfckpt._storage.tensors.dtypes import FLOAT32, INT32
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.operand import Operand, same
from tfckpt._translate.primitives.table import Untranslatable, lowers

#: Each step is some twenty ops.
_MOST_STEPS = 200


def _chosen(boxes: Operand, scores: Operand, most: int, overlap: Operand, lowest: Operand) -> tuple[Operand, Operand]:
    """For boxes [n, 4] and scores [n, classes]: the best positions among the scores, and those scores or else -inf."""
    build, classes, count = boxes.build, scores.size(1), boxes.size(0)
    if not 0 < most <= _MOST_STEPS or not isinstance(count, int) or not isinstance(classes, int):
        raise Untranslatable(f"that keeps more than {_MOST_STEPS} boxes, or chooses among a free number")
    first, second = boxes.take([0, 1], 1), boxes.take([2, 3], 1)
    low, high = first.apply("Min", second), first.apply("Max", second)
    areas = (high - low).reduced("ReduceProd", [1])
    numbers, kinds = build.range(count), build.range(classes)
    left, positions, bests = build.where(scores > lowest, scores, -math.inf), [], []
    for _ in range(most):
        flat = left.reshaped([count * classes])
        position = flat.apply("ArgMax", axis=0, keepdims=1).known((1,))
        positions.append(position)
        bests.append(flat.take(position))
        box = position // classes
        sides = high.apply("Min", high.take(box)) - low.apply("Max", low.take(box))
        shared = sides.apply("Relu").reduced("ReduceProd", [1])
        is_gone = ((shared / (areas + areas.take(box) - shared) > overlap) | numbers.equals(box)).unsqueezed([1])
        left = build.where(is_gone & kinds.equals(position % classes) if classes > 1 else is_gone, -math.inf, left)
    return build.concat(positions, 0), build.concat(bests, 0)


@lowers("NonMaxSuppressionV4 NonMaxSuppressionV5", only_for=TARGET)
def _suppress(
    build: OpBuilder, node: Node, boxes: Operand, scores: Operand, most: Operand, *rest: Operand
) -> list[Operand]:
    if not node.attrs["pad_to_max_output_size"] or (rest[2:] and rest[2].fixed("sigma") != 0):
        raise Untranslatable("that gives a free number of boxes, or lowers scores softly")
    positions, best = _chosen(boxes, scores.unsqueezed([1]), most.fixed("number of boxes"), rest[0], rest[1])
    is_found = best > -math.inf
    their_scores = [build.where(is_found, best, 0)] if rest[2:] else []
    count = is_found.cast(INT32).reduced("ReduceSum", [0])
    return [build.where(is_found, positions, 0).cast(INT32), *their_scores, count]


@lowers("CombinedNonMaxSuppression", only_for=TARGET)
def _suppress_by_class(
    build: OpBuilder, node: Node, boxes: Operand, scores: Operand, each: Operand, total: Operand, *thresholds: Operand
) -> list[Operand]:
    most, (batch, count, classes) = total.fixed("number of boxes"), scores.sizes()
    if not same(batch, 1) or not same(boxes.size(2), 1) or each.fixed("number of boxes") < most:
        raise Untranslatable("on a batch, with boxes for each class, or with a lower limit for each class")
    boxes = boxes.reshaped([count, 4])
    positions, best = _chosen(boxes, scores.reshaped([count, classes]), most, *thresholds)
    is_found, found = best > -math.inf, boxes.take(positions // classes)
    found = found.apply("Clip", 0, 1) if node.attrs["clip_boxes"] else found
    results = [
        build.where(is_found.unsqueezed([1]), found, 0),
        build.where(is_found, best, 0),
        build.where(is_found, positions % classes, 0).cast(FLOAT32),
        is_found.cast(INT32).reduced("ReduceSum", [0]),
    ]
    return [result.unsqueezed([0]) for result in results]
