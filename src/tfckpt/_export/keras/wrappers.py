"""Layers that wrap another."""

from __future__ import annotations

from typing import Any

from tfckpt._export.keras import calls
from tfckpt._export.keras.calls import KerasTensor, NewLayer, NotExportedError
from tfckpt._export.keras.conversion import Conversion, converts
from tfckpt._export.keras.implicit_arguments import MaskPlan, is_unwrapped
from tfckpt._export.keras.layers import holding
from tfckpt._graph.graph import Value
from tfckpt._readers.keras.builder import LayerCall, values_in
from tfckpt._readers.keras.model import mapped


def _wrapped(to: Conversion, call: LayerCall) -> NewLayer:
    """The one layer that a wrapper calls, as one layer again."""
    if not call.calls:
        raise NotExportedError("wraps a layer in a way that tfckpt cannot follow")
    inner, config = to.inner(MaskPlan(call)), {"name": f"{call.layer.name}_steps"}
    (step,) = call.calls
    fed = mapped(step.args[0], Value, lambda value: inner.feed(value, "step", _step_shape(call, value)))
    inner.run([step])
    outputs = inner.outputs(step)
    chain = calls.chain_of(fed, outputs) if isinstance(fed, KerasTensor) else None
    if chain:
        return chain[0] if len(chain) == 1 else calls.sequential(config, chain)
    return to.wire(config, fed, outputs)


def _step_shape(call: LayerCall, value: Value) -> Any:
    given = value in values_in(call.args)  # the reader hands some layers the whole sequence
    return value.shape and [None, *value.shape[2 if given else 1 :]]


@converts("TimeDistributed SpectralNormalization")
def _wrapper(to: Conversion, call: LayerCall) -> KerasTensor | None:
    old, x = call.layer, call.args[0]
    if is_unwrapped(call):
        _unwrap(to, call)
        return None
    new = to.once(old, lambda: holding(to, old, "layer", _wrapped(to, call)))
    if old.kind == "SpectralNormalization":
        new.weights["vars/0"] = new.inner["layer"].weights["vars/0"]
    return new(to.input(call, x), **to.training(call))


def _unwrap(to: Conversion, call: LayerCall) -> None:
    """The layer within takes the wrapper's place and its name. It sees all steps as one batch, as in Keras 2."""
    old, (inner,) = call.layer, call.layer.children
    to.note(f"{old.name!r} is now the {inner.kind} that it wrapped, since Keras 3's TimeDistributed cannot run it.")
    to.run(call.calls)
    if new := to.made.get((inner, "")):
        new.config["name"] = old.name
        if not old.trainable and inner.all_keys():
            new.config["trainable"] = False


@converts("Pipeline")
def _pipeline(to: Conversion, call: LayerCall) -> None:
    to.run(call.calls)
