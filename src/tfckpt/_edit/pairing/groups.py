"""Layers as groups of weights, and classes of look-alikes, which evidence splits until one of each side is left.

Evidence counts only where both sides bear it out: it must pick out equally many layers of each. So what one library
writes otherwise than another, or what one model has and the other lacks, splits nothing.

One piece of evidence is a layer's place in Keras's lists of layers. Every Keras sorts those by depth in the graph.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from tfckpt._edit.pairing.items import Item
from tfckpt._graph.walks import grouped, grouped_by
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras.config import listed_weights
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.weights import LAYER_LISTS
from tfckpt._readers.tensorflow.object_graph import ObjectGraph

_NUMBERED = re.compile(r"(.*?)(?:_(\d{1,9}))?", re.DOTALL)
_WITH_WEIGHTS = re.compile(r"layer_with_weights-(\d{1,9})")
#: An attribute and its child, where that is in a model's list of layers: Keras 2's, or Keras 3's.
_LISTED = re.compile(r"(?:(.*)/layer_with_weights-|_operations/)(\d{1,9})", re.DOTALL)
#: Attributes that only repeat what a better path leads to.
_REPEATING = re.compile(r"(?:\w+_)?variables|keras_api|layer-\d+|optimizer|signatures")


class ListEntry(NamedTuple):
    """One entry of a list of layers. Only the numbers of one series can be compared."""

    series: str
    number: int


#: From the outermost model inwards.
Place = tuple[ListEntry, ...]


def places_of(contents: Contents, model: KerasLayer | None) -> dict[str, Place]:
    """`model` is a Keras file's config, if it has one. A weight whose layer is in no list is left out."""
    if model is not None:
        found = dict(reversed(list(_in_config(model, ()))))
    elif contents.objects:
        found = dict(_among_objects(contents.objects))
    elif not contents.format.startswith("keras"):
        found = {}
    elif all("vars/" in key for key in contents.data):
        found = {key: _in_path(key) for key in contents.data}
    else:
        found = dict(_in_attributes(contents))
    return {key: place for key, place in found.items() if place}


def _in_config(layer: KerasLayer, place: Place) -> Iterator[tuple[str, Place]]:
    yield from ((key, place) for key in layer.weights.values())
    for number, child in enumerate(layer.children):
        yield from _in_config(child, (*place, ListEntry("", number)) if layer.wiring else place)


def _among_objects(objects: ObjectGraph) -> Iterator[tuple[str, Place]]:
    """A checkpoint's key is the shortest path, such as `variables/3`, which need not go through the layer."""
    queue: list[tuple[int, Place, str]] = [(0, (), "")] if objects.nodes else []
    seen = {0}
    for number, place, path in queue:
        if number in objects.keys:
            yield objects.keys[number], place
        children = objects.children[number]
        for name in sorted(children, key=lambda name: not _WITH_WEIGHTS.fullmatch(name)):
            if (child := children[name]) not in seen and not _REPEATING.fullmatch(name):
                seen.add(child)
                if listed := _LISTED.fullmatch(f"{path}/{name}"):
                    queue.append((child, (*place, ListEntry(listed[1] or "", int(listed[2]))), ""))
                else:
                    queue.append((child, place, name))


def _in_path(key: str) -> Place:
    """In `layers/dense_2/vars/0`, the layer is the third of its class. How the classes alternate is not recorded."""
    parts = key.replace("\\", "/").split("/")
    steps, start = [], 0
    for end, part in enumerate(parts[1:], 1):
        if parts[end - 1] in LAYER_LISTS and (found := _NUMBERED.fullmatch(part)):
            steps.append(ListEntry("/".join([*parts[start : end - 1], found[1]]), int(found[2] or 0)))
            start = end + 1
    return tuple(steps)


def _in_attributes(contents: Contents) -> Iterator[tuple[str, Place]]:
    """An .h5 file lists a nested model's trainable weights first, so only the outermost order is the layers'."""
    for number, keys in enumerate(listed_weights(contents.files[0]).values() if contents.files else ()):
        yield from ((key, (ListEntry("", number),)) for key in keys)


