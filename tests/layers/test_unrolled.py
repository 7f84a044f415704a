"""A cell whose steps are written out becomes one layer where it can, and the numbers stay TensorFlow's."""

import numpy as np
import pytest

import tfckpt
from exported import torch_answers, torch_model, training_of
from support import assert_agrees, needed

X = np.random.default_rng(0).normal(size=(4, 6, 3)).astype("float32")
LENGTHS = np.array([6, 2, 0, 5], "int32")
ENDS = {"inputs": ["x", "lengths"], "outputs": ["y"]}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def cases(tf2_graph, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unrolled")
    return folder, tf2_graph("unrolled_cells.write", folder, X, LENGTHS)


def test_pytorch_calls_each_cell_as_seldom_as_it_can(cases, tmp_path):
    folder, found = cases
    for name, (expected, calls, _) in found.items():
        tfckpt.export(folder / name, tmp_path / name, to="torch", **ENDS)
        model = torch_model(tmp_path / name)
        assert_agrees(torch_answers(model, X, LENGTHS)[0], expected)
        assert training_of(model, X, LENGTHS).recurrent_calls == calls, name


def test_onnx_has_an_op_for_each_sequence_and_none_for_a_single_step(cases, tmp_path):
    folder, found = cases
    for name, (expected, _, count) in found.items():
        path = tfckpt.export(folder / name, tmp_path / f"{name}.onnx", **ENDS).path
        assert_agrees(needed("onnxruntime").InferenceSession(path).run(None, {"x": X, "lengths": LENGTHS})[0], expected)
        assert sum(node.op_type in ("LSTM", "GRU", "RNN") for node in needed("onnx").load(path).graph.node) == count, (
            name
        )


def test_the_ops_around_a_cell_take_all_steps_at_once(cases, tmp_path):
    path = tfckpt.export(cases[0] / "by_hand", tmp_path / "m.onnx", **ENDS).path
    ops = [node.op_type for node in needed("onnx").load(path).graph.node]
    assert (ops.count("Softmax"), ops.count("MatMul") + ops.count("Gemm")) == (1, 1)


def test_a_dropout_wrapper_drops_whole_sequences(cases, tmp_path):
    tfckpt.export(cases[0] / "with_dropout", tmp_path / "steps", to="torch", **ENDS)
    with pytest.warns(UserWarning, match=r"only in training: the dropout 'rnn/while/dropout_\d'$"):  # that of the state
        tfckpt.export(cases[0] / "loop_with_dropout", tmp_path / "loop", to="torch", **ENDS)
    for name in ("steps", "loop"):
        assert training_of(torch_model(tmp_path / name), X, LENGTHS).dropouts == [0.1, 0.2]
