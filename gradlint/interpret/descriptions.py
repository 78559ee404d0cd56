"""Objects that a loop builds from an unknown description, such as `"conv,relu,drop"`, by testing each item's name."""

from __future__ import annotations

from functools import reduce

from gradlint.interpret import facts, loops
from gradlint.interpret.run import Evaluation, Run
from gradlint.interpret.values import Unknown
from gradlint.model.guards import Guard


def is_named(run: Run, value: Unknown, name: str) -> Guard:
    """`value == name`, which in a loop may ask what kind of layer its item describes."""
    guard = facts.equals(run, value, name)
    if run.loop and loops.is_decided_anew(run, guard):
        run.loop.named[guard] = name
    return guard


def note_built(run: Run) -> None:
    loop, logic = run.loop, run.logic
    if loop and loop.named and logic.implies(run.guard, reduce(logic.either, loop.named)):
        names = {name for guard, name in loop.named.items() if logic.implies(run.guard, guard)}
        run.listed[run.site] = loop, loop.passes, names


def are_listed_apart(run: Run, one: Evaluation, other: Evaluation) -> bool:
    """Whether two objects were built for two items of an unknown list, which need not have them in this order.

    A block of several layers is there to be repeated, so two of those can be adjacent.
    """
    if one not in run.listed or other not in run.listed:
        return False
    (loop, turn, names), (other_loop, other_turn, other_names) = run.listed[one], run.listed[other]
    is_one_block = bool(names) and names == other_names and one.node is not other.node
    return loop is other_loop and turn != other_turn and not is_one_block
