"""The one recogniser of layers. It goes by what the ops compute."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfckpt._graph.graph import Graph, Node
from tfckpt._graph.passes.bodies import CONTROL_FLOW_OPS, LOOP_OPS
from tfckpt._graph.passes.inline import DEEPEST, MOST_NODES
from tfckpt._graph.walks import reach
from tfckpt._layers.recognise.attention import attention_layers
from tfckpt._layers.recognise.cells import Cells, block_cell
from tfckpt._layers.recognise.layer import Cell, Layer, LayerKind, LayerWeight
from tfckpt._layers.recognise.linear import linear_layer
from tfckpt._layers.recognise.normalisation import normalisation_layer
from tfckpt._layers.recognise.weights import Weights, handed_on, is_product
from tfckpt.errors import UnsupportedError

__all__ = [
    "Cell",
    "Layer",
    "LayerKind",
    "LayerWeight",
    "bodies_of",
    "cells_in",
    "find_layers",
    "layers_in",
    "layers_outside_cells",
]


def find_layers(graph: Graph) -> list[Layer]:
    """The layers of a graph and of its loops and branches, in the order in which they run.

    Calls are not followed, so give it `flattened(network).graph` or `inline_calls(graph)`.
    """
    count = 0

    def search(weights: Weights, within: Sequence[Node]) -> Iterator[Layer]:
        nonlocal count
        count += len(weights.graph.nodes)
        if len(within) > DEEPEST or (within and count > 2 * MOST_NODES):
            raise UnsupportedError("has loops and branches that nest too deeply to look for layers", file=graph.file)
        by_node = {layer.node: layer for layer in layers_in(weights, loops=bool(within) and within[-1].op in LOOP_OPS)}
        for node in weights.forward:
            if node in by_node:
                by_node[node].within = within
                yield by_node[node]
            elif node.op in CONTROL_FLOW_OPS:
                for inner in bodies_of(node, weights):
                    yield from search(inner, (*within, node))

    found = list(search(Weights(graph), ()))
    # Keras runs one step before its loop, to learn the shapes. Taken alone, a plain RNN's step is two dense layers.
    # And of an unrolled cell's first step, a converter leaves only the product with the input.
    recurrent = {key for layer in found if layer.cell for key in layer.keys}
    return [layer for layer in found if layer.kind != "dense" or recurrent.isdisjoint(layer.keys)]


def bodies_of(node: Node, outer: Weights) -> Iterator[Weights]:
    """The body of a While, or the branches of an If, each with what the graph around it tells of its arguments."""
    if node.op in LOOP_OPS:
        if (body := node.body("body")) is not None:
            triples = zip(body.arguments, body.results, node.inputs, strict=False)
            yield Weights(body, outer, {own: value for own, result, value in triples if handed_on(result) is own})
    elif node.op in CONTROL_FLOW_OPS:
        for body in node.bodies:
            yield Weights(body, outer, dict(zip(body.arguments, node.inputs[1:], strict=False)))


def cells_in(weights: Weights, *, loops: bool = False) -> list[Layer]:
    """The steps of recurrent cells in one graph alone. `loops` says that it is the body of a While."""
    nodes = weights.forward
    cells = Cells(weights, loops=loops)
    # A cell that is written out has a matrix product. Most convolutional networks have one at most, at their end.
    products = [node for node in nodes if is_product(node) or node.op == "Einsum"]
    after = reach(products, lambda node: node.users)
    return [x for node in nodes if (x := block_cell(node, weights) or (node in after and cells.layer_at(node)))]


def layers_in(weights: Weights, *, loops: bool = False) -> list[Layer]:
    """As `cells_in`, with every other layer."""
    nodes, found = weights.forward, cells_in(weights, loops=loops)
    in_cells = {node for layer in found for node in layer.nodes}
    return [*found, *layers_outside_cells([node for node in nodes if node not in in_cells], weights)]


def layers_outside_cells(nodes: Sequence[Node], weights: Weights) -> list[Layer]:
    """Every layer with its heart among the nodes, but for recurrent ones."""
    found = [layer for node in nodes if (layer := linear_layer(node, weights) or normalisation_layer(node, weights))]
    return [*found, *attention_layers([node for node in nodes if node.op == "Softmax"], weights, found)]
