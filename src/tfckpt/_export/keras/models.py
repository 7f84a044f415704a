"""Putting calls together as a Sequential or a Functional model, and writing that as JSON.

A weight's path holds the class of its layer and a count, as in layers/dense_1/vars/0. Keras counts in the order of
`model.layers`, which it works out anew from the wiring when it loads a model.
"""

from __future__ import annotations

from typing import Any

from tfckpt._export.keras.calls import KerasTensor, NewCall, NewLayer
from tfckpt._readers.keras.entries import Entry, Ref, built_for, encode, functional_config
from tfckpt._readers.keras.model import flatten, mapped
from tfckpt._readers.keras.weights import list_names
from tfckpt._readers.keras.wiring import keras_order
from tfckpt._writers.graph_def import unused_name


def _make_names_unique(layers: list[NewLayer]) -> None:
    """Keras 3 allows no slash in a name."""
    taken: set[str] = set()
    for layer in sorted(layers, key=lambda own: (not own.is_original, "/" in own.config["name"])):
        layer.config["name"] = unused_name(layer.config["name"].replace("/", "_"), taken)
        taken.add(layer.config["name"])


def _model(kind: str, config: dict[str, Any], layers: list[NewLayer]) -> NewLayer:
    real = [layer for layer in layers if not layer.is_operation]
    paths = (f"layers/{name}" for name in list_names(layer.kind for layer in real))
    module = "keras" if kind == "Sequential" else "keras.src.models.functional"
    return NewLayer(kind, config, inner=dict(zip(paths, real, strict=True)), module=module)


def chain_of(source: KerasTensor, output: Any) -> list[NewLayer] | None:
    """The layers from the source to the output, if each only takes the one tensor that the last has given."""
    layers: list[NewLayer] = []
    while isinstance(output, KerasTensor) and not output.output and output.call is not source.call:
        call = output.call
        if len(call.args) != 1 or call.kwargs or call.layer.is_operation or call.layer in layers:
            return None
        layers.insert(0, call.layer)
        output = call.args[0]
    return layers if isinstance(output, KerasTensor) and not output.output else None


def sequential(config: dict[str, Any], layers: list[NewLayer]) -> NewLayer:
    _make_names_unique(layers)
    model = _model("Sequential", {**config, "layers": layers}, layers)
    if layers[0].kind == "InputLayer":
        model.extras = built_for(layers[0].config["batch_shape"])
    return model


def functional(config: dict[str, Any], inputs: Any, outputs: Any) -> NewLayer:
    ends = [tensor.call for tensor in flatten(outputs)]
    calls, met = keras_order(ends, lambda call: call.sources, lambda call: call.layer)
    unused = [tensor.call for tensor in flatten(inputs) if tensor.call.layer not in met]
    layers = [*(call.layer for call in unused), *met]
    _make_names_unique(layers)
    by_layer: dict[NewLayer, list[NewCall]] = {layer: [] for layer in layers}
    for call in (*unused, *calls):
        by_layer[call.layer].append(call)
    numbers = {call: number for own in by_layer.values() for number, call in enumerate(own)}

    def place(tensor: KerasTensor, first: int = 0) -> list[Any]:
        return [tensor.call.layer.config["name"], numbers[tensor.call] + first, tensor.output]

    def reference(tensor: KerasTensor) -> Ref:
        like = tensor.like  # Keras takes the shape and the dtype from the layer's new output, and not from here
        name, number, output = place(tensor)
        dtype = like.dtype.name if like and like.dtype else "float32"
        return Ref(name, number, output, dtype, like.shape if like else None)

    def entry(layer: NewLayer) -> dict[str, Any]:
        own = [] if layer.kind == "InputLayer" else by_layer[layer]
        nodes = [mapped({"args": call.args, "kwargs": call.kwargs}, KerasTensor, reference) for call in own]
        return Entry(to_json(layer)).called(layer.config["name"], encode(nodes))

    # In this list alone, a nested functional model's calls count from 1.
    results = mapped(outputs, KerasTensor, lambda tensor: place(tensor, tensor.call.layer.kind == "Functional"))
    wiring = functional_config(list(map(entry, layers)), mapped(inputs, KerasTensor, place), results)
    return _model("Functional", config | wiring, layers)


def to_json(layer: NewLayer) -> dict[str, Any]:
    config = mapped({**layer.config, "name": layer.config["name"].replace("/", "_")}, NewLayer, to_json)
    return Entry.new(layer.kind, encode(config), layer.module, layer.registered_name).json | layer.extras
