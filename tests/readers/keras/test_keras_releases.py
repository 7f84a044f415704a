"""A file computes what the release that saved it did, or is refused. releases/make.py recorded the answers."""

from pathlib import Path

import numpy as np
import pytest

import tfckpt
from keras_models import disagreements, run_export

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FOLDER = Path(__file__).with_name("releases")
SETTLED = [
    *("keras-2.0.8/dilation", "keras-2.1.6/stacked", "keras-2.2.4/several", "keras-3.5/several", "keras-3.6/several"),
    *("tensorflow-1.12/several", "tensorflow-1.13/last_output", "tensorflow-2.1/several", "tensorflow-2.3/several"),
    "tensorflow-2.5/bins",
]
UNSETTLED = {
    "tensorflow-1.13/unsettled_nested": "a nested model hands no mask on",
    "tensorflow-2.1/unsettled_steps": "its output at a masked step depends on how it is run",
    "tensorflow-2.1/unsettled_words": "its mask depends on whether the batch's size is known",
    "tensorflow-2.3/unsettled_softmax": "2.4 changed whether Softmax obeys a mask",
}


def recorded(case, folder):
    """The model's file, its inputs and its release's answers."""
    release, name = case.split("/")
    path = folder / ("old.keras" if release.startswith(("keras-2.13", "keras-3")) else "old.h5")
    with np.load(FOLDER / f"{release}.npz") as stored:
        stored[f"{name}/file"].tofile(path)
        sides = [[stored[key] for key in sorted(stored) if key.startswith(f"{name}/{side}")] for side in ("in", "out")]
    return path, *sides


@pytest.mark.parametrize("to", ["onnx", "torch"])
@pytest.mark.parametrize("case", SETTLED)
def test_the_ops_compute_what_the_release_did(case, to, need, tmp_path):
    need("onnxruntime" if to == "onnx" else to)
    path, feeds, expected = recorded(case, tmp_path)
    assert disagreements(range(len(expected)), run_export(path, to, feeds, tmp_path), expected) == []


@pytest.mark.parametrize("case", [case for case in SETTLED if "stacked" not in case])
def test_keras_3_computes_what_the_release_did(case, tf2, tmp_path):
    path, feeds, expected = recorded(case, tmp_path)
    tfckpt.export(path, tmp_path / "new.keras")
    actual = tf2("keras_upgraded.use", tmp_path / "new.keras", feeds, train=False)["outputs"]
    assert disagreements(range(len(expected)), actual, expected) == []


def test_the_layers_within_a_custom_layer_of_keras_2_13_come_over(tf2, tmp_path):
    path, feeds, expected = recorded("keras-2.13/own_stack", tmp_path)
    tfckpt.export(path, tmp_path / "new.keras")
    actual = tf2("keras_upgraded.use", tmp_path / "new.keras", feeds, own=["Stack"], train=False)["outputs"]
    assert disagreements(["stack"], actual, expected) == []


def test_states_in_the_old_order_do_not_reach_keras_3(tmp_path):
    with pytest.raises(tfckpt.UnsupportedError, match="has the states of its last cell first"):
        tfckpt.export(recorded("keras-2.1.6/stacked", tmp_path)[0], tmp_path / "new.keras")


@pytest.mark.parametrize("ending", [".onnx", ".pb", ".keras"])
@pytest.mark.parametrize("case", UNSETTLED)
def test_what_the_file_does_not_tell_is_refused(case, ending, tmp_path):
    with pytest.raises(tfckpt.UnsupportedError, match=UNSETTLED[case]):
        tfckpt.export(recorded(case, tmp_path)[0], tmp_path / f"new{ending}")


def test_an_export_to_keras_3_is_read_by_the_rules_that_it_follows(tmp_path, need):
    need("onnxruntime")
    path, feeds, expected = recorded("keras-3.5/several", tmp_path)
    upgraded = tfckpt.export(path, tmp_path / "upgraded.keras").path
    assert disagreements(range(len(expected)), run_export(upgraded, "onnx", feeds, tmp_path), expected) == []
