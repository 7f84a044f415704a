"""JSON files that tie several files into one checkpoint. They can name only files of their own directory.

{"weight_map": {tensor: file}}                       sharded safetensors, as Hugging Face writes them
{"weight_map": {group: file or [file, ...]}}         sharded Keras 3 weights
{"tfckpt.npy": {tensor: {"file": ..., "note": ...}}}   a folder of .npy files

One that tfckpt wrote also has the member "tfckpt.checksums"; see `_storage/io/checksums.py`.
"""

from __future__ import annotations

import json
import re
from typing import Any

from tfckpt._storage.io import limits
from tfckpt._storage.io.damage import accident
from tfckpt._storage.io.files import File
from tfckpt.errors import CorruptError, Error, UnsupportedError

WEIGHT_MAP = "weight_map"
NPY_MAP = "tfckpt.npy"
_PLAIN_NAME = re.compile(r"(?!\.+$)[^/\\:\0\ud800-\udfff]{1,255}")


def read_manifest(file: File) -> tuple[str, dict[str, Any]]:
    """Which map the file holds, and that map."""
    content = file.read_all(limits.HEADER_BYTES)
    try:
        root = json.loads(content)
    except (ValueError, RecursionError):
        raise CorruptError(accident(file) or "is damaged or cut short; copy it again", file=file) from None
    for kind in (WEIGHT_MAP, NPY_MAP):
        if isinstance(root, dict) and isinstance(root.get(kind), dict):
            return kind, root[kind]
    raise UnsupportedError("is JSON, but no index of weights; name the weights file or its folder", file=file)


def listed_file(manifest: File, name: object) -> File:
    if not isinstance(name, str) or not _PLAIN_NAME.fullmatch(name):
        raise CorruptError(f"lists {str(name)[:200]!r}, which is not a file of its own directory", file=manifest)
    file = manifest.parent.child(name)
    if not file.is_file():
        file.explain_absence()
        raise CorruptError(f"is missing, and {manifest.name} lists it; copy it too", file=file)
    return file


def listed_shards(manifest: File, weight_map: dict[str, Any]) -> list[File]:
    names = (name for value in weight_map.values() for name in (value if isinstance(value, list) else [value]))
    return [listed_file(manifest, name) for name in {str(name): name for name in names}.values()]


def previous_map(manifest: File, kind: str) -> dict[str, Any]:
    """The map of a manifest that is about to be replaced; empty where it is absent or damaged."""
    try:
        found, listed = read_manifest(manifest)
    except Error:
        return {}
    return listed if found == kind else {}


def encoded(root: dict[str, Any]) -> bytes:
    return json.dumps(root, indent=2).encode() + b"\n"
