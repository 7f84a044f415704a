"""Where a variable's values are in the checkpoint."""

from __future__ import annotations

from typing import NamedTuple

from tfckpt._storage.tensors.partitioned import Extents
from tfckpt._storage.tensors.regions import Shape
from tfckpt.errors import CorruptError


class Slice(NamedTuple):
    """The piece of a partitioned variable that one node holds."""

    full_shape: Shape
    extents: Extents

    def __str__(self) -> str:
        pieces = ":".join("-" if length < 0 else f"{start},{length}" for start, length in self.extents)
        return f"{' '.join(map(str, self.full_shape))} {pieces}"


class StoredAt(NamedTuple):
    """The checkpoint may lack the key: a variable that no saver writes has the key that a default saver would use."""

    key: str
    slice: Slice | None = None


def parse_slice(spec: str, file: object = None, key: str | None = None) -> Slice | None:
    """Parse `4 6 0,4:3,3`: the full shape, then start,length or `-` per axis."""
    if not spec.strip():
        return None
    try:
        *dims, pieces = spec.split()
        pairs = [(0, -1) if piece == "-" else map(int, piece.split(",")) for piece in pieces.split(":")]
        extents = tuple((start, length) for start, length in pairs)
        if len(extents) == len(dims):
            return Slice(tuple(map(int, dims)), extents)
    except ValueError:
        pass
    raise CorruptError(f"is saved with the malformed slice {spec!r}", file=file, tensor=key)
