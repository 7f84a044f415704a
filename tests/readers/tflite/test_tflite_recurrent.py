"""Recurrent layers in TFLite files: the converter's loops and unrolled steps, and the fused operators."""

import re

import numpy as np
import pytest

import tfckpt
from exported import torch_answers, torch_model
from lite_files import LiteFile, assert_all_agree, by_keras, by_onnx, by_run, by_torch, litert
from tfckpt._view.page import page_data

pytestmark = pytest.mark.filterwarnings("ignore:left out the updates", "ignore:The file needs Keras 3.9")
TANH, RELU = 4, 1
UNCHECKED = {"check": False}


def onnx_ops(need, folder):
    def within(graph):
        for node in graph.node:
            yield node.op_type
            yield from (op for attribute in node.attribute for op in within(attribute.g))

    return list(within(need("onnx").load(folder / "model.onnx").graph))


def on_the_page(path):
    """The label and the kind of each card of a recurrent layer, at any depth."""
    (cards,) = page_data(tfckpt.open(path)._contents)["diagrams"]
    return {(card["label"], card["words"].partition(",")[0]) for card in cards if card.get("family") == "recurrent"}


CONVERTED = {
    "loops": (("keras", 1, 5), {"memory": "LSTM", "both": "Bidirectional", "plain": "SimpleRNN"}),
    "unrolled": (("keras", 1, 4, "float16"), {"memory": "LSTM", "gated": "GRU", "plain": "SimpleRNN"}),
    "masked": (("keras", None, None), {"gated": "GRU", "memory": "LSTM"}),
    "stateful": (("tf_keras", 2, 5), {"memory": "LSTM"}),
    "any_batch": (("keras", "any", 5), {"gated": "GRU"}),
    "fused": (("tf_keras", 1, 5, "int8"), {"lstm": "LSTM"}),
}


@pytest.mark.parametrize("stack", CONVERTED)
def test_a_converted_model_comes_out_as_its_layers(tf2, need, tmp_path, stack):
    (options, layers), path = CONVERTED[stack], tmp_path / "model.tflite"
    x, in_keras, count = tf2("lite_recurrent.keras_model", str(path), stack, *options)
    expected = litert(path, [x]) if options[1] else [in_keras]  # LiteRT has no Flex delegate
    kinds = [{"Bidirectional": "GRU", "SimpleRNN": "RNN"}.get(kind, kind) for kind in layers.values()]
    quantized = "int8" in options
    assert on_the_page(path) >= {pair for pair in zip(layers, kinds, strict=True) if pair[0] != "both"}
    assert_all_agree(by_run(path, [x]), expected, quantized=quantized)

    assert_all_agree(by_onnx(path, [x], tmp_path, **UNCHECKED), expected, quantized=quantized)
    assert {"Loop", "LSTM", "GRU", "RNN"}.intersection(onnx_ops(need, tmp_path)) == set(kinds)

    assert_all_agree(by_torch(path, [x], tmp_path, **UNCHECKED), expected, quantized=quantized)
    model, code = torch_model(tmp_path / "torch"), (tmp_path / "torch" / "model.py").read_text()
    assert not re.search(r"\bfor\b|nn\.Parameter", code[code.index("class Model") : code.index("def load")])
    for name, kind in zip(layers, kinds, strict=True):
        assert name == "both" or isinstance(getattr(model, name), getattr(need("torch").nn, kind))

    tfckpt.export(path, tmp_path / "model.keras", **UNCHECKED)
    assert_all_agree(tf2("keras_written.answers", tmp_path / "model.keras", [x], False), expected, quantized=quantized)
    written = tf2("keras_written.described", tmp_path / "model.keras")
    assert layers.items() <= written["layers"].items()
    assert sum(map(np.prod, written["trainable"].values())) == count

    if stack in ("loops", "unrolled", "any_batch"):  # the converter fixed the batch size, and it is free again
        rows = np.concatenate([x, -x, x[:, ::-1]])
        assert_all_agree(torch_answers(model, rows), [np.concatenate([litert(path, [row[None]])[0] for row in rows])])
    if stack in ("loops", "stateful"):
        tfckpt.export(path, tmp_path / "saved", to="saved_model", **UNCHECKED)
        assert_all_agree(tf2("lite_recurrent.served", tmp_path / "saved", [x]), expected)


