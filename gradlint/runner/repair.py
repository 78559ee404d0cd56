"""Runs the fix loop over a project. Files whose repairs could affect each other are fixed together."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gradlint.index.files import Disk
from gradlint.index.layout import layout_of
from gradlint.index.project import Project, Reads
from gradlint.model.findings import Finding, Offer
from gradlint.model.limits import LIMITS
from gradlint.runner.check import Checker, Crash, Outcome, Overrides, Read, Task, Visit, digest_of, reader
from gradlint.runner.placement import place
from gradlint.runner.store import open_disk
from gradlint.runner.workspace import Workspace
from gradlint.settings.selection import default_codes
from gradlint.settings.suppress import STALE_COMMENT
from gradlint.source.document import Document


@dataclass(frozen=True)
class Repaired:
    documents: Sequence[tuple[Document, Document]] = ()
    """Each changed document, before and after. Nothing has been written."""
    fixed: int = 0
    crashes: Sequence[tuple[str, Crash]] = ()
    offers: tuple[Offer, ...] = ()
    """For each finding that ended."""


def repair(project: Workspace, outcomes: Mapping[str, Outcome], *, unsafe: bool) -> Repaired:
    groups = _groups(project, outcomes, unsafe)
    jobs = [
        partial(_fix, known={path: outcomes[path] for path in each}, project=project, unsafe=unsafe) for each in groups
    ]
    documents: list[tuple[Document, Document]] = []
    crashes: list[tuple[str, Crash]] = []
    offers: list[Offer] = []
    fixed = 0
    with project.running(jobs, "Fixing", are_long=True) as results:
        for index, result in results:
            if isinstance(result, Crash):
                crashes += [(path, result) for path in groups[index]]
            else:
                documents += result.documents
                fixed += result.fixed
                offers += result.offers
    documents.sort(key=lambda pair: pair[0].path)
    return Repaired(documents, fixed, sorted(crashes, key=lambda pair: pair[0]), tuple(offers))


def offered(project: Workspace, outcomes: Mapping[str, Outcome], findings: Sequence[Finding]) -> dict[Finding, str]:
    """Each finding with only the repair that `--fix` would make, and the lines that this writes.

    Whether a repair is proven and works is only known from trying it, so this runs the fix loop and stores nothing.
    """
    fixable = [each for each in findings if each.repairs and each.code != STALE_COMMENT]
    offers = {(each.code, each.path, each.line): each for each in _offers(project, outcomes, fixable)}
    shown = {}
    for finding in findings:
        if offer := offers.get((finding.code, finding.span.path, finding.span.line)):
            shown[replace(finding, repairs=(offer.repair,))] = offer.preview
        else:  # suppressions are removed without the loop
            shown[finding if finding.code == STALE_COMMENT else replace(finding, repairs=())] = ""
    return shown


def is_quick_to_try(outcomes: Mapping[str, Outcome]) -> bool:
    """Trying the repairs analyses each file with a finding several times over."""
    return sum(each.work for each in outcomes.values() if each.findings) <= LIMITS.counted_repairs


def _offers(project: Workspace, outcomes: Mapping[str, Outcome], fixable: Sequence[Finding]) -> tuple[Offer, ...]:
    """They are cached for as long as no file of the project changes, since any may hold a caller."""
    if not fixable:
        return ()
    disk = open_disk(project.cache_folder, project.shelf)
    reporting = {path: each for path, each in outcomes.items() if each.findings}
    paths = {change.span.path for finding in fixable for each in finding.repairs for change in each.changes}
    indexed = {each.layout: each for each in (_indexed(project, disk, path) for path in sorted(paths))}
    key = disk.store and ["offers", fixable, [each.fingerprint for each in indexed.values()]]
    known = disk.store.get(key, _Stored) if disk.store else None
    if known and all(each.holds(known.reads) for each in indexed.values()):
        return known.offers
    repaired = repair(project, reporting, unsafe=True)
    if disk.store and not repaired.crashes:
        disk.store.put(key, _Stored(repaired.offers, _unlisted_reads(project, disk, paths)))
    return repaired.offers


def _unlisted_reads(project: Workspace, disk: Disk, paths: Collection[str]) -> Reads:
    from gradlint.fixes.aliases.neighbours import neighbours

    found = Reads()
    for path in sorted(paths):
        neighbours(indexed := _indexed(project, disk, path), path)
        found.add(indexed.unlisted_reads())
    return found


@dataclass(frozen=True)
class _Stored:
    offers: tuple[Offer, ...]
    reads: Reads


def _indexed(project: Workspace, disk: Disk, path: str) -> Project:
    layout = project.scope.configuration.layout_for(path, project.scope.named)
    return Project(disk, layout or layout_of(path), project.overrides, path)


def revised(project: Workspace, outcomes: Mapping[str, Outcome], changed: Collection[str]) -> dict[str, Outcome]:
    """The outcomes once the changed files hold their new text."""
    stale = (path for path, outcome in outcomes.items() if not outcome.read.keys().isdisjoint(changed))
    return {**outcomes, **project.outcomes(stale)}


def _groups(project: Workspace, outcomes: Mapping[str, Outcome], unsafe: bool) -> list[list[str]]:
    """The files that lead to a repair or could be harmed by one. No group reads a file that another may edit."""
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
    edited = set[str]().union(*edits.values())
    groups: list[tuple[set[str], list[str]]] = []
    for path, outcome in outcomes.items():
        files, members = (outcome.read.keys() & edited) | edits[path], [path]
        if not files:
            continue
        for group in [group for group in groups if not group[0].isdisjoint(files)]:
            groups.remove(group)
            files, members = files | group[0], members + group[1]
        groups.append((files, members))
    return sorted(sorted(members) for _, members in groups)


def _fix(checker: Checker, known: Mapping[str, Outcome], project: Workspace, unsafe: bool) -> Repaired:
    from gradlint.fixes.aliases.neighbours import neighbours
    from gradlint.fixes.loop import fix

    original, scope = reader(project.overrides), project.scope
    tasks = {task.path: task for task in project.tasks(known)}
    visit = Visit(project.cache_folder)
    latest = {tasks[path]: outcome for path, outcome in known.items()}

    def reading(edited: Overrides) -> Read:
        return lambda path: edited.get(path) or original(path)

    def findings(task: Task, edited: Overrides) -> tuple[Finding, ...]:
        used = latest[task].read if task in latest else {}
        if not used or any(digest_of(path, reading(edited)) != digest for path, digest in used.items()):
            overrides = {**project.overrides, task.path: original(task.path), **edited}
            latest[task] = checker.check(task, overrides, visit)
        return latest[task].findings

    def shown(paths: Collection[str], edited: Overrides) -> list[Finding]:
        return place({path: findings(tasks[path], edited) for path in paths}, scope, reading(edited))

    def check(document: Document, edited: Overrides) -> list[Finding]:
        """What is ignored or silenced gets no repair, but an edit must not add to it."""
        task, wanted = tasks[document.path], shown([document.path], edited)
        places = {finding.span for finding in wanted}
        everything = findings(replace(task, codes=tuple(sorted(default_codes().union(task.codes)))), edited)
        return wanted + [replace(finding, repairs=()) for finding in everything if finding.span not in places]

    disk = open_disk(project.cache_folder)

    def around(path: str) -> list[str]:
        return neighbours(_indexed(project, disk, path), path)

    found, documents, writable = len(shown(known, {})), list(map(original, known)), scope.checked.__contains__
    result = fix(documents, check, unsafe=unsafe, writable=writable, neighbours=around, read=original)
    changed = [(original(path), after) for path, after in result.documents.items()]
    return Repaired(changed, found - len(shown(known, result.documents)), offers=tuple(result.offers.values()))
