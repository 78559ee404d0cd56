"""Says why source does not parse, and where."""

from __future__ import annotations

import ast
import re
import warnings

from gradlint.source.text import SourceError

# Older versions of LibCST put the place in the message, and the line after it in the attributes.
_PLACE_IN_MESSAGE = re.compile(r"error at (\d+):(\d+)")
_LINE_IN_MESSAGE = re.compile(r"on line (\d+)")
_NOISE = re.compile(r"^(?:parser|tokenizer) error: |error at \d+:\d+: .*| at byte range .*", re.DOTALL)
_PYTHON_2 = re.compile(
    r"""(?:^|[:;])\s*(?:(?:print|exec)(?:\s+[\w%\[{]|\s*["'])|raise\s+[\w.]+\s*,|except\s+(?:[\w.]+|\(.*\))\s*,\s*\w+\s*:)
      | (?<![\w.])(?:\d+L|0+[1-7][0-7]*)\b(?![.-]) | \bur["'] | \s<>\s | [=(+]\s*`[^`]+`""",
    re.VERBOSE,
)


def cpython_error(text: str) -> SyntaxError | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(text)
    except SyntaxError as error:
        return error
    except (ValueError, MemoryError, RecursionError):
        pass
    return None


def explain(text: str, failure: Exception) -> SourceError:
    """CPython words a mistake best, unless it stops earlier, at syntax that is merely newer than itself."""
    message = str(getattr(failure, "message", failure))
    cause = _NOISE.sub("", message).strip()
    line, column = _libcst_place(failure, message)
    error = cpython_error(text)
    if error and error.lineno and not _is_only_newer(error, line):
        cause, line, column = error.msg, error.lineno, (error.offset or 1) - 1
    lines = text.removesuffix("\n").split("\n")
    line = min(max(line, 1), len(lines))
    shown = lines[line - 1]
    if shown.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        cause = "the file holds an unresolved merge conflict"
    elif _PYTHON_2.search(shown[:500]) and not cause.startswith("unterminated"):
        cause = "this looks like Python 2, and gradlint reads Python 3"
    # A notebook's lines are numbered otherwise, and a control character must not reach the terminal.
    cause = re.sub(r" \(detected at line \d+\)| on line \d+|^invalid syntax\.? ?", "", cause)
    cause = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in cause[:200])
    return SourceError(f"invalid syntax: {cause}" if cause else "invalid syntax", line, min(max(column, 0), len(shown)))


def _libcst_place(failure: Exception, message: str) -> tuple[int, int]:
    """Line 0 where LibCST does not say."""
    if found := _PLACE_IN_MESSAGE.search(message):
        return int(found[1]), int(found[2])
    if message.startswith("parser error"):
        return getattr(failure, "raw_line", 0), getattr(failure, "raw_column", 0)
    found = _LINE_IN_MESSAGE.search(message)
    return int(found[1]) if found else 0, 0


def _is_only_newer(error: SyntaxError, libcst_line: int) -> bool:
    # LibCST can be a line late, and notices an open bracket only where the text stops making sense.
    return "never closed" not in error.msg and (error.end_lineno or error.lineno or 0) + 1 < libcst_line