def test_a_published_loop_over_flex_lists_is_one_lstm(wild, tf2, need, tmp_path):
    path, x = wild / "fall-detection-tflite" / "model.tflite", np.random.default_rng(0).normal(size=(2, 1000, 9))
    tfckpt.export(path, tmp_path / "saved", to="saved_model", **UNCHECKED)  # it keeps the loop as the file has it
    expected = tf2("lite_recurrent.served", tmp_path / "saved", [np.float32(x)])
    assert_all_agree(by_onnx(path, [np.float32(x)], tmp_path, **UNCHECKED), expected)
    assert {"Loop", "LSTM"}.intersection(onnx_ops(need, tmp_path)) == {"LSTM"}
    assert (tmp_path / "model.onnx").stat().st_size < 1.1 * path.stat().st_size  # its kernels are still int8


# ---- The fused operators, most of which the converter no longer writes

BATCH, WIDTH, UNITS = 2, 3, 4


class FusedFile(LiteFile):
    def __init__(self, hybrid=False):
        super().__init__()
        self.random, self.hybrid = np.random.default_rng(0), hybrid

    def floats(self, *shape):
        return self.constant(self.random.normal(0, 0.6, shape).astype(np.float32))

    def weight(self, *shape):
        if not self.hybrid:
            return self.floats(*shape)
        return self.constant(self.random.integers(-127, 128, shape, np.int8), scale=self.random.uniform(0.004, 0.008))

    def state(self, width):
        return self.tensor([BATCH, width], isVariable=True)

    def lstm_weights(self, features, outputs):
        gates = "-fco" if "cifg" in features else "ifco"

        def each(make, *shape, among="ifco"):
            return [make(*shape) if gate in gates and gate in among else -1 for gate in "ifco"]

        peepholes = each(self.weight, UNITS, among="ifo" * ("peepholes" in features))
        projection = [self.weight(outputs, UNITS), self.floats(outputs)] if "projection" in features else [-1, -1]
        kernels = [*each(self.weight, UNITS, WIDTH), *each(self.weight, UNITS, outputs)]
        norms = each(self.floats, UNITS, among="ifco" * ("norm" in features))
        return [*kernels, *peepholes[:2], peepholes[3], *each(self.floats, UNITS), *projection], norms


def fused_file(path, kind, features):
    """Gives an input for it."""
    file, features = FusedFile("hybrid" in features), features.split()
    leading = [BATCH] if "SEQUENCE" not in kind else [6, BATCH] if "time_major" in features else [BATCH, 6]
    x, outputs = file.input([*leading, WIDTH]), 2 if "projection" in features else UNITS
    options = {"fusedActivationFunction": RELU if "relu" in features else TANH}
    options |= {"timeMajor": "time_major" in features} if "SEQUENCE" in kind else {}
    options |= {"cellClip": 0.6 * ("clip" in features), "projClip": 0.3} if "LSTM" in kind else {}
    results = [file.tensor([*leading, outputs * (1 + ("merged" in features))])]
    if "RNN" in kind:
        inputs = [file.weight(UNITS, WIDTH), file.weight(UNITS, UNITS), file.floats(UNITS), file.state(UNITS)]
        table = "SequenceRNNOptions" if "SEQUENCE" in kind else "RNNOptions"
    elif kind.startswith("BI"):
        inputs = [index for _ in range(2) for index in file.lstm_weights(features, outputs)[0]]
        inputs += [*map(file.state, [outputs, UNITS] * 2), *[-1] * 9]
        results += [] if "merged" in features else [file.tensor([*leading, outputs])]
        table, options["mergeOutputs"] = "BidirectionalSequenceLSTMOptions", "merged" in features
    else:
        weights, norms = file.lstm_weights(features, outputs)
        inputs = [*weights, file.state(outputs), file.state(UNITS), *norms]
        table = "UnidirectionalSequenceLSTMOptions" if "SEQUENCE" in kind else "LSTMOptions"
    file.write(path, file.op(kind, [x, *inputs], results, **{table: options}))
    return file.random.normal(size=(*leading, WIDTH)).astype(np.float32)


@pytest.mark.parametrize(
    ("kind", "features"),
    [
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "time_major relu clip"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "cifg peepholes clip"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "peepholes projection norm"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "hybrid peepholes projection"),
        # With the batch first and the outputs merged, LiteRT gives another answer in each call.
        ("BIDIRECTIONAL_SEQUENCE_LSTM", "time_major merged clip"),
        ("BIDIRECTIONAL_SEQUENCE_LSTM", "cifg projection"),
        ("LSTM", "peepholes projection norm clip"),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", "relu"),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", "time_major hybrid"),
        ("RNN", ""),
    ],
)
def test_a_fused_operator_agrees_with_litert(tf2, tmp_path, kind, features):
    path = tmp_path / "model.tflite"
    inputs = [fused_file(path, kind, features)]
    expected, quantized = litert(path, inputs), "hybrid" in features
    assert_all_agree(by_run(path, inputs), expected, quantized=quantized)
    assert_all_agree(by_torch(path, inputs, tmp_path, **UNCHECKED), expected, quantized=quantized)
    assert_all_agree(by_keras(path, inputs, tmp_path, tf2, **UNCHECKED), expected, quantized=quantized)


