"""Writing V2 checkpoints (see reader.py for the layout), a bounded piece at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import IO

from tfckpt import _names
from tfckpt._storage import protobuf
from tfckpt._storage.formats.bundle.reader import VERSION
from tfckpt._storage.formats.bundle.values import Ragged, encode_strings
from tfckpt._storage.io import limits
from tfckpt._storage.io.crc import crc32c, mask, masked_crc32c_of_each
from tfckpt._storage.io.stage import reserve
from tfckpt._storage.io.table_builder import write_table
from tfckpt._storage.tensors.batches import batches, fetched, sound_bytes
from tfckpt._storage.tensors.constants import set_shape
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._storage.tensors.partitioned import Extents, Partitioned, slice_key, write_extents
from tfckpt._storage.tensors.regions import Shape
from tfckpt.errors import UnsupportedError


def header(shards: int) -> bytes:
    return protobuf.serialize(protobuf.new("BundleHeaderProto", num_shards=shards, version={"producer": VERSION}))


@lru_cache(maxsize=1024)
def _typed(dtype: DType, shape: Shape) -> bytes:
    message = protobuf.new("BundleEntryProto", dtype=dtype.enum)
    set_shape(message.shape, shape)
    return protobuf.serialize(message)


def entry(dtype: DType, shape: Shape, slices: Iterable[Extents] = (), **place: int) -> bytes:
    """An index entry: `slices` for a partitioned tensor, otherwise shard_id, offset, size and crc32c."""
    message = protobuf.new("BundleEntryProto", **place)
    for extents in slices:
        write_extents(message.slices.add(), extents)
    return _typed(dtype, shape) + protobuf.serialize(message)  # messages merge when they are joined


def _write_values(out: IO[bytes], data: Data) -> tuple[int, int]:
    """Returns the size and the masked checksum."""
    if isinstance(data, Ragged) and data.crc is not None and not data.shard.big_endian:
        data.check()
        with data.open() as reader:
            out.writelines(data.pieces(reader, 0, data.length))
        return data.length, data.crc
    if not data.dtype.itemsize:
        pieces, crc = encode_strings(list(data.load().flat))
        out.writelines(pieces)
        return sum(map(len, pieces)), crc
    crc = 0
    for number, buffer in enumerate(data.raw_chunks()):
        if not number:  # by now the size has been checked against the source
            reserve(out, data.nbytes)
        crc = crc32c(buffer, crc)
        out.write(buffer)
    return data.nbytes, mask(crc)


def _write_all(out: IO[bytes], datas: Iterable[Data]) -> Iterator[tuple[int, int]]:
    """Yields each tensor's size and masked checksum."""
    for batch in batches(datas):
        if contents := sound_bytes(batch):
            out.writelines(contents)
            yield from zip(map(len, contents), masked_crc32c_of_each(contents), strict=True)
        else:
            yield from (_write_values(out, data) for data in fetched(batch))


def write_data(out: IO[bytes], data: Mapping[str, Data]) -> dict[bytes, bytes]:
    """Write every tensor to one shard, in the order in which it was stored. Returns the index's entries."""
    entries = {b"": header(1)}
    pieces: list[tuple[bytes, Data]] = []
    for name, tensor in data.items():
        key = _names.encode(name)
        if not 0 < len(key) <= limits.NAME_BYTES // 4:
            raise UnsupportedError("is an empty or overlong name, which cannot be saved", tensor=name[:80])
        if isinstance(tensor, Partitioned):
            entries[key] = entry(tensor.dtype, tensor.shape, (part.extents for part in tensor.parts))
            pieces += [(slice_key(key, part.extents), part.data) for part in tensor.parts]
        else:
            pieces.append((key, tensor))
    # An empty tensor shares its offset with the one that follows it.
    pieces.sort(key=lambda piece: (piece[1].position, piece[1].size > 0))
    offset = 0
    for (key, piece), (size, crc) in zip(pieces, _write_all(out, (piece for _, piece in pieces)), strict=True):
        entries[key] = entry(piece.dtype, piece.shape, offset=offset, size=size, crc32c=crc)
        offset += size
    return entries


def write_index(out: IO[bytes], entries: Mapping[bytes, bytes]) -> None:
    write_table(out, sorted(entries.items()))
