"""`to_torch`: a model's weights under PyTorch's names, in its layouts."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tfckpt import _names
from tfckpt._edit.torch_layout.convert import Placement, TorchLayout, keys_by_name
from tfckpt._edit.torch_weights.code import ModelCode, code_of
from tfckpt._edit.torch_weights.names import BY_SCOPE, NAMES_KEY, OF_THE_CODE, StateEntry, entries_of, means_the_same
from tfckpt._edit.torch_weights.naming import STEP_COUNT, naming_of
from tfckpt._edit.torch_weights.steps import extents_of, in_same_order
from tfckpt._model.checkpoint import Change, Checkpoint, Contents
from tfckpt._model.files.read import Source, contents_of
from tfckpt._storage.tensors.data import by_key
from tfckpt._storage.tensors.tensor import Binding
from tfckpt.errors import Error

_RECURRENT = re.compile(r"lstm|gru|rnn|recurrent_kernel", re.IGNORECASE)
_DROPPED = {"optimizer": "optimizer state", "average": "moving averages", "other": "bookkeeping"}
_GATES = "the gates keep TensorFlow's order and packing, which PyTorch's recurrent layers may not share"


def to_torch(
    source: Source,
    patterns: str | Iterable[str] = (),
    *,
    by_scope: bool | None = None,
    inputs: str | Iterable[str] | None = None,
    outputs: str | Iterable[str] | None = None,
    signature: str | None = None,
    inference: bool = True,
) -> Checkpoint:
    """The weights in PyTorch's names and layouts, to be saved as safetensors. Only recurrent cells are read now.

    If the model exports to PyTorch, this is the state dict of that code. `inputs`, `outputs`, `signature` and
    `inference` are as in that export. Otherwise, or if `by_scope`, a tensor is named after its scope, and its layer or
    its name decides its layout. With `by_scope=False`, it is an error if the model does not export.

    `changes` records every choice. `patterns` choose tensors of the source by name, scope or glob. Optimizer state,
    moving averages and bookkeeping are left out.
    """
    naming = naming_of(by_scope, inputs, outputs, signature, inference)
    contents = contents_of(source)
    patterns = _names.listed(patterns)
    chosen = contents.select(patterns) if patterns else list(contents.data)
    placements = TorchLayout(contents).placements
    code = code_of(contents, naming)
    metadata = {**contents.metadata, "format": "pt"}  # transformers looks for this
    if isinstance(code, ModelCode):
        entries = entries_of(code, placements)
        entries = _chosen_entries(entries, set(chosen)) if patterns else entries
        notes = list(_notes_on_code(entries))
        if _could_be_misread(contents, entries, placements):
            metadata[NAMES_KEY] = OF_THE_CODE
    else:
        entries = _entries_by_scope(contents, {key: placements[key] for key in chosen if key in placements})
        notes = [_note_on_refusal(contents, code)] if code else []
        if by_scope:
            metadata[NAMES_KEY] = BY_SCOPE
    scoped = (key for entry in entries.values() if not entry.in_code for key in entry.keys)
    notes += _notes_on_gates({key: placements[key] for key in scoped})
    changes = (*contents.changes, *_choices(contents, chosen, entries), *notes)
    data, roles = by_key({name: e.data for name, e in entries.items()}), dict.fromkeys(entries, Binding("weight"))
    origin, files = contents.origin, contents.files
    return Checkpoint(Contents(data, "safetensors", origin, files, None, roles, changes, metadata=metadata))


def _entries_by_scope(contents: Contents, placements: Mapping[str, Placement]) -> dict[str, StateEntry]:
    return {
        name: StateEntry(arrangement.to_torch(contents.data[key]), (key,), arrangement.label, reason, in_code=False)
        for key, (name, _, arrangement, reason, _) in placements.items()
    }


def _chosen_entries(entries: Mapping[str, StateEntry], keys: set[str]) -> dict[str, StateEntry]:
    """A module that has all of its weights chosen comes whole, with what PyTorch needs besides."""
    chosen = {name for name, entry in entries.items() if keys.intersection(entry.keys)}
    modules = {name.rpartition(".")[0] for name in chosen} - {""}
    modules -= {name.rpartition(".")[0] for name, entry in entries.items() if entry.keys and name not in chosen}
    chosen.update(name for name in entries if name.rpartition(".")[0] in modules)
    return {name: entry for name, entry in entries.items() if name in chosen}


def _could_be_misread(
    contents: Contents, entries: Mapping[str, StateEntry], placements: Mapping[str, Placement]
) -> bool:
    """Whether one of the names would stand for something else if names went by scope, or a cell for nn.LSTM's."""
    if any(entry.is_cell for entry in entries.values()):
        return True
    for name, key in keys_by_name(placements).items():
        stored = contents.data[key]
        by_scope = placements[key].arrangement.to_torch(stored)
        if name in entries and not means_the_same(entries[name], key, by_scope, stored):
            return True
    return False


