"""What the front ends do with a run's outcomes: report, repair, offer edits, or add ignore comments."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from gradlint.model.findings import Finding
from gradlint.runner.check import Checker, Crash, Outcome, reader
from gradlint.runner.placement import Comments, locate
from gradlint.runner.repair import Repaired, repair, revised
from gradlint.runner.stale_comments import stale_comments, without_comments
from gradlint.runner.workspace import Workspace
from gradlint.settings.selection import UNCHECKED
from gradlint.settings.suppress import STALE_COMMENT
from gradlint.source.document import Document, SourceError

Changed = Sequence[tuple[Document, Document]]
"""Documents before and after."""


def reported(project: Workspace, outcomes: Mapping[str, Outcome]) -> list[Finding]:
    """Returns the findings of the code together with those of its comments, in order."""
    return sorted([*project.findings(outcomes), *stale_comments(project, outcomes)], key=lambda each: each.span)


def with_documents(project: Workspace, changed: Changed) -> Workspace:
    return replace(project, overrides={**project.overrides, **{after.path: after for _, after in changed}})


def repair_all(project: Workspace, outcomes: Mapping[str, Outcome], *, unsafe: bool) -> Repaired:
    """Repairs the code, and then, as an unsafe fix, removes the suppressions that are unused."""
    repaired = repair(project, outcomes, unsafe=unsafe)
    if not unsafe or not any(STALE_COMMENT in project.scope.configuration.codes_for(path) for path in outcomes):
        return repaired
    read, after = reader(project.overrides), with_documents(project, repaired.documents)
    documents = {document.path: document for _, document in repaired.documents}
    tidied = without_comments(stale_comments(after, revised(after, outcomes, documents)), after)
    documents |= {path: document for path, (document, _) in tidied.items()}
    pairs = [(read(path), documents[path]) for path in sorted(documents)]
    return replace(repaired, documents=pairs, fixed=repaired.fixed + sum(count for _, count in tidied.values()))


def repair_one(project: Workspace, outcomes: Mapping[str, Outcome], finding: Finding, *, unsafe: bool) -> Repaired:
    """Returns what `--fix` would change for this finding alone."""
    if finding.code == STALE_COMMENT:
        read = reader(project.overrides)
        return Repaired([(read(path), after) for path, (after, _) in without_comments([finding], project).items()])
    return repair(replace(project, scope=replace(project.scope, only_fix=finding.span)), outcomes, unsafe=unsafe)


def repair_each(
    project: Workspace, outcomes: Mapping[str, Outcome], findings: Sequence[Finding]
) -> dict[Finding, Changed]:
    """Programs apply these edits unseen, so each is analysed again, as those of `--fix` are."""
    fixable = [finding for finding in findings if finding.repairs]
    jobs = [
        partial(_repair_one, project=project, outcomes=_concerned(outcomes, each), finding=each) for each in fixable
    ]
    with project.running(jobs, "Trying repairs", are_long=True) as results:
        return {fixable[index]: result for index, result in results if not isinstance(result, Crash)}


def _repair_one(checker: Checker, project: Workspace, outcomes: Mapping[str, Outcome], finding: Finding) -> Changed:
    unsafe = not any(each.safe for each in finding.repairs)
    return repair_one(replace(project, checker=checker), outcomes, finding, unsafe=unsafe).documents


def _concerned(outcomes: Mapping[str, Outcome], finding: Finding) -> dict[str, Outcome]:
    paths = {finding.span.path, *(change.span.path for each in finding.repairs for change in each.changes)}
    return {path: outcome for path, outcome in outcomes.items() if not paths.isdisjoint(outcome.read)}


def add_ignores(project: Workspace, outcomes: Mapping[str, Outcome]) -> Changed:
    """Returns the checked files with a comment for each finding: at the write, or else on the line that leads to it."""
    scope, read = project.scope, reader(project.overrides)
    comments, wanted = Comments(read), {finding.span for finding in project.findings(outcomes)}
    codes: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for source, outcome in outcomes.items():
        for finding in (variant for each in outcome.findings for variant in (each, *each.variants)):
            shown, places = locate(finding, source, scope)
            silenced = any(comments.silence(finding.code, span) for span in places)
            if shown.span in wanted and finding.code != UNCHECKED and not silenced:
                span = next(span for span in places if span.path in scope.checked)
                codes[span.path][comments.of(span.path).last_line(span.line)].add(finding.code)
    changed = []
    for path, by_line in sorted(codes.items()):
        with suppress(SourceError):  # its findings are then still reported
            edits = [comments.of(path).adding(listed, line) for line, listed in by_line.items()]
            changed.append((read(path), read(path).edited(edits)))
    return changed
