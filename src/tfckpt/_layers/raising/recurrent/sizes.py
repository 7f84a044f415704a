"""Telling that a number which the graph computes is the length of an axis."""

from __future__ import annotations

from tfckpt._graph.graph import Value
from tfckpt._graph.ops import source_of

#: Equal sizes are equal numbers. A size is a known number, an axis of a value, or a value that is neither.
Size = int | tuple[Value, int] | Value
_KEEP_SHAPE = ("Cast", "ReverseV2", "ReverseSequence")


def integers(value: Value) -> list[int] | None:
    array = value.constant() if value.dtype is not None and value.dtype.kind == "int" else None
    return None if array is None else array.reshape(-1).tolist()


def axis_size(value: Value, axis: int) -> Size:
    while True:
        if value.shape is not None and axis < len(value.shape) and (size := value.shape[axis]) is not None:
            return size
        node = value.node
        order = integers(node.inputs[1]) if node.op == "Transpose" else None
        if order is not None and axis < len(order):
            axis = order[axis]
        elif node.op not in _KEEP_SHAPE:
            return value, axis
        value = node.inputs[0]


def size_in(scalar: Value) -> Size:
    scalar = source_of(scalar, ("Cast",))
    node = scalar.node
    if (numbers := integers(scalar)) is not None and len(numbers) == 1:
        return numbers[0]
    if node.op == "Max" and node.inputs[0].shape == ():
        return size_in(node.inputs[0])
    shape = source_of(node.inputs[0], ("Cast",)).node if node.inputs else node
    if shape.op == "Shape" and node.op == "Unpack":
        return axis_size(shape.inputs[0], scalar.number)
    if shape.op == "Shape" and (position := single_position(scalar)) is not None and position >= 0:
        return axis_size(shape.inputs[0], position)
    return scalar


def single_position(value: Value) -> int | None:
    """The i of `x[i]`, if that is what the value is."""
    node = value.node
    masks = [node.attrs.get(f"{name}_mask") for name in ("shrink_axis", "begin", "ellipsis", "new_axis")]
    start = integers(node.inputs[1]) if node.op == "StridedSlice" and masks == [1, 0, 0, 0] else None
    return start[0] if start is not None and len(start) == 1 else None
