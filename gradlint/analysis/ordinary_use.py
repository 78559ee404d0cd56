"""What a hazard on which no caller decides rests on, beyond ordinary use. If anything, it is dormant."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gradlint.analysis.reports import Assumption, Entry, Observation
from gradlint.analysis.runs import Runs
from gradlint.index import flags, outward
from gradlint.index.call_graph import Place
from gradlint.index.summary import MAIN_METHODS

WITHOUT_GRAD = "it is trained, while the project only calls it in eval mode or with grad off"
INPUT = "its input needs grad, which it does not in this project"
SETTINGS = "it is reached with other settings or weights than the project gives it"
UNSET = "`{}` is set, which the project does not do"
UNCHOSEN = "it is built with {!r}, which the project does not do"
EVAL = "a backward pass follows it in eval mode"
EVAL_WITH_GRAD = "it runs in eval mode with grad mode on"
CACHE = "a backward pass follows a call that is given state to update, as in decoding"
OUT = "it is given a tensor to write its result to, and an input that needs grad"
ONE_SAMPLE = "a batch has one sample, which the project is not seen to give it"
UNTRAINED = "it is trained, which the project is not seen to do"
GPU = "it runs on CUDA, which the project is not seen to use"
CPU = "it runs on the CPU, for which the project has no fallback"
RETAINED = "its graph is freed between steps, which the project's training loop does not do"
_NEVER_ORDINARY: dict[Assumption, str] = {"eval": EVAL, "out": OUT, "cache": CACHE}


@dataclass(frozen=True)
class Heard:
    """What the callers have shown of a hazard without deciding it."""

    needs_training: bool
    """It does not happen if its function runs with grad off or in eval mode."""
    is_used: bool
    """A caller may lead to it."""
    is_near_training: bool
    """A caller may train, whether or not its run came by it."""
    has_grad: bool
    """A training run has shown that its input needs grad, and has then lost track of the result."""
    is_passed_by: bool
    """It is a method that its object's forward pass calls only under an option."""


def waking(runs: Runs, entry: Entry, hazard: Observation, heard: Heard) -> str:
    """What it would take for the hazard to happen; "" if ordinary use will do."""
    graph, rests_on = runs.entries.graph, hazard.rests_on
    if "gpu" in rests_on and not runs.whole.uses_cuda:
        return GPU
    if not entry.key:
        return ""
    if "cpu" in rests_on and runs.whole.needs_cuda:
        return CPU
    if "eval" in rests_on and not hazard.needs_backward:
        return EVAL_WITH_GRAD
    if found := next((text for assumption, text in _NEVER_ORDINARY.items() if assumption in rests_on), ""):
        return found
    if found := _untaken_option(runs, entry, hazard):
        return found
    is_named = entry.method not in MAIN_METHODS and entry.function.key in graph.summary(entry.path).by_key
    is_named &= bool(entry.method) or not runs.report(entry).has_layers  # a factory's users do not run its model
    if found := _undifferentiated(runs, entry.function, hazard) if heard.needs_training and is_named else "":
        return found
    retaining = (flags.is_ever_set(graph.project, name) for name in ("retain_graph", "retain_variables"))
    if "two steps" in rests_on and heard.is_used and any(retaining):
        return RETAINED
    if heard.has_grad:
        return ""
    if _is_aside(runs, entry, hazard, heard):
        return UNTRAINED
    is_used = heard.is_used or (runs.entries.is_helper(entry) and any(runs.callers(entry)))
    # What torch refuses at once would show in any use with grad, also as a callback that no run has followed.
    is_used |= "plain code" in rests_on and not hazard.needs_backward and bool(graph.users(entry.place))
    if "plain code" in rests_on and (is_used or runs.whole.is_application or _is_private(runs, entry)):
        return INPUT
    if "input" in rests_on and entry.method and is_named and _only_updates(runs, entry, hazard):
        return INPUT
    return INPUT if "input" in rests_on and runs.report(entry).has_layers and _is_top_level(runs, entry) else ""


