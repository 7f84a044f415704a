"""Recurrent layers."""

from __future__ import annotations

from functools import partial
from typing import Any

from tfckpt._export.keras import calls
from tfckpt._export.keras.calls import KerasTensor, NewLayer, NotExportedError, Weight
from tfckpt._export.keras.conversion import Conversion, converts
from tfckpt._export.keras.custom_layers import own_layer
from tfckpt._export.keras.implicit_arguments import obeyed_mask
from tfckpt._export.keras.layer_state import changed, weights_of
from tfckpt._export.keras.layers import STEEPER, holding, is_old_hard_sigmoid, note_steeper, rebuilt
from tfckpt._lazy import Array, np
from tfckpt._readers.keras.builder import LayerCall, values_in
from tfckpt._readers.keras.catalog import Is
from tfckpt._readers.keras.entries import shared_as
from tfckpt._readers.keras.layers.cells import GATES, cell_kind
from tfckpt._readers.keras.layers.recurrent import masked_steps_give_state, zeroes_wrong_steps
from tfckpt._readers.keras.model import KerasLayer, dimensions, flatten
from tfckpt._readers.keras.releases import STATES_IN_CELL_ORDER
from tfckpt._readers.keras.weights import list_names

_MERGES = {"concat": "Concatenate", "sum": "Add", "ave": "Average", "mul": "Multiply"}


