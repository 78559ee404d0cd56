"""Refuses source that is nested deeply enough to overflow the stack of LibCST's native parser."""

from __future__ import annotations

import re
from dataclasses import dataclass

from gradlint.source.lexical import end_of_line, logical_lines, skip_ordinary_lines, tokens
from gradlint.source.text import SourceError, place

MAX_NESTING = 100
MAX_LINKS = 1000

_DEEP_INDENT = re.compile(rf"\n[ \t\f]{{{MAX_NESTING}}}")
_CLAUSE = re.compile(r"(?:elif|else)\b")

# Loosest first. A chain is a run of operators of one level.
_BRACKET, _LIST, _ASSIGNMENT, _FOR, _IF, _OR, _AND, _NOT, _COMPARISON = range(9)
_BIT_OR, _BIT_XOR, _BIT_AND, _SHIFT, _SUM, _PRODUCT, _POWER, _TRAILER, _STRINGS = range(9, 18)
_LEVELS = {
    word: level
    for level, words in {
        _LIST: ", ;",
        _ASSIGNMENT: "= :",
        _FOR: "for async yield",
        _IF: "if else lambda",
        _OR: "or",
        _AND: "and",
        _NOT: "not",
        _COMPARISON: "< > == != <= >= in is",
        _BIT_OR: "|",
        _BIT_XOR: "^",
        _BIT_AND: "&",
        _SHIFT: "<< >>",
        _SUM: "+ -",
        _PRODUCT: "* / // % @",
        _POWER: "** ~ await",
        _TRAILER: ".",
    }.items()
    for word in words.split()
}
_NOT_LINKS = {",", ";", "else", "async"}
# Embedded data is often thousands of adjacent strings, and the parser takes three times as many of those.
_STRING_LINK = 1 / 3
# The commas between these words and their ends do not end the chain that the word is a link of.
_HEADER_ENDS = {"lambda": ":", "for": "in"}


def check_nesting(text: str) -> None:
    if _DEEP_INDENT.search(text) or text.count("elif") > MAX_LINKS:
        _check_blocks(text)
    offset = 0
    while offset < len(text):
        # Ordinary lines have few brackets, and short ones have no room for a long chain.
        offset = skip_ordinary_lines(text, offset, MAX_LINKS) or _check_line(text, offset)


def _check_blocks(text: str) -> None:
    blocks = [(0, 0)]  # For each open block, its indentation and the `elif`s that the current statement is under.
    for start, code, _ in logical_lines(text):
        indent = code - max(start, text.rfind("\f", start, code) + 1)
        while indent < blocks[-1][0]:
            blocks.pop()
        if indent > blocks[-1][0]:
            blocks.append((indent, blocks[-1][1]))
        clause = _CLAUSE.match(text, code)
        if not clause:
            blocks[-1] = indent, blocks[-2][1] if len(blocks) > 1 else 0
        elif clause[0] == "elif":
            blocks[-1] = indent, blocks[-1][1] + 1
        if len(blocks) > MAX_NESTING:  # Python's own limit.
            raise _refusal(f"blocks are nested over {MAX_NESTING - 1} deep", text, code)
        if blocks[-1][1] > MAX_LINKS:
            raise _refusal(f"a chain of `elif`s has over {MAX_LINKS:,} links", text, code)


@dataclass(slots=True)
class _Chain:
    level: int
    start: int
    links: float = 0
    deepest_operand: float = 0


def _check_line(text: str, code: int) -> int:
    """Bound the depth of the line's tree by operator precedence, without building it. Returns the next line's start."""
    chains = [_Chain(_BRACKET, code)]
    headers: list[str] = []  # What ends each open bracket or header.
    operand: float = 0
    brackets = 0
    previous = ""  # "operand", "string", or "" where an operand is expected.

    def close_above(level: int) -> None:
        nonlocal operand
        while chains[-1].level > level:
            chain = chains.pop()
            operand = chain.links + max(chain.deepest_operand, operand)
            if operand > MAX_LINKS:
                raise _long_chain(text, chain.start)

    def link(level: int, links: float) -> None:
        nonlocal operand
        if chains[-1].level > level:
            close_above(level)
        if chains[-1].level < level:
            chains.append(_Chain(level, start))
        chain = chains[-1]
        chain.links += links
        if operand > chain.deepest_operand:
            chain.deepest_operand = operand
        operand = 0
        if chain.links > MAX_LINKS:
            raise _long_chain(text, chain.start)

    def leave() -> str:
        close_above(_BRACKET)
        chains.pop()
        return headers.pop()

    end = code
    for kind, start, end in tokens(text, code):
        if kind in ("name", "operator"):
            word = text[start:end]
            level = _LEVELS.get(word)
            if level is None:
                previous = "" if word in ("return", "assert", "from") else "operand"
                continue
            if headers and headers[-1] == word:
                leave()
                link(_IF, 0)
            elif word == "not" and (previous or text.endswith("is ", 0, start)):
                link(_COMPARISON, 0)
            else:
                link(_POWER if level == _SUM and not previous else level, word not in _NOT_LINKS)
            if word in _HEADER_ENDS:
                chains.append(_Chain(_BRACKET, start))
                headers.append(_HEADER_ENDS[word])
                if len(headers) - brackets > MAX_NESTING:
                    raise _refusal(f"`{word}`s are nested over {MAX_NESTING} deep", text, start)
            previous = ""
        elif kind in ("open", "template"):
            if kind == "template" and previous == "string":
                link(_STRINGS, _STRING_LINK)
            elif previous:
                link(_TRAILER, 1)
            chains.append(_Chain(_BRACKET, start))
            headers.append(")")
            brackets += 1
            if brackets > MAX_NESTING:
                raise _refusal(f"brackets are nested over {MAX_NESTING} deep", text, start)
            previous = ""
        elif kind in ("close", "template_end") and brackets:
            while leave() != ")":
                pass
            brackets -= 1
            previous = "operand" if kind == "close" else "string"
        elif kind == "string":
            if previous == "string":
                link(_STRINGS, _STRING_LINK)
            previous = "string"
        elif kind == "template_text":
            link(_LIST, 0)
            previous = ""
        elif kind == "number":
            previous = "operand"
    while headers:
        leave()
    close_above(_BRACKET)
    return end_of_line(text, end) + 1


def _long_chain(text: str, offset: int) -> SourceError:
    return _refusal(f"a chain of operators or calls has over {MAX_LINKS:,} links", text, offset)


def _refusal(cause: str, text: str, offset: int) -> SourceError:
    return SourceError(f"{cause}, which is more than gradlint parses", *place(text, offset))
