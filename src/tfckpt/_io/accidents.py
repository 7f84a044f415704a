"""The accidents that leave the wrong thing in a file's place."""

from __future__ import annotations

import re

from tfckpt._io.files import File

_ARCHIVES = {
    b"\x1f\x8b\x08": "gzip",
    b"PK\x03\x04": "zip",
    b"\xfd7zXZ\x00": "xz",
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "RAR",
    b"\x28\xb5\x2f\xfd": "zstd",
}


def archive_kind(head: bytes) -> str | None:
    if head[257:262] == b"ustar":
        return "tar"
    return next((name for magic, name in _ARCHIVES.items() if head.startswith(magic)), None)


def accident(file: File) -> str | None:
    """Why a file that failed to read is not what it should be, if that is a well-known story."""
    head = file.head(1024)
    if not head:
        return "is empty; copy it again"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the file itself; run `git lfs install && git lfs pull` in the clone"
    if re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|\?xml)", head, re.IGNORECASE):
        return "is an HTML page, not the file itself; download it again from the raw link"
    if archive := archive_kind(head):
        return f"is a {archive} archive; unpack it first"
    return None