def _cell_weights(to: Conversion, old: KerasLayer) -> dict[str, Weight]:
    gates = GATES.get(cell_kind(old.kind), "ifco")
    if "c" in gates and is_old_hard_sigmoid(old):
        raise NotExportedError("is an LSTM whose main activation is hard_sigmoid, which Keras 3 computes differently")
    steeper = [is_old_hard_sigmoid(old, "activation" if gate in "ch" else "recurrent_activation") for gate in gates]
    weights = weights_of(old, to.data)
    if not any(steeper):
        return weights

    def scaled(array: Array) -> Array:
        factors = np.repeat([STEEPER if own else 1 for own in steeper], array.shape[-1] // len(gates))
        return np.asarray(array * factors, array.dtype)

    note_steeper(to)
    return {name: changed(weight, scaled) for name, weight in weights.items()}


def _recurrent_layer(to: Conversion, old: KerasLayer) -> NewLayer:
    """A recurrent layer or a cell."""
    if not old.built_in:
        return own_layer(to, old)
    if old.kind == "RNN":
        return holding(to, old, "cell", _recurrent_layer(to, old.children[0]))
    if old.kind == "StackedRNNCells":
        cells = [_recurrent_layer(to, cell) for cell in old.children]
        paths = (f"cells/{name}" for name in list_names(cell.kind for cell in cells))
        return NewLayer(old.kind, {"name": old.name, "cells": cells}, inner=dict(zip(paths, cells, strict=True)))
    changes = {"reset_after": bool(old.options["reset_after"])} if cell_kind(old.kind) == "GRU" else {}
    if old.options.get("zero_output_for_mask") and old.options.get("unroll"):
        changes["unroll"] = False  # JAX would not give the zeros
    return rebuilt(to, old, _cell_weights(to, old), **changes)


def _arguments(to: Conversion, call: LayerCall, options: dict[str, Any]) -> tuple[KerasTensor, dict[str, Any]]:
    """The sequence and the other arguments. `options` are those of the layer, or of the one that it wraps."""
    x, *states = values_in(call.args[:1] or call.kwargs["sequences"])
    states = states or values_in([call.args[1:2], call.kwargs.get("initial_state")])
    if call.kwargs.get("constants") or call.layer.options.get("num_constants"):
        raise NotExportedError("passes constants to its cell, which Keras 3 cannot")
    mask = to.mask(call, x, flatten(call.kwargs.get("mask"))[0])
    kwargs = {"initial_state": to.arguments(states), "mask": mask and _turned(call, options, mask)}
    shows_order = states or call.layer.options.get("return_state")
    is_stacked = any(part.kind == "StackedRNNCells" and len(part.children) > 1 for part in call.layer.walk())
    if shows_order and is_stacked and not call.layer.release.has(STATES_IN_CELL_ORDER):
        raise NotExportedError("has the states of its last cell first, and Keras 3 has them last")
    given = {name: item for name, item in kwargs.items() if item}
    return _turned(call, options, to.input(call, x)), given | to.training(call)


def _turned(call: LayerCall, options: dict[str, Any], x: KerasTensor) -> KerasTensor:
    """Keras 3 has no `time_major`, so for that each sequence is turned on its way in and on its way out."""
    return (
        calls.operation("Swapaxes", f"{call.layer.name}_turn", axis1=0, axis2=1)(x) if options.get("time_major") else x
    )


def _turned_back(call: LayerCall, options: dict[str, Any], outputs: list[KerasTensor]) -> list[KerasTensor]:
    if not options.get("return_sequences"):
        return outputs
    sequences = 1 if call.layer.options.get("merge_mode", True) else 2
    return [_turned(call, options, y) for y in outputs[:sequences]] + outputs[sequences:]


@converts(Is.RECURRENT)
def _recurrent(to: Conversion, call: LayerCall) -> list[KerasTensor]:
    old, (x, kwargs) = call.layer, _arguments(to, call, call.layer.options)
    y, *states = to.once(old, lambda: _recurrent_layer(to, old))(x, **kwargs).outputs(len(values_in(call.outputs)))
    return _turned_back(call, old.options, [_with_old_masked_steps(old, y, kwargs), *states])


def _with_old_masked_steps(old: KerasLayer, y: KerasTensor, kwargs: dict[str, Any]) -> KerasTensor:
    """The output of a recurrent layer's call, with what the old release gave at masked steps."""
    apply = calls.operations_named(f"{old.name}_masked")
    if "mask" in kwargs and zeroes_wrong_steps(old):
        y.call.layer.config |= {"unroll": False, "zero_output_for_mask": False}
        return apply("Where", apply("ExpandDims", kwargs["mask"], axis=-1), y, 0.0)
    if not kwargs.keys() >= {"mask", "initial_state"} or old.options.get("zero_output_for_mask"):
        return y
    # Until a step counts, some releases gave the initial state. Keras 3 does on JAX, and gives zeros elsewhere.
    mask, first = kwargs["mask"], kwargs["initial_state"][0] if masked_steps_give_state(old) else None
    if old.options.get("return_sequences"):
        mask = apply("Flip", mask, axis=1) if old.options.get("go_backwards") else mask
        has_begun, first = (
            apply("Greater", apply("Cumsum", mask, axis=1, dtype="int32"), 0),
            first and apply("ExpandDims", first, axis=1),
        )
    else:
        has_begun = apply("Any", mask, axis=1)
    for _ in range(dimensions(old.kind) + 1):
        has_begun = apply("ExpandDims", has_begun, axis=-1)
    return apply("Where", has_begun, y, first or 0.0)


@converts("Bidirectional")
def _bidirectional(to: Conversion, call: LayerCall) -> list[KerasTensor]:
    old, options = call.layer, call.layer.children[0].options
    x, kwargs = _arguments(to, call, options)
    forward, backward = (to.once(own, partial(_recurrent_layer, to, own)) for own in old.children)
    is_masked = "mask" in kwargs or any(obeyed_mask(call, value) for value in call.masks)
    gives_zeros, gives_steps = bool(options.get("zero_output_for_mask")), bool(options.get("return_sequences"))
    starts_from_state = "initial_state" in kwargs and masked_steps_give_state(old.children[0])
    if is_masked and (gives_zeros != gives_steps or starts_from_state or any(map(zeroes_wrong_steps, old.children))):
        return _turned_back(call, options, _apart(to, call, [forward, backward], x, kwargs))

    def both() -> NewLayer:
        new = rebuilt(to, old, layer=forward, backward_layer=backward)
        new.inner = {"forward_layer": forward, "backward_layer": backward}
        # Keras copies this layer and drops it, and may then take a new object at the same address for it. It keeps
        # a layer that has this entry.
        forward.extras = shared_as(next(to.shared_ids))
        return new

    return _turned_back(call, options, to.once(old, both)(x, **kwargs).outputs(len(values_in(call.outputs))))


def _apart(
    to: Conversion, call: LayerCall, layers: list[NewLayer], x: KerasTensor, kwargs: dict[str, Any]
) -> list[KerasTensor]:
    """At a masked step, Keras 3's Bidirectional gives zeros in a sequence, and never for a last output alone."""
    old, states = call.layer, kwargs.pop("initial_state", [])
    to.note(f"{old.name!r} is now two layers and their merge, so that masked steps give what they gave.")
    halves = states[: len(states) // 2], states[len(states) // 2 :]
    given = [kwargs | ({"initial_state": own} if own else {}) for own in halves]
    ends = [new(x, **own) for new, own in zip(layers, given, strict=True)]
    forward, backward = map(_with_old_masked_steps, old.children, ends, given)
    outputs = [forward, backward]
    if old.children[0].options.get("return_sequences"):
        flipped = calls.operation("Flip", f"{old.name}_flip", axis=1)(backward)
        outputs = [calls.operation("Copy", f"{old.name}_unmasked")(forward), flipped]
    if mode := old.options["merge_mode"]:
        outputs = [to.once(old, lambda: calls.layer(_MERGES[mode], old.name))(outputs)]
    count = (len(values_in(call.outputs)) - len(outputs)) // 2
    return [*outputs, *(state for end in ends for state in end.outputs(1 + count)[1:])]
