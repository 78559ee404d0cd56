"""A finding as people and other programs see it: columns start at 1, and a notebook's lines count within its cells."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gradlint.model.findings import Finding, Span
from gradlint.runner.check import Read
from gradlint.source.differences import edits_between
from gradlint.source.document import Document, SourceError
from gradlint.source.text import place


@dataclass(frozen=True)
class Location:
    """Lines and columns start at 1, columns count characters, and the end is exclusive."""

    path: str
    """Absolute."""
    line: int
    column: int
    end_line: int
    end_column: int
    cell: int | None = None
    """In a notebook: the cell that the lines count in. Cells start at 1, and Markdown cells count."""

    def __str__(self) -> str:
        cell = "" if self.cell is None else f":cell {self.cell}"
        return f"{shown_path(self.path)}{cell}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Related:
    location: Location
    message: str


@dataclass(frozen=True)
class Edit:
    """Replace the text at `location`. The edits of one fix do not overlap, and all refer to the file as it is."""

    location: Location
    content: str


@dataclass(frozen=True)
class Fix:
    """A repair on offer. It is made only if analysing its result shows that it worked."""

    applicability: Literal["safe", "unsafe"]
    preview: str
    edits: tuple[Edit, ...] = field(default=(), compare=False)
    """What `--fix` would write for this finding alone. Empty if no repair passed that analysis."""


@dataclass(frozen=True)
class Diagnostic:
    code: str
    message: str
    location: Location
    related: tuple[Related, ...]
    """The other places of the story, the save first."""
    notes: tuple[str, ...]
    advice: str
    fix: Fix | None


def diagnostic(
    finding: Finding, read: Read, preview: str = "", changed: Sequence[tuple[Document, Document]] = ()
) -> Diagnostic:
    """`changed` holds the documents before and after the finding's repair."""
    fix = None
    if finding.repairs:
        edits = tuple(edit for before, after in changed for edit in edits_of(before, after))
        fix = Fix("safe" if any(repair.safe for repair in finding.repairs) else "unsafe", preview, edits)
    related = tuple(Related(location(label.span, read), label.text) for label in finding.related)
    return Diagnostic(
        finding.code, finding.message, location(finding.span, read), related, finding.notes, finding.advice, fix
    )


def edits_of(before: Document, after: Document) -> Iterator[Edit]:
    """Yields the edits between two versions of a document. A notebook's are within its cells."""
    bodies = {cell.number: cell.body for cell in after.cells}
    parts: list[tuple[int | None, int, str, str]]
    parts = [(cell.number, cell.skipped_lines, cell.body, bodies.get(cell.number, "")) for cell in before.cells]
    ends = [] if before.cells else re.findall(rb"\r\n?|\n", before.data)
    for cell, skipped, old, new in parts or [(None, 0, before.text, after.text)]:
        for edit in edits_between(old, new):
            (line, column), (end_line, end_column) = place(old, edit.start), place(old, edit.end)
            where = Location(before.path, line + skipped, column + 1, end_line + skipped, end_column + 1, cell)
            yield Edit(where, edit.text.replace("\n", ends[:line][-1].decode() if ends else "\n"))


def location(span: Span, read: Read) -> Location:
    try:
        cell, line = read(span.path).locate(span.line)
    except SourceError:
        cell, line = None, span.line
    return Location(span.path, line, span.column + 1, line + span.end_line - span.line, span.end_column + 1, cell)


def shown_path(path: str) -> str:
    """Relative to the working folder, if it lies there."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def source_line(span: Span, read: Read) -> str:
    try:
        return "".join(read(span.path).shown_text.split("\n", span.line)[span.line - 1 : span.line])
    except SourceError:
        return ""
