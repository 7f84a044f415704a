"""Which names a converted model has, if it exports: the code's, and those by scope for what the code does not use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tfckpt._edit.torch_layout.convert import Placement
from tfckpt._edit.torch_weights.code import ModelCode
from tfckpt._edit.torch_weights.steps import in_same_order
from tfckpt._storage.tensors.data import Data

#: In a converted file's metadata, where its names alone might not say which kind they are.
NAMES_KEY, OF_THE_CODE, BY_SCOPE = "tfckpt.names", "code", "scope"
#: What decided a layout, where no layer did.
THE_CODE = "the code"


class StateEntry(NamedTuple):
    """One tensor of the state dict."""

    data: Data
    #: The keys that it is made from.
    keys: tuple[str, ...]
    #: What it is, and what decided that.
    label: str
    reason: str
    in_code: bool = True
    is_cell: bool = False


def _entry(code: ModelCode, name: str, placements: Mapping[str, Placement]) -> StateEntry:
    data, keys = code.tensors[name], code.keys[name]
    placement = placements.get(keys[0]) if keys else None
    reason = placement.reason if placement and placement.layer else THE_CODE
    if code.is_cell(name):
        return StateEntry(data, keys, "recurrent cell", reason, is_cell=True)
    if placement and placement.layer:
        stored = code.contents.data[keys[0]]
        if in_same_order(data, placement.arrangement.to_torch(stored), stored):
            return StateEntry(data, keys, placement.arrangement.label, reason)
    return StateEntry(data, keys, "as the code uses it", THE_CODE)


def _is_switch(data: Data) -> bool:
    """Such as `is_training` or `do_lower_case`."""
    return data.size == 1 and data.dtype.kind not in ("float", "complex")


def entries_of(code: ModelCode, placements: Mapping[str, Placement]) -> dict[str, StateEntry]:
    entries = {name: _entry(code, name, placements) for name in code.tensors}
    used, stored = {key for keys in code.keys.values() for key in keys}, code.contents.data
    unused = {key: placement for key, placement in placements.items() if not (key in used or _is_switch(stored[key]))}
    for key, (name, _, arrangement, reason, _) in unused.items():
        while name in entries:
            name = f"unused.{name}"
        entries[name] = StateEntry(arrangement.to_torch(stored[key]), (key,), arrangement.label, reason, in_code=False)
    return entries


def means_the_same(entry: StateEntry, key: str, by_scope: Data, stored: Data) -> bool:
    """Whether the entry is the tensor `by_scope`, which is made from the key."""
    return key in entry.keys and (entry.is_cell or in_same_order(entry.data, by_scope, stored))
