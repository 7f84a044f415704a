"""Taking weights, layers and the optimizer out of a Keras config."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from tfckpt._edit.patch.keras import editable
from tfckpt._edit.patch.keras.editable import CannotFollowError, EditableModel
from tfckpt._graph.walks import reach
from tfckpt._model.checkpoint import Change
from tfckpt._readers.keras.catalog import Is
from tfckpt._readers.keras.entries import Entry, class_in, dicts_in, items_of, references
from tfckpt._readers.keras.model import Call, KerasLayer, refs
from tfckpt._readers.keras.source import LAYERS_GROUP
from tfckpt._readers.keras.weights import with_groups
from tfckpt._readers.keras.wiring import keras_order
from tfckpt._storage.tensors.data import Data


def uncompile(edited: EditableModel) -> bool:
    """Remove the loss, the metrics and the optimizer, as Keras does for `include_optimizer=False`."""
    entries = filter(class_in, dicts_in(edited.model.entry.json))
    removed = [Entry(entry).forget_compiled() for entry in entries] + [edited.saved.training]
    edited.saved = edited.saved._replace(training=None)
    return any(removed)


def remove_weights(edited: EditableModel, data: Mapping[str, Data], dropped: Collection[str]) -> list[Change]:
    """`dropped` are keys of `data`. A layer that loses all its weights leaves the model."""
    removal = _ConfigRemoval(edited, data, dropped)
    removal.remove_paths()
    if not any(key in dropped for key in edited.model.all_keys()):
        return []
    if edited.model.wiring is None:
        raise CannotFollowError(f"The model is of the class {edited.model.kind}, whose code is not in the file")
    if removal.shrink(edited.model, is_last=True) and uncompile(edited):
        removal.changes.append(Change("graph", edited.model.name, "no longer compiled", "its outputs have changed"))
    return removal.changes


class _ConfigRemoval:
    def __init__(self, edited: EditableModel, data: Mapping[str, Data], dropped: Collection[str]) -> None:
        self.edited, self.data, self.dropped = edited, data, dropped
        self.changes: list[Change] = []

    def remove_paths(self) -> None:
        """In a .keras file, the variables that are left in a group are numbered again."""
        place = self.edited.source.place
        moves: dict[str, str | None] = dict.fromkeys(map(place, self.dropped))
        if self.edited.saved.groups is None:
            counts = {path.rpartition("/")[0]: 0 for path in moves}
            for path in sorted(map(place, self.data), key=lambda path: (len(path), path)):
                group, _, position = path.rpartition("/")
                if path not in moves and group in counts and position.isdigit():
                    moves[path] = f"{group}/{counts[group]}"
                    counts[group] += 1
        self.edited.moves.append(moves)

    def shrink(self, model: KerasLayer, is_last: bool) -> bool:
        """Whether the model's outputs change. They may only if it `is_last`, with no layer after it."""
        users = _users(model)
        lost = [layer for layer in model.children if layer.all_keys() and not self._keeps_some(layer)]
        changed = False
        for layer in model.children:
            if layer in lost or not any(key in self.dropped for key in layer.all_keys()):
                continue
            if layer.wiring:
                changed |= self.shrink(layer, is_last and not users[layer])
            else:
                self._do_without(layer)
        cut: set[KerasLayer] = set()
        bypassed = []
        for layer in lost:
            later = set(reach([layer], users.__getitem__))
            needing = next((other for other in model.children if other in later and self._keeps_some(other)), None)
            if is_last and needing is None and not layer.has(Is.OPTIONAL):
                cut |= later
            elif self._keeps_shape(layer):
                bypassed.append(layer)
            else:
                after = repr(needing.name) if needing else "the layers after it"
                raise CannotFollowError(
                    f"The layer {layer.name!r} cannot be taken out, because its output goes on to {after}. "
                    "Drop all the layers after it too"
                )
        if lost:
            self._take_out(model, cut, [layer for layer in bypassed if layer not in cut])
        return changed or bool(cut) or any(not users[layer] for layer in bypassed)

    def _keeps_some(self, layer: KerasLayer) -> bool:
        return any(key not in self.dropped for key in layer.all_keys())

    def _keeps_shape(self, layer: KerasLayer) -> bool:
        if layer.built_in and layer.kind == "Dense":
            rows, columns = self.data[layer.weights["kernel"]].shape
            return rows == columns
        return layer.has(Is.OPTIONAL)

    def _do_without(self, layer: KerasLayer) -> None:
        for part in layer.walk():
            lost = [name for name, key in part.weights.items() if key in self.dropped]
            if not lost:
                continue
            switches = dict.fromkeys(weight.only_if for weight in part.weight_specs if weight.name in lost)
            options = [option for option in switches if option and _is_switch(part, option)]
            remaining = part.record.weights_for(part.options | dict.fromkeys(options, False))
            if not options or [own.name for own in remaining] != [name for name in part.weights if name not in lost]:
                raise CannotFollowError(
                    f"The weight {lost[0]!r} of the layer {part.name!r} is needed by Keras. Drop the whole layer"
                )
            for option in options:
                editable.set_option(part, option, False)
                self.changes.append(Change("graph", part.name, f"{option} is now false", ""))

    def _take_out(self, model: KerasLayer, cut: set[KerasLayer], bypassed: list[KerasLayer]) -> None:
        gone = [layer for layer in model.children if layer in cut or layer in bypassed]
        kept = [layer for layer in model.children if layer not in gone]
        if all(layer.kind == "InputLayer" for layer in kept):
            raise CannotFollowError(f"No layer would be left in {model.name!r}")
        if model.kind == "Sequential":
            _hand_on_input_shape(model, kept)
        elif model.entry.kind == "Sequential":
            raise CannotFollowError(f"The model {model.name!r} begins with a Merge layer of Keras 1")
        else:
            for layer in bypassed:
                _bypass(model, layer)
            _cut(model, cut, gone)
        entries = model.entry.layers
        entries[:] = [entry for entry in entries if not any(entry is layer.entry.json for layer in gone)]
        self._move_groups(model, kept, gone)
        for layer in gone:
            reason = "" if layer.all_keys() else "it follows a layer that was dropped"
            self.changes.append(Change("graph", layer.name, "layer removed", reason))

    def _move_groups(self, model: KerasLayer, kept: list[KerasLayer], gone: list[KerasLayer]) -> None:
        if self.edited.saved.groups is not None:
            if model is self.edited.model:
                groups = {layer: f"{LAYERS_GROUP}/{layer.name}" for layer in model.children}
                self.edited.moves.append({group: group if layer in kept else None for layer, group in groups.items()})
            return
        moves: dict[str, str | None] = {layer.group: None for layer in gone if layer.group}
        for layer, name in with_groups(kept):
            if layer.group:
                moves[layer.group] = f"{layer.group.rpartition('/')[0]}/{name}"
        self.edited.moves.append(moves)


