"""Last touches to the ONNX graph: what nothing uses goes, and the constants come first."""

from __future__ import annotations

from collections.abc import Iterator

from tfckpt._graph.graph import Graph, Node
from tfckpt._graph.walks import reach
from tfckpt._translate.onnx.builder import OnnxBuilder


def bodies_of(node: Node) -> list[Graph]:
    return [item for item in node.attrs.values() if isinstance(item, Graph)]


def graphs_in(graph: Graph) -> Iterator[Graph]:
    """An ONNX graph, and its bodies at any depth."""
    yield graph
    for node in graph.nodes.values():
        for body in bodies_of(node):
            yield from graphs_in(body)


def _drop_unused(top: Graph) -> None:
    def sources(node: Node) -> list[Node]:
        inner = (value for body in bodies_of(node) for value in (*body.arguments, *body.results))
        return [value.node for value in (*node.inputs, *inner)]

    used = reach((value.node for value in (*top.arguments, *top.results)), sources)
    for graph in graphs_in(top):
        graph.nodes = {node.name: node for node in graph.nodes.values() if node in used}


def tidy(build: OnnxBuilder) -> Graph:
    _drop_unused(build.top)
    # A constant may have been added after its first user.
    build.top.nodes = dict(sorted(build.top.nodes.items(), key=lambda item: item[1].op != "Const"))
    return build.top
