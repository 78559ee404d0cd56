"""The methods that a file calls on a tensor whose dimensions it has reordered, where the strides matter."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradlint.fixes.aliases.library import SELECTING
from gradlint.fixes.tree import words

_REORDERING = words("H T adjoint einsum mH mT moveaxis movedim permute rearrange swapaxes swapdims t transpose")
_IN_ORDER = words("bmm contiguous matmul mm repeat reshape shape size view")


def methods_on_reordered(module: ast.Module) -> Iterator[str]:
    for scope in (node for node in ast.walk(module) if isinstance(node, ast.Module | ast.FunctionDef)):
        reordered: set[str] = set()
        for statement in (each for each in scope.body if not isinstance(each, ast.FunctionDef | ast.ClassDef)):
            nodes = list(ast.walk(statement))
            for inner in (node for node in nodes[1:] if isinstance(node, ast.Assign)):
                reordered |= _targets(inner) if _is_reordered(inner.value, reordered) else set()
            methods = (it for it in nodes if isinstance(it, ast.Attribute) and it.attr.startswith(("view", *SELECTING)))
            yield from (each.attr for each in methods if _is_reordered(each.value, reordered))
            if isinstance(statement, ast.Assign):
                names = _targets(statement)
                reordered = reordered | names if _is_reordered(statement.value, reordered) else reordered - names


def _targets(assignment: ast.Assign) -> set[str]:
    nodes = (node for target in assignment.targets for node in ast.walk(target))
    return {ast.unparse(node) for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)}


def _is_reordered(value: ast.expr, reordered: set[str]) -> bool:
    """Most operators hand the order of their operands' strides on to their result."""
    pending: list[ast.AST] = [value]
    for node in pending:
        called = node.func if isinstance(node, ast.Call) else node
        name = getattr(called, "attr", "") or getattr(getattr(node, "func", None), "id", "")
        is_variable = isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
        if name.removesuffix("_") in _REORDERING or (reordered and is_variable and ast.unparse(node) in reordered):
            return True
        if name not in _IN_ORDER and not isinstance(getattr(node, "op", None), ast.MatMult):
            pending += [node.value] if isinstance(node, ast.Subscript) else ast.iter_child_nodes(node)
    return False
