"""Calls with `training=True` are switched off, but for a batch norm that never updated its statistics."""

import numpy as np
import pytest

import tfckpt
from keras_models import contents_of, disagreements, run_export

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def model(tf2, tmp_path_factory):
    path = tmp_path_factory.mktemp("modes") / "old.h5"
    return path, *tf2("keras_modes.fixed_in_training", path)


@pytest.mark.parametrize("to", ["onnx", "torch"])
def test_the_ops_are_in_inference_mode(model, to, need, tmp_path):
    need("onnxruntime" if to == "onnx" else to)
    path, feeds, expected = model
    assert disagreements(range(len(expected)), run_export(path, to, feeds, tmp_path), expected) == []


def test_a_restored_model_is_in_inference_mode(model, need):
    need("onnxruntime")
    path, feeds, expected = model
    (signature,) = contents_of(path).network.signatures.values()
    with tfckpt.restore(path, engine="onnx") as restored:
        actual = restored.run(list(signature.outputs), dict(zip(signature.inputs, feeds, strict=True)))
    assert disagreements(signature.outputs, actual, expected) == []


@pytest.mark.parametrize("inference", [True, False])
def test_keras_3_keeps_training_calls_only_if_asked(model, inference, tf2, tmp_path):
    path, feeds, expected = model
    tfckpt.export(path, tmp_path / "new.keras", inference=inference)
    actual = tf2("keras_upgraded.use", tmp_path / "new.keras", feeds, train=False)["outputs"]
    assert all(np.isfinite(y).all() for y in actual)
    assert disagreements(range(len(expected)), actual, expected) == ([] if inference else [0, 1, 2, 3, 4])
