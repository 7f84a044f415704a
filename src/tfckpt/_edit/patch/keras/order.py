"""Whether Keras would still find each layer's weights after an edit."""

from __future__ import annotations

from tfckpt._edit.patch.keras.editable import CannotFollowError, keys_of
from tfckpt._readers.keras.model import Call, KerasLayer, refs
from tfckpt._readers.keras.wiring import keras_order


def check_order(model: KerasLayer) -> None:
    """Keras finds a layer's weights by its place among the layers, and works that out again from the wiring."""
    for inner in model.walk():
        if inner.kind == "Functional" and inner.entry.kind != "Sequential":
            listed = [layer for layer in inner.children if keys_of(layer)]
            if listed != [layer for layer in layer_order(inner) if keys_of(layer)]:
                raise CannotFollowError(
                    f"Keras would put the remaining layers of {inner.name!r} in another order, and mix up their weights"
                )


def layer_order(model: KerasLayer) -> list[KerasLayer]:
    """Without the input layers."""
    assert model.wiring is not None
    calls = {(call.layer.name, call.number): call for call in model.wiring.calls}

    def producers(tensors: object) -> list[Call]:
        return [calls[ref.layer, ref.call] for ref in refs(tensors) if (ref.layer, ref.call) in calls]

    return keras_order(
        producers(model.wiring.outputs), lambda call: producers([call.args, call.kwargs]), lambda call: call.layer
    )[1]
