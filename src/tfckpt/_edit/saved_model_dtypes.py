"""Which of a TF2 SavedModel's variables a cast can change, and which must change with them.

Keras 2 makes each layer from its config, and then restores the layer's weights without converting them. So a layer's
weights must all have the dtype that its config names.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from tfckpt import _names
from tfckpt._edit.draft import VARIABLES_ONLY, Draft
from tfckpt._edit.patch.saved_model.keras_metadata import layers_with_keys
from tfckpt._edit.patch.saved_model.objects import saved_objects
from tfckpt._edit.patch.saved_model.variable_dtypes import handles, set_dtypes
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._writers.editable import Editable
from tfckpt.errors import EditError

_KERAS_POLICIES = ("float16", "bfloat16", "float32", "float64")


def _leave(draft: Draft, chosen: dict[str, str], keys: list[str], why: str) -> None:
    if keys := [key for key in keys if key in chosen]:
        more = f" (with {len(keys) - 1:,} more like it)" if len(keys) > 1 else ""
        draft.note(keys[0] + more, f"stays {draft.old.data[keys[0]].dtype.name}: {why}")
    for key in keys:
        del chosen[key]


class VariableCast:
    def __init__(self, draft: Draft, graph: Editable, target: DType) -> None:
        self.draft, self.graph, self.target = draft, graph, target
        self.metadata = draft.keras_metadata(graph)
        saved, self.objects = saved_objects(graph, draft.old.objects)
        #: The keys that hold plain variables.
        self.variables = {key for number, key in self.objects.keys.items() if saved.nodes[number].HasField("variable")}
        self.layers = list(layers_with_keys(self.metadata, self.objects))

    def choose(self, keys: Collection[str]) -> dict[str, str]:
        """The keys that a cast of these comes to, each with the reason if it was not asked for."""
        chosen = dict.fromkeys(keys, "")
        others = [key for key in keys if key not in self.variables]
        _leave(self.draft, chosen, others, "it is a table's, or another object's, state")
        self._follow_layers(chosen)
        self._follow_slots(chosen)
        if not chosen:
            raise EditError(f"has none of these tensors that could be loaded as {self.target.name}; {VARIABLES_ONLY}")
        return chosen

    def _follow_layers(self, chosen: dict[str, str]) -> None:
        data, target = self.draft.old.data, self.target
        fixed: dict[str, str] = {}
        for entry, keys in self.layers:
            if why := entry.why_not_as(target):
                fixed |= dict.fromkeys(keys, why)
        for why in dict.fromkeys(fixed.values()):
            _leave(self.draft, chosen, [key for key in fixed if fixed[key] == why], why)
        for entry, keys in self.layers:
            named = [key for key in keys if key in chosen]
            are_floats = all(data[key].dtype.kind == "float" for key in named)
            if named and not (target.name in _KERAS_POLICIES and are_floats):
                cause = f"is a weight of the Keras layer {entry.name!r}, which could not load it as {target.name}"
                raise EditError(f"{cause}; {VARIABLES_ONLY}", tensor=named[0])
            for key in keys if named else ():
                if key not in fixed and data[key].dtype.kind == "float" and data[key].dtype != target:
                    chosen.setdefault(key, f"the weights of the Keras layer {entry.name} have one dtype")

    def _follow_slots(self, chosen: dict[str, str]) -> None:
        """The loader has the optimizer make each slot, and that takes the weight's dtype."""
        objects, variables, lone_slots = self.objects, self.variables, []
        for slot in (slot for slots in objects.slots for slot in slots):
            key, owner = objects.keys.get(slot.variable, ""), objects.keys.get(slot.owner, "")
            if key in variables and owner in chosen:
                chosen.setdefault(key, f"slot of {owner}")
            elif key in chosen and owner in variables and self.draft.old.data[owner].dtype != self.target:
                lone_slots.append(key)
        _leave(self.draft, chosen, lone_slots, "a slot is loaded with the dtype of its weight")

    def tied(self) -> Iterator[Collection[str]]:
        """The keys that need one dtype: those of a Keras layer, and those that go through one function."""
        yield from (keys for _, keys in self.layers)
        yield from handles(self.graph, self.objects.keys).values()

    def apply(self, chosen: Collection[str]) -> None:
        """Change the graph."""
        draft, target = self.draft, self.target
        changed = [entry for entry, keys in self.layers if any(key in chosen for key in keys)]
        for entry in changed:
            self.metadata.set_dtype(entry, target)
        if changed:
            layer_names = _names.quoted(dict.fromkeys(entry.name for entry in changed), 3)
            detail = f"{layer_names}: dtype {target.name}"
            draft.record("graph", "Keras metadata", detail, "loaded in Keras, they compute in it")
        set_dtypes(self.graph, self.objects, chosen, target)
        detail = f"convert {len(chosen):,} variables as they read them"
        draft.record("graph", "functions", detail, "the ops keep their dtypes")
