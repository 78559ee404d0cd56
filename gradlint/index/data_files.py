"""What the project's configuration files and launch commands set."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gradlint.source import data
from gradlint.source.document import Document

if TYPE_CHECKING:
    from gradlint.index.project import Project

COMMAND_FILES = (".sh", ".bash", ".bat", ".sbatch", ".slurm", ".md")
MAX_VISITED = 20_000
MAX_FILES = 1_000
MAX_IN_FOLDER = 200
"""A folder with more files than this of the kinds that are read holds a data set."""
ANY_KEYS = frozenset({"_target_", "class", "cls", "kind", "name", "target", "type"})
"""On their own, these do not say what is being chosen."""
_PASSED = re.compile(r"""--(\w[\w-]*)[= ] *["']?([\w./+][\w./+-]*)""")
_COMMENT = re.compile(r"(?<!\S)#.*")

Keys = tuple[str, ...]


@dataclass(frozen=True)
class Setting:
    """A value that the project gives to a key or an option."""

    key: str
    value: Any
    document: Document

    @property
    def line(self) -> int:
        return data.line_of(self.document.text, self.key, self.value)


class Located(str):
    """A string that knows where it is set."""

    setting: Setting


def tree_of(document: Document, kind: str) -> Any:
    """A file's data, for the caller to keep."""

    def located(tree: object, key: object) -> object:
        if isinstance(tree, dict):
            return {name: located(value, name) for name, value in tree.items()}
        if isinstance(tree, list):
            return [located(value, key) for value in tree]
        if isinstance(tree, str):
            text = Located(tree)
            text.setting = Setting(str(key), tree, document)
            return text
        return tree

    return located(data.parse(document.text, kind), "")


def listed(root: str, is_tree: bool) -> list[str]:
    """The data files and scripts below a folder, nearest first, less hidden folders and environments."""
    found: list[str] = []
    pending, visited = [root], 0
    for folder in pending:
        _, folders, names = next(os.walk(folder), (folder, [], []))
        visited += 1 + len(folders) + len(names)
        own = sorted(name for name in names if data.format_of(name) or name.endswith(COMMAND_FILES))
        if folder != root and ("pyvenv.cfg" in names or "conda-meta" in folders or len(own) > MAX_IN_FOLDER):
            continue
        paths = (os.path.join(folder, name) for name in own if name[0] != "." and name != "pyproject.toml")
        found += filter(_is_small, paths)
        if not is_tree or visited > MAX_VISITED or len(found) > MAX_FILES:
            break
        below = (os.path.join(folder, name) for name in sorted(folders) if name[0] != "." and name != "node_modules")
        pending += [path for path in below if not os.path.islink(path)]
    return found[:MAX_FILES]


def _is_small(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) <= data.MAX_CHARACTERS


def found_at(project: Project, name: str, near: list[str]) -> Document | None:
    """The project's file that a program means by a path, if it is started in the root or in one of these folders."""
    root = os.path.join(project.layout.root, "")
    for folder in (root, *near):
        path = os.path.normpath(os.path.join(folder, name.replace("\\", "/")))
        if path.startswith(root) and "\0" not in path and project.exists(path):
            return project.document(path)
    return None


def settings_at(project: Project, keys: Keys) -> Iterator[Setting]:
    """The strings that the project gives to what a program reads through these keys, from a start that is not known."""
    yield from project.configured(keys)
    yield from _in_code(project, keys) if len(keys) > 1 else ()


def configured(documents: tuple[Document, ...], passed: list[Setting], keys: Keys) -> list[Setting]:
    """What data files and command lines set. Of those with one value, the first stands for all."""
    found: dict[str, Setting] = {}
    for setting in (*_in_data(documents, keys), *passed):
        found.setdefault(setting.value, setting)
    return list(found.values())


def _in_data(documents: tuple[Document, ...], keys: Keys) -> Iterator[Setting]:
    for document in documents:
        if keys[-1] in document.text and (kind := data.format_of(document.path)):
            for path, value in _strings(data.parse(document.text, kind), ()):
                shared = min(len(path), len(keys))
                is_telling = shared > 1 or len(path) == len(keys) or keys[-1].lower() not in ANY_KEYS
                if shared and path[-shared:] == keys[-shared:] and is_telling:
                    yield Setting(keys[-1], value, document)


def _in_code(project: Project, keys: Keys) -> Iterator[Setting]:
    """The defaults of a tree of settings, as yacs and EasyDict hold them."""
    for file in sorted(project.files_with(keys[-1]) & project.files_with(keys[-2])):
        summary, document = project.summary(file), project.document(file)
        for path, value in summary.settings if summary else ():
            if document and path[-2:] == keys[-2:]:
                yield Setting(keys[-1], value, document)


def _strings(tree: object, path: Keys) -> Iterator[tuple[Keys, str]]:
    if isinstance(tree, dict):
        for key, value in tree.items():
            yield from _strings(value, (*path, str(key)))
    elif isinstance(tree, str):
        yield path, tree


def option_name(spelling: str) -> str:
    return spelling.lstrip("-").replace("-", "_")


def mentions(document: Document, text: str) -> bool:
    """Outside the comments of a configuration file or a shell script."""
    if text not in document.text or document.path.endswith((".md", ".json")):
        return text in document.text
    return text in _COMMENT.sub("", document.text)


def passed(documents: tuple[Document, ...]) -> dict[str, list[Setting]]:
    """For each command-line option, the values that these files pass to it."""
    found: dict[str, list[Setting]] = {}
    for document in documents:
        for option, value in _PASSED.findall(document.text) if document.path.endswith(COMMAND_FILES) else ():
            found.setdefault(option_name(option), []).append(Setting(f"--{option}", value, document))
    return found
