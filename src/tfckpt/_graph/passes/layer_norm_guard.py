"""Keeping TensorFlow from fusing a frozen layer norm wrongly.

With oneDNN, TensorFlow 2.21 replaces `x * inv + (offset - mean * inv)` by one op when the scale and the offset are
constants. That op gets an epsilon of 0.001, whatever the graph says. It fuses no node that has an ordering edge, so one
of the two products is made to wait for the other, which changes no value.
"""

from __future__ import annotations

from tfckpt._graph.graph import Graph, Node
from tfckpt._graph.ops import source_of
from tfckpt._graph.passes.bodies import is_well_formed
from tfckpt._graph.rewrite import Rewriter, rewrite, with_bodies


def _input_ops(node: Node) -> set[str]:
    return {source_of(value).node.op for value in node.inputs}


def _products(inverse: Node) -> list[Node]:
    """For `inv = rsqrt(variance + epsilon) * scale`: its product with the input, and that with the mean."""
    if inverse.op != "Mul" or _input_ops(inverse) != {"Rsqrt", "Const"}:
        return []
    products = sorted(inverse.users, key=lambda node: "Mean" in _input_ops(node))
    is_norm = [(node.op, "Mean" in _input_ops(node)) for node in products] == [("Mul", False), ("Mul", True)]
    return products if is_norm and products[0] not in products[1].sources else []


def guard_layer_norms(graph: Graph) -> Graph:
    nodes = graph.nodes.values()
    waits = {pair[1]: pair[0] for node in nodes if (pair := _products(node))}
    if not waits and not any(map(is_well_formed, nodes)):
        return graph

    def visit(rewriter: Rewriter, node: Node) -> bool:
        attrs = with_bodies(node, lambda _, body: guard_layer_norms(body)) if is_well_formed(node) else None
        rewriter.copy(node, attrs=attrs)
        return True

    guarded = rewrite(graph, visit)
    for later, earlier in waits.items():
        twin = guarded.nodes[later.name]
        twin.after = [*twin.after, guarded.nodes[earlier.name]]
    return guarded
