"""How the bodies of an If, a Case and a While correspond to the node's own inputs and outputs."""

from __future__ import annotations

from tfckpt._ir.graph import Graph, Node
from tfckpt._ops import source_of

LOOP_OPS = frozenset({"While", "StatelessWhile"})
IF_OPS = frozenset({"If", "StatelessIf"})
#: Other ops, such as a dataset's, have functions too, but passes leave those as they are.
CONTROL_FLOW_OPS = frozenset({*LOOP_OPS, *IF_OPS, "Case", "StatelessCase"})


def branches(node: Node) -> list[Graph | None]:
    """An If's then and else, or a Case's branches in order."""
    if node.op in IF_OPS:
        return [node.body("then_branch"), node.body("else_branch")]
    return [function.body for function in node.functions()]


def is_well_formed(node: Node) -> bool:
    """Whether it is control flow whose bodies are all there, and take and give as many values as they should."""
    if node.op in LOOP_OPS:
        count = len(node.inputs)
        wanted = [(node.body("cond"), count, 1), (node.body("body"), count, count)]
        if len(node.outputs) != count:
            return False
    elif node.op in CONTROL_FLOW_OPS:
        wanted = [(body, len(node.inputs) - 1, len(node.outputs)) for body in branches(node)]
    else:
        return False
    fits = (body and (len(body.arguments), len(body.results)) == (taken, given) for body, taken, given in wanted)
    return bool(wanted) and all(fits) and len(node.bodies) == len(wanted)


def unchanging(loop: Node) -> set[int]:
    """The positions of a While's variables that its body hands on as they came."""
    body = loop.body("body")
    assert body is not None
    pairs = enumerate(zip(body.arguments, body.results, strict=True))
    return {number for number, (argument, result) in pairs if source_of(result) is argument}
