"""strip, drop, cast and rename on TF2 SavedModels. TensorFlow's two loaders and Keras's judge the results."""

import pickle
import re

import numpy as np
import pytest

import tfckpt
from support import OracleError, assert_agrees, published_models, reference_run

pytestmark = pytest.mark.filterwarnings("ignore:.*become zero in")

SOURCES = ["module", "keras2", "keras3", "keras3_saved"]
VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
BOTH = {"a": np.array([1, 2], np.float32), "b": "a"}


@pytest.fixture(scope="module")
def two_heads(tf2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_heads") / "model"
    tf2("saved_models.write_two_heads", folder)
    return folder


def details(checkpoint):
    return [f"{change.name} {change.detail}" for change in checkpoint.changes]


def assert_outputs(tf2, folder, source, expected, kind="picture", tolerance=1e-5):
    for output in tf2("saved_models.output", folder, source, kind):
        np.testing.assert_allclose(output, expected, atol=tolerance)


@pytest.mark.parametrize("engine", ["tensorflow", "onnx"])
def test_a_keras_3_model_from_tf_saved_model_save_runs(tf2, saved, engine):
    folder, expected = saved("keras3_saved", "picture")
    with tfckpt.restore(folder, engine=engine) as model:
        assert_agrees(model.run("output_0", {"x": tf2("saved_models.data", "picture")}), expected)


@pytest.mark.parametrize(
    ("source", "optimizer"), [("module", "legacy"), ("keras2", "legacy"), ("keras2", "new"), ("keras3_saved", "legacy")]
)
def test_strip(tf2, saved, tmp_path, source, optimizer):
    folder, expected = saved(source, "picture", **({"optimizer": "new"} if optimizer == "new" else {}))
    assert any(tensor.role == "optimizer" for tensor in tfckpt.open(folder).values())
    new = tfckpt.save(tfckpt.strip(folder), tmp_path / "new")
    assert not any("optimizer" in key for key in tfckpt.open(new))
    assert b"Adam" not in (tmp_path / "new/saved_model.pb").read_bytes()
    assert_outputs(tf2, new, source, expected)
    assert tf2("saved_models.attribute", new, "optimizer") is None
    tf2("saved_models.saves_again", new, tmp_path / "again")


def test_strip_cures_the_missing_add_slot(tf2, saved, tmp_path):
    folder, _ = saved("keras2", "picture")
    with pytest.raises(OracleError, match="no attribute 'add_slot'"):
        tf2("saved_models.load_without_keras_2", folder)
    tf2("saved_models.load_without_keras_2", tfckpt.save(tfckpt.strip(folder), tmp_path / "new"))


def test_strip_removes_the_training_signature(tf2, two_heads, tmp_path):
    stripped = tfckpt.strip(two_heads)
    assert {"train signature removed", "train function removed"} <= set(details(stripped))
    new = tfckpt.save(stripped, tmp_path / "new")
    assert tf2("saved_models.signature_names", new) == ["serving_default", "shifted", "twin"]
    assert list(tfckpt.describe(new).signatures) == ["serving_default", "shifted", "twin"]
    outputs = tf2("saved_models.call", new, BOTH)
    assert (outputs["first"].tolist(), outputs["second"]) == ([2, 6], 7)


@pytest.mark.parametrize(
    ("name", "left"), [("shift", ["serving_default", "train", "twin"]), ("table", ["shifted", "train"])]
)
def test_drop_takes_along_what_needs_the_tensor(tf2, two_heads, tmp_path, name, left):
    new = tfckpt.save(tfckpt.drop(two_heads, name), tmp_path / "new")
    assert tf2("saved_models.signature_names", new) == left
    assert tf2("saved_models.attribute", new, name) is None
    np.testing.assert_allclose(tf2("saved_models.call", new, {"a": BOTH["a"]}, "train")["scale"], [1.999, 2.999], 1e-5)
    tf2("saved_models.saves_again", new, tmp_path / "again")


@pytest.mark.parametrize("source", SOURCES)
def test_dropping_what_every_function_needs_is_refused(saved, source):
    with pytest.raises(tfckpt.EditError, match=r"nothing could be called.*--no-graph"):
        tfckpt.drop(saved(source, "picture")[0], "*head/*")


def test_keras_loads_a_model_whose_metrics_were_dropped(tf2, saved, tmp_path):
    folder, expected = saved("keras2", "picture")
    assert_outputs(tf2, tfckpt.save(tfckpt.drop(folder, "keras_api/metrics"), tmp_path / "new"), "keras2", expected)


@pytest.mark.parametrize(("source", "kind"), [("module", "text"), ("keras2", "picture"), ("keras3", "text")])
def test_cast(tf2, saved, tmp_path, source, kind):
    folder, expected = saved(source, kind)
    half = tfckpt.save(tfckpt.cast(folder, "float16"), tmp_path / "half")
    # Adam's slots may vanish in float16, and then their weights keep their dtype too.
    kernels = [tensor for tensor in tfckpt.cast(tfckpt.strip(folder), "float16").values() if len(tensor.shape) > 1]
    assert "float16" in {tensor.tf_dtype for tensor in tfckpt.open(half).values()}
    assert len(kernels) > 1
    assert {tensor.dtype for tensor in kernels} == {np.dtype("float16")}
    assert_outputs(tf2, half, source, expected, kind, 1e-2)
    if kind == "picture":
        tf2("saved_models.saves_again", half, tmp_path / "again")
        back = tfckpt.save(tfckpt.cast(half, "float32"), tmp_path / "back")
        assert_outputs(tf2, back, source, expected, kind, 1e-2)


def test_a_keras_layer_keeps_one_dtype(tf2, saved, tmp_path):
    folder, expected = saved("keras2", "picture")
    edited = tfckpt.cast(folder, "bfloat16", ["head/kernel", "norm/gamma"])
    dtypes = {name: edited[name].tf_dtype for name in ("head/bias", "Adam/head/bias/m", "norm/gamma", "conv/bias")}
    assert list(dtypes.values()) == ["bfloat16", "bfloat16", "float32", "float32"]
    assert any("batch norm" in line for line in details(edited))
    assert_outputs(tf2, tfckpt.save(edited, tmp_path / "new"), "keras2", expected, tolerance=0.05)
    with pytest.raises(tfckpt.EditError, match="Keras layer 'head'"):
        tfckpt.cast(folder, "int8", "head/kernel")


def test_cast_spares_a_table_and_refuses_a_training_step(tf2, two_heads, tmp_path):
    with pytest.raises(tfckpt.EditError, match="Strip the model first"):
        tfckpt.cast(two_heads, "float16")
    new = tfckpt.save(tfckpt.cast(tfckpt.strip(two_heads), "float16"), tmp_path / "new")
    assert tf2("saved_models.attribute", new, "shift").dtype == np.float16
    assert tf2("saved_models.call", new, BOTH)["second"] == 7
    assert_agrees(tf2("saved_models.call", new, {"a": BOTH["a"]}, "shifted")["sum"], np.float32([1.3112, 2.1405]))


def test_signature_keys_that_change_their_order(tf2, two_heads, tmp_path):
    new = tfckpt.save(tfckpt.rename(two_heads, {"a": "z", "first": "third", "twin": "other"}), tmp_path / "new")
    assert tf2("saved_models.signature_names", new) == ["other", "serving_default", "shifted", "train"]
    for signature in ("serving_default", "other"):
        outputs = tf2("saved_models.call", new, {"z": BOTH["a"], "b": "a"}, signature)
        assert {key: value.tolist() for key, value in outputs.items()} == {"third": [2, 6], "second": 7}
    again = tfckpt.save(tfckpt.rename(tfckpt.strip(new), {"z": "a", "b": "A"}), tmp_path / "again")
    assert tf2("saved_models.call", again, {"a": BOTH["a"], "A": "a"})["second"] == 7


@pytest.mark.parametrize(("names", "cause"), [({"a": "b"}, "name of another"), ({"a": "my input"}, "Python argument")])
def test_signature_keys_that_cannot_be(two_heads, names, cause):
    with pytest.raises(tfckpt.EditError, match=cause):
        tfckpt.rename(two_heads, names)


def test_renaming_a_keras_layer(tf2, saved, tmp_path):
    folder, expected = saved("keras2", "picture")
    edited = pickle.loads(pickle.dumps(tfckpt.rename(folder, lambda name: re.sub(r"\bhead\b", "top", name))))
    assert edited["top/kernel"].shape == (64, 10)
    new = tfckpt.save(edited, tmp_path / "new")
    layers, weights = tf2("saved_models.keras_names", new)
    assert (layers[-1], weights[-1]) == ("top", "top/bias:0")
    assert list(tfckpt.describe(new).signatures["serving_default"]["outputs"]) == ["top"]
    assert_outputs(tf2, new, "keras2", expected)


@pytest.mark.parametrize(
    ("source", "pattern", "replacement", "path"),
    [
        ("module", "^head/", "top/", "top/kernel"),
        ("module", "^", "net/", "net/head/kernel"),
        ("keras2", "^layer_with_weights-2/kernel", "top/weights", "top/weights"),
        ("keras3", "^variables/6/", "top/", "top"),
    ],
)
def test_renaming_keys_moves_the_objects(tf2, saved, tmp_path, source, pattern, replacement, path):
    folder, expected = saved(source, "picture")
    new = tfckpt.save(tfckpt.rename(folder, lambda key: re.sub(pattern, replacement, key)), tmp_path / "new")
    kernel = tf2("saved_models.attribute", new, path)
    assert kernel.shape == (64, 10)
    np.testing.assert_array_equal(kernel, tfckpt.open(new)[path + VALUE])
    assert_outputs(tf2, new, source, expected)
    if source == "module":
        tf2("saved_models.saves_again", new, tmp_path / "again")
        assert_outputs(tf2, tfckpt.save(tfckpt.strip(new), tmp_path / "stripped"), source, expected)


@pytest.mark.parametrize("case", published_models("saved_model", has_run=True))
def test_published_models_agree_after_strip(tf2, models, case, tmp_path):
    run, inputs, expected = reference_run(case)
    new = tfckpt.save(tfckpt.strip(case["path"]), tmp_path / "new")
    assert not [tensor.name for tensor in tfckpt.open(new).values() if tensor.role == "optimizer"]
    outputs = tf2("saved_models.call", new, dict(zip(run["inputs"], inputs, strict=True)), run["signature"])
    for key, value in zip(run["outputs"], expected, strict=True):
        assert_agrees(outputs[key], value)
