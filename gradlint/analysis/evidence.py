"""Turns hazards into events: places become spans, and the evidence for repairs is worked out."""

from __future__ import annotations

from collections.abc import Iterator

from gradlint import events
from gradlint.analysis.ledger import Ledger, Occurrence, site_of
from gradlint.autograd.state import Backward, Forbidden, Freed, Memory, Node, Save, SavedInference, Stale, Tensor, Write
from gradlint.findings import Span
from gradlint.interpret.run import Site
from gradlint.interpret.values import Choice, Sequence, Unknown, Value
from gradlint.source import ir
from gradlint.source.outline import root_name
from gradlint.torch_api.tensors import TensorValue

MAX_SAVES = 6
MAX_NAME = 60


def span(site: Site, node: ir.Node | None = None) -> Span:
    return site.frame.unit.span(node or site.node)


def _text(site: Site, node: ir.Node | None) -> str:
    text = site.frame.unit.text(node) if node else ""
    return text if len(text) <= MAX_NAME else ""


def _calls(site: Site) -> Iterator[Site]:
    """The calls that lead to a site, innermost first. An entry point is called from nowhere."""
    outer = site.frame.site
    while outer is not None and not isinstance(outer.node, (ir.Function, ir.Class)):
        yield outer
        outer = outer.frame.site


def callers(site: Site) -> tuple[Span, ...]:
    return tuple(span(outer) for outer in reversed(list(_calls(site))))


def _operands(site: Site) -> Iterator[tuple[ir.Expression, Value]]:
    """The expressions of a site, with the values that they had."""
    node, first = site.node, site.first
    if type(node) is ir.Call:
        if first is not None and type(node.function) is ir.Attribute:
            yield node.function.value, first
        if not any(type(argument) is ir.Starred for argument in node.arguments):
            yield from zip(node.arguments, site.arguments, strict=False)
        keywords = site.keywords or {}
        yield from ((value, keywords[key]) for key, value in node.keywords if key in keywords and key)
        return
    expressions: tuple[ir.Expression, ...] = ()
    if site.target is not None and isinstance(node, (ir.Assign, ir.Augmented)):
        expressions = (site.target.value, site.target.index, *([node.value] if type(node) is ir.Assign else []))
    elif type(node) is ir.Augmented:
        expressions = (node.target, node.value)
    elif type(node) is ir.Subscript:
        expressions = (node.value, node.index)
    elif isinstance(node, (ir.Binary, ir.Compare)):
        expressions = (node.left, node.right)
    elif type(node) is ir.Unary:
        expressions = (node.operand,)
    elif type(node) is ir.Attribute:
        expressions = (node.value,)
    if first is not None:
        yield from zip(expressions, (first, *site.arguments), strict=False)


def _tensors(value: Value) -> Iterator[Tensor]:
    if type(value) is Choice:
        for _, option in value.options:
            yield from _tensors(option)
    elif type(value) is TensorValue:
        yield value.tensor
    elif type(value) is Unknown and value.shadow is not None:
        yield value.shadow.tensor


def _holding(site: Site, wanted: Tensor | Memory) -> list[ir.Expression]:
    """The expressions of a site whose value is this tensor, or lies in this memory."""
    found, pending = [], list(_operands(site))
    for expression, value in pending:
        if type(expression) is ir.Display and type(value) is Sequence and len(expression.items) == len(value.items):
            pending += zip(expression.items, value.items, strict=True)
        elif any(wanted in (tensor, tensor.memory) for tensor in _tensors(value)):
            found.append(expression)
    return found


def _target(write: Write, indexed: bool) -> ir.Expression | None:
    site: Site = write.place
    node = site.node
    if site.target is not None:
        return site.target.value
    if type(node) is ir.Augmented:
        return node.target.value if indexed and type(node.target) is ir.Subscript else node.target
    if write.form == "out" and type(node) is ir.Call:
        return next((value for key, value in node.keywords if key == "out"), None)
    return next(iter(_holding(site, write.tensor)), None)


def _is_private(occurrence: Occurrence) -> bool:
    write = occurrence.write
    memory, frame = write.tensor.memory, write.place.frame
    local = memory.doubt is None and memory.born > frame.time and not write.tensor.hidden
    return local and not (write.seen or occurrence.unrecorded or occurrence.escaped)


