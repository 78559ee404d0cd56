"""The graph that `create_graph=True` builds: one node for each gradient that a node of the pass hands to an operand."""

from __future__ import annotations

from collections import Counter

from gradlint.autograd import forward, signs, vanishing
from gradlint.autograd.silent_writes import READ_SIDES, saver
from gradlint.autograd.state import Backward, Edge, Node, Save, Tape, Uses
from gradlint.model.guards import ALWAYS, NEVER, Guard

LINEAR_IN_SAVES = frozenset({
    "*", "*=", "mul", "@", "matmul", "mm", "bmm", "mv", "dot", "outer", "einsum", "linear", "addmm", "addcmul", "exp",
})  # fmt: skip
"""Their gradient is the incoming one times what they saved, so that is saved again only for the incoming one's sake."""
ONLY_COMPARE = frozenset({"clamp", "clip", "clampmin", "clampmax", "maximum", "minimum", "max", "min", "amax", "amin"})
"""They turn what they saved into a mask, which has no graph."""
STRAIGHT = (READ_SIDES - {"logsigmoid"}) | {"relu"}
"""They are straight in parts, so their second derivative is zero."""
SUBTRACT_FIRST = frozenset({"var", "std", "binarycrossentropywithlogits", "bcewithlogitsloss"})
"""They work on a difference, which is a new tensor."""
SAVE_INSIDE = frozenset({"crossentropy", "crossentropyloss"})
"""Their gradient depends on their input through a tensor of their own."""


def differentiate(tape: Tape, run: Backward, seeds: Uses, created: Guard) -> dict[Node, Node]:
    """The node behind the gradient that arrives at each node of the pass, for those that have a graph."""
    logic, at = tape.at.logic, tape.at
    arriving: dict[Node, list[Edge]] = {}
    for start, guard in run.starts:
        arriving[start] = [
            Edge(logic.both(guard, logic.both(own, seed.base.needs)), seed.base.node, seed)
            for own, seed in seeds
            if seed.base.node is not None
        ]
    seeded = _seeded(run) if seeds else set()
    flowing, fed = vanishing.flowing(run), vanishing.surely_fed(run)
    for ran, reached in run.reached.items():
        incoming = arriving.get(ran, [])
        for edge in ran.edges:
            paths = logic.both(logic.both(reached, edge.guard), created)
            if paths and (edge.node in run.reached or edge.node in (run.goals or ())):
                given = seeds if ran in seeded else []
                if node := _gradient(tape, ran, edge, paths, incoming, given, ran in flowing):
                    node.may_cancel |= ran not in fed
                    arriving.setdefault(edge.node, []).append(Edge(node.guard, node, edge.tensor))
    sums = {node: Node(at.tick(), _any(tape, edges), at.site, "grad", edges) for node, edges in arriving.items()}
    return {node: total for node, total in sums.items() if total.guard}


def _seeded(run: Backward) -> set[Node]:
    """The nodes whose incoming gradient is the seed itself."""
    found = {start for start, _ in run.starts}
    arrivals = Counter(edge.node for node in run.reached for edge in node.edges)
    for node in run.reached:
        found.update(it.node for it in node.edges if node in found and it.hands_on and arrivals[it.node] == 1)
    return found


def _any(tape: Tape, edges: list[Edge]) -> Guard:
    guard = NEVER
    for edge in edges:
        guard = tape.at.logic.either(guard, edge.guard)
    return guard


def _gradient(
    tape: Tape, ran: Node, edge: Edge, paths: Guard, incoming: list[Edge], seeds: Uses, flows: bool
) -> Node | None:
    logic = tape.at.logic
    used = [save for save in ran.saves if _is_used(save, ran, edge)]
    own = [
        Edge(
            logic.both(save.guard, save.tensor.base.needs),
            save.source,
            save.tensor,
            saver(save) in STRAIGHT or not flows,
        )
        for save in used
        if save.source
    ]
    own += [each._replace(is_zero=not flows) for each in ran.edges if signs.plain(ran.operation) in SAVE_INSIDE]
    from_before, from_saves = _any(tape, incoming), _any(tape, own)
    guard = logic.both(paths, logic.either(from_before, from_saves))
    if not guard:
        return None
    operation = f"the gradient of {ran.operation if ran.operation[:1].isalpha() else f'`{ran.operation}`'}"
    edges = [each._replace(guard=logic.both(each.guard, guard)) for each in (*incoming, *own)]
    node = Node(
        tape.at.tick(), guard, tape.at.site, operation, edges, keeps=ran.keeps, may_cancel=ran.cancels or ran.may_cancel
    )
    for save in (save for save in used if saver(save) not in SUBTRACT_FIRST):
        again = from_before if saver(save) in LINEAR_IN_SAVES else ALWAYS
        role = "parameter" if save.role == "parameter" else "operand"
        for repeated in forward.save(tape, node, [(save.guard, save.tensor)], again, role, save.name):
            repeated.read = from_before if saver(save) in STRAIGHT else ALWAYS
    for save in ran.own_saves() if signs.plain(ran.operation).startswith("conv") else ():
        if save not in used and save.block is None:  # one kernel gives all its gradients, and is handed every operand
            for repeated in forward.save(tape, node, [(save.guard, save.tensor)], ALWAYS, save.role, save.name):
                repeated.read = NEVER
    forward.save(tape, node, seeds, from_saves, "operand")
    return node


def _is_used(save: Save, ran: Node, edge: Edge) -> bool:
    """Whether the gradient along this edge is computed from a saved tensor, by operations that record a graph."""
    serves = save.serves is None or edge.node in save.serves
    return serves and save.node is ran and save.block is None and saver(save) not in ONLY_COMPARE
