"""Keeps the open files' results current: it waits for a pause in typing, then checks them in a worker process."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from gradlint.model.findings import Finding
from gradlint.runner.check import Crash, crashed
from gradlint.runner.workers import Job, Worker
from gradlint.server import jobs
from gradlint.server.buffers import Buffer, Part, Snapshot, take_snapshot
from gradlint.settings.config import Options

T = TypeVar("T")

PAUSE_SECONDS = 0.05
_CHECKS_BETWEEN_COLLECTIONS = 20


@dataclass(frozen=True)
class Report:
    """One check of an open file, with the snapshots that its places refer to."""

    request: jobs.Request
    snapshots: Mapping[str, Snapshot]
    checked: jobs.Checked
    answers: dict[Hashable, Any] = field(default_factory=dict)
    """Editors ask for actions and hovers whenever the cursor moves."""


class Session:
    def __init__(self, options: Options, on_report: Callable[[Buffer, Report], None]) -> None:
        self.buffers: dict[str, Buffer] = {}
        """By the URI of the script or the notebook."""
        self.parts: dict[str, Part] = {}
        self.folders = frozenset[str]()
        self._options, self._on_report = options, on_report
        self._reports: dict[str, Report] = {}
        self._edited: set[str] = set()
        self._outdated: list[str] = []
        self._changes = self._checks = 0
        self._progress = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._worker, self._thread = Worker(), ThreadPoolExecutor(1)

    def note_change(self, uri: str | None = None) -> None:
        """Check every open file again, this one first: any file may be, or have just become, another's caller."""
        self._changes += 1
        if uri in self.buffers:
            self._edited.add(uri)
        first = [uri] if uri in self.buffers else []
        self._outdated = [
            each for each in dict.fromkeys([*first, *self._outdated, *self.buffers]) if each in self.buffers
        ]
        if self._task is None or self._task.done():
            self._task = asyncio.ensure_future(self._catch_up())

    def close(self, uri: str) -> None:
        del self.buffers[uri]
        self._reports.pop(uri, None)
        self._edited.discard(uri)
        self.note_change()

    def has_read(self, path: str) -> bool:
        return any(path in report.checked.outcome.read for report in self._reports.values())

    async def report(self, part_uri: str) -> Report | None:
        """Returns the report on the file that a part belongs to, once that is up to date."""
        uri = next((uri for uri, buffer in self.buffers.items() if part_uri in buffer.uris.values()), "")
        while uri in self._outdated:
            await self._progress.wait()
        return self._reports.get(uri)

    async def ask(
        self, report: Report, job: Callable[..., Sequence[T]], *arguments: Any, key: Hashable = None
    ) -> Sequence[T]:
        """Returns what a job of `jobs` answers about a report's file; nothing if it fails."""
        if (job, key) not in report.answers:
            result = await self._run(partial(_call, job, report.request, arguments))
            report.answers[job, key] = [] if isinstance(result, Crash) else result
        answer: Sequence[T] = report.answers[job, key]
        return answer

    def stop(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._worker.stop()

    async def _catch_up(self) -> None:
        settled = None
        while True:
            if settled != self._changes:
                settled = self._changes
                await asyncio.sleep(PAUSE_SECONDS)
            elif self._edited:
                await self._take_snapshot(self._edited.pop())
            elif self._outdated:
                uri = self._outdated[0]
                report = await self._check(self.buffers[uri])
                if settled == self._changes:
                    self._reports[uri] = report
                    self._outdated.remove(uri)
                    self._announce(self.buffers[uri], report)
            elif self._checks >= _CHECKS_BETWEEN_COLLECTIONS:
                self._checks = 0
                await self._run(jobs.tidy)
            else:
                return
            self._progress.set()
            self._progress.clear()

    def _announce(self, buffer: Buffer, report: Report) -> None:
        try:
            self._on_report(buffer, report)
        except Exception as error:  # requests are waiting for the other files
            sys.stderr.write(Crash.of(error).details)

    async def _take_snapshot(self, uri: str) -> None:
        buffer = self.buffers[uri]
        parts = {number: self.parts[part] for number, part in buffer.uris.items()}
        earlier = buffer.snapshot.parts if buffer.snapshot else {}
        result = await self._run(partial(take_snapshot, path=buffer.path, parts=parts, earlier=earlier))
        if isinstance(result, Snapshot):
            buffer.snapshot = result
        elif isinstance(result, Finding):
            buffer.refusal = result
        else:  # the text may be sound, so the last findings would pass for its own
            buffer.snapshot, buffer.refusal = None, crashed(buffer.path, result).findings[0]

    async def _check(self, buffer: Buffer) -> Report:
        # Another URI may spell the same path.
        visible = {each.path: each for each in self.buffers.values() if each.is_on_disk} | {buffer.path: buffer}
        snapshots = {path: each.snapshot for path, each in visible.items() if each.snapshot}
        request = jobs.Request(
            buffer.path, {path: each.document for path, each in snapshots.items()}, self._options, self.folders
        )
        if buffer.snapshot is None and buffer.refusal:
            return Report(request, snapshots, jobs.refused(buffer.refusal))
        self._checks += 1
        checked = await self._run(partial(jobs.check, request=request))
        if isinstance(checked, Crash):
            checked = jobs.refused(crashed(buffer.path, checked).findings[0])
        sys.stderr.write(checked.outcome.crash)
        return Report(request, snapshots, checked)

    async def _run(self, job: Job[T]) -> T | Crash:
        """One thread keeps the jobs in order, also when the request that waits for one is cancelled."""

        def run() -> Any:
            try:
                self._worker.submit(job)
            except OSError as error:  # the system grants no process
                return Crash.of(error)
            return self._worker.result()

        result: T | Crash = await asyncio.get_running_loop().run_in_executor(self._thread, run)
        if isinstance(result, Crash):
            sys.stderr.write(result.details)
        return result


def _call(job: Callable[..., T], request: jobs.Request, arguments: tuple[Any, ...], checker: object) -> T:
    return job(checker, request, *arguments)
