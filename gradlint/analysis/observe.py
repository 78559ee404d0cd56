"""Turns a finished run into a report: what it shows of each site that it came by, and why."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gradlint.analysis.places import calls_to, holding, span
from gradlint.analysis.reports import Observation, Report, State
from gradlint.analysis.results import Results, WriteRun, place_of
from gradlint.analysis.triage import UNNOTICED
from gradlint.autograd.state import Forbidden, Freed, Hazard, Stale, Write
from gradlint.index.summary import MAIN_METHODS, Site
from gradlint.interpret.run import Evaluation, Run
from gradlint.interpret.values import FALSE, FROM_CALLER, FROM_OUTSIDE, Const, External, Instance, Unknown, Value
from gradlint.model.findings import Span
from gradlint.source import ir
from gradlint.source.bindings import last_name
from gradlint.source.module import ParsedModule
from gradlint.torch_api import tensors, unknowns
from gradlint.torch_api.overlay import modules
from gradlint.torch_api.session import session

RESTRICTIONS = {
    "leaf": "it is a leaf that needs grad, or a view of one",
    "piece": "it is one of several views from {}",
    "function": "it is a view that {} returned",
    "hook": "it is a view that {} made",
    "no_grad": "it is a view made with grad mode off",
    "expanded": "its elements share memory after {}",
    "out": "`out=` is used while gradients are recorded",
    "inference": "it is an inference tensor",
    "unbatched": "it is not batched, and under {} it is given a value that is",
    "captured": "it comes from outside the function that {} transforms",
    **dict.fromkeys(("gradient", "hook gradient"), "it is a gradient that `{}` handed to another branch too"),
}
Judgement = tuple[State, str, Evaluation | None]
"""With its reason, and the place that the reason speaks of."""


def report(run: Run, results: Results, explain: bool) -> Report:
    """With `explain`, each observation gets the places and words that `gradlint audit` shows."""
    sites = dict(sites_of(run))
    run.logic.renew_budget()
    observer = _Observer(run, results, sites, explain)
    found = {
        node: observer.of_writes(runs) for node, runs in results.writes.items() if observer.concerns(runs[0].write)
    }
    by_place: dict[ir.Node, list[Hazard]] = {}
    for hazard in results.hazards:
        by_place.setdefault(place_of(hazard).node, []).append(hazard)
    found |= {node: observer.of_hazards(hazards) for node, hazards in by_place.items()}
    sources = {each.source for each in found.values()}
    for node, (site, _) in sites.items():
        if node in run.executed and node not in found and site.span not in sources:
            found[node] = observer.of_kept(node, site) if site.kind == "keeps" else observer.of_unwritten(node, site)
    entered = {
        f"{unit.path}:{each.key}": _may_be_trained(run, results, made) for each, (unit, made) in run.built.items()
    }
    entered |= {_name(unit, each): trains for each, (unit, trains) in run.entered.items()}
    if not results.entry.key:
        entered[f"{run.project.path}:"] = True
    has_backward = results.has_backward and results.entry.mode != "twice"
    return Report(
        tuple(found.values()),
        entered,
        session(run).unknown_methods,
        run.project.reads,
        run.work(),
        tuple(_name(each.scope.unit, each.definition) for each in run.open_ended),
        results.differentiates or has_backward,
        has_backward,
        results.has_layers,
        results.took_defaults,
        run.truncated,
        run.has_gaps,
        bool(run.focus and (run.focus.given_up or run.truncated)),
        has_backward and not session(run).stand_ins and results.loops,
        has_backward and not session(run).stand_ins and not session(run).has_lent_code,
        session(run).has_lent_training and not has_backward,
        results.returns_loss,
        tuple(_name(unit, each) for each, (unit, _) in run.entered.items() if each in run.cut_off),
        _trained_inside(run),
        run.has_lost_models,
    )


def _trained_inside(run: Run) -> tuple[str, ...]:
    wholes = (each for each in session(run).trained_inside if _has_trainable_weights(run, each))
    parts = (part for whole in wholes for _, _, part in modules.walk(run, whole))
    classes = {cls for part in parts for cls in (part.cls, *part.cls.ancestors)}
    return tuple(
        sorted(f"{cls.scope.unit.path}:{cls.definition.key}" for cls in classes if cls.scope and cls.definition)
    )


def _has_trainable_weights(run: Run, module: Instance) -> bool:
    return any(each.tensor.needs for _, _, each in modules.held_tensors(run, module, "p"))


def _may_be_trained(run: Run, results: Results, made: Instance) -> bool:
    """Not if a program leaves it in eval mode, or if unknown models, which may hold it, have since run without grad."""
    last = session(run).model_calls
    is_left_in_eval = made.attributes.get("training") is FALSE and not results.entry.key
    return not (is_left_in_eval or last.get(False, 0) > made.time > last.get(True, 0))


def _name(unit: ParsedModule, definition: ir.Function | None) -> str:
    return f"{unit.path}:{'' if definition is None else definition.key or f'/{definition.name}'}"


def _holder(site: Evaluation) -> str:
    return _name(site.frame.unit, site.frame.function.definition if site.frame.function else None)


def sites_of(run: Run) -> Iterator[tuple[ir.Node, tuple[Site, ParsedModule]]]:
    """The index's sites in the scopes that ran, by their nodes."""
    entered = {(unit.path, definition.key) for definition, (unit, _) in run.entered.items()}
    for path, frame in run.modules.items():
        for scope in run.graph.summary(path).scopes if not run.project.is_installed(path) else ():
            if scope.sites and ((path, scope.key) in entered or scope.kind in ("program", "class")):
                lines = [site.span.line for site in scope.sites]
                nodes = frame.unit.sites_between(min(lines), max(lines))
                for site in scope.sites:
                    if site.span in nodes:
                        yield nodes[site.span], (site, frame.unit)


