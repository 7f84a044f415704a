"""Writing several files so that a crash at any point leaves the whole old set or the whole new one.

Files are written and synced in a hidden directory beside their destination. Where nothing is replaced,
they are then renamed into place, the index last.

Replacing is harder: old and new files have the same names, and no rename swaps three files at once.
So each old file is first exchanged for a symbolic link that leads, through one link named `current`, to
that same file. One rename then points `current` at the new files, and the links are exchanged for those.
Where links cannot be made, the old files are moved into the hidden directory, the index first.
"""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from tfckpt._io.files import File
from tfckpt._io.progress import advance
from tfckpt.errors import ExistsError

_SYNC_SECONDS = 0.05


class Stage:
    """New files for one directory. They are published in the order written, so write the index last."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._root = tempfile.mkdtemp(prefix=".tfckpt-", dir=directory)
        os.chmod(self._root, os.stat(directory).st_mode & 0o777 | 0o700)
        self._names: list[str] = []
        self._needed = False  # True while the hidden directory holds the only copy of something

    def _path(self, area: str, name: str) -> str:
        path = os.path.join(self._root, area, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return path

    def _target(self, name: str) -> str:
        return os.path.join(self._directory, name)

    @contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with open(self._path("new", name), "x+b") as out:
                with _syncing(out.fileno()):
                    yield out
                out.flush()
                os.fsync(out.fileno())
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # a failed write names no file
                error.filename = self._target(name)
            raise
        self._names.append(name)

    def write(self, name: str, content: bytes) -> None:
        with self.create(name) as out:
            out.write(content)

    def copy(self, name: str, source: File) -> None:
        with source.open() as reader, self.create(name) as out:
            for piece in reader.pieces(0, reader.size, source.piece):
                out.write(piece)
                advance(0)  # shows that the work goes on, and lets a cancellation through

    def publish(self, old: list[str]) -> None:
        """Put the new files in place of the `old` ones, which are listed with their index last."""
        for name in self._names:
            os.makedirs(os.path.dirname(self._target(name)), exist_ok=True)
        if len({*old, *self._names}) == 1:
            os.replace(self._path("new", self._names[0]), self._target(self._names[0]))
        elif old and self._link_old(old):
            self._swap(old)
        else:
            self._move(old)
        self._sync(self._names)

    def _link_old(self, old: list[str]) -> bool:
        try:
            for name in old:
                os.link(os.path.realpath(self._target(name)), self._path("old", name))
            os.symlink("old", self._path("", "current"), target_is_directory=True)
            os.symlink("new", self._path("", "next"), target_is_directory=True)
        except (OSError, NotImplementedError):
            shutil.rmtree(os.path.join(self._root, "old"), ignore_errors=True)
            return False
        return os.name == "posix"  # Windows cannot rename one directory link over another

    def _swap(self, old: list[str]) -> None:
        names = list(dict.fromkeys([*old, *self._names]))
        scratch = self._path("", "scratch")
        self._needed = True
        try:
            for name in names:
                here = os.path.realpath(os.path.dirname(self._target(name)))
                there = os.path.join(os.path.realpath(self._root), "current", name)
                os.symlink(os.path.relpath(there, here), scratch)
                os.replace(scratch, self._target(name))
            self._sync(names)
            os.replace(self._path("", "next"), self._path("", "current"))
            _sync_directory(self._root)
        finally:
            # Success or not, turn the links back into the files that they now lead to.
            area = os.readlink(self._path("", "current"))
            for name in names:
                if os.path.exists(self._path(area, name)):
                    os.replace(self._path(area, name), self._target(name))
                elif os.path.islink(self._target(name)):
                    os.unlink(self._target(name))
            self._needed = False

    def _move(self, old: list[str]) -> None:
        moves = [(self._target(name), self._path("aside", name)) for name in reversed(old)]
        moves += [(self._path("new", name), self._target(name)) for name in self._names]
        done: list[tuple[str, str]] = []
        self._needed = True
        try:
            for move in moves:
                if move is moves[-1]:
                    self._sync(self._names)
                os.replace(*move)
                done.append(move)
        except BaseException:
            for source, target in reversed(done):
                os.replace(target, source)
            self._needed = False
            raise
        self._needed = False

    def _sync(self, names: list[str]) -> None:
        for directory in {os.path.dirname(self._target(name)) for name in names}:
            _sync_directory(directory)

    def discard(self) -> None:
        if not self._needed:
            shutil.rmtree(self._root, ignore_errors=True)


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

    thread = threading.Thread(target=sync)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    if failures:
        raise failures[0]


def _sync_directory(path: str) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def _identity(file: File) -> object:
    if file.remote:
        return file.path
    try:
        status = os.stat(file.path)
    except OSError:
        return file.path
    return status.st_dev, status.st_ino


def refuse_overwrite(existing: Iterable[File], overwrite: bool, inputs: Iterable[File]) -> None:
    existing = list(existing)
    protected = {_identity(file) for file in inputs} if existing else set()
    for file in existing:
        if _identity(file) in protected:
            raise ExistsError("is an input, and inputs are never changed; write to another path", file=file)
        if file.is_dir():
            raise ExistsError("is a directory; name a file inside it", file=file)
    if existing and not overwrite:
        raise ExistsError("exists; pass --force (overwrite=True) to replace it", file=existing[-1])


def _stage_for(directory: File) -> Stage:
    if directory.remote:
        from tfckpt._io.remote import RemoteFile
        from tfckpt._io.upload import Upload

        assert isinstance(directory, RemoteFile)
        return Upload(directory)
    os.makedirs(directory.path, exist_ok=True)
    return Stage(directory.path)


@contextmanager
def staged(directory: File, replaces: Iterable[str], overwrite: bool, inputs: Iterable[File]) -> Iterator[Stage]:
    """Publish what the block writes, unless it raises.

    `replaces` names every file that the result may take the place of, with the index last. Those that
    exist need `overwrite`, and those that are not written again are removed.
    """
    old = [name for name in replaces if directory.child(name).is_file() or directory.child(name).is_dir()]
    refuse_overwrite(map(directory.child, old), overwrite, inputs)
    stage = _stage_for(directory)
    try:
        yield stage
        stage.publish(old)
    finally:
        stage.discard()


@contextmanager
def staged_file(file: File, overwrite: bool, inputs: Iterable[File]) -> Iterator[IO[bytes]]:
    """Write one file that appears whole or not at all."""
    with staged(file.parent, [file.name], overwrite, inputs) as stage, stage.create(file.name) as out:
        yield out
