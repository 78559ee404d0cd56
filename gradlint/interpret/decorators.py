"""Applying decorators."""

from __future__ import annotations

from gradlint.index import effects
from gradlint.interpret import calls, classes, expressions, shortcuts
from gradlint.interpret.choices import options
from gradlint.interpret.run import Evaluation, Run
from gradlint.interpret.values import Bound, Choice, Class, Const, External, Function, Unknown, Value
from gradlint.source import ir

KERNEL_COMPILERS = frozenset(
    {"numba.cuda.jit", "taichi.func", "taichi.kernel", "triton.jit", "warp.func", "warp.kernel"}
)
"""They compile the source of a function for a device, so torch sees none of its writes."""


def decorated(run: Run, function: Value, decorators: tuple[ir.Expression, ...]) -> Value:
    """Applies the decorators that may wrap the function. One without source is taken to leave it as it is."""
    for expression in reversed(decorators):
        head = expression.function if type(expression) is ir.Call else expression
        decorator = expressions.evaluate(run, head)
        if type(decorator) is External and decorator.name in KERNEL_COMPILERS:
            return run.unknown("it is a compiled kernel")
        if not _may_wrap(run, decorator):
            continue
        if head is not expression:
            decorator = expressions.evaluate(run, expression)
        run.site = Evaluation(run.frame, expression)
        result = calls.call(run, decorator, [function], {})
        if not any(isinstance(option, (Unknown, Const)) for _, option in options(run, result)):
            function = result
    return function


def decorated_class(run: Run, cls: Class, decorators: tuple[ir.Expression, ...]) -> Class:
    """Runs the hook and the decorators that change what a class does. The others register or document it."""
    hooks = (classes.own_attribute(run, base, "__init_subclass__") for base in cls.ancestors)
    hook = next(filter(None, hooks), None)
    if type(hook) is Function and _replaces_method(run, hook, cls):
        signature = hook.definition.parts()[0]
        if len(signature.positional + signature.keyword_only) == 1:  # the class's keywords are not known
            calls.call(run, hook, [cls], {})
    for expression in reversed(decorators):
        head = expressions.evaluate(run, expression.function if type(expression) is ir.Call else expression)
        if type(head) is Function and (_makes_class(head.definition) or _replaces_method(run, head, cls)):
            decorator = expressions.evaluate(run, expression)
            run.site = Evaluation(run.frame, expression)
            result = calls.call(run, decorator, [cls], {})
            cls = result if type(result) is Class else cls
    return cls


def _makes_class(function: ir.Function) -> bool:
    return any(isinstance(each, ir.Class) or _makes_class(each) for each in function.body.definitions)


def _replaces_method(run: Run, decorator: Value, cls: Class) -> bool:
    """A constructor's wrapper does not count. Most record the arguments, in ways that would lose their values."""
    place = shortcuts.place_of(run, decorator) if type(decorator) is Function else None
    if place is None:
        return False
    scope = run.graph.scope(place)
    replaced = (classes.lookup(run, cls, name) for name in scope.stored if name != "__init__")
    return "setattr" in scope.called or any(type(each) is Function for each in replaced)


def _may_wrap(run: Run, decorator: Value) -> bool:
    if type(decorator) is Bound:
        return _may_wrap(run, decorator.function)
    if type(decorator) is Function:
        return not shortcuts.is_proven(run, decorator, effects.returns_its_argument)
    return not isinstance(decorator, (Unknown, External, Choice))
