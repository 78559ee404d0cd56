"""Counters of loops that are cut short.

A counter is an ordinary constant that remembers how it was computed. The tests that it meets are recorded, and the
loop skips ahead to the passes in which one of them comes out in a new way. For

    for epoch in range(100):
        if epoch >= 5: ...

these are 0, 1, 5 and 6: each pair of outcomes in a row is seen once.
"""

from __future__ import annotations

import math
from bisect import bisect
from dataclasses import dataclass, field
from typing import NamedTuple

from gradlint.interpret import facts
from gradlint.interpret.choices import merge
from gradlint.interpret.run import Run
from gradlint.interpret.values import Const, Sequence, Unknown, Value, integer
from gradlint.model.guards import ALWAYS, Guard
from gradlint.source import ir

MAX_TESTS = 16
MAX_PERIOD = 8
MAX_RUN_UP = 3
"""Passes that are run before the one of interest, to get in step with periodic tests."""


class Formula(NamedTuple):
    """`(scale * counter + offset) // divisor % modulus`, where a divisor or a modulus of 0 is none."""

    scale: float = 1
    offset: float = 0
    modulus: int = 0
    divisor: int = 0

    def of(self, at: int) -> float:
        value = self.scale * at + self.offset
        value = value // self.divisor if self.divisor else value
        return value % self.modulus if self.modulus else value


