"""Paths and ranged reads. A `File` is a picklable name; a `Reader` is the short-lived handle."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Self

from tfckpt.errors import CorruptError, NotFoundError, UnsupportedError

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


class Reader(ABC):
    """An open file with no seek position. `size` is its length when it was opened."""

    file: File
    size: int

    @abstractmethod
    def read_into(self, buffer: memoryview, offset: int) -> None:
        """Fill the whole buffer, or raise."""

    def read(self, offset: int, size: int) -> bytearray:
        if offset + size > self.size:
            raise self.too_short(offset + size)
        buffer = bytearray(size)
        self.read_into(memoryview(buffer), offset)
        return buffer

    def pieces(self, offset: int, size: int, step: int = 1 << 20) -> Iterator[bytearray]:
        """A range, at most `step` bytes at a time."""
        for at in range(0, size, step):
            yield self.read(offset + at, min(step, size - at))

    def expect(self, offset: int, size: int, ahead: int = 0) -> None:  # noqa: B027 - only requests are worth saving
        """A hint that this range, and perhaps up to `ahead` bytes from its start, will be read in small pieces."""

    def too_short(self, needed: int) -> CorruptError:
        return CorruptError(f"ends before byte {needed:,}; copy it again", file=self.file)

    def close(self) -> None:  # noqa: B027 - readers that hold nothing need not override it
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class File(ABC):
    """A path that may or may not exist: a file, a directory or a checkpoint prefix."""

    path: str
    #: True where a request costs far more than its bytes.
    remote = False
    #: Reading this many unwanted bytes is cheaper than making another request.
    gap = 32 << 10

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def parent(self) -> File: ...

    @abstractmethod
    def child(self, name: str) -> File:
        """`name` is relative, with `/` between its parts."""

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def is_dir(self) -> bool: ...

    @abstractmethod
    def names(self) -> list[str]:
        """The directory's entries, sorted; empty where it is absent or cannot be listed."""

    @abstractmethod
    def modified(self) -> float: ...

    @abstractmethod
    def open(self) -> Reader: ...

    def explain_absence(self) -> None:  # noqa: B027 - a local file that seems absent is absent
        """Raise the reason, if the file only seems to be absent."""

    @property
    def piece(self) -> int:
        """How much to read at a time when streaming."""
        return 8 << 20 if self.remote else 1 << 20

    def plus(self, suffix: str) -> File:
        return self.parent.child(self.name + suffix)

    def size(self) -> int:
        with self.open() as reader:
            return reader.size

    def head(self, size: int) -> bytes:
        with self.open() as reader:
            return bytes(reader.read(0, min(size, reader.size)))

    def read_all(self, limit: int) -> bytes:
        with self.open() as reader:
            if reader.size > limit:
                raise UnsupportedError(f"has {reader.size:,} bytes; the limit is {limit:,}", file=self)
            return bytes(reader.read(0, reader.size))

    def __str__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.path!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self.path == other.path

    def __hash__(self) -> int:
        return hash(self.path)


class LocalFile(File):
    def __init__(self, path: str) -> None:
        # Absolute, so that a later chdir or another process reads the same file. `link/..` is the
        # parent of the link's target, which abspath alone gets wrong.
        if os.pardir in path.split(os.sep):
            path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        self.path = os.path.abspath(path)

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def parent(self) -> File:
        return LocalFile(os.path.dirname(self.path))

    def child(self, name: str) -> File:
        return LocalFile(os.path.join(self.path, name))

    def is_file(self) -> bool:
        return os.path.isfile(self.path)

    def is_dir(self) -> bool:
        return os.path.isdir(self.path)

    def names(self) -> list[str]:
        try:
            return sorted(os.listdir(self.path))
        except (OSError, ValueError):
            return []

    def modified(self) -> float:
        return os.path.getmtime(self.path)

    def open(self) -> Reader:
        return _LocalReader(self)


class _LocalReader(Reader):
    def __init__(self, file: LocalFile) -> None:
        self.file = file
        try:
            self._handle = open(file.path, "rb", buffering=0)  # noqa: SIM115 - closed by close()
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            raise NotFoundError("no such file", file=file) from None
        self.size = os.fstat(self._handle.fileno()).st_size

    def read_into(self, buffer: memoryview, offset: int) -> None:
        # Each reader has its own handle and serves one thread, so seeking is safe and portable.
        self._handle.seek(offset)
        done = 0
        while done < len(buffer):
            count = self._handle.readinto(buffer[done:])
            if not count:
                raise self.too_short(offset + len(buffer))
            done += count

    def close(self) -> None:
        self._handle.close()


class Window(Reader):
    """A byte range that is already in memory, read at the file's own offsets."""

    def __init__(self, reader: Reader, offset: int, size: int) -> None:
        self.file, self.size, self.offset = reader.file, reader.size, offset
        if offset + size > reader.size:
            raise reader.too_short(offset + size)
        self.bytes = memoryview(bytearray(size))
        reader.read_into(self.bytes, offset)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        start = offset - self.offset
        buffer[:] = self.bytes[start : start + len(buffer)]


def file_at(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> File:
    """The file for a path or URL that the user gave. Never call this with text from a checkpoint."""
    text = os.fsdecode(path)
    if not _URL.match(text):
        return LocalFile(text if os.path.lexists(text) else os.path.expanduser(text))
    if local := re.match("(?i)file://(?:localhost)?(?=/)", text):
        from urllib.request import url2pathname

        return LocalFile(url2pathname(text[local.end() :]))
    from tfckpt._io.remote import remote_file

    return remote_file(text, storage_options or {})
