"""Where the members of a zip file lie, so that each can be read by its byte range."""

from __future__ import annotations

import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfckpt._storage.io import limits
from tfckpt._storage.io.base import File, Reader, Section, SeekingReader, Spool
from tfckpt._storage.io.progress import advance
from tfckpt.errors import CorruptError, UnsupportedError

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_HEADERS = 512  # room for a member's zip header and its .npy header, besides its name


class Span(NamedTuple):
    """`stored` bytes at `offset`, which are or inflate to `size` bytes with this zlib CRC, if known."""

    file: File
    offset: int
    stored: int
    size: int
    deflated: bool = False
    crc: int | None = None

    def check_size(self, name: str) -> None:
        if self.size > self.stored * (limits.DEFLATE_RATIO if self.deflated else 1):
            raise CorruptError("claims more bytes than the file can hold", file=self.file, tensor=name)

    def pieces(self, name: str, step: int | None = None) -> Iterator[bytes | bytearray]:
        step, crc, size = step or self.file.piece, 0, 0
        try:
            for piece in self._inflated(step) if self.deflated else self._raw(step):
                crc, size = zlib.crc32(piece, crc), size + len(piece)
                if size > self.size:
                    break
                yield piece
        except zlib.error:
            size = -1
        if size != self.size or self.crc not in (None, crc):
            raise CorruptError("fails its checksum; copy the file again", file=self.file, tensor=name)

    def _raw(self, step: int) -> Iterator[bytearray]:
        with self.file.open() as reader:
            yield from reader.pieces(self.offset, self.stored, step)

    def _inflated(self, step: int) -> Iterator[bytes]:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        for raw in self._raw(step):
            piece = inflater.decompress(raw, step)
            while piece:
                yield piece
                piece = inflater.decompress(inflater.unconsumed_tail, step)


def members(file: File) -> list[zipfile.ZipInfo]:
    damaged = CorruptError("is a zip file that is damaged or cut short; copy it again", file=file)
    with file.open() as reader:
        try:
            with zipfile.ZipFile(SeekingReader(reader)) as archive:
                listed = archive.infolist()
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError, struct.error):
            raise damaged from None
    # The directory has no checksum. One wrong length in it can hide all members, or turn some into a comment.
    all_hidden = not listed and file.head(4) == b"PK\x03\x04"
    if all_hidden or any(b"PK\x01\x02" in member.comment for member in listed):
        raise damaged
    return [member for member in listed if not member.filename.endswith("/")]


def span_of(reader: Reader, member: zipfile.ZipInfo) -> Span:
    file, name = reader.file, member.filename
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
        raise UnsupportedError("is encrypted or unusually compressed; unpack it first", file=file, tensor=name)
    reader.expect(max(0, member.header_offset), len(name) + _HEADERS)
    magic, name_size, extra_size = _LOCAL_HEADER.unpack(reader.read(max(0, member.header_offset), _LOCAL_HEADER.size))
    start = member.header_offset + _LOCAL_HEADER.size
    offset = start + name_size + extra_size
    # The directory has no checksum, but each member repeats its name.
    encoding = "utf-8" if member.flag_bits & 0x800 else "cp437"
    if (
        magic != b"PK\x03\x04"
        or not 0 < offset <= reader.size - member.compress_size
        or reader.read(start, name_size).decode(encoding, "replace") != member.orig_filename
    ):
        raise CorruptError("is not where the zip directory says; copy the file again", file=file, tensor=name)
    deflated = member.compress_type == zipfile.ZIP_DEFLATED
    return Span(file, offset, member.compress_size, member.file_size, deflated, member.CRC)


class Member(File):
    """One member of a zip file as a file of its own. A deflated one is unpacked to a temporary file, once."""

    def __init__(self, name: str, span: Span) -> None:
        self.path, self.remote, self.gap = span.file.path, span.file.remote and not span.deflated, span.file.gap
        self._name, self._span = name, span
        self._spool: Spool | None = None
        self._lock = threading.Lock()
        span.check_size(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Member, (self._name, self._span)

    @property
    def name(self) -> str:
        return self._name

    @property
    def parent(self) -> File:
        return self._span.file

    def child(self, name: str) -> File:
        return self.parent.child(f"{self._name}/{name}")

    def is_file(self) -> bool:
        return True

    def verify(self) -> None:
        for _ in self._span.pieces(self._name):
            advance(0)  # lets an interrupt through

    def open(self) -> Reader:
        if not self._span.deflated:
            return Section(self, self._span.file.open(), self._span.offset, self._span.size)
        with self._lock:
            self._spool = self._spool or Spool(self._span.pieces(self._name))
        return self._spool.reader(self)