def unset(runs: Runs, hazard: Observation, is_unset: Callable[[str], bool]) -> str:
    """One of the settings that keep a hazard from happening, if they do. A library's users can set any."""
    if not all(hazard.flags) or not runs.whole.is_application:
        return ""
    found = [next(filter(is_unset, needed), "") for needed in hazard.flags]
    return found[0].removesuffix("=") if all(found) else ""


def holders(runs: Runs, hazard: Observation) -> list[Entry]:
    """The entry points of the function that holds a hazard."""
    path, _, key = hazard.holder.rpartition(":")
    return runs.entries.own(Place(path, key)) if key in runs.entries.graph.summary(path).by_key else []


def _undifferentiated(runs: Runs, function: Place, hazard: Observation) -> str:
    """What a function lacks if all its users turn grad off or drop its graph."""
    graph = runs.entries.graph
    reach = outward.reach(graph, function)
    if reach is None or not (reach.is_served or (hazard.needs_backward and runs.whole.is_application)):
        return ""
    if not (reach.ends or reach.steps):
        return WITHOUT_GRAD if reach.is_served else ""
    names = {graph.scope(each).name for each in reach.relays}
    is_unmet = not hazard.on_leaf and all(_passes_by(runs, step, function, names) for step in reach.steps)
    return UNTRAINED if is_unmet else ""


def _passes_by(runs: Runs, step: Place, function: Place, names: set[str]) -> bool:
    """The index finds users by name, so a model among them is run to see whether it calls any of these methods."""
    scope = runs.entries.graph.scope(step)
    report = runs.report(Entry(step.path, scope.owner, scope.name, mode="configurable"))
    is_whole = report.reached(step) and not (report.exhausted or report.has_gaps)
    return is_whole and not report.reached(function) and not any(map(report.unknown_methods.get, names))


def _untaken_option(runs: Runs, entry: Entry, hazard: Observation) -> str:
    graph = runs.entries.graph
    is_left_out = partial(flags.is_never_given, graph.project, graph.scope(entry.place).name)
    if option := unset(runs, hazard, lambda flag: flag[-1] == "=" and is_left_out(flag[:-1])):
        return UNSET.format(option)
    if hazard.variants and any(graph.users(each.place.outermost) for each in holders(runs, hazard)):
        return next((UNCHOSEN.format(t) for t in hazard.variants if flags.is_never_chosen(graph.project, t)), "")
    return ""


def _is_aside(runs: Runs, entry: Entry, hazard: Observation, heard: Heard) -> bool:
    """Whether it lies where a project that trains keeps its code for decoding and export."""
    report = runs.report(entry)
    if hazard.on_leaf or report.has_backward or report.returns_loss or not runs.whole.is_application:
        return False
    is_optional = entry.mode == "configurable" or all(hazard.flags)
    is_optional |= heard.is_passed_by and not runs.entries.is_used_outside(entry.place, entry.method)
    if entry.method not in ("", *MAIN_METHODS) and is_optional:
        return True
    is_wrapper = "unknown model" in hazard.rests_on and not report.has_layers
    may_be_trained = heard.is_near_training and heard.needs_training  # and not put into eval mode by the wrapper
    return is_wrapper and not may_be_trained and not runs.entries.graph.scope(entry.place).decorators


def _only_updates(runs: Runs, entry: Entry, hazard: Observation) -> bool:
    """A method that returns nothing and starts no backward pass, such as one that keeps statistics, is given data."""
    is_recorded = hazard.needs_backward and not runs.report(entry).has_backward
    return is_recorded and not runs.entries.graph.scope(entry.function).returned


def _is_private(runs: Runs, entry: Entry) -> bool:
    """It is not offered to other projects, so only this one's callers could train through it."""
    name = entry.method or runs.entries.graph.scope(entry.place).name
    return name.startswith("_") and not name.endswith("__")


def _is_top_level(runs: Runs, entry: Entry) -> bool:
    """Whether a model gets raw data: the project trains or serves models, and none of them holds this one."""
    whole, family = runs.whole, [entry]
    if not (whole.is_application or whole.is_for_serving):
        return False
    for member in family:
        for caller in (each for each in whole.callers(member) if each.method and each not in family):
            if entry.place in whole.graph.lineage(caller.place):  # a subclass is the model, and does not hold it
                family.append(caller)
            elif "forward" in whole.methods(caller.place):
                return False
    return True
