"""The table of lowerings, and what they work with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tfckpt._export.keras.calls import KerasTensor, NewLayer, NotExportedError, layer, operation
from tfckpt._export.keras.operations import ACTIVATION_OPERATIONS
from tfckpt._graph.graph import Node, Value
from tfckpt._readers.keras.catalog import FunctionT
from tfckpt._readers.keras.operations.arithmetic import KERAS_OPERATIONS
from tfckpt._readers.keras.weights import snake_case
from tfckpt._storage.tensors.dtypes import DType

if TYPE_CHECKING:
    from tfckpt._export.keras.conversion import Conversion

#: The class of each op that Keras has with the same inputs and no options.
_CLASSES = {
    **KERAS_OPERATIONS,
    **{op: op for op in (*ACTIVATION_OPERATIONS, "Add", "OnesLike", "Round", "StopGradient", "Tanh", "ZerosLike")},
    "RealDiv": "Divide",
    "DivNoNan": "DivideNoNan",
    "BiasAdd": "Add",
    "SelectV2": "Where",
}


class OpCall:
    """One node, as a lowering sees it."""

    def __init__(self, node: Node, to: Conversion) -> None:
        self.node, self.attrs, self.to = node, node.attrs, to
        self.name = str(node.origin.name)

    def input(self, slot: int = 0) -> Any:
        return self.to.argument(self.node.inputs[slot])

    def inputs(self, slots: slice = slice(None)) -> list[Any]:
        return [self.to.argument(value) for value in self.node.inputs[slots]]

    def fixed(self, slot: int) -> Any:
        """An input that Keras takes as an option, as plain numbers."""
        array = self.to.constant(self.node.inputs[slot])
        if array is None:
            raise NotExportedError(f"has a {self.node.op} op that takes a size which is known only when the model runs")
        return array.tolist()

    def shape(self, value: Value) -> list[int | None]:
        if value.shape is None:
            raise NotExportedError(f"has a {self.node.op} op on a tensor whose number of axes is not known")
        return list(value.shape)

    def cast(self, tensor: KerasTensor, dtype: DType) -> KerasTensor:
        return self.new("Cast", dtype=dtype.name)(tensor)

    def new(self, kind: str, **config: Any) -> NewLayer:
        return operation(kind, f"{self.name}_{snake_case(kind)}", **config)

    def layer(self, kind: str, **config: Any) -> NewLayer:
        return layer(kind, f"{self.name}_{snake_case(kind)}", **config)


#: Each gives the first output of one call, or a list with a tensor for each of the op's outputs.
_LOWERINGS: dict[str, Callable[[OpCall], KerasTensor | list[KerasTensor]]] = {}


def lowers(ops: str) -> Callable[[FunctionT], FunctionT]:
    def register(lowering: FunctionT) -> FunctionT:
        _LOWERINGS.update(dict.fromkeys(ops.split(), lowering))
        return lowering

    return register


def lower(value: Value, to: Conversion) -> KerasTensor:
    if all(to.constant(source) is not None for source in value.node.inputs) and "_reason" not in value.node.attrs:
        # Keras would work it out as it loads the model, and then miss the call.
        raise NotExportedError(f"has a {value.node.op} op that takes only constants")
    node = value.node
    op = OpCall(node, to)
    if node.op in _CLASSES and node.op not in _LOWERINGS and node.attrs.get("data_format") != "NCHW":
        return op.new(_CLASSES[node.op])(*op.inputs())
    if node.op not in _LOWERINGS or node.attrs.get("data_format", "NHWC") not in ("NHWC", "NDHWC"):
        raise NotExportedError(node.attrs.get("_reason") or f"uses the op {node.op}, which Keras 3 has no match for")
    result = _LOWERINGS[node.op](op)
    return result[value.number] if isinstance(result, list) else replace(result, output=value.number)
