"""Turns a notebook cell into plain Python, leaving every character of its code where it is."""

from __future__ import annotations

import ast
import re
import warnings

from gradlint.source.lexical import end_of_line, next_code, tokens

_CELL_MAGIC = re.compile(r"\s*%%(\S*)[^\n]*\n?")
# The cell magics that run their body as Python, among the notebook's own names.
_PYTHON_BODY = {"capture", "debug", "ipytest", "memit", "prun", "time", "timeit"}
_COMMAND = re.compile(r"(?:\\\n|[^\n])*")
_HELP = re.compile(r"[\w.*]+(?:\[-?\d+\][\w.*]*)*\?\??[ \t]*(?:#[^\n]*)?$", re.MULTILINE)
_TIMED = re.compile(r"%time[ \t]+(?=\S)")
_MAY_CAPTURE = re.compile(r"[^\n]*=[ \t]*[!%]")
# IPython also takes these without their `%`.
_AUTOMAGIC = re.compile(
    r"(?:cat|cd|conda|cp|env|history|load|load_ext|ls|mamba|man|matplotlib|mkdir|more|mv|pinfo|pip|pwd|pylab"
    r"|reload_ext|autoreload|reset|rm|rmdir|run|set_env|store|time|timeit|uv|who|whos)[ \t]+[\w\-./~$'\"][^\n]*"
)
# IPython keeps an earlier result under this name, so nothing is known about its value.
_UNKNOWN = "__"


def body_start(source: str) -> int | None:
    """Where the cell's Python starts, after any `%%time` line. None for the likes of `%%bash`."""
    start = 0
    while magic := _CELL_MAGIC.match(source, start):
        if magic[1] not in _PYTHON_BODY:
            return None
        start = magic.end()
    return start


def without_magics(source: str) -> str:
    """A text of the same length and lines, in which each magic or shell command is an unknown value."""
    pieces = []
    done = end = 0
    while (code := next_code(source, end)[1]) < len(source):
        start = _magic_start(source, code)
        if start is None:
            end = end_of_line(source, code)
            continue
        command = _COMMAND.match(source, start)
        assert command
        end = command.end()
        pieces += [source[done:start], _stand_in(command[0], is_statement=start == code)]
        done = end
    return "".join(pieces) + source[done:]


def _magic_start(source: str, code: int) -> int | None:
    if source[code] in "%!?" or _HELP.match(source, code):
        return code
    automagic = _AUTOMAGIC.match(source, code)
    if automagic and not _is_python(source[code : end_of_line(source, code)]):
        return code
    if _MAY_CAPTURE.match(source, code):
        depth = 0
        assigned = False
        for kind, start, end in tokens(source, code):
            if assigned:
                return start if source[start] in "!%" else None
            depth += (kind == "open") - (kind == "close")
            assigned = depth == 0 and source[start:end] == "="
    return None


def _stand_in(command: str, *, is_statement: bool) -> str:
    # `%time loss.backward()` has its effects, and a story that left them out could be a false alarm.
    timed = _TIMED.match(command) if is_statement else None
    if timed and _is_python(kept := f"{_UNKNOWN};".ljust(timed.end()) + command[timed.end() :]):
        return kept
    first, *continued = command.split("\n")
    return "\n".join([_UNKNOWN.ljust(len(first))[: len(first)], *(" " * len(line) for line in continued)])


def _is_python(line: str) -> bool:
    if len(line) > 1000:  # Leave it to the guards: CPython's parser has a stack too.
        return not line.startswith(_UNKNOWN)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(line)
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return False
    return True
