"""Both sides of a match in PyTorch's terms, for a state dict that is to fill a TensorFlow or Keras model."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from tfckpt._edit.pairing.items import Item
from tfckpt._edit.torch_layout import cells
from tfckpt._edit.torch_layout.state_dict import StateDict
from tfckpt._model.checkpoint import Contents
from tfckpt._storage.tensors.regions import Shape

#: A recurrent cell has other tensors in each library, so one stands for all, under this name.
_CELL = "weight_ih"


def in_torch_terms(
    state: Contents, ours: Mapping[str, Item], model: Contents, theirs: Mapping[str, Item]
) -> tuple[dict[str, Item], dict[str, Item]]:
    """A state dict has only weights, so the model's other tensors are left out."""
    known = StateDict(model, state)
    wanted = {}
    for key, placement in known.placements.items():
        layer = known.cells.get(key)
        if layer is None:
            wanted[key] = _renamed(theirs[key], placement.name.replace(".", "/"), known.shape_of(key))
        elif key == layer.keys[0]:
            shape = cells.shapes_in_torch(layer)[_CELL]
            wanted[key] = replace(theirs[key], shape=shape, alias=f"{known.cell_scope(layer)}/{_CELL}")
    aliases = {key: _alias(key) for key in ours}
    return {key: _renamed(ours[key], alias, state.data[key].shape) for key, alias in aliases.items() if alias}, wanted


def _renamed(item: Item, alias: str, shape: Shape) -> Item:
    """Axes of size 1 come and go between the libraries, and attention's biases have an axis for the heads."""
    item = replace(item, alias=alias)
    if item.kind == "kernel" and len(shape) > 1:
        return replace(item, shape=(*shape[:2], *(size for size in shape[2:] if size != 1)))
    is_vector = item.kind == "bias" or math.prod(shape) in shape
    return replace(item, shape=(math.prod(shape),) if is_vector else shape)


def _alias(name: str) -> str | None:
    if found := cells.CELL_WEIGHT.fullmatch(name):
        scopes = found[3].replace("_l0", "").replace("_reverse", "_backward").replace("_", "/")
        return f"{found[1].rstrip('.').replace('.', '/')}{scopes}/{_CELL}" if found[2] == _CELL else None
    return None if name.endswith("num_batches_tracked") else re.sub(r"\.|_(?=bias$)", "/", name)
