"""Which of the project's files an import runs, and which imports those make in their turn."""

from __future__ import annotations

from collections.abc import Iterator

from gradlint.index.project import Project
from gradlint.source.bounds import Bounds, Imported
from gradlint.source.resolver import ModulePath


def imports_of(project: Project, path: str) -> Iterator[tuple[Imported, bool]]:
    """Those that a file makes as it is loaded, in order, and whether each stands under an `if`."""
    return ((each, statement.is_branch) for statement in _statements(project, path) for each in statement.imports)


def _statements(project: Project, path: str) -> tuple[Bounds, ...]:
    summary = project.summary(path)
    return (summary and summary.bounds) or ()


def files_of(project: Project, importer: str, imported: Imported) -> Iterator[str]:
    """The packages on the way to a module, and the module itself."""
    names = imported.parts
    module: ModulePath | None = None
    for count in range(not imported.level, len(names) + 1):
        module = project.resolve(importer, ".".join(names[:count]), imported.level)
        if module is None or project.is_installed(module.file or module.folder or ""):
            return
        yield from filter(None, [module.file])
    if module and module.folder and imported.member:
        is_hidden = module.file and any(each.name == imported.member for each in _statements(project, module.file))
        if not is_hidden and (inner := project.submodule(module, imported.member)) and inner.file:
            yield inner.file
