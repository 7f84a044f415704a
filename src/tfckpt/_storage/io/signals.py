"""Letting a save clean up when the process is told to stop. Only the main thread can do this."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

_FATAL = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def _redirected(numbers: Iterable[int], react: Callable[[int], None]) -> Iterator[None]:
    """Call `react` for these signals during the block. Afterwards, send them again to their own handlers."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: dict[int, None] = {}

    def handle(number: int, _frame: object) -> None:
        caught[number] = None
        react(number)

    handlers = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in sorted(caught, key=lambda number: number == signal.SIGINT):  # Ctrl-C raises, so it goes last
            signal.raise_signal(number)


def unwinding() -> AbstractContextManager[None]:
    """A signal that would end the process at once first runs the `finally` blocks inside this one."""

    def stop(number: int) -> None:
        raise SystemExit(128 + number)

    return _redirected([number for number in _FATAL if signal.getsignal(number) == signal.SIG_DFL], stop)


def deferred() -> AbstractContextManager[None]:
    """Ctrl-C and SIGTERM wait until the block ends, so keep it short."""
    # A handler that was not set from Python reads as None, and could not be put back.
    numbers = [number for number in (signal.SIGINT, *_FATAL) if signal.getsignal(number) not in (None, signal.SIG_IGN)]
    return _redirected(numbers, lambda _: None)
