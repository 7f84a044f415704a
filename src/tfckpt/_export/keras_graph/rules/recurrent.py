"""LSTM, GRU and SimpleRNN. The batch comes first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tfckpt._export.keras.calls import NewLayer, layer
from tfckpt._export.keras_graph import arrays, rulers
from tfckpt._export.keras_graph.arrays import elementwise
from tfckpt._export.keras_graph.rules.layers import with_channels
from tfckpt._export.keras_graph.walk import GraphWalk, writes
from tfckpt._export.keras_graph.weights import Unread
from tfckpt._export.keras_graph.workbench import Item, NewTensor
from tfckpt._graph.graph import Node
from tfckpt._graph.ops.layers import LAYER
from tfckpt._layers.raising.recurrent.fused import GATE_ORDERS
from tfckpt._lazy import Array, np
from tfckpt._translate.primitives.op_types import TAKE_ALPHA, TAKE_BETA, USUAL_ACTIVATIONS
from tfckpt._translate.primitives.table import Untranslatable

_KERAS_GATE_ORDERS = {"LSTM": "ifco", "GRU": "zrh", "RNN": "h"}


class CellCurve(NamedTuple):
    """An activation of Keras, and what its input has to be multiplied by and moved by."""

    name: str
    factor: float = 1.0
    shift: float = 0.0


def _curves(node: Node) -> list[CellCurve]:
    """Keras 3's hard sigmoid is x / 6 + 0.5, so any other one is had by scaling the weights."""
    alphas, betas = (iter(node.attrs.get(f"activation_{name}", ())) for name in ("alpha", "beta"))
    curves = []
    for name in node.attrs.get("activations", USUAL_ACTIVATIONS[node.op]):
        alpha, beta = next(alphas) if name in TAKE_ALPHA else 1.0, next(betas) if name in TAKE_BETA else 0.0
        if name == "HardSigmoid":
            curves.append(CellCurve("hard_sigmoid", alpha * 6, beta * 6 - 3))
        else:
            curves.append(CellCurve("linear" if name == "Affine" else name.lower()))
    if node.op == "LSTM" and (curves[1] != curves[2] or curves[2] != CellCurve(curves[2].name)):
        raise Untranslatable("whose activations Keras's LSTM does not have")
    return curves


def _cell_weights(node: Node, weights: Sequence[Unread | None], curves: Sequence[CellCurve]) -> list[Array]:
    own, wanted = GATE_ORDERS[node.op], _KERAS_GATE_ORDERS[node.op]
    of_gates = [curves[min(1, len(curves) - 1) if gate in "ch" else 0] for gate in wanted]
    factors, shifts = np.repeat(np.array([curve[1:] for curve in of_gates], np.float32), node.attrs["hidden_size"], 0).T

    def reordered(rows: Array) -> Array:
        parts = np.split(rows, len(own))
        return np.concatenate([parts[own.index(gate)] for gate in wanted]).T * factors  # type: ignore[no-any-return]

    kernel, state, bias = (None if weight is None else weight.data.load() for weight in weights)
    assert kernel is not None and state is not None
    if bias is None and not shifts.any():
        return [reordered(kernel), reordered(state)]
    first, second = map(reordered, np.split(np.zeros(2 * len(kernel), np.float32) if bias is None else bias, 2))
    joined = np.stack([first + shifts, second]) if node.attrs.get("linear_before_reset") else first + shifts + second
    return [reordered(kernel), reordered(state), joined]


def _layer(walk: GraphWalk, node: Node, weights: Sequence[Unread | None], **config: Any) -> NewLayer:
    curves, tag = _curves(node), node.attrs.get(LAYER)
    config |= {"units": node.attrs["hidden_size"], "activation": curves[min(1, len(curves) - 1)].name}
    if node.op != "RNN":
        config["recurrent_activation"] = curves[0].name
    if node.op == "GRU":
        config["reset_after"] = bool(node.attrs.get("linear_before_reset"))
    assert weights[0] is not None
    name, kind = walk.homes.name_of(node, weights[0]), "SimpleRNN" if node.op == "RNN" else node.op
    has_bias = weights[2] is not None or any(curve.shift for curve in curves)
    new = layer(kind, name, trainable=tag is None or tag.trainable, dtype="float32", use_bias=has_bias, **config)
    for place in range(2 + has_bias):
        new.weights[f"cell/vars/{place}"] = lambda place=place: _cell_weights(node, weights, curves)[place]  # type: ignore[misc]
    new.is_original = True
    return new


@writes("LSTM GRU RNN", takes_unread=True)
def _recurrent(walk: GraphWalk, node: Node, x: Any, *rest: Any) -> list[Item | None]:
    kernel, state, bias, lengths, *firsts = (*rest, None, None, None, None)[: 6 if node.op == "LSTM" else 5]
    if not (isinstance(kernel, Unread) and isinstance(state, Unread) and isinstance(bias, Unread | None)):
        raise Untranslatable("whose weights are computed as the model runs")
    x, units = with_channels(walk, x, -1, kernel.data.shape[-1]), node.attrs["hidden_size"]
    calls = [
        call for call in walk.nodes if call.op == node.op and Unread(call.inputs[1].node).identity == kernel.identity
    ]
    every, *lasts = (any(walk.is_used(call.outputs[slot]) for call in calls) for slot in range(len(node.outputs)))
    gives_states = any(lasts[1:]) or (lasts[0] and (every or lengths is not None or len(calls) > 1))
    options = {"return_sequences": every, "return_state": gives_states}
    new = walk.once(("cell", calls[0]), lambda: _layer(walk, node, (kernel, state, bias), **options))

    given: dict[str, Any] = {}
    if any(first is not None for first in firsts):
        zeros = arrays.broadcast(walk, np.array(0, np.float32), [x.shape[0], units])
        given["initial_state"] = [with_channels(walk, zeros if first is None else first, -1, units) for first in firsts]
    if lengths is not None:
        steps = rulers.positions(walk, x.shape[1])
        given["mask"] = walk.tensor(elementwise(walk, "Less", steps, arrays.unsqueezed(walk, walk.item(lengths), [1])))
    output = walk.call(new, [x], [*x.shape[: 2 if every else 1], units], "float32", **given)
    states = [
        NewTensor(keras, output.dtype, (x.shape[0], units)) for keras in output.keras.outputs(len(node.outputs))[1:]
    ]
    if lengths is not None:  # an operation drops the mask, which later layers and the loss would obey
        states = [walk.op("Copy", last) for last in states]
    if not every:
        return [None, *(states if gives_states else [output, *states[1:]])]
    if lengths is not None:
        output = walk.op(
            "Where",
            arrays.unsqueezed(walk, given["mask"], [2]),
            output,
            np.float32(0),
            shape=output.shape,
            dtype="float32",
        )
    return [output, *states]
