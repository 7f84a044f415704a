"""Without a graph, a layer's other weights and its slots follow by their names and shapes."""

import numpy as np
import pytest

import tfckpt
from keras_models import key_of
from support import assert_agrees


@pytest.mark.parametrize(
    ("shapes", "new", "followed"),
    [
        ({"l/kernel": (3, 3), "l/bias": (3,), "m/bias": (3,)}, (3, 5), {"l/bias": (5,)}),
        ({"l/kernel": (3, 3), "l/bias": (3,)}, (5, 3), {}),
        ({"W1": (3, 3), "b1": (3,), "W2": (3, 3), "b2": (3,)}, (3, 5), {"b1": (5,)}),
        ({"weights": (2, 3), "biases": (3,), "biases/Adam": (3,)}, (2, 5), {"biases": (5,), "biases/Adam": (5,)}),
        ({"up/kernel": (1, 1, 3, 2), "up/bias": (3,)}, (1, 1, 5, 2), {"up/bias": (5,)}),
        ({"conv_transpose/kernel": (1, 1, 3, 3), "conv_transpose/bias": (3,)}, (1, 1, 3, 5), {}),
        ({"l/depthwise_kernel": (1, 1, 3, 1), "l/bias": (3,)}, (1, 1, 5, 1), {"l/bias": (5,)}),
        ({"l/depthwise_kernel": (1, 1, 3, 1), "l/pointwise_kernel": (1, 1, 3, 3), "l/bias": (3,)}, (1, 1, 5, 1), {}),
        ({"query/kernel": (4, 2, 3), "query/bias": (2, 3)}, (4, 5, 3), {"query/bias": (5, 3)}),
    ],
)
def test_a_bias_follows_its_kernels_outputs(tmp_path, shapes, new, followed):
    source = tfckpt.save({name: np.ones(shape) for name, shape in shapes.items()}, tmp_path / "m")
    kernel = next(iter(shapes))
    assert {t.name: t.shape for t in tfckpt.resize(source, {kernel: new}).values()} == shapes | {kernel: new} | followed


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_a_weights_file_loads_into_the_wider_model(keras_model, tf2, tmp_path, package):
    folder, (before,) = keras_model(package, "head")
    source = tfckpt.open(folder / "m.weights.h5")
    edited = tfckpt.resize(source, {"layers/dense_1/vars/0": (5, 12)}, take=[*range(9, -1, -1), -1, -1])
    (after,) = tf2("keras_edits.load_weights", package, tfckpt.save(edited, tmp_path / "m.weights.h5"), "head", 12)
    assert_agrees(after[:, 9::-1], before)


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_a_training_checkpoint_restores_into_the_wider_model(tf2, tmp_path, package):
    (before,) = tf2("keras_edits.checkpoint", package, "head", 10, tmp_path / "old", save=True)
    (kernel,) = (t for t in tfckpt.open(tmp_path / "old").values() if t.role == "weight" and t.shape == (5, 10))
    path = tfckpt.save(tfckpt.resize(tmp_path / "old", {kernel.name: (5, 12)}), tmp_path / "new")
    (after,) = tf2("keras_edits.checkpoint", package, "head", 12, path, save=False)
    assert_agrees(after[:, :10], before)


def test_each_gate_keeps_its_entries(keras_model, tf2, tmp_path):
    folder, (before,) = keras_model("keras", "lstm")
    source = tfckpt.open(folder / "m.weights.h5")
    readers = {t.name: (12, -1) for t in source.values() if t.role == "weight" and t.shape == (10, 6)}
    edited = tfckpt.resize(source, {key_of(source, "lstm_cell/kernel"): (2, 48), **readers})
    (after,) = tf2("keras_edits.load_weights", "keras", tfckpt.save(edited, tmp_path / "m.weights.h5"), "lstm", 12)
    assert_agrees(after, before)


def test_slots_that_cannot_be_told_apart_are_not_left_behind(tf2, need, tmp_path):
    need("h5py")
    tf2("keras_state.write", "keras", "frozen", "Adam", {}, tmp_path, ["m.weights.h5"])
    with pytest.raises(tfckpt.EditError, match="tfckpt strip"):
        tfckpt.resize(tmp_path / "m.weights.h5", {"dense_1/kernel": (5, 4)})
    assert tfckpt.resize(tfckpt.strip(tmp_path / "m.weights.h5"), {"dense_1/kernel": (5, 4)}).changes
