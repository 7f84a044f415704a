"""Each file's row holds that file's result, wherever the model puts its batch axis."""

import numpy as np
import pytest

import tfckpt
from picture_runs import model, picture, run, values
from support import assert_agrees

AS_THEY_ARE = ("--scale=0,255", "--engine", "onnx")


def folder_of(tmp_path, count, width):
    pixels = np.random.default_rng(0).integers(0, 256, (count, 3, width), "uint8")
    for number, each in enumerate(pixels):
        picture(tmp_path / "in" / f"{number}.png", each)
    return pixels[..., None].astype("float32")


def rows(tmp_path, name):
    report, _ = run(tmp_path / "m.pb", tmp_path / "in", "--fetch", name, *AS_THEY_ARE)
    arrays = [np.array(result["value"], float) for result in report["results"]]
    return arrays if len(arrays) > 1 else list(arrays[0])


@pytest.mark.parametrize(("count", "width"), [(1, 32), (5, 5), (40, 32)])
def test_with_a_free_batch_size(tf2_graph, tmp_path, count, width):
    expected = tf2_graph("picture_models.awkward_outputs", tmp_path / "m.pb", None, folder_of(tmp_path, count, width))
    for name, alone in expected.items():
        for actual, own in zip(rows(tmp_path, name), alone, strict=True):
            assert_agrees(actual.ravel(), own.ravel())
    assert np.shape(rows(tmp_path, "time_major")) == (count, width, 3)


@pytest.mark.parametrize("count", [1, 6])
def test_with_a_fixed_batch_size_that_other_axes_have_too(tf2_graph, tmp_path, count):
    pixels = folder_of(tmp_path, count, 4)
    tf2_graph("picture_models.awkward_outputs", tmp_path / "m.pb", 4, pixels)
    expected = tf2_graph("picture_models.awkward_outputs", tmp_path / "free.pb", None, pixels)
    for name in ("time_major", "merged", "folded", "last"):
        assert_agrees(np.reshape(rows(tmp_path, name), (count, -1)), np.reshape(expected[name], (count, -1)))
    for name in ("largest", "found", "running"):
        with pytest.raises(tfckpt.UsageError, match="cannot be divided among the 4 pictures"):
            rows(tmp_path, name)


def test_top_on_time_major_results(tf2_graph, tmp_path):
    pixels = folder_of(tmp_path, 5, 5)
    expected = tf2_graph("picture_models.awkward_outputs", tmp_path / "m.pb", None, pixels)["last"]
    best = [int(scores.argmax()) for scores in expected]
    np.save(tmp_path / "x.npy", pixels)
    for feed in ([tmp_path / "in", *AS_THEY_ARE], ["--feed", tmp_path / "x.npy", "--engine", "onnx"]):
        report, _ = run(tmp_path / "m.pb", *feed, "--fetch", "last", "--top", 1)
        assert [row["classes"][0]["class"] for row in report["top"]] == best
    for name in ("time_major", "found"):
        with pytest.raises(tfckpt.UsageError, match="needs one score for each class"):
            run(tmp_path / "m.pb", tmp_path / "in", *AS_THEY_ARE, "--fetch", name, "--top", 1)


def test_an_array_with_a_row_for_each_picture(tmp_path):
    def weighted(build, x):
        weights = build.placeholder("weights", x.dtype, (None,))
        return build.op("Mul", build.op("Max", x, [1, 2, 3]), weights, name="y")

    pixels = folder_of(tmp_path, 3, 4)
    feeds = ["--feed", f"x={tmp_path / 'in'}", "--feed", "weights=[1, 2, 3]"]
    actual = values(*model(tmp_path, (None, 3, 4, 1), compute=weighted), *feeds, *AS_THEY_ARE)
    assert_agrees(actual, pixels.max((1, 2, 3)) * [1, 2, 3])


def test_batch_norm_on_the_batch_sees_each_picture_alone_or_is_refused(tmp_path):
    def normalised(axes):
        def compute(build, x):
            mean = build.op("Mean", x, axes, keep_dims=True)
            variance = build.op("Mean", build.op("SquaredDifference", x, mean), axes, keep_dims=True, name="variance")
            return build.op("Mul", build.op("Sub", x, mean), build.op("Rsqrt", variance), name="y")

        return [*model(tmp_path, (None, 3, 4, 1), compute=compute), tmp_path / "in", *AS_THEY_ARE]

    pixels = folder_of(tmp_path, 3, 4)
    expected = (pixels - pixels.mean((1, 2), keepdims=True)) / pixels.std((1, 2), keepdims=True)
    assert_agrees(values(*normalised([0, 1])), (pixels - pixels.mean(1, keepdims=True)) / pixels.std(1, keepdims=True))
    assert_agrees(values(*normalised([0, 1, 2])), expected)
    with pytest.raises(tfckpt.UsageError, match=r"'variance' is a batch norm with no trained statistics.*\.npy"):
        values(*normalised([0]))
