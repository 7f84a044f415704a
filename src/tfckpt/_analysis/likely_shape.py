"""A shape for an input whose graph does not state one."""

from __future__ import annotations

from tfckpt._ir.graph import Value
from tfckpt._ir.shapes import PartialShape


def likely_shape(value: Value) -> PartialShape:
    """A shape that the input's first use accepts."""
    for user, slot in value.uses:
        other = user.inputs[1].shape if len(user.inputs) > 1 and slot == 0 else None
        if user.op == "Reshape" and slot == 0:
            return user.outputs[0].shape or ()
        if user.op == "MatMul" and other:
            return None, other[0]
        if user.op == "Conv2D" and other and len(other) == 4:
            return None, None, None, other[2]
        if user.op == "ParseExample":
            return (None,)
    return ()
