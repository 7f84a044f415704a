"""Dropping the ordering edges that order nothing.

A TensorFlow 2 function makes its results wait for every op that has state, even one that only reads a variable. With
those edges, a result would still need the model's input when a later tensor is fed.
"""

from __future__ import annotations

from tfckpt._graph.graph import ARGUMENT, Graph, Node, ancestors, descendants, nested_graphs
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._graph.passes.bodies import CONTROL_FLOW_OPS
from tfckpt._graph.passes.frames import has_frames
from tfckpt._graph.rewrite import Rewriter, rewrite

_ONLY_READING = ("ResourceGather", "LookupTableFind", "LookupTableSize", "HashTable", "MutableHashTable")


def _acts_itself(node: Node) -> bool:
    if node.op == ARGUMENT or node.op in CONTROL_FLOW_OPS or node.op.startswith(_ONLY_READING):
        return False
    if has(node, Trait.VARIABLE | Trait.READS | Trait.RANDOM):
        return False
    signature = signature_of(node.op)
    return signature is None or signature.stateful or has(node, Trait.CHANGES_VARIABLE | Trait.CHECKS)


def acts(node: Node) -> bool:
    """Whether it changes or checks something, so that it matters when it runs."""
    inner = (part for body in nested_graphs([node]) for part in body.nodes.values())
    return _acts_itself(node) or any(map(_acts_itself, inner))


def without_idle_waits(graph: Graph) -> Graph:
    """An edge stays if an op that does something lies before it or after it."""
    if has_frames(graph):
        return graph  # there, an edge also ties a node to its branch or its loop
    acting = [node for node in graph.nodes.values() if acts(node)]
    before, after = ancestors(acting), descendants(acting)

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if not node.after or node in before:
            return False
        rewriter.copy(node).after = rewriter.standing_for(earlier for earlier in node.after if earlier in after)
        return True

    return rewrite(graph, visit)
