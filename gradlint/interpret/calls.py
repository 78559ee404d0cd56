"""Calling things. The project's functions are inlined with the caller's values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from gradlint.interpret import attributes, classes, containers, expressions, statements
from gradlint.interpret.choices import each, merge, or_else
from gradlint.interpret.run import Frame, Run, Site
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
    Mapping,
    Native,
    Sequence,
    Unknown,
    Value,
)
from gradlint.logic import NEVER
from gradlint.source import ir
from gradlint.source.outline import root_name

MORE_KEYWORDS = "**"
"""The keyword under which an unknown `**mapping` is passed."""
MAX_RECURSION = 3
MAX_CHORE_SIZE = 8
"""A longer function from another file that is given no tensor, names no library and whose result is unused."""
MAX_DECORATOR_SIZE = 14
"""Longer decorators do bookkeeping (docstrings, deprecations, registries), and are taken to return their function."""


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
    if type(callee) is Descriptor:
        return call(run, callee.function, arguments, keywords)
    if type(callee) is Unknown and type(callee.hint) is Function:  # `registry.get(key, default)`
        return call(run, callee.hint, arguments, keywords)
    if kind is Const:
        return run.unknown("it is the result of calling something that is not callable")
    reason = f"`{callee.name}` is not modelled" if type(callee) is External else "the called object is not known"
    return run.library.unknown_call(callee, arguments, keywords, reason)


def call_method(run: Run, receiver: Value, name: str, arguments: Arguments, keywords: Keywords) -> Value:
    if type(receiver) is Choice:
        own = run.library.call_on_choice(receiver, name, arguments, keywords)
        return own or each(run, receiver, lambda option: call_method(run, option, name, arguments, keywords))
    site = run.site
    method = attributes.get(run, receiver, name)
    run.site = site
    return call(run, method, arguments, keywords)


def define(run: Run, definition: ir.Function) -> Function:
    function = Function(definition, run.frame)
    if run.frame.function is not None:  # the variables that its defaults name may change before it is called
        signature = definition.parts()[0]
        for parameter in signature.positional + signature.keyword_only:
            if parameter.default is not None:
                default(run, function, parameter)
    return function


def decorated(run: Run, function: Value, decorators: tuple[ir.Expression, ...]) -> Value:
    """Apply the decorators that can be followed. Any other is taken to leave the function's behaviour alone."""
    for expression in reversed(decorators):
        head = expression.function if type(expression) is ir.Call else expression
        decorator = named_decorator = expressions.evaluate(run, head)
        if not _is_followed(run, decorator):
            if type(decorator) is Function:
                function = run.library.decorated(function, decorator.definition)
            continue
        if head is not expression:
            decorator = expressions.evaluate(run, expression)
        run.site = Site(run.frame, expression)
        result = call(run, decorator, [function], {})
        if not isinstance(result, (Unknown, Choice, Const)):
            function = result
        elif type(named_decorator) is Function:
            function = run.library.decorated(function, named_decorator.definition)
    return function


def _is_followed(run: Run, decorator: Value) -> bool:
    if type(decorator) is Bound:
        return _is_followed(run, decorator.function)
    if type(decorator) is Function:
        code = decorator.definition.code
        if code and code.lines > 2 * MAX_DECORATOR_SIZE:
            return False
        functions = [decorator.definition]
        for function in functions:
            functions += [inner for inner in function.body.definitions if isinstance(inner, ir.Function)]
        parameters = {name for function in functions for name in function.parts()[0].names}
        heads = {root_name(call) for function in functions for call in function.body.calls}
        wraps = bool(heads & parameters) or run.library.is_named_in(decorator.definition)
        return wraps and sum(function.body.size for function in functions) <= MAX_DECORATOR_SIZE
    return not isinstance(decorator, (Unknown, External, Choice))


def default(run: Run, function: Function, parameter: ir.Parameter) -> Value:
    if parameter.default is None:
        return run.unknown(f"no argument is seen for `{parameter.name}`")
    if parameter.name not in function.defaults:
        function.defaults[parameter.name] = evaluate_in(run, function.scope, parameter.default)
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


def _refusal(run: Run, function: Function, first: Value | None) -> str | None:
    """Why a call is not followed, if it is not."""
    if run.stack and run.is_spent():
        run.truncated = True
        return "the analysis ran out of budget"
    active = [frame.receiver for frame in run.stack if frame.function is function]
    if not active:
        return None
    if type(first) is Instance:
        return "the call is recursive" if first in active else None
    return "the call is recursive" if len(active) >= MAX_RECURSION or isinstance(first, (Unknown, Choice)) else None


