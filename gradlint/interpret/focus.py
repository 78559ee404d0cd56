"""A run that asks about one definition gives every other call a small share, and notes which it gave up."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gradlint.index.call_graph import Place
from gradlint.interpret.values import Choice, Function, Instance, Sequence, Unknown, Value
from gradlint.source import ir

if TYPE_CHECKING:
    from gradlint.interpret.run import Evaluation, Frame, Run


@dataclass
class Focus:
    wanted: set[Place]
    """The functions, methods and classes that are followed whatever they cost."""
    last_line: int = 0
    """Set if only the entry point's own writes are asked about. What it calls after the last cannot bear on them."""
    given_up: dict[ir.Node | Instance, set[Place]] = field(default_factory=dict)
    """By the call, and by the object whose attributes it could have set."""

    def wants(self, function: Function) -> bool:
        place = _place(function)
        return place in self.wanted or place.outermost in self.wanted

    def is_past(self, run: Run) -> bool:
        """Whether the running call is one that the entry point makes after its last write."""
        if not self.last_line or len(run.stack) != 1 or run.repeats > 1 or run.loop or not run.must_return:
            return False
        return run.site.frame is run.stack[0] and run.frame.unit.site_span(run.site.node).line > self.last_line

    def enter(self, stack: list[Frame]) -> None:
        """What leads to a wanted call is wanted too, and so is a class that builds a wanted one."""
        if stack[-1].function and self.wants(stack[-1].function):
            places = (_place(frame.function) for frame in stack if frame.function and frame.function.definition.key)
            self.wanted.update(each.outermost if each.key.endswith(".__init__") else each for each in places)

    def give_up(self, function: Function, call: ir.Node, first: Value | None) -> None:
        for key in (call, first) if type(first) is Instance else (call,):
            self.given_up.setdefault(key, set()).add(_place(function))


def _place(function: Function) -> Place:
    return Place(function.scope.unit.path, function.definition.key)


def causes(run: Run, values: Iterable[Value], calls: Iterable[Evaluation]) -> set[Place]:
    """The calls that were given up and without which these values, or what these calls do, might be known."""
    assert run.focus is not None
    given_up, found = run.focus.given_up, set[Place]()
    pending: list[Value | Evaluation] = [*values, *calls]
    seen: set[Value | Evaluation] = set()
    for each in pending:
        if each in seen:
            continue
        seen.add(each)
        if type(each) is Choice:
            pending += [option for _, option in each.options]
        elif type(each) is Sequence:
            pending += each.items
        elif type(each) is Unknown and type(each.hint) is Instance:
            found |= given_up.get(each.hint, set())
        elif type(each) is Unknown:
            pending += filter(None, [each.parent or each.site])
        elif isinstance(each, Value):
            continue
        elif each.node in given_up:
            found |= given_up[each.node]
        elif each.node in run.unresolved:
            pending.append(run.unresolved[each.node])
        else:
            pending += filter(None, (each.first, *each.arguments))
    return found