def _choices(contents: Contents, chosen: Sequence[str], entries: Mapping[str, StateEntry]) -> Iterator[Change]:
    """A line for each key."""
    names: dict[str, list[str]] = {}
    for name, entry in entries.items():
        for key in entry.keys:
            names.setdefault(key, []).append(name)
    for key in chosen:
        if key not in names:
            yield Change("drop", key, "left out", _why_dropped(contents, key))
        elif (entry := entries[names[key][0]]).is_cell:
            modules = dict.fromkeys(name.rpartition(".")[0] for name in names[key])
            within = _names.abridged((f"{module}.*" for module in modules), 3)
            yield Change("layout", key, f"{within}: {entry.label}, with the gates in PyTorch's order", entry.reason)
        else:
            yield Change("layout", key, _described(names[key], entry, contents), entry.reason)


def _described(names: Sequence[str], entry: StateEntry, contents: Contents) -> str:
    data, stored = entry.data, contents.data[entry.keys[0]]
    moved = f"from {list(stored.shape)}"
    if data.size != stored.size and extents_of(data, stored):
        moved = f"a part of {list(stored.shape)}"
    elif data.shape == stored.shape and in_same_order(data, stored, stored):
        moved = "as stored"
    return f"{_names.abridged(names, 3)} {list(data.shape)}: {entry.label}, {moved}"


def _why_dropped(contents: Contents, key: str) -> str:
    dtype = contents.data[key].dtype
    otherwise = "switches that the code does not use" if dtype.itemsize else f"{dtype.name}, which PyTorch lacks"
    return _DROPPED.get(contents.binding(key).role, otherwise)


def _note_on_refusal(contents: Contents, error: Error) -> Change:
    cause = f"{error.tensor!r} {error.cause}" if error.tensor else error.cause
    first_sentence = re.split(r"[.:]\s|\n", cause)[0]
    detail = f"names go by scope, since `tfckpt export --to torch` refuses this model: {first_sentence}"
    return Change("note", str(contents.origin), detail)


def _notes_on_code(entries: Mapping[str, StateEntry]) -> Iterator[Change]:
    if made := [name for name, entry in entries.items() if not entry.keys and not name.endswith(STEP_COUNT)]:
        yield Change("note", made[0], f"is a constant that the code needs, and no stored weight.{_so_are(made[1:])}")
    if unused := [name for name, entry in entries.items() if not entry.in_code]:
        cause = "is not used by the code of `tfckpt export --to torch`, and is named after its scope."
        advice = "To load the file into that code, pass strict=False"
        yield Change("note", unused[0], f"{cause}{_so_are(unused[1:])} {advice}")


def _so_are(names: Sequence[str]) -> str:
    return f" The same goes for {_names.quoted(names, 3)}." if names else ""


def _notes_on_gates(placements: Mapping[str, Placement]) -> Iterator[Change]:
    """One note for each way in which the model's cells keep their gates."""
    notes: dict[str, str] = {}
    for key, placement in placements.items():
        cell = placement.layer.cell if placement.layer else None
        if cell is not None and len(cell.gates) > 1:
            added = f", and the graph adds {cell.forget_bias:g} to the forget gate" if cell.forget_bias else ""
            notes.setdefault(f"the gates stay in the order {', '.join(cell.gate_order)}{added}", key)
        elif placement.layer is None and _RECURRENT.search(placement.readable):
            notes.setdefault(_GATES, key)
    return (Change("note", key, text) for text, key in notes.items())
