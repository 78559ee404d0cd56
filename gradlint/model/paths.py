"""Whether guards with stand-ins can hold together: a SAT search with conflict-driven learning.

Its literals are guards. Each is unfolded only once it has to hold, so conditions without a bearing cost nothing.
"""

from __future__ import annotations

from collections import defaultdict

from gradlint.model.guards import ALWAYS, Guard, Logic

Nogood = tuple[Guard, ...]
"""Guards that cannot all hold."""

MAX_CONFLICTS = 1_000


def has_path(logic: Logic, guards: list[Guard]) -> bool | None:
    """Whether some path satisfies them all, with each stand-in taken for its formula. None if that is too hard."""
    search = _Search(logic)
    for guard in (ALWAYS, *(excluded ^ 1 for excluded in logic.excluded), *guards):
        if guard ^ 1 in search.held:
            return False
        search.hold(guard, ())
    for _ in range(MAX_CONFLICTS):
        while (conflict := search.propagate()) is None:
            if not search.decide():
                return True
        if not search.levels:
            return False
        search.learn(conflict)
    return None


class _Search:
    def __init__(self, logic: Logic) -> None:
        self.logic = logic
        self.trail: list[Guard] = []
        self.held: dict[Guard, tuple[int, Nogood]] = {}
        """Each guard of the trail, with its decision level and the nogood that forced it."""
        self.levels: list[tuple[int, int]] = []
        """For each decision, the length of the trail and how much of it was justified."""
        self.nogoods: defaultdict[Guard, list[Nogood]] = defaultdict(list)
        self.unfolded: set[Guard] = set()
        self.propagated = self.justified = 0

    def hold(self, guard: Guard, reason: Nogood) -> None:
        if guard not in self.held:
            self.held[guard] = len(self.levels), reason
            self.trail.append(guard)

    def forbid(self, nogood: Nogood) -> None:
        for guard in nogood:
            self.nogoods[guard].append(nogood)

    def propagate(self) -> Nogood | None:
        """Holds all that is forced. Returns a nogood that has come true, if one has."""
        held = self.held
        while self.propagated < len(self.trail):
            guard = self.trail[self.propagated]
            self.propagated += 1
            if guard not in self.unfolded:
                self.unfolded.add(guard)
                for nogood in self.logic.nogoods(guard):
                    self.forbid(nogood)
            for nogood in self.nogoods[guard]:
                rest = [each for each in nogood if each not in held]
                if not rest:
                    return nogood
                if len(rest) == 1:
                    self.hold(rest[0] ^ 1, nogood)
        return None

    def decide(self) -> bool:
        """Chooses a branch of the first guard that has none yet. False if all have one."""
        while self.justified < len(self.trail):
            branch = self.logic.easier_branch(self.trail[self.justified])
            if branch not in self.held and branch ^ 1 not in self.held:
                self.levels.append((len(self.trail), self.justified))
                self.hold(branch, ())
                return True
            self.justified += 1
        return False

    def learn(self, conflict: Nogood) -> None:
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
        back = max((held[each][0] for each in nogood[1:]), default=0)
        self.propagated, self.justified = self.levels[back]
        for guard in self.trail[self.propagated :]:
            del held[guard]
        del self.trail[self.propagated :], self.levels[back:]
        self.forbid(nogood)
        self.hold(last ^ 1, nogood)
