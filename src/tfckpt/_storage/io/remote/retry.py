"""Trying a request again, no sooner than the server asks."""

from __future__ import annotations

import email.utils
import time
import warnings
from collections.abc import Callable, Mapping
from typing import TypeVar

from tfckpt._storage.io.progress import WAKE_SECONDS, advance
from tfckpt.errors import Error

T = TypeVar("T")

#: The pause before each attempt, in seconds.
PAUSES = (0.0, 0.1, 0.5, 2.0)
_LONGEST_WAIT = 300
_NOTABLE_WAIT = 3


class Transient(Exception):
    """A failure that may not happen again. `wait` is how many seconds the server asked for."""

    def __init__(self, cause: str, wait: float = 0.0) -> None:
        super().__init__(cause)
        self.wait = wait


def _seconds_at(date: str) -> float | None:
    try:
        parsed = email.utils.parsedate_tz(date)
        return None if parsed is None else email.utils.mktime_tz(parsed)
    except (ValueError, OverflowError):
        return None


def asked_wait(headers: Mapping[str, str]) -> float:
    """Retry-After, which is a number of seconds or a date by the server's own clock."""
    text = headers.get("Retry-After", "").strip()
    if text.isascii() and text.isdigit():
        return float(text)
    until = _seconds_at(text)
    return 0.0 if until is None else max(0.0, until - (_seconds_at(headers.get("Date", "")) or time.time()))


class Retrier:
    """All requests to one server share one, so that every thread waits when one is told to."""

    def __init__(self) -> None:
        self._not_before = 0.0

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := max(end, self._not_before) - time.monotonic()) > 0:
            time.sleep(min(left, WAKE_SECONDS))
            advance(0)  # lets a cancellation through

    def run(self, attempt: Callable[[], T], file: str) -> T:
        for pause in PAUSES:
            self._pause(pause)
            try:
                return attempt()
            except Transient as error:
                cause, wait = str(error), error.wait
            if wait > _LONGEST_WAIT:
                raise Error(f"cannot be fetched now: {cause}; it says to try again in {wait:,.0f} seconds", file=file)
            if wait > _NOTABLE_WAIT:
                warnings.warn(f"{file}: {cause}, and asks for a wait of {wait:.0f} seconds", stacklevel=2)
            self._not_before = max(self._not_before, time.monotonic() + wait)
        raise Error(f"cannot be fetched: {cause} ({len(PAUSES)} attempts); try again, or download it", file=file)
