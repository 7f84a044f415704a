"""The values of tensors that do not depend on what the model is fed."""

from __future__ import annotations

from collections.abc import Container, Mapping

from tfckpt._graph.graph import Value
from tfckpt._graph.ops import source_of, variable_behind
from tfckpt._graph.passes.evaluate import MOVES, can_evaluate, evaluate
from tfckpt._lazy import Array, np
from tfckpt._storage.tensors.data import Data


class Constants:
    def __init__(self, data: Mapping[str, Data], fed: Container[Value] = ()) -> None:
        """`fed` has values that are known to depend on the model's inputs, so that the search can stop there."""
        self.data, self.fed = data, fed
        self._known: dict[Value, Array | None] = {}

    def of(self, value: Value) -> Array | None:
        array = self._partly(value)
        if array is None or value.dtype is None or (array.dtype == object and None in array.flat):
            return None
        return array.astype(value.dtype.numpy, copy=False)

    def _partly(self, value: Value) -> Array | None:
        """A shape may have None for some of its sizes."""
        if value not in self._known and value not in self.fed:
            self._known[value] = self._evaluate(source_of(value))
        return self._known.get(value)

    def _evaluate(self, value: Value) -> Array | None:
        node = value.node
        if (variable := variable_behind(value)) is not None and variable.stored is not None:
            return self.data[variable.stored.key].load()
        if node.op == "Shape":
            whole = self.of(node.inputs[0])
            shape = node.inputs[0].shape if whole is None else whole.shape
            return None if shape is None else np.array(shape, object)
        if not can_evaluate(node.op):
            return value.constant()
        moved = range(len(node.inputs))[MOVES[node.op][0]] if node.op in MOVES else ()
        arrays = []
        for slot, source in enumerate(node.inputs):
            if (array := self._partly(source) if slot in moved else self.of(source)) is None:
                return None
            arrays.append(array)
        outputs = evaluate(node, arrays, sum(array.size for array in arrays))
        return None if outputs is None else outputs[value.number]
