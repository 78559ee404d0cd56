"""Variables, and the names of modules and classes, which get their values when they are first used."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from gradlint.index import load_order
from gradlint.interpret import conditions, expressions, guesses, import_time, patches, registries, statements
from gradlint.interpret.choices import narrow, overwrite
from gradlint.interpret.import_time import Act
from gradlint.interpret.patches import external
from gradlint.interpret.run import Frame, Run
from gradlint.interpret.values import Choice, Class, Const, External, Mapping, Module, Sequence, Value
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.source import ir
from gradlint.source.bindings import Binder, Outline, is_standard, names_in
from gradlint.source.bounds import Imported
from gradlint.source.module import ParsedModule
from gradlint.source.resolver import ModulePath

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
            value = frame.variables.get(name)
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
    value = run.python.builtin(name) or _starred(run, module, name, set())
    if value is None:
        value = module.variables[name] = run.unknown(f"`{name}` is not defined here")
    return value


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
    last = max(frame.pending.binders[each][-1].position for each in import_time.aliases(run, frame, name) or [name])
    return binders[0].position < position < last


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
            _resolve(run, frame, name, frame.pending, import_time.edits(run, frame, name))
    return frame.variables.get(name)


def _resolve(run: Run, frame: Frame, name: str, outline: Outline, edits: list[Binder]) -> None:
    binders = outline.binders.get(name, [])
    if not binders:
        _starred(run, frame, name, set())
    elif aliases := import_time.aliases(run, frame, name):
        assert frame.resolved is not None
        frame.resolved.update(aliases)
        found = {each for alias in aliases for each in (*outline.binders[alias], *import_time.edits(run, frame, alias))}
        _bind(run, frame, name, sorted(found, key=lambda each: each.position), shared=aliases)
        _settle(run, frame.variables.get(name))
    elif outline.stars and (star := import_time.later_star(run, frame, name)):
        with importing(run, frame):
            frame.variables[name] = imported(run, replace(star, member=name))
    elif len(binders) == 1 and type(only := binders[0].statement) is ir.Import:
        caller, run.frame = run.frame, frame
        frame.variables[name], run.frame = imported(run, only, is_late=True), caller
        if edits:
            _bind(run, frame, name, edits)
    elif type(binders[-1].statement) is ir.Class and (waiting := import_time.by_attribute(run, frame, name, edits)):
        _bind(run, frame, name, binders)
        if type(cls := frame.variables.get(name)) is Class:
            cls.patches = {key: partial(_bind, run, frame, name, stores) for key, stores in waiting.items()}
    else:
        _bind(run, frame, name, sorted(binders + edits, key=lambda each: each.position))
        if name in outline.lost and name in frame.variables and run.library.holds_data([frame.variables[name]]):
            frame.variables[name] = run.unknown(f"`{name}` is assigned again in a loop or a `with` block")
        _settle(run, frame.variables.get(name))


def load(run: Run, importer: str, imported: Imported, paths: Guard) -> None:
    """Goes through the files that a program's import is the first to run, for what they change outside themselves."""
    for path in load_order.files_of(run.project, importer, imported):
        before = run.loaded.get(path, NEVER)
        if run.logic.without(paths, before):
            # One that is imported under a second condition is taken to be so always, which bounds the work.
            fresh, run.loaded[path] = (run.logic.negate(before), ALWAYS) if before else (paths, paths)
            unit = run.project.unit(path) if import_time.may_act(run, path) else None
            due = import_time.acts_of(run, run.module_frame(unit), bool(before)) if unit else []
            for inner, is_tested in load_order.imports_of(run.project, path):
                _act(run, unit, due, inner, fresh)
                load(run, path, inner, run.logic.both(fresh, _taken(run, path, inner)) if is_tested else fresh)
                run.patches_seen.setdefault((path, inner.bound), len(run.unpatched))
            run.patches_seen.setdefault((path, None), len(run.unpatched))
            _act(run, unit, due, None, fresh)


