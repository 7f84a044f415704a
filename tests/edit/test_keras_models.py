"""`strip`, `cast`, `rename` and `drop` of whole Keras models, judged by the Keras that saved them."""

import pickle
import re
import shutil

import numpy as np
import pytest

import tfckpt
from keras_models import contents_of, each_whole_file, keras_1_model, key_of
from support import assert_agrees, assert_same


def saved(checkpoint, path):
    """Writes it, and checks that the file has the roles and own names that the edit promised."""
    path = tfckpt.save(pickle.loads(pickle.dumps(checkpoint)), path)
    promised, written = (
        {t.variable: t for t in one.values() if t.role == "weight"} for one in (checkpoint, tfckpt.open(path))
    )
    assert_same(written, promised)
    assert [t.name for t in tfckpt.open(path).values() if t.role == "optimizer" and t.shape and not t.owner] == []
    return path


def keys_of(checkpoint, *layers):
    return [t.name for t in checkpoint.values() if t.role == "weight" and set(t.variable.split("/")) & set(layers)]


def steps_after_one_more(package, file):
    return 1 if (package, file) == ("keras", "m.h5") else 2  # Keras 3 does not restore an optimizer from .h5


@each_whole_file
def test_a_stripped_model_is_not_compiled(keras_model, tf2, tmp_path, package, file):
    folder, before = keras_model(package, "two_heads")
    after, _, steps = tf2("keras_edits.load", package, saved(tfckpt.strip(folder / file), tmp_path / file))
    assert steps is None
    assert_same(dict(enumerate(after)), dict(enumerate(before)))


@each_whole_file
@pytest.mark.filterwarnings("ignore:.*become zero")
def test_a_cast_model_computes_in_its_own_dtype(keras_model, tf2, tmp_path, package, file):
    folder, (before,) = keras_model(package, "convolution")
    path = saved(tfckpt.cast(folder / file, "float16"), tmp_path / file)
    (after,), _, steps = tf2("keras_edits.load", package, path, train=True)
    assert (after.dtype, steps) == (np.float32, steps_after_one_more(package, file))
    np.testing.assert_allclose(after, before, atol=2e-3)


@pytest.mark.parametrize("file", ["m.keras", "m.h5"])
def test_tf_keras_is_not_given_bfloat16(keras_model, tmp_path, file):
    with pytest.raises(tfckpt.UnsupportedError, match="is bfloat16"):
        tfckpt.save(tfckpt.cast(keras_model("tf_keras", "head")[0] / file, "bfloat16"), tmp_path / file)


@each_whole_file
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ({"other": "it", "it": "other", "x": "rows", "body/first": "entry"}, "rows body square norm other scores it"),
        (lambda name: re.sub("^scores$", "odds", name), "x body square norm it odds other"),
        (lambda name: re.sub("(^|/)other/", r"\1dense/", name), "x body square norm it scores dense"),
        (lambda name: name.replace("body", "dense").replace("square", "fc"), "x dense fc norm it scores other"),
    ],
    ids=["map", "layer", "weights", "everywhere"],
)
def test_a_renamed_model_goes_on_training(keras_model, tf2, tmp_path, package, file, names, expected):
    folder, before = keras_model(package, "two_heads")
    path = saved(tfckpt.rename(folder / file, names), tmp_path / file)
    after, layers, steps = tf2("keras_edits.load", package, path, train=True)
    assert (layers, steps) == (expected.split(), steps_after_one_more(package, file))
    assert_same(dict(enumerate(after)), dict(enumerate(before)))


def test_keys_that_were_renamed_go_back_to_their_places(keras_model, tf2, tmp_path):
    folder, (before,) = keras_model("keras", "head")
    renamed = tfckpt.rename(folder / "m.keras", lambda name: name.replace("dense", "fc").replace("hidden", "inner"))
    assert renamed["inner/kernel"].name == "layers/fc/vars/0"
    (after,), layers, _ = tf2("keras_edits.load", "keras", saved(renamed, tmp_path / "m.keras"))
    assert layers[:2] == ["inner", "it"]
    assert_agrees(after, before)


