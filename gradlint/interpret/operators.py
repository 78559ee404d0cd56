"""Arithmetic, subscripts and their in-place forms."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from gradlint.interpret import (
    attributes,
    calls,
    classes,
    containers,
    counters,
    expressions,
    facts,
    folding,
    imports,
    iteration,
    loops,
    patches,
    scopes,
    sets,
    splices,
)
from gradlint.interpret.choices import cases, each, is_plain, member_of, options, or_else, overwrite
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    NONE,
    Choice,
    Class,
    Const,
    External,
    Foreign,
    Instance,
    Mapping,
    Range,
    Sequence,
    Slice,
    Sum,
    Unknown,
    Value,
    constant,
    integer,
    number,
    string,
)
from gradlint.model.guards import ALWAYS
from gradlint.model.limits import LIMITS
from gradlint.source import ir

BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "//": operator.floordiv,
    "%": operator.mod, "**": operator.pow, "@": operator.matmul, "&": operator.and_, "|": operator.or_,
    "^": operator.xor, "<<": operator.lshift, ">>": operator.rshift,
}  # fmt: skip
UNARY: dict[str, Callable[[Any], Any]] = {"-": operator.neg, "+": operator.pos}


def memoized(run: Run, operation: str, operands: list[Value], kind: str) -> Value:
    """An unknown result that is the same whenever the operands are."""
    key = (operation, *map(containers.key_of, operands))
    result = run.memo.get(key)
    # Equal tensors that are computed twice do not share their memory.
    if result is None or (type(result) is Unknown and result.is_computed and result.as_tensor):
        source = next((operand for operand in operands if type(operand) is Unknown), None)
        result = Unknown(source.reason, source.site, kind) if source else run.unknown("it is not a constant", kind)
        run.memo[key], result.is_computed = result, operation in BINARY
    return result


def computed(run: Run, operation: str, compute: Callable[..., Const | None], operands: list[Value], kind: str) -> Value:
    """The result of a pure operation: a constant if the operands are, else an unknown that remembers its recipe."""
    known = [containers.key_of(operand) for operand in operands]
    parts = [part for each in known for part in (each if type(each) is tuple else (each,))]
    if not any(isinstance(part, Value) for part in parts) and (result := compute(*known)) is not None:
        origin = next((each.origin for each in operands if type(each) is Const and each.origin), None)
        if isinstance(result.value, (list, tuple)):
            return containers.sequence(run, "list", [Const(part, origin=origin) for part in result.value])
        return Const(result.value, origin=origin) if origin and type(result.value) is str else result
    unknown = memoized(run, operation, operands, kind)
    if type(unknown) is Unknown and kind not in ("number", "flag"):
        unknown.recipe = compute, operands
    return unknown


def _arithmetic(run: Run, symbol: str, operands: list[Value], kind: str) -> Value:
    return computed(run, symbol, functools.partial(folding.arithmetic, symbol, BINARY[symbol]), operands, kind)


def _is_structured(value: Value) -> bool:
    if type(value) is Choice:
        return any(_is_structured(option) for _, option in value.options)
    return isinstance(value, (Sequence, Mapping, Instance))


def binary(run: Run, symbol: str, left: Value, right: Value) -> Value:
    if type(left) is Const and type(right) is Const:
        return _folded(run, symbol, left, right)
    for flag, other in ((left, right), (right, left)) if symbol in ("&", "|") else ():
        if type(flag) is Unknown and flag.kind == "flag" and type(other) is Const and type(other.value) is bool:
            return other if other.value == (symbol == "|") else flag
    if symbol == "|" and Class in (type(left), type(right)):
        return containers.sequence(run, "tuple", [left, right])  # which `isinstance` takes for the union
    if symbol == "%" and string(left) is not None:
        return _arithmetic(run, symbol, [left, right], "text")
    if _is_structured(left) or _is_structured(right):
        return each(run, left, lambda one: each(run, right, lambda other: _structured(run, symbol, one, other)))
    is_counted = symbol == "%" and type(left) is Const and type(right) is Unknown
    if is_counted and (remainder := counters.remainder(run, left, right)):  # type: ignore[arg-type]
        return remainder
    if own := run.library.operate(symbol, [left, right]):
        return _as_number(run, own, symbol, left, right)
    if type(left) is Choice and type(right) is Const:
        return each(run, left, lambda option: binary(run, symbol, option, right))
    return _symbolic(run, symbol, left, right)


def _symbolic(run: Run, symbol: str, left: Value, right: Value) -> Value:
    if symbol == "+" and type(right) is Unknown and integer(left) is not None:
        left, right = right, left
    amount = integer(right)
    if type(left) is Unknown and left.kind in ("", "number"):
        if symbol in ("+", "-") and amount is not None:
            return facts.shifted(run, left, amount if symbol == "+" else -amount)
        if symbol == "%" and (type(right) is Unknown or (type(right) is Const and (amount or 0) > 0)):
            return facts.remainder(run, left, right)
    text = any(type(side) is Const and isinstance(side.value, str) for side in (left, right))
    numeric = is_plain(left) and is_plain(right) and "flag" not in (getattr(side, "kind", "") for side in (left, right))
    operands = [
        side.sum.base if type(side) is Unknown and side.sum and side.sum[1:] == (0, None) else side
        for side in (left, right)
    ]
    return _arithmetic(run, symbol, operands, "text" if text else "number" if numeric else "")


def _as_number(run: Run, result: Value, symbol: str, left: Value, right: Value) -> Value:
    """Arithmetic on what may be tensors gives a new value each time. If they are numbers, it is the same number."""
    if type(result) is Unknown and result.sum is None and {type(left), type(right)} <= {Unknown, Const}:
        twin = _symbolic(run, symbol, left, right)
        if type(twin) is Unknown:
            result.sum = twin.sum or Sum(twin, 0)
    return result


def _folded(run: Run, symbol: str, left: Const, right: Const) -> Value:
    result = folding.arithmetic(symbol, BINARY[symbol], left.value, right.value)
    if result is None:
        text = isinstance(left.value, (str, bytes)) or isinstance(right.value, (str, bytes))
        return memoized(run, symbol, [left, right], "text" if text else "number")
    if (left.origin or right.origin) and type(result.value) is str:
        result.origin = left.origin or right.origin
    if (left.count or right.count) and facts.is_number(result.value):
        result.count = counters.derived(symbol, left, right)
    return result


def _structured(run: Run, symbol: str, left: Value, right: Value) -> Value:
    name = BINARY[symbol].__name__.rstrip("_")
    for own, other, method_name in ((left, right, f"__{name}__"), (right, left, f"__r{name}__")):
        if type(own) is Instance and (method := attributes.special(run, own, method_name)):
            return calls.call(run, method, [other], {})
    if not _is_structured(left) and not _is_structured(right):
        return binary(run, symbol, left, right)
    if symbol == "|" and type(left) is Mapping:
        table = containers.mapping(run, {})
        for side in (left, right):
            containers.update(run, table, expressions.as_mapping(run, side))
        return table
    if type(left) is Sequence and type(right) is Sequence and symbol in sets.OPERATORS.values():
        return sets.combined(run, symbol, left, right) or run.library.unknown_from([left, right], sets.UNKNOWN_ITEMS)
    items, other = (left, right) if type(left) is Sequence else (right, left)
    if type(items) is Sequence and symbol in ("+", "*") and other is not NONE:
        result = containers.sequence(run, items.kind, [])
        times = integer(other)
        count = loops.PASSES if times is None else min(times, LIMITS.unrolled)
        for part in (left, right) if symbol == "+" else [items] * count:
            containers.extend(run, result, iteration.items(run, part))
        result.open |= symbol == "*" and count != times
        return result
    return run.library.unknown_from([left, right], f"`{symbol}` is not modelled for these values")


def unary(run: Run, symbol: str, operand: Value) -> Value:
    if type(operand) is Const and isinstance(operand.value, (int, float)) and symbol in UNARY:
        return constant(UNARY[symbol](operand.value))
    if type(operand) is Const and isinstance(operand.value, int):
        return constant(~int(operand.value))  # true for either Boolean
    kind = "number" if symbol != "~" and is_plain(operand) else ""
    return run.library.operate(symbol, [operand]) or memoized(run, symbol, [operand], kind)


def augmented(run: Run, symbol: str, target: Value, operand: Value) -> Value:
    if type(target) is Choice:
        return each(run, target, lambda option: augmented(run, symbol, option, operand))
    if type(target) is Sequence and target.kind != "tuple" and symbol == ("|" if target.kind == "set" else "+"):
        splices.extend(run, target, iteration.items(run, operand))
        return target
    if (
        type(target) is Sequence
        and target.kind == "set"
        and type(left := binary(run, symbol, target, operand)) is Sequence
    ):
        splices.replace_slice(run, target, Slice(NONE, NONE, NONE), left)
        return target
    if type(target) is Mapping and symbol == "|":
        containers.update(run, target, expressions.as_mapping(run, operand))
        return target
    if type(target) is Instance:
        method = attributes.special(run, target, f"__i{BINARY[symbol].__name__.rstrip('_')}__")
        if method:
            return calls.call(run, method, [operand], {})
    if isinstance(target, (Foreign, Unknown)) and not _is_structured(operand):
        own = run.library.update(symbol, target, operand)
        if own:
            return _as_number(run, own, symbol, target, operand)
    if type(target) is Unknown and not target.kind and type(target.key) is tuple and target.key[0] == "[]":
        run.unresolved[run.site.node] = target  # an item may be a row of a tensor
    return advanced(run, symbol, target, operand)


def advanced(run: Run, symbol: str, target: Value, operand: Value) -> Value:
    """An operation whose result replaces its left operand, which in a loop makes that a counter."""
    step = None if getattr(operand, "count", None) else integer(operand)
    if run.loop and step and symbol in ("+", "-") and type(target) is Const and integer(target) is not None:
        return counters.incremented(run, target, step if symbol == "+" else -step)
    result = binary(run, symbol, target, operand)
    is_changed = None not in (number(target), number(result)) and number(target) != number(result)
    is_drifting = is_changed and (symbol in ("*", "/") or integer(result) is None)
    if run.loop and run.loop.passes > 1 and is_drifting and not _is_local_to_pass(run, run.loop):
        run.loop.is_unsettled = True
        return run.unknown("it changes with each pass of a loop", "number")  # widening, as for a decayed rate
    return result


def _is_local_to_pass(run: Run, loop: counters.Loop) -> bool:
    """Whether the running statement updates a variable that a call in the loop has itself begun with a constant."""
    node, function = run.site.node, run.frame.function
    target = node.target if type(node) is ir.Augmented else node.left if type(node) is ir.Binary else None
    if type(target) is not ir.Name or function is None or run.frame.time < loop.began:
        return False
    starts = (each for each in function.definition.body.statements if type(each) is ir.Assign)
    return any(type(each.value) is ir.Constant and ir.dotted(each.targets[0]) == target.name for each in starts)


def subscript(run: Run, value: Value, index: Value) -> Value:
    if type(value) is Choice:
        found = [option for option in options(run, value) if option[1] is not NONE]  # None has no items to give
        return cases(run, found, lambda option: subscript(run, option, index))
    if isinstance(value, (Foreign, Unknown)) and (own := run.library.index(value, index)):
        return own
    run.executed[run.site.node] = run.site
    if type(index) is Choice:
        return each(run, index, lambda option: subscript(run, value, option))
    if type(value) is Sequence:
        if type(index) is Const and index.count and len(value.items) <= LIMITS.passes:
            counters.note_settings(run, index, value.items)
        item = containers.get_item(run, value, index)
        run.library.moved(run.site.node, item, value)
        return item
    if type(value) is Mapping:
        item = containers.get_entry(run, value, index)
        run.library.moved(run.site.node, item, value)
        return item
    if type(value) is Unknown:
        return member_of(run, value, ("[]", containers.key_of(index)), "text" if value.kind == "text" else "")
    if type(value) is Instance:
        method = attributes.special(run, value, "__getitem__")
        if method:
            return calls.call(run, method, [index], {})
        return run.library.unknown_from([value], "it is an item of an object that is not modelled")
    if type(value) is Range and (at := integer(index)) is not None and (whole := iteration.known_range(value)):
        return Const(picked[0]) if (picked := whole[at : at + 1 or None]) else run.unknown("it lies outside its range")
    if type(value) is Class and classes.ENUM in value.ancestors and (name := string(index)):
        return attributes.get(run, value, name)
    if type(value) is Range:
        return containers.get_item(run, iteration.items(run, value), index)
    if type(value) is Const and isinstance(value.value, str):
        return _letters(run, value.value, index)
    if type(value) is External and value.name == "sys.modules" and string(index) in (scopes.OWN_NAME, "__main__"):
        return imports.own_module(run)
    if type(value) is External and value.name == patches.ENVIRONMENT:
        return or_else(run, patches.variable(run, string(index)), lambda: memoized(run, value.name, [index], "text"))
    return value if isinstance(value, (Class, External)) else run.unknown("this subscript is not modelled")


def _letters(run: Run, text: str, index: Value) -> Value:
    parts = (index.start, index.stop, index.step) if type(index) is Slice else (index,)
    known = [part.value for part in parts if type(part) is Const]
    try:
        if len(known) == len(parts):
            return Const(text[slice(*known) if type(index) is Slice else known[0]])
    except (IndexError, TypeError, ValueError):
        pass
    return run.unknown("it is part of a string", "text")


def _rule_out_none(run: Run, target: Value) -> None:
    """A store raises on the paths on which its target is None. One that is so on all may have been set out of sight."""
    if type(target) is Choice:
        run.unlikely += [
            run.under(guard) for guard, option in options(run, target) if option is NONE and guard != ALWAYS
        ]
    elif type(target) is Unknown and (absent := target.facts.get(("==", None))):
        run.unlikely.append(run.under(absent))


def store(run: Run, target: Value, index: Value, value: Value) -> Value:
    """`target[index] = value`. Returns the target as it is afterwards."""
    _rule_out_none(run, target)
    if type(target) is Choice:
        return each(run, target, lambda option: store(run, option, index, value))
    if isinstance(target, (Foreign, Unknown)) and (own := run.library.store(target, index, value)):
        return own
    if type(target) is Sequence and type(index) is Slice:
        splices.replace_slice(run, target, index, containers.copy_of(run, iteration.items(run, value)))
    elif type(target) is Sequence:
        containers.set_item(run, target, index, value)
    elif type(target) is Mapping:
        containers.set_entry(run, target, index, value)
    elif type(target) is Instance and (method := attributes.special(run, target, "__setitem__")):
        calls.call(run, method, [index, value], {})
    elif type(target) is External and target.name == patches.ENVIRONMENT:
        patches.set_variable(run, string(index), value)
    elif type(target) is Unknown:
        key = containers.key_of(index)
        if target.kind not in ("sequence", "mapping", "array"):
            run.unresolved[run.site.node] = target
        target.members["[]", key] = overwrite(run, target.member(("[]", key)), value, ALWAYS)
        run.library.retained(value)
        run.library.stored_out_of_sight(target, value)
    return target
