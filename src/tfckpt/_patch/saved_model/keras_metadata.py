"""What Keras 2 keeps in a SavedModel to make its layers again: a piece of JSON for each layer, model and metric.

Since TensorFlow 2.5 the pieces are in keras_metadata.pb. Before that each was in its object, in saved_model.pb.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfckpt import _proto
from tfckpt._frontends.keras.source import reading_config
from tfckpt._frontends.source import GraphSource
from tfckpt._patch.editable import Editable, keep
from tfckpt._patch.keras.editable import containers
from tfckpt._patch.saved_model.objects import make_plain
from tfckpt._proto import Message

METRIC = "_tf_keras_metric"
MODELS = ("_tf_keras_model", "_tf_keras_network", "_tf_keras_sequential")


class Entry(NamedTuple):
    #: The object's number.
    number: int
    identifier: str
    #: Change it in place.
    json: dict[str, Any]
    message: Message

    @property
    def name(self) -> str:
        return str(self.json.get("name", ""))

    @property
    def is_layer(self) -> bool:
        return self.identifier not in (METRIC, *MODELS)


def dicts_in(item: Any) -> Iterator[dict[str, Any]]:
    """Every dict in a piece of JSON, the outer ones first."""
    return (inner for inner in containers(item) if isinstance(inner, dict))


class KerasMetadata:
    """It has no entries for a model that Keras 2 did not save."""

    def __init__(self, graph: Editable, source: GraphSource) -> None:
        self.file = source.keras_metadata_file
        self._message = _proto.parse("KerasMetadata", source.keras_metadata(), self.file)
        self._objects = graph.meta.object_graph_def.nodes
        holders = [(node.node_id, node) for node in self._message.nodes]
        holders += [(number, node.user_object) for number, node in enumerate(self._objects)]
        with reading_config(self.file):
            self.entries = [
                Entry(number, holder.identifier, dict(json.loads(holder.metadata)), holder)
                for number, holder in holders
                if holder.identifier.startswith("_tf_keras") and holder.metadata and 0 <= number < len(self._objects)
            ]

    def copies(self, entry: Entry) -> list[dict[str, Any]]:
        """A layer's config, and the copies of it in the configs of the models and wrappers that hold the layer.

        Keras loads from the first. Where two layers have one name, the copies cannot be told apart and are left out.
        """
        own = entry.json.get("config")
        if not isinstance(own, dict):
            return []
        if len({other.number for other in self.entries if other.name == entry.name}) > 1:
            return [own]
        stated = (item for other in self.entries for item in dicts_in(other.json) if "class_name" in item)
        configs = (item.get("config") for item in stated if item["class_name"] == entry.json.get("class_name"))
        named = (config for config in configs if isinstance(config, dict) and config.get("name") == entry.name)
        return [own, *(config for config in named if config is not own)]

    def remove(self, numbers: set[int]) -> None:
        for entry in self.entries:
            if entry.number in numbers:
                make_plain(self._objects[entry.number])
        self.entries = [entry for entry in self.entries if entry.number not in numbers]
        keep(self._message.nodes, lambda node: node.node_id not in numbers)

    def write(self) -> bytes:
        """Put the changed JSON back. Returns the contents of keras_metadata.pb, which are empty if there is none."""
        for entry in self.entries:
            if entry.json != json.loads(entry.message.metadata):
                entry.message.metadata = json.dumps(entry.json)
        return _proto.serialize(self._message)
