"""What Keras 2 keeps in a SavedModel to make its layers again: a piece of JSON for each layer, model and metric.

Since TensorFlow 2.5 the pieces are in keras_metadata.pb. Before that each was in its object, in saved_model.pb.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from tfckpt._edit.patch.saved_model.objects import CATALOGUES, make_plain
from tfckpt._graph.walks import grouped_by
from tfckpt._readers.keras.entries import Entry, class_in, dicts_in, reading_config
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage import protobuf
from tfckpt._storage.protobuf import Message
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._writers.editable import Editable, keep

METRIC = "_tf_keras_metric"
MODELS = ("_tf_keras_model", "_tf_keras_network", "_tf_keras_sequential")


class MetadataEntry(NamedTuple):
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

    def why_not_as(self, dtype: DType) -> str | None:
        """Why Keras could not load the object with weights of this dtype."""
        if self.identifier == METRIC:
            return "Keras makes its metrics with their own dtype"
        if class_in(self.json) in ("BatchNormalization", "SyncBatchNormalization") and dtype.itemsize < 4:
            return "Keras makes the weights of a batch norm float32"
        return None


class KerasMetadata:
    """It has no entries for a model that Keras 2 did not save."""

    def __init__(self, graph: Editable, source: GraphSource) -> None:
        self.file = source.keras_metadata_file
        self._message = protobuf.parse("KerasMetadata", source.keras_metadata(), self.file)
        self._objects = graph.meta.object_graph_def.nodes
        holders = [(node.node_id, node) for node in self._message.nodes]
        holders += [(number, node.user_object) for number, node in enumerate(self._objects)]
        with reading_config(self.file):
            self.entries = [
                MetadataEntry(number, holder.identifier, dict(json.loads(holder.metadata)), holder)
                for number, holder in holders
                if holder.identifier.startswith("_tf_keras") and holder.metadata and 0 <= number < len(self._objects)
            ]

    @cached_property
    def _stated(self) -> dict[tuple[str, str], list[Entry]]:
        """By class and name. Ask for it before any layer is renamed."""
        items = filter(None, map(Entry.of, dicts_in([entry.json for entry in self.entries])))
        return grouped_by(items, lambda item: (item.kind, str(item.config.get("name"))))

    @cached_property
    def name_counts(self) -> Counter[str]:
        """How many objects had each name when the model was read."""
        return Counter({entry.number: entry.name for entry in self.entries}.values())

    def holders(self, entry: MetadataEntry) -> list[Entry]:
        """The entries that have the layer's config: its own, and those in the models and wrappers that hold it.

        Keras loads from the first. Where two layers have one name, the others cannot be told apart and are left out.
        """
        if (own := Entry.of(entry.json)) is None:
            return []
        found = self._stated.get((own.kind, entry.name), []) if self.name_counts[entry.name] == 1 else []
        return [own, *(item for item in found if item.json is not entry.json)]

    def configs(self, entry: MetadataEntry) -> list[dict[str, Any]]:
        return [holder.config for holder in self.holders(entry)]

    def set_dtype(self, entry: MetadataEntry, dtype: DType) -> None:
        """Where Keras lacks the layer's class, it calls the saved functions. They take the old dtype, as by default."""
        entry.json["dtype"] = None
        for inner in dicts_in(self.configs(entry)):  # a wrapper holds the configs of its layers
            if "dtype" in inner and "trainable" in inner:
                inner["dtype"] = dtype.name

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
        return protobuf.serialize(self._message)


def layers_with_keys(metadata: KerasMetadata, objects: ObjectGraph) -> Iterator[tuple[MetadataEntry, list[str]]]:
    """Each layer and metric with all the keys inside it. A model counts if it has weights of its own."""
    for entry in metadata.entries:
        own = objects.children[entry.number] if entry.number < len(objects.children) else {}
        if entry.is_layer:
            listed = [own[name] for name in ("keras_api", *CATALOGUES) if name in own]
            inside = objects.reachable([entry.number], without=[0, *listed])
        else:
            inside = set(own.values())
        if keys := [objects.keys[number] for number in sorted(inside) if number in objects.keys]:
            yield entry, keys
