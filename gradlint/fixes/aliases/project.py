"""The files that have a say in a fix, as syntax trees that are parsed when a question first leads to them."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache

import libcst as cst

from gradlint.fixes.aliases.reflection import CHILDREN, DESCENDANTS, SETTERS, TABLES
from gradlint.fixes.tree import Tree, Unproven
from gradlint.source.document import Document, SourceError

ANY_NAME = "*"
"""Stands for the name in `setattr(other, name, value)` and `getattr(module, name)`."""
ADDING_METHODS = frozenset({"append", "appendleft", "extend", "insert", "add_module", "update", "setdefault"})

MOST_CHARACTERS = 1_000_000
"""Of the other files that the proofs for one file may parse. What needs more is not proven."""

_LISTINGS = (*CHILDREN, *DESCENDANTS)
_OPERATOR = re.compile("__[ir]?(add|sub|(mat)?mul|(true|floor)div|mod|pow|[lr]shift|and|x?or|neg|pos|invert)__")
_tree = lru_cache(maxsize=64)(Tree)


@dataclass(frozen=True)
class _Outline:
    names: frozenset[str]
    """Variables, imports, keywords, and the attributes of anything but `self`."""
    stored: frozenset[str]
    """The attributes of anything but `self` that are assigned or added to."""
    functions: frozenset[str]
    fields: frozenset[str]
    """The attributes that are assigned on `self` or declared in a class."""
    edits_listed_layers: bool
    """A loop over a model's layers assigns or deletes an item of one."""


class Project:
    def __init__(self, paths: Iterable[str], read: Callable[[str], Document]) -> None:
        self.read = read
        self._paths = sorted(paths)
        self._characters = 0
        # Each question is asked many times, and goes through every file.
        self.mentions, self.trees_naming = cache(self._mentions), cache(self._trees_naming)
        self.trees_storing, self.modules = cache(self._trees_storing), cache(self._modules)
        self.has_folder = cache(self._has_folder)
        self.has_function, self.has_member = cache(self._has_function), cache(self._has_member)
        self.has_operators = cache(self._has_operators)
        self.edits_listed_layers = cache(self._edits_listed_layers)
        self._trees: dict[str, Tree] = {}
        self._owners: dict[cst.CSTNode, Tree] = {}

    def tree(self, path: str) -> Tree:
        """Raises SourceError."""
        if path not in self._trees:
            tree = self._trees[path] = _tree(self.read(path))
            self._owners.update(dict.fromkeys(tree.nodes, tree))
        return self._trees[path]

    def tree_of(self, node: cst.CSTNode) -> Tree:
        return self._owners[node]

    def parent(self, node: cst.CSTNode) -> cst.CSTNode:
        return self._owners[node].parent(node)

    def _mentions(self, name: str) -> bool:
        return bool(self._select(name, lambda outline: name in outline.names))

    def _has_function(self, name: str) -> bool:
        return bool(self._select(name, lambda outline: name in outline.functions))

    def _has_member(self, name: str) -> bool:
        return bool(self._select(name, lambda outline: name in outline.fields or name in outline.functions))

    def _has_operators(self) -> bool:
        return bool(self._select("def __", lambda outline: any(map(_OPERATOR.fullmatch, outline.functions))))

    def _edits_listed_layers(self) -> bool:
        return any(self._select(word, lambda outline: outline.edits_listed_layers) for word in _LISTINGS)

    def _trees_naming(self, name: str) -> list[Tree]:
        return self._parsed(self._select(name, lambda outline: name in outline.names))

    def trees_spelling(self, word: str) -> list[Tree]:
        return self._parsed(self._select(word, lambda _: True))

    def _trees_storing(self, attribute: str) -> list[Tree]:
        """Those that assign or add to this attribute of an object other than `self`."""
        return self._parsed(self._select(attribute, lambda outline: attribute in outline.stored))

    def _modules(self, stem: str) -> list[Tree]:
        """The files that an import may mean. `stem` is a path without its suffix; a relative one may start anywhere."""
        endings = tuple(os.path.join(os.sep, stem) + suffix for suffix in (".py", f"{os.sep}__init__.py"))
        return self._parsed(path for path in self._paths if path.endswith(endings))

    def _has_folder(self, stem: str) -> bool:
        return any(os.path.join(os.sep, stem, "") in path for path in self._paths)

    def _select(self, word: str, wanted: Callable[[_Outline], bool]) -> list[str]:
        found = []
        for path in self._paths:
            with suppress(SourceError):
                document = self.read(path)
                is_spelled = word == ANY_NAME or word in document.text
                if is_spelled and ((outline := _outline(document)) is None or wanted(outline)):
                    found.append(path)
        return found

    def _parsed(self, paths: Iterable[str]) -> list[Tree]:
        """A file that is not valid Python calls nothing."""
        trees = []
        for path in paths:
            with suppress(SourceError):
                if path not in self._trees and self._characters > MOST_CHARACTERS:
                    raise Unproven("too much of the project has a say")
                self._characters += 0 if path in self._trees else len(self.read(path).text)
                trees.append(self.tree(path))
        return trees


