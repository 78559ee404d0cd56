"""Lowers a pattern of `match` to a test that also binds its names."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

import libcst as cst

from gradlint.source import ir
from gradlint.source.lower_expressions import lower_expression

MATCH_THEMSELVES = frozenset({"bool", "bytes", "dict", "float", "frozenset", "int", "list", "set", "str", "tuple"})
"""In `int(n)`, the inner pattern is about the subject itself."""
Tests = Iterator[ir.Expression]


def lower_pattern(pattern: cst.CSTNode, subject: ir.Expression, body: ir.Body) -> ir.Expression:
    tests = [*_tests(pattern, subject, body)] or [ir.Constant(id(pattern), True)]
    return reduce(lambda left, right: ir.Logical(id(pattern), "and", left, right), tests)


def _tests(pattern: cst.CSTNode, subject: ir.Expression, body: ir.Body) -> Tests:
    if isinstance(pattern, (cst.MatchValue, cst.MatchSingleton)):
        yield ir.Compare(id(pattern), "==", subject, lower_expression(pattern.value, body))
    elif isinstance(pattern, cst.MatchAs):
        yield from _tests(pattern.pattern, subject, body) if pattern.pattern else ()
        yield from _capture(pattern.name, subject)
    elif isinstance(pattern, cst.MatchOr):
        options = (lower_pattern(each.pattern, subject, body) for each in pattern.patterns)
        yield reduce(lambda left, right: ir.Logical(id(pattern), "or", left, right), options)
    elif isinstance(pattern, (cst.MatchList, cst.MatchTuple)):
        yield from _sequence(pattern, subject, body)
    elif isinstance(pattern, cst.MatchMapping):
        yield _builtin(pattern, "isinstance", subject, _name(pattern, "dict"))
        for each in pattern.elements:
            yield ir.Compare(id(each), "in", key := lower_expression(each.key, body), subject)
            yield from _tests(each.pattern, ir.Subscript(id(each), subject, key), body)
        yield from _capture(pattern.rest, ir.Opaque(id(pattern)))
    elif isinstance(pattern, cst.MatchClass):
        yield _builtin(pattern, "isinstance", subject, cls := lower_expression(pattern.cls, body))
        for part in pattern.patterns:
            yield from _tests(part.value, subject if ir.dotted(cls) in MATCH_THEMSELVES else ir.Opaque(id(part)), body)
        for named in pattern.kwds:
            yield from _tests(named.pattern, ir.Attribute(id(named), subject, named.key.value), body)


def _sequence(pattern: cst.MatchList | cst.MatchTuple, subject: ir.Expression, body: ir.Body) -> Tests:
    at, count = id(pattern), len(pattern.patterns)
    star = next((index for index, each in enumerate(pattern.patterns) if isinstance(each, cst.MatchStar)), count)
    kinds = ir.Display(
        at, "tuple", tuple(_name(pattern, each) for each in ("list", "tuple", "range", "collections.deque"))
    )
    yield _builtin(pattern, "isinstance", subject, kinds)
    least = ir.Constant(at, count - (star < count))
    yield ir.Compare(at, ">=" if star < count else "==", _builtin(pattern, "len", subject), least)
    for index, each in enumerate(pattern.patterns):
        if isinstance(each, cst.MatchStar):
            middle = ir.Slice(at, (ir.Constant(at, star), ir.Constant(at, star + 1 - count or None), None))
            yield from _capture(each.name, ir.Subscript(id(each), subject, middle))
        else:
            position = ir.Constant(at, index if index < star else index - count)
            yield from _tests(each.value, ir.Subscript(id(each), subject, position), body)


def _name(pattern: cst.CSTNode, builtin: str) -> ir.Name:
    """In a spelling that no variable can shadow."""
    return ir.Name(id(pattern), f"builtins.{builtin}")


def _builtin(pattern: cst.CSTNode, name: str, *arguments: ir.Expression) -> ir.Call:
    return ir.Call(id(pattern), _name(pattern, name), arguments, ())


def _capture(name: cst.Name | None, value: ir.Expression) -> Tests:
    """A tuple around the assignment, which is true whatever the value."""
    if name is not None:
        yield ir.Display(id(name), "tuple", (ir.Walrus(id(name), ir.Name(id(name), name.value), value),))
