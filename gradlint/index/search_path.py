"""Reads the folders that a file adds to `sys.path`, as far as they are spelt out from literals and `__file__`."""

from __future__ import annotations

import ast
import posixpath
from collections.abc import Iterator

from gradlint.index.sites import last_name
from gradlint.index.summary import OWN_FOLDER
from gradlint.index.uses import dotted
from gradlint.model.limits import LIMITS

_SAME_PATH = ("abspath", "realpath", "normpath", "resolve", "absolute", "str", "fspath", "as_posix")
_JOINS = ("join", "joinpath", "Path", "PurePath")
_EDITS = ("sys.path.insert", "sys.path.append", "sys.path.extend", "site.addsitedir")

Variables = dict[str, str | None]


def added_folders(tree: ast.Module, aliases: dict[str, str]) -> tuple[str, ...]:
    """`aliases` has the full names of what is imported from `sys` and `site`, which are put into the tree."""
    for node in ast.walk(tree) if any(bound != name for bound, name in aliases.items()) else ():
        if type(node) is ast.Name:
            node.id = aliases.get(node.id, node.id)
    variables: Variables = {"__file__": f"{OWN_FOLDER}/file.py"}
    functions = [each for each in _flat(tree.body) if isinstance(each, ast.FunctionDef)]
    editors = [each for each in functions if any(map(_added_by, _flat(each.body)))]
    helpers = {each.name: each for each in editors}
    found = [*_run(tree.body, variables, helpers)]
    for function in functions if editors else ():
        unbound = dict.fromkeys(each.arg for each in function.args.args)
        found += _run(function.body, variables | unbound, helpers)
    return tuple(dict.fromkeys(found))


def _flat(body: list[ast.stmt]) -> Iterator[ast.AST]:
    """The statements of a scope in their order, with those of its blocks and classes."""
    pending: list[ast.AST] = [*reversed(body)]
    while pending:
        yield (statement := pending.pop())
        for field in () if isinstance(statement, ast.FunctionDef) else ("finalbody", "orelse", "handlers", "body"):
            pending += reversed(getattr(statement, field, ()))


def _added_by(statement: ast.AST) -> list[ast.expr]:
    match statement:
        case ast.Expr(value=ast.Call(func=function, args=[*_, given])) if dotted(function) in _EDITS:
            return _items(given)
        case ast.Assign(targets=[ast.Subscript(value=target) | target], value=given) | ast.AugAssign(target, _, given):
            return _items(given) if dotted(target) == "sys.path" else []
    return []


def _items(given: ast.expr) -> list[ast.expr]:
    sides = [given.left, given.right] if isinstance(given, ast.BinOp) else [given]
    return [item for side in sides if isinstance(side, ast.List | ast.Tuple) for item in side.elts] or [given]


def _run(body: list[ast.stmt], variables: Variables, helpers: dict[str, ast.FunctionDef]) -> Iterator[str]:
    for statement in _flat(body):
        yield from filter(None, (_path(each, variables) for each in _added_by(statement)))
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                variables[name] = _path(value, variables)
            case ast.Expr(value=ast.Call(func=ast.Name(id=name), args=given)) if name in helpers:
                parameters = (each.arg for each in helpers[name].args.args)
                bound = {key: _path(value, variables) for key, value in zip(parameters, given, strict=False)}
                yield from _run(helpers[name].body, variables | bound, {})


def _path(expression: ast.expr, variables: Variables) -> str | None:
    def joined(*parts: ast.expr | str, separator: str = "/") -> str | None:
        found = [part if isinstance(part, str) else _path(part, variables) for part in parts]
        path = separator.join(filter(None, found)) or "."
        return None if None in found or len(path) > LIMITS.path else path

    match expression:
        case ast.Constant(value=str(text)):
            return text.replace("\\", posixpath.sep)
        case ast.Name(id=name):
            return variables.get(name)
        case ast.Attribute(attr="pardir"):
            return ".."
        case ast.Attribute(attr="sep"):
            return "/"
        case ast.JoinedStr(values=parts):
            return joined(*(part.value if type(part) is ast.FormattedValue else part for part in parts), separator="")
        case ast.Subscript(value=value, slice=ast.Constant(value=0)) if dotted(value) == "sys.path":
            return OWN_FOLDER
        case ast.Subscript(ast.Call(function, [value]), ast.Constant(0)) if dotted(function) == "os.path.split":
            return joined(value, "..")
        case ast.Attribute(value=value, attr="parent"):
            return joined(value, "..")
        case ast.Subscript(value=ast.Attribute(value=value, attr="parents"), slice=ast.Constant(value=int(up))):
            return joined(value, *[".."] * (up + 1)) if up in range(LIMITS.path) else None
        case ast.BinOp(left=left, op=ast.Div() | ast.Add() as operator, right=right):
            return joined(left, right, separator="/" if isinstance(operator, ast.Div) else "")
        case ast.Call(func=function, args=arguments):
            name, owner = last_name(function), getattr(function, "value", None)
            receiver = [owner] if owner and _path(owner, variables) else []
            if name == "dirname":
                return joined(*arguments, "..")
            return joined(*receiver, *arguments) if name in (*_SAME_PATH, *_JOINS, "getcwd", "cwd") else None
    return None
