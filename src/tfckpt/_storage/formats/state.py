"""The `checkpoint` state file: protobuf text that names the latest checkpoint and the ones kept."""

from __future__ import annotations

import re

from tfckpt import _names
from tfckpt._storage import protobuf
from tfckpt._storage.io import limits
from tfckpt._storage.io.files import File
from tfckpt._storage.io.sniff import text_of
from tfckpt._storage.protobuf import Message
from tfckpt.errors import UnsupportedError

STATE_NAME = "checkpoint"
_QUOTED = re.compile(r"""^[ \t]*(all_)?model_checkpoint_paths?\s*+:\s*+["']?([^"'\r\n]+)""", re.MULTILINE)


def _text(file: File) -> str | None:
    try:
        return text_of(file.read_all(limits.STATE_BYTES)) if file.is_file() else None
    except UnsupportedError:
        return None


def read_state(file: File) -> Message | None:
    """The CheckpointState message, or None where the file is absent or cannot be parsed."""
    text = _text(file)
    return None if text is None else protobuf.try_parse_text("CheckpointState", text)


def listed_paths(file: File) -> list[list[str]]:
    """The paths in a state file, latest first, each as the ways in which it can be meant.

    People type Windows paths into this file without doubling the backslashes, so the raw text counts too.
    """
    text = _text(file) or ""
    found = _QUOTED.findall(text)
    typed = [path for older, path in found if not older][-1:] + [path for older, path in found if older][::-1]
    state = protobuf.try_parse_text("CheckpointState", text)
    if state is None:
        return [[path] for path in typed]
    raw = [state.model_checkpoint_path, *reversed(state.all_model_checkpoint_paths)]
    parsed = [_names.decode(path) for path in raw if path]
    same = len(typed) == len(parsed)
    return [list(dict.fromkeys([path, typed[i] if same else path])) for i, path in enumerate(parsed)]
