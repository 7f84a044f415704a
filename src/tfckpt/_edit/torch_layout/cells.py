"""The weights of PyTorch's LSTM, GRU and RNN, put into a recognised cell's own order and packing."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tfckpt._layers.recognise import Cell, Layer
from tfckpt._layers.recognise.views import View
from tfckpt._lazy import Array, np
from tfckpt._model.checkpoint import Contents
from tfckpt._storage.tensors.data import Data, InMemory
from tfckpt._storage.tensors.regions import Shape, slices
from tfckpt._translate.primitives.op_types import TORCH_GATE_ORDERS
from tfckpt.errors import EditError

#: The module, the part, and which of the module's layers and directions it is.
CELL_WEIGHT = re.compile(r"(.*?)(weight_ih|weight_hh|bias_ih|bias_hh)((?:_l\d+)?(?:_reverse)?)", re.DOTALL)
_PARTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _views(cell: Cell) -> list[View | None]:
    gates = cell.gates.values()
    return [view for gate in gates for view in (gate.input, gate.state, *gate.biases, *gate.state_biases)]


def is_exact(layer: Layer) -> bool:
    """Whether it is a cell whose gates use the weights' own values."""
    return layer.cell is not None and all(view is not None and view.exact for view in _views(layer.cell))


def can_be_filled(layer: Layer) -> bool:
    return layer.cell is not None and layer.cell.plain and is_exact(layer)


def shapes_in_torch(layer: Layer) -> dict[str, Shape]:
    assert layer.cell is not None
    gate, rows = next(iter(layer.cell.gates.values())), len(layer.cell.gates) * layer.cell.units
    assert gate.input is not None
    return dict(zip(_PARTS, [(rows, gate.input.shape[0]), (rows, layer.cell.units), (rows,), (rows,)], strict=True))


def siblings(name: str, state: Contents) -> dict[str, str]:
    """For one of a cell's weights in a state dict, the names of all of them, by their part."""
    found = CELL_WEIGHT.fullmatch(name)
    names = {part: f"{found[1]}{part}{found[3]}" for part in _PARTS} if found else {}
    return {part: own for part, own in names.items() if own in state.data}


def difference(layer: Layer) -> str | None:
    """How the cell computes something else than PyTorch's does with the same weights, and what to do."""
    assert layer.cell is not None
    if layer.kind == "GRU" and not layer.cell.reset_after:
        return "its GRU resets the state before the product, and nn.GRU after. Use Keras's GRU with reset_after=True"
    if layer.cell.clip:
        return f"its LSTM clips the cell state at {layer.cell.clip:g}, and nn.LSTM does not. Build it without that"
    if any(gate.activation.name == "HardSigmoid" for gate in layer.cell.gates.values()):
        return "its gates have a hard sigmoid, and PyTorch's do not. Build it with recurrent_activation='sigmoid'"
    return None


def _loaded(layer: Layer, state: Contents, names: Mapping[str, str]) -> dict[str, Array]:
    arrays = {}
    for part, shape in shapes_in_torch(layer).items():
        data = state.data[names[part]] if part in names else None
        if data is None and part.startswith("weight"):
            raise EditError(f"has no {part} beside it", file=state.origin, tensor=next(iter(names.values())))
        if data is not None and (data.shape != shape or data.dtype.kind != "float"):
            cause = f"is {data.dtype.name} {list(data.shape)}, but the {layer.kind} of {layer.keys[0]!r} needs"
            raise EditError(f"{cause} floats of shape {list(shape)}", file=state.origin, tensor=names[part])
        arrays[part] = np.zeros(shape) if data is None else data.load().astype(np.float64)
    return arrays


def filled_cell(layer: Layer, model: Contents, state: Contents, names: Mapping[str, str]) -> dict[str, Data]:
    """New values for each of the cell's keys. `names` comes from `siblings`."""
    assert layer.cell is not None
    order = TORCH_GATE_ORDERS[layer.kind]
    by_gate = {part: np.split(array, len(order)) for part, array in _loaded(layer, state, names).items()}
    stored = {key: model.data[key].load() for key in layer.keys}

    def put(view: View | None, values: Array) -> None:
        for piece in view.pieces if view is not None else ():
            target = stored[piece.weight.key][slices(piece.box)].transpose(piece.order)
            target[...] = values[piece.place].reshape(target.shape)

    def put_sum(views: tuple[View, ...], *terms: Array) -> None:
        """Where the cell has fewer biases than there are terms, its last takes the rest."""
        if not views and np.any(sum(terms)):
            cause = f"is not all zeros, but the {layer.kind} of {layer.keys[0]!r} has no bias"
            raise EditError(cause, file=state.origin, tensor=names.get("bias_ih"))
        for number, view in enumerate(views):
            own = terms[number:] if number == len(views) - 1 else terms[number : number + 1]
            put(view, sum(own, np.zeros(view.size)).reshape(view.shape))

    for place, name in enumerate(order):
        gate, (kernel, recurrent, bias, state_bias) = layer.cell.gates[name], (by_gate[p][place] for p in _PARTS)
        put(gate.input, kernel.T)
        put(gate.state, recurrent.T)
        if layer.cell.reset_after and name == "h":  # the reset gate scales the second bias
            put_sum(gate.biases, bias - gate.constant)
            put_sum(gate.state_biases, state_bias)
        else:
            put_sum(gate.biases, bias - gate.constant, state_bias)
    return {key: InMemory(array) for key, array in stored.items()}
