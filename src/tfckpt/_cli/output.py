"""Printing. Names come from files, so nothing reaches a terminal with its control characters.

The reader of the output may have left, as in `tfckpt diff A B | head -1`. The command then finishes its work
silently, so that its exit status and the files it writes are the usual ones.
"""

from __future__ import annotations

import io
import os
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, TextIO

import click

from tfckpt._graph import shapes
from tfckpt._names import printable

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer
    from rich.progress import Progress

WIDEST_COLUMN = 100
_PIECES_PER_WRITE = 2000
_QUIET_SECONDS = 0.5


def say(line: str = "") -> None:
    """One line of results."""
    sys.stdout.write(printable(line) + "\n")


def notice(message: str) -> None:
    """A notice or an error, which may have several lines."""
    sys.stderr.write("tfckpt: " + "\n  ".join(map(printable, message.split("\n"))) + "\n")


def print_json(value: object) -> None:
    """Strict JSON: callers turn NaN and infinity into null or text first."""
    import json

    sys.stdout.write(json.dumps(value, allow_nan=False, indent=2 if sys.stdout.isatty() else None) + "\n")


def write_all(pieces: Iterable[str]) -> None:
    """Text that is printable already, in few calls and bounded memory."""
    rest = iter(pieces)
    while some := list(islice(rest, _PIECES_PER_WRITE)):
        sys.stdout.write("".join(some))


def table_lines(header: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[str] = ()) -> list[str]:
    """Aligned columns that are never cut short, so names can be copied. `right` names the numeric ones."""
    cells = [header, *rows]
    if not all(map(str.isprintable, map("".join, cells))):
        cells = [[printable(cell) for cell in row] for row in cells]
    widths = [min(WIDEST_COLUMN, max(map(len, column))) for column in zip(*cells, strict=True)]
    layout = "  ".join(f"%{'' if title in right else '-'}{w}s" for title, w in zip(header, widths, strict=True))
    return [layout % tuple(row) for row in cells]


def print_lines(title: str, lines: Iterable[str]) -> None:
    """The lines of a table, which are printable already."""
    if sys.stdout.isatty():
        title = click.style(title.rstrip(), bold=True)
    sys.stdout.write(title.rstrip() + "\n")
    write_all(line.rstrip() + "\n" for line in lines)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[str] = ()) -> None:
    title, *lines = table_lines(header, rows, right)
    print_lines(title, lines)


def print_filled_columns(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A table without the columns that are empty."""
    shown = [column for column in range(len(header)) if any(row[column] for row in rows)]
    print_table([header[column] for column in shown], [[row[column] for column in shown] for row in rows])


def shape_text(shape: Iterable[int | None] | None) -> str:
    return shapes.shape_text(shape, unknown="?")


def number_text(value: float | None) -> str:
    if value is None:
        return "-"
    return str(value) if isinstance(value, int) else f"{value:.4g}"


def dtype_text(dtype: str, stored_as: str | None) -> str:
    return f"{dtype} from {stored_as}" if stored_as else dtype


def size_text(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.95:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class _QuietStream(io.FileIO):
    """Discards all that is written after a failure. A closed pipe is no error; a full disk is raised once."""

    failed = False

    def write(self, data: ReadableBuffer, /) -> int:
        try:
            if not self.failed:
                return super().write(data)
        except OSError as error:
            self.failed = True
            if not isinstance(error, BrokenPipeError):
                raise
        return memoryview(data).nbytes


def _prepared(stream: TextIO | None) -> TextIO:
    if stream is None:  # closed before the start, as by `>&-`
        return open(os.devnull, "w", errors="backslashreplace")
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    if stream.isatty():
        stream.reconfigure(errors="backslashreplace")
        return stream
    buffer = io.BufferedWriter(_QuietStream(stream.fileno(), "w", closefd=False))
    promptly = stream.line_buffering or stream.write_through
    return io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=promptly)


def prepare_streams() -> None:
    sys.stdout, sys.stderr = _prepared(sys.stdout), _prepared(sys.stderr)


def _drawn(label: str, done: int, total: int) -> Progress:
    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn())
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        *columns,
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,  # results stay on stdout
    )
    bar.add_task(label, total=total, completed=done)
    return bar


class ProgressBar:
    """One bar at a time on stderr, once the work has gone on for a while. It is wiped before a result is printed."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._shown: Progress | None = None
        self._lock = threading.RLock()

    def update(self, label: str, done: int, total: int) -> None:
        with self._lock:
            if done >= total:
                self.close()
            elif self._shown:
                self._shown.update(self._shown.task_ids[0], description=label, completed=done, total=total)
            elif time.monotonic() - self._since > _QUIET_SECONDS:
                self._shown = _drawn(label, done, total)
                self._shown.start()

    def close(self) -> None:
        with self._lock:
            if self._shown:
                self._shown.stop()
            self._shown = None
