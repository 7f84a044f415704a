"""Telling the files of a subclassed Keras model, whose list of layers is not the order of their use."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from tfckpt._edit.pairing.items import Item
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras.config import listed_weights
from tfckpt._model.files.keras.names import is_positional
from tfckpt._readers.keras.source import KerasSource
from tfckpt._readers.keras.weights import LAYER_LISTS
from tfckpt.errors import Error


def is_from_a_subclass(source: Contents, offered: Mapping[str, Item]) -> bool | None:
    """Whether a subclassed model saved the source. None if it does not say.

    Such a model lists its layers as they were made. Any other lists them as they are used.
    """
    weights = [item for item in offered.values() if item.binding.role == "weight"]
    if not source.format.startswith("keras"):
        root = source.objects.children[0] if source.objects and source.objects.nodes else {}
        if "keras_api" in root:  # a SavedModel of Keras 2
            return "layer-0" not in root and "layer_with_weights-0" not in root
        # Keras 3's `export` lists the variables, and only a subclass puts a name of its own before theirs.
        outermost = {item.own_name.partition("/")[0] for item in weights}
        is_plain = len(outermost) > 1 or min(outermost, default="").startswith("sequential")
        return False if "_all_variables" in root and is_plain else None
    if keras := source.source_as(KerasSource):
        with suppress(Error):
            return keras.read(source.data).wiring is None
    if is_positional(source.data):
        return any(not item.key.startswith(LAYER_LISTS) for item in weights) or None
    layers = listed_weights(source.files[0]) if source.files else {}
    if any(name.startswith("input") and not keys for name, keys in layers.items()):
        return False
    # A model that builds its layers as it runs puts its own name before theirs.
    names = [(item.key.partition("/")[0], item.own_name.split("/")) for item in weights]
    return any(layer in own[1:-1] and not own[0].startswith(("sequential", layer)) for layer, own in names) or None
