"""`resize` of whole Keras models, judged by the Keras that saved them."""

import numpy as np
import pytest

import tfckpt
from keras_models import each_whole_file, key_of
from support import assert_agrees, published_models, reference_run


def grown(path, name):
    """The layer `it` goes from 10 units to 12."""
    checkpoint = tfckpt.open(path)
    if name == "embedding":
        return tfckpt.resize(checkpoint, {key_of(checkpoint, "it/embeddings"): (12, -1)}, "normal")
    weights = (t for t in checkpoint.values() if t.role == "weight" and "it" in t.variable.split("/"))
    kernel = next(t for t in weights if t.variable.endswith(("/kernel", "/embeddings")))
    return tfckpt.resize(checkpoint, {kernel.name: (*kernel.shape[:-1], kernel.shape[-1] // 10 * 12)}, "normal")


@pytest.mark.parametrize(
    ("package", "file", "name", "optimizer"),
    [
        *(
            (package, file, name, "Adam")
            for package, file in [("keras", "m.keras"), ("tf_keras", "m.keras"), ("tf_keras", "m.h5")]
            for name in ("head", "convolution", "embedding", "lstm", "nested", "reshaped")
        ),
        ("keras", "m.h5", "convolution", "Adam"),
        ("tf_keras", "m.h5", "unknown_ids", "Adam"),
        ("keras", "m.keras", "convolution", "Adafactor"),
    ],
)
def test_a_grown_model_keeps_its_outputs_and_trains_like_a_native_one(
    keras_model, tf2, tmp_path, package, file, name, optimizer
):
    folder, (before,) = keras_model(package, name, optimizer)
    path = tfckpt.save(grown(folder / file, name), tmp_path / file)
    (after,), steps, trained, native = tf2("keras_edits.train_beside_native", package, path, name, 12, optimizer)
    assert after.shape[-1] == (12 if name == "head" else 3)
    assert_agrees(after[..., :10], before)
    assert steps == (1 if (package, file) == ("keras", "m.h5") else 2)  # Keras 3 restores no optimizer from .h5
    for ours, theirs in zip(trained, native, strict=True):
        assert_agrees(ours, theirs)


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_new_entries_of_adagrads_slots_start_where_keras_starts_them(keras_model, package):
    edited = grown(keras_model(package, "head", "Adagrad")[0] / "m.keras", "head")
    (slot,) = (t for t in edited.values() if t.owner == key_of(edited, "it/bias"))
    assert_agrees(slot[10:], np.float32([0.1, 0.1]))


@each_whole_file
def test_an_input_gets_another_size_and_a_free_batch(keras_model, tf2, tmp_path, package, file):
    source = keras_model(package, "pooled")[0] / file
    path = tfckpt.save(tfckpt.resize(source, {"x": (None, 7, 5, 2)}), tmp_path / file)
    assert tf2("keras_edits.input_shape", package, path) == (None, 7, 5, 2)
    # The mean over a picture of one colour does not depend on its size.
    (before,) = tf2("keras_edits.predict", package, source, [np.ones((2, 10, 10, 2), "f")])
    (after,) = tf2("keras_edits.predict", package, path, [np.ones((3, 7, 5, 2), "f")])
    assert_agrees(after[1:], before)


@pytest.mark.parametrize(("package", "file"), [("keras", "m.keras"), ("tf_keras", "m.h5")])
def test_a_lambda_stops_the_axis_but_not_the_layers_after_it(keras_model, tf2, tmp_path, package, file):
    folder, (before,) = keras_model(package, "with_lambda")
    for shapes in ({"it/kernel": (4, 12)}, {"head/kernel": (12, 3)}):
        with pytest.raises(tfckpt.EditError, match=r"'flip'.*Lambda"):
            tfckpt.resize(folder / file, shapes)
    path = tfckpt.save(tfckpt.resize(folder / file, {"head/kernel": (10, 4)}), tmp_path / file)
    (after,), _, _ = tf2("keras_edits.load", package, path)
    assert_agrees(after[:, :3], before)


@pytest.mark.parametrize(("package", "file"), [("keras", "m.keras"), ("tf_keras", "m.h5")])
def test_an_axis_goes_through_a_lambda_that_can_be_read(keras_model, tf2, tmp_path, package, file):
    folder, (before,) = keras_model(package, "with_known_lambda")
    path = tfckpt.save(tfckpt.resize(folder / file, {"it/kernel": (4, 12)}, fill="zeros"), tmp_path / file)
    assert tfckpt.open(path)[key_of(tfckpt.open(path), "head/kernel")].shape == (12, 3)
    (after,), _, _ = tf2("keras_edits.load", package, path)
    assert_agrees(after, before)


def test_a_new_key_size_changes_what_attention_computes(keras_model):
    source = tfckpt.open(keras_model("keras", "nested")[0] / "m.keras")
    edited = tfckpt.resize(source, {key_of(source, "query/kernel"): (10, 2, 6)})
    assert ["key_dim" in change.detail for change in edited.changes if change.kind == "note"] == [True]


def test_without_its_graph_an_h5_model_becomes_a_file_of_weights(keras_model, tf2, tmp_path):
    folder, (before,) = keras_model("tf_keras", "head")
    with pytest.warns(UserWarning, match="the weights alone"):
        path = tfckpt.save(tfckpt.resize(folder / "m.h5", {"it/kernel": (5, 12)}, no_graph=True), tmp_path / "m.h5")
    assert_agrees(tf2("keras_edits.load_weights", "tf_keras", path, "head", 12)[0][:, :10], before)


@pytest.mark.parametrize("case", published_models("keras_h5", "keras_zip", has_run=True))
def test_a_published_model_is_widened_and_stripped(models, need, tf2, tmp_path, case):
    need("h5py")
    _, feeds, (expected,) = reference_run(case)
    source = tfckpt.open(case["path"])
    package = "keras" if case["kind"] == "keras_zip" else "tf_keras"
    last = [layer for layer in source._contents.network.model.walk() if "kernel" in layer.weights][-1]
    kernel, classes = source[last.weights["kernel"]], expected.shape[-1]
    wider = tfckpt.strip(tfckpt.resize(source, {kernel.name: (*kernel.shape[:-1], classes + 2)}))
    (after,) = tf2("keras_edits.predict", package, tfckpt.save(wider, tmp_path / case["path"].name), feeds)
    old = after[..., :classes]
    assert after.shape[-1] == classes + 2
    is_softmax = np.allclose(expected.sum(-1), 1, atol=1e-4)
    assert_agrees(old / old.sum(-1, keepdims=True) if is_softmax else old, expected)


def test_tensorflow_1_goes_on_training_an_edited_model(tf1, need, tmp_path):
    need("h5py")
    before = tf1("keras_edits.write_with_tensorflow_1", tmp_path / "old.h5")
    edited = tfckpt.rename(tfckpt.resize(tmp_path / "old.h5", {"other/kernel": (4, 3)}), {"other": "third"})
    after, layers, steps = tf1("keras_edits.load_with_tensorflow_1", tfckpt.save(edited, tmp_path / "new.h5"))
    assert (layers[-1], after[1].shape, steps) == ("third", (2, 3), 2)
    assert_agrees(after[0], before[0])
    assert_agrees(after[1][:, :2], before[1])
