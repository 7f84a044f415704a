"""Listing a zip archive. A member is unpacked, and its checksum verified, when it is first read."""

from __future__ import annotations

import threading
import time
import zipfile
from functools import partial

from tfckpt import _names
from tfckpt._storage.io import progress
from tfckpt._storage.io.archives.listing import ArchiveEntry, Listing, check_room, check_size, size_limit
from tfckpt._storage.io.archives.zip_members import members, span_of
from tfckpt._storage.io.base import File, Reader, Spool

_IS_UTF8 = 0x800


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
