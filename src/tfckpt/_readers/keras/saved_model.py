"""The Keras model within a SavedModel that Keras 2 wrote.

The root object's metadata has the model's config. The weights are attributes in the object graph.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile

from tfckpt._readers.keras.catalog import Is
from tfckpt._readers.keras.config import read_model
from tfckpt._readers.keras.entries import class_in, model_in_metadata, reading_config
from tfckpt._readers.keras.metadata import object_metadata
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.releases import Release
from tfckpt._readers.keras.source import KerasSource, SavedConfig
from tfckpt._readers.keras.traces import CallSite, Traces
from tfckpt._readers.keras.weights import PROJECTIONS, list_names
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._readers.tensorflow.source import GraphSource

#: The attributes that Keras adds when it saves. They only repeat others.
_ADDED = re.compile(r"keras_api|(non_)?(trainable_)?variables|(layer_)?(metrics|regularization_losses)|layers|states")
_CONTAINERS = ("trackable_list_wrapper", "trackable_tuple_wrapper", "trackable_dict_wrapper")


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedModelSource(KerasSource):
    network: TensorFlowNetwork
    objects: ObjectGraph
    metadata: Mapping[int, str]

    @cached_property
    def traces(self) -> Traces:
        return Traces(self.network, self.objects)

    def read(self, keys: Collection[str]) -> KerasLayer:
        writer = Release.parse(self.network.meta.meta_info_def.tensorflow_version, "").version
        with reading_config(self.file):
            model = read_model(self.json(), Release.parse(self.saved.version, "").only(writer[:2]))
            _ObjectBinder(self, keys).bind(model, 0, self.traces.of_model())
        return model


def saved_model_source(source: GraphSource, objects: ObjectGraph) -> SavedModelSource | None:
    """None if the SavedModel's root object is no Keras model."""
    file, network, metadata = source.file.parent, source.network, object_metadata(source)
    if 0 not in metadata:
        return None
    with reading_config(file):
        root = json.loads(metadata[0])
        training = json.dumps(root["training_config"]) if root.get("training_config") else None
        saved = SavedConfig(json.dumps(model_in_metadata(root)), str(root.get("keras_version", "")), training=training)
    return SavedModelSource(file, lambda _: saved, network=network, objects=objects, metadata=metadata)


def object_at(objects: ObjectGraph, number: int | None, *path: str) -> int | None:
    """The releases differ in which attributes are private."""
    for name in path:
        children = objects.children[number] if number is not None and number < len(objects.children) else {}
        number = children.get(name.removeprefix("_"), children.get(f"_{name.removeprefix('_')}"))
    return number


def listed_layers(objects: ObjectGraph, model: int) -> list[int]:
    children = objects.children[model]
    return [children[name] for name in takewhile(children.__contains__, (f"layer-{n}" for n in count()))]


def variables_of(objects: ObjectGraph, layer: KerasLayer, number: int | None) -> dict[str, int | None]:
    """The object of each weight that a built-in layer should have. `number` is the layer's own object."""
    variables = {}
    for name, place in layer.record.places(layer.options).items():
        holder = object_at(objects, number, *place.split("/")[:-2]) or number  # a cuDNN layer has no cell
        leaf = name.rpartition("/")[2]
        variables[name] = object_at(objects, holder, f"adapt_{leaf}") or object_at(objects, holder, leaf)
    return variables