def filling_and_draining(path, clip, steps):
    """An LSTM that forgets nothing, and adds the sign of its first feature to its memory in each step."""
    file = FusedFile()
    kernels = [file.floats(UNITS, WIDTH) for _ in "ifco"]
    kernels[2] = file.constant(np.tile(np.float32([5, 0.1, 0.1]), (UNITS, 1)))
    biases = [file.constant(np.float32(bias + np.arange(UNITS) / 10)) for bias in (6, 12, 0, 2)]
    weights = [*kernels, *(file.floats(UNITS, UNITS) for _ in "ifco"), -1, -1, -1, *biases, -1, -1]
    inputs = [file.input([BATCH, steps, WIDTH]), *weights, file.state(UNITS), file.state(UNITS)]
    options = {"UnidirectionalSequenceLSTMOptions": {"fusedActivationFunction": TANH, "cellClip": clip}}
    return file.write(
        path, file.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [file.tensor([BATCH, steps, UNITS])], **options)
    )


def test_every_export_clips_the_memory_as_litert_does(tf2, need, tmp_path):
    x = np.random.default_rng(0).normal(0, 0.1, (BATCH, 1000, WIDTH)).astype(np.float32)
    x[..., 0] = np.where(np.arange(1000) % 50 < 30, 1, -1)
    path = filling_and_draining(tmp_path / "clipped.tflite", 10.0, 1000)
    expected, unclipped = litert(path, [x]), litert(filling_and_draining(tmp_path / "free.tflite", 0.0, 1000), [x])
    assert np.abs(expected[0] - unclipped[0]).max() > 1

    assert {kind for _, kind in on_the_page(path)} == {"LSTM"}
    assert_all_agree(by_run(path, [x]), expected)
    assert_all_agree(by_onnx(path, [x], tmp_path, **UNCHECKED), expected)
    assert "LSTM" in onnx_ops(need, tmp_path)
    assert_all_agree(by_torch(path, [x], tmp_path, **UNCHECKED), expected)
    assert isinstance(torch_model(tmp_path / "torch").lstm, need("torch").nn.LSTM)
    with pytest.warns(UserWarning, match="needs Keras 3.9"):
        tfckpt.export(path, tmp_path / "model.keras", **UNCHECKED)
    written = tf2("keras_written.tried", tmp_path / "model.keras", [x[:, :50]])
    assert_all_agree(written["answers"], [expected[0][:, :50]])
    assert list(written["trainable"].values()) == [(WIDTH, 4 * UNITS), (UNITS, 4 * UNITS), (4 * UNITS,)]
    assert written["step"][1] == list(written["trainable"])
    assert_all_agree(by_onnx(tmp_path / "model.keras", [x], tmp_path, overwrite=True, **UNCHECKED), expected)


@pytest.mark.parametrize("is_folded_step", [True, False])
def test_a_first_step_joins_its_cell_only_with_the_same_bias(need, tmp_path, is_folded_step):
    file = FusedFile()
    kernel, recurrent_kernel, bias = file.floats(UNITS, WIDTH), file.floats(UNITS, UNITS), file.floats(UNITS)
    steps = [file.tensor([BATCH, WIDTH]) for _ in range(4)]
    file.op("UNPACK", [file.input([4, BATCH, WIDTH])], steps, UnpackOptions={"num": 4})

    def op(kind, *inputs, **options):
        return file.op(kind, inputs, file.tensor([BATCH, UNITS]), **options)

    def dense(*inputs):
        return op("FULLY_CONNECTED", *inputs, FullyConnectedOptions={})

    h = op("TANH", dense(steps[0], kernel, bias if is_folded_step else file.floats(UNITS)))
    for step in steps[1:]:
        h = op("TANH", op("ADD", dense(step, kernel, bias), dense(h, recurrent_kernel, -1), AddOptions={}))
    path, x = file.write(tmp_path / "model.tflite", [h]), np.float32(file.random.normal(size=(4, BATCH, WIDTH)))
    assert_all_agree(by_onnx(path, [x], tmp_path, **UNCHECKED), litert(path, [x]))
    assert ("RNN" in onnx_ops(need, tmp_path)) == is_folded_step
