"""Checks many files: from the cache where it can, in worker processes where it cannot."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

from gradlint.index.files import Disk, Shelf
from gradlint.index.layout import Layout
from gradlint.model.events import Verdict
from gradlint.model.findings import Finding
from gradlint.model.limits import LIMITS
from gradlint.runner.cache import Cache
from gradlint.runner.check import Checker, Crash, Outcome, Overrides, Task, Visit, crashed, reader
from gradlint.runner.placement import Scope, place, place_verdicts
from gradlint.settings.config import Configuration

if TYPE_CHECKING:
    from gradlint.runner.workers import Job

T = TypeVar("T")


@dataclass(frozen=True)
class Workspace:
    scope: Scope
    overrides: Overrides = field(default_factory=dict)
    cache_folder: str | None = None
    workers: int | None = 0
    """The most processes to start: None for the usable cores, 0 to work in this one."""
    progress: bool = False
    audit: bool = False
    checker: Checker | None = None
    """If given, it does all the work in this process, and so keeps what it has parsed for the next run."""
    shelf: Shelf = field(default_factory=Shelf)
    """The documents that this process has read."""

    def outcomes(self, paths: Iterable[str] | None = None) -> dict[str, Outcome]:
        """What each file leads to, in the order of the paths; by default for all that were asked for."""
        paths = sorted(self.scope.checked if paths is None else paths)
        kept = Cache(self.cache_folder, self.shelf)
        outcomes, pending = {}, []
        for task in self.tasks(paths, kept.disk):
            if known := kept.load(task, self.overrides):
                outcomes[task.path] = known
            else:
                pending.append(task)
        with contextlib.ExitStack() as stack:
            visit = Visit(self.cache_folder or self._exchange(stack, len(pending)))
            jobs = [partial(Checker.check, task=task, overrides=self.overrides, visit=visit) for task in pending]
            for index, result in stack.enter_context(self.running(jobs, "Checking")):
                task = pending[index]
                outcomes[task.path] = crashed(task.path, result) if isinstance(result, Crash) else result
                kept.store(task, outcomes[task.path])
        return {path: outcomes[path] for path in paths}

    def _exchange(self, stack: contextlib.ExitStack, jobs: int) -> str | None:
        """Without a cache, a private folder for this run, lest each worker run the same training scripts."""
        import tempfile

        from gradlint.runner.workers import worker_count

        with contextlib.suppress(OSError):
            if self.checker is None and worker_count(jobs, self.workers) > 1:
                return stack.enter_context(tempfile.TemporaryDirectory(prefix="gradlint-"))
        return None

    def tasks(self, paths: Iterable[str], disk: Disk | None = None) -> list[Task]:
        scope, files = self.scope, (disk or Cache(None, self.shelf).disk).files
        is_whole = cache(lambda layout: scope.checked.issuperset(files(layout)))
        layouts: dict[str, Layout] = {}
        tasks = []
        for path in paths:
            if (folder := os.path.dirname(path)) not in layouts:
                layouts[folder] = scope.configuration.layout_for(path, scope.named)
            tasks.append(task_for(path, scope.configuration, layouts[folder], self.audit, is_whole(layouts[folder])))
        return tasks

    def findings(self, outcomes: Mapping[str, Outcome]) -> list[Finding]:
        return place({path: each.findings for path, each in outcomes.items()}, self.scope, reader(self.overrides))

    def verdicts(self, outcomes: Mapping[str, Outcome]) -> list[Verdict]:
        return place_verdicts({path: each.verdicts for path, each in outcomes.items()}, self.scope)

    @contextlib.contextmanager
    def running(
        self, jobs: Sequence[Job[T]], activity: str, *, are_long: bool = False
    ) -> Iterator[Iterator[tuple[int, T | Crash]]]:
        """Each job's index and result, as they end. Leaving the block stops the workers."""
        if not jobs:
            yield iter(())
            return
        from gradlint.report.progress import Progress
        from gradlint.runner.workers import attempt, run_jobs

        if checker := self.checker:
            yield enumerate(attempt(job, checker) for job in jobs)
            return
        with contextlib.closing(Progress(activity, len(jobs), self.progress)) as progress:
            results = run_jobs(jobs, self.workers, progress.update, 1 if are_long else LIMITS.worker_files)
            with contextlib.closing(results):
                yield results


def task_for(
    path: str, configuration: Configuration, layout: Layout, audit: bool = False, is_whole: bool = False
) -> Task:
    return Task(path, tuple(sorted(configuration.codes_for(path))), layout, audit, is_whole)