class Test(NamedTuple):
    formula: Formula
    symbol: str
    bound: float

    def holds(self, at: int) -> bool:
        return facts.COMPARISONS[self.symbol](self.formula.of(at), self.bound)

    def turning_points(self, at: int, step: int) -> list[int]:
        """How many passes ahead the outcome may change."""
        now, stride, modulus = self.formula.of(at), self.formula.scale * step, self.formula.modulus
        if divisor := self.formula.divisor:
            plain = Formula(self.formula.scale, self.formula.offset)
            bound = self.bound + plain.of(at) // divisor - now
            levels = (bound, bound + 1, bound + modulus, bound + modulus + 1, bound - self.bound + modulus)
            turns = (Test(plain, self.symbol, each * divisor) for each in levels)
            return [point for turn in turns for point in turn.turning_points(at, step)]
        if not modulus:
            distance = (self.bound - now) / stride
            return [math.floor(distance), math.floor(distance) + 1] if math.isfinite(distance) else []
        divisor = math.gcd(int(stride), modulus)
        period = modulus // divisor
        inverse = pow(int(stride) // divisor, -1, period)
        gaps = [int(target - now) for target in (0, self.bound, self.bound + 1) if math.isfinite(target)]
        return [gap // divisor * inverse % period or period for gap in gaps if gap % divisor == 0]


@dataclass(slots=True, eq=False)
class Counter:
    start: int
    step: int
    born: int
    last: int | None = None
    """Its value in the last pass. If the loop's length is not known, that of the pass which stands for the last."""
    highest: Unknown | None = None
    """Its true value in the last pass, if the loop's length is not known."""
    stands_for_rest: bool = False
    """No further passes can be made up, so that the one at `last` stands for all of them."""
    origin: int = 0
    """What `enumerate` was told to start at, which makes `i == n` the test for the last pass."""
    counts_objects: bool = False
    asks_for_last: bool = False
    has_unknown_period: bool = False
    reached: int | None = None
    skipped: int = 0
    """How far it has been moved on without a pass."""
    advanced: int = 0
    """For a variable that the loop's body increments: when it last did."""
    increments: int = 0
    final: int | None = None
    """Its true value after a loop of known length that has incremented it in every pass."""
    tests: dict[Test, set[tuple[bool, bool]]] = field(default_factory=dict)
    """With the outcomes that each has had in two passes in a row."""

    def at(self, value: int) -> Const:
        return Const(value, Count(self, value, Formula()))

    def outcomes(self, at: int) -> list[bool]:
        return [test.holds(at) for test in self.tests]

    def is_new(self, at: int) -> bool:
        return any((test.holds(at - self.step), test.holds(at)) not in seen for test, seen in self.tests.items())

    def visit(self, at: int) -> None:
        """Note a pass after the first."""
        self.skipped += at - self.step - (self.start if self.reached is None else self.reached)
        self.reached = at
        for test, seen in self.tests.items():
            seen.add((test.holds(at - self.step), test.holds(at)))

    def next_new(self, at: int, most: float) -> int | None:
        """How many passes to go ahead, up to `most`, on the way to one in which a test has a new outcome."""
        points = {1} | {
            point + more for test in self.tests for point in test.turning_points(at, self.step) for more in (0, 1)
        }
        for ahead in sorted(point for point in points if 1 <= point <= most):
            if self.is_new(at + ahead * self.step):
                return self.run_up(at, ahead) or 1
        return None

    def run_up(self, at: int, ahead: int, only_periodic: bool = False) -> int | None:
        """Where to resume on the way to a later pass: just after one in which every test comes out as it does now."""
        tests = [test for test in self.tests if test.formula.modulus or not only_periodic]
        for each in range(ahead, max(0, ahead - MAX_RUN_UP - 1), -1):
            if all(test.holds(at + (each - 1) * self.step) == test.holds(at) for test in tests):
                return each
        return None


class Count(NamedTuple):
    """How a constant derives from a counter, whose value was `at`."""

    counter: Counter
    at: int
    formula: Formula


@dataclass(slots=True, eq=False)
class Loop:
    """A running loop that is cut short."""

    outer: Loop | None
    length: float
    """Infinite if it is not known."""
    can_grow: bool
    began: int
    starts: list[int] = field(default_factory=list)
    """When each of its passes began."""
    pass_began: int = 0
    atoms: int = 0
    """How many conditions there were then."""
    settings: set[tuple[ir.Node, object]] = field(default_factory=set)
    """The flags and names that its statements have assigned."""
    variables: dict[Counter, bool] = field(default_factory=dict)
    """Those that its body increments, and whether each is at a value that its tests have yet to meet."""
    counters: list[Counter] = field(default_factory=list)
    """Those among its items."""
    is_unsettled: bool = False
    last_object: Value | None = None
    """If it goes through layers or other objects, and the running pass stands for that of the last: its item."""
    named: dict[Guard, str] = field(default_factory=dict)
    """The names with which the item of the running pass was compared, by when it has each."""

    @property
    def passes(self) -> int:
        return len(self.starts)

    def begin_pass(self, run: Run) -> None:
        self.pass_began, self.atoms, self.is_unsettled = run.tick(), run.logic.atoms, False
        self.named = {}
        self.starts.append(self.pass_began)

    def age(self, time: int) -> int:
        """How many passes have begun since."""
        return self.passes - bisect(self.starts, time)

    def unsettle(self) -> None:
        """Asks for one more pass, and for one more period of each periodic test."""
        self.is_unsettled = True
        for counter in (*self.counters, *self.variables):
            counter.tests |= {test: set() for test in counter.tests if test.formula.modulus}

    def is_earlier(self, time: int) -> bool:
        """Whether a time lies in one of its passes before the running one."""
        return self.began < time < self.pass_began

    def skipped(self) -> int:
        return max((each.skipped // each.step for each in (*self.counters, *self.variables)), default=0)

    def total(self) -> float:
        return self.length * (self.outer.total() if self.outer else 1)

    def wants_pass(self) -> bool:
        return self.is_unsettled or any(
            is_waiting or (counter.last is not None and counter.next_new(counter.last, self.room(counter)))
            for counter, is_waiting in self.variables.items()
        )

    def room(self, counter: Counter) -> float:
        """How often a variable can still be incremented."""
        return self.total() - ((counter.last or 0) - counter.start) / counter.step


def of_loop(
    run: Run, start: int, step: int, listed: int, highest: Unknown | None, origin: int = 0, count: int | None = None
) -> list[Value]:
    """The first values of a counter. Without `highest` it has `count` values, by default just these."""
    last = start + ((count or listed) - 1) * step
    counter = Counter(start, step, run.tick(), last, highest, highest is not None, origin)
    return [counter.at(start + at * step) for at in range(listed)]


def incremented(run: Run, old: Const, step: int) -> Const:
    """The result of `variable += step`. From one pass to the next, it skips ahead as a loop's own counter does."""
    loop, count = run.loop, old.count
    assert loop is not None
    if count and count.counter.advanced and count.counter.step == step and count.formula == Formula():
        counter = count.counter
    else:
        counter = Counter(old.value, step, run.tick(), advanced=run.clock)
    ahead = None
    if counter.advanced < loop.pass_began:
        counter.highest = counter.highest or run.unknown("it is a loop's counter", "number")
        counter.stands_for_rest = not loop.can_grow and loop.total() == math.inf
        ahead = counter.next_new(old.value, loop.room(counter)) if loop.can_grow else None
    counter.last, counter.advanced = old.value + step * (ahead or 1), run.tick()
    counter.increments, counter.final = counter.increments + 1, None
    counter.visit(counter.last)
    loop.variables[counter] = ahead is not None
    return counter.at(counter.last)


def derived(symbol: str, left: Const, right: Const) -> Count | None:
    """How the result of arithmetic derives from a counter: the youngest, if both operands have one."""
    is_left = left.count is not None and (right.count is None or left.count.counter.born >= right.count.counter.born)
    count, other = (left.count, right.value) if is_left else (right.count, left.value)
    if count is None or count.formula.modulus or not facts.is_number(other) or not math.isfinite(other):
        return None
    scale, offset, _, divisor = count.formula
    if divisor:
        is_periodic = symbol == "%" and is_left and type(other) is int and other > 0
        return count._replace(formula=Formula(scale, offset, int(other), divisor)) if is_periodic else None
    if symbol == "//" and is_left and type(other) is int and other > 0:
        formula = Formula(scale, offset, 0, other)
    elif symbol == "+":
        formula = Formula(scale, offset + other)
    elif symbol == "-":
        formula = Formula(scale, offset - other) if is_left else Formula(-scale, other - offset)
    elif symbol == "*":
        formula = Formula(scale * other, offset * other)
    elif symbol == "/" and is_left:
        formula = Formula(scale / other, offset / other)
    elif symbol == "%" and is_left and type(scale) is type(offset) is type(other) is int and other > 0:
        formula = Formula(scale, offset, other)
    else:
        return None
    return count._replace(formula=formula) if 0 < abs(formula.scale) < 2**64 else None


def compare(run: Run, symbol: str, value: Const, other: Value) -> Guard | None:
    """Record a test of a counter. Returns its outcome where the constant's own value does not give that."""
    assert value.count is not None
    counter, at, formula = value.count
    is_plain = formula.scale == 1 and not (formula.modulus or formula.divisor) and counter.step == 1
    if type(other) is Unknown and counter.advanced:
        return _against_length(run, run.loop, symbol, value, other) if is_plain and run.loop else None
    if type(other) is Unknown:
        return _against_end(symbol, value.count, other) if is_plain else None
    if type(other) is not Const or not facts.is_number(other.value):
        return None
    if len(counter.tests) < MAX_TESTS and (test := Test(formula, symbol, other.value)) not in counter.tests:
        counter.tests[test] = set()
        if at != counter.start:
            counter.tests[test].add((test.holds(at - counter.step), test.holds(at)))
    if run.loop and counter in run.loop.variables:
        run.loop.variables[counter] = False
    if counter.final is not None and at == counter.last:
        return int(Test(formula, symbol, other.value).holds(counter.final))
    if counter.stands_for_rest and counter.highest and at == counter.last and is_plain and value.value < other.value:
        return facts.against(run, symbol, counter.highest, other.value - formula.offset)
    return None


def _against_length(run: Run, loop: Loop, symbol: str, value: Const, bound: Unknown) -> Guard | None:
    """For a variable that counts a loop's passes by hand, against the length of the loop's own list."""
    base, offset = facts.linear(bound)
    is_own = value.count is not None and value.count.counter in loop.variables
    counted = run.memo.get(("items", base))
    if is_own and type(counted) is Sequence and counted.items[-1:] == [loop.last_object]:
        return int(facts.COMPARISONS[symbol](value.value - loop.passes, offset))
    return None


def _against_end(symbol: str, count: Count, bound: Unknown) -> Guard | None:
    """Tells the last pass from the others, as in `i < n - 1`."""
    counter = count.counter
    base, offset = facts.linear(bound)
    own, own_offset = facts.linear(counter.highest) if counter.highest else (None, 0)
    is_last = count.at == counter.last
    if base is own:
        beyond_last = offset - count.formula.offset - own_offset
    elif offset - count.formula.offset < counter.origin and symbol in ("<", ">=", "=="):
        beyond_last = 0  # a length is seldom computed twice in the same way: "one less than n" is the last index
    elif counter.counts_objects and is_last and symbol != "==":
        return int(symbol in (">", ">="))  # a bound that singles out some layers lies among them
    else:
        return None
    counter.asks_for_last |= beyond_last <= 0
    if is_last or beyond_last >= (-1 if symbol in ("<=", ">") else 0):
        return int(facts.COMPARISONS[symbol](0 if is_last else -1, beyond_last))
    return None


def remainder(run: Run, value: Const, period: Unknown) -> Value | None:
    """`value % period`, by the periods that the counter has reached. Skipped passes make up whole periods."""
    if value.count is None or integer(value) is None:
        return None
    at = value.value - value.count.counter.skipped
    if not 0 <= at <= MAX_PERIOD:
        return None
    value.count.counter.has_unknown_period = True
    found: list[tuple[Guard, Value]] = [
        (facts.equals(run, period, each), Const(at % each)) for each in range(1, at + 1)
    ]
    longer = ALWAYS
    for guard, _ in found:
        longer = run.logic.without(longer, guard)
    # Many remainders merge into an unknown. `(t + 1) % k` and the next pass's `t % k` must get the same one.
    return run.memo.setdefault(("remainder", at, period), merge(run, [*found, (longer, Const(at))]))


def note_settings(run: Run, index: Const, items: list[Value]) -> None:
    """To index settings with a counter is to test it: a pass that gets another name, or a zero no more, is unlike."""
    kinds = [bool(each.value) if facts.is_number(each.value) else each.value for each in items if type(each) is Const]
    for at in range(1, len(kinds)) if len(kinds) == len(items) else ():
        if kinds[at] != kinds[at - 1]:
            compare(run, ">=", index, Const(at))
