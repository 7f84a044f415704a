"""Object stores and whatever else fsspec can reach, behind the few calls that tfckpt needs.

A store is given whole URLs. It never hands back other bytes than those asked for: a reply of the wrong
length is asked for again, and then reported.

A request that fails for a passing reason is tried again, no sooner than the server asks.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import email.utils
import re
import time
import warnings
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from tfckpt._lazy import extra
from tfckpt._storage.io.base import changed
from tfckpt._storage.io.progress import WAKE_SECONDS, advance
from tfckpt.errors import Error, ExistsError, NotFoundError, UnsupportedError, UsageError

T = TypeVar("T")

#: The pause before each attempt, in seconds.
PAUSES = (0.0, 0.1, 0.5, 2.0)
_LONGEST_WAIT = 300
_NOTABLE_WAIT = 3

_SECRET_OPTION = re.compile("key|secret|token|pass|auth|cred|cookie|header|connection", re.IGNORECASE)
#: How a store that copies only part of S3, or an older botocore, refuses a conditional write.
_NO_CONDITIONS = re.compile("not implemented|not supported|Unknown parameter", re.IGNORECASE)
_ADVICE = "check the credentials, or for a public bucket ask for anonymous access, as with FSSPEC_S3_ANON=true"


class Transient(Exception):
    """A failure that may not happen again. `wait` is how many seconds the server asked for."""

    def __init__(self, cause: str, wait: float = 0.0) -> None:
        super().__init__(cause)
        self.wait = wait


def _seconds_at(date: str) -> float | None:
    try:
        parsed = email.utils.parsedate_tz(date)
        return None if parsed is None else email.utils.mktime_tz(parsed)
    except (ValueError, OverflowError):
        return None


def asked_wait(headers: Mapping[str, str]) -> float:
    """Retry-After, which is a number of seconds or a date by the server's own clock."""
    text = headers.get("Retry-After", "").strip()
    if text.isascii() and text.isdigit():
        return float(text)
    until = _seconds_at(text)
    return 0.0 if until is None else max(0.0, until - (_seconds_at(headers.get("Date", "")) or time.time()))


class Retrier:
    """All requests to one server share one, so that every thread waits when one is told to."""

    def __init__(self) -> None:
        self._not_before = 0.0

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := max(end, self._not_before) - time.monotonic()) > 0:
            time.sleep(min(left, WAKE_SECONDS))
            advance(0)  # lets a cancellation through

    def run(self, attempt: Callable[[], T], file: str) -> T:
        for pause in PAUSES:
            self._pause(pause)
            try:
                return attempt()
            except Transient as error:
                cause, wait = str(error), error.wait
            if wait > _LONGEST_WAIT:
                raise Error(f"cannot be fetched now: {cause}; it says to try again in {wait:,.0f} seconds", file=file)
            if wait > _NOTABLE_WAIT:
                warnings.warn(f"{file}: {cause}, and asks for a wait of {wait:.0f} seconds", stacklevel=2)
            self._not_before = max(self._not_before, time.monotonic() + wait)
        raise Error(f"cannot be fetched: {cause} ({len(PAUSES)} attempts); try again, or download it", file=file)


class Denied(Error, PermissionError):
    """Where listing is forbidden, this is also how a store says that a file is absent."""


class Status(NamedTuple):
    is_file: bool
    size: int = 0
    modified: float = 0.0
    #: The ETag, or whatever else the server changes with the content. Empty if it has nothing of the kind.
    version: str = ""

    def differs(self, size: int | None, version: str) -> bool:
        """Whether a reply that states these is about another version of the file."""
        return size not in (None, self.size) or bool(version and self.version and version != self.version)


def version_of(tag: object) -> str:
    """One server may quote an ETag or mark it as weak in one reply, and not in the next."""
    return str(tag or "").removeprefix("W/").strip('"')


def changed_remotely(url: str) -> Error:
    return changed(shown(url), "on the server")


def shown(url: str) -> str:
    """The URL without the credentials that it may hold."""
    if url.lower().startswith(("http://", "https://")):
        return re.sub("://[^/]*@", "://", re.split("[?#]", url)[0], count=1)
    return re.sub("://[^/:]*:[^/]*@", "://", url, count=1)


