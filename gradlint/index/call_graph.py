"""Who uses whom. An edge is any use of a name, called or not, so the graph holds every call that is spelt out."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from gradlint.index.files import REFLECTION, REFLECTS, STAR
from gradlint.index.project import Project
from gradlint.index.summary import MAIN_METHODS, Scope, Summary
from gradlint.model.limits import LIMITS
from gradlint.source.bounds import Imported
from gradlint.source.resolver import ModulePath

_EMPTY = Summary(None, (Scope("", "program", 1, 1),), ())


class Place(NamedTuple):
    """Names a scope."""

    path: str
    key: str

    @property
    def outermost(self) -> Place:
        """For a method, the class at the top of its module."""
        return Place(self.path, self.key.partition(".")[0])


Meaning = Place | ModulePath


class CallGraph:
    """Edges are worked out when they are asked for, so that only the files that bear on a question are read."""

    def __init__(self, project: Project, whole: Callable[[], CallGraph] | None = None) -> None:
        """`whole` gives a graph that many checks share, for the questions that depend on every file."""
        self.project, self._whole = project, whole
        self._meanings: dict[tuple[str, str], list[Meaning]] = {}
        self._used: dict[Place, list[Place]] = {}
        self._users: dict[Place, list[Place]] = {}
        self._lineages: dict[Place, list[Place]] = {}

    def summary(self, path: str) -> Summary:
        return self.project.summary(path) or _EMPTY

    def scope(self, place: Place) -> Scope:
        return self.summary(place.path).by_key[place.key]

    def members(self, place: Place) -> list[Place]:
        """The methods and inner classes of a class, or the definitions of a module: the last of each name."""
        found = self.summary(place.path).members.get(place.key, {})
        return [Place(place.path, scopes[-1].key) for scopes in found.values()]

    def meanings(self, path: str, dotted: str) -> list[Meaning]:
        """The scopes or modules that a dotted name can stand for in a file. It ends at the first definition."""
        key = path, dotted
        if key not in self._meanings:
            self._meanings[key] = []  # imports can form a cycle
            outer, _, name = dotted.rpartition(".")
            if outer:
                found = [each for meaning in self.meanings(path, outer) for each in self._member(meaning, name)]
            else:
                found = list(self._named(path, name))
            self._meanings[key] = list(dict.fromkeys(found))
        return self._meanings[key]

    def places(self, path: str, names: Iterable[str]) -> list[Place]:
        return [each for name in names for each in self.meanings(path, name) if isinstance(each, Place)]

    def _named(self, path: str, name: str) -> Iterator[Meaning]:
        summary = self.summary(path)
        own = summary.members.get("", {}).get(name, ())
        yield from (Place(path, scope.key) for scope in own)
        imports = summary.bindings.get(name, [])
        if not (own or imports):
            may_define = self.project.may_define(path, name)
            imports = [each for each in summary.bindings.get(STAR, ()) if may_define(each.module)]
        for imported in imports:
            yield from self._imported(path, imported, name)

    def _imported(self, path: str, imported: Imported, name: str) -> list[Meaning]:
        module = self.project.resolve(path, imported.module, imported.level, path)
        if module is None or imported.member is None:
            return [module] if module else []
        return self._member(module, name if imported.member == STAR else imported.member)

    def _member(self, owner: Meaning, name: str) -> list[Meaning]:
        if isinstance(owner, Place):
            return [owner]
        submodule = self.project.submodule(owner, name)
        summary = self.summary(owner.file) if owner.file else _EMPTY
        is_bound = name in summary.bindings or name in summary.members.get("", {})
        found = self.meanings(owner.file, name) if owner.file and (is_bound or not submodule) else []
        return [*found, *([submodule] if submodule else [])]

    def used_by(self, place: Place) -> list[Place]:
        """The top-level definitions and variables that a scope uses."""
        if place not in self._used:
            scope = self.scope(place)
            found = self.places(place.path, scope.names) + self._wrappers(place)
            for file in self._reflected(place):
                found += self.members(Place(file, ""))
                if not self._is_library(file):
                    found += self.places(file, self.summary(file).bindings.keys() - {STAR})
            self._used[place] = sorted(set(found))
        return self._used[place]

    def _wrappers(self, place: Place) -> list[Place]:
        """The decorators that have sites, which run when the scope does. Most others only register it."""
        return [each for each in self.places(place.path, self.scope(place).decorators) if self.scope(each).sites]

    def _is_library(self, path: str) -> bool:
        return len(self.summary(path).imports) > LIMITS.reflected

    def _reflected(self, place: Place) -> list[str]:
        """The modules from which a scope may take any member."""
        names = self.scope(place).names
        if not any(word in self.summary(place.path).using for word in REFLECTION):
            return []
        own = [place.path] if "globals" in names or "eval" in names else []
        taken = [name.partition(".__dict__")[0] for name in names if ".__dict__" in name or "getattr" in names]
        modules = (each for name in taken for each in self.meanings(place.path, name) if isinstance(each, ModulePath))
        return own + [module.file for module in modules if module.file]

    def users(self, place: Place) -> list[Place]:
        """The project's scopes that use a top-level definition or variable, first those that name it."""
        if self._whole:
            return self._whole().users(place)
        if place not in self._users:
            names, files = self._visibility(place)
            candidates = [
                Place(path, summary.scopes[position].key)
                for path in sorted(files)
                for summary in [self.summary(path)]
                for position in sorted({at for word in (*names, *REFLECTION) for at in summary.using.get(word, ())})
            ]
            found = [user for user in candidates if self._names(user, place, names)]
            if (scope := self.scope(place)).kind == "class" and scope.decorators:  # which may enter it in a registry
                found += self.scopes_with(scope.name, lambda each: scope.name in each.labels)
            found += [user for user in candidates if self._may_pick(user, place, names)]
            self._users[place] = [user for user in dict.fromkeys(found) if user != place]
        return self._users[place]

    def registry_users(self, place: Place) -> list[Place]:
        """The functions and methods that look into a table in which a definition's decorator may enter it."""
        decorators = self.places(place.path, self.scope(place).decorators)
        filling = [each for each in decorators if self.scope(each).kind == "function" and self.scope(each).changes]
        used = (*decorators, *(each for function in filling for each in self.used_by(function)))
        return [
            user
            for table in dict.fromkeys(each for each in used if each.key.startswith("="))
            for user in self.users(table)
            if self.scope(user).kind in ("function", "method")
            and user not in filling
            and table not in self.places(user.path, self.scope(user).decorators)
        ]

    def _names(self, user: Place, place: Place, names: set[str]) -> bool:
        """With `_may_pick`, as `place in self.used_by(user)`, but no other name is resolved."""
        spelt = (name for name in self.scope(user).names if not names.isdisjoint(name.split(".")))
        return place in self.places(user.path, spelt) + self._wrappers(user)

    def _may_pick(self, user: Place, place: Place, names: set[str]) -> bool:
        return any(place in self.places(file, names) for file in self._reflected(user) if not self._is_library(file))

    def programs_using(self, places: Iterable[Place]) -> Iterator[Place]:
        """The top levels that act and lead to one of these scopes, the nearest first."""
        found = set(pending := list(dict.fromkeys(place.outermost for place in places)))
        most = len(pending) + LIMITS.users
        for position, place in enumerate(pending):
            if not place.key and self.scope(place).acts:
                yield place
            new = {user.outermost: None for user in (self.users(place) if place.key and position < most else ())}
            pending += [user for user in new if user not in found]
            found.update(new)

    def has_unseen_users(self, place: Place) -> bool:
        """Whether a top-level definition is named in a file that cannot be parsed, or by an import that fails."""
        if self._whole:
            return self._whole().has_unseen_users(place)
        files = self.project.files_with(self.scope(place).name)
        return any(self.project.summary(path) is None or self._fails_to_import(path, place) for path in files)

    def _fails_to_import(self, path: str, place: Place) -> bool:
        """As where a script is started with a `PYTHONPATH`."""
        own = os.path.splitext(place.path)[0].replace(os.sep, ".")
        return any(
            own.endswith(f".{each.module}") and not self.project.resolve(path, each.module, each.level, path)
            for each in self.summary(path).by_member.get(self.scope(place).name, ())
        )

    def is_exported(self, place: Place) -> bool:
        """Whether a package offers a top-level definition under its own name."""
        name = self.scope(place).name
        packages = (path for path in self._visibility(place)[1] if os.path.basename(path) == "__init__.py")
        return any(place in self.meanings(path, name) for path in packages)

    def _visibility(self, place: Place) -> tuple[set[str], set[str]]:
        """The names under which a definition is imported, and the files that can see it."""
        files_with = self.project.files_with
        unnamed = files_with(STAR) | files_with(REFLECTS)
        names, files = {self.scope(place).name}, {place.path}
        exporters = [(place.path, *names)]
        for exporter, name in exporters:
            folder, stem = os.path.split(os.path.splitext(exporter)[0])
            candidates = files_with(name) | unnamed
            inside = {path for path in candidates if path.startswith(folder)} if stem == "__init__" else set()
            importers = files_with(os.path.basename(folder) if stem == "__init__" else stem)
            for path in sorted(inside | candidates & importers):
                files.add(path)
                imports = self.summary(path).by_member
                for bound in [each.bound for each in imports.get(name, ())] + [name] * (STAR in imports):
                    if (path, bound) not in exporters and place in self.meanings(path, bound):
                        exporters.append((path, bound))
                        names.add(bound)
        return names, files

    def scopes_with(self, word: str, test: Callable[[Scope], bool]) -> Iterator[Place]:
        """The project's scopes that pass a test, which only those in a file with this identifier can."""
        for path in sorted(self.project.files_with(word)):
            yield from (Place(path, scope.key) for scope in self.summary(path).scopes if test(scope))

    def lineage(self, cls: Place) -> list[Place]:
        """A class and its bases that have source, nearest first."""
        if cls not in self._lineages:
            self._lineages[cls] = [cls]
            bases = (base for base in self.places(cls.path, self.scope(cls).bases) if self.scope(base).kind == "class")
            self._lineages[cls] = list(dict.fromkeys([cls, *(each for base in bases for each in self.lineage(base))]))
        return self._lineages[cls]

    def methods(self, cls: Place) -> dict[str, list[Place]]:
        """Each method's definitions along the lineage, since the nearest may call the others through `super()`."""
        found: dict[str, list[Place]] = {}
        for owner in self.lineage(cls):
            for name, scopes in self.summary(owner.path).members.get(owner.key, {}).items():
                found.setdefault(name, []).extend(Place(owner.path, s.key) for s in scopes if s.kind == "method")
        return {name: places for name, places in found.items() if places}

    def callees(self, place: Place) -> list[Place]:
        """The scopes that one may run directly. Of a class that it uses, those are the methods that it could mean."""
        scope, found = self.scope(place), []
        for used in self.used_by(place):
            if self.scope(used).kind != "class":
                found.append(used)
                continue
            methods = self.methods(used)
            found += [each for name in (*MAIN_METHODS, "__init__", *scope.attributes) for each in methods.get(name, ())]
        methods = self.methods(Place(place.path, scope.owner)) if scope.kind == "method" else {}
        return found + [each for name in scope.own for each in methods.get(name, ())]

    def runnable(self, start: Place) -> Iterator[Place]:
        """A scope and all that it may call. Of a class, only the methods that one of them names are among these."""
        found, pending = {start}, [start]
        named, waiting = {*MAIN_METHODS, "__init__"}, dict[str, list[Place]]()
        for place in pending:
            yield place
            scope, following = self.scope(place), self.used_by(place)
            following = [*following, Place(place.path, scope.owner)] if scope.kind == "method" else [*following]
            for name, members in self.summary(place.path).members.get(place.key, {}).items() if place.key else ():
                (following if name in named else waiting.setdefault(name, [])).append(
                    Place(place.path, members[-1].key)
                )
            named.update(scope.own, scope.attributes)
            woken = [each for name in scope.own + scope.attributes for each in waiting.pop(name, ())]
            new = [each for each in dict.fromkeys(following + woken) if each not in found]
            found.update(new)
            pending += new

    def reachable(self, start: Place) -> Iterator[Place]:
        """A scope and all that it may run by name, with every method of the classes among them."""
        found, pending = {start}, [start]
        for place in pending:
            yield place
            inner = self.members(place) if self.scope(place).kind == "class" else []
            new = [each for each in dict.fromkeys((*inner, *self.used_by(place))) if each not in found]
            found.update(new)
            pending += new
