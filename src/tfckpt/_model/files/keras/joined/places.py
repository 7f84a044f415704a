"""Where a model's weights go in a file that Keras has not written."""

from __future__ import annotations

import json

from tfckpt._graph.walks import grouped_by
from tfckpt._readers.keras.config import read_model
from tfckpt._readers.keras.entries import reading_config, shared_as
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


def with_shared_layers(saved: SavedConfig, file: File) -> SavedConfig | None:
    """`to_json` repeats a layer that two nested models share, and does not say so. None if no layer is repeated."""
    model = unbound(saved, file)
    layers = (layer for owner in model.walk() if owner.wiring for layer in owner.children if needs_weights(layer))
    alike = grouped_by(layers, lambda layer: json.dumps([layer.entry.kind, layer.entry.config], sort_keys=True))
    repeated = [copies for copies in alike.values() if len(copies) > 1]
    for number, copies in enumerate(repeated, 1):
        for layer in copies:
            layer.entry.json.update(shared_as(number))
    return saved._replace(config=json.dumps(model.entry.json)) if repeated else None


def needs_weights(layer: KerasLayer) -> bool:
    return any(part.weight_specs for part in layer.walk())
