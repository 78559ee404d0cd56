"""The files as one run sees them, and what a process keeps of them from run to run."""

from __future__ import annotations

import hashlib
import os
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Protocol, TypeVar

from gradlint.index import data_files
from gradlint.index.layout import Layout
from gradlint.index.summary import Summary
from gradlint.source import installed
from gradlint.source.document import Document, SourceError, read_document

if TYPE_CHECKING:
    from gradlint.source.module import ParsedModule

T = TypeVar("T")
MAX_KEPT_CHARACTERS = 24_000_000
"""Of parsed modules, which take about ten bytes for each character."""
STAR = "*"
"""The word that stands for a star import."""
REFLECTION = ("getattr", "__dict__", "eval", "globals", "vars")
"""Through these, code can use any member of a module without naming it."""
REFLECTS = "()"
"""The word for a use of those that is not plainly about `self`, a spelt-out name or eval mode."""
_REFLECTION = re.compile(
    rb"""getattr\s*\((?!\s*(?:self\s*,|[\w.]+\s*,\s*(['"])\w+\1\s*[,)]))|__dict__(?<!self.__dict__)"""
    rb"|eval\s*\((?!\s*\))|(?:vars|globals)\s*\("
)
_STAR_IMPORT = re.compile(rb"import[\s\\]*\*")
_SEPARATORS = bytes(byte if byte > 127 or chr(byte).isalnum() or byte == ord("_") else ord(" ") for byte in range(256))


class Store(Protocol):
    """Keeps plain data between processes."""

    def get(self, key: object, kind: type[T]) -> T | None: ...

    def put(self, key: object, value: object) -> None: ...


class Shelf:
    """Documents, summaries and parsed modules. Each is kept for as long as its file stays the same."""

    def __init__(self) -> None:
        self._documents: dict[str, tuple[tuple[int, int, int], Document]] = {}
        self._summaries: dict[str, tuple[str, Summary]] = {}
        self._modules: OrderedDict[str, ParsedModule] = OrderedDict()
        self._size = 0
        self._words: dict[str, tuple[str, dict[str, list[str]]]] = {}

    def __reduce__(self) -> tuple[type[Shelf], tuple[()]]:
        """Another process starts with an empty one."""
        return Shelf, ()

    def document(self, path: str) -> Document:
        """Raises SourceError."""
        try:
            status = os.stat(path)
        except OSError:
            return read_document(path)
        stamp, known = (status.st_mtime_ns, status.st_ctime_ns, status.st_size), self._documents.get(path)
        if known is None or known[0] != stamp:
            known = self._documents[path] = stamp, read_document(path)
        return known[1]

    def summary(self, document: Document, store: Store | None) -> Summary:
        """Raises SourceError."""
        known = self._summaries.get(document.path)
        if known is None or known[0] != document.digest:
            key = document.path, document.digest
            summary = store and store.get(key, Summary)
            if not summary:
                summary = _summarized(document)
                if store:
                    store.put(key, summary)
            known = self._summaries[document.path] = document.digest, summary
        return known[1]

    def words(self, root: str, fingerprint: str, documents: Iterable[Document]) -> dict[str, list[str]]:
        """For each identifier, the documents that hold it. An editor asks again after every unsaved edit."""
        if root not in self._words or self._words[root][0] != fingerprint:
            found: dict[str, list[str]] = {}
            for document in documents:
                for word in words_of(document):
                    found.setdefault(word, []).append(document.path)
            self._words[root] = fingerprint, found
        return self._words[root][1]

    def module(self, document: Document, summary: Summary) -> ParsedModule:
        from gradlint.source.module import ParsedModule  # brings in LibCST, which a cached run does without

        module = self._modules.get(document.path)
        if module is None or module.document.digest != document.digest:
            self._size += len(document.text) - (len(module.document.text) if module else 0)
            module = self._modules[document.path] = ParsedModule(document, summary.bounds)
        self._modules.move_to_end(document.path)
        return module

    def trim(self) -> bool:
        """Returns whether any modules were dropped. Many go at once, since each time calls for a full collection."""
        if self._size <= MAX_KEPT_CHARACTERS:
            return False
        self._documents.clear()
        while self._size > MAX_KEPT_CHARACTERS // 2:
            self._size -= len(self._modules.popitem(last=False)[1].document.text)
        return True


