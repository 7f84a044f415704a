"""The two kinds of V2 tensor whose elements vary in size.

strings   a varint length per element, the masked CRC32C of those lengths as uint32s, then the bytes.
          The entry's checksum continues that CRC over the four stored bytes and the contents.
variants  per element: a varint length, a message, the masked CRC32C so far. The CRC takes each
          length as a uint64, and runs over the stored checksums too.
"""

from __future__ import annotations

import itertools
import struct
from abc import abstractmethod
from collections.abc import Iterator

from tfckpt._lazy import Array
from tfckpt._storage.io.crc import crc32c, mask
from tfckpt._storage.io.files import Reader
from tfckpt._storage.io.progress import advance
from tfckpt._storage.io.wire import read_varint, varint
from tfckpt._storage.tensors.data import region_of_whole, strings
from tfckpt._storage.tensors.regions import Region
from tfckpt._storage.tensors.stored import Stored
from tfckpt.errors import UnsupportedError

_PIECE = 1 << 20
_LONGEST_VARINT = 10


def _length_crc(lengths: list[int], order: str, crc: int = 0) -> int:
    codes = "".join("I" if length <= 0xFFFFFFFF else "Q" for length in lengths)
    return crc32c(struct.pack(order + codes, *lengths), crc)


def encode_strings(items: list[bytes]) -> tuple[list[bytes], int]:
    """The pieces to write, and the entry's checksum."""
    lengths = [len(item) for item in items]
    crc = _length_crc(lengths, "<")
    checked = [struct.pack("<I", mask(crc)), b"".join(items)]
    return [b"".join(map(varint, lengths)), *checked], mask(crc32c(checked[1], crc32c(checked[0], crc)))


class Ragged(Stored):
    """What strings and variants share: their bytes can be verified, and copied, without decoding them."""

    __slots__ = ()

    def pieces(self, reader: Reader, start: int, stop: int) -> Iterator[bytearray]:
        for piece in reader.pieces(self.offset + start, stop - start, _PIECE):
            advance(len(piece))
            yield piece

    def continued(self, crc: int, reader: Reader, start: int, stop: int) -> int:
        for piece in self.pieces(reader, start, stop):
            crc = crc32c(piece, crc)
        return crc

    @abstractmethod
    def measure(self, reader: Reader) -> tuple[int, int]:
        """The size and masked checksum that the bytes themselves give. The size is at most `length`."""

    def check(self, region: Region | None = None) -> None:
        with self.open() as reader:
            if self.measure(reader) != (self.length, self.crc):
                raise self.damage(reader)


class Strings(Ragged):
    __slots__ = ("__weakref__",)

    def _lengths(self, reader: Reader) -> Iterator[tuple[list[int], int]]:
        """The lengths, some at a time, each time with the position after them."""
        position, left = 0, self.size
        while left:
            count = min(left, _PIECE // _LONGEST_VARINT)
            head = reader.read(self.offset + position, min(count * _LONGEST_VARINT, self.length - position))
            lengths, at = [], 0
            try:
                for _ in range(count):
                    length, at = read_varint(head, at)
                    lengths.append(length)
            except IndexError:
                raise self.damage(reader) from None
            if max(lengths) > self.length:
                raise self.damage(reader)
            position, left = position + at, left - count
            yield lengths, position

    def _header(self, reader: Reader, keep: list[int] | None) -> tuple[int, int, int]:
        """Verify the lengths. Returns where the contents start and end, and the CRC up to their start."""
        order = ">" if self.shard.big_endian else "<"
        crc = total = position = 0
        for lengths, position in self._lengths(reader):  # noqa: B007 - the last position is used below
            crc, total = _length_crc(lengths, order, crc), total + sum(lengths)
            if keep is not None:
                keep += lengths
        stored = struct.pack(order + "I", mask(crc))
        if position + 4 + total > self.length or reader.read(self.offset + position, 4) != stored:
            raise self.damage(reader)
        return position + 4, position + 4 + total, crc32c(stored, crc)

    def measure(self, reader: Reader) -> tuple[int, int]:
        start, end, crc = self._header(reader, None)
        return end, mask(self.continued(crc, reader, start, end))

    def load(self) -> Array:
        lengths: list[int] = []
        with self.open() as reader:
            start, end, crc = self._header(reader, lengths)
            content = b"".join(self.pieces(reader, start, self.length))
            if end != self.length or mask(crc32c(content, crc)) != self.crc:
                raise self.damage(reader)
        bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
        return strings([content[begin:end] for begin, end in bounds], self.shape)

    def read(self, region: Region) -> Array:
        return region_of_whole(self, region)

    def chunks(self) -> Iterator[Array]:
        yield self.load().reshape(-1)


class Opaque(Ragged):
    """A variant, such as a saved iterator, or a type from a later TensorFlow."""

    __slots__ = ()

    def measure(self, reader: Reader) -> tuple[int, int]:
        if self.shard.big_endian:
            raise UnsupportedError(
                "is big-endian, and TensorFlow cannot read it either", file=self.shard.file, tensor=self.name
            )
        if self.dtype.name != "variant":
            return self.length, mask(self.continued(0, reader, 0, self.length))
        crc = position = 0
        for _ in range(self.size):
            head = reader.read(self.offset + position, min(_LONGEST_VARINT, self.length - position))
            try:
                length, used = read_varint(head, 0)
            except IndexError:
                raise self.damage(reader) from None
            start = position + used
            position = start + length + 4
            if position > self.length:
                raise self.damage(reader)
            crc = self.continued(crc32c(struct.pack("<Q", length), crc), reader, start, position)
        return position, mask(crc)

    def read(self, region: Region) -> Array:
        cause = f"is a {self.dtype.name}, which has no NumPy form; only TensorFlow can restore it"
        raise UnsupportedError(cause, file=self.shard.file, tensor=self.name)
