"""Settles a run's assumptions: which of its hazards hold, and what each of them rests on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from functools import cache, partial

from gradlint.analysis import assumptions, optional_arguments
from gradlint.analysis.reports import ONLY_WITH_GRAD, Assumption, Entry
from gradlint.analysis.results import Results, WriteRun, place_of, site_of
from gradlint.autograd import strides
from gradlint.autograd.backward import bypassed_writes, has_tensors
from gradlint.autograd.silent_writes import may_alter_gradient
from gradlint.autograd.state import Forbidden, Freed, Hazard, Stale, Write
from gradlint.interpret import conditions, descriptions, guesses
from gradlint.interpret.premises import of_findings
from gradlint.interpret.run import Run
from gradlint.model.guards import ALWAYS, NEVER, Guard, OutOfBudgetError
from gradlint.model.limits import LIMITS
from gradlint.model.paths import PathSearch
from gradlint.source import ir
from gradlint.torch_api import first_times, stand_ins
from gradlint.torch_api.session import on_gpu, one_sample, session, trained_models

UNNOTICED = "torch does not notice it, and whether it changes a gradient depends on the data"
UNPROVEN_PATH = "it breaks on a path that could not be shown to be possible"
TOO_MANY_PATHS = "its run has too many paths to judge within the budget"
DEFERRED = "it overwrites a saved tensor in a callback, and when that is called is not known"
LATER_PASS = "a later pass of its loop may meet a tensor that an earlier one saved"
BYPASSED = "an old graph saved it, which a later backward pass may reach through code or a key that is not known"
CAUGHT = "torch refuses it, and the program catches the error"
MAYBE_NUMBER = "it is an index of one element, which is saved only if it has a dimension"
MAYBE_VIEW = "it breaks if a copy is a view, which depends on a size, an index or a dtype that is not known"
MAYBE_EXPANDED = "it is a part of an expanded tensor, and its own elements may share memory too"
MAYBE_FROZEN = "torch refuses it unless the parameter is frozen, which code that is not known may have done"
Holds = Callable[[list[Guard]], bool | None]
"""Whether a hazard can happen under these assumptions; None if the search gave up."""


def _is_real(hazard: Hazard) -> bool:
    """Whether what is written, or what a freed node has worked on, is known to be a tensor."""
    if type(hazard) is Freed:
        return has_tensors(hazard.node, hazard.backward)
    memory = hazard.write.tensor.memory if isinstance(hazard, (Stale, Forbidden)) else None
    return memory is None or (memory.proven and not memory.is_keyed)


def _may_be_number(hazard: Stale) -> bool:
    index = hazard.save.tensor
    is_index = hazard.save.node.operation in ("indexing", "subscript assignment")
    return is_index and index.is_single and index.layout.sizes is None and index.dtype != "bool"


def _needs_proof(run: Run, results: Results, hazard: Hazard) -> bool:
    """An unknown callable may be frozen, so that its result can be used again.

    Not so a differentiated loss, unless it comes from a part that the constructor's callers may leave out.
    """
    if type(hazard) is not Freed:
        return False
    model = hazard.node.model
    is_optional = model is not None and any(model.memory.unknown_source is each for each, _ in results.options.values())
    if not is_optional and any(node in hazard.backward.reached for node, _ in hazard.earlier.starts):
        return False
    return not stand_ins.leads_to_trained_model(run, hazard.node)


def _is_guessed(run: Run, hazard: Hazard, premises: list[Guard]) -> bool:
    if type(hazard) is Stale and descriptions.are_listed_apart(run, hazard.save.node.layer, hazard.write.constructor):
        return True
    if type(hazard) is Stale and hazard.write.form != "step" and hazard.write.place.frame.receiver in run.half_built:
        return True  # the run of its own class builds it whole, and decides
    return not assumptions.holds(run, hazard.guard, premises)


def _is_reportable(run: Run, entry: Entry, hazard: Hazard) -> bool:
    is_foreign = run.graph.summary(place_of(hazard).frame.unit.path).is_foreign
    return not (is_foreign or _is_all_installed(run, hazard) or _is_out_of_turn(run, entry, hazard))


def _is_all_installed(run: Run, hazard: Hazard) -> bool:
    """Whether it is an installed package's own affair, in which no line of the project takes part."""
    write, save = getattr(hazard, "write", None), getattr(hazard, "save", None)
    node = save.node if save else getattr(hazard, "node", None)
    places = [place_of(hazard), write and write.constructor, getattr(hazard, "origin", None)]
    places += [node.place, node.constructor] if node else []
    return all(run.project.is_installed(place.frame.unit.path) for place in places if place)


