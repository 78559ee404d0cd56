"""What a loop does for the first time in its last pass, and could harm only a later one. The loop then goes on."""

from __future__ import annotations

from collections.abc import Iterator, Reversible
from itertools import islice, takewhile

from gradlint.autograd.state import Backward, Save, Tensor, Uses
from gradlint.interpret.counters import Loop
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Choice, Instance, Mapping, Sequence, Value
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.model.limits import LIMITS
from gradlint.source import ir
from gradlint.torch_api.session import session
from gradlint.torch_api.tensors import TensorValue


def note_save(run: Run, save: Save) -> None:
    """Of a tensor that the loop keeps writing, such as a weight whose input has no graph until the second pass."""
    memory = save.memory
    for loop in _loops(run) if memory.writes else ():
        is_shared = memory.unknown_source is None and memory.born < loop.pass_began  # an unknown may be this item
        until = save.time if is_shared else loop.pass_began
        earlier = (each.node.place.node for each in reversed(memory.saves) if loop.is_earlier(each.time))
        if any(loop.began < each.time < until for each in memory.writes) and run.site.node not in earlier:
            loop.unsettle()


def note_backward(run: Run, done: Backward) -> None:
    """One that is the first to run through the graphs of earlier steps may meet these again in its next turn."""
    state = session(run)
    for loop in (each for each in _loops(run) if (each, run.site.node) not in state.firsts):
        earlier = (each.place.node for each in state.tape.backwards if loop.is_earlier(each.time))
        is_new = run.site.node not in earlier
        older = (node for node in done.reached if node.edges and node.time < loop.pass_began)
        if any(is_new or (node.time > loop.began and node.run_time == done.time and node.freed) for node in older):
            state.firsts.update([] if is_new else [(loop, run.site.node)])
            loop.unsettle()


def note_move(run: Run, place: ir.Node, value: Value, holder: Value | None) -> None:
    """A tensor of an earlier pass may be on its way, through variables or a queue, to a write or a backward pass."""
    state = session(run)
    is_filling = type(place) is ir.Name and run.frame.variables.get(place.name) is NONE  # its users have yet to run
    if not (is_filling or state.tape.writes or state.tape.backwards) or not (moved := _tensors(value)):
        return
    for loop in _loops(run):
        is_first = (loop, place) not in state.firsts and any(_is_waiting(run, loop, *each) for each in moved)
        is_old = all(tensor.memory.born < loop.began for _, tensor in moved)
        queued = (use for item in _held(holder) for use in _tensors(item))
        is_behind = is_old and any(_is_waiting(run, loop, *each) for each in queued)
        has_trained = any(each.time > loop.began for each in state.tape.backwards[-1:])
        if (is_first or is_behind) and ((writes := _of_old_tensors(run, loop)) or has_trained or is_filling):
            state.firsts.update([(loop, place)] if is_first else [])
            state.followed_on[loop] = run.tick(), writes
            loop.unsettle()


def unsettled_writes(run: Run) -> Iterator[ir.Node]:
    """Those of the loops that had to end while a tensor was still on its way."""
    for loop, (time, writes) in session(run).followed_on.items():
        yield from writes if loop.is_unsettled and time > loop.pass_began else ()


def _tensors(value: Value, depth: int = LIMITS.recursion) -> Uses:
    """Of a tensor, or of a record such as a transition. A long list is a queue, which counts when it is read."""
    found = value.options if type(value) is Choice else [(ALWAYS, value)]
    parts = [(guard, part) for guard, each in found for part in (each, *islice(reversed(_held(each)), LIMITS.passes))]
    inner = [
        use for _, part in parts if depth and part is not value and _is_tuple(part) for use in _tensors(part, depth - 1)
    ]
    return inner + [(guard, part.tensor) for guard, part in parts if type(part) is TensorValue]


def _is_tuple(value: Value) -> bool:
    return type(value) is Sequence and value.kind == "tuple"


def _held(holder: Value | None) -> Reversible[Value]:
    if type(holder) is Sequence:
        return holder.items
    table = holder.entries if type(holder) is Mapping else holder.attributes if type(holder) is Instance else {}
    return table.values()


def _is_waiting(run: Run, loop: Loop, guard: Guard, tensor: Tensor) -> bool:
    """Whether an earlier pass made it, and a backward pass has yet to run its node or one that saved it."""
    if not loop.is_earlier(tensor.memory.born):
        return False
    for node in filter(None, [tensor.base.node, *(save.node for save in tensor.memory.saves[-1:])]):
        paths = run.logic.both(run.under(guard), node.guard) if node.edges else NEVER
        for done in session(run).tape.backwards if node.was_run else ():
            paths = run.logic.without(paths, done.reached.get(node, NEVER))
        if run.logic.feasible(paths):
            return True
    return False


def _of_old_tensors(run: Run, loop: Loop) -> set[ir.Node]:
    """A loop's writes to what was there before it."""
    own = takewhile(lambda write: write.time > loop.began, reversed(session(run).tape.writes))
    known = (each for each in own if each.tensor.memory.proven and each.tensor.memory.unknown_source is None)
    return {each.place.node for each in known if each.tensor.memory.born < loop.began}


def _loops(run: Run) -> Iterator[Loop]:
    for loop in (run.loop, run.thinned):
        while loop:
            yield loop
            loop = loop.outer
