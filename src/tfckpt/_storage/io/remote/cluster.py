"""Running jobs on a Dask cluster. A job is a description of what to read, so workers fetch their own bytes."""

from __future__ import annotations

import functools
import logging
import operator
import os
import queue
import socket
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

from tfckpt._lazy import extra
from tfckpt._storage.io.progress import WAKE_SECONDS, advance
from tfckpt._storage.io.remote.store import shown
from tfckpt.errors import Error, NotFoundError

R = TypeVar("R")

_CONNECT_SECONDS = 10


class Job(NamedTuple, Generic[R]):
    #: Must pickle, as must its result.
    work: Callable[[], R]
    nbytes: int
    #: The files that it reads.
    paths: frozenset[str]


def _on_worker(work: Callable[[], R], sizes: dict[str, int]) -> R:
    """A worker that cannot see a file would report it as missing, and a sound checkpoint as damaged."""
    for path, size in sizes.items():
        if not os.path.isfile(path) or os.path.getsize(path) != size:
            cause = f"is not the same file on the worker at {socket.gethostname()}; use shared storage or a URL"
            raise NotFoundError(cause, file=path)
    return work()


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info


@contextmanager
def _connected(scheduler: Any) -> Iterator[Any]:
    distributed = extra("distributed", "dask", "Work on a cluster")
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = f"no Dask scheduler answers here ({error}); give its address as tcp://HOST:PORT"
        raise Error(cause, file=shown(str(scheduler))) from error
    # The client logs a traceback for a lost scheduler, which is raised as an error too.
    log = logging.getLogger("distributed.client")
    log.addFilter(_has_no_traceback)
    try:
        yield client
    finally:
        client.close()
        log.removeFilter(_has_no_traceback)


def run_jobs(jobs: Sequence[Job[R]], scheduler: Any) -> list[R]:
    """The results, in order. Dask gives a lost worker's jobs to the others."""
    with _connected(scheduler) as client:
        if not client.nthreads():
            warnings.warn("the cluster has no workers yet; waiting for one", stacklevel=2)
        paths = {path for job in jobs for path in job.paths}
        sizes = {path: os.path.getsize(path) for path in paths if os.path.isfile(path)}
        # In a partial, the arguments are hidden from Dask, which would search them for tasks.
        tasks = [functools.partial(_on_worker, j.work, {p: sizes[p] for p in j.paths & sizes.keys()}) for j in jobs]
        futures = client.map(operator.call, tasks, pure=False, key="tfckpt")
        try:
            return _collected(futures, jobs, shown(client.scheduler.address))
        finally:
            for future in futures:
                future.release()


def _collected(futures: list[Any], jobs: Sequence[Job[R]], address: str) -> list[R]:
    finished: queue.SimpleQueue[int] = queue.SimpleQueue()
    for number, future in enumerate(futures):
        future.add_done_callback(lambda _, number=number: finished.put(number))
    results: dict[int, R] = {}
    while len(results) < len(futures):
        try:
            number = finished.get(timeout=WAKE_SECONDS)
        except queue.Empty:
            continue
        try:
            results[number] = futures[number].result()
        except Error:
            raise
        except Exception as error:
            advice = "check that it is up, and that its workers have this version of tfckpt"
            raise Error(f"the cluster failed ({type(error).__name__}: {error}); {advice}", file=address) from error
        advance(jobs[number].nbytes)
    return [results[number] for number in range(len(jobs))]
