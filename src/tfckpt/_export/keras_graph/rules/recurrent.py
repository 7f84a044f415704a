"""LSTM, GRU and SimpleRNN. The batch comes first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count, takewhile
from typing import Any, NamedTuple

from tfckpt._export.keras.calls import NewLayer, layer
from tfckpt._export.keras_graph import arrays
from tfckpt._export.keras_graph.arrays import elementwise
from tfckpt._export.keras_graph.rules.clipped_lstm import clipped_loop
from tfckpt._export.keras_graph.rules.layers import with_channels
from tfckpt._export.keras_graph.walk import GraphWalk, writes
from tfckpt._export.keras_graph.weights import Unread
from tfckpt._export.keras_graph.workbench import Item, NewTensor, layer_name
from tfckpt._graph.graph import Node
from tfckpt._graph.ops.layers import LAYER
from tfckpt._layers.raising.recurrent.fused import GATE_ORDERS
from tfckpt._lazy import Array, np
from tfckpt._readers.keras.entries import shared_as
from tfckpt._translate.primitives.builder import ABSENT
from tfckpt._translate.primitives.op_types import KERAS_GATE_ORDERS
from tfckpt._translate.primitives.table import Untranslatable

#: Clear of those that a model around this one gives out.
_SHARED_IDS = count(1_000_000)


class CellCurve(NamedTuple):
    """An activation of Keras, and what its input has to be multiplied by and moved by."""

    name: str
    factor: float = 1.0
    shift: float = 0.0


def _curves(node: Node) -> list[CellCurve]:
    """Keras 3's hard sigmoid is x / 6 + 0.5, so any other one is had by scaling the weights."""
    curves = []
    for own in node.attrs["activations"]:
        if own.name == "HardSigmoid":
            curves.append(CellCurve("hard_sigmoid", own.alpha * 6, own.beta * 6 - 3))
        else:
            curves.append(CellCurve(own.name.lower()))
    if node.op == "LSTM" and (curves[1] != curves[2] or curves[2] != CellCurve(curves[2].name)):
        raise Untranslatable("whose activations Keras's LSTM does not have")
    return curves


def _cell_weights(node: Node, weights: Sequence[Unread | None], curves: Sequence[CellCurve]) -> list[Array]:
    own, wanted = GATE_ORDERS[node.op], KERAS_GATE_ORDERS[node.op]
    of_gates = [curves[min(1, len(curves) - 1) if gate in "ch" else 0] for gate in wanted]
    factors, shifts = np.repeat(np.array([curve[1:] for curve in of_gates], np.float32), node.attrs["units"], 0).T

    def reordered(rows: Array) -> Array:
        parts = np.split(rows, len(own))
        return np.asarray(np.concatenate([parts[own.index(gate)] for gate in wanted]).T * factors)

    kernel, state, bias = (None if weight is None else weight.data.load() for weight in weights)
    assert kernel is not None and state is not None
    if bias is None and not shifts.any():
        return [reordered(kernel), reordered(state)]
    first, second = map(reordered, np.split(np.zeros(2 * len(kernel), np.float32) if bias is None else bias, 2))
    joined = np.stack([first + shifts, second]) if node.attrs["reset_after"] else first + shifts + second
    return [reordered(kernel), reordered(state), joined]


def _layer(walk: GraphWalk, node: Node, weights: Sequence[Unread | None], **config: Any) -> NewLayer:
    curves, tag = _curves(node), node.attrs.get(LAYER)
    config |= {"units": node.attrs["units"], "activation": curves[min(1, len(curves) - 1)].name}
    if node.op != "RNN":
        config["recurrent_activation"] = curves[0].name
    if node.op == "GRU":
        config["reset_after"] = bool(node.attrs["reset_after"])
    assert weights[0] is not None
    name, kind = walk.homes.name_of(node, weights[0]), "SimpleRNN" if node.op == "RNN" else node.op
    has_bias = weights[2] is not None or any(curve.shift for curve in curves)
    new = layer(kind, name, trainable=tag is None or tag.trainable, dtype="float32", use_bias=has_bias, **config)

    def weight(place: int) -> Array:
        return _cell_weights(node, weights, curves)[place]

    new.weights = {f"cell/vars/{place}": partial(weight, place) for place in range(2 + has_bias)}
    new.is_original = True
    return new


def _has_mask(node: Node) -> bool:
    return node.inputs[4].node.op != ABSENT


def _options(walk: GraphWalk, calls: Sequence[Node]) -> dict[str, Any]:
    """What the layer has to give, for all of its calls. With a mask, backends differ in the last output."""
    every, *lasts = (any(walk.is_used(call.outputs[slot]) for call in calls) for slot in range(len(calls[0].outputs)))
    gives_states = any(lasts[1:]) or (lasts[0] and (every or any(map(_has_mask, calls))))
    options: dict[str, Any] = {"return_sequences": every, "return_state": gives_states}
    if calls[0].op != "RNN" and not all(call.attrs["by_lengths"] for call in calls):
        options["use_cudnn"] = False  # it takes only masks that end a row
    return options


def _unflipped(x: NewTensor) -> NewTensor | None:
    """The sequence that this one is the reverse of."""
    call = x.keras.call
    return replace(x, keras=call.args[0]) if call.layer.kind == "Flip" and call.layer.config["axis"] == 1 else None


