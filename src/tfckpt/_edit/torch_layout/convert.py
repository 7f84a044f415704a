"""`to_torch`: each weight's name and axes in PyTorch, by its layer where there is a graph, or else by its name."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tfckpt import _names
from tfckpt._edit.model_layers import layers_of
from tfckpt._edit.torch_layout.arrangement import Arrangement, arrangement_by_name, arrangement_in
from tfckpt._layers.names import LayerNames
from tfckpt._layers.recognise import Layer, LayerWeight
from tfckpt._model.checkpoint import Change, Checkpoint, Contents
from tfckpt._model.files.read import Source, contents_of
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX
from tfckpt._storage.tensors.data import by_key
from tfckpt._storage.tensors.tensor import Binding

#: An object path that counts layers or variables, and names none.
_POSITIONAL = re.compile(r"(?:^|/)(?:layer_with_weights-\d+|layer-\d+|_operations/\d+|\d+$)")
_RECURRENT = re.compile(r"lstm|gru|rnn|recurrent_kernel", re.IGNORECASE)
_DROPPED = {"optimizer": "optimizer state", "average": "moving averages", "other": "bookkeeping"}
_GATES = "the gates keep TensorFlow's order and packing, which PyTorch's recurrent layers may not share"
_WHOLE_MODEL = "`tfckpt export --to torch` writes a model that allows for this"


class Placement(NamedTuple):
    #: PyTorch's name, and the name with slashes that it was made from.
    name: str
    readable: str
    arrangement: Arrangement
    reason: str
    #: None where the name decided.
    layer: Layer | None


class TorchLayout:
    """`convert --layout torch` and `export --to torch` both go by this, so they give a tensor the same name."""

    def __init__(self, contents: Contents) -> None:
        stored = contents.data
        keys = [key for key in stored if contents.binding(key).role == "weight" and stored[key].dtype.itemsize]
        names, layers = readable_names(contents, keys), layers_of(contents)
        self.layer_names = LayerNames(layers, names)
        uses: dict[str, list[tuple[Layer, LayerWeight]]] = {}
        for layer in layers:
            for weight in layer.weights:
                if weight.key in names and len(weight.axes) == len(stored[weight.key].shape):
                    uses.setdefault(weight.key, []).append((layer, weight))
        decided: dict[str, tuple[Arrangement, str, Layer | None]] = {}
        for key, name in names.items():
            if key in uses:
                decided[key] = _by_uses(uses[key])
            else:
                decided[key] = arrangement_by_name(name, key, stored[key].shape), "by name", None
        leaves = {key: arrangement.leaf for key, (arrangement, _, _) in decided.items()}
        dotted = dotted_names(names, leaves, self.layer_names.modules)
        #: For each key that is a weight which PyTorch can hold.
        self.placements = {key: Placement(dotted[key], names[key], *decided[key]) for key in keys}


def _by_uses(uses: Sequence[tuple[Layer, LayerWeight]]) -> tuple[Arrangement, str, Layer]:
    """A product decides, since a lookup can be had along either axis. A sampled softmax has both."""
    found = [(arrangement_in(layer, weight), layer) for layer, weight in uses]
    known = [(arrangement, layer) for arrangement, layer in found if arrangement.leaf] or found
    products = [(arrangement, layer) for arrangement, layer in known if layer.kind != "embedding"]
    arrangement, layer = (products or known)[0]
    disagree = any(other.order != arrangement.order for other, _ in products)
    # A table that is also the output layer is still an embedding.
    tables = (pair for pair in known if pair[1].kind == "embedding" and pair[0].order == arrangement.order)
    arrangement, layer = next(tables, (arrangement, layer))
    reason = f"{layer.node.op} {layer.node.name!r}"
    return arrangement, f"{reason}, the first of uses that disagree" if disagree else reason, layer


def readable_names(contents: Contents, keys: Iterable[str]) -> dict[str, str]:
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


def _dotted(name: str) -> str:
    return re.sub("[/.]+", ".", name).strip(".") or "_"


def dotted_names(
    names: Mapping[str, str], leaves: Mapping[str, str | None], layers: Mapping[str, Sequence[str]] = {}
) -> dict[str, str]:
    """`layer.weight`, where a key's layer is its scope unless `layers` says otherwise.

    Where two tensors would get one name, each keeps its own last word.
    """
    plain = {key: _dotted(name) for key, name in names.items()}
    usual = {
        key: f"{_dotted('/'.join(layers[key])) if key in layers else plain[key].rpartition('.')[0]}.{leaf}"
        for key in names
        if (leaf := leaves[key]) and "/" in names[key].strip("/")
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
