"""What a program stores into modules and classes that it has imported, and who still sees the old values."""

from __future__ import annotations

from itertools import islice

from gradlint.interpret.choices import narrow, overwrite
from gradlint.interpret.run import Run
from gradlint.interpret.values import MISSING, Class, External, Value
from gradlint.model.guards import ALWAYS

ENVIRONMENT = "os.environ"
"""Its variables count as its attributes, under names that no attribute can have."""


def note(run: Run, module: str, name: str, old: Value) -> None:
    """`module` is the path of a file, or the dotted name of one that is not read."""
    run.unpatched.setdefault((module, name), (old, run.frame.unit))


def when_imported(run: Run, module: str | None, name: str, bound: str | None) -> Value | None:
    """What a name stood for when the running module imported it as `bound`, or was loaded, if not as now."""
    found = run.unpatched.get((module, name))
    seen = run.patches_seen.get((run.frame.unit.path, bound), 0)
    return found[0] if found and (module, name) not in islice(run.unpatched, seen) else None


def when_loaded(run: Run, module: str | None, name: str) -> Value | None:
    """The same for a statement of another module than the patcher, if that is run later than Python would."""
    is_late = run.frame.binding and (found := run.unpatched.get((module, name))) and found[1] is not run.frame.unit
    return when_imported(run, module, name, None) if is_late else None


def external(run: Run, name: str) -> Value:
    value = run.memo.get(name)
    if value is None:
        value = run.memo[name] = run.python.external(name) or run.library.external(name) or External(name)
    return value


def external_member(run: Run, module: str, name: str) -> Value:
    value = external(run, f"{module}.{name}")
    return (when_loaded(run, module, name) or narrow(run, value)) if run.unpatched else value


def patch_external(run: Run, module: str, name: str, value: Value) -> None:
    old = external(run, f"{module}.{name}")
    note(run, module, name, old)
    run.memo[f"{module}.{name}"] = overwrite(run, old, value, ALWAYS)
    _forget_calls(run)


def set_variable(run: Run, name: str, value: Value) -> None:
    run.memo.setdefault(f"{ENVIRONMENT}.[{name}]", MISSING)
    patch_external(run, ENVIRONMENT, f"[{name}]", value)


def variable(run: Run, name: str | None) -> Value:
    """An environment variable. MISSING where the program has not set it."""
    return external_member(run, ENVIRONMENT, f"[{name}]") if (ENVIRONMENT, f"[{name}]") in run.unpatched else MISSING


def graft(run: Run, cls: Class, name: str, value: Value) -> None:
    """A modelled class is shared by all runs, so each keeps its own stores into it."""
    run.grafts.setdefault(name, {})[cls] = value
    _forget_calls(run)


def _forget_calls(run: Run) -> None:
    """Reads of what is modelled are not logged, so no earlier call can stand for a later one."""
    run.stores.append(0)
    run.repeatable.clear()
    run.library.forget_calls()
