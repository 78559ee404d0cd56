"""Whether the project ever switches a setting on."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gradlint.index.data_files import mentions
from gradlint.index.project import Project
from gradlint.source import data
from gradlint.source.document import Document
from gradlint.source.parse import python_tree

_WITH_VALUE = ("setattr", "getattr", "get", "pop", "setdefault")
"""They take a setting's name, and then its value or its default."""


class _Store(NamedTuple):
    holder: str
    """The attribute or key that holds the setting's object, if that is spelt out."""
    may_be_on: bool


def is_never_set(project: Project, path: str) -> bool:
    """`path` is a key, or `holder.key`. True if the project turns it off somewhere, and offers it nowhere."""
    holder, _, name = path.rpartition(".")
    stores = [*_in_code(project, name)]
    exact = [each for each in stores if holder and each.holder == holder]
    found = [each.may_be_on for each in exact or stores] + list(_in_data(project, name))
    return bool(found) and not any(found) and not _is_option(project, name)


def is_ever_set(project: Project, name: str) -> bool:
    """Whether the project's code gives a keyword or a key a value that may be true."""
    return any(each.may_be_on for each in _in_code(project, name))


def is_never_given(project: Project, cls: str, option: str) -> bool:
    """Whether the project's configurations name a class, as `type="Neck"` does, and none of them gives it an option."""
    found = [option in keys for keys in _tables_in_code(project, cls)]
    for document in project.data_documents():
        if cls in document.text and (kind := data.format_of(document.path)):
            found += [bool([*_values(each, option)]) for each in _tables(data.parse(document.text, kind), cls)]
    return bool(found) and not any(found)


def is_never_chosen(project: Project, text: str) -> bool:
    """Whether the project only ever tests for a string: no call, default, table or data file holds it."""
    words = re.findall(r"\w+", text)
    if not words or any(mentions(document, text) for document in project.data_documents()):
        return False
    for document in project.documents_with(words[0]):
        nodes = list(_nodes(project, [document]))
        tests = (each for each in nodes if isinstance(each, (ast.Compare, ast.MatchValue)))
        tested = {inner for test in tests for inner in ast.walk(test)}
        if not nodes or any(_text(each) == text and each not in tested for each in nodes):
            return False
    return True


def _nodes(project: Project, documents: Iterable[Document]) -> Iterator[ast.AST]:
    for document in documents:
        tree = python_tree(document) if project.summary(document.path) else None
        yield from ast.walk(tree) if tree else ()


def _tables_in_code(project: Project, cls: str) -> Iterator[list[str | None]]:
    """The keys of each dict that names a class."""
    for node in _nodes(project, project.documents_with(cls)):
        given = node.keywords if isinstance(node, ast.Call) and _key(node.func) == "dict" else []
        if isinstance(node, ast.Dict) and cls in map(_text, node.values):
            yield [*map(_text, node.keys)]
        elif cls in (_text(each.value) for each in given):
            yield [each.arg for each in given]


def _tables(tree: object, cls: str) -> Iterator[object]:
    parts = list(tree.values()) if isinstance(tree, dict) else tree if isinstance(tree, list) else []
    if isinstance(tree, dict) and any(isinstance(each, str) and each.rpartition(".")[2] == cls for each in parts):
        yield tree
    yield from (table for each in parts for table in _tables(each, cls))


def _is_option(project: Project, name: str) -> bool:
    for word, option in {name: f"--{name}", name.partition("_")[0]: f"--{name.replace('_', '-')}"}.items():
        spelling = (each for each in project.documents_with(word) if option in each.text)
        if any(option in _text(node) for node in _nodes(project, spelling)):
            return True
    return False


def _in_code(project: Project, name: str) -> Iterator[_Store]:
    for node in _nodes(project, project.documents_with(name)):
        if isinstance(node, (ast.Assign, ast.AnnAssign)):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if any(_key(each) == name for each in getattr(target, "elts", [target])):
                    is_field = isinstance(node, ast.AnnAssign) and isinstance(target, ast.Name)  # a signature offers it
                    yield _Store(_key(getattr(target, "value", None)), is_field or _may_be_true(node.value))
        elif isinstance(node, ast.Dict):
            values = (value for key, value in zip(node.keys, node.values, strict=True) if _text(key) == name)
            yield from (_Store("", _may_be_true(value)) for value in values)
        elif isinstance(node, (ast.keyword, ast.arg)) and node.arg == name:
            yield _Store("", _may_be_true(getattr(node, "value", None)))
        elif isinstance(node, ast.Call) and _key(node.func) in _WITH_VALUE and name in map(_text, node.args[:-1]):
            yield _Store("", _may_be_true(node.args[-1]))


def _text(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _key(node: ast.AST | None) -> str:
    """`b` for `b`, `a.b` and `a["b"]`."""
    return _text(node.slice) if isinstance(node, ast.Subscript) else getattr(node, "attr", getattr(node, "id", ""))


def _may_be_true(value: ast.AST | None) -> bool:
    return not isinstance(value, ast.Constant) or bool(value.value)


def _in_data(project: Project, name: str) -> Iterator[bool]:
    """A launch script or an instruction that names a setting is taken to switch it on."""
    for document in project.data_documents():
        if mentions(document, name):
            kind = data.format_of(document.path)
            tree = data.parse(document.text, kind) if kind else data.UNREAD
            yield from [True] if tree is data.UNREAD else map(bool, _values(tree, name))


def _values(tree: object, name: str) -> Iterator[object]:
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree if isinstance(tree, list) else ()):
        yield from [value] if str(key).rpartition(".")[2] == name else _values(value, name)
