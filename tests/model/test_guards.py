"""Guards against truth tables."""

from functools import reduce
from itertools import combinations
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradlint.model.guards import ALWAYS, NEVER, Logic
from gradlint.model.paths import PathSearch

ATOMS = 4
ROWS = frozenset(range(2**ATOMS))
formulas = st.recursive(
    st.integers(0, ATOMS - 1), lambda inner: st.tuples(st.sampled_from(["both", "either", "without"]), inner, inner)
)


def built(logic, atoms, formula):
    """A guard, and the rows of the truth table in which it holds."""
    if isinstance(formula, int):
        return atoms[formula], frozenset(row for row in ROWS if row >> formula & 1)
    name, (a, left), (b, right) = formula[0], *(built(logic, atoms, part) for part in formula[1:])
    return getattr(logic, name)(a, b), {"both": left & right, "either": left | right, "without": left - right}[name]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(formulas, formulas)
def test_guards_are_equal_just_if_their_truth_tables_are(one, other):
    logic = Logic(10_000)
    atoms = [logic.atom() for _ in range(ATOMS)]
    (a, left), (b, right) = built(logic, atoms, one), built(logic, atoms, other)
    assert (a == b, a == logic.negate(b)) == (left == right, left == ROWS - right)
    assert (a == NEVER, a == ALWAYS, logic.implies(a, b)) == (not left, left == ROWS, left <= right)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(formulas, formulas)
def test_a_restricted_guard_agrees_wherever_its_context_holds(one, other):
    logic = Logic(10_000)
    atoms = [logic.atom() for _ in range(ATOMS)]
    (guard, _), (context, _) = built(logic, atoms, one), built(logic, atoms, other)
    assert logic.both(logic.given(guard, context), context) == logic.both(guard, context)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(formulas, formulas)
def test_the_search_sees_through_stand_ins(one, other):
    with mock.patch("gradlint.model.guards.MAX_WEIGHT", 2):
        logic = Logic(10_000)
        atoms = [logic.atom() for _ in range(ATOMS)]
        (a, left), (b, right) = built(logic, atoms, one), built(logic, atoms, other)
        search = PathSearch(logic)
        for guards, rows in (([a, b], left & right), ([a ^ 1, b], right - left), ([b ^ 1, a], left - right)):
            assert search.has_path(guards) == bool(rows)


@pytest.mark.parametrize("pigeons", [5, 6])
def test_the_search_learns_from_its_conflicts(pigeons):
    """Pigeons fit five holes just if they are five, whatever choices without a bearing come first."""
    with mock.patch("gradlint.model.guards.MAX_WEIGHT", 2):
        logic = Logic(100_000)
        idle = [logic.either(logic.atom(), logic.atom()) for _ in range(40)]
        sits = [[logic.atom() for _ in range(5)] for _ in range(pigeons)]
        housed = [reduce(logic.either, holes) for holes in sits]
        alone = [logic.both(a, b) ^ 1 for hole in zip(*sits, strict=True) for a, b in combinations(hole, 2)]
        assert PathSearch(logic).has_path([*idle, *housed, *alone]) is (pigeons == 5)


def test_a_large_formula_is_marked_and_still_agrees_with_itself():
    logic, guard = Logic(10_000), ALWAYS
    for _ in range(12):
        guard = logic.both(guard, logic.either(logic.atom(), logic.atom()))
    assert logic.is_vague(guard)
    assert logic.without(guard, guard) == NEVER
