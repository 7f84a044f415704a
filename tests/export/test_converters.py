"""The way to TFLite: `export --to saved_model`, then Google's converter with its default settings, then LiteRT."""

import shlex

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE, assert_agrees, cli

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def converted(tf2, need, tmp_path):
    """Exports a model, and gives LiteRT's outputs, in order, for each of some feeds."""
    need("ai_edge_litert")

    def convert(source, *feeds, **options):
        exported = tfckpt.export(source, tmp_path / "saved", to="saved_model", **options)
        answers = tf2("converters.through_tflite", exported.path, *feeds)
        return [[answer[end.name] for end in exported.outputs] for answer in answers]

    return convert


def test_a_cnn(converted):
    images = np.random.default_rng(0).random((3, 8, 8, 1), np.float32)
    with tfckpt.restore(EXAMPLE, engine="onnx") as model:
        expected = model.run("probabilities", {"images": images})
    assert_agrees(converted(EXAMPLE, {"images": images})[0][0], expected)


@pytest.mark.parametrize("file", ["model.keras", "saved"])
def test_recurrent_layers_keep_a_free_batch_and_length(converted, keras_cells, file):
    names = ["lstm", "hard", "rnn", "both"] if file == "model.keras" else ["lstm", "gru"]
    shorter = {name: value[:1, :3] for name, value in keras_cells.feeds.items()}
    options = {"inputs": list(shorter), "outputs": names}
    whole, part = converted(keras_cells.path / file, keras_cells.feeds, shorter, **options)
    for name, actual in zip(names, whole, strict=True):
        assert_agrees(actual, keras_cells.outputs[name])
    assert_agrees(part[0], keras_cells.outputs["lstm"][:1, :3])


def test_the_loops_of_tensorflow_1(converted, v1_cells):
    names = ["gru", "odd_peephole"]
    [outputs] = converted(v1_cells.path, v1_cells.feeds, outputs=[f"out/{name}" for name in names])
    for name, actual in zip(names, outputs, strict=True):
        assert_agrees(actual, v1_cells.outputs[name])


def test_convolutions_over_time(converted, tf2, tmp_path):
    x, expected = tf2("converters.video_model", tmp_path / "m.h5")
    assert_agrees(converted(tmp_path / "m.h5", {"x": x})[0][0], expected)


def test_a_loop_whose_state_is_fed_converts_and_trains(converted, tf2, tmp_path):
    feeds, expected, gradient = tf2("converters.decoder_model", tmp_path / "m.h5")
    assert_agrees(converted(tmp_path / "m.h5", feeds)[0][0], expected)
    assert_agrees(tf2("converters.gradient", tmp_path / "saved", feeds, "recurrent_kernel"), gradient)


def test_the_seed_of_a_dropout_that_is_off_does_not_keep_a_model_from_freezing(tf2, tmp_path):
    x, expected = tf2("converters.exported_with_dropout", tmp_path / "old")
    exported = tfckpt.export(tmp_path / "old", tmp_path / "new", to="saved_model")
    assert_agrees(tf2("converters.frozen_answer", exported.path, [x]), expected)


@pytest.mark.parametrize(
    ("out", "to", "converter"),
    [
        ("m.tflite", None, "TFLiteConverter.from_saved_model"),
        ("lite", "tflite", "TFLiteConverter.from_saved_model"),
        ("web/model.json", None, "tensorflowjs_converter"),
    ],
)
def test_asking_for_those_formats_gives_the_way(out, to, converter, tmp_path):
    with pytest.raises(tfckpt.UsageError, match=f"(?s)export .*ckpt-200 --to saved_model -o saved.*{converter}"):
        tfckpt.export(EXAMPLE, tmp_path / out, to=to)
    assert not list(tmp_path.iterdir())


def test_the_command_that_the_error_gives_works(tmp_path):
    *_, export, convert = cli(
        "export", EXAMPLE, "--to", "tfjs", "-o", "web", status=2, cwd=tmp_path
    ).stderr.splitlines()
    cli(*shlex.split(export)[1:], cwd=tmp_path)
    assert (tmp_path / shlex.split(convert)[-2] / "saved_model.pb").exists()
