"""The published TFLite models. LiteRT is the judge of those that have no reference run."""

from pathlib import Path

import numpy as np
import pytest

import tfckpt
from lite_files import (
    LiteFile,
    assert_all_agree,
    by_keras,
    by_onnx,
    by_run,
    by_saved_model,
    by_torch,
    interpreter_for,
    litert,
)
from support import WILD, cli, published_models, reference_run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("case", published_models("tflite", among=WILD))
def test_it_is_listed_and_drawn(case, wild, tmp_path):
    checkpoint = tfckpt.open(case["path"])
    weights = [tensor for tensor in checkpoint.values() if tensor.role == "weight"]
    assert checkpoint.format == "tflite" and tfckpt.verify(checkpoint).ok
    assert sum(tensor.size for tensor in weights) > 0.9 * sum(tensor.size for tensor in checkpoint.values())
    assert all(np.isfinite(tensor).all() for tensor in weights)
    page = Path(tfckpt.view(checkpoint, tmp_path / "page.html")).read_text()
    assert "TFLite" in page and tfckpt.describe(checkpoint).outputs[0].name in page


@pytest.mark.parametrize("case", published_models("tflite", has_run=True, among=WILD))
def test_it_agrees_with_its_reference_run(case, wild, keras_on_torch, tmp_path):
    (run, inputs, expected), path = reference_run(case), case["path"]
    for outputs in (
        by_run(path, inputs),
        by_onnx(path, inputs, tmp_path),
        by_torch(path, inputs, tmp_path),
        by_keras(path, inputs, tmp_path, keras_on_torch),
    ):
        assert_all_agree(outputs, expected, quantized=run.get("quantized", False))
    if "sparse" not in case["name"]:  # ONNX gets those weights whole
        assert (tmp_path / "model.onnx").stat().st_size < 1.05 * path.stat().st_size + 4000


@pytest.mark.parametrize("name", ["mlperf-kws-tflite", "dtln-quant-tflite", "intent-tflite"])
def test_tensorflow_runs_it_as_a_saved_model(name, wild, tf2, tmp_path):
    (run, inputs, expected), (path,) = reference_run({"folder": wild / name}), (wild / name).glob("*.tflite")
    assert_all_agree(by_saved_model(path, inputs, tmp_path, tf2), expected, quantized=run.get("quantized", False))


@pytest.mark.parametrize("name", ["mlperf-kws-tflite", "hello-mnist-tflite", "ssd-mobilenet-tflite"])
def test_the_weights_are_litert_s(name, wild):
    (path,) = (wild / name).glob("*.tflite")
    loaded, interpreter = tfckpt.load(path), interpreter_for(path)
    details = [detail for detail in interpreter.get_tensor_details() if detail["name"] in loaded]
    assert len(details) == len(loaded)
    for detail in details:
        stored, (scales, zeros, axis, *_) = (
            interpreter.get_tensor(detail["index"]),
            detail["quantization_parameters"].values(),
        )
        shape = [-1 if own == axis else 1 for own in range(stored.ndim)]
        real = (stored - zeros.reshape(shape)) * scales.reshape(shape) if len(scales) else stored
        np.testing.assert_allclose(loaded[detail["name"]], real, rtol=1e-6)


def test_a_bias_that_has_its_kernel_s_axis(wild, tmp_path):
    """LiteRT refuses this model, which TFLite Micro runs. With the axes put right, it is the judge."""
    path, schema = wild / "micro-person-detect-tflite" / "person_detect.tflite", (file := LiteFile()).schema
    file.model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    for tensor in (tensor for tensor in file.model.subgraphs[0].tensors if len(tensor.shape) == 1):
        tensor.quantization.quantizedDimension = 0
    ramp = np.int8(np.add.outer(np.arange(96), np.arange(96)) - 96)[None, :, :, None]
    assert_all_agree(by_run(path, [ramp]), litert(file.write(tmp_path / "m.tflite"), [ramp]), quantized=True)


def test_the_variables_of_a_model_that_trains_on_the_device(wild, tmp_path):
    path, x = wild / "federated-train-tflite" / "model.tflite", np.float32(np.random.default_rng(0).random((2, 28, 28)))
    weights = tfckpt.load(path, ["dense/*", "dense_1/*"])
    hidden = np.maximum(x.reshape(2, -1) @ weights["dense/kernel"] + weights["dense/bias"], 0)
    logits = hidden @ weights["dense_1/kernel"] + weights["dense_1/bias"]
    expected = [logits, np.int32(logits.argmax(1))]
    assert_all_agree(by_run(path, [x], "predict"), expected)
    assert_all_agree(by_torch(path, [x], tmp_path, signature="predict"), expected)
    with pytest.raises(tfckpt.UsageError, match=r"no default signature.*'predict'"):
        tfckpt.export(path, tmp_path / "m.onnx")


def test_a_teachable_machine_model_gets_a_wider_head_and_trains(wild, keras_on_torch, tmp_path):
    _, inputs, _ = reference_run({"folder": wild / "cup-bottle-tflite"})
    whole = tfckpt.open(tfckpt.export(wild / "cup-bottle-tflite" / "model.tflite", tmp_path / "whole.keras").path)
    (head,) = (tensor.name for tensor in whole.values() if tensor.shape == (100, 2))
    tried = keras_on_torch(
        "keras_written.tried", tfckpt.save(tfckpt.resize(whole, {head: (-1, 5)}), tmp_path / "wide.keras"), inputs
    )
    loss, changed = tried["step"]
    assert tried["answers"][0].shape == (1, 5) and np.isfinite(loss)
    assert len(tried["trainable"]) == 107 and sorted(changed) == sorted(tried["trainable"])


def test_a_layer_gets_its_own_name_among_those_that_were_fused(wild):
    """Each bias has the name of the last convolution too, whose zeros they all started from."""
    path = wild / "mlperf-kws-tflite" / "kws_ref_model.tflite"
    layers = ["conv2d", "dense", *(f"conv2d_{n}" for n in range(1, 5)), "depthwise_conv2d"]
    layers += [f"depthwise_conv2d_{n}" for n in range(1, 4)]
    names = [tensor.variable for tensor in tfckpt.open(path).values() if tensor.role == "weight"]
    assert sorted(names) == sorted(f"{layer}/{part}" for layer in layers for part in ("kernel", "bias"))
    assert "functional_1/activation/Relu;...  " in cli("ls", path, "conv2d/bias").stdout
