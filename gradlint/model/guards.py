"""Path conditions as reduced binary decision diagrams.

A guard is an integer. Equal formulas are equal integers, and opposite ones differ in the last bit.
New atoms go on top of the order, so that adding a branch to a long path costs one node.
"""

from __future__ import annotations

from typing import TypeVar

T = TypeVar("T")
Guard = int
NEVER: Guard = 0
ALWAYS: Guard = 1

MAX_WEIGHT = 160
"""The size of a guard written out as a tree. This bounds the cost of each operation."""
MAX_TESTED_ATOMS = 8
MAX_EXCLUDED = 200
MAX_EXCLUDED_ATOMS = 10


class OutOfBudgetError(Exception):
    """The entry point needs more work than it is allowed."""


class Logic:
    __slots__ = (
        "_definitions",
        "_excluded_atoms",
        "_excluded_by_top",
        "_excluded_tops",
        "_feasible",
        "_high",
        "_low",
        "_most_operations",
        "_restrictions",
        "_stand_ins",
        "_top",
        "_unique",
        "_vague",
        "_weights",
        "atoms",
        "conjunctions",
        "decisive",
        "excluded",
        "support",
    )  # fmt: skip

    def __init__(self, most_operations: int) -> None:
        self._most_operations = most_operations
        self.atoms = 0
        self.support = [0, 0]
        """For each guard, a bit mask of the atoms in it."""
        self.excluded: tuple[Guard, ...] = ()
        """Paths that end in an exception."""
        self.decisive: list[Guard] = []
        """The early and small ones among them. The others rarely decide a test, and would slow every search."""
        # Lists of numbers rather than node objects, which the garbage collector would have to visit.
        self._top, self._low, self._high, self._weights = [-1, -1], [NEVER, ALWAYS], [NEVER, ALWAYS], [0, 0]
        self._unique: dict[int, Guard] = {}
        self.conjunctions: dict[int, Guard] = {}
        """Each one that has been worked out. Their number is the work done."""
        self._stand_ins: dict[Guard, Guard] = {}
        self._restrictions: dict[int, Guard] = {}
        self._definitions: dict[int, Guard] = {}
        self._vague = self._excluded_atoms = self._excluded_tops = 0
        self._excluded_by_top: dict[int, list[Guard]] = {}
        self._feasible: dict[Guard, bool] = {}

    def renew_budget(self) -> None:
        self._most_operations += len(self.conjunctions)

    def atom(self) -> Guard:
        self.atoms += 1
        return self._node(self.atoms, NEVER, ALWAYS)

    def _node(self, atom: int, low: Guard, high: Guard) -> Guard:
        flipped = low & 1
        low, high = low ^ flipped, high ^ flipped
        key = (atom << 24 | low) << 24 | high
        guard = self._unique.get(key)
        if guard is None:
            guard = self._unique[key] = len(self._top)
            support, weight = (
                self.support[low] | self.support[high] | 1 << atom,
                self._weights[low] + self._weights[high] + 1,
            )
            self._top += (atom, atom)
            self._low += (low, low ^ 1)
            self._high += (high, high ^ 1)
            self.support += (support, support)
            self._weights += (weight, weight)
        return guard ^ flipped

    def both(self, a: Guard, b: Guard) -> Guard:
        if a > b:
            a, b = b, a
        if a <= ALWAYS:
            return b if a else NEVER
        if a == b:
            return a
        result = self.conjunctions.get(a << 24 | b)
        if result is None:
            if len(self.conjunctions) > self._most_operations:
                raise OutOfBudgetError
            result = self._conjoin(a, b)
        return result if self._weights[result] <= MAX_WEIGHT else self._stand_in(result)

    def _conjoin(self, a: Guard, b: Guard) -> Guard:
        if a > b:
            a, b = b, a
        if a <= ALWAYS:
            return b if a else NEVER
        if a ^ b <= 1:
            return a if a == b else NEVER
        key = a << 24 | b
        result = self.conjunctions.get(key)
        if result is None:
            top, other = self._top[a], self._top[b]
            if top > other:
                low, high = self._low[a], self._high[a]  # in a path's guard, one of them is NEVER
                low, high = low and self._conjoin(low, b), high and self._conjoin(high, b)
            elif top < other:
                top, low, high = other, self._low[b], self._high[b]
                low, high = low and self._conjoin(a, low), high and self._conjoin(a, high)
            else:
                low, high = self._low[a], self._high[a]
                low, high = low and self._conjoin(low, self._low[b]), high and self._conjoin(high, self._high[b])
            result = self.conjunctions[key] = low if low == high else self._node(top, low, high)
        return result

    @staticmethod
    def negate(a: Guard) -> Guard:
        return a ^ 1

    def either(self, a: Guard, b: Guard) -> Guard:
        return self.both(a ^ 1, b ^ 1) ^ 1 if a else b

    def without(self, a: Guard, b: Guard) -> Guard:
        return self.both(a, b ^ 1)

    def choose(self, condition: Guard, then: Guard, otherwise: Guard) -> Guard:
        if condition == ALWAYS or then == otherwise:
            return then
        return self.either(self.both(condition, then), self.without(otherwise, condition))

    def implies(self, a: Guard, b: Guard) -> bool:
        return b in (ALWAYS, a) or not self.without(a, b)

    def given(self, guard: Guard, context: Guard) -> Guard:
        """A guard that agrees with this one wherever the context holds, without the atoms that the context settles."""
        if context <= ALWAYS or guard <= ALWAYS or not self.support[guard] & self.support[context]:
            return guard
        if guard ^ context <= 1:
            return int(guard == context)
        key = guard << 24 | context
        result = self._restrictions.get(key)
        if result is None:
            top, other, low, high = self._top[guard], self._top[context], self._low[context], self._high[context]
            if other > top:
                result = self.given(guard, self._conjoin(low ^ 1, high ^ 1) ^ 1)
            elif other == top and NEVER in (low, high):
                result = self.given(self._low[guard], low) if low else self.given(self._high[guard], high)
            else:
                low, high = (low, high) if other == top else (context, context)
                low, high = self.given(self._low[guard], low), self.given(self._high[guard], high)
                result = low if low == high else self._node(top, low, high)
            self._restrictions[key] = result
        return result

    def meeting(self, paths: Guard, guarded: list[tuple[Guard, T]]) -> list[tuple[Guard, T]]:
        """Those whose guards can hold on these paths."""
        support = self.support
        bearing = support[paths] | self._excluded_atoms
        return [
            each
            for each in guarded
            if (self.feasible(self.both(paths, each[0])) if support[each[0]] & bearing else paths and each[0])
        ]

    def simplified(self, guard: Guard) -> Guard:
        """For a test: one with many parts would multiply them into every guard of its branches."""
        return guard if self.support[guard].bit_count() <= MAX_TESTED_ATOMS else self._stand_in(guard)

    def _stand_in(self, guard: Guard) -> Guard:
        """An atom in the place of a formula. Two uses of the formula still agree, and so do it and its opposite."""
        if guard not in self._stand_ins:
            self._stand_ins[guard] = atom = self.atom()
            self._stand_ins[self.negate(guard)] = self.negate(atom)
            self._vague |= self.support[atom]
            self._definitions[self.atoms] = guard
        return self._stand_ins[guard]

    def is_vague(self, guard: Guard) -> bool:
        """Whether part of it was too large to keep, so that it may only seem to be possible."""
        return bool(self.support[guard] & self._vague)

    def unfolded_support(self, atoms: int) -> int:
        """A bit mask of atoms, with those behind the stand-ins among them."""
        for position in reversed(self._definitions):  # a stand-in is younger than its atoms
            if atoms >> position & 1:
                atoms |= self.support[self._definitions[position]]
        return atoms

    def required(self, guard: Guard) -> set[Guard]:
        """The atoms and negated atoms without which it cannot hold, also those behind stand-ins."""
        found: set[Guard] = set()
        pending = [guard]
        for each in pending:
            support = self.support[each]
            while support:
                support ^= 1 << (position := support.bit_length() - 1)
                atom = self._node(position, NEVER, ALWAYS)
                for literal in {atom, atom ^ 1} - found:
                    if not self._conjoin(each, literal ^ 1):
                        found.add(literal)
                        if position in self._definitions:
                            pending.append(self._definitions[position] ^ (literal != atom))
        return found

    def nogoods(self, guard: Guard) -> list[tuple[Guard, ...]]:
        """What cannot hold together with a guard, one step down: at its top atom, or behind its stand-in."""
        if guard <= ALWAYS:
            return []
        top, low, high = self._top[guard], self._low[guard], self._high[guard]
        atom = self._node(top, NEVER, ALWAYS)
        if guard ^ atom <= 1:
            return [(guard, self._definitions[top] ^ (guard == atom))] if top in self._definitions else []
        return [(guard, atom, high ^ 1), (guard, atom ^ 1, low ^ 1)]

    def easier_branch(self, guard: Guard) -> Guard:
        """Its top atom or that negated, whichever leaves less to satisfy."""
        if guard <= ALWAYS:
            return guard
        is_low = self._weights[self._low[guard]] <= self._weights[self._high[guard]]
        return self._node(self._top[guard], NEVER, ALWAYS) ^ is_low

    def exclude(self, guard: Guard) -> None:
        """Rule these paths out."""
        self.excluded += (guard,)
        self._note_excluded(guard)

    def reset_excluded(self, excluded: tuple[Guard, ...]) -> None:
        if excluded is not self.excluded:
            self.excluded, self.decisive, self._excluded_by_top = excluded, [], {}
            self._excluded_atoms = self._excluded_tops = 0
            for guard in excluded:
                self._note_excluded(guard)
            self._feasible.clear()

    def _note_excluded(self, guard: Guard) -> None:
        if len(self.decisive) == MAX_EXCLUDED or self.support[guard].bit_count() > MAX_EXCLUDED_ATOMS:
            return
        self.decisive.append(guard)
        self._feasible.clear()
        if guard > ALWAYS:
            self._excluded_atoms |= self.support[guard]
            self._excluded_tops |= 1 << self._top[guard]
            self._excluded_by_top.setdefault(self._top[guard], []).append(guard)

    def is_ruled_out(self, guard: Guard) -> bool:
        """The opposite of `feasible`, but with every exclusion. It is too costly to ask at each test."""
        own = self.support[guard]
        for excluded in (each for each in self.excluded if 0 < self.support[each] == self.support[each] & own):
            guard = self._conjoin(guard, excluded ^ 1)
        return guard == NEVER

    def feasible(self, guard: Guard) -> bool:
        support = self.support
        if guard <= ALWAYS or not (tops := support[guard] & self._excluded_tops):
            return guard != NEVER
        known = self._feasible.get(guard)
        if known is None:
            # An exclusion with an atom that the guard lacks can be escaped through that atom.
            own, left = support[guard], guard
            while tops:
                tops ^= 1 << (top := tops.bit_length() - 1)
                for excluded in self._excluded_by_top[top]:
                    if support[excluded] & own == support[excluded]:
                        left = self._conjoin(left, excluded ^ 1)
            known = self._feasible[guard] = left != NEVER
        return known
