"""The way back: a model's weights from a PyTorch state dict."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping

from tfckpt._analysis.weight_names import EMBEDDING_WORD
from tfckpt._edit.name_map import paired_by_map
from tfckpt._edit.torch_layout import cells
from tfckpt._edit.torch_layout.arrangement import Arrangement
from tfckpt._edit.torch_layout.convert import TorchLayout, keys_by_name
from tfckpt._graph.shapes import without_ones
from tfckpt._layers.recognise import Layer
from tfckpt._layers.recognise.weights import is_product
from tfckpt._model.checkpoint import Contents
from tfckpt._storage.tensors.data import Data, Reshaped
from tfckpt._storage.tensors.regions import Shape

_PLAIN_ARRAYS = ("safetensors", "npz", "npy")


def is_state_dict(contents: Contents, model: Contents) -> bool:
    """Whether it is PyTorch's, by its own word or by its names, and the model is not."""
    its_names = [key for key in contents.data if key.endswith(".weight") or cells.CELL_WEIGHT.fullmatch(key)]
    if contents.format not in _PLAIN_ARRAYS or model.format in _PLAIN_ARRAYS or model.data.keys() & its_names:
        return False
    return contents.metadata.get("format") == "pt" or bool(its_names)


def may_be_state_dict(contents: Contents, model: Contents) -> bool:
    """Whether it has names that Python attributes could have, and other ones than the model, which has a graph."""
    is_plain = contents.format in _PLAIN_ARRAYS and all(re.fullmatch(r"[\w.]+", key) for key in contents.data)
    return is_plain and model.source is not None and not model.data.keys() >= contents.data.keys()


def _spelled_plainly(names: Iterable[str]) -> dict[str, str]:
    """By their letters and digits alone, where those are unique. A scope such as `Conv-1` is no Python name."""
    plain = {name: re.sub(r"[\W_]", "", name.lower()) for name in names}
    counts = Counter(plain.values())
    return {spelling: name for name, spelling in plain.items() if counts[spelling] == 1}


class StateDict:
    """`model` is what is to be filled, and `state` has PyTorch's names and layouts."""

    def __init__(self, model: Contents, state: Contents) -> None:
        self.model, self.state = model, state
        #: As `convert` has them by scope, and as this state dict does.
        self.usual = TorchLayout(model).placements
        shapes, self.placements = {data.shape for data in state.data.values()}, dict(self.usual)
        for key, placement in self.placements.items():
            if placement.arrangement.joined and model.data[key].shape in shapes:  # it has kept an axis for the heads
                leaf = "bias" if placement.arrangement.leaf == "bias" else None
                self.placements[key] = placement._replace(arrangement=Arrangement("as stored", leaf))
        has_cells = any(cells.CELL_WEIGHT.fullmatch(name) for name in state.data)
        layers = {tuple(p.layer.keys): p.layer for p in self.placements.values() if p.layer and has_cells}
        #: The cells that can take the weights of nn.LSTM and its kind, by each of their keys.
        self.cells: dict[str, Layer] = {
            key: layer
            for keys, layer in layers.items()
            if cells.can_be_filled(layer) and self.placements.keys() >= set(keys)
            for key in keys
        }

    def pairs(self, names: Mapping[str, str]) -> dict[str, str]:
        """The model's key to the state dict's name. A map is all that is used; without one, names must agree."""
        by_name = keys_by_name(self.placements)
        if names:
            keys = {theirs: by_name.get(ours, ours) for theirs, ours in names.items()}
            return paired_by_map(self.model, self.state, keys)
        for key, layer in self.cells.items():
            if key == layer.keys[0]:  # the module may be named after the cell, or after the layer around it
                scope = self.cell_scope(layer)
                by_name |= {f"{module}.weight_ih_l0": key for module in (scope, scope.rpartition("/")[0])}
        pairs = {key: name for name, key in by_name.items() if name in self.state.data}
        wanted, given = _spelled_plainly(by_name), _spelled_plainly(self.state.data)
        return {by_name[wanted[spelling]]: given[spelling] for spelling in wanted if spelling in given} | pairs

    def cell_scope(self, layer: Layer) -> str:
        """The scope that all the cell's weights lie in."""
        scopes = [self.placements[key].readable.split("/")[:-1] for key in layer.keys]
        shared = next((n for n, parts in enumerate(zip(*scopes, strict=False)) if len(set(parts)) > 1), None)
        return "/".join(min(scopes, key=len)[:shared])

    def is_cell(self, key: str, name: str) -> bool:
        return key in self.cells and bool(cells.CELL_WEIGHT.fullmatch(name))

    def shape_of(self, key: str) -> Shape:
        """The shape that the model's tensor has in PyTorch."""
        data, placement = self.model.data[key], self.placements.get(key)
        return data.shape if placement is None else placement.arrangement.to_torch(data).shape

    def values(self, key: str, name: str) -> Data | None:
        """In the model's layout, or None if the state dict's tensor has another shape."""
        data, placement, stored = self.state.data[name], self.placements.get(key), self.model.data[key].shape
        wanted, is_bias = self.shape_of(key), placement is not None and placement.arrangement.leaf == "bias"
        if without_ones(data.shape) != without_ones(wanted) and not (is_bias and data.shape == (math.prod(wanted),)):
            return None
        data = data if data.shape == wanted else Reshaped(data, wanted)
        return data if placement is None else placement.arrangement.from_torch(data, stored)

    def fits(self, key: str, name: str) -> bool:
        """Whether the state dict's tensor has the shape of the model's, or of a part of the model's cell."""
        if self.is_cell(key, name):
            return self.state.data[name].shape in cells.shapes_in_torch(self.cells[key]).values()
        return self.values(key, name) is not None

    def turns(self, key: str, name: str) -> bool:
        """Whether the state dict's tensor fits the model's with its axes in another order."""
        order = self.placements[key].arrangement.order if key in self.placements else ()
        return list(order) != sorted(order) and self.fits(key, name)

    def obstacle(self, key: str, name: str) -> str | None:
        """Why the model might not compute what PyTorch does with this tensor, though the shapes agree."""
        if self.is_cell(key, name):
            return cells.difference(self.cells[key])
        placement, shape = self.placements.get(key), self.shape_of(key)
        if placement is None or placement.layer is None or len(shape) != 2 or shape[0] != shape[1]:
            return None
        multiplies_a_one_hot = placement.layer.kind == "embedding" and is_product(placement.layer.node)
        is_as_converted = name == placement.name and self.state.metadata.get("format") == "pt"
        if multiplies_a_one_hot and not (is_as_converted or EMBEDDING_WORD.search(f"{placement.readable} {name}")):
            return (
                "it is square and multiplies a one-hot, so that may be the weight of an nn.Embedding or, transposed, "
                "of an nn.Linear. Leave it out, and assign it as an array in the model's layout (NAME=FILE.npy)"
            )
        return None
