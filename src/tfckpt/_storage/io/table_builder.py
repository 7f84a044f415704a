"""Writing the sorted table (see table.py for the layout), with the same bytes as TensorFlow."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import IO

from tfckpt._storage.io.crc import masked_crc32c
from tfckpt._storage.io.sniff import TABLE_MAGIC
from tfckpt._storage.io.wire import varint

_BLOCK_BYTES = 262_144


def _shared(a: bytes, b: bytes) -> int:
    size = min(len(a), len(b))
    difference = int.from_bytes(a[:size], "big") ^ int.from_bytes(b[:size], "big")
    return size - (difference.bit_length() + 7) // 8


class _Block:
    def __init__(self, restart_interval: int) -> None:
        self.interval = restart_interval
        self.records = bytearray()
        self.restarts = [0]
        self.count = 0
        self.last = b""

    def add(self, key: bytes, value: bytes) -> None:
        if self.count and self.count % self.interval == 0:
            self.restarts.append(len(self.records))
            self.last = b""
        shared = _shared(self.last, key)
        self.records += varint(shared) + varint(len(key) - shared) + varint(len(value)) + key[shared:] + value
        self.count += 1
        self.last = key

    @property
    def size(self) -> int:
        return len(self.records) + 4 * len(self.restarts) + 4

    def write(self, out: IO[bytes], offset: int) -> tuple[bytes, int]:
        """Returns the block's handle and the offset after it."""
        count = len(self.restarts)
        body = self.records + struct.pack(f"<{count + 1}IB", *self.restarts, count, 0)
        out.write(body + struct.pack("<I", masked_crc32c(body)))
        return varint(offset) + varint(self.size), offset + len(body) + 4


def _separator(last: bytes, following: bytes) -> bytes:
    at = _shared(last, following)
    if at < min(len(last), len(following)) and last[at] + 1 < following[at]:
        return last[:at] + bytes([last[at] + 1])
    return last


def _successor(last: bytes) -> bytes:
    at = len(last) - len(last.lstrip(b"\xff"))
    return last[:at] + bytes([last[at] + 1]) if at < len(last) else last


def write_table(out: IO[bytes], items: Iterable[tuple[bytes, bytes]]) -> None:
    """Write items whose keys ascend."""
    block, index, offset = _Block(16), _Block(1), 0
    for key, value in items:
        if block.count and (block.size >= _BLOCK_BYTES or len(key) + len(value) >= 2 * _BLOCK_BYTES):
            handle, offset = block.write(out, offset)
            index.add(_separator(block.last, key), handle)
            block = _Block(16)
        block.add(key, value)
    if block.count:
        handle, offset = block.write(out, offset)
        index.add(_successor(block.last), handle)
    metaindex_handle, offset = _Block(16).write(out, offset)
    index_handle, _ = index.write(out, offset)
    out.write((metaindex_handle + index_handle).ljust(40, b"\0") + TABLE_MAGIC)
