"""Edits of TF2 checkpoints, restored into fresh objects by TensorFlow."""

import re

import numpy as np
import pytest

import tfckpt
from support import cli

FAMILIES = ["module", "keras2", "keras2-legacy", "keras3", "keras3-sequential"]
VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


def count(checkpoint, role):
    return sum(tensor.role == role for tensor in checkpoint.values())


@pytest.mark.parametrize("family", FAMILIES)
def test_roles_and_strip(tf2, tmp_path, family):
    expected = tf2("objects.write", tmp_path / "old", family)
    old = tfckpt.open(tmp_path / "old")
    weights, trainable = (4, 4) if family == "module" else (8, 6)
    assert count(old, "weight") == weights
    slots = [tensor for tensor in old.values() if tensor.owner]
    assert len(slots) == 2 * trainable
    assert all(old[slot.owner].shape == slot.shape and old[slot.owner].role == "weight" for slot in slots)
    cli("strip", tmp_path / "old", "-o", tmp_path / "new")
    new = tfckpt.open(tmp_path / "new")
    assert (count(new, "weight"), count(new, "optimizer")) == (weights, 0)
    np.testing.assert_array_equal(tf2("objects.restored", tmp_path / "new", family), expected)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("before", "after"), [("model", "net"), ("", "net"), ("model", "")])
def test_moving_the_whole_model(tf2, tmp_path, family, before, after):
    expected = tf2("objects.write", tmp_path / "old", family, before)
    pattern = "^model/" if before else "^(?!optimizer)" if family == "module" else "^"
    edited = tfckpt.rename(tmp_path / "old", lambda key: re.sub(pattern, after and "net/", key))
    tfckpt.save(edited, tmp_path / "new")
    for train in (False, True):
        np.testing.assert_array_equal(tf2("objects.restored", tmp_path / "new", family, after, train), expected)


def test_renaming_one_attribute(tf2, tmp_path):
    expected = tf2("objects.write", tmp_path / "old", "module")
    cli("rename", tmp_path / "old", "/head/", "/top/", "-o", tmp_path / "new")
    np.testing.assert_array_equal(
        tf2("objects.restored", tmp_path / "new", "module", "model", True, head="top"), expected
    )


def test_renaming_a_table(tf2, tmp_path):
    tf2("objects.write_table", tmp_path / "old")
    tfckpt.save(tfckpt.rename(tmp_path / "old", {"words": "vocabulary"}), tmp_path / "new")
    assert tf2("objects.look_up", tmp_path / "new", "vocabulary") == 7


def test_plain_names_need_no_graph(tf2, tmp_path):
    tf2("objects.write", tmp_path / "old", "module")
    arguments = "rename", tmp_path / "old", re.escape(VALUE), "", "-o", tmp_path / "new"
    assert "--no-graph" in cli(*arguments, status=2).stderr
    cli(*arguments, "--no-graph")
    assert tfckpt.open(tmp_path / "new").format == "bundle"


@pytest.mark.parametrize("family", FAMILIES)
def test_resize_takes_the_slots_along(tf2, tmp_path, family):
    expected = tf2("objects.write", tmp_path / "old", family)
    names = {"module": "model/head/", "keras3-sequential": "net/head/"}.get(family, "head/")
    edited = tfckpt.resize(tmp_path / "old", {names + "kernel": (3, 5), names + "bias": (5,)})
    tfckpt.save(edited, tmp_path / "new")
    output = tf2("objects.restored", tmp_path / "new", family, "model", True, classes=5)
    np.testing.assert_allclose(output[:, :2], expected, atol=1e-6)


@pytest.mark.parametrize("family", ["keras2", "keras3"])
def test_keras_averages_can_be_swapped_in(tf2, tmp_path, family):
    tf2("objects.write", tmp_path / "old", family, use_ema=True)
    old = tfckpt.open(tmp_path / "old")
    averages = {tensor.owner: tensor for tensor in old.values() if tensor.role == "average"}
    assert len(averages) == 6
    new = tfckpt.strip(old, use_averages=True)
    assert all(np.array_equal(new[owner], average) for owner, average in averages.items())


def test_dropping_a_keras_3_optimizer_by_name_is_refused(tf2, tmp_path):
    tf2("objects.write", tmp_path / "old", "keras3-sequential", "")
    with pytest.raises(tfckpt.EditError, match="strip"):
        tfckpt.drop(tmp_path / "old", "optimizer/*")


def test_cast(tf2, tmp_path):
    expected = tf2("objects.write", tmp_path / "old", "module")
    tfckpt.save(tfckpt.cast(tmp_path / "old", np.float64), tmp_path / "new")
    np.testing.assert_allclose(
        tf2("objects.restored", tmp_path / "new", "module", dtype="float64"), expected, atol=1e-6
    )


def test_a_saved_model_takes_new_values_and_gives_up_its_variables(tf2, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    tf2("objects.export", old)
    tfckpt.save(tfckpt.assign(old, {"head/kernel": np.zeros((3, 2)), "head/bias": [0, 1]}), new)
    np.testing.assert_allclose(tf2("objects.loaded", new), np.tanh([[0, 1]] * 5), atol=1e-6)
    assert (old / "fingerprint.pb").exists() and not (new / "fingerprint.pb").exists()
    assert "--no-graph" in cli("drop", old, "head", "-o", tmp_path / "refused", status=2).stderr
    cli("resize", old, "head/bias=3", "head/kernel=3,3", "--no-graph", "-o", tmp_path / "variables")
    assert tf2("objects.restored", tmp_path / "variables", "module", "", classes=3).shape == (5, 3)


def test_a_moving_average_is_known_by_its_name(tf2, tmp_path):
    tf2("objects.write_average", tmp_path / "m")
    stripped = tfckpt.strip(tmp_path / "m", use_averages=True)
    assert (len(stripped), stripped["weight"][:].tolist()) == (2, [1, 2])
