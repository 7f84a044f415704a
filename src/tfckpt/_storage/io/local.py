"""Files on this machine."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

from tfckpt._storage.io.base import File, Reader, changed
from tfckpt.errors import NotFoundError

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
