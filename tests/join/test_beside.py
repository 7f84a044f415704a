"""Weights are joined with the Keras config that lies beside them, if it fits exactly."""

import json
import pickle
import shutil
import zipfile

import numpy as np
import pytest
from join.joining import answer
from readers.tfjs.every_way import assert_all_agree, in_keras, in_onnx, in_torch

import tfckpt
from keras_models import disagreements, keras_1_model, run_export
from support import WILD, assert_agrees, cli, published_models, reference_run

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def chain(parts, tmp_path):
    """m.json and a.h5 of Keras 2 in `tmp_path`."""
    case = parts("chain-2")
    case.path, case.config = case.publish("a.h5", tmp_path), json.loads((tmp_path / "m.json").read_text())
    return case


def layers_of(config):
    return config["config"]["layers"]


@pytest.mark.parametrize("case", published_models("keras_json_weights", among=WILD))
def test_a_published_model_runs_and_exports_with_no_flags(wild, keras_on_torch, tmp_path, case):
    _, inputs, expected = reference_run(case)
    (config,) = (file for file in case["folder"].glob("*.json") if file.name != "run.json")
    for name in (case["path"], config, case["folder"]):
        assert_agrees(answer(name, *inputs), *expected)
    assert_all_agree(in_onnx(case["path"], inputs, tmp_path), expected)
    assert_all_agree(in_torch(config, inputs, tmp_path)[0], expected)
    assert_all_agree(in_keras(keras_on_torch, case["folder"], inputs, tmp_path)["answers"], expected)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        *[("frozen-1.15", "a.h5"), ("frozen-1.15", "ckpt"), ("thawed-1.15", "a.h5")],
        *[("shared-1.15", "a.h5"), ("shared-1.15", "ckpt"), ("shared-3", "b.weights.h5")],
        *[("chain-2", "b.weights.h5"), ("twins-2", "a.h5"), ("twins-2", "training"), ("attention-2", "a.h5")],
        *[("convolutions-3", "s.weights.json"), ("attention-3", "b.weights.h5"), ("recurrent-3", "b.weights.h5")],
    ],
)
def test_either_file_or_the_folder_names_the_model(parts, tmp_path, name, file):
    case = parts(name)
    weights = case.publish(file, tmp_path)
    assert_agrees(answer(weights, case.x), case.y)
    assert list(tfckpt.open(tmp_path / "m.json")) == list(tfckpt.open(case.weights / file))
    assert tfckpt.describe(tmp_path).graph == str(tmp_path / "m.json")


@pytest.mark.parametrize(
    "encode",
    [
        lambda config: json.dumps(json.dumps(config)).encode(),
        lambda config: json.dumps(config, indent=4, sort_keys=True).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda config: json.dumps(config).encode("utf-16"),
        lambda config: json.dumps({"config": config["config"], "class_name": config["class_name"]}).encode(),
        lambda config: json.dumps(config["config"]).encode(),
    ],
    ids=["dumped twice", "pretty, with a BOM", "UTF-16", "no version", "get_config"],
)
def test_a_config_as_people_save_it(chain, tmp_path, encode):
    (tmp_path / "m.json").write_bytes(encode(chain.config))
    for source in (chain.path, tmp_path / "m.json", tfckpt.open(chain.weights / "ckpt", graph=tmp_path / "m.json")):
        assert_agrees(answer(source, chain.x), chain.y)


def test_the_release_of_keras_3_is_told_by_the_form_of_its_config(tf2, oldest_keras, tmp_path):
    """From 3.16, a recurrent layer does not hand its mask on."""
    for keras in (tf2, oldest_keras):
        for name in ("masked", "masked_graph"):
            x, y = keras("keras_parts.write", "keras", name, tmp_path, ["m.weights.h5"], ["m.json"])
            assert_agrees(answer(tmp_path, x), y)


