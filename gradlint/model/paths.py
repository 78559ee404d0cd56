"""Whether guards with stand-ins can hold together: a SAT search with conflict-driven learning.

Its literals are guards. Each is unfolded only once it has to hold, so conditions without a bearing cost nothing.
"""

from __future__ import annotations

from collections import defaultdict

from gradlint.model.guards import ALWAYS, Guard, Logic
from gradlint.model.limits import LIMITS

Nogood = tuple[Guard, ...]
"""Guards that cannot all hold."""


class PathSearch:
    """What one search learns serves the next, as long as no further paths are excluded."""

    def __init__(self, logic: Logic, budget: int = LIMITS.searches) -> None:
        self.logic, self.budget = logic, budget
        self.trail: list[Guard] = []
        self.held: dict[Guard, tuple[int, Nogood]] = {}
        """Each guard of the trail, with its decision level and the nogood that forced it."""
        self.levels: list[tuple[int, int]] = []
        """For each decision, the length of the trail and how much of it was justified."""
        self.nogoods: defaultdict[Guard, list[Nogood]] = defaultdict(list)
        self.branches: dict[Guard, Guard] = {}
        """For each guard that has been unfolded, the branch to try first."""
        self.propagated = self.justified = self.steps = 0
        self.is_hopeless = any(each == ALWAYS or each ^ 1 in logic.decisive for each in logic.decisive)
        for guard in (ALWAYS, *(excluded ^ 1 for excluded in logic.decisive)):
            self._hold(guard, ())

    def has_path(self, guards: list[Guard]) -> bool | None:
        """Whether some path satisfies them all, with each stand-in taken for its formula. None if that is too hard."""
        self._back_to(0)
        last = self.steps + max(LIMITS.search, (self.budget - self.steps) // 2)
        while self.steps < last:
            while (conflict := self._propagate()) is None:
                choice = next((each for each in guards if each not in self.held), None)
                if self.is_hopeless or (choice is not None and choice ^ 1 in self.held):
                    return False
                if (choice := choice or self._open_branch()) is None:
                    return True
                self.levels.append((len(self.trail), self.justified))
                self._hold(choice, ())
            if not self.levels:
                self.is_hopeless = True
                return False
            self._learn(conflict)
        return None

    def _hold(self, guard: Guard, reason: Nogood) -> None:
        if guard not in self.held:
            self.held[guard] = len(self.levels), reason
            self.trail.append(guard)

    def _forbid(self, nogood: Nogood) -> None:
        for guard in nogood:
            self.nogoods[guard].append(nogood)

    def _propagate(self) -> Nogood | None:
        """Holds all that is forced. Returns a nogood that has come true, if one has."""
        held = self.held
        while self.propagated < len(self.trail):
            guard = self.trail[self.propagated]
            self.propagated += 1
            self.steps += 1
            if guard not in self.branches:
                self.branches[guard] = self.logic.easier_branch(guard)
                for nogood in self.logic.nogoods(guard):
                    self._forbid(nogood)
            for nogood in self.nogoods[guard]:
                last = None
                for each in nogood:
                    if each not in held:
                        if last is not None:
                            break
                        last = each
                else:
                    if last is None:
                        return nogood
                    self._hold(last ^ 1, nogood)
        return None

    def _open_branch(self) -> Guard | None:
        """A branch for the first guard that has none yet."""
        while self.justified < len(self.trail):
            branch = self.branches[self.trail[self.justified]]
            if branch not in self.held and branch ^ 1 not in self.held:
                return branch
            self.justified += 1
        return None

    def _back_to(self, level: int) -> None:
        if level < len(self.levels):
            self.propagated, self.justified = self.levels[level]
            for guard in self.trail[self.propagated :]:
                del self.held[guard]
            del self.trail[self.propagated :], self.levels[level:]

    def _learn(self, conflict: Nogood) -> None:
        """Resolves a conflict up to its first unique implication point, and jumps back to where that is forced."""
        held, level = self.held, len(self.levels)
        causes = set(conflict)
        for last in reversed(self.trail):
            if last in causes:
                causes.remove(last)
                if not any(held[each][0] == level for each in causes):
                    break
                causes.update(each for each in held[last][1] if each != last ^ 1)
        nogood = (last, *(each for each in causes if held[each][0]))
        self._back_to(max((held[each][0] for each in nogood[1:]), default=0))
        self._forbid(nogood)
        self._hold(last ^ 1, nogood)
