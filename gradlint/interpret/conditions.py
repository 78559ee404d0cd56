"""Truth, equality, ordering and membership, as guards."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gradlint.interpret import attributes, calls, classes, containers, counters, descriptions, facts, operators
from gradlint.interpret.choices import is_plain, options
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    FALSE,
    MISSING,
    NONE,
    NOT_IMPLEMENTED,
    TRUE,
    Choice,
    Class,
    Const,
    External,
    Foreign,
    Instance,
    Mapping,
    Module,
    Range,
    Sequence,
    Unknown,
    Value,
    integer,
)
from gradlint.model.guards import ALWAYS, NEVER, Guard

NEGATIONS = {"!=": "==", "is not": "is", "not in": "in"}
MAX_COMPARED_ITEMS = 12


def boolean(run: Run, guard: Guard) -> Value:
    if guard <= ALWAYS:
        return TRUE if guard else FALSE
    value = run.unknown("it is the outcome of a test", "flag")
    value.facts["true"] = guard
    return value


def over(run: Run, value: Value, test: Callable[[Value], Guard]) -> Guard:
    """Where a test holds for whichever option the value takes."""
    logic, result, unanimous = run.logic, NEVER, True
    for guard, option in options(run, value):
        holds = test(option)
        unanimous &= holds == ALWAYS
        result = logic.either(result, logic.both(guard, holds))
    return ALWAYS if unanimous else result


def truth(run: Run, value: Value) -> Guard:
    if type(value) is Const:
        if value.count:
            return compare(run, "!=", value, Const(0))
        return ALWAYS if value is NOT_IMPLEMENTED or value.value else NEVER
    if type(value) is Unknown:
        return facts.truth(run, value)
    if type(value) is Choice:
        return over(run, value, lambda option: truth(run, option))
    if isinstance(value, (Sequence, Mapping)):
        return containers.non_empty(run, value)
    if type(value) is Range:
        return compare(run, "!=", value.start, value.stop)
    if isinstance(value, Foreign):
        return value.truth(run)
    if type(value) is Instance:
        method = attributes.special(run, value, "__bool__") or attributes.special(run, value, "__len__")
        return truth(run, calls.call(run, method, [], {})) if method else ALWAYS
    if type(value) is External:
        return ALWAYS if value.name.endswith(".TYPE_CHECKING") else run.condition(value.name)
    return ALWAYS


def compare(run: Run, symbol: str, left: Value, right: Value) -> Guard:
    if symbol in NEGATIONS:
        return run.logic.negate(compare(run, NEGATIONS[symbol], left, right))
    if type(left) is Choice:
        return over(run, left, lambda option: compare(run, symbol, option, right))
    if type(right) is Choice:
        return over(run, right, lambda option: compare(run, symbol, left, option))
    if symbol == "in":
        return _contains(run, right, left)
    if symbol != "is":
        for own, other, asked in ((left, right, symbol), (right, left, facts.MIRRORED[symbol])):
            if type(own) is Const and own.count and (known := counters.compare(run, asked, own, other)) is not None:
                return known
    if type(left) is Sequence and type(right) is Sequence and "set" in (left.kind, right.kind) and symbol != "is":
        within, around = _is_subset(run, left, right), _is_subset(run, right, left)
        within, around = (around, within) if symbol[0] == ">" else (within, around)
        return run.logic.both(within, {"==": around, "<=": ALWAYS, ">=": ALWAYS}.get(symbol, run.logic.negate(around)))
    if symbol not in ("==", "is"):
        return _ordered(run, symbol, left, right)
    return _equal(run, left, right, by_identity=symbol == "is")


def is_none(run: Run, value: Value) -> Guard:
    return compare(run, "is", value, NONE)


def _equal(run: Run, left: Value, right: Value, by_identity: bool) -> Guard:
    if left is right:
        return ALWAYS
    for own, other in ((left, right), (right, left)):
        if type(own) is Instance and not by_identity and (verdict := _equal_objects(run, own, other)) is not None:
            return verdict
    if type(left) is Unknown and type(right) is Unknown:
        return NEVER if by_identity and _are_other_items(left, right) else facts.between(run, "==", left, right)
    if type(right) is Unknown or (type(left) is Const and type(right) is not Const):
        left, right = right, left
    if type(right) is Const:
        if type(left) is Const:
            return int(left.value == right.value and not (by_identity and type(left.value) is not type(right.value)))
        if type(left) is Unknown:
            constant = right.value
            return (
                descriptions.is_named(run, left, constant)
                if type(constant) is str
                else facts.equals(run, left, constant)
            )
        return run.condition((left.name, right.value)) if type(left) is External and right is not NONE else NEVER
    if isinstance(left, Foreign) and isinstance(right, Foreign) and left.identity() == right.identity():
        return ALWAYS
    if isinstance(left, Foreign) and isinstance(right, Foreign) and left.is_constant() and right.is_constant():
        return NEVER
    if type(left) is Sequence and type(right) is Sequence and not by_identity:
        return _equal_sequences(run, left, right)
    if type(left) is Mapping and type(right) is Mapping and not by_identity:
        for own, other in ((left, right), (right, left)):
            if not (other.entries or other.open):
                return run.logic.negate(containers.non_empty(run, own))
        if not (left.open or right.open) and (verdict := _equal_entries(left.entries, right.entries)) is not None:
            return verdict
    if type(left) is Module and type(right) is Module:
        return int(left.location == right.location)
    keys = frozenset((containers.key_of(left), containers.key_of(right)))
    if len(keys) == 1:
        return ALWAYS
    undecided = (Unknown, External) if by_identity else (Unknown, External, Foreign, Mapping)
    return run.condition(keys) if isinstance(left, undecided) or isinstance(right, undecided) else NEVER


def _equal_objects(run: Run, own: Instance, other: Value) -> Guard | None:
    if method := attributes.special(run, own, "__eq__"):
        answer = calls.call(run, method, [other], {})
        return over(run, answer, lambda option: NEVER if option is NOT_IMPLEMENTED else truth(run, option))
    if isinstance(own.payload, (Sequence, Mapping)):
        return compare(run, "==", own.payload, other)
    if type(other) is Instance and other.cls is own.cls and classes.compares_fields(own.cls):
        verdict = _equal_entries(own.attributes, other.attributes)
        return run.condition(frozenset((own, other))) if verdict is None else verdict
    return None


def _equal_entries(ours: dict[Any, Value], theirs: dict[Any, Value]) -> Guard | None:
    """None if it depends on what is no constant."""
    pairs = [[containers.key_of(each.get(key, MISSING)) for each in (ours, theirs)] for key in {*ours, *theirs}]
    unlike = [pair for pair in pairs if pair[0] != pair[1]]
    if any(not any(isinstance(key, (Value, tuple)) for key in pair) for pair in unlike):
        return NEVER
    return None if unlike else ALWAYS


def _is_subset(run: Run, part: Sequence, whole: Sequence) -> Guard:
    result = run.condition((part, "<=", whole)) if part.open else ALWAYS
    for guard, item in containers.entries(run, part):
        if result:
            result = run.logic.without(result, run.logic.without(guard, compare(run, "in", item, whole)))
    return result


def _are_other_items(left: Unknown, right: Unknown) -> bool:
    """Two items of one source of data, such as a loader's batches, are taken for two objects throughout."""
    are_items = type(left.key) is type(right.key) is tuple
    return are_items and left.provenance is not None and left.provenance is right.provenance


