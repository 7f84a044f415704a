"""`assign`: new values for tensors, from arrays or from another checkpoint."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from tfckpt import _names
from tfckpt._analysis.counted_names import is_counted
from tfckpt._checkpoint import Checkpoint, Contents
from tfckpt._edit.cast import Cast
from tfckpt._edit.draft import Draft
from tfckpt._edit.name_map import read_name_map
from tfckpt._edit.rename import name_checker
from tfckpt._formats.numpy.npy import read_npy
from tfckpt._formats.read import Path, Source, contents_of
from tfckpt._formats.write import contents_of_mapping
from tfckpt._frontends.object_graph import OBJECT_GRAPH_KEY, VALUE_SUFFIX
from tfckpt._io.files import file_at
from tfckpt._tensors.data import Data
from tfckpt.errors import EditError, UsageError

#: A value may become any kind from its own onwards.
_WIDENING = ("bool", "int", "float", "complex")


def _misfit(old: Data, new: Data) -> str:
    """Why the new values cannot take the old ones' place, or "" where they can."""
    if old.shape != new.shape:
        return f"has shape {list(old.shape)}, but the new values have {list(new.shape)}"
    kinds = new.dtype.kind, old.dtype.kind
    convertible = set(kinds) <= set(_WIDENING) and _WIDENING.index(kinds[0]) <= _WIDENING.index(kinds[1])
    if not (convertible or kinds == ("string", "string")):
        return f"is {old.dtype.name}, but the new values are {new.dtype.name}"
    return ""


def _put(draft: Draft, key: str, values: Data, origin: str) -> None:
    dtype = draft.old.data[key].dtype
    converted = values.dtype != dtype
    draft.set_values(key, Cast(values, dtype, key) if converted else values)
    draft.record("assign", key, f"<- {origin}" + f", {values.dtype.name} as {dtype.name}" * converted)


def _from_arrays(draft: Draft, arrays: Mapping[str, Any]) -> None:
    given = contents_of_mapping({name: value for name, value in arrays.items() if not isinstance(value, os.PathLike)})
    draft.files += given.files
    for name, value in arrays.items():
        key = draft.old.resolve(name)
        if name in given.data:
            values, origin = given.data[name], "the values given"
        else:
            draft.files.append(file := file_at(value))
            values, origin = read_npy(file, key), file.name
        if cause := _misfit(draft.old.data[key], values):
            advice = "convert them" if values.shape == draft.old.data[key].shape else "`tfckpt resize` it"
            raise EditError(f"{cause}; {advice} first", file=draft.old.origin, tensor=key)
        _put(draft, key, values, origin)


def _aliases(contents: Contents) -> dict[str, str]:
    """Each variable's own name and bare object path, where that is unique, to its key."""
    pairs = [
        (name, key)
        for key in contents.data
        for name in {contents.binding(key).variable or key, key.removesuffix(VALUE_SUFFIX)}
    ]
    counts = Counter(name for name, _ in pairs)
    return {name: key for name, key in pairs if counts[name] == 1}


def _pairs(target: Contents, other: Contents, names: Mapping[str, str]) -> dict[str, str]:
    """The target's key to the other's. A map is all that is used; without one, names must agree."""
    if names:
        pairs: dict[str, str] = {}
        for theirs, ours in names.items():
            if pairs.setdefault(key := target.resolve(ours), found := other.resolve(theirs)) != found:
                raise EditError(f"is given both {pairs[key]!r} and {found!r}", file=target.origin, tensor=key)
        return pairs
    same = {key: key for key in target.data if key in other.data and key != OBJECT_GRAPH_KEY}
    ours_by_alias, theirs_by_alias = _aliases(target), _aliases(other)
    shared = ((ours_by_alias[name], theirs_by_alias[name]) for name in ours_by_alias.keys() & theirs_by_alias.keys())
    return {ours: theirs for ours, theirs in sorted(shared) if theirs not in same and theirs != OBJECT_GRAPH_KEY} | same


class _Offer(NamedTuple):
    """What another checkpoint has for one tensor."""

    #: The names of the tensors that it is made from.
    names: list[str]
    values: Data
    #: How it was turned, and what decided that.
    how: str = ""
    misfit: str = ""


