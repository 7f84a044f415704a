"""`to_torch`: a model's weights under dotted names, with their axes as PyTorch's layers keep them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

from tfckpt import _names
from tfckpt._edit.torch_layout.plan import Placement, TorchLayout
from tfckpt._model.checkpoint import Change, Checkpoint, Contents
from tfckpt._model.files.read import Source, contents_of
from tfckpt._storage.tensors.data import by_key
from tfckpt._storage.tensors.tensor import Binding

_RECURRENT = re.compile(r"lstm|gru|rnn|recurrent_kernel", re.IGNORECASE)
_DROPPED = {"optimizer": "optimizer state", "average": "moving averages", "other": "bookkeeping"}
_GATES = "the gates keep TensorFlow's order and packing, which PyTorch's recurrent layers may not share"
_WHOLE_MODEL = "`tfckpt export --to torch` writes a model that allows for this"


def to_torch(source: Source, patterns: str | Iterable[str] = ()) -> Checkpoint:
    """The weights in PyTorch's names and layouts, to be saved as safetensors. No values are read yet.

    Where there is a graph, the layer that uses a tensor decides its layout. Otherwise its name does. `changes`
    records every choice. `patterns` choose tensors of the source by name, scope or glob. Optimizer state, moving
    averages and bookkeeping are left out.
    """
    contents = contents_of(source)
    patterns = _names.listed(patterns)
    chosen = contents.select(patterns) if patterns else list(contents.data)
    placements = TorchLayout(contents).placements
    data, changes = {}, []
    for key in chosen:
        if key not in placements:
            changes.append(Change("drop", key, "left out", _why_dropped(contents, key)))
            continue
        name, _, arrangement, reason, _ = placements[key]
        tensor = data[name] = arrangement.to_torch(contents.data[key])
        moved = f"from {list(contents.data[key].shape)}" if arrangement.order or arrangement.joined else "as stored"
        changes.append(Change("layout", key, f"{name} {list(tensor.shape)}: {arrangement.label}, {moved}", reason))
    changes += _notes_on_gates({key: placements[key] for key in chosen if key in placements})
    roles = dict.fromkeys(data, Binding("weight"))
    recorded = (*contents.changes, *changes)
    metadata = {**contents.metadata, "format": "pt"}  # transformers looks for this
    origin, files = contents.origin, contents.files
    return Checkpoint(Contents(by_key(data), "safetensors", origin, files, None, roles, recorded, metadata=metadata))


def _why_dropped(contents: Contents, key: str) -> str:
    return _DROPPED.get(contents.binding(key).role, f"{contents.data[key].dtype.name}, which PyTorch lacks")


def _notes_on_gates(placements: Mapping[str, Placement]) -> Iterator[Change]:
    """One note for each way in which the model's cells keep their gates."""
    notes: dict[str, str] = {}
    for key, placement in placements.items():
        cell = placement.layer.cell if placement.layer else None
        if cell is not None and len(cell.gates) > 1:
            added = f", and the graph adds {cell.forget_bias:g} to the forget gate" if cell.forget_bias else ""
            notes.setdefault(f"the gates stay in the order {', '.join(cell.gate_order)}{added}; {_WHOLE_MODEL}", key)
        elif placement.layer is None and _RECURRENT.search(placement.readable):
            notes.setdefault(_GATES, key)
    return (Change("note", key, text) for text, key in notes.items())
