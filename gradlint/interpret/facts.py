"""What is known of an unknown value. Each question gets one guard, so that two tests of the value agree."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any, TypeGuard

from gradlint.interpret.run import Run
from gradlint.interpret.values import Const, Member, Sum, Unknown, Value, integer
from gradlint.model.guards import ALWAYS, NEVER, Guard

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq,
}  # fmt: skip
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="}
MAX_RELATED = 12
"""Further comparisons of one number are not related to the earlier ones, as that would make each guard larger."""


def is_number(constant: object) -> TypeGuard[float]:
    return type(constant) in (int, float)


def linear(value: Unknown) -> tuple[Unknown, int]:
    """`(n, -1)` for `n - 1`."""
    return (value.sum.base, value.sum.offset) if value.sum and value.sum.modulus is None else (value, 0)


def shifted(run: Run, value: Unknown, amount: int) -> Unknown:
    """The number `value + amount`."""
    base, offset = linear(value)
    return _number(run, Sum(base, offset + amount))


def remainder(run: Run, value: Unknown, modulus: Const | Unknown) -> Unknown:
    """The number `value % modulus`. Remainders of `n` and of `n + 1` are questions about one phase."""
    base, offset = linear(value)
    key = ("phase", base, modulus.value if isinstance(modulus, Const) else linear(modulus))
    phase = run.memo.setdefault(key, Unknown(base.reason, base.site, "number"))
    assert type(phase) is Unknown
    return _number(run, Sum(phase, offset, modulus))


def _number(run: Run, total: Sum) -> Unknown:
    key = ("sum", total.base, total.offset)
    result = run.memo.get(key)
    if type(result) is not Unknown:
        # An unknown that nothing has shown to be a number may be a tensor.
        result = run.memo[key] = Unknown(total.base.reason, total.base.site, "number" if total.base.kind else "")
        result.sum, result.is_computed = total, True
    return result


def fact(run: Run, value: Unknown, key: Hashable) -> Guard:
    if key not in value.facts:
        value.facts[key] = run.logic.atom()
    return value.facts[key]


def truth(run: Run, value: Unknown) -> Guard:
    if "true" not in value.facts:
        if value.sum and not value.sum.offset and value.sum.modulus is None:
            value.facts["true"] = truth(run, value.sum.base)
        elif value.kind == "number" or value.sum:
            value.facts["true"] = run.logic.negate(equals(run, value, 0))
        else:
            absent, atom = equals(run, value, None), run.logic.atom()
            value.facts["true"], run.tested[atom] = run.logic.without(atom, absent), value
    return value.facts["true"]


def equals(run: Run, value: Unknown, constant: Hashable) -> Guard:
    constant = constant.key if type(constant) is Member else constant  # `Kind(unknown)` is that unknown
    key = ("==", constant)
    if key in value.facts:
        return value.facts[key]
    logic = run.logic
    if constant is None and (value.kind or value.sum):
        return NEVER
    if value.sum and is_number(constant):
        return _sum_equals(run, value.sum, constant)
    if isinstance(constant, bool) and value.kind == "number":
        return equals(run, value, int(constant))
    if isinstance(constant, bool) or (value.kind == "flag" and constant in (0, 1)):
        holds = truth(run, value)
        holds = holds if constant else logic.without(logic.negate(holds), equals(run, value, None))
        return holds if value.kind == "flag" else logic.both(holds, _is_flag(run, value))
    run.asked[value] = None
    # Equalities with different constants exclude each other.
    taken = value.facts.get("some constant", NEVER)
    result = logic.without(logic.atom(), taken)
    if is_number(constant):
        for place, guard in _comparisons(value):
            if place[1]:
                result = logic.both(result, guard if (constant, 0) < place else logic.negate(guard))
    value.facts[key], value.facts["some constant"] = result, logic.either(taken, result)
    return result


def _is_flag(run: Run, value: Unknown) -> Guard:
    """A setting that is compared with `True` may also be a name, as in `activation in (True, "relu")`."""
    if value not in run.flags:
        run.flags[value] = run.logic.atom()
    return run.flags[value]


def _sum_equals(run: Run, total: Sum, constant: float) -> Guard:
    wanted, modulus = constant - total.offset, integer(total.modulus)
    if modulus is None:
        return equals(run, total.base, wanted)
    if not 0 <= constant < modulus:
        return NEVER
    if modulus == 2 and wanted % 2:
        return run.logic.negate(equals(run, total.base, 0))
    return equals(run, total.base, wanted % modulus)


def _comparisons(value: Unknown) -> list[tuple[tuple[float, int], Guard]]:
    """The tests against numbers, by their place on the number line: side -1 is `<`, 0 is `==` and 1 is `<=`."""
    sides = {"<": -1, "==": 0, "<=": 1}
    keys = [key for key in value.facts if type(key) is tuple] if len(value.facts) <= MAX_RELATED else []
    return [((key[1], sides[key[0]]), value.facts[key]) for key in keys if key[0] in sides and is_number(key[1])]


def below(run: Run, value: Unknown, limit: float, inclusive: bool) -> Guard:
    """Where `value < limit`, or `value <= limit`, in agreement with the earlier tests of the value."""
    base, offset = linear(value)
    key, logic = ("<=" if inclusive else "<", limit - offset), run.logic
    if key not in base.facts:
        surely, possibly, run.asked[base] = NEVER, ALWAYS, None
        for place, guard in _comparisons(base):
            if place < (key[1], 1 if inclusive else -1):
                surely = logic.either(surely, guard)
            else:
                possibly = logic.both(possibly, guard if place[1] else logic.negate(guard))
        base.facts[key] = logic.either(surely, logic.both(logic.atom(), possibly))
    return base.facts[key]


def against(run: Run, symbol: str, value: Unknown, constant: float) -> Guard:
    """`value <symbol> constant`, for `==` and the orderings."""
    if symbol == "==":
        return equals(run, value, constant)
    less = below(run, value, constant, inclusive=symbol in ("<=", ">"))
    return less if symbol in ("<", "<=") else run.logic.negate(less)


def between(run: Run, symbol: str, left: Unknown, right: Unknown) -> Guard:
    """`left <symbol> right`, for `==` and the orderings: a question about their difference."""
    (ours, our_offset), (theirs, their_offset) = linear(left), linear(right)
    if ours is theirs:
        return int(COMPARISONS[symbol](our_offset, their_offset))
    if symbol == "==" and ours.sum and _is_just(ours.sum.modulus, theirs):  # `step % period == period - 1`
        return equals(run, ours, their_offset - our_offset)
    if ("difference", theirs, ours) in run.memo:
        return between(run, MIRRORED[symbol], right, left)
    difference = run.memo.setdefault(("difference", ours, theirs), run.unknown("it is a difference", "number"))
    assert type(difference) is Unknown
    return against(run, symbol, difference, their_offset - our_offset)


def _is_just(value: Value | None, base: Unknown) -> bool:
    return type(value) is Unknown and linear(value) == (base, 0)
