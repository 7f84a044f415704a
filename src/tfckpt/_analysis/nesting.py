"""Which nodes lie inside a TensorFlow 1 cond or while loop."""

from __future__ import annotations

from tfckpt._graph.graph import Graph, Node, is_loop_merge
from tfckpt._graph.passes.frames import is_loop_switch, plain_op


def _step(node: Node) -> int:
    """1 for a node that leads into a cond or a loop, and -1 for one that leads out."""
    op = plain_op(node)
    if op == "Enter" or (op == "Switch" and not is_loop_switch(node)):
        return 1
    if op == "Exit" or (op == "Merge" and not is_loop_merge(node)):
        return -1
    return 0


def control_depths(graph: Graph) -> dict[Node, int]:
    """How many conds and loops enclose each node. Only at depth 0 can it be fetched."""
    depths = dict.fromkeys(graph.nodes.values(), 0)
    if not any(node.op.endswith(("Switch", "Enter")) for node in depths):
        return depths
    inside: set[Node] = set()  # the nodes that have a source in a cond or a loop
    for node in graph.order:
        if node in inside or node.op.endswith(("Switch", "Enter")):
            around = max([depths.get(source, 0) for source in node.sources], default=0)
            depths[node] = max(0, around + _step(node))
            inside.update([*node.users, *node.followers] if depths[node] else ())
    return depths
