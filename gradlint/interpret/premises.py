"""What must hold on the path of a finding, and would make every guard larger if each test took it in."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from gradlint.interpret import facts
from gradlint.interpret.run import Run
from gradlint.interpret.values import Unknown
from gradlint.model.guards import Guard


def of_findings(run: Run) -> list[Guard]:
    impossible = (guard for value in run.tested.values() for guard in _contradictions(run, value))
    flags = (guard for value, guard in run.flags.items() if not _may_be_name(value))
    return [*flags, *dict.fromkeys(map(run.logic.negate, (*run.unlikely, *impossible)))]


def _may_be_name(value: Unknown) -> bool:
    """Whether the program compares it with a string or calls its methods, as it would not a Boolean's."""
    return bool(value.members) or any(type(_question(key)[1]) is str for key in value.facts)


def _contradictions(run: Run, value: Unknown) -> Iterator[Guard]:
    """Where a value's truth and a comparison disagree, as `not mode` and `mode == "sum"` do."""
    logic, is_true = run.logic, value.facts["true"]
    for key, holds in value.facts.items():
        symbol, constant = _question(key)
        if symbol == "==" and (type(constant) is str or facts.is_number(constant)):
            yield logic.both(holds, logic.negate(is_true) if constant else is_true)
        elif facts.is_number(constant) and symbol and facts.COMPARISONS[symbol](0, constant):
            yield logic.without(logic.negate(holds), is_true)


def _question(key: Hashable) -> tuple[str, object]:
    """The symbol and the constant of a fact that is a comparison."""
    return key if type(key) is tuple and len(key) == 2 and key[0] in facts.COMPARISONS else ("", None)
