"""Which constants of a TFLite model are weights, their keys, and the names of their layers.

The file says none of this. A converter joins the names of all the ops that it fused with `;`, or makes a name up.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from tfckpt._graph.graph import FreshNames
from tfckpt._readers.tflite.cell_names import CellNamer
from tfckpt._readers.tflite.constants import INT8, UINT8, real_type
from tfckpt._readers.tflite.operators import LAYERS
from tfckpt._readers.tflite.schema import LiteModel, LiteSubgraph, LiteTensor, Operator
from tfckpt._storage.tensors.tensor import Binding

#: The position of a subgraph, and of a tensor or an operator in it.
Place: TypeAlias = tuple[int, int]

#: They only give the real values of a constant.
DECODERS = ("DEQUANTIZE", "DENSIFY")
#: A table of floats that only these take was not learned.
_TAKE_NO_WEIGHTS = ("TFLite_Detection_PostProcess", "ASSIGN_VARIABLE", "HASHTABLE_IMPORT", "LESS", "GREATER")
#: What a weight is to each of these, as in a normalisation that the converter could not fold into a kernel.
_ARITHMETIC = {"ADD": "bias", "SUB": "offset", "MUL": "scale", "DIV": "divisor"}
#: The converter keeps a layer's operators together, though a few others may come between them.
_NEAR = 64
#: By the word for a layer: what the name ends in of the TensorFlow op that does its work.
_OWN_OPS = {
    "conv": r"(?:Conv1D/)?Conv[123]D|conv[123]d|convolution|separable_conv2d",
    "conv_transpose": r"conv[123]d_transpose",
    "depthwise": r"(?:separable_conv2d/)?depthwise",
    "dense": r"(?:Tensordot/|einsum/)?(?:(?:Batch)?MatMul(?:V2)?|Tensordot|Einsum)",
    "embedding": r"embedding_lookup|GatherV2",
}
_TF1_KERNEL = r"(?:depthwise_)?(?:weights|kernel)(?:_quant)?(?:/read|/FakeQuant\w+|/transpose)*"
#: What TensorFlow calls a traced function's nodes and results.
_CALLS = re.compile(r"(?:Stateful)?PartitionedCall(?:_\d+)?(?:/|(?::\d+)?\d*$)")


def names_in(tensor: LiteTensor) -> list[str]:
    """The TensorFlow ops that it stands for, as names that a node can have."""
    parts = (_CALLS.sub("", part).removesuffix(":0").replace(":", "_").strip("/^") for part in tensor.name.split(";"))
    return [part for part in parts if part]


class ModelVariable(NamedTuple):
    """A resource variable: its name, and where the constant is that it starts from."""

    name: str
    start: Place


class _Use(NamedTuple):
    place: Place
    operator: Operator
    slot: int

    @property
    def part(self) -> str | None:
        """What the constant is to the layer that takes it."""
        return LAYERS[self.operator.kind][1].get(self.slot) if self.operator.kind in LAYERS else None


def _uses_in(number: int, subgraph: LiteSubgraph) -> dict[Place, list[_Use]]:
    """Of each constant, looking through the operators that decode it."""
    behind = {index: index for index, tensor in enumerate(subgraph.tensors) if tensor.is_constant}
    uses: dict[Place, list[_Use]] = {(number, index): [] for index in behind}
    for position, operator in enumerate(subgraph.operators):
        for slot, index in enumerate(operator.inputs):
            if index not in behind:
                continue
            if operator.kind in DECODERS:
                behind.update(dict.fromkeys(operator.outputs, behind[index]))
            else:
                uses[number, behind[index]].append(_Use((number, position), operator, slot))
    return uses


def _preparing(subgraph: LiteSubgraph, with_constants: set[int]) -> set[int]:
    """The positions of the operators that only shift or scale an input. `with_constants` are those that take one."""
    plain, found = set(subgraph.inputs), set()
    for position, operator in enumerate(subgraph.operators):
        is_scaling = operator.kind in _ARITHMETIC and position in with_constants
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
        #: The constant under each key, and what it is to the model.
        self.tensors: dict[str, LiteTensor] = {}
        self.bindings: dict[str, Binding] = {}
        #: The key of each constant. Subgraphs that share a weight each have a tensor for it.
        self.keys: dict[Place, str] = {}
        #: The key of each resource variable, by its name.
        self.variables: dict[str, str] = {}
        #: The name of each operator that is a layer.
        self.layers: dict[Place, str] = {}
        #: The keys of the zeros that the converter gave several layers for a bias, since they had none.
        self.no_biases: set[str] = set()
        self._keys_taken, self._layers_taken = FreshNames(), FreshNames()
        uses = {place: own for pair in enumerate(model.subgraphs) for place, own in _uses_in(*pair).items()}
        self._with_constants = {use.place for own in uses.values() for use in own}
        positions = {position for number, position in self._with_constants if number == 0}
        self._preparing = {(0, position) for position in _preparing(model.subgraphs[0], positions)}
        starts = self._add_variables()
        by_key = self._add_constants({place: own for place, own in uses.items() if own or place not in starts})
        self._bind(by_key)

    def _tensor(self, place: Place) -> LiteTensor:
        return self._model.subgraphs[place[0]].tensors[place[1]]

    def _add_variables(self) -> set[Place]:
        starts = set()
        for name, start in _variables(self._model):
            key = self.variables[name] = self._keys_taken.new(name or "variable")
            self.tensors[key] = self._tensor(start)
            starts.add(start)
        return starts

    def _add_constants(self, uses: dict[Place, list[_Use]]) -> dict[str, list[_Use]]:
        by_key: dict[str, list[_Use]] = defaultdict(list)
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

    def _as_meant(self, tensor: LiteTensor, uses: list[_Use]) -> LiteTensor:
        """Before TFLite had int8, the 8-bit weights of an operator on floats were signed, but marked as uint8."""
        if tensor.dtype != UINT8 or not tensor.quantization or any(tensor.quantization.zero_points):
            return tensor
        for (number, _), operator, slot in uses:
            tensors, taken = self._model.subgraphs[number].tensors, operator.inputs[slot]
            is_direct = operator.kind in LAYERS and taken is not None and tensors[taken] is tensor
            if is_direct and any(tensors[index].dtype.kind == "float" for index in operator.outputs):
                return tensor._replace(dtype=INT8)
        return tensor

    def _stands_for_no_bias(self, tensor: LiteTensor, uses: list[_Use]) -> bool:
        """Zeros that several layers share, or after which the layer's true bias is added."""
        if tensor.filling is None or any(tensor.filling) or any(use.part != "bias" or use.slot != 2 for use in uses):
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

    def _is_weight(self, key: str, uses: list[_Use]) -> bool:
        tensor = self.tensors[key]
        if real_type(tensor).kind != "float" and not tensor.unreadable:
            return False
        if tensor.shape and any(use.part for use in uses):
            if self._stands_for_no_bias(tensor, uses):
                self.no_biases.add(key)
            return key not in self.no_biases
        may_learn = (use.operator.kind not in _TAKE_NO_WEIGHTS and use.place not in self._preparing for use in uses)
        return math.prod(tensor.shape) > 1 and tensor.filling is None and any(may_learn)

    def _results_of(self, use: _Use) -> list[str]:
        return [name for index in use.operator.outputs[:1] for name in names_in(self._tensor((use.place[0], index)))]

    def _scope_around(self, use: _Use) -> str:
        """That of the first op that was fused, unless one was a batch norm."""
        names = sorted(self._results_of(use), key=lambda name: "batchnorm" not in name.lower())
        return next(iter(names), "").rpartition("/")[0].removesuffix("/batchnorm")

    def _scope_of(self, use: _Use, weight: LiteTensor) -> str:
        """A constant that layers share brings their names along, so the layer's own comes last."""
        ending = re.compile(rf"/(?:{_OWN_OPS.get(LAYERS[use.operator.kind][0], _TF1_KERNEL)}|{_TF1_KERNEL})(?:_?\d+)?$")
        for name in (*reversed(names_in(weight)), *reversed(self._results_of(use))):
            if own := ending.search(name):
                return name[: own.start()]
        return self._scope_around(use)

    def _name_cells(self, uses: dict[str, list[_Use]]) -> dict[str, str]:
        """Gives the name of each weight of a recurrent cell that is written out in operators."""
        keys = {(use.place[0], use.operator.inputs[use.slot]): key for key, own in uses.items() for use in own}
        names: dict[str, str] = {}
        for scope, parts, places in CellNamer(self._model, names_in, keys).cells():
            known = next(
                (names[key].rpartition("/")[0] for key, part in parts.items() if part == "kernel" and key in names), ""
            )
            layer = known or self._layers_taken.new(scope)
            names = {key: f"{layer}/{part}" for key, part in parts.items()} | names
            self.layers |= dict.fromkeys(places, layer)
        return names

    def _bind(self, by_key: dict[str, list[_Use]]) -> None:
        weights = {key for key, uses in by_key.items() if self._is_weight(key, uses)}
        held = [(use, key) for key in weights for use in by_key[key] if use.part]
        names = self._name_cells({key: by_key[key] for key in weights})
        for use, key in sorted(held, key=lambda pair: (pair[0].place, pair[0].slot)):
            if use.place not in self.layers and key in names:
                self.layers[use.place] = names[key].rpartition("/")[0]
            elif use.place not in self.layers:
                scope = self._scope_of(use, self.tensors[key]) or LAYERS[use.operator.kind][0]
                self.layers[use.place] = self._layers_taken.new(scope)
            names.setdefault(key, f"{self.layers[use.place]}/{use.part}")
        taken = FreshNames()
        for name in names.values():
            taken.new(name)
        for key in (key for key in by_key if key in weights and key not in names):
            first = by_key[key][0]
            if first.operator.kind in _ARITHMETIC and (scope := self._scope_around(first)):
                names[key] = taken.new(f"{scope}/{_ARITHMETIC[first.operator.kind]}")
        root = _shared_root(list(names.values()))
        for key in by_key:
            variable = names[key].removeprefix(root) if key in names else None
            self.bindings[key] = Binding("weight" if key in weights else "other", variable)


def _shared_root(names: list[str]) -> str:
    """The scopes around all layers that have any, which are the model's own name."""
    scoped = [name.split("/")[:-2] for name in names if name.count("/") > 1]
    shared = []
    for column in zip(*scoped, strict=False):
        if len(set(column)) > 1:
            break
        shared.append(f"{column[0]}/")
    return "".join(shared)
