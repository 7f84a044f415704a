"""Both sides of a match in PyTorch's terms, for a state dict that is to fill a TensorFlow or Keras model."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tfckpt._edit.pairing.items import Item
from tfckpt._edit.torch_layout import cells
from tfckpt._edit.torch_layout.state_dict import StateDict
from tfckpt._edit.torch_weights.naming import Naming
from tfckpt._edit.torch_weights.reading import Reading, reading_of
from tfckpt._model.checkpoint import Contents
from tfckpt._storage.tensors.regions import Shape
from tfckpt.errors import EditError

#: A recurrent cell has other tensors in each library, so one stands for all, under this name.
_CELL = "weight_ih"


class TorchTerms(NamedTuple):
    ours: dict[str, Item]
    theirs: dict[str, Item]
    #: For a state dict of the model's exported code, the model's keys to its names.
    known: dict[str, str]


def loads_into_code(state: Contents, model: Contents) -> bool:
    """Whether it has just the names of the model's exported code. Without `nn` layers, none ends in `.weight`."""
    return reading_of(StateDict(model, state), Naming()).is_exact


def in_torch_terms(
    state: Contents, ours: Mapping[str, Item], model: Contents, theirs: Mapping[str, Item]
) -> TorchTerms:
    """A state dict has only weights, so the model's other tensors are left out."""
    by_scope = StateDict(model, state)
    reading, terms = reading_of(by_scope, Naming()), _by_scope(by_scope, ours, theirs)
    with suppress(EditError):  # `assign` will say what is unclear
        if reading.is_of_the_code() and not reading.doubt():
            return _by_code(reading, terms, ours, theirs)
    return terms


def _by_code(reading: Reading, terms: TorchTerms, ours: Mapping[str, Item], theirs: Mapping[str, Item]) -> TorchTerms:
    """Of the tensors and the keys that are made from each other, as a cell's are, the first stands for all."""
    lacking = {key for entry in reading.entries.values() for key in entry.keys}
    lacking -= {key for name in reading.given for key in reading.entries[name].keys}
    given = set(reading.given.values())
    new = TorchTerms(
        {name: item for name, item in terms.ours.items() if name not in given},
        {key: item for key, item in terms.theirs.items() if key in lacking},
        {},
    )
    for name, own in reading.given.items():
        entry = reading.entries[name]
        if entry.keys and (key := entry.keys[0]) not in new.known and key in theirs:
            new.known[key], new.ours[own] = own, ours[own]
            new.theirs[key] = replace(theirs[key], shape=entry.data.shape, dtype=None)  # `assign` casts
    return new


def _by_scope(known: StateDict, ours: Mapping[str, Item], theirs: Mapping[str, Item]) -> TorchTerms:
    wanted = {}
    for key, placement in known.placements.items():
        layer = known.cells.get(key)
        if layer is None:
            wanted[key] = _renamed(theirs[key], placement.name.replace(".", "/"), known.shape_of(key))
        elif key == layer.keys[0]:
            shape = cells.shapes_in_torch(layer)[_CELL]
            wanted[key] = replace(theirs[key], shape=shape, alias=f"{known.cell_scope(layer)}/{_CELL}")
    aliases = {key: _alias(key) for key in ours}
    given = {key: _renamed(ours[key], alias, known.state.data[key].shape) for key, alias in aliases.items() if alias}
    return TorchTerms(given, wanted, {})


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
