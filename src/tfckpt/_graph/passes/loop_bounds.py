"""Handing a loop its bound from outside, where that can be measured. Folding moves a constant back in."""

from __future__ import annotations

from collections.abc import Sequence

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.passes.bodies import LOOP_OPS, is_well_formed, retyped
from tfckpt._graph.rewrite import Rewriter, rewrite, with_bodies


def with_bounds_outside(graph: Graph) -> Graph:
    """Each integer in the test of a While becomes one of its variables. Rebuild TensorFlow 1 control flow first."""
    return rewrite(graph, _visit) if any(map(_bounds, graph.nodes.values())) else graph


def _bounds(node: Node) -> list[Value]:
    cond = node.body("cond") if node.op in LOOP_OPS and is_well_formed(node) else None
    constants = [inner.outputs[0] for inner in cond.nodes.values() if inner.op == "Const"] if cond else []
    return [value for value in constants if value.kind == "int" and value.shape == ()]


def _taking(body: Graph, bounds: Sequence[Value], gives_them: bool) -> Graph:
    rewriter = Rewriter(body)
    arguments = [rewriter.new.add_argument("bound", bound.dtype, ()) for bound in bounds]
    rewriter.values.update(zip(bounds, arguments, strict=True))
    for node in body.order:
        if not node.outputs or node.outputs[0] not in bounds:
            rewriter.copy(node)
    new = rewriter.finish()
    new.arguments += arguments
    new.results += arguments if gives_them else []
    return new


def _visit(rewriter: Rewriter, loop: Node) -> bool:
    if not (bounds := _bounds(loop)):
        return False
    outside = Rewriter(bounds[0].node.graph, into=rewriter.new)
    inputs = [*rewriter.inputs(loop), *(outside.copy(bound.node).outputs[0] for bound in bounds)]
    attrs = retyped(loop, with_bodies(loop, lambda name, body: _taking(body, bounds, name == "body")), inputs, ())
    outputs = [(value.dtype, value.stated) for value in (*loop.outputs, *bounds)]
    twin = rewriter.new.add(loop.name, loop.op, inputs, attrs, outputs)
    twin.origin, twin.after = loop.origin, rewriter.after(loop)
    rewriter.replace(loop, twin.outputs)
    rewriter.waits[loop] = [twin]
    return True
