"""Pairing the weights within the author's own classes, by the attributes that lead to them.

A graph does not show what lies inside a custom layer, and a subclassed model has no graph. But TF2 checkpoints and
Keras files spell out the attributes, or the places in lists of layers.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from tfckpt import _names
from tfckpt._analysis.weight_names import is_counted, stem_and_number
from tfckpt._edit.live.model import LiveModel
from tfckpt._edit.pairing.items import Item
from tfckpt._graph.walks import grouped_by
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras.config import listed_weights
from tfckpt._model.files.keras.names import is_positional
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX, ObjectGraph, same_objects

#: The steps to a weight of an .h5 file: the place of its layer among those with weights, and its place in that layer.
H5_LAYER, H5_WEIGHT = "h5 layer {}", "h5 weight {}"
#: How deep in a checkpoint the model may lie, as `Checkpoint(state={"model": model})` puts it at 2.
_DEEPEST_START = 3


class ObjectTree(ObjectGraph):
    """An object graph that is put together, and not read."""

    def __init__(self) -> None:
        self.nodes, self.children, self.slots, self.keys = [], [], [], {}
        self.new()

    def new(self) -> int:
        self.nodes.append(None)
        self.children.append({})
        self.slots.append([])
        return len(self.nodes) - 1

    def at(self, start: int, path: Iterable[str]) -> int:
        """The object that the attributes lead to. Those that are lacking are added."""
        for name in path:
            if name not in self.children[start]:
                self.children[start][name] = self.new()
            start = self.children[start][name]
        return start


def _paths(contents: Contents) -> dict[str, Sequence[str]]:
    if not contents.format.startswith("keras"):
        return {key: key.removesuffix(VALUE_SUFFIX).split("/") for key in contents.data if key.endswith(VALUE_SUFFIX)}
    if is_positional(contents.data):
        return {key: key.replace("\\", "/").split("/") for key in contents.data}
    layers = filter(None, listed_weights(contents.files[0]).values() if contents.files else ())
    return {
        key: [H5_LAYER.format(place), H5_WEIGHT.format(number)]
        for place, keys in enumerate(layers)
        for number, key in enumerate(keys)
    }


def _objects_of(contents: Contents) -> ObjectGraph:
    if contents.objects:
        return contents.objects
    tree = ObjectTree()
    for key, path in _paths(contents).items():
        tree.keys[tree.at(0, path)] = key
    return tree


def _starts(objects: ObjectGraph) -> set[int]:
    found = {0}
    for _ in range(_DEEPEST_START):
        found |= {child for number in found for child in objects.children[number].values()}
    return found - objects.keys.keys()


class ByAttribute:
    """`named` has the pairs that the user gave. All pairs go from the model's key to the source's.

    `is_subclass` comes from `is_from_a_subclass`.
    """

    def __init__(
        self,
        source: Contents,
        offered: Mapping[str, Item],
        model: LiveModel,
        wanted: Mapping[str, Item],
        named: Mapping[str, str],
        is_subclass: bool | None,
    ) -> None:
        self._objects, self._offered, self._wanted, self._named = _objects_of(source), offered, wanted, named
        #: Those that attributes alone lead to, and those that take a place in a list too.
        self.by_name: dict[str, str] = {}
        self.by_position: dict[str, str] = {}
        plain, listed = model.objects(by_position=False), model.objects(by_position=True)
        if plain is None or listed is None or (start := self._start(listed)) is None:
            return
        self.by_name, everything = self._pairs(plain, start), self._pairs(listed, start)
        if not self.by_name.items() <= everything.items():
            return
        is_listed_alike = is_subclass in (None, model.is_subclassed) and _is_listed_alike(model, everything, offered)
        if is_listed_alike and self._is_the_same_model(everything, list(wanted), start):
            self.by_position = everything
        elif model.is_subclassed:  # a model in one of its attributes may still be the same
            attributes = self._objects.children[start]
            for name, keys in grouped_by(wanted, lambda key: key.partition("/")[0]).items():
                pairs = {key: everything[key] for key in keys if key in everything}
                if name != "layers" and name in attributes and self._is_the_same_model(pairs, keys, attributes[name]):
                    self.by_position |= pairs

    def _pairs(self, model: ObjectGraph, start: int) -> dict[str, str]:
        found = same_objects(self._objects, model, start)
        targets = grouped_by((key for key in found if found[key] in self._offered), found.__getitem__)
        return {keys[0]: source for source, keys in targets.items() if len(keys) == 1}

    def _fits(self, target: str, source: str) -> bool:
        return self._wanted[target].shape == self._offered[source].shape

    def _start(self, model: ObjectGraph) -> int | None:
        """The object that the model was. A checkpoint may hold two that fit, such as a network and its average."""
        found: dict[frozenset[tuple[str, str]], int] = {}
        for start in sorted(_starts(self._objects)):
            pairs = {pair for pair in self._pairs(model, start).items() if self._fits(*pair)}
            if pairs and all(self._named.get(target, source) == source for target, source in pairs):
                found.setdefault(frozenset(pairs), start)
        most = max(map(len, found), default=0)
        best = [start for pairs, start in found.items() if len(pairs) == most]
        return best[0] if len(best) == 1 or 0 in best else None

    def _is_the_same_model(self, pairs: Mapping[str, str], wanted: Sequence[str], start: int) -> bool:
        """Places mean nothing if a layer was added or left out, or if the layers' names are in another order."""
        within = self._objects.reachable([start], without=[0] if start else [])
        keys = {self._objects.keys[number] for number in within if number in self._objects.keys}
        spare = keys.intersection(self._offered).difference(pairs.values())
        # A scalar is most likely a metric's.
        has_more = any(self._offered[key].binding.role == "weight" and self._offered[key].shape for key in spare)
        if has_more or len(pairs) < len(wanted) or not keys.issuperset(pairs.values()):
            return False
        return all(self._fits(*pair) for pair in pairs.items()) and self._names_agree(pairs)

    @property
    def has_every_name_too(self) -> bool:
        """Whether each layer in its place has the name that its author gave it in the source."""
        names = ((self._wanted[key], self._offered[own]) for key, own in self.by_position.items())
        layers = [(_layer_of(ours.own_name), _layer_of(theirs.own_name)) for ours, theirs in names]
        return bool(layers) and all(ours and ours == theirs and not is_counted(ours) for ours, theirs in layers)

    def _names_agree(self, pairs: Mapping[str, str]) -> bool:
        """The names that authors gave must be equal, and the numbers that Keras counted out must be in one order."""
        named = [key for key in pairs if not self._offered[pairs[key]].binding.by_position]
        ours = {key: self._wanted[key].own_name for key in named}
        theirs = {key: self._offered[pairs[key]].own_name for key in named}
        shared = _stems(ours.values()) & _stems(theirs.values())
        if any(_stems([ours[key]]) & shared != _stems([theirs[key]]) & shared for key in named):
            return False

        def series(key: str) -> tuple[object, ...]:
            return self._wanted[key].shape, *(re.sub(r"_?\d+", "", names[key]) for names in (ours, theirs))

        return all(
            sorted(keys, key=lambda key: _names.natural(ours[key]))
            == sorted(keys, key=lambda key: _names.natural(theirs[key]))
            for keys in grouped_by(named, series).values()
        )


def _layer_of(name: str) -> str:
    return name.rpartition("/")[0].rpartition("/")[2]


def _stems(names: Iterable[str]) -> set[str]:
    """Of the layers that hold these weights, where their authors named them."""
    return {stem_and_number(layer)[0] for layer in map(_layer_of, names) if not is_counted(layer)}


def _is_listed_alike(model: LiveModel, pairs: Mapping[str, str], offered: Mapping[str, Item]) -> bool:
    """Whether a subclassed model would have these weights in its `layers`, in an order that can be relied on.

    Keras 3 saves a model's attributes by the alphabet, and `layers` is one of them. It alone records names.
    """
    listed = (key for key, own in pairs.items() if model.is_subclassed and own.startswith("layers/"))
    return all(
        model.has_one_order if offered[pairs[key]].binding.by_position else key >= "layers" or key.startswith("_")
        for key in listed
    )
