"""One document as the IR. Most functions are never interpreted, so LibCST parses each when it is first asked for."""

from __future__ import annotations

import ast
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TypeVar

import libcst as cst

from gradlint.model.findings import Span
from gradlint.source import ir
from gradlint.source.bindings import Outline, outline
from gradlint.source.bounds import Bounds
from gradlint.source.document import Document, document_from_text
from gradlint.source.lower import lower_block
from gradlint.source.pairing import paired, standard_span
from gradlint.source.parse import parse_text
from gradlint.source.positions import Positions

T = TypeVar("T")


@dataclass(eq=False)
class _Piece:
    """Some lines of the document. Indented ones go under a header of their own, so that they keep their columns."""

    path: str
    text: str
    first: int
    last: int
    is_indented: bool
    statements: tuple[ir.Statement, ...] = ()

    def lowered(self, tree: cst.Module, body: ir.Body) -> tuple[ir.Statement, ...]:
        header = tree.body[0] if self.is_indented else None
        return lower_block(header.body.body if isinstance(header, cst.If) else tree.body, body)

    def in_document(self, span: Span) -> Span:
        offset = self.first - 1 - self.is_indented
        return Span(self.path, span.line + offset, span.column, span.end_line + offset, span.end_column)

    @cached_property
    def twins(self) -> tuple[Positions, dict[ir.Node, int]]:
        """A second parse, and the id of each node's twin there. Few pieces need it, so the first tree is not kept."""
        tree = parse_text(self.text)
        pairs = zip(ir.walk(self.statements), ir.walk(self.lowered(tree, ir.Body())), strict=True)
        return Positions(document_from_text("piece.py", self.text), tree), {own: twin.source for own, twin in pairs}

    @cached_property
    def sites(self) -> dict[ir.Node, Span]:
        """The places of calls and stores by the standard parser, which takes a fiftieth of the time of `twins`."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse(self.text)
        except SyntaxError:
            return {}
        lines = self.text.split("\n")
        return {own: self.in_document(standard_span("", twin, lines)) for own, twin in paired(self.statements, tree)}


class ParsedModule:
    def __init__(self, document: Document, bounds: Sequence[Bounds] | None) -> None:
        """Without `bounds`, as for syntax that only LibCST reads, the document is parsed whole."""
        self.document, self.path = document, document.path
        self._bounds = bounds
        self._lines = document.text.split("\n")
        self._pieces: list[_Piece] = []
        self._searched = 0
        self._homes: dict[ir.Node, _Piece] = {}
        self._first_lines: dict[ir.Node, int] = {}
        self._outlines: dict[ir.Body, Outline] = {}

    @cached_property
    def body(self) -> ir.Body:
        whole = [Bounds("other", 1, len(self._lines))]
        return self._block(whole if self._bounds is None else self._bounds, "")

    def outline(self, body: ir.Body | None = None) -> Outline:
        """Of the module, or of one of its class bodies."""
        body = body or self.body
        if body not in self._outlines:
            self._outlines[body] = outline(body)
        return self._outlines[body]

    def definition(self, key: str) -> ir.Function | ir.Class | None:
        """The definition with this key, as the index names it."""
        outer = self.definition(key.rpartition(".")[0]) if "." in key else self
        return next((each for each in outer.body.definitions if each.key == key), None) if outer else None

    def span(self, node: ir.Node) -> Span:
        piece = None if node in self._first_lines else self._home(node)
        if piece is None:
            return Span(self.path, *[self._first_lines.get(node, 1), 0] * 2)
        positions, twins = piece.twins
        return piece.in_document(positions.span_of_id(twins[node]))

    def site_span(self, node: ir.Node) -> Span:
        """As `span`, but quick for a call or a store."""
        piece = self._home(node)
        return (piece and piece.sites.get(node)) or self.span(node)

    def sites_between(self, first: int, last: int) -> dict[Span, ir.Node]:
        """The calls and stores in these lines that have been lowered so far."""
        pieces = (piece for piece in self._pieces if piece.first <= last and piece.last >= first)
        return {span: node for piece in pieces for node, span in piece.sites.items()}

    def text(self, node: ir.Node) -> str:
        """The node's source, on one line."""
        return (isinstance(node, ir.Expression) and ir.dotted(node)) or self.text_at(self.site_span(node))

    def text_at(self, span: Span) -> str:
        lines = self._lines[span.line - 1 : span.end_line]
        lines[-1] = lines[-1][: span.end_column]
        lines[0] = lines[0][span.column :]
        return " ".join(line.strip() for line in lines)

    def _home(self, node: ir.Node) -> _Piece | None:
        while node not in self._homes and self._searched < len(self._pieces):
            piece = self._pieces[self._searched]
            self._homes.update(dict.fromkeys(ir.walk(piece.statements), piece))
            self._searched += 1
        return self._homes.get(node)

    def _lower(self, first: int, last: int, body: ir.Body, ending: str = "") -> tuple[ir.Statement, ...]:
        is_indented = self._lines[first - 1].rpartition("\f")[2].startswith((" ", "\t")) and self._bounds is not None
        # The blank line at the end closes a statement that ends in a stray backslash.
        text = "if 1:\n" * is_indented + "\n".join(self._lines[first - 1 : last]) + f"\n{ending}\n"
        piece = _Piece(self.path, text, first, last, is_indented)
        piece.statements = piece.lowered(parse_text(text), body)
        self._pieces.append(piece)
        return piece.statements

    def _block(self, block: Sequence[Bounds], prefix: str) -> ir.Body:
        body = ir.Body()
        statements: list[ir.Statement] = []
        for is_eager, group in groupby(block, lambda bounds: bounds.kind == "other"):
            members = list(group)
            if is_eager:
                statements += self._lower(members[0].first, members[-1].last, body)
                continue
            for bounds in members:
                postponed = self._postponed(bounds)
                statements += postponed
                self._first_lines |= dict.fromkeys(postponed, bounds.first)
                body.definitions += [each for each in postponed if isinstance(each, (ir.Function, ir.Class))]
        body.statements = tuple(statements)
        self._name(body, prefix)
        return body

    def _name(self, body: ir.Body, prefix: str) -> None:
        """Give the definitions the keys that they have in the index."""
        seen = Counter[str]()
        for definition in body.definitions:
            definition.key = prefix + ir.numbered(definition.name, seen)
            if isinstance(definition, ir.Class) and definition not in self._first_lines:
                self._name(definition.body, f"{definition.key}.")

    def _postponed(self, bounds: Bounds) -> list[ir.Statement]:
        def parsed(kind: type[T], last: int = bounds.last, ending: str = "") -> Callable[[], T]:
            made: list[T] = []

            def get() -> T:
                if not made:
                    made.extend(s for s in self._lower(bounds.first, last, ir.Body(), ending) if isinstance(s, kind))
                return made[0]

            return get

        if bounds.kind == "import":
            return [ir.Import(0, i.bound, i.module, i.level, i.member, i.submodules) for i in bounds.imports]
        if bounds.kind == "assignment":
            assignment = parsed(ir.Assign)
            return [ir.Assign(0, (ir.Name(0, bounds.name),), ir.Postponed(0, lambda: assignment().value))]
        if bounds.kind == "function":
            whole = parsed(ir.Function)
            return [ir.Function(bounds.name, lambda: whole().heading, lambda: whole().parts(), bounds.is_decorated)]
        opening = self._lines[bounds.heading_end]
        head = parsed(ir.Class, bounds.heading_end, f"{opening[: len(opening) - len(opening.lstrip())]}pass\n")
        cls: ir.Class = ir.Class(
            bounds.name, lambda: head().heading, lambda: self._block(bounds.members, f"{cls.key}."), bounds.is_decorated
        )
        return [cls]
