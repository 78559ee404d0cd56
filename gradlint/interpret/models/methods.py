"""The methods of lists, dicts and strings."""

from __future__ import annotations

from collections.abc import Callable
from inspect import CO_VARARGS
from typing import Any

from gradlint.interpret import conditions, containers, expressions, folding, iteration, operators, sets, splices
from gradlint.interpret.choices import each, is_plain, on_paths
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    FALSE,
    MISSING,
    NONE,
    TRUE,
    Arguments,
    Bound,
    Class,
    Const,
    Instance,
    Keywords,
    Mapping,
    Member,
    Native,
    Sequence,
    Unknown,
    Value,
    integer,
)

STRING_METHODS = {
    "capitalize", "count", "endswith", "find", "isdigit", "join", "lower", "lstrip", "partition", "removeprefix",
    "removesuffix", "replace", "rpartition", "rsplit", "rstrip", "split", "startswith", "strip", "title", "upper",
    "format", "casefold", "index", "isalpha", "islower", "isnumeric", "isupper", "rfind",
}  # fmt: skip
SHARED_WITH_OTHERS = ("count", "index", "join", "replace", "split")
RESULT_KINDS = {
    **dict.fromkeys(("count", "find", "index", "rfind"), "number"),
    **dict.fromkeys(("endswith", "isalpha", "isdigit", "islower", "isnumeric", "isupper", "startswith"), "flag"),
    **dict.fromkeys(("partition", "rpartition", "rsplit", "split"), "sequence"),
}


def _pop_item(run: Run, items: Sequence, index: Value = Const(-1)) -> Value:  # noqa: B008
    value = containers.get_item(run, items, index)
    if integer(index) is None:
        containers.forget_items(run, items)
    else:
        containers.remove(run, items, integer(index))
    return value


def _index(run: Run, items: Sequence, value: Value = NONE) -> Value:
    known = containers.exact(run, items) or []
    keys = [item.value for item in known if type(item) is Const]
    is_found = type(value) is Const and len(keys) == len(known) and value.value in keys
    return Const(keys.index(containers.key_of(value))) if is_found else run.unknown("it is a position", "number")


def _insert(run: Run, items: Sequence, index: Value = NONE, value: Value = NONE) -> None:
    containers.insert(run, items, integer(index) or 0, value)


def _append(run: Run, items: Sequence, value: Value = NONE) -> None:
    containers.append(run, items, value)
    splices.drop_overflow(run, items, 0)


def _set_method(symbol: str) -> Callable[..., Value]:
    def combine(run: Run, items: Sequence, *others: Value) -> Value:
        result: Value = containers.copy_of(run, items)
        for other in others:
            result = operators.binary(run, symbol, result, iteration.items(run, other))
        return result

    return combine


def _are_related(run: Run, symbol: str, items: Sequence, other: Value) -> Value:
    return conditions.boolean(run, conditions.compare(run, symbol, items, iteration.items(run, other)))


def _is_disjoint(run: Run, items: Sequence, other: Value = NONE) -> Value:
    return conditions.boolean(run, run.logic.negate(conditions.truth(run, _set_method("&")(run, items, other))))


def _prepend(run: Run, items: Sequence, value: Value = NONE) -> None:
    containers.insert(run, items, 0, value)
    splices.drop_overflow(run, items, -1)


def _reverse(run: Run, items: Sequence) -> None:
    if run.guard == items.born or run.logic.implies(items.born, run.guard):
        items.items.reverse()
        items.present = items.present[::-1] if items.present else None
    else:
        containers.forget_items(run, items)


def _extend(run: Run, items: Sequence, more: Value = NONE) -> None:
    splices.extend(run, items, iteration.items(run, more))


def _move_to_end(run: Run, table: Mapping, key: Value = NONE, last: Value = TRUE, /, **named: Value) -> None:
    if (wanted := containers.key_of(key)) in table.entries:
        for moved in [own for own in table.entries if (own == wanted) != (named.get("last", last) is FALSE)]:
            table.entries[moved] = table.entries.pop(moved)


def _pop_entry(run: Run, table: Mapping, key: Value = NONE, default: Value | None = None) -> Value:
    value = each(run, key, lambda option: containers.get_entry(run, table, option, default))
    if containers.key_in(table, key) in table.entries or table.open:
        containers.set_entry(run, table, key, MISSING)
    return value