def _offers_in_torch_layout(draft: Draft, other: Contents, names: Mapping[str, str]) -> dict[str, _Offer]:
    from tfckpt._edit.torch_layout import cells  # late, since other edits need no layers
    from tfckpt._edit.torch_layout.state_dict import StateDict

    state, offers = StateDict(draft.old, other), dict[str, _Offer]()
    for key, name in state.pairs(names).items():
        if state.is_cell(key, name):
            layer, parts = state.cells[key], cells.siblings(name, other)
            how = f"the gates in the order {', '.join(layer.cell.gate_order if layer.cell else '')}"
            filled = cells.filled_cell(layer, draft.old, other, parts)
            offers |= {own: _Offer(list(parts.values()), values, how) for own, values in filled.items()}
        elif (values := state.values(key, name)) is not None:
            placement = state.placements.get(key)
            how = f"{placement.arrangement.label}, {placement.reason}" if placement else ""
            offers[key] = _Offer([name], values, how)
        else:
            wanted, given = list(state.shape_of(key)), other.data[name]
            misfit = f"has shape {wanted} in PyTorch's layout, but the new values have {list(given.shape)}"
            offers[key] = _Offer([name], given, misfit=misfit)
        for doubt in state.doubts(key, name):
            warnings.warn(f"{key!r} {doubt}, so compare the outputs", stacklevel=4)
    return offers


def _offers(draft: Draft, other: Contents, names: Mapping[str, str]) -> dict[str, _Offer]:
    if other.metadata.get("format") == "pt" and draft.old.format != other.format:
        cause = "says that it is PyTorch's, but nothing is transposed without --layout torch (layout='torch')"
        warnings.warn(f"{other.origin or 'the source'} {cause}", stacklevel=4)
    pairs = _pairs(draft.old, other, names)
    if not names and (counted := _paired_by_counting(draft.old, pairs)):
        cause = "by names that Keras counted out, which need not mean the same layer in both files"
        warnings.warn(f"paired {_names.quoted(counted, 3)} {cause}; `tfckpt match` goes by their places", stacklevel=4)
    return {key: _Offer([name], other.data[name]) for key, name in pairs.items()}


def _paired_by_counting(target: Contents, pairs: Mapping[str, str]) -> list[str]:
    """Own names such as `dense_1/kernel` that paired unlike keys, where the model has others of the same shape."""
    weights = [key for key in target.data if target.binding(key).role == "weight"]
    shapes = Counter(target.data[key].shape for key in weights)
    unsure = (key for key in weights if pairs.get(key, key) != key and shapes[target.data[key].shape] > 1)
    names = (target.binding(key).variable or key for key in unsure)
    return [name for name in names if any(is_counted(part) and part[-1].isdigit() for part in name.split("/")[-2:-1])]


def _from_checkpoint(draft: Draft, other: Contents, names: Mapping[str, str] | Path | None, layout: str | None) -> None:
    if isinstance(names, (str, os.PathLike)):
        names = read_name_map(names, name_checker(other))
    draft.files += other.files
    offers, notes = (_offers_in_torch_layout if layout else _offers)(draft, other, names or {}), []
    for key, data in draft.old.data.items():
        offer = offers.get(key)
        cause = offer.misfit or _misfit(data, offer.values) if offer else "has no counterpart"
        if offer and not cause:
            _put(draft, key, offer.values, ", ".join(offer.names) + f" ({offer.how})" * bool(offer.how))
        elif offer and names:
            raise EditError(f"{cause} ({offer.names[0]!r})", file=draft.old.origin, tensor=key)
        elif key != OBJECT_GRAPH_KEY:
            notes.append((key, f"kept: {cause}"))
    if not any(change.kind == "assign" for change in draft.changes):
        cause = f"has no tensor that fits {draft.old.origin} by name and shape; `tfckpt match` can propose a map"
        raise EditError(cause, file=other.origin)
    used = {OBJECT_GRAPH_KEY, *(name for offer in offers.values() for name in offer.names)}
    for name, detail in [*notes, *((key, "not used: it has no counterpart") for key in other.data if key not in used)]:
        draft.note(name, detail)


def assign(
    source: Source,
    values: Mapping[str, Any] | Source,
    *,
    names: Mapping[str, str] | Path | None = None,
    no_graph: bool = False,
    layout: Literal["torch"] | None = None,
) -> Checkpoint:
    """Replace values, keeping each tensor's shape and dtype.

    `values` maps names to arrays, or to .npy files as `pathlib.Path`s, all of which must fit. Or it is
    another checkpoint: what fits by name and shape is taken, and the rest is noted in `changes`. `names`
    (a mapping or a file) then pairs that checkpoint's names with this one's. With `layout="torch"`, that
    checkpoint or mapping is a PyTorch state dict, whose kernels are turned to this model's axes.
    """
    if layout not in (None, "torch"):
        raise UsageError(f"the layout must be 'torch' or None, not {layout!r}")
    draft = Draft(source, no_graph)
    if isinstance(values, (Checkpoint, str, os.PathLike)):
        _from_checkpoint(draft, contents_of(values), names, layout)
    elif layout:
        _from_checkpoint(draft, contents_of_mapping(values), names, layout)
    elif names is not None:
        raise UsageError("a map of names goes with another checkpoint (--from), not with arrays")
    else:
        _from_arrays(draft, values)
    return draft.finish()
