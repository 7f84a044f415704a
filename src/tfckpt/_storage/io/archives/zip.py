"""The members of a zip file. A stored one is read by its byte range.

In a model's archive, a member is unpacked, and its checksum verified, when it is first read.
"""

from __future__ import annotations

import struct
import threading
import time
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from tfckpt import _names
from tfckpt._storage.io import limits, progress
from tfckpt._storage.io.archives.listing import ArchiveEntry, Listing, check_room, check_size, size_limit
from tfckpt._storage.io.base import File, Reader, Section, SeekingReader, Spool
from tfckpt._storage.io.progress import advance
from tfckpt.errors import CorruptError, UnsupportedError

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_HEADERS = 512  # room for a member's zip header and its .npy header, besides its name
_IS_UTF8 = 0x800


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
    encoding = "utf-8" if member.flag_bits & _IS_UTF8 else "cp437"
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


class _ZipUnpacker:
    def __init__(self, archive: File) -> None:
        self._archive, self._spool, self._lock = archive, Spool(), threading.Lock()
        self._offsets: dict[zipfile.ZipInfo, int] = {}

    def locate(self, member: zipfile.ZipInfo, file: File) -> tuple[Reader, int]:
        with self._lock:
            if member not in self._offsets:
                self._offsets[member] = self._unpack(member)
        return self._spool.reader(file), self._offsets[member]

    def _unpack(self, member: zipfile.ZipInfo) -> int:
        check_room(self._archive, member.file_size)
        with self._archive.open() as reader:
            span = span_of(reader, member)
        offset = self._spool.size
        with progress.phase("Unpacking", member.file_size):
            for piece in span.pieces(member.filename):
                self._spool.append(piece)
                progress.advance(len(piece))
        return offset


def _name(member: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 names without saying so, and zipfile then decodes them as code page 437."""
    if member.flag_bits & _IS_UTF8:
        return member.filename
    return _names.decode(member.filename.encode("cp437", "replace"))


def list_zip(archive: File) -> Listing:
    listing, unpacker, listed = Listing(archive), _ZipUnpacker(archive), members(archive)
    check_size(archive, sum(member.file_size for member in listed), size_limit(archive))
    for member in listed:
        listing.count_member()
        if not member.filename.endswith("\\"):  # a folder, as some Windows programs write one
            modified = time.mktime((*member.date_time, 0, 0, -1))
            listing.add_file(_name(member), ArchiveEntry(member.file_size, modified, partial(unpacker.locate, member)))
    return listing
