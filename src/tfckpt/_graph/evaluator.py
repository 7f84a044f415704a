"""What numbers a value has, as far as the graph and the values that are given tell. The graph is left as it is."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfckpt._graph.attributes import is_small
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, has, kernels
from tfckpt._graph.ops.slices import strided_index
from tfckpt._graph.ops.symbols import MOST_CELLS
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.walks import sources_first
from tfckpt._lazy import Array, np

#: A value for `most` that lets weights and vocabularies through.
WHOLE_WEIGHTS = 1 << 30
_HANDS_ON = Trait.ROUTES | Trait.READS
#: Every element of their result is one of their first input's.
_REPEATS = ("Reshape", "ExpandDims", "Squeeze", "Tile", "BroadcastTo", "StridedSlice", "Transpose")


class Evaluator:
    """Each answer is None unless it is certain. Answers are remembered, so keep one evaluator for many questions.

    Evaluator().integers(node.inputs[1])
    Evaluator({rate: np.array(0.25)}).scalar(scale)
    """

    def __init__(
        self,
        given: Mapping[Value, Array | None] = {},
        *,
        outer: Mapping[Value, Value] = {},
        variables: Callable[[Node], Array | None] = lambda variable: None,
        most: int = kernels.MOST_ELEMENTS,
    ) -> None:
        """`given` has None for a value that is fed and not known. `outer` has what the arguments of a body stand for.

        `variables` gives a variable's contents. No constant or result of more than `most` elements is worked out.
        """
        self.outer, self._variables, self._most = outer, variables, most
        #: The integers that hold a shape may be known in part. They are then an array of objects, with None in it.
        self.known: dict[Value, Array | None] = dict(given)

    def array(self, value: Value) -> Array | None:
        """Do not change it."""
        if value not in self.known:
            for each in sources_first([value], self._pending):
                self.known[each] = self.work_out(each)
        array = self.known[value]
        return None if array is None or kernels.is_partial(array) else array

    def _pending(self, value: Value) -> list[Value]:
        return [operand for operand in self.operands(value) if operand not in self.known]

    def scalar(self, value: Value) -> float | None:
        """The number in a value that has no axes."""
        array = None if value.shape else self.array(value)
        return float(array) if array is not None and array.ndim == 0 and is_real(array) else None

    def integers(self, value: Value) -> list[int] | None:
        """The elements of an integer value, flat."""
        array = self.array(value) if value.kind in (None, "int") else None
        return array.reshape(-1).tolist() if array is not None and array.dtype.kind == "i" else None

    def index(self, node: Node) -> list[Any] | None:
        """The items of the Python index that a StridedSlice takes. None for any other node."""
        if node.op != "StridedSlice" or len(node.inputs) != 4:
            return None
        begin, end, strides = map(self.integers, node.inputs[1:])
        if begin is None or end is None or strides is None or not len(begin) == len(end) == len(strides):
            return None
        return strided_index(node.attrs, begin, end, strides)

    def filling(self, value: Value) -> float | None:
        """The one number that every element has, whatever the model is fed and whatever it has learned."""
        value = self._repeated(value)
        node = value.node
        if node.op in ("ZerosLike", "OnesLike"):
            return float(node.op == "OnesLike")
        if node.op == "Fill" and node.inputs:
            return self.scalar(node.inputs[-1])
        if node.op == "Sum" and node.inputs:  # standalone Keras makes its first state so
            return 0.0 if self._repeated(node.inputs[0]).node.op == "ZerosLike" else None
        if node.op != "Const":
            return self.scalar(value)
        array = value.constant() if node.stored is None else None
        return float(array.flat[0]) if array is not None and is_real(array) and is_uniform(array) else None

    def _repeated(self, value: Value) -> Value:
        """The value whose elements this one is made of."""
        seen = set()
        while value not in seen:  # a damaged graph may loop
            seen.add(value)
            node = value.node
            if node.inputs and (node.op in _REPEATS or (node.op == "Cast" and value.kind == "float")):
                value = node.inputs[0]
            else:
                value = self.same_as(value) or value
        return value

    # A subclass that follows fewer ops, or more, overrides these.

    def same_as(self, value: Value) -> Value | None:
        """The value that this one only hands on."""
        node = value.node
        if has(node, Trait.PASSES):
            return node.inputs[value.number] if value.number < len(node.inputs) else None
        return node.inputs[0] if node.inputs and has(node, _HANDS_ON) else self.outer.get(value)

    def operands(self, value: Value) -> Sequence[Value]:
        """The values to work out before this one."""
        node = value.node
        if same := self.same_as(value):
            return [same]
        if node.op in kernels.ABOUT_SHAPES:
            return [source for source in node.inputs if source.shape is None or None in source.shape]
        return node.inputs if kernels.can_evaluate(node.op) else ()

    def work_out(self, value: Value) -> Array | None:
        """From what is known of its operands."""
        node = value.node
        if same := self.same_as(value):
            return self.known.get(same)
        if has(node, Trait.VARIABLE):
            return self._variables(node)
        if node.op == "Const":
            return value.constant() if is_small(node.attrs.get("value"), self._most) else None
        outputs = self.outputs(node, node.inputs)
        return None if outputs is None else outputs[value.number]

    def outputs(self, node: Node, inputs: Sequence[Value]) -> list[Array] | None:
        """What the node gives, from what is known of these inputs. They need not be its own."""
        if node.op in kernels.ABOUT_SHAPES:
            return kernels.about_shapes(node, [self._shape_of(value) for value in inputs])
        if not kernels.can_evaluate(node.op):
            return None
        moved, arrays = kernels.moved_slots(node), []
        for slot, value in enumerate(inputs):
            array = self.known.get(value)
            if array is None and slot in moved:
                array = _unknown_integers(value)
            if array is None or (slot not in moved and kernels.is_partial(array)):
                return None
            arrays.append(array)
        return kernels.evaluate(node, arrays, self._most)

    def _shape_of(self, value: Value) -> PartialShape | None:
        array = self.known.get(value)
        return value.shape if array is None else array.shape


def is_real(array: Array) -> bool:
    return array.dtype.kind in "biufV"  # V is how NumPy sees the types of ml_dtypes


def is_uniform(array: Array) -> bool:
    """Whether it has elements, and all are equal. A file may list one number for billions."""
    return bool(array.size) and (not any(array.strides) or bool((array == array.flat[0]).all()))


def _unknown_integers(value: Value) -> Array | None:
    """For a scalar or a short vector of integers, an array of which no element is known."""
    shape = value.shape
    if shape is None or len(shape) > 1 or None in shape or value.kind != "int":
        return None
    sizes = [size or 0 for size in shape]
    return np.full(sizes, None) if math.prod(sizes) <= MOST_CELLS else None
