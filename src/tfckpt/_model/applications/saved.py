"""A file of weights as a list of layers. Each format tells less than a config would.

.h5 of Keras 1 and 2   The layers' names, in order. Of a nested model, only the layers that have weights.
.weights.h5            The layers' classes, in order within each class. Their names too, from Keras 3.6.
TF2 checkpoint         The layers in order. Those without weights have no name and no class.
Any other              The names of the layers that have weights.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, partial

from tfckpt import _names
from tfckpt._graph.walks import grouped_by, reach
from tfckpt._model.applications.table import plain_name, signature
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras.joined.exact import recorded_layers
from tfckpt._model.files.keras.joined.release import of_weights
from tfckpt._model.files.keras.names import is_positional
from tfckpt._readers.keras.releases import Release
from tfckpt._readers.keras.source import SavedConfig
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX, ObjectGraph
from tfckpt._storage.tensors.regions import Shape

#: What Keras 1 adds to a layer's name to make a weight's.
_KERAS_1_WEIGHT = re.compile(r"_(W|b|gamma|beta|running_mean|running_std)(_\d+)?$")
_MOST_PARTS = 3
_MOST_OPERATIONS = 8


class Order(Enum):
    WHOLE = auto()
    BY_CLASS = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, eq=False)
class SavedLayer:
    #: With the scopes around it. Empty if the file does not tell.
    name: str
    #: Its class as Keras writes it in a name or a path, or else its `plain_name`.
    kind: str
    #: The same for all the layers of one model.
    model: Hashable
    #: The shape of each weight, by its key.
    weights: Mapping[str, Shape] = field(default_factory=dict)

    @cached_property
    def signature(self) -> str:
        return signature(shape for shape in self.weights.values() if shape)

    @cached_property
    def kernel(self) -> Shape:
        """The shape with the most axes."""
        return max(self.weights.values(), key=len, default=())

    @property
    def own_name(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def possible_names(self) -> list[str]:
        """A layer's own name may have slashes too, so a few of the scopes may be part of it. The longest is first."""
        parts = self.name.split("/")[-_MOST_PARTS:]
        return ["/".join(parts[start:]) for start in range(len(parts))]

    def is_called(self, plain: str) -> bool:
        return plain in map(plain_name, self.possible_names)


@dataclass(frozen=True)
class SavedLayers:
    #: With those of a nested model in its place.
    layers: list[SavedLayer]
    order: Order
    #: The models whose layers without weights are not listed.
    hidden: frozenset[Hashable] = frozenset()
    #: Only an .h5 file states it.
    release: Release | None = None
    is_keras_3: bool = False

    @cached_property
    def weighted(self) -> list[SavedLayer]:
        return [layer for layer in self.layers if layer.kernel]


def listing_of(contents: Contents) -> SavedLayers:
    file = _File(contents)
    if contents.objects:
        return file.by_objects(contents.objects)
    if contents.format.startswith("keras") and is_positional(contents.data):
        return file.by_paths()
    written = of_weights(contents)
    return file.by_groups(written) if written.groups else file.by_names()


