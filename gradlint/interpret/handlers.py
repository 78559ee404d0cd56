"""Exception handlers, and blocks that a test expects to raise.

What can raise inside a call is not modelled. A handler is entered where the body has a `raise` of its own, and where
it is a fallback: it does some work in the place of a statement that may well fail.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeGuard

from gradlint.interpret import expressions, scopes, statements
from gradlint.interpret.run import Run
from gradlint.interpret.values import Choice, External, Unknown, Value
from gradlint.model.guards import NEVER, Guard
from gradlint.source import ir
from gradlint.source.bindings import is_standard, last_name

Block = tuple[ir.Statement, ...]

EXPECTATIONS = frozenset({"raises", "assertRaises", "assertRaisesRegex", "assertRaisesRegexp", "assert_raises"})
INTERRUPTS = frozenset({"KeyboardInterrupt", "SystemExit"})
IMPORT_FAILURES = frozenset({"BaseException", "Exception", "ImportError", "ModuleNotFoundError"})
DECIDED_BY_VALUES = frozenset({
    "AssertionError", "AttributeError", "BaseException", "Exception", "ImportError", "IndexError", "KeyError",
    "ModuleNotFoundError", "NameError", "TypeError",
})  # fmt: skip
"""Catching only these asks what kind of value there is, so a statement on known values does not fail."""
REPORTS = frozenset({
    "close", "critical", "debug", "empty_cache", "error", "exception", "exit", "flush", "info", "log", "print",
    "print_exc", "set_trace", "sleep", "warn", "warning", "write",
})  # fmt: skip


def expects_error(context: ir.Expression) -> bool:
    return type(context) is ir.Call and last_name(context) in EXPECTATIONS


def suppressed(run: Run, context: ir.Expression) -> frozenset[str]:
    """The errors that `contextlib.suppress` is given."""
    if type(context) is not ir.Call or last_name(context) != "suppress":
        return frozenset()
    function = expressions.evaluate(run, context.function)
    is_suppress = type(function) is External and function.name == "contextlib.suppress"
    return frozenset(map(last_name, context.arguments if is_suppress else ()))


def doomed(run: Run, body: Callable[[], None]) -> None:
    """Run a block whose failure is intended, on paths that are then ruled out with all that went wrong on them."""
    completes = run.logic.atom()
    statements.branch(run, completes, body, lambda: None)
    run.logic.exclude(completes)


def attempt(run: Run, node: ir.Try) -> None:
    """Run the body of a `try` statement, and its handlers."""
    excluded = run.logic.excluded
    ruled_out = _from_handler(run, node, 0, 0)
    if run.logic.excluded is not excluded:
        run.library.keep_excluded()
    run.logic.reset_excluded(excluded)  # a path that raised in the body is not at its end
    for guard in ruled_out:
        run.logic.exclude(guard)


def _is_trial(node: ir.Try) -> bool:
    """Whether it tries one statement, to go on in another way if torch refuses that."""
    handlers = [block for block, caught in zip(node.handlers, node.caught, strict=True) if "RuntimeError" in caught]
    is_single = len(node.body) == 1 and isinstance(node.body[0], (ir.Assign, ir.Augmented, ir.Evaluate, ir.Return))
    return is_single and any(not any(type(each) is ir.Raise for each in _flattened(block)) for block in handlers)


def _from_handler(run: Run, node: ir.Try, index: int, done: int) -> list[Guard]:
    """Run the rest of the body, with the handlers from `index` on. Returns the failures that cannot happen."""
    if index == len(node.handlers):
        start = run.tick()
        statements.execute(run, node.body[done:])
        if _is_trial(node):
            run.library.caught(start)
        if not run.guard and run.raised:
            run.guard, run.raised = run.raised, NEVER
            statements.execute(run, node.handlers[0])
        return []
    at = _failing(node.body, node.handlers[index], node.caught[index])
    if at is None:
        return _from_handler(run, node, index + 1, done)
    statements.execute(run, node.body[done:at])
    if not run.guard:
        return _from_handler(run, node, len(node.handlers), at)
    fails, ruled_out = run.logic.atom(), []
    imports = [each for each in node.body if type(each) is ir.Import]
    if node.body[at] in imports and node.caught[index] <= IMPORT_FAILURES and all(map(is_standard, imports)):
        run.unlikely.append(fails)  # the module may be another platform's, so the fallback's writes are undecided

    def succeed() -> None:
        returned = len(run.frame.returns)
        ruled_out.extend(_from_handler(run, node, index + 1, max(at, done)))
        if node.caught[index] <= DECIDED_BY_VALUES and not any(
            map(_is_in_doubt, _outcomes(run, node.body, at, returned))
        ):
            ruled_out.append(fails)

    statements.branch(run, run.logic.negate(fails), succeed, lambda: statements.execute(run, node.handlers[index]))
    return ruled_out


def _failing(body: Block, handler: Block, caught: frozenset[str]) -> int | None:
    """The position of the statement that the handler stands in for, if it is a fallback."""
    if caught <= INTERRUPTS or (handler and type(handler[-1]) is ir.Raise):
        return None
    replaced = {_spelling(target) for each in _flattened(handler) for target in _targets(each)}
    returns = any(type(each) is ir.Return and each.value for each in _flattened(handler))
    for at, statement in enumerate(body):
        if type(statement) is ir.Import and not caught.isdisjoint(IMPORT_FAILURES):
            return at
        if (returns and type(statement) is ir.Return) or not replaced.isdisjoint(map(_spelling, _targets(statement))):
            return at
    return 0 if body and not caught <= DECIDED_BY_VALUES and any(map(_does_work, _flattened(handler))) else None


def _flattened(block: Block) -> Iterator[ir.Statement]:
    for statement in block:
        yield statement
        if type(statement) is ir.If:
            yield from _flattened(statement.then + statement.otherwise)
        elif isinstance(statement, (ir.For, ir.While, ir.With, ir.Try)):
            yield from _flattened(statement.body)


def _targets(statement: ir.Statement) -> list[ir.Expression]:
    if type(statement) is not ir.Assign:
        return [statement.target] if type(statement) is ir.Augmented and _is_entry(statement.target) else []
    return [item for each in statement.targets for item in (each.items if type(each) is ir.Display else (each,))]


def _is_entry(target: ir.Expression) -> TypeGuard[ir.Subscript]:
    return type(target) is ir.Subscript and isinstance(target.index, (ir.Name, ir.Constant))


def _spelling(target: ir.Expression) -> object:
    if _is_entry(target):
        return _spelling(target.value), "[]"
    if type(target) is ir.Attribute:
        return _spelling(target.value), target.name
    return target.name if type(target) is ir.Name else target


def _does_work(statement: ir.Statement) -> bool:
    """Whether it does more than report the error, count it or give up."""
    if isinstance(statement, (ir.Evaluate, ir.Assign, ir.Augmented, ir.Return)):
        value = statement.value
        return value is not None and type(value) is not ir.Constant and last_name(value) not in REPORTS
    return False


def _outcomes(run: Run, body: Block, at: int, returned: int) -> list[Value]:
    """What the statement that may fail has given."""
    statement = body[at]
    if type(statement) is ir.Import:
        return [scopes.read(run, each.bound) for each in body if type(each) is ir.Import]
    if type(statement) is ir.Return or not run.guard:
        return [value for _, value in run.frame.returns[returned:]]
    named = [
        target for target in _targets(statement) if isinstance(target, (ir.Name, ir.Attribute)) or _is_entry(target)
    ]
    return [expressions.evaluate(run, target) for target in named]


def _is_in_doubt(value: Value) -> bool:
    if type(value) is Choice:
        return any(_is_in_doubt(option) for _, option in value.options)
    return type(value) is External or (type(value) is Unknown and not value.kind)
