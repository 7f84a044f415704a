"""Blocks in seeded random graphs, in small graphs that are written out, and in hostile ones."""

import random

import numpy as np
import pytest

from block_graphs import outlined_and_inlined, scrambled, variants_of
from graph_text import read_graph
from support import needed
from tfckpt._graph.graph import Graph
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.passes.prune import without_unused
from tfckpt._layers.blocks import call_blocks, find_blocks
from tfckpt._layers.blocks.outline import Outline
from tfckpt._layers.blocks.repeats import BlockSearch
from tfckpt._storage.tensors import dtypes
from tfckpt._translate.onnx.expansions.table import EXPANSIONS
from tfckpt._translate.onnx.files import in_memory
from tfckpt._translate.primitives.translate import translate

FLOAT = dtypes.BY_NAME["float32"]
ACTIVATIONS = ["Relu", "Tanh", "Sigmoid", "Elu", "LeakyRelu"]


class Model:
    """A graph in the making. Its inputs are `x` and a `mask`, both [?, 4]."""

    def __init__(self, seed, variables=False):
        self.chance, self.numbers, self.variables = random.Random(seed), np.random.default_rng(seed), variables
        self.graph = Graph()
        self.x, self.mask = (self.graph.add_argument(name, FLOAT, (None, 4)) for name in ("x", "mask"))
        self.build, self.weights = Builder(self.graph), {}

    def weight(self, key, *shape):
        """The same for the same key and shape. None gives a new one."""
        if key is None or (key, shape) not in self.weights:
            outside, values = Builder(self.graph), (self.numbers.normal(size=shape) / 2).astype("float32")
            made = outside.variable("w", "w", FLOAT, shape) if self.variables else outside.constant(values)
            self.weights[key, shape] = made
        return self.weights[key, shape]

    def dense(self, x, units, key=None):
        product = self.build.op("MatMul", x, self.weight(key, x.shape[1], units))
        return self.build.op("BiasAdd", product, self.weight(key, units))

    def activation(self, op, x):
        return self.build.op(op, x, **({"alpha": self.chance.choice([0.1, 0.2])} if op == "LeakyRelu" else {}))

    def finish(self, *results):
        self.graph.results = list(results)
        return without_unused(self.graph)


def planted(seed, count=None, variables=False):
    """A graph with one random residual block between a stem and a head. The scope of use n is `n`."""
    model = Model(seed, variables)
    chance = model.chance
    layers = [(chance.choice(ACTIVATIONS), chance.random() < 0.3) for _ in range(chance.randint(1, 3))]
    last, is_masked, is_shared = chance.choice([None, "Relu", "Tanh"]), chance.random() < 0.4, chance.random() < 0.25
    count = count or chance.randint(2, 9)
    # Some uses have a projection, but never two in a row. The last two have none.
    projected = {n for n in range(0, count - 2, 2) if chance.random() < 0.3 and not is_shared}
    x = model.build.op("Softsign", model.dense(model.x, 4))
    for number in range(count):
        build = model.build = Builder(model.graph, str(number))
        y, units = x, 3 if is_shared else chance.randint(2, 5)
        for depth, (activation, is_gated) in enumerate(layers):
            before, y = y, model.activation(activation, model.dense(y, units, (depth,) if is_shared else None))
            if is_gated:
                y = build.op("Mul", y, build.op("Sigmoid", model.dense(before, units, "gate" if is_shared else None)))
        y = build.op("Mul", model.dense(y, 4, "last" if is_shared else None), chance.choice([0.5, 0.25]))
        y = build.op("Mul", y, model.mask) if is_masked else y
        x = build.op("AddV2", model.dense(x, 4) if number in projected else x, y)
        x = build.op(last, x) if last else x
    model.build = Builder(model.graph)
    return model.finish(model.build.op("Softmax", model.dense(x, 3))), count, projected


def tangled(seed, size=120):
    """Motifs of a few ops, each repeated a few times. Now and then an op takes a value from far back instead."""
    model = Model(seed)
    chance, values = model.chance, [model.mask, model.x]
    while len(values) < size:
        ops = ["dense", "dense", "Tanh", "Sigmoid", "AddV2", "Sub", "Mul", "scale"]
        motif = [(chance.choice(ops), chance.randint(1, 2), chance.randint(1, 4)) for _ in range(chance.randint(2, 7))]
        for op, *backs in motif * chance.randint(1, 5):
            x, y = (chance.choice(values) if chance.random() < 0.04 else values[-back:][0] for back in backs)
            if op == "dense":
                values.append(model.build.op("Tanh", model.dense(x, 4, chance.choice([None, "shared"]))))
            elif op == "scale":
                values.append(model.build.op("Mul", x, chance.choice([0.5, -0.5, 1.0])))
            else:
                values.append(model.build.op(op, *((x,) if op in ACTIVATIONS else (x, y))))
    return model.finish(values[-1], *chance.sample(values[2:], 3))


def answers(graph):
    outputs = [f"y{number}" for number in range(len(graph.results))]
    content, _ = in_memory(translate(graph, ["x", "mask"], outputs, "ONNX", EXPANSIONS))
    x, mask = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
    return needed("onnxruntime").InferenceSession(content).run(None, {"x": x, "mask": mask})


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
