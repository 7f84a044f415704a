"""Models that are hard to bring to Keras 3 load there without any code, on each backend and in 3.4."""

import json
import warnings
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE, SHARED, assert_agrees, missing
from tfckpt._readers.keras.entries import dicts_in

BY_CONFIG = [
    "sentences",
    "sentences_of_any_length",
    "attending_decoder",
    "two_inputs_at_each_step",
    "layers_named_like_operations",
    "shared_in_a_loop",
    "with_added_loss",
]
WITH_OWN_CODE = ["own_layers", "own_arguments", "makes_a_mask", "takes_a_mask"]
ORACLES = ["tf2", "keras_on_torch", "keras_on_jax", "oldest_keras"]


def export(source, path, **options):
    with warnings.catch_warnings(record=True, action="always") as notes:
        exported = tfckpt.export(source, path, **options)
    config = json.loads(zipfile.ZipFile(path).read("config.json"))
    layers = {entry["config"].get("name"): entry for entry in config["config"]["layers"]}
    said = "\n".join(str(note.message) for note in notes)
    return SimpleNamespace(path=path, exported=exported, kind=config["class_name"], layers=layers, notes=said)


@pytest.fixture(scope="module")
def model(tf2, tmp_path_factory):
    """`model(name)` is that model of oracle/keras_unusual.py, exported. One with its own code is a SavedModel."""
    made = {}

    def write(name, ending=None):
        ending = ("" if name in WITH_OWN_CODE else ".h5") if ending is None else ending
        if (name, ending) not in made:
            old = tmp_path_factory.mktemp(name) / f"old{ending}"
            feeds, expected = tf2("keras_unusual.write", name, old)
            made[name, ending] = new = export(old, old.parent / "new.keras")
            new.old, new.feeds, new.expected = old, feeds, expected
        return made[name, ending]

    return write


def assert_runs(oracle, path, feeds, expected):
    result = oracle("keras_upgraded.predict_and_train", path, feeds)
    for ours, theirs in zip(result["outputs"], expected, strict=True):
        assert_agrees(ours, theirs)
    assert result["changed"] > 0
    return result


@pytest.mark.parametrize("name", [*BY_CONFIG, *WITH_OWN_CODE])
@pytest.mark.parametrize("oracle", ORACLES)
def test_it_loads_agrees_and_trains(oracle, name, model, request):
    new = model(name)
    assert "needs Keras" not in new.notes and "custom_objects" not in new.notes
    result = assert_runs(request.getfixturevalue(oracle), new.path, new.feeds, new.expected)
    assert result["frozen"] == (4 if name == "own_layers" else 0)


@pytest.mark.parametrize("name", ["shared_in_a_loop", "layers_named_like_operations", "with_added_loss"])
def test_tfckpt_reads_its_own_file(name, model, need):
    need("onnxruntime")
    new = model(name)
    feeds = new.feeds if isinstance(new.feeds, list) else [new.feeds]
    with tfckpt.restore(new.path, engine="onnx") as restored:
        names = [end.name for end in new.exported.inputs]
        outputs = restored.run([new.exported.outputs[0].name], dict(zip(names, feeds, strict=True)))
    assert_agrees(outputs[0], new.expected[0])


def test_layers_keep_names_that_keras_could_give_an_operation(model):
    layers = model("layers_named_like_operations").layers
    assert (layers["reshape"]["class_name"], layers["mean"]["class_name"]) == ("Reshape", "Dense")


def test_an_input_that_only_a_loss_read_is_still_read(model):
    """Keras 3.10 to 3.12 refuse any other."""
    new = model("with_added_loss")
    read = {item["keras_history"][0] for item in dicts_in(list(new.layers.values())) if "keras_history" in item}
    assert read == {"input_1", "input_2"}
    assert "`add_loss`" in new.notes


