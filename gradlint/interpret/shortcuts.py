"""The calls that are not followed: those that the index proves irrelevant, repeats, and those that lie too deep."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from gradlint.index import effects
from gradlint.index.call_graph import CallGraph, Place
from gradlint.interpret import containers
from gradlint.interpret.choices import options
from gradlint.interpret.focus import Focus
from gradlint.interpret.run import Frame, Run
from gradlint.interpret.values import (
    Arguments,
    Choice,
    Class,
    Const,
    External,
    Foreign,
    Function,
    Instance,
    Keywords,
    Mapping,
    Native,
    Sequence,
    Unknown,
    Value,
)
from gradlint.model.guards import ALWAYS, NEVER
from gradlint.model.limits import LIMITS

TOO_COSTLY = "it comes from `{}`, which is too costly to follow"


def place_of(run: Run, function: Function) -> Place | None:
    """Its scope in the index. A nested function has none of its own."""
    path, key = function.scope.unit.path, function.definition.key
    return Place(path, key) if key and key in run.graph.summary(path).by_key else None


def is_proven(run: Run, function: Function, effect: Callable[[CallGraph, Place], bool]) -> bool:
    key = effect, function.definition
    if key not in run.conditions:
        place = place_of(run, function)
        run.conditions[key] = ALWAYS if place and effect(run.graph, place) else NEVER
    return run.conditions[key] == ALWAYS


def is_irrelevant(run: Run, function: Function, given: list[Value]) -> bool:
    """Whether the result is unused and the call has no effect, like most logging, plotting and saving."""
    return (
        run.site.node is run.discarded
        and not any(map(holds_code, given))
        and is_proven(run, function, effects.is_inert)
    )


def holds_code(value: Value) -> bool:
    """Whether a callee could reach code through it that the callee's summary does not name."""
    if type(value) is Choice:
        return any(holds_code(option) for _, option in value.options)
    if isinstance(value, (Sequence, Mapping)):
        parts = value.items if isinstance(value, Sequence) else value.entries.values()
        return any(not isinstance(part, (Const, Unknown, Foreign)) for part in parts)
    return not isinstance(value, (Const, Unknown, Foreign, External))


def refusal(run: Run, function: Function, first: Value | None) -> str | None:
    """Why a call cannot be followed, if it cannot."""
    if run.stays_local and run.stack and function.definition.key:
        return f"it comes from `{function.definition.name}`"
    if run.abandoned or (function.definition in run.too_costly and not (run.focus and run.focus.wants(function))):
        return TOO_COSTLY.format(function.definition.name)
    if run.focus and run.focus.is_past(run):
        run.focus.give_up(function, run.site.node, None)
        return f"it comes from `{function.definition.name}`"
    if len(run.stack) >= LIMITS.depth:
        run.truncated = True
        return f"it comes from a call more than {LIMITS.depth} deep"
    if run.must_return and 4 * run.work() > 3 * run.budget and function.definition in run.entered:
        run.truncated = True
        return TOO_COSTLY.format(function.definition.name)
    if 2 * run.work() > LIMITS.work and run.project.is_installed(function.scope.unit.path):
        return "it comes from an installed package, which has had its half of the budget"
    active = [frame.receiver for frame in run.stack if frame.function is function]
    if type(first) is Instance:
        is_nested = function.definition.name == "__init__" and len(active) > LIMITS.recursion
        is_again = first in active and (len(active) >= LIMITS.recursion or not _names_another(run, function))
        return "the call is recursive" if is_again or is_nested else None
    is_endless = len(active) >= LIMITS.recursion or (active and isinstance(first, (Unknown, Choice)))
    return "the call is recursive" if is_endless else None


def _names_another(run: Run, function: Function) -> bool:
    """Whether it is given another name, configuration or subtree than in its running calls."""
    given = [each.site.arguments[:1] for each in run.stack if each.function is function and each.site]
    own = next(iter(run.site.arguments), None)
    is_named = isinstance(own, (Mapping, Sequence, Instance, Const))
    return own is not None and is_named and all(containers.key_of(own) not in map(containers.key_of, e) for e in given)


def weigh_calls(run: Run) -> None:
    """Give up a call that has used its share: the innermost that has used half of that, since it is the cause."""
    work, least = run.work(), LIMITS.glance if run.focus else LIMITS.chore
    run.allowance = work + least // 4
    costly = [] if run.abandoned else [each for each in run.stack if 2 * (work - each.began) > least]
    if run.focus:
        costly = [each for each in costly if _is_aside(run.focus, each) and each is not run.stack[0]]
    for frame in costly:
        is_chore = not run.focus and frame is not run.stack[0] and _is_chore(run, frame)
        share = least if is_chore or run.focus else LIMITS.call
        if work - frame.began > share and (run.focus or not _is_needed(run, frame)):
            heavy = (each for each in reversed(costly) if 2 * (work - each.began) > share and not each.on_yield)
            culprit = run.abandoned = next(heavy) if run.focus else _model_within(run, next(heavy))
            assert culprit.function
            run.too_costly.add(culprit.function.definition)
            inner = run.stack[run.stack.index(culprit) :]
            run.cut_off.update(each.function.definition for each in inner if each.function)
            if not run.focus and run.library.has_used_weights_since(culprit.time):
                run.with_weights.add(culprit.function.definition)
            run.has_gaps |= not (is_chore or run.focus)
            for each in run.stack[: run.stack.index(culprit)]:
                each.began += work - culprit.began
            return


