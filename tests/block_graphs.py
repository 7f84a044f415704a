"""What the tests of blocks share."""

import random
from collections import Counter

from tfckpt._graph.attributes import Template
from tfckpt._graph.graph import ARGUMENT
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.rewrite import Rewriter, rewrite
from tfckpt._graph.verifier import verify
from tfckpt._layers.blocks import call_blocks


def scrambled(graph, seed=0):
    """A copy with random names and its nodes in a random order, and the name that each of them had."""
    chance, rewriter, names = random.Random(seed), Rewriter(graph), {}
    for node in graph.order:
        names[rewriter.copy(node, name=f"n{chance.getrandbits(40)}")] = node.name
    copy = rewriter.new
    copy.nodes = dict(chance.sample(list(copy.nodes.items()), len(copy.nodes)))
    return rewriter.finish(), names


def inline_blocks(graph):
    """Undo `call_blocks`. Sizes that differ between the uses are unknown until shapes are inferred again."""

    def visit(rewriter, call):
        if call.op != "_Block":
            return False
        _, body, settings = call.attrs["f"]
        inner = rewriter.enter(body, rewriter.inputs(call))
        for node in body.order:
            if node.op != ARGUMENT:
                given = {key: settings[item.name] for key, item in node.attrs.items() if isinstance(item, Template)}
                inner.copy(node, name=f"{call.name}/{node.name}", attrs={**node.attrs, **given})
        rewriter.replace(call, [inner[value] for value in body.results])
        return True

    return rewrite(graph, visit)


def outlined_and_inlined(graph, blocks):
    called = call_blocks(graph, blocks)
    verify(called)
    uses = [use for block in blocks for use in block.uses]
    assert Counter(node.origin for node in called.nodes.values() if node.op == "_Block") == Counter(uses)
    assert not {node.name for use in uses for node in use.nodes} & set(called.nodes)
    inlined = inline_blocks(called)
    verify(inlined)
    assert not any(node.op == "_Block" for node in inlined.nodes.values())
    infer_shapes(inlined)
    return inlined


def variants_of(block):
    """How many uses each body has."""
    return sorted(Counter(use.body for use in block.uses).values(), reverse=True)
