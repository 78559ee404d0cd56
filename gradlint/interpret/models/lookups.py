"""The ways to get at something by a name that is computed: `getattr`, `eval`, `globals` and `importlib`."""

from __future__ import annotations

from collections.abc import Iterable

from gradlint.interpret import attributes, classes, containers, guesses, imports, operators, scopes
from gradlint.interpret.calls import named
from gradlint.interpret.choices import cases, each
from gradlint.interpret.run import Frame, Run
from gradlint.interpret.values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Class,
    Const,
    External,
    Foreign,
    Instance,
    Keywords,
    Module,
    Options,
    Unknown,
    Value,
    string,
)
from gradlint.source import ir


def identity(run: Run, value: Value) -> Const:
    key = ("id", value.identity() if isinstance(value, Foreign) else containers.key_of(value))
    known = run.memo.setdefault(key, Const(len(run.memo)))
    assert type(known) is Const
    return known


def dynamic_name(run: Run, key: Value) -> str:
    """An attribute name that stands for this value."""
    return string(key) or f"<{identity(run, key).value}>"


def get_attribute(run: Run, arguments: Arguments, _: Keywords) -> Value:
    owner, key = (*arguments, NONE, NONE)[:2]

    def read(name: str) -> Value:
        if len(arguments) < 3:
            return attributes.get(run, owner, name)
        if type(owner) is Unknown:
            run.fallbacks[owner, name] = arguments[2]
            return attributes.get(run, owner, name)
        there = attributes.has(run, owner, name)
        sides: Options = [side for side in ((there, TRUE), (run.logic.negate(there), FALSE)) if run.under(side[0])]
        return cases(run, sides, lambda side: attributes.get(run, owner, name) if side is TRUE else arguments[2])

    def by_key(key: Value) -> Value:
        if (name := string(key.hint if type(key) is Unknown else key)) is not None:
            return guesses.noted(run, read(name), key)
        if type(owner) is Instance and dynamic_name(run, key) in owner.attributes:
            return read(dynamic_name(run, key))
        return guesses.picked(
            run, key, lambda name: _member(run, owner, name), lambda: unseen(key), lambda: _defined(run, owner)
        )

    def unseen(key: Value) -> Value:
        return (
            read(dynamic_name(run, key))
            if type(owner) is Instance
            else operators.memoized(run, "getattr", [owner, key], "")
        )

    return each(run, key, by_key)


def _member(run: Run, owner: Value, name: str) -> Value | None:
    """An attribute that is known to be there."""
    if type(owner) is Instance and name not in owner.attributes and not classes.lookup(run, owner.cls, name):
        return None
    return (
        _if_known(attributes.get(run, owner, name)) if isinstance(owner, (Class, External, Instance, Module)) else None
    )


def _if_known(value: Value) -> Value | None:
    return None if isinstance(value, (Unknown, External)) else value


def _defined(run: Run, owner: Value) -> Iterable[str]:
    """The public classes and functions that a module defines itself, or that a package gathers from its modules."""
    unit = run.project.unit(owner.location.file) if type(owner) is Module and owner.location.file else None
    if type(owner) is not Module or unit is None:
        return []
    imports = run.graph.summary(unit.path).imports if owner.location.folder else ()
    names = [*(each.name for each in unit.body.definitions), *(each.bound for each in imports if each.level)]
    return [name for name in names if name[:1].isalpha()]


def evaluate(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """`eval` of a dotted name."""

    def look_up(text: str) -> Value | None:
        first, *others = parts = text.strip().split(".")
        if not all(part.isidentifier() for part in parts):
            return None
        value = scopes.read(run, first)
        for name in others:
            value = attributes.get(run, value, name)
        return _if_known(value)

    def unknown() -> Value:
        return run.library.unknown_call(External("eval"), arguments, keywords, "it comes from `eval`")

    def members() -> Iterable[str]:
        """A name of which no part is known is that of another class: a script's functions have other jobs."""
        is_blank = all(each.value.value == guesses.ANY_TEXT for each in guesses.possible(run, name))
        running = {frame.receiver.cls for frame in run.stack if type(frame.receiver) is Instance}
        found = {each: look_up(each) for each in _defined(run, imports.own_module(run))}
        return [
            each for each, value in found.items() if not is_blank or (type(value) is Class and value not in running)
        ]

    name = arguments[0] if arguments else NONE
    return guesses.picked(run, name, look_up, unknown, members)


def own_globals(run: Run, _: Arguments, __: Keywords) -> Value:
    return imports.namespace(run, imports.own_module(run), listed=False)


def own_locals(run: Run, _: Arguments, __: Keywords) -> Value:
    frame: Frame = run.frame
    if frame.parent is None:
        return own_globals(run, [], {})
    return containers.mapping(run, dict(frame.variables.items()), is_open=frame.function is None)


def module_named(run: Run, name: str, package: str | None = None) -> Value | None:
    """What `importlib.import_module` gives. A package that is not known is taken to be that of the running file."""
    level = len(name) - len(name.lstrip("."))
    if level == 1 and package and package != scopes.OWN_NAME:
        name, level = f"{package}{name}", 0
    first, dot, rest = name.partition(".")
    if first in (scopes.OWN_NAME, "__main__"):
        if not dot:
            return imports.own_module(run)
        name, level = rest, 1
    if not all(part.isidentifier() for part in name.lstrip(".").split(".")):
        return None
    return imports.imported(run, ir.Import(0, name, name.lstrip("."), level, None))


def import_module(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    name, package = named(arguments, keywords, "name", "package")

    def look_up(text: str) -> Value | None:
        found = module_named(run, text, string(package))
        return None if type(found) is External and type(name) is not Const else found

    return guesses.picked(run, name or NONE, look_up, lambda: run.unknown("it is a module whose name is not known"))


def import_builtin(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """`__import__` gives the top package, unless it is asked for some names."""
    name, _, _, wanted = named(arguments, keywords, "name", "globals", "locals", "fromlist")
    if wanted is None and (text := string(name)) is not None:
        return module_named(run, text.partition(".")[0]) or run.unknown("it is a module whose name is not known")
    return import_module(run, [name or NONE], {}) if wanted else run.unknown("it is a module whose name is not known")


def located(run: Run, path: str) -> Value | None:
    """The class or function with this full dotted name."""
    module, _, name = path.rpartition(".")
    owner = module_named(run, module) if module else None
    if type(owner) is External and "." in module and type(outer := located(run, module)) is Class:
        owner = outer
    return _if_known(attributes.get(run, owner, name)) if owner else None


def locate(run: Run, arguments: Arguments, _: Keywords) -> Value:
    path = arguments[0] if arguments else NONE
    return guesses.picked(run, path, lambda text: located(run, text), lambda: run.unknown("its name is not known"))
