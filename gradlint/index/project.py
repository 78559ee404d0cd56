"""The project as seen from one file. It notes every fact about the disk that an answer rests on."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from gradlint.index.data_files import Keys, Setting, option_name
from gradlint.index.files import STAR, Disk, words_of
from gradlint.index.layout import Layout, ancestors, is_inside
from gradlint.index.summary import OWN_FOLDER, Summary
from gradlint.source import data, installed, resolver
from gradlint.source.document import Document, SourceError
from gradlint.source.resolver import ModulePath

if TYPE_CHECKING:
    from gradlint.source.module import ParsedModule


@dataclass
class Reads:
    """An answer stands for as long as these facts do."""

    read: dict[str, str] = field(default_factory=dict)
    """The digest of each document that it used, by absolute path; empty for one that could not be read."""
    missing: set[str] = field(default_factory=set)
    present: set[str] = field(default_factory=set)
    """Files and folders whose existence, but not content, it relied on."""
    foreign: set[str] = field(default_factory=set)
    """The imported names that no file or folder of the project has."""
    fingerprint: str = ""
    """Of the whole project, if its summaries were searched, since any file could come to hold a caller."""
    data_fingerprint: str = ""
    """Of all its data files and scripts, if those were searched."""
    words: set[str] = field(default_factory=set)
    """It read every file with one of these identifiers, since no summary says enough."""

    def add(self, other: Reads) -> None:
        self.read |= other.read
        self.missing |= other.missing
        self.present |= other.present
        self.foreign |= other.foreign
        self.fingerprint = self.fingerprint or other.fingerprint
        self.data_fingerprint = self.data_fingerprint or other.data_fingerprint
        self.words |= other.words


class Project:
    def __init__(self, disk: Disk, layout: Layout, overrides: Mapping[str, Document], path: str) -> None:
        """`overrides` stand in for files on disk. Imports are resolved as if `path` had been started."""
        self.disk, self.layout, self.overrides, self.path = disk, layout, overrides, path
        self.reads = Reads()
        self.absent: set[str] = set()
        """The packages that are imported and found nowhere."""
        self._documents: dict[str, Document | None] = {}
        self._summaries: dict[str, Summary | None] = {}
        self._parts: dict[str, set[str]] = {}
        self._folders: dict[str, list[str]] = {}
        self._resolved: dict[tuple[str, str, int], ModulePath | None] = {}

    def seen_from(self, path: str) -> Project:
        """The same project for another entry point, with nothing read yet."""
        return Project(self.disk, self.layout, self.overrides, path)

    @cached_property
    def main(self) -> ParsedModule:
        """Raises SourceError."""
        document = self.document(self.path) or self.disk.shelf.document(self.path)
        return self.disk.shelf.module(document, self.disk.shelf.summary(document, self.disk.store))

    def document(self, path: str) -> Document | None:
        if path not in self._documents:
            document = self._documents[path] = self.overrides.get(path) or self.disk.document(path)
            self.reads.read[path] = document.digest if document else ""
        return self._documents[path]

    def summary(self, path: str) -> Summary | None:
        """None if the file cannot be read or parsed: that is reported when the file itself is checked."""
        if path not in self._summaries:
            document = self.document(path)
            try:
                self._summaries[path] = self.disk.shelf.summary(document, self.disk.store) if document else None
            except SourceError:
                self._summaries[path] = None
        return self._summaries[path]

    def unit(self, path: str) -> ParsedModule | None:
        document, summary = self.document(path), self.summary(path)
        return self.disk.shelf.module(document, summary) if document and summary else None

    def exists(self, path: str) -> bool:
        found = path in self.overrides or self.disk.exists(path)
        (self.reads.present if found else self.reads.missing).add(sys.intern(path))  # thousands of reports keep it
        return found

    def is_installed(self, path: str) -> bool:
        return self.disk.installed_in(self.layout, path) is not None

    def files_with(self, word: str) -> set[str]:
        """The project's files in which an identifier occurs."""
        self.reads.fingerprint = self.fingerprint
        found = set(self.disk.words(self.layout).get(word, ())).difference(self._override_words)
        return found.union(path for path, words in self._override_words.items() if word in words)

    def documents_with(self, word: str) -> list[Document]:
        """Those files, for a search that goes by more than their summaries."""
        self.reads.words.add(word)
        return [*filter(None, map(self.document, sorted(self.files_with(word))))]

    def data_documents(self) -> tuple[Document, ...]:
        """The project's configuration files, launch scripts and instructions."""
        self.reads.data_fingerprint = self.disk.data_fingerprint(self.layout)
        return self.disk.data_documents(self.layout)

    def is_distributed(self) -> bool:
        """Whether it is built into a package for others to install."""
        setup, pyproject = (os.path.join(self.layout.root, name) for name in ("setup.py", "pyproject.toml"))
        settings = self.document(pyproject)
        tables = data.parse(settings.text, "toml") if settings else None
        return self.exists(setup) or (isinstance(tables, dict) and "build-system" in tables)

    def passed(self, option: str) -> list[Setting]:
        """The values that the project's scripts and instructions pass to a command-line option."""
        self.data_documents()
        return self.disk.passed(self.layout).get(option_name(option), [])

    def configured(self, keys: Keys) -> list[Setting]:
        """The strings that its data files and scripts give to what is read through these keys."""
        self.data_documents()
        return self.disk.configured(self.layout, keys)

    @cached_property
    def _override_words(self) -> dict[str, set[str]]:
        return {path: words_of(document) for path, document in self._changed.items()}

    @cached_property
    def _changed(self) -> dict[str, Document]:
        """The overrides that searching the disk would not find as they are, and the file itself if it is left out."""
        listed, root = set(self.disk.files(self.layout)), self.layout.root
        given = {self.path: self.overrides.get(self.path) or self.disk.document(self.path), **self.overrides}
        return {
            path: document
            for path, document in given.items()
            if document and is_inside(path, root) and (path not in listed or document.digest != self.disk.digest(path))
        }

    @cached_property
    def fingerprint(self) -> str:
        return self.disk.fingerprint(self.layout) + "".join(sorted(each.digest for each in self._changed.values()))

    def holds(self, reads: Reads) -> bool:
        """Whether an earlier answer still stands."""
        overrides, disk = self.overrides, self.disk
        return (
            all((overrides[p].digest if p in overrides else disk.digest(p)) == d for p, d in reads.read.items())
            and not any(path in overrides or disk.exists(path) for path in reads.missing)
            and all(path in overrides or disk.exists(path) for path in reads.present)
            and (not reads.foreign or reads.foreign.isdisjoint(disk.module_names(self.layout)))
            and (not reads.fingerprint or reads.fingerprint == self.fingerprint or self._is_outlined_alike(reads))
            and (not reads.data_fingerprint or reads.data_fingerprint == disk.data_fingerprint(self.layout))
        )

    def _is_outlined_alike(self, reads: Reads) -> bool:
        edited = None if self._changed else self.disk.edited_words(self.layout, reads.fingerprint)
        return edited is not None and edited.isdisjoint(reads.words)

    def unlisted_reads(self) -> Reads:
        """The documents that it has read and that no fingerprint covers: ignored modules, and `pyproject.toml`."""
        unlisted = self.reads.read.keys() - self.disk.files(self.layout)
        return Reads({path: self.reads.read[path] for path in sorted(unlisted) if not self.is_installed(path)})

    def is_on_disk(self, reads: Reads) -> bool:
        """Whether an answer is about the files as they are saved, and so worth keeping for another process."""
        return all(self.disk.digest(path) == reads.read[path] for path in self.overrides if path in reads.read)

    def resolve(self, importer: str, module: str, level: int, script: str | None = None) -> ModulePath | None:
        """What an import in a file means, in a run that began with `script`: by default, this project's file."""
        key = (os.path.dirname(importer) if level else f"{importer}\0{script}", module, level)
        if key not in self._resolved and (level or not resolver.is_never_read(module) or self._shadows(module)):
            package = module.partition(".")[0]
            if level:
                found = resolver.relative(module, level, key[0], self.exists)
            else:
                folders = self._search_path(importer, script, package)
                found = resolver.absolute(module, folders, self.exists)
                if found is None and resolver.absolute(package, folders, self.exists) is None:
                    found = None if self.is_installed(importer) else self._on_shared_path(module)
                    self.absent.update(() if found else [package])
            self._resolved[key] = self._if_read(found)
        return self._resolved.get(key)

    def _on_shared_path(self, module: str) -> ModulePath | None:
        """A process has one `sys.path`, so a folder that another file adds may serve this one too."""
        package = module.partition(".")[0]
        if package not in self.disk.module_names(self.layout):
            self.reads.foreign.add(package)
            return None
        editors = sorted(self.files_with("sys") & self.files_with("path") | self.files_with("addsitedir"))
        return resolver.absolute(module, (each for path in editors for each in self._added_folders(path)), self.exists)

    def _shadows(self, module: str) -> bool:
        """Whether a package at the root has the name of a standard module, as one called `code` does."""
        package = module.partition(".")[0]
        return package not in resolver.MODELLED and self.exists(os.path.join(self.layout.root, package, "__init__.py"))

    def submodule(self, package: ModulePath, name: str) -> ModulePath | None:
        return self._if_read(resolver.submodule(package, name, self.exists))

    def _if_read(self, module: ModulePath | None) -> ModulePath | None:
        path = module and (module.folder or module.file)
        folder = self.disk.installed_in(self.layout, path) if path else None
        if path is None or folder is None:
            return module
        name = self.installed_name(path)
        return (
            module if installed.is_read(name) and self.disk.is_built_on_torch(folder, name.partition(".")[0]) else None
        )

    def installed_name(self, path: str) -> str:
        """The dotted name of an installed module, given its file or folder; empty for any other."""
        folder = self.disk.installed_in(self.layout, path)
        name = path[len(folder) + 1 :].removesuffix(".py").replace(os.sep, ".") if folder else ""
        return name.removesuffix(".__init__")

    def may_define(self, importer: str, name: str) -> Callable[[str], bool]:
        """Tells behind which of a file's star imports to look for a name. A large package can have hundreds."""
        summary = self.summary(importer)
        if summary is None or len(summary.bindings.get(STAR, ())) <= installed.MANY_STARS:
            return lambda _: True
        if self.is_installed(importer):
            return lambda star: installed.may_define(star, name)
        parts = self._parts_with(name)
        return lambda star: star.rpartition(".")[2] in parts

    def _parts_with(self, word: str) -> set[str]:
        """The names of the modules in which an identifier occurs, and of the packages around them."""
        if word not in self._parts:
            self._parts[word] = {part for path in self.files_with(word) for part in path[:-3].split(os.sep)}
        return self._parts[word]

    def _search_path(self, importer: str, script: str | None, package: str) -> list[str]:
        layout, folder = self.layout, os.path.dirname(importer)
        if self.is_installed(importer):
            return list(layout.installed)
        own = [*self._own_folders(importer), *self._own_folders(script or self.path)]
        # Subprojects and scripts are started from some folder above them, and an installed project from anywhere.
        above = [each for each in ancestors(folder) if is_inside(each, layout.root)]
        outside = [each for each in above if not self.exists(os.path.join(each, "__init__.py"))]
        roots = [layout.root, os.path.join(layout.root, "src"), *layout.source_roots]
        # A folder without `__init__.py` that imports itself by name is a namespace package.
        last = [*above, *(os.path.dirname(each) for each in ancestors(folder) if os.path.basename(each) == package)]
        return list(dict.fromkeys([*own, *outside, *roots, *layout.installed, *last]))

    def _own_folders(self, path: str) -> list[str]:
        """The folders that a file adds to `sys.path`, and the one that it is run or imported from."""
        if path not in self._folders:
            summary, folder = self.summary(path), os.path.dirname(path)
            started = [folder] if summary and summary.is_script else []
            self._folders[path] = [*self._added_folders(path), *started, resolver.above_packages(folder, self.exists)]
        return self._folders[path]

    def _added_folders(self, path: str) -> list[str]:
        summary, folder = self.summary(path), os.path.dirname(path)
        return [
            os.path.normpath(os.path.join(start, each.replace(OWN_FOLDER, ".", 1)))
            for each in (summary.search_path if summary else ())
            for start in ([folder] if each.startswith(OWN_FOLDER) else [folder, self.layout.root])
        ]
