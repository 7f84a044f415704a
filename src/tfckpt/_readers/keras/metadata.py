"""What Keras 2 says about its objects in a SavedModel.

Each object has some JSON. From TensorFlow 2.5 on it is in keras_metadata.pb, and before that in the object graph.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from tfckpt._readers.keras.entries import MALFORMED, Entry, items_of
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage import protobuf

_DROPOUT = re.compile(r"Dropout|SpatialDropout([123])D")


def object_metadata(source: GraphSource) -> dict[int, str]:
    """The JSON of each Keras object, by its number in the object graph."""
    if content := source.keras_metadata():
        message = protobuf.parse("KerasMetadata", content, source.keras_metadata_file)
        return {node.node_id: node.metadata for node in message.nodes}
    objects = (node.user_object for node in source.network.meta.object_graph_def.nodes)
    return {number: own.metadata for number, own in enumerate(objects) if own.metadata}


class LayerEntry(NamedTuple):
    name: str
    kind: str
    options: dict[str, Any]


def layer_entries(source: GraphSource) -> dict[int, LayerEntry]:
    """By the number of each object. A layer of the author's own may have no options."""
    found = {}
    for number, text in object_metadata(source).items():
        with suppress(*MALFORMED):
            entry = Entry(json.loads(text))
            found[number] = LayerEntry(str(entry.name), entry.kind, dict(entry.json.get("config") or {}))
    return found


def dropout_layers(source: GraphSource) -> dict[str, tuple[float, tuple[int, ...]]]:
    """The rate of each dropout layer, and the axes that it drops as a whole. A name with two meanings is left out."""
    found: dict[str, set[tuple[float, tuple[int, ...]]]] = {}
    for text in (text for text in object_metadata(source).values() if "Dropout" in text):
        with suppress(*MALFORMED):
            entry = Entry(json.loads(text))
            if kind := _DROPOUT.fullmatch(entry.kind):
                config = entry.config
                found.setdefault(config["name"], set()).add((float(config["rate"]), _whole_axes(config, kind[1])))
    return {name: own.pop() for name, own in found.items() if len(own) == 1}


def _whole_axes(config: dict[str, Any], dimensions: str | None) -> tuple[int, ...]:
    if dimensions:
        first = 2 if config.get("data_format") == "channels_first" else 1
        return tuple(range(first, first + int(dimensions)))
    return tuple(axis for axis, size in enumerate(items_of(config.get("noise_shape"))) if size == 1)
