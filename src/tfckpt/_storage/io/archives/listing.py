"""The members of an archive, as a tree of folders in memory.

A member's name is only ever a key in this tree. What has to be unpacked goes into one temporary file that has no
name, so no archive can choose a path on disk.
"""

from __future__ import annotations

import posixpath
import tempfile
import warnings
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from tfckpt import _names
from tfckpt._storage.io import limits
from tfckpt._storage.io.base import File, Reader, parts_of
from tfckpt._storage.io.refusals import NoSpaceError, refuse_no_space
from tfckpt.errors import UnsupportedError

Parts: TypeAlias = tuple[str, ...]

_ADVICE = "If you trust it, unpack it yourself and open the folder"
_LINK_HOPS = 8


class ArchiveEntry(NamedTuple):
    """A file in an archive."""

    size: int
    modified: float
    #: Given the member's `File`, returns the reader that holds its bytes and their offset in it.
    locate: Callable[[File], tuple[Reader, int]]


Folder: TypeAlias = "dict[str, Folder | ArchiveEntry]"


def beyond_limit(archive: File, what: str) -> UnsupportedError:
    return UnsupportedError(f"{what}. {_ADVICE}", file=archive)


def size_limit(archive: File) -> int:
    """How many bytes the archive may unpack to. One inside another is judged by the size of the outer one."""
    in_proportion = limits.ARCHIVE_RATIO * archive.container.size()
    return min(limits.ARCHIVE_BYTES, max(limits.SMALL_ARCHIVE_BYTES, in_proportion))


def check_size(archive: File, size: int, limit: int) -> None:
    if size > limit:
        raise beyond_limit(archive, f"unpacks to at least {size:,} bytes, and the limit for it is {limit:,}")


def check_room(archive: File, size: int) -> None:
    try:
        refuse_no_space(tempfile.gettempdir(), size)
    except NoSpaceError as error:
        cause = f"cannot be unpacked, because {error.file} has no room for another {size:,} bytes"
        raise NoSpaceError(f"{cause}. Set TMPDIR to a folder on a larger disk", file=archive) from None


class Listing:
    def __init__(self, archive: File) -> None:
        self.root: Folder = {}
        self._archive, self._members, self._folders = archive, 0, 0
        self._links: dict[Parts, Parts] = {}
        self._left_out: list[str] = []

    def find(self, parts: Parts) -> Folder | ArchiveEntry | None:
        found: Folder | ArchiveEntry | None = self.root
        for part in parts:
            found = found.get(part) if isinstance(found, dict) else None
        return found

    def count_member(self) -> None:
        self._members += 1
        self._check_count(self._members)

    def _check_count(self, count: int) -> None:
        if count > limits.ARCHIVE_MEMBERS:
            raise beyond_limit(self._archive, f"has more members than the limit of {limits.ARCHIVE_MEMBERS:,}")

    def _accepted(self, name: str) -> Parts:
        """The name's parts, or none if it cannot be a path inside the archive."""
        parts = parts_of(name)
        if len(name) > limits.MEMBER_NAME or len(parts) > limits.MEMBER_DEPTH:
            limit = f"{limits.MEMBER_NAME:,} characters and {limits.MEMBER_DEPTH} folders"
            raise beyond_limit(self._archive, f"has a member whose name is beyond the limit of {limit}")
        if ".." in parts or "\0" in name:
            self._left_out.append(name)
            return ()
        return parts

    def _put(self, parts: Parts, entry: ArchiveEntry) -> None:
        folder = self.root
        for part in parts[:-1]:
            inner = folder.get(part)
            if not isinstance(inner, dict):
                inner = folder[part] = {}
                self._folders += 1  # a name implies its folders, whether or not they are members
                self._check_count(self._folders)
            folder = inner
        folder[parts[-1]] = entry

    def add_file(self, name: str, entry: ArchiveEntry) -> None:
        """A later member of the same name replaces an earlier one, as it does when the archive is unpacked."""
        if parts := self._accepted(name):
            self._links.pop(parts, None)
            self._put(parts, entry)

    def add_link(self, name: str, target: str) -> None:
        """`target` starts at the archive's root. A link is followed only to a file of the same archive."""
        if parts := self._accepted(name):
            self._links[parts] = parts_of(posixpath.normpath(target))

    def finish(self) -> None:
        for parts, target in self._links.items():
            for _ in range(_LINK_HOPS):
                target = self._links.get(target, target)
            if target not in self._links and isinstance(entry := self.find(target), ArchiveEntry):
                self._put(parts, entry)
        if self._left_out:
            names = _names.quoted(self._left_out, 3)
            warnings.warn(f"{self._archive}: left out members whose names lead outside it: {names}", stacklevel=2)
