"""The state file, and waiting for new checkpoints."""

from __future__ import annotations

import glob
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tfckpt import _names
from tfckpt._model.files.read import Path
from tfckpt._storage.formats import directory
from tfckpt._storage.formats.directory import STATE_NAME, read_state
from tfckpt._storage.io.files import file_at
from tfckpt.errors import CorruptError

_POLL_SECONDS = 1.0


@dataclass
class CheckpointState:
    model_checkpoint_path: str
    all_model_checkpoint_paths: list[str]
    all_model_checkpoint_timestamps: list[float]
    last_preserved_timestamp: float


def get_checkpoint_state(checkpoint_dir: Path, latest_filename: str | None = None) -> CheckpointState | None:
    """What the state file says, with relative paths joined to the directory; None if absent or unparsable."""
    folder = os.fsdecode(checkpoint_dir)
    file = file_at(folder).child(latest_filename or STATE_NAME)
    state = read_state(file)
    if state is None:
        return None
    if not state.model_checkpoint_path:
        raise CorruptError("names no checkpoint; `tfckpt repair` can write a new state file", file=file)
    raw = [state.model_checkpoint_path, *state.all_model_checkpoint_paths]
    latest, *paths = (os.path.join(folder, _names.decode(path)) for path in raw)
    return CheckpointState(latest, paths, list(state.all_model_checkpoint_timestamps), state.last_preserved_timestamp)


def latest_checkpoint(checkpoint_dir: Path, latest_filename: str | None = None) -> str | None:
    """The prefix that the state file names, or None. It is found in a directory that has moved, too."""
    folder = os.fsdecode(checkpoint_dir)
    state = get_checkpoint_state(folder, latest_filename)
    if state is None:
        return None
    stated = state.model_checkpoint_path
    beside = os.path.join(folder, stated.replace("\\", "/").rpartition("/")[2])
    # As with every state file, what it says must not lead to another host.
    paths = [beside] if "://" in stated and not stated.startswith(folder) else [stated, beside]
    return next((path for path in paths if directory.exists(file_at(path))), None)


def checkpoint_exists(checkpoint_prefix: Path) -> bool:
    """Whether PREFIX.index or PREFIX itself exists. As in TensorFlow, a local prefix may have wildcards."""
    prefix = os.fsdecode(checkpoint_prefix)
    if not prefix:
        return False
    place = file_at(prefix)
    if place.plus(".index").is_file() or place.is_file() or place.is_dir():
        return True
    return place.on_disk and bool(glob.glob(prefix + ".index") or glob.glob(prefix))


def checkpoints_iterator(
    checkpoint_dir: Path,
    min_interval_secs: float = 0,
    timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
) -> Iterator[str]:
    """Yield the latest checkpoint whenever it changes. After `timeout` idle seconds, stop if `timeout_fn` agrees."""
    previous, idle_since = None, time.monotonic()
    while True:
        prefix = latest_checkpoint(checkpoint_dir)
        if prefix not in (None, previous):
            previous, yielded = prefix, time.monotonic()
            yield str(prefix)
            time.sleep(max(0.0, yielded + min_interval_secs - time.monotonic()))
        elif timeout is None or time.monotonic() + _POLL_SECONDS <= idle_since + timeout:
            time.sleep(_POLL_SECONDS)
            continue
        elif timeout_fn is None or timeout_fn():
            return
        idle_since = time.monotonic()
