"""Turning any iterable into items, and running a loop's body over them."""

from __future__ import annotations

from collections.abc import Callable

from gradlint.interpret import attributes, calls, classes, containers, counters, facts, loops
from gradlint.interpret.choices import each, merge, narrow, on_paths, options
from gradlint.interpret.loops import PASSES
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    NONE,
    Choice,
    Class,
    Const,
    Foreign,
    Generator,
    Instance,
    Mapping,
    Range,
    Sequence,
    Unknown,
    Value,
    integer,
)
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.model.limits import LIMITS


def items(run: Run, value: Value, count: int | None = None) -> Sequence:
    """The items of an iterable. `count` is how many the caller expects, should that not be known."""
    if type(value) is Sequence:
        if count and value.spare:
            return containers.sequence(run, value.kind, (value.items + value.spare)[:count], True)
        return value
    if type(value) is Mapping:
        return containers.keys(run, value)
    if type(value) is Range:
        return _counted(run, value, count)
    if type(value) is Choice:
        return _of_choice(run, value, count)
    if type(value) is Generator:
        return _exhausted(run, value)
    if type(value) is Const:
        letters = value.value if isinstance(value.value, str) else ""
        return containers.sequence(run, "list", [Const(letter) for letter in letters[: LIMITS.unrolled]])
    if (iterator := opened(run, value, count)) is not value:
        return items(run, iterator, count)
    if type(value) is Class and (members := classes.enum_members(run, value)):
        return containers.sequence(run, "list", members)
    return _of_unknown(run, value, count)


def opened(run: Run, value: Value, count: int | None = None) -> Value:
    """What an object's `__iter__` gives, which may be a generator that has not started; any other value itself."""
    if type(value) is Instance and (method := attributes.special(run, value, "__iter__")):
        iterator = calls.call(run, method, [], {})
        return _of_unknown(run, value, count) if type(iterator) is Instance else iterator
    return value


def _of_unknown(run: Run, value: Value, count: int | None) -> Sequence:
    if own := run.library.iterate(value, count):
        return own
    source = (
        value if type(value) is Unknown else run.library.unknown_from([value], "it is an item of an unknown iterable")
    )
    return containers.sequence(run, "list", [source.member(("[]", at)) for at in range(count or PASSES)], True)


def known_range(numbers: Range) -> range | None:
    start, stop, step = integer(numbers.start), integer(numbers.stop), integer(numbers.step)
    return range(start, stop, step) if start is not None and stop is not None and step else None


def _counted(run: Run, numbers: Range, count: int | None) -> Sequence:
    start, stop, step = integer(numbers.start), integer(numbers.stop), integer(numbers.step)
    objects = _objects_counted_by(run, numbers.stop)
    listed = count or max(PASSES, objects)
    if (whole := known_range(numbers)) is not None:
        is_short = not whole[count or max(listed, LIMITS.passes) :]
        counter = counters.Counter(whole.start, whole.step, run.tick(), whole[-1] if whole else None)
        shown = whole if is_short else whole[:listed]
        return containers.sequence(run, "list", [counter.at(number) for number in shown], not is_short)
    values: list[Value]
    if start is not None and step:
        values = counters.of_loop(run, start, step, listed, beside(run, numbers.stop, -1))
        if objects and type(values[0]) is Const and values[0].count:
            values[0].count.counter.counts_objects = True
    elif stop is not None and step == -1:
        values = counters.of_loop(run, stop + 1, 1, listed, beside(run, numbers.start, 0))[::-1]
    elif step:
        first = beside(run, numbers.start, 0)
        values = [facts.shifted(run, first, at * step) for at in range(listed)]
    else:
        values = [run.unknown("it is a loop's counter", "number") for _ in range(listed)]
        values[0] = values[0] if start is None else numbers.start
    return containers.sequence(run, "list", values, True)


def _objects_counted_by(run: Run, size: Value) -> int:
    """A loop over the positions of a list of objects must meet them all, as a loop over the list does."""
    found = run.memo.get(("items", size))
    held = found.items if type(found) is Sequence else []
    return min(len(held), LIMITS.unrolled) if any(type(each) is Instance for each in held) else 0


def beside(run: Run, bound: Value, amount: int) -> Unknown:
    """The number `bound + amount`, for a bound that is not a constant."""
    result = facts.shifted(run, bound if type(bound) is Unknown else run.unknown("it is a loop's bound"), amount)
    result.kind = "number"
    return result


