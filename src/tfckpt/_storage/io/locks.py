"""Locks that the system releases when their process dies. Where there are none, as on Windows, work goes on without."""

from __future__ import annotations

import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tfckpt._storage.io import signals
from tfckpt._storage.io.base import File

_FOLDER_LOCK = ".tfckpt.lock"
_POLL_SECONDS = 0.01
_PATIENCE_POLLS = 500

_held: set[tuple[int, int, str]] = set()  # process, thread and folder


def try_lock(handle: int) -> bool:
    """False if another open file has the lock. Raises OSError where the system cannot lock."""
    if sys.platform == "win32":
        raise OSError("no locks")
    import fcntl

    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def open_lock(path: str, flags: int = 0) -> int:
    """For writing, as NFS wants, and never through a link."""
    return os.open(path, os.O_RDWR | getattr(os, "O_NOFOLLOW", 0) | flags, 0o666)


def _take(path: str) -> int | None:
    """The handle that holds the lock, or None if it is taken."""
    handle = open_lock(path, os.O_CREAT)
    try:
        with suppress(OSError):  # so that the folder's other users can wait for it
            os.chmod(handle, 0o666)
        # Its last holder removes the file, perhaps between our opening and our locking it.
        with suppress(FileNotFoundError):
            if try_lock(handle) and os.path.samestat(os.fstat(handle), os.lstat(path)):
                return os.dup(handle)
        return None
    finally:
        os.close(handle)


@contextmanager
def alone(directory: File) -> Iterator[None]:
    """Run a short block while no other save changes the folder, and with signals deferred. Blocks may nest."""
    folder = directory.path
    holder, path = (os.getpid(), threading.get_ident(), folder), os.path.join(folder, _FOLDER_LOCK)
    if directory.remote or holder in _held:  # a store has no locks
        yield
        return
    polls = 0
    while True:
        with signals.deferred():
            try:
                handle, waiting = _take(path), True
            except OSError:  # no locks here, or no such folder yet
                handle, waiting = None, False
            if handle is not None or not waiting:
                _held.add(holder)
                try:
                    yield
                finally:
                    _held.discard(holder)
                    with suppress(OSError):
                        os.unlink(path)
                    if handle is not None:
                        os.close(handle)
                return
        polls += 1
        if polls == _PATIENCE_POLLS:
            warnings.warn(f"waiting for another save into {folder} to finish", stacklevel=2)
        time.sleep(_POLL_SECONDS)
