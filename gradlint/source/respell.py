"""Other spellings for the valid Python that LibCST rejects. Each keeps the tokens that matter on their lines."""

from __future__ import annotations

import re

from gradlint.source.lexical import LogicalLine, logical_lines, tokens
from gradlint.source.text import TextEdit, apply_edits

_LONE_BACKSLASHES = re.compile(r"(?:^[ \t\f]*\\\n)+\Z", re.MULTILINE)
_MAY_ANNOTATE = re.compile(r"\)\s*:")


def respelled(text: str, *, tabs: bool) -> str:
    """With `tabs`, indent with spaces alone: LibCST wants an inner indent to start with the outer one."""
    edits = []
    previous_end = 0
    for line in logical_lines(text):
        indent = text[line.start : line.code]
        if text.endswith("\\\n", previous_end, line.start) and (
            lone := _LONE_BACKSLASHES.search(text, previous_end, line.start)
        ):
            # The first of these lines that is indented sets the statement's indentation.
            indent = next(filter(None, lone[0].split("\\\n")), indent)
            edits.append(TextEdit(lone.start(), line.start, "\n" * lone[0].count("\n")))
        indent = indent.rpartition("\f")[2]  # A form feed starts the count again.
        edits.append(TextEdit(line.start, line.code, indent.replace("\t", " ") if tabs else indent))
        if _MAY_ANNOTATE.search(text, line.code, line.end):
            edits += _unbracket_targets(text, line)
        previous_end = line.end
    return apply_edits(text, edits)


def _unbracket_targets(text: str, line: LogicalLine) -> list[TextEdit]:
    """`(x): int = 1` becomes `x  : int = 1`."""
    edits = []
    depth = group_start = 0
    outer = [(";", 0, 0)]  # The tokens outside brackets; a bracketed group is one.
    for kind, start, end in tokens(text, line.code):
        if kind == "open" and depth == 0:
            group_start = start
        depth += (kind == "open") - (kind == "close")
        if depth == 0:
            start = group_start if kind == "close" else start
            outer.append((text[start : start + 1], start, end))
    for before, (first, start, end), after in zip(outer, outer[1:], outer[2:], strict=False):
        if before[0] in ";:" and first == "(" and after[0] == ":":
            target = text[start:end]
            while target.startswith("(") and target.endswith(")"):
                target = target[1:-1].strip(" \t")
            edits.append(TextEdit(start, end, target.ljust(end - start)))
    return edits
