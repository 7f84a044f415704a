"""Files behind a URL.

Every file that is derived from one URL shares a `Site`, which remembers what the server has said: which
files exist, and the indexes and headers that were read. Tensors' values are not kept.
"""

from __future__ import annotations

import re
import threading
from collections import deque
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from tfckpt._lazy import extra
from tfckpt._storage.io.base import File, Reader
from tfckpt._storage.io.remote.store import Denied, RemoteStore, Status, changed_remotely, shown
from tfckpt._storage.io.remote.web import Web
from tfckpt.errors import Error, NotFoundError, UnsupportedError

#: Files that hold no weights and are read in many small pieces.
_READ_WHOLE = re.compile(r"checkpoint|.*\.(?:index|json)", re.DOTALL)
_WHOLE_BYTES = 32 << 20
_KEPT_BYTES = 300 << 10  # a table's block
_KEPT_PIECES = 64
_URL_PUNCTUATION = "/%:@!$&'()*+,;=?[]"


class Site:
    def __init__(self, store: RemoteStore) -> None:
        self.store = store
        self._statuses: dict[str, Status | Denied | None] = {}
        self._listings: dict[str, dict[str, Status] | None] = {}
        self._pieces: deque[tuple[str, int, bytes]] = deque(maxlen=_KEPT_PIECES)
        self._locks: dict[str, threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Site, (self.store,)

    def forget(self) -> None:
        self._statuses.clear()
        self._listings.clear()
        self._pieces.clear()

    def listing(self, url: str) -> dict[str, Status] | None:
        if url not in self._listings:
            self._listings[url] = self.store.listing(url)
        return self._listings[url]

    def knows(self, url: str) -> bool:
        """Whether `status` would answer without a request."""
        return url in self._statuses or self._listings.get(url.rpartition("/")[0]) is not None

    def status(self, url: str) -> Status | Denied | None:
        directory, _, name = url.rpartition("/")
        if (listed := self._listings.get(directory)) is not None:
            return listed.get(name)
        with self._locks.setdefault(url, threading.Lock()):
            if url not in self._statuses:
                try:
                    self._statuses[url] = self.store.status(url)
                except Denied as error:
                    self._statuses[url] = error
            return self._statuses[url]

    def kept(self, url: str, offset: int, size: int) -> memoryview | None:
        for owner, start, piece in self._pieces.copy():
            if owner == url and start <= offset and offset + size <= start + len(piece):
                return memoryview(piece)[offset - start : offset - start + size]
        return None

    def keep(self, url: str, offset: int, size: int, opened: Status) -> None:
        buffer = bytearray(size)
        self.store.read_into(url, memoryview(buffer), offset, opened)
        self._pieces.append((url, offset, bytes(buffer)))


class RemoteFile(File):
    """`key` is the path below the site's root, as it goes in a URL. `path` is safe to print; `url` is not.

    A query string is passed on to the neighbouring files, since one token often covers a whole folder.
    """

    remote = True
    gap = 64 << 10

    def __init__(self, site: Site, key: str, query: str = "") -> None:
        self.site, self._key, self._query = site, key, query
        self.is_web = isinstance(site.store, Web)
        self.url = site.store.root + key + query
        self.path = shown(self.url)
        self._opened: Status | None = None
        self._index: File | None = None

    @property
    def name(self) -> str:
        name = self._key.rpartition("/")[2]
        return unquote(name, errors="surrogateescape") if self.is_web else name

    @property
    def parent(self) -> RemoteFile:
        return RemoteFile(self.site, self._key.rpartition("/")[0], self._query)

    def _quoted(self, text: str) -> str:
        return quote(text, errors="surrogateescape") if self.is_web else text

    def child(self, name: str) -> RemoteFile:
        return RemoteFile(self.site, f"{self._key}/{self._quoted(name)}", self._query)

    def plus(self, suffix: str) -> RemoteFile:
        # At the root, a suffix would lengthen the name of the host.
        return RemoteFile(self.site, (self._key or "/") + self._quoted(suffix), self._query)

    def _status(self) -> Status | None:
        status = self.site.status(self.url) if self._key else Status(False)
        return status if isinstance(status, Status) else None

    def is_file(self) -> bool:
        return (status := self._status()) is not None and status.is_file

    def is_dir(self) -> bool:
        return (status := self._status()) is not None and not status.is_file

    def names(self) -> list[str]:
        return sorted(name for name in self.site.listing(self.url) or () if name not in (".", ".."))

    def modified(self) -> float:
        return status.modified if (status := self._status()) else 0.0

    def explain_absence(self) -> None:
        if isinstance(status := self.site.status(self.url), Denied):
            raise Denied(status.cause, file=self)

    def pin(self, index: File | None = None) -> None:
        """A request for each shard would slow a listing down. If the index is unchanged later, it serves as well."""
        if self._opened is None and self.site.knows(self.url):
            self._opened = self._status()
        if self._opened is None:
            self._index = index

    def _compare(self, status: Status | None) -> None:
        if self._opened and (status is None or self._opened.differs(status.size, status.version)):
            raise changed_remotely(self.url)

    def confirm(self) -> None:
        self._compare(self.site.store.status(self.url))

    def open(self) -> Reader:
        status = self._status()
        if status is None or not status.is_file:
            self.explain_absence()
            raise NotFoundError("no such file", file=self)
        self._compare(status)
        if self._opened is None and self._index is not None:
            self._index.confirm()
        self._opened = status
        return _RemoteReader(self, status)


class _RemoteReader(Reader):
    def __init__(self, file: RemoteFile, status: Status) -> None:
        self.file, self.size, self._site, self._url, self._status = file, status.size, file.site, file.url, status
        self._whole = status.size <= _WHOLE_BYTES and bool(_READ_WHOLE.fullmatch(file.name))
        self._unconfirmed = False

    def expect(self, offset: int, size: int, ahead: int = 0) -> None:
        size = min(size, self.size - offset)
        if 0 < size <= (_WHOLE_BYTES if self._whole else _KEPT_BYTES) and not self._site.kept(self._url, offset, size):
            span = (0, self.size) if self._whole else (offset, min(max(size, ahead), self.size - offset))
            self._unconfirmed = not self._site.store.replies_name_versions
            self._site.keep(self._url, *span, self._status)

    def read(self, offset: int, size: int) -> bytearray:
        """Headers come this way, and are often read twice."""
        self.expect(offset, size)
        return super().read(offset, size)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        if offset + len(buffer) > self.size:
            raise self.too_short(offset + len(buffer))
        if kept := self._site.kept(self._url, offset, len(buffer)):
            buffer[:] = kept
        elif buffer:
            self._unconfirmed = not self._site.store.replies_name_versions
            self._site.store.read_into(self._url, buffer, offset, self._status)

    def __exit__(self, kind: object = None, error: object = None, *_: object) -> None:
        if error is None or isinstance(error, Error):  # Ctrl-C does not wait for another request
            self.close()

    def close(self) -> None:
        """Raises if the file was replaced while it was being read."""
        if self._unconfirmed:
            self._unconfirmed = False
            try:
                self.file.confirm()
            except Error:
                self._site.forget()  # it may have kept a piece of the new version
                raise


def remote_file(url: str, options: Mapping[str, Any]) -> RemoteFile:
    scheme, _, rest = url.partition("://")
    scheme, query = scheme.lower(), ""
    # fsspec's own configuration is made explicit, so that it travels to a cluster's workers.
    options = {**extra("fsspec", "remote", "A URL").config.conf.get(scheme, {}), **options}
    if web := scheme in ("http", "https"):
        rest, mark, query = rest.partition("#")[0].partition("?")
        query = mark + quote(query, _URL_PUNCTUATION)
    elif "::" in rest:
        raise UnsupportedError(
            "is a chained URL, which tfckpt does not read. To open an archive, give its own URL", file=shown(url)
        )
    host, slash, key = rest.partition("/")
    key = (slash + key).rstrip("/")
    site = Site((Web if web else RemoteStore)(f"{scheme}://{host}", options))
    return RemoteFile(site, quote(key, _URL_PUNCTUATION, errors="surrogateescape") if web else key, query)