def _is_out_of_turn(run: Run, entry: Entry, hazard: Hazard) -> bool:
    """Whether torch would raise in a top-level statement that ran only to give a global its value.

    The statements around it were skipped. The module's own run has them all, and decides.
    """
    place = hazard.backward.place if type(hazard) is Stale else place_of(hazard)
    if place is None or place.frame.parent is not None:
        return False
    return entry.mode != "twice" and (bool(entry.key) or place.frame.unit is not run.project.main)


def is_refused_from_afar(hazard: Hazard) -> bool:
    """Whether torch refuses the write for what another file has done to its target."""
    origin = hazard.origin if type(hazard) is Forbidden else None
    return origin is not None and origin.frame.unit is not place_of(hazard).frame.unit


def _likeliest(run: Run, hazards: list[Hazard]) -> list[Hazard]:
    stale = [hazard for hazard in hazards if type(hazard) is Stale]
    spoiling = {hazard.write for hazard in stale}
    refused: dict[ir.Node, Guard] = {}
    near: set[ir.Node] = set()
    for hazard in hazards:
        if type(hazard) is Forbidden:
            site = site_of(hazard.write)
            refused[site.node] = run.logic.either(refused.get(site.node, NEVER), hazard.guard)
            if not is_refused_from_afar(hazard):
                near.add(site.node)
    # If another file's setting gets a write refused, and it spoils a save without that, the save is the nearer story.
    for hazard in stale:
        node = site_of(hazard.write).node
        if node in refused and node not in near and run.logic.feasible(run.logic.without(hazard.guard, refused[node])):
            del refused[node]
    return [
        hazard
        for hazard in hazards
        if not (type(hazard) is Forbidden and site_of(hazard.write).node not in refused)
        and not (type(hazard) is Stale and not spoiling.issuperset(hazard.write.rivals or ()))
    ]


def _note_risks(run: Run, results: Results, hazards: list[Hazard], writes: list[Write], literals: list[Guard]) -> None:
    for guard, write in session(run).tape.risks:
        if run.logic.feasible(guard) and assumptions.holds(run, guard, literals):
            site = site_of(write)
            results.doubts[site.node] = UNNOTICED
            results.covers |= dict.fromkeys(hazards, site)
    for hidden in (each for each in hazards if _is_silent(each)):
        results.covers |= dict.fromkeys((each for each in hazards if not _is_silent(each)), place_of(hidden))
    # `out=` records nothing, so its repair lets the backward pass reach saves that no pass has been through.
    if cutting := [hazard for hazard in hazards if type(hazard) is Forbidden and hazard.kind == "out"]:
        for write in writes:
            waiting = (save for save in write.tensor.memory.saves if save.time < write.time and not save.node.was_run)
            if write.tensor.hidden and any(may_alter_gradient(write, save) for save in waiting):
                results.covers |= dict.fromkeys(cutting, site_of(write))


def _is_silent(hazard: Hazard) -> bool:
    return type(hazard) is Stale and bool(hazard.silent)


def _has_path(run: Run, search: PathSearch, guard: Guard, literals: list[Guard]) -> bool | None:
    """As `assumptions.holds`, but a stand-in cannot hide an assumption."""
    if not assumptions.holds(run, guard, literals):
        return False
    return not run.logic.is_vague(guard) or search.has_path([*literals, guard])


