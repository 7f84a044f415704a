"""Working through many tensors: small neighbours share one read, and large tensors share the cores."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import copy_context
from itertools import chain
from typing import TypeVar

from tfckpt._io import progress
from tfckpt._io.files import Window
from tfckpt._tensors.data import Data
from tfckpt._tensors.stored import Stored
from tfckpt.errors import Error

T = TypeVar("T")
R = TypeVar("R")

_SMALL = 128 << 10
_SMALL_REMOTE = 1 << 20
_BATCH_BYTES = 4 << 20
_JOBS = 64
_JOB_BYTES = 256 << 20
_THREADS = 8


def batches(datas: Iterable[Data]) -> Iterator[list[Data]]:
    """Split the sequence into runs of small tensors that lie side by side. Any other is a run of one."""
    run: list[Data] = []
    shard, start, end = None, 0, 0
    for data in datas:
        if isinstance(data, Stored) and data.length <= (_SMALL_REMOTE if data.shard.file.remote else _SMALL):
            near = data.shard is shard and 0 <= data.offset - end <= data.shard.file.gap
            if run and not (near and end - start < _BATCH_BYTES):
                yield run
                run = []
            if not run:
                shard, start = data.shard, data.offset
            run.append(data)
            end = data.offset + data.length
        else:
            if run:
                yield run
                run = []
            yield [data]
    if run:
        yield run


def fetched(batch: list[Data]) -> Sequence[Data]:
    """The batch, with its bytes read in one request."""
    stored = [data for data in batch if isinstance(data, Stored)]
    if len(stored) < 2:
        return batch
    first, last = stored[0], stored[-1]
    try:
        with first.open() as reader:
            window = Window(reader, first.offset, last.offset + last.length - first.offset)
    except Error:
        return batch  # each tensor then meets the damage, or is spared it, under its own name
    return [data.through(window) for data in stored]


def in_turn(datas: Iterable[Data]) -> Iterator[Data]:
    """The same tensors in the same order, ready to be read one after another."""
    for batch in batches(datas):
        yield from fetched(batch)


def run_batch(function: Callable[[Data], R], batch: list[Data]) -> list[R]:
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


def each(function: Callable[[Data], R], datas: Sequence[Data], label: str, scheduler: str | None = None) -> list[R]:
    """`function` of each tensor, in order.

    With a `scheduler` the work goes to a Dask cluster, so the function and its results must pickle.
    """
    positions = [data.position for data in datas]
    order = sorted(range(len(datas)), key=positions.__getitem__)
    runs = list(batches(datas[index] for index in order))
    with progress.task(label, sum(data.nbytes for data in datas)):
        done = _run_all(function, runs, scheduler)
    results = list(chain.from_iterable(done))
    return [results[position] for position in sorted(range(len(order)), key=order.__getitem__)]


def _run_batches(function: Callable[[Data], R], runs: list[list[Data]]) -> list[list[R]]:
    return [run_batch(function, run) for run in runs]


def _on_cluster(function: Callable[[Data], R], runs: list[list[Data]], scheduler: str) -> list[list[R]]:
    """Neighbouring runs share a job: enough jobs to spread, few enough that scheduling them costs little."""
    from tfckpt._io.remote.cluster import Job, run_jobs

    sizes = [sum(data.nbytes for data in run) for run in runs]
    wanted = min(sum(sizes) // _JOBS, _JOB_BYTES)
    jobs, first, nbytes = [], 0, 0
    for end, size in enumerate(sizes, 1):
        nbytes += size
        if nbytes > wanted or end == len(runs):
            paths = frozenset(run[0].position[0] for run in runs[first:end])
            jobs.append(Job(functools.partial(_run_batches, function, runs[first:end]), nbytes, paths))
            first, nbytes = end, 0
    return [run for done in run_jobs(jobs, scheduler) for run in done]


def _run_all(function: Callable[[Data], R], runs: list[list[Data]], scheduler: str | None) -> list[list[R]]:
    if scheduler is not None:
        return _on_cluster(function, runs, scheduler)
    # Small local tensors keep the interpreter busy, so a second thread would only fight for its lock.
    remote = any("://" in run[0].position[0] for run in runs)
    shared = [i for i, run in enumerate(runs) if remote or run[0].nbytes > _SMALL]
    shared.sort(key=lambda i: -runs[i][0].nbytes)
    done = dict(zip(shared, in_threads(lambda i: run_batch(function, runs[i]), shared, remote), strict=True))
    return [done[i] if i in done else run_batch(function, run) for i, run in enumerate(runs)]
