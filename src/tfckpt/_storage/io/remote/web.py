"""Web servers, through fsspec's HTTP session.

fsspec's own reads look at neither the status nor Content-Range, so a server that ignores Range would be
misread. Here every reply must say which bytes it holds. One that sends the whole file instead is
downloaded once, to a temporary file.
"""

from __future__ import annotations

import re
import threading
import warnings
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from typing import Any, TypeVar

from tfckpt._storage.io.base import Spool
from tfckpt._storage.io.remote.store import (
    Denied,
    RemoteStore,
    Status,
    Transient,
    asked_wait,
    changed_remotely,
    shown,
    version_of,
    wait,
)
from tfckpt.errors import Error, NotFoundError

T = TypeVar("T")

_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19}|\*)")
_ABSENT = (404, 410)
_BUSY = (408, 429, 500, 502, 503, 504)
_CONNECT_SECONDS, _SILENT_SECONDS = 20, 60
_NOTABLE_BYTES = 1 << 20


def _encoded(reply: Any) -> bool:
    """Whether lengths and ranges count compressed bytes, and not the file's own."""
    return bool(reply.headers.get("Content-Encoding", "identity").lower() != "identity")


def _refuse_failure(reply: Any, url: str) -> None:
    answer = f"the server answered {reply.status}"
    if reply.status in _ABSENT:
        raise NotFoundError("no such file", file=shown(url))
    if reply.status in (401, 403):
        raise Denied(f"access is denied ({answer}); check the credentials, or sign the link again", file=shown(url))
    if reply.status in _BUSY:
        raise Transient(answer, asked_wait(reply.headers))
    if reply.status not in (200, 206):
        raise Error(f"cannot be fetched: {answer}; check the URL", file=shown(url))


def _range_of(reply: Any) -> tuple[int, int, int | None]:
    """Where a partial reply starts and ends, and the length of the whole file."""
    found = _CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", "").strip())
    if not found or _encoded(reply):
        raise Transient("the reply does not say which bytes of the file it holds")
    return int(found[1]), int(found[2]) + 1, None if found[3] == "*" else int(found[3])


def _version(reply: Any) -> str:
    # Apache marks the ETag of a reply that it has compressed.
    return version_of(reply.headers.get("ETag") or reply.headers.get("Last-Modified")).removesuffix("-gzip")


def _file(reply: Any, size: int) -> Status:
    return Status(True, size, version=_version(reply))


class Web(RemoteStore):
    replies_name_versions = True

    def __init__(self, root: str, options: Mapping[str, Any]) -> None:
        super().__init__(root, options)
        self._copies: dict[str, Spool] = {}
        self._ranged: set[str] = set()
        #: Held until Range is known to work, so that one thread downloads a whole file, and not eight.
        self._locks: dict[str, threading.Lock] = {}

    def _request(self, method: str, url: str, span: str, handle: Callable[[Any], Awaitable[T]]) -> T:
        fs = self.fs
        import aiohttp
        import yarl

        options = {"allow_redirects": True, **fs.kwargs}
        headers = {**options.pop("headers", {}), "Accept-Encoding": "identity", **({"Range": span} if span else {})}
        if "timeout" not in fs.client_kwargs:  # aiohttp's default limits a whole download to five minutes
            limit = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_SILENT_SECONDS)
            options.setdefault("timeout", limit)

        async def exchange() -> T:
            session = await fs.set_session()
            try:
                # Taken as encoded, since quoting it afresh would break a signature.
                async with session.request(method, yarl.URL(url, encoded=True), headers=headers, **options) as reply:
                    return await handle(reply)
            except aiohttp.ClientConnectorError as error:
                raise Transient(str(error)) from None
            except (aiohttp.ClientPayloadError, aiohttp.ClientConnectionError, TimeoutError) as error:
                silent = isinstance(error, TimeoutError)
                raise Transient("the server is silent" if silent else "the connection was dropped") from None

        with self.explained(url):
            return self.retrier.run(lambda: wait(exchange(), fs.loop), shown(url))

    async def _download(self, reply: Any, url: str) -> Spool:
        copy = Spool()
        async for piece in reply.content.iter_any():
            copy.append(piece)
        self._copies[url] = copy
        return copy

    def status(self, url: str) -> Status | None:
        async def by_head(reply: Any) -> Status | None:
            if reply.status in _ABSENT or (reply.status in _BUSY and "Retry-After" in reply.headers):
                _refuse_failure(reply, url)
            if reply.status == 200 and reply.url.path.endswith("/") and reply.content_type == "text/html":
                return Status(False)  # a directory's page
            sized = reply.status == 200 and reply.content_length and not _encoded(reply)
            return _file(reply, reply.content_length) if sized else None

        async def by_get(reply: Any) -> Status | None:
            if reply.status == 416:
                return Status(True, 0)
            _refuse_failure(reply, url)
            if reply.status == 206:
                size = _range_of(reply)[2]
                return None if size is None else _file(reply, size)
            return await by_head(reply) or _file(reply, (await self._download(reply, url)).size)

        try:
            # A link that is signed for GET refuses HEAD.
            found = self._request("HEAD", url, "", by_head) or self._request("GET", url, "bytes=0-0", by_get)
            return found or self._request("GET", url, "", by_get)
        except NotFoundError:
            return None

    def listing(self, url: str) -> dict[str, Status] | None:
        return None

    def read_into(self, url: str, buffer: memoryview, offset: int, opened: Status) -> None:
        while buffer:  # a server may send less than it was asked for, and say so
            with nullcontext() if url in self._ranged else self._locks.setdefault(url, threading.Lock()):
                count = 0 if url in self._copies else self._read_some(url, buffer, offset, opened)
            if copy := self._copies.get(url):
                if copy.size != opened.size:
                    raise changed_remotely(url)
                copy.read_into(buffer, offset)
                return
            buffer, offset = buffer[count:], offset + count

    def _read_some(self, url: str, buffer: memoryview, offset: int, opened: Status) -> int:
        size = opened.size

        async def receive(reply: Any) -> int:
            if reply.status == 416:
                raise changed_remotely(url)
            _refuse_failure(reply, url)
            if opened.differs(None, _version(reply)):
                raise changed_remotely(url)
            if reply.status == 200:
                if (received := (await self._download(reply, url)).size) != size:
                    del self._copies[url]
                    raise Transient(f"the reply has {received:,} bytes, and the file had {size:,}")
                return 0
            start, end, total = _range_of(reply)
            if total not in (None, size):
                raise changed_remotely(url)
            if not start <= offset < end:
                raise Transient("the reply holds other bytes than those asked for")
            return await _receive_part(reply, buffer[: end - offset], offset - start, end - start)

        count = self._request("GET", url, f"bytes={offset}-{offset + len(buffer) - 1}", receive)
        if count:
            self._ranged.add(url)
        elif size > max(_NOTABLE_BYTES, len(buffer)):
            warnings.warn(f"{shown(url)}: the server ignores Range, so all of it was downloaded", stacklevel=2)
        return count


async def _receive_part(reply: Any, buffer: memoryview, skip: int, length: int) -> int:
    """Fill the buffer from `skip` bytes into a reply that claims to have `length`."""
    at = 0
    async for piece in reply.content.iter_any():
        first, last = max(at, skip), min(at + len(piece), skip + len(buffer))
        if first < last:
            buffer[first - skip : last - skip] = memoryview(piece)[first - at : last - at]
        at += len(piece)
        if at > length:
            break
    if at != length:
        raise Transient(f"the reply is not the {length:,} bytes that it claims to be")
    return len(buffer)
