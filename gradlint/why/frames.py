"""The frames of a traceback, as Python, IPython, pytest and rich print them. None of this needs line breaks."""

from __future__ import annotations

import re
from dataclasses import dataclass

from gradlint.why.log import dense, loose

_LONGEST_SOURCE = 400
_PATH = r"(?<![\w.\\/~:-])[\w.\\/~:-]{1,300}?\.py"
_CELL = r"Cell\s*In\s*\[|Input\s*In\s*\[|<ipython-input-|<command-\d|\.ipynb\s*[Cc]ell"
_TOKENS = re.compile(
    rf"{loose('File')}\s*[\"']{{1,2}}(?P<file>[^\"]{{1,400}}?)[\"']{{1,2}}\s*,\s*{loose('line')}(?P<number>[\d\s]{{1,12}})"
    rf"(?:,\s*i\s*n\s*(?P<function>[\w<>]*))?"
    rf"|(?P<cell>{_CELL})"
    rf"|(?P<path>{_PATH})(?:"
    r":(?P<line>\d{1,9})(?::? ?in (?P<short>[\w<>]+)|:(?P<long>[ \t]*(?=\n|_ _|\w*Error\b|$)))"  # pytest, rich
    r"|(?::\d+,)? ?in\s(?=[\w<]))"  # IPython
    r"|(?:-+>|❱)\s*(?P<arrow>\d{1,9})"
)
_POINTED = re.compile(r"(?:^|\s)>\s{3}")


@dataclass(frozen=True)
class Frame:
    path: str
    """As the log has it, but without spaces and with forward slashes. Empty for a notebook's cell."""
    line: int
    function: str = ""
    """If the log has lost its line breaks, the source may follow."""
    source: str = ""
    """Text without spaces that holds the source line, if the log shows that."""


def frames_in(text: str) -> list[Frame]:
    """Outermost first."""
    tokens = list(_TOKENS.finditer(text))
    frames: list[Frame] = []
    heading: str | None = None
    for at, token in enumerate(tokens):
        following = text[token.end() : tokens[at + 1].start() if at + 1 < len(tokens) else None][:_LONGEST_SOURCE]
        if token["file"] and (number := dense(token["number"])):
            function, heading = token["function"] or "", None
            frames.append(Frame(_path(token["file"]), int(number), function, function + dense(following)))
        elif token["long"] is not None:  # pytest shows the source first, and points at the line
            *shown, pointed = _POINTED.split(text[tokens[at - 1].end() if at else 0 : token.start()])
            frames.append(Frame(_path(token["path"]), int(token["line"]), "", dense(pointed) if shown else ""))
        elif token["short"]:
            heading = _path(token["path"])
            frames.append(Frame(heading, int(token["line"]), token["short"], token["short"] + dense(following)))
        elif token["cell"] or token["path"]:
            heading = _path(token["path"] or "")
        elif token["arrow"] and heading is not None:
            line = int(token["arrow"])
            if frames and (frames[-1].path, frames[-1].line) == (heading, line):  # rich gives the number twice
                frames.pop()
            frames.append(Frame(heading, line, "", dense(re.split(rf"\n|\s{line + 1}\s", following)[0])))
            heading = None
    return frames


def _path(text: str) -> str:
    path = re.sub(r"\\+", "/", dense(text))
    return "" if re.search(r"<ipython-input-|<command-\d|/ipykernel_\d+/|/ipython-input-\d", path) else path
