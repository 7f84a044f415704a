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
only one. The gates lie in ONNX's order. `keys` names the weights that they were taken from. An LSTM that has
`clip` keeps c within that and its negative. It applies a tanh to c, starts from zeros, and takes every step.
"""

from __future__ import annotations

import posixpath
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops.build import Builder
from tfckpt._layers.raising.recurrent.kernels import bias_of, kernel_of
from tfckpt._layers.recognise import Cell, Layer
from tfckpt._layers.recognise.layer import Activation
from tfckpt._lazy import Array, np
from tfckpt._storage.tensors.data import Data, InMemory

GATE_ORDERS = {"LSTM": "iofc", "GRU": "zrh", "RNN": "h"}
#: From here on a tanh is 1 in float32, so a step's h is the same whether its c is clipped or not.
TANH_IS_FLAT = 9.5

#: Those that ONNX Runtime has in its LSTM and GRU, and in its plain RNN.
_GATED_ACTIVATIONS = frozenset({"Sigmoid", "Tanh", "Relu", "HardSigmoid", "Linear", "Elu", "Softsign"})
_PLAIN_ACTIVATIONS = frozenset({"Sigmoid", "Tanh", "Relu"})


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
    clip: float = 0.0


def weight_constants(build: Builder, arrays: Sequence[Array | Data | None]) -> dict[str, Value]:
    named = zip(("kernel", "recurrent_kernel", "bias"), arrays, strict=True)
    return {name: build.constant(array, name=name) for name, array in named if array is not None}


def add_fused(build: Builder, cell: FusedCell, x: Value, optional: Mapping[str, Value | None]) -> Node:
    given = {name: value for name, value in {**cell.weights, **optional}.items() if value is not None}
    attrs: dict[str, Any] = {"activations": cell.activations, "reset_after": cell.reset_after, "keys": cell.keys}
    if cell.clip:
        if len(given) > len(cell.weights):
            raise NoFit
        attrs["clip"] = cell.clip
    outputs = [(cell.weights["kernel"].dtype, None)] * (3 if cell.kind == "LSTM" else 2)
    later = tuple(given)[2:]  # those after the two kernels
    return build.add(cell.kind, f"_{cell.kind}", [x, *given.values()], {"optional": later, **attrs}, *outputs)


class CellWeights:
    """Adds cells' constants to a graph, from wherever their gates lie. Each use of a cell gets the same ones."""

    def __init__(self, graph: Graph, other: CellWeights | None = None) -> None:
        """`other` is for another graph of the model. A cell that is used in both has the same data in both."""
        self.graph = graph
        self._added: dict[Hashable, FusedCell] = {}
        self._data: dict[Hashable, list[Data | None]] = {} if other is None else other._data

    def of(self, layer: Layer) -> FusedCell:
        cell = layer.cell
        assert cell is not None
        activations, key = _activations(layer.kind, cell), cell_identity(layer)
        if key not in self._data:
            self._data[key] = _weights(layer, cell)
        if key not in self._added:
            scope = posixpath.commonpath([weight.weight.node.scope.lstrip("/") for weight in layer.weights])
            build = Builder(self.graph, scope, layer.node.origin)
            constants = weight_constants(build, self._data[key])
            keys = tuple(layer.keys)
            self._added[key] = FusedCell(layer.kind, activations, constants, cell.reset_after, keys, cell.clip)
        return self._added[key]


def cell_identity(layer: Layer) -> Hashable:
    """The same for each use of a cell. Raises NoFit for a cell that no fused node computes."""
    assert layer.cell is not None
    return (_activations(layer.kind, layer.cell), layer.cell.reset_after, layer.cell.clip, *_contents(layer.cell))


def _activations(kind: str, cell: Cell) -> tuple[Activation, ...]:
    candidate = "c" if kind == "LSTM" else "h"
    of_gates = {gate.activation for name, gate in cell.gates.items() if name != candidate}
    last = [] if cell.output_activation is None else [cell.output_activation]
    found = (*of_gates, cell.gates[candidate].activation, *last)
    possible = _PLAIN_ACTIVATIONS if kind == "RNN" else _GATED_ACTIVATIONS
    if len(of_gates) > 1 or any(activation.name not in possible for activation in found):
        raise NoFit
    return found


def _contents(cell: Cell) -> Iterable[Hashable]:
    """All that decides the values. Each loop has its own copy of a weight's node, but they share the data."""
    for name, gate in cell.gates.items():
        yield name, gate.constant, len(gate.biases)
        for view in (gate.input, gate.state, *gate.biases, *gate.state_biases):
            if view is None or not view.exact or any(piece.weight.node.op != "Const" for piece in view.pieces):
                raise NoFit
            yield tuple((id(piece.weight.node.attrs["value"]), *piece[1:]) for piece in view.pieces)


def _weights(layer: Layer, cell: Cell) -> list[Data | None]:
    gates, zeros = [cell.gates[name] for name in GATE_ORDERS[layer.kind]], np.zeros(cell.units, np.float32)
    biases = [bias_of(gate.biases, zeros + gate.constant) for gate in gates]
    biases += [bias_of(gate.state_biases, zeros) for gate in gates]
    has_bias = any(gate.biases or gate.state_biases or gate.constant for gate in gates)
    return [
        kernel_of([gate.input for gate in gates if gate.input]),
        kernel_of([gate.state for gate in gates if gate.state]),
        InMemory(np.concatenate(biases)) if has_bias else None,
    ]