class _File:
    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        #: Without an optimizer's state, a metric's, or a random generator's. A Normalization has a scalar, its count.
        self.shapes = {
            key: data.shape
            for key, data in contents.data.items()
            if data.shape == () or (data.dtype.kind == "float" and contents.binding(key).role == "weight")
        }

    def _variable(self, key: str) -> str:
        return variable_name(self.contents, key)

    def _scope(self, key: str) -> str:
        return self._variable(key).rpartition("/")[0]

    def _layer(self, name: str, keys: Sequence[str], model: Hashable, kind: str = "") -> SavedLayer:
        weights = {key: self.shapes[key] for key in keys if key in self.shapes}
        return SavedLayer(name, kind or plain_name(name.rpartition("/")[2]), model, weights)

    def by_names(self) -> SavedLayers:
        layers = []
        for name, keys in grouped_by(self.shapes, self._scope).items():
            is_shared = len({self._variable(key) for key in keys}) < len(keys)  # two objects may have one name
            holders = grouped_by(keys, _holder).values() if is_shared else [keys]
            layers += [self._layer(name, own, "") for own in holders]
        layers.sort(key=lambda layer: _names.natural(layer.name))
        return SavedLayers(layers, Order.UNKNOWN, frozenset({""}))

    def by_groups(self, written: SavedConfig) -> SavedLayers:
        layers: list[SavedLayer] = []
        nested: set[Hashable] = set()
        for group, keys in (written.groups or {}).items():
            scopes = grouped_by(keys, partial(_scope_in_group, group))
            if len(scopes) > 1 or (scopes and plain_name(group) in ("sequential", "functional", "model")):
                nested.add(group)
                layers += [self._layer(name, own, group) for name, own in scopes.items()]
            else:
                layers.append(self._layer(group, keys, ""))
        release = Release.parse(written.version or "1.0", written.backend)
        return SavedLayers(layers, Order.WHOLE, frozenset(nested), release, release.major == 3)

    def by_paths(self) -> SavedLayers:
        recorded = recorded_layers(self.contents)
        keys = grouped_by(self.shapes, lambda key: key.replace("\\", "/").rpartition("/vars/")[0])
        weighted = {path for path, own in keys.items() if any(self.shapes[key] for key in own)}
        holders = {scope for path in (*recorded, *weighted) for scope in _names.scopes(path)}
        layers, hidden = [], set()
        for path in sorted((recorded.keys() - holders) | weighted, key=_names.natural):
            holder, _, last = path.rpartition("/")
            layers.append(self._layer(recorded.get(path, ""), keys.get(path, []), holder, plain_name(last)))
            if path not in recorded:  # an attribute of a model whose code is its author's
                hidden.add(holder)
        if all(layer.kernel for layer in layers):  # some releases leave out the groups that are empty
            hidden = {str(layer.model) for layer in layers}
        return SavedLayers(layers, Order.BY_CLASS, frozenset(hidden))

    def by_objects(self, objects: ObjectGraph) -> SavedLayers:
        """The layers of the outermost Keras model that lists them, if that has all the weights."""
        reached = reach([0], lambda number: [] if _listed(objects, number) else objects.children[number].values())
        for model in sorted(number for number in reached if _listed(objects, number)):
            layers = list(self._layers_in(objects, model))
            listed = {key for layer in layers for key in layer.weights}
            if all(key in listed for key, shape in self.shapes.items() if shape):
                return SavedLayers(layers, Order.WHOLE, is_keras_3="layer-0" not in objects.children[model])
        return self.by_names()

    def _layers_in(self, objects: ObjectGraph, model: int) -> Iterator[SavedLayer]:
        pending, seen = [(number, model) for number in reversed(_listed(objects, model))], {model}
        while pending:
            number, holder = pending.pop()
            if number is None:
                yield SavedLayer("", "", holder)
            elif number in seen:
                continue
            elif within := _listed(objects, number):
                seen.add(number)
                pending += [(own, number) for own in reversed(within)]
            else:
                seen.add(number)
                variables = (objects.keys.get(child) for child in objects.children[number].values())
                keys = [key for key in variables if key in self.shapes]
                yield self._layer(self._scope(keys[0]) if keys else "", keys, holder)


def variable_name(contents: Contents, key: str) -> str:
    return (contents.binding(key).variable or key).removesuffix(":0")


def _holder(key: str) -> str:
    return key.removesuffix(VALUE_SUFFIX).rpartition("/")[0]


def _scope_in_group(group: str, key: str) -> str:
    name = key.partition(f"{group}/")[2].removesuffix(":0")
    return name.rpartition("/")[0] or _KERAS_1_WEIGHT.sub("", name)


def _listed(objects: ObjectGraph, number: int) -> list[int | None]:
    """The layers of a Functional or a Sequential model. None stands for an operation of Keras 3, such as `x / 255`."""
    children = objects.children[number]
    if "layer-0" in children:
        return [child for name, child in children.items() if re.fullmatch(r"layer-\d+", name)]
    children = objects.children[children.get("_functional", number)]  # Keras 3's Sequential holds a Functional
    layers: list[int | None] = []
    previous = -1
    for name, child in objects.children[children["_operations"]].items() if "_operations" in children else ():
        position = int(name) if re.fullmatch(r"\d{1,9}", name) else previous + 1
        layers += [*[None] * min(position - previous - 1, _MOST_OPERATIONS), child]
        previous = position
    return layers
