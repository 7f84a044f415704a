"""`Data`: the values behind a tensor. Stored, partitioned and edited tensors all implement it.

Instances are never changed once made, and they pickle: no open handle, no closure, no protobuf message.

A checksum covers a whole stored tensor, so `read` cannot vouch for a part of one. Whatever hands out or
writes all the values uses `load` or `chunks`, which do.
"""

from __future__ import annotations

import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfckpt import _names
from tfckpt._lazy import Array, np
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._storage.tensors.regions import Region, Shape, absolute, shape_of, slices, tiles, whole
from tfckpt.errors import UnsupportedError

CHUNK_BYTES = 1 << 20


class Data(ABC):
    __slots__ = ()
    dtype: DType
    shape: Shape

    @abstractmethod
    def read(self, region: Region) -> Array:
        """A new, writable array with the region's values."""

    @abstractmethod
    def check(self, region: Region | None = None) -> None:
        """Verify, in bounded memory, every checksum that covers the region (by default all)."""

    def check_size(self) -> None:  # noqa: B027 - only data that a file describes has anything to check
        """Make sure that the file can hold what it claims, before anything is allocated for it."""

    def load(self) -> Array:
        """All values, checksummed, in a new, writable array."""
        self.check()
        return self.read(whole(self.shape))

    def chunks(self) -> Iterator[Array]:
        """All values in C order, as flat arrays of bounded size. Damage may be raised only at the end."""
        if self.size <= self.chunk_elements:
            yield self.load().reshape(-1)
            return
        self.check()
        for region in tiles(self.shape, self.chunk_elements):
            yield self.read(region).reshape(-1)

    def raw_chunks(self) -> Iterator[memoryview]:
        """`chunks` of a numeric tensor, as little-endian bytes."""
        return map(as_bytes, self.chunks())

    @property
    def chunk_elements(self) -> int:
        return CHUNK_BYTES // (self.dtype.itemsize or 16)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """For strings and variants, the bytes as stored."""
        return self.size * self.dtype.itemsize

    @property
    def stored_as(self) -> str | None:
        """How the file holds the values, such as `int8 per channel`, if not plainly in their dtype."""
        return None

    @property
    def stored_bytes(self) -> int:
        """The room that the values take in the file."""
        return self.nbytes

    @property
    def position(self) -> tuple[str, int]:
        """Where the bytes come from. Reading and writing in this order keeps a save's own layout."""
        return "\U0010ffff", 0


class Derived(Data):
    """Values computed from other data, whose checksums and place in the file they inherit."""

    def __init__(self, source: Data, shape: Shape | None = None, dtype: DType | None = None) -> None:
        self.source = source
        self.shape = source.shape if shape is None else shape
        self.dtype = dtype or source.dtype

    def check(self, region: Region | None = None) -> None:
        self.source.check(region if self.shape == self.source.shape else None)

    def check_size(self) -> None:
        self.source.check_size()

    @property
    def position(self) -> tuple[str, int]:
        return self.source.position


class Forwarded(Derived):
    """The source's own values, in the source's order. A subclass that changes the shape reads regions itself."""

    def read(self, region: Region) -> Array:
        return self.source.read(region)

    def load(self) -> Array:
        return self.source.load().reshape(self.shape)

    def chunks(self) -> Iterator[Array]:
        return self.source.chunks()

    @property
    def nbytes(self) -> int:
        return self.source.nbytes


class Cropped(Derived):
    """One region of other data."""

    def __init__(self, source: Data, region: Region) -> None:
        super().__init__(source, shape_of(region))
        self.region = region

    def read(self, region: Region) -> Array:
        return self.source.read(absolute(region, self.region))

    def check(self, region: Region | None = None) -> None:
        self.source.check(absolute(region or whole(self.shape), self.region))


class Converted(Derived):
    """The same values in another dtype, by NumPy's rules."""

    def __init__(self, source: Data, dtype: DType) -> None:
        super().__init__(source, dtype=dtype)

    def convert(self, values: Array) -> Array:
        return values.astype(self.dtype.numpy)

    def read(self, region: Region) -> Array:
        return self.convert(self.source.read(region))

    def load(self) -> Array:
        return self.convert(self.source.load())

    def chunks(self) -> Iterator[Array]:
        return map(self.convert, self.source.chunks())


