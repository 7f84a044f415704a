"""Reading V2 checkpoints, which TensorFlow calls tensor bundles.

PREFIX.index                 a sorted table. Key "": the header (shard count, byte order, version).
                             Any other key: dtype, shape, shard, offset, size and checksum, or for a
                             partitioned tensor its slices, each of which has an entry under a binary key.
PREFIX.data-SSSSS-of-NNNNN   the tensors' bytes, with no header or framing
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from itertools import chain, islice
from typing import NamedTuple

from tfckpt import _names
from tfckpt._collector import collector_paused
from tfckpt._lazy import Array, np
from tfckpt._storage import protobuf
from tfckpt._storage.formats.bundle.values import Opaque, Strings
from tfckpt._storage.io import limits
from tfckpt._storage.io.files import File
from tfckpt._storage.io.table import Page, Table
from tfckpt._storage.protobuf import Message
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.data import Data, by_key
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._storage.tensors.partitioned import Part, assemble, read_extents, region_of, slice_key
from tfckpt._storage.tensors.read_failures import Witness
from tfckpt._storage.tensors.regions import Shape, checked_shape, shape_of
from tfckpt._storage.tensors.stored import Packed, Shard, Stored
from tfckpt.errors import CorruptError, Error, UnsupportedError

VERSION = 1
_CLASSES: dict[str, type[Stored]] = {"string": Strings, "opaque": Opaque}
_Type = tuple[type[Stored], DType, Shape, int]
#: Up to here, entries are decoded one by one, which spares a small checkpoint the import of NumPy.
_FEW_ENTRIES = 5000
_TYPE_COLUMNS = [("dtype", object), ("shape", object), ("size", object)]
_WITNESSES = 16
_WITNESS_BYTES = 8 << 20
_DTYPE, _SHAPE, _SHARD, _OFFSET, _SIZE, _CHECKSUM = 0x08, 0x12, 0x18, 0x20, 0x28, 0x35
#: A longer varint may not fit an int64.
_VARINT_BYTES = 8
#: Enough zeros after the last entry that reading on from a short one stays inside the buffer.
_PADDING = bytes(512)


def shard_suffix(number: int, count: int) -> str:
    return f".data-{number:05d}-of-{count:05d}"


class Bundle:
    """The index of a V2 checkpoint: `data` by key, and the `shards` that it points into.

    With `report`, an entry that makes no sense is passed to it and left out, rather than raised.
    """

    def __init__(self, table: Table, prefix: File, report: Callable[[Error], None] | None = None) -> None:
        self.index, self._report = table.file, report
        pages = (page for page in table.pages() if page.keys)
        keys, values = next(pages, Page([], []))
        if keys[:1] != [b""]:
            raise table.damage("its header is missing")
        self.shards = self._shards(protobuf.parse("BundleHeaderProto", values[0], self.index), prefix)
        self.data: dict[str, Data] = {}
        self._types: dict[bytes, _Type] = {}
        self._sliced: list[tuple[bytes, Message]] = []
        self._binary: dict[bytes, Message] = {}
        with collector_paused():
            self._read(chain([Page(keys[1:], values[1:])], pages))
        self._choose_witnesses()
        for shard in self.shards:
            shard.file.pin(self.index)

    def _shards(self, header: Message, prefix: File) -> list[Shard]:
        if header.version.min_consumer > VERSION or VERSION in header.version.bad_consumers:
            raise UnsupportedError("is in a later version of the format; upgrade tfckpt", file=self.index)
        count = header.num_shards
        if not 0 <= count <= limits.SHARDS or header.endianness not in (0, 1):
            raise CorruptError(f"has an impossible header ({count:,} shards)", file=self.index)
        return [Shard(prefix.plus(shard_suffix(i, count)), header.endianness == 1) for i in range(count)]

    def _read(self, pages: Iterable[Page]) -> None:
        count = 0
        for page in pages:
            count += len(page.keys)
            if count > limits.ENTRIES:
                raise UnsupportedError(f"has more entries than the limit of {limits.ENTRIES:,}", file=self.index)
            if count > _FEW_ENTRIES and page.keys[0][0] != 0:  # the binary keys of pieces come first
                self._read_many(page)
            else:
                for key, value in zip(*page, strict=True):
                    self._read_one(key, value)
        self._assemble()

    def _read_one(self, key: bytes, value: bytes) -> None:
        name = _names.decode(key)
        try:
            entry = protobuf.parse("BundleEntryProto", value, self.index, name)
            if entry.slices:
                self._sliced.append((key, entry))
                self.data[name] = None  # type: ignore[assignment]  # keeps its place in the order
            elif key[0] == 0:
                self._binary[key] = entry
            else:
                self.data[name] = self._stored(name, entry, value)
        except Error as error:
            self.data.pop(name, None)
            self._refuse(error)

    def _packed_type(self, head: bytes) -> tuple[DType, Shape, int]:
        """The dtype, shape and size in bytes that a plain entry starts with. The size is -1 unless it is fixed."""
        try:
            described = self._types.get(head) or self._type("", protobuf.parse("BundleEntryProto", head, self.index))
        except Error:  # it is met again under the tensor's name
            return dtypes.STRING, (), -1
        kind, dtype, shape, count = self._types[head] = described
        return dtype, shape, count * dtype.itemsize if kind is Packed else -1

    def _read_many(self, page: Page) -> None:
        """The same result as `_read_one` gives for each entry. That still reads whichever are unusual or wrong."""
        found = _decode_plain(page.values)
        number_of = {head: number for number, head in enumerate(dict.fromkeys(found.heads))}
        type_numbers = np.fromiter(map(number_of.__getitem__, found.heads), np.intp, len(found.heads))
        types = np.fromiter(map(self._packed_type, number_of), _TYPE_COLUMNS, len(number_of))[type_numbers]
        sizes = types["size"].astype(np.int64)
        usual = found.plain & (found.sizes == sizes) & (found.shards < len(self.shards))
        ends, shard_numbers = (found.offsets + sizes)[usual], found.shards[usual]
        for number in set(shard_numbers.tolist()):
            shard = self.shards[number]
            shard.expected = max(shard.expected, int(ends[shard_numbers == number].max()))
        if usual.any():
            # The unusual entries get a tensor too. It keeps their place in the order until it is replaced below.
            names = [key.decode("utf-8", "surrogateescape") for key in page.keys]
            shards = map(self.shards.__getitem__, (found.shards * usual).tolist())
            columns = types["dtype"].tolist(), types["shape"].tolist(), shards, found.offsets.tolist()
            tensors = map(Packed, names, *columns, types["size"].tolist(), found.checksums.tolist())
            self.data.update(zip(names, tensors, strict=True))
        for position in np.flatnonzero(~usual).tolist():
            self._read_one(page.keys[position], page.values[position])

    def _assemble(self) -> None:
        data, binary = self.data, self._binary
        for key, entry in self._sliced:
            try:
                data[_names.decode(key)] = self._partitioned(key, entry)
            except Error as error:
                del data[_names.decode(key)]
                self._refuse(error)
        # Not pieces after all, but names that start with NUL; in a damaged index, the pieces of what is lost.
        if binary and not self._report:
            stray = {_names.decode(key): self._stored(_names.decode(key), entry) for key, entry in binary.items()}
            self.data = by_key(stray | data)

    def _refuse(self, error: Error) -> None:
        if self._report is None:
            raise error
        self._report(error)

    def _choose_witnesses(self) -> None:
        # The step is odd so that it does not fall on the same one of each variable's two or four slots.
        for tensor in islice(self.data.values(), 0, None, len(self.data) // _WITNESSES | 1):
            if isinstance(tensor, Packed) and tensor.crc is not None and 0 < tensor.length <= _WITNESS_BYTES:
                tensor.shard.witnesses.append(Witness(tensor.offset, tensor.length, tensor.crc))

    def _type(self, name: str, entry: Message) -> _Type:
        dtype = dtypes.from_enum(entry.dtype)
        if entry.dtype <= 0 or entry.shape.unknown_rank:
            raise CorruptError("has no dtype or no shape", file=self.index, tensor=name)
        shape = checked_shape((dim.size for dim in entry.shape.dim), self.index, name)
        return _CLASSES.get(dtype.kind, Packed), dtype, shape, math.prod(shape)

    def _stored(self, name: str, entry: Message, raw: bytes = b"") -> Stored:
        # Many entries share a dtype and a shape, which lead their bytes: 08 dtype 12 length dims.
        head = raw[: 4 + raw[3]] if len(raw) > 4 and raw[0] == 0x08 and raw[2] == 0x12 and raw[3] < 0x80 else b""
        described = self._types.get(head)
        if described is None:
            described = self._type(name, entry)
            if head:
                self._types[head] = described
        kind, dtype, shape, count = described
        number, offset, size = entry.shard_id, entry.offset, entry.size
        if not 0 <= number < len(self.shards) or offset < 0:
            cause = f"is said to be at byte {offset:,} of shard {number}, of {len(self.shards)} shards"
            raise CorruptError(cause, file=self.index, tensor=name)
        if size != count * dtype.itemsize if dtype.itemsize else size < count:
            cause = f"is said to take {size:,} bytes, which cannot be {dtype.name} {list(shape)}"
            raise CorruptError(cause, file=self.index, tensor=name)
        shard = self.shards[number]
        if offset + size > shard.expected:
            shard.expected = offset + size
        return kind(name, dtype, shape, shard, offset, size, entry.crc32c)

    def _partitioned(self, key: bytes, entry: Message) -> Data:
        name = _names.decode(key)
        _, dtype, shape, _ = self._type(name, entry)
        parts = []
        for proto in entry.slices:
            extents = read_extents(proto, shape, self.index, name)
            piece = self._binary.pop(slice_key(key, extents), None)
            stored = None if piece is None else self._stored(name, piece)
            if stored is None or (stored.dtype, stored.shape) != (dtype, shape_of(region_of(extents, shape))):
                raise CorruptError("lists a piece that the index does not hold", file=self.index, tensor=name)
            parts.append(Part(extents, stored))
        return assemble(name, dtype, shape, parts, self.index)


class _PlainEntries(NamedTuple):
    """One item for each entry. Where `plain` is false, the others mean nothing."""

    plain: Array
    #: The bytes that state the dtype and the shape.
    heads: list[bytes]
    shards: Array
    offsets: Array
    sizes: Array
    checksums: Array


def _varint_field(buffer: Array, positions: Array, tag: int) -> Array:
    """The field's values, and moves `positions` past it. An absent field gives 0, and an overlong one -1."""
    unfinished = buffer[positions] == tag
    positions += unfinished
    values = np.zeros(len(positions), np.int64)
    for shift in range(0, 7 * _VARINT_BYTES, 7):
        if not unfinished.any():
            break
        byte = buffer[positions].astype(np.int64) * unfinished
        values |= (byte & 0x7F) << shift
        positions += unfinished
        unfinished = byte >= 0x80
    values[unfinished] = -1
    return values


