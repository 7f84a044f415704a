"""Cutting a graph down to what some values need."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value, in_order, needed
from tfckpt._graph.passes.bodies import LOOP_OPS, is_well_formed, retyped
from tfckpt._graph.rewrite import Rewriter, rewrite, with_bodies


def prune(
    graph: Graph, results: Sequence[Value], arguments: Sequence[Value] = (), effects: Sequence[Node] = ()
) -> Graph:
    """The graph that gives `results` and runs `effects` when it is fed `arguments`, which may be any values."""
    rewriter = Rewriter(graph)
    new, kept = rewriter.new, needed([*results, *effects], set(arguments))
    for value in arguments:
        # An argument keeps its node's name, unless that node still runs for another output.
        name = value.node.name if value.node not in kept and not value.number else ""
        name = name if name and name not in new.nodes else new.fresh_name(f"{value.node.name}_{value.number}")
        node = new.add(name, ARGUMENT, (), {}, [(value.dtype, value.shape)])
        node.origin = value.node.origin
        rewriter[value] = node.outputs[0]
        new.arguments.append(node.outputs[0])
    for node in in_order(node for node in graph.nodes.values() if node in kept):
        rewriter.copy(node)
    rewriter.close_loops()
    new.results = [rewriter[value] for value in results]
    new.effects = rewriter.standing_for(effects)
    new.reserved = ()
    return new


def _arguments_used(body: Graph, results: Iterable[int]) -> set[int]:
    kept = needed([*(body.results[number] for number in results), *body.effects])
    return {number for number, value in enumerate(body.arguments) if value.node in kept}


def _parts_used(node: Node, outputs: set[int]) -> tuple[list[int], list[int]]:
    """The arguments and the results that its bodies need to give these outputs."""
    if node.op not in LOOP_OPS:
        return sorted(set().union(*(_arguments_used(body, outputs) for body in node.bodies))), sorted(outputs)
    cond, body = node.body("cond"), node.body("body")
    assert cond is not None and body is not None
    carried = outputs | _arguments_used(cond, [0])
    while not (more := _arguments_used(body, carried)) <= carried:
        carried |= more
    return sorted(carried), sorted(carried)


def _narrowed(rewriter: Rewriter, node: Node, arguments: list[int], results: list[int]) -> None:
    def narrow(attribute: str, body: Graph) -> Graph:
        kept = body.results if attribute == "cond" else [body.results[number] for number in results]
        return without_unused(prune(body, kept, [body.arguments[number] for number in arguments], body.effects))

    inputs = [rewriter[value] for value in _inputs_used(node, arguments)]
    outputs = [node.outputs[number] for number in results]
    attrs = retyped(node, with_bodies(node, narrow), inputs, [value.dtype for value in outputs])
    attrs["output_shapes"] = tuple(ShapeAttr(value.stated) for value in outputs)
    twin = rewriter.new.add(node.name, node.op, inputs, attrs, [(value.dtype, value.stated) for value in outputs])
    twin.origin, twin.after, rewriter.waits[node] = node.origin, rewriter.after(node), [twin]
    for old, new in zip(outputs, twin.outputs, strict=True):
        rewriter[old], new.shape = new, old.shape


def _inputs_used(node: Node, arguments: list[int]) -> list[Value]:
    first = 0 if node.op in LOOP_OPS else 1  # the predicate
    return [*node.inputs[:first], *(node.inputs[first + number] for number in arguments)]


def without_unused(graph: Graph) -> Graph:
    """The same function without what nothing needs, down to single outputs of an If and variables of a While.

    Rebuild TensorFlow 1 control flow first.
    """
    values = set(graph.results)
    nodes = {*graph.effects, *(value.node for value in (*graph.arguments, *graph.results))}
    parts: dict[Node, tuple[list[int], list[int]]] = {}
    for node in reversed(graph.order):
        if node in nodes:
            inputs = node.inputs
            if is_well_formed(node):
                parts[node] = _parts_used(node, {value.number for value in node.outputs if value in values})
                inputs = _inputs_used(node, parts[node][0])
            values.update(inputs)
            nodes.update((*node.after, *(value.node for value in inputs)))

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node in parts:
            _narrowed(rewriter, node, *parts[node])
        return node in parts

    return rewrite(graph, visit, (node for node in graph.order if node in nodes))