def _rests_on(
    run: Run, results: Results, hazard: Hazard, holds: Holds, literals: list[Guard], is_plain: bool
) -> tuple[Assumption, ...]:
    found: list[Assumption] = ["two steps"] if results.entry.mode == "twice" else []
    if type(hazard) is Stale and not hazard.backward.place and _needs_cache(run, results, hazard, literals):
        found.append("cache")
    if type(hazard) is Forbidden and hazard.kind == "out" and optional_arguments.is_entry_option(hazard.write):
        found.append("out")
    raw_inputs = assumptions.settled(run, trained=False)[1:]
    if raw_inputs != literals[1:] and not holds([literals[0], *raw_inputs]):
        found += ["input", "plain code"] if is_plain or results.is_helper else ["input"]
    elif not session(run).tape.backwards and not holds([run.logic.negate(literals[0]), *raw_inputs]):
        found += ["plain code"] if is_plain else ["unknown model"]  # what plain code calls may be a tokenizer, say
    if holds([*literals, run.logic.negate(one_sample(run))]) is False:
        found.append("one sample")
    if type(hazard) is Stale and hazard.save.only_on_cuda and not holds([*literals, run.logic.negate(on_gpu(run))]):
        found.append("gpu")
    if isinstance(hazard, (Stale, Forbidden)) and hazard.only_on == "cpu":
        found.append("cpu")
    if results.training != ALWAYS and holds([*literals, results.training]) is False:
        found.append("eval")
    return tuple(found)


def _needs_cache(run: Run, results: Results, hazard: Stale, literals: list[Guard]) -> bool:
    """Whether it hits optional state, which a call with the default arguments does not bring about."""
    if optional_arguments.is_entry_state(hazard.write):
        return True
    if not optional_arguments.is_handed_down(run, hazard.write):
        return False
    source = hazard.write.tensor.memory.unknown_source
    if source is not None and source.provenance is None:
        return True  # this call has not computed it, so an earlier one left it there
    usual = [conditions.compare(run, "==", *pair) for pair in results.switches]
    return not PathSearch(run.logic).has_path([*literals, *usual, results.training, hazard.guard])


def _flags(run: Run, guard: Guard) -> tuple[str, ...]:
    paths = (run.tested[each].keys()[-2:] for each in run.logic.required(guard) if each in run.tested)
    return tuple(sorted({".".join(path) for path in paths if path}))


def _options(run: Run, results: Results, guard: Guard) -> tuple[str, ...]:
    """The constructor's parameters that must differ from their defaults."""
    same = {name: conditions.compare(run, "==", *pair) for name, pair in results.options.items()}
    return tuple(f"{name}=" for name, is_default in same.items() if not assumptions.holds(run, guard, [is_default]))


def _variants(run: Run, results: Results, guard: Guard) -> set[str]:
    """The strings without which the constructor builds something else."""
    tests = ((key[1], holds) for each in results.settings for key, holds in each.facts.items() if type(key) is tuple)
    return {
        text
        for text, holds in tests
        if type(text) is str and not assumptions.holds(run, guard, [run.logic.negate(holds)])
    }


def _story(hazard: Hazard) -> Hashable:
    """Equal for hazards that differ only in the pass of a loop, or in the outer callers."""
    place = place_of(hazard)
    cause = hazard.save.node.place if type(hazard) is Stale else getattr(hazard, "origin", None)
    return place.node, place.frame.site and place.frame.site.node, type(hazard).__name__, cause and cause.node


def _thinned(run: Run, hazards: list[Hazard]) -> list[Hazard]:
    """A write in nested loops can give thousands."""
    counts, kept = Counter[Hashable](), []
    for hazard in hazards:
        counts[key := (_story(hazard), run.logic.is_vague(hazard.guard))] += 1
        kept += [hazard] * (counts[key] <= LIMITS.like_hazards)
    return kept


def _raises_first(run: Run, search: PathSearch, hazard: Hazard, premises: list[Guard]) -> bool:
    """Asks with every exclusion. A search starts with only the few that mostly decide."""
    raised = (*run.logic.excluded, *session(run).excluded_then.get(hazard, ()))
    return search.has_path([*premises, hazard.guard, *map(run.logic.negate, raised)]) is False


