"""Chooses a file's entry points.

Definitions run from the innermost outward. One whose writes are safe whatever its caller does is settled, and gives
its callers no reason to run. Real callers beat assumptions, so a helper's own run only decides that.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field

from gradlint.analysis import candidates, entries
from gradlint.analysis.candidates import Definition, holds_write
from gradlint.analysis.entries import ALWAYS_ENTERED
from gradlint.analysis.ledger import Ledger
from gradlint.analysis.outward import Outward
from gradlint.source import ir
from gradlint.source.imports import Project
from gradlint.source.mentions import mentions
from gradlint.source.outline import is_main_test

SMALL_FILE = 250
"""Lines. In such a file every caller of a write is run, since that costs little."""

_SIGNS = re.compile(r"import (?:torch|\*)|from torch|def forward\(|\.backward\(|[a-z]_\(|__main__")
SPARE_WORK = 500


@dataclass
class Plan:
    project: Project
    outward: Outward
    ledger: Ledger
    judged: set[ir.Function]
    """What a real training run has been through."""
    mentioned: set[str]
    small: bool
    spare: int
    """The work that is left for definitions which only call a write."""
    unsettled: set[str] = field(default_factory=set)
    """The definitions and methods whose writes hang on their callers."""
    trials: dict[Definition, Ledger] = field(default_factory=dict)
    """The own runs of helpers, which count if no caller leads to them."""
    alike: Counter[frozenset[str]] = field(default_factory=Counter)
    """Functions that hold no write, by what they call. Of a row of factories for one model, the first is enough."""


def run_entries(project: Project, every_public: bool) -> Ledger:
    """With `every_public`, functions that hold a write also run on unknown arguments, for what they do to those."""
    if not _may_use_torch(project):
        return Ledger()
    ledger, outward, body = Ledger(), Outward(project), project.main.body
    trained = _is_program(project, outward) and entries.run_top_level(project, ledger)
    top = {binder.statement for found in project.main.outline().binders.values() for binder in found}
    definitions = _innermost_first([definition for definition in body.definitions if definition in top])
    mentioned = body.names.union(body.attributes, *(_used(definition) for definition in body.definitions))
    lines = project.main.document.text.count("\n")
    plan = Plan(
        project,
        outward,
        ledger,
        set(ledger.entered) if trained else set(),
        mentioned,
        lines <= SMALL_FILE,
        SPARE_WORK * (4 if lines <= SMALL_FILE else 1),
    )
    for definition in definitions:
        before = ledger.work
        if isinstance(definition, ir.Class):
            _visit_class(plan, definition)
        elif definition not in plan.judged:
            _visit_function(plan, definition)
        if not holds_write(definition):
            plan.spare -= ledger.work - before + (plan.trials[definition].work if definition in plan.trials else 0)
    for definition in reversed(definitions):
        _run_left_over(plan, definition, every_public)
    for definition in definitions:
        if isinstance(definition, ir.Class) and holds_write(definition):
            _run_with_other_settings(plan, definition)
    return ledger


def _may_use_torch(project: Project) -> bool:
    """A long file that shows no sign of a tensor is left to its importers."""
    text = project.main.document.text
    return text.count("\n") <= SMALL_FILE or bool(_SIGNS.search(text))


def _innermost_first(definitions: list[Definition]) -> list[Definition]:
    by_name: dict[str, list[Definition]] = {}
    for definition in definitions:
        by_name.setdefault(definition.name, []).append(definition)
    order: list[Definition] = []
    seen: set[Definition] = set()

    def visit(definition: Definition) -> None:
        if definition not in seen:
            seen.add(definition)
            for name in sorted(mentions(definition).names & by_name.keys()):
                for other in by_name[name]:
                    visit(other)
            order.append(definition)

    for definition in definitions:
        visit(definition)
    return order


def _used(definition: Definition) -> set[str]:
    return mentions(definition).names | mentions(definition).attributes


def _callees(definition: Definition) -> set[str]:
    return {path[-1] for path in mentions(definition).called}


def _inherits_write(plan: Plan, definition: Definition, used: set[str]) -> bool:
    """A function that hands a class to a factory adds nothing to that class's own run, so only calls count there."""
    if plan.spare <= 0:
        return False
    named = _callees(definition) | (
        mentions(definition).names if plan.small or isinstance(definition, ir.Class) else set()
    )
    return not plan.unsettled.isdisjoint(named) or plan.outward.is_called_by(definition, used)