@dataclass(eq=False)
class Group:
    """A layer's weights, and all that its file tells of its place in the model."""

    items: list[Item]
    #: A model's inputs and outputs have no weights, but they tell the layers next to them apart.
    kind: Literal["layer", "input", "output"] = "layer"
    #: The groups that feed it, in the order of its inputs, each with the telling ops on the way.
    sources: dict[Group, frozenset[Hashable]] = field(default_factory=dict)
    #: What else is known of it, such as its strides.
    traits: set[Hashable] = field(default_factory=set)
    #: Where it is in Keras's lists of layers.
    place: Place = ()
    #: For an input or an output, its name, and its position in a Keras model.
    label: str = ""
    position: int | None = None

    @cached_property
    def shapes(self) -> Hashable:
        """Groups with the same shapes look alike."""
        return (self.kind, *sorted(repr(item.shape) for item in self.items))

    def take(self, routes: Mapping[Group, frozenset[Hashable]]) -> None:
        for source, marks in routes.items():
            if source is not self:
                self.sources[source] = self.sources.get(source, frozenset()) | marks


Evidence = Callable[[Group], Iterable[Hashable]]


class LookAlikes:
    """The groups of the checkpoint, and those of the model. A dict keeps their order."""

    def __init__(self) -> None:
        self.ours: dict[Group, None] = {}
        self.theirs: dict[Group, None] = {}

    @property
    def is_even(self) -> bool:
        return len(self.ours) == len(self.theirs)

    @property
    def is_open(self) -> bool:
        """Whether there is something left to tell apart."""
        return self.is_even and len(self.ours) > 1


class Classes:
    def __init__(self, ours: Sequence[Group], theirs: Sequence[Group]) -> None:
        self._ours = set(ours)
        self.all: list[LookAlikes] = []
        self.of: dict[Group, LookAlikes] = {}
        self._users: dict[Group, list[Group]] = {group: [] for group in (*ours, *theirs)}
        for group in self._users:
            for source in group.sources:
                self._users[source].append(group)
        for groups in grouped_by(self._users, lambda group: group.shapes).values():
            self.set_apart(groups)

    def set_apart(self, groups: Iterable[Group]) -> LookAlikes:
        self.all.append(new := LookAlikes())
        for group in groups:
            if old := self.of.get(group):
                del (old.ours if group in self._ours else old.theirs)[group]
            (new.ours if group in self._ours else new.theirs)[group] = None
            self.of[group] = new
        return new

    def partner(self, group: Group) -> Group | None:
        own = self.of[group]
        others = own.theirs if group in self._ours else own.ours
        return next(iter(others)) if own.is_even and len(others) == 1 else None

    def split(self, chosen: Collection[Group]) -> list[LookAlikes]:
        """Set these apart from the rest of their classes, where that is even. Gives the new classes."""
        touched = grouped_by((group for group in chosen if self.of[group].is_open), self.of.__getitem__)
        return [
            self.set_apart(groups)
            for old, groups in touched.items()
            if 2 * len(self._ours.intersection(groups)) == len(groups) < 2 * len(old.ours)
        ]

    def picked_by(self, evidence: Evidence) -> list[list[Group]]:
        """For each thing that the evidence says, the undecided groups of which it says so."""
        picked = grouped((group for group, own in self.of.items() if own.is_open), evidence)
        return [picked[mark] for mark in sorted(picked, key=repr)]

    def refine(self, *evidence: Evidence) -> None:
        """Split by the wiring and by the evidence, until nothing changes."""
        count = 0
        while count < len(self.all):
            count = len(self.all)
            self.spread(self.all)
            for groups in (groups for each in evidence for groups in self.picked_by(each)):
                self.spread(self.split(groups))

    def spread(self, classes: Iterable[LookAlikes]) -> None:
        """Tell the layers that feed a class, and those that it feeds, from their look-alikes."""
        queue = list(classes)
        for known in queue:
            neighbours: dict[Hashable, dict[Group, None]] = {}
            for group in (*known.ours, *known.theirs):
                links = [("before", source, marks) for source, marks in group.sources.items()]
                links += [("after", user, user.sources[group]) for user in self._users[group]]
                for way, other, marks in links:
                    for mark in ("", *marks) if self.of[other].is_open else ():
                        neighbours.setdefault((way, mark), {})[other] = None
            for link in sorted(neighbours, key=repr):
                queue += self.split(neighbours[link])