class _ObjectBinder:
    def __init__(self, source: SavedModelSource, keys: Collection[str]) -> None:
        self.network, self.objects, self.metadata = source.network, source.objects, source.metadata
        self.traces = source.traces
        self.keys = {number: key for number, key in self.objects.keys.items() if key in keys}

    def bind(self, layer: KerasLayer, number: int | None, sites: Iterable[CallSite]) -> None:
        """`sites` are the calls of the layer's traced functions."""
        if not layer.built_in:
            layer.weights = {} if number is None else dict(self._paths(number, "", set()))
            return
        for name, variable in variables_of(self.objects, layer, number).items():
            if variable in self.keys:
                layer.weights[name] = self.keys[variable]
            else:
                layer.problem = f"has no {name} among the SavedModel's variables"
        if layer.has(Is.LOOKUP) and not layer.options.get("vocabulary"):
            self._bind_vocabulary(layer, object_at(self.objects, number, "lookup_layer") or number)
        calls = self.traces.calls_in(sites) if layer.children else {}
        for child, own in zip(layer.children, self._children(layer, number), strict=True):
            name = str(json.loads(self.metadata.get(own or -1, "{}")).get("name", child.name))
            child.trace = self.traces.of_layer(name, own, calls[name]) if own else None
            self.bind(child, own, calls[name])

    def _bind_vocabulary(self, layer: KerasLayer, number: int | None) -> None:
        """The function that fills the layer's table is bound to the table, and to two constants: keys and values."""
        table, saved = object_at(self.objects, number, "lookup_table"), self.network.meta.object_graph_def
        children = [] if table is None else saved.nodes[table].children
        filling = [saved.nodes[child.node_id].function for child in children if child.local_name == "_initialize"]
        names = [
            name for function in filling for name in function.concrete_functions if name in saved.concrete_functions
        ]
        bound = (
            saved.nodes[own].constant.operation
            for name in names[:1]
            for own in saved.concrete_functions[name].bound_inputs
        )
        columns = [value.constant() for name in bound if (value := self.network.graph.value(name))]
        tokens = columns[bool(layer.options.get("invert"))] if len(columns) == 2 else None
        if tokens is None:
            return
        layer.options["vocabulary"] = [
            t.decode(errors="replace") if isinstance(t, bytes) else t for t in tokens.tolist()
        ]
        if (weights := object_at(self.objects, number, "idf_weights")) in self.keys:
            layer.weights["idf_weights"] = self.keys[weights]  # they begin with those for unknown tokens
            unknown = min(layer.options.get("num_oov_indices", 1), len(tokens))
            layer.options["vocabulary"][:0] = [layer.options.get("oov_token", "[UNK]")] * unknown

    def _children(self, layer: KerasLayer, number: int | None) -> list[int | None]:
        if layer.wiring:
            found: list[int | None] = [] if number is None else [*listed_layers(self.objects, number)]
            lacking = len(layer.children) - len(found)  # a Sequential does not list an input that it made itself
            fits = lacking in (0, 1, sum(child.is_implied for child in layer.children))
            return [*[None] * lacking, *found] if fits else [None] * len(layer.children)
        return [object_at(self.objects, number, *child.attribute) for child in layer.children]

    def _paths(self, number: int, prefix: str, seen: set[int]) -> Iterator[tuple[str, str]]:
        """The variables of a layer of the author's own, with the paths at which Keras 3 looks for them.

        A layer that two attributes hold is under the first that Keras 3 visits: a model's layers, then the public
        attributes, then the private ones.
        """
        if number in seen:
            return
        seen.add(number)
        attributes = self._attributes(number)
        own = dict.fromkeys(item for child in attributes.values() for item in self._held(child) if item in self.keys)
        trained = self.objects.items(number, "trainable_variables")
        for place, variable in enumerate(sorted(own, key=lambda item: item not in trained)):
            yield f"{prefix}vars/{place}", self.keys[variable]
        yield from self._listed_paths(listed_layers(self.objects, number), f"{prefix}layers/", seen)
        for name in sorted(attributes, key=lambda name: (name.startswith("_"), name)):
            yield from self._paths_below(attributes[name], f"{prefix}{name}/", seen)

    def _attributes(self, number: int) -> dict[str, int]:
        """Keras 3's own attention, which has a `_softmax`, shows its projections as public attributes too."""
        children = self.objects.children[number]
        return {
            name.removeprefix("_") if name in PROJECTIONS and "_softmax" in children else name: child
            for name, child in children.items()
            if not name.startswith(("layer-", "layer_with_weights-"))
            and (child in self.metadata or not _ADDED.fullmatch(name))
        }

    def _is_container(self, number: int) -> bool:
        saved = self.network.meta.object_graph_def.nodes
        return number < len(saved) and saved[number].user_object.identifier in _CONTAINERS

    def _held(self, start: int) -> Iterator[int]:
        """An attribute's value, and what is in its lists and dicts, in their order."""
        pending, seen = [start], set()
        while pending:
            yield (number := pending.pop())
            if number not in seen and self._is_container(number):
                seen.add(number)
                pending += reversed(self.objects.children[number].values())

    def _paths_below(self, number: int, prefix: str, seen: set[int]) -> Iterator[tuple[str, str]]:
        if number in self.metadata:
            yield from self._paths(number, prefix, seen)
        elif number not in seen and self._is_container(number):
            seen.add(number)
            yield from self._listed_paths(self.objects.children[number].values(), prefix, seen)

    def _listed_paths(self, items: Iterable[int], prefix: str, seen: set[int]) -> Iterator[tuple[str, str]]:
        """Keras 3 names a layer in a list after its class, and a list in a list `container`."""
        listed = [item for item in items if item in self.metadata or self._is_container(item)]
        classes = (class_in(json.loads(self.metadata.get(item, "{}"))) or "container" for item in listed)
        for item, group in zip(listed, list_names(own.rpartition(">")[2] for own in classes), strict=True):
            yield from self._paths_below(item, f"{prefix}{group}/", seen)