def _taken(run: Run, path: str, imported: Imported) -> Guard:
    """When a module makes an import that stands under an `if`. It is asked only if that could change something."""
    files = load_order.files_of(run.project, path, imported)
    unit = run.project.unit(path) if any(import_time.may_act(run, each) for each in files) else None
    if unit is None or not ((binder := import_time.binder_of(unit.outline(), imported)) and binder.arms):
        return NEVER
    with importing(run, run.module_frame(unit)):
        return _within(run, binder)


def _act(run: Run, unit: ParsedModule | None, due: list[Act], before: Imported | None, paths: Guard) -> None:
    """Runs those of a module's acts that come before an import of its own, or else all that are left."""
    if not (unit and due):
        return
    frame, limit = run.module_frame(unit), import_time.position_of(unit.outline(), before)
    assert frame.pending and frame.resolved is not None
    ready = [name for binder, name in due if name and binder.position < limit]
    for name in (each for each in ready if each not in frame.resolved):
        frame.resolved.add(name)
        _resolve(run, frame, name, frame.pending, [])
    while due and due[0][0].position < limit:
        binder, patched = due.pop(0)
        if patched is None:
            _switch_mode(run, frame, binder, paths)
        else:
            _bind(run, frame, patched, [binder], paths)


def _switch_mode(run: Run, frame: Frame, switch: Binder, paths: Guard) -> None:
    """Code that is not run could switch back, so the other paths go on too, though no finding may rest on them."""
    lasts, before = run.logic.atom(), (run.frame, run.guard, run.site)
    run.frame = frame
    run.guard = run.logic.both(paths, _within(run, switch))
    run.unlikely.append(run.logic.without(run.guard, lasts))
    run.guard = run.logic.both(run.guard, lasts)
    statements.execute(run, (switch.statement,))
    run.frame, run.guard, run.site = before


def patch(run: Run, module: Module, name: str, value: Value) -> None:
    """`module.name = value`."""
    if unit := run.project.unit(module.location.file) if module.location.file else None:
        frame = run.module_frame(unit)
        if (old := member(run, frame, name)) is not None:
            patches.note(run, unit.path, name, old)
        frame.variables[name] = value if old is None else overwrite(run, old, value, ALWAYS)
        run.stores.append(frame.time)


@contextmanager
def importing(run: Run, frame: Frame) -> Iterator[None]:
    """Run statements of a module or a class body as if it were being imported, apart from what is running now."""
    before = run.frame, run.guard, run.raised, run.site, run.inexact_since, run.repeats, run.loop, frame.binding
    run.frame, run.guard, run.inexact_since, run.repeats, run.loop = frame, ALWAYS, 0, 1, None
    with run.library.at_import():
        yield
    run.frame, run.guard, run.raised, run.site, run.inexact_since, run.repeats, run.loop, frame.binding = before


