"""Recurrent loops and ops become ONNX's LSTM, GRU and RNN, which give what TensorFlow gives.

Set TFCKPT_RECURRENT_SEEDS=20 for a longer search.
"""

import os

import pytest

import tfckpt
from support import assert_agrees, needed
from tfckpt._graph.graph import all_nodes, ancestors
from tfckpt._model.program.names import resolve_value
from tfckpt._model.program.program import Program
from tfckpt._translate.onnx.files import for_a_file, in_memory

SEEDS = range(int(os.environ.get("TFCKPT_RECURRENT_SEEDS", 1)))


def translated(path, feeds, outputs):
    program = Program(tfckpt.open(path)._contents)
    keys = program.keys()
    results = (
        dict(zip(outputs, keys.outputs.values(), strict=False)) if program.network.kind == "keras" else keys.outputs
    )
    return for_a_file(
        program,
        {name: resolve_value(program.graph, name, keys.inputs) for name in feeds},
        {name: results.get(name) or program.graph.value(f"out/{name}") for name in outputs},
    )


def checked(path, feeds, outputs):
    """Compare with TensorFlow's outputs, and give for each the recurrent ops that lead to it."""
    model = translated(path, feeds, outputs)
    needed("onnx").checker.check_model(content := in_memory(model)[0], full_check=True)
    options = needed("onnxruntime").SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    results = needed("onnxruntime").InferenceSession(content, options).run(list(outputs), feeds)
    for (name, expected), result in zip(outputs.items(), results, strict=True):
        try:
            assert_agrees(result, expected)
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None
    return {
        name: {node.op for node in ancestors([value.node])} & {"LSTM", "GRU", "RNN", "Loop"}
        for name, value in zip(outputs, model.graph.results, strict=True)
    }


def looping(ops):
    return {name for name, found in ops.items() if "Loop" in found}


def beyond_the_plain_rnn(outputs):
    """ONNX Runtime's plain RNN has only sigmoid, tanh and relu."""
    return {name for name in outputs if "SimpleRNN" in name and ("-linear" in name or "-elu" in name)}


@pytest.mark.parametrize("seed", SEEDS)
def test_random_dynamic_rnns(tf1, tmp_path, seed):
    feeds, outputs = tf1("random_recurrent.dynamic_rnns", tmp_path / "m", seed, count=12)
    assert looping(checked(tmp_path / "m", feeds, outputs)) == set()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_layers_of_tensorflow_1s_keras(tf1, tmp_path, seed):
    feeds, outputs = tf1("random_recurrent.keras_1_15", tmp_path / "m", 100 + seed, count=10)
    assert looping(checked(tmp_path / "m", feeds, outputs)) == beyond_the_plain_rnn(outputs)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("library", "first_seed"), [("keras", 200), ("tf_keras", 300)])
def test_random_keras_layers_traced_and_from_their_config(tf2, tmp_path, library, first_seed, seed):
    feeds, outputs = tf2("random_recurrent.keras_traced", library, tmp_path, first_seed + seed, count=10)
    for name in ("saved", "model.keras"):
        assert looping(checked(tmp_path / name, feeds, outputs)) == beyond_the_plain_rnn(outputs), name


def test_a_cell_that_computes_something_else_stays_a_loop(v1_cells):
    ops = checked(v1_cells.path, v1_cells.feeds, v1_cells.outputs)
    assert {name.removesuffix("_state") for name in looping(ops)} == {"odd_peephole", "odd_projection", "odd_clip"}
    assert (ops["stack"], ops["odd_residual"], ops["unrolled"]) == ({"LSTM", "GRU"}, {"GRU"}, {"LSTM"})


def test_block_lstms(tf1, tf2_graph, tmp_path):
    ops = checked(tmp_path / "m", *tf1("sequence_ops.block_lstms", tmp_path / "m"))
    assert ops == {name: {"Loop" if name.startswith("odd") else "LSTM"} for name in ops}
    assert checked(tmp_path / "v2", *tf2_graph("sequence_ops.block_lstm_v2", tmp_path / "v2")) == {"h": {"LSTM"}}


@pytest.mark.parametrize("seed", range(2 * len(SEEDS)))
def test_cudnn_layers_agree_with_their_compatible_cells(tf1, tmp_path, seed):
    ops = checked(tmp_path / "m", *tf1("sequence_ops.cudnn_layers", tmp_path / "m", seed))
    assert ops == {name: {name.partition("_")[0].removesuffix("Tanh").removesuffix("Relu")} for name in ops}


def test_the_flat_buffer_is_read_as_keras_writes_it(tf1, tmp_path):
    ops = checked(tmp_path / "m", *tf1("sequence_ops.keras_cudnn_layers", tmp_path / "m"))
    assert ops == {"lstm": {"LSTM"}, "gru": {"GRU"}}


def test_a_cell_that_runs_twice_has_one_set_of_weights(tf1, tmp_path):
    feeds, outputs = tf1("recurrent.v1_shared_cell", tmp_path / "m")
    nodes = [node for node in all_nodes(translated(tmp_path / "m", feeds, outputs).graph) if node.op == "GRU"]
    assert len(nodes) == 2
    assert nodes[0].inputs[1:4] == nodes[1].inputs[1:4]
    checked(tmp_path / "m", feeds, outputs)
