"""Places in a text, edits to it, and the error that points into it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

# Not str.splitlines: to Python, a form feed or U+2028 does not end a line.
LINE_END = re.compile(r"\r\n?|\n")


class SourceError(Exception):
    """Why a file cannot be checked, and where. Lines start at 1 and columns at 0, as in a Span."""

    def __init__(self, message: str, line: int = 1, column: int = 0) -> None:
        super().__init__(message, line, column)
        self.message = message
        self.line = line
        self.column = column

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, order=True)
class TextEdit:
    """Replace `text[start:end]`."""

    start: int
    end: int
    text: str


def with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def line_starts(text: str) -> list[int]:
    return list(accumulate((len(line) + 1 for line in text.split("\n")[:-1]), initial=0))


def place(text: str, offset: int) -> tuple[int, int]:
    """The line and column of an offset."""
    return text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset) - 1


def apply_edits(text: str, edits: Sequence[TextEdit]) -> str:
    """The edits must be in order and must not overlap."""
    pieces = []
    done = 0
    for edit in edits:
        if not done <= edit.start <= edit.end <= len(text):
            raise ValueError(f"{edit} overlaps another edit or lies outside the text")
        pieces += [text[done : edit.start], edit.text]
        done = edit.end
    return "".join(pieces) + text[done:]
