"""An archive as a folder. The path of a member is the archive's own, and then its name: `model.zip/run/checkpoint`."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

from tfckpt._storage.io import limits
from tfckpt._storage.io.archives.listing import ArchiveEntry, Folder, Listing, Parts
from tfckpt._storage.io.archives.tar import MODULES, list_tar
from tfckpt._storage.io.archives.zip import list_zip
from tfckpt._storage.io.base import File, Reader, Section, parts_of
from tfckpt._storage.io.damage import archive_kind
from tfckpt.errors import CorruptError, Error, NotFoundError, UnsupportedError

_KINDS = ("zip", "tar", *MODULES)
#: The local archives that are in use, so that one command unpacks each of them once.
_in_use: weakref.WeakValueDictionary[str, _Archive] = weakref.WeakValueDictionary()


class _Archive:
    """It is listed when it is first needed, and once more in each other process."""

    def __init__(self, file: File, kind: str) -> None:
        self.file, self.kind = file, kind
        self.nesting: int = file.archive.nesting + 1 if isinstance(file, ArchivePath) else 1
        self._listings: dict[int, Listing | Error] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared, (self.file, self.kind)

    @property
    def listing(self) -> Listing:
        process = os.getpid()  # a forked process must not share the temporary file and its position
        with self._lock:
            if process not in self._listings:
                try:
                    self._listings[process] = self._list()
                except (CorruptError, UnsupportedError) as error:  # it would take as long to fail again
                    self._listings[process] = error
            listed = self._listings[process]
        if isinstance(listed, Error):
            raise listed
        return listed

    def _list(self) -> Listing:
        if self.nesting > limits.ARCHIVE_NESTING:
            cause = f"is beyond the limit of {limits.ARCHIVE_NESTING} archives inside each other; unpack the outer one"
            raise UnsupportedError(cause, file=self.file)
        if self.kind == "zip":
            listing = list_zip(self.file)
        else:
            listing = list_tar(self.file, None if self.kind == "tar" else self.kind)
        listing.finish()
        return listing


def _is_unchanged(file: File) -> bool:
    try:
        file.confirm()
    except Error:
        return False
    return True


def _shared(file: File, kind: str) -> _Archive:
    if not file.on_disk:  # a URL's path leaves out its query and credentials, so it may stand for several files
        return _Archive(file, kind)
    archive = _in_use.get(file.path)
    if archive is None or not (_is_unchanged(archive.file) and _is_unchanged(file)):
        archive = _in_use[file.path] = _Archive(file, kind)
    return archive


class ArchivePath(File):
    """A path inside an archive. With no parts, it is the archive's top folder."""

    def __init__(self, archive: _Archive, parts: Parts = ()) -> None:
        self.archive, self._parts = archive, parts
        self.path = "/".join((archive.file.path, *parts))
        if archive.kind == "tar":  # the only kind that is read where it lies
            self.remote, self.gap = archive.file.remote, archive.file.gap

    @property
    def name(self) -> str:
        return self._parts[-1] if self._parts else self.archive.file.name

    @property
    def parent(self) -> File:
        return ArchivePath(self.archive, self._parts[:-1]) if self._parts else self.archive.file.parent

    @property
    def container(self) -> File:
        return self.archive.file.container

    def child(self, name: str) -> ArchivePath:
        parts = self._parts
        for part in parts_of(name):
            parts = parts[:-1] if part == ".." else (*parts, part)
        return ArchivePath(self.archive, parts)

    def _found(self) -> Folder | ArchiveEntry | None:
        return self.archive.listing.find(self._parts)

    def is_file(self) -> bool:
        return isinstance(self._found(), ArchiveEntry)

    def is_dir(self) -> bool:
        return isinstance(self._found(), dict)

    def names(self) -> list[str]:
        return sorted(found) if isinstance(found := self._found(), dict) else []

    def modified(self) -> float:
        return found.modified if isinstance(found := self._found(), ArchiveEntry) else 0.0

    def _entry(self) -> ArchiveEntry:
        if not isinstance(found := self._found(), ArchiveEntry):
            raise NotFoundError("no such file in the archive", file=self)
        return found

    def size(self) -> int:
        return self._entry().size

    def open(self) -> Reader:
        entry = self._entry()
        return Section(self, *entry.locate(self), entry.size)


def top_folder(file: File) -> ArchivePath | None:
    """The folder that the file is an archive of. None for any other file."""
    kind = archive_kind(file.head(512))
    return ArchivePath(_shared(file, kind)) if kind is not None and kind in _KINDS else None


def path_inside(archive: File, path: File) -> File | None:
    """`path` starts with the archive's own path. The result is what the rest of it names inside the archive."""
    names = []
    while path != archive:
        names.append(path.name)
        path = path.parent
    place = top_folder(archive)
    while place is not None and names:
        place = place.child(names.pop())
        if names and place.is_file():
            place = top_folder(place)
    return place
