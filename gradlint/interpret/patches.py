"""What a program stores into modules and classes that it has imported, and who still sees the old values."""

from __future__ import annotations

import math
from itertools import islice

from gradlint.interpret.choices import narrow, overwrite
from gradlint.interpret.run import Run
from gradlint.interpret.values import MISSING, Class, External, Value
from gradlint.model.guards import ALWAYS

Owner = Class | str | None
"""A class, the path of a module, or the dotted name of one that is not read."""
ENVIRONMENT = "os.environ"
"""Its variables count as its attributes, under names that no attribute can have."""


def note(run: Run, owner: Owner, name: str, old: Value) -> None:
    binding = run.module_frame(run.frame.unit).binding
    run.unpatched.setdefault((owner, name), (old, run.frame.unit, binding[1] if binding else math.inf))


def when_imported(run: Run, owner: Owner, name: str, bound: str | None) -> Value | None:
    """What a name stood for when the running module imported it as `bound`, or was loaded, if not as now."""
    found = run.unpatched.get((owner, name))
    seen = run.patches_seen.get((run.frame.unit.path, bound), 0)
    return found[0] if found and (owner, name) not in islice(run.unpatched, seen) else None


def when_run(run: Run, owner: Owner, name: str) -> Value | None:
    """The same for a statement that is run later than Python would, such as one that saves the original."""
    if not (run.frame.binding and (found := run.unpatched.get((owner, name)))):
        return None
    _, patcher, position = found
    is_after = patcher is run.frame.unit and (run.frame.cls or run.frame.binding[1] >= position) and position < math.inf
    return None if is_after else when_imported(run, owner, name, None)


def external(run: Run, name: str) -> Value:
    value = run.memo.get(name)
    if value is None:
        value = run.memo[name] = run.python.external(name) or run.library.external(name) or External(name)
    return value


def external_member(run: Run, module: str, name: str) -> Value:
    value = external(run, f"{module}.{name}")
    return (when_run(run, module, name) or narrow(run, value)) if run.unpatched else value


def patch_external(run: Run, module: str, name: str, value: Value) -> None:
    old = external(run, f"{module}.{name}")
    note(run, module, name, old)
    run.memo[f"{module}.{name}"] = overwrite(run, old, value, ALWAYS)
    _forget_calls(run)


def set_variable(run: Run, name: str | None, value: Value) -> None:
    if name is None:  # it may be any that was set
        forget_variables(run)
        return
    run.memo.setdefault(f"{ENVIRONMENT}.[{name}]", MISSING)
    patch_external(run, ENVIRONMENT, f"[{name}]", value)


def forget_variables(run: Run) -> None:
    for owner, name in list(run.unpatched):
        if owner == ENVIRONMENT:
            patch_external(run, ENVIRONMENT, name, MISSING)


def variable(run: Run, name: str | None) -> Value:
    """An environment variable. MISSING where the program has not set it."""
    return external_member(run, ENVIRONMENT, f"[{name}]") if (ENVIRONMENT, f"[{name}]") in run.unpatched else MISSING


def patch_class(run: Run, cls: Class, name: str, old: Value | None, value: Value) -> None:
    """A modelled class is shared by all runs, so each keeps its own stores into it."""
    if old is not None:
        note(run, cls, name, old)
    stored = value if old is None else overwrite(run, old, value, ALWAYS)
    if cls.definition is not None:
        cls.attributes[name] = stored
        return
    run.grafts.setdefault(name, {}).pop(cls, None)
    if value is not MISSING and (old is not None or run.guard == ALWAYS):
        run.grafts[name][cls] = stored
    _forget_calls(run)


def _forget_calls(run: Run) -> None:
    """Reads of what is modelled are not logged, so no earlier call can stand for a later one."""
    run.stores.append(0)
    run.repeatable.clear()
    run.library.forget_calls()
