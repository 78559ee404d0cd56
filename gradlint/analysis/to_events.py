"""Turns hazards into events, which are plain data: places become spans."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gradlint.analysis import fix_safety, settings_behind
from gradlint.analysis.choosers import chooser, handover
from gradlint.analysis.detach_points import Ties, leaks_of, outdating_write, ties_of
from gradlint.analysis.places import (
    callers,
    holding,
    span,
    text_of,
)
from gradlint.analysis.results import Results, WriteRun, site_of
from gradlint.autograd.state import Forbidden, Freed, Hazard, Save, SavedInference, Stale, Write
from gradlint.interpret.run import Evaluation
from gradlint.model import events
from gradlint.model.findings import Span
from gradlint.source import ir
from gradlint.torch_api.tensors import are_siblings

ONE_SAMPLE = "this fails only for a batch of one sample: with more, matmul saves a copy"
MAX_SAVES = 12


def written(write: Write, results: Results, leader: Write | None = None) -> events.WriteInfo:
    site, place = site_of(write), write.place
    runs = results.writes.get(site.node, [])
    if write.constructor is not None:
        built = write.constructor.node
        runs = [
            run
            for found in results.writes.values()
            for run in found
            if run.write.constructor is not None and run.write.constructor.node is built
        ]
    target = fix_safety.target_of(write, any(run.write.indexed for run in runs))
    on_weights = [run for run in runs if run.write.tensor.base.is_parameter and write.tensor.base.is_parameter]
    return events.WriteInfo(
        span=span(site),
        form=write.form,
        operation=write.operation,
        name="" if site is not place else text_of(place, target),
        constructor=span(write.constructor) if write.constructor else None,
        callers=callers(place) + ((span(place),) if site is not place else ()),
        handover=handover(write),
        chosen=chooser(place, write.operation, write.constructor) if write.constructor else None,
        follows=span(site_of(leader)) if leader else None,
        private=fix_safety.is_private(runs),
        leaf=fix_safety.route_to_leaf(write),
        is_item=fix_safety.is_item(target, results),
        is_update=all(run.write.is_update for run in runs),
        same_dtype_and_strides=all(run.write.same_dtype_and_strides for run in runs),
        resizes=any(run.write.resizes for run in runs),
        differentiable_value=any(run.differentiable_value for run in on_weights or runs),
    )


def saved(save: Save) -> events.SaveInfo:
    info = _saved(save)
    chosen = _chosen(save) if save.role == "result" else None
    return info if chosen is None or chosen == info.span else replace(info, chosen=chosen)


def _chosen(save: Save) -> Span | None:
    layer: Evaluation | None = save.node.layer
    is_indirect = layer is not None and f"{save.node.operation}(" not in layer.frame.unit.text(layer.node)
    return chooser(save.node.place, save.node.operation, layer) or (span(layer) if layer and is_indirect else None)


def _saved(save: Save) -> events.SaveInfo:
    site: Evaluation = save.node.place
    place = span(save.node.constructor or site)
    if save.role == "result":
        return events.SaveInfo(place, save.node.operation, "result", copies=fix_safety.result_copies(save))
    if save.role == "parameter":
        return events.SaveInfo(place, save.node.operation, "parameter", save.name)
    name = text_of(site, next(iter(holding(site, save.tensor)), None))
    copies = tuple(fix_safety.operand_copies(save))
    return events.SaveInfo(place, save.node.operation, "operand", "" if save.node.constructor else name, copies)


def _stale(group: list[Stale], results: Results) -> events.StaleSave:
    first = group[0]
    distinct = {
        (stale.save.node.place.node, stale.save.role, _position(stale.save)): stale.save for stale in reversed(group)
    }
    saves = sorted(distinct.values(), key=lambda save: (save is not first.save, save.time))
    run = first.backward
    ties = ties_of(run, first.write.time, first.save.node) if first.write.form == "step" else Ties()
    needs_one_sample = all("one sample" in results.rests_on.get(stale, ()) for stale in group)
    notes = first.save.memory.notes + (ONE_SAMPLE,) * needs_one_sample
    return events.StaleSave(
        write=written(first.write, results, _leader(group, results)),
        saves=tuple(dict.fromkeys(saved(save) for save in saves[: 1 if first.write.form == "step" else MAX_SAVES])),
        backward=span(run.place) if run.place else None,
        silent=first.silent,
        only_on=first.only_on if all(stale.only_on == first.only_on for stale in group) else "",
        carriers=ties.carriers,
        remedy=ties.remedy,
        by_saver=fix_safety.is_by_saver(first),
        notes=notes + settings_behind.notes(results.picks, first.write.place, first.save.node),
        covers=next((span(results.covers[stale]) for stale in group if stale in results.covers), None),
    )


def _position(save: Save) -> int:
    return save.node.saves.index(save) if save in save.node.saves else 0


def _freed(hazard: Freed) -> events.FreedGraph:
    run, earlier, site = hazard.backward, hazard.earlier, hazard.backward.place
    ties, update = ties_of(run, earlier.time, hazard.node), outdating_write(run, earlier)
    kept = hazard.node.saves
    return events.FreedGraph(
        backward=span(site),
        earlier=span(earlier.place),
        save=saved(kept[0]) if kept else events.SaveInfo(span(hazard.node.place), hazard.node.operation, "operand"),
        carriers=ties.carriers,
        remedy=ties.remedy,
        leaks=leaks_of(run, earlier),
        stepped=span(update.place) if update else None,
        callers=callers(site),
        kept=text_of(site, _assigned(site.node)),
    )


def _assigned(node: ir.Node) -> ir.Expression | None:
    return node.targets[0] if type(node) is ir.Assign else node.target if type(node) is ir.Augmented else None


def _forbidden(group: list[Forbidden], results: Results) -> events.ForbiddenWrite:
    hazard = group[0]
    origin: Evaluation | None = hazard.origin
    return events.ForbiddenWrite(
        write=written(hazard.write, results, _leader(group, results)),
        restriction=hazard.kind,
        only_on=hazard.only_on,
        origin=span(origin) if origin else None,
        operation=hazard.operation,
        use=span(hazard.use) if hazard.use else None,
        copies=tuple(fix_safety.view_copies(hazard)),
        notes=hazard.write.tensor.memory.notes + settings_behind.notes(results.picks, hazard.write.place),
        covers=span(results.covers[hazard]) if hazard in results.covers else None,
        goes_through=any(each.goes_through for each in group),
    )


def _leader(group: list[Stale] | list[Forbidden], results: Results) -> Write | None:
    """An earlier write at another place whose repair cures all these hazards of one write too."""
    leaders = []
    for hazard in group:
        same = {other.write for other in results.nearby if _is_same_mistake(other, hazard)}  # type: ignore[union-attr]
        leader, earlier = None, hazard.write.follows
        while earlier is not None:
            leader, earlier = earlier if earlier in same else leader, earlier.follows
        if hazard.write.tensor.hidden and hazard.write.tensor.memory.retained and type(hazard) is Stale:
            leader = min(same, key=lambda write: write.time, default=leader)  # only a clone at the save cures it
        if leader is None:
            return None
        leaders += [leader] if site_of(leader).node is not site_of(hazard.write).node else []
    return leaders[0] if len(leaders) == len(group) else None


def _is_same_mistake(first: Hazard, later: Stale | Forbidden) -> bool:
    if isinstance(later, Stale):
        return isinstance(first, Stale) and first.save is later.save and first.silent == later.silent
    if not isinstance(first, Forbidden) or (first.kind, first.origin) != (later.kind, later.origin):
        return False
    if later.kind in ("leaf", "out"):  # each statement needs a repair of its own, but not each link of a chain
        return fix_safety.target_of(later.write, False) is first.write.place.node
    return not are_siblings(first.write.tensor, later.write.tensor)


def events_of(results: Results, opt_in: bool) -> Iterator[events.Event]:
    stale: dict[tuple[ir.Node, bool], list[Stale]] = {}
    refused: dict[tuple[ir.Node, str], list[Forbidden]] = {}
    others: dict[ir.Node, Freed | SavedInference] = {}
    for hazard in results.hazards:
        if isinstance(hazard, Stale):
            stale.setdefault((site_of(hazard.write).node, bool(hazard.silent)), []).append(hazard)
        elif isinstance(hazard, Forbidden):
            refused.setdefault((site_of(hazard.write).node, hazard.kind), []).append(hazard)
        else:
            others.setdefault(
                hazard.backward.place.node if isinstance(hazard, Freed) else hazard.save.node.place.node, hazard
            )
    for group in stale.values():
        yield _stale(group, results)
    for refusals in refused.values():
        yield _forbidden(refusals, results)
    for other in others.values():
        if isinstance(other, Freed):
            yield _freed(other)
        else:
            origin = other.save.tensor.base.place
            yield events.InferenceSave(
                saved(other.save), span(origin) if origin else None, callers(other.save.node.place)
            )
    for runs in results.writes.values() if opt_in else ():
        yield from _opt_in([run for run in runs if run.write.tensor.memory.proven], results)


def _opt_in(runs: list[WriteRun], results: Results) -> Iterator[events.Event]:
    for run in runs:
        if run.public is not None and not run.write.tensor.hidden:
            memory = run.write.tensor.memory
            parameter = memory.assumption.provenance.parameter
            origin = span(memory.unknown_source.site, parameter) if memory.unknown_source.site else None
            yield events.CallerWrite(written(run.write, results), run.public.name, parameter.name, origin)
            break
    if tracked := next((run for run in runs if run.in_graph), None):
        yield events.GraphWrite(written(tracked.write, results))
