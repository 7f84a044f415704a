"""Standard output and error whose reader may have left, as in `tfckpt diff A B | head -1`.

The command then finishes its work unheard, so that its exit status and the files it writes are the usual ones.
"""

from __future__ import annotations

import io
import os
import sys
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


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
