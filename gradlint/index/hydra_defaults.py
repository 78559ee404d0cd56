"""Composes a Hydra configuration from its defaults lists, as plain data."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gradlint.index import data_files
from gradlint.index.project import Project
from gradlint.source import data

MAX_FILES = 64
"""In one configuration; and the most variants of it."""
MAX_REFERENCES = 500
_PACKAGE = re.compile(r"^# *@package +(\S+)", re.MULTILINE)
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")

Tree = dict[Any, Any]


def variants(project: Project, folder: str, name: str) -> list[Tree]:
    """The default configuration, and those in which the command line picks another option of one group."""
    usual, groups = _composed(project, folder, name, {})
    others = [
        {group: option}
        for group, chosen in groups.items()
        for path in (document.path for document in project.data_documents())
        if os.path.dirname(path) == os.path.normpath(os.path.join(folder, group)) and path.endswith(".yaml")
        if (option := os.path.basename(path).removesuffix(".yaml")) != chosen
    ]
    added = dict.fromkeys(_added_keys(project, folder, groups) - usual.keys(), data.UNREAD) if usual else {}
    picked = (_composed(project, folder, name, picks)[0] for picks in others[:MAX_FILES])
    return [usual, *picked, *([usual | dict(sorted(added.items(), key=str))] if added else [])]


def _added_keys(project: Project, folder: str, listed: dict[str, object]) -> set[Any]:
    """What `+group=option` can put at the top of a configuration, for the groups that no defaults list names."""
    composer, found = _Composer(project, folder, {}), set[Any]()
    for document in project.data_documents():
        name = os.path.relpath(document.path, folder).replace(os.sep, "/")
        group = posixpath.dirname(name)
        if group and group not in listed and name.endswith(".yaml") and not name.startswith("../"):
            found.update(composer.file(name, group.replace("/", ".")))
    return found


def _composed(project: Project, folder: str, name: str, picks: dict[str, str]) -> tuple[Tree, dict[str, object]]:
    # An `override` entry comes after the group that it changes.
    first = _Composer(project, folder, picks)
    tree = first.file(name, "")
    if first.overrides:
        tree = _Composer(project, folder, first.overrides | picks).file(name, "")
    return _resolved(tree, tree, iter(range(MAX_REFERENCES))), first.groups


@dataclass
class _Composer:
    project: Project
    folder: str
    picks: dict[str, Any]
    groups: dict[str, object] = field(default_factory=dict)
    overrides: dict[str, Any] = field(default_factory=dict)
    files_left: int = MAX_FILES

    def file(self, name: str, package: str) -> Any:
        path = os.path.join(self.folder, name.removesuffix(".yaml") + ".yaml")
        self.files_left -= 1
        document = data_files.found_at(self.project, path, []) if self.files_left >= 0 else None
        tree = (data_files.tree_of(document, "yaml") or {}) if document else None
        if document is None or not isinstance(tree, dict):
            return _nested(package, data.UNREAD) if package else {}
        if (header := _PACKAGE.search(document.text)) and "_group_" not in header[1]:
            package = header[1].replace("_global_", "").strip(".")
        listed = tree.pop("defaults", None)
        listed = listed if isinstance(listed, list) else []
        result: Tree = {}
        for entry in listed if "_self_" in listed else [*listed, "_self_"]:
            part = _nested(package, tree) if entry == "_self_" else self._entry(entry, posixpath.dirname(name), package)
            result = _merged(result, part)
        return result

    def _entry(self, entry: object, own_group: str, outer: str) -> Tree:
        option: object
        if isinstance(entry, dict) and len(entry) == 1:
            key, option = next((str(key).removeprefix("optional "), value) for key, value in entry.items())
        else:
            path, at, moved = str(entry).partition("@")
            key, option = posixpath.dirname(path) + at + moved, posixpath.basename(path)
        name, at, moved = key.removeprefix("override ").partition("@")
        group = posixpath.join(own_group, name).strip("/")
        if key.startswith("override "):
            self.overrides[group] = option
            return {}
        inner = moved.replace("_here_", "") if at else name.strip("/").replace("/", ".")
        package = (inner.partition("_global_")[2] if "_global_" in inner else f"{outer}.{inner}").strip(".")
        if isinstance(entry, dict):
            option = self.groups[group] = self.picks.get(group, option)
        result: Tree = {}
        for each in option if isinstance(option, list) else [] if option is None else [option]:
            result = _merged(result, self.file(posixpath.join(group, str(each)), package))
        return result


def _nested(package: str, tree: Any) -> Any:
    for key in reversed(package.split(".")[:MAX_FILES]) if package else ():
        tree = {key: tree}
    return tree


def _merged(old: Any, new: Any) -> Any:
    if not isinstance(old, dict) or not isinstance(new, dict):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}


def _resolved(tree: Any, root: Tree, allowance: Iterator[int]) -> Any:
    """With each `${a.b}` replaced by the string, number or flag that it refers to."""
    if isinstance(tree, dict):
        return {key: _resolved(value, root, allowance) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_resolved(value, root, allowance) for value in tree]
    while isinstance(tree, str) and (reference := _REFERENCE.fullmatch(tree)):
        tree = root if next(allowance, None) is not None else None
        for key in reference[1].split("."):
            tree = tree.get(key, data.UNREAD) if isinstance(tree, dict) else data.UNREAD
        tree = data.UNREAD if isinstance(tree, (dict, list)) else tree
    return tree