class Reshaped(Forwarded):
    """The same values, in the same order, in another shape. Stream it: reading a region reads all of it."""

    def __init__(self, source: Data, shape: Shape) -> None:
        if math.prod(shape) != source.size:
            raise ValueError(f"{list(source.shape)} cannot become {list(shape)}")
        super().__init__(source.source if isinstance(source, Reshaped) else source, shape)

    def read(self, region: Region) -> Array:
        return region_of_whole(self, region)


class WithoutValues(Data):
    """A dtype and a shape alone, such as a variable of a graph has."""

    def __init__(self, dtype: DType, shape: Shape) -> None:
        self.dtype, self.shape = dtype, shape

    def read(self, region: Region) -> Array:
        raise UnsupportedError("a graph holds no values of its variables")

    def check(self, region: Region | None = None) -> None:
        """There is nothing to check."""


class InMemory(Data):
    """An array that the caller supplied. It is not copied until it is read."""

    def __init__(self, value: Any, name: str | None = None) -> None:
        is_text = isinstance(value, (bytes, str))  # NumPy's own string types drop trailing NULs
        try:
            array = np.asarray(value, dtype=object if is_text else None)
        except ValueError as error:
            raise UnsupportedError(f"is not an array: {error}", tensor=name) from None
        self.dtype = dtypes.from_numpy(array.dtype, name)
        self.shape = array.shape
        if self.dtype.kind == "string":
            array = strings([_as_bytes(item, name) for item in array.flat], self.shape)
        self.array = array

    def read(self, region: Region) -> Array:
        return np.array(self.array[slices(region)], dtype=self.dtype.numpy, order="C")

    def check(self, region: Region | None = None) -> None:
        """Memory has no checksums."""

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.array.flat)) if self.dtype.kind == "string" else super().nbytes


def _as_bytes(item: object, name: str | None) -> bytes:
    if isinstance(item, str):
        return item.encode("utf-8", "surrogateescape")
    if isinstance(item, bytes):
        return bytes(item)
    raise UnsupportedError(f"holds a {type(item).__name__}; only numbers and strings can be saved", tensor=name)


_decoded: dict[int, tuple[weakref.ref[Data], Array]] = {}


def region_of_whole(data: Data, region: Region) -> Array:
    """`read`, for data that can only be decoded whole.

    Streaming asks for one region after another, so the latest tensor is kept for as long as its `Data` lives.
    """
    key = id(data)
    kept = _decoded.get(key)
    if kept is None or kept[0]() is not data:
        _decoded.clear()
        kept = _decoded[key] = weakref.ref(data, lambda _: _decoded.pop(key, None)), data.load()
    return kept[1][slices(region)].copy()


def strings(items: list[bytes], shape: Shape) -> Array:
    array = np.empty(len(items), dtype=object)
    array[:] = items
    return array.reshape(shape)


def as_bytes(array: Array) -> memoryview:
    """The memory of a C-contiguous numeric array. The buffer protocol alone refuses ml_dtypes."""
    return memoryview(array.reshape(-1).view(np.uint8))  # type: ignore[arg-type]


def smaller_chunks(chunks: Iterable[Array], elements: int) -> Iterator[Array]:
    return (chunk[at : at + elements] for chunk in chunks for at in range(0, len(chunk), elements))


def aligned_chunks(datas: Iterable[Data]) -> Iterator[tuple[Array, ...]]:
    """The chunks of equally large tensors, cut so that each tuple covers the same elements."""
    streams = [(chunk for chunk in data.chunks() if chunk.size) for data in datas]
    pending = [next(stream, None) for stream in streams]
    while heads := [chunk for chunk in pending if chunk is not None]:
        count = min(map(len, heads))
        yield tuple(chunk[:count] for chunk in heads)
        pending = [
            chunk[count:] if len(chunk) > count else next(stream, None)
            for chunk, stream in zip(heads, streams, strict=True)
        ]


def by_key(data: Mapping[str, Data]) -> dict[str, Data]:
    """In TensorFlow's order, which is by the keys' bytes."""
    return {key: data[key] for key in sorted(data, key=_names.encode)}
