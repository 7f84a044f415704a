"""Asking for a file's blocks before they are written, which spares ext4 from accounting for them page by page."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import IO

_WORTH_IT = 1 << 20
_KEEP_SIZE = 1  # FALLOC_FL_KEEP_SIZE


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
    """Say that `size` bytes come next. Only a hint: the file's size stays, and a full disk is met by the write."""
    if size >= _WORTH_IT and (fallocate := _fallocate()):
        with suppress(OSError):  # a stream that is no local file
            fallocate(out.fileno(), _KEEP_SIZE, out.tell(), size)
