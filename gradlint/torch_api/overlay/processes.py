"""A worker process that is handed a model. Without one, the worker's own run knows as much as its parent's."""

from __future__ import annotations

from gradlint.interpret import calls, containers
from gradlint.interpret.models import instances
from gradlint.interpret.run import Run
from gradlint.interpret.values import External, Function, Instance, Keywords, Unknown, Value
from gradlint.torch_api.overlay import modules, training
from gradlint.torch_api.session import session


def follow(run: Run, callee: Value, keywords: Keywords) -> bool:
    """Runs the target of a `Process` on copies, since no version or graph is shared. False for any other call."""
    target, given = keywords.get("target"), containers.exact(run, keywords.get("args")) or []
    is_process = type(callee) is External and callee.name.endswith("multiprocessing.Process")
    is_process |= type(callee) is Unknown and callee.key == "Process"  # of a context
    if not (is_process and type(target) is Function and any(map(modules.is_module, given))) or "kwargs" in keywords:
        return False
    if run.site.node not in session(run).workers:  # those that one loop starts are alike
        session(run).workers.add(run.site.node)
        seen: dict[Value, Value] = {}
        copies = [instances.copied(run, each, seen) if _holds_weights(each) else each for each in given]
        site, paths = run.site, run.guard
        calls.call(run, target, copies, {})
        run.site, run.guard = site, paths
    return True


def _holds_weights(value: Value) -> bool:
    return type(value) is Instance and (modules.is_module(value) or value.cls.inherits(training.OPTIMIZER))