def _of_choice(run: Run, value: Choice, count: int | None) -> Sequence:
    parts: list[tuple[int, Sequence]] = []
    for guard, option in options(run, value):
        on_paths(run, guard, lambda: parts.append((guard, items(run, option, count))))  # noqa: B023
    is_open = any(part.open for _, part in parts)
    parts = [(guard, part) for guard, part in parts if part.items] or parts
    sizes = {len(part.items) for _, part in parts}
    if len(sizes) == 1 and len(parts) == len(options(run, value)) and all(part.present is None for _, part in parts):
        columns = [merge(run, [(guard, part.items[at]) for guard, part in parts]) for at in range(sizes.pop())]
        return containers.sequence(run, "list", columns, is_open)
    both = run.logic.both
    guarded = [(both(guard, there), item) for guard, part in parts for there, item in containers.entries(run, part)]
    return containers.from_entries(run, "list", guarded, is_open)


def _drain(run: Run, generator: Generator, consume: Callable[[Value], None]) -> None:
    def hand_on(item: Value) -> None:
        for adapt in generator.adapters:
            item = adapt(item)
        consume(item)

    if not calls.resume(run, generator, hand_on):  # an earlier user may have left some items
        left = run.library.one_of([generator], "it is a later item of a generator", is_unlisted=True)
        loops.run_over(run, _of_unknown(run, left, None), hand_on)


def _exhausted(run: Run, generator: Generator) -> Sequence:
    if generator.items is None:
        found = generator.items = containers.sequence(run, "iterator", [])
        start = run.tick()
        yields: list[int] = []

        def collect(item: Value) -> None:
            yields.append(run.tick())
            containers.append(run, found, item)

        _drain(run, generator, collect)
        run.library.doubt_writes_across(yields)
        found.is_early = run.library.has_used_weights_since(start)
    return generator.items


def pulled(run: Run, iterable: Value, count: int | None = None) -> Sequence:
    """The items, for a user that asks for one at a time. Of those made too early, only the last is as it would be."""
    found = items(run, iterable, count)
    if found.is_early and found.items:
        run.library.unknown_call(NONE, [found], {}, "")  # no write to them is safe, since their order is lost
        stale = (run.unknown("it comes from an iterator that runs a model") for _ in found.items[1:])
        found.items, found.is_early = [found.items[-1], *stale], False
    return found


def has_items(run: Run, iterable: Value) -> Guard:
    """A loop is taken to run at least once, unless the program has itself asked whether there is anything to do."""
    if type(iterable) is Unknown and not iterable.as_tensor:
        return iterable.facts.get("true", ALWAYS)
    if type(iterable) is Range and integer(iterable.start) == 0 and type(count := iterable.stop) is Unknown:
        asked = (count.facts[key] for key in (("<=", 0), ("<", 1), ("==", 0)) if key in count.facts)
        return run.logic.negate(next(asked, NEVER))
    return ALWAYS


def loop(run: Run, iterable: Value, body: Callable[[Value], None], is_lazy: bool = False) -> None:
    iterable = opened(run, iterable)
    if type(iterable) is Generator and iterable.items is None:
        _drain(run, iterable, body)  # in step with the loop, since the order of their effects matters
    else:
        loops.run_over(run, (pulled if is_lazy else items)(run, iterable), body)


def unpack(run: Run, value: Value, count: int) -> list[Value]:
    """The values for `count` assignment targets."""
    if type(value) is Sequence and value.present is None and len(value.items) == count:
        return value.items
    if type(value) is Choice:
        fitting = [option for option in options(run, value) if _can_unpack(run, option[1], count)]
        # A function that returns a tuple or else one value is asked for the tuple by a caller that unpacks.
        if any(type(option) is Sequence for _, option in fitting):
            fitting = [option for option in fitting if not isinstance(option[1], Foreign)]
        if not fitting:
            return [run.unknown("the number of values does not fit") for _ in range(count)]
        value = Choice(fitting) if len(fitting) > 1 else fitting[0][1]
    rows = each(run, value, lambda option: items(run, option, count))
    return [narrow(run, each(run, rows, lambda row: _column(run, row, at))) for at in range(count)]  # noqa: B023


def _can_unpack(run: Run, value: Value, count: int) -> bool:
    known = containers.exact(run, value)
    return value is not NONE and (known is None or len(known) == count)


def _column(run: Run, row: Value, position: int) -> Value:
    return containers.get_item(run, row, Const(position)) if type(row) is Sequence else row
