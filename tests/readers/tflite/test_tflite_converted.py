"""What the real converter writes, with LiteRT as the judge."""

from collections import Counter

import numpy as np
import pytest

import tfckpt
from exported import torch_model
from keras_models import FAMILY_NAMES
from lite_files import assert_all_agree, by_onnx, by_run, by_saved_model, by_torch, interpreter_for, litert
from thinning import in_turn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def in_order(path, feeds):
    return [feeds[int(detail["name"].removeprefix("in"))] for detail in interpreter_for(path).get_input_details()]


#: The converter fails on Keras 3's dilated convolutions with the channels first.
FAMILIES = [*in_turn([name for name in FAMILY_NAMES if name != "convolution"], [2, 3]), ("convolution", 2)]


@pytest.mark.parametrize(("family", "release"), FAMILIES)
def test_the_keras_layers_agree(family, release, tf2, tmp_path):
    """LiteRT has no Flex operators, so Keras judges the layers that need them."""
    feeds, with_flex = tf2("lite_models.layer_cases", family, release, tmp_path)
    for mode in ("float32", "int8"):
        path = tmp_path / f"{mode}.tflite"
        inputs = in_order(path, feeds)
        assert_all_agree(by_run(path, inputs), litert(path, inputs, plain=True), quantized=mode == "int8")
    if with_flex:
        (ends,) = tfckpt.open(path := tmp_path / "flex.tflite")._contents.network.signatures.values()
        with tfckpt.restore(path, engine="onnx") as model:
            outputs = model.run([list(ends.outputs)[n] for n in with_flex], {x: feeds[int(x[2:])] for x in ends.inputs})
        assert_all_agree(outputs, list(with_flex.values()))


@pytest.mark.parametrize(
    ("release", "modes"), [(2, ["float32", "float16", "int8_ends"]), (3, ["float32", "dynamic", "int8"])]
)
def test_a_network_comes_back_as_its_layers(release, modes, tf2, tmp_path):
    (x,) = tf2("lite_models.small_network", release, tmp_path, modes)
    for mode in modes:
        path, fed = tmp_path / f"{mode}.tflite", np.int8(x * 40) if mode == "int8_ends" else x
        (tmp_path / mode).mkdir()
        for way in (by_onnx, by_torch):
            assert_all_agree(
                way(path, [fed], tmp_path / mode), litert(path, [fed], plain=True), quantized=mode != "float32"
            )
    folder = tmp_path / "float32" / "torch"
    layers = dict(torch_model(folder).named_modules())
    kinds = Counter(type(layer).__name__ for layer in layers.values() if list(layer.parameters(recurse=False)))
    assert kinds == {"Conv2d": 1, "Conv1d": 1, "Linear": 5, "LayerNorm": 1}
    assert {"stem", "wide", "norm", "head"} <= layers.keys() and layers["wide"].dilation == (2,)
    assert "scaled_dot_product_attention" in (folder / "model.py").read_text()


def test_several_signatures_and_a_table(tf2, tmp_path):
    path = tf2("lite_models.two_signatures", tmp_path)
    assert [tensor.shape for tensor in tfckpt.open(path).values() if tensor.size == 1200] == [(30, 40)]
    feeds = {
        "encode": {"x": np.float32(np.random.default_rng(0).normal(size=(2, 40))), "scale": np.array(3, np.float32)},
        "look_up": {"words": np.array([b"b", b"?", b"a"], object)},
    }
    for signature, fed in feeds.items():
        expected = interpreter_for(path).get_signature_runner(signature)(**fed)
        with tfckpt.restore(path, engine="onnx") as model:
            outputs = model.run(feeds=fed, signature=signature)
        assert_all_agree([np.asarray(outputs[key]) for key in expected], list(expected.values()))
    outputs = by_saved_model(path, list(fed.values()), tmp_path / "saved", tf2, signature=signature)
    assert_all_agree(outputs, list(expected.values()))


def test_scores_that_a_mask_has_left_few_steps_are_still_rounded(tf2, tmp_path):
    x, path = tf2("lite_models.masked_attention", tmp_path), tmp_path / "int8.tflite"
    expected = litert(path, [x], plain=True)
    assert_all_agree(by_torch(path, [x], tmp_path), expected, quantized=True)
    new = tfckpt.export(path, tmp_path / "new.keras").path
    assert_all_agree(tf2("keras_upgraded.use", new, [x], train=False)["outputs"], expected, quantized=True)
