"""The files whose code can run in one program with a given file. No other file has a say in its fixes."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from gradlint.fixes.aliases.reflection import HOOK_METHODS
from gradlint.index.layout import is_inside
from gradlint.index.project import Project
from gradlint.model.limits import LIMITS
from gradlint.source.bounds import Imported
from gradlint.source.magics import STAND_IN

_DYNAMIC_IMPORTS = ("import_module", "__import__", "spec_from_file_location")
_RUN_A_FILE = ("exec", "run_path", "spec_from_file_location", "SourceFileLoader")


def neighbours(project: Project, path: str) -> list[str]:
    """Those that import the file, directly or not, and all that they import from the project.

    The search ends once they are more than a proof may read.
    """
    importing = _closure([path, *sorted(_dynamic_importers(project, path))], partial(_importers, project))
    found = _closure(importing, partial(_imported, project))
    if len(found) > LIMITS.neighbours:
        return found
    # These may well be about other code, so only their direct imports come with them.
    others = _unpicklers(project).union(*(_users(project, each) for each in importing))
    others |= {file for each in others for file in _imported(project, each)}
    return sorted({*found, *others, *project.files_with("autocast")})  # a script may load a model that it never imports


def _closure(start: list[str], following: Callable[[str], Iterable[str]]) -> list[str]:
    found, seen = list(dict.fromkeys(start)), set(start)
    for each in found:
        if len(found) > LIMITS.neighbours:
            break
        new = [file for file in following(each) if file not in seen]
        found += new
        seen.update(new)
    return found


def _imported(project: Project, path: str) -> list[str]:
    summary = project.summary(path)
    files = (file for entry in (summary.imports if summary else ()) for file in _files(project, path, entry))
    return [file for file in dict.fromkeys(files) if not project.is_installed(file)]


def _dynamic_importers(project: Project, path: str) -> set[str]:
    """A computed import may mean any file below the importer, or in its top folder. Hydra's may mean any at all."""

    def top(file: str) -> str:
        return os.path.relpath(file, project.layout.root).partition(os.sep)[0]

    computing = {file for word in _DYNAMIC_IMPORTS for file in project.files_with(word)}
    near = {file for file in computing if is_inside(path, os.path.dirname(file)) or top(file) == top(path)}
    return near | {file for file in project.files_with("instantiate") if _imports(project, file, "hydra")}


def _unpicklers(project: Project) -> set[str]:
    """Those that may load a whole model, and need not import its class for that."""
    hooking = {file for word in HOOK_METHODS for file in project.files_with(word)}
    whole = {file for file in project.files_with("weights_only") if _spells(project, file, r"weights_only\s*=\s*False")}
    return whole | {file for file in hooking & project.files_with("load") if _loads(project, file)}


def _loads(project: Project, path: str) -> bool:
    summary = project.summary(path)
    return summary is None or "load" in summary.using or any("load" in each.attributes for each in summary.scopes)


def _users(project: Project, path: str) -> set[str]:
    """Those that get at the file with no import: by its path in a string or a magic, or by a fixture."""
    folder, name = os.path.split(os.path.splitext(path)[0])
    if name == "conftest":
        return {file for file in project.files_with("def") if is_inside(file, folder)}
    package, module = re.escape(os.path.basename(folder)), re.escape(name)
    naming = [file for file in project.files_with(name) if _spells(project, file, rf"{package}\.{module}")]
    dotted = rf"""["'][\w.]*\b{package}\.{module}\b"""  # which is slow, as it starts with no literal
    running = project.files_with(name) & {file for word in _RUN_A_FILE for file in project.files_with(word)}
    by_path = {file for file in running if _spells(project, file, rf"\b{module}\.py\b")}
    by_magic = {file for file in project.files_with(STAND_IN) if _runs_by_magic(project, file, module)}
    return by_path | by_magic | {file for file in naming if _spells(project, file, dotted)}


def _runs_by_magic(project: Project, path: str, module: str) -> bool:
    document = project.document(path)
    return document is not None and re.search(rf"%run .*\b{module}\b", document.hidden_code) is not None


def _spells(project: Project, path: str, pattern: str) -> bool:
    document = project.document(path)
    return document is not None and re.search(pattern, document.text) is not None


def _imports(project: Project, path: str, package: str) -> bool:
    summary = project.summary(path)
    return summary is not None and any(each.module.partition(".")[0] == package for each in summary.imports)


def _importers(project: Project, path: str) -> Iterator[str]:
    """An import of the module's name that leads nowhere may lead to it, by a `sys.path` that cannot be read."""
    folder, stem = os.path.split(os.path.splitext(path)[0])
    name = os.path.basename(folder) if stem == "__init__" else stem
    inside = {file for file in project.files_with("import") if is_inside(file, folder)} if stem == "__init__" else set()
    for file in sorted(project.files_with(name) | inside):
        summary = project.summary(file)
        for entry in summary.imports if summary else ():
            is_named = name in (*entry.parts, entry.member)
            files = _files(project, file, entry) if is_named or entry.level else []
            if path in files or (is_named and not files):
                yield file
                break


def _files(project: Project, importer: str, entry: Imported) -> list[str]:
    """Those whose names an import makes available."""
    parts = entry.parts
    # `import a.b` binds `a`.
    names = [".".join(parts[:end]) for end in range(1, len(parts) + 1)] if entry.member is None else [entry.module]
    modules = [module for name in names if (module := project.resolve(importer, name, entry.level))]
    modules += filter(None, [project.submodule(modules[0], entry.member)] if modules and entry.member else [])
    return [module.file for module in modules if module.file]