def _summarized(document: Document) -> Summary:
    from gradlint.index.summarize import summarize
    from gradlint.source.parse import python_tree, room_for_trees

    with room_for_trees():
        if tree := python_tree(document):
            return replace(summarize(document, tree), reflects=bool(_REFLECTION.search(_bytes_of(document))))
        from gradlint.index.newer_syntax import summarize_blindly

        return summarize_blindly(document)


def _bytes_of(document: Document) -> bytes:
    return document.text.encode(errors="replace")


def words_of(document: Document) -> set[str]:
    """Every identifier, wherever it stands. A file without a name among these cannot use it, so it is not parsed."""
    data = _bytes_of(document)
    found = {word.decode() for word in set(data.translate(_SEPARATORS).split())}
    found |= {STAR} if _STAR_IMPORT.search(data) else set()
    return found | {REFLECTS} if not found.isdisjoint(REFLECTION) and _REFLECTION.search(data) else found


def _fingerprint_of(documents: Sequence[Document]) -> str:
    return hashlib.sha256(ascii([(each.path, each.digest) for each in documents]).encode()).hexdigest()


@dataclass
class _Listing:
    digests: dict[str, str]


@dataclass
class Disk:
    """One run's view of the disk, which looks at each file once."""

    shelf: Shelf
    list_tree: Callable[[str], Sequence[str]]
    """Gives the source files below a folder."""
    store: Store | None = None

    def __post_init__(self) -> None:
        self.exists = cache(os.path.exists)
        self.installed_in = cache(Layout.installed_in)
        self.digest = cache(self._digest)
        self.files = cache(self._files)
        self.module_names = cache(self._module_names)
        self.fingerprint = cache(self._fingerprint)
        self.edited_words = cache(self._edited_words)
        self.words = cache(self._words)
        self.is_built_on_torch = cache(installed.is_built_on_torch)
        self.data_documents = cache(self._data_documents)
        self.data_fingerprint = cache(lambda layout: _fingerprint_of(self.data_documents(layout)))
        self.passed = cache(lambda layout: data_files.passed(self.data_documents(layout)))
        self.configured = cache(self._configured)

    def document(self, path: str) -> Document | None:
        try:
            return self.shelf.document(path)
        except SourceError:
            return None

    def _digest(self, path: str) -> str:
        """Empty for a file that cannot be read."""
        document = self.document(path)
        return document.digest if document else ""

    def _files(self, layout: Layout) -> Sequence[str]:
        if layout.is_tree:
            return self.list_tree(layout.root)
        names = os.listdir(layout.root) if os.access(layout.root, os.R_OK) else ()
        return sorted(os.path.join(layout.root, name) for name in names if name.endswith((".py", ".ipynb")))

    def _module_names(self, layout: Layout) -> set[str]:
        inner = (os.path.splitext(path.removeprefix(layout.root))[0] for path in self.files(layout))
        return {part for path in inner for part in path.split(os.sep)}

    def _fingerprint(self, layout: Layout) -> str:
        """Changes with any file of the project."""
        digests = {path: self.digest(path) for path in self.files(layout)}
        fingerprint = hashlib.sha256(ascii(digests).encode()).hexdigest()
        if self.store and not self.store.get(fingerprint, _Listing):
            self.store.put(fingerprint, _Listing(digests))
        return fingerprint

    def _edited_words(self, layout: Layout, fingerprint: str) -> set[str] | None:
        """Of the files edited since an earlier state of the project. None if a search of its summaries may differ."""
        store, words = self.store, set[str]()
        earlier = store.get(fingerprint, _Listing) if store else None
        if store is None or earlier is None or earlier.digests.keys() != set(self.files(layout)):
            return None
        for path, digest in earlier.digests.items():
            if digest != self.digest(path):
                old, document = store.get((path, digest), Summary), self.document(path)
                try:
                    if not (old and document and old.outline() == self.shelf.summary(document, store).outline()):
                        return None
                except SourceError:
                    return None
                words |= words_of(document)
        return words

    def _data_documents(self, layout: Layout) -> tuple[Document, ...]:
        return tuple(filter(None, map(self.document, data_files.listed(layout.root, layout.is_tree))))

    def _configured(self, layout: Layout, keys: data_files.Keys) -> list[data_files.Setting]:
        passed = self.passed(layout).get(data_files.option_name(keys[-1]), [])
        return data_files.configured(self.data_documents(layout), passed, keys)

    def _words(self, layout: Layout) -> dict[str, list[str]]:
        """For each identifier, the project's files that hold it."""
        documents = filter(None, map(self.document, self.files(layout)))
        return self.shelf.words(layout.root, self.fingerprint(layout), documents)
