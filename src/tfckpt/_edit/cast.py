"""`cast`: other dtypes.

Keras 2 makes each layer of a SavedModel from its config, and then restores the layer's weights without converting
them. So a layer's weights must all have the dtype that its config names.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

from tfckpt import _names
from tfckpt._analysis.weight_names import LAYER_POSITION
from tfckpt._edit.cast_values import Cast, LossyCast, harmful
from tfckpt._edit.draft import VARIABLES_ONLY, Draft
from tfckpt._edit.patch.saved_model.keras_metadata import layers_with_keys
from tfckpt._edit.patch.saved_model.objects import saved_objects
from tfckpt._edit.patch.saved_model.variable_dtypes import handles, set_dtypes
from tfckpt._graph.walks import reach
from tfckpt._lazy import np
from tfckpt._model.checkpoint import Checkpoint, Contents
from tfckpt._model.files.read import Source
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._storage.tensors.partitioned import Partitioned
from tfckpt._writers.editable import Editable
from tfckpt._writers.savers import convert_entries
from tfckpt.errors import EditError

_KERAS_POLICIES = ("float16", "bfloat16", "float32", "float64")
_ALIASES = {
    **dict.fromkeys(("half", "fp16", "f16"), "float16"),
    **dict.fromkeys(("float", "fp32", "f32"), "float32"),
    **dict.fromkeys(("double", "fp64"), "float64"),
    "bf16": "bfloat16",
}
_NUMBERS = ("float", "int", "bool", "complex")
_KERAS_LAYER = re.compile(f"(?:.*/)?{LAYER_POSITION.pattern}")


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


def _parse_dtype(dtype: Any) -> DType:
    name = dtype if isinstance(dtype, str) else getattr(dtype, "name", None) or np.dtype(dtype).name
    name = name.lower().rpartition(".")[2].removeprefix("dt_")
    usable = {name: found for name, found in dtypes.BY_NAME.items() if found.kind in _NUMBERS}
    if (found := usable.get(_ALIASES.get(name, name))) is None:
        raise EditError(f"{dtype!r} is not a numeric dtype{_names.suggest(name, usable)}")
    return found


def _chosen(draft: Draft, target: DType, patterns: list[str]) -> list[str]:
    """A glob or a scope picks the tensors of the target's own kind, if it has any, so counters are spared."""
    data, chosen = draft.old.data, set()
    for keys in [draft.old.select([pattern]) for pattern in patterns] or [list(data)]:
        numbers = [key for key in keys if data[key].dtype.kind in _NUMBERS and not data[key].dtype.quantized]
        alike = [key for key in numbers if data[key].dtype.kind == target.kind]
        if not (picked := alike or (numbers if patterns else [])):
            where = " among those named" if patterns else ""
            cause = f"has no {target.kind} tensor{where} to cast; name the ones to convert"
            raise EditError(cause, file=draft.old.origin)
        chosen.update(picked)
    return [key for key in data if key in chosen and data[key].dtype != target]


def _restored_together(contents: Contents) -> Iterator[list[str]]:
    """TensorFlow 2 restores without converting, and gives one dtype to a weight and its slots, and to a Keras layer."""
    layers: dict[str, list[str]] = {}
    for key in contents.data if contents.objects else ():
        if owner := contents.binding(key).owner:
            yield [key, owner]
        elif layer := _KERAS_LAYER.match(key):
            layers.setdefault(layer[0], []).append(key)
    yield from layers.values()


def _refuse(draft: Draft, harms: Mapping[str, str]) -> EditError:
    key, *others = harms
    also = f"; {_names.quoted(others, 3)} would lose values too" if others else ""
    cause = f"would lose values: {harms[key]}{also}. Use a dtype with more range, or pass --lossy (lossy=True)"
    return EditError(cause, file=draft.old.origin, tensor=key)


def _spare(draft: Draft, keys: dict[str, str], harms: Mapping[str, str], groups: Iterable[Collection[str]]) -> None:
    """Take the harmed tensors out of `keys`, and those that must have the same dtype."""
    tied: dict[str, set[str]] = {key: set() for key in keys}
    for group in groups:
        members = [key for key in group if key in keys]
        for first, second in pairwise(members):
            tied[first].add(second)
            tied[second].add(first)
    why = {key: f"if it is cast, {harm}" for key, harm in harms.items()}
    for harmed in harms:
        is_state = draft.old.binding(harmed).role == "optimizer"
        advice = ". `tfckpt strip` removes that optimizer state" if is_state else ""
        for key in reach([harmed], tied.__getitem__):
            why.setdefault(key, f"it is loaded with the same dtype as {harmed!r}{advice}")
    for key in [key for key in keys if key in why]:
        draft.note(key, f"stays {draft.old.data[key].dtype.name}: {why[key]}")
        del keys[key]


def _convert(draft: Draft, keys: Mapping[str, str], target: DType, lossy: bool) -> None:
    for key, reason in keys.items():
        data = draft.old.data[key]
        convert = partial(LossyCast, dtype=target, name=key) if lossy else partial(Cast, dtype=target)
        # TF2 cuts tensors only to fit shards, and cannot join pieces of every dtype.
        joined = key.endswith(VALUE_SUFFIX)
        draft.data[key] = data.map(convert) if isinstance(data, Partitioned) and not joined else convert(data)
        draft.record("cast", key, f"{data.dtype.name} -> {target.name}", reason)


def cast(
    source: Source, dtype: Any, patterns: str | Iterable[str] = (), *, no_graph: bool = False, lossy: bool = False
) -> Checkpoint:
    """Convert the tensors that match; by default all of the dtype's own kind, so floats for `float16`.

    A tensor whose values would overflow or vanish keeps its dtype, with a note in `changes`. If a pattern chose it,
    the cast is refused. The values are read once to find that out. `lossy` converts every tensor regardless.
    A graph goes on computing in its own dtypes: its saver converts, or in a TF2 SavedModel its functions.
    """
    draft, target, patterns = Draft(source, no_graph), _parse_dtype(dtype), _names.listed(patterns)
    data, keys = draft.old.data, dict.fromkeys(_chosen(draft, target, patterns), "")
    graphs = draft.graphs() if keys else []
    variables = VariableCast(draft, graphs[0], target) if any(graph.network.traced for graph in graphs) else None
    with draft.naming_file():
        keys = variables.choose(keys) if variables else keys
        for key in keys:
            if data[key].dtype.kind == "complex" and target.kind != "complex":
                raise EditError(f"is complex, and {target.name} would lose its imaginary part", tensor=key)
        if not lossy and (harms := harmful({key: Cast(data[key], target) for key in keys})):
            if patterns:
                raise _refuse(draft, harms)
            _spare(draft, keys, harms, [*_restored_together(draft.old), *(variables.tied() if variables else ())])
        if variables and keys:
            variables.apply(keys)
    _convert(draft, keys, target, lossy)
    if keys and variables:
        convert_entries(graphs[0], dict.fromkeys(keys, target))
    elif keys and graphs:
        count = max(convert_entries(graph, dict.fromkeys(keys, target)) for graph in graphs)
        detail = f"converts {count:,} tensors on restoring and saving"
        draft.record("graph", "saver", detail, "the ops keep their dtypes")
    elif keys and draft.old.objects:
        draft.note(str(draft.old.origin), f"now restores the tensors that were cast only into {target.name} variables")
    return draft.finish()
