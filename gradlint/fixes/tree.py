"""A parsed document as the codemods see it: nodes by place, their parents, and their text."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import TypeVar, cast

import libcst as cst

from gradlint.model.findings import Span
from gradlint.source.document import Document
from gradlint.source.parse import parse
from gradlint.source.positions import Positions
from gradlint.source.text import line_starts

Node = TypeVar("Node", bound=cst.CSTNode)
Scope = cst.Module | cst.FunctionDef | cst.ClassDef
COMPREHENSIONS = (cst.ListComp, cst.SetComp, cst.DictComp, cst.GeneratorExp)
BY_IDENTITY = (cst.Is, cst.IsNot, cst.In, cst.NotIn)

_LAYOUT = ("whitespace", "leading_lines", "lines_after", "trailing_whitespace", "header", "footer")
_PUNCTUATION = ("lpar", "rpar", "lbracket", "rbracket", "lbrace", "rbrace", "comma", "dot", "semicolon", "equal")
_NOT_VARIABLES = ("attr", "keyword")


class Refusal(Exception):
    """A codemod cannot make its change here. The message says why."""


class Unproven(Refusal):
    """The change can be made, but it may alter what the program computes."""


class Tree:
    def __init__(self, document: Document) -> None:
        self.path, self.text = document.path, document.text
        self.cells, self.named_in_magics = document.cells, frozenset(re.findall(r"\w+", document.hidden_code))
        self.module = parse(document)
        self._positions = Positions(document, self.module)
        self._line_starts = line_starts(self.text)
        self.homes: dict[cst.Name, cst.CSTNode] = {}
        """The scope of each variable that has been asked about."""
        self.mentions: dict[tuple[cst.CSTNode, str], list[cst.Name]] = {}
        self.inner_mentions: dict[tuple[cst.CSTNode, str], list[cst.Name]] = {}

    @cached_property
    def nodes(self) -> list[cst.CSTNode]:
        """In source order."""
        found, pending = [], [cast("cst.CSTNode", self.module)]
        while pending:
            found.append(pending.pop())
            pending += reversed(children(found[-1]))
        return found

    @cached_property
    def names(self) -> dict[str, list[cst.Name]]:
        return self._grouped(cst.Name, lambda node: node.value)

    @cached_property
    def attributes(self) -> dict[str, list[cst.Attribute]]:
        return self._grouped(cst.Attribute, lambda node: node.attr.value)

    @cached_property
    def calls(self) -> dict[str, list[cst.Call]]:
        """By the last name of what is called."""
        return self._grouped(cst.Call, callee)

    @cached_property
    def classes(self) -> list[cst.ClassDef]:
        return [node for node in self.nodes if type(node) is cst.ClassDef]

    def _grouped(self, kind: type[Node], key: Callable[[Node], str]) -> dict[str, list[Node]]:
        groups: dict[str, list[Node]] = {}
        for node in self.nodes:
            if type(node) is kind:
                groups.setdefault(key(node), []).append(node)
        return groups

    @cached_property
    def _parents(self) -> dict[cst.CSTNode, cst.CSTNode]:
        return {self.module: self.module} | {child: node for node in self.nodes for child in children(node)}

    def node_at(self, span: Span) -> cst.CSTNode:
        """The innermost node with exactly this span."""
        start = self._line_starts[span.line - 1] + span.column
        end = self._line_starts[span.end_line - 1] + span.end_column
        holder: cst.CSTNode = self.module
        while isinstance(holder, cst.Module | cst.ClassDef):
            body = holder.body if isinstance(holder, cst.Module) else holder.body.body
            # A definition's span leaves out its decorators, so go by the ends.
            inner = next((statement for statement in body if self.bounds(statement)[1] >= end), None)
            if inner is None:
                break
            holder = inner
        kinds = cst.BaseExpression | cst.BaseSmallStatement
        found = [node for node in walk(holder) if isinstance(node, kinds) and self.bounds(node) == (start, end)]
        if not found:
            raise Refusal("no expression or statement lies at that place")
        return found[-1]

    def parent(self, node: cst.CSTNode) -> cst.CSTNode:
        return self._parents[node]

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        while node is not self.module:
            node = self._parents[node]
            yield node

    def enclosing(self, node: cst.CSTNode, kind: type[Node]) -> Node | None:
        return next((outer for outer in self.ancestors(node) if isinstance(outer, kind)), None)

    def scope(self, node: cst.CSTNode) -> Scope:
        return next(outer for outer in self.ancestors(node) if isinstance(outer, Scope))

    def statement(self, node: cst.CSTNode) -> cst.CSTNode:
        """The small statement that holds the node, or the compound one in whose header it is."""
        kinds = cst.BaseSmallStatement | cst.BaseCompoundStatement
        return next(outer for outer in (node, *self.ancestors(node)) if isinstance(outer, kinds))

    def within_statement(self, node: cst.CSTNode) -> list[cst.CSTNode]:
        """The node's ancestors below its statement."""
        statement, found = self.statement(node), []
        while node is not statement and (node := self.parent(node)) is not statement:
            found.append(node)
        return found

    def bounds(self, node: cst.CSTNode) -> tuple[int, int]:
        """Offsets in the text, without the node's own brackets."""
        span = self._positions.span(node)
        return self._line_starts[span.line - 1] + span.column, self._line_starts[span.end_line - 1] + span.end_column

    def outer_bounds(self, node: cst.BaseExpression) -> tuple[int, int]:
        """Offsets in the text, with the node's own brackets."""
        if not node.lpar:
            return self.bounds(node)
        return self.bounds(node.lpar[0])[0], self.bounds(node.rpar[-1])[1]

    def code(self, node: cst.BaseExpression) -> str:
        start, end = self.outer_bounds(node)
        return self.text[start:end]

    def line_start(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def line_end(self, offset: int) -> int:
        end = self.text.find("\n", offset)
        return len(self.text) if end < 0 else end

    def indent(self, statement: cst.CSTNode) -> str:
        """What precedes the statement on its line."""
        start, _ = self.bounds(statement)
        return self.text[self.line_start(start) : start]


def children(node: cst.CSTNode) -> list[cst.CSTNode]:
    """Those that carry meaning. Every Name among them is a variable or a binding, never an attribute or keyword."""
    found: list[cst.CSTNode] = []
    for name in _fields(type(node)):
        value = getattr(node, name)
        if isinstance(value, tuple | list):
            found += value
        elif isinstance(value, cst.CSTNode):
            found.append(value)
    return found


@cache
def _fields(kind: type) -> tuple[str, ...]:
    names = (field.name for field in dataclasses.fields(kind))
    return tuple(name for name in names if not name.startswith(_LAYOUT) and name not in _PUNCTUATION + _NOT_VARIABLES)


def walk(node: cst.CSTNode) -> list[cst.CSTNode]:
    """The node and all below it, each after its parent."""
    found = [node]
    for each in found:
        found += children(each)
    return found


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def dotted(node: cst.CSTNode) -> str:
    """`x` or `self.state.h`; "" for any other expression."""
    if isinstance(node, cst.Attribute):
        return f"{base}.{node.attr.value}" if (base := dotted(node.value)) else ""
    return node.value if isinstance(node, cst.Name) else ""


def callee(call: cst.Call) -> str:
    """The last name of what is called: `relu` for `F.relu(x)` and `x.relu()`."""
    if isinstance(call.func, cst.Attribute):
        return call.func.attr.value
    return call.func.value if isinstance(call.func, cst.Name) else ""


def keyword(call: cst.Call, *names: str) -> cst.Arg | None:
    return next((arg for arg in call.args if arg.keyword and arg.keyword.value in names), None)


def positional(call: cst.Call) -> list[cst.Arg]:
    return [arg for arg in call.args if not arg.keyword and arg.star != "**"]


def mentions(node: cst.CSTNode, name: str) -> list[cst.Name]:
    return [each for each in walk(node) if isinstance(each, cst.Name) and each.value == name]


def is_number(node: cst.CSTNode) -> bool:
    if isinstance(node, cst.UnaryOperation):
        return is_number(node.expression)
    return isinstance(node, cst.BaseNumber) or dotted(node) in ("True", "False")


def can_be_repeated(node: cst.CSTNode) -> bool:
    """Whether evaluating the expression once more costs and changes nothing."""
    is_plain = not any(isinstance(each, cst.Call | cst.NamedExpr | cst.Await | cst.Yield) for each in walk(node))
    return is_plain and isinstance(node, cst.Name | cst.Attribute | cst.Subscript)


def statements(block: cst.Module | cst.BaseSuite) -> list[cst.CSTNode]:
    """A block's small and compound statements, in order."""
    found: list[cst.CSTNode] = []
    for line in block.body:
        found += line.body if isinstance(line, cst.SimpleStatementLine) else [line]
    return found


def blocks(statement: cst.CSTNode) -> list[cst.BaseSuite]:
    """Every block of a compound statement, its `else`, `except` and `case` clauses included."""
    found: list[cst.BaseSuite] = []
    for child in children(statement):
        if isinstance(child, cst.BaseSuite):
            found.append(child)
        elif isinstance(child, _CLAUSES):
            found += blocks(child)
    return found


def header(statement: cst.CSTNode) -> list[cst.CSTNode]:
    """The parts of a statement that lie in none of its blocks."""
    found: list[cst.CSTNode] = []
    for child in children(statement):
        if isinstance(child, _CLAUSES):
            found += header(child)
        elif not isinstance(child, cst.BaseSuite):
            found.append(child)
    return found


_CLAUSES = (cst.If, cst.Else, cst.Finally, cst.ExceptHandler, cst.ExceptStarHandler, cst.MatchCase)


def bound_names(target: cst.CSTNode) -> list[cst.Name]:
    """The variables that assigning to `target` binds."""
    if isinstance(target, cst.Tuple | cst.List):
        return [name for element in target.elements for name in bound_names(element.value)]
    return [target] if isinstance(target, cst.Name) else []


def assigned(statement: cst.CSTNode) -> list[cst.BaseExpression]:
    """The targets of a plain or annotated assignment."""
    if isinstance(statement, cst.Assign):
        return [each.target for each in statement.targets]
    return [statement.target] if isinstance(statement, cst.AnnAssign) and statement.value else []