def _pop_pair(run: Run, table: Mapping, last: Value = TRUE, /, **named: Value) -> Value:
    pair = containers.get_item(
        run, _listed(run, table, with_keys=True), Const(0 if named.get("last", last) is FALSE else -1)
    )
    containers.set_entry(run, table, iteration.unpack(run, pair, 2)[0], MISSING)
    return pair


def _set_default(run: Run, table: Mapping, key: Value = NONE, default: Value = NONE) -> Value:
    absent = run.logic.negate(containers.has_key(run, table, key))
    on_paths(run, absent, lambda: containers.set_entry(run, table, key, default))
    return containers.get_entry(run, table, key)


def _clear(run: Run, table: Mapping) -> None:
    for key in list(table.entries):
        containers.set_entry(run, table, containers.value_of(run, key), MISSING)


def update_from(run: Run, table: Mapping, source: Value = NONE, /, **more: Value) -> Mapping:
    """`table.update(source, **more)`."""
    if type(source) is Sequence:
        for guard, pair in containers.entries(run, source):
            key, value = iteration.unpack(run, pair, 2)
            containers.set_entry(run, table, key, value, guard)
        table.open |= source.open
    else:
        containers.update(run, table, expressions.as_mapping(run, source))
    table.open |= more.pop("**", None) is not None
    containers.update(run, table, Mapping(dict(more.items())))
    return table


def _from_keys(run: Run, arguments: Arguments, _: Keywords) -> Value:
    keys, value = (*arguments, NONE, NONE)[:2]
    found, table = iteration.items(run, keys), containers.mapping(run, {})
    for guard, key in containers.entries(run, found):
        containers.set_entry(run, table, key, value, guard)
    table.open |= found.open
    return table


def _listed(run: Run, table: Mapping, with_keys: bool) -> Sequence:
    guarded = [
        (guard, containers.sequence(run, "tuple", [containers.value_of(run, key), value]) if with_keys else value)
        for guard, key, value in containers.pairs(run, table)
    ]
    return containers.from_entries(run, "list", guarded, table.open)


