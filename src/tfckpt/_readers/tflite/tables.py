"""The tables of a flatbuffer that is not trusted. Only the pages of the file that hold them are read."""

from __future__ import annotations

import mmap
import struct
from typing import Any

import flatbuffers
from flatbuffers import number_types

from tfckpt import _names
from tfckpt._storage.io.files import Reader
from tfckpt.errors import CorruptError

#: By their letters in `struct`.
_NUMBERS = {
    "?": number_types.BoolFlags,
    "b": number_types.Int8Flags,
    "B": number_types.Uint8Flags,
    "i": number_types.Int32Flags,
    "I": number_types.Uint32Flags,
    "q": number_types.Int64Flags,
    "Q": number_types.Uint64Flags,
    "f": number_types.Float32Flags,
}
#: Many tables can point at one long vector, so a small file could keep a reader busy for hours.
_MOST_REREADS = 8
#: What a table in a vector counts as, in bytes.
_TABLE_COST = 32
#: Offsets have 31 bits. A larger file has only its buffers after that.
_LONGEST = 1 << 31


class FlatBuffer:
    """`size` bytes of a file, from `start`. Every position counts from there."""

    def __init__(self, reader: Reader, start: int = 0, size: int | None = None) -> None:
        self.reader, self.start = reader, start
        self.size = reader.size if size is None else size
        self.memory = mmap.mmap(-1, min(self.size, _LONGEST) or 1)  # a page takes room only once it is written
        self._page = reader.file.gap
        self._fetched: set[int] = set()
        self._allowance = _MOST_REREADS * self.size

    def damage(self, cause: str) -> CorruptError:
        return CorruptError(f"is cut short or damaged: {cause}. Copy it again", file=self.reader.file)

    def require(self, position: int, size: int, what: str = "a table") -> None:
        if not 0 <= position <= position + size <= self.size:
            end, whole = self.start + position + size, self.start + self.size
            raise self.damage(f"{what} would end at byte {end:,} of {whole:,}")

    def fetch(self, position: int, size: int) -> None:
        self.require(position, size)
        if position + size > len(self.memory):
            raise self.damage("a table lies past the end of the flatbuffer")
        for page in range(position // self._page, (position + size - 1) // self._page + 1):
            if page not in self._fetched:
                self._fetched.add(page)
                with memoryview(self.memory) as view:
                    first = page * self._page
                    self.reader.read_into(view[first : min(first + self._page, self.size)], self.start + first)

    def spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise self.damage("its tables overlap")

    def read(self, position: int, size: int) -> bytes:
        self.fetch(position, size)
        self.spend(size)
        return self.memory[position : position + size]

    @property
    def root(self) -> FlatTable:
        return FlatTable(self, 0).at(0)


class FlatTable(flatbuffers.table.Table):  # type: ignore[misc]
    """A field goes by its number in the schema. One that is absent is its default, or is empty."""

    def __init__(self, buffer: FlatBuffer, position: int) -> None:
        buffer.require(position, 0)
        super().__init__(buffer.memory, position)
        self.buffer = buffer

    def Get(self, flags: Any, off: int) -> Any:
        self.buffer.fetch(off, flags.bytewidth)
        return super().Get(flags, off)

    def _follow(self, position: int) -> int:
        return position + int(self.Get(_NUMBERS["I"], position))

    def _place(self, field: int) -> int:
        offset: int = self.Offset(4 + 2 * field)
        return offset and offset + self.Pos

    def at(self, position: int) -> FlatTable:
        """The table that the offset at this position points to."""
        return FlatTable(self.buffer, self._follow(position))

    def number(self, field: int, kind: str, default: Any = 0) -> Any:
        place = self._place(field)
        return self.Get(_NUMBERS[kind], place) if place else default

    def span(self, field: int) -> tuple[int, int]:
        """Where a vector's elements start, and how many it claims to have."""
        if not (place := self._place(field)):
            return 0, 0
        start = self._follow(place)
        return start + 4, self.Get(_NUMBERS["I"], start)

    def numbers(self, field: int, kind: str) -> tuple[Any, ...]:
        start, count = self.span(field)
        return struct.unpack(f"<{count}{kind}", self.buffer.read(start, count * struct.calcsize(kind))) if count else ()

    def content(self, field: int) -> bytes:
        return self.buffer.read(*self.span(field))

    def text(self, field: int) -> str:
        return _names.decode(self.content(field))

    def table(self, field: int) -> FlatTable | None:
        place = self._place(field)
        return self.at(place) if place else None

    def tables(self, field: int) -> list[FlatTable]:
        start, _ = self.span(field)
        offsets = self.numbers(field, "I")
        self.buffer.spend(_TABLE_COST * len(offsets))
        return [FlatTable(self.buffer, start + 4 * number + offset) for number, offset in enumerate(offsets)]
