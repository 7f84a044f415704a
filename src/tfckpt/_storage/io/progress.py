"""How long work tells its caller how far it is. The library itself draws nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

#: The longest that a wait may last. A signal does not always wake the main thread, which alone can handle it.
WAKE_SECONDS = 0.1

_listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)
_current: ContextVar[Task | None] = ContextVar("task", default=None)


class Task:
    def __init__(self, label: str, total: int) -> None:
        self.label, self.total, self.done = label, total, 0
        self.listener = _listener.get()
        self.cancelled = False


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def progress(callback: Callable[[str, int, int], None]) -> AbstractContextManager[None]:
    """Call `callback(label, bytes_done, bytes_in_all)` as work inside the block advances, from any thread."""
    return _setting(_listener, callback)


def task(label: str, total: int) -> AbstractContextManager[None]:
    """Count the tensor bytes read inside the block. An inner task counts towards the outer one."""
    return nullcontext() if _current.get() else phase(label, total)


@contextmanager
def phase(label: str, total: int) -> Iterator[None]:
    """Like `task`, but with a count of its own even inside another."""
    state = Task(label, total)
    try:
        with _setting(_current, state):
            yield
    finally:
        if state.listener:
            state.listener(label, total, total)


def uncounted() -> AbstractContextManager[None]:
    """For reading a temporary copy of bytes that were counted already."""
    advance(0)
    return _setting(_current, None)


def cancel() -> None:
    """Make the current task's other threads stop at their next read."""
    if state := _current.get():
        state.cancelled = True


def advance(count: int) -> None:
    if state := _current.get():
        if state.cancelled:
            raise InterruptedError("cancelled")
        if state.listener:
            state.done += count
            state.listener(state.label, min(state.done, state.total - 1), state.total)
