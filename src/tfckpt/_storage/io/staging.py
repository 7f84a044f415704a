"""The one way to write an output: a file, a set of files or a folder, which appears whole or not at all.

An input is never replaced, and an earlier output only with `overwrite`. Nothing else is touched. These
checks are made before the work, and again at its end with the folder locked, so two saves never mix.
"""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO

from tfckpt._storage.io import refusals, signals
from tfckpt._storage.io.atomic_replace import NEW, Exchange
from tfckpt._storage.io.base import File
from tfckpt._storage.io.checksums import Checksums
from tfckpt._storage.io.locks import alone
from tfckpt._storage.io.scratch import Scratch, abandoned, temporary_folder
from tfckpt._storage.io.stage import Stage
from tfckpt.errors import ExistsError


def _clear(directory: str, scratch: Scratch) -> None:
    try:
        with suppress(OSError):  # it stays for the next save, and the first error is the one to report
            if Exchange(directory, scratch.path).finish():
                scratch.remove()
            else:
                warnings.warn(f"{scratch.path} holds files of an interrupted save, so it is kept", stacklevel=2)
    finally:
        scratch.release()


def _clear_abandoned(directory: str) -> None:
    for scratch in abandoned(directory):
        _clear(directory, scratch)


@contextmanager
def _staged_locally(
    directory: File, check: Callable[[], list[str]], size: int, then: Callable[[], None]
) -> Iterator[Stage]:
    if os.path.lexists(directory.path) and not directory.is_dir():
        raise ExistsError("is not a folder, so nothing can be written inside it", file=directory)
    with alone(directory):
        _clear_abandoned(directory.path)
        check()
    refusals.refuse_no_space(directory.path, size)
    os.makedirs(directory.path, exist_ok=True)
    scratch = None
    try:
        with signals.deferred():
            scratch = Scratch.inside(directory.path)
        stage = Stage(os.path.join(scratch.path, NEW), directory)
        yield stage
        with alone(directory):
            _clear_abandoned(directory.path)
            old = check()
            refusals.refuse_links(directory, stage.names)
            refusals.refuse_strangers(directory, sorted({*stage.names} - {*old}), "output")
            exchange = Exchange(directory.path, scratch.path)
            try:
                exchange.publish(old, stage.names)
            finally:
                exchange.finish()
            then()
    finally:
        if scratch:
            with signals.deferred():
                _clear(directory.path, scratch)


@contextmanager
def _uploaded(directory: File, check: Callable[[], list[str]], size: int, then: Callable[[], None]) -> Iterator[Stage]:
    from tfckpt._storage.io.remote.upload import Upload

    upload = Upload(directory)
    check()
    with temporary_folder() as folder:
        refusals.refuse_no_space(folder, size)
        stage = Stage(folder, directory)
        yield stage
        upload.publish(stage, check)
    then()


@contextmanager
def staged(
    directory: File,
    replaces: Callable[[], Iterable[str]],
    overwrite: bool,
    inputs: Iterable[File],
    size: int = 0,
    then: Callable[[], None] = lambda: None,
    checksums: Checksums | None = None,
) -> Iterator[Stage]:
    """Publish what the block writes, unless it raises.

    `replaces` lists the files of an earlier output, with the index last. Those that exist need `overwrite`,
    and those that are not written again are removed. `size` is the least that the block will write, in bytes.
    `then` runs right after the files appear, before another save or a Ctrl-C can come between.
    With `checksums`, the files are replaced only if they are as tfckpt wrote them. The block writes their blank.
    """
    listed_inputs = cache(lambda: list(inputs))  # listing them may take a look at the graph
    if directory.container is not directory:
        raise ExistsError("is an archive, so nothing can be written inside it", file=directory.container)

    def check() -> list[str]:
        old = [name for name in replaces() if refusals.exists(directory.child(name))]
        refusals.refuse_links(directory, old)
        if old:
            refusals.refuse_overwrite(map(directory.child, old), overwrite, listed_inputs())
        if old and checksums:
            checksums.refuse_changed(old)
        return old

    publishing = _uploaded if directory.remote else _staged_locally
    with signals.unwinding(), publishing(directory, check, size, then) as new:
        yield new
        if checksums:
            checksums.fill_in(new)


@contextmanager
def staged_file(file: File, overwrite: bool, inputs: Iterable[File]) -> Iterator[IO[bytes]]:
    """Write one file."""
    with staged(file.parent, lambda: [file.name], overwrite, inputs) as stage, stage.create(file.name) as out:
        yield out


def require_space(output: File, size: int) -> None:
    """Refuse an output of `size` bytes that has no room, even once the remains of killed saves are removed."""
    if output.remote:
        with temporary_folder():
            refusals.refuse_no_space(tempfile.gettempdir(), size)
        return
    try:
        refusals.refuse_no_space(output.path, size)
    except refusals.NoSpaceError:
        directory = output if output.is_dir() else output.parent
        with alone(directory):
            _clear_abandoned(directory.path)
        refusals.refuse_no_space(output.path, size)


def check_output(file: File, overwrite: bool, inputs: Iterable[File]) -> None:
    """Refuse now what `staged_file` would refuse, before long work or another output."""
    refusals.refuse_overwrite(filter(refusals.exists, [file]), overwrite, inputs)
