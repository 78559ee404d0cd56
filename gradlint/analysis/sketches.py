"""Decides the writes of one definition without running all that an entry point leads to.

A call that costs more than a glance is given up. If a write's target comes from such a call or went into one, the entry
point runs again with that call followed. A write that could do harm is never called safe.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradlint.analysis import harness, observe
from gradlint.analysis.places import calls_to
from gradlint.analysis.reports import Entry
from gradlint.analysis.results import Results, WriteRun, place_of
from gradlint.index.call_graph import Place
from gradlint.index.project import Project
from gradlint.interpret.focus import Focus, causes
from gradlint.interpret.run import Evaluation, Run
from gradlint.model.limits import LIMITS
from gradlint.source import ir

UNSETTLED = "a call that bears on it was too costly to follow"


def sketch(project: Project, entry: Entry) -> tuple[Run, Results, int]:
    """The last run, and the work of all."""
    wanted, too_costly, work = {entry.place, *entry.focus}, set[ir.Function](), 0
    goal, last_line = entry.focus[0].outermost, _last_line(project, entry)
    while True:
        run, results = harness.run_in_focus(project, entry, focus := Focus(wanted, last_line), too_costly)
        work += run.work()
        if not (focus.given_up or run.truncated):
            is_unconfirmed = run.has_replayed and results.hazards
            return (*harness.run_entry(project, entry), work) if is_unconfirmed else (run, results, work)
        results.doubts |= dict.fromkeys(_at_risk(results), UNSETTLED)
        lacking = {node: found - wanted for node, found in _causes(run, results, goal) if found - wanted}
        if not lacking or run.truncated or work > LIMITS.sketch:
            results.doubts |= dict.fromkeys(() if run.truncated else lacking, UNSETTLED)
            return run, results, work
        wanted = wanted.union(*lacking.values())


def _last_line(project: Project, entry: Entry) -> int:
    summary = project.summary(entry.path) if entry.method and entry.focus == (entry.function,) else None
    return max(site.span.end_line for site in summary.by_key[entry.function.key].sites) if summary else 0


def _at_risk(results: Results) -> Iterator[ir.Node]:
    yield from (place_of(hazard).node for hazard in results.hazards)
    yield from (node for node, runs in results.writes.items() if any(each.spoils or _is_state(each) for each in runs))


def _causes(run: Run, results: Results, goal: Place) -> Iterator[tuple[ir.Node, set[Place]]]:
    for node, runs in results.writes.items():
        own = [each for each in runs if _is_in(each.write.place, goal) or _is_in(each.write.constructor, goal)]
        if own and node not in results.doubts:
            sources = filter(None, (each.write.tensor.memory.unknown_source for each in own))
            yield node, causes(run, sources, filter(None, (each.escaped for each in own)))
    for node, _ in observe.sites_of(run):
        if node in run.unresolved and node not in results.writes and _is_in(run.executed.get(node), goal):
            yield node, causes(run, [run.unresolved[node]], [])


def _is_state(run: WriteRun) -> bool:
    """A call that was given up could have saved such a tensor without being handed it, unless none has run yet."""
    tensor, functions = run.write.tensor, (each.frame.function for each in (run.site, *calls_to(run.site)))
    is_built = any(function and function.definition.name == "__init__" for function in functions)
    return tensor.memory.proven and (tensor.memory.retained or tensor.is_parameter) and not is_built


def _is_in(site: Evaluation | None, goal: Place) -> bool:
    frame = site.frame if site else None
    while frame is not None and frame.function is not None and not frame.function.definition.key:
        frame = frame.parent
    key = frame.function.definition.key if frame and frame.function else ""
    return frame is not None and Place(frame.unit.path, key).outermost == goal
