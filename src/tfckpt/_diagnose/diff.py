"""`diff`: how the tensors of two checkpoints differ, whatever their formats."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from tfckpt._diagnose.gaps import Gap, gap_between
from tfckpt._diagnose.result import Result
from tfckpt._formats.read import Source, contents_of
from tfckpt._graph.record import Record
from tfckpt._lazy import Array
from tfckpt._tensors.batches import batches, each, in_turn
from tfckpt._tensors.data import Data
from tfckpt._tensors.regions import Region, Shape
from tfckpt.errors import UsageError


@dataclass(frozen=True)
class Reshaped(Record):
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
    reshaped: tuple[Reshaped, ...]
    retyped: tuple[Retyped, ...]
    changed: tuple[Changed, ...]
    #: How many tensors are in none of those lists.
    same: int


class _Pairs(Data):
    """Tensors of `a` that lie side by side, and their namesakes in `b`, as one piece of work for `each`."""

    def __init__(self, ours: list[Data], theirs: list[Data]) -> None:
        self.ours, self.theirs = ours, theirs
        self.dtype, self.shape = ours[0].dtype, ours[0].shape

    def read(self, region: Region) -> Array:
        return self.ours[0].read(region)

    def check(self, region: Region | None = None) -> None:
        for data in chain(self.ours, self.theirs):
            data.check()

    @property
    def nbytes(self) -> int:
        return sum(data.nbytes for data in chain(self.ours, self.theirs))

    @property
    def position(self) -> tuple[str, int]:
        return self.ours[0].position


def _compare(rtol: float, atol: float, pairs: Data) -> list[Gap]:
    assert isinstance(pairs, _Pairs)
    return [gap_between(a, b, rtol, atol) for a, b in zip(in_turn(pairs.ours), in_turn(pairs.theirs), strict=True)]


def diff(
    a: Source,
    b: Source,
    *,
    rtol: float = 0.0,
    atol: float = 0.0,
    scheduler: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Difference:
    """Compare two checkpoints of any formats, a piece at a time.

    Two finite elements differ where `|a - b| > atol + rtol * max(|a|, |b|)`. NaN equals NaN, and an
    infinity equals itself; against anything else they always differ. A changed dtype is listed, and
    counts against `ok` unless a tolerance is given. Damage is raised.
    """
    if not (0 <= rtol < math.inf and 0 <= atol < math.inf):
        raise UsageError("rtol and atol must be finite and not negative")
    ours, theirs = (contents_of(source, storage_options, graph=False).data for source in (a, b))
    common = [(key, ours[key], theirs[key]) for key in ours if key in theirs]
    reshaped = tuple(Reshaped(key, x.shape, y.shape) for key, x, y in common if x.shape != y.shape)
    retyped = tuple(Retyped(key, x.dtype.name, y.dtype.name) for key, x, y in common if x.dtype != y.dtype)
    keys = sorted((key for key, x, y in common if x.shape == y.shape), key=lambda key: ours[key].position)
    others = (theirs[key] for key in keys)
    work = [_Pairs(run, [next(others) for _ in run]) for run in batches(ours[key] for key in keys)]
    found = chain.from_iterable(each(partial(_compare, rtol, atol), work, "Comparing", scheduler))
    gaps = {key: gap for key, gap in zip(keys, found, strict=True) if gap.differing}
    changed = tuple(
        Changed(key, gap.differing, ours[key].size, gap.max_abs, gap.max_rel, gap.nonfinite)
        for key in ours
        if (gap := gaps.get(key))
    )
    added, removed = tuple(k for k in theirs if k not in ours), tuple(k for k in ours if k not in theirs)
    ok = not (added or removed or reshaped or changed or (retyped and not rtol and not atol))
    same = len(set(keys).difference(gaps, (item.name for item in retyped)))
    return Difference(ok, added, removed, reshaped, retyped, changed, same)
