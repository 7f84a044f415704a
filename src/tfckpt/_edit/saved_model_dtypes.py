"""Which of a TF2 SavedModel's variables a cast can change, and which must change with them."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from tfckpt import _names
from tfckpt._edit.draft import VARIABLES_ONLY, Draft
from tfckpt._edit.patch.saved_model import keras_dtypes
from tfckpt._edit.patch.saved_model.keras_metadata import layers_with_keys
from tfckpt._edit.patch.saved_model.variable_dtypes import handles, set_dtypes, variable_keys
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._writers.editable import Editable
from tfckpt.errors import EditError


def _leave(draft: Draft, chosen: dict[str, str], keys: list[str], why: str) -> None:
    if keys := [key for key in keys if key in chosen]:
        more = f" (with {len(keys) - 1:,} more like it)" if len(keys) > 1 else ""
        draft.note(keys[0] + more, f"stays {draft.old.data[keys[0]].dtype.name}: {why}")
    for key in keys:
        del chosen[key]


class VariableCast:
    def __init__(self, draft: Draft, graph: Editable, target: DType) -> None:
        objects = draft.old.objects
        self.draft, self.graph, self.target, self.objects = draft, graph, target, objects
        self.metadata = draft.keras_metadata(graph)
        self.layers = list(layers_with_keys(self.metadata, objects)) if objects else []

    def choose(self, keys: Collection[str]) -> dict[str, str]:
        """The keys that a cast of these comes to, each with the reason if it was not asked for."""
        chosen, variables = dict.fromkeys(keys, ""), variable_keys(self.graph, self.objects)
        others = [key for key in keys if key not in variables]
        _leave(self.draft, chosen, others, "it is a table's, or another object's, state")
        self._follow_layers(chosen)
        self._follow_slots(chosen, variables)
        if not chosen:
            raise EditError(f"has none of these tensors that could be loaded as {self.target.name}; {VARIABLES_ONLY}")
        return chosen

    def _follow_layers(self, chosen: dict[str, str]) -> None:
        data, target = self.draft.old.data, self.target
        fixed: dict[str, str] = {}
        for entry, keys in self.layers:
            if why := keras_dtypes.why_fixed(entry, target):
                fixed |= dict.fromkeys(keys, why)
        for why in dict.fromkeys(fixed.values()):
            _leave(self.draft, chosen, [key for key in fixed if fixed[key] == why], why)
        for entry, keys in self.layers:
            named = [key for key in keys if key in chosen]
            are_floats = all(data[key].dtype.kind == "float" for key in named)
            if named and not (target.name in keras_dtypes.POLICIES and are_floats):
                cause = f"is a weight of the Keras layer {entry.name!r}, which could not load it as {target.name}"
                raise EditError(f"{cause}; {VARIABLES_ONLY}", tensor=named[0])
            for key in keys if named else ():
                if key not in fixed and data[key].dtype.kind == "float" and data[key].dtype != target:
                    chosen.setdefault(key, f"the weights of the Keras layer {entry.name} have one dtype")

    def _follow_slots(self, chosen: dict[str, str], variables: Collection[str]) -> None:
        """The loader has the optimizer make each slot, and that takes the weight's dtype."""
        objects, lone_slots = self.objects, []
        assert objects is not None
        for slot in (slot for slots in objects.slots for slot in slots):
            key, owner = objects.keys.get(slot.variable, ""), objects.keys.get(slot.owner, "")
            if key in variables and owner in chosen:
                chosen.setdefault(key, f"slot of {owner}")
            elif key in chosen and owner in variables and self.draft.old.data[owner].dtype != self.target:
                lone_slots.append(key)
        _leave(self.draft, chosen, lone_slots, "a slot is loaded with the dtype of its weight")

    def tied(self) -> Iterator[Collection[str]]:
        """The keys that need one dtype: those of a Keras layer, and those that go through one function."""
        assert self.objects is not None
        yield from (keys for _, keys in self.layers)
        yield from handles(self.graph, self.objects.keys).values()

    def apply(self, chosen: Collection[str]) -> None:
        """Change the graph."""
        draft, target = self.draft, self.target
        changed = [entry for entry, keys in self.layers if any(key in chosen for key in keys)]
        for entry in changed:
            keras_dtypes.set_layer_dtype(self.metadata, entry, target)
        if changed:
            layer_names = _names.quoted(dict.fromkeys(entry.name for entry in changed), 3)
            detail = f"{layer_names}: dtype {target.name}"
            draft.record("graph", "Keras metadata", detail, "loaded in Keras, they compute in it")
        set_dtypes(self.graph, self.objects, dict.fromkeys(chosen, target))
        detail = f"convert {len(chosen):,} variables as they read them"
        draft.record("graph", "functions", detail, "the ops keep their dtypes")
