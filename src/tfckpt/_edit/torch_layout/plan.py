"""Deciding each weight's name and arrangement in PyTorch: by its layer where there is a graph, or else by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tfckpt._edit.model_layers import layers_of
from tfckpt._edit.torch_layout.arrangement import Arrangement, arrangement_in
from tfckpt._edit.torch_layout.by_name import arrangement_by_name
from tfckpt._edit.torch_layout.names import dotted_names, readable_names
from tfckpt._layers.names import LayerNames
from tfckpt._layers.recognise import Layer, LayerWeight
from tfckpt._model.checkpoint import Contents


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
        decided: dict[str, tuple[Arrangement, str, Layer | None]] = {
            key: _by_uses(uses[key])
            if key in uses
            else (arrangement_by_name(name, key, stored[key].shape), "by name", None)
            for key, name in names.items()
        }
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
