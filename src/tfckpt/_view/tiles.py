"""Without a graph: the model's weights as tiles, in the best order that the file gives."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tfckpt import _names
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras.config import listed_weights
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._view.cards import Card, by_scope, in_pages, open_all, open_wrappers
from tfckpt._view.tensors import short_name
from tfckpt.errors import Error

_NO_GRAPH = "There is no graph to draw, so the connections between the layers are unknown."
_BY_OBJECT = "The layers are in the order in which the model's code made them."
_BY_FILE = "The layers are in the order in which the file lists them."
_BY_NAME = "Their order is unknown too. They are grouped by scope and sorted by name."


def _object_order(objects: ObjectGraph) -> Callable[[str], list[int]]:
    """An object lists its children in the order in which they were assigned, and a key is a path through them."""
    places = [{name: place for place, name in enumerate(children)} for children in objects.children]

    def positions(key: str) -> list[int]:
        number, found = 0, []
        for escaped in key.split("/"):
            name = escaped.replace(".S", "/").replace("..", ".")
            found.append(places[number].get(name, len(places[number])))
            if name not in places[number]:
                break
            number = objects.children[number][name]
        return found

    return positions


def _order(contents: Contents) -> tuple[Callable[[str], Any], str]:
    with suppress(Error):  # a damaged object graph is reported with the other damaged tensors
        if contents.objects and contents.objects.nodes:
            return _object_order(contents.objects), _BY_OBJECT
        is_one_h5 = contents.format == "keras_h5" and len(contents.files) == 1
        if is_one_h5 and (layers := listed_weights(contents.files[0])):
            places = {key: place for place, key in enumerate(key for keys in layers.values() for key in keys)}
            return lambda key: places.get(key, len(places)), _BY_FILE
    return _names.natural, _BY_NAME


def tiles_of(contents: Contents) -> tuple[Card, str]:
    """The tree of tiles, and a note that says what their order means."""
    bindings = {key: contents.binding(key) for key in contents.data}
    order, note = _order(contents)
    keys = sorted([key for key, binding in bindings.items() if binding.role == "weight"] or bindings, key=order)
    own = [bindings[key].variable or "" for key in keys]
    # `dense/kernel` says more than `layer_with_weights-0/kernel`, but only if it says which layer.
    telling = len(set(own)) == len(own) and sum("/" in name for name in own) > len(own) / 2 and all(own)
    numbers = {key: number for number, key in enumerate(contents.data)}
    names = own if telling else map(short_name, keys)
    root = by_scope((name, Card("", tensors=(numbers[key],))) for name, key in zip(names, keys, strict=True))
    open_wrappers(root, qualify=False)
    open_all(root)
    pending = [root]
    for card in pending:
        card.children = in_pages(card.children)
        pending.extend(child for child in card.children if child.children)
    return root, f"{_NO_GRAPH} {note}"
