"""The file's own name for torch, and the import to add if it has none."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradlint.fixes.aliases.scopes import is_bound, is_local, is_surely_bound, occurrences
from gradlint.fixes.tree import Refusal, Scope, Tree, blocks, dotted, mentions, statements
from gradlint.source.document import TextEdit

_Import = cst.Import | cst.ImportFrom


def torch_name(tree: Tree, at: cst.CSTNode, member: str) -> tuple[str, list[TextEdit]]:
    """How to spell `torch.<member>` at a node, and the edits that this needs."""
    scopes = [outer for outer in tree.ancestors(at) if isinstance(outer, cst.FunctionDef | cst.Module)]
    imports = [statement for scope in scopes for statement in _imports(scope) if _precedes(tree, statement, at)]
    meanings = dict(binding for statement in reversed(imports) for binding in _bindings(statement))

    def is_free(name: str) -> bool:
        # An import makes the name local to the whole function, wherever it stands.
        is_unbound = scopes[1:] and is_local(tree, scopes[0], name) and not is_surely_bound(tree, at, name)
        return not is_unbound and not any(_is_variable(tree, scope, name) for scope in scopes)

    for name, meaning in meanings.items():
        if meaning in ("torch", f"torch.{member}") and is_free(name):
            return f"{name}.{member}" if meaning == "torch" else name, []
    if "torch" in meanings or not is_free("torch"):
        raise Refusal("the name `torch` means something else here")
    return f"torch.{member}", [_new_import(tree, at)]


def _is_variable(tree: Tree, scope: cst.CSTNode, name: str) -> bool:
    bindings = (each for each in occurrences(tree, scope, name) if is_bound(tree, each))
    return any(tree.enclosing(each, cst.ImportAlias) is None for each in bindings)


def _bindings(statement: cst.Import | cst.ImportFrom) -> Iterator[tuple[str, str]]:
    """Each name that is bound, with the dotted path that it stands for."""
    for alias in () if isinstance(statement.names, cst.ImportStar) else statement.names:
        path = dotted(alias.name)
        if isinstance(statement, cst.ImportFrom):
            yield alias.evaluated_alias or path, f"{_source(statement)}.{path}"
        elif alias.evaluated_alias:
            yield alias.evaluated_alias, path
        else:
            yield path.partition(".")[0], path.partition(".")[0]


def _source(statement: cst.Import | cst.ImportFrom) -> str:
    if isinstance(statement, cst.Import):
        return dotted(statement.names[0].name)
    return "." * len(statement.relative) + (dotted(statement.module) if statement.module else "")


def _imports(scope: Scope) -> list[cst.Import | cst.ImportFrom]:
    """Those of the scope that run."""
    pending = statements(scope if isinstance(scope, cst.Module) else scope.body)
    for statement in pending:
        # A library guards its import of torch in many ways; these two tests leave the name unbound.
        skipped = isinstance(statement, cst.If) and (
            dotted(statement.test).endswith("TYPE_CHECKING") or mentions(statement.test, "__name__")
        )
        if not skipped and not isinstance(statement, Scope):
            pending += [inner for block in blocks(statement) for inner in statements(block)]
    return [statement for statement in pending if isinstance(statement, _Import)]


def _precedes(tree: Tree, statement: cst.CSTNode, node: cst.CSTNode) -> bool:
    return tree.bounds(statement) < tree.bounds(node)


def _new_import(tree: Tree, at: cst.CSTNode) -> TextEdit:
    """Before the first import from torch, or else after the last absolute import, or else before all code."""
    lines = [line for line in tree.module.body if _precedes(tree, line, at)] or [tree.module.body[0]]
    imports = {
        line: _source(first)
        for line in lines
        if isinstance(line, cst.SimpleStatementLine) and isinstance(first := line.body[0], _Import)
    }
    for line, source in imports.items():
        if source.partition(".")[0] == "torch":
            start = tree.line_start(tree.bounds(line)[0])
            return TextEdit(start, start, "import torch\n")
    absolute = [line for line, source in imports.items() if not source.startswith(".")]
    if absolute or tree.module.get_docstring() is not None:
        end = tree.line_end(tree.bounds(absolute[-1] if absolute else lines[0])[1])
        return TextEdit(end, end, "\n\nimport torch")
    first_line = lines[0]
    decorators = first_line.decorators if isinstance(first_line, cst.FunctionDef | cst.ClassDef) else ()
    start = tree.line_start(tree.bounds(decorators[0].decorator if decorators else first_line)[0])
    gap = "\n\n" if isinstance(first_line, cst.FunctionDef | cst.ClassDef) else "\n"
    return TextEdit(start, start, f"import torch\n{gap}")
