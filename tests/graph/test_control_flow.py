import numpy as np
import pytest
from hypothesis import example, given, settings

import tfckpt
from graph_text import fix_values
from programs import INPUTS, PROGRAMS
from tfckpt._graph.graph import all_nodes
from tfckpt._graph.passes.control_flow import rebuild_control_flow
from tfckpt._graph.passes.fold import fold
from tfckpt._graph.passes.inline import flattened
from tfckpt._graph.passes.prune import prune, without_unused
from tfckpt._writers.graph_def import to_graph_def


def graph_at(path):
    return flattened(tfckpt.open(path)._contents.network).graph


def rebuilt(path):
    graph = graph_at(path)
    return rebuild_control_flow(prune(graph, [graph.value("y")], [graph.value("x")]))


def ops_of(graph):
    return {node.op for node in all_nodes(graph)}


def answers(tf2, graph, path, inputs):
    path.write_bytes(to_graph_def(graph).SerializeToString())
    return [tf2("running.frozen", path, [graph.results[0].name], {"x": x})[graph.results[0].name] for x in inputs]


@pytest.mark.parametrize("writer", ["tf1", "tf2"])
@settings(max_examples=12)
@given(program=PROGRAMS)
@example(program=("while", ("cond", ("map", ("cond_pair", ("outer",), ("tanh",))), ("constant",))))
@example(program=("cond", ("scan", ("while", ("outer",))), ("grow", ("fixed_cond", ("tanh",), ("outer",)))))
def test_tensorflow_gives_the_same_answers_after_the_passes(request, tf2, tmp_path, writer, program):
    expected = request.getfixturevalue(writer)("control_flow.write", program, tmp_path / "a.pb", INPUTS)
    graph = rebuilt(tmp_path / "a.pb")
    assert not [op for op in ops_of(graph) if op in ("Switch", "Merge", "Enter") or op.startswith("TensorArray")]
    for version in (graph, without_unused(fold(graph))):
        for ours, theirs in zip(answers(tf2, version, tmp_path / "b.pb", INPUTS), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_a_fixed_input_chooses_its_branch(tf1, tmp_path):
    (expected,) = tf1("control_flow.write", ("cond", ("tanh",), ("while", ("outer",))), tmp_path / "a.pb", INPUTS[:1])
    graph = rebuilt(tmp_path / "a.pb")
    (choice,) = (node for node in graph.nodes.values() if node.op == "If")
    folded = without_unused(fold(fix_values(graph, {choice.inputs[0]: np.array(True)})))
    assert "Tanh" in ops_of(folded) and not ops_of(folded) & {"If", "While"}
    np.testing.assert_allclose(expected, np.tanh(INPUTS[0]) + 0.25, rtol=1e-5)


def test_a_loop_variable_that_nothing_needs_is_dropped(tf2, tmp_path):
    tf2("control_flow.write", ("while", ("tanh",)), tmp_path / "a.pb", [])
    before, after = (
        next(node for node in graph.nodes.values() if node.op.endswith("While"))
        for graph in (rebuilt(tmp_path / "a.pb"), without_unused(fold(rebuilt(tmp_path / "a.pb"))))
    )
    assert [value.dtype.name for value in before.inputs].count("float32") == 2
    assert [value.dtype.name for value in after.inputs].count("float32") == 1


@pytest.mark.parametrize("name", ["cond/Tanh", "cond/while/mul"])
def test_a_tensor_inside_a_cond_is_refused(tf1, tmp_path, name):
    tf1("control_flow.write", ("cond", ("tanh",), ("while", ("outer",))), tmp_path / "a.pb", [])
    graph = graph_at(tmp_path / "a.pb")
    with pytest.raises(tfckpt.UnsupportedError, match="lies inside a cond or a loop"):
        rebuild_control_flow(prune(graph, [graph.value(name)]))
