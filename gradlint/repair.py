"""Runs the fix loop over a project. Files whose repairs could affect each other are fixed together."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from gradlint.check import Checker, Crash, Outcome, Overrides, reader
from gradlint.findings import Finding
from gradlint.placement import Scope, place
from gradlint.project import Project, task_for
from gradlint.source.document import Document


@dataclass(frozen=True)
class Repaired:
    documents: Sequence[tuple[Document, Document]] = ()
    """Each changed document, before and after. Nothing has been written."""
    fixed: int = 0
    crashes: Sequence[tuple[str, Crash]] = ()


def repair(project: Project, outcomes: Mapping[str, Outcome], *, unsafe: bool) -> Repaired:
    groups = _groups(project, outcomes, unsafe)
    jobs = [partial(_fix, paths=each, scope=project.scope, given=project.overrides, unsafe=unsafe) for each in groups]
    documents: list[tuple[Document, Document]] = []
    crashes: list[tuple[str, Crash]] = []
    fixed = 0
    with project.running(jobs, "Fixing") as results:
        for index, result in results:
            if isinstance(result, Crash):
                crashes += [(path, result) for path in groups[index]]
            else:
                documents += result.documents
                fixed += result.fixed
    return Repaired(sorted(documents, key=lambda pair: pair[0].path), fixed, sorted(crashes, key=lambda pair: pair[0]))


def revised(project: Project, outcomes: Mapping[str, Outcome], changed: Collection[str]) -> dict[str, Outcome]:
    """The outcomes once the changed files hold their new text."""
    stale = (
        path
        for path, outcome in outcomes.items()
        if not outcome.read.keys().isdisjoint(changed) or (project.previews and outcome.lacks_previews())
    )
    return {**outcomes, **project.outcomes(stale)}


def _groups(project: Project, outcomes: Mapping[str, Outcome], unsafe: bool) -> list[list[str]]:
    """The files that lead to a repair, split so that no group reads a file that another may edit."""
    read = reader(project.overrides)
    edits = {
        path: {
            change.span.path
            for finding in place({path: outcome.findings}, project.scope, read)
            for offer in finding.repairs
            if offer.safe or unsafe
            for change in offer.changes
        }
        for path, outcome in outcomes.items()
    }
    sources = [path for path in outcomes if edits[path]]
    edited = set(sources).union(*edits.values())
    groups: list[tuple[set[str], list[str]]] = []
    for path in sources:
        files, members = (outcomes[path].read.keys() & edited) | edits[path], [path]
        for group in [group for group in groups if not group[0].isdisjoint(files)]:
            groups.remove(group)
            files, members = files | group[0], members + group[1]
        groups.append((files, members))
    return sorted(sorted(members) for _, members in groups)


def _fix(checker: Checker, paths: Sequence[str], scope: Scope, given: Overrides, unsafe: bool) -> Repaired:
    from gradlint.fixes.loop import fix

    read = reader(given)

    def check(document: Document, edited: Overrides) -> list[Finding]:
        overrides = {**given, **edited, document.path: document}
        outcome = checker.check(task_for(document.path, scope.configuration), overrides)
        return place({document.path: outcome.findings}, scope, reader(overrides))

    result = fix([read(path) for path in paths], check, unsafe=unsafe, writable=scope.checked.__contains__)
    return Repaired([(read(path), after) for path, after in result.documents.items()], result.fixed)
