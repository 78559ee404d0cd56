"""The least fixpoint of questions whose answers are sets and depend on each other."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from gradlint.fixes.tree import Unproven
from gradlint.model.limits import LIMITS

T = TypeVar("T")


class Solver:
    """A question is answered again only if one that it asked has grown since."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, frozenset[Any]] = {}
        self._unsettled: dict[Hashable, Callable[[], Iterable[Any]]] = {}
        self._askers: dict[Hashable, dict[Hashable, None]] = {}
        self._outdated: dict[Hashable, None] = {}
        self._running: list[Hashable] = []
        self._work = 0

    def solve(self, question: Hashable, answer: Callable[[], Iterable[T]]) -> frozenset[T]:
        """Raises Unproven once the budget is spent. Inside another question, the answer may still grow.

        Only the first `answer` is kept, so it must not hold the result of another question unless `question` does.
        """
        if question not in self._answers:
            self._answers[question], self._unsettled[question] = frozenset(), answer
            (self._update if self._running else self._settle)(question)
        if self._running and question in self._unsettled:
            self._askers.setdefault(question, {})[self._running[-1]] = None
        return self._answers[question]

    def _settle(self, question: Hashable) -> None:
        self._outdated, self._work = {question: None}, 0
        try:
            while self._outdated:
                for each in list(self._outdated):
                    del self._outdated[each]
                    self._update(each)
        except BaseException:
            for each in self._unsettled:  # half an answer would pass for a proof
                del self._answers[each]
            raise
        finally:
            self._unsettled, self._askers, self._running = {}, {}, []

    def _update(self, question: Hashable) -> None:
        self._running.append(question)
        new = frozenset(self._unsettled[question]())
        self._running.pop()
        self._work += 1 + len(new)
        if self._work > LIMITS.origins:
            raise Unproven("too much of the project has a say")
        if not new <= self._answers[question]:
            self._answers[question] |= new
            self._outdated |= self._askers.pop(question, {})
