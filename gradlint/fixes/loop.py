"""Apply repairs, analyse the result, and keep only those that worked. Nothing is written to disk here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

from gradlint.fixes.codemods import Edits, Views, combined, edits_for
from gradlint.fixes.preview import place_name, preview
from gradlint.fixes.tree import Refusal
from gradlint.model.findings import Change, Finding, Offer, Repair, Span
from gradlint.source.document import Document, SourceError, TextEdit, read_document

Check = Callable[[Document, Mapping[str, Document]], Sequence[Finding]]
"""The findings that a document leads to, with some files replaced by others."""
Key = tuple[str, str, int]
"""A finding across edits: its code, its file, and its line before any edit."""

# Findings this many lines apart, with all their places, are repaired together and analysed once.
_DISTANCE = 25


@dataclass(frozen=True)
class FixResult:
    documents: dict[str, Document]
    """The changed ones, by path."""
    fixed: int
    remaining: list[Finding]
    """In the changed documents' coordinates."""
    offers: dict[Key, Offer]


def fix(
    documents: Sequence[Document],
    check: Check,
    *,
    unsafe: bool,
    writable: Callable[[str], bool],
    neighbours: Callable[[str], Iterable[str]] | None = None,
    read: Callable[[str], Document] = read_document,
) -> FixResult:
    """Repair the findings that `documents` lead to, in the files that are `writable`.

    `neighbours` lists the files whose callers and subclasses a safe fix in a file must suit: by default, `documents`.
    """
    originals = {document.path: document for document in documents}
    findings = {path: _checked(check, document, {}) for path, document in originals.items()}
    start = end = _State({}, {}, findings, frozenset(originals), {})
    files = _Files(originals, read, cache(neighbours or (lambda path: originals)))
    # Guesses wait until nothing safe is left, since a safe repair may make them needless.
    for may_guess in (False, True) if unsafe else (False,):
        end = _without_harm(end, _Fixer(files, check, may_guess, writable))
    remaining = end.distinct(originals)
    return FixResult(end.changed, len(start.distinct(originals)) - len(remaining), remaining, end.offers)


def _without_harm(start: _State, fixer: _Fixer) -> _State:
    """An edit is judged by the files that reported its finding. If it harmed another, start over and ask that too."""
    while True:
        end = fixer.run(start)
        harmed = {path for path in start.findings if end.keys([path]) - start.keys([path])} - fixer.watched
        if not harmed:
            return end
        fixer.watched |= harmed


@dataclass
class _Files:
    originals: dict[str, Document]
    read_other: Callable[[str], Document]
    neighbours: Callable[[str], Iterable[str]]
    _latest: tuple[dict[str, Document], Views] | None = None

    def original(self, path: str) -> Document:
        return self.originals.get(path) or self.read_other(path)

    def reader(self, state: _State) -> Callable[[str], Document]:
        return lambda path: state.changed.get(path) or self.original(path)

    def views(self, state: _State) -> Views:
        """They last until the next edit, since a guess asks much of what the failed proof has asked."""
        if self._latest is None or self._latest[0] is not state.changed:
            self._latest = state.changed, Views(self.reader(state), self.neighbours)
        return self._latest[1]


def _checked(check: Check, document: Document, overrides: Mapping[str, Document]) -> Sequence[Finding]:
    try:
        return check(document, overrides)
    except SourceError as error:
        span = Span(document.path, error.line, error.column, error.line, error.column)
        return [Finding("GL001", span, error.message)]


@dataclass(frozen=True)
class _State:
    changed: dict[str, Document]
    origins: dict[str, list[int]]
    """For each line of a changed document, the line of the original that it comes from."""
    findings: dict[str, Sequence[Finding]]
    """By the document that leads to them."""
    current: frozenset[str]
    """The documents that have been checked since the last edit. The others have no finding near an edit."""
    offers: dict[Key, Offer]

    def origin(self, span: Span) -> int:
        return self.first_number(span.path, span.line)

    def first_number(self, path: str, line: int) -> int:
        origins = self.origins.get(path)
        return origins[min(line, len(origins)) - 1] if origins else line

    def key(self, finding: Finding) -> Key:
        return finding.code, finding.span.path, self.origin(finding.span)

    def mark(self, change: Change) -> Hashable:
        return change.codemod, change.span.path, self.origin(change.span), change.span.column, change.span.end_column

    def distinct(self, paths: Iterable[str]) -> list[Finding]:
        first: dict[tuple[Span, str], Finding] = {}
        for path in paths:
            for finding in self.findings[path]:
                first.setdefault((finding.span, finding.code), finding)
        return [first[place] for place in sorted(first)]

    def keys(self, paths: Iterable[str]) -> Counter[Key]:
        """A write that was part of another's finding is not new when it gets one of its own."""
        found = ((each.code, span) for each in self.distinct(paths) for span in (each.span, *each.followers))
        return Counter((code, span.path, self.origin(span)) for code, span in found)


@dataclass(frozen=True)
class _Attempt:
    key: Key
    identity: Hashable
    """Of this repair of this finding, across edits elsewhere."""
    judges: frozenset[str]
    """The documents in whose findings it must no longer be."""
    repair: Repair
    edits: Edits


