"""Path conditions as reduced binary decision diagrams.

A guard is an integer, and equal formulas are equal integers. New atoms go on top of the order, so that adding a
branch to a long path costs one node.
"""

from __future__ import annotations

Guard = int
NEVER: Guard = 0
ALWAYS: Guard = 1

MAX_OPERATIONS = 400_000
MAX_WEIGHT = 160
"""The size of a guard written out as a tree. This bounds the cost of each operation."""
MAX_TESTED_ATOMS = 8
MAX_EXCLUDED = 200
MAX_EXCLUDED_ATOMS = 10


class OutOfBudgetError(Exception):
    """The entry point needs more work than it is allowed."""


class Logic:
    __slots__ = (
        "_conjunctions",
        "_feasible",
        "_negations",
        "_nodes",
        "_stand_ins",
        "_unique",
        "_vague",
        "_weights",
        "atoms",
        "excluded",
        "support",
    )

    def __init__(self) -> None:
        self.atoms = 0
        self.support = [0, 0]
        """For each guard, a bit mask of the atoms in it."""
        self.excluded: tuple[Guard, ...] = ()
        """Paths that end in an exception."""
        self._nodes = [(-1, NEVER, NEVER), (-1, ALWAYS, ALWAYS)]
        self._unique: dict[tuple[int, Guard, Guard], Guard] = {}
        self._conjunctions: dict[int, Guard] = {}
        self._negations = {NEVER: ALWAYS, ALWAYS: NEVER}
        self._stand_ins: dict[Guard, Guard] = {}
        self._vague = 0
        self._weights = [0, 0]
        self._feasible: dict[Guard, bool] = {}

    @property
    def operations(self) -> int:
        return len(self._conjunctions)

    def atom(self) -> Guard:
        self.atoms += 1
        return self._node(self.atoms, NEVER, ALWAYS)

    def _node(self, atom: int, low: Guard, high: Guard) -> Guard:
        if low == high:
            return low
        key = (atom, low, high)
        guard = self._unique.get(key)
        if guard is None:
            guard = self._unique[key] = len(self._nodes)
            self._nodes.append(key)
            self._weights.append(self._weights[low] + self._weights[high] + 1)
            self.support.append(self.support[low] | self.support[high] | 1 << atom)
        return guard

    def both(self, a: Guard, b: Guard) -> Guard:
        if a > b:
            a, b = b, a
        if a <= ALWAYS:
            return b if a else NEVER
        if a == b:
            return a
        result = self._conjunctions.get(a << 24 | b)
        if result is None:
            result = self._conjoin(a, b)
        return result if self._weights[result] <= MAX_WEIGHT else self._stand_in(result)

    def _conjoin(self, a: Guard, b: Guard) -> Guard:
        if a > b:
            a, b = b, a
        if a <= ALWAYS:
            return b if a else NEVER
        if a == b:
            return a
        key = a << 24 | b
        result = self._conjunctions.get(key)
        if result is None:
            if len(self._conjunctions) > MAX_OPERATIONS:
                raise OutOfBudgetError
            top_a, low_a, high_a = self._nodes[a]
            top_b, low_b, high_b = self._nodes[b]
            if top_a > top_b:
                low_b = high_b = b
            elif top_b > top_a:
                top_a, low_a, high_a = top_b, a, a
            low, high = self._conjoin(low_a, low_b), self._conjoin(high_a, high_b)
            result = self._conjunctions[key] = self._node(top_a, low, high)
        return result

    def negate(self, a: Guard) -> Guard:
        result = self._negations.get(a)
        if result is None:
            atom, low, high = self._nodes[a]
            result = self._negations[a] = self._node(atom, self.negate(low), self.negate(high))
            self._negations[result] = a
        return result

    def either(self, a: Guard, b: Guard) -> Guard:
        if a > b:
            a, b = b, a
        if a <= ALWAYS:
            return ALWAYS if a else b
        return a if a == b else self.negate(self.both(self.negate(a), self.negate(b)))

    def without(self, a: Guard, b: Guard) -> Guard:
        return self.both(a, self.negate(b))

    def choose(self, condition: Guard, then: Guard, otherwise: Guard) -> Guard:
        if condition == ALWAYS or then == otherwise:
            return then
        return self.either(self.both(condition, then), self.without(otherwise, condition))

    def implies(self, a: Guard, b: Guard) -> bool:
        return b in (ALWAYS, a) or not self.without(a, b)

    def simplified(self, guard: Guard) -> Guard:
        """For a test: one with many parts would multiply them into every guard of its branches."""
        return guard if self.support[guard].bit_count() <= MAX_TESTED_ATOMS else self._stand_in(guard)

    def _stand_in(self, guard: Guard) -> Guard:
        """An atom in the place of a formula. Two uses of the formula still agree, and so do it and its opposite."""
        if guard not in self._stand_ins:
            self._stand_ins[guard] = atom = self.atom()
            self._stand_ins[self.negate(guard)] = self.negate(atom)
            self._vague |= self.support[atom]
        return self._stand_ins[guard]

    def weight(self, guard: Guard) -> int:
        return self._weights[guard]

    def is_vague(self, guard: Guard) -> bool:
        """Whether part of it was too large to keep, so that it may only seem to be possible."""
        return bool(self.support[guard] & self._vague)

    def exclude(self, guard: Guard) -> None:
        """Rule these paths out. Large formulas are let through, since they rarely decide a later test."""
        if len(self.excluded) < MAX_EXCLUDED and self.support[guard].bit_count() <= MAX_EXCLUDED_ATOMS:
            self.reset_excluded((*self.excluded, guard))

    def reset_excluded(self, excluded: tuple[Guard, ...]) -> None:
        if excluded is not self.excluded:
            self.excluded = excluded
            self._feasible.clear()

    def feasible(self, guard: Guard) -> bool:
        if guard <= ALWAYS or not self.excluded:
            return guard != NEVER
        known = self._feasible.get(guard)
        if known is None:
            # An exclusion with an atom that the guard lacks can be escaped through that atom.
            support, foreign, left = self.support, ~self.support[guard], guard
            for excluded in self.excluded:
                if not support[excluded] & foreign:
                    left = self._conjoin(left, self.negate(excluded))
            known = self._feasible[guard] = left != NEVER
        return known
