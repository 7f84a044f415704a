"""What a model's variables hold while its operators run.

A variable is read only once in a call. From then on its value is known, so the outputs follow from the inputs and the
stored values alone, and an export that keeps no state gives the answer of a first call.
"""

from __future__ import annotations

from collections.abc import Callable

from tfckpt._graph.graph import Value
from tfckpt._readers.tflite.builder import OpaqueOperatorError, OperatorBuilder


def is_handle(value: Value) -> bool:
    return value.node.op == "VarHandleOp"


class VariableValues:
    """Those of one subgraph, by their handles."""

    def __init__(self, from_outside: Callable[[Value], Value] | None = None) -> None:
        """A loop's body or a branch gets a variable's value `from_outside`, and stores nothing itself."""
        self._from_outside = from_outside
        self._values: dict[Value, Value] = {}
        self.changed: list[Value] = []

    def read(self, build: OperatorBuilder, handle: Value) -> Value:
        _require_known(handle)
        if handle not in self._values and self._from_outside:
            self._values[handle] = self._from_outside(handle)
        elif handle not in self._values:
            node = build.node("ReadVariableOp", handle, dtype=handle.node.attrs["dtype"])
            self._values[handle] = build.reader.in_turn(node, changes=False).outputs[0]
        return self._values[handle]

    def assign(self, build: OperatorBuilder, handle: Value, value: Value) -> None:
        _require_known(handle)
        if self._from_outside:
            self.read(build, handle)  # so that it has a place among the body's arguments
        else:
            build.reader.in_turn(build.node("AssignVariableOp", handle, value), changes=True)
        self._values[handle] = value
        self.changed.append(handle)
        # What a model's only signature changes is its state. Among several, one may train the weights of the others.
        if len(build.reader.shared.model.signatures) < 2:
            handle.node.attrs = {**handle.node.attrs, "_trainable": False}


def _require_known(handle: Value) -> None:
    if not is_handle(handle):
        raise OpaqueOperatorError("uses a variable whose first value the file does not hold")
