"""The names in a SavedModel that are not checkpoint keys: those of its signatures, and those of its variables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from tfckpt import _names
from tfckpt._edit.draft import Draft
from tfckpt._edit.patch.saved_model.keras_metadata import layers_with_keys
from tfckpt._edit.patch.saved_model.renaming import (
    name_variables,
    rename_keys,
    rename_layers,
    rename_signatures,
    signature_keys,
)
from tfckpt._writers.editable import Editable
from tfckpt.errors import EditError

#: Gives a new name, or None to keep the old one.
Renaming = Callable[[str], str | None]


def _variable_names(draft: Draft, graph: Editable) -> dict[str, str]:
    """By key. Only a TF2 SavedModel gives its variables names apart from their keys."""
    objects = draft.old.objects if graph.network.traced else None
    return {key: name for key, name in objects.variable_names.items() if key in draft.data} if objects else {}


def other_names(draft: Draft, graphs: list[Editable]) -> set[str]:
    """All the names that `rename_others` offers, with the scopes of the variables."""
    names: set[str] = set()
    for graph in graphs if draft.old.format == "saved_model" else ():
        for signature, (inputs, outputs) in signature_keys(graph).items():
            names.update((signature, *inputs, *outputs))
        for name in _variable_names(draft, graph).values():
            names.update(_names.scopes(name), [name])
    return names


def _changed(names: Iterable[str], renaming: Renaming, what: str) -> dict[str, str]:
    every = {old: old if (new := renaming(old)) is None else new for old in names}
    changed = {old: new for old, new in every.items() if old != new}
    counts = Counter(map(str, every.values()))
    for old, new in changed.items():
        if not isinstance(new, str) or not new or new.startswith("__"):
            raise EditError(f"would be renamed to {new!r}, which cannot be the name of {what}", tensor=old)
        if counts[new] > 1:
            raise EditError(f"would be renamed to {new!r}, which is the name of another; choose a free one", tensor=old)
    return changed


def _rename_in_signatures(draft: Draft, graph: Editable, renaming: Renaming) -> None:
    signatures = signature_keys(graph)
    for signature, sides in signatures.items():
        inputs, outputs = (_changed(keys, renaming, "a signature's key") for keys in sides)
        for old, new in inputs.items():
            if graph.network.traced and not new.isidentifier():
                cause = f"would be renamed to {new!r}, but an input's key is a Python argument: letters, digits and _"
                raise EditError(cause, tensor=old)
        if inputs or outputs:
            rename_keys(graph, signature, inputs, outputs)
        for side, names in (("input", inputs), ("output", outputs)):
            for old, new in names.items():
                draft.record("graph", f"{signature}/{old}", f"signature {side} -> {new}")
    renamed = _changed(signatures, renaming, "a signature")
    rename_signatures(graph, renamed)
    for old, new in renamed.items():
        draft.record("graph", old, f"signature -> {new}")


def _new_layer_name(layer: str, old: str, new: str) -> str:
    """What stands in a variable's new name where the layer's name stood in the old one."""
    before, after = old.split("/"), new.split("/")
    return after[before.index(layer)] if layer in before[:-1] and len(before) == len(after) else layer


def _rename_layers(draft: Draft, graph: Editable, old: Mapping[str, str], new: Mapping[str, str]) -> None:
    """A Keras layer takes the name that all its variables now have in their scope."""
    metadata, wanted = draft.keras_metadata(graph), {}
    for entry, keys in layers_with_keys(metadata, draft.old.objects) if draft.old.objects else ():
        names = {_new_layer_name(entry.name, old[key], new.get(key, old[key])) for key in keys if key in old}
        if len(names) == 1 and entry.name not in names:
            wanted[entry.name] = names.pop()
    taken, renamed = set(metadata.name_counts), {}
    for layer, name in wanted.items():
        if metadata.name_counts[layer] > 1 or name in taken:
            draft.note(layer, f"keeps its name as a Keras layer, since another is called {layer!r} or {name!r}")
        else:
            taken.add(name)
            renamed[layer] = name
            draft.record("graph", layer, f"Keras layer -> {name}")
    rename_layers(metadata, renamed)


def _rename_variables(draft: Draft, graph: Editable, renaming: Renaming) -> None:
    old = _variable_names(draft, graph)
    names = _changed(dict.fromkeys(old.values()), renaming, "a variable")
    new = {key: names[name] for key, name in old.items() if name in names}
    if new:
        draft.set_objects(name_variables(graph, draft.old.objects, new))
        draft.variable_names |= new
        for key, name in new.items():
            draft.record("rename", old[key], f"-> {name}", "a variable's own name; its key stays")
        _rename_layers(draft, graph, old, new)


def rename_others(draft: Draft, graphs: list[Editable], renaming: Renaming) -> bool:
    """Rename signatures and their keys, and variables. Returns whether anything was renamed."""
    count = len(draft.changes)
    for graph in graphs if draft.old.format == "saved_model" else ():
        _rename_in_signatures(draft, graph, renaming)
        _rename_variables(draft, graph, renaming)
    return len(draft.changes) > count