def _equal_sequences(run: Run, left: Sequence, right: Sequence) -> Guard:
    ours, theirs = containers.exact(run, left), containers.exact(run, right)
    if ours is None or theirs is None or len(ours) > MAX_COMPARED_ITEMS:
        return run.logic.atom()
    result = int(len(ours) == len(theirs))
    for one, other in zip(ours, theirs, strict=False):
        result = run.logic.both(result, compare(run, "==", one, other)) if result else NEVER
    return result


def _ordered(run: Run, symbol: str, left: Value, right: Value) -> Guard:
    if type(left) is type(right) and type(left) in (Const, Sequence):
        with suppress(TypeError):  # as for a tuple with an unknown in it
            return int(facts.COMPARISONS[symbol](containers.key_of(left), containers.key_of(right)))
    if type(left) is Const:
        symbol, left, right = facts.MIRRORED[symbol], right, left
    if type(left) is Unknown and type(right) is Unknown:
        return facts.between(run, symbol, left, right)
    if type(left) is Unknown and type(right) is Const and facts.is_number(right.value):
        if "count" in left.facts and (symbol, right.value) in ((">", 0), (">=", 1), ("<=", 0), ("<", 1)):
            return truth(run, left) if symbol[0] == ">" else run.logic.negate(truth(run, left))
        return facts.against(run, symbol, left, right.value)
    if symbol in (">", "<="):
        left, right = right, left
    less = NEVER if left is right else run.condition(("<", containers.key_of(left), containers.key_of(right)))
    return less if symbol in ("<", ">") else run.logic.negate(less)


def _in_range(run: Run, numbers: Range, item: Value) -> Guard | None:
    step = integer(numbers.step)
    if step is None or step < 1 or not is_plain(item):
        return None
    inside = run.logic.both(compare(run, ">=", item, numbers.start), compare(run, "<", item, numbers.stop))
    if step == 1:
        return inside
    remainder = operators.binary(run, "%", operators.binary(run, "-", item, numbers.start), numbers.step)
    return run.logic.both(inside, compare(run, "==", remainder, Const(0)))


def _contains(run: Run, container: Value, item: Value) -> Guard:
    logic = run.logic
    if type(container) is Const and type(item) is Const and type(container.value) is type(item.value) is str:
        return int(item.value in container.value)
    if type(container) is Instance and (method := attributes.special(run, container, "__contains__")):
        return truth(run, calls.call(run, method, [item], {}))
    if type(container) is Mapping:
        for key in filter(facts.is_number, container.entries) if type(item) is Const and item.count else ():
            compare(run, "==", item, Const(key))  # so that the loop comes by these passes
        return containers.has_key(run, container, item)
    if type(container) is Sequence and (len(container.items) <= MAX_COMPARED_ITEMS or type(item) in (Const, Class)):
        found = run.condition((container, containers.key_of(item))) if container.open else NEVER
        for present, member in containers.entries(run, container):
            found = logic.either(found, logic.both(present, compare(run, "==", item, member)))
        return found
    if type(container) is Range and (inside := _in_range(run, container, item)) is not None:
        return inside
    if type(container) is Unknown and ("[]", containers.key_of(item), "set") in container.members:
        return ALWAYS
    return run.condition((containers.key_of(container), "has", containers.key_of(item)))
