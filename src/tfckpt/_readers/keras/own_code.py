"""The Python that loads a model with its author's classes and saves a SavedModel, for an error to show."""

from __future__ import annotations

import keyword
from collections.abc import Collection, Iterator
from typing import Any

from tfckpt._graph.network import Network
from tfckpt._readers.keras.entries import KERAS_PACKAGES, class_in, function_in
from tfckpt._readers.keras.layers.activations import function_name
from tfckpt._readers.keras.model import ACTIVATIONS, KerasLayer
from tfckpt._readers.keras.network import KerasNetwork
from tfckpt._readers.keras.saved_model import SavedModelSource
from tfckpt._readers.keras.source import KerasSource
from tfckpt._storage.io.files import File

_INTRODUCTION = "A SavedModel holds what the classes compute. Save one like this, and give it to tfckpt:"
_KERAS_2 = "import tf_keras as keras  # up to TensorFlow 2.15: from tensorflow import keras"
_HUB_LAYER = "tensorflow_hub.KerasLayer"


def _own_activations(layer: KerasLayer) -> list[Any]:
    """As the file states them."""
    stated = [layer.entry.config.get(option) for option in ACTIVATIONS if layer.built_in]
    return [own for own in stated if function_name(own, layer.release) is None]


def _own_names(model: KerasLayer) -> Iterator[str]:
    """The keys of `custom_objects`."""
    for layer in model.walk():
        entry = layer.entry
        names = list(map(function_in, _own_activations(layer)))
        if entry.kind == "Lambda":
            names += [entry.config.get("function")] if entry.config.get("function_type") == "function" else []
        elif not layer.built_in or layer.kind == "Lambda":  # --function makes a Lambda of a class
            is_from_keras = entry.states_module and entry.module.partition(".")[0] in KERAS_PACKAGES
            names += [] if is_from_keras else [entry.registered_name]
        yield from (name for name in names if isinstance(name, str))


def _reference(key: str) -> str:
    """A name from the file is code only if it is a plain identifier."""
    name = key.rpartition(">")[2]
    if name == "KerasLayer":
        return _HUB_LAYER
    is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return f"your_code.{name}" if is_plain else f"getattr(your_code, {name!r})"


def _imports(references: Collection[str], is_keras_3: bool) -> Iterator[str]:
    yield "import keras" if is_keras_3 else _KERAS_2
    if _HUB_LAYER in references:
        yield "import tensorflow_hub"
    if any(reference != _HUB_LAYER for reference in references):
        yield "import your_code  # the module that has the model's classes"


def _trips_load_model(model: KerasLayer, config: File) -> bool:
    """The last releases of Keras 2 write the author's activation into an .h5 file in a form that they do not read."""
    stated = (own for layer in model.walk() for own in _own_activations(layer))
    return model.release.major == 2 and not config.name.endswith(".keras") and "function" in map(class_in, stated)


def _loading(model: KerasLayer, config: File, weights: File | None) -> Iterator[str]:
    path = repr(str(config))
    if config.name.endswith(".json"):
        yield f"model = keras.models.model_from_json(open({path}).read(), custom_objects=objects)"
    elif _trips_load_model(model, config):
        yield "import h5py"
        yield f"config = h5py.File({path}).attrs['model_config']"
        yield "model = keras.models.model_from_json(config, custom_objects=objects)"
        yield f"model.load_weights({path})"
    elif not any(layer.entry.kind == "Lambda" for layer in model.walk()):
        yield f"model = keras.models.load_model({path}, objects, compile=False)"
    else:
        unguarded = ", safe_mode=False" if model.release.major == 3 or config.name.endswith(".keras") else ""
        yield f"model = keras.models.load_model({path}, objects, compile=False{unguarded})  # runs its Lambdas' code"
    if weights is not None and str(weights) != str(config):
        yield f"model.load_weights({str(weights)!r})"


def saving_code(source: object, network: Network, weights: File | None) -> str:
    """It begins a new line. It is empty for a model without such classes, and for one that Keras cannot load."""
    if not isinstance(source, KerasSource) or isinstance(source, SavedModelSource):
        return ""
    assert isinstance(network, KerasNetwork)
    model, is_keras_3 = network.model, network.model.release.major == 3
    if all(layer.built_in or layer.kind == "Lambda" for layer in model.walk()):
        return ""
    references = {key: _reference(key) for key in _own_names(model)}
    lines = [
        *_imports(references.values(), is_keras_3),
        f"objects = {{{', '.join(f'{key!r}: {reference}' for key, reference in references.items())}}}",
        *_loading(model, source.file, weights),
        "model.export('saved_model')" if is_keras_3 else "model.save('saved_model')",
    ]
    return "\n  ".join([f"\n{_INTRODUCTION}", *lines])
