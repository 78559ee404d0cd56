"""Python's built-in functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from gradlint.interpret import (
    attributes,
    calls,
    classes,
    conditions,
    containers,
    counters,
    facts,
    folding,
    iteration,
    operators,
)
from gradlint.interpret.choices import cases, each, is_plain, merge, narrow, on_paths, overwrite
from gradlint.interpret.models import instances, lookups, methods, paths
from gradlint.interpret.run import Frame, Run
from gradlint.interpret.values import (
    FALSE,
    MISSING,
    NONE,
    NOT_IMPLEMENTED,
    Arguments,
    Class,
    Const,
    Descriptor,
    Foreign,
    Generator,
    Instance,
    Keywords,
    Mapping,
    Model,
    Native,
    Options,
    Range,
    Sequence,
    Slice,
    Super,
    Unknown,
    Value,
    integer,
    number,
    string,
)
from gradlint.model.guards import ALWAYS, NEVER
from gradlint.model.limits import LIMITS


def first(arguments: Arguments, position: int = 0) -> Value:
    return arguments[position] if position < len(arguments) else NONE


def sole(arguments: Arguments, keywords: Keywords) -> Value:
    """The argument of a function that needs only one, whatever its parameter is called."""
    return first([*arguments, *keywords.values()])


def pure(name: str, function: Callable[..., Any], kind: str = "number") -> Model:
    """A pure function: computed for constants, otherwise an unknown that is the same for the same arguments."""

    def model(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
        if keywords:
            return operators.memoized(run, name, [*arguments, *keywords.values()], kind)
        return operators.computed(run, name, lambda *known: folding.call(function, known), arguments, kind)

    return model


def _extreme(name: str, function: Callable[..., Any]) -> Model:
    def model(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
        only = containers.keys(run, given) if type(given := first(arguments)) is Mapping else given
        values = (containers.exact(run, only) if len(arguments) == 1 else None) or arguments
        if all(is_plain(value) or type(value) is Unknown for value in values):
            result = pure(name, lambda *numbers: function(numbers))(run, values, keywords)
            counted = [each for each in values if type(each) is Const and each.count]
            if own := next((each for each in counted if each.value == number(result)), None):
                return own
            # A bound holds only for a while, so a test of the result is one of the counter.
            count = next((each.count for each in counted if each.count and not each.count.counter.advanced), None)
            return Const(result.value, count) if count and type(result) is Const else result
        return run.library.unknown_from(values, f"it is the {name} of values that are not known")

    return model


def _int(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    result, given = pure("int", int)(run, arguments, keywords), first(arguments)
    if type(result) is Const and type(given) is Const and given.count and given.value >= 0:
        return Const(result.value, counters.derived("//", given, Const(1)))
    return result


def _abs(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    if isinstance(first(arguments), Foreign):
        return calls.call_method(run, arguments[0], "abs", [], {})
    return pure("abs", abs, "number" if is_plain(first(arguments)) else "")(run, arguments, keywords)


def length(run: Run, value: Value) -> Value:
    if type(value) is Const and isinstance(value.value, str):
        return Const(len(value.value))
    if type(value) is Range and (whole := iteration.known_range(value)) is not None:
        return Const(max(0, -((whole.start - whole.stop) // whole.step)))
    if isinstance(value, (Sequence, Mapping)):
        return containers.length(run, iteration.items(run, value))
    if type(value) is Instance and (method := attributes.special(run, value, "__len__")):
        return calls.call(run, method, [], {})
    count = run.library.length(value) or operators.memoized(run, "len", [value], "number")
    if type(value) is Unknown and type(count) is Unknown and not count.facts and not value.as_tensor:
        filled = facts.truth(run, value)
        empty = run.logic.negate(filled)
        count.facts.update({"count": ALWAYS, "true": filled, ("==", 0): empty, "some constant": empty})
    return count


def _bounds(kind: type[Range | Slice], start: Value, step: Value) -> Model:
    def model(_: Run, arguments: Arguments, __: Keywords) -> Value:
        if len(arguments) < 2:
            return kind(start, first(arguments), step)
        return kind(arguments[0], arguments[1], arguments[2] if len(arguments) > 2 else step)

    return model


def _enumerate(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    iterable, start = calls.named(arguments, keywords, "iterable", "start")
    source = iteration.opened(run, iterable or NONE)
    if type(source) is Generator and source.items is None:
        return Generator(source.frame, adapters=(*source.adapters, _numbering(run, start or Const(0))))
    found = iteration.pulled(run, source)
    pairs: Options = []
    guarded, counter = containers.entries(run, found), start or Const(0)
    first_number = integer(counter)
    if first_number is not None and all(guard == ALWAYS for guard, _ in guarded):
        size = operators.memoized(run, "len", [iterable], "number") if type(iterable) is Unknown else NONE
        size = containers.length(run, found) if type(iterable) is Sequence and found.open else size
        size = length(run, iterable) if isinstance(iterable, Foreign) and found.open else size
        count = integer(size) if found.open else len(guarded)
        highest = iteration.beside(run, size, first_number - 1) if count is None else None
        numbers = counters.of_loop(run, first_number, 1, len(guarded), highest, first_number, count)
        rows = [
            containers.sequence(run, "tuple", [number, item])
            for number, (_, item) in zip(numbers, guarded, strict=True)
        ]
        return containers.sequence(run, "iterator", list(rows), found.open)
    for guard, item in guarded:
        pairs.append((guard, containers.sequence(run, "tuple", [counter, item])))
        after = operators.binary(run, "+", counter, Const(1))
        counter = after if guard == ALWAYS else merge(run, [(guard, after), (run.logic.negate(guard), counter)])
    return containers.from_entries(run, "iterator", pairs, found.open)


def _numbering(run: Run, start: Value) -> Callable[[Value], Value]:
    """Counts a generator's items as a variable in its loop would."""
    born, count = run.guard, start

    def numbered(item: Value) -> Value:
        nonlocal count
        own = narrow(run, count)
        count = overwrite(run, count, operators.advanced(run, "+", own, Const(1)), born)
        return containers.sequence(run, "tuple", [own, item])

    return numbered


