"""What every kind of file can do. A `File` is a picklable name; a `Reader` is the short-lived handle.

A `File` stays with the version that it first opened. If that is replaced, further reads fail, so that
the header of one version is never used on the bytes of another.
"""

from __future__ import annotations

import io
import re
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, Self

from tfckpt.errors import CorruptError, Error, UnsupportedError

_PAGE = 4 << 10


def parts_of(path: str) -> tuple[str, ...]:
    """A path that was written on Windows may have backslashes between its parts."""
    return tuple(part for part in re.split(r"[/\\]", path) if part not in ("", "."))


def changed(file: object, where: str = "on disk") -> Error:
    return Error(f"has changed {where} since it was opened; open it again", file=file)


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

    def __exit__(self, kind: object = None, error: object = None, *_: object) -> None:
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

    def is_dir(self) -> bool:
        return False

    def names(self) -> list[str]:
        """The directory's entries, sorted; empty where it is absent or cannot be listed."""
        return []

    def modified(self) -> float:
        """When it was written. What has no time of its own has that of its parent."""
        return self.parent.modified()

    @abstractmethod
    def open(self) -> Reader: ...

    def pin(self, index: File | None = None) -> None:  # noqa: B027 - a part of another file has that file's version
        """Stay with the present version, though it is read only later. `index` is the file that describes it."""

    def confirm(self) -> None:  # noqa: B027 - a part of another file has that file's version
        """Raise if the file has been replaced since it was first opened."""

    def explain_absence(self) -> None:  # noqa: B027 - a local file that seems absent is absent
        """Raise the reason, if the file only seems to be absent."""

    @property
    def container(self) -> File:
        """The outermost archive that this file is in. Most files are their own container."""
        return self

    @property
    def on_disk(self) -> bool:
        """Whether another program could open `path`."""
        return not self.remote and self.container is self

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


class MemoryReader(Reader):
    """A byte range that is already in memory, read at the file's own offsets."""

    def __init__(self, reader: Reader, offset: int, size: int) -> None:
        self.file, self.size, self.offset = reader.file, reader.size, offset
        if offset + size > reader.size:
            raise reader.too_short(offset + size)
        self.content = bytearray(size)
        self.bytes = memoryview(self.content)
        reader.read_into(self.bytes, offset)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        start = offset - self.offset
        buffer[:] = self.bytes[start : start + len(buffer)]


class Section(Reader):
    """A byte range of another reader, read as a file of its own."""

    def __init__(self, file: File, whole: Reader, offset: int, size: int) -> None:
        self.file, self.size, self._whole, self._offset = file, size, whole, offset

    def expect(self, offset: int, size: int, ahead: int = 0) -> None:
        self._whole.expect(self._offset + offset, size, ahead)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        if offset + len(buffer) > self.size:
            raise self.too_short(offset + len(buffer))
        self._whole.read_into(buffer, self._offset + offset)

    def close(self) -> None:
        self._whole.close()


class Spool(Reader):
    """A temporary local copy of something that can only be read from its start.

    The file has no name, so it goes with this object or with the process, however that ends.
    """

    def __init__(self, pieces: Iterable[bytes | bytearray] = ()) -> None:
        import tempfile

        self._handle = tempfile.TemporaryFile()  # noqa: SIM115 - closed when this object is collected
        weakref.finalize(self, self._handle.close)
        self._lock = threading.Lock()
        self.size = 0
        for piece in pieces:
            self.append(piece)

    def append(self, piece: bytes | bytearray | memoryview) -> None:
        with self._lock:
            self._handle.seek(0, io.SEEK_END)
            self.size += self._handle.write(piece)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        with self._lock:
            self._handle.seek(offset)
            self._handle.readinto(buffer)

    def reader(self, file: File) -> Reader:
        """A reader that stands in for `file`, and refuses to read past the end."""
        return Section(file, self, 0, self.size)


class SeekingReader(io.RawIOBase):
    """A file object over a `Reader`, for libraries that want one."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._size, self._position = reader, reader.size, 0
        #: Why a read failed, for libraries that raise an exception of their own in its place.
        self.failure: BaseException | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self._size - self._position)
        buffer = bytearray(left if size is None or size < 0 else min(size, left))
        self.readinto(buffer)
        return bytes(buffer)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self._size - self._position)]
        if view:
            try:
                self._reader.expect(self._position, len(view), _PAGE)
                self._reader.read_into(view, self._position)
            except (Error, KeyboardInterrupt, InterruptedError) as error:
                self.failure = error
                raise
        self._position += len(view)
        return len(view)
