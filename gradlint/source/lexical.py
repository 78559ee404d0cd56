"""Just enough of Python's lexical rules to look at source that is not parsed yet, or never will be.

The standard library's tokenizer is ten times slower, stops at the first mistake and knows only its own version's
f-strings. Nothing here raises or recurses, whatever the text.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_BLANK_LINES = re.compile(r"(?:[ \t\f]*(?:\\|#[^\n]*)?(?:\n|\Z))*")
_INDENT = re.compile(r"[ \t\f]*")
_SPACE = re.compile(r"(?:[ \t\f]|\\\n)*")
_TOKEN = re.compile(
    r"""(?:[ \t\f]|\\\n)*(?:
        (?P<string>(?i:[rbuft]|[bft]r|r[bft])?(?P<quote>'''|\"\"\"|'|"))
      | (?P<number>\.?\d(?:[eE][-+]|[\w.])*)
      | (?P<name>\w+)
      | (?P<open>[(\[{])
      | (?P<close>[)\]}])
      | (?P<comment>\#[^\n]*)
      | (?P<newline>\n|\Z)
      | (?P<operator>\*\*|//|<<|>>|->|[<>=!]=|\.\.\.|.)
    )""",
    re.VERBOSE,
)
_STRING_BODIES = {
    "'''": r"[^'\\]*(?:(?:\\[\s\S]|'(?!''))[^'\\]*)*",
    '"""': r'[^"\\]*(?:(?:\\[\s\S]|"(?!""))[^"\\]*)*',
    "'": r"[^'\\\n]*(?:\\[\s\S][^'\\\n]*)*",
    '"': r'[^"\\\n]*(?:\\[\s\S][^"\\\n]*)*',
}
_REST_OF_STRING = {quote: re.compile(f"{body}(?:{quote})?") for quote, body in _STRING_BODIES.items()}
_END_OF_TEMPLATE_TEXT = {
    quote: re.compile(rf"\\[^{{}}]|(?P<end>{quote}|\Z{'' if len(quote) == 3 else '|(?=$)'})|[{{}}]", re.MULTILINE)
    for quote in _STRING_BODIES
}
_ATOM = r"""(?:-?\w+(?:\.\w*)?(?:(?<=e)[-+]\d+)?|"[^"\\\n]*"|'[^'\\\n]*')"""
_ROW = rf"[(\[]\s*(?:{_ATOM},\s*){{0,1000}}{_ATOM}?[)\]]"
# Items of a large table, each with its comma.
_DATA = re.compile(rf"(?:\s*(?:(?![^\W\d]){_ATOM}: ?)?(?:{_ATOM}|{_ROW}),){{1,1000}}")


def _ordinary_line() -> str:
    """Matches a whole logical line in one go, unless it has deep brackets, an involved f-string or a mistake.

    Each piece can match in only one way, so a failure takes linear time.
    """
    strings = "|".join(
        f"{quote}{'' if len(quote) == 3 else f'(?!{quote * 2})'}{body}{quote}" for quote, body in _STRING_BODIES.items()
    )
    plain, plain_in_line = r"""[^'"#\\()\[\]{}]*""", r"""[^'"#\\()\[\]{}\n]*"""
    field = rf"\{{{plain_in_line}(?:[(\[]{plain_in_line}[)\]]{plain_in_line})*\}}"
    template = rf'''(?<=f)"(?!"")[^"\\{{\n]*(?:(?:{field}|\\[^{{\n])[^"\\{{\n]*)*"'''
    special = rf"(?<![fFtT])(?<![fFtT][rR])(?:{strings})|{template}|#[^\n]*(?![^\n])|\\\n"
    inner = special
    for _ in range(3):
        inner = rf"{special}|[(\[{{]{plain}(?:(?:{inner}){plain})*[)\]}}]"
    return rf"{plain_in_line}(?:(?:{inner}){plain_in_line})*\n"


_ORDINARY_LINE = re.compile(_ordinary_line())


_TEXT = re.compile(r"#[^\n]*|" + "|".join(f"{quote}{body}{quote}" for quote, body in _STRING_BODIES.items()))


def without_text(code: str) -> str:
    """With each string emptied, and without comments."""
    return _TEXT.sub(lambda found: "" if found[0][0] == "#" else '""', code)


class LogicalLine(NamedTuple):
    start: int
    """Where the indentation starts."""
    code: int
    """Where the first token starts."""
    end: int
    """Where the closing newline is."""


def logical_lines(text: str) -> Iterator[LogicalLine]:
    """Each line of simple statements, header of a clause and decorator, with its continuation lines."""
    offset = 0
    while True:
        start, code = next_code(text, offset)
        if code == len(text):
            return
        offset = end_of_line(text, code)
        yield LogicalLine(start, code, offset)


def next_code(text: str, offset: int) -> tuple[int, int]:
    """Where the next line with code starts, and where its code does; the text's length if there is none."""
    start = _skip(_BLANK_LINES, text, offset)
    return start, _skip(_INDENT, text, start)


def end_of_line(text: str, offset: int) -> int:
    if ordinary := _ORDINARY_LINE.match(text, offset, offset + 10_000):
        return ordinary.end() - 1
    for _, _, end in tokens(text, offset):
        offset = end
    return _skip(_SPACE, text, offset)


def skip_ordinary_lines(text: str, offset: int, longest: int) -> int | None:
    """Where the first line starts that is over `longest` or has to be read token by token; None if this one is."""
    end = None
    while match := _ORDINARY_LINE.match(text, offset, offset + longest):
        end = offset = match.end()
    return end


def tokens(text: str, offset: int) -> Iterator[tuple[str, int, int]]:
    """The kind, start and end of each token of one logical line.

    An f-string's fields count as brackets, and a run of plain items in a display is one token, for speed.
    """
    # What is open, innermost last: "(" for any bracket, "{" for a field, ":" for its format, a quote for an f-string.
    opened: list[str] = []
    quotes: list[str] = []
    while True:
        if opened and opened[-1] not in "({":
            stop = _END_OF_TEMPLATE_TEXT[quotes[-1]].search(text, offset)
            assert stop
            offset = stop.end()
            if stop["end"] is not None:
                while opened.pop() == ":":
                    yield "close", offset, offset
                quotes.pop()
                yield "template_end", stop.start(), offset
            elif stop[0] == "{" and opened[-1] != ":" and text.startswith("{", offset):
                offset += 1
            elif stop[0] == "{":
                opened.append("{")
                yield "template_text", stop.start(), stop.start()
                yield "open", stop.start(), offset
            elif stop[0] == "}" and opened[-1] == ":":
                opened.pop()
                yield "close", stop.start(), offset
            continue
        token = _TOKEN.match(text, offset)
        assert token and token.lastgroup
        kind = token.lastgroup
        start, offset = token.span(kind)
        if kind == "newline":
            if opened and offset > start:
                continue
            return
        if kind == "open":
            opened.append("(")
        elif kind == "close" and opened:
            opened.pop()
        elif kind == "string" and set(token[kind]).isdisjoint("fFtT"):
            offset = _skip(_REST_OF_STRING[token["quote"]], text, offset)
        elif kind == "string":
            kind = "template"
            opened.append(token["quote"])
            quotes.append(token["quote"])
        elif quotes and opened[-1] == "{" and token[kind] == ":":
            opened[-1] = ":"
        elif opened and not quotes and token[kind] == ",":
            yield kind, start, offset
            kind, start, offset = "data", offset, _skip(_DATA, text, offset)
            if start == offset:
                continue
        yield kind, start, offset


def _skip(pattern: re.Pattern[str], text: str, offset: int) -> int:
    match = pattern.match(text, offset)
    return match.end() if match else offset
