"""What a backward pass does: which nodes it runs, what they find changed or freed, and what it frees."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from itertools import chain

from gradlint.autograd import gradients, vanishing
from gradlint.autograd.silent_writes import depends_on_data, is_idempotent, may_alter_gradient
from gradlint.autograd.state import (
    Backward,
    Edge,
    Forbidden,
    Freed,
    Node,
    Part,
    Place,
    Save,
    Stale,
    Tape,
    Tensor,
    Uses,
    Write,
)
from gradlint.model.events import Route
from gradlint.model.guards import ALWAYS, NEVER, Guard, Logic

ON_INTEGERS = ("&=", "|=", "^=", "//=", "<<=", ">>=", "bitwise_", "logical_")


def reach(tape: Tape, starts: list[tuple[Node, Guard]], since: int = 0) -> dict[Node, Guard]:
    """The nodes behind the roots, latest first, and when the gradient gets to each."""
    logic = tape.at.logic
    pending = [node for node, _ in starts if node.time >= since]
    found = dict.fromkeys(pending, NEVER)
    while pending:
        for edge in pending.pop().edges:
            if edge.node not in found and edge.node.time >= since:
                found[edge.node] = NEVER
                pending.append(edge.node)
    reached = dict.fromkeys(sorted(found, key=lambda node: -node.time), NEVER)
    for node, guard in starts:
        if node in reached:
            reached[node] = logic.either(reached[node], guard)
    doubted: dict[Node, Guard] = {}  # the paths through code that may detach, which lead to no spent graph
    fresh_since = {node: 0 for node, _ in starts}  # and a second pass through it to none that was spent before it ran
    for node, sure in reached.items():
        limit = max(fresh_since.get(node, 0), node.time * node.may_detach)
        behind = doubted.get(node, NEVER)
        reached[node] = logic.either(sure, behind) if behind else sure
        if node.may_detach and node.run_at in (None, tape.at.site):
            sure, behind = NEVER, reached[node]
        for edge in node.edges if reached[node] else ():
            if sure and edge.node in reached and edge.node.run_time > limit:
                fresh_since[edge.node] = min(fresh_since.get(edge.node, limit), limit)
                reached[edge.node] = logic.either(reached[edge.node], logic.both(sure, edge.guard))
            if behind and edge.node in reached and not edge.node.was_run:
                doubted[edge.node] = logic.either(doubted.get(edge.node, NEVER), logic.both(behind, edge.guard))
    return reached


def _starts(tape: Tape, roots: Uses) -> list[tuple[Node, Guard]]:
    both, paths = tape.at.logic.both, tape.at.guard
    return [(node, both(both(paths, guard), root.base.needs)) for guard, root in roots if (node := root.base.node)]


def _toward(logic: Logic, reached: dict[Node, Guard], inputs: Uses, run_inputs: bool) -> dict[Node, Guard]:
    """Only the nodes that lie on a path to one of the inputs, and only where that is one."""
    goals: dict[Node | None, Guard] = {}
    whole: dict[Node | None, Guard] = {}  # the gradient of a view comes from its own uses, and not from its base's
    for guard, tensor in inputs:
        for table in (goals,) if tensor.is_view else (goals, whole):
            table[tensor.base.node] = logic.either(table.get(tensor.base.node, NEVER), guard)
    leading: dict[Node, Guard] = {}
    for node in reversed(reached):
        arrives = whole.get(node, NEVER) if run_inputs else NEVER
        for edge in node.edges:
            is_goal = (goals if edge.tensor.is_view else whole).get(edge.node, NEVER)
            arrives = logic.either(arrives, logic.either(is_goal, leading.get(edge.node, NEVER)))
        if arrives:
            leading[node] = arrives
    return {node: logic.both(guard, leading[node]) for node, guard in reached.items() if node in leading}


def backward(tape: Tape, roots: Uses, retain: Guard, inputs: Uses | None, accumulate: bool) -> Backward:
    run = _prepare(tape, roots, inputs, accumulate)
    for earlier in tape.backwards[-1:]:
        earlier.until = run.time
    tape.backwards.append(run)
    _run(tape, run, run, retain, accumulate)
    return run


def own_backward(tape: Tape, roots: Uses, inputs: Uses) -> Backward:
    """The pass of a transform. It frees nothing, and says nothing of how the program is trained."""
    run = _prepare(tape, roots, inputs, accumulate=False)
    _run(tape, run, run, ALWAYS, accumulate=False)
    return run


def nested_backward(tape: Tape, roots: list[Edge], node: Node, place: Place) -> None:
    """The pass that a reentrant checkpoint runs inside another. It frees the graphs of what its block captured."""
    starts = [(root.node, tape.at.logic.both(tape.at.guard, root.guard)) for root in roots]
    run, outer = Backward(place, tape.at.tick(), starts, reach(tape, starts)), tape.running
    run.outer = (outer, node) if outer and node in outer.reached else None
    _run(tape, run, outer if outer and outer.place else run, NEVER, accumulate=True)


def _prepare(tape: Tape, roots: Uses, inputs: Uses | None, accumulate: bool) -> Backward:
    starts = _starts(tape, roots)
    reached = reach(tape, starts)
    if inputs is not None:
        reached = _toward(tape.at.logic, reached, inputs, accumulate)
    run = Backward(tape.at.site, tape.at.tick(), starts, reached, roots=roots)
    if any(node.may_detach and guard for node, guard in reached.items()):
        tape.bypassed |= {node: run.time for node, guard in reached.items() if not guard and node.was_run}
    run.goals = None if inputs is None else {tensor.base.node for _, tensor in inputs}
    return run


def _run(tape: Tape, run: Backward, blamed: Backward, retain: Guard, accumulate: bool) -> None:
    logic, second_time, shared = tape.at.logic, NEVER, cache(partial(_shared, run))

    def find_freed(node: Node, guard: Guard, since: int) -> None:
        nonlocal second_time
        for was_freed, earlier in node.freed or ():
            if earlier.time < since or node not in shared(earlier):
                continue
            if again := logic.without(logic.both(logic.both(guard, node.guard), was_freed), second_time):
                tape.hazards.append(Freed(again, node, blamed, earlier))
                second_time = logic.either(second_time, again if has_tensors(node, run) else NEVER)

    for node, guard in run.reached.items():
        find_freed(node, guard, 0)
    buffers: gradients.Buffers = {}
    outer, tape.running = tape.running, blamed
    for node, guard in run.reached.items():
        find_freed(node, guard, run.time)  # by a nested pass
        guard = logic.both(guard, node.guard)
        if accumulate and (leaf := node.accumulates) is not None:
            leaf.has_grad = logic.either(leaf.has_grad, logic.both(guard, leaf.needs))
        _execute(tape, node, logic.without(guard, second_time), run, buffers)
        if guard and node.accumulates is None:
            node.run_at, node.run_time = node.run_at or run.place, min(node.run_time, run.time)
        holds = NEVER if not node.keeps else node.model.needs if node.model else ALWAYS
        if freed := holds and not _is_aside(run, node) and logic.without(logic.both(guard, holds), retain):
            node.freed = [*(node.freed or ())[-2:], (freed, run)]
    tape.running = outer


def has_tensors(node: Node, run: Backward) -> bool:
    """An operator may as well have been applied to numbers that an unknown object holds."""
    operands = [edge.tensor for edge in node.edges] + [save.tensor for save in node.saves]
    results = (edge.tensor for user in run.reached for edge in user.edges if edge.node is node)
    roots = (root for _, root in run.roots if root.base.node is node)
    return bool(node.model) or any(each.memory.proven for each in chain(operands, roots, results))


def reaches_other_leaves(tape: Tape, run: Backward) -> Guard:
    """When the roots of a pass also depend on a leaf whose gradient it did not ask for."""
    guard = NEVER
    for node, reached in reach(tape, run.starts).items():
        if node.accumulates is not None and node not in (run.goals or ()):
            guard = tape.at.logic.either(guard, reached)
    return guard


def _shared(run: Backward, earlier: Backward) -> set[Node]:
    """The nodes of a pass, but for an unknown call that the two passes enter apart, and what lies behind it alone."""
    found = {node for node, _ in run.starts}
    for node in run.reached:
        if _are_apart(run.parts(node), earlier.parts(node)):
            found.discard(node)
        if node in found:
            found.update(edge.node for edge in node.edges)
    return found


def _are_apart(ours: set[Part], theirs: set[Part]) -> bool:
    """Whether two passes enter an unknown call by different outputs, which need not share a layer or an input."""
    return bool(ours and theirs) and not any(one[: len(other)] == other[: len(one)] for one in ours for other in theirs)


def _is_aside(run: Backward, node: Node) -> bool:
    """Another output of a spent unknown call may have no graph at all, as the actions that a policy draws have none."""
    return any(_are_apart(run.parts(node), earlier.parts(node)) for _, earlier in node.freed or ())


def is_freed(tape: Tape, tensor: Tensor) -> bool:
    """Whether no backward pass can start from it any more, as from a metric of a loss that has had its own."""
    return any(tape.at.logic.implies(guard, freed) for guard, freed, _ in _freed_behind(tape, tensor))


def _freed_behind(tape: Tape, tensor: Tensor) -> Iterator[tuple[Guard, Guard, Backward]]:
    """When a gradient from this tensor gets to a freed node, when that was freed, and by which pass."""
    if tape.backwards and (node := tensor.base.node):
        behind = reach(tape, [(node, node.guard)])
        yield from ((guard, *freeing) for each, guard in behind.items() if guard for freeing in each.freed or ())


def _is_trained_on(tape: Tape, tensor: Tensor) -> bool:
    """Whether its own maker's `backward()` frees its graph on some path. A caller could not count on that graph."""
    found = _freed_behind(tape, tensor) if any(run.goals is None for run in tape.backwards) else ()
    return any(run.goals is None and tape.at.logic.both(guard, freed) for guard, freed, run in found)


