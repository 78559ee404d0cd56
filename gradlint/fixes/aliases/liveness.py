"""Whether the value that a variable holds after a statement can still be read, on any path of the function."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto

import libcst as cst

from gradlint.fixes.aliases.library import METADATA
from gradlint.fixes.aliases.scopes import is_captured
from gradlint.fixes.tree import (
    Tree,
    assigned,
    blocks,
    bound_names,
    callee,
    dotted,
    header,
    mentions,
    positional,
    statements,
    walk,
    words,
)

_METADATA_FUNCTIONS = {"len", *(f"torch.{fill}_like" for fill in words("zeros ones empty full rand randn"))}
_NEVER_SWALLOWING = words("autocast enable_grad inference_mode no_grad open record_function set_grad_enabled")
_EXPOSING = words("eval exec locals vars")


class _Fate(Enum):
    """What can become of the value. It has no fate on a path that rebinds the variable or leaves the function."""

    READ = auto()
    NEXT = auto()
    BREAK = auto()
    CONTINUE = auto()


def reads(tree: Tree, node: cst.CSTNode, name: str) -> list[cst.Name]:
    """The mentions of a variable under `node` that look at its elements or pass it on."""
    rebound = {bound for each in walk(node) for target in assigned(each) for bound in bound_names(target)}
    return [each for each in mentions(node, name) if each not in rebound and not _is_metadata(tree, each)]


def _is_metadata(tree: Tree, name: cst.Name) -> bool:
    parent = tree.parent(name)
    if isinstance(parent, cst.Arg) and isinstance(call := tree.parent(parent), cst.Call):
        return dotted(call.func) in _METADATA_FUNCTIONS and positional(call)[:1] == [parent]
    if isinstance(parent, cst.Attribute):
        return parent.attr.value in METADATA
    return isinstance(parent, cst.Del)


def is_seen_later(tree: Tree, statement: cst.CSTNode, name: str, apart_from: cst.CSTNode | None) -> bool:
    """Whether the variable is read in the statement, other than under `apart_from`, or after it."""
    earlier = reads(tree, apart_from, name) if apart_from else []
    is_repeated = isinstance(statement, cst.While) and bool(earlier)
    return is_repeated or len(reads(tree, statement, name)) > len(earlier) or is_read_after(tree, statement, name)


def exposes(call: cst.Call, variable: str) -> bool:
    """Whether a call may read a variable of its scope that it is not given."""
    given = call.args[0].value if call.args else None
    if dotted(call.func) not in _EXPOSING or (given and callee(call) == "vars"):
        return False
    return not isinstance(given, cst.SimpleString) or variable in given.raw_value


def is_read_after(tree: Tree, statement: cst.CSTNode, name: str) -> bool:
    scope = tree.scope(statement)
    exposing = (call for word in _EXPOSING for call in tree.calls.get(word, ()) if exposes(call, name))
    if is_captured(tree, scope, name) or any(tree.scope(call) is scope for call in exposing):
        return True
    compound = isinstance(statement, cst.BaseCompoundStatement)
    if compound and any(reads(tree, block, name) for block in blocks(statement)):
        return True
    fates = set() if isinstance(statement, cst.Return | cst.Raise) or _rebinds(statement, name) else {_Fate.NEXT}
    node = statement
    while node is not scope and _Fate.READ not in fates:
        block = next(outer for outer in tree.ancestors(node) if isinstance(outer, cst.BaseSuite | cst.Module))
        siblings = statements(block)
        fates = _then(fates, _scan(tree, siblings[siblings.index(node) + 1 :], name))
        node = block if isinstance(block, cst.Module) else _owner(tree, block)
        if isinstance(node, cst.For | cst.While) and block is node.body:
            leaving = {_Fate.NEXT} if _Fate.BREAK in fates else set()
            again = _scan_loop(tree, node, name) if fates & {_Fate.NEXT, _Fate.CONTINUE} else set()
            fates = (fates & {_Fate.READ}) | leaving | again
        elif isinstance(node, cst.With) and may_be_cut_short(node):
            fates |= {_Fate.NEXT}
        elif isinstance(node, cst.Try | cst.TryStar):
            later = blocks(node)[blocks(node).index(block) + 1 :]  # type: ignore[arg-type]
            if any(reads(tree, each, name) for each in later):
                return True
            fates |= {_Fate.NEXT} if later else set()
    return _Fate.READ in fates


def _owner(tree: Tree, block: cst.CSTNode) -> cst.CSTNode:
    """The statement that a block belongs to: for that of an `elif`, the first `if`."""
    owner = tree.statement(block)
    while isinstance(owner, cst.If) and isinstance(tree.parent(owner), cst.If):
        owner = tree.parent(owner)
    return owner


def _rebinds(statement: cst.CSTNode, name: str) -> bool:
    if isinstance(statement, cst.Del):
        return dotted(statement.target) == name
    return any(each.value == name for target in assigned(statement) for each in bound_names(target))


def _then(first: set[_Fate], second: set[_Fate]) -> set[_Fate]:
    return (first - {_Fate.NEXT}) | second if _Fate.NEXT in first else first


def _scan(tree: Tree, block: Iterable[cst.CSTNode], name: str) -> set[_Fate]:
    fates = {_Fate.NEXT}
    for statement in block:
        fates = _then(fates, _scan_statement(tree, statement, name))
        if _Fate.NEXT not in fates or _Fate.READ in fates:
            break
    return fates


def _scan_statement(tree: Tree, statement: cst.CSTNode, name: str) -> set[_Fate]:
    if isinstance(statement, cst.FunctionDef):
        return {_Fate.READ if any(reads(tree, part, name) for part in header(statement)) else _Fate.NEXT}
    if isinstance(statement, cst.For):
        return {_Fate.READ} if reads(tree, statement.iter, name) else _scan_loop(tree, statement, name)
    if isinstance(statement, cst.While):
        return _scan_loop(tree, statement, name)
    if isinstance(statement, cst.BaseCompoundStatement):
        if any(reads(tree, part, name) for part in header(statement)):
            return {_Fate.READ}
        fates = {fate for block in blocks(statement) for fate in _scan(tree, statements(block), name)}
        return fates if _runs_one_block(statement) else fates | {_Fate.NEXT}
    if reads(tree, statement, name):
        return {_Fate.READ}
    if isinstance(statement, cst.Return | cst.Raise) or _rebinds(statement, name):
        return set()
    if isinstance(statement, cst.Break | cst.Continue):
        return {_Fate.BREAK if isinstance(statement, cst.Break) else _Fate.CONTINUE}
    return {_Fate.NEXT}


def _runs_one_block(statement: cst.CSTNode | None) -> bool:
    if isinstance(statement, cst.If):
        return _runs_one_block(statement.orelse)
    return isinstance(statement, cst.Else) or (isinstance(statement, cst.With) and not may_be_cut_short(statement))


def may_be_cut_short(statement: cst.With) -> bool:
    """A context manager may swallow an exception."""
    return not all(isinstance(it.item, cst.Call) and callee(it.item) in _NEVER_SWALLOWING for it in statement.items)


def _scan_loop(tree: Tree, loop: cst.For | cst.While, name: str) -> set[_Fate]:
    """From the top of a pass that may not happen."""
    if isinstance(loop, cst.While) and reads(tree, loop.test, name):
        return {_Fate.READ}
    rebound = isinstance(loop, cst.For) and any(each.value == name for each in bound_names(loop.target))
    body = set() if rebound else _scan(tree, statements(loop.body), name)
    ending = _scan(tree, statements(loop.orelse.body), name) if loop.orelse else {_Fate.NEXT}
    return ending | (body & {_Fate.READ}) | ({_Fate.NEXT} if _Fate.BREAK in body else set())
