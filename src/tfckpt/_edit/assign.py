"""`assign`: new values for tensors, from arrays or from another checkpoint."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal

from tfckpt import _names
from tfckpt._edit.cast_values import Cast, harmful
from tfckpt._edit.draft import Draft
from tfckpt._edit.name_map import name_checker, paired_by_map, read_name_map
from tfckpt._edit.offer import Offer
from tfckpt._edit.same_names import namesakes
from tfckpt._edit.torch_layout.state_dict import StateDict, is_state_dict
from tfckpt._edit.torch_weights.naming import EXPORT_OPTIONS, Naming, naming_of
from tfckpt._model.checkpoint import Checkpoint, Contents
from tfckpt._model.files.read import Path, Source, contents_of
from tfckpt._model.files.write import contents_of_mapping
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY
from tfckpt._storage.formats.npy import array_in
from tfckpt._storage.io.files import file_at
from tfckpt._storage.tensors.data import Data
from tfckpt.errors import EditError, UsageError

#: A value may become any kind from its own onwards.
_WIDENING = ("bool", "int", "float", "complex")
_TORCH = "--layout torch (layout='torch')"


def misfit(old: Data, new: Data) -> str:
    """Why the new values cannot take the old ones' place, or "" where they can."""
    if old.shape != new.shape:
        return f"has shape {list(old.shape)}, but the new values have {list(new.shape)}"
    kinds = new.dtype.kind, old.dtype.kind
    convertible = set(kinds) <= set(_WIDENING) and _WIDENING.index(kinds[0]) <= _WIDENING.index(kinds[1])
    if not (convertible or kinds == ("string", "string")):
        return f"is {old.dtype.name}, but the new values are {new.dtype.name}"
    return ""


def _put(draft: Draft, new: Mapping[str, tuple[Data, str]]) -> None:
    """`new` has each key's values, and where they come from."""
    old = draft.old.data
    casts = {key: Cast(values, old[key].dtype) for key, (values, _) in new.items() if values.dtype != old[key].dtype}
    for key, harm in harmful(casts).items():
        advice = "Cast it to a dtype with more range first, or cast the new values with --lossy"
        raise EditError(f"cannot hold {new[key][1]}: {harm}. {advice}", file=draft.old.origin, tensor=key)
    for key, (values, origin) in new.items():
        draft.set_values(key, casts.get(key, values))
        conversion = f", {values.dtype.name} as {old[key].dtype.name}" if key in casts else ""
        draft.record("assign", key, f"<- {origin}{conversion}")


def _from_arrays(draft: Draft, arrays: Mapping[str, Any]) -> None:
    given = contents_of_mapping({name: value for name, value in arrays.items() if not isinstance(value, os.PathLike)})
    draft.files += given.files
    new = {}
    for name, value in arrays.items():
        key = draft.old.resolve(name)
        if name in given.data:
            values, origin = given.data[name], "the values given"
        else:
            draft.files.append(file := file_at(value))
            values, origin = array_in(file, key), file.name
        if cause := misfit(draft.old.data[key], values):
            advice = "convert them" if values.shape == draft.old.data[key].shape else "`tfckpt resize` it"
            raise EditError(f"{cause}; {advice} first", file=draft.old.origin, tensor=key)
        new[key] = values, origin
    _put(draft, new)


def layout_clash(target: Contents, other: Contents, pairs: Mapping[str, str]) -> EditError | None:
    """A square kernel would fit by its shape, though its axes are in another order.

    Tensors that have no graph and keep a model's own keys were taken from it, and have its layout.
    """
    own = [side for side in (target, other) if side.source and side.source.has_own_layout]
    if len(own) != 1:
        return None
    is_bare = target.source is None or other.source is None
    kernels = (key for key, name in pairs.items() if len(other.data[name].shape) > 1 and not (is_bare and key == name))
    if next(kernels, None) is None:
        return None
    cause = "has the axes of its kernels in another order than TensorFlow; `export` it to a .keras file, and use that"
    return EditError(cause, file=own[0].origin)


def _offers(target: Contents, other: Contents, names: Mapping[str, str]) -> dict[str, Offer]:
    """A map is all that is used; without one, names must agree."""
    pairs = paired_by_map(target, other, names) if names else namesakes(target, other)
    if is_state_dict(other, target):
        state = StateDict(target, other)
        if turned := [key for key, name in pairs.items() if state.turns(key, name)]:
            cause = f"is a PyTorch state dict, so {pairs[turned[0]]!r} must be transposed; pass {_TORCH}"
            raise EditError(cause, file=other.origin)
    elif clash := layout_clash(target, other, pairs):
        raise clash
    return {key: Offer([name], other.data[name]) for key, name in pairs.items()}


def weights_besides(contents: Contents, keys: Collection[str]) -> list[str]:
    """Optimizer state and counters are no weights. A key that only repeats one of `keys` counts as that key."""
    copies = contents.objects.copies if contents.objects else {}
    originals = {copies.get(key, key) for key in keys}
    rest = (key for key in contents.data if copies.get(key, key) not in originals)
    return [key for key in rest if contents.binding(key).role == "weight"]


