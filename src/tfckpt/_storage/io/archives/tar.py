"""Listing a tar archive.

A plain one is read where it lies. A compressed one can only be read from its start, so it is unpacked into a
temporary file while it is listed. That also verifies its checksum.
"""

from __future__ import annotations

import importlib
import io
import lzma
import posixpath
import tarfile
import zlib
from typing import IO, cast

from tfckpt._storage.io import progress
from tfckpt._storage.io.archives.listing import ArchiveEntry, Listing, beyond_limit, check_room, check_size, size_limit
from tfckpt._storage.io.base import File, Reader, SeekingReader, Spool
from tfckpt.errors import CorruptError, Error, UnsupportedError

#: The module that undoes each compression.
MODULES = {"gzip": "gzip", "xz": "lzma", "bzip2": "bz2"}
_STEP = 1 << 20
#: tarfile reads a long name or an extended header whole, whatever size it claims.
_HEADER_BYTES = 64 << 10
#: tarfile copies the fields that apply to the whole archive for each member.
_GLOBAL_FIELDS = 100
_DAMAGE = (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError, ValueError, OverflowError, RecursionError)


def _damaged(archive: File) -> CorruptError:
    return CorruptError("is an archive that is damaged or cut short; download it again", file=archive)


class _TarUnpacker:
    """Decompresses as far as it is asked to, within the limits."""

    def __init__(self, packed: Reader, compression: str) -> None:
        self.spool = Spool()
        self._archive, self._limit = packed.file, size_limit(packed.file)
        self._source, self._counted = SeekingReader(packed), 0
        buffered = io.BufferedReader(self._source, packed.file.piece)
        self._stream: IO[bytes] = importlib.import_module(MODULES[compression]).open(buffered)

    def unpack_to(self, end: int) -> None:
        """A header states its member's size, so a member that is too large is refused before it is unpacked."""
        if end > self.spool.size:
            check_size(self._archive, end, self._limit)
            check_room(self._archive, end - self.spool.size)
        while self.spool.size < end and self._unpack_piece():
            pass

    def unpack_rest(self) -> None:
        """The checksum is at the very end."""
        while self._unpack_piece():
            check_size(self._archive, self.spool.size, self._limit)

    def _unpack_piece(self) -> bool:
        piece = self._stream.read(_STEP)
        self.spool.append(piece)
        progress.advance(self._source.tell() - self._counted)
        self._counted = self._source.tell()
        return bool(piece)


class _Headers:
    """The file object that tarfile lists. Only headers are read through it."""

    def __init__(self, packed: Reader, unpacker: _TarUnpacker | None) -> None:
        self._packed, self._unpacker, self._position = packed, unpacker, 0
        self._budget = _HEADER_BYTES

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def start_member(self) -> None:
        self._budget = _HEADER_BYTES

    def read(self, size: int) -> bytes:
        if self._position < 0 or size < 0:
            raise _damaged(self._packed.file)
        self._budget -= size
        if self._budget < 0:
            raise beyond_limit(self._packed.file, f"has a member whose headers take over {_HEADER_BYTES:,} bytes")
        reader = self._packed
        if self._unpacker:
            self._unpacker.unpack_to(self._position + size)
            reader = self._unpacker.spool.reader(reader.file)
        source = SeekingReader(reader)
        source.seek(self._position)
        content = source.read(size)
        self._position += len(content)
        return content


def _entry(member: tarfile.TarInfo, archive: File, spool: Spool | None) -> ArchiveEntry:
    offset, is_sparse = member.offset_data, member.issparse()

    def locate(file: File) -> tuple[Reader, int]:
        if is_sparse:
            raise UnsupportedError("is stored as a sparse file; unpack the archive first", file=file)
        return spool.reader(file) if spool else archive.open(), offset

    return ArchiveEntry(member.size, member.mtime, locate)


def _add(listing: Listing, member: tarfile.TarInfo, archive: File, spool: Spool | None) -> None:
    listing.count_member()
    if member.size < 0:
        raise _damaged(archive)
    if member.isreg():
        listing.add_file(member.name, _entry(member, archive, spool))
    elif member.islnk():
        listing.add_link(member.name, member.linkname)
    elif member.issym() and not posixpath.isabs(member.linkname):
        listing.add_link(member.name, posixpath.join(posixpath.dirname(member.name), member.linkname))


def _listed(packed: Reader, compression: str | None) -> Listing:
    archive, listing = packed.file, Listing(packed.file)
    unpacker = _TarUnpacker(packed, compression) if compression else None
    headers = _Headers(packed, unpacker)
    if compression and headers.read(tarfile.BLOCKSIZE)[257:262] != b"ustar":
        raise CorruptError(f"is a {compression} archive that holds no tar file; unpack it first", file=archive)
    headers.seek(0)
    with tarfile.TarFile(fileobj=cast(IO[bytes], headers), encoding="utf-8") as tar:
        while member := tar.next():
            _add(listing, member, archive, unpacker.spool if unpacker else None)
            if len(tar.pax_headers) > _GLOBAL_FIELDS:
                raise beyond_limit(archive, f"has over {_GLOBAL_FIELDS} global header fields")
            tar.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header
            headers.start_member()
        headers.seek(tar.offset)
    # tarfile takes a damaged or missing header for the end of the archive. The real end is a block of zeros.
    ending = headers.read(tarfile.BLOCKSIZE)
    if any(ending) or not (ending or unpacker):
        raise _damaged(archive)
    if unpacker:
        unpacker.unpack_rest()
    return listing


def list_tar(archive: File, compression: str | None) -> Listing:
    with archive.open() as packed, progress.phase("Unpacking", packed.size):
        try:
            return _listed(packed, compression)
        except (Error, InterruptedError):
            raise
        except _DAMAGE as error:
            if isinstance(error, OSError) and error.errno:  # the system failed, not the archive
                raise
            raise _damaged(archive) from None
