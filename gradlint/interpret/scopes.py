"""Variables, and the names of modules and classes, which get their values when they are first used."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from gradlint.interpret import conditions, expressions, import_time, imports, registries, statements
from gradlint.interpret.choices import narrow, overwrite
from gradlint.interpret.run import Frame, Run
from gradlint.interpret.values import Choice, Class, Const, External, Sequence, Value
from gradlint.model.guards import ALWAYS, Guard
from gradlint.source import ir
from gradlint.source.bindings import Binder, Outline, is_standard, names_in

OWN_NAME = "<module>"
"""The `__name__` of any module that is imported."""


def read(run: Run, name: str) -> Value:
    frame: Frame | None = run.frame
    module = run.frame
    while frame is not None:
        # A class body is no enclosing scope for its methods.
        if frame.cls is None or frame is run.frame:
            if frame.binding and _is_bound_later(run, frame, name):
                return run.unknown(f"`{name}` is assigned again further down")
            value = _earlier_value(frame, name, run.frame.as_of) or frame.variables.get(name)
            if value is None and frame.pending is not None:
                value = member(run, frame, name)
            if value is not None:
                if frame.function is None:
                    run.lookups.append((frame.variables, name, value, 0))
                return narrow(run, value) if type(value) is Choice else value
        module, frame = frame, frame.parent
    if name == "__name__":
        return Const(OWN_NAME)
    if name == "__file__":
        return Const(module.unit.path)
    value = run.python.builtin(name) or imports.starred(run, module, name, set())
    if value is None:
        value = module.variables[name] = run.unknown(f"`{name}` is not defined here")
    return value


def _earlier_value(frame: Frame, name: str, time: int) -> Value | None:
    history = frame.replaced.get(name, ()) if time and frame.replaced else ()
    return next((value for until, value in history if until > time), None)


def read_own(run: Run, name: str) -> Value:
    """For `name += ...`, which in a function never means an outer variable unless that is declared."""
    frame = run.frame
    if frame.function is not None and name not in frame.variables and name not in (frame.outer_names or ()):
        return run.unknown(f"`{name}` has no value yet")
    return expressions.evaluate(run, ir.Name(0, name))


def rule_out_unbound(run: Run, name: str) -> None:
    """To read a variable raises on the paths on which it has no value."""
    bound = run.frame.partly_bound[name]
    if (unbound := run.under(run.logic.negate(bound))) and unbound != run.guard:
        run.logic.exclude(unbound)


def _is_bound_later(run: Run, frame: Frame, name: str) -> bool:
    """A name that gets its value on demand has only its last one, which an earlier statement did not see."""
    assert frame.binding and frame.pending
    bound, position = frame.binding
    if name in bound or not (binders := frame.pending.binders.get(name)):
        return False
    groups = [frame.pending.binders[each] for each in import_time.aliases(run, frame, name) or [name]]
    if not binders[0].position < position < max(each[-1].position for each in groups):
        return False
    own = (each for alias in bound for each in frame.pending.binders.get(alias, ()) if each.position == position)
    other_arms = {(branch, not first) for each in own for branch, first in each.arms if type(branch) is ir.If}
    return any(each.position > position and other_arms.isdisjoint(each.arms) for group in groups for each in group)


def write(run: Run, name: str, value: Value) -> None:
    frame = run.frame
    if frame.outer_names and name in frame.outer_names:
        is_global = frame.outer_names[name] == "global"
        while frame.parent is not None:
            frame = frame.parent
            if not is_global and name in frame.variables:
                break
        member(run, frame, name)
        run.stores.append(frame.time)
        run.library.retained(value)
    if frame.pending is not None:
        registries.watch(run, frame, name, value)
    old = frame.variables.get(name)
    if old is not None and frame.parent is None and not frame.binding:
        frame.replaced = frame.replaced or {}
        frame.replaced.setdefault(name, []).append((run.tick(), old))
    if run.guard == frame.live:
        frame.variables[name] = value
        frame.partly_bound.pop(name, None)
    elif old is None:
        frame.variables[name], frame.partly_bound[name] = value, run.guard
    else:
        scope = frame.live
        if name in frame.partly_bound:
            scope = frame.partly_bound[name] = run.logic.either(frame.partly_bound[name], run.guard)
        frame.variables[name] = overwrite(run, old, value, scope)


def member(run: Run, frame: Frame, name: str) -> Value | None:
    """A name of a module or a class body, running just the statements that bind it."""
    if name not in frame.variables and frame.pending and frame.resolved is not None and name not in frame.resolved:
        for source in import_time.edited_sources(run, frame, name):
            member(run, frame, source)  # which gives this name its value before the edit
        if name in frame.pending.binders and name not in frame.resolved:
            frame.resolved.add(name)
            resolve(run, frame, name, frame.pending, import_time.edits(run, frame, name))
    return frame.variables.get(name)


def resolve(run: Run, frame: Frame, name: str, outline: Outline, edits: list[Binder]) -> None:
    binders = outline.binders.get(name, [])
    if not binders:
        imports.starred(run, frame, name, set())
    elif aliases := import_time.aliases(run, frame, name):
        assert frame.resolved is not None
        frame.resolved.update(aliases)
        found = {each for alias in aliases for each in (*outline.binders[alias], *import_time.edits(run, frame, alias))}
        bind(run, frame, name, sorted(found, key=lambda each: each.position), shared=aliases)
        _settle(run, frame.variables.get(name))
    elif outline.stars and (star := import_time.later_star(run, frame, name)):
        with importing(run, frame):
            frame.variables[name] = imports.imported(run, replace(star, member=name))
    elif len(binders) == 1 and type(only := binders[0].statement) is ir.Import:
        caller, run.frame = run.frame, frame
        frame.variables[name], run.frame = imports.imported(run, only, is_late=True), caller
        if edits:
            bind(run, frame, name, edits)
    elif type(binders[-1].statement) is ir.Class and (waiting := import_time.by_attribute(run, frame, name, edits)):
        bind(run, frame, name, binders)
        if type(cls := frame.variables.get(name)) is Class:
            cls.patches = {key: partial(bind, run, frame, name, stores) for key, stores in waiting.items()}
    else:
        bind(run, frame, name, sorted(binders + edits, key=lambda each: each.position))
        if name in outline.lost and name in frame.variables and run.library.holds_data([frame.variables[name]]):
            frame.variables[name] = run.unknown(f"`{name}` is assigned again in a loop or a `with` block")
        _settle(run, frame.variables.get(name))


@contextmanager
def importing(run: Run, frame: Frame) -> Iterator[None]:
    """Run statements of a module or a class body as if it were being imported, apart from what is running now."""
    before = run.frame, run.guard, run.raised, run.site, run.inexact_since, run.repeats, run.loop, frame.binding
    run.frame, run.guard, run.inexact_since, run.repeats, run.loop = frame, ALWAYS, 0, 1, None
    with run.library.at_import():
        yield
    run.frame, run.guard, run.raised, run.site, run.inexact_since, run.repeats, run.loop, frame.binding = before


def bind(
    run: Run, frame: Frame, name: str, binders: list[Binder], paths: Guard = ALWAYS, shared: Iterable[str] = ()
) -> None:
    assert frame.pending
    names = (name, *shared)
    own = {each.statement for alias in names for each in frame.pending.binders.get(alias, ())}
    with importing(run, frame):
        for binder in binders:
            statement, _, position = binder
            if statement not in own:
                if not import_time.is_followed(statement, name, frame.variables.get(name)):
                    continue
                for copy in import_time.made_from(run, frame, name, position):
                    member(run, frame, copy)
            frame.binding = names, position
            run.guard = paths if own == {statement} else run.logic.both(paths, within(run, binder))
            if run.guard:
                _execute_apart(run, frame, statement)


def within(run: Run, binder: Binder) -> Guard:
    """When the branches around a statement lead to it."""
    guard = ALWAYS
    for branch, first in binder.arms:
        taken = _first_arm(run, branch)
        guard = run.logic.both(guard, taken if first else run.logic.negate(taken))
    return guard


def _execute_apart(run: Run, frame: Frame, statement: ir.Statement) -> None:
    """A loop's variables keep no value, since later statements that were not run may assign them."""
    targets = names_in(statement.target) if type(statement) is ir.For else []
    before = {name: frame.variables.pop(name) for name in targets if name in frame.variables}
    statements.execute(run, (statement,))
    for name in targets:
        frame.variables.pop(name, None)
        frame.partly_bound.pop(name, None)
    frame.variables.update(before)


def _first_arm(run: Run, branch: ir.If | ir.Try) -> Guard:
    if branch not in run.conditions:
        guard, run.guard = run.guard, ALWAYS
        if isinstance(branch, ir.If):
            run.conditions[branch] = conditions.truth(run, expressions.evaluate(run, branch.test))
        else:
            tried = [each for each in branch.body if type(each) is ir.Import and not is_standard(each)]
            optional = any(type(imports.imported(run, each)) is External for each in tried)
            run.conditions[branch] = run.logic.atom() if optional else ALWAYS
        run.guard = guard
    return run.conditions[branch]


def _settle(run: Run, value: Value | None) -> None:
    # An empty global container is there to be filled, by code that is not run here.
    if type(value) is Sequence and value.kind != "tuple" and not value.items:
        value.open = True
    for table in registries.tables_in(value):
        table.open |= not table.entries
    if value is not None:
        run.library.retained(value)
