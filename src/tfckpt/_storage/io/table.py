"""Reading the sorted table that holds a V2 index, or a whole V1 checkpoint.

    file     data blocks, metaindex block, index block, footer
    footer   metaindex handle, index handle, zeros up to 40 bytes, 8 magic bytes
    handle   varint offset, varint size (without the trailer)
    block    records, uint32 restart offsets, uint32 restart count
    trailer  type byte (0 plain, 1 Snappy), masked CRC32C of the block and that byte
    record   varint shared key bytes, varint new key bytes, varint value bytes, new key bytes, value

The index block has one record per data block: a key no lower than the block's last, and its handle.
"""

from __future__ import annotations

import operator
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from tfckpt._storage.io import damage, limits
from tfckpt._storage.io.crc import crc32c, mask, masked_crc32c
from tfckpt._storage.io.files import File, Reader
from tfckpt._storage.io.progress import advance
from tfckpt._storage.io.sniff import TABLE_MAGIC
from tfckpt._storage.io.wire import Bytes, read_varint
from tfckpt.errors import CorruptError, UnsupportedError

FOOTER_BYTES = 48
TRAILER_BYTES = 5
_PIECE = 512 << 10


class Handle(NamedTuple):
    offset: int
    size: int


class Page(NamedTuple):
    keys: list[bytes]
    values: list[bytes]


def _without_footer(reader: Reader, footer: bytes | bytearray) -> str:
    if sum(a != b for a, b in zip(footer[-8:], TABLE_MAGIC, strict=False)) == 1:
        return "is damaged: one byte of the magic number at its end is wrong (a flipped bit, say); copy it again"
    if damage.ends_in_zeros(reader):
        return damage.UNFILLED
    if b"\xbd" + TABLE_MAGIC[4:7] in footer:  # what is left of the magic number after U+FFFD
        return damage.REENCODED
    if TABLE_MAGIC in footer:
        return "has stray bytes after its end, as when an editor adds a final line end; copy it again"
    return (
        f"was cut short: it stops after {reader.size:,} bytes, before the footer that ends a checkpoint; copy it again"
    )


