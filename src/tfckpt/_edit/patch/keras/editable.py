"""A copy of a Keras config that is being changed."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from tfckpt._readers.keras import keras1
from tfckpt._readers.keras.entries import items_of, references
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.source import LAYERS_GROUP, Edits, KerasSource, SavedConfig


class CannotFollowError(Exception):
    """The config cannot be made to fit the edit. The message is a sentence that says why."""


class EditableModel:
    """Change the entries of `model` and its layers. Their other fields go on describing the model as it was."""

    def __init__(self, source: KerasSource, keys: Collection[str]) -> None:
        self.source = source
        self.model = source.read(keys)
        self.saved = source.saved
        #: The new name of each renamed layer, by the path of its group.
        self.names: dict[str, str] = {}
        #: Each gives some of the file's paths new ones, or None to leave them out.
        self.moves: list[Mapping[str, str | None]] = []

    def finish(self, renamed: Mapping[str, str] = {}) -> KerasSource:
        """`renamed` has the new key of each tensor that has one."""
        old, step = self.source.edits, Edits(moves=tuple(self.moves))
        origins = {key: path for key, path in old.origins.items() if key not in renamed}
        origins |= {new: old.origins.get(key, key) for key, new in renamed.items()}
        names = {new: name for group, name in {**old.names, **self.names}.items() if (new := step.moved(group))}
        saved = _with_moved_lists(self.saved, step)._replace(config=json.dumps(self.model.entry.json))
        return replace(self.source, edited=saved, edits=Edits(origins, names, old.moves + step.moves))


def _with_moved_lists(saved: SavedConfig, step: Edits) -> SavedConfig:
    """The lists of an .h5 file have its paths as they were before this step."""
    if saved.groups is None:
        return saved
    groups = {}
    for name, paths in saved.groups.items():
        if group := step.moved(f"{LAYERS_GROUP}/{name}"):
            groups[group.partition("/")[2]] = list(filter(None, map(step.moved, paths)))
    return saved._replace(groups=groups, state=list(filter(None, map(step.moved, saved.state))))


def stored_option(layer: KerasLayer, option: str) -> str:
    """What the file calls an option."""
    older = [old for old, new in keras1.RENAMED.items() if new == option]
    newer = "batch_shape" if option == "batch_input_shape" else layer.record.renamed.get(option, option)
    return next((name for name in (option, newer, *older) if name in layer.entry.config), option)


def set_option(layer: KerasLayer, option: str, value: Any) -> None:
    config, name = layer.entry.config, stored_option(layer, option)
    if isinstance(value, list) and isinstance(config.get(name), dict):
        items_of(config[name])[:] = value
    else:
        config[name] = value


def model_references(model: KerasLayer) -> list[list[Any]]:
    """All the references among a model's own layers. A Sequential has none."""
    ends = [model.entry.inputs, model.entry.outputs] if model.entry.inputs else []
    return references([[layer.entry.calls for layer in model.children], ends])
