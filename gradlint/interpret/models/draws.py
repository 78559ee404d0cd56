"""`random`: what can be drawn."""

from __future__ import annotations

from gradlint.interpret import (
    containers,
    facts,
)
from gradlint.interpret.choices import merge
from gradlint.interpret.models import builtins
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    Arguments,
    Const,
    External,
    Keywords,
    Model,
    Options,
    Sequence,
    Value,
    string,
)
from gradlint.model.guards import ALWAYS, NEVER
from gradlint.model.limits import LIMITS


def _drawn(name: str) -> Model:
    """Any item can be drawn, as from a replay buffer, and can be drawn again."""

    def model(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
        source = builtins.first(arguments)
        known = containers.exact(run, source) if name == "random.choice" else None
        if known and len(known) <= LIMITS.options and (all(map(string, known)) or run.library.holds_data([source])):
            return _one_of(run, known)
        if type(source) is not Sequence or not source.items or not run.library.holds_data([source]):
            return run.library.unknown_call(External(name), arguments, keywords, "it is drawn at random")
        if name != "random.choice":
            return containers.from_entries(run, "list", containers.entries(run, source), True)
        return containers.get_item(run, source, Const(0))

    return model


def _one_of(run: Run, items: list[Value]) -> Value:
    drawn, left, found = run.unknown("it is drawn at random"), ALWAYS, Options()
    for at, item in enumerate(items, 1):
        found.append((left if at == len(items) else facts.equals(run, drawn, at), item))
        left = run.logic.without(left, found[-1][0])
    return merge(run, found)


def uniform(run: Run, *_: object) -> Value:
    """A draw between 0 and 1, so that a probability of either decides a test of it."""
    drawn = run.unknown("it is drawn at random", "number")
    drawn.facts |= {("<=", 0): NEVER, ("<", 1): ALWAYS}
    return drawn


MODELS: dict[str, Model] = {
    "random.random": uniform,
    **{name: _drawn(name) for name in ("random.choice", "random.choices", "random.sample")},
}
