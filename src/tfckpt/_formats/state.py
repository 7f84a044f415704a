"""The `checkpoint` state file: protobuf text that names the latest checkpoint and the ones kept."""

from __future__ import annotations

import os
import re
import time
import warnings

from tfckpt import _names, _proto
from tfckpt._io import limits
from tfckpt._io.files import File
from tfckpt._io.staging import staged_file
from tfckpt._proto import Message
from tfckpt.errors import UnsupportedError

STATE_NAME = "checkpoint"
_QUOTED = re.compile(r"""^[ \t]*(all_)?model_checkpoint_paths?\s*+:\s*+["']?([^"'\r\n]+)""", re.MULTILINE)


def _text(file: File) -> str | None:
    try:
        content = file.read_all(limits.STATE_BYTES)
    except UnsupportedError:
        return None
    if content[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return content.decode("utf-16", "replace")
    text = _names.decode(content).removeprefix("\ufeff")
    # The text parser takes only Unicode, so bytes in another encoding become the escapes that mean the same.
    return re.sub("[\udc80-\udcff]", lambda found: f"\\{ord(found[0]) - 0xDC00:03o}", text)


def read_state(file: File) -> Message | None:
    """The CheckpointState message, or None where the file is absent or cannot be parsed."""
    text = _text(file) if file.is_file() else None
    return None if text is None else _proto.try_parse_text("CheckpointState", text)


def listed_paths(file: File) -> list[list[str]]:
    """The paths in a state file, latest first, each as the ways in which it can be meant.

    People type Windows paths into this file without doubling the backslashes, so the raw text counts too.
    """
    text = (_text(file) if file.is_file() else None) or ""
    found = _QUOTED.findall(text)
    typed = [path for older, path in found if not older][-1:] + [path for older, path in found if older][::-1]
    state = _proto.try_parse_text("CheckpointState", text)
    if state is None:
        return [[path] for path in typed]
    raw = [state.model_checkpoint_path, *reversed(state.all_model_checkpoint_paths)]
    parsed = [_names.decode(path) for path in raw if path]
    same = len(typed) == len(parsed)
    return [list(dict.fromkeys([path, typed[i] if same else path])) for i, path in enumerate(parsed)]


def record(prefix: File) -> None:
    """Make the prefix the latest checkpoint of its directory, by a relative path, keeping the other entries."""
    file = prefix.parent.child(STATE_NAME)
    state = read_state(file)
    if state is None:
        paths = [_names.encode(ways[0]) for ways in listed_paths(file)]
        if not paths and (file.is_file() or file.is_dir()):
            warnings.warn(f"{file} is not a state file, so it is left as it is", stacklevel=2)
            return
        state = _proto.new("CheckpointState", all_model_checkpoint_paths=list(dict.fromkeys(paths))[::-1])
    name = os.fsencode(prefix.name)
    paths, times = list(state.all_model_checkpoint_paths), list(state.all_model_checkpoint_timestamps)
    if state.model_checkpoint_path and state.model_checkpoint_path not in paths:
        paths.append(state.model_checkpoint_path)
    kept = [i for i, path in enumerate(paths) if path not in (name, os.fsencode(prefix.path))]
    state.model_checkpoint_path = name
    state.all_model_checkpoint_paths[:] = [*(paths[i] for i in kept), name]
    if times:  # CheckpointManager pairs them with the paths
        now = time.time()
        state.all_model_checkpoint_timestamps[:] = [*(times[i] if i < len(times) else now for i in kept), now]
    with staged_file(file, overwrite=True, inputs=()) as out:
        out.write(_proto.to_text(state).encode())
