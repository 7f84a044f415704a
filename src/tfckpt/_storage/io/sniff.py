"""What kind of container or index a file is, and which encoding its text has, judged by its content."""

from __future__ import annotations

import json
import re
from typing import Literal

from tfckpt._storage.io.base import File
from tfckpt._storage.io.damage import archive_kind

TABLE_MAGIC = bytes.fromhex("57fb808b247547db")

FileType = Literal["table", "zip", "manifest", "state", "other"]

_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_STATE = re.compile(rb"^\W*(all_)?model_checkpoint_paths?\s*:", re.MULTILINE)


def kind_of(file: File) -> FileType:
    with file.open() as reader:
        head = bytes(reader.read(0, min(512, reader.size)))
        if reader.size >= 48 and reader.read(reader.size - 8, 8) == TABLE_MAGIC and not archive_kind(head):
            return "table"
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    if _OBJECT.match(head) and (file.name.endswith(".json") or b'"weight_map"' in head):
        return "manifest"
    if _STATE.search(head.replace(b"\0", b"")):  # Notepad's UTF-16 too
        return "state"
    return "other"


def text_of(content: bytes, errors: str = "backslashreplace") -> str:
    """For the files that people edit by hand: UTF-8, UTF-16 or UTF-32, with or without a byte order mark.

    By default any other byte becomes an escape such as `\\xe9`, which in protobuf text means that same byte.
    """
    return content.decode(json.detect_encoding(content), errors)
