"""Parses a document piece by piece, as its parts are needed.

Parsing is the largest cost of a run, and most functions never have to be looked into. So the text is cut at its
definitions, by indentation, and LibCST sees each only when it is first asked for.
"""

from __future__ import annotations

import re
import symtable
import warnings
from functools import cache
from typing import NamedTuple

import libcst as cst

from gradlint.findings import Span
from gradlint.source import ir
from gradlint.source.document import Document, SourceError, document_from_text
from gradlint.source.guards import check_nesting
from gradlint.source.lexical import LogicalLine, logical_lines, without_text
from gradlint.source.lower import lower_block, lower_module
from gradlint.source.parse import parse, room_for_trees
from gradlint.source.positions import Positions

LONG_TABLE = 600
"""Characters. A longer assignment at the top level is parsed when its name is used."""

_HEADER = re.compile(r"(?:async +)?(def|class) +(\w+)")
_CONTINUATION = re.compile(r"(?:elif|else|except|finally)\b")
_TABLE = re.compile(r"(\w+) = ")
_DOCSTRING = re.compile(r"[rR]?\"\"\"(?:[^\"\\]|\\[\s\S]|\"(?!\"\"))*\"\"\"")


class _Piece(NamedTuple):
    positions: Positions
    line_offset: int


class Pieces:
    def __init__(self, document: Document) -> None:
        """Raises SourceError."""
        self._document, self._text = document, document.text
        self._parsed: list[_Piece] = []
        self._homes: dict[int, _Piece] = {}
        check_nesting(document.text)
        if _can_be_cut(document.text):
            self.body = self._block(list(logical_lines(document.text)))
        else:
            tree = parse(document)
            self._parsed.append(_Piece(Positions(document, tree), 0))
            self.body = lower_module(tree)

    def span(self, node: cst.CSTNode) -> Span:
        if id(node) not in self._homes:
            home = next((piece for piece in reversed(self._parsed) if piece.positions.holds(node)), None)
            if home is None:  # a stand-in
                return Span(self._document.path, 1, 0, 1, 0)
            self._homes[id(node)] = home
        positions, offset = self._homes[id(node)]
        span = positions.span(node)
        return Span(span.path, span.line + offset, span.column, span.end_line + offset, span.end_column)

    def _lower(self, lines: list[LogicalLine], body: ir.Body, ending: str = "\n") -> tuple[ir.Statement, ...]:
        """Every line keeps its columns: an indented piece goes under a header of its own."""
        header = "if 1:\n" if lines[0].code > lines[0].start else ""
        offset = self._text.count("\n", 0, lines[0].start) - bool(header)
        document = document_from_text(self._document.path, header + self._text[lines[0].start : lines[-1].end] + ending)
        try:
            tree = parse(document, checked=True)
        except SourceError as error:
            raise SourceError(f"{error.message} (line {error.line + offset} of {document.path})", 1, 0) from None
        self._parsed.append(_Piece(Positions(document, tree), offset))
        wrapper = tree.body[0]
        return lower_block(wrapper.body.body if header and isinstance(wrapper, cst.If) else tree.body, body)

    def _block(self, lines: list[LogicalLine]) -> ir.Body:
        body = ir.Body()
        statements: list[ir.Statement] = []
        plain: list[LogicalLine] = []
        for group in _statements(self._text, lines):
            postponed = self._definition(group) or self._table(group)
            if postponed is None and not (len(group) == 1 and _DOCSTRING.fullmatch(self._text, *group[0][1:])):
                plain += group
                continue
            statements += self._lower(plain, body) if plain else ()
            plain = []
            statements += [postponed] if postponed else []
            body.definitions += [postponed] if isinstance(postponed, (ir.Function, ir.Class)) else []
        body.statements = (*statements, *(self._lower(plain, body) if plain else ()))
        return body

    def _definition(self, lines: list[LogicalLine]) -> ir.Function | ir.Class | None:
        text = self._text
        at = next(at for at, line in enumerate(lines) if text[line.code] != "@")
        header = _HEADER.match(text, lines[at].code)
        if header is None or at + 1 == len(lines):
            return None
        code = ir.Code(
            without_text(text[lines[0].code : header.start()] + text[header.end() : lines[at].end]),
            without_text(text[lines[at + 1].start : lines[-1].end]),
        )

        @cache
        def function() -> ir.Function:
            (found,) = self._lower(lines, ir.Body())
            assert isinstance(found, ir.Function)
            return found

        @cache
        def heading() -> ir.Class:
            (found,) = self._lower(
                lines[: at + 1], ir.Body(), "\n" + text[lines[at + 1].start : lines[at + 1].code] + "pass\n"
            )
            assert isinstance(found, ir.Class)
            return found

        if header[1] == "def":
            return ir.Function(header[2], lambda: function().heading, lambda: function().parts(), code)
        return ir.Class(header[2], lambda: heading().heading, lambda: self._block(lines[at + 1 :]), code)

    def _table(self, lines: list[LogicalLine]) -> ir.Assign | None:
        (start, code, end), text = lines[0], self._text
        target = _TABLE.match(text, code) if start == code and end - start > LONG_TABLE else None
        if target is None or len(lines) > 1 or not _is_data(without_text(text[target.end() : end])):
            return None

        @cache
        def value() -> ir.Expression:
            (found,) = self._lower(lines, ir.Body())
            assert isinstance(found, ir.Assign)
            return found.value

        stand_in = cst.Name(target[1])
        return ir.Assign(stand_in, (ir.Name(stand_in, target[1]),), ir.Postponed(stand_in, value))


def _is_data(code: str) -> bool:
    """One display, bare or handed to a plain function, with no second statement, target or method call."""
    return bool(re.match(r"(?:\w+\(\s*)?[\[{(]", code)) and not re.search(r";|[\])}]\s*=(?!=)|\.\w+\(|inplace", code)


def _can_be_cut(text: str) -> bool:
    """Python's own parser, at a twentieth of the cost, vouches for the syntax of what LibCST may never see."""
    if re.search(r"(?m)^ *[\t\f\\]", text):
        return False
    with warnings.catch_warnings(), room_for_trees():
        warnings.simplefilter("ignore")
        try:
            symtable.symtable(text, "<checked>", "exec")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return False
    return True


def _statements(text: str, lines: list[LogicalLine]) -> list[list[LogicalLine]]:
    """The lines of a block, grouped by statement."""
    groups: list[list[LogicalLine]] = []
    indent, decorated = lines[0].code - lines[0].start if lines else 0, False
    for line in lines:
        if line.code - line.start > indent:
            groups[-1].append(line)
            continue
        if decorated or _CONTINUATION.match(text, line.code):
            groups[-1].append(line)
        else:
            groups.append([line])
        decorated = text[line.code] == "@"
    return groups