def _searched(
    run: Run, search: PathSearch, hazards: list[Hazard], premises: dict[Hazard, list[Guard]]
) -> tuple[list[Hazard], list[Hazard]]:
    """Those on a path that exists, and those for which the search gave up at places that have none of the first."""
    sure = [hazard for hazard in hazards if not run.logic.is_vague(hazard.guard)]
    found, failures = {place_of(hazard).node for hazard in sure}, Counter[ir.Node]()
    unsure, told = [], set[Hashable]()
    second_search = cache(partial(PathSearch, run.logic, LIMITS.second_searches))
    for hazard in hazards:
        node = place_of(hazard).node
        story = _story(hazard)
        if node in found and type(hazard) is Stale and hazard.write.form == "step":
            continue  # one save tells its story, and no repair has to cover the others
        if run.logic.is_vague(hazard.guard) and failures[node] < LIMITS.failed_searches and story not in told:
            has_path = search.has_path([*premises[hazard], hazard.guard])
            if has_path and _raises_first(run, second_search(), hazard, premises[hazard]):
                continue
            failures[node] += has_path is None
            if has_path:
                sure.append(hazard)
                found.add(node)
                told.add(story)
            elif has_path is None:
                unsure.append(hazard)
    return sure, [hazard for hazard in unsure if place_of(hazard).node not in found]


def _spoils(run: Run, write: Write, literals: list[Guard]) -> bool:
    """Whether it hits a tensor that a graph holds which no backward pass has been through."""
    waiting = (save for save in write.tensor.memory.saves if save.time < write.time and not save.node.was_run)
    return any(assumptions.holds(run, run.logic.both(save.guard, write.guard), literals) for save in waiting)


def _may_overlap(write: Write) -> bool:
    layout = write.tensor.layout
    return write.spreads and not (strides.is_sized(layout) or strides.is_expanded(layout))


def _may_be_refused(write: Write) -> bool:
    base = write.tensor.base
    return base.may_be_frozen and bool(base.needs) and write.form != "step" and not write.unrecorded


def _may_hit_twin(run: Run, write: Write) -> bool:
    """Whether it would break if a copy, of its target or from which that comes, were a view."""
    twins = session(run).twins.get(write.tensor.memory, [])
    sources = [each for each in twins if each.memory.born < write.tensor.memory.born]
    limited = (each.restriction or run.logic.both(each.base.needs, each.base.leaf) for each in sources)
    is_refused = bool(write.in_graph and any(limited)) or any(strides.is_expanded(each.layout) for each in sources)
    waiting = (save for each in twins for save in each.memory.saves if save.time < write.time < save.node.run_time)
    return is_refused or (write.bumps and any(run.logic.both(save.guard, write.guard) for save in waiting))


