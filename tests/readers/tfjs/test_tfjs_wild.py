"""Published models, against TensorFlow.js's recorded answers."""

import json
import math

import numpy as np
import pytest
from readers.tfjs.every_way import assert_all_agree, in_keras, in_onnx, in_torch, run

import tfckpt
from support import WILD, published_models, reference_run

pytestmark = pytest.mark.filterwarnings("ignore")


def cases(has_run=None):
    return pytest.mark.parametrize("case", published_models("tfjs_layers", "tfjs_graph", has_run=has_run, among=WILD))


def own_name(path):
    """Keras puts the names of models before that of the layer."""
    return "/".join(path.split("/")[-2:])


def learned(path):
    """How many values a model's kernels and tables have, at least."""
    large = (tensor.shape for tensor in tfckpt.open(path).values() if tensor.role == "weight" and len(tensor.shape) > 1)
    return sum(math.prod(shape) for shape in large if shape != (12804, 4))  # but for a detector's anchors


@cases()
def test_it_is_listed_sound_and_drawn(wild, tmp_path, case):
    model, listed = tfckpt.open(case["folder"]), json.loads(case["path"].read_text())["weightsManifest"][0]["weights"]
    assert model.format == case["kind"]
    assert {name: list(tensor.shape) for name, tensor in model.items()} == {w["name"]: w["shape"] for w in listed}
    verified = tfckpt.verify(model)
    assert verified.ok and len(verified.notes) == 1  # that there are no checksums
    tfckpt.view(model, tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size


@cases(has_run=True)
def test_run_and_onnx_agree(wild, tmp_path, case):
    _, inputs, expected = reference_run(case)
    assert_all_agree(run(case["path"], inputs), expected)
    assert_all_agree(in_onnx(case["path"], inputs, tmp_path), expected)


@cases(has_run=True)
def test_pytorch_agrees_and_trains(wild, tmp_path, case):
    _, inputs, expected = reference_run(case)
    answers, trainable = in_torch(case["path"], inputs, tmp_path)
    assert_all_agree(answers, expected)
    assert trainable >= learned(case["path"])


@cases(has_run=True)
def test_keras_agrees_and_trains(wild, keras_on_torch, tmp_path, case):
    _, inputs, expected = reference_run(case)
    found = in_keras(keras_on_torch, case["path"], inputs, tmp_path)
    assert_all_agree(found["answers"], expected)
    assert sum(map(math.prod, found["trainable"].values())) >= learned(case["path"])


@cases(has_run=False)
def test_what_tensorflow_js_cannot_load_runs_as_in_keras(wild, keras_on_torch, tmp_path, case):
    (end,) = tfckpt.describe(case["path"]).inputs
    inputs = [np.random.default_rng(0).random([size or 2 for size in end.shape], np.float32)]
    found = in_keras(keras_on_torch, case["path"], inputs, tmp_path)
    assert_all_agree(run(case["path"], inputs), found["answers"])
    stored = {name: tensor.shape for name, tensor in tfckpt.open(case["path"]).items()}
    assert {own_name(path): shape for path, shape in (found["trainable"] | found["frozen"]).items()} == stored


def test_a_teachable_machine_model_gets_a_wider_head_and_trains(wild, keras_on_torch, tmp_path):
    folder = wild / "teachable-oman-tfjs"
    _, inputs, (expected,) = reference_run({"folder": folder})
    whole, wider, classes = tmp_path / "whole.keras", tmp_path / "wider.keras", expected.shape[1]
    tfckpt.export(folder, whole)
    tfckpt.save(tfckpt.resize(whole, {"dense_Dense2/kernel": (100, classes + 2)}), wider)
    found = keras_on_torch("keras_written.tried", wider, inputs)
    (answer,), (loss, changed) = found["answers"], found["step"]
    assert answer.shape == (1, classes + 2)
    assert_all_agree([answer[:, :classes] / answer[:, :classes].sum()], [expected])
    assert np.isfinite(loss) and {"dense_Dense2/kernel", "Conv1/kernel"} <= set(map(own_name, changed))