def _refuse_unfilled(
    target: Contents, other: Contents, taken: Mapping[str, Offer], idle: set[str], fits: Callable[[str, str], bool]
) -> None:
    """A weight that keeps its values, while one of its shape goes unused, has most likely lost its partner."""
    used = idle | {name for offer in taken.values() for name in offer.names}
    by_shape = {other.data[name].shape: name for name in reversed(weights_besides(other, used))}
    rivals = {}
    for key in weights_besides(target, taken):
        if rival := next((name for name in by_shape.values() if fits(key, name)), None):
            rivals[key] = rival
    if rivals:
        key, *others = rivals
        also = f" So would {len(others):,} more: {_names.quoted(others, 3)}." if others else ""
        raise EditError(
            f"would be left unfilled, though {other.origin or 'the source'} has the unused {rivals[key]!r} of its "
            f"shape.{also} Pair them in a map, which `tfckpt match --save-map` can start, "
            "or pass --partial (partial=True) to keep the values that they have",
            file=target.origin,
            tensor=key,
        )


def _from_checkpoint(
    draft: Draft, other: Contents, names: Mapping[str, str] | Path | None, torch: Naming | None, partial: bool
) -> None:
    """`torch` is given for a state dict."""
    if isinstance(names, (str, os.PathLike)):
        draft.files.append(file_at(names))
        names = read_name_map(names, name_checker(other))
    draft.files += other.files
    target, state = draft.old, None
    if torch is not None:
        from tfckpt._edit.torch_weights.from_torch import FromTorch

        state = FromTorch(target, other, names or {}, torch, partial)
    offers, idle = (state.offers, state.idle) if state else (_offers(target, other, names or {}), set())
    taken, notes = {}, list(state.notes if state else [])
    for key, data in target.data.items():
        offer = offers.get(key)
        cause = offer.misfit or misfit(data, offer.values) if offer else "has no counterpart"
        if offer and not cause:
            taken[key] = offer
        elif offer and names:
            raise EditError(f"{cause} ({offer.names[0]!r})", file=target.origin, tensor=key)
        elif key != OBJECT_GRAPH_KEY:
            notes.append((key, f"kept: {cause}"))
    if not taken:
        advice = f"pass {_TORCH}" if not state and is_state_dict(other, target) else "`tfckpt match` can propose a map"
        advice += ". For exported code, pass the export's --input and --output" if state and target.source else ""
        raise EditError(f"has no tensor that fits {target.origin} by name and shape; {advice}", file=other.origin)

    def has_its_shape(key: str, name: str) -> bool:
        return target.data[key].shape == other.data[name].shape

    if not partial:
        _refuse_unfilled(target, other, taken, idle, state.by_scope.fits if state else has_its_shape)
    _put(draft, {key: (offer.values, offer.origin) for key, offer in taken.items()})
    used = {OBJECT_GRAPH_KEY, *idle, *(name for offer in offers.values() for name in offer.names)}
    for name, detail in [*notes, *((key, "not used: it has no counterpart") for key in other.data if key not in used)]:
        draft.note(name, detail)


def assign(
    source: Source,
    values: Mapping[str, Any] | Source,
    *,
    names: Mapping[str, str] | Path | None = None,
    no_graph: bool = False,
    layout: Literal["torch"] | None = None,
    partial: bool = False,
    by_scope: bool | None = None,
    inputs: str | Iterable[str] | None = None,
    outputs: str | Iterable[str] | None = None,
    signature: str | None = None,
    inference: bool = True,
) -> Checkpoint:
    """Replace values, keeping each tensor's shape and dtype.

    `values` maps names to arrays, or to .npy files as `pathlib.Path`s, all of which must fit. Or it is
    another checkpoint: what fits by name and shape is taken, and the rest is noted in `changes`. `names`
    (a mapping or a file) then pairs that checkpoint's names with this one's. With `layout="torch"`, that
    checkpoint or mapping is a PyTorch state dict, whose kernels are turned to this model's axes. It may be that of
    the code from `export`; give the `inputs`, `outputs`, `signature` and `inference` that you gave there. `by_scope`
    says whether its names go by scope or are that code's, for the rare state dict that does not show it.

    It is refused to leave a weight unfilled while the other checkpoint has an unused weight of its shape,
    unless `partial`.
    """
    if layout not in (None, "torch"):
        raise UsageError(f"the layout must be 'torch' or None, not {layout!r}")
    naming = naming_of(by_scope, inputs, outputs, signature, inference)
    if naming.by_scope is not None and not layout:
        raise UsageError(f"--by-scope, --by-code, {EXPORT_OPTIONS} go with {_TORCH}")
    draft, torch = Draft(source, no_graph), naming if layout else None
    if isinstance(values, (Checkpoint, str, os.PathLike)):
        _from_checkpoint(draft, contents_of(values), names, torch, partial)
    elif layout:
        _from_checkpoint(draft, contents_of_mapping(values), names, torch, partial)
    elif names is not None:
        raise UsageError("a map of names goes with another checkpoint (--from), not with arrays")
    else:
        _from_arrays(draft, values)
    return draft.finish()
