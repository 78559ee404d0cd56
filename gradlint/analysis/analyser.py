"""The analysis of one document, from its text to events."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from gradlint.analysis import audit as auditing
from gradlint.analysis import evidence, plan
from gradlint.events import Analysis
from gradlint.source.document import Document
from gradlint.source.imports import Project, Shelf
from gradlint.torch_api.names import PACKAGES

RECURSION_LIMIT = 6_000
COLLECT_EVERY = 1_500_000
"""Allocations."""


@contextmanager
def _room_to_work() -> Iterator[None]:
    """Collecting garbage while trees are built doubles the time, so it is done between files."""
    limit, collecting = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(max(limit, RECURSION_LIMIT))
    gc.disable()
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if gc.get_count()[0] > COLLECT_EVERY:
            gc.collect()
        if collecting:
            gc.enable()


class Analyser:
    """Keeps parsed imports between documents. Nothing else carries over, so results never depend on the order."""

    def __init__(self, source_roots: Sequence[str] = (), overrides: Mapping[str, Document] | None = None) -> None:
        self.overrides = dict(overrides or {})
        self._source_roots = source_roots
        self._shelf = Shelf()

    def analyse(self, document: Document, *, opt_in: bool = False, audit: bool = False) -> Analysis:
        with _room_to_work():
            project = Project(document, self._shelf, self._source_roots, self.overrides, PACKAGES)
            ledger = plan.run_entries(project, every_public=opt_in)
            analysis = Analysis(
                events=tuple(evidence.events_of(ledger, opt_in)),
                verdicts=tuple(auditing.verdicts(project.main, ledger)) if audit else (),
                read=project.read,
                missing=frozenset(project.missing),
                present=frozenset(project.present),
                entries=ledger.entries,
                exhausted=ledger.exhausted,
            )
            self._shelf.trim()
            return analysis