def assumed_backward(tape: Tape, roots: Uses) -> None:
    """Differentiate what library code hands on, unless a real pass has been through it."""
    first = len(tape.hazards)
    if unlikely := [use for use in roots if _is_trained_on(tape, use[1])]:
        _differentiate(tape, unlikely)
        tape.spared += [each.write for each in tape.hazards[first:] if isinstance(each, (Stale, Forbidden))]
        del tape.hazards[first:]
    _differentiate(tape, [use for use in roots if use not in unlikely])


def _differentiate(tape: Tape, roots: Uses) -> None:
    spent = {node for run in tape.backwards for node in run.reached}
    suspects = [save for write in tape.writes for save in write.tensor.memory.saves if save.time < write.time]
    run = Backward(None, tape.at.tick(), [], roots=roots)
    if suspects or tape.has_custom_nodes:
        since = 0 if tape.has_custom_nodes else min(save.node.time for save in suspects)
        run.starts = [start for start in _starts(tape, roots) if start[0] not in spent]
        run.reached = reach(tape, run.starts, since)
    buffers: gradients.Buffers = {}
    for node, guard in run.reached.items():
        if node not in spent:
            _execute(tape, node, tape.at.logic.both(guard, node.guard), run, buffers)


def _execute(tape: Tape, node: Node, guard: Guard, run: Backward, buffers: gradients.Buffers) -> None:
    if not guard:
        return
    if tape.has_custom_nodes and node.in_place and node.in_place.is_view and vanishing.is_undefined(node, run):
        return  # CopySlices, unlike other nodes, looks at its gradient before its saves
    for save in node.saves:
        for write in reversed(save.memory.writes):
            if write.time < (save.block.start if save.block else save.time):
                break
            if _can_spoil(tape, node, save, write, run):
                _compare(tape, node, save, write, guard, run)
    if tape.has_custom_nodes or node.handlers:
        gradients.run_node(tape, node, guard, run, buffers)


