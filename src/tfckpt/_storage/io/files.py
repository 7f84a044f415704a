"""From a path or URL to a `File`. The layers above this package take all their file types from here."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from tfckpt._storage.io.base import File, MemoryReader, Reader
from tfckpt._storage.io.local import LocalFile
from tfckpt.errors import UsageError

__all__ = ["ARCHIVE_ENDINGS", "File", "LocalFile", "MemoryReader", "Reader", "file_at", "output_at", "through_archives"]

ARCHIVE_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".txz", ".tar.bz2", ".tbz2", ".zip")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def file_at(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> File:
    """The file for a path or URL that the user gave. Never call this with text from a checkpoint.

    The path may go on inside an archive, as in `model.tar.gz/labels.txt`.
    """
    return through_archives(_plain_file(path, storage_options))


def through_archives(file: File) -> File:
    """The member that is meant, if one of the path's folders is an archive."""
    archive = _file_on_the_way(file)
    if archive is None:
        return file
    from tfckpt._storage.io.archives.paths import path_inside

    return path_inside(archive, file) or file


def _file_on_the_way(file: File) -> File | None:
    """A file in the place of one of the path's folders. A server is asked only about names that suit an archive."""
    while (parent := file.parent) != file:
        file = parent
        if file.remote and not file.name.lower().endswith(ARCHIVE_ENDINGS):
            continue
        if file.is_file():
            return file
        if file.is_dir():
            break
    return None


def _plain_file(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None) -> File:
    text = os.fsdecode(path)
    if not _URL.match(text):
        return LocalFile(text if os.path.lexists(text) else os.path.expanduser(text))
    if local := re.match("(?i)file://(?:localhost)?(?=/)", text):
        from urllib.request import url2pathname

        return LocalFile(url2pathname(text[local.end() :]))
    from tfckpt._storage.io.remote.files import remote_file

    return remote_file(text, storage_options or {})


def output_at(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> File:
    """Like `file_at`, for a path that will be written."""
    if not os.fspath(path):  # as from a shell variable that is not set
        raise UsageError("the output path is empty; name a file or a folder")
    return _plain_file(path, storage_options)
