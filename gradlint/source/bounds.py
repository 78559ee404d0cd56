"""Where the statements of a module and of its classes begin and end, so that each can be parsed when it is needed."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Imported:
    """One name that an import statement binds: to `module`, or to its `member`, which is `*` for a star import."""

    bound: str
    module: str
    level: int
    member: str | None
    submodules: str = ""
    """`b.c` for `import a.b.c`, which binds `a` alone."""

    @property
    def parts(self) -> list[str]:
        """Of the whole dotted name that is loaded."""
        return [name for name in f"{self.module}.{self.submodules}".split(".") if name]


@dataclass(frozen=True, slots=True)
class Bounds:
    kind: Literal["function", "class", "assignment", "import", "other"]
    first: int
    last: int
    """Lines, decorators included."""
    name: str = ""
    is_decorated: bool = False
    members: tuple[Bounds, ...] = ()
    """The statements of a class, less its docstring."""
    heading_end: int = 0
    """The last line before a class's body."""
    imports: tuple[Imported, ...] = ()
    """Those that it makes or tries when it runs."""
    is_branch: bool = False


def bounds_of(block: list[ast.stmt], lines: list[str]) -> tuple[Bounds, ...]:
    found: list[Bounds] = []
    for statement in block:
        own = _bounds(statement, lines)
        is_string = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        if found and found[-1].last == own.first:  # after a semicolon
            found[-1] = Bounds("other", found[-1].first, own.last, imports=found[-1].imports + own.imports)
        elif not is_string or ";" in lines[own.last - 1]:
            found.append(own)
    return tuple(found)


def _first_line(statement: ast.stmt, lines: list[str]) -> int:
    decorators = getattr(statement, "decorator_list", None)
    line: int = decorators[0].lineno if decorators else statement.lineno
    while decorators and not lines[line - 1].lstrip().startswith("@"):
        line -= 1
    return line


def _bounds(statement: ast.stmt, lines: list[str]) -> Bounds:
    first, last = _first_line(statement, lines), statement.end_lineno or statement.lineno
    if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef)):
        return Bounds("function", first, last, statement.name, bool(statement.decorator_list))
    if isinstance(statement, ast.ClassDef):
        opening = statement.body[0]
        if not lines[opening.lineno - 1].encode()[: opening.col_offset].strip():  # not `class Empty: pass`
            members, heading_end = bounds_of(statement.body, lines), _first_line(opening, lines) - 1
            return Bounds("class", first, last, statement.name, bool(statement.decorator_list), members, heading_end)
    if isinstance(statement, ast.Assign) and [type(target) for target in statement.targets] == [ast.Name]:
        return Bounds("assignment", first, last, ast.unparse(statement.targets[0]))
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return Bounds("import", first, last, imports=tuple(imported_by(statement)))
    return Bounds("other", first, last, imports=tuple(_tried([statement])), is_branch=isinstance(statement, ast.If))


def _tried(block: list[ast.stmt], may_branch: bool = True) -> Iterator[Imported]:
    for statement in block:
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            yield from imported_by(statement)
        elif isinstance(statement, ast.Try):
            yield from _tried(statement.body, may_branch=False)
        elif isinstance(statement, ast.If) and may_branch:
            is_for_types = ast.unparse(statement.test).endswith("TYPE_CHECKING")
            yield from _tried(statement.orelse if is_for_types else statement.body + statement.orelse)


def imported_by(statement: ast.Import | ast.ImportFrom) -> Iterator[Imported]:
    for alias in statement.names:
        if isinstance(statement, ast.ImportFrom):
            yield Imported(alias.asname or alias.name, statement.module or "", statement.level, alias.name)
        else:
            module, _, submodules = (alias.name, "", "") if alias.asname else alias.name.partition(".")
            yield Imported(alias.asname or module, module, 0, None, submodules)
