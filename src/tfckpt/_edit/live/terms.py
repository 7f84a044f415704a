"""A source's weights in Keras's terms: its axis orders, its packing of a cell's gates, and the model's shapes."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from tfckpt._analysis.weight_names import NEUTRAL_VALUES, is_counted
from tfckpt._edit.live.model import LiveWeight
from tfckpt._edit.pairing.items import Item, items_of
from tfckpt._edit.pairing.side import graph_and_layers
from tfckpt._edit.torch_layout import cells
from tfckpt._graph.shapes import without_ones
from tfckpt._graph.walks import grouped_by
from tfckpt._layers.recognise import Cell, Layer, LayerWeight
from tfckpt._layers.recognise.layer import Part
from tfckpt._layers.recognise.views import View
from tfckpt._lazy import Array, np
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.keras.weights import LAYER_LISTS
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.data import Data, InMemory, Reshaped, region_of_whole
from tfckpt._storage.tensors.regions import Region, Shape, slices
from tfckpt._storage.tensors.transposed import Transposed
from tfckpt._translate.primitives.op_types import KERAS_GATE_ORDERS

_SLOPES = re.compile(r"alpha|p_?re_?lu", re.IGNORECASE)
_HAS_HEADS = re.compile(r"query|key|value|att|einsum|output_dense", re.IGNORECASE)
_AFFINE: dict[str, Part] = {"gamma": "scale", "beta": "offset"}


class _CellWeight(Data):
    """One of the three weights that Keras would have for a cell, from wherever the cell keeps its gates."""

    def __init__(self, layer: Layer, part: str, stored: Mapping[str, Data]) -> None:
        assert layer.cell is not None
        self.cell, self.part, self.stored = layer.cell, part, {key: stored[key] for key in layer.keys}
        self.gates = [layer.cell.gates[name] for name in KERAS_GATE_ORDERS[layer.kind]]
        width, inputs = cells.shapes_in_torch(layer)["weight_ih"]
        rows = {"kernel": (inputs,), "recurrent_kernel": (layer.cell.units,), "bias": (2,) * layer.cell.reset_after}
        self.shape = (*rows[part], width)
        self.dtype = max(dtypes.FLOAT32, *(data.dtype for data in self.stored.values()), key=lambda d: d.itemsize)

    def load(self) -> Array:
        stored = {key: data.load() for key, data in self.stored.items()}

        def values(view: View | None) -> Array:
            assert view is not None
            array = np.zeros(view.shape, self.dtype.numpy)
            for piece in view.pieces:
                array[piece.place] = (
                    stored[piece.weight.key][slices(piece.box)].transpose(piece.order).reshape(piece.shape)
                )
            return array

        def total(views: Collection[View], constant: float = 0.0) -> Array:
            return sum(
                (values(view).reshape(-1) for view in views), np.full(self.cell.units, constant, self.dtype.numpy)
            )

        if self.part != "bias":
            return np.hstack([values(gate.input if self.part == "kernel" else gate.state) for gate in self.gates])
        bias = np.hstack([total(gate.biases, gate.constant) for gate in self.gates])
        return (
            np.stack([bias, np.hstack([total(g.state_biases) for g in self.gates])]) if self.cell.reset_after else bias
        )

    def read(self, region: Region) -> Array:
        return region_of_whole(self, region)

    def check(self, region: Region | None = None) -> None:
        for data in self.stored.values():
            data.check()


def _is_packed_as_in_keras(layer: Layer, cell: Cell) -> bool:
    kernels = [(weight.part, weight.axes) for weight in layer.weights if weight.part not in ("bias", "peephole")]
    has_its_kernels = sorted(kernels) == [("kernel", "IO"), ("recurrent_kernel", "IO")] and len(layer.keys) <= 3
    return has_its_kernels and cell.gate_order == KERAS_GATE_ORDERS[layer.kind] and not cell.forget_bias


def _keras_order(layer: Layer, weight: LayerWeight) -> list[int]:
    """Axis i of Keras's kernel is this axis of the stored one."""
    axes, shape = weight.axes, weight.weight.shape
    letters = "?DHWOI" if layer.kind == "transposed convolution" else "?VDHWIOM"
    is_known = all(letter in letters and (letter != "?" or size == 1) for letter, size in zip(axes, shape, strict=True))
    return sorted(range(len(axes)), key=lambda axis: letters.index(axes[axis]) if is_known else 0)