def test_only_the_authors_layers_become_models_of_their_ops(model):
    new = model("own_layers")
    kinds = {name: entry["class_name"] for name, entry in new.layers.items()}
    assert new.kind == "Sequential"
    assert [kinds[name] for name in ("cut", "block", "block_1", "flatten", "head")] == [
        *["Functional"] * 3,
        "Flatten",
        "Dense",
    ]
    for name, rate, trains in (("block", 0.25, True), ("block_1", 0.5, False)):
        within = {entry["class_name"]: entry["config"] for entry in new.layers[name]["config"]["layers"]}
        assert within["Dropout"]["rate"] == pytest.approx(rate)
        assert within["Dense"]["trainable"] == within["LayerNormalization"]["trainable"] == trains


@pytest.mark.parametrize("name", ["makes_a_mask", "takes_a_mask"])
def test_a_mask_in_the_authors_layer_sends_the_model_by_its_graph(name, model):
    assert "rebuilt from its graph" in model(name).notes and "takes or makes a mask" in model(name).notes


def test_the_graph_keeps_the_order_of_the_keras_model(model):
    exported = model("takes_a_mask").exported
    assert [end.name for end in (*exported.inputs, *exported.outputs)] == ["words", "other", "z", "a"]


@pytest.mark.parametrize("name", ["own_layers", "takes_a_mask"])
def test_the_check_compares_with_the_saved_graph(name, model, tf2, tmp_path):
    check = tf2("keras_upgraded.checked", model(name).old, tmp_path / "new.keras")
    assert (check["ok"], check["compared_with"]) == (True, "TensorFlow")


def test_a_checkpoint_goes_by_its_graph(tf2, tmp_path):
    check = tf2("keras_upgraded.checked", EXAMPLE, tmp_path / "new.keras")
    assert (check["ok"], check["compared_with"]) == (True, "TensorFlow")


def test_a_part_of_a_keras_model_goes_by_its_graph(model, tmp_path):
    part = export(model("layers_named_like_operations").old, tmp_path / "part.keras", outputs="reshape")
    assert [(end.name, end.shape) for end in part.exported.outputs] == [("reshape", (None, 2, 2))]
    assert "mean" not in part.layers


@pytest.mark.parametrize("ending", [".h5", ".keras"])
def test_feature_columns_become_layers(ending, model, tf2):
    new = model("feature_columns", ending)
    assert_runs(tf2, new.path, new.feeds, new.expected)
    assert "only on the TensorFlow backend" in new.notes
    assert new.layers["word_embedding"]["config"]["trainable"] is False


def test_a_published_model_with_feature_columns(tf2, tmp_path):
    folder = SHARED / "wild" / "heart-failure-sm"
    if not folder.is_dir():
        missing("the wild models are not at ../shared/wild")
    with np.load(folder / "run.npz") as run:
        feeds = {name: run[f"in{n}"] for n, name in enumerate(json.loads((folder / "run.json").read_text())["inputs"])}
        feeds = {name: x.astype(str).astype(object) if x.dtype.kind in "SU" else x for name, x in feeds.items()}
        assert_runs(tf2, export(folder, tmp_path / "new.keras").path, feeds, [run["out0"]])


def test_what_keras_3_has_itself_needs_no_custom_objects(tf2, tmp_path):
    feeds, expected = tf2("keras_unusual.without_records", tmp_path / "old.keras")
    assert_runs(tf2, export(tmp_path / "old.keras", tmp_path / "new.keras").path, feeds, expected)


def test_a_hub_layer_without_its_graph_is_refused(tf2, tmp_path):
    tf2("keras_unusual.write", "from_the_hub", tmp_path / "old.h5")
    with pytest.raises(tfckpt.UnsupportedError, match=r"Hub's KerasLayer, which does not work in Keras 3.*SavedModel"):
        tfckpt.export(tmp_path / "old.h5", tmp_path / "new.keras")
    assert not (tmp_path / "new.keras").exists()