class _Observer:
    def __init__(
        self, run: Run, results: Results, sites: dict[ir.Node, tuple[Site, ParsedModule]], explain: bool
    ) -> None:
        self.run, self.results, self.sites, self.explain = run, results, sites, explain
        self.has_callers = bool(results.entry.key)

    def concerns(self, write: Write) -> bool:
        """Leaves out what the index proves to be no tensor, and harmless writes inside installed packages."""
        if write.place.node in self.sites or (write.constructor and write.constructor.node in self.sites):
            return True
        is_installed = self.run.project.is_installed(write.place.frame.unit.path)
        memory = write.tensor.memory
        return memory.proven and (not is_installed or memory.assumption is not None)

    def _observation(self, site: Evaluation, write: Write | None, judgement: Judgement) -> Observation:
        origin = write.constructor if write and write.constructor else site
        source = self.sites.get(origin.node)
        state, reason, where = judgement
        own = site.frame.unit.site_span(site.node)
        found = Observation(own, source[0].span if source else None, state, _holder(write.place if write else site))
        if not self.explain:
            return found
        return replace(found, name=_target(write) if write else "", reason=reason, where=span(where) if where else None)

    def of_hazards(self, hazards: list[Hazard]) -> Observation:
        hazard = min(reversed(hazards), key=lambda each: len(self.results.rests_on[each]))
        write = getattr(hazard, "write", None)
        return replace(
            self._observation(place_of(hazard), write, _breaks(hazard)),
            is_open=self.has_callers,
            is_write=write is not None,
            on_leaf=type(hazard) is Forbidden and hazard.kind == "leaf",
            needs_backward=type(hazard) is not Forbidden and not self._has_own_pass(hazard),
            rests_on=self.results.rests_on[hazard],
            flags=tuple(sorted({self.results.flags[each] for each in hazards})),
            variants=tuple(sorted(set.intersection(*(self.results.variants[each] for each in hazards)))),
            files=tuple(sorted({site.frame.unit.path for each in hazards for site in _involved(each)})),
        )

    def _has_own_pass(self, hazard: Hazard) -> bool:
        return isinstance(hazard, (Stale, Freed)) and bool(hazard.backward.place) and self.results.entry.mode != "twice"

    def of_writes(self, runs: list[WriteRun]) -> Observation:
        proven = [each for each in runs if each.write.tensor.memory.proven]
        doubts = [(each, doubt) for each in proven or runs if (doubt := _doubt(each))]
        worst = doubts[0][0] if doubts else max(runs, key=lambda each: len(each.write.tensor.memory.saves))
        site, is_general = worst.site, self.results.entry.mode in ("alone", "configurable")
        is_open = (self.results.took_defaults and bool(proven)) or worst.write.form == "step"
        if site.node in self.results.doubts:
            judgement: Judgement = "suspect", self.results.doubts[site.node], None
        elif doubts:
            judgement = doubts[0][1]
            is_open |= any(_callers_may_know(each) for each, _ in doubts)
        elif any(each.spoils for each in runs) and (is_general or not self.results.is_differentiated):
            judgement = "suspect", "it overwrites a saved tensor, but no backward pass was seen to need that", None
        elif self.has_callers and not self.results.has_backward and any(_is_saved_later(each.write) for each in runs):
            judgement = "suspect", "a second call before the backward pass would overwrite what this one saves", None
        elif self.run.has_gaps and any(each.spoils for each in runs):
            judgement = "suspect", "it overwrites a saved tensor, and a call that may need it was not followed", None
        elif any(each.spoils and _may_be_lent(self.run, each.write) for each in runs):
            judgement = (
                "suspect",
                "it overwrites a saved tensor, whose graph may come back through an unknown object",
                None,
            )
        else:
            judgement = _safe(worst, runs) if proven else ("plain", "", None)
        is_part = self.results.entry.method not in ("", *MAIN_METHODS) and not self.results.has_backward
        on_state = is_part and any(_hits_older_state(each.write) for each in proven)
        is_open = self.has_callers and (is_open or on_state or judgement[0] == "suspect")
        is_sure = any(each.spoils and not each.is_assumed for each in runs)
        found = self._observation(site, worst.write, judgement)
        is_unnoticed = self.results.doubts.get(site.node) == UNNOTICED
        found = replace(found, is_presumed=any(_is_presumed(each.write) for each in runs), on_state=on_state)
        is_cut_short = self.run.truncated and any(_may_yet_harm(self.run, each.write) for each in runs)
        found = replace(found, is_unnoticed=is_unnoticed, is_cut_short=is_cut_short)
        return replace(found, is_open=is_open, is_tensor=bool(proven), spoils=is_sure)

    def of_unwritten(self, node: ir.Node, site: Site) -> Observation:
        """For a site that ran and wrote no tensor that is known."""
        evaluation, unknown = self.run.executed[node], self.run.unresolved.get(node)
        flag = (evaluation.keywords or {}).get("inplace")
        is_off = type(flag) is Const and not flag.value
        state: State = "plain"
        reason, is_open = "", site.kind in ("backward", "step", "inference")
        if site.kind == "layer" and not is_off and not self._is_followed(evaluation):
            state, reason = "idle", "no entry point was seen to call this layer"
            is_open = self.results.entry.method in ("", "__init__") or self.results.took_defaults
        if unknown is not None and not is_off and site.kind not in ("backward", "inference"):
            is_argument = type(unknown) is Unknown and unknown.origin == FROM_CALLER
            state, reason = "argument" if is_argument else "unknown", _unresolved(node, unknown)
            is_whole = type(unknown) is Unknown and unknown.parent is None
            is_open |= site.is_tensor or (type(unknown) is Unknown and bool(unknown.provenance) and is_whole)
            is_open &= type(unknown) is not External
        is_write = site.kind not in ("backward", "inference")
        found = Observation(site.span, site.span, state, _holder(evaluation), is_open and self.has_callers, is_write)
        return replace(found, is_tensor=site.is_tensor, reason=reason if self.explain else "")

    def of_kept(self, node: ir.Node, site: Site) -> Observation:
        evaluation = self.run.executed[node]
        kept = any(tensor.has_graph() for _, tensor in tensors.inside(self.run, list(evaluation.arguments)))
        kept &= site.attribute not in self.results.renewed
        return Observation(site.span, site.span, "suspect" if kept else "plain", _holder(evaluation), is_write=False)

    def _is_followed(self, call: Evaluation) -> bool:
        """Whether the flag went to code with source, whose own sites then speak for it."""
        name = last_name(call.node) if type(call.node) is ir.Call else ""
        return name == "__init__" or any(each.name == name for each in (*self.run.built, *self.run.entered))


