"""Lowers LibCST statements to the IR, by direct dispatch on the node type: a visitor costs twenty times as much."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import libcst as cst

from gradlint.source import ir
from gradlint.source.lower_expressions import OPERATORS, lower_expression, lower_inner, lower_optional, lower_signature
from gradlint.source.lower_patterns import lower_pattern

Statements = tuple[ir.Statement, ...]


def _scope(statements: Iterable[cst.CSTNode]) -> ir.Body:
    body = ir.Body()
    body.statements = lower_block(statements, body)
    return body


def lower_block(statements: Iterable[cst.CSTNode], body: ir.Body) -> Statements:
    lowered: list[ir.Statement] = []
    for statement in statements:
        for small in statement.body if isinstance(statement, cst.SimpleStatementLine) else (statement,):
            if type(small) is not cst.Pass:
                lowered += _STATEMENTS.get(type(small), _unknown)(small, body)
    return tuple(lowered)


def _unknown(node: cst.CSTNode, body: ir.Body) -> Statements:
    """A statement of a later Python: any name that stands on its own in it may have been bound."""
    inner = lower_inner(node, body)
    return _forgotten(node, [part for part in inner if type(part) is ir.Name], inner)


def _forgotten(node: cst.CSTNode, names: list[ir.Name], inner: tuple[ir.Expression, ...]) -> Statements:
    evaluated = ir.Evaluate(id(node), ir.Opaque(id(node), inner))
    return (evaluated, *(ir.Assign(id(node), (name,), ir.Opaque(id(node))) for name in names))


def _suite(owner: Any, body: ir.Body) -> Statements:
    return lower_block(owner.body.body, body) if owner else ()


def _function(node: cst.FunctionDef, body: ir.Body) -> Statements:
    heading = ir.Heading(id(node), tuple(lower_expression(item.decorator, body) for item in node.decorators))
    inner = _scope(node.body.body)
    parts = lower_signature(node.params, inner), inner
    body.definitions.append(ir.Function(node.name.value, lambda: heading, lambda: parts))
    return (body.definitions[-1],)


def _class(node: cst.ClassDef, body: ir.Body) -> Statements:
    bases = tuple(lower_expression(base.value, body) for base in node.bases)
    heading = ir.Heading(id(node), tuple(lower_expression(item.decorator, body) for item in node.decorators), bases)
    inner = _scope(node.body.body)
    body.definitions.append(ir.Class(node.name.value, lambda: heading, lambda: inner))
    return (body.definitions[-1],)


def _assignment(node: cst.CSTNode, targets: Iterable[cst.CSTNode], value: cst.CSTNode, body: ir.Body) -> Statements:
    lowered = ir.Assign(id(node), tuple(lower_expression(t, body) for t in targets), lower_expression(value, body))
    is_capped = type(lowered.value) is ir.Call and ir.dotted(lowered.value.function) == "min"
    for part in lowered.value.arguments if is_capped and type(lowered.value) is ir.Call else (lowered.value,):
        if type(part) is ir.Binary and (name := ir.dotted(part.left)):
            part.feeds_back = name == ir.dotted(lowered.targets[0])
    return (lowered,)


def _annotated(node: cst.AnnAssign, body: ir.Body) -> Statements:
    if isinstance(node.target, cst.Name):
        annotation = lower_expression(node.annotation.annotation, ir.Body())
        return (ir.Declare(id(node), node.target.value, annotation, lower_optional(node.value, body)),)
    return _assignment(node, (node.target,), node.value, body) if node.value else ()


def _augmented(node: cst.AugAssign, body: ir.Body) -> Statements:
    operator = OPERATORS[type(node.operator).__name__.removesuffix("Assign")]
    return (ir.Augmented(id(node), operator, lower_expression(node.target, body), lower_expression(node.value, body)),)


def _expression(node: cst.Expr, body: ir.Body) -> Statements:
    if isinstance(node.value, (cst.SimpleString, cst.ConcatenatedString, cst.Ellipsis)):
        return ()
    return (ir.Evaluate(id(node), lower_expression(node.value, body)),)


def _if(node: cst.If, body: ir.Body) -> Statements:
    test, then = lower_expression(node.test, body), _suite(node, body)
    otherwise = _if(node.orelse, body) if isinstance(node.orelse, cst.If) else _suite(node.orelse, body)
    last = otherwise[0] if isinstance(node.orelse, cst.If) else None
    if type(last) is ir.If and not last.otherwise and _tested_name(test):
        last.closes_types = _tested_name(last.test) == _tested_name(test)
    if type(last) is ir.If and not last.otherwise:
        last.chain_binds = _assigned(last.then) & _assigned(then)
    return (ir.If(id(node), test, then, otherwise),)


def _assigned(block: Statements) -> frozenset[str]:
    targets = (target for each in block if type(each) is ir.Assign for target in each.targets)
    return frozenset(map(ir.dotted, targets)) - {""}


def _tested_name(test: ir.Expression) -> str | None:
    is_test = type(test) is ir.Call and type(test.function) is ir.Name and test.function.name == "isinstance"
    subject = test.arguments[0] if is_test and type(test) is ir.Call and test.arguments else None
    return subject.name if type(subject) is ir.Name else None


def _for(node: cst.For, body: ir.Body) -> Statements:
    target, iterable = lower_expression(node.target, body), lower_expression(node.iter, body)
    return (ir.For(id(node), target, iterable, _suite(node, body), _suite(node.orelse, body)),)


def _with(node: cst.With, body: ir.Body) -> Statements:
    statements = _suite(node, body)
    for item in reversed(node.items):
        target = lower_expression(item.asname.name, body) if item.asname else None
        statements = (ir.With(id(node), lower_expression(item.item, body), target, statements),)
    return statements


def _try(node: cst.Try | cst.TryStar, body: ir.Body) -> Statements:
    attempt = _suite(node, body) + _suite(node.orelse, body)
    handlers = tuple(_suite(handler, body) for handler in node.handlers)
    caught = tuple(frozenset(_exceptions(handler.type)) for handler in node.handlers)
    return (ir.Try(id(node), attempt, handlers, _suite(node.finalbody, body), caught),)


def _exceptions(node: cst.CSTNode | None) -> list[str]:
    if isinstance(node, cst.Tuple):
        return [name for element in node.elements for name in _exceptions(element.value)]
    return [_dotted(node).rpartition(".")[2] or "BaseException"]


def _match(node: cst.Match, body: ir.Body) -> Statements:
    subject = ir.Name(id(node.subject), "<subject>")
    chain: Statements = ()
    for case in reversed(node.cases):
        test = lower_pattern(case.pattern, subject, body)
        if case.guard:
            test = ir.Logical(id(case), "and", test, lower_expression(case.guard, body))
        chain = (ir.If(id(case), test, _suite(case, body), chain),)
    return (ir.Assign(id(node), (subject,), lower_expression(node.subject, body)), *chain)


def _dotted(node: cst.CSTNode | None) -> str:
    if isinstance(node, cst.Attribute):
        return f"{_dotted(node.value)}.{node.attr.value}"
    return node.value if isinstance(node, cst.Name) else ""


def _import(node: cst.Import, _body: ir.Body) -> Statements:
    imports = []
    for alias in node.names:
        module, _, submodules = (_dotted(alias.name), "", "") if alias.asname else _dotted(alias.name).partition(".")
        bound = _dotted(alias.asname.name) if alias.asname else module
        imports.append(ir.Import(id(node), bound, module, 0, None, submodules))
    return tuple(imports)


def _import_from(node: cst.ImportFrom, _: ir.Body) -> Statements:
    module, level = _dotted(node.module), len(node.relative)
    if isinstance(node.names, cst.ImportStar):
        return (ir.Import(id(node), "*", module, level, "*"),)
    return tuple(
        ir.Import(
            id(node), _dotted(alias.asname.name if alias.asname else alias.name), module, level, _dotted(alias.name)
        )
        for alias in node.names
    )


def _outer(node: cst.Global | cst.Nonlocal, body: ir.Body) -> Statements:
    for item in node.names:
        body.outer_names[item.name.value] = "global" if isinstance(node, cst.Global) else "nonlocal"
    return ()


_STATEMENTS: dict[type, Callable[[Any, ir.Body], Statements]] = {
    cst.AnnAssign: _annotated,
    cst.Assert: lambda node, body: (ir.Assert(id(node), lower_expression(node.test, body)),),
    cst.Assign: lambda node, body: _assignment(node, (item.target for item in node.targets), node.value, body),
    cst.AugAssign: _augmented,
    cst.Break: lambda node, _: (ir.Break(id(node)),),
    cst.ClassDef: _class,
    cst.Continue: lambda node, _: (ir.Continue(id(node)),),
    cst.Del: lambda node, body: (ir.Delete(id(node), lower_expression(node.target, body)),),
    cst.Expr: _expression,
    cst.For: _for,
    cst.FunctionDef: _function,
    cst.Global: _outer,
    cst.If: _if,
    cst.Import: _import,
    cst.ImportFrom: _import_from,
    cst.Match: _match,
    cst.Nonlocal: _outer,
    cst.Raise: lambda node, _: (ir.Raise(id(node)),),
    cst.Return: lambda node, body: (ir.Return(id(node), lower_optional(node.value, body)),),
    cst.Try: _try,
    cst.TryStar: _try,
    cst.While: lambda node, body: (
        ir.While(id(node), lower_expression(node.test, body), _suite(node, body), _suite(node.orelse, body)),
    ),
    cst.TypeAlias: lambda node, _: _forgotten(node, [ir.Name(id(node.name), node.name.value)], ()),
    cst.With: _with,
}
if hasattr(cst, "LazyImport"):  # only in the releases of LibCST that parse Python 3.15
    _STATEMENTS |= {cst.LazyImport: _import, cst.LazyImportFrom: _import_from}
