"""A temporary local copy of something that can only be read from its start."""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from collections.abc import Iterable

from tfckpt._storage.io.base import File, Reader, Section


class Spool(Reader):
    """The file has no name, so it goes with this object or with the process, however that ends."""

    def __init__(self, pieces: Iterable[bytes | bytearray] = ()) -> None:
        self._handle = tempfile.TemporaryFile()  # noqa: SIM115 - closed when this object is collected
        weakref.finalize(self, self._handle.close)
        self._lock = threading.Lock()
        self.size = 0
        for piece in pieces:
            self.append(piece)

    def append(self, piece: bytes | bytearray | memoryview) -> None:
        with self._lock:
            self._handle.seek(0, os.SEEK_END)
            self.size += self._handle.write(piece)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        with self._lock:
            self._handle.seek(offset)
            self._handle.readinto(buffer)

    def reader(self, file: File) -> Reader:
        """A reader that stands in for `file`, and refuses to read past the end."""
        return Section(file, self, 0, self.size)
