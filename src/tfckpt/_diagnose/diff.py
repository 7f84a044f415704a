"""`diff`: how the tensors of two checkpoints differ, whatever their formats."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

from tfckpt._analysis.record import Record, Result
from tfckpt._analysis.weight_names import STATISTICS
from tfckpt._lazy import Array, np
from tfckpt._model.checkpoint import Checkpoint, Contents
from tfckpt._model.files.locate import locate, without_contradicting_graph
from tfckpt._model.files.read import Path, Source, contents_of, read_found
from tfckpt._model.files.steps import SavedStep, steps_of
from tfckpt._open import with_graph
from tfckpt._readers.keras.source import KerasSource
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX
from tfckpt._storage.io.files import file_at
from tfckpt._storage.tensors.batches import batches, each, in_turn
from tfckpt._storage.tensors.data import Data, WithoutValues, aligned_chunks, by_key
from tfckpt._storage.tensors.regions import Shape
from tfckpt._storage.tensors.stored import Stored
from tfckpt._storage.tensors.tensor import Binding
from tfckpt.errors import UsageError

_STEP = 1 << 15  # elements: the widened copies stay in the processor's cache
_LARGEST_NORM = 1e300  # JSON has no infinity, and the norms of a layer's tensors must still add up


class Gap(NamedTuple):
    differing: int = 0
    nonfinite: int = 0
    max_abs: float | None = 0.0
    max_rel: float | None = 0.0
    #: The L2 norms of a, of b and of their difference, where both are finite. Zeros unless they were asked for.
    norms: tuple[float, ...] = (0.0, 0.0, 0.0)

    def plus(self, other: Gap) -> Gap:
        return Gap(
            self.differing + other.differing,
            self.nonfinite + other.nonfinite,
            max(self.max_abs or 0.0, other.max_abs or 0.0),
            max(self.max_rel or 0.0, other.max_rel or 0.0),
            tuple(min(math.hypot(*pair), _LARGEST_NORM) for pair in zip(self.norms, other.norms, strict=True)),
        )


def _distance(a: Array, b: Array, wide_a: Array, wide_b: Array) -> Array:
    """|a - b|. A float64 would round away a small difference between large integers."""
    long_integers = [x.dtype.kind in "iu" and x.itemsize == 8 for x in (a, b)]
    if not any(long_integers) or wide_a.dtype.kind == "c":
        distance: Array = np.abs(wide_a - wide_b)
        return distance
    if a.dtype == b.dtype:
        distance = np.maximum(a, b).view(np.uint64) - np.minimum(a, b).view(np.uint64)
        return distance.astype(np.float64)
    # Each integer is its float64 plus a small remainder, and both parts are exact.
    (high_a, low_a), (high_b, low_b) = (
        ((x >> 11 << 11).astype(np.float64), (x & 2047).astype(np.float64)) if long else (wide, 0.0)
        for x, wide, long in zip((a, b), (wide_a, wide_b), long_integers, strict=True)
    )
    return np.abs(np.asarray((high_a - high_b) + (low_a - low_b)))


def _numbers(a: Array, b: Array, rtol: float, atol: float, norms: bool) -> Gap:
    wide = np.complex128 if "c" in (a.dtype.kind, b.dtype.kind) else np.float64
    x, y = a.astype(wide), b.astype(wide)
    distance, scale = _distance(a, b, x, y), np.maximum(np.abs(x), np.abs(y))
    nonfinite = 0
    if not np.isfinite(scale.max()):
        finite = np.isfinite(x) & np.isfinite(y)
        nonfinite = int(np.count_nonzero(~(finite | (x == y) | (np.isnan(x) & np.isnan(y)))))
        distance, scale, x, y = distance[finite], scale[finite], x[finite], y[finite]
    differing = int(np.count_nonzero(distance > (atol + rtol * scale if rtol else atol)))
    relative = np.fmax.reduce(distance / scale, initial=0.0)  # fmax skips the NaN of 0 / 0
    # The distance between two huge numbers can overflow.
    largest = min(float(distance.max(initial=0.0)), sys.float_info.max)
    gap = Gap(differing + nonfinite, nonfinite, largest, min(float(relative), 2.0))
    return gap._replace(norms=tuple(float(np.linalg.norm(values)) for values in (x, y, distance))) if norms else gap


def _unlike(a: Data, b: Data) -> int:
    """How many elements differ, where at least one tensor holds no numbers."""
    if a.dtype.kind == b.dtype.kind == "string":
        return sum(int(np.count_nonzero(x != y)) for x, y in aligned_chunks([a, b]))
    a.check()
    b.check()
    # Variants have no values to compare, but their bytes have a checksum.
    same = isinstance(a, Stored) and isinstance(b, Stored) and (a.dtype, a.length, a.crc) == (b.dtype, b.length, b.crc)
    return 0 if same else a.size


def gap_between(a: Data, b: Data, rtol: float, atol: float, norms: bool = False) -> Gap:
    if not a.dtype.itemsize or not b.dtype.itemsize:
        return Gap(_unlike(a, b), 0, None, None)
    gap = Gap()
    for x, y in aligned_chunks([a, b]):
        if not norms and x.dtype == y.dtype and np.array_equal(x.view(np.uint8), y.view(np.uint8)):
            continue
        with np.errstate(all="ignore"):
            for at in range(0, len(x), _STEP):
                gap = gap.plus(_numbers(x[at : at + _STEP], y[at : at + _STEP], rtol, atol, norms))
    return gap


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


def _by_graph(source: Source, graph: Path, storage_options: Mapping[str, Any] | None) -> Contents:
    """Tensors that are joined with a Keras config keep their own keys, which two kinds of file do not share."""
    contents = with_graph(contents_of(source, storage_options, graph=False), graph, storage_options)
    if (config := contents.source_as(KerasSource)) is None:
        return contents
    names = config.read(contents.data).weight_names()
    data = by_key({name: contents.data[key] for key, name in names.items()})
    return replace(contents, data=data, source=None, known=dict.fromkeys(data, Binding("weight")))


def diff(
    a: Source,
    b: Source | None = None,
    *,
    rtol: float = 0.0,
    atol: float = 0.0,
    scheduler: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    layers: bool = False,
    graph: Path | None = None,
) -> Difference:
    """Compare two checkpoints of any formats, a piece at a time.

    Two finite elements differ where `|a - b| > atol + rtol * max(|a|, |b|)`. NaN equals NaN, and an
    infinity equals itself; against anything else they always differ. A changed dtype is listed, and
    counts against `ok` unless a tolerance is given. Damage is raised.

    `layers` also ranks the layers by how far their weights moved. Without `b`, `a` is a training run: its first
    step is compared with its last, and the layers are ranked. A layer is `unmoved` only if no step changed it.
    The result then also has `moved`, `unmoved` and `paths`.

    With `graph`, both are joined with it as by `open`, and their weights are compared under the graph's names.
    """
    if not (0 <= rtol < math.inf and 0 <= atol < math.inf):
        raise UsageError("rtol and atol must be finite and not negative")
    between: list[SavedStep] = []
    if b is None and graph is not None:
        raise UsageError("--graph needs two checkpoints to compare; name the first step and the last")
    if b is None:
        oldest, *between, newest = _run_at(a, storage_options)
        first, last, layers = oldest.tensors(), without_contradicting_graph(read_found(locate(newest.place))), True
    elif graph is not None:
        first, last = (_by_graph(source, graph, storage_options) for source in (a, b))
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
