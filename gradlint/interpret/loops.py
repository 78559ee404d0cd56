"""Which passes of a loop are run. A loop that is long, costly or of unknown length is cut short."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice

from gradlint.interpret import containers, facts
from gradlint.interpret.choices import on_paths
from gradlint.interpret.counters import Count, Counter, Loop
from gradlint.interpret.run import Run
from gradlint.interpret.values import Choice, Const, Foreign, Instance, Options, Sequence, Unknown, Value
from gradlint.model.guards import ALWAYS, Guard, OutOfBudgetError
from gradlint.model.limits import LIMITS
from gradlint.source import ir

PASSES = 2
"""For a loop of unknown or great length: many bugs save in one pass and write in the next."""


@contextmanager
def nested(run: Run) -> Iterator[None]:
    """Restores what a loop sets for the time that it runs."""
    before = run.inexact_since, run.repeats, run.loop, run.hurries, run.thinned
    began, paths = run.clock, run.guard
    try:
        yield
    except OutOfBudgetError:
        run.unfinished.append(began)
        raise
    finally:
        if run.loop is not before[2] and run.loop is not None:
            for counter in run.loop.variables:
                counter.stands_for_rest = run.loop.total() == math.inf and run.loop.outer is None
                is_whole = run.loop.outer is None and run.loop.length < math.inf and run.guard == paths
                if is_whole and counter.increments == run.loop.passes:
                    counter.final = counter.start + counter.step * int(run.loop.length)
        run.inexact_since, run.repeats, run.loop, run.hurries, run.thinned = before


def cut_short(run: Run, since: int, length: float, can_grow: bool) -> Loop:
    """From here on, the running loop stands for more passes than it makes."""
    run.inexact_since, run.loop = since, Loop(run.loop, length, can_grow, since)
    return run.loop


def begin_pass(run: Run, loop: Loop | None, began: int) -> None:
    """`began` is the work that had been done before the first pass."""
    run.spend(1)
    run.hurries |= run.work() - began > LIMITS.costly_loop
    if loop is not None:
        loop.begin_pass(run)


def running(run: Run) -> Iterator[Loop]:
    """The loops that may leave out passes."""
    for loop in (run.loop, run.thinned):
        while loop:
            yield loop
            loop = loop.outer


def note_setting(run: Run, statement: ir.Assign, value: Const) -> None:
    """A flag or a phase that takes a new value in the last pass would first show its effect in the next."""
    is_named = type(value.value) is str and type(statement.value) in (ir.Constant, ir.Conditional, ir.Subscript)
    for loop in running(run) if is_named or type(value.value) is bool else ():
        if (statement, value.value) not in loop.settings:
            loop.settings.add((statement, value.value))
            loop.is_unsettled |= loop.passes > 1


def is_rerun(run: Run, loop: ir.Node) -> bool:
    """Whether a loop may make just one pass. Not the first time that it runs, which may be after a warm-up."""
    is_known = loop in run.looped
    run.looped.add(loop)
    return run.hurries and is_known


def _is_late(run: Run) -> bool:
    """Once a quarter of the budget is gone, loops make only the passes that they must."""
    return 4 * run.work() > run.budget


def has_room(run: Run, done: int, repeats: int) -> bool:
    """Whether a loop inside `repeats` passes of others may make one more than it must."""
    return done < LIMITS.passes and done * repeats < LIMITS.nested_passes and not _is_late(run)


def is_decided_anew(run: Run, guard: Guard) -> bool:
    """Whether a condition has first come up in this pass of a loop that is cut short, so may differ in the next."""
    return run.loop is not None and run.logic.support[guard] >> run.loop.atoms + 1 != 0


def run_over(run: Run, found: Sequence, body: Callable[[Value], None]) -> None:
    guarded = containers.entries(run, found)
    if not guarded:
        return
    with nested(run):
        start, repeats, loop = run.tick(), run.repeats, None
        last = guarded[-1][1]
        for count in _counts(last):
            count.counter.counts_objects |= bool(_classes(last))
        is_cyclic = found.open and _is_cyclic(guarded)
        can_grow = found.open and guarded[-1][0] == ALWAYS and _can_continue(last) and not is_cyclic
        if found.open:
            loop = cut_short(run, start, _length(last), can_grow)
            loop.counters = [count.counter for count in _counts(last)]
        node, stores, is_long = run.site.node, len(run.stores), len(guarded) > LIMITS.passes
        if is_long and node in run.swept:
            guarded, run.inexact_since, run.has_replayed = guarded[:PASSES] + guarded[-PASSES:], start, True
        passes = _grown(run, loop, guarded, repeats) if loop and can_grow else _thinned(run, guarded, start)
        if loop and not (can_grow or is_cyclic):
            passes = chain(passes, _one_more(run, loop, guarded, repeats))
        is_hurried = can_grow and is_rerun(run, node) and not any(each.counter.counts_objects for each in _counts(last))
        # A loop sees what its body does to the rest of its list.
        listed = list(found.items) if found.kind == "list" and not (found.open or found.present) else []
        passes, work = islice(passes, 1 if is_hurried else None), run.work()
        for done, (guard, item) in enumerate(passes, 1):
            if not run.guard:
                break
            run.repeats = repeats * max(done, min(len(guarded), LIMITS.passes))
            begin_pass(run, loop, work)
            if loop:
                loop.last_object = last if item is last and done > 1 and _classes(last) else None
            if guard == ALWAYS:
                body(item)
            else:
                on_paths(run, guard, lambda: body(item))  # noqa: B023
            if listed and done < LIMITS.passes and found.items != listed and guarded[done - 1][1] is item:
                listed, guarded[done:] = list(found.items), containers.entries(run, found)[done:]
        began = run.frame.time or start
        if (
            is_long
            and run.may_replay
            and min(run.stores[stores:], default=began) >= began
            and run.library.holds_data([last])
        ):
            run.swept.add(node)


def _parts(item: Value) -> list[Value]:
    """The values that unpacking an item of `enumerate` or `zip` gives."""
    if type(item) is Sequence and item.kind == "tuple" and item.present is None and len(item.items) <= LIMITS.passes:
        return [inner for part in item.items for inner in (part.items if type(part) is Sequence else [part])]
    return [item]


def _counts(item: Value) -> list[Count]:
    return [
        part.count for part in _parts(item) if type(part) is Const and part.count and not part.count.counter.advanced
    ]


def _classes(item: Value) -> list[object]:
    values = [v for part in _parts(item) for _, v in (part.options if type(part) is Choice else [(ALWAYS, part)])]
    return [value.cls for value in values if type(value) is Instance]


def _length(item: Value) -> float:
    known = [count.counter for count in _counts(item) if count.counter.highest is None]
    return min((((each.last or 0) - each.start) // each.step + 1 for each in known), default=math.inf)


def _can_continue(item: Value) -> bool:
    """Whether the items of later passes can be made up."""
    is_rising = all(count.counter.highest is None or count.at == count.counter.last for count in _counts(item))
    kinds = (Const, Unknown, Foreign) if _counts(item) else (Const, Unknown)  # a counter asks only for what it tests
    return is_rising and all(isinstance(part, kinds) for part in _parts(item))


def _is_cyclic(guarded: Options) -> bool:
    """Whether the items take turns, so that the next is not like the last."""
    *earlier, last = (_settings(item) for _, item in guarded)
    return last in earlier and last != earlier[-1]


def _settings(item: Value) -> list[object]:
    return [part.value for part in _parts(item) if type(part) is Const and not part.count]


def _grown(run: Run, loop: Loop, guarded: Options, repeats: int) -> Iterator[tuple[Guard, Value]]:
    """The listed passes, those in which a test of a counter comes out in a new way, and the last if it is asked for."""
    item = guarded[-1][1]
    endless = [count.counter for count in _counts(item) if count.counter.highest is not None]
    for counter in endless:
        counter.last, counter.stands_for_rest = None, False
    for at, entry in enumerate(guarded):
        for count in _counts(entry[1]) if at else ():
            count.counter.visit(count.at)
        yield entry
    done, is_last = len(guarded), False
    while not is_last:
        counts = _counts(item)
        left = min(
            ((c.counter.last - c.at) // c.counter.step for c in counts if c.counter.last is not None), default=math.inf
        )
        ahead = _next_of_interest(loop, counts, done, left) if left and has_room(run, done, repeats) else None
        if ahead is None and left == math.inf and any(counter.asks_for_last for counter in endless):
            ahead, is_last = 1, True
        elif ahead is None and 0 < left < math.inf and done < 2 * LIMITS.passes:
            ahead = _toward_end(counts, int(left))
        if ahead is None:
            break
        item, done = _later(run, item, ahead), done + 1
        for count in _counts(item):
            count.counter.visit(count.at)
        if is_last:
            _end_at(item, endless)
        yield ALWAYS, item
    _end_at(item, endless)


def _one_more(run: Run, loop: Loop, guarded: Options, repeats: int) -> Iterator[tuple[Guard, Value]]:
    """For a loop over tensors. Its items cannot be made up, but an unknown one will do for a pass that is asked for."""
    guard, item = guarded[-1]
    if loop.is_unsettled and not _classes(item) and len(guarded) < loop.length and has_room(run, len(guarded), repeats):
        yield guard, _later(run, item, 1)


def _end_at(item: Value, endless: list[Counter]) -> None:
    for count in _counts(item):
        if count.counter in endless:
            count.counter.last = count.at


def _next_of_interest(loop: Loop, counts: list[Count], done: int, left: float) -> int | None:
    distances = [ahead for count in counts if (ahead := count.counter.next_new(count.at, left))]
    if not distances and (loop.wants_pass() or (done == PASSES and any(c.counter.has_unknown_period for c in counts))):
        return 1
    return min(distances, default=None)


def _toward_end(counts: list[Count], left: int) -> int | None:
    """A loop of known length ends in a pass that is like its true last one, and in step with its periodic tests."""
    for counter, at, _ in counts:
        if counter.asks_for_last or counter.outcomes(at) != counter.outcomes(at + left * counter.step):
            return counter.run_up(at, left) or counter.run_up(at, left, only_periodic=True) or 1
    return None


def _later(run: Run, item: Value, ahead: int) -> Value:
    if type(item) is Const:
        count = item.count
        is_own = count is not None and not count.counter.advanced and count.at == item.value
        return count.counter.at(count.at + ahead * count.counter.step) if count and is_own else item
    if type(item) is Sequence:
        return containers.sequence(run, item.kind, [_later(run, part, ahead) for part in item.items], item.open)
    if type(item) is Unknown and item.sum:
        return facts.shifted(run, item, ahead)
    if type(item) is Unknown and item.parent is not None and type(item.key) is tuple:
        return item.parent.member(("later", item.key), item.kind)
    return run.library.one_of([item], "it is an item of a later pass", is_unlisted=True)


def _likeness(item: Value) -> list[object]:
    """Equal for the items of passes that do the same."""
    return [_classes(item) or _settings(item), [count.counter.outcomes(count.at) for count in _counts(item)]]


def _thinned(run: Run, guarded: Options, start: int) -> Iterator[tuple[Guard, Value]]:
    """All passes if they are cheap. Leaving out an unlike one would join what is not adjacent."""
    work, made, stores, repeats = run.work(), 0, len(run.stores), run.repeats
    loop = run.thinned = Loop(run.thinned, len(guarded), False, start)
    for at, entry in enumerate(guarded):
        # To skip the rest of a loop that resets its items would leave old graphs in them.
        is_reset = len(run.stores) > stores and run.work() - work <= LIMITS.costly_call * made
        is_costly = run.work() - work > LIMITS.costly_pass * made or (_is_late(run) and not is_reset)
        is_output_layer = at == len(guarded) - 1 and _classes(entry[1])
        is_wanted = is_output_layer or entry[1] in run.keepers or (loop.is_unsettled and has_room(run, made, repeats))
        is_skipped = at >= PASSES and is_costly and not is_wanted and _is_repeat(run, guarded, at, made, start)
        if is_skipped and not run.library.was_detached(guarded[0][1], start):
            continue
        # Whatever the body fills is short of items if a pass further on is skipped.
        if (
            at
            and is_costly
            and run.inexact_since != start
            and any(_is_repeat(run, guarded, later, later, start) for later in range(max(at, PASSES), len(guarded)))
        ):
            run.inexact_since = start
        loop.begin_pass(run)
        made, earlier = made + 1, len(run.stores)
        yield entry
        if type(entry[1]) is Instance and run.library.has_kept_graph_since(loop.pass_began):
            run.keepers.update([entry[1]] * (min(run.stores[earlier:], default=start) < start))
    loop.is_unsettled &= made < len(guarded)


def _is_repeat(run: Run, guarded: Options, at: int, made: int, start: int) -> bool:
    guard, own = guarded[at]
    is_plain = guard != ALWAYS and not (_classes(own) or run.library.holds_data([own]))
    if is_plain and not (_settings(own) and run.library.has_computed_since(start)):
        return True  # an item that need not be there, and that names no layer
    likeness = _likeness(own)
    return made >= LIMITS.costly_passes or all(_likeness(item) == likeness for _, item in guarded[at - PASSES : at])
