"""Working through many tensors: small neighbours share one read, and large tensors share the cores."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import copy_context
from itertools import chain
from typing import Any, TypeAlias, TypeVar

from tfckpt._storage.io import progress
from tfckpt._storage.io.crc import masked_crc32c_of_each
from tfckpt._storage.io.files import MemoryReader
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.stored import Packed, Stored
from tfckpt.errors import Error

T = TypeVar("T")
R = TypeVar("R")
#: Given a batch and its `sound_bytes`, returns the result for each tensor, or None to have them done one by one.
Shortcut: TypeAlias = Callable[[list[Data], list[bytearray]], list[R] | None]
_Work: TypeAlias = Callable[[list[Data]], list[R]]

_SMALL = 128 << 10
_SMALL_REMOTE = 1 << 20
_BATCH_BYTES = 4 << 20
_JOBS = 64
_JOB_BYTES = 256 << 20
_THREADS = 8


def batches(datas: Iterable[Data]) -> Iterator[list[Data]]:
    """Split the sequence into runs of small tensors that lie side by side. Any other is a run of one."""
    run: list[Data] = []
    shard, end, small, stop = None, 0, 0, 0
    for data in datas:
        if type(data) is Packed or isinstance(data, Stored):  # the first test is several times as fast
            if data.shard is shard and data.length <= small and end < stop:
                skipped = data.offset - end
                if skipped == 0 or 0 < skipped <= shard.file.gap:
                    run.append(data)
                    end = data.offset + data.length
                    continue
            small = _SMALL_REMOTE if data.shard.file.remote else _SMALL
            shard = data.shard if data.length <= small else None
            end, stop = data.offset + data.length, data.offset + _BATCH_BYTES
        else:
            shard = None
        if run:
            yield run
        run = [data]
    if run:
        yield run


def file_order(datas: Sequence[Data]) -> list[int]:
    """The tensors' numbers, in the order in which their bytes are stored."""
    paths, offsets = [], []
    for data in datas:
        path, offset = data.position
        paths.append(path)
        offsets.append(offset)
    order = sorted(range(len(datas)), key=offsets.__getitem__)
    order.sort(key=paths.__getitem__)
    return order


def _window(stored: Sequence[Stored]) -> MemoryReader | None:
    """None where the file is damaged. Each tensor then meets the damage, or is spared it, under its own name."""
    first, last = stored[0], stored[-1]
    try:
        with first.open() as reader:
            return MemoryReader(reader, first.offset, last.offset + last.length - first.offset)
    except Error:
        return None


def sound_bytes(batch: list[Data]) -> list[bytearray] | None:
    """A copy of each tensor's bytes, if the batch is several little-endian numeric ones that pass their checksums.

    With many small tensors, the calls that read one cost far more than its bytes. This spares them.
    """
    packed = [data for data in batch if type(data) is Packed]
    if len(packed) < max(2, len(batch)) or packed[0].shard.big_endian or not (window := _window(packed)):
        return None
    content, base = window.content, window.offset
    pieces = [content[(start := data.offset - base) : start + data.length] for data in packed]
    stated = [data.crc for data in packed]
    if stated.count(None) < len(stated) and stated != masked_crc32c_of_each(pieces):
        return None
    progress.advance(sum(map(len, pieces)))
    return pieces


def fetched(batch: list[Data]) -> Sequence[Data]:
    """The batch, with its bytes read in one request."""
    stored = [data for data in batch if isinstance(data, Stored)]
    window = _window(stored) if len(stored) > 1 else None
    return [data.through(window) for data in stored] if window else batch


def in_turn(datas: Iterable[Data]) -> Iterator[Data]:
    """The same tensors in the same order, ready to be read one after another."""
    for batch in batches(datas):
        yield from fetched(batch)