def _unresolved(node: ir.Node, value: Value) -> str:
    if type(value) is External:
        return f"`{value.name}` is not modelled"
    if type(value) is Instance:
        return "none of its optimizer's weights was seen to get a gradient"
    if type(node) is ir.Call:
        return f"what `{last_name(node)}` is called on is not known"
    return "nothing shows whether the target is a tensor"


def _target(write: Write) -> str:
    site: Evaluation = write.place
    node = site.node
    target = site.target or (node.target if type(node) is ir.Augmented else None)
    target = target.value if type(target) is ir.Subscript else target
    target = target or next(iter(holding(site, write.tensor)), None)
    return "" if write.at_constructor or target is None else ir.dotted(target) or site.frame.unit.text(target)


def _named(operation: str) -> str:
    return operation if operation[:1].isalpha() else f"`{operation}`"


def _involved(hazard: Hazard) -> Iterator[Evaluation]:
    places = [place_of(hazard)]
    if isinstance(hazard, Stale):
        places += hazard.save.node.place, hazard.backward.place
    elif isinstance(hazard, Freed):
        places += hazard.node.place, hazard.earlier.place
    elif isinstance(hazard, Forbidden):
        places += hazard.origin, hazard.use
    return (site for place in places if place for site in (place, *calls_to(place)))


