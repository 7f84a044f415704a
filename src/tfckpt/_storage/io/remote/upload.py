"""Publishing files in an object store, where nothing can be renamed and only one object changes at a time.

Everything is first written to a local temporary directory, so a failed read or a refused edit never touches
the store. New files are then uploaded, the index last. To replace files, the new ones are uploaded to a
hidden folder; only then is the old index deleted, and the store copies them into place. So the destination
opens as the old checkpoint, as the new one or not at all, and one of the two is always whole in the store.

A file that should be new is sent on the condition that it still is. So of two saves to one new path, one fails.
"""

from __future__ import annotations

import os
import uuid
import warnings
from collections.abc import Callable
from contextlib import suppress

from tfckpt._lazy import extra
from tfckpt._storage.io import progress
from tfckpt._storage.io.base import File
from tfckpt._storage.io.refusals import refuse_strangers
from tfckpt._storage.io.remote.files import RemoteFile
from tfckpt._storage.io.stage import Stage
from tfckpt.errors import Error, NotFoundError, UnsupportedError


class Upload:
    def __init__(self, destination: File) -> None:
        if not isinstance(destination, RemoteFile) or destination.is_web:
            cause = "is on a web server, which can only be read; write to a local path, s3:// or gs://"
            raise UnsupportedError(cause, file=destination)
        self._destination, self._store = destination, destination.site.store

    def publish(self, stage: Stage, check: Callable[[], list[str]]) -> None:
        """`check` returns the files to replace, or refuses."""
        self._destination.site.forget()
        try:
            old = check()
            refuse_strangers(self._destination, sorted({*stage.names} - {*old}), "output")
            if old and len({*old, *stage.names}) > 1:
                self._replace(stage, old)
            else:
                self._upload(stage, self._destination, must_be_new=not old)
        finally:
            self._destination.site.forget()

    def _upload(self, stage: Stage, folder: RemoteFile, must_be_new: bool) -> None:
        sent: list[str] = []
        try:
            with progress.phase("Uploading", sum(os.path.getsize(stage.path(name)) for name in stage.names)):
                for name in stage.names:
                    self._put(stage.path(name), folder.child(name), must_be_new)
                    sent.append(name)
        except BaseException:
            self._tidy(folder, sent if sent != stage.names else [])
            raise

    def _put(self, path: str, target: RemoteFile, must_be_new: bool) -> None:
        callback = extra("fsspec", "remote", "A URL").Callback()
        callback.relative_update = progress.advance
        try:
            self._store.put(path, target.url, callback, must_be_new)
        except NotFoundError:
            raise NotFoundError("cannot be written: its bucket or folder does not exist", file=target) from None

    def _replace(self, stage: Stage, old: list[str]) -> None:
        folder = self._destination
        hidden = folder.child(f".tfckpt-{uuid.uuid4().hex[:8]}")
        self._upload(stage, hidden, must_be_new=False)
        try:
            for name in reversed(old):
                self._store.call("rm_file", folder.child(name).url)
            for name in stage.names:
                self._store.call("cp_file", folder.child(name).url, hidden.child(name).url)
        except BaseException:
            warnings.warn(f"{folder} was not fully replaced; the new files are whole in {hidden}", stacklevel=2)
            raise
        self._tidy(hidden, stage.names)

    def _tidy(self, folder: RemoteFile, names: list[str]) -> None:
        with suppress(Error):  # what is left over is clutter, and no reason to hide the real outcome
            for name in reversed(names):
                self._store.call("rm_file", folder.child(name).url)
