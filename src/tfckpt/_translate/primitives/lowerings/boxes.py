"""Non-maximum suppression, which keeps the best of boxes that overlap."""

from __future__ import annotations

import math

from tfckpt._graph.graph import Node
from tfckpt._lazy import np
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.lowerings.gathering import scattered
from tfckpt._translate.primitives.lowerings.reductions import top
from tfckpt._translate.primitives.op_types import FLOAT32, INT32, INT64
from tfckpt._translate.primitives.operand import Operand
from tfckpt._translate.primitives.table import Untranslatable, lowers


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
