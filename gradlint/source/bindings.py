"""Which statements of a module or class body give a name its value, so that the others need not run."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gradlint.source import ir


class Binder(NamedTuple):
    statement: ir.Statement
    arms: tuple[tuple[ir.If | ir.Try, bool], ...]
    """The branches around it, and whether it is in the first arm of each."""
    position: int


@dataclass(slots=True)
class Outline:
    binders: dict[str, list[Binder]] = field(default_factory=dict)
    size: int = 0
    stars: dict[ir.Import, int] = field(default_factory=dict)
    """With the position from which each replaces earlier names: 0 for one under an `if`."""
    edits: dict[str, list[Binder]] = field(default_factory=dict)
    """What else changes a name's object: a store into a class or an import, or a loop that does no more."""
    calls: list[Binder] = field(default_factory=list)
    """The calls whose result is unused, any of which may change a variable."""
    lost: set[str] = field(default_factory=set)
    """The names that a loop or a `with` block is the last to assign."""
    changed: set[str] = field(default_factory=set)
    """The variables whose object a statement changes."""
    rebound: set[str] = field(default_factory=set)
    """The names that are bound more than once."""
    aliases: dict[str, list[str]] = field(default_factory=dict)
    """All names of a variable's object, once they have been asked for."""


def outline(body: ir.Body) -> Outline:
    result = Outline()
    _collect(body.statements, (), result)
    return result


def is_main_test(test: ir.Expression) -> bool:
    return (
        isinstance(test, ir.Compare)
        and test.operator == "=="
        and any(isinstance(side, ir.Name) and side.name == "__name__" for side in (test.left, test.right))
    )


def is_standard(statement: ir.Import) -> bool:
    """Whether it imports a whole module of Python's own library. A member may be that of another version."""
    return statement.member is None and not statement.submodules and statement.module in sys.stdlib_module_names


def root_name(expression: ir.Expression) -> str | None:
    """`a` for `a.b[0].c()`."""
    while isinstance(expression, (ir.Attribute, ir.Subscript, ir.Call, ir.Starred)):
        expression = expression.function if isinstance(expression, ir.Call) else expression.value
    return expression.name if isinstance(expression, ir.Name) else None


def last_name(expression: ir.Expression) -> str:
    """`c` for `a.b.c` and for `a.b.c()`."""
    if isinstance(expression, ir.Call):
        expression = expression.function
    return expression.name if isinstance(expression, (ir.Name, ir.Attribute)) else ""


def _collect(
    statements: tuple[ir.Statement, ...], arms: tuple[tuple[ir.If | ir.Try, bool], ...], into: Outline
) -> None:
    for statement in statements:
        if isinstance(statement, ir.If):
            if not is_main_test(statement.test):
                _collect(statement.then, (*arms, (statement, True)), into)
            _collect(statement.otherwise, (*arms, (statement, False)), into)
        elif isinstance(statement, ir.Try):
            _collect(statement.body, (*arms, (statement, True)), into)
            _collect(statement.handlers[0] if statement.handlers else (), (*arms, (statement, False)), into)
            _collect(statement.cleanup, arms, into)
        elif isinstance(statement, ir.Import) and statement.member == "*":
            into.stars[statement] = 0 if any(isinstance(branch, ir.If) for branch, _ in arms) else into.size
        elif not _is_imported_already(into, statement):
            into.size += 1
            for name in _bound(statement):
                into.rebound.update({name} & into.binders.keys())
                into.binders.setdefault(name, []).append(Binder(statement, arms, into.size))
                into.edits.pop(name, None)
                into.lost.discard(name)
            for name in filter(None, _changed(statement)):
                if is_variable(into, name):
                    into.binders[name].append(Binder(statement, arms, into.size))
                    is_assigned = isinstance(statement, ir.Augmented) and isinstance(statement.target, ir.Name)
                    (into.rebound if is_assigned else into.changed).add(name)
            for name in dict.fromkeys(filter(None, _edited(into, statement))):
                into.edits.setdefault(name, []).append(Binder(statement, arms, into.size))
            if call_of(statement):
                into.calls.append(Binder(statement, arms, into.size))
            into.lost.update(name for inner in _inside(statement) for name in _bound(inner) if is_variable(into, name))


def _is_imported_already(outline: Outline, statement: ir.Statement) -> bool:
    """As in files that were put together from several, and in notebooks."""
    if type(statement) is not ir.Import or outline.stars or statement.bound in outline.edits:
        return False
    last = outline.binders.get(statement.bound, [])[-1:]
    return any(type(each) is ir.Import and each.names == statement.names and not arms for each, arms, _ in last)


def is_variable(outline: Outline, name: str | None) -> bool:
    return name in outline.binders and isinstance(outline.binders[name][0].statement, (ir.Assign, ir.Declare))


def _inside(statement: ir.Statement) -> Iterator[ir.Statement]:
    """The statements in its blocks, at any depth, but not those in definitions."""
    if isinstance(statement, (ir.If, ir.For, ir.While, ir.With, ir.Try)):
        for part in ("then", "body", "otherwise"):
            for inner in getattr(statement, part, ()):
                yield inner
                yield from _inside(inner)


def _edited(outline: Outline, statement: ir.Statement) -> Iterator[str | None]:
    yield from (name for name in _changed(statement) if not is_variable(outline, name))
    if isinstance(statement, ir.For):
        changed = [list(_changed(each)) for each in _inside(statement) if not isinstance(each, ir.If)]
        names, source = {name for each in changed for name in each}, root_name(statement.iterable)
        if all(changed) and names <= {source, *names_in(statement.target)}:
            yield source


def call_of(statement: ir.Statement) -> ir.Call | None:
    return statement.value if isinstance(statement, ir.Evaluate) and isinstance(statement.value, ir.Call) else None


def names_in(target: ir.Expression) -> list[str]:
    if isinstance(target, ir.Display):
        return [name for item in target.items for name in names_in(item)]
    return [target.name] if isinstance(target, ir.Name) else []


def _bound(statement: ir.Statement) -> Iterator[str]:
    if isinstance(statement, (ir.Function, ir.Class)) or (isinstance(statement, ir.Declare) and statement.value):
        yield statement.name
    elif isinstance(statement, ir.Import):
        yield statement.bound
    elif isinstance(statement, ir.Assign):
        yield from (name for target in statement.targets for name in names_in(target))


def _changed(statement: ir.Statement) -> Iterator[str | None]:
    if isinstance(statement, ir.Assign):
        yield from (root_name(t) for t in statement.targets if isinstance(t, (ir.Attribute, ir.Subscript)))
    elif isinstance(statement, ir.Augmented) or (
        isinstance(statement, ir.Delete) and isinstance(statement.target, (ir.Attribute, ir.Subscript))
    ):
        yield root_name(statement.target)
    elif (call := call_of(statement)) and ir.dotted(call.function) == "setattr" and call.arguments:
        yield root_name(call.arguments[0])
    elif call:
        yield root_name(call) if isinstance(call.function, ir.Attribute) else None
