"""`to_torch`: a model's weights under dotted names, with their axes as PyTorch's layers keep them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from tfckpt import _names
from tfckpt._checkpoint import Checkpoint, Contents, by_key
from tfckpt._export import kinds
from tfckpt._export.consumers import Consumers
from tfckpt._export.kinds import Kind
from tfckpt._export.transposed import Grouped, Transposed
from tfckpt._formats.read import Source, contents_of
from tfckpt._graph.objects import VALUE_SUFFIX
from tfckpt._tensors.changes import Change
from tfckpt._tensors.data import Data
from tfckpt._tensors.tensor import Binding

#: An object path that counts layers or variables, and names none.
_POSITIONAL = re.compile(r"(?:^|/)(?:layer_with_weights-\d+|layer-\d+|_operations/\d+|\d+$)")
_RECURRENT = re.compile(r"lstm|gru|rnn|recurrent_kernel", re.IGNORECASE)
_DROPPED = {"optimizer": "optimizer state", "average": "moving averages", "other": "bookkeeping"}
_GATES = "a recurrent layer's gates keep TensorFlow's order and packing, which PyTorch's may not share"


def to_torch(source: Source, patterns: str | Iterable[str] = ()) -> Checkpoint:
    """The weights in PyTorch's names and layouts, to be saved as safetensors. No values are read yet.

    Each tensor's layout follows from the op that consumes it where there is a graph, and from its name
    otherwise; `changes` records every choice. `patterns` choose tensors of the source by name, scope or glob.
    Optimizer state, moving averages and bookkeeping are left out.
    """
    contents = contents_of(source)
    patterns = _names.listed(patterns)
    chosen = contents.select(patterns) if patterns else list(contents.data)
    weights = [key for key in contents.data if _is_weight(contents, key)]
    names = _readable_names(contents, weights)
    decided = _decided(contents, names)
    dotted = _dotted_names(names, {key: kind for key, (kind, _) in decided.items()})
    data, changes = {}, []
    for key in chosen:
        if key not in decided:
            changes.append(Change("drop", key, "left out", _why_dropped(contents, key)))
            continue
        kind, reason = decided[key]
        tensor = data[dotted[key]] = _arranged(contents.data[key], kind)
        moved = "as stored" if kind.layout == "kept" else f"from {list(contents.data[key].shape)}"
        changes.append(Change("layout", key, f"{dotted[key]} {list(tensor.shape)}: {kind.label}, {moved}", reason))
    if recurrent := [key for key in chosen if key in names and _RECURRENT.search(names[key])]:
        changes.append(Change("note", recurrent[0], _GATES))
    roles = dict.fromkeys(data, Binding("weight"))
    recorded = (*contents.changes, *changes)
    return Checkpoint(Contents(by_key(data), "safetensors", contents.origin, contents.files, None, roles, recorded))


def _is_weight(contents: Contents, key: str) -> bool:
    return contents.binding(key).role == "weight" and bool(contents.data[key].dtype.itemsize)


def _why_dropped(contents: Contents, key: str) -> str:
    return _DROPPED.get(contents.binding(key).role, f"{contents.data[key].dtype.name}, which PyTorch lacks")


def _readable_names(contents: Contents, keys: list[str]) -> dict[str, str]:
    """Attribute paths are what PyTorch's names are too. Where a key only counts, the variable's name is better."""
    own = {key: contents.binding(key).variable for key in keys}
    counts = Counter(own.values())
    names = {}
    for key, variable in own.items():
        path = key.removesuffix(VALUE_SUFFIX)
        counted = path == key or _POSITIONAL.search(path)
        if variable and counted and counts[variable] > 1 and path[-1:].isdigit():
            path = f"{path}/{variable.rpartition('/')[2]}"
        name = variable if variable and counted and counts[variable] == 1 else path.removesuffix(":0")
        names[key] = re.sub(r"(?<![^/])_(kernel|embeddings)$", r"\1", name)  # Keras 3 hides these two
    return names


def _decided(contents: Contents, names: Mapping[str, str]) -> dict[str, tuple[Kind, str]]:
    consumers = Consumers(contents, contents.graph) if contents.graph else None
    decided = {}
    for key, name in names.items():
        shape = contents.data[key].shape
        found = kinds.by_use(consumers.of(key, shape), shape) if consumers else None
        decided[key] = found or (kinds.by_name(name, key, shape), "by name")
    return decided


def _dotted_names(names: Mapping[str, str], decided: Mapping[str, Kind]) -> dict[str, str]:
    """`scope.weight` where a scope has one such tensor. Otherwise each keeps its own last word."""
    plain = {key: re.sub("[/.]+", ".", name).strip(".") or "_" for key, name in names.items()}
    usual = {
        key: f"{plain[key].rpartition('.')[0]}.{leaf}"
        for key in names
        if (leaf := decided[key].leaf) and "/" in names[key].strip("/")
    }
    counts = Counter(usual.get(key, plain[key]) for key in names)
    dotted: dict[str, str] = {}
    taken: set[str] = set()
    for key in names:
        name = first = usual[key] if key in usual and counts[usual[key]] == 1 else plain[key]
        number = 1
        while name in taken:
            number += 1
            name = f"{first}_{number}"
        taken.add(name)
        dotted[key] = name
    return dotted


def _arranged(data: Data, kind: Kind) -> Data:
    if kind.layout == "kept":
        return data
    rank = len(data.shape)  # [window..., in, out] becomes [out, in, window...]; a dense kernel has no window
    return Transposed(Grouped(data) if kind.layout == "depthwise" else data, (rank - 1, rank - 2, *range(rank - 2)))