def _stretches(source: Value) -> bool:
    """Whether it gives as many items as it is asked for."""
    return isinstance(source, (Unknown, Foreign, Range)) or (type(source) is Sequence and bool(source.spare))


def zipped(run: Run, arguments: Arguments, _: Keywords, is_lazy: bool = False) -> Sequence:
    given = calls.gathered(run, arguments)
    sources = [value for _, value in containers.entries(run, given)]
    pull = iteration.pulled if is_lazy else iteration.items
    sized = {at: pull(run, source) for at, source in enumerate(sources) if not _stretches(source)}
    counts = [len(containers.entries(run, found)) for found in sized.values()]
    if not counts:
        counts = [len(found.items) for found in (iteration.items(run, s) for s in sources if type(s) is Range)]
    count = min(counts, default=None)
    columns = [sized.get(at) or iteration.items(run, source, count) for at, source in enumerate(sources)]
    if any(len(column.present or ()) > 2 * LIMITS.options for column in columns):
        # Long lists whose items come and go, such as the weights of two like models, are taken to do so in step.
        pairs = zip(*(containers.entries(run, column) for column in columns), strict=False)
        guarded: Options = [
            (functools.reduce(run.logic.both, guards), containers.sequence(run, "tuple", list(row), given.open))
            for guards, row in (zip(*each, strict=True) for each in pairs)
        ]
        return containers.from_entries(run, "iterator", guarded, True)
    rows: Options = []
    for position in range(min((len(column.items) for column in columns), default=0)):
        guard = ALWAYS
        for column in columns:
            guard = run.logic.both(guard, containers.holds_position(run, column, position))
        if run.under(guard):
            row = [containers.get_item(run, column, Const(position)) for column in columns]
            rows.append((guard, containers.sequence(run, "tuple", row, given.open)))
    return containers.from_entries(run, "iterator", rows, any(found.open for found in sized.values() or columns))


def _map(run: Run, arguments: Arguments, _: Keywords) -> Value:
    result = containers.sequence(run, "iterator", [])

    def apply(row: Value) -> None:
        given = list(iteration.items(run, row).items)
        containers.append(run, result, calls.call(run, first(arguments), given, {}))

    rows, start = zipped(run, arguments[1:], {}), run.clock
    iteration.loop(run, rows, apply)
    result.is_early = run.library.has_used_weights_since(start)
    source = first(arguments, 1)
    if len(arguments) == 2 and type(source) is Sequence and source.spare:
        result.spare = [calls.call(run, arguments[0], [item], {}) for item in source.spare[:2]]
    return result


def _filter(run: Run, arguments: Arguments, _: Keywords) -> Value:
    result = containers.sequence(run, "iterator", [])

    def keep(item: Value) -> None:
        verdict = item if first(arguments) is NONE else calls.call(run, arguments[0], [item], {})
        on_paths(run, conditions.truth(run, verdict), lambda: containers.append(run, result, item))

    iteration.loop(run, first(arguments, 1), keep)
    return result


