"""The tensors that tie a new graph to an old one, whether a `detach()` is the cure, and where it would go."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from gradlint.analysis.places import Runs, calls_to, holding, operands_of, runs_of, span, tensors_in, text_of, values_of
from gradlint.autograd.state import Backward, Edge, Node, Tensor, Write
from gradlint.interpret.run import Evaluation
from gradlint.interpret.values import NONE, Choice, Instance, Sequence, Value
from gradlint.model.events import DetachPoint, GraphLink, Remedy
from gradlint.source import ir
from gradlint.source.bindings import root_name


class Ties(NamedTuple):
    carriers: tuple[GraphLink, ...] = ()
    remedy: Remedy = ""


def ties_of(run: Backward, since: int, goal: Node) -> Ties:
    """The edges by which nodes made after `since` lead to the goal in the older graph, and what to do about them."""
    leading = {goal}
    for node in reversed(run.reached):
        if node.time < since and any(edge.node in leading for edge in node.edges):
            leading.add(node)
    old = {node for node in run.reached if node.time < since and node.accumulates is None}
    new = [node for node in reversed(run.reached) if node.time > since]
    crossing = [
        (node, edge)
        for node in new
        for edge in node.edges
        if edge.node in old and (edge.node in leading or node.in_place is edge.tensor)
    ]
    is_state = _is_state(crossing, new) and not any(_is_pending_loss(edge, run) for _, edge in crossing)
    remedy = _remedy(run, {edge.node for _, edge in crossing}, is_state) if crossing else ""
    return Ties(_links(run, crossing, old, may_cut=remedy == "detach"), remedy)


def _is_state(crossing: list[tuple[Node, Edge]], new: list[Node]) -> bool:
    """Whether the new graph has a successor to each old tensor: one from the same call, or one computed from it.

    Another call of the same model is not enough, as that of a discriminator on its other batch shows.
    """
    derived = {node for node, _ in crossing}
    for node in new:
        if any(edge.node in derived for edge in node.edges):
            derived.add(node)
    successors, calls = set(map(_step_of, derived)), set(map(_call_path, new))
    return all(_step_of(edge.node) in successors or _call_path(edge.node) in calls for _, edge in crossing)


def _is_pending_loss(edge: Edge, run: Backward) -> bool:
    """Whether it is a sum of scalars that no pass has differentiated yet. Detached, it would never train anything."""
    is_sum = edge.hands_on == "same" and edge.node.operation in ("+", "+=", "add", "add_")
    return is_sum and not edge.tensor.layout.sizes and edge.node.run_time >= run.time


def _step_of(node: Node) -> tuple[ir.Node, Value | None]:
    """Models share the classes of their blocks, so the object counts too."""
    receiver = node.place.frame.receiver
    return node.place.node, receiver if type(receiver) is Instance else None


def _call_path(node: Node) -> tuple[ir.Node, ...]:
    return tuple(site.node for site in (node.place, *calls_to(node.place)))


def _remedy(run: Backward, cut: Collection[Node], is_repeated: bool) -> Remedy:
    """A detach is right if the loss then still reaches the weights that are updated after it.

    State that each pass computes anew may lose some, such as a learned first value. A shared result may lose none.
    """
    kept, updated = _leaves([node for node, _ in run.starts], run, cut), _updated(run)
    if kept.isdisjoint(updated) if updated else not kept:
        return "recompute"
    if is_repeated and not kept.isdisjoint(_leaves(list(cut), run)):
        return "detach"
    if not updated.isdisjoint(_leaves([node for node in cut if _is_in_constructor(node)], run)):
        return "recompute"  # it stands for a weight, and would stay at its first value
    is_apart = updated <= kept and (is_repeated or updated.isdisjoint(_leaves(list(cut), run)))
    return "" if not updated else "detach" if is_apart else "recompute"


def _is_in_constructor(node: Node) -> bool:
    functions = (site.frame.function for site in (node.place, *calls_to(node.place)) if site)
    return any(each is not None and each.definition.name == "__init__" for each in functions)


def _leaves(starts: list[Node], run: Backward, cut: Collection[Node] = ()) -> set[Tensor]:
    found = {node for node in starts if node not in cut}
    for node in run.reached:
        if node in found:
            found.update(edge.node for edge in node.edges if edge.node not in cut and not edge.is_zero)
    return {node.accumulates for node in found if node.accumulates is not None}


def _updated(run: Backward) -> set[Tensor]:
    """The weights that get a gradient from a backward pass, and are changed before the next one."""
    leaves = (node.accumulates for node in run.reached if node.accumulates is not None)
    return {leaf for leaf in leaves if any(run.time < write.time < run.until for write in leaf.memory.writes)}


def outdating_write(run: Backward, earlier: Backward) -> Write | None:
    """A change of weights after which the graph that two backward passes share no longer fits them."""
    old = [node for node in run.reached if node.time < earlier.time and node.accumulates is None]
    weights = [leaf.memory for leaf in _leaves(old, run)]
    weights += [save.memory for node in old for save in node.saves if save.role == "parameter"]
    writes = [write for memory in weights for write in memory.writes if earlier.time < write.time < run.time]
    return min(writes, key=lambda write: write.time, default=None)


def leaks_of(run: Backward, earlier: Backward) -> tuple[GraphLink, ...]:
    """Where the earlier loss takes in a graph whose weights its own optimizer does not update, as a critic's may."""
    shared = {node for node in earlier.reached if node in run.reached and node.accumulates is None}
    updated = _updated(earlier)
    if not updated or not updated.isdisjoint(_leaves(list(shared), earlier)):
        return ()
    crossing = [(node, edge) for node in earlier.reached.keys() - shared for edge in node.edges if edge.node in shared]
    return _links(earlier, sorted(crossing, key=lambda pair: pair[0].time), shared, may_cut=True)