@pytest.mark.parametrize(("names", "cause"), [({"it": "hidden"}, "Two layers"), ({"it": "a/b"}, "cannot be named")])
def test_a_name_that_keras_would_refuse(keras_model, names, cause):
    with pytest.raises(tfckpt.EditError, match=cause):
        tfckpt.rename(keras_model("keras", "head")[0] / "m.keras", names)


@each_whole_file
@pytest.mark.parametrize(
    ("name", "dropped", "paths"),
    [
        ("head", ["it"], [["hidden"]]),
        ("two_heads", ["it"], [["body", "square", "norm", "other"]]),
        ("two_heads", ["it", "other"], [["body", "square", "norm"]]),
        ("two_heads", ["it", "other", "norm", "square"], [["body"]]),
        ("two_heads", ["norm", "square"], [["body", "it", "scores"], ["body", "other"]]),
        ("two_heads", ["first"], [["body/second", "square", "norm", *end] for end in (["it", "scores"], ["other"])]),
        ("nested", ["head"], [["it", "body", "top/flat", "top/narrow"]]),
    ],
)
def test_a_dropped_layer_leaves_the_model(keras_model, tf2, tmp_path, package, file, name, dropped, paths):
    source = tfckpt.open(keras_model(package, name)[0] / file)
    path = saved(tfckpt.drop(source, keys_of(source, *dropped)), tmp_path / file)
    keeps_outputs = len(paths) == 2
    after, _, steps = tf2("keras_edits.load", package, path, train=keeps_outputs)
    assert steps == (steps_after_one_more(package, file) if keeps_outputs else None)
    for output, expected in zip(after, tf2("keras_edits.through_layers", package, source.path, paths), strict=True):
        assert_agrees(output, expected)


@each_whole_file
def test_a_layer_does_without_an_optional_weight(keras_model, tf2, tmp_path, package, file):
    source = tfckpt.open(keras_model(package, "convolution")[0] / file)
    neutral = {key_of(source, "it/bias"): np.zeros(10, "f"), key_of(source, "norm/gamma"): np.ones(10, "f")}
    (expected,), _, _ = tf2(
        "keras_edits.load", package, tfckpt.save(tfckpt.assign(source, neutral), tmp_path / "a" / file)
    )
    path = saved(tfckpt.drop(source, list(neutral)), tmp_path / file)
    (after,), _, steps = tf2("keras_edits.load", package, path, train=True)
    assert steps == steps_after_one_more(package, file)
    assert_agrees(after, expected)


@each_whole_file
def test_edits_compose(keras_model, tf2, tmp_path, package, file):
    source = tfckpt.open(keras_model(package, "two_heads")[0] / file)
    edited = tfckpt.rename(source, {"other": "kept", "square": "gone"})
    edited = tfckpt.rename(tfckpt.drop(edited, keys_of(edited, "gone", "it")), {"kept": "last"})
    (after,), layers, _ = tf2("keras_edits.load", package, saved(tfckpt.strip(edited), tmp_path / file))
    assert layers == ["x", "body", "norm", "last"]
    assert_agrees(after, tf2("keras_edits.through_layers", package, source.path, [["body", "norm", "other"]])[0])


@pytest.mark.parametrize(
    ("name", "layer", "cause"),
    [("head", "hidden", "goes on to 'it'"), ("branches", "norm", "in another order"), ("convolution", "it", "goes on")],
)
def test_what_cannot_be_taken_out_is_still_saved_as_tensors(keras_model, tmp_path, name, layer, cause):
    source = tfckpt.open(keras_model("keras", name)[0] / "m.keras")
    edited = tfckpt.drop(source, keys_of(source, layer))
    assert any(change.kind == "note" and cause in change.detail for change in edited.changes)
    with pytest.raises(tfckpt.UnsupportedError, match=cause):
        tfckpt.save(edited, tmp_path / "m.keras")
    assert list(tfckpt.open(tfckpt.save(edited, tmp_path / "m.safetensors"))) == list(edited)


