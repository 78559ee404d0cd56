"""A worker process that is handed a model. Without one, the worker's own run knows as much as its parent's."""

from __future__ import annotations

from gradlint.interpret import calls, containers
from gradlint.interpret.models import instances
from gradlint.interpret.run import Run
from gradlint.interpret.values import Const, External, Function, Keywords, Unknown, Value
from gradlint.torch_api.overlay import modes, modules
from gradlint.torch_api.session import session


def follow(run: Run, callee: Value, keywords: Keywords) -> bool:
    """Runs the target of a `Process` on copies, since no version or graph is shared. False for any other call."""
    target, given = keywords.get("target"), containers.exact(run, keywords.get("args")) or []
    is_process = type(callee) is External and callee.name.endswith("multiprocessing.Process")
    is_process |= type(callee) is Unknown and callee.key == "Process"  # of a context
    if not (is_process and type(target) is Function and any(map(modules.is_module, given))) or "kwargs" in keywords:
        return False
    started = session(run).workers.setdefault((run.site.node, target.definition), [])
    started.append(given)
    if len(started) == 2:  # the second that a loop starts stands for the rest, whatever their ranks
        given = [_varying(run, *pair) for pair in zip(given, started[0], strict=False)]
    if len(started) <= 2:
        seen: dict[Value, Value] = {}
        site, paths = run.site, run.guard
        with modes.scoped(run, **modes.current(run)):
            calls.call(run, target, [instances.copied(run, each, seen) for each in given], {})
        run.site, run.guard = site, paths
    return True


def _varying(run: Run, value: Value, first: Value) -> Value:
    is_other = type(value) is Const and containers.key_of(first) != value.value
    return run.unknown("it differs from one worker to the next") if is_other else value