def _links(run: Backward, crossing: list[tuple[Node, Edge]], old: set[Node], may_cut: bool) -> tuple[GraphLink, ...]:
    new_runs, all_runs = runs_of(node for node in run.reached if node not in old), runs_of(run.reached)
    found: dict[GraphLink, None] = {}
    for node, edge in crossing:
        site: Evaluation = node.place
        places = list(_entries(site, edge.tensor))
        if node.in_place is not None and node.in_place.memory is edge.tensor.memory:
            places = [(site, each) for each in (_bringing(site, edge.tensor) or holding(site, edge.tensor.memory))[:1]]
            cuts = [DetachPoint(span(*place), "target") for place in places]
        else:
            cuts = [cut for place in places if (cut := _cut(*place, old, new_runs, all_runs)) and _owns(*place, run)]
        places = places or [(site, each) for each in holding(site, edge.tensor.memory)[:1]]
        if places:
            found[GraphLink(text_of(*places[0]), span(*places[0]), cuts[0] if cuts and may_cut else None)] = None
    return tuple(found)


def _entries(site: Evaluation, carried: Tensor) -> Iterator[tuple[Evaluation, ir.Expression]]:
    """The operands that bring a tensor to a site, from the outermost call that hands it on."""
    for call in (*reversed(list(calls_to(site))), site):
        yield from ((call, expression) for expression in _bringing(call, carried))


def _owns(call: Evaluation, expression: ir.Expression, run: Backward) -> bool:
    """False for an argument of a function that does not run the backward pass: its other callers want the graph."""
    function, name = call.frame.function, root_name(expression)
    is_argument = function is not None and name in function.definition.parts()[0].names
    is_own = call.frame.variables.get(name or "") is call.frame.receiver and call.frame.receiver is not None
    trainers = [each.frame for each in (run.place, *calls_to(run.place))] if run.place else []
    return not is_argument or is_own or call.frame in trainers


def _held(value: Value) -> list[Tensor]:
    parts = value.items if type(value) is Sequence else [v for _, v in value.options] if type(value) is Choice else None
    return list(tensors_in(value)) if parts is None else [tensor for part in parts for tensor in _held(part)]


def _cut(
    call: Evaluation, expression: ir.Expression, old: set[Node], new_runs: Runs, all_runs: Runs
) -> DetachPoint | None:
    """The operand, if it only ever brings in the old graph."""
    nodes = [tensor.base.node for value in values_of(new_runs, call, expression) for tensor in _held(value)]
    if any(node is not None and node.accumulates is None and node not in old for node in nodes):
        return None
    values = values_of(all_runs, call, expression)
    kinds = {value.kind if type(value) is Sequence else "tensor" for value in values if value is not NONE}
    if kinds == {"tensor"} or kinds == {"tuple"} or kinds == {"list"}:
        return DetachPoint(span(call, expression), kinds.pop(), NONE in values)  # type: ignore[arg-type]
    return None


def _bringing(call: Evaluation, carried: Tensor) -> list[ir.Expression]:
    return holding(call, carried) or [
        expression
        for expression, value in operands_of(call)
        if type(value) is Sequence and any(carried in tensors_in(item) for item in value.items)
    ]