class Table:
    """The index of a table. Blocks are read on demand, and every one is checksummed."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.last_keys: list[bytes] = []
        self.handles: list[Handle] = []
        with file.open() as reader:
            self.metaindex, index = self._footer(reader)
            block = self._index_block(reader, index)
        end = 0
        for key, start, stop in self.records(block):
            handle = self._handle(block[start:stop], 0)[0]
            if handle.offset < end or handle.offset + handle.size + TRAILER_BYTES > index.offset:
                raise self.damage("its table lists blocks that overlap")
            end = handle.offset + handle.size + TRAILER_BYTES
            self.last_keys.append(key)
            self.handles.append(handle)
        if not self.handles:
            raise self.damage("its table lists no blocks")

    def damage(self, cause: str) -> CorruptError:
        return CorruptError(f"is damaged: {cause}; copy it again", file=self.file)

    def _footer(self, reader: Reader) -> tuple[Handle, Handle]:
        footer = reader.read(reader.size - FOOTER_BYTES, FOOTER_BYTES) if reader.size >= FOOTER_BYTES else b""
        if not footer.endswith(TABLE_MAGIC):
            raise CorruptError(damage.accident(self.file) or _without_footer(reader, footer), file=self.file)
        metaindex, position = self._handle(footer, 0)
        return metaindex, self._handle(footer, position)[0]

    def _index_block(self, reader: Reader, index: Handle) -> bytes:
        # The footer has no checksum, but the block that it points to lies right before it.
        surplus = reader.size - (index.offset + index.size + TRAILER_BYTES + FOOTER_BYTES)
        try:
            if index.size > _PIECE and surplus >= 0:
                self.check_block(reader, index)  # before a wrong size costs memory
            return self.block(reader, index)
        except CorruptError:
            if story := damage.accident(self.file) or self._resized(reader, index, surplus):
                raise CorruptError(story, file=self.file) from None
            raise

    def _resized(self, reader: Reader, index: Handle, surplus: int) -> str | None:
        """Why the file is longer or shorter than its footer says, unless it is the footer that is wrong."""
        sample = damage.sample(reader)
        # A conversion can also put a byte into the footer, which then makes no sense at all.
        if surplus and sample.all_crlf:
            return damage.LINE_ENDS_GROWN
        in_order = index.offset == self.metaindex.offset + self.metaindex.size + TRAILER_BYTES
        if not surplus or not in_order or index.offset + surplus < 0:
            return None
        try:
            self.check_block(reader, Handle(index.offset + surplus, index.size))
        except CorruptError:
            return None
        if surplus < 0 and sample.few_crlf and -surplus <= 16 + reader.size // 1000:
            return damage.LINE_ENDS_SHRUNK
        return f"has {abs(surplus):,} bytes too {'many' if surplus > 0 else 'few'} before its end; copy it again"

    def _handle(self, buffer: Bytes, position: int) -> tuple[Handle, int]:
        try:
            offset, position = read_varint(buffer, position)
            size, position = read_varint(buffer, position)
        except IndexError:
            raise self.damage("a block's address cannot be read") from None
        return Handle(offset, size), position

    def _bad_checksum(self, handle: Handle) -> CorruptError:
        return self.damage(f"the block at byte {handle.offset:,} fails its checksum (a flipped bit, say)")

    def block(self, reader: Reader, handle: Handle) -> bytes:
        """A block's contents, checksummed and decompressed."""
        offset, size = handle
        if offset + size + TRAILER_BYTES > reader.size:
            raise self.damage(f"the block at byte {offset:,} ends past the end of the file")
        stored = memoryview(reader.read(offset, size + TRAILER_BYTES))
        if masked_crc32c(stored[: size + 1]) != int.from_bytes(stored[size + 1 :], "little"):
            raise self._bad_checksum(handle)
        if stored[size] == 0:
            return bytes(stored[:size])
        if stored[size] == 1:
            return self._unsnap(stored[:size])
        raise UnsupportedError(f"uses unknown compression type {stored[size]}", file=self.file)

    def check_block(self, reader: Reader, handle: Handle) -> None:
        """Checksum a block of any size in bounded memory."""
        end, crc = handle.offset + handle.size + 1, 0
        buffer = memoryview(bytearray(_PIECE))
        for offset in range(handle.offset, end, _PIECE):
            piece = buffer[: end - offset]
            reader.read_into(piece, offset)
            crc = crc32c(piece, crc)
            advance(len(piece))
        if mask(crc) != int.from_bytes(reader.read(end, 4), "little"):
            raise self._bad_checksum(handle)

    def _unsnap(self, stored: memoryview) -> bytes:
        import cramjam

        try:
            claimed, limit = read_varint(stored, 0)[0], min(limits.SNAPPY_RATIO * len(stored), limits.MESSAGE_BYTES)
            if claimed > limit:
                raise self.damage(f"a block claims to decompress to {claimed:,} bytes, and its limit is {limit:,}")
            return bytes(cramjam.snappy.decompress_raw(bytes(stored)))
        except (IndexError, cramjam.DecompressionError):
            raise self.damage("a block cannot be decompressed") from None

    def records(self, block: bytes) -> Iterator[tuple[bytes, int, int]]:
        """(key, start, end) of each record in a whole block."""
        end = len(block) - 4 - 4 * int.from_bytes(block[-4:], "little")
        if end < 0:
            raise self.damage("a block has more restart points than bytes")
        return self.leading_records(block, end)

    def leading_records(self, head: bytes, end: int) -> Iterator[tuple[bytes, int, int]]:
        """The records that end by `end`. Only the keys of those that are consumed need be in `head`."""
        position, key, budget = 0, b"", limits.KEY_RATIO * end
        try:
            while position < end:
                shared, fresh, size = head[position], head[position + 1], head[position + 2]
                if shared | fresh | size < 0x80:
                    position += 3
                else:
                    shared, position = read_varint(head, position)
                    fresh, position = read_varint(head, position)
                    size, position = read_varint(head, position)
                    budget -= shared
                    if shared + fresh > limits.NAME_BYTES or budget < 0:
                        raise UnsupportedError(
                            f"has keys beyond the limit of {limits.NAME_BYTES:,} bytes each", file=self.file
                        )
                start = position + fresh
                if shared > len(key) or start + size > end:
                    raise IndexError
                key = key[:shared] + head[position:start]
                position = start + size
                yield key, start, position
        except IndexError:
            raise self.damage("a record overruns its block") from None

    def first(self) -> tuple[bytes, bytes] | None:
        """The first key and value, without decoding the rest of their block."""
        with self.file.open() as reader:
            for handle in self.handles:
                block = self.block(reader, handle)
                for key, start, end in self.records(block):
                    return key, block[start:end]
        return None

    def pages(self) -> Iterator[Page]:
        """Every key and value in order, a block at a time."""
        last: list[bytes] = []
        with self.file.open() as reader:
            for handle in self.handles:
                block, keys, values = self.block(reader, handle), [], []
                for key, start, end in self.records(block):
                    keys.append(key)
                    values.append(block[start:end])
                ascending = last + keys
                if not all(map(operator.lt, ascending, ascending[1:])):
                    raise self.damage("its keys are out of order")
                last = ascending[-1:]
                yield Page(keys, values)

    def handle_for(self, key: bytes) -> Handle | None:
        """The only block that can hold the key."""
        position = bisect_left(self.last_keys, key)
        return self.handles[position] if position < len(self.handles) else None