def _reversed(run: Run, arguments: Arguments, _: Keywords) -> Value:
    source = first(arguments)
    if type(source) is Range and integer(source.step) == 1:
        return Range(
            operators.binary(run, "-", source.stop, Const(1)),
            operators.binary(run, "-", source.start, Const(1)),
            Const(-1),
        )
    found = iteration.items(run, source)
    return containers.from_entries(run, "iterator", containers.entries(run, found)[::-1], found.open)


def _iter(run: Run, arguments: Arguments, _: Keywords) -> Value:
    source = iteration.opened(run, first(arguments))
    if type(source) is Generator or type(first(arguments)) is Unknown:
        return source
    found = iteration.items(run, source)
    return (
        found
        if found.is_early
        else containers.from_entries(run, "iterator", containers.entries(run, found), found.open)
    )


def _sorted(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """Constants, and tuples that start with some, are put in order. Tensors in any other order are not told apart."""
    given = iteration.items(run, first(arguments))
    found = containers.from_entries(run, "list", containers.entries(run, given), given.open)
    key, reverse = keywords.get("key", NONE), keywords.get("reverse", FALSE)
    ranks = [_rank(item if key is NONE else calls.call(run, key, [item], {})) for item in found.items]
    kinds = {tuple(type(part) is str for part in rank) for rank in ranks}
    if len(kinds) == 1 and all(ranks) and type(reverse) is Const:
        order = sorted(range(len(ranks)), key=ranks.__getitem__, reverse=bool(reverse.value))
        found.items = [found.items[at] for at in order]
        found.present = found.present and [found.present[at] for at in order]
    elif len(ranks) > 1 and not found.open and run.library.holds_data([found]):
        containers.forget_items(run, found)
    return found


def _rank(value: Value) -> list[Any]:
    parts = value.items if type(value) is Sequence else [value]
    known = takewhile(lambda part: string(part) is not None or number(part) is not None, parts)
    return [containers.key_of(part) for part in known]


def _next(run: Run, arguments: Arguments, _: Keywords) -> Value:
    source = first(arguments)
    if type(source) is Unknown:
        return source.derived()
    if type(source) is Range:  # only that of `itertools.count` is an iterator
        value, after = source.start, each(run, source.start, lambda at: operators.advanced(run, "+", at, source.step))
        source.start = overwrite(run, value, after, ALWAYS)
        return narrow(run, value)
    found = iteration.pulled(run, source)
    filled = containers.non_empty(run, found) if arguments[1:] and not found.open else ALWAYS
    if not filled:
        return arguments[1]
    value = containers.get_item(run, found, Const(0))
    if filled != ALWAYS:
        value = merge(run, [(filled, value), (run.logic.negate(filled), arguments[1])])
    containers.remove(run, found, 0)
    run.library.moved(run.site.node, value, found)
    return value


def reduced(run: Run, iterable: Value, start: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Fold the items; `start` may be MISSING."""
    found, total = iteration.items(run, iterable), start
    for guard, item in containers.entries(run, found):
        if total is MISSING:
            total = item
            continue
        sides = [(guard, item), (run.logic.negate(guard), MISSING)] if guard != ALWAYS else [(ALWAYS, item)]
        total = cases(run, sides, lambda value: total if value is MISSING else combine(total, value))  # noqa: B023
    return run.unknown("it is a total of unknown items", "number") if found.open and is_plain(total) else total


def _sum(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    iterable, start = calls.named(arguments, keywords, "iterable", "start")
    return reduced(run, iterable or NONE, start or Const(0), lambda a, b: operators.binary(run, "+", a, b))


def _quantifier(every: bool) -> Model:
    def model(run: Run, arguments: Arguments, _: Keywords) -> Value:
        logic, found = run.logic, iteration.items(run, first(arguments))
        witness = logic.atom() if found.open else NEVER
        for guard, item in containers.entries(run, found):
            holds = conditions.truth(run, item)
            witness = logic.either(witness, logic.both(guard, logic.negate(holds) if every else holds))
        return conditions.boolean(run, logic.negate(witness) if every else witness)

    return model


def _setattr(run: Run, arguments: Arguments, _: Keywords) -> Value:
    owner, key = first(arguments), first(arguments, 1)
    if type(owner) is Instance and (string(key) is None or owner.time < run.inexact_since):
        owner.open = True
    value = arguments[2] if len(arguments) > 2 else MISSING
    run.library.moved(run.site.node, value)
    attributes.assign(run, owner, lookups.dynamic_name(run, key), value)
    return NONE


def _dir(run: Run, arguments: Arguments, _: Keywords) -> Value:
    """Of an object's names, those of its tensors are what a loop over them is after."""
    held = owner.attributes if type(owner := first(arguments)) is Instance else {}
    names: Arguments = [Const(name) for name in sorted(held) if run.library.holds_data([held[name]])]
    return containers.sequence(run, "list", [*names, run.unknown("it is a name", "text")], is_open=True)


def _hasattr(run: Run, arguments: Arguments, _: Keywords) -> Value:
    name = string(first(arguments, 1))
    return conditions.boolean(run, attributes.has(run, arguments[0], name) if name else run.logic.atom())


def _super(run: Run, arguments: Arguments, _: Keywords) -> Value:
    if len(arguments) == 2 and type(arguments[0]) is Class:
        return Super(arguments[0], arguments[1])
    frame: Frame | None = run.frame
    while frame is not None and frame.parent is not None:
        if frame.parent.cls is not None and frame.receiver is not None:
            return Super(frame.parent.cls, frame.receiver)
        frame = frame.parent
    return run.unknown("the class of `super()` is not known")


def descriptor(kind: str) -> Native:
    def model(_: Run, arguments: Arguments, keywords: Keywords) -> Value:
        getter, setter = calls.named(arguments, keywords, "fget", "fset")
        return Descriptor(kind, getter or NONE, setter)

    return Native(kind, model)


def _type(run: Run, arguments: Arguments, _: Keywords) -> Value:
    if len(arguments) == 3:
        return classes.assembled(run, *arguments)
    return each(run, first(arguments), lambda value: instances.type_of(run, value))


def _exit(run: Run, _: Arguments, __: Keywords) -> Value:
    if run.guard != ALWAYS:
        run.library.end_paths()
        run.logic.exclude(run.guard)
    return NONE


_MODELS: dict[str, Model] = {
    "abs": _abs,
    "all": _quantifier(every=True),
    "any": _quantifier(every=False),
    "callable": lambda run, given, _: conditions.boolean(run, instances.is_callable(run, first(given))),
    "delattr": _setattr,
    "dir": _dir,
    "divmod": lambda run, given, _: containers.sequence(
        run, "tuple", [operators.binary(run, symbol, first(given), first(given, 1)) for symbol in ("//", "%")]
    ),
    "enumerate": _enumerate,
    "exit": _exit,
    "filter": _filter,
    "getattr": lookups.get_attribute,
    "globals": lookups.own_globals,
    "locals": lookups.own_locals,
    "eval": lookups.evaluate,
    "__import__": lookups.import_builtin,
    "hasattr": _hasattr,
    "id": lambda run, given, _: lookups.identity(run, first(given)),
    "isinstance": lambda run, given, _: conditions.boolean(run, instances.test(run, first(given), first(given, 1))),
    "issubclass": lambda run, given, _: conditions.boolean(
        run, instances.is_subclass(run, first(given), first(given, 1))
    ),
    "iter": _iter,
    "len": lambda run, given, _: each(run, first(given), lambda value: length(run, value)),
    "map": _map,
    "max": _extreme("max", max),
    "min": _extreme("min", min),
    "next": _next,
    "pow": lambda run, given, _: (
        operators.binary(run, "**", *given) if len(given) == 2 else operators.memoized(run, "pow", given, "")
    ),
    "print": lambda *_: NONE,
    "quit": _exit,
    "range": _bounds(Range, Const(0), Const(1)),
    "repr": pure("repr", repr, "text"),
    "reversed": _reversed,
    "round": pure("round", folding.rounded),
    "setattr": _setattr,
    "sorted": _sorted,
    "sum": _sum,
    "super": _super,
    "vars": lambda run, given, _: attributes.get(run, first(given), "__dict__"),
    "zip": functools.partial(zipped, is_lazy=True),
}
BUILTINS: dict[str, Value] = {
    **{name: Native(name, model) for name, model in _MODELS.items()},
    **{kind: descriptor(kind) for kind in ("property", "staticmethod", "classmethod")},
    "bool": Class("bool", construct=lambda run, given, _: conditions.boolean(run, conditions.truth(run, first(given)))),
    "dict": methods.DICT,
    "Ellipsis": Const(...),
    "float": Class("float", construct=pure("float", float)),
    "frozenset": methods.SET,
    "int": Class("int", construct=_int),
    "list": methods.LIST,
    "NotImplemented": NOT_IMPLEMENTED,
    "object": Class("object", attributes={"__setattr__": attributes.PLAIN_STORE}),
    "open": paths.OPEN,
    "set": methods.SET,
    "slice": Class("slice", construct=_bounds(Slice, NONE, NONE)),
    "str": Class("str", construct=pure("str", str, "text")),
    "tuple": methods.TUPLE,
    "type": Class("type", construct=_type),
}
