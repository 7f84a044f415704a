"""Which ops a graph runs, and which of them TensorFlow 2 lacks."""

from __future__ import annotations

from collections.abc import Collection

from tfckpt._graph.graph import OPAQUE, Node, nested_graphs
from tfckpt._graph.ops.signatures import signature_of


def ops_run_by(nodes: Collection[Node]) -> set[str]:
    """The ops of the nodes and of their bodies. A function that serves as an op is not among them."""
    inner = (node for body in nested_graphs(nodes) for node in body.nodes.values())
    return {node.op for node in (*nodes, *inner) if node.op not in node.graph.functions}


def lacking_in_tensorflow_2(nodes: Collection[Node]) -> list[str]:
    """Most of these were in tf.contrib. The others come from an add-on library or from the author's own code."""

    def is_lacking(op: str) -> bool:
        signature = signature_of(op)
        return not op.startswith(("_", OPAQUE)) if signature is None else signature.tf1_only

    return sorted(filter(is_lacking, ops_run_by(nodes)))


def why_opaque(node: Node) -> str | None:
    """For a Keras layer whose code is not in the file: why it cannot run, to follow its name in a sentence."""
    return str(node.attrs["_reason"]) if node.op.startswith(OPAQUE) and "_reason" in node.attrs else None
