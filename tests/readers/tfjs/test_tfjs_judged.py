"""Models that TensorFlow.js itself has written and run."""

import json
import math

import pytest
from readers.tfjs.every_way import assert_all_agree, in_keras, in_torch, run
from readers.tfjs.graph_models import GRAPHS

import tfckpt

pytestmark = pytest.mark.filterwarnings("ignore")

LAYERS = ("core", "pictures", "recurrent", "masks", "nested", "trained")


@pytest.mark.parametrize("name", [*LAYERS, *GRAPHS])
def test_run_agrees(judged, name):
    model = judged[name]
    assert_all_agree(run(model.path, model.inputs), model.outputs)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_model_that_tensorflow_js_saved_again_agrees(judged, name):
    model = judged[name]
    assert_all_agree(run(model.path.parent / "again", model.inputs), model.outputs)


@pytest.mark.parametrize("name", LAYERS)
def test_keras_agrees_and_has_the_same_layers(judged, keras_on_torch, tmp_path, name):
    model = judged[name]
    found = in_keras(keras_on_torch, model.path, model.inputs, tmp_path)
    assert_all_agree(found["answers"], model.outputs)
    layers = json.loads(model.path.read_text())["modelTopology"]["config"]["layers"]
    dense = {layer["config"]["name"] for layer in layers if layer["class_name"] == "Dense"}
    assert dense == {name for name, kind in found["layers"].items() if kind == "Dense"}


def test_every_weight_of_the_fused_ops_trains(judged, keras_on_torch, tmp_path):
    model = judged["fused"]
    count = sum(math.prod(tensor.shape) for tensor in tfckpt.open(model.path).values())
    answers, trainable = in_torch(model.path, model.inputs, tmp_path)
    found = in_keras(keras_on_torch, model.path, model.inputs, tmp_path)
    assert_all_agree(answers, model.outputs)
    assert_all_agree(found["answers"], model.outputs)
    assert trainable == sum(map(math.prod, found["trainable"].values())) == count


def test_a_frozen_layer_stays_frozen(judged, tmp_path):
    model = judged["nested"]
    answers, trainable = in_torch(model.path, model.inputs, tmp_path)
    assert_all_agree(answers, model.outputs)
    assert trainable == 2 * (4 * 4 + 4) + 2 * 4  # two Dense layers and a batch norm, but not the head


@pytest.mark.parametrize("name", ["fused", "control", "numbered_table", "nested"])
def test_a_saved_model_agrees(judged, tf2, tmp_path, name):
    model = judged[name]
    exported = tfckpt.export(model.path, tmp_path / "saved", to="saved_model")
    feeds = dict(zip([end.name for end in exported.inputs], model.inputs, strict=True))
    answers = tf2("saved_models.call", exported.path, feeds)
    assert_all_agree([answers[end.name] for end in exported.outputs], model.outputs)


def test_the_optimizers_state_is_told_from_the_weights(judged):
    tensors = tfckpt.open(judged["trained"].path).values()
    weights = {tensor.name for tensor in tensors if tensor.role == "weight"}
    assert len(weights) == 4
    assert {tensor.name for tensor in tensors if tensor.role == "optimizer"} == {
        "iter",
        *(f"{name}/{slot}" for name in weights for slot in "mv"),
    }


@pytest.mark.parametrize("ending", [".onnx", ".keras"])
def test_a_mask_that_only_tensorflow_js_hands_on_is_refused(judged, tmp_path, ending):
    with pytest.raises(tfckpt.UnsupportedError, match="may be given the mask of another layer's input"):
        tfckpt.export(judged["strayMask"].path, tmp_path / f"model{ending}")
