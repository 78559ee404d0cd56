"""Turns a notebook cell into plain Python, leaving every character of its code where it is."""

from __future__ import annotations

import ast
import re
import tokenize
import warnings
from collections.abc import Iterator
from typing import NamedTuple

# Colab allows comments, such as `#@title`, above a cell magic.
_CELL_MAGIC = re.compile(r"(?:[ \t\f]*(?:#[^\n]*)?\n)*[ \t]*%%(?P<name>\S*)(?P<arguments>[^\n]*)\n?")
# The cell magics that run their body as Python, among the notebook's own names.
_PYTHON_BODY = {"capture", "debug", "ipytest", "memit", "prun", "time", "timeit"}
_SCRIPT_FILE = re.compile(r"""["']?([^\s"']+\.py)["']?\s*$""")
_ESCAPES = tuple("%!?/,;")
_COMMAND = re.compile(r"(?:\\[ \t]*\n|[^\n])*")
_HELP = re.compile(r"[\w.*]+(?:\[-?\d+\][\w.*]*)*\?\??[ \t]*(?:#[^\n]*)?$", re.MULTILINE)
_TIMED = re.compile(r"%time[ \t]+(?=\S)")
_LINE_MAGIC = re.compile(r"(?:[^=]*=)?\s*%")
_SPACE = re.compile(r"[ \t\f]*")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_FIRST_PROMPT = re.compile(r"\s*(?:>>>|In \[\d+\]:)(?: |$)", re.MULTILINE)
_PROMPT = re.compile(r"^[ \t]*(?:>>>|\.\.\.:?|In \[\d+\]:)(?= |$)", re.MULTILINE)
# IPython keeps an earlier result under this name, so nothing is known about its value.
STAND_IN = "__"


class Header(NamedTuple):
    """What the cell magics at the top of a cell say about the rest."""

    end: int
    script: str | None = None
    """Names the program that the rest belongs to, if that is not the notebook's own."""
    is_function: bool = False
    """The rest runs as the body of a function, so that what it assigns is local to it."""


def header(source: str) -> Header | None:
    """Returns None if the rest is not Python, as under `%%bash`."""
    end, is_function = 0, False
    while magic := _CELL_MAGIC.match(source, end):
        end = magic.end()
        if magic["name"] in ("writefile", "file") and (file := _SCRIPT_FILE.search(magic["arguments"][-500:])):
            return Header(end, file[1])
        if magic["name"] in ("python", "python3"):
            return Header(end, magic["name"])
        if magic["name"] not in _PYTHON_BODY:
            return None
        is_function |= magic["name"] == "timeit"
    return Header(end, is_function=is_function)


def has_prompts(source: str) -> bool:
    """Whether the cell was pasted from an interactive session."""
    return bool(_FIRST_PROMPT.match(source))


def readings(source: str) -> Iterator[str]:
    """Yields what the cell may mean as Python, likeliest first. Each text has the length and lines of `source`."""
    if has_prompts(source):
        yield without_magics(_PROMPT.sub(lambda prompt: _blank(prompt[0]), source))
        # In a whole transcript, the lines without a prompt are output.
        typed = "\n".join(line if _PROMPT.match(line) else _blank(line) for line in source.split("\n"))
        yield without_magics(_PROMPT.sub(lambda prompt: _blank(prompt[0]), typed))
        return
    yield without_magics(source)


def without_magics(source: str) -> str:
    """Returns a text of the same length and lines, in which each magic or shell command is an unknown value."""
    pieces = []
    done = end = 0
    while end < len(source):
        code = _end_of(_SPACE, source, end)
        is_statement = source.startswith(_ESCAPES, code) or bool(_HELP.match(source, code))
        start, is_magic = (code, True) if is_statement else _scan_statement(source, code)
        end = _end_of(_COMMAND, source, start) if is_magic else start
        if is_magic:
            pieces += [source[done:start], _stand_in(source[start:end], is_statement=is_statement)]
            done = end
    return "".join(pieces) + source[done:]


def hidden_code(source: str, python: str) -> Iterator[str]:
    """The lines of a cell that hold a magic, such as `%timeit step(x)`, whose code is missing from its `python`."""
    pairs = zip(source.split("\n"), python.split("\n"), strict=False)
    return (typed for typed, kept in pairs if _LINE_MAGIC.match(typed) and typed.split()[-1:] != kept.split()[-1:])


def cpython_accepts(text: str) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(text)
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return False
    return True


def _scan_statement(source: str, code: int) -> tuple[int, bool]:
    """Returns where the logical line at `code` ends, or where its magic starts (`files = !ls`), and which it is."""
    starts = [code]

    def readline() -> str:
        line = _LINE.match(source, starts[-1])
        starts.append(line.end() if line else len(source))
        return line[0] if line else ""

    depth = 0
    try:
        for token in tokenize.generate_tokens(readline):
            if token.type == tokenize.NEWLINE or (token.type == tokenize.NL and depth <= 0):
                break
            if token.type != tokenize.OP:
                continue
            depth += (token.string in "([{") - (token.string in ")]}")
            if token.string == "=" and depth == 0:
                value = _end_of(_SPACE, source, starts[token.end[0] - 1] + token.end[1])
                if source.startswith(("!", "%"), value):
                    return value, True
    except (tokenize.TokenError, SyntaxError, ValueError):
        pass  # The parser will judge what was read.
    return starts[-1], False


def _stand_in(command: str, *, is_statement: bool) -> str:
    # `%time loss.backward()` has its effects, and a story that left them out could be a false alarm.
    timed = _TIMED.match(command) if is_statement else None
    if timed and cpython_accepts(kept := f"{STAND_IN};".ljust(timed.end()) + command[timed.end() :]):
        return kept
    first, *continued = command.split("\n")
    return "\n".join([STAND_IN.ljust(len(first))[: len(first)], *map(_blank, continued)])


def _blank(line: str) -> str:
    return " " * len(line)


def _end_of(pattern: re.Pattern[str], text: str, offset: int) -> int:
    match = pattern.match(text, offset)
    return match.end() if match else offset
