"""New files, written and synced out of sight until they are all complete."""

from __future__ import annotations

import errno
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from tfckpt._storage.io.base import File
from tfckpt._storage.io.progress import advance

_SYNC_SECONDS = 0.05
_WORTH_RESERVING = 1 << 20
_KEEP_SIZE = 1  # FALLOC_FL_KEEP_SIZE


class Stage:
    """New files for one folder. They are published in the order written, so write the index last."""

    def __init__(self, folder: str, destination: File) -> None:
        self._folder, self._destination = folder, destination
        #: Relative, with `/` between their parts.
        self.names: list[str] = []

    def path(self, name: str) -> str:
        """Where the file is until it is published."""
        return os.path.join(self._folder, name)

    @contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        try:
            os.makedirs(os.path.dirname(self.path(name)), exist_ok=True)
            with open(self.path(name), "x+b") as out:
                with _syncing(out.fileno()):
                    yield out
                out.flush()
                os.fsync(out.fileno())
        except OSError as error:
            # A failed write names no file.
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENAMETOOLONG):
                error.filename = self.path(name) if self._destination.remote else self._destination.child(name).path
            raise
        self.names.append(name)

    def write(self, name: str, content: bytes) -> None:
        with self.create(name) as out:
            out.write(content)

    def publish_first(self, name: str) -> None:
        self.names.insert(0, self.names.pop(self.names.index(name)))

    def copy(self, name: str, source: File) -> None:
        with source.open() as reader, self.create(name) as out:
            for piece in reader.pieces(0, reader.size, source.piece):
                out.write(piece)
                advance(0)  # shows that the work goes on, and lets a cancellation through


@contextmanager
def _syncing(handle: int) -> Iterator[None]:
    """Keep the disk busy while a file is written. Left to the end, syncing takes as long again as writing."""
    done, failures = threading.Event(), list[OSError]()

    def sync() -> None:
        try:
            while not done.wait(_SYNC_SECONDS):
                os.fsync(handle)
        except OSError as error:  # the system reports a failed write only once
            failures.append(error)

    thread = threading.Thread(target=sync, daemon=True)
    try:
        thread.start()
        yield
    finally:
        done.set()
        if thread.is_alive():
            thread.join()
    if failures:
        raise failures[0]


@functools.cache
def _fallocate() -> Callable[[int, int, int, int], int] | None:
    """Not os.posix_fallocate: where a file system cannot reserve, glibc makes that write to every block."""
    if sys.platform != "linux" or sys.maxsize < 1 << 32:
        return None
    try:
        import ctypes

        function = ctypes.CDLL(None).fallocate
    except (ImportError, OSError, AttributeError):
        return None
    function.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]
    return function


def reserve(out: IO[bytes], size: int) -> None:
    """Ask for the next `size` bytes' blocks at once, which spares ext4 from accounting for them page by page.

    It is only a hint: the file's size stays, and a full disk is met by the write.
    """
    if size >= _WORTH_RESERVING and (fallocate := _fallocate()):
        with suppress(OSError):  # a stream that is no local file
            fallocate(out.fileno(), _KEEP_SIZE, out.tell(), size)