def _visit_function(plan: Plan, function: ir.Function) -> None:
    if not holds_write(function):
        if not _inherits_write(plan, function, mentions(function).attributes):
            return
        plan.alike[frozenset(_callees(function))] += 1
        if plan.alike[frozenset(_callees(function))] > 1 and not plan.small:
            return
    if function.name not in plan.mentioned:
        entries.run_function(plan.project, plan.ledger, function)
        return
    if not plan.small:
        trial = Ledger()
        entries.run_function(plan.project, trial, function)
        if not trial.hangs_on_caller and not trial.suspects and _all_reached(function, trial):
            plan.ledger.absorb(trial)
            return
        plan.trials[function] = trial
    plan.unsettled.add(function.name)


def _visit_class(plan: Plan, cls: ir.Class) -> None:
    used = mentions(cls).attributes
    inherits = _inherits_write(plan, cls, used)
    if not inherits and not holds_write(cls):
        return
    own = candidates.methods(cls)
    is_screened = not plan.small and holds_write(cls) and not candidates.is_trainer(cls)
    settled = _settled_alone(plan, cls) if is_screened else set()
    writers = {
        name
        for name, method in own.items()
        if (holds_write(method) and name not in settled) or (inherits and _inherits_write(plan, method, used))
    }
    layered = inherits or (candidates.holds_layer(cls) and "forward" not in settled)
    chosen = [
        name
        for name, method in own.items()
        if method not in plan.judged
        and name != "__init__"
        and (name in ALWAYS_ENTERED or name not in plan.mentioned)
        and ((name in ALWAYS_ENTERED and (layered or plan.small)) or _leads_to(method, own, writers))
    ]
    constructor = own.get("__init__")
    if constructor is not None and constructor not in plan.judged:
        if (
            "forward" not in own
            and cls.bases
            and layered
            and (plan.small or candidates.holds_layer(cls) or cls.name in plan.mentioned)
        ):
            chosen.append("forward")  # an inherited one, which this constructor configures
    elif not chosen:
        return
    trial = Ledger()
    if chosen or (constructor is not None and _leads_to(constructor, own, writers)):
        budget = None if plan.small or holds_write(cls) else entries.CALLER
        entries.run_class(plan.project, trial, cls, dict.fromkeys(chosen, True), again=False, budget=budget)
        plan.ledger.absorb(trial)
    if trial.hangs_on_caller or plan.small:
        plan.unsettled.add(cls.name)
    if plan.small:
        plan.unsettled.update(writers - {"__init__", *ALWAYS_ENTERED})


def _settled_alone(plan: Plan, cls: ir.Class) -> set[str]:
    """Run just the methods that hold a write, with no submodule built. Returns those for which that is enough."""
    own = candidates.methods(cls)
    writers = [name for name, method in own.items() if holds_write(method) and method not in plan.judged]
    writers.sort(key=lambda name: name in plan.mentioned and name not in ALWAYS_ENTERED)
    methods = dict.fromkeys([name for name in writers if name != "__init__"], True)
    if candidates.holds_layer(cls):
        methods["forward"] = True
    trial = Ledger()
    entries.run_class(plan.project, trial, cls, methods, again=False, budget=entries.UNBUILT)
    plan.ledger.work += trial.work
    built = {run.write.constructor.node for runs in trial.writes.values() for run in runs if run.write.constructor}
    layers_ran = all(write in built for write in candidates.all_writes(cls) if candidates.is_layer(write))
    settled: set[str] = set()
    open_: set[str] = set()
    for name, share in trial.methods.items():
        is_helper = name in plan.mentioned and name not in (*ALWAYS_ENTERED, "__init__")
        hangs = share.suspects or share.hangs_on_layers or (share.hangs_on_caller and is_helper)
        involved = {name, *(each.name for each in share.entered if own.get(each.name) is each)}
        if hangs or (not layers_ran and name in ("forward", "__init__")):
            open_ |= involved
        else:
            settled |= involved
            plan.ledger.absorb(share)
            plan.unsettled.update([cls.name] * share.hangs_on_caller)
    return settled - open_


