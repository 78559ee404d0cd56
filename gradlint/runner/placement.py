"""Where a finding goes: one for each write, at the write, unless that lies where we cannot report."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import NamedTuple

from gradlint.model.events import Verdict
from gradlint.model.findings import Finding, Label, Span
from gradlint.rules import RULES
from gradlint.runner.check import Read
from gradlint.settings.baseline import Baseline, Entry
from gradlint.settings.config import Configuration
from gradlint.settings.discovery import discover, is_excluded
from gradlint.settings.selection import UNCHECKED
from gradlint.settings.suppress import Suppressions
from gradlint.source.document import SourceError


@dataclass(frozen=True)
class Scope:
    """The files that a run was asked for, and what governs them."""

    configuration: Configuration
    checked: frozenset[str]
    gitignore: bool = True
    comments: bool = True
    """Whether suppression comments count."""
    baseline: bool = True
    """Whether findings in a baseline are left out."""
    only_fix: Span | None = None
    """If given, only the finding at this place keeps its repairs."""
    named: frozenset[str] = frozenset()
    """The paths as they were given, made absolute. A folder among them is a project if nothing marks one."""
    _excluded: dict[tuple[str, str], bool] = field(default_factory=dict)

    def widened(self, roots: Iterable[str]) -> Scope:
        """Returns the scope that also checks the whole of the projects in these folders."""
        files = discover(roots, self.configuration.without_own_excludes(), gitignore=self.gitignore)
        return replace(self, checked=self.checked.union(files))

    def can_report(self, path: str, source: str) -> bool:
        if path in self.checked:
            return True
        key = path, os.path.dirname(source)
        if key not in self._excluded:
            is_installed = self.configuration.layout_for(source, self.named).installed_in(path) is not None
            self._excluded[key] = is_installed or is_excluded(
                path, source, self.configuration, gitignore=self.gitignore
            )
        return not self._excluded[key]


class Comments:
    """The suppression comments of any file."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self._by_path: dict[str, Suppressions] = {}

    def of(self, path: str) -> Suppressions:
        if path not in self._by_path:
            try:
                self._by_path[path] = Suppressions(self._read(path).text)
            except SourceError:
                self._by_path[path] = Suppressions("")
        return self._by_path[path]

    def silence(self, code: str, span: Span, *, noqa: bool = True) -> bool:
        return self.of(span.path).silences(code, span.line, noqa=noqa)


class Located(NamedTuple):
    shown: Finding
    places: list[Span]
    """Where a comment silences it, the write first."""


def place(by_source: Mapping[str, Sequence[Finding]], scope: Scope, read: Read) -> list[Finding]:
    """The selected, unsuppressed findings in order, given what each checked file leads to."""
    comments = Comments(read)
    best: dict[Span, tuple[tuple[bool, bool, str], Finding]] = {}
    for source, findings in by_source.items():
        for finding in findings:
            shown = _shown(finding, source, scope, comments)
            # A real failure beats an opt-in remark. The file that holds a write knows all its callers' repairs.
            rank = RULES[finding.code].opt_in, source != finding.span.path, source
            if shown and (finding.span not in best or rank < best[finding.span][0]):
                best[finding.span] = rank, shown
    return without_baselined([best[span][1] for span in sorted(best)], scope, read)


def locate(finding: Finding, source: str, scope: Scope) -> Located:
    """Returns the finding as it is shown when the file `source` leads to it."""
    last_lines = {span.path: span for span in finding.callers if span.path not in (source, finding.span.path)}
    if finding.span.path == source:
        return Located(finding, [finding.span, *last_lines.values()])
    places = [finding.span, *last_lines.values(), lead(finding, source)]
    if scope.can_report(finding.span.path, source):
        return Located(finding, places)
    shown = moved(finding, lead(finding, source, lambda path: scope.can_report(path, source)))
    return Located(shown, [*places, shown.span])


