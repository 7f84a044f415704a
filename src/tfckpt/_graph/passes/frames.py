"""Which TensorFlow 1 conds and loops each value lies in.

A Switch sends its input to one of two outputs, and what hangs from the other does not run. A Merge takes whichever
input ran. A loop is a frame that values go into by an Enter and leave by an Exit:

    Enter -> Merge -> Switch -> (body) -> NextIteration -> back to the Merge
               |        ^  `--> Exit
            (cond) -> LoopCond
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from tfckpt._graph.graph import BACK_EDGES, Graph, Node, Value, is_loop_merge
from tfckpt._graph.ops import source_of


class Branch(NamedTuple):
    predicate: Value
    taken: bool


class Frame(NamedTuple):
    name: str


#: The outermost first. The top level is the empty tuple.
Place: TypeAlias = tuple[Branch | Frame, ...]


def plain_op(node: Node) -> str:
    """RefSwitch and its kind work as Switch does."""
    return node.op.removeprefix("Ref")


def is_loop_switch(node: Node) -> bool:
    return plain_op(node) == "Switch" and len(node.inputs) == 2 and node.inputs[1].node.op == "LoopCond"


def has_frames(graph: Graph) -> bool:
    """Whether the graph has TensorFlow 1 control flow."""
    return any(plain_op(node) in ("Switch", "Merge", "Enter") for node in graph.nodes.values())


def from_outside(value: Value) -> Value | None:
    """What a value was before a Switch took it into a branch, or an Enter took it unchanging into a loop."""
    node, op = value.node, plain_op(value.node)
    is_taken_in = (op == "Switch" and not is_loop_switch(node)) or (op == "Enter" and node.attrs.get("is_constant"))
    return node.inputs[0] if is_taken_in and node.inputs else None


def _deepest(places: Iterable[Place | None]) -> Place | None:
    """The place that lies in all the others, if there is one."""
    deepest: Place = ()
    for place in places:
        if place is None:
            return None
        shorter, deepest = (deepest, place) if len(place) > len(deepest) else (place, deepest)
        if deepest[: len(shorter)] != shorter:
            return None
    return deepest


class Places:
    """A place is None where the ops do not nest as tf.cond and tf.while_loop write them."""

    def __init__(self, graph: Graph) -> None:
        #: Where each node's outputs lie. Those of a cond's Switch lie one deeper.
        self.of_node: dict[Node, Place | None] = {}
        for node in graph.order:
            self.of_node[node] = self._place(node)

    def of(self, value: Value) -> Place | None:
        node = value.node
        place = self.of_node.get(node, ())
        if place is None or plain_op(node) != "Switch" or is_loop_switch(node):
            return place
        return (*place, Branch(source_of(node.inputs[1]), value.number == 1)) if len(node.inputs) == 2 else None

    def _place(self, node: Node) -> Place | None:
        op = plain_op(node)
        if op == "Merge" and not is_loop_merge(node):
            return self._joined(node)
        inputs = [self.of(value) for value in node.inputs if value.node.op not in BACK_EDGES]
        place = _deepest([*inputs, *(self.of_node.get(earlier, ()) for earlier in node.after)])
        if place is None or (op in ("Switch", "Enter", "Exit") and len(node.inputs) != 1 + (op == "Switch")):
            return None
        if op == "Enter":
            return (*place, Frame(str(node.attrs.get("frame_name"))))
        if op == "Exit":
            return place[:-1] if place and isinstance(place[-1], Frame) else None
        return place

    def _joined(self, merge: Node) -> Place | None:
        places = [self.of(value) for value in merge.inputs]
        if len(places) != 2 or not places[0] or not places[1] or places[0][:-1] != places[1][:-1]:
            return None
        first, second = places[0][-1], places[1][-1]
        opposite = isinstance(first, Branch) and second == Branch(first.predicate, not first.taken)
        return places[0][:-1] if opposite else None


def _step(node: Node) -> int:
    """1 for a node that leads into a cond or a loop, and -1 for one that leads out."""
    op = plain_op(node)
    if op == "Enter" or (op == "Switch" and not is_loop_switch(node)):
        return 1
    if op == "Exit" or (op == "Merge" and not is_loop_merge(node)):
        return -1
    return 0


def control_depths(graph: Graph) -> dict[Node, int]:
    """How many conds and loops enclose each node. Only at depth 0 can it be fetched.

    It is faster than `Places`, and also has an answer for the loops that gradients make.
    """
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