def _is_switch(layer: KerasLayer, option: str) -> bool:
    """Whether the file has the option, as true or false."""
    return isinstance(layer.entry.config.get(editable.stored_option(layer, option)), int)


def _users(model: KerasLayer) -> dict[KerasLayer, list[KerasLayer]]:
    assert model.wiring is not None
    users: dict[KerasLayer, list[KerasLayer]] = {layer: [] for layer in model.children}
    for call in model.wiring.calls:
        for ref in call.reads:
            users[model.by_name[ref.layer]].append(call.layer)
    return users


def _hand_on_input_shape(model: KerasLayer, kept: list[KerasLayer]) -> None:
    """In older configs, a Sequential's first layer states the shape of its input."""
    source, first = kept[:2]
    if source.entry is model.children[1].entry and source.options.get("batch_input_shape"):
        editable.set_option(first, "batch_input_shape", source.options["batch_input_shape"])


def _bypass(model: KerasLayer, layer: KerasLayer) -> None:
    """Whatever reads the layer's output reads its input instead."""
    calls, outputs = layer.entry.calls, references(model.entry.outputs)
    for reference in editable.model_references(model):
        if reference[0] == layer.name:
            source = references(calls[min(reference[1], len(calls) - 1)])[0]
            reference[:3] = _as_output(model, source) if any(reference is item for item in outputs) else source[:3]


def _as_output(model: KerasLayer, reference: list[Any]) -> list[Any]:
    """In its list of outputs, Keras 3 counts a nested functional model's calls from 1."""
    name, call, output = reference[:3]
    is_nested = any(layer.name == name and layer.kind == "Functional" for layer in model.children)
    return [name, call + (is_nested and model.release.major == 3), output]


def _cut(model: KerasLayer, cut: set[KerasLayer], gone: list[KerasLayer]) -> None:
    """The model ends where the layers that are cut off began, unless another output needs that tensor anyway."""
    entry, names = model.entry, {layer.name for layer in cut}
    outputs = references(entry.outputs)
    lost = [output for output in outputs if output[0] in names]
    if not lost:
        return
    read = {layer.name: references(layer.entry.calls) for layer in model.children}
    sources = {name: [reference[0] for reference in found] for name, found in read.items()}
    needed = reach([output[0] for output in outputs if output[0] not in names], sources.__getitem__)
    loose = [_as_output(model, ref) for layer in gone if layer in cut for ref in read[layer.name]]
    ends = [list(end) for end in dict.fromkeys(map(tuple, loose)) if end[0] not in names and end[0] not in needed]
    if unused := [end[0] for end in ends if not sources[end[0]]]:
        raise CannotFollowError(f"The input {unused[0]!r} would be left with no layer to go to")
    if len(ends) == len(lost):
        for output, end in zip(lost, ends, strict=True):
            output[:3] = end
    elif not ends and isinstance(keyed := entry.outputs, dict) and not items_of(keyed):
        entry.outputs = {key: item for key, item in keyed.items() if item not in lost}
    else:
        entry.outputs = [output for output in outputs if output not in lost] + ends


def check_order(model: KerasLayer) -> None:
    """Keras finds a layer's weights by its place among the layers, and works that out again from the wiring."""
    for inner in model.walk():
        if inner.kind == "Functional" and inner.entry.kind != "Sequential":
            listed = [layer for layer in inner.children if layer.all_keys()]
            if listed != [layer for layer in _layer_order(inner) if layer.all_keys()]:
                raise CannotFollowError(
                    f"Keras would put the remaining layers of {inner.name!r} in another order, and mix up their weights"
                )


def _layer_order(model: KerasLayer) -> list[KerasLayer]:
    """Without the input layers."""
    assert model.wiring is not None
    calls = {(call.layer.name, call.number): call for call in model.wiring.calls}

    def producers(tensors: object) -> list[Call]:
        return [calls[ref.layer, ref.call] for ref in refs(tensors) if (ref.layer, ref.call) in calls]

    return keras_order(
        producers(model.wiring.outputs), lambda call: producers([call.args, call.kwargs]), lambda call: call.layer
    )[1]
