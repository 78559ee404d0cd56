"""Evaluating expressions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradlint.interpret import (
    assignment,
    attributes,
    calls,
    conditions,
    containers,
    folding,
    iteration,
    operators,
    scopes,
    sets,
)
from gradlint.interpret.choices import cases, is_plain, on_paths
from gradlint.interpret.run import Evaluation, Frame, Run
from gradlint.interpret.values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Choice,
    Const,
    External,
    Instance,
    Keywords,
    Mapping,
    Sequence,
    Slice,
    Unknown,
    Value,
    constant,
)
from gradlint.model.guards import ALWAYS, Guard
from gradlint.source import ir


def evaluate(run: Run, node: ir.Expression) -> Value:
    return _EVALUATORS[type(node)](run, node)


def test(run: Run, node: ir.Expression) -> Guard:
    """Where an expression is true. Unlike `evaluate`, it builds no choice for `and` and `or`."""
    logic = run.logic
    if type(node) is ir.Unary and node.operator == "not":
        return logic.negate(test(run, node.operand))
    if type(node) is not ir.Logical:
        return logic.simplified(conditions.truth(run, evaluate(run, node)))
    left, entry = test(run, node.left), run.guard
    run.guard = run.under(left if node.operator == "and" else logic.negate(left))
    right = test(run, node.right) if run.guard else int(node.operator == "or")
    reached, run.guard = run.guard, entry
    if not reached:
        return int(node.operator == "or")
    return logic.both(left, right) if node.operator == "and" else logic.either(left, right)


def _name(run: Run, node: ir.Name) -> Value:
    value = run.frame.variables.get(node.name)
    if node.name in run.frame.partly_bound:
        scopes.rule_out_unbound(run, node.name)
    return scopes.read(run, node.name) if value is None or type(value) is Choice or run.frame.binding else value


def _attribute(run: Run, node: ir.Attribute) -> Value:
    owner = evaluate(run, node.value)
    run.site = Evaluation(run.frame, node, owner)
    return attributes.get(run, owner, node.name)


def _subscript(run: Run, node: ir.Subscript) -> Value:
    value, index = evaluate(run, node.value), evaluate(run, node.index)
    run.site = Evaluation(run.frame, node, value, (index,))
    return operators.subscript(run, value, index)


def _slice(run: Run, node: ir.Slice) -> Value:
    return Slice(*(NONE if bound is None else evaluate(run, bound) for bound in node.bounds))


def _call(run: Run, node: ir.Call) -> Value:
    function, receiver = node.function, None
    callee: Value = NONE
    if type(function) is ir.Attribute:
        receiver = evaluate(run, function.value)
    else:
        callee = evaluate(run, function)
    arguments: Arguments = []
    for argument in node.arguments:
        if type(argument) is ir.Starred:
            arguments += _spread(run, argument)
        else:
            arguments.append(_EVALUATORS[type(argument)](run, argument))
    keywords = _keywords(run, node) if node.keywords else {}
    run.site = run.executed[node] = Evaluation(run.frame, node, receiver, arguments, keywords)
    if receiver is None or type(function) is not ir.Attribute:
        return calls.call(run, callee, arguments, keywords)
    return calls.call_method(run, receiver, function.name, arguments, keywords)


def _spread(run: Run, node: ir.Starred) -> Arguments:
    value = evaluate(run, node.value)
    run.site = Evaluation(run.frame, node, value)
    found = iteration.items(run, value, 1 if type(value) is Unknown else None)
    known = containers.exact(run, found)
    return [calls.Spread(found)] if known is None else known


def _keywords(run: Run, node: ir.Call) -> Keywords:
    keywords: Keywords = {}
    for name, argument in node.keywords:
        value = evaluate(run, argument)
        if name is not None:
            keywords[name] = value
            continue
        keywords |= as_keywords(run, as_mapping(run, value))
    return keywords


def as_keywords(run: Run, table: Mapping) -> Keywords:
    keywords = {key: slot for key, slot in table.entries.items() if isinstance(key, str)}
    return keywords | {calls.MORE_KEYWORDS: containers.rest(run, table)} if table.open else keywords


def as_mapping(run: Run, value: Value) -> Mapping:
    if type(value) is Instance and type(value.payload) is Mapping:
        return value.payload
    if type(value) is Mapping:
        return value
    table = containers.mapping(run, {}, type(value) not in (Choice, Const))
    if type(value) is Unknown:
        table.rest = value
    elif type(value) is Choice:
        for guard, option in value.options:
            on_paths(run, guard, lambda: containers.update(run, table, as_mapping(run, option)))  # noqa: B023
    return table


def _binary(run: Run, node: ir.Binary) -> Value:
    left, right = evaluate(run, node.left), evaluate(run, node.right)
    run.site = Evaluation(run.frame, node, left, (right,))
    return (operators.advanced if node.feeds_back else operators.binary)(run, node.operator, left, right)


def _unary(run: Run, node: ir.Unary) -> Value:
    if node.operator == "not":
        return conditions.boolean(run, test(run, node))
    operand = evaluate(run, node.operand)
    run.site = Evaluation(run.frame, node, operand)
    return operators.unary(run, node.operator, operand)


def _compare(run: Run, node: ir.Compare) -> Value:
    left, right = evaluate(run, node.left), evaluate(run, node.right)
    run.site = Evaluation(run.frame, node, left, (right,))
    if not node.operator[0].isalpha() and (own := run.library.operate(node.operator, [left, right])):
        return own
    return conditions.boolean(run, conditions.compare(run, node.operator, left, right))


def _either(run: Run, condition: Guard, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    opposite = run.logic.negate(condition)
    if not run.under(opposite):
        return then()
    if not run.under(condition):
        return otherwise()
    return cases(run, [(condition, TRUE), (opposite, FALSE)], lambda taken: then() if taken is TRUE else otherwise())


def _logical(run: Run, node: ir.Logical) -> Value:
    left = evaluate(run, node.left)
    holds = run.logic.simplified(conditions.truth(run, left))
    goes_on = holds if node.operator == "and" else run.logic.negate(holds)
    return _either(run, goes_on, lambda: evaluate(run, node.right), lambda: left)


def _conditional(run: Run, node: ir.Conditional) -> Value:
    return _either(run, test(run, node.test), lambda: evaluate(run, node.then), lambda: evaluate(run, node.otherwise))


def _display(run: Run, node: ir.Display) -> Value:
    result = containers.sequence(run, node.kind, [])
    for item in node.items:
        if type(item) is ir.Starred:
            value = evaluate(run, item.value)
            run.site = Evaluation(run.frame, item, value)
            containers.extend(run, result, iteration.items(run, value))
        elif result.present is None:
            result.items.append(_EVALUATORS[type(item)](run, item))
        else:
            containers.append(run, result, evaluate(run, item))
    return _distinct(run, result)


def _distinct(run: Run, made: Sequence) -> Sequence:
    return sets.of(run, containers.entries(run, made), made.open) if made.kind == "set" else made


def _dict(run: Run, node: ir.DictDisplay) -> Value:
    table = containers.mapping(run, {})
    for key, value in node.pairs:
        if key is None:
            containers.update(run, table, as_mapping(run, evaluate(run, value)))
        else:
            containers.set_entry(run, table, evaluate(run, key), evaluate(run, value))
    return table


def _comprehension(run: Run, node: ir.Comprehension) -> Value:
    outer = run.frame
    result: Mapping | Sequence
    result = containers.mapping(run, {}) if node.kind == "dict" else containers.sequence(run, node.kind, [])
    first = evaluate(run, node.clauses[0].iterable)
    run.frame = Frame(outer.unit, outer, run.guard, {}, outer.function, outer.site, outer.time, outer.receiver)
    run.frame.is_comprehension, start = True, run.clock
    _run_clause(run, node, 0, first, result)
    run.frame = outer
    if type(result) is Sequence and result.kind == "iterator":
        result.is_early = run.library.has_used_weights_since(start)
    return _distinct(run, result) if type(result) is Sequence else result


def _run_clause(run: Run, node: ir.Comprehension, depth: int, iterable: Value, result: Mapping | Sequence) -> None:
    clause, frame = node.clauses[depth], run.frame

    def produce() -> None:
        if depth + 1 < len(node.clauses):
            _run_clause(run, node, depth + 1, evaluate(run, node.clauses[depth + 1].iterable), result)
        elif isinstance(result, Sequence):
            containers.append(run, result, evaluate(run, node.element))
        else:
            key, value = iteration.unpack(run, evaluate(run, node.element), 2)[:2]
            containers.set_entry(run, result, key, value)

    def visit(item: Value) -> None:
        frame.live = run.guard  # each pass rebinds the targets, so their old values need not be merged
        assignment.assign(run, clause.target, item, clause)
        guard = ALWAYS
        for condition in clause.tests:
            guard = run.logic.both(guard, test(run, condition))
        on_paths(run, guard, produce)

    run.site = Evaluation(frame, clause.iterable, iterable)
    iteration.loop(run, iterable, visit)


def _formatted(run: Run, node: ir.Formatted) -> Value:
    parts = [evaluate(run, part) for part in node.parts]
    if not all(is_plain(part) or type(part) in (Unknown, External) for part in parts):
        return run.unknown("it is a formatted string", "text")
    return operators.computed(run, "format", folding.joined, parts, "text")


def _field(run: Run, node: ir.Field) -> Value:
    value, layout = evaluate(run, node.value), evaluate(run, node.layout)
    if (
        type(value) is Const
        and type(layout) is Const
        and (text := folding.text_method(f"{{{layout.value}}}", "format", [value.value]))
    ):
        return text
    return run.unknown("it is a formatted string", "text")


def _opaque(run: Run, node: ir.Opaque) -> Value:
    for part in node.parts:
        evaluate(run, part)
    return Unknown("its syntax is not modelled", Evaluation(run.frame, node))


def _walrus(run: Run, node: ir.Walrus) -> Value:
    value, frame = evaluate(run, node.value), run.frame
    while run.frame.is_comprehension and run.frame.parent:
        run.frame = run.frame.parent
    assignment.assign(run, node.target, value, node)
    run.frame = frame
    return value


def _yield(run: Run, node: ir.Yield) -> Value:
    value = evaluate(run, node.value) if node.value else NONE
    consume = run.frame.on_yield
    if consume and node.delegates:
        iteration.loop(run, value, consume)
    elif consume:
        consume(value)
    return run.unknown("it is sent to a generator")


_EVALUATORS: dict[type, Callable[[Run, Any], Value]] = {
    ir.Attribute: _attribute,
    ir.Binary: _binary,
    ir.Call: _call,
    ir.Compare: _compare,
    ir.Comprehension: _comprehension,
    ir.Conditional: _conditional,
    ir.Constant: lambda _, node: constant(node.value),
    ir.DictDisplay: _dict,
    ir.Display: _display,
    ir.Field: _field,
    ir.Formatted: _formatted,
    ir.Lambda: lambda run, node: calls.define(run, node.function),
    ir.Logical: _logical,
    ir.Name: _name,
    ir.Opaque: _opaque,
    ir.Postponed: lambda run, node: evaluate(run, node.lower()),
    ir.Slice: _slice,
    ir.Starred: lambda run, node: evaluate(run, node.value),
    ir.Subscript: _subscript,
    ir.Unary: _unary,
    ir.Walrus: _walrus,
    ir.Yield: _yield,
}
