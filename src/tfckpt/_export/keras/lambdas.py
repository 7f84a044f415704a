"""A Lambda layer whose function is known."""

from __future__ import annotations

import math
from typing import NamedTuple

from tfckpt._export.keras.calls import KerasTensor, layer
from tfckpt._export.keras.conversion import CONVERSIONS, OWN_CODE, Conversion, converts
from tfckpt._graph.graph import Value
from tfckpt._graph.ops import source_of
from tfckpt._readers.keras.builder import LayerCall
from tfckpt._storage.tensors.dtypes import FLOAT32


class _Line(NamedTuple):
    """x * scale + offset"""

    scale: float = 1.0
    offset: float = 0.0

    def after(self, inner: _Line) -> _Line:
        return _Line(self.scale * inner.scale, self.scale * inner.offset + self.offset)


@converts("Lambda")
def _lambda(to: Conversion, call: LayerCall) -> KerasTensor | None:
    """None has its ops written as operations."""
    old = call.layer
    if call.is_opaque:
        own: KerasTensor = CONVERSIONS[OWN_CODE](to, call)
        return own
    if call.is_modal:
        to.note(f"The function of {old.name!r} could tell training from inference, and its operations cannot.")
    if (line := _as_line(to, call)) is None:
        return None
    new = layer("Rescaling", old.name, **line._asdict())
    new.is_original = True
    return new(to.argument(call.args[0]))


def _as_line(to: Conversion, call: LayerCall) -> _Line | None:
    """Most Lambdas only scale their input, which Keras has a layer for."""
    x, y, line = call.args[0], call.outputs, _Line()
    if not isinstance(x, Value) or not isinstance(y, Value) or y.dtype != FLOAT32:
        return None
    while (y := source_of(y)) is not source_of(x):
        if y.dtype != FLOAT32 or (step := _last_step(to, y)) is None:
            return None
        y, line = step[0], line.after(step[1])
    return line if line != _Line() and all(map(math.isfinite, line)) else None


def _last_step(to: Conversion, y: Value) -> tuple[Value, _Line] | None:
    """The tensor that `y` is made from, and how."""
    node = y.node
    if node.op in ("Cast", "Neg"):
        return node.inputs[0], _Line(-1.0 if node.op == "Neg" else 1.0)
    constants = [to.constant(value) for value in node.inputs]
    slots = [slot for slot, array in enumerate(constants) if array is not None and array.ndim == 0]
    if len(constants) != 2 or len(slots) != 1:
        return None
    (slot,) = slots
    number = float(str(constants[slot]))  # 0.1, and not the nearest float32
    lines = {
        "AddV2": _Line(1.0, number),
        "Mul": _Line(number),
        "Sub": _Line(1.0, -number) if slot else _Line(-1.0, number),
    }
    if slot and number:
        lines["RealDiv"] = _Line(1 / number)
    return (node.inputs[1 - slot], lines[node.op]) if node.op in lines else None