def _can_spoil(tape: Tape, node: Node, save: Save, write: Write, run: Backward) -> bool:
    if write.is_guessed or (save.memory.was_cast and write.operation.startswith(ON_INTEGERS)):
        return False
    if save.only_on_cuda and write.tensor.move is not save.tensor.move:
        return False
    if node.model is not None and write.form == "step":
        before = [earlier for earlier in tape.backwards if earlier.time < write.time]
        if _is_aside(run, node) or (before and _are_apart(run.parts(node), before[-1].parts(node.model.node))):
            return False
    block = save.block
    if block is None or (save.derived or save.time) < write.time <= block.stop:
        return True
    # A write that comes before the save is made a second time by the rerun.
    return block.captures(save.tensor) and (write.time > save.time or not is_idempotent(write))


def _route(write: Write, save: Save) -> Route:
    """How a write escapes the version check, or "" if it does not."""
    block = save.block
    if block is not None and (save.derived or not save.time < write.time <= block.stop):
        return "recomputation"
    if write.tensor.counter is not save.tensor.counter:
        return write.tensor.hidden or save.tensor.hidden or "data"
    if block is not None and not block.is_checked:
        return "checkpoint"
    if save.is_unchecked or write.bumps:
        return "hooks" if save.is_unchecked else ""
    return "fused" if write.form == "step" else "statistics" if write.form == "layer" else "kernel"


def _compare(tape: Tape, node: Node, save: Save, write: Write, guard: Guard, run: Backward) -> None:
    logic, silent, is_used = tape.at.logic, _route(write, save), _is_wanted(save, run)
    if silent and not (is_used and may_alter_gradient(write, save) and vanishing.can_show(save, run)):
        return
    if save.is_apart and run.goals and not is_used and not _is_on_the_way(save.source, run):
        return
    path = logic.both(logic.both(write.guard, save.guard), guard)
    if not (path := logic.both(path, save.read) if silent else path):
        return
    if silent and (depends_on_data(write, save) or not vanishing.must_show(write, save, run)):
        tape.risks.append((path, write))
        return
    tape.hazards.append(Stale(path, write, save, run, silent))


def _is_wanted(save: Save, run: Backward) -> bool:
    if save.serves is None:
        return True
    return any(_is_on_the_way(node, run) for node in save.serves)


def _is_on_the_way(node: Node | None, run: Backward) -> bool:
    return node is not None and (run.goals is None or node in run.goals or node in run.reached)


def bypassed_writes(tape: Tape) -> Iterator[Write]:
    """Those that break if a pass does reach what it was taken not to."""
    yield from tape.spared
    for node, time in tape.bypassed.items():
        for save in node.saves:
            yield from (write for write in save.memory.writes if write.bumps and save.time < write.time < time)


def step(tape: Tape, weight: Tensor, guard: Guard = ALWAYS) -> Guard:
    """When an optimizer step writes this parameter."""
    logic = tape.at.logic
    return logic.both(logic.both(tape.at.guard, guard), weight.base.has_grad)


def clear_grad(tape: Tape, weight: Tensor, guard: Guard = ALWAYS) -> None:
    logic = tape.at.logic
    weight.base.grad = None
    weight.base.has_grad = logic.without(weight.base.has_grad, logic.both(tape.at.guard, guard))
