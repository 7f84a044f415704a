"""Reading V1 checkpoints: one sorted table per shard, with the values inside.

    key ""         every tensor's name, shape, dtype and slices
    a slice's key  {data=2 {name=1, slice=2, data=3}}, the last a TensorProto with only its typed list

Even an unsliced tensor is under a slice's key. The only checksums are those of the table's blocks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from tfckpt import _names
from tfckpt._lazy import Array, np
from tfckpt._storage import protobuf
from tfckpt._storage.io import limits
from tfckpt._storage.io.progress import advance
from tfckpt._storage.io.table import Handle, Table
from tfckpt._storage.io.wire import delimited_fields
from tfckpt._storage.protobuf import Message
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.constants import listed_values
from tfckpt._storage.tensors.data import Data, by_key, region_of_whole, smaller_chunks
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._storage.tensors.partitioned import Part, assemble, read_extents, region_of, slice_key
from tfckpt._storage.tensors.regions import Region, Shape, checked_shape, shape_of
from tfckpt._storage.tensors.stored import Packed, Shard
from tfckpt.errors import CorruptError, Error, UnsupportedError

#: The fields whose packed form is the array's own bytes.
_RAW_FIELDS = {"float32": 5, "float64": 6, "complex64": 9, "complex128": 12}
_LARGE_BLOCK = 1 << 20
#: A block is closed once it reaches 256 KiB, so its last record starts before this.
_HEAD = (256 << 10) + (8 << 10)


class _Blocks:
    """A table, and the small block that was read last: its neighbours are usually wanted next."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._last: tuple[Handle, dict[bytes, memoryview]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Blocks, (self.table,)

    def values(self, handle: Handle) -> dict[bytes, memoryview]:
        last = self._last
        if last is None or last[0] != handle:
            with self.table.file.open() as reader:
                block = self.table.block(reader, handle)
            last = (handle, {key: memoryview(block)[start:end] for key, start, end in self.table.records(block)})
            self._last = last if handle.size <= _LARGE_BLOCK else None
        return last[1]


def _payload(buffer: bytes | memoryview, start: int, end: int, field: int) -> tuple[int, int] | None:
    """Where the packed values lie in a slice's message."""
    try:
        for wanted in (2, 3, field):
            start, end = next((a, b) for number, a, b in delimited_fields(buffer, start, end) if number == wanted)
    except (StopIteration, IndexError):
        return None
    return start, end


