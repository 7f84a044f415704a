"""The operators that choose among a detector's boxes."""

from __future__ import annotations

import struct
from typing import Any

from flatbuffers import flexbuffers

from tfckpt._graph.graph import Value
from tfckpt._lazy import np
from tfckpt._readers.tflite.builder import OperatorBuilder, translates
from tfckpt._storage.tensors.dtypes import FLOAT32

_REQUIRED = "max_detections num_classes nms_score_threshold nms_iou_threshold y_scale x_scale h_scale w_scale"
_DEFAULTS = {"max_classes_per_detection": 1, "detections_per_class": 100, "use_regular_nms": False}
_MOST_DETECTIONS = 1 << 20


@translates("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def _suppress(build: OperatorBuilder, boxes: Value, scores: Value, *limits: Value) -> list[Value]:
    op = f"NonMaxSuppression{build.operator.kind[-2:]}"
    return list(build.node(op, boxes, scores, *map(build.scalar, limits), pad_to_max_output_size=True).outputs)


def _settings(content: bytes | None) -> dict[str, Any]:
    """Only the numbers that are needed are decoded, since the parts of a flexbuffer can refer to each other."""
    try:
        stated, settings = flexbuffers.GetRoot(content).AsMap, dict[str, Any](_DEFAULTS)
        for name in (*_REQUIRED.split(), *_DEFAULTS):
            try:
                item = stated[name]
            except KeyError:
                settings[name] = _DEFAULTS[name]
            else:
                settings[name] = item.AsFloat if name.endswith(("scale", "threshold")) else item.AsInt
    except struct.error as error:
        raise ValueError(error) from None
    if not 0 < settings["max_detections"] * settings["max_classes_per_detection"] <= _MOST_DETECTIONS:
        raise ValueError(f"it asks for {settings['max_detections']:,} detections")
    return settings


def _corners(build: OperatorBuilder, encoded: Value, anchors: Value, settings: dict[str, Any]) -> Value:
    """Each row of `encoded` moves and stretches its anchor. Both are y, x, height and width; key points may follow."""
    scales = [settings[f"{name}_scale"] for name in "yxhw"]
    change = build.op("RealDiv", build.slice(encoded, 0, slice(None), slice(4)), scales)
    (shift, stretch), (centre, size) = (build.node("Split", 1, x, num_split=2).outputs for x in (change, anchors))
    centre = build.op("AddV2", build.op("Mul", shift, size), centre)
    half = build.op("Mul", build.op("Mul", build.op("Exp", stretch), 0.5), size)
    return build.op("ConcatV2", [build.op("Sub", centre, half), build.op("AddV2", centre, half)], 1)


def _by_best_class(build: OperatorBuilder, boxes: Value, scores: Value, settings: dict[str, Any]) -> list[Value]:
    """Boxes suppress each other whatever their class. Each that is kept is listed for its best few classes."""
    most, each = settings["max_detections"], settings["max_classes_per_detection"]
    limits = most, settings["nms_iou_threshold"], settings["below_threshold"]
    best = build.op("Max", scores, 1)
    kept, count = build.node("NonMaxSuppressionV4", boxes, best, *limits, pad_to_max_output_size=True).outputs
    listed = min(each, settings["num_classes"])
    top, classes = build.node("TopKV2", build.op("GatherV2", scores, kept, 0), listed).outputs
    corners = build.op("Tile", build.op("ExpandDims", build.op("GatherV2", boxes, kept, 0), 1), [1, listed, 1])
    is_found = build.op("Reshape", build.op("Less", build.op("Range", 0, most, 1), count), [-1, 1, 1])

    def rows(x: Value, *row: int) -> Value:
        found = build.op("SelectV2", is_found, build.op("Reshape", x, [most, listed, *(row or [1])]), 0)
        padded = build.op("Pad", found, [[0, 0], [0, each - listed], [0, 0]]) if each > listed else found
        return build.op("Reshape", padded, [1, most * each, *row])

    return [rows(corners, 4), rows(build.op("Cast", classes, DstT=FLOAT32)), rows(top), build.op("Reshape", count, [1])]


def _class_by_class(build: OperatorBuilder, boxes: Value, scores: Value, settings: dict[str, Any]) -> list[Value]:
    counts = settings["detections_per_class"], settings["max_detections"]
    found, top, classes, count = build.node(
        "CombinedNonMaxSuppression",
        build.op("Reshape", boxes, [1, -1, 1, 4]),
        build.op("ExpandDims", scores, 0),
        *counts,
        settings["nms_iou_threshold"],
        settings["below_threshold"],
        clip_boxes=False,
    ).outputs
    if spare := settings["max_detections"] * (settings["max_classes_per_detection"] - 1):
        found = build.op("Pad", found, [[0, 0], [0, spare], [0, 0]])
        classes, top = (build.op("Pad", x, [[0, 0], [0, spare]]) for x in (classes, top))
    return [found, classes, top, count]


@translates("TFLite_Detection_PostProcess")
def _post_process(build: OperatorBuilder, encoded: Value, scores: Value, anchors: Value) -> list[Value]:
    """Gives the boxes, their classes, their scores and their number. The rows past that number are zeros."""
    settings = _settings(build.operator.custom)
    # TFLite keeps a score that equals the threshold, and TensorFlow does not.
    settings["below_threshold"] = np.nextafter(np.float32(settings["nms_score_threshold"]), np.float32(-np.inf))
    without_background = build.slice(scores, 0, slice(None), slice(-settings["num_classes"], None))
    choose = _class_by_class if settings["use_regular_nms"] else _by_best_class
    return choose(build, _corners(build, encoded, anchors, settings), without_background, settings)
