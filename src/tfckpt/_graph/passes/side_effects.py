"""Leaving out what a graph does besides computing its results, such as printing, and tying its asserts to the results.

`_Assert(x, condition)` gives `x`, and fails unless all of `condition` is true. It has the name of the assert.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

from tfckpt._graph.graph import (
    ARGUMENT,
    Graph,
    Node,
    Value,
    all_nodes,
    ancestors,
    descendants,
    inner_nodes,
)
from tfckpt._graph.ops import Trait, has, source_of
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._graph.passes import bodies
from tfckpt._graph.passes.frames import has_frames
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.rewrite import Rewriter, rewrite, with_bodies
from tfckpt._graph.walks import reach

ASSERT = "_Assert"
_NEED_VALUES = Trait.PLACEHOLDER | Trait.PIPELINE | Trait.VARIABLE
_CHECK_NUMERICS = ("CheckNumerics", "CheckNumericsV2")
_ONLY_READING = ("ResourceGather", "LookupTableFind", "LookupTableSize", "HashTable", "MutableHashTable")


def _acts_itself(node: Node) -> bool:
    if node.op == ARGUMENT or node.op in bodies.CONTROL_FLOW_OPS or node.op.startswith(_ONLY_READING):
        return False
    if has(node, Trait.VARIABLE | Trait.READS | Trait.RANDOM):
        return False
    signature = signature_of(node.op)
    return signature is None or signature.stateful or has(node, Trait.CHANGES_VARIABLE | Trait.CHECKS)


def acts(node: Node) -> bool:
    """Whether it changes or checks something, so that it matters when it runs."""
    return _acts_itself(node) or any(map(_acts_itself, inner_nodes([node])))


def without_idle_waits(graph: Graph) -> Graph:
    """Drop the ordering edges that have no op which does something before them or after them.

    A TensorFlow 2 function makes its results wait for every op that has state, even one that only reads a variable.
    With those edges, a result would still need the model's input when a later tensor is fed.
    """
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


def _made_from(values: list[Value]) -> set[Node]:
    return reach((value.node for value in values), lambda node: [value.node for value in node.inputs])


def _is_guard(node: Node) -> bool:
    """Whether it is the If in which TensorFlow wraps an assert, so that the message is put together only on failure."""
    if node.op not in bodies.IF_OPS or not bodies.is_well_formed(node):
        return False
    otherwise = bodies.branches(node)[1]
    assert otherwise is not None
    given = dict(zip(otherwise.arguments, node.inputs[1:], strict=True))
    conditions = (source_of(each.inputs[0]) for each in otherwise.nodes.values() if each.op == "Assert" and each.inputs)
    return any(each in given and source_of(given[each]) is source_of(node.inputs[0]) for each in conditions)


def _asserts(graph: Graph, needed: set[Node]) -> Iterator[Node]:
    """Those on what is computed from the arguments. Any other is about a part of the model that was cut off."""
    arguments = {value.node for value in graph.arguments}
    for node in graph.order:
        if node.inputs and (node.op in ("Assert", *_CHECK_NUMERICS) or _is_guard(node)):
            sources = _made_from([node.inputs[0]])
            is_cut_off = any(has(each, _NEED_VALUES) for each in sources - needed)
            if not is_cut_off and not arguments.isdisjoint(sources):
                yield node


def _asserted(graph: Graph, x: Value, conditions: dict[str, Value]) -> Value:
    """For a list that an item has just been written to, the item takes the asserts."""
    node = x.node
    if node.op in ("TensorListSetItem", "TensorListPushBack"):
        inputs = [*node.inputs[:-1], _asserted(graph, node.inputs[-1], conditions)]
        return graph.add(graph.fresh_name(node.name), node.op, inputs, node.attrs, [(x.dtype, x.stated)]).outputs[0]
    for name, condition in conditions.items() if x.dtype is not None and x.dtype.kind != "opaque" else ():
        x = graph.add(graph.fresh_name(name), ASSERT, [x, condition], {}, [(x.dtype, x.shape)]).outputs[0]
    return x


def _copy_unordered(rewriter: Rewriter, node: Node) -> None:
    def pure(attribute: str, body: Graph) -> Graph:
        is_loop_body = node.op in bodies.LOOP_OPS and attribute == "body"
        return _pure(body, {*bodies.counters(node), *bodies.unchanging(node)} if is_loop_body else ())

    if node.op == "PlaceholderWithDefault" or (has(node, Trait.PASSES) and has(node, Trait.CHECKS)):
        twin = rewriter.alias(node, rewriter[node.inputs[0]])
    else:
        twin = rewriter.copy(node, attrs=with_bodies(node, pure) if bodies.is_well_formed(node) else None)
    twin.after, rewriter.waits[node] = (), ()


def _pure(graph: Graph, unchecked: Container[int]) -> Graph:
    """The results at the positions `unchecked` take no asserts."""
    needed = _made_from([*graph.arguments, *graph.results])
    asserts = list(_asserts(graph, needed))
    kept = needed | _made_from([node.inputs[0] for node in asserts])
    rewriter = Rewriter(graph)
    for node in (node for node in graph.order if node in kept):
        _copy_unordered(rewriter, node)
    conditions = {}
    for node in asserts:
        tested = rewriter[node.inputs[0]]
        finite = node.op in _CHECK_NUMERICS
        conditions[node.name] = Builder(rewriter.new, node.name).op("IsFinite", tested) if finite else tested
    pure = rewriter.finish()
    pure.effects = []
    if conditions:
        pure.results = [x if n in unchecked else _asserted(pure, x, conditions) for n, x in enumerate(pure.results)]
    return pure


def without_side_effects(graph: Graph) -> Graph:
    """Only what the results are made from, with no ordering edges. A placeholder with a default becomes that default.

    Rebuild TensorFlow 1 control flow first.
    """
    computed = [number for number, value in enumerate(graph.results) if value not in graph.arguments]
    return _pure(graph, set(range(len(graph.results))) - set(computed[:1]))  # every run computes all results


def asserts_in(graph: Graph) -> list[Node]:
    return [node for node in all_nodes(graph) if node.op == ASSERT]


def without_asserts(graph: Graph, asserts: Container[Node]) -> Graph:
    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node in asserts:
            rewriter.replace(node, rewriter.inputs(node))
        return node in asserts

    return without_unused(bodies.rewrite_throughout(graph, visit))