def test_a_missing_version_is_not_guessed_where_the_numbers_depend_on_it(tmp_path):
    """A Softmax layer obeys a mask from TensorFlow 2.4."""
    layers = [
        {"class_name": "Masking", "config": {"name": "masking", "mask_value": 0.0, "batch_input_shape": [None, 2, 4]}},
        {"class_name": "Softmax", "config": {"name": "softmax", "axis": -1}},
        {"class_name": "Dense", "config": {"name": "head", "units": 3}},
    ]
    config = {"class_name": "Sequential", "config": {"layers": layers}}
    weights = tfckpt.save({"head/kernel": np.ones((4, 3), "f"), "head/bias": np.ones(3, "f")}, tmp_path / "w.npz")
    (tmp_path / "m.json").write_text(json.dumps(config))
    with pytest.raises(tfckpt.EditError, match=r"does not say which Keras wrote it.*keras_version"):
        tfckpt.open(weights, graph=tmp_path / "m.json")
    (tmp_path / "m.json").write_text(json.dumps({**config, "keras_version": "2.2.4"}))
    assert_agrees(
        answer(tfckpt.open(weights, graph=tmp_path / "m.json"), np.ones((1, 2, 4), "f")), np.full((1, 2, 3), 2)
    )


@pytest.mark.parametrize("backend", ["tensorflow", "theano"])
def test_weights_of_keras_1_tell_their_backend_by_their_names(need, tmp_path, backend):
    whole, feeds, expected = keras_1_model(backend)
    with need("h5py").File(whole) as old, need("h5py").File(tmp_path / "weights.h5", "w") as new:
        (tmp_path / "model.json").write_text(json.dumps(str(np.asarray(old.attrs["model_config"]).astype(str))))
        new.attrs["layer_names"] = old["model_weights"].attrs["layer_names"]
        for name, group in old["model_weights"].items():
            old.copy(group, new, name)
    assert (
        disagreements(range(len(expected)), run_export(tmp_path / "model.json", "onnx", feeds, tmp_path), expected)
        == []
    )


def test_other_json_files_are_passed_over(chain, tmp_path):
    others = {
        "classes.json": '["cat", "dog"]',
        "config.json": '{"architectures": ["BertModel"], "num_hidden_layers": 2}',
        "tokenizer.json": '{"class_name": "Tokenizer", "config": {"num_words": 5}}',
        "model.json": '{"class_name": "Sequential", "config": {"layers": [{"class_name": "Dense"',
        "odd.json": '{"class_name": "Sequential", "config": {"layers": [5]}}',
        "empty.json": "",
        "copy.json": json.dumps(chain.config, indent=1),
    }
    for name, text in others.items():
        (tmp_path / name).write_text(text)
    np.savez(tmp_path / "data.npz", x=chain.x)
    assert_agrees(answer(tmp_path, chain.x), chain.y)
    assert_agrees(answer(shutil.make_archive(tmp_path.with_name("download"), "zip", tmp_path), chain.x), chain.y)


def test_two_configs_that_both_fit_are_refused_unless_each_has_its_own_weights(chain, tmp_path):
    (tmp_path / "m.json").rename(tmp_path / "a.json")
    layers_of(chain.config)[1]["config"]["activation"] = "linear"
    (tmp_path / "b.json").write_text(json.dumps(chain.config))
    with pytest.raises(tfckpt.NotFoundError, match=r"'a.json', 'b.json' all fit it, but differ.*--graph"):
        tfckpt.describe(chain.path)
    shutil.copy(chain.path, tmp_path / "b.h5")
    assert tfckpt.describe(chain.path).graph == str(tmp_path / "a.json")
    assert tfckpt.open(tmp_path / "b.json").path == str(tmp_path / "b.h5")
    shutil.copy(chain.path, tmp_path / "best.h5")
    with pytest.raises(tfckpt.NotFoundError, match=r"fits 'b.h5', 'best.h5'. Name the weights"):
        tfckpt.open(tmp_path / "b.json")


