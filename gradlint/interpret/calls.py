"""Calling things. The project's functions are inlined with the caller's values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gradlint.interpret import attributes, classes, containers, expressions, imports, shortcuts, statements
from gradlint.interpret.choices import each, merge, or_else
from gradlint.interpret.run import Frame, Run
from gradlint.interpret.values import (
    MISSING,
    NONE,
    Arguments,
    Bound,
    Choice,
    Class,
    Const,
    Descriptor,
    External,
    Foreign,
    Function,
    Generator,
    Instance,
    Keywords,
    Native,
    Sequence,
    Unknown,
    Value,
)
from gradlint.model.guards import NEVER
from gradlint.source import ir

MORE_KEYWORDS = "**"
"""The keyword under which an unknown `**mapping` is passed."""


@dataclass(slots=True, eq=False)
class Spread(Value):
    """A starred argument whose number of items is not known."""

    items: Sequence


def call(run: Run, callee: Value, arguments: Arguments, keywords: Keywords) -> Value:
    kind = type(callee)
    if type(callee) is Native:
        return callee.model(run, arguments, keywords)
    if type(callee) is Bound:
        return call(run, callee.function, [callee.receiver, *arguments], keywords)
    if type(callee) is Function:
        return _inline(run, callee, arguments, keywords)
    if type(callee) is Class:
        return classes.instantiate(run, callee, arguments, keywords)
    if type(callee) is Instance and (method := attributes.special(run, callee, "__call__")):
        return call(run, method, arguments, keywords)
    if kind is Choice:
        return each(run, callee, lambda option: call(run, option, arguments, keywords))
    if isinstance(callee, Foreign) and (own := callee.call(run, arguments, keywords)):
        return own
    if type(callee) is Generator and callee.as_decorator:
        return call(run, callee.as_decorator, arguments, keywords)
    if type(callee) is Descriptor:
        return call(run, callee.function, arguments, keywords)
    if type(callee) is Unknown and type(callee.hint) is Function:  # `registry.get(key, default)`
        return call(run, callee.hint, arguments, keywords)
    if kind is Const:
        return run.unknown("it is the result of calling something that is not callable")
    run.unresolved[run.site.node] = callee
    reason = imports.why_unknown(run, callee) if type(callee) is External else "the called object is not known"
    return run.library.unknown_call(callee, arguments, keywords, reason)


def call_method(run: Run, receiver: Value, name: str, arguments: Arguments, keywords: Keywords) -> Value:
    if type(receiver) is Choice:
        own = run.library.call_on_choice(receiver, name, arguments, keywords)
        return own or each(run, receiver, lambda option: call_method(run, option, name, arguments, keywords))
    site = run.site
    method = run.python.query(receiver, name, arguments) or attributes.get(run, receiver, name)
    run.site = site
    return call(run, method, arguments, keywords)


def define(run: Run, definition: ir.Function) -> Function:
    function = Function(definition, run.frame, run.tick())
    if run.frame.function is not None:  # the variables that its defaults name may change before it is called
        run.nested.append((run.guard, function))
        signature = definition.parts()[0]
        for parameter in signature.positional + signature.keyword_only:
            if parameter.default is not None:
                default(run, function, parameter)
    return function


def default(run: Run, function: Function, parameter: ir.Parameter) -> Value:
    if parameter.default is None:
        return run.unknown(f"no argument is seen for `{parameter.name}`")
    if parameter.name not in function.defaults:
        scope = function.scope
        if scope.replaced:
            scope = Frame(scope.unit, scope, scope.live, as_of=function.time)
        function.defaults[parameter.name] = evaluate_in(run, scope, parameter.default)
    return function.defaults[parameter.name]


def evaluate_in(run: Run, scope: Frame, expression: ir.Expression) -> Value:
    """Evaluate something that Python evaluated when the scope ran, and so on all of its paths."""
    before = run.frame, run.site, run.guard
    run.frame, run.guard = scope, run.logic.either(scope.live, run.guard)
    value = expressions.evaluate(run, expression)
    run.frame, run.site, run.guard = before
    return value


def _bind(run: Run, function: Function, arguments: Arguments, keywords: Keywords) -> dict[str, Value]:
    signature = function.definition.parts()[0]
    positional = signature.positional
    if any(type(argument) is Spread for argument in arguments):
        required = sum(p.default is None and p.name not in keywords for p in positional)
        arguments = _expanded(run, arguments, required, len(positional), signature.rest is not None)
    variables = {parameter.name: value for parameter, value in zip(positional, arguments, strict=False)}
    for parameter in positional[len(arguments) :] + signature.keyword_only:
        given = keywords.get(parameter.name, MISSING)
        if given is MISSING:
            if MORE_KEYWORDS in keywords:
                run.open_ended[function] = None
            given = default(run, function, parameter)
        elif type(given) is Choice:
            given = or_else(run, given, lambda: default(run, function, parameter))  # noqa: B023
        variables[parameter.name] = given
    if signature.rest:
        variables[signature.rest] = gathered(run, arguments[len(positional) :])
    if signature.options:
        extra = {name: value for name, value in keywords.items() if name not in signature.names}
        more = extra.pop(MORE_KEYWORDS, None)
        table = variables[signature.options] = containers.mapping(run, dict(extra.items()), more is not None)
        table.rest = more if type(more) is Unknown else None
    return variables


def _expanded(run: Run, arguments: Arguments, required: int, named: int, takes_rest: bool) -> Arguments:
    """Fill the named parameters from spreads; what is left of a spread goes on to `*args`."""
    result: Arguments = []
    for position, argument in enumerate(arguments):
        if type(argument) is not Spread or len(result) >= named:
            result.append(argument)
            continue
        room = named - len(result) - (len(arguments) - position - 1)
        count = min(room, max(len(argument.items.items), required - (named - room)))
        result += [containers.get_item(run, argument.items, Const(at)) for at in range(count)]
        if takes_rest and len(result) == named:
            left = containers.entries(run, argument.items)[count:]
            result.append(Spread(containers.from_entries(run, "tuple", left, argument.items.open)))
    return result


def gathered(run: Run, arguments: Arguments) -> Sequence:
    """The tuple that `*args` would hold."""
    result = containers.sequence(run, "tuple", [])
    for argument in arguments:
        if type(argument) is Spread:
            containers.extend(run, result, argument.items)
        else:
            containers.append(run, result, argument)
    return result


def _inline(run: Run, function: Function, arguments: Arguments, keywords: Keywords) -> Value:
    first = arguments[0] if arguments else None
    if reason := shortcuts.refusal(run, function, first):
        return shortcuts.not_followed(run, function, arguments, keywords, reason)
    if shortcuts.is_irrelevant(run, function, given := [*arguments, *keywords.values()]):
        return run.library.unknown_from(given, "its result is not used")
    key = shortcuts.repeat_key(run, function, arguments, keywords)
    paths, known = run.repeatable.get(key, (NEVER, NONE))
    if paths and run.logic.implies(run.guard, paths) and shortcuts.is_repeatable(run, function, known):
        return known
    paths, follow = run.guard, partial(_follow, run, function, arguments, keywords)
    result = run.library.replayed(function, arguments, keywords, follow) if run.may_replay else follow()
    if key is not None:
        run.repeatable[key] = paths, result
    return result


def _follow(run: Run, function: Function, arguments: Arguments, keywords: Keywords) -> Value:
    body, scope, site, entry = function.definition.body, function.scope, run.site, run.guard
    first = arguments[0] if arguments else None
    variables = _bind(run, function, arguments, keywords)
    frame = Frame(scope.unit, scope, entry, variables, function, site, run.tick(), first, body.outer_names)
    if body.yields:
        return Generator(frame)
    excluded, raised = run.logic.excluded, run.raised
    _run_body(run, frame, body)
    if run.guard:
        frame.returns.append((run.guard, NONE))
    run.guard, run.raised = entry, raised
    if run.abandoned is frame:
        run.abandoned = None
        run.logic.reset_excluded(excluded)
        return shortcuts.not_followed(run, function, arguments, keywords, shortcuts.refusal(run, function, first) or "")
    if not frame.returns:
        # An abstract method, or arguments that are only our assumption: go on rather than lose the caller.
        run.logic.reset_excluded(excluded)
        return run.library.unknown_from(
            [*arguments, *keywords.values()], f"`{function.definition.name}` always raises here"
        )
    return merge(run, [(run.logic.given(guard, entry), value) for guard, value in frame.returns])


def _run_body(run: Run, frame: Frame, body: ir.Body) -> None:
    caller, site = run.frame, run.site
    run.stack.append(frame)
    if run.focus:
        run.focus.enter(run.stack)
    if frame.function and not run.entered.get(definition := frame.function.definition, (None, False))[1]:
        run.entered[definition] = frame.unit, run.library.is_training()
    run.frame, run.raised, frame.began = frame, NEVER, run.work()
    statements.execute(run, body.statements)
    run.stack.pop()
    run.frame, run.site = caller, site
    for action in frame.at_exit:
        action()


def resume(run: Run, generator: Generator, consume: Callable[[Value], None]) -> bool:
    """Run a generator to its end, handing each item to the consumer in its frame. False if it is spent or refused."""
    frame, consumer, raised = generator.frame, run.frame, run.raised
    if frame.function is None or frame.on_yield is not None or shortcuts.refusal(run, frame.function, frame.receiver):
        return False

    def on_yield(item: Value) -> None:
        run.frame = consumer
        consume(item)
        run.frame = frame

    frame.on_yield, frame.live = on_yield, run.guard
    _run_body(run, frame, frame.function.definition.body)
    for guard in (run.raised, *(guard for guard, _ in frame.returns)):
        run.guard = run.logic.either(run.guard, guard)
    run.raised = raised
    return True


def named(arguments: Arguments, keywords: Keywords, *names: str) -> list[Value | None]:
    """A model's arguments by name, whether they were given by position or by keyword."""
    return [arguments[at] if at < len(arguments) else keywords.get(name) for at, name in enumerate(names)]
