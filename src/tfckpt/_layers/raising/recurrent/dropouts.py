"""Keeping the dropouts around a recurrent cell.

One that is on only in training is an Identity, which the recogniser looks through. So while cells are fused, it is a
`_Dropout` that keeps its marks.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Graph, Node, Value, all_nodes
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.bodies import rewrite_throughout
from tfckpt._graph.passes.dropout import AXES, RATE, TAKEN_IN
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.patterns import SELECTS, scalar_of
from tfckpt._graph.rewrite import Rewriter
from tfckpt._graph.walks import reach


def _is_times_ones(node: Node) -> bool:
    if node.op != "Mul":
        return False
    x, ones = node.inputs[0], node.inputs[1].node
    if ones.op == "Fill" and ones.inputs[0].node.op == "Shape" and scalar_of(ones.inputs[1]) == 1:
        return ones.inputs[0].node.inputs[0] is x
    return ones.op == "OnesLike" and ones.inputs[0] is x


def without_idle_masks(graph: Graph) -> Graph:
    """For inference, Keras's LSTM and GRU multiply their whole input by ones, in place of its dropout."""
    idle = set(filter(_is_times_ones, all_nodes(graph)))

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node in idle:
            rewriter.replace(node, [rewriter[node.inputs[0]]])
        return node in idle

    return without_unused(rewrite_throughout(graph, visit)) if idle else graph


def _drops_state(node: Node) -> bool:
    """Whether it lies on the way from one turn of a loop to the next."""
    results = {value.node for value in node.graph.results} if node.graph.name else set()
    return not results.isdisjoint(reach([node], lambda each: [user for user in each.users if user.op in SELECTS]))


def with_dropout_ops(graph: Graph, *, of_states: bool = True) -> Graph:
    """The dropout of a weight, or of the ones that Keras multiplies a step by, is part of the cell."""
    marked = (node for node in all_nodes(graph) if node.op == "Identity" and node.attrs.get(RATE))
    marked = (node for node in marked if of_states or not _drops_state(node))
    known = Evaluator()
    chosen = {node for node in marked if node.inputs[0].node.op != "Const" and known.filling(node.inputs[0]) != 1}

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node in chosen:
            rate = Builder(rewriter.new, node.name).constant(float(node.attrs[RATE]), name="rate")
            rewriter.copy(node, op="_Dropout", inputs=[rewriter[node.inputs[0]], rate])
        return node in chosen

    return rewrite_throughout(graph, visit) if chosen else graph


def with_dropout_marks(graph: Graph) -> Graph:
    chosen = {node for node in all_nodes(graph) if node.op == "_Dropout" and RATE in node.attrs}

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node in chosen:
            rewriter.copy(node, op="Identity", inputs=[rewriter[node.inputs[0]]])
        return node in chosen

    return without_unused(rewrite_throughout(graph, visit)) if chosen else graph


def dropout_of_steps(build: Builder, steps: Sequence[Node], inputs: list[Value]) -> Value:
    """One dropout for a whole sequence, in place of these. The steps are the first axis of its input."""
    first = steps[0]
    attrs = {**first.attrs, TAKEN_IN: tuple(step.name for step in steps)}
    attrs |= {AXES: tuple(axis + 1 for axis in attrs[AXES])} if AXES in attrs else {}
    own = Builder(build.graph, origin=first.origin)
    return own.add(first.name, first.op, inputs, attrs, (inputs[0].dtype, None)).outputs[0]
