"""Reduce a program, statement by statement, while some property of it holds."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Callable, Iterator

BLOCKS = ("body", "orelse")


def shrink(source: str, holds: Callable[[str], bool]) -> str:
    """A program for which `holds` is still true and no single step below keeps it so."""
    tree, refused = ast.parse(source), set()
    changed = True
    while changed:
        changed, position = False, len(places(tree))
        while (position := min(position, len(places(tree))) - 1) >= 0:
            for candidate in reductions(tree, position):
                text = ast.unparse(ast.fix_missing_locations(candidate)) + "\n"
                if text not in refused and loops_end(candidate) and holds(text):
                    tree, source, changed = ast.parse(text), text, True
                    break
                refused.add(text)
    return source


def loops_end(tree: ast.AST) -> bool:
    """Does each `while counter < n` still count up at the end of every turn, and nowhere else?"""

    def skips(block: list[ast.stmt]) -> bool:
        inner = (getattr(s, name, []) for s in block if not isinstance(s, ast.For) for name in BLOCKS)
        return any(isinstance(statement, ast.Continue) for statement in block) or any(map(skips, inner))

    def ends(loop: ast.While) -> bool:
        counter = ast.unparse(loop.test).split()[0]
        stores = [n for n in ast.walk(loop) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
        counts = ast.unparse(loop.body[-1]) == f"{counter} += 1" and sum(n.id == counter for n in stores) == 1
        return counts and not skips(loop.body)

    return all(ends(node) for node in ast.walk(tree) if isinstance(node, ast.While))


def places(tree: ast.AST) -> list[tuple[list[ast.stmt], int]]:
    """Every statement, as its block and its index there, in source order."""
    found = []
    for block in (getattr(tree, name, []) for name in BLOCKS):
        for index, statement in enumerate(block):
            found += [(block, index), *places(statement)]
    return found


def reductions(tree: ast.Module, position: int) -> Iterator[ast.Module]:
    block, index = places(tree)[position]
    statement = block[index]
    for replacement in replacements(statement):
        if replacement or len(block) > 1:
            block[index : index + 1] = replacement
            candidate = copy.deepcopy(tree)
            block[index : index + len(replacement)] = [statement]
            yield candidate
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            # Drop `b = f(a)` and let `a` stand for `b`.
            for other in sorted({node.id for node in ast.walk(value) if isinstance(node, ast.Name)} - {name}):
                candidate = copy.deepcopy(tree)
                block, index = places(candidate)[position]
                if len(block) > 1 and other not in ("torch", "nn", "F"):
                    del block[index]
                    yield ast.parse(re.sub(rf"(?<![\w.]){name}\b(?!=)", other, ast.unparse(candidate)))


def replacements(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    yield []
    match statement:
        case ast.If(body=body, orelse=orelse):
            yield from (block for block in (body, orelse) if block)
            if orelse:
                yield [ast.If(statement.test, body, [])]
        case ast.For(body=body) | ast.While(body=body) | ast.With(body=body):
            yield body
        case ast.Assign(targets=targets, value=ast.BinOp(left=left, right=right)):
            yield from ([ast.Assign(targets, side)] for side in (left, right) if not isinstance(side, ast.Constant))
        case ast.Assign(value=ast.Call() as value):
            yield [ast.Expr(value)]


def fingerprint(source: str) -> str:
    """The same for programs that differ only in their variables' names and their numbers."""
    names: dict[str, str] = {}
    tree = ast.parse(source)
    tree.body = [statement for statement in tree.body if not isinstance(statement, ast.Import | ast.ImportFrom)]
    text = re.sub(r"\b[A-Za-z]+\d+\b", lambda name: names.setdefault(name[0], f"v{len(names)}"), ast.unparse(tree))
    return re.sub(r"(?<!\w)-?\d+(\.\d+)?", "0", text)
