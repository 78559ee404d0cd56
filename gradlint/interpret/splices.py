"""Changes to a list that take items out. Where it is not known which go, none is known to stay."""

from __future__ import annotations

from gradlint.interpret import containers, sets
from gradlint.interpret.choices import overwrite
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Sequence, Slice, Value, integer


def bounds(index: Slice) -> slice | None:
    parts = (index.start, index.stop, index.step)
    is_known = all(part is NONE or integer(part) is not None for part in parts) and integer(index.step) != 0
    return slice(*map(integer, parts)) if is_known else None


def replace_slice(run: Run, items: Sequence, index: Slice, new: Sequence | None) -> None:
    """`items[index] = new`, or `del items[index]`."""
    span, old = bounds(index), containers.exact(run, items)
    if span == slice(None):
        _refill(run, items, [])
    elif span is None or old is None or (new and span.step is not None):
        lose_items(run, items)
    else:
        gone = range(len(old))[span]
        kept = [item for at, item in enumerate(old) if at not in gone]
        _refill(run, items, kept[: gone.start] if new else kept)
        if new:
            containers.extend(run, items, new)
            new = containers.sequence(run, "list", kept[gone.start :])
    if new:
        containers.extend(run, items, new)


def remove_value(run: Run, items: Sequence, value: Value = NONE) -> None:
    keys = [containers.key_of(item) for item in containers.exact(run, items) or ()]
    if containers.key_of(value) in keys:
        containers.remove(run, items, keys.index(containers.key_of(value)))
    else:
        lose_items(run, items)


def drop_overflow(run: Run, items: Sequence, end: int) -> None:
    """For a deque with a `maxlen`, which loses the item at this end."""
    if items.most is not None:
        if len(containers.entries(run, items)) > items.most:
            containers.remove(run, items, end)
        if end == 0:
            containers.blur_overtaken(run, items, items.most)


def extend(run: Run, items: Sequence, more: Sequence) -> None:
    """As the container's own `extend` or `update` does."""
    added = containers.entries(run, more)[-(items.most or 0) :]
    for guard, value in sets.lacking(run, items, added) if items.kind == "set" else added:
        containers.append(run, items, value, guard)
    for _ in range(max(len(items.items) - items.most, 1) if items.most is not None and added else 0):
        drop_overflow(run, items, 0)
    if more.open:
        containers.reopen(items)


def lose_items(run: Run, items: Sequence) -> None:
    lost = (run.unknown("its list has lost items that are not known") for _ in items.items)
    items.items = [overwrite(run, old, new, items.born) for old, new in zip(items.items, lost, strict=True)]
    items.open, items.rest = True, None
    run.stores.append(items.time)


def _refill(run: Run, items: Sequence, values: list[Value]) -> None:
    containers.remove(run, items, None)
    containers.extend(run, items, containers.sequence(run, "list", values))
