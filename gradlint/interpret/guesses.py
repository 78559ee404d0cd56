"""Names that are computed, as for `getattr`, `eval` or a table of classes.

A string that is not known may still be one that the project offers: an option's default or choices, a value in a
configuration file, an argument in a launch script. These are worked out only when the string is used as a name, and
the result is a choice among what they name, and an unknown for any other.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from gradlint.index import data_files
from gradlint.interpret import facts
from gradlint.interpret.choices import merge, narrow, options
from gradlint.interpret.run import Run
from gradlint.interpret.values import Choice, Const, Options, Origin, Sequence, Unknown, Value, string
from gradlint.model.guards import ALWAYS, Guard

MAX_PICKS = 6
MAX_GUESSES = 64
MAX_STEPS = 12
ANY_TEXT = "\0"
"""Stands in a guess for the part of a string of which nothing is known."""


class Guess(NamedTuple):
    value: Const
    guard: Guard = ALWAYS
    settings: tuple[tuple[Unknown, object], ...] = ()
    """The values that it takes. They become guards only for the guesses that name something."""


def origin_of(run: Run, setting: data_files.Setting) -> Origin:
    def describe() -> str:
        path = os.path.relpath(setting.document.path, run.project.layout.root)
        return f"`{setting.key}` is {setting.value!r}, as in {path}:{setting.line}"

    return describe


def possible(run: Run, value: Value, steps: int = MAX_STEPS) -> list[Guess]:
    """The constants that a value may be."""
    if type(value) is Const:
        return [Guess(value)]
    if type(value) is Choice:
        both, found = run.logic.both, options(run, value)
        return [
            each._replace(guard=both(guard, each.guard)) for guard, one in found for each in possible(run, one, steps)
        ]
    if type(value) is Sequence and not value.open and value.present is None and len(value.items) <= MAX_PICKS and steps:
        return _combined(run, lambda *parts: Const(parts), value.items, steps - 2)
    if type(value) is not Unknown or steps <= 0:
        return []
    if value.recipe is not None:
        return _combined(run, *value.recipe, steps - 1)
    if value.parent is not None and value.parent.recipe is not None and type(value.key) is tuple:
        index = value.key[-1]
        return _combined(run, lambda parts: Const(parts[index]) if _has(parts, index) else None, [value.parent], steps)
    offered = {each.value: each for each in reversed(list(_offered(run, value)))}
    own = [Guess(each, ALWAYS, ((value, each.value),)) for each in reversed(offered.values())]
    return own[:MAX_GUESSES] or [Guess(Const(ANY_TEXT))]


def _has(parts: object, index: object) -> bool:
    return isinstance(parts, (list, tuple, str)) and type(index) is int and -len(parts) <= index < len(parts)


def _offered(run: Run, value: Unknown) -> Iterator[Const]:
    if type(value.hint) is Const:
        yield value.hint
    if value.usual is not None:
        yield value.usual
    keys = value.keys()
    for setting in data_files.settings_at(run.project, keys) if keys else ():
        if not value.offers or any(each.value == setting.value for each in value.offers):
            yield Const(setting.value, origin=origin_of(run, setting))
    yield from value.offers


def _combined(run: Run, compute: Callable[..., Const | None], operands: list[Value], steps: int) -> list[Guess]:
    found = []
    # The steps are shared out, or a string that is doubled again and again would take for ever.
    each_operand = (possible(run, operand, steps // (1 + (len(operands) > 1))) for operand in operands)
    for parts in itertools.islice(itertools.product(*each_operand), MAX_GUESSES):
        result, guard = compute(*(part.value.value for part in parts)), ALWAYS
        for part in parts:
            guard = run.logic.both(guard, part.guard)
        if result is not None and guard:
            origin = next((part.value.origin for part in parts if part.value.origin), None)
            found.append(Guess(Const(result.value, origin=origin), guard, sum((part.settings for part in parts), ())))
    return found


def offered(run: Run, name: Value) -> list[str]:
    """The whole strings among the guesses."""
    return [text for guess in possible(run, name) if (text := string(guess.value)) is not None and ANY_TEXT not in text]


def picked(
    run: Run,
    name: Value,
    look_up: Callable[[str], Value | None],
    otherwise: Callable[[], Value],
    members: Callable[[], Iterable[str]] = tuple,
) -> Value:
    """What a computed name stands for. If the project offers no name, it is one of the `members` that fit."""
    logic, site, found = run.logic, run.site, possible(run, name)
    texts = [(guess, text) for guess in found if (text := string(guess.value)) is not None]
    alternatives: Options = []
    left = ALWAYS
    for guess, text in texts:
        if ANY_TEXT not in text and len(alternatives) < MAX_PICKS and (value := look_up(text)) is not None:
            guard = logic.both(left, guess.guard)
            for setting, taken in guess.settings:
                guard = logic.both(guard, facts.equals(run, setting, taken))
            alternatives.append((guard, noted(run, value, guess.value)))
            left = logic.without(left, guard)
    patterns = [".*".join(map(re.escape, text.split(ANY_TEXT))) for _, text in texts if text.count(ANY_TEXT) in (1, 2)]
    if not alternatives and patterns and type(name) is Unknown:
        fitting = [member for member in members() if re.fullmatch(patterns[0], member)]
        for member in fitting if len(fitting) <= MAX_PICKS else ():
            if (value := look_up(member)) is not None:
                alternatives.append((facts.equals(run, name, member), value))
                left = logic.without(left, alternatives[-1][0])
                if run.loop:
                    run.blind_picks.setdefault(site.node, {})[alternatives[-1][0]] = name
    if not alternatives or run.under(left):
        alternatives.append((left, otherwise()))
    return narrow(run, merge(run, alternatives))


def made_up(run: Run) -> list[Guard]:
    """The guesses at the items of an unknown list of names. They put layers in orders that no list need have."""
    return [guard for picks in run.blind_picks.values() if len(set(picks.values())) > 1 for guard in picks]


def noted(run: Run, value: Value, name: Value) -> Value:
    """Remember which setting chose a value, for the findings that rest on it."""
    if type(name) is Const and name.origin is not None and type(value) is not Const:
        run.picks.setdefault(value, name.origin)
    return value
