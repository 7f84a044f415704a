"""Where a model's weights go in a file that Keras has not written."""

from __future__ import annotations

import json

from tfckpt._readers.keras.config import read_model
from tfckpt._readers.keras.entries import reading_config
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.releases import Release
from tfckpt._readers.keras.source import SavedConfig
from tfckpt._readers.keras.weights import PathBinder
from tfckpt._storage.io.files import File


class _Planner(PathBinder):
    def bind_own(self, layer: KerasLayer, prefix: str) -> None:
        for name, place in layer.record.places(layer.options).items():
            is_private = layer.kind == "MultiHeadAttention" and layer.release.major == 2
            layer.weights[name] = prefix + ("_" + place.removeprefix("_") if is_private else place)


def unbound(saved: SavedConfig, file: File) -> KerasLayer:
    """The model, whose layers have no weights yet."""
    with reading_config(file):
        return read_model(json.loads(saved.config), Release.parse(saved.version, saved.backend))


def planned(saved: SavedConfig, file: File) -> KerasLayer:
    """The model, with the path that a .keras file has for each weight. Those of a custom layer are not known."""
    model = unbound(saved, file)
    with reading_config(file):
        _Planner(model, ()).bind(model, "")
    return model
