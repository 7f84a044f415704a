"""CRC32C, and the mask that LevelDB and TensorFlow apply before storing one."""

from collections.abc import Callable, Sequence
from typing import Any

from fastcrc import crc32

from tfckpt._lazy import np

#: `crc32c(buffer)` starts a checksum and `crc32c(buffer, so_far)` continues one. The checksum of nothing is 0.
crc32c: Callable[..., int] = crc32.iscsi
#: Fewer checksums than this are not worth importing NumPy for.
_FEW = 2000


def mask(crc: int) -> int:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def masked_crc32c(buffer: Any) -> int:
    return mask(crc32c(buffer))


def masked_crc32c_of_each(buffers: Sequence[Any]) -> list[int]:
    if len(buffers) <= _FEW:
        return list(map(masked_crc32c, buffers))
    crcs: Any = np.fromiter(map(crc32c, buffers), np.uint32, len(buffers))
    masked: Any = mask(crcs)
    return list(masked.tolist())