def _is_respelled(one: Shape, other: Shape, has_heads: bool) -> bool:
    """Whether the two shapes hold one weight's values in the same order, as a 1x1 kernel and a matrix do."""
    longer, shorter = sorted((one, other), key=len, reverse=True)
    if math.prod(one) != math.prod(other) or len(longer) == len(shorter):
        return one == other
    if has_heads and (len(longer), len(shorter)) in ((3, 2), (2, 1)):
        return len(shorter) == 1 or shorter[0] == longer[0] or shorter[-1] == longer[-1]
    has_same_ends = len(shorter) < 2 or longer[-2:] == shorter[-2:]
    return has_same_ends and without_ones(one) == without_ones(other)


def _as_grouped(shape: Shape, is_depthwise: bool) -> Shape:
    """A depthwise kernel has the values of a convolution with a group for each channel."""
    return (*shape[:-2], 1, shape[-2] * shape[-1]) if is_depthwise and len(shape) > 2 else shape


class KerasTerms:
    """A key here is one of the source's, or is made up for a weight that only Keras would have."""

    def __init__(self, contents: Contents, wanted: Collection[LiveWeight], for_torch: bool) -> None:
        self.contents = contents
        self.network, found = graph_and_layers(contents)
        copies = contents.objects.copies if contents.objects else {}
        self.items = {key: item for key, item in items_of(contents).items() if key not in copies}
        self.data = dict(contents.data)
        #: The source's keys that each made-up key comes from.
        self.made_from: dict[str, list[str]] = {}
        self.layers = [self._repacked(layer) for layer in found]
        #: The first layer that uses each key. A table that is the output layer too counts as a table.
        self.layer_of: dict[str, Layer] = {}
        for layer in sorted(self.layers, key=lambda layer: layer.kind != "embedding"):
            for weight in (weight for weight in layer.weights if weight.key in self.items):
                if self.layer_of.setdefault(weight.key, layer) is layer:
                    self._turn(layer, weight)
        if for_torch:
            self._name_by_attributes()
            self._complete_norms()
        self._take_shapes_of(wanted)

    def _make_up(self, like: Item, leaf: str, data: Data, origins: list[str]) -> str:
        key, name = f"{like.key}/{leaf}", "/".join([*like.own_name.split("/")[:-1], leaf])
        binding = like.binding._replace(role="weight", variable=name)
        self.items[key] = Item(key, data.dtype, data.shape, binding, like.order)
        self.data[key], self.made_from[key] = data, origins
        return key

    def _repacked(self, layer: Layer) -> Layer:
        cell, stored = layer.cell, self.contents.data
        if cell is None or not cells.is_exact(layer) or not stored.keys() >= set(layer.keys):
            return layer
        if _is_packed_as_in_keras(layer, cell):
            return layer
        has_bias = any(gate.biases or gate.state_biases or gate.constant for gate in cell.gates.values())
        parts: list[Part] = ["kernel", "recurrent_kernel", "bias"] if has_bias else ["kernel", "recurrent_kernel"]
        first, origins = layer.weights[0], [weight.key for weight in layer.weights if weight.part != "peephole"]
        weights = [weight for weight in layer.weights if weight.part == "peephole"]
        for part in parts:
            data = _CellWeight(layer, part, stored)
            if first.key in self.items:  # a cell that is used again has its keys already
                self._make_up(self.items[first.key], part, data, origins)
            weight = first.weight._replace(key=f"{first.key}/{part}", shape=data.shape)
            weights.append(LayerWeight(part, weight, "IO"[-len(data.shape) :]))
        for key in origins:
            self.items.pop(key, None)
        return replace(layer, weights=weights)

    def _turn(self, layer: Layer, weight: LayerWeight) -> None:
        data = self.data[weight.key]
        if weight.part in ("kernel", "recurrent_kernel", "table") and weight.weight.shape == data.shape:
            order = _keras_order(layer, weight)
            self.data[weight.key] = data if order == sorted(order) else Transposed(data, order)
            # TFLite stores the channels and their multiplier as one axis, and its graph takes them apart.
            taken = layer.node.inputs[1].shape if layer.kind == "depthwise convolution" and "?" in weight.axes else None
            if taken and math.prod(sizes := tuple(size or 0 for size in taken)) == data.size:
                self.data[weight.key] = Reshaped(self.data[weight.key], sizes)

    def mates(self) -> list[list[str]]:
        """The keys of each layer's weights."""
        weights = (key for key, item in self.items.items() if item.binding.role == "weight")
        return list(grouped_by(weights, lambda key: self.layer_of.get(key) or self.items[key].layer or key).values())

    def _name_by_attributes(self) -> None:
        """In `encoder/vars/0`, which Keras calls `dense_3/kernel`, the attribute is what a module may share."""
        for key, item in self.items.items():
            path, is_positional, _ = key.rpartition("/vars/")
            attributes, names = path.split("/"), item.own_name.split("/")[-2:-1]
            if is_positional and attributes[0] not in LAYER_LISTS and all(map(is_counted, names)):
                self.items[key] = item if is_counted(attributes[-1]) else replace(item, alias=f"{path}/{item.leaf}")

    def _complete_norms(self) -> None:
        """PyTorch's batch norm has both a scale and an offset or neither, so the lacking one is made up."""
        for keys in self.mates():
            like, layer = self.items[keys[0]], self.layer_of.get(keys[0])
            parts = {weight.part for weight in layer.weights} if layer else {self.items[key].kind for key in keys}
            lacking = [leaf for leaf, part in _AFFINE.items() if parts.isdisjoint((leaf, part))]
            if len(lacking) == 1 and parts >= {"mean", "variance"}:
                neutral = InMemory(np.full(self.data[like.key].shape, NEUTRAL_VALUES[lacking[0]], np.float32))
                key = self._make_up(like, lacking[0], neutral, [])
                if layer is None:
                    self.items[key] = replace(self.items[key], alias=f"{like.scope}/{lacking[0]}")
                else:
                    self.layer_of[key] = layer
                    layer.weights.append(
                        LayerWeight(_AFFINE[lacking[0]], layer.weights[0].weight._replace(key=key), "O")
                    )

    def _can_become(self, key: str, shape: Shape, weight: LiveWeight) -> bool:
        layer = self.layer_of.get(key)
        theirs, ours = layer.kind if layer else f"{key} {self.items[key].own_name}", weight.settings.kind or weight.key
        has_heads = "convolution" not in ours and (
            theirs == "dense" or bool(_HAS_HEADS.search(f"{theirs} {weight.key}"))
        )
        one, other = _as_grouped(shape, "depthwise" in theirs.lower()), _as_grouped(weight.shape, "depthwise" in ours)
        return _is_respelled(one, other, has_heads)

    def _take_shapes_of(self, wanted: Collection[LiveWeight]) -> None:
        """Pairing goes by equal shapes, so an item gets the model's shape if that is just another way to write it."""
        by_size = grouped_by(wanted, lambda weight: math.prod(weight.shape))
        for key, item in self.items.items():
            shape = self.data[key].shape
            alike = by_size.get(math.prod(shape), [])
            if _SLOPES.search(item.leaf):  # which have the shape of a bias, unless Keras saved them
                alike = [weight for weight in alike if weight.leaf == "alpha"]
            if all(weight.shape != shape for weight in alike):
                same_kind = (w for w in alike if item.kind != "bias" or w.leaf == "bias")
                shapes = {weight.shape for weight in same_kind if self._can_become(key, shape, weight)}
                stored = self.contents.data.get(key, self.data[key]).shape
                shapes = shapes or {w.shape for w in alike if w.layout != "keras" and w.shape == stored}
                shape = shapes.pop() if len(shapes) == 1 else shape
            self.items[key] = item if shape == item.shape else replace(item, shape=shape)

    def values(self, key: str, weight: LiveWeight) -> Data:
        """In the weight's shape, if they can have it."""
        is_as_stored = weight.layout != "keras" and not (self.contents.source and self.contents.source.has_own_layout)
        data = self.contents.data.get(key, self.data[key]) if is_as_stored else self.data[key]
        if data.shape != weight.shape and self._can_become(key, data.shape, weight):
            return Reshaped(data, weight.shape)
        return data

    def is_neutral(self, key: str) -> bool:
        """Whether its layer computes the same without it."""
        layer = self.layer_of.get(key)
        scale = layer and layer.part("scale")
        is_scale = scale.key == key if scale else self.items[key].kind == "gamma"
        return all((chunk == int(is_scale)).all() for chunk in self.data[key].chunks())

    def origins(self, key: str) -> list[str]:
        return self.made_from.get(key, [key])
