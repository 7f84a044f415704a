"""Where the members of a zip file lie, so that each can be read by its byte range."""

from __future__ import annotations

import io
import struct
import zipfile
from typing import Any

from tfckpt._formats.npy import Span
from tfckpt._io.files import File, Reader
from tfckpt.errors import CorruptError, UnsupportedError

_LOCAL_HEADER = struct.Struct("<4s22xHH")


class SeekingReader(io.RawIOBase):
    """A file object over a `Reader`, for libraries that want one."""

    def __init__(self, reader: Reader, offset: int = 0, size: int | None = None) -> None:
        self._reader, self._offset, self._position = reader, offset, 0
        self._size = reader.size - offset if size is None else size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self._size - self._position)
        buffer = bytearray(left if size is None or size < 0 else min(size, left))
        self.readinto(buffer)
        return bytes(buffer)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self._size - self._position)]
        if view:
            self._reader.read_into(view, self._offset + self._position)
        self._position += len(view)
        return len(view)


def members(file: File) -> list[zipfile.ZipInfo]:
    with file.open() as reader:
        try:
            with zipfile.ZipFile(SeekingReader(reader)) as archive:
                return [member for member in archive.infolist() if not member.filename.endswith("/")]
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError, struct.error):
            raise CorruptError("is a zip file that is damaged or cut short; copy it again", file=file) from None


def span_of(reader: Reader, member: zipfile.ZipInfo) -> Span:
    file, name = reader.file, member.filename
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
        raise UnsupportedError("is encrypted or unusually compressed; unpack it first", file=file, tensor=name)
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
