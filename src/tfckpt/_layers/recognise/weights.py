"""Following weights through a graph, to find the values that are views of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.gradients import backward_nodes
from tfckpt._graph.graph import ARGUMENT, BACK_EDGES, Graph, Node, Value
from tfckpt._graph.ops import Trait, description_of, has, ops_with, source_of
from tfckpt._graph.ops.kernels import ABOUT_SHAPES, about_shapes
from tfckpt._graph.passes.batch_statistics import Average, moving_averages
from tfckpt._graph.passes.bodies import IF_OPS, is_well_formed
from tfckpt._graph.passes.frames import plain_op
from tfckpt._graph.passes.scalars import Decisions
from tfckpt._graph.patterns import ADDS, DIVISIONS, SELECTS
from tfckpt._layers.recognise import views
from tfckpt._layers.recognise.views import Cut, View, Weight, cut_input, cuts_of
from tfckpt._lazy import Array

#: The attributes that transpose each operand of a matrix product.
_TRANSPOSES = (("transpose_a", "adj_x"), ("transpose_b", "adj_y"))
_ROUNDINGS = ("FakeQuant", "QuantizeAndDequantize", "Dequantize")
_GIVES_FIRST = Trait.ROUTES | Trait.READS | Trait.ASSIGNS
_FROM_OUTSIDE = Trait.PLACEHOLDER | Trait.PIPELINE | Trait.RANDOM
#: A constant with more elements is not read: shapes, axes and epsilons are all smaller.
_SMALL = 64
#: A view of more pieces is forgotten. Joining a value to itself would otherwise double them with every op.
_MOST_PIECES = 4096


def is_product(node: Node) -> bool:
    description = description_of(node.op)
    return description is not None and description.weights.get(1) == "IO" and len(node.inputs) >= 2


def is_transposed(product: Node, slot: int) -> bool:
    return any(product.attrs.get(name) for name in _TRANSPOSES[slot])


def handed_on(value: Value) -> Value:
    """Where the value comes from, looking back through the ops that leave its numbers as they are."""
    return source_of(value, ops_with(Trait.ROUTES))


class Weights(Evaluator):
    """What is known of the values of one graph. A body learns of its arguments from the graph around it."""

    def __init__(self, graph: Graph, outer: Weights | None = None, given: Mapping[Value, Value] = {}) -> None:
        """`given` has the outer value for each argument that is the same in every run of the body."""
        self.graph, self.given = graph, given
        super().__init__(outer={**outer.outer, **given} if outer else {}, most=_SMALL)
        self.backward = backward_nodes(graph)
        #: The nodes of the forward pass that have outputs, in order.
        self.forward = [node for node in graph.order if node not in self.backward and node.outputs]
        self.views: dict[Value, View] = {}
        #: The values that do not depend on what the model is fed.
        self.fixed: set[Value] = set()
        for argument, value in given.items():
            self._inherit(argument, value, outer or self)
        for node in self.forward:
            self._visit(node)

    def outputs(self, node: Node, inputs: Sequence[Value]) -> list[Array] | None:
        """A view has a shape, even in a graph whose shapes were not inferred."""
        if node.op in ABOUT_SHAPES and all(value in self.views for value in inputs):
            return about_shapes(node, [self.views[value].shape for value in inputs])
        return super().outputs(node, inputs)

    @cached_property
    def averages(self) -> dict[Value, Average]:
        """The moving average that is kept of each of a batch's statistics."""
        return moving_averages(Decisions(self.graph))

    def users(self, value: Value) -> list[Node]:
        """The ops that compute with a value. Those that take gradients or only ask for its shape do not count."""
        nodes = dict.fromkeys(use.node for use in value.uses)
        return [node for node in nodes if node.outputs and node.op not in ABOUT_SHAPES and node not in self.backward]

    def undropped(self, value: Value) -> Value:
        """As `handed_on`. Outside training, the dropout of a Keras cell is a product with ones, and is skipped too."""
        value = handed_on(value)
        if value.node.op == "Mul" and len(value.node.inputs) == 2 and self.filling(value.node.inputs[1]) == 1:
            return handed_on(value.node.inputs[0])
        return value

    def vector(self, value: Value) -> View | None:
        view = self.views.get(value)
        return view if view is not None and view.is_vector else None

    def chosen_from(self, value: Value) -> list[View]:
        """The vectors among the values that a switch chooses from, such as a batch norm's moving statistics."""
        node, found = value.node, list[View | None]()
        if plain_op(node) == "Merge":
            found = [self.vector(option) for option in node.inputs]
        elif node.op in IF_OPS and is_well_formed(node):
            for body in node.bodies:
                given = dict(zip(body.arguments, node.inputs[1:], strict=True))
                found.append(Weights(body, self, given).vector(body.results[value.number]))
        return [view for view in found if view is not None]

    def kernel_slot(self, node: Node) -> int | None:
        """Which of a product's two operands is a layer's kernel. The other is then what the layer is applied to."""
        found = [self.views.get(value) for value in node.inputs[:2]]
        slots = [slot for slot, view in enumerate(found) if view is not None]
        variables = [slot for slot, view in enumerate(found) if view is not None and view.is_variable]
        if len(variables) == 1:
            return variables[0]
        if found[1] is not None and self._is_first_state(node.inputs[0], node.inputs[1]):
            return 1
        return slots[0] if len(slots) == 1 and node.inputs[1 - slots[0]] not in self.fixed else None

    def _is_first_state(self, value: Value, kernel: Value) -> bool:
        """That of a cell is zeros, or one learned row. The later steps use the same kernel."""
        if value not in self.fixed:
            return False
        is_row = value in self.views and self.views[value].shape[:-1] == (1,) and len(kernel.uses) > 1
        is_row &= len({is_transposed(user, 1) for user in self.users(kernel) if is_product(user)}) == 1
        return is_row or self.filling(value) == 0

    def _visit(self, node: Node) -> None:
        if has(node, Trait.PASSES):
            sources = node.inputs
        elif has(node, _GIVES_FIRST) and node.inputs and node.op not in BACK_EDGES:
            sources = [node.inputs[0]] * len(node.outputs)
        else:
            self._compute(node)
            return
        for source, output in zip(sources, node.outputs, strict=False):
            self._inherit(output, source, self)

    def _inherit(self, value: Value, source: Value, known: Weights) -> None:
        if source in known.fixed:
            self.fixed.add(value)
        if source in known.views:
            self.views[value] = known.views[source]

    def _compute(self, node: Node) -> None:
        if node.op == ARGUMENT or has(node, _FROM_OUTSIDE) or not self.fixed.issuperset(node.inputs):
            return
        if (is_product(node) or node.op == "Einsum") and self.kernel_slot(node) is not None:
            return  # a layer that is applied to a constant
        self.fixed.update(node.outputs)
        if node.op == "Const" or has(node, Trait.VARIABLE):
            found = [_stored(node)]
        else:
            found = self._derived(node) if any(value in self.views for value in node.inputs) else []
        for output, view in zip(node.outputs, found, strict=False):
            if view is not None and 0 < len(view.pieces) <= _MOST_PIECES:
                self.views[output] = view

    def _derived(self, node: Node) -> list[View | None]:
        """The views that an op makes of its inputs, for its first outputs."""
        given = [self.views.get(value) for value in node.inputs]
        known = [view for view in given if view is not None]
        if (source := cut_input(node)) is not None:
            whole = self.views.get(source)
            return [_cut(whole, taken) for taken in cuts_of(node, whole.shape, self)] if whole else []
        if node.op == "ConcatV2" and len(known) == len(given) - 1 and (axis := self.integers(node.inputs[-1])):
            return [views.joined(known, axis[0])]
        if plain_op(node) == "Merge":
            return [known[0] if len(set(known)) == 1 else views.overlaid(known)]
        if is_product(node) and len(known) == 2 and all(len(view.shape) == 2 for view in known):
            left, right = (v.rearranged((1, 0)) if is_transposed(node, n) else v for n, v in enumerate(known))
            return [views.multiplied(left, right)]
        if node.op in ("Mul", *ADDS, "Sub", "Maximum", "Minimum", *SELECTS):
            return [views.overlaid(known)]
        return [] if given[0] is None else [self._of_first(node, given[0])]

    def _of_first(self, node: Node, view: View) -> View | None:
        if node.op == "Cast":
            return view if node.outputs[0].type_name in ("float32", "float64") else view.changed()
        if node.op in (*DIVISIONS, "ClipByValue", "Sign", "Round", "Tanh") or node.op.startswith(_ROUNDINGS):
            return view.changed()
        numbers = self.integers(node.inputs[1]) if len(node.inputs) > 1 else None
        rank = len(view.shape)
        if node.op == "Transpose" and numbers is not None and sorted(numbers) == list(range(rank)):
            return view.rearranged(numbers)
        if node.op == "ExpandDims" and numbers and -rank - 1 <= numbers[0] <= rank:
            place = numbers[0] % (rank + 1)
            return view.rearranged([*range(place), None, *range(place, rank)])
        if node.op == "Squeeze" and rank:
            named = {axis % rank for axis in node.attrs.get("squeeze_dims") or range(rank)}
            return view.rearranged([axis for axis in range(rank) if axis not in named or view.shape[axis] != 1])
        if node.op == "Reshape" and (shape := self._target(node, view, numbers)) is not None:
            return view.reshaped(shape)
        return None

    def _target(self, reshape: Node, view: View, numbers: list[int] | None) -> tuple[int, ...] | None:
        """The shape that a Reshape gives, where it is known or inferred."""
        if numbers is None and (inferred := reshape.outputs[0].shape) is not None:
            numbers = [-1 if size is None else size for size in inferred]
        if numbers is None:
            return None
        stated = math.prod(size for size in numbers if size != -1)
        shape = tuple(view.size // (stated or 1) if size == -1 else size for size in numbers)
        return shape if math.prod(shape) == view.size and min(shape, default=1) > 0 else None


def _cut(view: View, taken: list[Cut]) -> View:
    for cut in taken:
        view = view.cut(cut.axis, cut.start, cut.stop)
    dropped = {cut.axis for cut in taken if cut.drops}
    return view.rearranged([axis for axis in range(len(view.shape)) if axis not in dropped])


def _stored(node: Node) -> View | None:
    """The view that a variable or a constant is of itself. A constant of plain integers is no weight."""
    stated, dtype = node.attrs.get("shape"), node.outputs[0].dtype
    dims = stated.dims if isinstance(stated, ShapeAttr) else node.outputs[0].shape
    if node.op == "Const" and (dtype is None or not (dtype.kind == "float" or dtype.quantized or dtype.name == "int8")):
        return None
    shape = tuple(size or 0 for size in dims or ())
    if not shape or min(shape) <= 0:
        return None
    key, part = node.stored or (node.name, None)
    if part is None or len(part.full_shape) != len(shape):
        return View.of(Weight(key, shape, node))
    box = tuple((start, start + size) for (start, _), size in zip(part.extents, shape, strict=True))
    return View.of(Weight(key, part.full_shape, node), box)
