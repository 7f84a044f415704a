"""New names for the layers of a Keras config."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping

from tfckpt._edit.patch.keras.editable import CannotFollowError, EditableModel, model_references
from tfckpt._readers.keras.entries import class_in
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.source import LAYERS_GROUP

#: The arguments of `compile` that may be dicts with an entry for each output layer.
_BY_OUTPUT = ("loss", "metrics", "weighted_metrics", "loss_weights", "sample_weight_mode")
#: What every Keras takes. A layer's name becomes the name of a TensorFlow scope.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")


def rename_layers(edited: EditableModel, names: Mapping[KerasLayer, str]) -> None:
    for model in edited.model.walk():
        if own := {layer.name: names[layer] for layer in model.children if layer in names}:
            _check(model, own)
            for reference in model_references(model):
                reference[0] = own.get(reference[0], reference[0])
    for layer, name in names.items():
        layer.entry.rename(name)
        if layer.group:
            edited.names[layer.group] = name
    outermost = {layer.name: names[layer] for layer in edited.model.children if layer in names}
    rename_outputs(edited.model.entry.compiled, outermost)
    if edited.saved.training:
        training = json.loads(edited.saved.training)
        rename_outputs(training, outermost)
        edited.saved = edited.saved._replace(training=json.dumps(training))
    if edited.saved.groups is not None:
        _move_groups(edited, names)


def _check(model: KerasLayer, names: Mapping[str, str]) -> None:
    counts = Counter(names.get(layer.name, layer.name) for layer in model.children)
    for old, new in names.items():
        if counts[new] > 1:
            raise CannotFollowError(f"Two layers of {model.name!r} would be named {new!r}")
        if not _NAME.fullmatch(new):
            raise CannotFollowError(f"The layer {old!r} cannot be named {new!r}. Use letters, digits, '_', '-' and '.'")


def rename_outputs(training: object, names: Mapping[str, str]) -> None:
    settings = [training.get(argument) for argument in _BY_OUTPUT] if isinstance(training, dict) else []
    for by_output in settings:
        if isinstance(by_output, dict) and class_in(by_output) is None:
            entries = {names.get(name, name): entry for name, entry in by_output.items()}
            by_output.clear()
            by_output.update(entries)


def _move_groups(edited: EditableModel, names: Mapping[KerasLayer, str]) -> None:
    """An .h5 file has a layer's name in its group's name, and again in the names of its weights."""
    moves: dict[str, str | None] = {}
    for group, paths in (edited.saved.groups or {}).items():
        layer = edited.model.by_name.get(group)
        old, new = f"{LAYERS_GROUP}/{group}", f"{LAYERS_GROUP}/{names.get(layer, group) if layer else group}"
        moves[old] = new
        parts = [part for part in layer.walk() if part in names] if layer else []
        for path in paths:
            own = [part for part in parts if path in map(edited.source.place, part.all_keys())]
            moves[path] = new + with_scopes(path.removeprefix(old), {part.name: names[part] for part in own})
    edited.moves.append(moves)


def with_scopes(name: str, scopes: Mapping[str, str]) -> str:
    """A weight's name with some of its scopes renamed."""
    if not scopes:
        return name
    pattern = "|".join(map(re.escape, sorted(scopes, key=len, reverse=True)))
    return re.sub(rf"(?<![^/])(?:{pattern})(?=/)", lambda found: scopes[found[0]], name)
