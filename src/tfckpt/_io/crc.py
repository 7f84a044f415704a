"""CRC32C, and the mask that LevelDB and TensorFlow apply before storing one."""

from collections.abc import Callable
from typing import Any

from fastcrc import crc32

#: `crc32c(buffer)` starts a checksum and `crc32c(buffer, so_far)` continues one. The checksum of nothing is 0.
crc32c: Callable[..., int] = crc32.iscsi


def mask(crc: int) -> int:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def masked_crc32c(buffer: Any) -> int:
    return mask(crc32c(buffer))
