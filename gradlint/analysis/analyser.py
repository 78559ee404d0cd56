"""The analysis of one document, from its text to events."""

from __future__ import annotations

import gc
from collections.abc import Mapping, Sequence

from gradlint.analysis import audit as auditing
from gradlint.analysis import evidence, plan
from gradlint.analysis.ledger import Ledger
from gradlint.events import Analysis
from gradlint.source.document import Document
from gradlint.source.imports import Project, Shelf
from gradlint.source.parse import room_for_trees
from gradlint.torch_api.names import PACKAGES


def _on_one_stack_chunk(project: Project, opt_in: bool, audit: bool) -> Ledger:
    return plan.run_entries(project, every_public=opt_in, every_write=opt_in or audit)


# CPython maps and unmaps a 16 KB chunk whenever recursion crosses its edge, which costs a tenth of the whole run.
# A frame that claims a megabyte gets a chunk of two, and the calls below it share what is left.
_on_one_stack_chunk.__code__ = _on_one_stack_chunk.__code__.replace(co_stacksize=2**17)


class Analyser:
    """Keeps parsed imports between documents. Nothing else carries over, so results never depend on the order."""

    def __init__(self, source_roots: Sequence[str] = (), overrides: Mapping[str, Document] | None = None) -> None:
        self.overrides = dict(overrides or {})
        self._source_roots = source_roots
        self._shelf = Shelf()

    def analyse(self, document: Document, *, opt_in: bool = False, audit: bool = False) -> Analysis:
        with room_for_trees():
            project = Project(document, self._shelf, self._source_roots, self.overrides, PACKAGES)
            ledger = _on_one_stack_chunk(project, opt_in, audit)
            analysis = Analysis(
                events=tuple(evidence.events_of(ledger, opt_in)),
                verdicts=tuple(auditing.verdicts(project.main, ledger)) if audit else (),
                read=project.read,
                missing=frozenset(project.missing),
                present=frozenset(project.present),
                entries=ledger.entries,
                exhausted=ledger.exhausted,
            )
            del project, ledger
            # Between files, and mostly of young objects only: walking the kept trees each time would double the cost.
            gc.collect(2 if self._shelf.trim() else 0)
            return analysis
