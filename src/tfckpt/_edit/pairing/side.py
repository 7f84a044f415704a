"""One side of a match, as groups of weights that are each a layer."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from tfckpt._edit.model_layers import layers_of
from tfckpt._edit.pairing.groups import Group
from tfckpt._edit.pairing.items import Item
from tfckpt._edit.pairing.places import places_of
from tfckpt._edit.pairing.wiring import wire
from tfckpt._graph.network import Network
from tfckpt._layers.recognise import Layer
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.network import KerasNetwork
from tfckpt._readers.keras.weights import snake_case
from tfckpt.errors import Error

#: These tell apart the parts of one Keras layer, which share a place.
_PARTS = re.compile(r"(?<![a-z])(backward|bw|query|key|value)(?![a-z])")
_KIND_OF_PART = {"recurrent_kernel": "recurrent", "scale": "gamma", "offset": "beta", "table": "kernel"}


def _graph_and_layers(contents: Contents) -> tuple[Network | None, list[Layer]]:
    try:
        return contents.network, layers_of(contents)
    except Error:
        return None, []  # the roles have warned of a damaged graph, and names and shapes still tell something


class Side:
    def __init__(self, contents: Contents, items: Mapping[str, Item]) -> None:
        network, layers = _graph_and_layers(contents)
        model = network.model if isinstance(network, KerasNetwork) else None
        self.places = places_of(contents, model)
        weights = {key: item for key, item in items.items() if item.binding.role == "weight"}
        #: Whether the groups know their sources.
        self.is_wired = any(key in weights for layer in layers for key in layer.keys)
        #: Whether the items' `order` is that in which the model's code made them.
        self.knows_creation = self.is_wired and model is None and not contents.objects
        for weight in (weight for layer in layers for weight in layer.weights if weight.key in weights):
            if (item := weights[weight.key]).alias is None:  # PyTorch has one word for a kernel and a scale
                weights[weight.key] = replace(item, part=_KIND_OF_PART.get(weight.part, weight.part))
        self.layers = self._grouped(weights, layers)
        self.group_of = {item.key: group for group in self.layers for item in group.items}
        self.ends = wire(network, layers, self.group_of) if network is not None and self.is_wired else []
        self._describe_layers(model)

    def _describe_layers(self, model: KerasLayer | None) -> None:
        configured = model.walk() if model else ()
        classes = {key: snake_case(layer.kind) for layer in configured for key in layer.weights.values()}
        for group in self.layers:
            item = group.items[0]
            group.place = self.places.get(item.key, ())
            words = _PARTS.findall(f"{item.key} {item.own_name}")
            group.traits.update(("part", "backward" if word == "bw" else word) for word in words)
            group.traits.add(("class", classes.get(item.key) or _class_of(group)))
        # An .h5 file lists a nested model as one layer, which gives its look-alikes no order.
        alike = {group: (group.place, group.shapes, frozenset(group.traits)) for group in self.layers}
        counts = Counter(alike.values())
        for group in self.layers:
            if model is None and counts[alike[group]] > 1:
                group.place = ()

    def _grouped(self, weights: Mapping[str, Item], layers: Sequence[Layer]) -> list[Group]:
        """Layers that share a weight are one group. What no layer has is grouped by its name."""
        keys_with: dict[str, list[str]] = {}
        for layer in layers:
            keys = [key for key in layer.keys if key in weights]
            joined = list(dict.fromkeys(other for key in keys for other in keys_with.get(key, [key])))
            keys_with.update(dict.fromkeys(joined, joined))
        separable = {item.scope for item in weights.values() if item.leaf.startswith("pointwise")}
        found: dict[Hashable, list[Item]] = {}
        for key, item in sorted(weights.items(), key=lambda pair: pair[1].order):
            if key in keys_with:
                mark: Hashable = keys_with[key][0]
            elif item.scope in separable and item.leaf.startswith("depthwise"):  # a graph has it as two layers
                mark = key
            elif key in self.places:
                mark = (self.places[key], item.own_name.rpartition("/")[0] if _is_in_flat_list(item) else item.scope)
            else:
                mark = item.layer or (item.scope or key,)
            found.setdefault(mark, []).append(item)
        return [Group(items) for items in found.values()]


def _is_in_flat_list(item: Item) -> bool:
    """Whether the key is an entry of a flat list of variables, such as `variables/3`."""
    return item.scope.endswith("variables")


def _class_of(group: Group) -> str:
    """As the path in a Keras 3 file has it, or else as a name that Keras gave does."""
    series = group.place[-1].series if group.place else ""
    return series or next((stem for stem, _ in group.items[0].counts[-1:]), "")
