"""Merging values where paths join, and taking them apart again."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TypeGuard

from gradlint.interpret.run import Run
from gradlint.interpret.values import FROM_CALLER, MISSING, Choice, Const, External, Foreign, Options, Unknown, Value
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.model.limits import LIMITS

PLAIN_KINDS = ("number", "flag", "text")


def options(run: Run, value: Value) -> Options:
    """What the value can be on the current paths."""
    if type(value) is not Choice:
        return [(ALWAYS, value)]
    left = run.logic.meeting(run.guard, value.options)
    return [(ALWAYS, left[0][1])] if len(left) == 1 else left


def narrow(run: Run, value: Value) -> Value:
    if type(value) is not Choice:
        return value
    left = options(run, value)
    if len(left) == len(value.options):
        return value
    if not left:
        return run.unknown("it has no value on this path")
    return left[0][1] if len(left) == 1 else Choice(left)


def merge(run: Run, alternatives: Options) -> Value:
    """One value out of several whose guards exclude each other."""
    if len(alternatives) == 1:
        return alternatives[0][1]
    logic = run.logic
    flat: Options = []
    for outer, value in alternatives:
        for inner, option in value.options if type(value) is Choice else ((ALWAYS, value),):
            guard = logic.both(outer, inner)
            if guard == NEVER:
                continue
            for position, (known, other) in enumerate(flat):
                if option is other or (type(option) is Const and _is_equal(option, other)):
                    flat[position] = (logic.either(known, guard), other)
                    break
            else:
                flat.append((guard, option))
    flat = _widened(run, flat) if len(flat) > 1 else flat
    if len(flat) > LIMITS.options:
        flat = _capped(run, flat)
    if not flat:
        return run.unknown("it has no value on this path")
    return flat[0][1] if len(flat) == 1 else Choice(flat)


def _is_equal(one: Const, other: Value) -> bool:
    if type(other) is not Const or one is MISSING or other is MISSING:
        return False
    return type(one.value) is type(other.value) and bool(one.value == other.value)


def _is_bare(value: Value) -> TypeGuard[Unknown]:
    """Whether it is an unknown of which nothing is known that another could not stand for."""
    if type(value) is not Unknown or value.provenance or value.as_tensor or value.hint or value.members or value.sum:
        return False
    return value.parent is None and not value.facts


def _is_vague(value: Value) -> bool:
    """Whether it is a number, or an unknown that names nothing and whose memory has no story."""
    if type(value) is not Unknown:
        return type(value) is Const and type(value.value) in (int, float) and not value.count
    if value.hint or value.usual or value.recipe or value.offers or value.kind == "flag":
        return False
    memory = value.as_tensor and value.as_tensor.tensor.memory
    is_argument = value.origin == FROM_CALLER and value.parent is None
    return not is_argument and not (memory and (memory.proven or memory.saves))


def _widened(run: Run, flat: Options) -> Options:
    """A choice among such unknowns says little more than one of them, and its guards would go into all that follows."""
    vague = [option for option in flat if _is_vague(option[1])] if len(flat) > 2 else []
    if len(vague) <= 2:
        vague = [option for option in flat if _is_bare(option[1])]
    kinds = {value.kind if type(value) is Unknown else "number" for _, value in vague}
    unknowns = [value for _, value in vague if type(value) is Unknown]
    if len(vague) < 2 or (len(vague) == 2 and len(kinds) > 1) or (not unknowns and len(vague) <= LIMITS.options // 2):
        return flat
    joined = run.library.unknown_from([Choice(vague)], "it has too many possible values")
    joined.kind = kinds.pop() if len(kinds) == 1 and "array" not in kinds else ""
    if unknowns:
        joined.reason, joined.site = unknowns[0].reason, unknowns[0].site
    if all(each.kind or each.facts.get(("==", None)) == NEVER for each in unknowns):
        joined.facts["==", None] = NEVER
    _keep_truth(run, joined, vague)
    others, guard = [option for option in flat if option not in vague], NEVER
    for each_guard, _ in vague:
        guard = run.logic.either(guard, each_guard)
    return [*others, (guard, joined)]


def _keep_truth(run: Run, joined: Unknown, parts: Options) -> None:
    """What `a and b` hands on where `a` has failed stays false, and likewise for `or`."""
    logic, tested = run.logic, [_tested(run, value) for _, value in parts]
    if any(each is not None and each > ALWAYS for each in tested):
        holds, untested = NEVER, logic.atom()
        for (guard, _), own in zip(parts, tested, strict=True):
            holds = logic.either(holds, logic.both(guard, untested if own is None else own))
        joined.facts["true"] = logic.simplified(holds)


def _tested(run: Run, value: Value) -> Guard | None:
    """Where a value is true, if that needs no new question."""
    if type(value) is Unknown:
        return value.facts.get("true")
    if type(value) is External:
        return run.conditions.get(value.name)
    return int(bool(value.value)) if type(value) is Const else None


def _by_identity(run: Run, flat: Options) -> Options:
    """Each write under a condition doubles the references to one object. The oldest can stand for them all."""
    found: dict[object, tuple[Guard, Value]] = {}
    for guard, value in flat:
        key = value.identity() if isinstance(value, Foreign) else value
        known, other = found.get(key, (NEVER, value))
        is_older = isinstance(value, Foreign) and value.is_older_than(other)
        found[key] = run.logic.either(known, guard), value if is_older else other
    return list(found.values())


def _capped(run: Run, flat: Options) -> Options:
    flat = _by_identity(run, [option for option in flat if run.logic.feasible(option[0])])
    if len(flat) <= LIMITS.options:
        return flat
    # None is kept apart because it is what later tests ask about.
    flat.sort(key=lambda option: not (type(option[1]) is Const and option[1].value is None))
    kept, dropped = flat[: LIMITS.options // 2], flat[LIMITS.options // 2 :]
    guard = NEVER
    for condition, _ in dropped:
        guard = run.logic.either(guard, condition)
    run.has_lost_models |= any(run.library.is_model(value) for _, value in dropped)
    blurred = run.library.unknown_from([Choice(dropped)], "it has too many possible values")
    blurred.facts["==", None] = NEVER
    _keep_truth(run, blurred, dropped)
    return [*kept, (guard, blurred)]


def overwrite(run: Run, old: Value, new: Value, scope: Guard, guard: Guard | None = None) -> Value:
    """What a slot holds after an assignment on the current paths. The slot exists on the paths of `scope`."""
    guard = run.guard if guard is None else guard
    if guard in (scope, ALWAYS) or old is new:
        return new
    taken = run.logic.given(guard, scope)
    return new if taken == ALWAYS else merge(run, [(taken, new), (run.logic.negate(taken), old)])


def when_joined(run: Run, blur: Callable[[], None], scope: Guard = ALWAYS) -> None:
    """For a fact that has no guard, and was just set on the current paths: blur it before any others see it.

    Those that have returned early come back only when their function ends. The fact exists on the paths of `scope`.
    """
    others = run.logic.without(scope, run.guard)

    def check() -> None:
        if not run.stack or run.logic.both(run.stack[-1].live, others):
            blur()
        else:
            run.stack[-1].at_exit += (check,)

    if others:
        check()


def each(run: Run, value: Value, action: Callable[[Value], Value]) -> Value:
    """Do something with each option of a value, under its guard, and merge the results."""
    if type(value) is not Choice:
        return action(value)
    return cases(run, options(run, value), action)


def cases(run: Run, alternatives: Options, action: Callable[[Value], Value]) -> Value:
    logic, entry, site = run.logic, run.guard, run.site
    results: Options = []
    lost = NEVER
    for guard, option in alternatives:
        run.guard = start = logic.both(entry, guard)
        run.site = site
        results.append((guard, action(option)))
        if run.guard != start:
            lost = logic.either(lost, logic.without(start, run.guard))
    run.guard = logic.without(entry, lost)
    return merge(run, results)


def on_paths(run: Run, guard: Guard, action: Callable[[], object]) -> None:
    """Do something only where the guard holds."""
    entry = run.guard
    start = run.under(guard)
    if start:
        run.guard = start
        action()
        if run.guard == start:
            run.guard = entry
        elif start != entry:
            run.guard = run.logic.either(run.guard, run.logic.without(entry, guard))


def split_missing(run: Run, value: Value) -> tuple[Guard, Value]:
    """When a slot is filled, and with what."""
    if type(value) is not Choice:
        return (NEVER if value is MISSING else ALWAYS), value
    alternatives = options(run, value)
    filled = [option for option in alternatives if option[1] is not MISSING]
    if not filled:
        return NEVER, MISSING
    absent = next((guard for guard, option in alternatives if option is MISSING), NEVER)
    return run.logic.negate(absent), filled[0][1] if len(filled) == 1 else Choice(filled)


def or_else(run: Run, slot: Value, fallback: Callable[[], Value]) -> Value:
    """A slot's value, with the fallback's where it is not filled."""
    filled, value = split_missing(run, slot)
    if filled == ALWAYS:
        return value
    if filled == NEVER:
        return fallback()
    alternatives = [(filled, value), (run.logic.negate(filled), MISSING)]
    return cases(run, alternatives, lambda option: fallback() if option is MISSING else option)


def is_plain(value: Value) -> bool:
    """Whether it is surely a number, a string or the like."""
    if type(value) is Choice:
        return all(is_plain(option) for _, option in value.options)
    return type(value) is Const or (type(value) is Unknown and value.kind in PLAIN_KINDS)


def is_reading(value: Value) -> bool:
    """Whether it is a number, or an unknown apart from any tensor, as a meter or a log holds."""
    if type(value) is Unknown:
        return value.provenance is None and value.as_tensor is None
    return type(value) is Const and type(value.value) in (int, float)


def is_stored(owner: Unknown, member: Value) -> bool:
    """Whether the program has put this data into an unknown object."""
    return getattr(member, "parent", None) is not owner and not is_reading(member)


def member_of(run: Run, owner: Unknown, key: Hashable, kind: str = "") -> Value:
    """What was stored can be replaced, and a replay must then not bring back the old graph."""
    value = owner.member(key, kind)
    if is_stored(owner, value):
        run.lookups.append((owner.members, key, value, owner.site.frame.time if owner.site else 0))
    return value


def note_store(run: Run, born: int, value: Value) -> None:
    run.escaped.append(value)
    if not is_reading(value):
        run.stores.append(born)
