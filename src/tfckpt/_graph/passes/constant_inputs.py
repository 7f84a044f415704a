"""Fixing a graph's inputs, and removing the branches that are then never taken. Every other node keeps its name."""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt._graph.graph import ARGUMENT, BACK_EDGES, Graph, Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.bodies import IF_OPS, branches, is_well_formed
from tfckpt._graph.passes.dropout import marks_of
from tfckpt._graph.passes.frames import plain_op
from tfckpt._graph.passes.scalars import Decisions, Scalars
from tfckpt._graph.rewrite import Rewriter, rewrite, with_bodies
from tfckpt._graph.walks import reach
from tfckpt._storage.tensors.data import Data


def _looks_after_variable(node: Node) -> bool:
    """Whether it sets the variable, saves it or asks if it is set. Those go on using the variable itself."""
    passing = Trait.READS | Trait.PASSES
    onward = reach([node], lambda each: each.users if has(each, passing) else ())
    return "Initialized" in node.op or has(node, Trait.CHANGES_VARIABLE) or any(has(n, Trait.SAVES) for n in onward)


def with_constants(graph: Graph, values: Mapping[Value, Data]) -> Graph:
    """The graph with constants in place of these values. A variable stays, but its readers get the constant."""

    def constant(rewriter: Rewriter, node: Node, data: Data) -> None:
        twin = rewriter.copy(node, op="Const", inputs=(), attrs={"dtype": data.dtype, "value": data})
        twin.after, twin.outputs[0].stated = (), data.shape

    def visit(rewriter: Rewriter, node: Node) -> bool:
        fixed = [value for value in node.outputs if value in values and not has(node, Trait.VARIABLE)]
        if fixed and len(node.outputs) == 1:
            constant(rewriter, node, values[fixed[0]])
            return True
        build = Builder(rewriter.new, node.name)
        for value in fixed:
            rewriter[value] = build.constant(values[value], name="fixed")
        variables = [value for value in node.inputs if value in values and has(value.node, Trait.VARIABLE)]
        if not variables or _looks_after_variable(node):
            return False
        if has(node, Trait.READS):
            constant(rewriter, node, values[variables[0]])
        else:
            inputs = [build.constant(values[v], name="fixed") if v in variables else rewriter[v] for v in node.inputs]
            rewriter.copy(node, op=plain_op(node), inputs=inputs)
        return True

    return rewrite(graph, visit) if values else graph


class _BranchRemover:
    def __init__(self, graph: Graph) -> None:
        self.scalars = Scalars(Decisions(graph), {})
        self.dead: set[Value | Node] = set()

    def visit(self, rewriter: Rewriter, node: Node) -> bool:
        op = plain_op(node)
        if op == "Merge":
            self._merge(rewriter, node)
        elif node.op == "ControlTrigger" or has(node, Trait.VARIABLE):  # these run whichever way a cond goes
            rewriter.copy(node)
        elif not self.dead.isdisjoint([*node.inputs, *node.after]):
            self.dead.update([node, *node.outputs])
        elif op == "Switch" and len(node.inputs) == 2 and (taken := self.scalars.of(node.inputs[1])) is not None:
            source = rewriter[node.outputs[bool(taken)]] = rewriter[node.inputs[0]]
            rewriter.waits[node] = [source.node, *rewriter.after(node)]
            self.dead.add(node.outputs[not taken])
        elif not is_well_formed(node):
            rewriter.copy(node)
        elif node.op in IF_OPS and (taken := self.scalars.of(node.inputs[0])) is not None:
            then, otherwise = branches(node)
            self._branch(rewriter, node, *((then, otherwise) if taken else (otherwise, then)))
        else:
            rewriter.copy(node, attrs=with_bodies(node, lambda _, body: rewrite(body, self.visit)))
        return True

    def _merge(self, rewriter: Rewriter, node: Node) -> None:
        forward = [value for value in node.inputs if value.node.op not in BACK_EDGES]
        live = [value for value in forward if value not in self.dead]
        if not live:
            self.dead.update([node, *node.outputs])
        elif len(live) > 1 or len(live) == len(forward):
            rewriter.copy(node, inputs=[rewriter.values.get(v, v) for v in node.inputs if v not in self.dead])
        else:
            skipped = next(value for value in forward if value in self.dead)
            twin = rewriter.alias(node, rewriter[live[0]], marks_of(skipped))
            twin.outputs = twin.outputs[:1]
            if node.outputs[1].is_used:
                position = Builder(rewriter.new, node.name).constant(node.inputs.index(live[0]), name="position")
                position.node.after, rewriter[node.outputs[1]] = [twin], position

    def _branch(self, rewriter: Rewriter, node: Node, body: Graph | None, skipped: Graph | None) -> None:
        assert body is not None and skipped is not None
        inner = rewriter.enter(body, rewriter.inputs(node)[1:])
        for each in body.order:
            if each.op != ARGUMENT:
                self.visit(inner, each)
        for result, other in zip(body.results, skipped.results, strict=True):
            if marks := marks_of(other):
                inner[result] = Builder(rewriter.new, node.scope).op("Identity", inner[result], name="Dropout", **marks)
        rewriter.leave(inner, node)


def without_dead_branches(graph: Graph) -> Graph:
    """The graph in which each cond whose predicate is constant is only the branch that it takes."""
    return rewrite(graph, _BranchRemover(graph).visit)