def _deadline(run: Run, function: Function, first: Value | None) -> int | None:
    if function.scope.unit is run.project.main or (type(first) is Instance and run.library.is_model(first.cls)):
        return None
    running = run.stack[-1].deadline if run.stack else None
    return run.work() + run.budget.detour if running is None else running


def _is_bookkeeping(run: Run, function: Function, arguments: Arguments, keywords: Keywords) -> bool:
    """Libraries check versions, parse settings and log at length, in ways that have no bearing on a tensor."""
    main, definition = run.project.main, function.definition
    if function.scope.unit is main or (run.frame.unit is main and run.frame.function is not None):
        run.busy_at = run.steps
    if function.scope.unit is main or (definition.name == "__init__" and run.busy_at == run.steps):
        return False
    size = definition.code.lines if definition.code else definition.body.size
    is_chore = run.site.node is run.discarded and size > MAX_CHORE_SIZE and definition.name != "__init__"
    if run.steps - run.busy_at + size <= run.budget.idle and (
        run.budget.thorough or not is_chore or run.library.is_named_in(definition)
    ):
        return False
    given = [*arguments, *keywords.values()]
    return not (
        any(type(each) is Function and each.scope.unit is main for each in given) or run.library.holds_data(given)
    )


def _passed_over(run: Run, function: Function, arguments: Arguments, keywords: Keywords) -> Value:
    given = [*arguments, *keywords.values()]
    for value in given:
        if isinstance(value, (Sequence, Mapping)) and getattr(value, "kind", "") != "tuple":
            value.open = True
    key = (function, *map(containers.key_of, given))
    return run.memo.setdefault(key, run.unknown(f"`{function.definition.name}` was passed over: it is given no tensor"))


def _inline(run: Run, function: Function, arguments: Arguments, keywords: Keywords) -> Value:
    first = arguments[0] if arguments else None
    if reason := _refusal(run, function, first):
        return run.library.unknown_call(function, arguments, keywords, reason)
    deadline = _deadline(run, function, first)
    if deadline is not None and run.work() > deadline:
        run.truncated |= run.budget.thorough
        return run.library.unknown_call(function, arguments, keywords, "it lies too deep in another file's functions")
    if _is_bookkeeping(run, function, arguments, keywords):
        return _passed_over(run, function, arguments, keywords)
    body, scope, site, entry = function.definition.body, function.scope, run.site, run.guard
    variables = _bind(run, function, arguments, keywords)
    frame = Frame(scope.unit, scope, entry, variables, function, site, run.tick(), first, body.outer_names)
    frame.deadline = deadline
    if body.yields:
        return Generator(frame)
    excluded, raised = run.logic.excluded, run.raised
    _run_body(run, frame, body)
    if run.guard:
        frame.returns.append((run.guard, NONE))
    run.guard, run.raised = entry, raised
    if not frame.returns:
        # An abstract method, or arguments that are only our assumption: go on rather than lose the caller.
        run.logic.reset_excluded(excluded)
        return run.library.blur([*arguments, *keywords.values()], f"`{function.definition.name}` always raises here")
    return merge(run, frame.returns)


def _run_body(run: Run, frame: Frame, body: ir.Body) -> None:
    caller, site = run.frame, run.site
    if frame.function:
        run.entered.add(frame.function.definition)
    run.stack.append(frame)
    run.frame, run.raised = frame, NEVER
    statements.execute(run, body.statements)
    run.stack.pop()
    run.frame, run.site = caller, site


def resume(run: Run, generator: Generator, consume: Callable[[Value], None]) -> None:
    """Run a generator to its end, handing each item to the consumer in the consumer's own frame."""
    frame, consumer, raised = generator.frame, run.frame, run.raised
    if frame.function is None or frame.on_yield is not None or _refusal(run, frame.function, frame.receiver):
        return

    def on_yield(item: Value) -> None:
        run.frame = consumer
        consume(item)
        run.frame = frame

    frame.on_yield, frame.live = on_yield, run.guard
    _run_body(run, frame, frame.function.definition.body)
    for guard in (run.raised, *(guard for guard, _ in frame.returns)):
        run.guard = run.logic.either(run.guard, guard)
    run.raised = raised


def named(arguments: Arguments, keywords: Keywords, *names: str) -> list[Value | None]:
    """A model's arguments by name, whether they were given by position or by keyword."""
    return [arguments[at] if at < len(arguments) else keywords.get(name) for at, name in enumerate(names)]
