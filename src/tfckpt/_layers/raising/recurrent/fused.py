"""The nodes `_LSTM`, `_GRU` and `_RNN`, each of which runs a cell over a whole sequence, in float32.

Inputs   x                 [steps, batch, in]
         kernel            [gates * units, in]
         recurrent_kernel  [gates * units, units]
         and then those that the attribute `optional` names:
         bias              [2 * gates * units]: for the product with x, and then for the product with h
         h, c              [batch, units]: the first states, which are otherwise zeros
         lengths           [batch]: a row stops after so many steps, and its outputs from there on are zeros
         mask              [steps, batch]: a row skips the steps that are false, and its output there is its h
Outputs  h at every step, [steps, batch, units]. Then the last h, and an LSTM's last c.

The attribute `activations` has the gates', the candidate's, and the one that an LSTM applies to c. A plain RNN has
only one. The gates lie in ONNX's order. `keys` names the weights that they were taken from.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops.build import Builder
from tfckpt._layers.recognise.layer import Activation
from tfckpt._lazy import Array

GATE_ORDERS = {"LSTM": "iofc", "GRU": "zrh", "RNN": "h"}


class NoFit(Exception):
    """What was found computes something else than these nodes can, so it is left as it is."""


class FusedCell(NamedTuple):
    kind: str
    activations: tuple[Activation, ...]
    #: `kernel`, `recurrent_kernel` and perhaps `bias`.
    weights: Mapping[str, Value]
    reset_after: bool = False
    #: Of the weights that it is made from.
    keys: Sequence[str] = ()


def weight_constants(build: Builder, arrays: Sequence[Array | None]) -> dict[str, Value]:
    named = zip(("kernel", "recurrent_kernel", "bias"), arrays, strict=True)
    return {name: build.constant(array, name=name) for name, array in named if array is not None}


def add_fused(build: Builder, cell: FusedCell, x: Value, optional: Mapping[str, Value | None]) -> Node:
    given = {name: value for name, value in {**cell.weights, **optional}.items() if value is not None}
    attrs = {"activations": cell.activations, "reset_after": cell.reset_after, "keys": cell.keys}
    outputs = [(cell.weights["kernel"].dtype, None)] * (3 if cell.kind == "LSTM" else 2)
    later = tuple(given)[2:]  # those after the two kernels
    return build.add(cell.kind, f"_{cell.kind}", [x, *given.values()], {"optional": later, **attrs}, *outputs)