def written(write: Write, ledger: Ledger) -> events.Write:
    site, place = site_of(write), write.place
    runs = ledger.writes.get(site.node, [])
    if write.constructor is not None:
        built = write.constructor.node
        runs = [
            run
            for found in ledger.writes.values()
            for run in found
            if run.write.constructor is not None and run.write.constructor.node is built
        ]
    target = _target(write, any(run.write.indexed for run in runs))
    own = target.name if type(target) is ir.Name else root_name(target) if type(target) is ir.Subscript else None
    aliases = {name for run in runs for name in run.write.aliases if run.write.place.node is place.node}
    return events.Write(
        span=span(site),
        form=write.form,
        operation=write.operation,
        name="" if site is not place else _text(place, target),
        target=span(place, target) if target and site is place else None,
        constructor=span(write.constructor) if write.constructor else None,
        callers=callers(place) + ((span(place),) if site is not place else ()),
        private=bool(runs) and all(map(_is_private, runs)),
        aliases=tuple(sorted(aliases - {own})) if site is place else (),
        keeps_dtype=all(run.write.keeps_dtype for run in runs),
        differentiable_value=any(run.differentiable_value for run in runs),
    )


def _is_within(site: Site, call: Site) -> bool:
    return site is call or any(outer is call for outer in _calls(site))


def _operand_copies(save: Save) -> Iterator[Span]:
    site: Site = save.node.place
    position = sum(other.tensor is save.tensor for other in save.node.saves if other.time < save.time)
    for call in (site, *_calls(site)):
        if any(
            _is_within(write.place, call) for write in save.memory.writes if call is not site or write.form == "layer"
        ):
            return
        found = _holding(call, save.tensor) or ([] if call is site else _holding(call, save.memory))
        if save.node.in_place is not None and call is site and len(found) > 1:
            found = found[1:]  # the first is the target of the write
        if call is site and found:
            yield span(call, found[min(position, len(found) - 1)])
        elif len(found) == 1 and not any(
            write.tensor.place and _is_within(write.tensor.place, call) for write in save.memory.writes
        ):
            yield span(call, found[0])
        elif call is not site:
            return


def _result_copies(place: Site, memory: Memory) -> Iterator[Span]:
    """Where a new tensor can be cloned before anything else has it."""
    if not isinstance(place.node, (ir.Call, ir.Binary)):
        return
    yield span(place)


def saved(save: Save) -> events.Save:
    site: Site = save.node.place
    if save.role == "result":
        fresh = save.node.in_place is None or save.tensor.place is site
        copies = tuple(_result_copies(site, save.memory)) if fresh or _is_rebound(site) else ()
        return events.Save(span(site), save.node.operation, "result", copies=copies)
    if save.role == "parameter":
        return events.Save(span(site), save.node.operation, "parameter", save.name)
    name = _text(site, next(iter(_holding(site, save.tensor)), None))
    return events.Save(span(site), save.node.operation, "operand", name, tuple(_operand_copies(save)))


def _is_rebound(site: Site) -> bool:
    """An in-place call on a temporary has no other way out than its result."""
    return type(site.node) is ir.Call and all(
        type(expression) is ir.Call for expression, value in _operands(site) if any(_tensors(value))
    )


def _carriers(run: Backward, since: int, goal: Node) -> tuple[events.Carrier, ...]:
    """The edges by which nodes made after `since` lead to the goal in the older graph."""
    leading = {goal}
    for node in reversed(run.reached):
        if node.time < since and any(edge.node in leading for edge in node.edges):
            leading.add(node)
    old = {node for node in run.reached if node.time < since and node.accumulates is None}
    found: dict[events.Carrier, None] = {}
    for node in reversed(run.reached):
        for edge in node.edges if node.time > since else ():
            if edge.node in old and (edge.node in leading or node.in_place is edge.tensor):
                site: Site = node.place
                is_target = node.in_place is not None and node.in_place.memory is edge.tensor.memory
                for expression in (_holding(site, edge.tensor) or _holding(site, edge.tensor.memory))[:1]:
                    found[events.Carrier(_text(site, expression), span(site, expression), is_target)] = None
    return tuple(found)


