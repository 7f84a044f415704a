"""Which operators take each constant of a TFLite model, and for what."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from tfckpt._readers.tflite.operators import LAYERS
from tfckpt._readers.tflite.schema import LiteSubgraph, Operator

#: The position of a subgraph, and of a tensor or an operator in it.
Place: TypeAlias = tuple[int, int]

#: They only give the real values of a constant.
DECODERS = ("DEQUANTIZE", "DENSIFY")
#: What a weight is to each of these, as in a normalisation that the converter could not fold into a kernel.
ARITHMETIC = {"ADD": "bias", "SUB": "offset", "MUL": "scale", "DIV": "divisor"}


class ConstantUse(NamedTuple):
    place: Place
    operator: Operator
    slot: int

    @property
    def part(self) -> str | None:
        """What the constant is to the layer that takes it."""
        return LAYERS[self.operator.kind][1].get(self.slot) if self.operator.kind in LAYERS else None


def uses_in(number: int, subgraph: LiteSubgraph) -> dict[Place, list[ConstantUse]]:
    """Of each constant, looking through the operators that decode it."""
    behind = {index: index for index, tensor in enumerate(subgraph.tensors) if tensor.is_constant}
    uses: dict[Place, list[ConstantUse]] = {(number, index): [] for index in behind}
    for position, operator in enumerate(subgraph.operators):
        for slot, index in enumerate(operator.inputs):
            if index not in behind:
                continue
            if operator.kind in DECODERS:
                behind.update(dict.fromkeys(operator.outputs, behind[index]))
            else:
                uses[number, behind[index]].append(ConstantUse((number, position), operator, slot))
    return uses