def _breaks(hazard: Hazard) -> Judgement:
    if isinstance(hazard, Stale):
        node = hazard.save.node
        return "breaks", f"{_named(node.operation)} saved it, and the backward pass needs it", node.place
    if isinstance(hazard, Forbidden):
        return "breaks", RESTRICTIONS[hazard.kind].format(hazard.operation), hazard.origin
    return "breaks", "the backward pass goes wrong", None


def _callers_may_know(run: WriteRun) -> bool:
    memory = run.write.tensor.memory
    source = memory.unknown_source
    if not memory.proven and not (memory.assumption or run.write.tensor.base.needs):
        return False  # nothing shows that it is a tensor, and no caller can make it need grad
    return source is None or source.origin != FROM_OUTSIDE


def _is_presumed(write: Write) -> bool:
    memory = write.tensor.memory
    is_refusable = memory.unknown_source is not None or write.tensor.restriction is not None or write.form == "out"
    return memory.unsaved_at < write.time or (memory.is_strange and is_refusable)


def _may_be_lent(run: Run, write: Write) -> bool:
    state, saves = session(run), write.tensor.memory.saves
    if any(save.time <= state.graph_lent_at for save in saves):
        return True
    earlier = [save.node for save in saves if save.time <= state.stranger_used_at]
    return bool(earlier) and not unknowns.escaped_graphs(run).isdisjoint(earlier)


def _may_yet_harm(run: Run, write: Write) -> bool:
    """Whether it overwrites a save that is not freed, or a tensor that outlives the passes of an unfinished loop."""
    memory = write.tensor.memory
    is_held = any(save.time < write.time and not save.node.freed for save in memory.saves)
    return is_held or any(memory.born <= began < write.time for began in run.unfinished)


def _is_saved_later(write: Write) -> bool:
    """Whether it writes state that outlives the call, which then saves it."""
    memory = write.tensor.memory
    is_state = memory.retained and memory.born < write.place.frame.time and not write.tensor.is_parameter
    return is_state and not write.tensor.hidden and write.bumps and any(each.time > write.time for each in memory.saves)


def _hits_older_state(write: Write) -> bool:
    frames = (each.frame for each in (write.place, *calls_to(write.place)))
    began, memory = min((each.time for each in frames if each.function), default=0), write.tensor.memory
    return memory.retained and memory.born < began and write.bumps and not write.tensor.is_parameter


def _doubt(run: WriteRun) -> Judgement | None:
    memory = run.write.tensor.memory
    unknown = memory.unknown_source
    if unknown is not None and memory.assumption is not None:
        return "argument", f"{unknown.reason}, which the caller may have saved", unknown.site
    if unknown is not None and not memory.proven and not run.write.tensor.is_parameter:
        return "unknown", "nothing shows whether the target is a tensor", None
    if unknown is not None:
        return "unknown", f"where it comes from is not known: {unknown.reason}", unknown.site
    if run.escaped is not None:
        return "unknown", "it went through code that is not modelled, which may have saved it", run.escaped
    return None


def _safe(run: WriteRun, runs: list[WriteRun]) -> Judgement:
    write = run.write
    memory, base = write.tensor.memory, write.tensor.base
    shown = f"`{name}`" if (name := ir.dotted(next(iter(holding(write.place, write.tensor)), None))) else "it"
    if earlier := [save for save in memory.saves if save.time < write.time]:
        node = earlier[-1].node
        is_checked = write.bumps and write.tensor.counter is earlier[-1].tensor.counter and not earlier[-1].is_unchecked
        why = "no backward pass runs through that after this write" if is_checked else "this write changes no gradient"
        return "safe", f"{_named(node.operation)} saved {shown}, but {why}", node.place
    if base.is_parameter or not any(each.in_graph for each in runs):
        return "safe", f"nothing has saved {shown} for a backward pass", base.place
    reason = f"{_named(base.operation)} does not keep its result, and nothing has saved {shown} since"
    return "safe", reason, base.place


def hazard_span(hazard: Hazard) -> Span:
    site = place_of(hazard)
    return site.frame.unit.site_span(site.node)
