"""Global tables that decorators and top-level statements fill, perhaps in files that the run has not imported.

Nothing is registered in advance. When a name is missing from such a table, what could register it is run.
"""

from __future__ import annotations

import re
from functools import cached_property, lru_cache

from gradlint.index.summary import Scope
from gradlint.interpret import calls, expressions, scopes, statements
from gradlint.interpret.run import Evaluation, Frame, Run
from gradlint.interpret.values import Instance, Mapping, Value, string
from gradlint.source import ir
from gradlint.source.bindings import root_name
from gradlint.source.module import ParsedModule

MAX_UNNAMED = 8
"""If no definition is called like the missing name, up to this many are tried all the same."""


def tables_in(value: Value | None) -> list[Mapping]:
    held = [value.payload, *value.attributes.values()] if type(value) is Instance else [value]
    return [each for each in held if type(each) is Mapping]


def watch(run: Run, frame: Frame, name: str, value: Value) -> None:
    """Note a table that is bound at the top of a module or a class."""
    for table in tables_in(value):
        if table.look_up is None and (not table.entries or type(value) is Mapping):
            table.look_up = _Filler(run, frame, name, table)


class _Filler:
    def __init__(self, run: Run, frame: Frame, name: str, table: Mapping) -> None:
        self._run, self._frame, self._name, self._table = run, frame, name, table
        self._starts_empty = not table.entries
        self._asked: set[str] = set()
        self._done: set[ir.Statement] = set()
        self._is_running = False

    def __call__(self, key: str) -> None:
        if self._is_running or key in self._asked:
            return
        self._asked.add(key)
        self._is_running = True
        try:
            self._fill(key)
        finally:
            self._is_running = False

    def _fill(self, key: str) -> None:
        run, decorated = self._run, self._decorated
        fitting = [(path, scope) for path, scope in decorated if is_called(scope, key)]
        for path, scope in fitting or (decorated if len(decorated) <= MAX_UNNAMED else ()):
            if (unit := run.project.unit(path)) and (definition := unit.definition(scope.key)):
                self._once(unit, definition)
        for path in self._naming_at_top if key not in self._table.entries else ():
            document = None if _runs_in_order(run, path) else run.project.document(path)
            if document and key.lower() in document.text.lower() and (unit := run.project.unit(path)):
                for statement in unit.body.statements:
                    if _registers(statement, self._words_in(path)):
                        self._once(unit, statement)

    @cached_property
    def _paths(self) -> list[str]:
        users = (path for word in self._words for path in self._run.project.files_with(word))
        return sorted({self._frame.unit.path, *users})

    @cached_property
    def _naming_at_top(self) -> list[str]:
        """The files whose top level uses the table."""
        users = ((path, self._run.graph.summary(path).using) for path in self._paths if self._words)
        return [path for path, using in users if any(0 in using.get(word, ()) for word in self._words_in(path))]

    @cached_property
    def _decorated(self) -> list[tuple[str, Scope]]:
        """The definitions whose decorators may enter them in the table."""
        found = ((path, scope) for path in self._paths if self._words for scope in self._run.graph.summary(path).scopes)
        return [
            (path, scope)
            for path, scope in found
            if scope.decorators and _is_decorated_with(scope, self._words_in(path))
        ]

    @cached_property
    def _words(self) -> set[str]:
        """The names through which other code reaches the table; none if nothing is seen to add to it."""
        summary, cls = self._run.graph.summary(self._frame.unit.path), self._frame.cls
        changers = {
            scope.name
            for scope in summary.scopes[1:]
            if scope.changes and any(self._name in name.split(".") for name in (*scope.names, *scope.own))
        }
        owner = self._name if cls is None else cls.name
        return {owner, *changers} - {"__init__"} if changers or self._starts_empty else set()

    def _words_in(self, path: str) -> set[str]:
        imports = self._run.graph.summary(path).by_member
        return self._words | {each.bound for word in self._words for each in imports.get(word, ())}

    def _once(self, unit: ParsedModule, statement: ir.Statement) -> None:
        if statement not in self._done:
            self._done.add(statement)
            run, frame = self._run, self._run.module_frame(unit)
            with scopes.importing(run, frame):
                if isinstance(statement, (ir.Function, ir.Class)):
                    _apply_decorators(run, statement)
                else:
                    statements.execute(run, (statement,))


def _runs_in_order(run: Run, path: str) -> bool:
    """The program's own statements register what they do when their turn comes."""
    return path in run.modules and string(run.modules[path].variables.get("__name__")) == "__main__"


def _is_decorated_with(scope: Scope, words: set[str]) -> bool:
    return any(not words.isdisjoint(name.split(".")) for name in scope.decorators) and not scope.owner


def is_called(scope: Scope, key: str) -> bool:
    """Whether a definition has this name, in any style, or its decorators spell it out."""
    return key in scope.titles or _plain(scope.name) == _plain(key)


@lru_cache(maxsize=1 << 14)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _apply_decorators(run: Run, definition: ir.Function | ir.Class) -> None:
    value = scopes.member(run, run.frame, definition.name)
    for expression in definition.decorators if value else ():
        decorator = expressions.evaluate(run, expression)
        run.site = Evaluation(run.frame, expression)
        calls.call(run, decorator, [value] if value else [], {})


def _registers(statement: ir.Statement, words: set[str]) -> bool:
    if type(statement) is ir.For:
        return any(_registers(inner, words) for inner in statement.body)
    if type(statement) is ir.Assign:
        return any(type(target) is ir.Subscript and root_name(target) in words for target in statement.targets)
    return type(statement) is ir.Evaluate and root_name(statement.value) in words
