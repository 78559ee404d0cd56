"""`itertools`, and the getters of `operator`."""

from __future__ import annotations

import functools
from collections.abc import Callable

from gradlint.interpret import attributes, calls, containers, iteration, operators, splices
from gradlint.interpret.models import builtins
from gradlint.interpret.models.builtins import first
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    NONE,
    Arguments,
    Const,
    External,
    Keywords,
    Mapping,
    Model,
    Native,
    Range,
    Sequence,
    Slice,
    Value,
    string,
)
from gradlint.model.limits import LIMITS


def _not_modelled(run: Run, name: str, arguments: Arguments, keywords: Keywords) -> Value:
    return run.library.unknown_call(External(name), arguments, keywords, f"it comes from `{name}`")


def _chain(run: Run, sources: Value) -> Value:
    result = containers.sequence(run, "iterator", [])
    iteration.loop(run, sources, lambda source: containers.extend(run, result, iteration.items(run, source)))
    return result


def _repeat(run: Run, arguments: Arguments, _: Keywords) -> Value:
    once = containers.sequence(run, "iterator", [first(arguments)])
    return operators.binary(run, "*", once, arguments[1] if len(arguments) > 1 else run.unknown("it has no end"))


def _islice(run: Run, arguments: Arguments, _: Keywords) -> Value:
    source, index = first(arguments), calls.call(run, builtins.BUILTINS["slice"], arguments[1:], {})
    span = splices.bounds(index) if type(index) is Slice else None
    if span is None or type(source) not in (Sequence, Range):
        return source
    found = iteration.items(run, source, span.stop if 0 < (span.stop or 0) <= LIMITS.passes else None)
    is_listed = not found.open or max((span.start or 0) + 1, span.stop or 0) <= len(found.items)
    if is_listed and not found.is_early and type(part := operators.subscript(run, found, index)) is Sequence:
        return part
    return source


def _starmap(run: Run, arguments: Arguments, _: Keywords) -> Value:
    result = containers.sequence(run, "iterator", [])

    def apply(row: Value) -> None:
        given = iteration.items(run, row)
        value = calls.call(run, first(arguments), containers.exact(run, given) or [calls.Spread(given)], {})
        containers.append(run, result, value)

    iteration.loop(run, first(arguments, 1), apply)
    return result


def _product(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    sources = containers.exact(run, calls.gathered(run, arguments))
    if sources is None or keywords:
        return _not_modelled(run, "itertools.product", arguments, keywords)
    columns, result = [iteration.items(run, each) for each in sources], containers.sequence(run, "iterator", [])

    def fill(row: list[Value]) -> None:
        if len(row) == len(columns):
            containers.append(run, result, containers.sequence(run, "tuple", row))
        else:
            iteration.loop(run, columns[len(row)], lambda item: fill([*row, item]))

    fill([])
    return result


def _zip_longest(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    columns = [found for each in arguments if (found := containers.exact(run, each)) is not None]
    if len(columns) < len(arguments):
        return _not_modelled(run, "itertools.zip_longest", arguments, keywords)
    size, filler = max(map(len, columns), default=0), keywords.get("fillvalue", NONE)
    padded: Arguments = [containers.sequence(run, "list", each + [filler] * (size - len(each))) for each in columns]
    return builtins.zipped(run, padded, {})


def _accumulate(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    iterable, function = calls.named(arguments, keywords, "iterable", "func")
    known = containers.exact(run, iterable)
    if known is None or "initial" in keywords:
        return _not_modelled(run, "itertools.accumulate", arguments, keywords)
    totals: list[Value] = []
    for item in known:
        if totals and function:
            item = calls.call(run, function, [totals[-1], item], {})
        elif totals:
            item = operators.binary(run, "+", totals[-1], item)
        totals.append(item)
    return containers.sequence(run, "iterator", totals)


def _attribute_at(run: Run, owner: Value, path: Value) -> Value:
    if (text := string(path)) is None:
        return run.library.unknown_from([owner], "it is an attribute whose name is not known")
    return functools.reduce(lambda value, name: attributes.get(run, value, name), text.split("."), owner)


def _getter(read: Callable[[Run, Value, Value], Value]) -> Model:
    def make(run: Run, keys: Arguments, _: Keywords) -> Value:
        def get(run: Run, arguments: Arguments, _: Keywords) -> Value:
            found = [read(run, first(arguments), key) for key in keys]
            return found[0] if len(found) == 1 else containers.sequence(run, "tuple", found)

        is_exact = containers.exact(run, calls.gathered(run, keys)) is not None
        return Native("getter", get) if is_exact else run.unknown("what it gets is not known")

    return make


def _method_caller(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    if (name := string(first(arguments))) is None:
        return run.unknown("the method that it calls is not known")
    return Native(name, lambda run, given, _: calls.call_method(run, first(given), name, arguments[1:], keywords))


def _cycle(run: Run, arguments: Arguments, _: Keywords) -> Value:
    """Two rounds of a known sequence stand for all."""
    source = first(arguments)
    source = iteration.items(run, source) if type(source) in (Const, Mapping, Range) else source
    if type(source) is not Sequence:
        return source
    return containers.from_entries(run, "iterator", containers.entries(run, source) * (1 if source.open else 2), True)


def _count(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    start, step = calls.named(arguments, keywords, "start", "step")
    return Range(start or Const(0), run.unknown("it has no end"), step or Const(1))


MODELS: dict[str, Model] = {
    "itertools.accumulate": _accumulate,
    "itertools.count": _count,
    "itertools.cycle": _cycle,
    "itertools.islice": _islice,
    "itertools.product": _product,
    "itertools.repeat": _repeat,
    "itertools.starmap": _starmap,
    "itertools.zip_longest": _zip_longest,
    "operator.attrgetter": _getter(_attribute_at),
    "operator.itemgetter": _getter(operators.subscript),
    "operator.methodcaller": _method_caller,
}
CHAIN = Native(
    "itertools.chain",
    lambda run, given, _: _chain(run, calls.gathered(run, given)),
    attributes={"from_iterable": Native("from_iterable", lambda run, given, _: _chain(run, first(given)))},
)
