"""The lines that a fix writes, for `help:`."""

from __future__ import annotations

import os
from collections.abc import Callable

from gradlint.fixes.codemods import Edits
from gradlint.model.findings import Span
from gradlint.source.document import Document, TextEdit
from gradlint.source.text import apply_edits

_MOST_LINES = 3


def preview(edits: Edits, read: Callable[[str], Document], name: Callable[[str, int], str]) -> str:
    """Each new or changed line, after the words that `name` gives for its file and number."""
    lines = [line for path, some in edits.items() for line in _changed_lines(read(path), some, name)]
    shown = lines if len(lines) <= _MOST_LINES else [*lines[:_MOST_LINES], "..."]
    return "; ".join(shown).replace(":; ", ": ")


def _changed_lines(document: Document, edits: list[TextEdit], name: Callable[[str, int], str]) -> list[str]:
    by_line: dict[int, list[TextEdit]] = {}
    for edit in edits:
        by_line.setdefault(document.text.rfind("\n", 0, edit.start) + 1, []).append(edit)
    shown = []
    for start, some in by_line.items():
        end = (document.text + "\n").index("\n", some[-1].end)
        old = document.shown_text[start:end]
        new = apply_edits(old, [TextEdit(edit.start - start, edit.end - start, edit.text) for edit in some])
        lines = [line.strip() for line in new.split("\n")]
        if not any(line.startswith("with ") for line in lines):
            lines = [line for line in lines if line not in map(str.strip, old.split("\n"))] or lines
        if code := "; ".join(line for line in lines if line not in ("", "import torch")):
            shown.append(name(document.path, document.text.count("\n", 0, start) + 1) + code)
    return shown


def place_name(document: Document, line: int, finding: Span) -> str:
    """Nothing for the finding's own lines."""
    elsewhere = document.path != finding.path
    if not elsewhere and finding.line <= line <= finding.end_line:
        return ""
    cell, line = document.locate(line)
    file = f"{os.path.basename(document.path)}, " if elsewhere else ""
    return f"{file}{'' if cell is None else f'cell {cell}, '}line {line}: "
