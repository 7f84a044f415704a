"""A tensor that is stored as several boxes, which need not form a grid."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple, TypeAlias

from tfckpt._lazy import Array, np
from tfckpt._tensors.data import Cropped, Data
from tfckpt._tensors.dtypes import DType
from tfckpt._tensors.regions import Region, Shape, overlap, relative, shape_of, slices, whole
from tfckpt.errors import CorruptError

#: (start, length) per axis, as saved. A length of -1 is the whole axis, and has a key of its own.
Extents: TypeAlias = tuple[tuple[int, int], ...]

_CUT_AXES = 12  # the coverage test takes 2^n steps for a piece that is cut short along n axes


class Part(NamedTuple):
    extents: Extents
    data: Data


def region_of(extents: Extents, shape: Shape) -> Region:
    pairs = zip(extents, shape, strict=True)
    return tuple((0, size) if length < 0 else (start, start + length) for (start, length), size in pairs)


class Partitioned(Data):
    def __init__(self, name: str, dtype: DType, shape: Shape, parts: Iterable[Part], file: object = None) -> None:
        self.name, self.dtype, self.shape, self.file = name, dtype, shape, file
        self.parts = tuple(parts)
        self.regions = [region_of(part.extents, shape) for part in self.parts]

    @cached_property
    def complete(self) -> bool:
        """Whether the parts cover every element exactly once.

        A box is the signed sum of the orthants at its corners, so in an exact cover all corners cancel
        but the origin.
        """
        corners: Counter[tuple[int, ...]] = Counter()
        for region in self.regions:
            if 0 in shape_of(region):
                continue
            edges = [(a, b) if b < size else (a,) for (a, b), size in zip(region, self.shape, strict=True)]
            if sum(len(edge) - 1 for edge in edges) > _CUT_AXES:
                return False
            for corner in itertools.product(*edges):
                corners[corner] += (-1) ** sum(at != edge[0] for at, edge in zip(corner, edges, strict=True))
        left = {corner: count for corner, count in corners.items() if count}
        return not self.size or left == {(0,) * len(self.shape): 1}

    def _require_complete(self) -> None:
        if not self.complete:
            raise CorruptError(
                f"is partitioned, and its {len(self.parts)} saved pieces do not cover {list(self.shape)} "
                "exactly once; the rest may be in another checkpoint",
                file=self.file,
                tensor=self.name,
            )

    def check_size(self) -> None:
        self._require_complete()
        for part in self.parts:
            part.data.check_size()

    def check(self, region: Region | None = None) -> None:
        self._require_complete()
        for part, box in zip(self.parts, self.regions, strict=True):
            if region is None or overlap(region, box) is not None:
                part.data.check()

    def load(self) -> Array:
        self.check_size()
        out = np.empty(self.shape, self.dtype.numpy)
        for part, box in zip(self.parts, self.regions, strict=True):
            out[slices(box)] = part.data.load()
        return out

    def read(self, region: Region) -> Array:
        self._require_complete()
        pairs = zip(self.parts, self.regions, strict=True)
        touched = [(part, box, common) for part, box in pairs if (common := overlap(region, box)) is not None]
        for part, _, _ in touched:
            part.data.check_size()
        out = np.empty(shape_of(region), self.dtype.numpy)
        for part, box, common in touched:
            out[slices(relative(common, region))] = part.data.read(relative(common, box))
        return out

    @property
    def nbytes(self) -> int:
        return super().nbytes or sum(part.data.nbytes for part in self.parts)

    @property
    def position(self) -> tuple[str, int]:
        return min((part.data.position for part in self.parts), default=super().position)

    def map(self, function: Callable[[Data], Data]) -> Partitioned:
        """Apply an elementwise edit to each piece."""
        parts = [Part(part.extents, function(part.data)) for part in self.parts]
        return Partitioned(self.name, parts[0].data.dtype if parts else self.dtype, self.shape, parts, self.file)


def pieces(data: Data) -> list[Data]:
    """A tensor's partitions, or else the tensor itself."""
    return [part.data for part in data.parts] if isinstance(data, Partitioned) else [data]


def assemble(name: str, dtype: DType, shape: Shape, parts: list[Part], file: object = None) -> Data:
    """One piece that covers everything is an ordinary tensor."""
    if len(parts) == 1 and region_of(parts[0].extents, shape) == whole(shape):
        return parts[0].data
    return Partitioned(name, dtype, shape, parts, file)


def partition(name: str, data: Data, layout: Iterable[Extents]) -> Data:
    """The same values, cut into these pieces."""
    parts = [Part(extents, Cropped(data, region_of(extents, data.shape))) for extents in layout]
    return assemble(name, data.dtype, data.shape, parts)