def _model_within(run: Run, frame: Frame) -> Frame:
    """The model that a function is running, if any. Only a model's result can be taken to depend on its weights."""
    inner = (each for each in run.stack[run.stack.index(frame) :] if not each.on_yield)
    model = next((each for each in inner if each.receiver and run.library.is_model(each.receiver)), frame)
    return model if run.library.has_used_weights_since(model.time) else frame


def _is_aside(focus: Focus, frame: Frame) -> bool:
    """A nested function, such as a decorator's wrapper, counts as a part of its caller."""
    function = frame.function
    return bool(function and function.definition.key and not frame.on_yield and not focus.wants(function))


def _is_chore(run: Run, frame: Frame) -> bool:
    """Whether it has no tensor and does not look like using one, as with settings, paths and logs."""
    place = place_of(run, frame.function) if frame.function else None
    if place is None or run.library.has_computed_since(frame.time) or run.graph.scope(place).shows_tensors:
        return False
    return not run.library.holds_data(list(frame.variables.values()))


def _is_needed(run: Run, frame: Frame) -> bool:
    """Whether it is the training, the model under study, or a generator, whose frame also runs its consumer."""
    builds = any(_builds_model(run, each) for each in run.stack[: run.stack.index(frame)])
    inner = (each.function for each in run.stack[run.stack.index(frame) :] if each.function and not builds)
    return (
        frame.on_yield is not None
        or _is_under_study(run, frame)
        or run.library.has_trained_since(frame.time)
        or any(is_proven(run, function, effects.may_differentiate) for function in inner)
    )


def _is_under_study(run: Run, frame: Frame) -> bool:
    """Whether it is the outermost method, or that behind its decorators."""
    outer = run.stack[: run.stack.index(frame)]
    is_wrapped = all(each.function and not each.function.definition.key for each in outer)
    return type(frame.receiver) is Instance and is_wrapped


def _builds_model(run: Run, frame: Frame) -> bool:
    is_constructor = frame.function is not None and frame.function.definition.name == "__init__"
    return is_constructor and frame.receiver is not None and run.library.is_model(frame.receiver)


def not_followed(run: Run, function: Function, arguments: Arguments, keywords: Keywords, reason: str) -> Value:
    """Forgets what the call could change, and returns an unknown. No write to what it was given is then safe."""
    if run.focus and function.definition in run.too_costly:
        run.focus.give_up(function, run.site.node, arguments[0] if arguments else None)
    place = None if run.stays_local else place_of(run, function)
    given = (option for value in (*arguments, *keywords.values()) for _, option in options(run, value))
    holders = [each for each in given if type(each) is Instance]
    if function.definition.name == "__init__" and holders and not (run.stack and run.stack[0].receiver is holders[0]):
        run.half_built.add(holders[0])  # but not the object under study, since no other run knows that better
    scopes = LIMITS.glanced_scopes if run.focus else LIMITS.scopes
    names = effects.stored_attributes(run.graph, place, scopes) if place and holders else set()
    for holder in holders if names else ():
        run.library.forget(holder, names)
    run.unresolved[run.site.node] = function
    return run.library.unknown_call(function, arguments, keywords, reason)


def repeat_key(run: Run, function: Function, arguments: Arguments, keywords: Keywords) -> Hashable | None:
    """For a call that changes nothing and is given nothing that can change, and so gives the same again."""
    if function.scope.parent is not None or not all(map(is_fixed, (*arguments, *keywords.values()))):
        return None
    return function, *map(containers.key_of, arguments), *((name, containers.key_of(v)) for name, v in keywords.items())


def is_fixed(value: Value) -> bool:
    if type(value) is Unknown:
        return value.provenance is None and value.as_tensor is None
    if type(value) is Choice:
        return all(is_fixed(option) for _, option in value.options)
    if type(value) is Sequence:
        return value.kind == "tuple" and all(map(is_fixed, value.items))
    return isinstance(value, (Const, Class, Function, Native, External))


def is_repeatable(run: Run, function: Function, result: Value) -> bool:
    """An unknown of no known kind may be a tensor, of which each call makes a new one."""
    found = [option for _, option in result.options] if type(result) is Choice else [result]
    is_fresh = any(type(each) is Unknown and not each.kind for each in found)
    return is_fixed(result) and not is_fresh and is_proven(run, function, effects.is_inert)
