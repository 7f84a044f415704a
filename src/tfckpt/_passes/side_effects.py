"""Leaving out what a graph does besides computing its results, such as checks and prints."""

from __future__ import annotations

from tfckpt._ir.graph import Graph, Node
from tfckpt._ir.rewrite import Rewriter, rewrite, with_bodies
from tfckpt._ir.walks import reach
from tfckpt._ops import Trait, has
from tfckpt._passes.bodies import is_well_formed


def _visit(rewriter: Rewriter, node: Node) -> bool:
    if node.op == "PlaceholderWithDefault" or (has(node, Trait.PASSES) and has(node, Trait.CHECKS)):
        twin = rewriter.copy(node, op="Identity", inputs=rewriter.inputs(node)[:1], attrs={"T": node.outputs[0].dtype})
    else:
        bodies = with_bodies(node, lambda _, body: without_side_effects(body)) if is_well_formed(node) else None
        twin = rewriter.copy(node, attrs=bodies)
    twin.after, rewriter.waits[node] = (), ()
    return True


def without_side_effects(graph: Graph) -> Graph:
    """Only what the results are made from, with no ordering edges. A placeholder with a default becomes that default.

    Rebuild TensorFlow 1 control flow first.
    """
    ends = (value.node for value in (*graph.arguments, *graph.results))
    kept = reach(ends, lambda node: [value.node for value in node.inputs])
    pure = rewrite(graph, _visit, (node for node in graph.order if node in kept))
    pure.effects = []
    return pure
