"""What a loop does for the first time in its last pass, and could harm only a later one. The loop then goes on."""

from __future__ import annotations

from collections.abc import Iterator

from gradlint.autograd.state import Backward, Save
from gradlint.interpret.counters import Loop
from gradlint.interpret.run import Run
from gradlint.torch_api.session import session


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


def _loops(run: Run) -> Iterator[Loop]:
    loop = run.loop
    while loop:
        yield loop
        loop = loop.outer
