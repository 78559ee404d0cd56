"""A progress bar on the terminal, for work that turns out to be slow."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING

from gradlint.report.terminal import is_terminal

if TYPE_CHECKING:
    import rich.progress

_PATIENCE_SECONDS = 1.0
_REDRAW_SECONDS = 0.1


class Progress:
    def __init__(self, activity: str, total: int, wanted: bool) -> None:
        self._activity, self._total = activity, total
        self._due = time.monotonic() + _PATIENCE_SECONDS if wanted and is_terminal(sys.stderr) else None
        self._bar: rich.progress.Progress | None = None

    def update(self, done: int) -> None:
        if self._due is None or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _REDRAW_SECONDS
        bar = self._bar or self._open()
        bar.update(bar.task_ids[0], completed=done, refresh=True)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def _open(self) -> rich.progress.Progress:
        from rich import console, progress

        self._bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            console=console.Console(stderr=True),
            transient=True,
            auto_refresh=False,  # its thread would make forking a new worker unsafe
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._bar.add_task(self._activity, total=self._total)
        self._bar.start()
        return self._bar
