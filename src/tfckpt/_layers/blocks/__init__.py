"""Repeated blocks, such as a ResNet's units or an unrolled RNN's steps. Names and the file's order play no part."""

from __future__ import annotations

from tfckpt._graph.attributes import Function
from tfckpt._graph.graph import Graph, Node
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.rewrite import Rewriter, rewrite
from tfckpt._layers.blocks.bodies import Block, make_block
from tfckpt._layers.blocks.outline import Outline, deepest_first
from tfckpt._layers.blocks.repeats import BlockSearch


def find_blocks(graph: Graph) -> list[Block]:
    """`graph` comes from `raise_layers`. Its weights may be constants or variables. No node is in two uses."""
    outline = Outline(graph)
    return [make_block(f"block_{number}", uses, outline) for number, uses in enumerate(BlockSearch(outline).run())]


def call_blocks(graph: Graph, blocks: list[Block]) -> Graph:
    """The graph with a `_Block` for each use. Its `f` has the body and the settings, and its `origin` is the use."""
    owners = {node: use for block in blocks for use in block.uses for node in use.nodes}

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if (use := owners.get(node)) and node is use.nodes[-1]:
            name, inputs = rewriter.new.fresh_name(use.body.name), [rewriter[x] for x in use.inputs + use.weights]
            attrs = {"f": Function(use.body.name, use.body, use.settings)}
            call = rewriter.new.add(name, "_Block", inputs, attrs, [(x.dtype, x.shape) for x in use.outputs])
            call.origin = use
            rewriter.values.update(zip(use.outputs, call.outputs, strict=True))
        return node in owners

    return without_unused(rewrite(graph, visit, deepest_first(graph)))