@each_whole_file
def test_a_weight_is_found_by_its_layers_name(keras_model, package, file):
    nested, recurrent = (tfckpt.open(keras_model(package, name)[0] / file) for name in ("nested", "lstm"))
    assert (nested["narrow/kernel"].shape, recurrent["it/recurrent_kernel"].shape) == ((6, 4), (10, 40))
    assert sorted(tensor.shape for tensor in nested.select("narrow")) == [(4,), (6, 4)]


def test_a_config_that_cannot_be_read_is_carried_over_by_strip(keras_model, need, tmp_path):
    path = shutil.copyfile(keras_model("tf_keras", "head")[0] / "m.h5", tmp_path / "odd.h5")
    with need("h5py").File(path, "a") as root:
        root.attrs["model_config"] = "{}"
    with need("h5py").File(tfckpt.save(tfckpt.strip(path), tmp_path / "small.h5")) as root:
        assert (root.attrs["model_config"], list(root)) == ("{}", ["model_weights"])


def test_a_subclassed_model_takes_a_new_order_but_no_new_shape(tf2, need, tmp_path):
    need("h5py")
    tf2("keras_state.write", "keras", "subclassed", "Adam", {}, tmp_path, ["m.keras"])
    source = tfckpt.open(tmp_path / "m.keras")
    kernel = key_of(source, "head/kernel")
    tfckpt.save(tfckpt.resize(source, {kernel: (4, 3)}, take=[2, 1, 0]), tmp_path / "turned.keras")
    wider = tfckpt.resize(tfckpt.strip(source), {kernel: (4, 5)})
    with pytest.raises(tfckpt.UnsupportedError, match=r"Python code.*\.weights\.h5"):
        tfckpt.save(wider, tmp_path / "wider.keras")
    assert tfckpt.open(tfckpt.save(wider, tmp_path / "wider.weights.h5"))[key_of(source, "head/bias")].shape == (5,)


def test_a_layer_of_keras_1_is_renamed_with_its_weights(need, tmp_path):
    need("h5py")
    path = keras_1_model("tensorflow")[0]
    layer = next(layer for layer in contents_of(path).network.model.children if "kernel" in layer.weights)
    renamed = tfckpt.rename(path, lambda name: re.sub(rf"{layer.name}(?!\d)", "scores", name))
    written = tfckpt.open(tfckpt.save(renamed, tmp_path / "m.h5"))
    assert_same({"kernel": written["scores/kernel"]}, {"kernel": tfckpt.open(path)[layer.weights["kernel"]]})


def test_the_authors_own_datasets_stay_as_they_are(keras_model, need, tmp_path):
    old = shutil.copyfile(keras_model("tf_keras", "head")[0] / "m.h5", tmp_path / "old.h5")
    own = {
        "meta/blob": np.void(b"\x80\0\1"),
        "meta/coded": np.bytes_(b"a\0b"),
        "meta/table": np.array([(1, 0.5)], "i4,f4"),
        "classes": np.array([b"cat", b"dog"]),
        "meta/mean": np.float32([0.1234567]),
    }
    with need("h5py").File(old, "a") as file:
        file.update(own)
    assert {tfckpt.open(old)[key].role for key in own} == {"other"}
    new = tfckpt.save(tfckpt.cast(tfckpt.strip(old), "float16", ["model_weights"]), tmp_path / "new.h5")
    with need("h5py").File(new) as file:
        assert {key: (file[key].dtype, file[key][()].tobytes()) for key in own} == {
            key: (array.dtype, array.tobytes()) for key, array in own.items()
        }