def _decode_plain(entries: list[bytes]) -> _PlainEntries:
    """Thousands of entries at once. In a large index, parsing them one by one takes most of the time.

    TensorFlow writes the entry of an ordinary tensor with its fields in order, and leaves out those that are zero:

        08 dtype   12 length dims   [18 shard]   [20 offset]   28 size   35 checksum (4 bytes)

    An entry in just this form is *plain*. Any other is left to protobuf.
    """
    content = b"".join(entries) + _PADDING
    buffer = np.frombuffer(content, np.uint8)
    lengths = np.fromiter(map(len, entries), np.int64, len(entries))
    ends = np.cumsum(lengths)
    starts = ends - lengths
    plain = (buffer[starts] == _DTYPE) & (buffer[starts + 2] == _SHAPE)
    plain &= (buffer[starts + 1] < 0x80) & (buffer[starts + 3] < 0x80)
    positions = starts + 4 + buffer[starts + 3]
    heads = [content[start:end] for start, end in zip(starts.tolist(), positions.tolist(), strict=True)]
    shards, offsets, sizes = (_varint_field(buffer, positions, tag) for tag in (_SHARD, _OFFSET, _SIZE))
    plain &= (shards >= 0) & (offsets >= 0) & (sizes >= 0) & (buffer[positions] == _CHECKSUM) & (positions + 5 == ends)
    checksums = buffer[positions[:, None] + np.arange(1, 5)].view("<u4")[:, 0]
    return _PlainEntries(plain, heads, shards, offsets, sizes, checksums)
