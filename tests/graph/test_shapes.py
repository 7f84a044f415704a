"""Shapes are inferred with those that TensorFlow recorded put aside, and must agree with them."""

import pytest
from hypothesis import example, given, settings

import tfckpt
from programs import PROGRAMS
from support import corpus_cases
from tfckpt._graph.graph import Graph, all_nodes
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.passes.control_flow import rebuild_control_flow
from tfckpt._graph.passes.prune import prune
from tfckpt._graph.shapes import fits
from tfckpt._storage.tensors.dtypes import BY_NAME


def forget_recorded(graph):
    """Returns them."""
    computed = [
        node for node in all_nodes(graph) if node.inputs and not node.op.startswith(("Placeholder", "Iterator"))
    ]
    recorded = {value: value.stated for node in computed for value in node.outputs if value.stated is not None}
    for value in recorded:
        value.stated = value.shape = None
    return recorded


@pytest.mark.parametrize("case", corpus_cases(graph=".meta"))
def test_no_inferred_size_contradicts_tensorflows(corpus, case):
    graph = tfckpt.open(corpus / case["graph"], weights=False)._contents.network.graph
    recorded = forget_recorded(graph)
    infer_shapes(graph)
    found = {value: shape for value, shape in recorded.items() if value.shape is not None}
    assert len(found) >= len(recorded) * 0.6
    for value, shape in found.items():
        assert len(shape) == len(value.shape), value
        assert all(a == b or None in (a, b) for a, b in zip(shape, value.shape, strict=True)), value


@pytest.mark.parametrize("writer", ["tf1", "tf2"])
@settings(max_examples=4)
@given(program=PROGRAMS)
@example(program=("while", ("cond", ("map", ("tanh",)), ("scan", ("grow", ("outer",))))))
def test_shapes_come_through_conds_loops_and_lists(request, tmp_path, writer, program):
    request.getfixturevalue(writer)("control_flow.write", program, tmp_path / "a.pb", [])
    graph = tfckpt.open(tmp_path / "a.pb")._contents.network.graph
    forget_recorded(graph)
    graph = prune(graph, [graph.value("y")], [graph.value("x")])
    for version in (graph, rebuild_control_flow(graph)):
        infer_shapes(version)
        assert version.results[0].shape == (None, 3)


@pytest.mark.parametrize("open_axes", [0, 2])
def test_each_rule_agrees_with_a_real_run_and_knows_the_rank(tf2_graph, tmp_path, open_axes):
    shapes = tf2_graph("many_ops.write", tmp_path / "a.pb", open_axes)
    graph = tfckpt.open(tmp_path / "a.pb")._contents.network.graph
    infer_shapes(graph)
    found = {name: graph.value(name).shape for name in shapes}
    assert [(name, found[name], real) for name, (_, real) in shapes.items() if not fits(real, found[name])] == []
    # What a batch norm keeps for its gradient differs between releases.
    ranked = [name for name, (static, _) in shapes.items() if static is not None and "BatchNorm" not in name]
    assert [name for name in ranked if found[name] is None] == []


def shape_of(make, *shapes):
    build = Builder(graph := Graph())
    result = make(build.op, *(build.placeholder("x", BY_NAME["float32"], shape) for shape in shapes))
    infer_shapes(graph, [result])
    return result.shape


def test_the_batch_cancels_out_of_a_reshape():
    def flatten(op, x):
        batch = op("StridedSlice", op("Shape", x), [0], [1], [1], shrink_axis_mask=1)
        return op("Reshape", x, op("Pack", [batch, -1]))

    assert shape_of(flatten, (None, 4, 5)) == (None, 20)


def test_nothing_is_stated_that_is_only_likely():
    assert shape_of(lambda op, x: op("Squeeze", x), (None, 1, 5)) is None
    assert shape_of(lambda op, x, y: op("AddV2", x, y), None, (5,)) is None
    assert shape_of(lambda op, x, y: (op("AddV2", x, y), x)[1], (None, 5), (32, 5)) == (None, 5)
    assert shape_of(lambda op, x: op("StridedSlice", x, [0], [3], [1]), (None,)) == (None,)
