"""Reading and changing lists, tuples and dicts whose items may be there on some paths only."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial, reduce

from gradlint.interpret import facts, guesses
from gradlint.interpret.choices import each, merge, narrow, note_store, on_paths, or_else, overwrite, split_missing
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    MISSING,
    NONE,
    Const,
    External,
    Foreign,
    Instance,
    Mapping,
    Member,
    Options,
    Sequence,
    Slice,
    Unknown,
    Value,
    constant,
    integer,
)
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.model.limits import LIMITS

MAX_GUESSED_KEYS = 6
MAX_KEY_DEPTH = 2
"""A tuple that holds one tuple twice, and so on, has a size that doubles with each level."""
UNKNOWN_KEY = "it is an entry whose key is not known"


def sequence(run: Run, kind: str, items: list[Value], is_open: bool = False) -> Sequence:
    return Sequence(kind, items, None, is_open, run.guard, run.clock)


def from_entries(run: Run, kind: str, guarded: Options, is_open: bool = False) -> Sequence:
    result = sequence(
        run, kind, [value for _, value in guarded[: LIMITS.items]], is_open or len(guarded) > LIMITS.items
    )
    if any(guard != ALWAYS for guard, _ in guarded):
        result.present = [guard for guard, _ in guarded[: LIMITS.items]]
    return result


def copy_of(run: Run, items: Sequence) -> Sequence:
    return replace(from_entries(run, items.kind, entries(run, items), items.open), most=items.most)


def mapping(run: Run, items: dict[Hashable, Value], is_open: bool = False) -> Mapping:
    return Mapping(items, is_open, run.guard, run.clock)


def rest(run: Run, container: Sequence | Mapping) -> Unknown:
    if container.rest is None:
        container.rest = run.unknown("it comes from a container whose items are not all known")
    return container.rest


def _presence(run: Run, items: Sequence) -> list[Guard]:
    if items.present is None:
        return [ALWAYS] * len(items.items)
    implies, paths = run.logic.implies, run.guard
    return [ALWAYS if implies(paths, guard) else guard if run.under(guard) else NEVER for guard in items.present]


def entries(run: Run, items: Sequence) -> Options:
    """The items that can be there on the current paths, and when they are."""
    return [entry for entry in zip(_presence(run, items), items.items, strict=True) if entry[0]]


def exact(run: Run, value: Value | None) -> list[Value] | None:
    """The items of a sequence, if just which they are is known."""
    if type(value) is not Sequence or value.open:
        return None
    if value.present is None:
        return value.items
    guarded = entries(run, value)
    return [item for _, item in guarded] if all(guard == ALWAYS for guard, _ in guarded) else None


def non_empty(run: Run, container: Sequence | Mapping) -> Guard:
    result = NEVER
    for guard, _ in entries(run, container if isinstance(container, Sequence) else keys(run, container)):
        result = run.logic.either(result, guard)
    if container.open and result != ALWAYS:
        result = run.logic.either(result, facts.fact(run, rest(run, container), "more"))
    return result


def length(run: Run, items: Sequence) -> Value:
    known = exact(run, items)
    count = rest(run, items).member(("len", len(items.items)), "number") if known is None else Const(len(known))
    run.memo["items", count] = items
    if type(count) is Unknown and "count" not in count.facts:
        filled = non_empty(run, items)
        empty = run.logic.negate(filled)
        count.facts.update({"count": ALWAYS, "true": filled, ("==", 0): empty, "some constant": empty})
        if len(items.items) > 1:
            count.facts["<", len(items.items)] = run.logic.negate(_all_present(run, items))
    return count


def _all_present(run: Run, items: Sequence) -> Guard:
    """Where it is at least as long as its listed items make it."""
    listed = reduce(run.logic.both, items.present or (), ALWAYS)
    return run.logic.either(listed, run.logic.atom()) if items.open and listed != ALWAYS else listed


def _positions(run: Run, items: Sequence, index: int) -> list[tuple[Guard, int]]:
    """Which stored item the index means, and when. Of many that it could be, the nearest stand for all."""
    size = len(items.items)
    if items.present is None:
        return [(ALWAYS, index % size)] if -size <= index < size else []
    logic, presence = run.logic, _presence(run, items)
    wanted = index if index >= 0 else -index - 1
    passed = {0: ALWAYS}
    found = []
    for position in range(size) if index >= 0 else reversed(range(size)):
        there = presence[position]
        if hit := logic.both(passed.get(wanted, NEVER), there):
            found.append((hit, position))
        after: dict[int, Guard] = {}
        for count, guard in passed.items():
            for new_count, holds in ((count, logic.without(guard, there)), (count + 1, logic.both(guard, there))):
                if holds and new_count <= wanted:
                    after[new_count] = logic.either(after.get(new_count, NEVER), holds)
        passed = after
        if not passed or len(found) + len(passed) > LIMITS.options:
            break
    return found


def holds_position(run: Run, items: Sequence, index: int) -> Guard:
    """When the sequence is long enough for the index."""
    result = NEVER
    for guard, _ in _positions(run, items, index):
        result = run.logic.either(result, guard)
    return result


def _are_objects(items: Sequence) -> bool:
    return bool(items.items) and type(items.items[-1]) is Instance


def get_item(run: Run, items: Sequence, index: Value) -> Value:
    if type(index) is Slice:
        return _sliced(run, items, index)
    position = integer(index)
    if position is not None:
        found = _positions(run, items, position)
        is_head = position < -1 and bool(found) and all(at < items.head for _, at in found)
        if is_head and _is_filled(run, items) and not _are_objects(items):
            return _instead_of_head(run, items)
        if found:
            return narrow(run, merge(run, [(guard, items.items[at]) for guard, at in found]))
        if items.spare and 0 <= position - len(items.items) < len(items.spare):
            return items.spare[position - len(items.items)]
    elif type(index) is Unknown and _are_objects(items) and not items.open and len(items.items) <= MAX_GUESSED_KEYS:
        tests = [facts.equals(run, index, at) for at in range(len(items.items))]
        return narrow(run, merge(run, list(zip(tests, items.items, strict=True))))
    elif items.open and run.library.is_drawn(index) and (spent := _first_spent(run, items)):
        return spent  # as from a replay buffer
    if items.open and _are_objects(items):
        return items.items[-1]  # objects built by a loop that was cut short are alike
    key = ("[]", key_of(index))
    members = rest(run, items).members
    if key in members:
        return members[key]
    taken = set(members.values())
    free = next((item for item in reversed(items.items) if item not in taken), None)
    if type(index) is Unknown and free and run.library.are_alike(items.items):
        members[key] = free
    else:
        is_unlisted = (items.open and (position is not None or not free)) or run.library.is_next(index, items)
        members[key] = run.library.one_of([items], "it is an item whose position is not known", is_unlisted)
    return members[key]


def _is_filled(run: Run, items: Sequence) -> bool:
    """Whether the long loop that adds to a list is over. A loop that is older than the list is not that one."""
    return run.loop is None or run.loop.began < items.time


def _instead_of_head(run: Run, items: Sequence) -> Value:
    """Counted from the end, an item from before a long loop is most likely one of a pass that was left out."""
    run.library.unknown_call(NONE, items.items[: items.head], {}, "")  # but no write to it is safe
    return run.library.one_of(items.items[items.head :], "it is an item of a pass that was left out", is_unlisted=True)


def _first_spent(run: Run, items: Sequence) -> Value | None:
    return next((item for guard, item in entries(run, items) if guard == ALWAYS and run.library.is_spent(item)), None)


def _sliced(run: Run, items: Sequence, index: Slice) -> Value:
    bounds = (index.start, index.stop, index.step)
    start, stop, step = map(integer, bounds)
    guarded = entries(run, items)
    if not all(bound is NONE or integer(bound) is not None for bound in bounds) or step == 0:
        if _are_objects(items):
            return from_entries(run, items.kind, guarded, True)
        if items.open and index.stop is NONE and index.step is NONE:  # it may leave out the items that are spent
            return run.library.one_of([items], "it is a slice whose start is not known", is_unlisted=True)
        return run.library.unknown_from([items], "it is a slice whose bounds are not known")
    if start is not None and start < 0 and stop is None and not _are_objects(items):
        whole, items = items, copy_of(run, items)
        blur_overtaken(run, items, -start)
        is_settled = whole.present is None and _is_filled(run, whole)
        for at in range(max(len(whole.items) + start, 0), whole.head) if is_settled else ():
            items.items[at] = _instead_of_head(run, whole)
        guarded = entries(run, items)
    skipped = guarded[: start or 0] + (guarded[stop:] if stop is not None and stop < 0 else [])
    head = guarded[:stop] if stop is not None and stop >= 0 else []
    if any(guard != ALWAYS for guard, _ in skipped + head) and not _are_objects(items):
        return run.library.unknown_from([items], "it is a slice of a sequence whose items are not all known")
    is_open = items.open and not (stop is not None and 0 <= stop <= len(guarded))
    return from_entries(run, items.kind, guarded[start:stop:step], is_open)


def blur_overtaken(run: Run, items: Sequence, size: int) -> None:
    """Of the last `size` items, the oldest may have been pushed out in the passes that a loop has skipped."""
    if run.loop and items.open and (skipped := run.loop.skipped()):
        count, sure = len(items.items), max(size - skipped, LIMITS.window)
        for at in range(max(count - size, 0), count - sure):
            items.items[at] = run.library.one_of([items.items[at]], "later items may have replaced it", True)


def set_item(run: Run, items: Sequence, index: Value, value: Value) -> None:
    position = integer(index)
    note_store(run, items.time, value)
    if position is None:
        if type(index) is Unknown and run.library.holds_data([items]) and not run.library.holds_data([value]):
            return  # a setting goes where a setting was, and the tensors stay apart
        if not _are_objects(items):
            key, old = ("[]", key_of(index)), get_item(run, items, index)
            forget_items(run, items, value)
            if type(index) is Unknown:
                rest(run, items).members[key] = overwrite(run, old, value, items.born)
        return
    if items.open and not _positions(run, items, position) and not _are_objects(items):
        rest(run, items).members["[]", position] = overwrite(run, get_item(run, items, index), value, items.born)
    if type(index) is Const and index.count:
        _note_skipped_stores(run, items, value)
    for guard, at in _positions(run, items, position):
        items.items[at] = overwrite(run, items.items[at], value, items.born, run.logic.both(run.guard, guard))


def _note_skipped_stores(run: Run, container: Sequence | Mapping, value: Value) -> None:
    """The passes that a loop leaves out store the like under other keys, where a backward pass may find them."""
    if container.time < run.inexact_since:
        run.library.stored_out_of_sight(rest(run, container), value)


def forget_items(run: Run, items: Sequence, *added: Value) -> None:
    """After a change that could have hit any position."""
    blurred = run.library.one_of([items, *added], "its list was changed at a position that is not known")
    items.items = [overwrite(run, item, blurred.derived(), items.born) for item in items.items]
    if items.rest is not None:
        members = items.rest.members
        items.rest.members = {key: members[key] for key in members if type(key) is not tuple or key[0] != "[]"}


def insert(run: Run, items: Sequence, position: int, value: Value, guard: Guard = ALWAYS) -> None:
    note_store(run, items.time, value)
    if (items.time < run.inexact_since or len(items.items) >= LIMITS.items) and not items.open:
        items.open, items.head = True, position if position == len(items.items) else 0
    if len(items.items) >= LIMITS.items:
        if position == len(items.items):  # the last item is the one that is most often asked for
            items.items[-1] = overwrite(run, items.items[-1], value, items.born, run.logic.both(run.guard, guard))
        return
    present = guard if run.guard == items.born else run.logic.both(run.guard, guard)
    if present != ALWAYS and items.present is None:
        items.present = [ALWAYS] * len(items.items)
    items.items.insert(position, value)
    if items.present is not None:
        items.present.insert(position, present)


def append(run: Run, items: Sequence, value: Value, guard: Guard = ALWAYS) -> None:
    insert(run, items, len(items.items), value, guard)


def extend(run: Run, items: Sequence, more: Sequence) -> None:
    for guard, value in entries(run, more):
        append(run, items, value, guard)
    if more.open:
        reopen(items)


def reopen(container: Sequence | Mapping) -> None:
    """It may have got items that are not listed."""
    container.open = True
    if container.rest is not None:
        container.rest.facts.pop("more", None)


def remove(run: Run, items: Sequence, index: int | None) -> None:
    """Take out one item, or all for None."""
    hit = [(ALWAYS, at) for at in range(len(items.items))] if index is None else _positions(run, items, index)
    run.stores.append(items.time)
    present = items.present or [ALWAYS] * len(items.items)
    for guard, at in hit:
        gone = guard if run.guard == items.born else run.logic.both(run.guard, guard)
        present[at] = run.logic.without(present[at], gone)
    items.items = [item for item, guard in zip(items.items, present, strict=True) if guard]
    items.present = [guard for guard in present if guard]
    old, items.rest, items.head = items.rest, None, 0
    if index is None and items.open:  # the items that are not listed go too
        more = facts.fact(run, old or rest(run, items), "more")
        rest(run, items).facts["more"] = run.logic.without(more, run.guard)


def with_leaves(run: Run, value: Value, change: Callable[[Value], Value]) -> Value:
    """A copy of nested tuples, lists and dicts, with all else in them changed."""

    def visit(option: Value) -> Value:
        if type(option) is Sequence:
            guarded = [(guard, with_leaves(run, item, change)) for guard, item in entries(run, option)]
            return replace(from_entries(run, option.kind, guarded, option.open), fields=option.fields, cls=option.cls)
        if type(option) is Mapping:
            table = {key: with_leaves(run, item, change) for key, item in option.entries.items()}
            return replace(mapping(run, table, option.open), factory=option.factory, is_dotted=option.is_dotted)
        return option if option is MISSING else change(option)

    return each(run, value, visit)


def key_of(value: Value, depth: int = MAX_KEY_DEPTH) -> Hashable:
    """A dict key that is equal for values that are surely equal."""
    if type(value) is Const:
        return value.value  # type: ignore[no-any-return]
    if type(value) is Sequence and value.kind == "tuple" and not value.open and value.present is None and depth:
        return tuple([key_of(item, depth - 1) for item in value.items])
    if type(value) is Slice and depth:
        return frozenset(enumerate(key_of(part, depth - 1) for part in (value.start, value.stop, value.step)))
    return value


def value_of(run: Run, key: Hashable) -> Value:
    if isinstance(key, tuple):
        return sequence(run, "tuple", [value_of(run, part) for part in key])
    return key if isinstance(key, Value) else constant(key)


def is_vague(key: Hashable) -> bool:
    if isinstance(key, Foreign):
        return key.own_key() is None
    return any(map(is_vague, key)) if isinstance(key, tuple) else isinstance(key, (Unknown, External))


def key_in(table: Mapping, key: Value) -> Hashable:
    """Any reference to an object finds the entry that another has made."""
    if not isinstance(key, Foreign) or key in table.entries:
        return key_of(key)
    own = key.own_key() or key.identity()
    others = (each for each in table.entries if isinstance(each, Foreign))
    return next((each for each in others if (each.own_key() or each.identity()) is own), key)


def _possible(table: Mapping, wanted: Hashable) -> list[Value]:
    return [value for key, value in table.entries.items() if _may_be_equal(key, wanted)]


def _may_be_equal(one: Hashable, other: Hashable) -> bool:
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(_may_be_equal, one, other))
    return one == other or any(is_vague(key) for key in (one, other) if not isinstance(key, tuple))


def pairs(run: Run, table: Mapping) -> list[tuple[Guard, Hashable, Value]]:
    found = []
    for key, slot in list(table.entries.items()):
        guard, value = split_missing(run, slot)
        if guard:
            found.append((guard, key, value))
    return found


def keys(run: Run, table: Mapping) -> Sequence:
    return from_entries(run, "list", [(guard, value_of(run, key)) for guard, key, _ in pairs(run, table)], table.open)


def _look_up(run: Run, table: Mapping, key: Value) -> None:
    if table.look_up is not None and isinstance(key, (Const, Unknown)):
        for name in guesses.offered(run, key):
            if name not in table.entries and (found := table.look_up(name)) is not None:
                table.entries[name] = found


def has_key(run: Run, table: Mapping, key: Value) -> Guard:
    _look_up(run, table, key)
    wanted = key_in(table, key)
    if wanted in table.entries:
        return split_missing(run, table.entries[wanted])[0]
    if table.look_up and run.library.is_model(key) and not any(map(is_vague, table.entries)):
        return NEVER  # the code that is taken to have filled a global table never had this object
    if table.open or (is_vague(wanted) and table.entries):
        return facts.fact(run, rest(run, table), ("has", wanted))
    return NEVER


def get_entry(run: Run, table: Mapping, key: Value, default: Value | None = None) -> Value:
    """`table[key]`, or `table.get(key, default)`."""
    _look_up(run, table, key)
    wanted = key_in(table, key)

    def absent() -> Value:
        if default is not None:
            return default
        if table.factory is not None:
            like = [*table.entries.values()] if table.open else _possible(table, wanted)
            run.library.stored_out_of_sight(rest(run, table), sequence(run, "list", like))
            made = table.factory()
            set_entry(run, table, key, made)
            return made
        return rest(run, table).member(("[]", wanted))

    if wanted in table.entries:
        return guesses.noted(run, or_else(run, table.entries[wanted], absent), key)
    there = has_key(run, table, key)
    if not there or table.factory is not None:
        return absent()
    guess = _guessed_entry(run, table, key)
    return guess if default is None else narrow(run, merge(run, [(there, guess), (run.logic.negate(there), default)]))


def _guessed_entry(run: Run, table: Mapping, key: Value) -> Value:
    def unknown() -> Value:
        wanted, others = key_of(key), rest(run, table)
        possible = [each for each in _possible(table, wanted) if run.library.holds_data([each])]
        if possible[1:] and not isinstance(wanted, tuple):  # nothing tells the losses in it from the metrics
            run.library.stored_out_of_sight(others, sequence(run, "list", possible))
        elif possible and ("[]", wanted) not in others.members:
            others.members["[]", wanted] = run.library.one_of(possible, UNKNOWN_KEY, is_unlisted=True)
        return others.member(("[]", wanted))

    if type(key) is not Unknown:
        return unknown()
    if type(key.hint) is Const and key.hint.value in table.entries:
        return get_entry(run, table, key.hint)
    known = {name: value for _, name, value in pairs(run, table) if isinstance(name, (str, int, Member))}
    spent = [name for name, value in known.items() if run.library.is_spent(value)]
    for name in spent if len(spent) < len(known) else ():  # such as the last step's total, which is kept for a log
        known[name] = run.library.one_of([known[name]], UNKNOWN_KEY, is_unlisted=True)
    if not table.open and 0 < len(known) <= MAX_GUESSED_KEYS:
        return narrow(run, merge(run, [(facts.equals(run, key, name), value) for name, value in known.items()]))
    return guesses.picked(run, key, known.get, unknown) if known else unknown()


def set_entry(run: Run, table: Mapping, key: Value, value: Value, guard: Guard = ALWAYS) -> None:
    def put(option: Value) -> Value:
        wanted = key_in(table, option)
        if wanted not in table.entries and (is_vague(wanted) or table.time < run.inexact_since):
            table.open = True
        if wanted not in table.entries and not is_vague(wanted):
            _note_skipped_stores(run, table, value)
        paths = run.logic.both(run.guard, guard)
        if table.entries.get(wanted) is MISSING:
            del table.entries[wanted]  # a key that is put back comes last
        table.entries[wanted] = overwrite(run, table.entries.get(wanted, MISSING), value, table.born, paths)
        if table.on_store and type(wanted) is str and value is not MISSING:
            on_paths(run, guard, partial(table.on_store, wanted, value))
        return value

    note_store(run, table.time, value)
    each(run, key, put)


def update(run: Run, table: Mapping, more: Mapping) -> None:
    for guard, key, value in pairs(run, more):
        set_entry(run, table, value_of(run, key), value, guard)
    table.open |= more.open
