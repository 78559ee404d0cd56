"""Whole outcomes kept between runs, so that a run on unchanged files analyses nothing."""

from __future__ import annotations

from gradlint.index.files import Shelf
from gradlint.index.layout import layout_of
from gradlint.index.project import Project
from gradlint.rules import RULES
from gradlint.runner.check import Outcome, Overrides, Task
from gradlint.runner.store import open_disk


class Cache:
    """The cache as one run sees it: each file is looked at once."""

    def __init__(self, folder: str | None, shelf: Shelf | None = None) -> None:
        self.disk = open_disk(folder, shelf)

    def load(self, task: Task, overrides: Overrides) -> Outcome | None:
        outcome = self.disk.store.get(task, Outcome) if self.disk.store else None
        if outcome is None or task.path not in outcome.read or any(each.code not in RULES for each in outcome.findings):
            return None
        project = Project(self.disk, task.layout or layout_of(task.path), overrides, task.path)
        return outcome if project.holds(outcome.reads) else None

    def store(self, task: Task, outcome: Outcome) -> None:
        if self.disk.store and not outcome.crash and task.path in outcome.read:
            self.disk.store.put(task, outcome)
