"""The primitives of a forward pass, as the rules take them."""

from __future__ import annotations

from collections.abc import Sequence

from tfckpt._export.keras_graph.expansions import KERAS_EXPANSIONS
from tfckpt._export.keras_graph.rectifiers import join_rectifiers
from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.rewrite import Rewriter
from tfckpt._graph.walks import sources_first
from tfckpt._translate.primitives.builder import bodies_of, graphs_in
from tfckpt._translate.primitives.translate import Translation, tidied, translate

TARGET = "Keras 3"
#: A recurrent primitive with this attribute has a mask of [batch, steps] as its last input.
MASKED = "_masked"
_CELLS = ("_LSTM", "_GRU", "_RNN")


def _without_masks(graph: Graph, cells: Sequence[Node]) -> tuple[Graph, list[Node]]:
    """The cells' masks are results instead, since the shared lowering would sort the steps by them."""
    rewriter, masks, copies = Rewriter(graph), dict[Node, Value](), dict[Node, Node]()
    for node in graph.order:
        if node not in cells:
            rewriter.copy(node)
            continue
        inputs, optional = rewriter.inputs(node), list(node.attrs["optional"])
        mask = inputs.pop(3 + optional.index("mask"))
        optional.remove("mask")
        masks[node] = Builder(rewriter.new, node.scope).op("Transpose", mask, [1, 0])
        copies[node] = rewriter.copy(node, inputs=inputs, attrs={**node.attrs, "optional": tuple(optional)})
    new = rewriter.finish()
    new.results += [masks[cell] for cell in cells]
    return new, [copies[cell] for cell in cells]


def _needs(node: Node) -> list[Node]:
    """The nodes of its own graph that it takes values from. A body uses those directly."""
    inner = [graph for body in bodies_of(node) for graph in graphs_in(body)]
    values = [value for graph in inner for each in graph.nodes.values() for value in each.inputs]
    return [value.node for value in (*node.inputs, *values) if value.node.graph is node.graph]


def _with_masks(graph: Graph, inputs: Sequence[str], outputs: Sequence[str], cells: Sequence[Node]) -> Translation:
    unmasked, copies = _without_masks(graph, cells)
    names = [*outputs, *(f"the mask of {cell.name}" for cell in cells)]
    model = translate(unmasked, inputs, names, TARGET, KERAS_EXPANSIONS)
    top, originals = model.graph, graph.nodes
    masks = dict(zip(copies, top.results[len(outputs) :], strict=True))
    del top.results[len(outputs) :]
    for node in top.nodes.values():
        if f"_{node.op}" in _CELLS and model.sources[node] in masks:
            node.inputs, node.attrs = [*node.inputs, masks[model.sources[node]]], {**node.attrs, MASKED: True}
    top.nodes = {node.name: node for node in sources_first(list(top.nodes.values()), _needs)}
    sources = {
        node: originals.get(source.name, source) if source.graph is unmasked else source
        for node, source in model.sources.items()
    }
    return Translation(top, inputs, outputs, sources)


def primitives_of(graph: Graph, inputs: Sequence[str], outputs: Sequence[str]) -> Translation:
    model = translate(graph, inputs, outputs, TARGET, KERAS_EXPANSIONS)  # it refuses in the user's own terms
    if cells := [node for node in graph.order if node.op in _CELLS and "mask" in node.attrs["optional"]]:
        model = _with_masks(graph, inputs, outputs, cells)
    join_rectifiers(model.graph)
    tidied(model.graph)
    return model