def unexcused(finding: Finding, source: str, scope: Scope, comments: Comments) -> Finding | None:
    """Returns the finding as the first chain of calls shows it that no comment or setting excuses."""
    for variant in (finding, *finding.variants):
        shown, places = locate(variant, source, scope)
        paths = {source, shown.span.path, *(span.path for span in places[1:])}
        is_selected = all(finding.code in scope.configuration.codes_for(path) for path in paths)
        if is_selected and not (scope.comments and any(comments.silence(finding.code, span) for span in places)):
            return replace(variant, repairs=finding.repairs, followers=finding.followers)
    return None


def _shown(finding: Finding, source: str, scope: Scope, comments: Comments) -> Finding | None:
    if not (live := unexcused(finding, source, scope, comments)):
        return None
    shown = locate(live, source, scope).shown
    within_reach = (each for each in shown.repairs if all(c.span.path in scope.checked for c in each.changes))
    return replace(shown, repairs=tuple(within_reach) if scope.only_fix in (None, shown.span) else ())


def by_baseline(findings: Sequence[Finding], scope: Scope, read: Read) -> dict[Baseline, dict[Finding, Entry]]:
    """Returns the entries that would stand for the findings. GL001 has none: an unread file must not look clean."""
    found: dict[Baseline, dict[Finding, Entry]] = {}
    for finding in findings:
        if finding.code != UNCHECKED and (baseline := scope.configuration.baselines.for_file(finding.span.path)):
            found.setdefault(baseline, {})[finding] = baseline.entry_for(finding, read(finding.span.path))
    return found


def without_baselined(findings: Sequence[Finding], scope: Scope, read: Read) -> list[Finding]:
    found = by_baseline(findings, scope, read) if scope.baseline else {}
    known = {finding for baseline, entries in found.items() for finding in baseline.match(entries)[0]}
    return [finding for finding in findings if finding not in known]


def place_verdicts(by_source: Mapping[str, Sequence[Verdict]], scope: Scope) -> list[Verdict]:
    """One verdict for each write in the checked files, and for each write elsewhere that they break."""
    best: dict[Span, tuple[tuple[bool, bool, bool, str], Verdict]] = {}
    for source, verdicts in by_source.items():
        for each in verdicts:
            # Importers add findings, but what holds for one importer does not make a write safe.
            rank = each.verdict != "breaks", source != each.span.path, each.verdict == "safe", source
            wanted = each.verdict == "breaks" or each.span.path in scope.checked
            if wanted and (each.span not in best or rank < best[each.span][0]):
                best[each.span] = rank, each
    # A file's own verdict has the function's full name.
    names = {each.span: each.function for source, own in by_source.items() for each in own if each.span.path == source}
    found = []
    for _, each in best.values():
        name = names.get(each.span, each.function)
        found.append(each if name == each.function else replace(each, function=name))
    return sorted(found, key=attrgetter("span.path", "span.line", "span.column", "span.end_line", "span.end_column"))


def lead(finding: Finding, source: str, reportable: Callable[[str], bool] | None = None) -> Span:
    """The last line of `source`, or of reportable code, on the way to a write in another file."""
    for span in (*reversed(finding.callers), *(label.span for label in finding.related)):
        if reportable(span.path) if reportable else span.path == source:
            return span
    return Span(source, 1, 0, 1, 0)


def moved(finding: Finding, span: Span) -> Finding:
    folder, file = os.path.split(finding.span.path)
    origin = f"in {os.path.basename(folder)}/{file}:{finding.span.line}"
    related = [label for label in finding.related if label.span != span]
    related.insert(1, Label(finding.span, finding.label))
    return replace(
        finding,
        span=span,
        message=f"{origin}, {finding.message}",
        label=next((label.text for label in finding.related if label.span == span), "this leads there"),
        related=tuple(related),
        callers=finding.callers[: finding.callers.index(span)] if span in finding.callers else (),
    )
