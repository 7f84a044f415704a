"""`export --to saved_model`. tf.saved_model.load judges the result, and so does the loader of TensorFlow Serving."""

import re
import shutil

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE, assert_agrees, published_models, reference_run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def key(name):
    return re.sub(r"\W", "_", name)


@pytest.mark.parametrize("case", published_models(has_run=True))
def test_published_models(tf2, models, case, tmp_path):
    run, inputs, expected = reference_run(case)
    named = {side: run[side] for side in ("inputs", "outputs") if not case["kind"].startswith("keras")}
    exported = tfckpt.export(case["path"], tmp_path / "1", to="saved_model", signature=run.get("signature"), **named)
    ends = {side: [end["name"] for end in exported[side]] for side in ("inputs", "outputs")}
    assert all(ends[side] == list(map(key, names)) for side, names in named.items())
    outputs = tf2("saved_models.call", exported.path, dict(zip(ends["inputs"], inputs, strict=True)))
    for name, value in zip(ends["outputs"], expected, strict=True):
        assert_agrees(outputs[name], value)


def test_the_weights_are_variables_that_train(tf2, tmp_path):
    exported = tfckpt.export(EXAMPLE, tmp_path / "1", to="saved_model", check=True)
    assert exported.check.ok
    saved, original = tfckpt.open(exported.path), tfckpt.open(EXAMPLE)
    assert sorted(saved) == sorted(name for name, tensor in original.items() if tensor.role == "weight")
    assert all(np.array_equal(saved[name], original[name]) for name in saved)
    with_gradients = tf2("saved_models.variables_with_gradients", exported.path)
    assert with_gradients == sorted(name for name in saved if "moving" not in name)


def test_a_frozen_keras_layer_stays_frozen(tf2, tmp_path):
    tf2("exporting.partly_frozen", tmp_path / "m.h5")
    exported = tfckpt.export(tmp_path / "m.h5", tmp_path / "1", to="saved_model")
    assert tf2("saved_models.variables_with_gradients", exported.path) == ["head/bias", "head/kernel"]


def test_a_vocabulary_goes_along(tf2, tmp_path):
    tf2("saved_models.write_vocabulary", tmp_path / "old")
    tfckpt.export(tmp_path / "old", tmp_path / "new", to="saved_model")
    shutil.rmtree(tmp_path / "old")
    moved = (tmp_path / "new").rename(tmp_path / "moved")
    assert tf2("saved_models.call", moved, {"words": ["b", "?"]})["ids"].tolist() == [11, 9]


def test_a_variable_that_the_graph_changes_keeps_its_state(tf2, tf2_graph, tmp_path):
    tf2_graph("saved_models.write_counter", tmp_path / "old")
    tfckpt.export(tmp_path / "old", tmp_path / "new", to="saved_model", outputs="total")
    assert tf2("saved_models.call_twice", tmp_path / "new", {"step": 2.0}) == [9, 15]


def test_two_names_with_one_key_are_refused(tf2_graph, tmp_path):
    tf2_graph("saved_models.write_counter", tmp_path / "old")
    with pytest.raises(tfckpt.UsageError, match="signature key 'step_twice'"):
        tfckpt.export(tmp_path / "old", tmp_path / "new", to="saved_model", outputs=["step/twice", "step_twice"])
    assert not (tmp_path / "new").exists()
