"""The `export` verb: its names, its refusals and `--check`. Each format's own tests judge the translation."""

import json
import os

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner

import tfckpt
from support import EXAMPLE, assert_agrees, cli, needed
from tfckpt._cli import main
from tfckpt._export import export as exporting
from tfckpt._export.check import _names_only_keras
from tfckpt._model.program.program import Program

pytestmark = pytest.mark.filterwarnings("ignore:the checkpoint has moving averages")

PREFIX = EXAMPLE / "model.ckpt-200"


def export(*arguments):
    return CliRunner().invoke(main.cli, ["export", *map(str, arguments)], catch_exceptions=False, standalone_mode=False)


def test_the_ends_have_the_names_as_typed_in_that_order(tf2_graph, tmp_path):
    inputs, outputs = ["labels:0", "hidden/Relu"], ["loss", "probabilities:0"]
    exported = tfckpt.export(PREFIX, tmp_path / "m.onnx", inputs=inputs, outputs=outputs)
    session = onnxruntime.InferenceSession(exported.path)
    assert [item.name for item in session.get_inputs()] == [end.name for end in exported.inputs] == inputs
    assert [item.name for item in session.get_outputs()] == [end.name for end in exported.outputs] == outputs
    feeds = {"labels:0": np.array([4, 2], "int32"), "hidden/Relu": np.random.default_rng(0).random((2, 16), "float32")}
    expected = tf2_graph("running.restored", f"{PREFIX}.meta", PREFIX, outputs, feeds)
    for name, actual in zip(outputs, session.run(None, feeds), strict=True):
        assert_agrees(actual, expected[name])


@pytest.mark.parametrize("to", ["onnx", "torch", "saved_model"])
def test_a_named_input_keeps_its_place_though_nothing_uses_it(tmp_path, to):
    if to == "torch":
        needed("torch")
    inputs = ["labels", "hidden/Relu", "images"]
    with pytest.warns(UserWarning, match="kept the input 'labels', 'images', which the outputs do not use"):
        exported = tfckpt.export(PREFIX, tmp_path / "m", to=to, inputs=inputs, outputs="probabilities", check=True)
    assert [end.tensor for end in exported.inputs] == inputs
    assert (exported.check.ok, exported.check.compared_with) == (True, "TensorFlow")


def test_a_frozen_graph_lists_its_ends_first_and_in_order(tmp_path):
    inputs, outputs = ["labels", "images"], ["loss", "Conv2D", "probabilities"]
    found = tfckpt.describe(tfckpt.export(PREFIX, tmp_path / "m.pb", inputs=inputs, outputs=outputs).path)
    assert ([i.name for i in found.inputs], [o.name for o in found.outputs]) == (inputs, outputs)


def test_the_chosen_ends_are_printed(tmp_path):
    lines = [line.split()[:3] for line in export(PREFIX, "-o", tmp_path / "m.onnx").stdout.splitlines()]
    assert lines[1:] == [["input", "images", "float32"], ["output", "probabilities", "float32"]]
    report = json.loads(export(PREFIX, "-o", tmp_path / "m.onnx", "--force", "--json").stdout)
    assert (report["format"], report["outputs"][0]["shape"], report["check"]) == ("onnx", [None, 10], None)


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("model", {}, tfckpt.UsageError, "say what to write with --to"),
        ("m.onnx", {"to": "coreml"}, tfckpt.UsageError, "choose from onnx"),
        ("m.onnx", {"outputs": "train"}, tfckpt.UsageError, "is an op that changes the variables"),
        ("m.onnx", {"outputs": "probabilites"}, tfckpt.NotFoundError, "nearest: 'probabilities'"),
        ("m.onnx", {"signature": "serve"}, tfckpt.NotFoundError, "it has none"),
        ("m.onnx", {"fixed": {"labels": [1]}, "inputs": "labels"}, tfckpt.UsageError, "has fixed it"),
    ],
)
def test_mistakes_write_nothing(tmp_path, name, options, error, message):
    with pytest.raises(error, match=message):
        tfckpt.export(PREFIX, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_convert_points_to_export(tmp_path):
    done = cli("convert", PREFIX, "-o", tmp_path / "m.onnx", status=2)
    assert f"tfckpt export {PREFIX} -o {tmp_path / 'm.onnx'}" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "runner"), [("m.onnx", "ONNX Runtime"), ("m.pb", "TensorFlow")])
def test_check_compares_with_tensorflow(tmp_path, name, runner):
    check = tfckpt.export(PREFIX, tmp_path / name, outputs=["probabilities", "loss"], check=True).check
    assert (check.ok, check.ran_on, check.compared_with) == (True, runner, "TensorFlow")
    assert check.largest_difference < 1e-4


def test_check_makes_up_a_signal_that_fills_a_long_window(tf2_graph, tmp_path):
    tf2_graph("exporting.long_window", tmp_path / "m")
    check = tfckpt.export(tmp_path / "m", tmp_path / "m.onnx", outputs="filtered", check=True).check
    assert (check.ok, check.compared_with) == (True, "TensorFlow")
    check = tfckpt.export(tmp_path / "m", tmp_path / "n.onnx", outputs="cropped", check=True).check
    assert check.compared_with is None and "not compared, because every output is empty" in check.summary


def test_check_notices_a_wrong_export(monkeypatch, tmp_path):
    def write_another_step(_program, _ends, target, overwrite):
        other = Program(tfckpt.open(EXAMPLE / "model.ckpt-100")._contents)
        return write(other, exporting.choose_ends(other), target, overwrite)

    write = exporting._WRITERS["onnx"]
    monkeypatch.setitem(exporting._WRITERS, "onnx", write_another_step)
    with pytest.warns(UserWarning, match="check of .* failed: .*'probabilities' is off by"):
        assert export(PREFIX, "-o", tmp_path / "m.onnx", "--check").return_value == 1


def test_check_says_when_it_only_ran_the_result(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise ImportError('absent')")
    done = cli("export", PREFIX, "-o", tmp_path / "m.onnx", "--check", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert "check: ran it on ONNX Runtime; not compared, because TensorFlow is not installed" in done.stdout


@pytest.mark.parametrize(("release", "ending"), [(2, ".h5"), (3, ".keras")])
def test_check_compares_a_keras_model_with_keras(tf2, tmp_path, release, ending):
    tf2("keras_layers.write", "wiring", release, tmp_path, [ending])
    check = tfckpt.export(tmp_path / f"model{ending}", tmp_path / "m.onnx", check=True).check
    assert (check.ok, check.compared_with) == (True, "Keras")


@pytest.mark.parametrize(
    ("layer", "is_safe"),
    [
        ({"module": "keras.layers", "class_name": "Dense"}, True),
        ({"module": "mine", "class_name": "Dense"}, False),
        ({"class_name": "Dense", "config": {"activity_regularizer": {"class_name": "__lambda__"}}}, False),
    ],
)
def test_keras_is_given_no_config_that_names_other_code(layer, is_safe):
    assert _names_only_keras({"config": {"layers": [layer]}}) == is_safe
