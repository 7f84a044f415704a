"""Reading what is left of a sorted table. Only blocks that pass their checksum are believed.

Blocks have no length in front, so the footer is normally the only way to them. But a block ends with the
offsets of every 16th record, which a walk over its records can predict, and so recognise.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO

from tfckpt._storage.io import limits
from tfckpt._storage.io.base import SeekingReader
from tfckpt._storage.io.files import File, Reader
from tfckpt._storage.io.table import FOOTER_BYTES, TRAILER_BYTES, Handle, Table
from tfckpt._storage.io.wire import read_varint, varint
from tfckpt.errors import CorruptError

_RESTART_INTERVAL = 16
_RECORD_HEAD = 30  # three varints
_BUFFER = 1 << 20
#: The empty block that follows the last data block, with its trailer.
_METAINDEX = bytes.fromhex("00000000 01000000 00 c0f2a1b0")


def _peek(source: BinaryIO, offset: int, size: int) -> bytes:
    """Up to that many bytes. A damaged record can lead to any offset."""
    source.seek(min(offset, limits.TENSOR_BYTES))
    return source.read(size)


def _walk_block(source: BinaryIO, start: int) -> tuple[Handle, list[bytes]] | None:
    """The uncompressed block that starts here, and its keys. None where the records stop making sense."""
    position, key, restarts = start, b"", b""
    keys: list[bytes] = []
    while position - start < _BUFFER:  # no record starts this far into a block
        head, at = _peek(source, position, _RECORD_HEAD), 0
        try:
            shared, at = read_varint(head, at)
            fresh, at = read_varint(head, at)
            size, at = read_varint(head, at)
        except IndexError:
            return None
        if not size or shared > len(key) or shared + fresh > limits.NAME_BYTES:
            return None
        if len(keys) % _RESTART_INTERVAL == 0:
            restarts += struct.pack("<I", position - start)
        key = key[:shared] + _peek(source, position + at, fresh)
        keys.append(key)
        position += at + fresh + size
        ending = restarts + struct.pack("<I", len(restarts) // 4)
        if _peek(source, position, len(ending)) == ending:
            return Handle(start, position + len(ending) - start), keys
    return None


class Salvaged(Table):
    """A table that opens however damaged it is, and leaves out the blocks that are."""

    def __init__(self, file: File) -> None:
        #: Why its own list of blocks is unusable.
        self.broken: CorruptError | None = None
        #: Whether every data block was found, even so.
        self.all_found = True
        self.bad_blocks: dict[Handle, CorruptError] = {}
        self._found: dict[bytes, Handle] = {}
        try:
            super().__init__(file)
        except CorruptError as error:
            self.broken, self.handles = error, []
            self._scan()

    def _scan(self) -> None:
        with self.file.open() as reader:
            source, start = io.BufferedReader(SeekingReader(reader), _BUFFER), 0
            while walked := _walk_block(source, start):
                handle, keys = walked
                start = handle.offset + handle.size + TRAILER_BYTES
                try:
                    self.check_block(reader, handle)
                except CorruptError:
                    self.all_found = False
                    continue
                self.handles.append(handle)
                self._found.update(dict.fromkeys(keys, handle))
            self.all_found &= bool(self.handles) and _peek(source, start, len(_METAINDEX)) == _METAINDEX

    def damage(self, cause: str) -> CorruptError:
        return CorruptError(self.broken.cause, file=self.file) if self.broken else super().damage(cause)

    def handle_for(self, key: bytes) -> Handle | None:
        return self._found.get(key) if self.broken else super().handle_for(key)

    def block(self, reader: Reader, handle: Handle) -> bytes:
        if handle.size > _BUFFER:
            self.check_block(reader, handle)  # so that a huge block is not read only to be refused
        return super().block(reader, handle)

    def surviving(self) -> Iterator[tuple[bytes, bytes]]:
        """The keys and values of the sound blocks. The others are noted in `bad_blocks`."""
        with self.file.open() as reader:
            for handle in self.handles:
                try:
                    block = self.block(reader, handle)
                    yield from [(key, block[start:end]) for key, start, end in self.records(block)]
                except CorruptError as error:
                    self.bad_blocks[handle] = error

    def unused_damage(self) -> CorruptError | None:
        """Damage to the metaindex block or the footer's padding, which no reader looks at."""
        if self.broken:
            return None
        with self.file.open() as reader:
            footer = reader.read(reader.size - FOOTER_BYTES, FOOTER_BYTES)
            index = self._handle(footer, self._handle(footer, 0)[1])[0]
            try:
                if self.metaindex.offset + self.metaindex.size + TRAILER_BYTES <= index.offset:
                    self.check_block(reader, self.metaindex)
                    if footer[:-8] == b"".join(map(varint, (*self.metaindex, *index))).ljust(FOOTER_BYTES - 8, b"\0"):
                        return None
            except CorruptError:
                pass
        cause = "has a flipped bit or other damage in a part that no reader uses; `tfckpt repair` writes a clean copy"
        return CorruptError(cause, file=self.file)
