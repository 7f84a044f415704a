"""TFLite_Detection_PostProcess."""

import numpy as np
import pytest

from lite_files import LiteFile, assert_all_agree, by_keras, by_onnx, by_run, by_saved_model, by_torch, litert

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

COUNT, CLASSES = 40, 3
SETTINGS = {
    "max_detections": 6,
    "max_classes_per_detection": 1,
    "num_classes": CLASSES,
    "nms_score_threshold": 0.5,
    "nms_iou_threshold": 0.3,
    "y_scale": 10.0,
    "x_scale": 8.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}


def detector(path, need, background=1, key_points=0, **settings):
    """The file, and inputs in which one score is just the threshold."""
    random, file, settings = np.random.default_rng(0), LiteFile(), SETTINGS | settings
    encoded = np.float32(random.normal(size=(1, COUNT, 4 + key_points)))
    scores = np.float32(random.uniform(0, 0.9, (1, COUNT, background + CLASSES)))
    anchors = np.float32(random.uniform(0.2, 0.8, (COUNT, 4)))
    scores[0, 0, -1], anchors[0, :2] = settings["nms_score_threshold"], 9
    inputs = [file.input(encoded.shape), file.input(scores.shape), file.constant(anchors)]
    options = bytes(need("flatbuffers.flexbuffers").Dumps(settings))
    outputs = file.op("TFLite_Detection_PostProcess", inputs, [file.tensor([]) for _ in range(4)], options)
    return file.write(path, outputs), [encoded, scores]


def found(outputs, each=1):
    """LiteRT leaves the rows past the count as it finds them."""
    *rows, count = outputs
    return [*(x[:, : int(count[0]) * each] for x in rows), count]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"background": 0, "key_points": 6},
        {"nms_score_threshold": 0.96875},
        {"max_classes_per_detection": 2},
        {"use_regular_nms": True},
        {"use_regular_nms": True, "detections_per_class": 1},
        {"use_regular_nms": True, "nms_score_threshold": 0.96875},
    ],
    ids=str,
)
def test_the_boxes_are_litert_s(settings, tmp_path, need, keras_on_torch, tf2):
    path, inputs = detector(tmp_path / "m.tflite", need, **settings)
    expected, each = litert(path, inputs), settings.get("max_classes_per_detection", 1)
    assert expected[3] == (1 if "nms_score_threshold" in settings else 3 if "detections_per_class" in settings else 6)
    ways = [by_run(path, inputs), by_torch(path, inputs, tmp_path), by_saved_model(path, inputs, tmp_path, tf2)]
    ways.append(by_keras(path, inputs, tmp_path, keras_on_torch))
    for outputs in ways:
        assert [y.shape for y in outputs] == [y.shape for y in expected]
        assert_all_agree(found(outputs, each), found(expected, each))
        assert not any(y[:, int(outputs[3][0]) * each :].any() for y in outputs[:3])


def drawn_picture(need):
    """A stop sign and a clock."""
    picture = need("PIL.Image").new("RGB", (300, 300), (170, 200, 235))
    pen, font = need("PIL.ImageDraw").Draw(picture), need("PIL.ImageFont").load_default(38)
    pen.rectangle((80, 150, 90, 300), "gray")
    pen.regular_polygon((85, 95, 75), 8, fill=(200, 20, 20), outline="white", width=4)
    pen.text((85, 95), "STOP", "white", font, "mm", stroke_width=1)
    pen.ellipse((170, 150, 290, 270), "white", "black", 6)
    for hour in range(12):
        x, y = 230 + 44 * np.sin(hour * np.pi / 6), 210 - 44 * np.cos(hour * np.pi / 6)
        pen.text((x, y), str(hour or 12), "black", need("PIL.ImageFont").load_default(14), "mm")
    pen.line((230, 176, 230, 210, 256, 218), "black", 4)
    return np.asarray(picture)[None]


def test_the_published_detector_finds_what_litert_finds(wild, need, tmp_path):
    """The weaker boxes have all but equal scores, so a step of rounding changes their order."""
    path, inputs = wild / "ssd-mobilenet-tflite" / "ssd_mobilenet.tflite", [drawn_picture(need)]
    expected = litert(path, inputs)
    stop_sign, clock = 12, 84
    assert sorted(expected[1][0, :2]) == [stop_sign, clock] and expected[2][0, 1] > 0.6
    for boxes, classes, scores, count in (
        by_run(path, inputs),
        by_onnx(path, inputs, tmp_path),
        by_torch(path, inputs, tmp_path),
    ):
        assert count == expected[3]
        for ours, theirs in zip(np.argsort(classes[0, :2]), np.argsort(expected[1][0, :2]), strict=True):
            assert classes[0, ours] == expected[1][0, theirs]
            np.testing.assert_allclose(boxes[0, ours], expected[0][0, theirs], atol=0.02)
        np.testing.assert_allclose(scores, expected[2], atol=0.06)
