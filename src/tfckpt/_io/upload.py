"""Publishing files in an object store, where nothing can be renamed and only one object changes at a time.

Everything is first written to a local temporary directory, so a failed read or a refused edit never touches
the store. New files are then uploaded, the index last. To replace files, the new ones are uploaded to a
hidden folder; only then is the old index deleted, and the store copies them into place. So the destination
opens as the old checkpoint, as the new one or not at all, and one of the two is always whole in the store.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import uuid
import warnings
from contextlib import suppress

from tfckpt._io import progress
from tfckpt._io.remote import RemoteFile
from tfckpt._io.staging import Stage
from tfckpt._lazy import extra
from tfckpt.errors import Error, NotFoundError, UnsupportedError


class Upload(Stage):
    def __init__(self, destination: RemoteFile) -> None:
        if destination.is_web:
            cause = "is on a web server, which can only be read; write to a local path, s3:// or gs://"
            raise UnsupportedError(cause, file=destination)
        self._destination, self._store = destination, destination.site.store
        super().__init__(tempfile.mkdtemp(prefix="tfckpt-"))

    def publish(self, old: list[str]) -> None:
        try:
            if old and len({*old, *self._names}) > 1:
                self._replace(old)
            else:
                self._upload(self._destination)
        finally:
            self._destination.site.forget()

    def _upload(self, folder: RemoteFile) -> None:
        sizes = {name: os.path.getsize(self._path("new", name)) for name in self._names}
        sent: list[str] = []
        try:
            with progress.phase("Uploading", sum(sizes.values())):
                for name in self._names:
                    self._put(name, folder.child(name))
                    sent.append(name)
        except BaseException:
            self._tidy(folder, sent if sent != self._names else [])
            raise

    def _put(self, name: str, target: RemoteFile) -> None:
        callback = extra("fsspec", "remote", "A URL").Callback()
        callback.relative_update = progress.advance
        try:
            self._store.call("put_file", target.url, self._path("new", name), callback=callback)
        except NotFoundError:
            raise NotFoundError("cannot be written: its bucket or folder does not exist", file=target) from None

    def _replace(self, old: list[str]) -> None:
        folder = self._destination
        hidden = folder.child(f".tfckpt-{uuid.uuid4().hex[:8]}")
        self._upload(hidden)
        try:
            for name in reversed(old):
                self._store.call("rm_file", folder.child(name).url)
            for name in self._names:
                self._store.call("cp_file", folder.child(name).url, hidden.child(name).url)
        except BaseException:
            warnings.warn(f"{folder} was not fully replaced; the new files are whole in {hidden}", stacklevel=2)
            raise
        self._tidy(hidden, self._names)

    def _tidy(self, folder: RemoteFile, names: list[str]) -> None:
        with suppress(Error):  # what is left over is clutter, and no reason to hide the real outcome
            for name in reversed(names):
                self._store.call("rm_file", folder.child(name).url)

    def discard(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)