def _stale(group: list[Stale], ledger: Ledger) -> events.StaleSave:
    first = group[0]
    distinct = {
        (stale.save.node.place.node, stale.save.role, _position(stale.save)): stale.save for stale in reversed(group)
    }
    saves = sorted(distinct.values(), key=lambda save: (save is not first.save, save.time))
    run = first.backward
    return events.StaleSave(
        write=written(first.write, ledger),
        saves=tuple(dict.fromkeys(map(saved, saves[:MAX_SAVES] if first.write.form != "step" else saves[:1]))),
        backward=span(run.place) if run.place else None,
        silent=first.silent,  # type: ignore[arg-type]
        carriers=_carriers(run, first.write.time, first.save.node) if first.write.form == "step" else (),
        notes=first.save.memory.notes,
    )


def _position(save: Save) -> int:
    return save.node.saves.index(save) if save in save.node.saves else 0


def _freed(hazard: Freed) -> events.FreedGraph:
    run, earlier, site = hazard.backward, hazard.earlier, hazard.backward.place
    steps = [
        write
        for node in run.reached
        for save in node.saves
        for write in save.memory.writes
        if write.form == "step" and save.time < write.time < run.time
    ]
    root = next((expression for expression, value in _operands(site) if any(_tensors(value))), None)
    kept = hazard.node.saves
    return events.FreedGraph(
        backward=span(site),
        earlier=span(earlier.place),
        save=saved(kept[0]) if kept else events.Save(span(hazard.node.place), hazard.node.operation, "operand"),
        name=_text(site, root),
        carriers=_carriers(run, earlier.time, hazard.node),
        same_root=run.roots == earlier.roots,
        stepped=span(steps[0].place) if steps else None,
        callers=callers(site),
    )


def _forbidden(hazard: Forbidden, ledger: Ledger) -> events.ForbiddenWrite:
    origin: Site | None = hazard.origin
    lifts = origin is not None and hazard.kind in ("function", "hook", "inference") and type(origin.node) is ir.Call
    return events.ForbiddenWrite(
        write=written(hazard.write, ledger),
        restriction=hazard.kind,
        origin=span(origin) if origin else None,
        operation=hazard.operation,
        use=span(hazard.use) if hazard.use else None,
        copies=(span(origin),)
        if origin and (lifts or hazard.kind == "expanded") and hazard.kind != "inference"
        else (),
        notes=hazard.write.tensor.memory.notes,
    )


def events_of(ledger: Ledger, opt_in: bool) -> Iterator[events.Event]:
    stale: dict[tuple[ir.Node, bool], list[Stale]] = {}
    others: dict[object, Freed | Forbidden | SavedInference] = {}
    for hazard in ledger.hazards:
        if isinstance(hazard, Stale):
            stale.setdefault((site_of(hazard.write).node, bool(hazard.silent)), []).append(hazard)
        elif isinstance(hazard, Forbidden):
            others.setdefault((site_of(hazard.write).node, hazard.kind), hazard)
        else:
            others.setdefault(
                hazard.backward.place.node if isinstance(hazard, Freed) else hazard.save.node.place.node, hazard
            )
    for group in stale.values():
        yield _stale(group, ledger)
    for other in others.values():
        if isinstance(other, Forbidden):
            yield _forbidden(other, ledger)
        elif isinstance(other, Freed):
            yield _freed(other)
        else:
            origin = other.save.tensor.base.place
            yield events.InferenceSave(
                saved(other.save), span(origin) if origin else None, callers(other.save.node.place)
            )
    for runs in ledger.writes.values() if opt_in else ():
        yield from _opt_in([run for run in runs if run.write.tensor.memory.proven], ledger)


def _opt_in(runs: list[Occurrence], ledger: Ledger) -> Iterator[events.Event]:
    for run in runs:
        if run.public is not None and not run.write.tensor.hidden:
            memory = run.write.tensor.memory
            parameter = memory.assumption.provenance.parameter
            origin = span(memory.doubt.site, parameter) if memory.doubt.site else None
            yield events.CallerWrite(written(run.write, ledger), run.public.name, parameter.name, origin)
            break
    if tracked := next((run for run in runs if run.in_graph), None):
        yield events.GraphWrite(written(tracked.write, ledger))
