"""A loop over the rows of a list stops at a constant, where their number was known when the graph was built."""

from __future__ import annotations

from tfckpt._analysis.axes.trace import Trace
from tfckpt._ir.graph import Graph, Node
from tfckpt._ops.symbols import Dim
from tfckpt._passes.bodies import LOOP_OPS

_ROW_OPS = ("TensorArrayRead", "TensorArrayWrite", "TensorListGetItem", "TensorListSetItem")


def link_loop_bounds(trace: Trace) -> None:
    """Tie the bounds in each loop's condition to the lists of just that length that its body goes through."""
    lengths: dict[Graph, list[tuple[Node, Dim]]] = {}
    for node in trace.order:
        if node.op.startswith(_ROW_OPS) and node.inputs and (store := trace.symbolic(node.inputs[0]).store):
            lengths.setdefault(node.graph, []).append((node, store.length))
    for node in trace.order if lengths else ():
        if node.op == "LoopCond":
            inside = [length for user, length in lengths.get(node.graph, ()) if user.name.startswith(f"{node.scope}/")]
            _link(trace, _comparisons(node), inside)
        elif node.op in LOOP_OPS and (cond := node.body("cond")) and (body := node.body("body")):
            _link(trace, list(cond.nodes.values()), [length for _, length in lengths.get(body, ())])


def _comparisons(condition: Node) -> list[Node]:
    tests = [value.node for value in condition.inputs]
    return [*tests, *(value.node for test in tests if test.op == "LogicalAnd" for value in test.inputs)]


def _link(trace: Trace, tests: list[Node], lengths: list[Dim]) -> None:
    limits = (trace.symbolic(test.inputs[-1]).cells for test in tests if test.op == "Less" and test.inputs)
    for bound in (cells[0] for cells in limits if cells and not cells[0].root.computed):
        for length in lengths:
            if bound.size is not None and bound.size == length.size:
                bound.merge(length)
