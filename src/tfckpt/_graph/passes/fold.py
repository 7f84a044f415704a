"""Working out what does not depend on the inputs: shapes, axes, and which way an If goes.

Ops that only hand a value on are left out, and a constant that a branch or a loop is given moves inside it. Weights are
never folded, so that a batch norm stays one. Rebuild TensorFlow 1 control flow first, and prune afterwards.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value, all_nodes
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.ops.kernels import ABOUT_SHAPES, can_evaluate, is_partial
from tfckpt._graph.passes.bodies import IF_OPS, LOOP_OPS, branches, is_well_formed, unchanging
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.passes.side_effects import ASSERT
from tfckpt._graph.rewrite import Rewriter, with_bodies
from tfckpt._lazy import Array
from tfckpt._storage.tensors.data import InMemory

#: Marks a constant that was worked out from plain numbers, and so is no weight.
FOLDED = "_folded"
#: Folding shows more shapes, and those let more be folded. Real models need two or three rounds.
_MOST_ROUNDS = 8


def is_weight(node: Node) -> bool:
    """Whether a constant holds learned values. In a frozen graph, any table of floats may."""
    value = node.outputs[0]
    return value.kind == "float" and (node.stored is not None or (bool(value.shape) and FOLDED not in node.attrs))


def _stands_alone(value: Value) -> bool:
    """Whether a copy of its node means the same in any graph: a constant, or the handle of a named resource."""
    node = value.node
    return node.op == "Const" or (value.type_name == "resource" and node.op != ARGUMENT and not node.inputs)


def _is_of(value: Value, *kinds: str) -> bool:
    return value.dtype is not None and value.dtype.kind in kinds and value.dtype.in_numpy


class _ConstantFolder(Evaluator):
    """It evaluates the new graphs. There, all that could be folded is a constant already."""

    def operands(self, value: Value) -> Sequence[Value]:
        return ()

    def work_out(self, value: Value) -> Array | None:
        is_number = value.node.op == "Const" and _is_of(value, "int", "float", "bool") and not is_weight(value.node)
        return super().work_out(value) if is_number else None

    def graph(self, graph: Graph, given: Mapping[int, Value]) -> Graph:
        """`given` has, by position, arguments that always get the same value, which stands alone."""
        rewriter = Rewriter(graph)
        arguments = [rewriter.copy(value.node).outputs[0] for value in graph.arguments]
        for position, value in given.items():
            rewriter[graph.arguments[position]] = Rewriter(value.node.graph, rewriter.new).copy(value.node).outputs[0]
        self._copy(rewriter)
        folded = rewriter.finish()
        folded.arguments = arguments
        return folded

    def _copy(self, rewriter: Rewriter) -> None:
        for node in rewriter.old.order:
            if node.op == ARGUMENT:
                continue
            inputs = rewriter.inputs(node)
            if is_well_formed(node):
                self._control_flow(rewriter, node, inputs)
            elif rewriter.after(node) or not (_bypass(rewriter, node, inputs) or self._fold(rewriter, node, inputs)):
                rewriter.copy(node)

    def _fold(self, rewriter: Rewriter, node: Node, inputs: Sequence[Value]) -> bool:
        if not (can_evaluate(node.op) or node.op in ABOUT_SHAPES):
            return False
        if not all(_is_of(value, "int", "float", "bool", "complex") for value in node.outputs):
            return False
        for value in inputs:
            self.array(value)
        if (outputs := self.outputs(node, inputs)) is None:
            return False
        if len(outputs) == 1 and not is_partial(outputs[0]):
            attrs = {"dtype": node.outputs[0].dtype, "value": InMemory(outputs[0]), FOLDED: True}
            constant = rewriter.copy(node, op="Const", inputs=(), attrs=attrs).outputs[0]
            constant.shape = constant.stated = outputs[0].shape
            return True
        rewriter.copy(node)
        for value, array in zip(node.outputs, outputs, strict=True):
            if is_partial(array):
                self.known[rewriter[value]] = array
            else:
                constant = rewriter[value] = Builder(rewriter.new, node.name).constant(array, name=str(value.number))
                constant.node.attrs = {**constant.node.attrs, FOLDED: True}
        return True

    def _control_flow(self, rewriter: Rewriter, node: Node, inputs: list[Value]) -> None:
        if node.op in LOOP_OPS:
            same = unchanging(node)
            given = {number: inputs[number] for number in same if _stands_alone(inputs[number])}
            rewriter.values.update({node.outputs[number]: inputs[number] for number in same})
        elif (body := self._chosen(node, inputs[0])) is not None:
            inner = rewriter.enter(body, inputs[1:])
            self._copy(inner)
            rewriter.replace(node, [inner[value] for value in body.results])
            rewriter.waits[node] = [*rewriter.waits[node], *inner.standing_for(body.effects)]
            return
        else:
            given = {number: value for number, value in enumerate(inputs[1:]) if _stands_alone(value)}

        def folded(attribute: str, body: Graph) -> Graph:
            new = self.graph(body, given)
            for number in given if attribute == "body" else ():
                new.results[number] = new.arguments[number]
            return new

        rewriter.copy(node, attrs=with_bodies(node, folded))

    def _chosen(self, node: Node, chooser: Value) -> Graph | None:
        choice, bodies = self.scalar(chooser), branches(node)
        if choice is None:
            return None
        if node.op in IF_OPS:
            return bodies[0 if choice else 1]
        return bodies[int(choice) if 0 <= choice < len(bodies) else -1]


def _without_offset(node: Node, inputs: Sequence[Value]) -> Value | None:
    """The integers x in `0 + x` and in `x - n + n`. Code for a decoder leaves those when there are no earlier steps."""
    if node.op not in ("Add", "AddV2") or node.outputs[0].kind != "int" or len(inputs) != 2:
        return None
    for x, offset in (inputs, inputs[::-1]):
        number = offset.constant() if offset.shape == () and not offset.node.stored else None
        if number is not None and number == 0:
            return x
        if number is not None and x.node.op == "Sub" and x.node.inputs[1].shape == ():
            return x.node.inputs[0] if x.node.inputs[1].constant() == number else None
    return None


def _bypass(rewriter: Rewriter, node: Node, inputs: Sequence[Value]) -> bool:
    """Leave out an op that changes nothing. An Identity that marks a dropout stays."""
    if (same := _without_offset(node, inputs)) is not None:
        rewriter.replace(node, [same])
        return True
    passes = has(node, Trait.PASSES) and not has(node, Trait.CHECKS) and "_dropout_rate" not in node.attrs
    idle_cast = node.op == "Cast" and len(inputs) == 1 and inputs[0].dtype == node.outputs[0].dtype
    holds = node.op == ASSERT and (condition := inputs[1].constant()) is not None and condition.all()
    if not (passes or idle_cast or holds) or len(inputs) < len(node.outputs):
        return False
    for output, source in zip(node.outputs, inputs, strict=False):
        if source.shape is None and source.node.op != ARGUMENT and source.node.graph.name == node.graph.name:
            source.shape = source.stated = output.shape
    rewriter.replace(node, inputs)
    return True


def fold(graph: Graph) -> Graph:
    """It goes by `Value.shape`, so more is folded once shapes are inferred."""
    return _ConstantFolder().graph(graph, {})


def simplified(graph: Graph) -> Graph:
    """With shapes inferred, and with all folded that can be."""
    for _ in range(_MOST_ROUNDS):
        infer_shapes(graph)
        count = sum(1 for _ in all_nodes(graph))
        graph = without_unused(fold(graph))
        nodes = list(all_nodes(graph))
        if len(nodes) >= count or all(value.shape is not None for node in nodes for value in node.outputs):
            break
    return graph