class V1Slice(Data):
    def __init__(self, name: str, dtype: DType, shape: Shape, blocks: _Blocks, key: bytes) -> None:
        self.name, self.dtype, self.shape, self.blocks, self.key = name, dtype, shape, blocks, key
        self.file = blocks.table.file
        handle = blocks.table.handle_for(key)
        if handle is None:
            raise self._named(blocks.table.damage("its table lacks a block"))
        if self.size > handle.size * limits.SNAPPY_RATIO:
            raise self._absent()
        self.handle = handle

    def _absent(self) -> CorruptError:
        cause = f"is listed as {self.dtype.name} {list(self.shape)}, but the file does not hold those values"
        return CorruptError(cause, file=self.file, tensor=self.name)

    def _named(self, error: CorruptError) -> CorruptError:
        return CorruptError(f"cannot be read: this file {error.cause}", file=self.file, tensor=self.name)

    @cached_property
    def _in_place(self) -> Packed | None:
        """A large list of floats is an ordinary array in the file, so it can be streamed."""
        table, (offset, size) = self.blocks.table, self.handle
        if size <= _LARGE_BLOCK or self.dtype.name not in _RAW_FIELDS:
            return None
        with self.file.open() as reader:
            if reader.read(offset + size, 1) != b"\0":
                return None
            head, shard = bytes(reader.read(offset, _HEAD)), Shard(self.file, expected=reader.size)
        try:
            records = table.leading_records(head, size)
            found = next(((start, end) for key, start, end in records if key == self.key), None)
        except (CorruptError, UnsupportedError):
            return None  # the head is not verified yet; reading the whole block tells what is wrong
        span = found and _payload(head, *found, _RAW_FIELDS[self.dtype.name])
        if not span or span[1] - span[0] != self.nbytes:
            return None
        return Packed(self.name, self.dtype, self.shape, shard, offset + span[0], self.nbytes, None)

    def _decode(self) -> Array:
        try:
            value = self.blocks.values(self.handle).get(self.key, b"")
        except CorruptError as error:
            raise self._named(error) from None
        advance(len(value))
        field = _RAW_FIELDS.get(self.dtype.name)
        span = _payload(value, 0, len(value), field) if field else None
        if span and span[1] - span[0] == self.nbytes:
            return np.frombuffer(value[span[0] : span[1]], self.dtype.numpy).reshape(self.shape).copy()
        message = protobuf.parse("SavedTensorSlices", value, self.file, self.name)
        try:
            return listed_values(message.data.data, self.dtype).reshape(self.shape)
        except ValueError:
            raise self._absent() from None

    def check(self, region: Region | None = None) -> None:
        if self.handle.size <= _LARGE_BLOCK:
            self._decode()
            return
        try:
            with self.file.open() as reader:
                self.blocks.table.check_block(reader, self.handle)
        except CorruptError as error:
            raise self._named(error) from None

    def load(self) -> Array:
        if self._in_place is None:
            return self._decode()
        self.check()
        return self._in_place.load()

    def read(self, region: Region) -> Array:
        return self._in_place.read(region) if self._in_place else region_of_whole(self, region)

    def chunks(self) -> Iterator[Array]:
        if self._in_place is None:
            yield from smaller_chunks([self._decode().reshape(-1)], self.chunk_elements)
        else:
            self.check()
            yield from self._in_place.chunks()

    @property
    def nbytes(self) -> int:
        if self.dtype.kind != "string":
            return super().nbytes
        try:
            return sum(map(len, self._decode().flat))
        except CorruptError:
            return 0  # listing goes on; reading reports the damage

    @property
    def position(self) -> tuple[str, int]:
        return self.file.path, self.handle.offset


def first_value(table: Table) -> bytes:
    """The value under the empty key: a V1 file's list of tensors, or a V2 header."""
    key, value = table.first() or (None, b"")
    if key != b"":
        raise table.damage("it has no header, so it is some other kind of table")
    return value


def is_v1(table: Table) -> bool:
    return first_value(table).startswith(b"\x0a")


def _add(found: dict[str, tuple[DType, Shape, list[Part]]], meta: Message, blocks: _Blocks) -> None:
    name, dtype, file = _names.decode(meta.name), dtypes.from_enum(meta.type), blocks.table.file
    if len(meta.name) > limits.NAME_BYTES:
        raise UnsupportedError(f"has a name beyond the limit of {limits.NAME_BYTES:,} bytes", file=file)
    shape = checked_shape((dim.size for dim in meta.shape.dim), file, name)
    *agreed, parts = found.setdefault(name, (dtype, shape, []))
    if agreed != [dtype, shape] or dtype.kind == "opaque":
        raise CorruptError("has conflicting or impossible types", file=file, tensor=name)
    for proto in meta.slice:
        extents = read_extents(proto, shape, file, name)
        piece = shape_of(region_of(extents, shape))
        parts.append(Part(extents, V1Slice(name, dtype, piece, blocks, slice_key(meta.name, extents))))


def read_v1(tables: list[Table], report: Callable[[Error], None] | None = None) -> dict[str, Data]:
    """With `report`, a tensor that cannot be found is passed to it and left out, rather than raised."""
    found: dict[str, tuple[DType, Shape, list[Part]]] = {}
    lost = set()
    for table in tables:
        blocks = _Blocks(table)
        listed = protobuf.parse("SavedTensorSlices", first_value(table), table.file).meta.tensor
        if len(found) + len(listed) > limits.ENTRIES:
            raise UnsupportedError(f"has more entries than the limit of {limits.ENTRIES:,}", file=table.file)
        for meta in listed:
            try:
                _add(found, meta, blocks)
            except Error as error:
                if report is None:
                    raise
                report(error)
                lost.add(error.tensor)
    return by_key({name: assemble(name, *found[name], tables[0].file) for name in found if name not in lost})
