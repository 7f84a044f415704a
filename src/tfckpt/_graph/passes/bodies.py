"""How the bodies of an If, a Case and a While correspond to the node's own inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable

from tfckpt._graph.graph import Graph, Node, Value, ancestors, descendants
from tfckpt._graph.ops import Trait, has, source_of
from tfckpt._graph.rewrite import Rewriter, rewrite, with_bodies
from tfckpt._graph.walks import reach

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


def counters(loop: Node) -> set[int]:
    """The positions of a While's integer variables that go up by one on each turn. Fold the graph first."""
    body = loop.body("body")
    assert body is not None

    def counts(argument: Value, result: Value) -> bool:
        step = result.node
        if step.op not in ("Add", "AddV2") or argument not in step.inputs:
            return False
        amount = step.inputs[1 if step.inputs[0] is argument else 0].constant()
        return amount is not None and amount.dtype.kind == "i" and amount.tolist() == 1

    pairs = enumerate(zip(body.arguments, body.results, strict=True))
    return {
        number for number, (argument, result) in pairs if counts(argument, result) and loop.inputs[number].shape == ()
    }


def limits_of(loop: Node) -> list[tuple[int, Value]]:
    """For a While that runs only until counters reach limits: each counter's position, and its limit in the `cond`.

    The limits are the same on every turn. For any other loop the list is empty.
    """
    cond = loop.body("cond")
    assert cond is not None
    counting, same = {cond.arguments[number]: number for number in counters(loop)}, unchanging(loop)
    changing = descendants(value.node for number, value in enumerate(cond.arguments) if number not in same)
    tests = reach([cond.results[0].node], lambda node: node.sources if node.op == "LogicalAnd" else [])
    limits = []
    for test in (node for node in cond.order if node in tests and node.op != "LogicalAnd"):
        if test.op != "Less" or test.inputs[0] not in counting or test.inputs[1].node in changing:
            return []
        if any(has(node, Trait.RANDOM) for node in ancestors([test.inputs[1].node])):
            return []
        limits.append((counting[test.inputs[0]], test.inputs[1]))
    return limits


def rewrite_throughout(graph: Graph, visit: Callable[[Rewriter, Node], bool]) -> Graph:
    """As `rewrite`, and in the same way in every branch and loop."""

    def visit_all(rewriter: Rewriter, node: Node) -> bool:
        if not is_well_formed(node):
            return visit(rewriter, node)
        rewriter.copy(node, attrs=with_bodies(node, lambda _, body: rewrite(body, visit_all)))
        return True

    return rewrite(graph, visit_all)
