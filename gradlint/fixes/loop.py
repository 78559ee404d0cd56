"""Apply repairs, analyse the result, and keep only those that worked. Nothing is written to disk here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gradlint.findings import Finding, Repair, Span
from gradlint.fixes.codemods import Edits, combined, edits_for
from gradlint.fixes.tree import Refusal
from gradlint.source.document import Document, SourceError, TextEdit, read_document

Check = Callable[[Document, Mapping[str, Document]], Sequence[Finding]]
"""The findings that a document leads to, with some files replaced by others."""
_Key = tuple[str, str, int]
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


def fix(documents: Sequence[Document], check: Check, *, unsafe: bool, writable: Callable[[str], bool]) -> FixResult:
    """Repair the findings that `documents` lead to, in the files that are `writable`."""
    originals = {document.path: document for document in documents}
    start = _State({}, {}, {path: _checked(check, document, {}) for path, document in originals.items()})
    watched: set[str] = set()
    while True:
        fixer = _Fixer(originals, check, unsafe, writable, watched)
        end = fixer.run(start)
        # An edit is judged by the files that reported its finding. If it harmed another, start over and ask that too.
        harmed = {path for path in originals if end.keys([path]) - start.keys([path])} - watched
        if not harmed:
            break
        watched |= harmed
    before, after = (state.keys(originals).total() for state in (start, end))
    return FixResult(end.changed, before - after, end.distinct(originals))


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
    """By the document that leads to them. Those of one that was not checked again may be out of date."""

    def key(self, finding: Finding) -> _Key:
        span, origins = finding.span, self.origins.get(finding.span.path)
        return finding.code, span.path, origins[min(span.line, len(origins)) - 1] if origins else span.line

    def distinct(self, paths: Iterable[str]) -> list[Finding]:
        first: dict[tuple[Span, str], Finding] = {}
        for path in paths:
            for finding in self.findings[path]:
                first.setdefault((finding.span, finding.code), finding)
        return [first[place] for place in sorted(first)]

    def keys(self, paths: Iterable[str]) -> Counter[_Key]:
        return Counter(map(self.key, self.distinct(paths)))


@dataclass(frozen=True)
class _Attempt:
    finding: Finding
    judges: frozenset[str]
    """The documents in whose findings it must no longer be."""
    edits: Edits


@dataclass
class _Fixer:
    originals: dict[str, Document]
    check: Check
    unsafe: bool
    writable: Callable[[str], bool]
    watched: set[str]

    def run(self, state: _State) -> _State:
        """Every kept edit removes a finding and adds none, so this ends."""
        while True:
            start = state
            # Guesses wait until nothing safe is left, since a safe repair may make them needless.
            for guess in (False, True) if self.unsafe else (False,):
                for path in self.originals:
                    state = self._repair_document(state, path, guess)
            if state is start:
                return state
            findings = {path: self._check(state.changed, path) for path in self.originals}
            state = _State(state.changed, state.origins, findings)

    def _repair_document(self, state: _State, path: str, guess: bool) -> _State:
        tried: set[tuple[_Key, int]] = set()
        while True:
            pending = [each for each in state.findings[path] if (state.key(each), _width(each)) not in tried]
            batch = self._batch(state, path, pending, guess)
            if len(batch) > 1 and (better := self._try(state, batch)):
                state = better
                continue
            for finding in pending:
                tried.add((state.key(finding), _width(finding)))
                outcomes = (self._try(state, [attempt]) for attempt in self._attempts(state, path, finding, guess))
                if better := next(filter(None, outcomes), None):
                    state = better
                    break
            else:
                return state

    def _batch(self, state: _State, path: str, findings: list[Finding], guess: bool) -> list[_Attempt]:
        """The best repairs of findings that are far enough apart not to bear on each other."""
        batch, taken = [], list[Span]()
        for finding in findings:
            places = [finding.span, *(label.span for label in finding.related)]
            places += [change.span for repair in finding.repairs for change in repair.changes]
            if any(_are_near(ours, theirs) for ours in places for theirs in taken):
                continue
            if attempt := next(self._attempts(state, path, finding, guess), None):
                batch.append(attempt)
                taken += places
        return batch

    def _attempts(self, state: _State, path: str, finding: Finding, guess: bool) -> Iterator[_Attempt]:
        same = {
            other: each
            for other, findings in state.findings.items()
            for each in findings
            if (each.span, each.code) == (finding.span, finding.code)
        }
        for repair in finding.repairs:
            if repair.safe == guess or not all(self.writable(change.span.path) for change in repair.changes):
                continue
            agreed = frozenset(other for other, each in same.items() if _offers(each, repair))
            # Another importer may need a clone of its own, but one that sees the write vetoes its removal.
            if len(agreed) == len(same) or all(change.codemod == "clone" for change in repair.changes):
                with suppress(Refusal):
                    yield _Attempt(finding, agreed | {path}, edits_for(repair, lambda file: self._read(state, file)))

    def _try(self, state: _State, attempts: list[_Attempt]) -> _State | None:
        """The state after the attempts, if each one's finding is gone and no new one has appeared."""
        changed, origins = dict(state.changed), dict(state.origins)
        try:
            edits = combined(attempt.edits for attempt in attempts)
            for path, some in edits.items():
                document = self._read(state, path)
                changed[path] = document.edited(some)
                origins[path] = _origins(document.text, some, origins.get(path))
        except (Refusal, SourceError):
            return None
        affected = self.watched | (edits.keys() & self.originals.keys())
        affected |= {path for path, findings in state.findings.items() if any(_lies_in(f, edits) for f in findings)}
        after = _State(changed, origins, state.findings | {path: self._check(changed, path) for path in affected})
        if any(after.keys([path]) - state.keys([path]) for path in affected):
            return None
        for attempt in attempts:
            key = state.key(attempt.finding)
            if any(after.keys([path])[key] >= state.keys([path])[key] for path in attempt.judges):
                return None
        return after

    def _check(self, changed: dict[str, Document], path: str) -> Sequence[Finding]:
        return _checked(self.check, changed.get(path) or self.originals[path], changed)

    def _read(self, state: _State, path: str) -> Document:
        return state.changed.get(path) or self.originals.get(path) or read_document(path)


def _width(finding: Finding) -> int:
    """Tells apart the findings of one line."""
    return finding.span.column * 1000 + finding.span.end_column


def _offers(finding: Finding, repair: Repair) -> bool:
    def places(repair: Repair) -> list[tuple[str, Span]]:
        return [(change.codemod, change.span) for change in repair.changes]

    return places(repair) in map(places, finding.repairs)


def _are_near(one: Span, other: Span) -> bool:
    return one.path == other.path and abs(one.line - other.line) < _DISTANCE


def _lies_in(finding: Finding, edits: Edits) -> bool:
    """Any of its places is in an edited file, so its coordinates are out of date."""
    spans = [finding.span, *finding.callers, *(label.span for label in finding.related)]
    spans += [change.span for repair in finding.repairs for change in repair.changes]
    return any(span.path in edits for span in spans)


def _origins(text: str, edits: list[TextEdit], earlier: list[int] | None) -> list[int]:
    origins = list(earlier or range(1, text.count("\n") + 2))
    for edit in reversed(edits):
        first, removed = text.count("\n", 0, edit.start), text.count("\n", edit.start, edit.end)
        # After a whole line is deleted, what stands there is the line that followed it.
        whole_lines = removed and text[edit.start - 1 : edit.start] == "\n" and text[edit.end - 1] == "\n"
        origin = origins[first + removed if whole_lines else first]
        origins[first : first + removed + 1] = [origin] * (edit.text.count("\n") + 1)
    return origins