def _at_masked_steps(walk: GraphWalk, node: Node, output: Item, mask: Item, first: Item | None) -> Item:
    """Past a row's length it is zeros. At a step that a mask skips it is the state, even before the first step."""
    taken = arrays.unsqueezed(walk, mask, [2])
    if node.attrs["by_lengths"]:
        return elementwise(walk, "Where", taken, output, 0)
    if first is None:
        return walk.op("Copy", output)
    has_begun = elementwise(walk, "Greater", walk.op("Cumsum", arrays.cast(walk, taken, np.int32), axis=1), 0)
    return elementwise(walk, "Where", has_begun, output, arrays.unsqueezed(walk, first, [1]))


def _clipped(walk: GraphWalk, node: Node, lstm: NewLayer, x: NewTensor, width: int) -> list[Item | None]:
    loop = walk.once(("loop", lstm), lambda: clipped_loop(lstm, width, node.attrs["clip"]))
    units, gives_all = node.attrs["units"], loop.config["return_sequences"]
    states = walk.call(loop, [x], [*x.shape[: 1 + gives_all], 2 * units + width], "float32")
    last = {1: -1} if gives_all else {}
    lasts = [arrays.indexed(walk, states, {**last, states.ndim - 1: slice(at, at + units)}) for at in (0, units)]
    return [arrays.indexed(walk, states, {2: slice(units)}) if gives_all else None, *lasts]


@writes("LSTM GRU RNN", takes_unread=True)
def _recurrent(
    walk: GraphWalk, node: Node, x: Any, kernel: Any, state: Any, bias: Any, *rest: Any
) -> list[Item | None]:
    mask, *firsts = map(walk.item, rest)
    if not (isinstance(kernel, Unread) and isinstance(state, Unread) and isinstance(bias, Unread | None)):
        raise Untranslatable("whose weights are computed as the model runs")
    x, units = with_channels(walk, x, -1, kernel.data.shape[-1]), node.attrs["units"]
    alike = (call for call in walk.nodes if call.op == node.op and call.inputs[1].node.op == "Const")
    calls = [call for call in alike if Unread(call.inputs[1].node).identity == kernel.identity]
    options, given = _options(walk, calls), dict[str, Any]()
    if any(first is not None for first in firsts):
        zeros = arrays.broadcast(walk, np.array(0, np.float32), [x.shape[0], units])
        given["initial_state"] = [with_channels(walk, zeros if first is None else first, -1, units) for first in firsts]
    if mask is not None:
        shape = [size if own == 1 else 1 for size, own in zip(x.shape, mask.shape, strict=False)]
        given["mask"] = mask = walk.tensor(arrays.broadcast(walk, mask, shape))
    elif calls == [node] and node.graph.name == "" and (forwards := _unflipped(x)):
        x, options["go_backwards"] = forwards, True
    new = walk.once(("cell", calls[0]), lambda: _layer(walk, node, (kernel, state, bias), **options))
    if node.attrs["clip"]:
        return _clipped(walk, node, new, x, kernel.data.shape[-1])
    output = walk.call(new, [x], [*x.shape[: 2 if options["return_sequences"] else 1], units], "float32", **given)
    states = [
        NewTensor(keras, output.dtype, (x.shape[0], units)) for keras in output.keras.outputs(len(node.outputs))[1:]
    ]
    if mask is not None:  # an operation drops the mask, which later layers and the loss would obey
        states = [walk.op("Copy", last) for last in states]
    if not options["return_sequences"]:
        return [None, *(states if options["return_state"] else [output, *states[1:]])]
    return [output if mask is None else _at_masked_steps(walk, node, output, mask, firsts[0]), *states]


def bidirectional(walk: GraphWalk, parts: Sequence[Item]) -> Item | None:
    """The parts joined along their last axis, if they are the two directions of one layer."""
    if not walk.joins or len(parts) != 2 or not (isinstance(parts[0], NewTensor) and isinstance(parts[1], NewTensor)):
        return None
    second = _unflipped(parts[1]) if parts[1].ndim == 3 else parts[1]
    if second is None or parts[0].shape != second.shape:
        return None
    calls = parts[0].keras.call, second.keras.call
    forward, backward = (call.layer for call in calls)
    if forward.kind not in ("LSTM", "GRU", "SimpleRNN") or any(call.kwargs for call in calls):
        return None
    if backward.kind != forward.kind or calls[0].args != calls[1].args or forward.config["return_state"]:
        return None
    if {**forward.config, "name": "", "go_backwards": True} != {**backward.config, "name": ""}:
        return None
    if "go_backwards" in forward.config or forward.config["return_sequences"] != (second.ndim == 3):
        return None
    words = zip(*(own.config["name"].split("_") for own in (forward, backward)), strict=False)
    name = layer_name([word for word, _ in takewhile(lambda pair: pair[0] == pair[1], words)] or ["bidirectional"])
    halves = {"layer": forward, "backward_layer": backward, "trainable": forward.config["trainable"]}
    both = layer("Bidirectional", name, merge_mode="concat", dtype="float32", **halves)
    both.inner, both.is_original = {"forward_layer": forward, "backward_layer": backward}, True
    # Keras copies this layer and drops it, and may then take a new object at the same address for it. It keeps a layer
    # that has this entry.
    forward.extras = shared_as(next(_SHARED_IDS))
    walk.replaced += [forward, backward]
    return walk.result(both(*calls[0].args), "float32", [*second.shape[:-1], 2 * second.shape[-1]])
