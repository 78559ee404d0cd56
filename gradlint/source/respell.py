"""Another spelling for the valid Python that LibCST rejects. `Positions` finds its tokens in the real text."""

from __future__ import annotations

import re
import tokenize
from itertools import pairwise
from keyword import iskeyword

from gradlint.source.text import TextEdit, apply_edits, line_starts, python_tokens

_INDENT = re.compile(r"^(?:[ \t\f]*\\\n)*[ \t\f]*", re.MULTILINE)


def respelled(text: str) -> str:
    """The text with plain indentation, with spaces around its keywords, and with `(x): int` as `x: int`."""
    return _with_spaced_keywords(_without_bracketed_targets(_INDENT.sub(_plain_indent, text)))


def _plain_indent(found: re.Match[str]) -> str:
    """A form feed starts the count again, and of lines that hold only a backslash the first indented one counts.

    Python accepts tabs only where one space for each gives the same blocks.
    """
    widths = (len(line.rpartition("\f")[2]) for line in found[0].split("\\\n"))
    return " " * next(filter(None, widths), 0)


def _with_spaced_keywords(text: str) -> str:
    """LibCST overlooks the brackets in `return(a if b else c)`, and so misses a space."""
    starts, edits = line_starts(text), []
    words = [token for token in python_tokens(text) if token.string.strip()]
    for left, right in pairwise(words):
        if left.end == right.start and (iskeyword(left.string) or iskeyword(right.string)):
            offset = starts[right.start[0] - 1] + right.start[1]
            edits.append(TextEdit(offset, offset, " "))
    return apply_edits(text, edits)


def _without_bracketed_targets(text: str) -> str:
    starts, edits, depth = line_starts(text), [], 0
    outer = [(";", 0)]  # The tokens outside all brackets, each with its offset.
    for token in python_tokens(text):
        depth -= token.string in (")", "]", "}")
        if depth == 0 and token.type not in (tokenize.INDENT, tokenize.DEDENT, tokenize.COMMENT) and token.string:
            outer.append((token.string, starts[token.start[0] - 1] + token.start[1]))
            match outer[-4:]:
                case [(";" | ":" | "\n", _), ("(", start), (")", end), (":", _)]:
                    target = text[start : end + 1]
                    while target.startswith("(") and target.endswith(")"):
                        target = re.sub(r"#.*|\\?\n", " ", target[1:-1]).strip()
                    edits.append(TextEdit(start, end + 1, target))
        depth += token.string in ("(", "[", "{")
    return apply_edits(text, edits)