@dataclass
class _Fixer:
    files: _Files
    check: Check
    may_guess: bool
    writable: Callable[[str], bool]
    watched: set[str] = field(default_factory=set)
    failed: set[Hashable] = field(default_factory=set)

    def run(self, state: _State) -> _State:
        """Every kept edit removes a finding and adds none, and no attempt fails twice in a round, so this ends."""
        while True:
            start = state
            self.failed.clear()
            while batch := self._batch(state, self.files.views(state)):
                state = self._apply(state, batch) or state
            if state is start:
                return state
            outdated = {path: self._check(state.changed, path) for path in state.findings.keys() - state.current}
            state = replace(state, findings=state.findings | outdated, current=frozenset(state.findings))

    def _batch(self, state: _State, views: Views) -> list[_Attempt]:
        """The best untried repairs of findings that are far enough apart not to bear on each other."""
        reports: dict[tuple[Span, str], dict[str, Finding]] = {}
        for path, findings in state.findings.items():
            for finding in findings:
                reports.setdefault((finding.span, finding.code), {})[path] = finding
        batch = []
        taken: dict[str, list[int]] = {}
        for _, same in sorted(reports.items()):
            places = {span for finding in same.values() for span in _places(finding)}
            if any(abs(span.line - line) < _DISTANCE for span in places for line in taken.get(span.path, ())):
                continue
            if attempt := self._best(state, same, views):
                batch.append(attempt)
                for span in places:
                    taken.setdefault(span.path, []).append(span.line)
        return batch

    def _best(self, state: _State, same: dict[str, Finding], views: Views) -> _Attempt | None:
        """`same` is one finding, as each document that leads to it reports it."""
        for path, finding in same.items():
            safe = [each for each in finding.repairs if each.safe]
            for repair in safe + [replace(each, safe=False) for each in finding.repairs if self.may_guess]:
                identity = state.key(finding), repair.safe, tuple(state.mark(change) for change in repair.changes)
                if identity in self.failed:
                    continue
                agreed = frozenset(other for other, each in same.items() if _has_repair(each, repair))
                # Another importer may need a clone of its own, but one that sees the write vetoes its removal.
                allowed = len(agreed) == len(same) or all(change.codemod == "clone" for change in repair.changes)
                if allowed and all(self.writable(change.span.path) for change in repair.changes):
                    with suppress(Refusal):
                        edits = edits_for(repair, views)
                        return _Attempt(state.key(finding), identity, agreed | {path}, repair, edits)
                self.failed.add(identity)
        return None

    def _apply(self, state: _State, attempts: list[_Attempt]) -> _State | None:
        """The state after some of the attempts, whose findings are gone with no new one in their place.

        None only if one of them has been found to fail.
        """
        after = self._edited(state, attempts)
        if after is None or any(after.keys([path]) - state.keys([path]) for path in after.current):
            if len(attempts) > 1:
                return self._apply(state, attempts[: len(attempts) // 2])
            useless = attempts
        else:
            useless = [
                attempt
                for attempt in attempts
                if any(after.keys([path])[attempt.key] >= state.keys([path])[attempt.key] for path in attempt.judges)
            ]
        self.failed.update(attempt.identity for attempt in useless)
        if after is None or useless:
            return None
        return replace(after, offers=self._offers(state, after, attempts) | state.offers)

    def _offers(self, before: _State, after: _State, attempts: list[_Attempt]) -> dict[Key, Offer]:
        """A finding that ended without an attempt of its own is put down to the nearest one."""
        offers, ended = {}, before.keys(before.findings) - after.keys(after.findings)
        for finding in (each for each in before.distinct(before.findings) if before.key(each) in ended):
            _, path, line = key = before.key(finding)
            attempt = min(attempts, key=lambda each: (each.key != key, each.key[1] != path, abs(each.key[2] - line)))
            at = replace(finding.span, line=line, end_line=before.first_number(path, finding.span.end_line))

            def name(file: str, number: int, at: Span = at) -> str:
                return place_name(self.files.original(file), before.first_number(file, number), at)

            repair = replace(attempt.repair, safe=not self.may_guess)
            offers[key] = Offer(*key, repair, preview(attempt.edits, self.files.reader(before), name))
        return offers

    def _edited(self, state: _State, attempts: list[_Attempt]) -> _State | None:
        changed, origins = dict(state.changed), dict(state.origins)
        try:
            edits = combined(attempt.edits for attempt in attempts)
            for path, some in edits.items():
                document = self.files.reader(state)(path)
                changed[path] = document.edited(some)
                origins[path] = _origins(document.text, some, origins.get(path))
        except (Refusal, SourceError):
            return None
        affected = self.watched.union(edits.keys() & state.findings.keys(), *(each.judges for each in attempts))
        for path, findings in state.findings.items():
            if any(span.path in edits for finding in findings for span in (*finding.callers, *_places(finding))):
                affected.add(path)
        checked = {path: self._check(changed, path) for path in sorted(affected)}
        return _State(changed, origins, state.findings | checked, frozenset(affected), state.offers)

    def _check(self, changed: dict[str, Document], path: str) -> Sequence[Finding]:
        return _checked(self.check, changed.get(path) or self.files.original(path), changed)


def _places(finding: Finding) -> list[Span]:
    spans = [finding.span, *(label.span for label in finding.related)]
    return spans + [change.span for repair in finding.repairs for change in repair.changes]


def _has_repair(finding: Finding, repair: Repair) -> bool:
    def places(repair: Repair) -> list[tuple[str, Span]]:
        return [(change.codemod, change.span) for change in repair.changes]

    return places(repair) in map(places, finding.repairs)


def _origins(text: str, edits: list[TextEdit], earlier: list[int] | None) -> list[int]:
    origins = list(earlier or range(1, text.count("\n") + 2))
    for edit in reversed(edits):
        first, removed = text.count("\n", 0, edit.start), text.count("\n", edit.start, edit.end)
        # After a whole line is deleted, what stands there is the line that followed it.
        whole_lines = removed and text[edit.start - 1 : edit.start] == "\n" and text[edit.end - 1] == "\n"
        origin = origins[first + removed if whole_lines else first]
        origins[first : first + removed + 1] = [origin] * (edit.text.count("\n") + 1)
    return origins