@lru_cache(maxsize=4096)
def _outline(document: Document) -> _Outline | None:
    """None if this Python cannot parse the file."""
    try:
        module = ast.parse(document.text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    names, stored, imported, searched = set(), set(), {"globals"}, set()
    functions, fields = set(), set()
    _rename_free_selves(module)
    for node in ast.walk(module):
        changed: ast.AST | None = None
        if access := _access(node):
            owner, key, is_store = access
            if is_store and not _is_self(owner):
                stored.add(ANY_NAME)
            elif isinstance(key, ast.Constant):
                names.add(str(key.value).rpartition(".")[2])
            else:
                searched.add(ast.unparse(owner).partition(".")[0].removesuffix("()"))
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.alias | ast.ImportFrom | ast.keyword):
            text = getattr(node, "name", None) or getattr(node, "module", None) or getattr(node, "arg", None)
            names.update((text or "").split("."))
            imported.update([(node.asname or node.name).partition(".")[0]] if isinstance(node, ast.alias) else [])
        elif isinstance(node, ast.AnnAssign):
            fields.add(getattr(node.target, "id", ""))
        elif isinstance(node, ast.FunctionDef):
            functions.add(node.name)
        elif isinstance(node, ast.Attribute):
            fields.update([node.attr] if _is_self(node.value) and isinstance(node.ctx, ast.Store) else [])
            names.update([] if _is_self(node.value) else [node.attr])
            changed = node if isinstance(node.ctx, ast.Store) else node.value if node.attr in ADDING_METHODS else None
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            changed = node.value
        if isinstance(changed, ast.Attribute) and not _is_self(changed.value):
            stored.add(changed.attr)
    names |= {ANY_NAME} if imported & searched else set()
    is_editing = any(_edits_its_layer(node) for node in ast.walk(module) if isinstance(node, ast.For))
    return _Outline(frozenset(names), frozenset(stored), frozenset(functions), frozenset(fields), is_editing)


def _rename_free_selves(module: ast.Module) -> None:
    """Outside a class, `self` is a variable like any other."""
    pending: list[ast.AST] = [module]
    for node in pending:
        pending += [] if isinstance(node, ast.ClassDef) else ast.iter_child_nodes(node)
        if isinstance(node, ast.Name) and _is_self(node):
            node.id = ""


def _edits_its_layer(loop: ast.For) -> bool:
    if {getattr(node, "attr", "") for node in ast.walk(loop.iter)}.isdisjoint(_LISTINGS):
        return False
    own = {node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)}
    items = (node for node in ast.walk(loop) if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load))
    return any(getattr(node.value, "id", "") in own for node in items)


def _access(node: ast.AST) -> tuple[ast.expr, ast.expr, bool] | None:
    """The owner and the key of what `reflection.accesses` finds, and whether it is a store."""
    if isinstance(node, ast.Subscript):
        table, is_store = node.value, isinstance(node.ctx, ast.Store)
        return (owner, node.slice, is_store) if (owner := _owner_of_table(table)) else None
    if isinstance(node, ast.Attribute) and node.attr == "update":
        return (owner, node, True) if (owner := _owner_of_table(node.value)) else None
    if not isinstance(node, ast.Call) or not node.args:
        return None
    if isinstance(node.func, ast.Attribute) and node.func.attr in ("__setattr__", "object"):
        return node.args[0] if node.args[2:] else node.func.value, node, True
    if isinstance(node.func, ast.Attribute) and node.func.attr in (*SETTERS, "get_submodule"):
        return node.func.value, node.args[0], node.func.attr in SETTERS
    name = getattr(node.func, "id", "")
    if name == "eval":
        return ast.Name("globals"), node.args[0], False
    return (node.args[0], node.args[1], name == "setattr") if name in ("getattr", "setattr") and node.args[1:] else None


def _owner_of_table(table: ast.expr) -> ast.expr | None:
    if isinstance(table, ast.Call) and getattr(table.func, "id", "") in ("globals", "vars"):
        return table.args[0] if table.args else table
    return table.value if isinstance(table, ast.Attribute) and table.attr in TABLES else None


def _is_self(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"
