"""New sizes in Keras 2's metadata: in each layer's config, and in the shapes that Keras builds the layer from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfckpt._edit.patch.keras.editable import set_option
from tfckpt._edit.patch.saved_model.functions import with_callees
from tfckpt._edit.patch.saved_model.keras_metadata import METRIC, KerasMetadata, MetadataEntry
from tfckpt._edit.resize.axes.resizing import Resizing
from tfckpt._edit.resize.patch.keras_config import changed_vectors, respell
from tfckpt._edit.resize.patch.saved_model import could_be, own_arguments
from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._model.checkpoint import Change
from tfckpt._readers.keras.catalog import Is
from tfckpt._readers.keras.config import read_layer
from tfckpt._readers.keras.entries import Entry, class_in, dicts_in, items_of, reading_config
from tfckpt._readers.keras.model import KerasLayer, flatten
from tfckpt._readers.keras.releases import Release
from tfckpt._readers.keras.saved_model import object_at, variables_of
from tfckpt._readers.keras.weights import PROJECTIONS, stated_sizes
from tfckpt._readers.tensorflow.concrete_functions import concrete_functions
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.regions import Shape
from tfckpt._writers.editable import Editable

#: Only tf.keras writes SavedModels, and a size means the same in all its releases.
_RELEASE = Release((2, 4, 0))
#: The shapes of an attention layer's inputs, in the order that it takes them.
_ATTENDED = ("query_shape", "value_shape", "key_shape")
_HAS_OWN_CODE = (
    "is a Keras layer with code of its own. Its saved functions have the new sizes, but its config and code do not"
)


def _is_shape(sizes: list[Any]) -> bool:
    return bool(sizes) and all(size is None or type(size) is int for size in sizes)


def _shapes_in(stored: Any) -> list[list[Any]]:
    """The shapes in some JSON, in the order of the tensors that they describe."""
    if isinstance(stored, dict):
        return [shape for key in sorted(stored) for shape in _shapes_in(stored[key])]
    if isinstance(stored, list):
        return [stored] if _is_shape(stored) else [shape for item in stored for shape in _shapes_in(item)]
    return []


class _MetadataPatch:
    def __init__(
        self,
        graph: Editable,
        objects: ObjectGraph,
        metadata: KerasMetadata,
        data: Mapping[str, Data],
        resizing: Resizing,
    ) -> None:
        self.objects, self.metadata, self.data, self.resizing = objects, metadata, data, resizing
        self.saved = graph.meta.object_graph_def
        self.changes: list[Change] = []
        #: By the number of a layer or a model: the functions in which Keras traced it.
        self.traces: dict[int, list[Graph]] = defaultdict(list)
        for function, _, number in concrete_functions(graph.network, objects.keys):
            if number is not None:
                self.traces[number].append(function)
        #: By a layer's name: the values that enter its scope in the model's own functions.
        self.entering: dict[str, list[Value]] = defaultdict(list)
        for function in self.traces[0] or resizing.trace.functions:
            for node in function.order:
                for value in (value for value in node.inputs if not has(value.node, Trait.READS)):
                    for scope in set(node.scope.split("/")) - set(value.node.scope.split("/")):
                        self.entering[scope] += [value] if value.stated else []

    def _inputs(self, entry: MetadataEntry) -> list[Value]:
        """A model that was saved without its layers' traces still has their ops, each in its layer's scope."""
        traced = [value for function in self.traces[entry.number] for value in own_arguments(self.saved, function)]
        return traced or self.entering[entry.name]

    def _paired(self, shapes: list[list[Any]], inputs: Sequence[Value]) -> Iterator[tuple[list[Any], Value]]:
        """Each shape is that of the first input that fits it and is not yet taken, or else of the first that fits."""
        taken: set[Value] = set()
        for shape in shapes:
            if fitting := [value for value in inputs if value.stated is not None and could_be(tuple(shape), value)]:
                taken.add(value := min(fitting, key=taken.__contains__))
                yield shape, value

    def _restate(self, stored: Any, inputs: Sequence[Value]) -> None:
        for shape, value in list(self._paired(_shapes_in(stored), inputs)):
            shape[:] = self.resizing.restated(value, tuple(shape)) or ()

    def _restate_spec(self, spec: dict[str, Any], inputs: Sequence[Value]) -> None:
        """An InputSpec may give the sizes of single axes."""
        for axis, size in (spec.get("axes") or {}).items():
            ranked = (value for value in inputs if value.stated and -len(value.stated) <= int(axis) < len(value.stated))
            value = next((value for value in ranked if (value.stated or ())[int(axis)] == size), None)
            if value is not None:
                spec["axes"][axis] = (self.resizing.restated(value, value.stated) or ())[int(axis)]

    def write_shapes(self, entry: MetadataEntry) -> None:
        inputs = self._inputs(entry)
        if not any(map(self.resizing.changed, inputs)):
            return
        for spec in dicts_in(entry.json.get("input_spec")):
            self._restate_spec(spec, inputs)
        for field in ("build_input_shape", "batch_input_shape", "input_spec", "save_spec", "full_save_spec"):
            self._restate(entry.json.get(field), inputs)
        for holder in self.metadata.holders(entry):
            config = holder.config
            old = list(items_of(config.get("batch_input_shape")))
            for option in ("batch_input_shape", "build_input_shape"):
                self._restate(config.get(option), inputs)
            if old[1:] == [config.get("input_length")]:
                config["input_length"] = items_of(config["batch_input_shape"])[1]
            self._restate([config.get(option) for option in _ATTENDED], inputs)
            self._write_input_layers(holder, inputs)

    def _write_input_layers(self, model: Entry, inputs: Sequence[Value]) -> None:
        layers = [Entry(layer).config for layer in model.layers if class_in(layer) == "InputLayer"]
        order = [item for item in flatten(model.inputs) if isinstance(item, str)]
        layers.sort(key=lambda layer: order.index(layer["name"]) if layer["name"] in order else 0)
        self._restate([layer.get("batch_input_shape") for layer in layers], inputs)
        shapes = {layer["name"]: items_of(layer.get("batch_input_shape")) for layer in layers}
        for other in self.metadata.entries if shapes else ():
            if class_in(other.json) == "InputLayer" and other.name in shapes:
                for holder in (other.json, Entry(other.json).config):
                    items_of(holder.get("batch_input_shape"))[:] = shapes[other.name]

    def _write_options(self, layer: KerasLayer, number: int | None) -> None:
        variables = variables_of(self.objects, layer, number).items()
        keys = {name: key for name, own in variables if own and (key := self.objects.keys.get(own, "")) in self.data}
        shapes: dict[str, Shape] = {n: self.resizing.shapes.get(key, self.data[key].shape) for n, key in keys.items()}
        for option, size in stated_sizes(layer, shapes) if self.resizing.shapes.keys() & keys.values() else ():
            old = layer.options.get(option)
            if size != old and (old is not None or option == "output_shape") and option not in _ATTENDED:
                set_option(layer, option, size)
                self.changes.append(Change("graph", layer.name, f"{option} {old} -> {size}", "in Keras's metadata"))
        for child in layer.children if not layer.wiring else ():
            self._write_options(child, object_at(self.objects, number, *child.attribute))

    def _has_resized_weights(self, number: int) -> bool:
        """In itself, in its cell or in its projections."""
        within = filter(None, (object_at(self.objects, number, name) for name in ("cell", *PROJECTIONS)))
        holders = [self.objects.children[own] for own in (number, *within) if own < len(self.objects.children)]
        return any(self.objects.keys.get(child) in self.resizing.shapes for own in holders for child in own.values())

    def _layers(self, entry: MetadataEntry) -> list[KerasLayer]:
        """One for each place that has the layer's config."""
        holders = self.metadata.holders(entry) if entry.is_layer else []
        return [read_layer(Entry.new(holder.kind, holder.config), _RELEASE) for holder in holders]

    def write_options(self, entry: MetadataEntry) -> None:
        layers = self._layers(entry)
        for layer in layers:
            self._write_options(layer, entry.number)
        if not any(layer.built_in for layer in layers) and self._has_resized_weights(entry.number):
            self.changes.append(Change("note", entry.name, _HAS_OWN_CODE, ""))

    def write_constants(self, entry: MetadataEntry, vectors: list[Node]) -> None:
        kind = class_in(entry.json)
        if kind not in ("Lambda", "Reshape") and not any(layer.has(Is.OP) for layer in self._layers(entry)):
            return
        functions = with_callees(self.traces[entry.number])
        own = [vector for vector in vectors if vector.graph in functions or entry.name in vector.scope.split("/")]
        if kind == "Lambda":
            self.changes += [Change("note", entry.name, _HAS_OWN_CODE, "")] if own else []
            return
        stored = [[holder.config, holder.calls] for holder in self.metadata.holders(entry)]
        details = [respell(stored, vector, self.resizing) for vector in own]
        self.changes += [Change("graph", entry.name, detail, "in Keras's metadata") for detail in details if detail]
        if own and not any(details):
            detail = "has a size in Keras's metadata that tfckpt cannot change; load the model with tf.saved_model.load"
            self.changes.append(Change("note", entry.name, detail, ""))


def resize_metadata(
    graph: Editable, objects: ObjectGraph, metadata: KerasMetadata, data: Mapping[str, Data], resizing: Resizing
) -> list[Change]:
    if not metadata.entries:
        return []
    writer, vectors = _MetadataPatch(graph, objects, metadata, data, resizing), changed_vectors(resizing)
    with reading_config(metadata.file):
        for entry in (entry for entry in metadata.entries if entry.identifier != METRIC):
            writer.write_options(entry)
            writer.write_shapes(entry)
            writer.write_constants(entry, vectors)
    return list(dict.fromkeys(writer.changes))
