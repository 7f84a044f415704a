"""Progress bars: on stderr, only on a terminal, and only once the work has gone on for a while."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 0.5


def _drawn(label: str, done: int, total: int) -> Progress:
    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn())
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        *columns,
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,  # results stay on stdout
    )
    bar.add_task(label, total=total, completed=done)
    return bar


class ProgressBar:
    """One bar at a time, which is wiped when its task ends, before any result is printed."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._shown: Progress | None = None
        self._lock = threading.RLock()

    def update(self, label: str, done: int, total: int) -> None:
        with self._lock:
            if done >= total:
                self.close()
            elif self._shown:
                self._shown.update(self._shown.task_ids[0], description=label, completed=done, total=total)
            elif time.monotonic() - self._since > _QUIET_SECONDS:
                self._shown = _drawn(label, done, total)
                self._shown.start()

    def close(self) -> None:
        with self._lock:
            if self._shown:
                self._shown.stop()
            self._shown = None
