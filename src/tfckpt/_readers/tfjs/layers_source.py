"""A layers model: a Keras config, which the converter has copied or TensorFlow.js has written itself."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tfckpt._readers.keras.entries import Entry, dicts_in, reading_config
from tfckpt._readers.keras.source import KerasSource, SavedConfig
from tfckpt._readers.tfjs.description import read_description
from tfckpt._readers.tfjs.metadata import WebSource
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.regions import Shape

if TYPE_CHECKING:
    from tfckpt._readers.keras.model import KerasLayer


def _mend_input(config: dict[str, Any]) -> None:
    """TensorFlow.js does not know Keras 3's `batch_shape`, so people put one of its own words there by hand."""
    if "batchInputShape" in config:
        config["batch_input_shape"] = config.pop("batchInputShape")
    for name in ("inputShape", "input_shape"):
        if name in config:
            config.setdefault("batch_input_shape", [None, *config.pop(name)])


def _mend_rnn(config: dict[str, Any]) -> None:
    """TensorFlow.js repeats the cell's options among those of the layer."""
    for name in Entry(config["cell"]).config.keys() - {"name", "trainable", "dtype", "batch_input_shape"}:
        config.pop(name, None)


def saved_config(file: File) -> SavedConfig:
    root = read_description(file)
    with reading_config(file):
        topology = root["modelTopology"]
        config = topology.get("model_config") or topology
        for entry in filter(None, map(Entry.of, dicts_in(config))):
            if entry.kind == "InputLayer":
                _mend_input(entry.config)
            elif entry.kind == "RNN" and "cell" in entry.config:
                _mend_rnn(entry.config)
        training = topology.get("training_config") or root.get("trainingConfig")
        version, backend = (str(topology.get(key, "")) for key in ("keras_version", "backend"))
        return SavedConfig(json.dumps(config), version, backend, training=json.dumps(training) if training else None)


@dataclass(frozen=True, eq=False, kw_only=True)
class LayersModelSource(KerasSource, WebSource):
    #: Those of the model's weights, by their keys and in the file's order.
    shapes: Mapping[str, Shape]
    follows_edits = False

    def read(self, keys: Collection[str]) -> KerasLayer:
        from tfckpt._readers.keras.config import read_model
        from tfckpt._readers.keras.releases import Release
        from tfckpt._readers.tfjs.binding import bind_weights
        from tfckpt._readers.tfjs.differences import follow_javascript

        release = Release.parse(self.saved.version, self.saved.backend)
        with reading_config(self.file):
            model = read_model(self.json(), release)
            bind_weights(model, [key for key in self.shapes if key in keys])
            if release.javascript:
                follow_javascript(model, self.shapes)
        return model