def _leads_to(method: ir.Function, siblings: dict[str, ir.Function], writers: set[str]) -> bool:
    found = [method]
    for current in found:
        used = mentions(current).attributes - {"__init__"}
        found += [sibling for name, sibling in siblings.items() if name in used and sibling not in found]
    return any(each.name in writers for each in found)


def _all_reached(function: ir.Function, trial: Ledger) -> bool:
    """Whether the run took in each possible write, or showed it to be of something else than a tensor."""
    return all(write in trial.writes or write in trial.executed for write in candidates.writes(function.body))


def _run_left_over(plan: Plan, definition: Definition, every_public: bool) -> None:
    """What no caller has led to is judged on its own."""
    entered = plan.ledger.entered

    def is_wanted(function: ir.Function) -> bool:
        is_probed = every_public and entries.is_public(function.name)
        if function in entered and not is_probed:
            return False
        is_only_caller = function is definition and function.name in plan.unsettled and plan.small
        return holds_write(function) or (is_only_caller and not is_probed)

    def is_judged(function: ir.Function) -> bool:
        """A private helper that its callers passed by is only for other paths than those of training."""
        is_private = definition.name.startswith("_") or (function.name[0] == "_" and not function.name.endswith("__"))
        callers = (each for each in entered if function.name in _callees(each))
        return function not in entered and not (is_private and not plan.ledger.exhausted and any(callers))

    if isinstance(definition, ir.Function):
        if is_wanted(definition) and definition in plan.trials and is_judged(definition):
            plan.ledger.absorb(plan.trials[definition])
        elif is_wanted(definition):
            entries.run_function(plan.project, plan.ledger, definition, is_judged(definition))
    elif holds_write(definition) and (left := list(filter(is_wanted, candidates.methods(definition).values()))):
        called = {name for method in left for name in mentions(method).attributes}
        left.sort(key=lambda method: method.name in called)
        methods = {method.name: is_judged(method) for method in left if method.name != "__init__"}
        entries.run_class(plan.project, plan.ledger, definition, methods, again=every_public)


def _run_with_other_settings(plan: Plan, cls: ir.Class) -> None:
    """A write in `forward` that the constructor's defaults rule out is there for callers that pass something else."""
    own, ledger = candidates.methods(cls), plan.ledger
    if "forward" not in own or "__init__" not in own or own["forward"] in plan.judged:
        return
    possible = [write for write in candidates.all_writes(own["forward"]) if not candidates.is_layer(write)]
    missed = {write for write in possible if write not in ledger.writes and write not in ledger.executed}
    if missed and any(type(each.default) is ir.Constant for each in own["__init__"].parts()[0].positional):
        trial = Ledger()
        entries.run_class(plan.project, trial, cls, {"forward": True}, again=False, defaults=False)
        ledger.absorb(trial.about(missed))


def _is_program(project: Project, outward: Outward) -> bool:
    body = project.main.body
    if any(isinstance(s, ir.If) and is_main_test(s.test) for s in body.statements):
        return True
    if candidates.trains(body) or candidates.writes(body) or candidates.UNSEEN_WRITES & body.attributes:
        return True
    acts = any(isinstance(s, (ir.Evaluate, ir.For, ir.While, ir.With)) for s in body.statements)
    return acts and outward.leads_to_write(body)
