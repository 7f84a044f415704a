"""Blocks in seeded random graphs, in small graphs that are written out, and in hostile ones."""

import numpy as np
import pytest

from block_graphs import outlined_and_inlined, scrambled, variants_of
from graph_text import read_graph
from random_graphs import Model, answers, planted, tangled
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._layers.blocks import call_blocks, find_blocks
from tfckpt._layers.blocks.outline import Outline
from tfckpt._layers.blocks.repeats import BlockSearch


def assert_same_numbers(graph, blocks):
    for after, before in zip(answers(outlined_and_inlined(graph, blocks)), answers(graph), strict=True):
        np.testing.assert_allclose(after, before, rtol=1e-5, atol=1e-6)


def named(blocks, names):
    return [[{names[node] for node in use.nodes} for use in block.uses] for block in blocks]


@pytest.mark.parametrize("seed", range(40))
def test_planted_blocks_are_found_node_for_node(seed):
    original, count, projected = planted(seed)
    graph, names = scrambled(original, seed)
    (block,) = find_blocks(graph)
    ops = [node for node in original.nodes.values() if node.op != "Const"]
    assert named([block], names) == [[{node.name for node in ops if node.scope == str(n)} for n in range(count)]]
    assert variants_of(block) == sorted(filter(None, [count - len(projected), len(projected)]), reverse=True)
    assert block.chains == [block.uses]
    assert_same_numbers(graph, [block])


def test_whatever_is_found_in_a_tangle_keeps_the_numbers_and_does_not_depend_on_the_order():
    found = 0
    for seed in range(40):
        (graph, names), (other, other_names) = (scrambled(tangled(seed), order) for order in range(2))
        blocks = find_blocks(graph)
        assert named(blocks, names) == named(find_blocks(other), other_names)
        assert_same_numbers(graph, blocks)
        found += len(blocks)
    assert found > 40


def test_weights_may_be_variables():
    (block,) = find_blocks(planted(1, count=5, variables=True)[0])
    assert len(block.uses) == 5
    assert {weight.node.op for use in block.uses for weight in use.weights} == {"ReadVariableOp"}


TWO_USES = """
    graph(x: float32[?,4]):
      w1 = Const(float32[4,3])
      w2 = Const(float32[3,4])
      w3 = Const(float32[4,5])
      w4 = Const(float32[5,4])
      a = MatMul(x, w1)
      b = LeakyRelu(a, alpha=0.5)
      c = MatMul(b, w2)
      d = Mul(c, 0.0)
      e = AddV2(x, d)
      f = MatMul(e, w3)
      g = LeakyRelu(f, alpha=0.25)
      h = MatMul(g, w4)
      i = Mul(h, -0.0)
      y = AddV2(e, i)
      return y
"""


def test_what_differs_between_the_uses_is_a_setting():
    graph = read_graph(TWO_USES)
    (block,) = find_blocks(graph)
    settings = [{name.rpartition("_")[0]: item for name, item in use.settings.items()} for use in block.uses]
    assert [(each["size"], each["alpha"]) for each in settings] == [(3, 0.5), (5, 0.25)]
    assert [np.signbit(each["value"].load()) for each in settings] == [False, True]
    called = call_blocks(graph, [block])
    infer_shapes(called)
    assert [node.op for node in called.order if node.op != "Const"] == ["_Arg", "_Block", "_Block"]
    assert called.results[0].shape == (None, 4)


def test_a_node_with_an_ordering_edge_stays_outside():
    assert find_blocks(read_graph(TWO_USES.replace("MatMul(g, w4)", "MatMul(g, w4) after b"))) == []


def test_a_cycle_stays_outside():
    graph = read_graph(TWO_USES)
    graph.nodes["f"].inputs[1] = graph.value("h")
    assert find_blocks(graph) == []


@pytest.mark.parametrize("layer", ["plain", "no weights", "side by side"])
def test_some_repeats_are_no_blocks(layer):
    model = Model(0)
    build, values = model.build, [model.x]
    for _ in range(6):
        if layer == "plain":
            values.append(build.op("Relu", model.dense(values[-1], 4)))
        elif layer == "no weights":
            values.append(build.op("AddV2", values[-1], build.op("Softmax", build.op("Tanh", values[-1]))))
        else:
            values.append(build.op("Softmax", build.op("Tanh", model.dense(model.x, 4))))
    assert find_blocks(model.finish(*(values[1:] if layer == "side by side" else values[-1:]))) == []


def test_blocks_that_take_turns_with_a_variant_are_not_taken_in_pairs():
    model = Model(0)
    x = model.x
    for number in range(8):
        y = model.dense(model.build.op("Relu", model.dense(x, 3)), 4)
        x = model.build.op("Relu", model.build.op("AddV2", x if number % 2 else model.dense(x, 4), y))
    assert list(map(variants_of, find_blocks(model.finish(x)))) == [[4, 4]]


def test_a_block_keeps_its_sum_though_others_like_it_have_none():
    model = Model(0)
    x, has_sum = model.x, [False, True, False, True, False, True, True, False]
    for is_residual in has_sum:
        y = model.dense(x, 3)
        y = model.dense(model.build.op("Mul", y, model.build.op("Sigmoid", model.dense(y, 3))), 4)
        x = model.build.op("AddV2", x, y) if is_residual else y
    (block,) = find_blocks(model.finish(x))
    assert [use.nodes[-1].op == "AddV2" for use in block.uses] == has_sum


def test_the_work_grows_in_step_with_the_graph():
    def visits(count):
        search = BlockSearch(Outline(planted(3, count)[0]))
        assert max(len(search._occurrences(template)) for template in search._templates()) > count / 2
        return search.most_visits - search.visits_left

    assert visits(400) < 5 * visits(100)


def test_a_search_that_runs_out_of_visits_keeps_what_it_has(monkeypatch):
    graph = tangled(0, 1500)
    every_block = find_blocks(graph)
    monkeypatch.setattr("tfckpt._layers.blocks.repeats._MOST_VISITS", 2)
    blocks = find_blocks(graph)
    assert 0 < len(blocks) < len(every_block)
    assert_same_numbers(graph, blocks)