def values_in_turn(datas: Iterable[Data]) -> Iterator[bytes | memoryview]:
    """The checksummed bytes of numeric tensors, end to end, in pieces of bounded size."""
    for batch in batches(datas):
        if pieces := sound_bytes(batch):
            yield b"".join(pieces)
        else:
            for data in fetched(batch):
                yield from data.raw_chunks()


def _run_batch(function: Callable[[Data], R], shortcut: Shortcut[R] | None, batch: list[Data]) -> list[R]:
    if shortcut and (pieces := sound_bytes(batch)) and (results := shortcut(batch, pieces)):
        return results
    return [function(data) for data in fetched(batch)]


def in_threads(function: Callable[[T], R], items: Sequence[T], waiting: bool = False) -> list[R]:
    """`function` of each item, in order. `waiting` means that the work waits on a network, not on a core."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(len(items), _THREADS if waiting else min(cores, _THREADS))
    if workers < 2:
        return [function(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor, wait

    with ThreadPoolExecutor(workers) as pool:
        try:
            futures = [pool.submit(copy_context().run, function, item) for item in items]
            results = []
            for future in futures:
                while not future.done():
                    wait([future], progress.WAKE_SECONDS)
                results.append(future.result())
            return results
        except BaseException:
            progress.cancel()
            pool.shutdown(cancel_futures=True)
            raise


def each(
    function: Callable[[Data], R],
    datas: Sequence[Data],
    label: str,
    scheduler: str | None = None,
    shortcut: Shortcut[R] | None = None,
) -> list[R]:
    """`function` of each tensor, in order.

    With a `scheduler` the work goes to a Dask cluster, so the function and its results must pickle.
    """
    order = file_order(datas)
    runs = list(batches(map(datas.__getitem__, order)))
    with progress.task(label, total_bytes(datas)):
        done = _run_all(functools.partial(_run_batch, function, shortcut), runs, scheduler)
    results: list[Any] = [None] * len(order)
    for number, result in zip(order, chain.from_iterable(done), strict=True):
        results[number] = result
    return results


def total_bytes(datas: Iterable[Data]) -> int:
    return sum(data.length if type(data) is Packed else data.nbytes for data in datas)


def all_sound(batch: list[Data], _pieces: list[bytearray]) -> list[Any]:
    """The shortcut for a function that only verifies a tensor, and returns None."""
    return [None] * len(batch)


def _run_batches(work: _Work[R], runs: list[list[Data]]) -> list[list[R]]:
    return [work(run) for run in runs]


def _on_cluster(work: _Work[R], runs: list[list[Data]], scheduler: str) -> list[list[R]]:
    """Neighbouring runs share a job: enough jobs to spread, few enough that scheduling them costs little."""
    from tfckpt._storage.io.remote.cluster import Job, run_jobs

    sizes = list(map(total_bytes, runs))
    wanted = min(sum(sizes) // _JOBS, _JOB_BYTES)
    jobs, first, nbytes = [], 0, 0
    for end, size in enumerate(sizes, 1):
        nbytes += size
        if nbytes > wanted or end == len(runs):
            paths = frozenset(run[0].position[0] for run in runs[first:end])
            jobs.append(Job(functools.partial(_run_batches, work, runs[first:end]), nbytes, paths))
            first, nbytes = end, 0
    return [run for done in run_jobs(jobs, scheduler) for run in done]


def _run_all(work: _Work[R], runs: list[list[Data]], scheduler: str | None) -> list[list[R]]:
    if scheduler is not None:
        return _on_cluster(work, runs, scheduler)
    # Small local tensors keep the interpreter busy, so a second thread would only fight for its lock.
    remote = any("://" in run[0].position[0] for run in runs)
    shared = [i for i, run in enumerate(runs) if remote or run[0].nbytes > _SMALL]
    shared.sort(key=lambda i: -runs[i][0].nbytes)
    done = dict(zip(shared, in_threads(lambda i: work(runs[i]), shared, remote), strict=True))
    return [done[i] if i in done else work(run) for i, run in enumerate(runs)]
