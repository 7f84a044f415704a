"""Statistics of tensors, a chunk at a time.

Each chunk is centred on its own mean, in float64, and the chunks are combined as exact fractions. So a
small spread around a large mean does not cancel, and values near float64's limits do not overflow.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

from tfckpt import _names
from tfckpt._lazy import Array, np
from tfckpt._model.checkpoint import Checkpoint
from tfckpt._model.files.read import Source, opened
from tfckpt._storage.tensors.batches import each
from tfckpt._storage.tensors.data import Data, smaller_chunks
from tfckpt.errors import UsageError

_KEPT_BYTES = 8 << 20  # a histogram needs a second pass; up to this size it is made from memory
_PIECE = 1 << 16  # elements whose float64 copy stays in the processor's cache
_SAFE_EXPONENT = 400  # squares of such values, and their sums, fit float64
_EXACT_INTEGER = 1 << 53


@dataclass(frozen=True, slots=True)
class Stats:
    """What one tensor holds. Complex values count by their magnitude, booleans as 0 and 1."""

    #: The number of elements.
    size: int
    #: These four describe the finite values, and are None where there are none, as for strings.
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    #: The population standard deviation, as in NumPy.
    std: float | None = None
    zeros: int = 0
    nan: int = 0
    inf: int = 0
    #: Counts of the finite values in equal bins from `min` to `max`; empty unless bins were asked for.
    histogram: tuple[int, ...] = ()


class _Summary(NamedTuple):
    """Some finite values. Their mean is `shift + (centre + residue) * 2**exponent`."""

    size: int
    low: float
    high: float
    shift: int
    centre: float
    residue: float
    #: The squared distances from the mean, summed, in units of `4**exponent`.
    squares: float = 0.0
    exponent: int = 0


def real(values: Array, kind: str) -> Array:
    """The values in a dtype that NumPy computes with, without rounding."""
    if kind == "complex":
        magnitudes = np.minimum(np.abs(values.astype(np.complex128)), sys.float_info.max)
        return np.where(np.isnan(values), np.nan, np.where(np.isinf(values), np.inf, magnitudes))
    if kind == "float":
        return values if values.itemsize >= 4 else values.astype(np.float32)
    return values if values.dtype.kind in "iu" else values.astype(np.int8)


def _above(values: Array, low: float) -> Array:
    """How far integers lie above the lowest. The subtraction wraps, so it is exact for any range."""
    distances: Array = values.astype(np.uint64) - np.uint64(int(low) % (1 << 64))
    return distances.astype(np.float64)


def _exponent(low: float, high: float) -> int:
    """The power of two to divide by, where squares would overflow or vanish."""
    exponent = math.frexp(max(-low, high))[1]
    return exponent if abs(exponent) > _SAFE_EXPONENT else 0


def _part(values: Array, low: float, high: float) -> _Summary:
    if low == high:
        shift, centre = (low, 0.0) if isinstance(low, int) else (0, low)
        return _Summary(len(values), low, high, shift, centre, 0.0)
    shift = low if isinstance(low, int) and (low > _EXACT_INTEGER // 2 or high < -_EXACT_INTEGER // 2) else 0
    wide = _above(values, shift) if shift else values.astype(np.float64)
    if exponent := _exponent(low, high):
        np.ldexp(wide, -exponent, out=wide)
    centre = float(np.add.reduce(wide)) / len(wide)
    wide -= centre
    # What rounding left out of the mean. It matters only where the spread is tiny beside the mean.
    residue = float(np.add.reduce(wide)) / len(wide) if high - low < min(abs(low), abs(high)) else 0.0
    squares = float(np.add.reduce(np.square(wide, out=wide))) - residue * residue * len(wide)
    return _Summary(len(wide), low, high, shift, centre, residue, max(squares, 0.0), exponent)


class _Moments:
    """Running totals. Fractions are slow, so a tensor of one piece does without them."""

    def __init__(self) -> None:
        self.last: _Summary | None = None
        self.size, self.low, self.high = 0, math.inf, -math.inf
        self.total: Fraction | int = 0
        self.squares: Fraction | int = 0

    def add(self, part: _Summary) -> None:
        self._fold()
        self.last, self.size = part, self.size + part.size
        self.low, self.high = min(self.low, part.low), max(self.high, part.high)

    def _fold(self) -> None:
        if part := self.last:
            unit = Fraction(2) ** part.exponent
            mean = part.shift + (Fraction(part.centre) + Fraction(part.residue)) * unit
            self.total += mean * part.size
            self.squares += Fraction(part.squares) * unit * unit + mean * mean * part.size
            self.last = None

    def mean_and_std(self) -> tuple[float, float]:
        if (part := self.last) and part.size == self.size and not part.exponent and not part.shift:
            return part.centre + part.residue, math.sqrt(part.squares / part.size)
        self._fold()
        mean, exponent = Fraction(self.total, self.size), _exponent(self.low, self.high)
        variance = (Fraction(self.squares, self.size) - mean * mean) / Fraction(4) ** exponent
        std = min(math.sqrt(variance), math.ldexp(max(-self.low, self.high), -exponent))
        return min(max(float(mean), float(self.low)), float(self.high)), math.ldexp(std, exponent)


def _summary(chunks: Iterable[Array], kind: str, size: int) -> Stats:
    moments, zeros, nan, inf = _Moments(), 0, 0, 0
    for piece in smaller_chunks(chunks, _PIECE):
        values = real(piece, kind)
        low, high = np.minimum.reduce(values).item(), np.maximum.reduce(values).item()
        if not (math.isfinite(low) and math.isfinite(high)):
            nan += int(np.count_nonzero(np.isnan(values)))
            inf += int(np.count_nonzero(np.isinf(values)))
            values = values[np.isfinite(values)]
            if not len(values):
                continue
            low, high = values.min().item(), values.max().item()
        zeros += int(np.count_nonzero(values == 0)) if low <= 0 <= high else 0
        moments.add(_part(values, low, high))
    if not moments.size:
        return Stats(size, nan=nan, inf=inf)
    return Stats(size, moments.low, moments.high, *moments.mean_and_std(), zeros, nan, inf)


def _histogram(chunks: Iterable[Array], kind: str, found: Stats, bins: int) -> tuple[int, ...]:
    low, high = found.min, found.max
    if low is None or high is None:
        return ()
    if low == high:
        return (found.size - found.nan - found.inf,)
    whole, exponent = isinstance(low, int), _exponent(low, high)
    if whole:  # more bins than there are integers would leave gaps
        bins = min(bins, int(high - low) + 1)
    span = float(high - low) if whole else math.ldexp(high, -exponent) - math.ldexp(low, -exponent)
    counts = np.zeros(bins + 1, np.int64)
    for piece in smaller_chunks(chunks, _PIECE):
        values = real(piece, kind)
        values = values[np.isfinite(values)] if found.nan or found.inf else values
        wide = _above(values, low) if whole else values.astype(np.float64)
        if not whole:
            wide = np.ldexp(wide, -exponent) if exponent else wide
            wide -= math.ldexp(low, -exponent)
        wide *= bins
        wide /= span
        counts += np.bincount(wide.astype(np.intp), minlength=bins + 1)
    *first, last, highest = counts.tolist()
    return (*first, last + highest)


def measure(data: Data, bins: int = 0, watch: Callable[[Iterable[Array]], Iterable[Array]] = iter) -> Stats:
    """Checksummed statistics. The chunks pass once through `watch`."""
    kind = data.dtype.kind
    if kind in ("string", "opaque"):
        data.check()
        return Stats(data.size)
    kept = list(data.chunks()) if bins and data.nbytes <= _KEPT_BYTES else None
    with np.errstate(all="ignore"):
        found = _summary(watch(kept or data.chunks()), kind, data.size)
        return replace(found, histogram=_histogram(kept or data.chunks(), kind, found, bins)) if bins else found


def stats(
    source: Source | Mapping[str, Any],
    patterns: str | Iterable[str] = (),
    *,
    bins: int = 0,
    scheduler: str | None = None,
) -> dict[str, Stats]:
    """Statistics of each tensor that matches these names, scopes or globs; of all without a pattern.

    `source` may also be a mapping of arrays. `bins` adds a histogram with at most that many bins.
    `scheduler` is the address of a Dask cluster to do the work on.
    """
    if bins < 0:
        raise UsageError(f"bins must not be negative, and is {bins}")
    if isinstance(source, Mapping) and not isinstance(source, Checkpoint):
        from tfckpt._model.files.write import contents_of_mapping

        contents = contents_of_mapping(source)
    else:
        contents = opened(source)
    wanted = _names.listed(patterns)
    keys = contents.select(wanted) if wanted else list(contents.data)
    found = each(partial(measure, bins=bins), [contents.data[key] for key in keys], "Measuring", scheduler)
    return dict(zip(keys, found, strict=True))
