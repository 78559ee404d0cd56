"""What a loop does for the first time in its last pass, and could harm only a later one. The loop then goes on."""

from __future__ import annotations

from collections.abc import Iterator

from gradlint.autograd.state import Backward, Save, Write
from gradlint.interpret.choices import options
from gradlint.interpret.counters import Loop
from gradlint.interpret.run import Run
from gradlint.interpret.values import Value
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
    """One that runs every few steps, through the graphs of earlier steps, may meet these again in its next turn."""
    for loop in _loops(run):
        earlier = (each.place.node for each in session(run).tape.backwards if loop.is_earlier(each.time))
        if run.site.node not in earlier and any(node.edges and node.time < loop.pass_began for node in done.reached):
            loop.unsettle()


def note_write(run: Run, write: Write) -> None:
    """One that meets another old tensor in each pass may be draining a queue, which the loop fills with its own."""
    state, memory = session(run), write.tensor.memory
    if memory.unknown_source is not None or memory.is_trained or not memory.proven:
        return
    for loop in (each for each in _loops(run) if memory.born < each.began):
        first = state.old_targets.setdefault(loop, {}).setdefault(write.place.node, write.time)
        is_another = loop.is_earlier(first) and not any(loop.is_earlier(each.time) for each in memory.writes)
        if is_another and _is_waiting(state.tape.saves, loop):
            _follow_on(run, loop)


def note_move(run: Run, target: ir.Node, value: Value) -> None:
    """A saved tensor that is handed from variable to variable may yet get to where the loop writes an old one."""
    state = session(run)
    for loop in (each for each in _loops(run) if each in state.old_targets and (each, target) not in state.moves):
        held = (each.tensor.memory for _, each in options(run, value) if type(each) is TensorValue)
        if any(loop.is_earlier(memory.born) and _is_waiting(memory.saves, loop) for memory in held):
            state.moves.add((loop, target))
            _follow_on(run, loop)


def unsettled_writes(run: Run) -> Iterator[ir.Node]:
    """Those of the loops that had to end before their targets had settled."""
    state = session(run)
    for loop, time in state.followed_on.items():
        yield from state.old_targets[loop] if loop.is_unsettled and time > loop.pass_began else ()


def _is_waiting(saves: list[Save], loop: Loop) -> bool:
    return bool(saves) and saves[-1].time > loop.began and not saves[-1].node.was_run


def _follow_on(run: Run, loop: Loop) -> None:
    loop.unsettle()
    session(run).followed_on[loop] = run.tick()


def _loops(run: Run) -> Iterator[Loop]:
    for loop in (run.loop, run.thinned):
        while loop:
            yield loop
            loop = loop.outer
