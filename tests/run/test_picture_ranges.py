"""With no --scale, a picture's range is worked out or asked for. TensorFlow gives the answers."""

import numpy as np
import pytest

import tfckpt
from picture_runs import PIXELS, model, picture, run, scenes
from support import assert_agrees

RANGES = {"0..1": (0, 1), "-1..1": (-1, 1), "0..255": (0, 255)}
FROM_BYTES = ["divided", "multiplied", "signed", "shifted first", "resized", "padded", "clipped", "inverted"]
FROM_BYTES += ["converted", "caffe", "vgg", "imagenet in bytes", "each picture"]
FROM_ONE = ["imagenet", "imagenet mean", "mnist", "doubled", "vgg from one"]
SCENES = np.rint(scenes(64) * 255).astype("uint8")


def scaled(pixels, low, high):
    return (pixels / 255 * (high - low) + low).astype("float32")


def answer(path, file):
    report, said = run(path, file, "--fetch", "y", "--engine", "onnx")
    return report["scale"]["x"], np.array(report["results"][0]["value"]), said


@pytest.mark.parametrize(
    ("name", "scale"),
    [*((name, "0..255") for name in FROM_BYTES), *((name, "0..1") for name in FROM_ONE), ("halved", "-1..1")],
)
def test_the_graph_shows_the_range(tf2_graph, tmp_path, name, scale):
    expected = tf2_graph("picture_models.prepared", tmp_path / "m.pb", name, scaled(PIXELS[None], *RANGES[scale]))
    _, actual, said = answer(tmp_path / "m.pb", picture(tmp_path / "a.png"))
    assert f"scaled to {scale}, because the graph" in said
    assert_agrees(actual, expected)


@pytest.mark.parametrize("name", ["nothing", "sixteenths", "gain", "logarithm"])
def test_other_arithmetic_is_no_evidence(tf2_graph, tmp_path, name):
    tf2_graph("picture_models.prepared", tmp_path / "m.pb", name, scaled(PIXELS[None], 0, 1))
    with pytest.raises(tfckpt.UsageError, match=r"(?s)'x' takes pictures in a range .*no batch norm.*--scale=0,1"):
        answer(tmp_path / "m.pb", picture(tmp_path / "a.png"))


@pytest.mark.parametrize("stem", ["plain", "normalised"])
def test_keras_layers_that_prepare_pictures_show_the_range(tf2, tmp_path, stem):
    tf2("grey_models.write_keras", "keras", stem, 3, tmp_path / "m.keras")
    assert run(tmp_path / "m.keras", picture(tmp_path / "a.png"), "--engine", "onnx")[0]["scale"] == {"image": [0, 1]}


@pytest.mark.parametrize(("dtype", "low"), [("uint8", 0), ("int32", 0), ("int8", -128)])
def test_integers_fill_their_range(tmp_path, dtype, low):
    _, actual, said = answer(model(tmp_path, (None, 4, 6, 3), dtype)[0], picture(tmp_path / "a.png"))
    assert "because the input takes integers" in said
    assert (actual[0] == PIXELS.astype(int) + low).all()


@pytest.mark.parametrize("scale", RANGES)
@pytest.mark.parametrize(
    ("stem", "fused", "channels"),
    [("convolution", True, 3), ("convolution", False, 1), ("depthwise", True, 3), ("none", False, 3)],
)
def test_the_first_batch_norm_shows_the_range(tf2_graph, tmp_path, scale, stem, fused, channels):
    pixels = SCENES[..., :channels]
    expected = tf2_graph("picture_models.trained", tmp_path / "m", scaled(pixels, *RANGES[scale]), stem, fused)
    for path in (tmp_path / "m", tmp_path / "m-frozen.pb"):
        _, actual, said = answer(path, picture(tmp_path / "a.png", pixels[0].squeeze()))
        assert f"scaled to {scale}, because the batch norm" in said
        assert_agrees(actual, expected)


def test_working_the_range_out_swallows_no_notice(tf2_graph, tmp_path):
    tf2_graph("picture_models.prepared", tmp_path / "m.pb", "dropout", scaled(PIXELS[None], 0, 255))
    with pytest.warns(UserWarning, match="dropout"):
        assert answer(tmp_path / "m.pb", picture(tmp_path / "a.png"))[0] == [0, 255]


@pytest.mark.parametrize(
    ("scale", "options", "cause"),
    [
        ((-117, 138), {}, "fits no usual range"),
        ((-0.5, 0.5), {}, "fits no usual range"),
        ((-1.9, 2.2), {}, "pictures that were standardised"),
        ((0, 55), {}, "fits no usual range|had a mean taken off"),
        ((0, 1), {"steps": 0}, "never updated"),
        ((0, 1), {"steps": 2, "momentum": 0.99}, "hardly updated|standardised"),
        ((0, 255), {"steps": 1, "momentum": 0.995}, "had a mean taken off|hardly updated"),
        ((0, 1), {"stem": "divided", "steps": 100}, "0..255 fits because the graph .* but the batch norm"),
        ((-1, 1), {"stem": "activated"}, "comes after an activation"),
    ],
)
def test_statistics_that_do_not_decide_are_refused(tf2_graph, tmp_path, scale, options, cause):
    tf2_graph("picture_models.trained", tmp_path / "m", scaled(SCENES, *scale), **options)
    with pytest.raises(tfckpt.UsageError, match=cause):
        answer(tmp_path / "m-frozen.pb", picture(tmp_path / "a.png"))


def test_statistics_of_another_kernel_are_refused(tf2_graph, tmp_path):
    tf2_graph("picture_models.trained", tmp_path / "m", scaled(SCENES, 0, 255))
    shuffled = tfckpt.load(tmp_path / "m")["kernel"][..., ::-1]
    edited = tfckpt.save(tfckpt.assign(tmp_path / "m", {"kernel": shuffled}), tmp_path / "edited")
    with pytest.raises(tfckpt.UsageError, match="no one mean pixel explains"):
        answer(edited, picture(tmp_path / "a.png"))


@pytest.mark.parametrize(
    ("name", "scale"),
    [("mlperf-resnet8", [0, 255]), ("facemask-ssd-frozen", [0, 1]), ("teachable-mobilenet-nested", [-1, 1])],
)
def test_published_models_get_their_authors_range(models, tmp_path, name, scale):
    [path] = [path for path in (models / name).iterdir() if path.suffix in (".h5", ".pb")]
    report, _ = run(path, picture(tmp_path / "a.png"), "--engine", "onnx", "-o", tmp_path / "out.npz")
    assert list(report["scale"].values()) == [scale]
