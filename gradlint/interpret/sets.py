"""Sets, and the keys of a dict. Where an item is not known, neither is a result that depends on comparing it."""

from __future__ import annotations

from collections.abc import Hashable

from gradlint.interpret import containers
from gradlint.interpret.run import Run
from gradlint.interpret.values import Choice, Foreign, Options, Sequence, Value
from gradlint.model.guards import ALWAYS, NEVER, Guard

OPERATORS = {"difference": "-", "intersection": "&", "symmetric_difference": "^", "union": "|"}
UNKNOWN_ITEMS = "it comes from sets whose items are not all known"


def _key(item: Value) -> Hashable:
    return (item.own_key() or item) if isinstance(item, Foreign) else containers.key_of(item)


def _presence(run: Run, items: Sequence) -> dict[Hashable, Guard] | None:
    """When it holds each of its items, if that is known of any value."""
    found: dict[Hashable, Guard] = {}
    for guard, item in containers.entries(run, items):
        if type(item) is Choice or containers.is_vague(containers.key_of(item)):
            return None
        found[_key(item)] = run.logic.either(found.get(_key(item), NEVER), guard)
    return None if items.open else found


def of(run: Run, guarded: Options, is_open: bool) -> Sequence:
    kept: Options = []
    held: dict[Hashable, Guard] = {}
    for guard, item in guarded:
        before = held.get(key := _key(item), NEVER)
        held[key] = run.logic.either(before, guard)
        if new := run.logic.without(guard, before):
            kept.append((new, item))
    return containers.from_entries(run, "set", kept, is_open)


def lacking(run: Run, items: Sequence, more: Options) -> Options:
    """Those of some entries that a set does not hold already."""
    held = {_key(item) for guard, item in containers.entries(run, items) if guard == ALWAYS}
    return [entry for entry in containers.entries(run, of(run, more, False)) if _key(entry[1]) not in held]


def combined(run: Run, symbol: str, left: Sequence, right: Sequence) -> Sequence | None:
    first, second = containers.entries(run, left), containers.entries(run, right)
    if symbol == "|":
        return of(run, first + second, left.open or right.open)
    ours, theirs, logic = _presence(run, left), _presence(run, right), run.logic
    if ours is None or theirs is None:
        return None
    keep = logic.both if symbol == "&" else logic.without
    kept = [(keep(guard, theirs.get(_key(item), NEVER)), item) for guard, item in first]
    kept += [(keep(guard, ours.get(_key(item), NEVER)), item) for guard, item in second if symbol == "^"]
    return of(run, kept, False)
