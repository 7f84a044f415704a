"""From a path or URL to a `File`. The layers above `_io` take all their file types from here."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from tfckpt._io.base import File, Reader, Window
from tfckpt._io.local import LocalFile
from tfckpt.errors import UsageError

__all__ = ["File", "LocalFile", "Reader", "Window", "file_at", "output_at"]

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def file_at(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> File:
    """The file for a path or URL that the user gave. Never call this with text from a checkpoint."""
    text = os.fsdecode(path)
    if not _URL.match(text):
        return LocalFile(text if os.path.lexists(text) else os.path.expanduser(text))
    if local := re.match("(?i)file://(?:localhost)?(?=/)", text):
        from urllib.request import url2pathname

        return LocalFile(url2pathname(text[local.end() :]))
    from tfckpt._io.remote.files import remote_file

    return remote_file(text, storage_options or {})


def output_at(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> File:
    """Like `file_at`, for a path that will be written."""
    if not os.fspath(path):  # as from a shell variable that is not set
        raise UsageError("the output path is empty; name a file or a folder")
    return file_at(path, storage_options)
