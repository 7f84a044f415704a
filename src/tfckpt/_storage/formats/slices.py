"""How both TensorFlow formats describe and key the pieces of a partitioned tensor.

key     00, the name (00 as 00 ff, ff as ff 00), 00 01, the rank, then start and length per axis
rank    a byte count, then that many big-endian bytes
number  the fewest n big-endian bytes that hold it in 7n bits, with the top n bits inverted
"""

from __future__ import annotations

import re

from tfckpt._storage.protobuf import Message
from tfckpt._storage.tensors.partitioned import Extents
from tfckpt._storage.tensors.regions import Shape
from tfckpt.errors import CorruptError

_ESCAPED = re.compile(rb"[\x00\xff]")


def _number(value: int) -> bytes:
    size = ((~value if value < 0 else value).bit_length() + 7) // 7
    return ((value % (1 << 8 * size)) ^ (((1 << size) - 1) << 7 * size)).to_bytes(size, "big")


def slice_key(name: bytes, extents: Extents) -> bytes:
    escaped = _ESCAPED.sub(lambda found: b"\x00\xff" if found[0] == b"\x00" else b"\xff\x00", name)
    rank = bytes([1, len(extents)]) if extents else b"\x00"
    numbers = b"".join(_number(start) + _number(length) for start, length in extents)
    return b"\x00" + escaped + b"\x00\x01" + rank + numbers


def read_extents(proto: Message, shape: Shape, file: object, tensor: str) -> Extents:
    extents = tuple((e.start, e.length) if e.HasField("length") else (0, -1) for e in proto.extent)
    inside = len(extents) == len(shape) and all(
        (start, length) == (0, -1) or (start >= 0 and 0 <= length <= size - start)
        for (start, length), size in zip(extents, shape, strict=True)
    )
    if not inside:
        raise CorruptError(f"has a piece outside its shape {list(shape)}", file=file, tensor=tensor)
    return extents


def write_extents(proto: Message, extents: Extents) -> None:
    for start, length in extents:
        proto.extent.add(**({} if length < 0 else {"start": start, "length": length}))
