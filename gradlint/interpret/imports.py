"""Imports: what one binds, the members of a module, and what a program's imports change outside their own files."""

from __future__ import annotations

import os
from functools import partial

from gradlint.index import load_order
from gradlint.interpret import conditions, guesses, import_time, patches, scopes, statements
from gradlint.interpret.choices import narrow, overwrite
from gradlint.interpret.import_time import Act
from gradlint.interpret.patches import external
from gradlint.interpret.run import Frame, Run
from gradlint.interpret.values import Const, External, Mapping, Module, Value
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.source import ir
from gradlint.source.bindings import Binder
from gradlint.source.bounds import Imported
from gradlint.source.module import ParsedModule
from gradlint.source.resolver import ModulePath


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
        value = scopes.member(run, frame, name)
        if value is None and (submodule is None or _hides_itself(run, frame, name, submodule)):
            value = starred(run, frame, name, seen or set())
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
    listed = scopes.member(run, run.module_frame(unit), "__all__")
    return listed is None or conditions.compare(run, "in", Const(name), listed) == ALWAYS


def starred(run: Run, frame: Frame, name: str, seen: set[str]) -> Value | None:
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
                scopes.bind(run, frame, name, frame.pending.edits[name])
            return value
    return None


def patch(run: Run, module: Module, name: str, value: Value) -> None:
    """`module.name = value`."""
    if unit := run.project.unit(module.location.file) if module.location.file else None:
        frame = run.module_frame(unit)
        if (old := scopes.member(run, frame, name)) is not None:
            patches.note(run, unit.path, name, old)
        frame.variables[name] = value if old is None else overwrite(run, old, value, ALWAYS)
        run.stores.append(frame.time)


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
    with scopes.importing(run, run.module_frame(unit)):
        return scopes.within(run, binder)


def _act(run: Run, unit: ParsedModule | None, due: list[Act], before: Imported | None, paths: Guard) -> None:
    """Runs those of a module's acts that come before an import of its own, or else all that are left."""
    if not (unit and due):
        return
    frame, limit = run.module_frame(unit), import_time.position_of(unit.outline(), before)
    assert frame.pending and frame.resolved is not None
    ready = [name for binder, name in due if name and binder.position < limit]
    for name in (each for each in ready if each not in frame.resolved):
        frame.resolved.add(name)
        scopes.resolve(run, frame, name, frame.pending, [])
    while due and due[0][0].position < limit:
        binder, patched = due.pop(0)
        if patched is None:
            _switch_mode(run, frame, binder, paths)
        else:
            scopes.bind(run, frame, patched, [binder], paths)


def _switch_mode(run: Run, frame: Frame, switch: Binder, paths: Guard) -> None:
    """Code that is not run could switch back, so the other paths go on too, though no finding may rest on them."""
    lasts, before = run.logic.atom(), (run.frame, run.guard, run.site)
    run.frame = frame
    run.guard = run.logic.both(paths, scopes.within(run, switch))
    run.unlikely.append(run.logic.without(run.guard, lasts))
    run.guard = run.logic.both(run.guard, lasts)
    statements.execute(run, (switch.statement,))
    run.frame, run.guard, run.site = before
