"""How the bodies of an If, a Case and a While correspond to the node's own inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfckpt._graph.graph import Graph, Node, Value, ancestors, descendants, in_order
from tfckpt._graph.ops import Trait, has, source_of
from tfckpt._graph.patterns import Matcher, Name
from tfckpt._graph.rewrite import Rewriter, rewrite, with_bodies
from tfckpt._graph.walks import reach
from tfckpt._storage.tensors.dtypes import DType

LOOP_OPS = frozenset({"While", "StatelessWhile"})
IF_OPS = frozenset({"If", "StatelessIf"})
#: Other ops, such as a dataset's, have functions too, but passes leave those as they are.
CONTROL_FLOW_OPS = frozenset({*LOOP_OPS, *IF_OPS, "Case", "StatelessCase"})
_ABOUT_VALUES = ("_read_only_resource_inputs", "_output_shapes", "_handle_dtypes", "_handle_shapes")
_COUNTER = Name()


def branches(node: Node) -> list[Graph | None]:
    """An If's then and else, or a Case's branches in order."""
    if node.op in IF_OPS:
        return [node.body("then_branch"), node.body("else_branch")]
    return [function.body for function in node.functions()]


def passed_by(node: Node) -> Sequence[Value]:
    """The inputs that are the arguments of its bodies. An If or a Case first takes what chooses the branch."""
    return node.inputs[1:] if node.op in CONTROL_FLOW_OPS and node.op not in LOOP_OPS else node.inputs


def retyped(
    node: Node, attrs: Mapping[str, Any], inputs: Sequence[Value], results: Sequence[DType | None]
) -> dict[str, Any]:
    """The attributes for a copy of the node that takes and gives other values."""
    kept = {name: item for name, item in attrs.items() if name not in _ABOUT_VALUES}
    types = tuple(value.dtype for value in inputs)
    return kept | ({"T": types} if node.op in LOOP_OPS else {"Tin": types[1:], "Tout": tuple(results)})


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


def _turns(loop: Node) -> Iterator[tuple[int, Value, Value]]:
    """Each variable of a While: its position, and what it is before a turn and after it."""
    body = loop.body("body")
    assert body is not None
    return zip(range(len(body.arguments)), body.arguments, body.results, strict=True)


def unchanging(loop: Node) -> set[int]:
    """The positions of a While's variables that its body hands on as they came."""
    return {number for number, before, after in _turns(loop) if source_of(after) is before}


def counters(loop: Node) -> set[int]:
    """The positions of a While's integer variables that go up by one on each turn. Fold the graph first."""
    matcher, found = Matcher(through=lambda value: value), set()
    for number, before, after in _turns(loop):
        is_integer = before.kind == "int" and loop.inputs[number].shape == ()
        if is_integer and matcher.match(_COUNTER + 1, after) == {_COUNTER: before}:
            found.add(number)
    return found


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


def rewrite_throughout(graph: Graph, visit: Callable[[Rewriter, Node], bool], first: Iterable[Node] = ()) -> Graph:
    """As `rewrite`, in every branch and loop too. The nodes in `first` are written as early as can be."""
    early = ancestors(first)

    def visit_all(rewriter: Rewriter, node: Node) -> bool:
        if not is_well_formed(node):
            return visit(rewriter, node)
        rewriter.copy(node, attrs=with_bodies(node, lambda _, body: rewrite_throughout(body, visit, early)))
        return True

    ahead = in_order(filter(early.__contains__, graph.nodes.values()))
    return rewrite(graph, visit_all, dict.fromkeys([*ahead, *graph.order]))