def settle_hazards(
    run: Run, results: Results, trained: bool, public: ir.Function | None, is_plain: bool = False
) -> None:
    """Moves what has happened since the last call into the results. If the budget runs out, it stays on the tape."""
    state = session(run)
    tape, literals = state.tape, assumptions.settled(run, trained)
    results.has_backward |= bool(tape.backwards)
    results.loops |= min(Counter(each.place.node for each in tape.backwards).values(), default=0) > 1
    results.differentiates |= tape.has_transformed
    hazards, writes = tape.hazards, tape.writes
    known = [run.logic.negate(trained_models(run)), *literals[1:]]
    hazards = [hazard for hazard in hazards if not run.logic.is_ruled_out(hazard.guard)]
    hazards = [hazard for hazard in hazards if getattr(hazard, "write", None) not in state.caught_writes]
    numbers = {each: site_of(each.write).node for each in hazards if type(each) is Stale and _may_be_number(each)}
    results.doubts |= dict.fromkeys(numbers.values(), MAYBE_NUMBER)
    hazards = [hazard for hazard in hazards if hazard not in numbers]
    premises = {each: known if _needs_proof(run, results, each) else literals for each in hazards if _is_real(each)}
    holding = [hazard for hazard, taken in premises.items() if assumptions.holds(run, hazard.guard, taken)]
    unguessed = [run.logic.negate(each) for each in guesses.made_up(run)]
    premises |= {each: [*premises[each], *unguessed] for each in holding if type(each) is Stale}
    likely = of_findings(run, (each.guard for each in holding)) if holding else []
    premises |= {each: [*premises[each], *likely] for each in holding}
    guessed = {each: None for each in holding if _is_guessed(run, each, premises[each])}
    search = PathSearch(run.logic)
    sure, unsure = _searched(run, search, _thinned(run, [each for each in holding if each not in guessed]), premises)
    for hazard in _likeliest(run, [each for each in sure if _is_reportable(run, results.entry, each)]):
        holds = partial(_has_path, run, search, hazard.guard)
        results.rests_on[hazard] = _rests_on(run, results, hazard, holds, premises[hazard][: len(literals)], is_plain)
        results.flags[hazard] = _flags(run, hazard.guard) + _options(run, results, hazard.guard)
        results.variants[hazard] = _variants(run, results, hazard.guard)
        results.hazards.append(hazard)
    for found, reason in ((hazards, ONLY_WITH_GRAD), ([*unsure, *guessed], UNPROVEN_PATH)):
        results.doubts |= {site_of(each.write).node: reason for each in found if isinstance(each, (Stale, Forbidden))}
    results.doubts |= dict.fromkeys(first_times.unsettled_writes(run), LATER_PASS)
    results.doubts |= {site_of(write).node: BYPASSED for write in bypassed_writes(tape)}
    results.doubts |= {site_of(write).node: MAYBE_VIEW for write in writes if _may_hit_twin(run, write)}
    results.doubts |= {site_of(write).node: MAYBE_EXPANDED for write in writes if _may_overlap(write)}
    results.doubts |= {site_of(write).node: MAYBE_FROZEN for write in writes if _may_be_refused(write)}
    results.doubts |= {site_of(write).node: CAUGHT for write in state.caught_writes}
    results.doubts |= {site_of(write).node: reason for write, reason in state.doubted_writes.items()}
    _note_risks(run, results, sure, writes, literals)
    unassumed = assumptions.settled(run, trained=False)[1:]
    for write in writes:
        memory = write.tensor.memory
        shared = (memory, *(each.memory for each in state.twins.get(memory, ())))
        escapes = (state.unsure[each] for each in shared if each in state.unsure)
        escape = next((site for site, time in escapes if time < write.time), None)
        if assumptions.holds(run, write.guard, literals) or site_of(write).node in results.doubts:
            occurrence = WriteRun(
                write,
                assumptions.holds(run, write.in_graph, literals),
                assumptions.holds(run, write.unrecorded, literals),
                assumptions.holds(run, write.value_needs, unassumed if write.tensor.base.is_parameter else literals),
                escape,
                public if memory.assumption is not None else None,
                spoils := _spoils(run, write, []),
                spoils and not _spoils(run, write, unassumed),
            )
            results.writes.setdefault(site_of(write).node, []).append(occurrence)
    tape.hazards, tape.writes, tape.risks = [], [], []


def doubt_deferred_writes(results: Results, began: int) -> None:
    """A callback is run last, but may be called between a save that it overwrites and the backward pass."""
    for node, runs in results.writes.items():
        saves = (save for each in runs if each.write.time > began for save in each.write.tensor.memory.saves)
        if any(save.time < began for save in saves):
            results.doubts.setdefault(node, DEFERRED)


def settle_cut_off(run: Run, results: Results) -> None:
    """What happened before the budget ran out did happen. If that is too much to judge, its writes are undecided."""
    run.truncated = True
    run.logic.renew_budget()
    try:
        settle_hazards(run, results, trained=False, public=None)
    except OutOfBudgetError:
        for write in session(run).tape.writes:
            unjudged = WriteRun(write, bool(write.in_graph), False, True, None, None, spoils=False, is_assumed=False)
            results.writes.setdefault(site_of(write).node, []).append(unjudged)
            results.doubts[site_of(write).node] = TOO_MANY_PATHS
