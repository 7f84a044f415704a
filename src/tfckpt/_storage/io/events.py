"""TensorBoard's event files: a run of records, each framed as

    uint64 length | masked CRC32C of those 8 bytes | payload | masked CRC32C of the payload

with every integer little-endian. TensorBoard reads any file with `tfevents` in its name.
"""

from __future__ import annotations

from typing import IO

from tfckpt._storage.io.crc import masked_crc32c


def write_record(out: IO[bytes], payload: bytes) -> None:
    for part in (len(payload).to_bytes(8, "little"), payload):
        out.write(part)
        out.write(masked_crc32c(part).to_bytes(4, "little"))
