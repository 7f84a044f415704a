"""An exported model fails where TensorFlow fails, and gives TensorFlow's answer on the inputs next to those."""

import warnings

import numpy as np
import pytest

import tfckpt
from exported import torch_answers, torch_model
from support import cli, needed

ENDS = {"inputs": ["x"], "outputs": ["y"], "overwrite": True}


def exports_of(path):
    """A function from `x` to `y` for each export."""
    tfckpt.export(path, path.with_suffix(".onnx"), **ENDS)
    tfckpt.export(path, path.parent / "torch", to="torch", **ENDS)
    needed("onnx").checker.check_model(path.with_suffix(".onnx"), full_check=True)
    session = needed("onnxruntime").InferenceSession(path.with_suffix(".onnx"))
    model = torch_model(path.parent / "torch")
    return {
        "ONNX": lambda x: session.run(None, {"x": np.asarray(x)})[0],
        "PyTorch": lambda x: torch_answers(model, np.asarray(x))[0],
    }


def answer(run, x):
    try:
        return run(x)
    except Exception:
        return None


def is_same(actual, expected):
    if actual is None or expected is None:
        return actual is expected
    return actual.shape == expected.shape and np.allclose(actual, expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("oracle", ["tf1", "tf2_graph"])
def test_exports_answer_and_fail_as_tensorflow_does(request, oracle, tmp_path):
    """TensorFlow 2 writes each graph as a function, with its own kinds of control flow and lists."""
    tf, faults = request.getfixturevalue(oracle), []
    for name in tf("failures.names"):
        trials = tf("failures.write", name, tmp_path / "a.pb", oracle != "tf1")
        assert trials[0][1] is not None, name
        for target, run in exports_of(tmp_path / "a.pb").items():
            answers = [(x, answer(run, x), expected) for x, expected in trials]
            faults += [(name, target, *each) for each in answers if not is_same(*each[1:])]
    assert not faults


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("embedding", r"'op' \(GatherV2\) was given an index that is negative or too large"),
        ("inverse", r"'op' \(MatrixInverse\) was given a matrix that has no inverse"),
        ("quotient", r"'op' \(FloorDiv\) failed.*by zero"),
        ("assert", r"'op/Assert' \(Assert\) asserts something that does not hold"),
        ("asserting_loop", r"'map/while/assert_positive/.*' \(Assert\) asserts"),
    ],
)
def test_the_onnx_engine_names_the_node_that_failed(tf2_graph, tmp_path, name, message):
    x = tf2_graph("failures.write", name, tmp_path / "a.pb")[1][0]
    with tfckpt.restore(tmp_path / "a.pb", engine="onnx") as model, pytest.raises(tfckpt.UsageError, match=message):
        model.run("y", {"x": x})


def test_run_fails_on_a_negative_id(tf2_graph, tmp_path):
    np.save(tmp_path / "x.npy", tf2_graph("failures.write", "embedding", tmp_path / "a.pb")[1][0])
    done = cli("run", tmp_path / "a.pb", "--engine", "onnx", "--feed", f"x={tmp_path / 'x.npy'}", status=2)
    assert "negative or too large" in done.stderr


def test_an_embedding_stays_plain(tf2_graph, tmp_path):
    tf2_graph("failures.write", "embedding", tmp_path / "a.pb")
    exports_of(tmp_path / "a.pb")
    code = (tmp_path / "torch" / "model.py").read_text()
    assert "nn.Embedding(4, 3)" in code and code.count("def ") == 3 and "raise" not in code
    assert [node.op_type for node in needed("onnx").load(tmp_path / "a.onnx").graph.node] == ["Less", "Where", "Gather"]


def test_an_assert_that_cannot_be_translated_does_not_stop_the_export(tf2_graph, tmp_path):
    ((x, expected),) = tf2_graph("failures.untranslatable_assert", tmp_path / "a.pb")
    with pytest.warns(UserWarning, match="left out the asserts 'assert_positive/"):
        exports = exports_of(tmp_path / "a.pb")
    assert all(is_same(run(x), expected) for run in exports.values())


@pytest.mark.parametrize("graph", ["any_rank", "taken_for_a_scalar"])
def test_an_input_of_another_rank_than_was_chosen_gets_no_wrong_answer(tf2_graph, tmp_path, graph):
    usual, other = tf2_graph(f"failures.{graph}", tmp_path / "a.pb")
    with pytest.warns(UserWarning, match="takes it that 'x' is"):
        exports = exports_of(tmp_path / "a.pb")
    for run in exports.values():
        assert is_same(run(usual[0]), usual[1]) and answer(run, other[0]) is None


def test_pytorch_takes_any_rank_for_an_input_that_is_reshaped(tf2_graph, tmp_path):
    trials = tf2_graph("failures.reshaped", tmp_path / "a.pb")
    with pytest.warns(UserWarning, match="takes it that 'x' is"):
        run = exports_of(tmp_path / "a.pb")["PyTorch"]
    assert all(is_same(run(x), expected) for x, expected in trials)


def test_pytorch_does_not_take_the_steps_of_a_sequence_for_the_batch(tf2_graph, tmp_path):
    ((x, expected),) = tf2_graph("failures.time_major", tmp_path / "a.pb")
    run = exports_of(tmp_path / "a.pb")["PyTorch"]
    assert is_same(run(x), expected) and is_same(run(np.concatenate([x, x])), np.concatenate([expected] * 2))


def test_a_squeeze_drops_a_free_size_that_is_one(tf2_graph, tmp_path):
    trials = tf2_graph("failures.squeezed", tmp_path / "a.pb")
    with warnings.catch_warnings(action="ignore"):
        exports = exports_of(tmp_path / "a.pb")
    assert all(is_same(run(x), expected) for run in exports.values() for x, expected in trials)
