"""Recurrent cells that are a single op, from tf.contrib.rnn."""

from __future__ import annotations

from tfckpt._graph.graph import Node
from tfckpt._layers.recognise.cells import cell_layer
from tfckpt._layers.recognise.layer import Activation, Cell, Gate, Layer, weights_of
from tfckpt._layers.recognise.views import View
from tfckpt._layers.recognise.weights import Weights, handed_on

_LSTM_ORDERS = {"LSTMBlockCell": "icfo", "BlockLSTM": "icfo", "BlockLSTMV2": "ifco"}
_SIGMOID, _TANH = Activation("Sigmoid"), Activation("Tanh")


def block_cell(node: Node, weights: Weights) -> Layer | None:
    if node.op in _LSTM_ORDERS and len(node.inputs) >= 8 and len(node.outputs) == 7:
        return _lstm(node, weights)
    if node.op == "GRUBlockCell" and len(node.inputs) == 6 and len(node.outputs) == 4:
        return _gru(node, weights)
    return None


def _gates(order: str, kernel: View | None, bias: View | None) -> dict[str, Gate]:
    """The kernel is [in + units, gates * units]."""
    if kernel is None or len(kernel.shape) != 2:
        return {}
    rows, units = kernel.shape[0], kernel.shape[1] // len(order)
    gates = {}
    for place, name in enumerate(order if rows > units else ""):
        columns = (place * units, (place + 1) * units)
        own, biases = kernel.cut(1, *columns), () if bias is None else (bias.cut(-1, *columns),)
        activation = _TANH if name in "ch" else _SIGMOID
        gates[name] = Gate(activation, own.cut(0, 0, rows - units), own.cut(0, rows - units, rows), biases)
    return gates


def _units(gates: dict[str, Gate]) -> int:
    return next(gate.state.shape[0] for gate in gates.values() if gate.state is not None)


def _lstm(node: Node, weights: Weights) -> Layer | None:
    x, c, h, kernel, *peepholes, bias = node.inputs[-8:]
    gates = _gates(_LSTM_ORDERS[node.op], weights.views.get(kernel), weights.vector(bias))
    if not gates:
        return None
    gates["f"] = gates["f"]._replace(constant=node.attrs.get("forget_bias", 0.0))
    peeps = bool(node.attrs.get("use_peephole"))
    plain = not peeps and node.attrs.get("cell_clip", 0) <= 0 and weights.vector(bias) is not None
    states, new_states = (handed_on(h), handed_on(c)), (node.outputs[6], node.outputs[1])
    layer = cell_layer("LSTM", node, [node], Cell(gates, _units(gates), handed_on(x), states, new_states, plain, _TANH))
    layer.weights += [w for value in peepholes if peeps for w in weights_of("peephole", weights.vector(value))]
    return layer


def _gru(node: Node, weights: Weights) -> Layer | None:
    x, h, kernel, candidate_kernel, bias, candidate_bias = node.inputs
    gates = _gates("rz", weights.views.get(kernel), weights.vector(bias))
    gates |= _gates("h", weights.views.get(candidate_kernel), weights.vector(candidate_bias))
    if len(gates) != 3:
        return None
    plain = all(gate.biases for gate in gates.values())
    cell = Cell(gates, _units(gates), handed_on(x), (handed_on(h),), (node.outputs[3],), plain)
    return cell_layer("GRU", node, [node], cell)