def wait(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> T:
    """Run it on fsspec's loop. Unlike fsspec's own `sync`, this gives up when the task is cancelled."""
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        while not concurrent.futures.wait([future], WAKE_SECONDS).done:
            advance(0)
        return future.result()
    finally:
        future.cancel()


def _secrets(value: object, secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _secrets(inner, secret or bool(_SECRET_OPTION.search(str(key))))
    elif secret and isinstance(value, str) and len(value) > 4:
        yield value


def _status(info: Mapping[str, Any]) -> Status:
    when = next(filter(None, map(info.get, ("LastModified", "mtime", "last_modified", "created"))), 0.0)
    when = when.timestamp() if isinstance(when, datetime) else when
    seconds = when if isinstance(when, float | int) else 0.0
    tag = next(filter(None, map(info.get, ("ETag", "generation", "etag", "blob_id"))), round(seconds, 5))
    return Status(info["type"] != "directory", int(info.get("size") or 0), seconds, version_of(tag))


class RemoteStore:
    """`root` is the URL of the host or bucket. Only that and the options are pickled."""

    def __init__(self, root: str, options: Mapping[str, Any]) -> None:
        self.root, self.options = root, dict(options)
        self.retrier = Retrier()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.root, self.options)

    @cached_property
    def fs(self) -> Any:
        fsspec = extra("fsspec", "remote", "A URL")
        try:
            fsspec.get_filesystem_class(self.root.partition("://")[0])
        except ImportError as error:
            cause = f"needs another package, such as s3fs for s3:// or gcsfs for gs:// ({error})"
            raise UnsupportedError(cause, file=shown(self.root)) from None
        except ValueError:
            raise UsageError("is a kind of URL that fsspec does not know", file=shown(self.root)) from None
        with self.explained(self.root):
            return fsspec.core.url_to_fs(self.root, **self.options)[0]

    def _described(self, error: BaseException) -> str:
        text = re.sub(r"""\w+://[^\s"']+""", lambda found: shown(found[0]), str(error))
        for secret in _secrets(self.options):
            text = text.replace(secret, "...")
        return text or type(error).__name__

    @contextmanager
    def explained(self, url: str) -> Iterator[None]:
        """Each back end has exceptions of its own. They are not chained, since they can quote credentials."""
        try:
            yield
        except (Error, Transient, InterruptedError, MemoryError):
            raise
        except FileNotFoundError:
            raise NotFoundError("no such file", file=shown(url)) from None
        except Exception as error:
            text = self._described(error)
            if isinstance(error, FileExistsError) or "PreconditionFailed" in str(error.__cause__):
                raise ExistsError("was written by another program during this save", file=shown(url)) from None
            if isinstance(error, PermissionError) or re.search("Forbidden|Anonymous caller|Invalid Cred", text):
                raise Denied(f"access is denied ({text}); {_ADVICE}", file=shown(url)) from None
            advice = _ADVICE if "credentials" in text.lower() else "check the URL and the storage options"
            raise Error(f"the request failed ({text}); {advice}", file=shown(url)) from None

    def call(self, method: str, url: str, *before: object, **arguments: Any) -> Any:
        """`fs.method(*before, url, **arguments)`."""
        fs = self.fs
        with self.explained(url):
            if method != "cat_file":
                fs.invalidate_cache()  # fsspec shares file systems, and their listings, across the process
            if fs.async_impl:
                return wait(getattr(fs, f"_{method}")(*before, url, **arguments), fs.loop)
            return getattr(fs, method)(*before, url, **arguments)

    def status(self, url: str) -> Status | None:
        try:
            return _status(self.call("info", url))
        except NotFoundError:
            return None

    def listing(self, url: str) -> dict[str, Status] | None:
        """A directory's entries, or None where they cannot be known."""
        try:
            entries = self.call("ls", url, detail=True)
        except NotFoundError:
            return {}
        except Denied:
            return None
        inside = self.fs._strip_protocol(url).strip("/") + "/"
        found = {("/" + info["name"].strip("/")).removeprefix("/" + inside.lstrip("/")): info for info in entries}
        return {name: _status(info) for name, info in found.items() if name and "/" not in name}

    def put(self, path: str, url: str, callback: object, must_be_new: bool) -> None:
        if must_be_new:
            try:
                self.call("put_file", url, path, callback=callback, mode="create")
                return
            except Error as error:
                if not _NO_CONDITIONS.search(error.cause):
                    raise
        self.call("put_file", url, path, callback=callback)

    @property
    def replies_name_versions(self) -> bool:
        """If not, `read_into` cannot tell that the file was replaced, and its status must be asked for afterwards."""
        return hasattr(self.fs, "call_s3")

    async def _from_s3(self, url: str, start: int, end: int, opened: Status) -> bytes:
        """s3fs's `cat_file` drops the ETag that comes with the bytes."""
        bucket, key, version = self.fs.split_path(url)
        options = {**self.fs.req_kw, **({"VersionId": version} if version else {})}
        reply = await self.fs._call_s3(
            "get_object", Bucket=bucket, Key=key, Range=f"bytes={start}-{end - 1}", **options
        )
        try:
            if opened.differs(None, version_of(reply.get("ETag"))):
                raise changed_remotely(url)
            content: bytes = await reply["Body"].read()
        except Error:
            raise
        except Exception:  # each layer below has its own way to say so
            raise Transient("the connection was dropped") from None
        finally:
            reply["Body"].close()
        return content

    def _fetch(self, url: str, start: int, end: int, opened: Status) -> Any:
        if self.replies_name_versions:
            with self.explained(url):
                return wait(self._from_s3(url, start, end, opened), self.fs.loop)
        # The other file systems, such as hf://, would read megabytes ahead of each range and then drop them.
        options = {} if self.fs.async_impl else {"cache_type": "none"}
        return self.call("cat_file", url, start=start, end=end, **options)

    def read_into(self, url: str, buffer: memoryview, offset: int, opened: Status) -> None:
        """`opened` is the version of the file that is wanted."""

        def attempt() -> None:
            content = self._fetch(url, offset, offset + len(buffer), opened)
            if len(content) == opened.size:  # the range was ignored, or was the whole file
                content = memoryview(content)[offset : offset + len(buffer)]
            if len(content) != len(buffer):
                raise Transient(f"the reply has {len(content):,} bytes where {len(buffer):,} were asked for")
            buffer[:] = content

        self.retrier.run(attempt, shown(url))
