"""Event files with the graph, and a histogram of every variable at every step. Each record is framed as

    uint64 length | masked CRC32C of those 8 bytes | payload | masked CRC32C of the payload

with every integer little-endian. TensorBoard reads any file with `tfevents` in its name.
"""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Iterator
from functools import partial
from typing import IO

from tfckpt import _names
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.formats import PREFIXED
from tfckpt._model.files.locate import locate
from tfckpt._model.files.read import read_found
from tfckpt._model.stats import Stats
from tfckpt._storage import protobuf
from tfckpt._storage.formats.directory import checkpoints, stem_and_step
from tfckpt._storage.io.crc import masked_crc32c
from tfckpt._storage.io.files import File
from tfckpt._storage.io.refusals import refuse_strangers
from tfckpt._storage.io.staging import staged_file
from tfckpt._storage.tensors.batches import each
from tfckpt._view.tensors import Wanted, look, short_name, warn_of_damage
from tfckpt._writers.graph_def import whole_graph_def
from tfckpt.errors import Error, UsageError

_NAME = "events.out.tfevents.tfckpt"
_VERSION = "brain.Event:2"
_BINS = 64
_VALUES_PER_EVENT = 1000


def _write_record(out: IO[bytes], payload: bytes) -> None:
    for part in (len(payload).to_bytes(8, "little"), payload):
        out.write(part)
        out.write(masked_crc32c(part).to_bytes(4, "little"))


def history(latest: Contents) -> list[Contents]:
    """Every checkpoint that shares a directory with this one, oldest first."""
    if latest.origin is None or latest.format not in PREFIXED:
        return [latest]
    found = []
    for prefix in checkpoints(latest.origin.parent):
        try:
            found.append(latest if prefix == latest.origin else read_found(locate(prefix)))
        except Error as error:
            warnings.warn(f"{error} (this checkpoint is left out)", stacklevel=2)
    return found if latest in found else [*found, latest]


def _step(contents: Contents) -> int:
    """The step in the name, or else in the checkpoint; -1 where neither has one."""
    step = stem_and_step(contents.origin.name)[1] if contents.origin else -1
    data = contents.data.get("global_step")
    if step < 0 and data is not None and data.shape == () and data.dtype.name in ("int32", "int64"):
        try:
            return int(data.load())
        except Error:
            return -1  # reported with the other damaged tensors
    return step


def _steps(series: list[Contents]) -> list[int]:
    steps = [_step(contents) for contents in series]
    if min(steps) >= 0 and len(set(steps)) == len(steps):
        return steps
    if len(series) > 1:
        warnings.warn("the checkpoints have no distinct steps, so they are numbered from 0 by age", stacklevel=2)
    return list(range(len(series)))


def _histogram(found: Stats) -> protobuf.Message:
    assert found.min is not None and found.max is not None and found.mean is not None and found.std is not None
    bins, count = len(found.histogram), sum(found.histogram)
    limits = [found.min * (1 - i / bins) + found.max * (i / bins) for i in range(1, bins + 1)]
    root_mean_square = math.hypot(found.mean, found.std)
    return protobuf.new(
        "HistogramProto",
        min=found.min,
        max=found.max,
        num=count,
        sum=found.mean * count,
        sum_squares=root_mean_square * root_mean_square * count,
        bucket_limit=limits,
        bucket=found.histogram,
    )


def _summaries(contents: Contents) -> Iterator[protobuf.Message]:
    found = each(partial(look, wanted=Wanted(_BINS)), list(contents.data.values()), "Reading")
    looks = dict(zip(contents.data, found, strict=True))
    warn_of_damage(looks.values())
    if broken := [key for key, seen in looks.items() if seen.stats and (seen.stats.nan or seen.stats.inf)]:
        warnings.warn(f"the histograms leave out the NaN and Inf in {_names.quoted(broken)}", stacklevel=2)
    values = [
        {"tag": _tag(key, contents), "histo": _histogram(seen.stats)}
        for key, seen in looks.items()
        if seen.stats and seen.stats.histogram
    ]
    for start in range(0, len(values), _VALUES_PER_EVENT):
        yield protobuf.new("Summary", value=values[start : start + _VALUES_PER_EVENT])


def _tag(key: str, contents: Contents) -> str:
    name = key if short_name(key) in contents.data else short_name(key)
    return _names.encode(name).decode("utf-8", "backslashreplace")


def _events(latest: Contents, series: list[Contents]) -> Iterator[protobuf.Message]:
    now = time.time()
    yield protobuf.new("Event", wall_time=now, file_version=_VERSION)
    try:
        if network := latest.network:
            yield protobuf.new("Event", wall_time=now, graph_def=protobuf.serialize(whole_graph_def(network)))
    except Error as error:
        warnings.warn(f"{error} (the graph is left out)", stacklevel=2)
    # TensorBoard takes a step that goes backwards for a restart, and drops what came before it.
    for step, contents in sorted(zip(_steps(series), series, strict=True), key=lambda pair: pair[0]):
        saved = next((file.modified() for file in contents.files if not file.remote and file.is_file()), now)
        for summary in _summaries(contents):
            yield protobuf.new("Event", wall_time=saved, step=step, summary=summary)


def write_events(latest: Contents, series: list[Contents], directory: File, overwrite: bool) -> None:
    if directory.is_file():
        raise UsageError("is a file; TensorBoard reads a directory", file=directory)
    file = directory.child(_NAME)
    if file.is_file() and _VERSION.encode() not in file.head(64):
        refuse_strangers(directory, [_NAME], "set of events")
    inputs = (part for contents in series for part in contents.inputs())
    with staged_file(file, overwrite, inputs) as out:
        for event in _events(latest, series):
            _write_record(out, protobuf.serialize(event))
