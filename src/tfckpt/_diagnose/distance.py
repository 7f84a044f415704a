"""How far apart two equally shaped tensors are."""

from __future__ import annotations

import math
import sys
from typing import NamedTuple

from tfckpt._lazy import Array, np
from tfckpt._storage.tensors.data import Data, aligned_chunks
from tfckpt._storage.tensors.stored import Stored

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