def _method(name: str, kind: type, action: Callable[..., Value | None]) -> Native:
    most = None if action.__code__.co_flags & CO_VARARGS else action.__code__.co_argcount - 1
    takes_keywords = name in ("update", "__init__", "move_to_end", "popitem") and kind is Mapping

    def model(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
        receiver = arguments[0] if arguments else NONE
        container = receiver.payload if type(receiver) is Instance else receiver
        if not (isinstance(container, kind) and isinstance(container, Value)):
            return run.library.unknown_from(arguments, f"`{name}` is not modelled for this value")
        result = action(run, container, *arguments[1:most], **(keywords if takes_keywords else {})) or NONE
        run.library.moved(run.site.node, result, container)
        return result

    return Native(name, model, binds=True)


def _construct_list(kind: str) -> Callable[[Run, Arguments, Keywords], Value]:
    def construct(run: Run, arguments: Arguments, _: Keywords) -> Value:
        found = iteration.items(run, arguments[0] if arguments else NONE)
        guarded = containers.entries(run, found)
        return (
            sets.of(run, guarded, found.open)
            if kind == "set"
            else containers.from_entries(run, kind, guarded, found.open)
        )

    return construct


def _get(run: Run, own: Value, key: Value = NONE) -> Value:
    return operators.subscript(run, own, key)


def _put(run: Run, own: Value, key: Value = NONE, value: Value = NONE) -> None:
    operators.store(run, own, key, value)


def _has(run: Run, own: Value, key: Value = NONE) -> Value:
    return conditions.boolean(run, conditions.compare(run, "in", key, own))


_SHARED: dict[str, Callable[..., Any]] = {
    "__getitem__": _get,
    "__setitem__": _put,
    "__contains__": _has,
    "__iter__": lambda run, own: iteration.items(run, own),
    "__len__": lambda run, own: containers.length(run, iteration.items(run, own)),
}
_OF_LISTS: dict[str, Callable[..., Any]] = {
    **_SHARED,
    "__init__": _extend,
    **{name: _set_method(symbol) for name, symbol in sets.OPERATORS.items()},
    "add": lambda run, items, value=NONE: splices.extend(run, items, containers.sequence(run, "list", [value])),
    "append": _append,
    "appendleft": _prepend,
    "clear": lambda run, items: containers.remove(run, items, None),
    "copy": containers.copy_of,
    "count": lambda run, _: run.unknown("it is a count", "number"),
    "discard": splices.remove_value,
    "extend": _extend,
    "index": _index,
    "insert": _insert,
    "isdisjoint": _is_disjoint,
    "issubset": lambda run, items, other=NONE: _are_related(run, "<=", items, other),
    "issuperset": lambda run, items, other=NONE: _are_related(run, ">=", items, other),
    "pop": _pop_item,
    "popleft": lambda run, items: _pop_item(run, items, Const(0)),
    "remove": splices.remove_value,
    "reverse": _reverse,
    "rotate": lambda run, items: containers.forget_items(run, items),
    "sort": lambda run, items: containers.forget_items(run, items),
    "update": _extend,
}
_OF_DICTS: dict[str, Callable[..., Any]] = {
    **_SHARED,
    "__delitem__": lambda run, table, key=NONE: containers.set_entry(run, table, key, MISSING),
    "__init__": update_from,
    "clear": _clear,
    "copy": lambda run, table: update_from(run, containers.mapping(run, {}), table),
    "get": lambda run, table, key=NONE, default=NONE: each(
        run, key, lambda option: containers.get_entry(run, table, option, default)
    ),
    "items": lambda run, table: _listed(run, table, with_keys=True),
    "keys": lambda run, table: containers.keys(run, table),
    "move_to_end": _move_to_end,
    "pop": _pop_entry,
    "popitem": _pop_pair,
    "setdefault": _set_default,
    "update": update_from,
    "values": lambda run, table: _listed(run, table, with_keys=False),
}

LIST = Class(
    "list",
    attributes={name: _method(name, Sequence, action) for name, action in _OF_LISTS.items()},
    construct=_construct_list("list"),
)
TUPLE = Class("tuple", construct=_construct_list("tuple"))
SET = Class("set", construct=_construct_list("set"))
DICT = Class(
    "dict",
    attributes={
        **{name: _method(name, Mapping, action) for name, action in _OF_DICTS.items()},
        "fromkeys": Native("fromkeys", _from_keys),
    },
    construct=lambda run, given, keywords: update_from(run, containers.mapping(run, {}), *given[:1], **keywords),
)


def of_builtin(owner: Value, name: str) -> Value | None:
    if type(owner) is Const and type(owner.value) is Member:
        return {"name": Const(owner.value.name), "value": owner.value.value}.get(name)
    if type(owner) is Const and owner is not NONE and name == "value":  # of an enum's member
        return owner
    if type(owner) is Const and isinstance(owner.value, str) and name in STRING_METHODS:
        return _string_method(owner, name)
    cls = LIST if type(owner) is Sequence else DICT if type(owner) is Mapping else None
    found = cls.attributes.get(name) if cls else None
    return Bound(found, owner) if type(found) is Native and found.binds else found


def of_unknown_text(owner: Value, name: str, arguments: Arguments) -> Value | None:
    """A method that only strings have, or any of theirs if the owner is known to be one."""
    if type(owner) is not Unknown or name not in STRING_METHODS or owner.kind not in ("", "text"):
        return None
    is_textual = all(
        is_plain(each) or (type(each) is Sequence and all(map(is_plain, each.items))) for each in arguments
    )
    if not owner.kind and (name in SHARED_WITH_OTHERS or not is_textual):
        return None
    return _string_method(owner, name)


def _string_method(text: Value, name: str) -> Native:
    def model(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
        def compute(own: object, *given: object) -> Const | None:
            named = dict(zip(keywords, given[len(arguments) :], strict=True))
            return folding.text_method(own, name, given[: len(arguments)], named) if isinstance(own, str) else None

        operands = [text, *arguments, *keywords.values()]
        if name == "join" and arguments and (parts := containers.exact(run, arguments[0])) is not None:
            operands[1] = containers.sequence(run, "tuple", list(parts))
        result = operators.computed(run, name, compute, operands, RESULT_KINDS.get(name, "text"))
        if type(text) is Unknown and type(result) is Unknown and not keywords:
            run.text_queries.setdefault(text, {})[result] = name, tuple(map(containers.key_of, arguments))
        return result

    return Native(name, model)