@pytest.mark.parametrize("file", ["a.h5", "b.weights.h5", "ckpt"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda layers: layers[-1]["config"].update(units=7), r"'head' needs a kernel of the shape \[4, 7\]"),
        (lambda layers: layers[0]["config"].update(batch_input_shape=[None, 9]), r"shape \[9, 4\]"),
        (lambda layers: layers[-1]["config"].update(use_bias=False), "should have 1 weights|has no layer for"),
        (lambda layers: layers.pop(), "no layer|layers in"),
        (lambda layers: layers.pop(-2), "dropout|layers in"),
    ],
    ids=["units", "input", "bias", "head", "dropout"],
)
def test_a_config_that_nearly_fits_is_not_used_and_the_error_says_why(parts, tmp_path, file, change, cause):
    weights = parts("chain-2").publish(file, tmp_path)
    config = json.loads((tmp_path / "m.json").read_text())
    change(layers_of(config))
    (tmp_path / "m.json").write_text(json.dumps(config))
    assert tfckpt.load(weights)
    assert "m.json lies beside it" in tfckpt.cast(weights, "float16").changes[0].detail
    for name in (weights, tmp_path / "m.json"):
        with pytest.raises(tfckpt.NotFoundError, match=rf"(?s)m\.json.*because.*({cause})"):
            tfckpt.export(name, tmp_path / "new.keras")


@pytest.mark.parametrize("file", ["a.h5", "ckpt"])
def test_twins_whose_numbers_and_order_disagree_are_not_joined(parts, tmp_path, file):
    with pytest.raises(tfckpt.NotFoundError, match="numbered in another order"):
        tfckpt.describe(parts("swapped-2").publish(file, tmp_path))


def test_an_unzipped_model_needs_no_metadata(parts, tmp_path):
    for name in ("attention-3", "chain-2"):
        case = parts(name)
        zipfile.ZipFile(case.graphs / "whole.keras").extractall(tmp_path / name)
        (tmp_path / name / "metadata.json").unlink()
        assert_agrees(answer(tmp_path / name, case.x), answer(case.graphs / "whole.keras", case.x))


def test_the_config_is_an_input(chain, tmp_path):
    config = tmp_path / "m.json"
    before = config.read_bytes()
    for source in (chain.path, dict(tfckpt.open(chain.path))):
        with pytest.raises(tfckpt.ExistsError):
            tfckpt.save(source, config, "npz", overwrite=True)
    with pytest.raises(tfckpt.ExistsError):
        tfckpt.match(chain.path, chain.weights / "ckpt", save_map=config, overwrite=True)
    assert config.read_bytes() == before


def test_weights_stay_a_file_of_weights_until_the_config_changes(chain, tmp_path):
    half = tfckpt.save(tfckpt.cast(chain.path, "float16"), tmp_path / "out" / "half.h5")
    assert list(tfckpt.open(half)) == list(tfckpt.open(chain.path))
    np.testing.assert_allclose(chain.loaded(half, tmp_path / "m.json"), chain.y, atol=1e-2)
    wider = tfckpt.resize(pickle.loads(pickle.dumps(tfckpt.open(tmp_path / "m.json"))), {"head/bias": [5]})
    assert_agrees(chain.loaded(tfckpt.save(wider, tmp_path / "out" / "wide.h5")), np.pad(chain.y, [(0, 0), (0, 2)]))


def test_a_name_that_means_another_layer_in_each_file_is_refused(chain, tmp_path):
    for number, layer in enumerate(layers_of(chain.config)[1:4], 1):
        layer["config"]["name"] = f"dense_{number}"
    (tmp_path / "m.json").write_text(json.dumps(chain.config))
    with pytest.raises(tfckpt.Error, match=r"dense_1/dense_1/bias:0.*dense/dense/bias:0"):
        tfckpt.resize(chain.path, {"dense_1/bias": [6]})
    with pytest.raises(tfckpt.UsageError, match="in the weights, but 'dense/dense/bias:0' in the graph"):
        tfckpt.drop(chain.path, ["dense_1/bias"])
    assert tfckpt.resize(chain.path, {"dense_3/bias": [6]})["dense_2/dense_2/bias:0"].shape == (6,)


def test_listing_reads_no_config_and_a_graph_costs_few_requests(chain, web):
    shutil.copy(chain.path, web.root / "net.h5")
    (web.root / "net.json").write_text(json.dumps(chain.config))
    cli("ls", f"{web.url}/net.h5", "--stats")
    tfckpt.load(f"{web.url}/net.h5")
    assert not web.log.gets(".json")
    web.log.clear()
    assert_agrees(answer(tfckpt.open(f"{web.url}/net.json"), chain.x), chain.y)
    assert len(web.log) <= 24
    web.log.clear()
    tfckpt.describe(f"{web.url}/net.h5")
    assert len(web.log) <= 16
