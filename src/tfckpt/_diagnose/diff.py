"""`diff`: how the tensors of two checkpoints differ, whatever their formats."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from tfckpt._analysis.record import Record, Result
from tfckpt._diagnose.distance import Gap, gap_between
from tfckpt._edit.weight_names import STATISTICS
from tfckpt._model.checkpoint import Checkpoint, Contents
from tfckpt._model.files.locate import locate, without_contradicting_graph
from tfckpt._model.files.read import Source, contents_of, read_found
from tfckpt._model.files.steps import SavedStep, steps_of
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX
from tfckpt._storage.io.files import file_at
from tfckpt._storage.tensors.batches import batches, each, in_turn
from tfckpt._storage.tensors.data import Data, WithoutValues
from tfckpt._storage.tensors.regions import Shape
from tfckpt.errors import UsageError


@dataclass(frozen=True)
class ShapeChange(Record):
    name: str
    a: Shape
    b: Shape


@dataclass(frozen=True)
class Retyped(Record):
    name: str
    a: str
    b: str


@dataclass(frozen=True)
class Changed(Record):
    name: str
    #: How many of its `size` elements differ by more than the tolerance.
    count: int
    size: int
    #: The largest |a - b| and |a - b| / max(|a|, |b|) where both are finite; None for strings and variants.
    max_abs: float | None
    max_rel: float | None
    #: Of `count`, those where NaN or an infinity meets anything else.
    nonfinite: int


@dataclass(frozen=True)
class Difference(Result):
    #: Only in `b`, and only in `a`.
    added: tuple[str, ...]
    removed: tuple[str, ...]
    reshaped: tuple[ShapeChange, ...]
    retyped: tuple[Retyped, ...]
    changed: tuple[Changed, ...]
    #: How many tensors are in none of those lists.
    same: int


@dataclass(frozen=True)
class LayerMovement(Record):
    #: The scope of its weights, or a weight's own name where it has no scope.
    name: str
    #: The keys of its weights, without batch-norm statistics, and those of them that never changed.
    tensors: tuple[str, ...]
    unmoved: tuple[str, ...]
    #: The L2 norm of the change, and that as a part of the larger of the norms before and after.
    distance: float
    relative: float
    #: How many values became NaN or infinite, or ceased to be. They are left out of the norms.
    nonfinite: int


@dataclass(frozen=True)
class LayerDifference(Difference):
    #: The layers that moved, the furthest first, and the names of those that never did.
    moved: tuple[LayerMovement, ...]
    unmoved: tuple[str, ...]
    #: The checkpoints that were compared, oldest first.
    paths: tuple[str | None, ...]


class _Pairs(WithoutValues):
    """Tensors of `a` that lie side by side, and their namesakes in `b`, as one piece of work for `each`."""

    def __init__(self, ours: list[Data], theirs: list[Data]) -> None:
        super().__init__(ours[0].dtype, ours[0].shape)
        self.ours, self.theirs = ours, theirs

    @property
    def nbytes(self) -> int:
        return sum(data.nbytes for data in chain(self.ours, self.theirs))

    @property
    def position(self) -> tuple[str, int]:
        return self.ours[0].position


@dataclass(frozen=True)
class _Comparison:
    rtol: float
    atol: float
    norms: bool
    scheduler: str | None

    def _compare(self, pairs: Data) -> list[Gap]:
        assert isinstance(pairs, _Pairs)
        both = zip(in_turn(pairs.ours), in_turn(pairs.theirs), strict=True)
        return [gap_between(a, b, self.rtol, self.atol, self.norms) for a, b in both]

    def gaps(self, ours: Mapping[str, Data], theirs: Mapping[str, Data]) -> dict[str, Gap]:
        """For each key that has the same shape in both."""
        alike = (key for key in ours if key in theirs and ours[key].shape == theirs[key].shape)
        keys = sorted(alike, key=lambda key: ours[key].position)
        others = (theirs[key] for key in keys)
        work = [_Pairs(run, [next(others) for _ in run]) for run in batches(ours[key] for key in keys)]
        found = each(self._compare, work, "Comparing", self.scheduler)
        return dict(zip(keys, chain.from_iterable(found), strict=True))


def _difference(
    ours: Mapping[str, Data], theirs: Mapping[str, Data], gaps: Mapping[str, Gap], exact: bool
) -> Difference:
    common = [(key, ours[key], theirs[key]) for key in ours if key in theirs]
    reshaped = tuple(ShapeChange(key, x.shape, y.shape) for key, x, y in common if x.shape != y.shape)
    retyped = tuple(Retyped(key, x.dtype.name, y.dtype.name) for key, x, y in common if x.dtype != y.dtype)
    changed = tuple(
        Changed(key, gap.differing, ours[key].size, gap.max_abs, gap.max_rel, gap.nonfinite)
        for key in ours
        if (gap := gaps.get(key)) and gap.differing
    )
    added, removed = tuple(k for k in theirs if k not in ours), tuple(k for k in ours if k not in theirs)
    ok = not (added or removed or reshaped or changed or (retyped and exact))
    same = len(gaps.keys() - {item.name for item in changed} - {item.name for item in retyped})
    return Difference(ok, added, removed, reshaped, retyped, changed, same)


def _weights_by_layer(contents: Contents, keys: Iterable[str]) -> dict[str, list[str]]:
    """The learned weights among the keys, by scope."""
    learned = {}
    for key in keys:
        binding = contents.binding(key)
        if binding.role == "weight" and contents.data[key].dtype.kind in ("float", "complex"):
            learned[key] = binding.variable or ""
    # TF2 variables often share a name such as `kernel`. The object path then tells the layers apart.
    named = len(set(learned.values())) == len(learned)
    layers: dict[str, list[str]] = {}
    for key, variable in learned.items():
        name = variable if named and "/" in variable else key.removesuffix(VALUE_SUFFIX)
        if not (variable or name).endswith(STATISTICS):
            layers.setdefault(name.rpartition("/")[0] or name, []).append(key)
    return layers


def _movement(name: str, keys: Sequence[str], gaps: Mapping[str, Gap], moved: set[str]) -> LayerMovement:
    before, after, distance = (math.hypot(*norms) for norms in zip(*(gaps[key].norms for key in keys), strict=True))
    relative = distance / max(before, after) if distance else 0.0
    unmoved = tuple(key for key in keys if key not in moved)
    return LayerMovement(name, tuple(keys), unmoved, distance, relative, sum(gaps[key].nonfinite for key in keys))


def _movements(
    first: Contents, between: Sequence[SavedStep], last: Contents, gaps: Mapping[str, Gap], comparison: _Comparison
) -> list[LayerMovement]:
    """Those with NaN or Inf first, and then by how far they moved."""
    layers = _weights_by_layer(last, [key for key in last.data if key in gaps])
    still = {key: first.data[key] for keys in layers.values() for key in keys if not gaps[key].differing}
    moved = gaps.keys() - still.keys()
    # A weight may have come back to where it started, as when training restores its best step.
    for step in between:
        if still:
            found = comparison.gaps(still, step.tensors().data)
            moved.update(key for key, gap in found.items() if gap.differing)
            still = {key: data for key, data in still.items() if key not in moved}
    movements = [_movement(name, keys, gaps, moved) for name, keys in layers.items()]
    return sorted(movements, key=lambda layer: (not layer.nonfinite, -layer.relative))


def _run_at(source: Source, storage_options: Mapping[str, Any] | None) -> list[SavedStep]:
    if isinstance(source, Checkpoint):
        raise UsageError("give two checkpoints, or the path of a training run")
    steps = steps_of(place := file_at(source, storage_options))
    if len(steps) < 2:
        raise UsageError("has only one step; name a second checkpoint to compare it with", file=place)
    return steps


def diff(
    a: Source,
    b: Source | None = None,
    *,
    rtol: float = 0.0,
    atol: float = 0.0,
    scheduler: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    layers: bool = False,
) -> Difference:
    """Compare two checkpoints of any formats, a piece at a time.

    Two finite elements differ where `|a - b| > atol + rtol * max(|a|, |b|)`. NaN equals NaN, and an
    infinity equals itself; against anything else they always differ. A changed dtype is listed, and
    counts against `ok` unless a tolerance is given. Damage is raised.

    `layers` also ranks the layers by how far their weights moved. Without `b`, `a` is a training run: its first
    step is compared with its last, and the layers are ranked. A layer is `unmoved` only if no step changed it.
    The result then also has `moved`, `unmoved` and `paths`.
    """
    if not (0 <= rtol < math.inf and 0 <= atol < math.inf):
        raise UsageError("rtol and atol must be finite and not negative")
    between: list[SavedStep] = []
    if b is None:
        oldest, *between, newest = _run_at(a, storage_options)
        first, last, layers = oldest.tensors(), without_contradicting_graph(read_found(locate(newest.place))), True
    else:
        first, last = contents_of(a, storage_options, graph=False), contents_of(b, storage_options, graph=layers)
    comparison = _Comparison(rtol, atol, layers, scheduler)
    gaps = comparison.gaps(first.data, last.data)
    result = _difference(first.data, last.data, gaps, exact=not rtol and not atol)
    if not layers:
        return result
    movements = _movements(first, between, last, gaps, comparison)
    moved = tuple(layer for layer in movements if layer.unmoved != layer.tensors)
    unmoved = tuple(layer.name for layer in movements if layer.unmoved == layer.tensors)
    places = [first.origin, *(step.place for step in between), last.origin]
    paths = tuple(place.path if place else None for place in places)
    result = replace(result, ok=result.ok and not moved)
    return LayerDifference(**vars(result), moved=moved, unmoved=unmoved, paths=paths)
