"""Applying a function's decorators."""

from __future__ import annotations

from gradlint.index import effects
from gradlint.interpret import calls, expressions, shortcuts
from gradlint.interpret.choices import options
from gradlint.interpret.run import Evaluation, Run
from gradlint.interpret.values import Bound, Choice, Const, External, Function, Unknown, Value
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


def _may_wrap(run: Run, decorator: Value) -> bool:
    if type(decorator) is Bound:
        return _may_wrap(run, decorator.function)
    if type(decorator) is Function:
        return not shortcuts.is_proven(run, decorator, effects.returns_its_argument)
    return not isinstance(decorator, (Unknown, External, Choice))
