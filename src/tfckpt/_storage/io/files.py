"""Files on this machine, and from a path or URL to a `File`. The layers above take their file types from here."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tfckpt._storage.io.base import File, MemoryReader, Reader, changed
from tfckpt.errors import NotFoundError, UsageError

__all__ = ["ARCHIVE_ENDINGS", "File", "LocalFile", "MemoryReader", "Reader", "file_at", "output_at", "through_archives"]

ARCHIVE_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".txz", ".tar.bz2", ".tbz2", ".zip")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
HOST = os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")


class _Version(NamedTuple):
    """What tells one content of a file from the next without reading it."""

    host: str
    size: int
    written: tuple[int, int]
    #: When the system last recorded any change. Unlike the time of writing, a program cannot set it.
    touched: int
    bookkeeping: tuple[int, ...]

    @classmethod
    def of(cls, status: os.stat_result) -> _Version:
        bookkeeping = status.st_mode, status.st_uid, status.st_gid, status.st_nlink
        return cls(HOST, status.st_size, (status.st_ino, status.st_mtime_ns), status.st_ctime_ns, bookkeeping)

    def has_content_of(self, earlier: _Version) -> bool:
        if self.size != earlier.size:
            return False
        if self.host != earlier.host:  # a cluster's worker may have its own copy
            return True
        # chmod, chown and a new hard link count as changes too, and leave the content alone.
        explained = self.touched == earlier.touched or self.bookkeeping != earlier.bookkeeping
        return self.written == earlier.written and explained


class LocalFile(File):
    def __init__(self, path: str) -> None:
        # Absolute, so that a later chdir or another process reads the same file. `link/..` is the
        # parent of the link's target, which abspath alone gets wrong.
        if os.pardir in path.split(os.sep):
            path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        self.path = os.path.abspath(path)
        self._version: _Version | None = None
        self._index: File | None = None

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def parent(self) -> File:
        return LocalFile(os.path.dirname(self.path))

    def child(self, name: str) -> File:
        return LocalFile(os.path.join(self.path, name))

    def is_file(self) -> bool:
        return os.path.isfile(self.path)

    def is_dir(self) -> bool:
        return os.path.isdir(self.path)

    def names(self) -> list[str]:
        try:
            return sorted(os.listdir(self.path))
        except (OSError, ValueError):
            return []

    def modified(self) -> float:
        return os.path.getmtime(self.path)

    def open(self) -> Reader:
        return _LocalReader(self)

    def pin(self, index: File | None = None) -> None:
        if self._version is None:
            self._index = index
        self.confirm()

    def confirm(self) -> None:
        with suppress(OSError):  # whatever reads it will say that it is missing
            self.compare(os.stat(self.path))

    def compare(self, status: os.stat_result) -> None:
        version = _Version.of(status)
        if self._version is not None:
            if not version.has_content_of(self._version):
                raise changed(self)
        elif self._index is not None:
            self._index.confirm()
        self._version = version


class _LocalReader(Reader):
    def __init__(self, file: LocalFile) -> None:
        self.file, self._compare = file, file.compare
        try:
            self._handle = open(file.path, "rb", buffering=0)  # noqa: SIM115 - closed by close()
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            raise NotFoundError("no such file", file=file) from None
        try:
            self._compare(status := os.fstat(self._handle.fileno()))
        except BaseException:
            self._handle.close()
            raise
        self.size = status.st_size

    def read_into(self, buffer: memoryview, offset: int) -> None:
        # Each reader has its own handle and serves one thread, so seeking is safe and portable.
        self._handle.seek(offset)
        done = 0
        while done < len(buffer):
            count = self._handle.readinto(buffer[done:])
            if not count:
                raise self.too_short(offset + len(buffer))
            done += count

    def close(self) -> None:
        """Raises if the file was rewritten in place while it was being read."""
        if not self._handle.closed:
            with self._handle:
                self._compare(os.fstat(self._handle.fileno()))


def file_at(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> File:
    """The file for a path or URL that the user gave. Never call this with text from a checkpoint.

    The path may go on inside an archive, as in `model.tar.gz/labels.txt`.
    """
    return through_archives(_plain_file(path, storage_options))


def through_archives(file: File) -> File:
    """The member that is meant, if one of the path's folders is an archive."""
    archive = _file_on_the_way(file)
    if archive is None:
        return file
    from tfckpt._storage.io.archives.paths import path_inside

    return path_inside(archive, file) or file


def _file_on_the_way(file: File) -> File | None:
    """A file in the place of one of the path's folders. A server is asked only about names that suit an archive."""
    while (parent := file.parent) != file:
        file = parent
        if file.remote and not file.name.lower().endswith(ARCHIVE_ENDINGS):
            continue
        if file.is_file():
            return file
        if file.is_dir():
            break
    return None


def _plain_file(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None) -> File:
    text = os.fsdecode(path)
    if not _URL.match(text):
        return LocalFile(text if os.path.lexists(text) else os.path.expanduser(text))
    if local := re.match("(?i)file://(?:localhost)?(?=/)", text):
        from urllib.request import url2pathname

        return LocalFile(url2pathname(text[local.end() :]))
    from tfckpt._storage.io.remote.files import remote_file

    return remote_file(text, storage_options or {})


def output_at(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> File:
    """Like `file_at`, for a path that will be written."""
    if not os.fspath(path):  # as from a shell variable that is not set
        raise UsageError("the output path is empty; name a file or a folder")
    return _plain_file(path, storage_options)
