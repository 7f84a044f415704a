"""Each layer of a .keras file gets its own weights, however the groups are numbered, and zipped or not."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from support import assert_agrees, cli

RECORDED = Path(__file__).parent / "keras213"


@pytest.fixture(autouse=True)
def _readers(need):
    need("h5py")
    need("onnxruntime")


def assert_runs_as_in_keras(model, answers, tmp_path):
    import onnxruntime

    tfckpt.export(model, tmp_path / "m.onnx", overwrite=True)
    session = onnxruntime.InferenceSession(str(tmp_path / "m.onnx"))
    with np.load(answers) as arrays:
        assert_agrees(session.run(None, {session.get_inputs()[0].name: arrays["x"]})[0], arrays["y"])


def unzipped(archive, folder):
    with zipfile.ZipFile(archive) as opened:
        opened.extractall(folder)
    return folder


@pytest.mark.parametrize("name", ["stack", "shared", "lookups"])
def test_keras_2_13_counts_a_layer_with_weights_twice(name, tmp_path):
    assert_runs_as_in_keras(RECORDED / f"{name}.keras", RECORDED / f"{name}.npz", tmp_path)


def test_a_drop_keeps_the_numbering_of_keras_2_13(tmp_path):
    old = tfckpt.open(RECORDED / "stack.keras")
    new = tfckpt.open(tfckpt.save(tfckpt.drop(old, "b"), tmp_path / "m.keras"))
    assert old["c/kernel"].name == "_layer_checkpoint_dependencies/dense_4/vars/0"
    np.testing.assert_array_equal(new["_layer_checkpoint_dependencies/dense_2/vars/0"], old["c/kernel"])


@pytest.mark.parametrize("package", ["tf_keras", "keras"])
def test_a_layer_that_a_sequential_shares(tf2, package, tmp_path):
    tf2("keras_groups.write", package, "shared", tmp_path / "m.keras")
    assert_runs_as_in_keras(tmp_path / "m.keras", tmp_path / "m.npz", tmp_path)


def test_groups_that_fit_no_numbering_get_no_layers_name(tmp_path):
    folder = unzipped(RECORDED / "stack.keras", tmp_path / "model")
    (folder / "metadata.json").write_text(json.dumps({"keras_version": "2.15.0"}))
    assert not {"a/kernel", "b/kernel", "c/kernel"} & {tensor.variable for tensor in tfckpt.open(folder).values()}
    assert any("dense_4 belongs to no layer" in note for note in tfckpt.verify(folder).notes)
    with pytest.raises(tfckpt.UnsupportedError):
        tfckpt.export(folder, tmp_path / "m.onnx")


@pytest.mark.parametrize("member", ["", "model.weights.h5", "config.json"])
def test_an_unzipped_archive_is_the_whole_model(member, tmp_path):
    folder = unzipped(RECORDED / "lookups.keras", tmp_path / "model")
    assert_runs_as_in_keras(folder / member, RECORDED / "lookups.npz", tmp_path)


def test_an_unzipped_archive_is_edited_into_one_that_keras_loads(tf2, tmp_path):
    tf2("keras_groups.write", "keras", "lookups", tmp_path / "m.keras")
    folder = unzipped(tmp_path / "m.keras", tmp_path / "model")
    cli("rename", folder, "^concatenate.*", "joined", "-o", tmp_path / "new.keras")
    assert b'"joined"' in zipfile.ZipFile(tmp_path / "new.keras").read("config.json")
    with np.load(tmp_path / "m.npz") as arrays:
        assert_agrees(tf2("keras_edits.predict", "keras", tmp_path / "new.keras", [arrays["x"]])[0], arrays["y"])


def test_an_h5_model_does_not_lose_a_config_that_cannot_follow(keras_model, need, tmp_path):
    source = shutil.copy(keras_model("tf_keras", "head")[0] / "m.h5", tmp_path)
    with need("h5py").File(source, "r+") as file:
        file.attrs["model_config"] = json.dumps({"class_name": "Functional", "config": {}})
    with pytest.raises(tfckpt.UnsupportedError, match="--no-graph"):
        tfckpt.save(tfckpt.resize(source, {"it/kernel": (5, 12)}), tmp_path / "new.h5")
