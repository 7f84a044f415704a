"""Where the entries of an axis go when it is resized."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tfckpt._lazy import Array, np

NEW = -1


@dataclass(frozen=True, eq=False)
class AxisLayout:
    """`index[i]` is the old position of new entry i, or NEW. Without it, the leading entries stay."""

    old: int
    new: int
    index: Array | None = None
    #: Whether the user listed the positions, so that they stand even if they are the leading ones.
    listed: bool = False

    @staticmethod
    def of(old: int, index: Array, listed: bool = False) -> AxisLayout:
        leading = np.array_equal(AxisLayout(old, len(index)).sources(), index)
        return AxisLayout(old, len(index), None if leading else index, listed)

    @property
    def changed(self) -> bool:
        return self.old != self.new or self.index is not None

    def sources(self, start: int = 0, stop: int | None = None) -> Array:
        if self.index is not None:
            return self.index[start:stop]
        positions = np.arange(start, self.new if stop is None else stop)
        return np.where(positions < self.old, positions, NEW)

    @cached_property
    def grows(self) -> bool:
        """Whether any entry is new."""
        return self.new > self.old if self.index is None else bool((self.index == NEW).any())

    @cached_property
    def loses(self) -> bool:
        """Whether any old entry is left out, or is there twice."""
        if self.index is None:
            return self.new < self.old
        kept = self.index[self.index != NEW]
        return not len(np.unique(kept)) == len(kept) == self.old

    def same_as(self, other: AxisLayout) -> bool:
        if self.index is None or other.index is None:
            return self.index is other.index and self.new == other.new
        return np.array_equal(self.index, other.index)


def joined(parts: Sequence[AxisLayout]) -> AxisLayout:
    """The axis that the parts make end to end."""
    offsets = [0, *itertools.accumulate(part.old for part in parts)]
    pieces = [(part.sources(), offset) for part, offset in zip(parts, offsets, strict=False)]
    return AxisLayout.of(offsets[-1], np.concatenate([np.where(at == NEW, NEW, at + offset) for at, offset in pieces]))


def flattened(parts: Sequence[AxisLayout]) -> AxisLayout:
    """The axis that the parts make when they are reshaped into one, outermost first."""
    index, old = np.zeros(1, np.int64), 1
    for part in parts:
        outer, inner = index[:, None], part.sources()[None, :]
        index, old = np.where((outer == NEW) | (inner == NEW), NEW, outer * part.old + inner).ravel(), old * part.old
    return AxisLayout.of(old, index)


def balanced(total: int, count: int) -> list[int]:
    """The sizes of a variable's partitions, as TensorFlow chooses them."""
    return [total // count + (number < total % count) for number in range(count)]


def dealt(ids: AxisLayout, count: int) -> AxisLayout:
    """The rows of an embedding whose ids are dealt out to `count` partitions in turn (the "mod" strategy)."""
    starts = np.cumsum([0, *balanced(ids.old, count)])
    old_ids = np.concatenate([ids.sources()[number::count] for number in range(count)])
    return AxisLayout.of(ids.old, np.where(old_ids == NEW, NEW, starts[old_ids % count] + old_ids // count))
