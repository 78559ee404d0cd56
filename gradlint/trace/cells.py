"""The notebook cell that a piece of running code came from."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gradlint.source.document import Document

NOTEBOOK_VARIABLE = "GRADLINT_NOTEBOOK"
"""The file that `gradlint run` feeds to the kernel. Its cells count from the top, as in the static check."""
TIMED_FILES = ("<timed exec>", "<timed eval>", "<magic-timeit>")
"""What `%time` and `%timeit` call their code. They leave its source nowhere."""

_HEAD = re.compile(r"\A(?:[ \t]*(?:%%.*)?\n)*")  # cell magics and blank lines, which IPython does not count
_TIMED_LINE = re.compile(r"\s*(?:\w+\s*=\s*)?%time(?:it)?\s+(.*)")


@dataclass(frozen=True)
class Piece:
    """The part of a cell that IPython compiles as one."""

    cell: int
    skipped_lines: int
    text: str
    """Python source, ending in a newline."""
    is_timed: bool


@dataclass(frozen=True)
class Transcript(Document):
    """The pieces that findings have needed so far, joined. It only grows, so earlier spans stay true."""

    pieces: tuple[Piece, ...] = ()

    def with_piece(self, piece: Piece) -> Transcript:
        if piece in self.pieces:
            return self
        text = self.text + piece.text
        return Transcript(self.path, text.encode(errors="replace"), text, pieces=(*self.pieces, piece))

    def lines_before(self, piece: Piece) -> int:
        return sum(each.text.count("\n") for each in self.pieces[: self.pieces.index(piece)])

    def locate(self, line: int) -> tuple[int | None, int]:
        piece = next(each for each in reversed(self.pieces) if self.lines_before(each) < line)
        return piece.cell, line - self.lines_before(piece) + piece.skipped_lines


def notebook_path() -> str:
    """Return the running notebook's file, as far as Jupyter tells it."""
    return os.environ.get(NOTEBOOK_VARIABLE) or os.environ.get("JPY_SESSION_NAME") or "<notebook>"


def pieces() -> Iterator[Piece]:
    """Yield the pieces of the running shell's cells, latest first, or nothing outside IPython."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    if shell is None:
        return
    for number, typed in reversed(_cells(shell)):
        body = _HEAD.sub("", typed)
        head = typed.removesuffix(body)
        yield Piece(number, head.count("\n"), shell.transform_cell(body).rstrip() + "\n", "%%time" in head)
        for index, line in enumerate(typed.split("\n")):
            if timed := _TIMED_LINE.match(line):
                yield Piece(number, index, timed[1] + "\n", is_timed=True)


def _cells(shell: Any) -> list[tuple[int, str]]:
    """Return the number and the text of each cell that has run."""
    history = list(enumerate(shell.history_manager.input_hist_raw))[1:]
    if NOTEBOOK_VARIABLE not in os.environ:
        return history
    with open(os.environ[NOTEBOOK_VARIABLE], "rb") as file:
        cells = json.load(file).get("cells", [])
    code = [
        (number, "".join(cell["source"]))
        for number, cell in enumerate(cells, 1)
        if cell["cell_type"] == "code" and "skip-execution" not in cell.get("metadata", {}).get("tags", ())
    ]
    return [(number, typed) for number, typed in code if typed.strip()][: len(history)]
