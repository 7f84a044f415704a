"""Hidden working folders that do not outlive their work.

Each holds a file named `owner`, which its process keeps locked and which names its machine. If the process
is killed, the lock is free, and the next process to look removes the folder.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tfckpt._storage.io import signals
from tfckpt._storage.io.files import HOST
from tfckpt._storage.io.locks import open_lock, try_lock

_PREFIX = ".tfckpt-"
_NAME = re.compile(r"\.tfckpt-\w{8}")
_OWNER = "owner"
#: Some network mounts keep their locks on one machine, so another machine's folder must also have been idle.
_IDLE_SECONDS = 3600


class Scratch:
    """A folder that this process holds, until `remove` or `release`."""

    def __init__(self, path: str, handle: int) -> None:
        self.path = path
        self._handle: int | None = handle

    @classmethod
    def inside(cls, parent: str) -> Scratch:
        try:
            path = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
        except OSError as error:
            error.filename = parent
            raise
        try:
            handle = open_lock(os.path.join(path, _OWNER), os.O_CREAT)
            # The file is empty until it is locked, and for good where it cannot be. Others leave such a folder alone.
            with suppress(OSError):
                while not try_lock(handle):  # another process is having a look
                    time.sleep(0.001)
                os.write(handle, f"{HOST}\n".encode())
        except BaseException:
            shutil.rmtree(path, ignore_errors=True)
            raise
        return cls(path, handle)

    def release(self) -> None:
        """Leave the folder for a later process to deal with."""
        if self._handle is not None:
            os.close(self._handle)
            self._handle = None

    def remove(self) -> None:
        """`owner` goes last, so that a removal that is cut short is taken up again."""
        with suppress(OSError):
            for entry in list(os.scandir(self.path)):
                if entry.is_dir(follow_symlinks=False):
                    shutil.rmtree(entry.path)
                elif entry.name != _OWNER:
                    os.unlink(entry.path)
            self.release()
            os.unlink(os.path.join(self.path, _OWNER))
            os.rmdir(self.path)
        self.release()


def _is_idle(path: str) -> bool:
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in ("", *names))
    return time.time() - max(os.lstat(path).st_mtime for path in paths) > _IDLE_SECONDS


def _adopted(path: str) -> Scratch | None:
    """The folder, if its process is known to be dead."""
    handle = open_lock(os.path.join(path, _OWNER))
    try:
        owner = os.read(handle, 1024) if try_lock(handle) else b""
        if owner == f"{HOST}\n".encode() or (owner and _is_idle(path)):
            return Scratch(path, os.dup(handle))
        return None
    finally:
        os.close(handle)


def abandoned(parent: str) -> list[Scratch]:
    """The working folders that dead processes left in `parent`. The caller removes or releases each."""
    found = []
    with suppress(OSError):
        for name in filter(_NAME.fullmatch, os.listdir(parent)):
            path = os.path.join(parent, name)
            with suppress(OSError, ValueError):  # another user's, or no working folder at all
                if not os.path.islink(path) and (scratch := _adopted(path)):
                    found.append(scratch)
    return found


@contextmanager
def temporary_folder() -> Iterator[str]:
    """Like `tempfile.TemporaryDirectory`, but also removed on SIGTERM, or by the next use after a kill."""
    parent = os.path.join(tempfile.gettempdir(), "")
    with signals.unwinding():
        for dead in abandoned(parent):
            # TMPDIR may be where a save's output was going, and what that left may be needed to finish it.
            if os.path.isdir(os.path.join(dead.path, "temporary")):
                dead.remove()
            dead.release()
        scratch = Scratch.inside(parent)
        try:
            os.mkdir(folder := os.path.join(scratch.path, "temporary"))
            yield folder
        finally:
            with signals.deferred():
                scratch.remove()
