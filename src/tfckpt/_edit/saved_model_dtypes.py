"""Which of a TF2 SavedModel's variables a cast can change, and which must change with them."""

from __future__ import annotations

from tfckpt import _names
from tfckpt._edit.draft import VARIABLES_ONLY, Draft
from tfckpt._patch.editable import Editable
from tfckpt._patch.saved_model import keras_dtypes
from tfckpt._patch.saved_model.keras_metadata import layers_with_keys
from tfckpt._patch.saved_model.variable_dtypes import set_dtypes, variable_keys
from tfckpt._tensors.dtypes import DType
from tfckpt.errors import EditError


def _leave(draft: Draft, chosen: dict[str, str], keys: list[str], why: str) -> None:
    if keys := [key for key in keys if key in chosen]:
        more = f" (with {len(keys) - 1:,} more like it)" if len(keys) > 1 else ""
        draft.note(keys[0] + more, f"stays {draft.old.data[keys[0]].dtype.name}: {why}")
    for key in keys:
        del chosen[key]


def _follow_keras(draft: Draft, graph: Editable, chosen: dict[str, str], target: DType) -> None:
    metadata, data, objects = draft.keras_metadata(graph), draft.old.data, draft.old.objects
    layers = list(layers_with_keys(metadata, objects)) if objects else []
    fixed: dict[str, str] = {}
    for entry, keys in layers:
        if why := keras_dtypes.why_fixed(entry, target):
            fixed |= dict.fromkeys(keys, why)
    for why in dict.fromkeys(fixed.values()):
        _leave(draft, chosen, [key for key in fixed if fixed[key] == why], why)
    for entry, keys in layers:
        named = [key for key in keys if key in chosen]
        if named and (target.name not in keras_dtypes.POLICIES or any(data[k].dtype.kind != "float" for k in named)):
            cause = f"is a weight of the Keras layer {entry.name!r}, which could not load it as {target.name}"
            raise EditError(f"{cause}; {VARIABLES_ONLY}", tensor=named[0])
        for key in keys if named else ():
            if key not in fixed and data[key].dtype.kind == "float" and data[key].dtype != target:
                chosen.setdefault(key, f"the weights of the Keras layer {entry.name} have one dtype")
    changed = [entry for entry, keys in layers if not chosen.keys().isdisjoint(keys)]
    for entry in changed:
        keras_dtypes.set_layer_dtype(metadata, entry, target)
    if changed:
        layer_names = _names.quoted(dict.fromkeys(entry.name for entry in changed), 3)
        draft.record(
            "graph", "Keras metadata", f"{layer_names}: dtype {target.name}", "loaded in Keras, they compute in it"
        )


def cast_variables(draft: Draft, graph: Editable, keys: list[str], target: DType) -> dict[str, str]:
    """Change the graph. Returns the keys that must then be cast, each with the reason if it was not asked for."""
    chosen, objects = dict.fromkeys(keys, ""), draft.old.objects
    variables = variable_keys(graph, objects)
    _leave(draft, chosen, [key for key in keys if key not in variables], "it is a table's, or another object's, state")
    _follow_keras(draft, graph, chosen, target)
    assert objects is not None
    # The loader has the optimizer make each slot, and that takes the weight's dtype.
    lone_slots = []
    for slot in (slot for slots in objects.slots for slot in slots):
        key, owner = objects.keys.get(slot.variable, ""), objects.keys.get(slot.owner, "")
        if key in variables and owner in chosen:
            chosen.setdefault(key, f"slot of {owner}")
        elif key in chosen and owner in variables and draft.old.data[owner].dtype != target:
            lone_slots.append(key)
    _leave(draft, chosen, lone_slots, "a slot is loaded with the dtype of its weight")
    if not chosen:
        raise EditError(f"has none of these tensors that could be loaded as {target.name}; {VARIABLES_ONLY}")
    set_dtypes(graph, objects, dict.fromkeys(chosen, target))
    draft.record(
        "graph", "functions", f"convert {len(chosen):,} variables as they read them", "the ops keep their dtypes"
    )
    return chosen
