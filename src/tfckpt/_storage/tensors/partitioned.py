"""A tensor that is stored as several boxes, which need not form a grid. Both TensorFlow formats key a box thus:

key     00, the name (00 as 00 ff, ff as ff 00), 00 01, the rank, then start and length per axis
rank    a byte count, then that many big-endian bytes
number  the fewest n big-endian bytes that hold it in 7n bits, with the top n bits inverted
"""

from __future__ import annotations

import itertools
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple, TypeAlias

from tfckpt._lazy import Array, np
from tfckpt._storage.protobuf import Message
from tfckpt._storage.tensors.data import Cropped, Data, Forwarded
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._storage.tensors.regions import Region, Shape, overlap, relative, shape_of, slices, whole
from tfckpt.errors import CorruptError

#: (start, length) per axis, as saved. A length of -1 is the whole axis, and has a key of its own.
Extents: TypeAlias = tuple[tuple[int, int], ...]

_CUT_AXES = 12  # the coverage test takes 2^n steps for a piece that is cut short along n axes
_ESCAPED = re.compile(rb"[\x00\xff]")


class Part(NamedTuple):
    extents: Extents
    data: Data


def region_of(extents: Extents, shape: Shape) -> Region:
    pairs = zip(extents, shape, strict=True)
    return tuple((0, size) if length < 0 else (start, start + length) for (start, length), size in pairs)


def _number(value: int) -> bytes:
    size = ((~value if value < 0 else value).bit_length() + 7) // 7
    return ((value % (1 << 8 * size)) ^ (((1 << size) - 1) << 7 * size)).to_bytes(size, "big")


def slice_key(name: bytes, extents: Extents) -> bytes:
    escaped = _ESCAPED.sub(lambda found: b"\x00\xff" if found[0] == b"\x00" else b"\xff\x00", name)
    rank = bytes([1, len(extents)]) if extents else b"\x00"
    numbers = b"".join(_number(start) + _number(length) for start, length in extents)
    return b"\x00" + escaped + b"\x00\x01" + rank + numbers


def read_extents(proto: Message, shape: Shape, file: object, tensor: str) -> Extents:
    extents = tuple((e.start, e.length) if e.HasField("length") else (0, -1) for e in proto.extent)
    inside = len(extents) == len(shape) and all(
        (start, length) == (0, -1) or (start >= 0 and 0 <= length <= size - start)
        for (start, length), size in zip(extents, shape, strict=True)
    )
    if not inside:
        raise CorruptError(f"has a piece outside its shape {list(shape)}", file=file, tensor=tensor)
    return extents


def write_extents(proto: Message, extents: Extents) -> None:
    for start, length in extents:
        proto.extent.add(**({} if length < 0 else {"start": start, "length": length}))


class _BoxFinder:
    """Finds the few boxes near a region among thousands, by their order along the axis that is cut most."""

    def __init__(self, boxes: list[Region]) -> None:
        cuts = [len(set(spans)) for spans in zip(*boxes, strict=True)]
        self._axis = cuts.index(max(cuts)) if cuts else None
        spans = [(0, 0) if self._axis is None else box[self._axis] for box in boxes]
        self._order = sorted(range(len(boxes)), key=spans.__getitem__)
        self._starts = [spans[number][0] for number in self._order]
        #: How far any of the boxes up to this one reaches.
        self._reaches = list(itertools.accumulate((spans[number][1] for number in self._order), max))

    def near(self, region: Region) -> list[int]:
        if self._axis is None:
            return self._order
        start, stop = region[self._axis]
        return self._order[bisect_right(self._reaches, start) : bisect_left(self._starts, stop)]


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

    @cached_property
    def _finder(self) -> _BoxFinder:
        return _BoxFinder(self.regions)

    def _touched(self, region: Region) -> list[tuple[Part, Region, Region]]:
        """Each part that overlaps the region, with its box and the overlap."""
        near = ((self.parts[number], self.regions[number]) for number in self._finder.near(region))
        return [(part, box, common) for part, box in near if (common := overlap(region, box)) is not None]

    def check_size(self) -> None:
        self._require_complete()
        for part in self.parts:
            part.data.check_size()

    def check(self, region: Region | None = None) -> None:
        self._require_complete()
        for part in self.parts if region is None else (part for part, _, _ in self._touched(region)):
            part.data.check()

    def load(self) -> Array:
        self.check_size()
        out = np.empty(self.shape, self.dtype.numpy)
        for part, box in zip(self.parts, self.regions, strict=True):
            out[slices(box)] = part.data.load()
        return out

    def read(self, region: Region) -> Array:
        self._require_complete()
        touched = self._touched(region)
        for part, _, _ in touched:
            part.data.check_size()
        out = np.empty(shape_of(region), self.dtype.numpy)
        for part, box, common in touched:
            out[slices(relative(common, region))] = part.data.read(relative(common, box))
        return out

    @property
    def nbytes(self) -> int:
        return super().nbytes or sum(part.data.nbytes for part in self.parts)

    @cached_property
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


class _CheckedOnce(Forwarded):
    """A checksum may cover all the pieces that are cut from this, so it is verified for the first of them alone."""

    _is_checked = False

    def check(self, region: Region | None = None) -> None:
        if not self._is_checked:
            self.source.check()
            self._is_checked = True


def partition(name: str, data: Data, layout: Iterable[Extents]) -> Data:
    """The same values, cut into these pieces."""
    source = _CheckedOnce(data)
    parts = [Part(extents, Cropped(source, region_of(extents, data.shape))) for extents in layout]
    return assemble(name, data.dtype, data.shape, parts)
