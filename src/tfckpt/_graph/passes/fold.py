"""Working out what does not depend on the inputs: shapes, axes, and which way an If goes.

Ops that only hand a value on are left out, and a constant that a branch or a loop is given moves inside it. Weights are
never folded, so that a batch norm stays one. Rebuild TensorFlow 1 control flow first, and prune afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value, all_nodes
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.bodies import IF_OPS, LOOP_OPS, branches, is_well_formed, unchanging
from tfckpt._graph.passes.evaluate import MOST_ELEMENTS, MOVES, can_evaluate, evaluate
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.passes.side_effects import ASSERT
from tfckpt._graph.rewrite import Rewriter, with_bodies
from tfckpt._graph.shape_inference import infer_shapes
from tfckpt._lazy import Array, np
from tfckpt._storage.tensors.data import InMemory

#: Marks a constant that was worked out from plain numbers, and so is no weight.
FOLDED = "_folded"
#: Folding shows more shapes, and those let more be folded. Real models need two or three rounds.
_MOST_ROUNDS = 8


def is_weight(node: Node) -> bool:
    """Whether a constant holds learned values. In a frozen graph, any table of floats may."""
    value = node.outputs[0]
    floats = value.dtype is not None and value.dtype.kind == "float"
    return floats and (node.stored is not None or (bool(value.shape) and FOLDED not in node.attrs))


def _stands_alone(value: Value) -> bool:
    """Whether a copy of its node means the same in any graph: a constant, or the handle of a named resource."""
    node = value.node
    is_handle = value.dtype is not None and value.dtype.name == "resource" and node.op != ARGUMENT
    return node.op == "Const" or (is_handle and not node.inputs)


class _ConstantFolder:
    def __init__(self) -> None:
        #: For values of the new graphs, their elements. An array of objects has None for those that are unknown.
        self.known: dict[Value, Array | None] = {}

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

    def _elements(self, value: Value) -> Array | None:
        if value not in self.known:
            node, dtype = value.node, value.dtype
            small = value.shape is not None and math.prod(size or 0 for size in value.shape) <= MOST_ELEMENTS
            plain = dtype is not None and dtype.kind in ("int", "float", "bool") and dtype.in_numpy
            self.known[value] = (
                value.constant() if node.op == "Const" and small and plain and not is_weight(node) else None
            )
        return self.known[value]

    def _partly(self, value: Value) -> Array | None:
        """The elements of a short integer tensor, as far as they are known."""
        elements, shape = self._elements(value), value.shape
        short = shape is not None and len(shape) < 2 and None not in shape and sum(size or 0 for size in shape) <= 64
        if elements is None and shape is not None and short and value.dtype and value.dtype.kind == "int":
            return np.full([size or 0 for size in shape], None)
        return elements

    def _outputs(self, node: Node, inputs: Sequence[Value]) -> list[Array] | None:
        if node.op in ("Shape", "ShapeN", "Size", "Rank"):
            return _about_shapes(node, inputs)
        if not can_evaluate(node.op):
            return None
        moved = range(len(inputs))[MOVES[node.op][0]] if node.op in MOVES else range(0)
        if node.op == "Cast" and node.outputs[0].dtype and node.outputs[0].dtype.name in ("int32", "int64"):
            moved = range(1)
        arrays = []
        for slot, value in enumerate(inputs):
            array = self._partly(value) if slot in moved else self._elements(value)
            if array is None or (array.dtype == object and slot not in moved):
                return None
            arrays.append(array)
        return evaluate(node, arrays)

    def _fold(self, rewriter: Rewriter, node: Node, inputs: Sequence[Value]) -> bool:
        plain = all(value.dtype and value.dtype.in_numpy and value.dtype.kind != "opaque" for value in node.outputs)
        outputs = self._outputs(node, inputs) if plain else None
        if outputs is None:
            return False
        whole = [array.dtype != object or None not in array.flat for array in outputs]
        twins = rewriter.copy(node).outputs if len(outputs) > 1 or not whole[0] else None
        for value, array, is_whole in zip(node.outputs, outputs, whole, strict=True):
            if not is_whole:
                self.known[rewriter[value]] = array
                continue
            assert value.dtype is not None
            data = InMemory(array.astype(value.dtype.numpy))
            if twins is None:
                attrs = {"dtype": value.dtype, "value": data, FOLDED: True}
                constant = rewriter.copy(node, op="Const", inputs=(), attrs=attrs).outputs[0]
                constant.shape = constant.stated = array.shape
            else:
                constant = rewriter[value] = Builder(rewriter.new).constant(data, name=f"{node.name}/{value.number}")
                constant.node.attrs = {**constant.node.attrs, FOLDED: True}
        return True

    def _control_flow(self, rewriter: Rewriter, node: Node, inputs: list[Value]) -> None:
        if node.op in LOOP_OPS:
            same = unchanging(node)
            given = {number: inputs[number] for number in same if _stands_alone(inputs[number])}
            rewriter.values.update({node.outputs[number]: inputs[number] for number in same})
        elif (body := self._chosen(node, inputs[0])) is not None:
            inner = Rewriter(body, rewriter.new)
            inner.values.update(zip(body.arguments, inputs[1:], strict=True))
            self._copy(inner)
            rewriter.replace(node, [inner[value] for value in body.results])
            effects = [new for effect in body.effects for new in inner.waits.get(effect, ())]
            rewriter.waits[node] = [*rewriter.waits[node], *effects]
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
        choice, bodies = self._elements(chooser), branches(node)
        if choice is None or choice.shape or choice.dtype == object:
            return None
        if node.op in IF_OPS:
            return bodies[0 if choice else 1]
        return bodies[int(choice) if 0 <= choice < len(bodies) else -1]


def _about_shapes(node: Node, inputs: Sequence[Value]) -> list[Array] | None:
    shapes = [value.shape for value in inputs if value.shape is not None]
    if not inputs or len(shapes) != len(inputs) or len(shapes) != len(node.outputs):
        return None
    if node.op == "Rank":
        return [np.array(len(shapes[0]))]
    if node.op == "Size":
        return None if None in shapes[0] else [np.array(math.prod(size or 0 for size in shapes[0]))]
    return [np.array(shape, object if None in shape else np.int64) for shape in shapes]


def _bypass(rewriter: Rewriter, node: Node, inputs: Sequence[Value]) -> bool:
    """Leave out an op that changes nothing. An Identity that marks a dropout stays."""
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


def fix_values(graph: Graph, values: Mapping[Value, Array]) -> Graph:
    """The graph with constants in place of these values. An argument that is fixed is one no longer."""
    rewriter = Rewriter(graph)
    for value, array in values.items():
        rewriter[value] = Builder(rewriter.new).constant(InMemory(array), name=f"{value.node.name}/fixed")
        rewriter[value].node.attrs = {**rewriter[value].node.attrs, FOLDED: True}
    for node in graph.order:
        if not (node.op == ARGUMENT and node.outputs[0] in values):
            rewriter.copy(node)
    fixed = rewriter.finish()
    fixed.arguments = [rewriter[value] for value in graph.arguments if value not in values]
    return fixed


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
