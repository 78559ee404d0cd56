"""The files that have a say in a fix, as syntax trees that are parsed when a question first leads to them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, cached_property, lru_cache

import libcst as cst

from gradlint.fixes.aliases.outline import ANY_NAME, LISTINGS, Outline, outline_of
from gradlint.fixes.tree import Tree, Unproven, callee, words
from gradlint.source.document import Document, SourceError

MOST_CHARACTERS = 1_000_000
"""Of the other files that the proofs for one file may parse. What needs more is not proven."""

_OPERATOR = re.compile("__[ir]?(add|sub|(mat)?mul|(true|floor)div|mod|pow|[lr]shift|and|x?or|neg|pos|invert)__")
_PROTOCOLS = words(
    "__bool__ __contains__ __delitem__ __enter__ __eq__ __exit__ __float__ __format__ __ge__ __getattr__ __getitem__ "
    "__gt__ __index__ __int__ __iter__ __le__ __len__ __lt__ __missing__ __ne__ __next__ __repr__ __reversed__ __str__"
)
"""The other methods that Python calls without their being named."""
_tree = lru_cache(maxsize=64)(Tree)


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
        self.has_operators, self.protocols = cache(self._has_operators), cache(self._protocols)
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

    @cached_property
    def _outlines(self) -> list[Outline]:
        found = (outline_of(self.read(path)) for path in self._select(ANY_NAME, lambda _: True))
        return list(filter(None, found))

    @cached_property
    def _hidden_reads(self) -> set[str]:
        return {name for each in self._outlines for name in each.hidden_reads}

    @cached_property
    def _hidden_stores(self) -> set[str]:
        return {name for each in self._outlines for name in each.hidden_stores}

    def may_read_unseen(self, member: str) -> bool:
        return not self._hidden_reads.isdisjoint((member, ANY_NAME))

    def may_store_unseen(self, member: str, *, by_name: bool = False) -> bool:
        """`by_name` leaves out what only makes or changes classes."""
        return member in self._hidden_stores or (not by_name and ANY_NAME in self._hidden_stores)

    def _mentions(self, name: str) -> bool:
        return bool(self._select(name, lambda outline: name in outline.names))

    def _has_function(self, name: str) -> bool:
        return bool(self._select(name, lambda outline: name in outline.functions))

    def _has_member(self, name: str) -> bool:
        return bool(self._select(name, lambda outline: name in outline.fields or name in outline.functions))

    def watches_operators(self) -> bool:
        return any(outline.watches_operators for outline in self._outlines)

    def views_reordered(self) -> bool:
        return any(outline.methods_on_reordered & {"view", "view_as"} for outline in self._outlines)

    def is_on_reordered(self, call: cst.Call) -> bool:
        outline = outline_of(self.read(self.tree_of(call).path))
        return outline is None or callee(call) in outline.methods_on_reordered

    def _has_operators(self) -> bool:
        return bool(self._select("def __", lambda outline: any(map(_OPERATOR.fullmatch, outline.functions))))

    def _protocols(self) -> list[str]:
        return sorted(filter(self.has_function, _PROTOCOLS))

    def _edits_listed_layers(self) -> bool:
        return any(self._select(word, lambda outline: outline.edits_listed_layers) for word in LISTINGS)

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

    def _select(self, word: str, wanted: Callable[[Outline], bool]) -> list[str]:
        found = []
        for path in self._paths:
            with suppress(SourceError):
                document = self.read(path)
                is_spelled = word == ANY_NAME or word in document.text
                if is_spelled and ((outline := outline_of(document)) is None or wanted(outline)):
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
