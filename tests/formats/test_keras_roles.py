"""Names, roles and owners in Keras files are what Keras itself knows them to be."""

import numpy as np
import pytest

import tfckpt
from support import assert_same, published_models

pytestmark = pytest.mark.usefixtures("h5py")
EVERY = ["m.keras", "m.weights.h5", "m.h5"]


@pytest.fixture
def h5py(need):
    return need("h5py")


def first(tensor):
    return float(np.asarray(tensor).flat[0])


@pytest.mark.parametrize(
    ("package", "kind", "optimizer", "options", "names"),
    [
        ("keras", "stack", "Adam", {}, EVERY),
        ("keras", "stack", "Adam", {"amsgrad": True, "use_ema": True, "gradient_accumulation_steps": 2}, EVERY),
        ("keras", "stack", "RMSprop", {"momentum": 0.9, "centered": True}, EVERY),
        ("keras", "stack", "SGD", {"momentum": 0.9}, EVERY),
        ("keras", "stack", "Adafactor", {}, EVERY[:2]),
        ("keras", "stack", "Muon", {}, EVERY),
        ("keras", "frozen", "Nadam", {"use_ema": True}, ["m.keras", "m.h5"]),
        ("keras", "nested", "Adam", {"use_ema": True}, ["m.keras", "m.weights.h5"]),
        ("keras", "subclassed", "Adam", {}, EVERY[:2]),
        ("tf_keras", "stack", "Adam", {"use_ema": True}, EVERY),
        ("tf_keras", "nested", "RMSprop", {}, EVERY),
    ],
)
def test_each_slot_has_the_owner_that_keras_made_it_for(tf2, tmp_path, package, kind, optimizer, options, names):
    tf2("keras_state.write", package, kind, optimizer, options, tmp_path, names)
    for name in names:
        checkpoint = tfckpt.open(tmp_path / name)
        slots = [t for t in checkpoint.values() if t.shape and first(t) % 1]
        assert slots or (package, name) == ("tf_keras", "m.weights.h5")
        for slot in slots:
            assert first(checkpoint[slot.owner]) == int(first(slot)), (name, slot)
            is_average = first(slot) % 1 == 0.25 and "weights" not in name  # a weights file does not say
            assert slot.role == ("average" if is_average else "optimizer"), (name, slot)


def test_a_slot_that_fits_two_weights_has_no_owner(tf2, tmp_path):
    tf2("keras_state.write", "keras", "frozen", "Adam", {}, tmp_path, ["m.weights.h5"])
    checkpoint = tfckpt.open(tmp_path / "m.weights.h5")
    assert {t.owner for t in checkpoint.values() if t.shape == (4, 4)} == {None}
    assert {t.owner for t in checkpoint.values() if t.shape == (3,)} == {None, checkpoint["head/bias"].name}


def test_the_averages_can_become_the_weights(tf2, tmp_path):
    tf2("keras_state.write", "keras", "nested", "Adam", {"use_ema": True}, tmp_path, ["m.keras"])
    stripped = tfckpt.save(tfckpt.strip(tmp_path / "m.keras", use_averages=True), tmp_path / "out.keras")
    assert {first(t) % 1 for t in tfckpt.open(stripped).values()} == {0.25}


@pytest.mark.parametrize("case", published_models("keras_h5"))
def test_every_slot_of_a_published_model_has_an_owner(models, case):
    checkpoint = tfckpt.open(case["path"])
    for slot in (t for t in checkpoint.values() if t.role == "optimizer" and t.size > 1):
        assert checkpoint[slot.owner].shape == slot.shape


def test_slots_follow_a_resize_of_a_weights_file(tf2, tmp_path):
    tf2("keras_state.write", "keras", "stack", "Adam", {}, tmp_path, ["m.weights.h5"])
    wider = tfckpt.resize(tmp_path / "m.weights.h5", {"head/kernel": (4, 4), "head/bias": (4,)}, take=[2, -1, 0, 1])
    bias, slot = tf2("keras_state.load_with_head", tfckpt.save(wider, tmp_path / "out.weights.h5"), 4)
    assert (bias.tolist(), slot.tolist()) == ([20, 0, 20, 20], [20.5, 0, 20.5, 20.5])


def test_an_attributes_name_does_not_decide_a_role(tf2, tmp_path):
    tf2("keras_state.write", "keras", "subclassed", "Adam", {}, tmp_path, ["m.weights.h5"])
    checkpoint = tfckpt.open(tmp_path / "m.weights.h5")
    assert sorted(first(t) for t in checkpoint.values() if t.role == "weight") == [*range(1, 9)]
    stripped = tfckpt.save(tfckpt.strip(checkpoint), tmp_path / "out.weights.h5")
    assert tf2("keras_state.load_subclassed", stripped) == [*range(1, 9)]


def test_tf_keras_names_come_from_the_config(tf2, tmp_path):
    weights = tf2("keras_state.write", "tf_keras", "stack", "Adam", {}, tmp_path, ["m.keras", "m.weights.h5"])
    assert_same({t.variable: t for t in tfckpt.open(tmp_path / "m.keras").values() if t.role == "weight"}, weights)
    with pytest.raises(tfckpt.UsageError, match="does not record the layers' names"):
        tfckpt.open(tmp_path / "m.weights.h5")["dense_1/bias"]


def test_an_archive_of_pickled_weights_is_named(tf2, tmp_path):
    tf2("keras_state.write_pickled", tmp_path / "m.keras")
    for verb in (tfckpt.open, tfckpt.verify):
        with pytest.raises(tfckpt.UnsupportedError, match="weights_format='npz'"):
            verb(tmp_path / "m.keras")
