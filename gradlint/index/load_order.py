"""Which of the project's files an import runs, and in what order."""

from __future__ import annotations

from collections.abc import Iterator

from gradlint.index.project import Project
from gradlint.source.bounds import Imported
from gradlint.source.resolver import ModulePath


def loaded(project: Project, importer: str, imported: Imported, seen: set[str]) -> Iterator[str]:
    """The files that are not yet among `seen`, each after those that it imports unconditionally."""
    pending = [(importer, _files(project, importer, imported))]
    while pending:
        path = next((each for each in pending[-1][1] if each not in seen), None)
        if path is not None:
            seen.add(path)
            pending.append((path, _imported_by(project, path)))
        elif (finished := pending.pop()[0]) != importer:
            yield finished


def _imported_by(project: Project, path: str) -> Iterator[str]:
    summary = project.summary(path)
    for statement in (summary.bounds if summary else None) or ():
        for imported in statement.imports:
            yield from _files(project, path, imported)


def _files(project: Project, importer: str, imported: Imported) -> Iterator[str]:
    """The packages on the way to a module, and the module itself."""
    names = [name for name in f"{imported.module}.{imported.submodules}".split(".") if name]
    module: ModulePath | None = None
    for count in range(not imported.level, len(names) + 1):
        module = project.resolve(importer, ".".join(names[:count]), imported.level)
        if module is None or project.is_installed(module.file or module.folder or ""):
            return
        yield from filter(None, [module.file])
    if module and imported.member and (inner := project.submodule(module, imported.member)) and inner.file:
        yield inner.file
