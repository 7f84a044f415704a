"""Tensors that occupy one byte range of a file."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Self

from tfckpt._lazy import Array, np
from tfckpt._storage.io.crc import crc32c, mask
from tfckpt._storage.io.files import File, MemoryReader, Reader
from tfckpt._storage.io.progress import advance
from tfckpt._storage.tensors.data import CHUNK_BYTES, Data, as_bytes
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._storage.tensors.read_failures import LOCAL_DAMAGE, Story, Witness, story_of
from tfckpt._storage.tensors.regions import Region, Shape, shape_of, slices, whole
from tfckpt.errors import CorruptError, NotFoundError

_PIECE = 512 << 10  # small enough to be checksummed while it is still in the processor's cache
_REMOTE_PIECE = 8 << 20
_HUGE_PAGE = 2 << 20


class Shard:
    """A data file. `expected` is where its last tensor ends, according to the index."""

    def __init__(self, file: File, big_endian: bool = False, expected: int = 0) -> None:
        self.file, self.big_endian, self.expected = file, big_endian, expected
        self.vouched: set[tuple[int, int]] = set()  # (offset, file size) of tensors known to be sound
        #: A few of its tensors, which tell damage to one of them from an accident to the whole file.
        self.witnesses: list[Witness] = []
        self._story: tuple[int, Story | None] | None = None

    def missing(self, tensor: str) -> CorruptError:
        cause = "is in this data file, which is missing; put it beside the .index"
        return CorruptError(cause, file=self.file, tensor=tensor)

    def story(self, size: int) -> Story | None:
        """What happened to the file, which has `size` bytes. Every tensor in it may ask."""
        if self._story is None or self._story[0] != size:
            self._story = size, story_of(self.file, self.expected, self.witnesses)
        return self._story[1]

    def damage(self, tensor: str, end: int, size: int) -> CorruptError:
        """Why a tensor that should end at `end` cannot be read from this file of `size` bytes."""
        self.expected = max(self.expected, end)  # not every format states it in advance
        story = self.story(size)
        cause = (
            f"cannot be read: this file {story.text}" if story and (story.throughout or end > size) else LOCAL_DAMAGE
        )
        return CorruptError(cause, file=self.file, tensor=tensor)


class Stored(Data):
    """`crc` is the masked CRC32C, or None in formats that have none. `name` is for error messages."""

    __slots__ = ("crc", "dtype", "length", "name", "offset", "shape", "shard", "window")

    def __init__(
        self,
        name: str,
        dtype: DType,
        shape: Shape,
        shard: Shard,
        offset: int,
        length: int,
        crc: int | None,
        window: MemoryReader | None = None,
    ) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape
        self.shard = shard
        self.offset = offset
        self.length = length
        self.crc = crc
        self.window = window

    def through(self, window: MemoryReader) -> Self:
        """The same tensor, served from bytes that were fetched together with its neighbours."""
        return type(self)(self.name, self.dtype, self.shape, self.shard, self.offset, self.length, self.crc, window)

    @property
    def nbytes(self) -> int:
        return self.length

    @property
    def position(self) -> tuple[str, int]:
        return self.shard.file.path, self.offset

    def open(self) -> Reader:
        """The file, once it is known to reach the end of this tensor."""
        try:
            reader = self.window or self.shard.file.open()
        except NotFoundError:
            raise self.shard.missing(self.name) from None
        if self.offset + self.length > reader.size:
            reader.close()
            raise self.damage(reader)
        return reader

    def damage(self, reader: Reader) -> CorruptError:
        return self.shard.damage(self.name, self.offset + self.length, reader.size)

    def check_size(self) -> None:
        self.open().close()


class Packed(Stored):
    """Fixed-size elements in C order."""

    __slots__ = ()

    def _native(self, array: Array) -> Array:
        # byteswap treats the halves of a complex number separately, as TensorFlow does.
        if self.shard.big_endian and self.dtype.itemsize > 1:
            (array.view(np.uint16) if self.dtype.itemsize == 2 else array).byteswap(inplace=True)
        return array

    def _compare(self, crc: int, reader: Reader) -> None:
        if self.crc is not None and mask(crc) != self.crc:
            raise self.damage(reader)

    def _fill(self, reader: Reader, buffer: memoryview, start: int, crc: int) -> int:
        """Read from `start` bytes into the tensor, and continue the checksum."""
        step = _REMOTE_PIECE if reader.file.remote else _PIECE
        for at in range(0, len(buffer), step):
            piece = buffer[at : at + step]
            reader.read_into(piece, self.offset + start + at)
            crc = crc32c(piece, crc)
            advance(len(piece))
        return crc

    def load(self) -> Array:
        if window := self.window:  # one of many small tensors, where each call counts
            start = self.offset - window.offset
            raw = window.bytes[start : start + self.length]
            self._compare(crc32c(raw), window)
            advance(self.length)
            return self._native(np.ndarray(self.shape, self.dtype.numpy, raw).copy())
        with self.open() as reader:
            array = _allocate(self.shape, self.dtype, self.length)
            self._compare(self._fill(reader, as_bytes(array), 0, 0), reader)
        return self._native(array)

    def _stored_chunks(self) -> Iterator[Array]:
        step, crc = _REMOTE_PIECE if self.shard.file.remote else CHUNK_BYTES, 0
        with self.open() as reader:
            for start in range(0, self.length or 1, step):
                chunk = np.empty(min(step, self.length - start), np.uint8)
                crc = self._fill(reader, memoryview(chunk), start, crc)  # type: ignore[arg-type]
                if start + step >= self.length:
                    self._compare(crc, reader)
                yield chunk

    def chunks(self) -> Iterator[Array]:
        return (self._native(chunk.view(self.dtype.numpy)) for chunk in self._stored_chunks())

    def raw_chunks(self) -> Iterator[memoryview]:
        """A copy needs no NumPy dtype, which for bfloat16 takes a slow import."""
        return map(as_bytes, self.chunks() if self.shard.big_endian else self._stored_chunks())

    def check(self, region: Region | None = None) -> None:
        with self.open() as reader:
            if self.crc is None:
                return
            step, crc = _REMOTE_PIECE if reader.file.remote else _PIECE, 0
            buffer = memoryview(bytearray(min(step, self.length)))
            for start in range(0, self.length, step):
                crc = self._fill(reader, buffer[: self.length - start], start, crc)
            self._compare(crc, reader)

    def read(self, region: Region) -> Array:
        if region == whole(self.shape):
            return self.load()
        with self.open() as reader:
            if reader.size != self.shard.expected:
                self._check_once(reader.size)
            out = np.empty(shape_of(region), self.dtype.numpy)
            if out.size:
                _gather(reader, out, self.offset, self.shape, region)
        return self._native(out)

    def _check_once(self, size: int) -> None:
        """A file of the wrong size may be a stand-in or have shifted bytes, so no part of it is trusted."""
        if (self.offset, size) not in self.shard.vouched:
            self.check()
            self.shard.vouched.add((self.offset, size))


def _gather(reader: Reader, out: Array, offset: int, shape: Shape, region: Region) -> None:
    """Read a region of the array stored at `offset`, in as few requests as are worth it."""
    (start, stop), inner = region[0], region[1:]
    row = math.prod(shape[1:]) * out.itemsize
    if inner == whole(shape[1:]):
        reader.read_into(as_bytes(out), offset + start * row)
    elif stop - start > 1 and row - out[0].nbytes <= reader.file.gap:
        step = max(1, CHUNK_BYTES // row)
        for first in range(start, stop, step):
            rows = np.empty((min(step, stop - first), *shape[1:]), out.dtype)
            reader.read_into(as_bytes(rows), offset + first * row)
            out[first - start : first - start + step] = rows[(slice(None), *slices(inner))]
    else:
        for index in range(start, stop):
            _gather(reader, out[index - start], offset + index * row, shape[1:], inner)


def _allocate(shape: Shape, dtype: DType, nbytes: int) -> Array:
    """Large arrays start on a huge page: faulting in small pages costs more than reading into them."""
    if nbytes < _HUGE_PAGE:
        return np.empty(shape, dtype.numpy)
    memory = np.empty(nbytes + _HUGE_PAGE, np.uint8)
    start = -memory.ctypes.data % _HUGE_PAGE
    return memory[start : start + nbytes].view(dtype.numpy).reshape(shape)
