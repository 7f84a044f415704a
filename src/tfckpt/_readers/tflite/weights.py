"""Which constants of a TFLite model are weights, which the file does not say, and their keys."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tfckpt._graph.graph import FreshNames
from tfckpt._readers.tflite.constants import INT8, UINT8, real_type
from tfckpt._readers.tflite.layer_names import LiteNames
from tfckpt._readers.tflite.operators import LAYERS
from tfckpt._readers.tflite.schema import LiteModel, LiteSubgraph, LiteTensor
from tfckpt._readers.tflite.uses import ARITHMETIC, DECODERS, ConstantUse, Place, uses_in
from tfckpt._storage.tensors.tensor import Binding

#: A table of floats that only these take was not learned.
_TAKE_NO_WEIGHTS = ("TFLite_Detection_PostProcess", "ASSIGN_VARIABLE", "HASHTABLE_IMPORT", "LESS", "GREATER")
#: The converter keeps a layer's operators together, though a few others may come between them.
_NEAR = 64


class ModelVariable(NamedTuple):
    """A resource variable: its name, and where the constant is that it starts from."""

    name: str
    start: Place


def _preparing(subgraph: LiteSubgraph, with_constants: set[int]) -> set[int]:
    """The positions of the operators that only shift or scale an input. `with_constants` are those that take one."""
    plain, found = set(subgraph.inputs), set()
    for position, operator in enumerate(subgraph.operators):
        is_scaling = operator.kind in ARITHMETIC and position in with_constants
        if (is_scaling or operator.kind in ("CAST", "QUANTIZE", "DEQUANTIZE")) and plain.intersection(operator.inputs):
            plain.update(operator.outputs)
            found.add(position)
    return found


def _variables(model: LiteModel) -> Iterator[ModelVariable]:
    calls = (op.options["body"] for sub in model.subgraphs for op in sub.operators if op.kind == "CALL_ONCE")
    for number in sorted(set(calls) & set(range(len(model.subgraphs)))):
        subgraph = model.subgraphs[number]
        handles = {op.outputs: op.options["name"] for op in subgraph.operators if op.kind == "VAR_HANDLE"}
        decoded = {op.outputs[:1]: op.inputs[:1] for op in subgraph.operators if op.kind in DECODERS}
        for operator in subgraph.operators:
            if operator.kind == "ASSIGN_VARIABLE" and len(operator.inputs) == 2 and operator.inputs[:1] in handles:
                start = (*decoded.get(operator.inputs[1:], ()), operator.inputs[1])[0]
                if start is not None and subgraph.tensors[start].is_constant:
                    yield ModelVariable(handles[operator.inputs[:1]], (number, start))


class LiteWeights:
    def __init__(self, model: LiteModel) -> None:
        self._model = model
        #: The constant under each key.
        self.tensors: dict[str, LiteTensor] = {}
        #: The key of each constant. Subgraphs that share a weight each have a tensor for it.
        self.keys: dict[Place, str] = {}
        #: The key of each resource variable, by its name.
        self.variables: dict[str, str] = {}
        #: The keys of the zeros that the converter gave a layer for a bias, since it had none.
        self.no_biases: set[str] = set()
        self._keys_taken = FreshNames()
        uses = {place: own for pair in enumerate(model.subgraphs) for place, own in uses_in(*pair).items()}
        self._with_constants = {use.place for own in uses.values() for use in own}
        positions = {position for number, position in self._with_constants if number == 0}
        self._preparing = {(0, position) for position in _preparing(model.subgraphs[0], positions)}
        starts = self._add_variables()
        by_key = self._add_constants({place: own for place, own in uses.items() if own or place not in starts})
        learned = {key: own for key, own in by_key.items() if self._is_weight(key, own)}
        names = LiteNames(model, self.tensors, learned)
        self.layers = names.layers
        self.bindings = {
            key: Binding("weight" if key in learned else "other", names.weights.get(key)) for key in by_key
        }

    def _tensor(self, place: Place) -> LiteTensor:
        return self._model.subgraphs[place[0]].tensors[place[1]]

    def _add_variables(self) -> set[Place]:
        starts = set()
        for name, start in _variables(self._model):
            key = self.variables[name] = self._keys_taken.new(name or "variable")
            self.tensors[key] = self._tensor(start)
            starts.add(start)
        return starts

    def _add_constants(self, uses: dict[Place, list[ConstantUse]]) -> dict[str, list[ConstantUse]]:
        by_key: dict[str, list[ConstantUse]] = defaultdict(list)
        first: dict[LiteTensor, tuple[int, str]] = {}
        for place, own in uses.items():
            if self.variables and own and all(use.operator.kind == "ASSIGN_VARIABLE" for use in own):
                continue
            tensor = self._as_meant(self._tensor(place), own)
            number, key = first.get(tensor._replace(name=""), (place[0], ""))
            if number == place[0] or tensor.span is None:
                key = self._keys_taken.new(tensor.name or f"tensor_{place[1]}")
                first.setdefault(tensor._replace(name=""), (place[0], key))
            self.keys[place], self.tensors[key] = key, self.tensors.get(key, tensor)
            by_key[key] += own
        return by_key

    def _as_meant(self, tensor: LiteTensor, uses: list[ConstantUse]) -> LiteTensor:
        """Before TFLite had int8, the 8-bit weights of an operator on floats were signed, but marked as uint8."""
        if tensor.dtype != UINT8 or not tensor.quantization or any(tensor.quantization.zero_points):
            return tensor
        for (number, _), operator, slot in uses:
            tensors, taken = self._model.subgraphs[number].tensors, operator.inputs[slot]
            is_direct = operator.kind in LAYERS and taken is not None and tensors[taken] is tensor
            if is_direct and any(tensors[index].dtype.kind == "float" for index in operator.outputs):
                return tensor._replace(dtype=INT8)
        return tensor

    def _stands_for_no_bias(self, tensor: LiteTensor, uses: list[ConstantUse]) -> bool:
        """Zeros that several layers share, or after which the layer's true bias is added."""
        if tensor.filling is None or any(tensor.filling) or any(use.part != "bias" or use.slot != 2 for use in uses):
            return False
        if tensor.quantization and any(tensor.quantization.zero_points):
            return False
        if len({(use.place[0], use.operator.inputs[1]) for use in uses}) > 1:
            return True
        (number, position), operator, _ = uses[0]
        if operator.options.get("activation"):
            return False
        following = self._model.subgraphs[number].operators[position + 1 : position + _NEAR]
        for place, later in enumerate(following, position + 1):
            if later.inputs[:1] == operator.outputs and later.kind in ("RESHAPE", "SQUEEZE", "BATCH_TO_SPACE_ND"):
                operator = later
            elif later.inputs[:1] == operator.outputs:
                return later.kind == "ADD" and (number, place) in self._with_constants
        return False

    def _is_weight(self, key: str, uses: list[ConstantUse]) -> bool:
        tensor = self.tensors[key]
        if real_type(tensor).kind != "float" and not tensor.unreadable:
            return False
        if tensor.shape and any(use.part for use in uses):
            if self._stands_for_no_bias(tensor, uses):
                self.no_biases.add(key)
            return key not in self.no_biases
        may_learn = (use.operator.kind not in _TAKE_NO_WEIGHTS and use.place not in self._preparing for use in uses)
        return math.prod(tensor.shape) > 1 and tensor.filling is None and any(may_learn)
