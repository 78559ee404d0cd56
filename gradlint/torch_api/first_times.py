"""What a loop does for the first time in its last pass, and could harm only a later one. The loop then goes on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import takewhile

from gradlint.autograd.state import Backward, Save, Tensor, Uses
from gradlint.interpret import assignment, loops
from gradlint.interpret.counters import Loop
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Bound, Function, Instance, Mapping, Native, Sequence, Value
from gradlint.model.guards import NEVER, Guard
from gradlint.source import ir
from gradlint.torch_api import tensors
from gradlint.torch_api.session import session
from gradlint.torch_api.tensors import TensorValue


def note_save(run: Run, save: Save) -> None:
    """Of a tensor that the loop keeps writing, such as a weight whose input has no graph until the second pass."""
    memory = save.memory
    for loop in loops.running(run) if memory.writes else ():
        is_shared = memory.unknown_source is None and memory.born < loop.pass_began  # an unknown may be this item
        until = save.time if is_shared else loop.pass_began
        earlier = (each.node.place.node for each in reversed(memory.saves) if loop.is_earlier(each.time))
        if any(loop.began < each.time < until for each in memory.writes) and run.site.node not in earlier:
            loop.unsettle()


def note_backward(run: Run, done: Backward) -> None:
    """One that is the first to run through the graphs of earlier steps may meet these again in its next turn."""
    state = session(run)
    for loop in (each for each in loops.running(run) if (each, run.site.node) not in state.firsts):
        earlier = (each.place.node for each in state.tape.backwards if loop.is_earlier(each.time))
        is_new = run.site.node not in earlier
        older = (node for node in done.reached if node.edges and node.time < loop.pass_began)
        if any(is_new or (node.time > loop.began and node.run_time == done.time and node.freed) for node in older):
            state.firsts.update([] if is_new else [(loop, run.site.node)])
            loop.unsettle()


def note_move(run: Run, place: ir.Node, value: Value, holder: Value | None) -> None:
    """A tensor of an earlier pass may be on its way, through variables or a queue, to a write or a backward pass."""
    state, born = session(run), value.tensor.memory.born if type(value) is TensorValue else 0
    is_filling = assignment.held_by(run, place) is NONE  # its users have yet to run
    trained_at = state.tape.backwards[-1].time if state.tape.backwards else 0
    written_at = state.tape.writes[-1].time if state.tape.writes else 0
    moved = None
    for loop in loops.running(run):
        has_trained = trained_at > loop.began
        if born >= loop.pass_began or loop.passes < 2 or not (is_filling or has_trained or written_at > loop.began):
            continue
        if not (moved := _tensors(run, [value]) if moved is None else moved):
            return
        delay = max(
            (loop.age(each.memory.born) for guard, each in moved if _is_waiting(run, loop, guard, each)), default=0
        )
        is_further = delay > state.delays.get((loop, place), 0)
        is_old = holder is not None and all(tensor.memory.born < loop.began for _, tensor in moved)
        is_behind = is_old and any(_is_waiting(run, loop, *each) for each in _tensors(run, _held(holder)))
        if (is_further or is_behind) and ((writes := _of_old_tensors(run, loop)) or has_trained or is_filling):
            state.delays[loop, place] = max(delay, state.delays.get((loop, place), 0))
            state.followed_on[loop] = run.tick(), writes
            loop.unsettle()


def unsettled_writes(run: Run) -> Iterator[ir.Node]:
    """Those of the loops that had to end while a tensor was still on its way."""
    for loop, (time, writes) in session(run).followed_on.items():
        yield from writes if loop.is_unsettled and time > loop.pass_began else ()


def _tensors(run: Run, values: Iterable[Value]) -> Uses:
    """However deep they lie. Of a module only its own count, and not those of its layers."""
    parts = [part for value in values for part in (_held(value) if type(value) is Instance else [value])]
    found = tensors.references(run, parts, deep=False, enclosed=partial(_enclosed, run))
    return [(guard, each.tensor) for guard, each in found if type(each) is TensorValue]


def _held(holder: Value | None) -> Iterable[Value]:
    if type(holder) is Instance:
        return [*holder.attributes.values(), *([holder.payload] if type(holder.payload) in (Sequence, Mapping) else [])]
    return holder.items if type(holder) is Sequence else holder.entries.values() if type(holder) is Mapping else ()


def _enclosed(run: Run, value: Value) -> Iterable[Value]:
    """What a callable is bound to, and the attributes that a tensor was given."""
    if type(value) is TensorValue:
        return session(run).added.get(value.tensor, {}).values()
    if type(value) is Function:
        has_ended = value.scope.function is not None and value.scope not in run.stack
        return [*value.defaults.values(), *(value.scope.variables.values() if has_ended else ())]
    if type(value) is Bound:
        return [value.receiver]
    return value.attributes.values() if type(value) is Native and value.attributes else ()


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
