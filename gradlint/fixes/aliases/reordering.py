"""Whether a file calls `view` on a tensor whose dimensions it has reordered, which works for some strides only."""

from __future__ import annotations

import ast

from gradlint.fixes.tree import words

_REORDERING = words("H T adjoint einsum mH mT moveaxis movedim permute rearrange swapaxes swapdims t transpose")
_IN_ORDER = words("bmm contiguous matmul mm repeat reshape shape size view")


def views_reordered(module: ast.Module) -> bool:
    for scope in (node for node in ast.walk(module) if isinstance(node, ast.Module | ast.FunctionDef)):
        reordered: set[str] = set()
        for statement in (each for each in scope.body if not isinstance(each, ast.FunctionDef | ast.ClassDef)):
            nodes = list(ast.walk(statement))
            for inner in (node for node in nodes[1:] if isinstance(node, ast.Assign)):
                reordered |= _targets(inner) if _is_reordered(inner.value, reordered) else set()
            viewed = (it.value for it in nodes if isinstance(it, ast.Attribute) and it.attr in ("view", "view_as"))
            if any(_is_reordered(each, reordered) for each in viewed):
                return True
            if isinstance(statement, ast.Assign):
                names = _targets(statement)
                reordered = reordered | names if _is_reordered(statement.value, reordered) else reordered - names
    return False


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
