"""Keeping TensorFlow from fusing a frozen layer norm wrongly.

With oneDNN, TensorFlow 2.21 replaces `x * inv + (offset - mean * inv)` by one op when the scale and the offset are
constants. That op gets an epsilon of 0.001, whatever the graph says. It fuses no node that has an ordering edge, so one
of the two products is made to wait for the other, which changes no value.
"""

from __future__ import annotations

from tfckpt._graph.graph import Graph, Node
from tfckpt._graph.passes.bodies import is_well_formed
from tfckpt._graph.patterns import ADDS, Match, Matcher, Name, op
from tfckpt._graph.rewrite import Rewriter, rewrite, with_bodies

_INVERSE = Name(op("Rsqrt") * op("Const"))
_SCALED, _CENTRE = Name(Name() * _INVERSE), Name(op("Mean") * _INVERSE)
_NORM = _SCALED - _CENTRE + Name()


def _products(node: Node) -> Match | None:
    """Those of the norm that ends in this node, if any."""
    is_likely = node.op in ADDS and any(value.node.op == "Sub" for value in node.inputs)
    return Matcher().match(_NORM, node.outputs[0]) if is_likely else None


def guard_layer_norms(graph: Graph) -> Graph:
    nodes = graph.nodes.values()
    waits = {found[_CENTRE].node: found[_SCALED].node for found in map(_products, nodes) if found}
    if not waits and not any(map(is_well_formed, nodes)):
        return graph

    def visit(rewriter: Rewriter, node: Node) -> bool:
        attrs = with_bodies(node, lambda _, body: guard_layer_norms(body)) if is_well_formed(node) else None
        rewriter.copy(node, attrs=attrs)
        return True

    guarded = rewrite(graph, visit)
    for later, earlier in waits.items():
        twin = guarded.nodes[later.name]
        twin.after = list(dict.fromkeys([*twin.after, guarded.nodes[earlier.name]]))
    return guarded
