"""Entering a new checkpoint in its directory's state file."""

from __future__ import annotations

import os
import re
import time
import warnings
from collections.abc import Collection

from tfckpt import _names
from tfckpt._storage import protobuf
from tfckpt._storage.formats.directory import STATE_NAME, listed_paths, read_state
from tfckpt._storage.io.files import File
from tfckpt._storage.io.locks import alone
from tfckpt._storage.io.refusals import any_is_input
from tfckpt._storage.io.staging import staged_file
from tfckpt.errors import ExistsError

#: `model.ckpt-5` as TensorFlow numbers its steps, or `ckpt_5` and `cp-0005.ckpt` as Keras callbacks do.
_NUMBERED = re.compile(
    r"(.*-|.*(?:ckpt|checkpoint|epoch|step|iter)[_.]?)(\d{1,19})(\.ckpt)?", re.DOTALL | re.IGNORECASE
)
_V1_SHARDS = re.compile(r"-\?{5}-of-\d{5}$")
_ATTEMPTS = 4


def _series_and_step(name: str) -> tuple[object, int] | None:
    found = _NUMBERED.fullmatch(name)
    return ((found[1], found[3]), int(found[2])) if found else None


def _may_follow(name: str, latest: str, is_input: bool) -> bool:
    """Training resumes from the latest checkpoint, and then deletes those before it. So a run's order must hold.

    An input's folder must also go on meaning that input, unless the output is a later step.
    """
    old, new = _series_and_step(latest), _series_and_step(name)
    if old is None:
        return name == latest or not is_input
    return name == latest or (new is not None and new[0] == old[0] and new[1] > old[1])


def record(prefix: File, inputs: Collection[File]) -> None:
    """Make the prefix the latest checkpoint of its directory, unless that would disturb a training run."""
    with alone(prefix.parent):
        for _ in range(_ATTEMPTS):
            try:
                _record(prefix, inputs)
                return
            except ExistsError:  # in a store, which has no locks, another save has just made the file
                continue
    warnings.warn(f"{prefix} is not listed in the state file, which cannot be replaced", stacklevel=2)


def _record(prefix: File, inputs: Collection[File]) -> None:
    file = prefix.parent.child(STATE_NAME)
    existed, state, listed = file.is_file(), read_state(file), listed_paths(file)
    latest = _V1_SHARDS.sub("", re.split(r"[\\/]", listed[0][0])[-1]) if listed else ""
    latest_files = (prefix.parent.child(latest + ending) for ending in (".index", "") if latest)
    if not _may_follow(prefix.name, latest, any_is_input(latest_files, inputs)):
        message = f"{file} is left as it is, so {latest!r} stays the latest checkpoint; open the new one by its name"
        warnings.warn(message, stacklevel=2)
        return
    if state is None:
        paths = [_names.encode(ways[0]) for ways in listed]
        if not paths and (existed or file.is_dir()):
            warnings.warn(f"{file} is not a state file, so it is left as it is", stacklevel=2)
            return
        state = protobuf.new("CheckpointState", all_model_checkpoint_paths=list(dict.fromkeys(paths))[::-1])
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
    with staged_file(file, overwrite=existed, inputs=()) as out:
        out.write(protobuf.to_text(state).encode())
