"""Decoding thousands of index entries at once. In a large index, parsing them one by one takes most of the time.

TensorFlow writes the entry of an ordinary tensor with its fields in order, and leaves out those that are zero:

    08 dtype   12 length dims   [18 shard]   [20 offset]   28 size   35 checksum (4 bytes)

An entry in just this form is *plain*. Any other is left to protobuf.
"""

from __future__ import annotations

from typing import NamedTuple

from tfckpt._lazy import Array, np

_DTYPE, _SHAPE, _SHARD, _OFFSET, _SIZE, _CHECKSUM = 0x08, 0x12, 0x18, 0x20, 0x28, 0x35
#: A longer varint may not fit an int64.
_VARINT_BYTES = 8
#: Enough zeros after the last entry that reading on from a short one stays inside the buffer.
_PADDING = bytes(512)


class PlainEntries(NamedTuple):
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


def decode_plain(entries: list[bytes]) -> PlainEntries:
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
    return PlainEntries(plain, heads, shards, offsets, sizes, checksums)
