"""Each weight's name by its scope, and its axes in PyTorch: by its layer if there is a graph, or else by its name."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tfckpt._edit.model_layers import layers_of
from tfckpt._edit.torch_layout.arrangement import Arrangement, arrangement_by_name, arrangement_in
from tfckpt._layers.names import LayerNames
from tfckpt._layers.recognise import Layer, LayerWeight
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX

#: An object path that counts layers or variables, and names none.
_POSITIONAL = re.compile(r"(?:^|/)(?:layer_with_weights-\d+|layer-\d+|_operations/\d+|\d+$)")


class Placement(NamedTuple):
    #: PyTorch's name, and the name with slashes that it was made from.
    name: str
    readable: str
    arrangement: Arrangement
    reason: str
    #: None where the name decided.
    layer: Layer | None


class TorchLayout:
    """The code writer starts from these names. They are also what `to_torch` gives where there is no code."""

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


def keys_by_name(placements: Mapping[str, Placement]) -> dict[str, str]:
    """By each tensor's name, and by the one that it has without a graph: its own scope, and PyTorch's word for it."""
    readable = {key: placement.readable for key, placement in placements.items()}
    leaves = {key: placement.arrangement.leaf for key, placement in placements.items()}
    without_graph = {name: key for key, name in dotted_names(readable, leaves).items()}
    return without_graph | {placement.name: key for key, placement in placements.items()}
