"""Executing statements: control flow narrows and widens the run's guard."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from gradlint.interpret import (
    assignment,
    attributes,
    calls,
    classes,
    decorators,
    expressions,
    handlers,
    imports,
    iteration,
    loops,
    scopes,
    shortcuts,
)
from gradlint.interpret.choices import each, on_paths, split_missing
from gradlint.interpret.run import Evaluation, Run
from gradlint.interpret.values import NONE, Const, Foreign, Generator, Instance, Value
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.model.limits import LIMITS
from gradlint.source import ir
from gradlint.source.bindings import last_name

Block = tuple[ir.Statement, ...]


def execute(run: Run, block: Block) -> None:
    if run.spend(len(block)):
        shortcuts.weigh_calls(run)
    for statement in block:
        if run.abandoned:
            run.guard = NEVER
        if not run.guard:
            return
        _EXECUTORS[type(statement)](run, statement)


def fail(run: Run) -> None:
    """End the current paths with an exception."""
    if run.guard != ALWAYS:
        run.library.end_paths()
        run.logic.exclude(run.guard)
    run.raised = run.logic.either(run.raised, run.guard)
    run.guard = NEVER


def _assign(run: Run, node: ir.Assign) -> None:
    value = expressions.evaluate(run, node.value)
    if run.loop and type(value) is Const:
        loops.note_setting(run, node, value)
    for target in node.targets:
        assignment.assign(run, target, value, node)


def _declare(run: Run, node: ir.Declare) -> None:
    if node.value is not None:
        scopes.write(run, node.name, expressions.evaluate(run, node.value))


def _evaluate(run: Run, node: ir.Evaluate) -> None:
    run.discarded = node.value
    result = expressions.evaluate(run, node.value)
    if not isinstance(result, Foreign):
        return
    # After `x.f().g()` has returned x itself, x stands for that result.
    receiver = node.value
    while type(receiver) is ir.Call and type(receiver.function) is ir.Attribute:
        receiver = receiver.function.value
    if type(receiver) is ir.Name:
        before = run.frame.variables.get(receiver.name)
        if isinstance(before, Foreign) and before.identity() is result.identity():
            assignment.rebind(run, receiver, before, result)


def _return(run: Run, node: ir.Return) -> None:
    value = expressions.evaluate(run, node.value) if node.value else NONE
    frame = run.frame
    if run.guard and frame.function is not None:
        frame.returns.append((run.guard, value))
        frame.live = run.logic.without(frame.live, run.guard)
        run.guard = NEVER


def branch(run: Run, condition: Guard, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
    logic, entry = run.logic, run.guard
    first, second = run.under(condition), run.under(logic.negate(condition))
    if not (first and second):
        (then if first else otherwise)()
        return
    raised_before, run.raised = run.raised, NEVER
    run.guard = first
    then()
    after_first, run.guard = run.guard, second
    otherwise()
    if after_first == first and run.guard == second:
        run.guard, run.raised = entry, raised_before
    elif after_first or run.guard:
        # Paths that raised are excluded for good, so taking them back in keeps the guard small at no cost.
        run.guard, run.raised = logic.either(logic.either(after_first, run.guard), run.raised), raised_before
    else:
        run.raised = logic.either(run.raised, raised_before)


def _if(run: Run, node: ir.If) -> None:
    condition = expressions.test(run, node.test)
    is_closed = node.closes_types or (node.chain_binds and _was_exhaustive(run, node))
    if is_closed and condition > ALWAYS and (rest := run.under(run.logic.negate(condition))):
        run.logic.exclude(rest)
    if condition <= ALWAYS:
        execute(run, node.then if condition else node.otherwise)
    else:
        branch(run, condition, lambda: execute(run, node.then), lambda: execute(run, node.otherwise))


def _was_exhaustive(run: Run, node: ir.If) -> bool:
    """A chain that gave a variable or an attribute its first value lists all cases, so none keeps the old one."""
    frame, first = run.frame, list[object]()
    for target in (target for it in node.then if type(it) is ir.Assign for target in it.targets):
        if (name := ir.dotted(target)) not in node.chain_binds:
            continue
        owner: object = frame
        is_set = frame.partly_bound.get(name, name in frame.variables)
        if type(target) is ir.Attribute:
            owner = assignment.held_by(run, target.value)
            is_set = split_missing(run, assignment.held_by(run, target) or NONE)[0]
        if (node, owner) in run.conditions:
            return True
        first += [] if run.under(is_set) else [owner]
    run.conditions |= {(node, owner): ALWAYS for owner in first}
    return False


def _assert(run: Run, node: ir.Assert) -> None:
    holds = expressions.test(run, node.test)
    if type(node.test) is ir.Constant and not holds:
        fail(run)
    elif run.under(holds) and (fails := run.under(run.logic.negate(holds))):
        run.logic.exclude(fails)


def _looping(run: Run, passes: Callable[[Callable[[], None]], None], node: ir.For | ir.While) -> None:
    frame, logic = run.frame, run.logic
    outer = frame.broke, frame.continued
    frame.broke = frame.continued = NEVER

    def one_pass() -> None:
        execute(run, node.body)
        run.guard, frame.continued = logic.either(run.guard, frame.continued), NEVER

    passes(one_pass)
    broke = frame.broke
    frame.broke, frame.continued = outer
    execute(run, node.otherwise)
    run.guard = logic.either(run.guard, broke)


def _for(run: Run, node: ir.For) -> None:
    iterable = expressions.evaluate(run, node.iterable)
    if iterable is NONE and type(node.iterable) is ir.Attribute and _is_set_elsewhere(run, node.iterable.name):
        iterable = run.unknown(f"`{node.iterable.name}` was not seen being set")  # a loop over None would raise

    def passes(one_pass: Callable[[], None]) -> None:
        def visit(item: Value) -> None:
            assignment.assign(run, node.target, item, node.target)
            one_pass()

        run.site = Evaluation(run.frame, node.iterable, iterable)
        on_paths(run, iteration.has_items(run, iterable), lambda: iteration.loop(run, iterable, visit, is_lazy=True))

    _looping(run, passes, node)


def _is_set_elsewhere(run: Run, attribute: str) -> bool:
    found = run.graph.summary(run.frame.unit.path).scopes
    return any(attribute in each.stored and attribute not in each.cleared for each in found if each.name != "__init__")


def _while(run: Run, node: ir.While) -> None:
    def passes(one_pass: Callable[[], None]) -> None:
        logic, left, repeats, work, start = run.logic, NEVER, run.repeats, run.work(), run.tick()
        with loops.nested(run):
            loop, inexact, is_hurried = None, 0, loops.is_rerun(run, node)
            for done in range(LIMITS.passes):
                is_over = inexact >= loops.PASSES and not (
                    loop and loops.has_room(run, done, repeats) and loop.wants_pass()
                )
                if not run.guard or is_over or (inexact and is_hurried):
                    break
                holds = expressions.test(run, node.test)
                is_long = done >= loops.PASSES and run.work() - work > LIMITS.costly_pass * done
                if (
                    loop is None
                    and holds
                    and (holds > ALWAYS or type(node.test) is ir.Constant or is_long or done == LIMITS.passes // 2)
                ):
                    loop = loops.cut_short(run, start, math.inf, can_grow=True)
                inexact += loop is not None
                inside = run.under(holds)
                left = logic.either(left, logic.without(run.guard, inside))
                run.guard, run.repeats = inside, repeats * max(done + 1, loops.PASSES)
                loops.begin_pass(run, loop, work)
                one_pass()
        # A loop that is cut short still ends only once its flag is set.
        flag = node.test.operand if type(node.test) is ir.Unary else node.test
        while type(flag) is ir.Subscript and type(flag.index) is ir.Constant:
            flag = flag.value
        if run.guard and ir.dotted(flag) and run.under(logic.negate(holds := expressions.test(run, node.test))):
            run.guard = logic.without(run.guard, holds)
        run.guard = logic.either(run.guard, left)

    _looping(run, passes, node)


def _break(run: Run, _: ir.Break) -> None:
    run.frame.broke, run.guard = run.logic.either(run.frame.broke, run.guard), NEVER


def _continue(run: Run, _: ir.Continue) -> None:
    run.frame.continued, run.guard = run.logic.either(run.frame.continued, run.guard), NEVER


def _finally(run: Run, entry: Guard, cleanup: Callable[[], object]) -> None:
    """Run on every path that entered, however it left."""
    after, raised, run.guard = run.guard, run.raised, entry
    live, run.frame.live = run.frame.live, run.logic.either(run.frame.live, entry)
    cleanup()
    run.guard, run.raised, run.frame.live = after, raised, live


def _with(run: Run, node: ir.With) -> None:
    def body(entered: Value) -> None:
        if node.target:
            assignment.assign(run, node.target, entered, node)
        execute(run, node.body)

    if caught := handlers.suppressed(run, node.context):
        _try(run, ir.Try(node.source, node.body, ((),), (), (caught,)))
        return
    context = expressions.evaluate(run, node.context)
    if handlers.expects_error(node.context):
        handlers.doomed(run, lambda: body(run.unknown("it is the error that a test expects")))
    else:
        each(run, context, lambda option: within(run, option, body))


def within(run: Run, context: Value, body: Callable[[Value], None]) -> Value:
    entry = run.guard
    if isinstance(context, Foreign):
        context.within(run, body)
    elif type(context) is Generator and context.manages_context:
        _generator_context(run, context, body)
    elif type(context) is Instance and (enter := attributes.special(run, context, "__enter__")):
        body(calls.call(run, enter, [], {}))
        _finally(run, entry, lambda: calls.call_method(run, context, "__exit__", [NONE, NONE, NONE], {}))
    else:
        body(run.library.unknown_from([context], "it comes from a context manager that is not modelled"))
    return NONE


def _generator_context(run: Run, generator: Generator, body: Callable[[Value], None]) -> None:
    entry, left, ran = run.guard, NEVER, False

    def on_yield(value: Value) -> None:
        nonlocal left, ran
        start, ran = run.guard, True
        body(value)
        left, run.guard = run.logic.either(left, run.logic.without(start, run.guard)), start

    calls.resume(run, generator, on_yield)
    run.guard = run.logic.without(entry, left)
    if not ran:
        body(run.unknown("its context manager did not yield"))


def _try(run: Run, node: ir.Try) -> None:
    entry, raised = run.guard, run.raised
    run.raised = NEVER
    if node.handlers:
        handlers.attempt(run, node)
    else:
        execute(run, node.body)
    run.raised = run.logic.either(run.raised, raised)
    if node.cleanup:
        _finally(run, entry, lambda: execute(run, node.cleanup))


def _function(run: Run, node: ir.Function) -> None:
    if not any(last_name(decorator) == "overload" for decorator in node.decorators):
        scopes.write(run, node.name, decorators.decorated(run, calls.define(run, node), node.decorators))


def _class(run: Run, node: ir.Class) -> None:
    cls = classes.define(run, node)
    scopes.write(run, node.name, cls)  # a decorator may use the name
    if (decorated := decorators.decorated_class(run, cls, node.decorators)) is not cls:
        scopes.write(run, node.name, decorated)


def _import(run: Run, node: ir.Import) -> None:
    if run.loaded:
        imports.load(run, run.frame.unit.path, node.names, run.guard)
    if node.member != "*" and (node not in run.lazy_imports or any(name == node.member for _, name in run.unpatched)):
        run.site = Evaluation(run.frame, node)
        scopes.write(run, node.bound, imports.imported(run, node))


_EXECUTORS: dict[type, Callable[[Run, Any], None]] = {
    ir.Assert: _assert,
    ir.Assign: _assign,
    ir.Augmented: lambda run, node: assignment.augment(run, node),
    ir.Break: _break,
    ir.Class: _class,
    ir.Continue: _continue,
    ir.Declare: _declare,
    ir.Delete: lambda run, node: assignment.delete(run, node.target),
    ir.Evaluate: _evaluate,
    ir.For: _for,
    ir.Function: _function,
    ir.If: _if,
    ir.Import: _import,
    ir.Raise: lambda run, _: fail(run),
    ir.Return: _return,
    ir.Try: _try,
    ir.While: _while,
    ir.With: _with,
}
