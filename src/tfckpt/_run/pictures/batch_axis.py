"""Each picture's share of a result. Sizes do not tell: a batch of 32 may give 32 time steps, or 32 classes."""

from __future__ import annotations

import math
from typing import NamedTuple

from tfckpt._lazy import Array, np


class Place(NamedTuple):
    """The pictures lie along this axis, which a reshape has made of [outer, pictures, the rest]."""

    axis: int
    outer: int = 1

    def _unfolded(self, array: Array, count: int) -> Array:
        before, after = array.shape[: self.axis], array.shape[self.axis + 1 :]
        return array.reshape(*before, self.outer, count, array.shape[self.axis] // (self.outer * count), *after)

    def shares(self, array: Array, count: int) -> list[Array]:
        """What a batch of one would give for each picture."""
        shape = (*array.shape[: self.axis], array.shape[self.axis] // count, *array.shape[self.axis + 1 :])
        return [share.reshape(shape) for share in np.moveaxis(self._unfolded(array, count), self.axis + 1, 0)]

    def rolled(self, array: Array, count: int) -> Array:
        """What the batch would give with each picture moved on by one."""
        return np.roll(self._unfolded(array, count), 1, self.axis + 1).reshape(array.shape)


def agree(first: Array, second: Array) -> bool:
    """Whether they are equal, but for the rounding that differs with the place in a batch."""
    if first.shape != second.shape or first.dtype.kind not in "fc":
        return np.array_equal(first, second)
    largest = np.abs(first[np.isfinite(first)]).max(initial=0)
    return bool(np.allclose(first, second, rtol=1e-4, atol=1e-5 * largest, equal_nan=True))


def place_by_size(array: Array, count: int) -> Place | None:
    """The only axis that has the batch's size."""
    axes = [axis for axis, size in enumerate(array.shape) if size == count]
    return Place(axes[0]) if len(axes) == 1 else None


def place_by_one(alone: Array, together: Array, count: int) -> Place | None:
    """From the result of a batch, and that of its last picture alone."""
    for axis, size in enumerate(together.shape):
        if size == count and agree(Place(axis).shares(together, count)[-1], alone):
            return Place(axis)
    return None


def places_by_rolling(result: Array, rolled: Array, count: int) -> list[Place]:
    """From the result of a batch, and that of the same batch with each picture moved on by one."""
    places = []
    for axis, size in enumerate(result.shape):
        each = 0 if size % count else size // count
        divisors = {d for n in range(1, math.isqrt(each) + 1) if each % n == 0 for d in (n, each // n)}
        places += [Place(axis, outer) for outer in sorted(divisors)]
    return [place for place in places if agree(place.rolled(result, count), rolled)]
