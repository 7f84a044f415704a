"""Rebuilding a V2 index from the graph and the data.

Save op k writes shard k, with its inputs end to end. The graph gives each numeric tensor's size, and
strings and variants carry their own. The only checks on the result are that each shard comes out at its
real size, and the checksums inside strings.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain

from tfckpt import _names
from tfckpt._analysis import expected
from tfckpt._analysis.expected import Expected
from tfckpt._diagnose.survey import shard_counts
from tfckpt._graph.network import Network
from tfckpt._storage.formats.bundle.reader import shard_suffix
from tfckpt._storage.formats.bundle.values import Opaque, Strings
from tfckpt._storage.formats.bundle.writer import entry, header
from tfckpt._storage.io import damage, progress
from tfckpt._storage.io.crc import crc32c, mask
from tfckpt._storage.io.files import File, Reader
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._storage.tensors.partitioned import Extents, region_of, slice_key
from tfckpt._storage.tensors.regions import Shape, checked_shape, lies_within, shape_of, whole
from tfckpt._storage.tensors.stored import Shard
from tfckpt.errors import CorruptError, UnsupportedError


def _described(item: Expected, graph: Network) -> tuple[DType, Shape, Extents | None]:
    """The dtype, the whole shape, and the extents unless they cover all of it."""
    if item.dtype is None or item.shape is None or None in item.shape:
        cause = "has no fixed size in the graph, so the index cannot be rebuilt; copy it from the same save"
        raise UnsupportedError(cause, file=graph.file, tensor=item.key)
    shape = checked_shape((size or 0 for size in item.shape), graph.file, item.key)
    if item.slice is None or region_of(item.slice.extents, shape) == whole(shape):
        return item.dtype, shape, None
    if not lies_within(region_of(item.slice.extents, shape), shape):
        raise CorruptError(f"has a piece outside its shape {list(shape)}", file=graph.file, tensor=item.key)
    return item.dtype, shape, item.slice.extents


def _misfit(reader: Reader, graph: Network, detail: str) -> CorruptError:
    cause = damage.accident(reader.file) or (
        f"does not fit {graph.file}: {detail}. It may be cut short, or the graph may be of another model"
    )
    return CorruptError(f"{cause}. The index cannot be rebuilt", file=reader.file)


def _measure(reader: Reader, key: str, dtype: DType, shape: Shape, offset: int) -> tuple[int, int] | None:
    """The size and masked checksum of the tensor that starts here, or None where the bytes cannot be it."""
    room = reader.size - offset
    if dtype.itemsize:
        size, crc = math.prod(shape) * dtype.itemsize, 0
        if size > room:
            return None
        for piece in reader.pieces(offset, size):
            crc = crc32c(piece, crc)
            progress.advance(len(piece))
        return size, mask(crc)
    kind = Strings if dtype.kind == "string" else Opaque
    try:
        return kind(key, dtype, shape, Shard(reader.file), offset, room, None).measure(reader)
    except CorruptError:
        return None


def _lay_out(reader: Reader, number: int, items: list[Expected], graph: Network) -> Iterator[tuple[bytes, bytes]]:
    offset = 0
    for item in items:
        dtype, shape, extents = _described(item, graph)
        key, piece = _names.encode(item.key), shape if extents is None else shape_of(region_of(extents, shape))
        measured = _measure(reader, item.key, dtype, piece, offset)
        if measured is None:
            raise _misfit(reader, graph, f"{item.key!r} is not at byte {offset:,} of its {reader.size:,}")
        value = entry(dtype, piece, shard_id=number, offset=offset, size=measured[0], crc32c=measured[1])
        yield key if extents is None else slice_key(key, extents), value
        offset += measured[0]
    if offset != reader.size:
        raise _misfit(reader, graph, f"it has {reader.size:,} bytes where the graph accounts for {offset:,}")


def _partitions(shards: list[list[Expected]], graph: Network) -> Iterator[tuple[bytes, bytes]]:
    found: dict[str, tuple[DType, Shape, list[Extents], int]] = {}
    for number, items in enumerate(shards):
        for item in items:
            dtype, shape, extents = _described(item, graph)
            if extents is not None:
                found.setdefault(item.key, (dtype, shape, [], number))[2].append(extents)
    for key, (dtype, shape, slices, number) in found.items():
        # Merging the shards' indexes stamps an entry with the first shard that has it.
        yield _names.encode(key), entry(dtype, shape, slices, shard_id=number)


def _entries(shards: list[list[Expected]], graph: Network, prefix: File, count: int) -> dict[bytes, bytes]:
    if count == 1:  # tfckpt's own edits write one shard whatever the saver would do
        shards = [list(chain.from_iterable(shards))]
    if len(shards) != count:
        raise CorruptError(f"saves {len(shards)} shards, but the checkpoint has {count}", file=graph.file)
    entries = {b"": header(count), **dict(_partitions(shards, graph))}
    files = [prefix.plus(shard_suffix(number, count)) for number in range(count)]
    if missing := next((file for file in files if not file.is_file()), None):
        raise CorruptError("is missing too, so the index cannot be rebuilt", file=missing)
    with progress.task("Rebuilding", sum(file.size() for file in files)):
        for number, (file, items) in enumerate(zip(files, shards, strict=True)):
            with file.open() as reader:
                entries.update(_lay_out(reader, number, items, graph))
    return entries


def rebuild(graph: Network, prefix: File) -> dict[bytes, bytes]:
    """The records of the index that the graph's saver wrote with the prefix's data files."""
    shards = expected.by_shard(graph)
    if not shards:
        raise UnsupportedError("has no saver, so it does not say how the data is laid out", file=graph.file)
    refusals = []
    # TensorFlow leaves an earlier save's shards if their number differs.
    for count in sorted(shard_counts(prefix), key=lambda count: count != len(shards)):
        try:
            return _entries(shards, graph, prefix, count)
        except CorruptError as error:
            refusals.append(error)
    raise refusals[0]
