"""Varints, and the little of the protobuf wire format that is needed to step over large fields."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

Bytes: TypeAlias = bytes | bytearray | memoryview


def read_varint(buffer: Bytes, position: int) -> tuple[int, int]:
    """The value and the position after it. Raises IndexError where it is cut short or overlong."""
    value = 0
    for shift in range(0, 70, 7):
        byte = buffer[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise IndexError("varint is longer than ten bytes")


def varint(value: int) -> bytes:
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def delimited_fields(buffer: Bytes, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """(number, start, end) of each length-delimited field. Only field headers need be in the buffer."""
    while start < end:
        tag, start = read_varint(buffer, start)
        kind = tag & 7
        if kind == 2:
            size, start = read_varint(buffer, start)
            if start + size > end:
                raise IndexError("field overruns its message")
            yield tag >> 3, start, start + size
            start += size
        elif kind == 0:
            _, start = read_varint(buffer, start)
        elif kind in (1, 5):
            start += 8 if kind == 1 else 4
        else:
            raise IndexError("unknown wire type")


def shortfall(message: Bytes) -> int:
    """How far the last field of a message claims to reach past its end."""
    position = 0
    try:
        while position < len(message):
            tag, position = read_varint(message, position)
            if tag & 7 not in (0, 2) or tag < 8:
                return 0
            size, position = read_varint(message, position)
            position += size if tag & 7 else 0
    except IndexError:
        return 0
    return position - len(message)