def _bind(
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
            run.guard = paths if own == {statement} else run.logic.both(paths, _within(run, binder))
            if run.guard:
                _execute_apart(run, frame, statement)


def _within(run: Run, binder: Binder) -> Guard:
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
            imports = [
                statement for statement in branch.body if type(statement) is ir.Import and not is_standard(statement)
            ]
            optional = any(type(imported(run, statement)) is External for statement in imports)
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


def imported(run: Run, statement: ir.Import, is_late: bool = False) -> Value:
    """An import that is run late would have come before any patch."""
    location = run.project.resolve(run.frame.unit.path, statement.module, statement.level)
    if location is None:
        name = _full_name(run, statement)
        if statement.member is None:
            return external(run, name)
        original = patches.when_imported(run, name, statement.member, statement.bound) if is_late else None
        return original or external(run, f"{name}.{statement.member}")
    module = Module(location)
    if statement.member is None:
        return module
    if is_late and (original := patches.when_imported(run, location.file, statement.member, statement.bound)):
        return original
    if found := module_member(run, module, statement.member):
        return found
    if location.folder and statement.level:  # a compiled extension, whose functions are no methods of a model
        return external(run, f".{statement.member}")
    return run.unknown(f"`{statement.member}` could not be imported")


def _full_name(run: Run, statement: ir.Import) -> str:
    """Of the imported module. Models go by it, also where an installed package imports its own parts."""
    package = run.project.installed_name(os.path.dirname(run.frame.unit.path)) if statement.level else ""
    outer = package.rsplit(".", statement.level - 1)[0] if package else "." * (statement.level - 1)
    return f"{outer}.{statement.module}".removesuffix(".") if statement.level else statement.module


def why_unknown(run: Run, value: External) -> str:
    package = value.name.partition(".")[0]
    if package in run.project.absent:
        return f"`{package}` is imported, but is not installed (see --python)"
    return f"`{value.name}` is not modelled"


def own_module(run: Run) -> Module:
    path = run.frame.unit.path
    return Module(ModulePath(path, os.path.dirname(path) if os.path.basename(path) == "__init__.py" else None))


def namespace(run: Run, module: Module, listed: bool) -> Mapping:
    """A module's `__dict__`. With `listed`, a loop over it meets the classes that the module defines."""
    table = Mapping({}, True, look_up=lambda name: module_member(run, module, name))
    table.on_store = partial(patch, run, module)
    unit = run.project.unit(module.location.file) if listed and module.location.file else None
    classes = [each.name for each in unit.body.definitions if isinstance(each, ir.Class)] if unit else []
    for name in classes if len(classes) <= guesses.MAX_PICKS else ():
        if found := module_member(run, module, name):
            table.entries[name] = found
    return table


def module_member(run: Run, module: Module, name: str, seen: set[str] | None = None) -> Value | None:
    file = module.location.file
    package = run.project.installed_name(file or module.location.folder or "")
    if package and type(modelled := external(run, f"{package}.{name}")) is not External:
        return modelled
    if original := patches.when_run(run, file, name):
        return original
    submodule = run.project.submodule(module.location, name)
    if unit := run.project.unit(file) if file else None:
        frame = run.module_frame(unit)
        value = member(run, frame, name)
        if value is None and (submodule is None or _hides_itself(run, frame, name, submodule)):
            value = _starred(run, frame, name, seen or set())
        if value is not None:
            return narrow(run, value)
    if package and submodule is None and seen is None:
        return modelled  # from a part that is not read
    return Module(submodule) if submodule else None


def _hides_itself(run: Run, package: Frame, name: str, submodule: ModulePath) -> bool:
    """Whether a package star-imports a submodule that offers its own name, as `utils/torch.py` does `torch`."""
    stars = (each for each in (package.pending.stars if package.pending else ()) if each.module.endswith(name))
    is_starred = any(run.project.resolve(package.unit.path, each.module, each.level) == submodule for each in stars)
    unit = run.project.unit(submodule.file) if is_starred and submodule.file else None
    if unit is None or name not in unit.outline().binders:
        return False
    listed = member(run, run.module_frame(unit), "__all__")
    return listed is None or conditions.compare(run, "in", Const(name), listed) == ALWAYS


def _starred(run: Run, frame: Frame, name: str, seen: set[str]) -> Value | None:
    if frame.pending is None or frame.unit.path in seen or name.startswith("_"):
        return None
    seen.add(frame.unit.path)
    may_define = run.project.may_define(frame.unit.path, name)
    for star in (each for each in reversed(frame.pending.stars) if may_define(each.module)):
        location = run.project.resolve(frame.unit.path, star.module, star.level)
        value: Value | None = None
        if location is None:
            value = run.python.external(f"{star.module}.{name}") or run.library.external(f"{star.module}.{name}")
        elif location.file:
            value = module_member(run, Module(location), name, seen)
        if value is not None:
            frame.variables[name] = value
            if frame.resolved is not None and name not in frame.resolved and name in frame.pending.edits:
                frame.resolved.add(name)
                _bind(run, frame, name, frame.pending.edits[name])
            return value
    return None
