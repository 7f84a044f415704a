"""Where each weight's layer is in Keras's lists of layers. Every Keras sorts those by depth in the model's graph."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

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
