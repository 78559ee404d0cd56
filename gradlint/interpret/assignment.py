"""Assignment to names, attributes, subscripts and tuples of them."""

from __future__ import annotations

from gradlint.interpret import (
    attributes,
    calls,
    containers,
    expressions,
    iteration,
    operators,
    patches,
    scopes,
    splices,
)
from gradlint.interpret.choices import each
from gradlint.interpret.run import Evaluation, Run
from gradlint.interpret.values import MISSING, NONE, Const, External, Instance, Mapping, Sequence, Slice, Value, integer
from gradlint.source import ir


def assign(run: Run, target: ir.Expression, value: Value, statement: ir.Node) -> None:
    run.library.moved(target, value)
    if type(target) is ir.Name:
        scopes.write(run, target.name, value)
    elif type(target) is ir.Attribute:
        owner = expressions.evaluate(run, target.value)
        run.site = Evaluation(run.frame, statement, owner, (value,))
        run.executed[statement] = run.site
        attributes.assign(run, owner, target.name, value)
    elif type(target) is ir.Subscript:
        container, index = expressions.evaluate(run, target.value), expressions.evaluate(run, target.index)
        run.site = Evaluation(run.frame, statement, container, (index, value), target=target)
        run.executed[statement] = run.site
        rebind(run, target.value, container, operators.store(run, container, index, value))
    elif type(target) is ir.Display:
        run.site = Evaluation(run.frame, statement, value)
        for item, part in zip(target.items, _parts(run, target, value), strict=True):
            assign(run, item.value if type(item) is ir.Starred else item, part, statement)


def held_by(run: Run, place: ir.Node) -> Value | None:
    """What a variable of the running function, or an attribute or an entry of one, holds. It runs no code."""
    if type(place) is ir.Attribute and type(owner := held_by(run, place.value)) is Instance:
        return owner.attributes.get(place.name, MISSING)
    if type(place) is ir.Subscript and type(place.index) is ir.Constant:
        table = held_by(run, place.value)
        return table.entries.get(place.index.value, MISSING) if type(table) is Mapping else None
    return run.frame.variables.get(place.name) if type(place) is ir.Name else None


def rebind(run: Run, expression: ir.Expression, before: Value, after: Value) -> None:
    """Let a variable that was written through stand for the written value, as if it had been assigned."""
    if after is not before and type(expression) is ir.Name and expression.name in run.frame.variables:
        scopes.write(run, expression.name, after)


def _parts(run: Run, target: ir.Display, value: Value) -> list[Value]:
    count = len(target.items)
    star = next((at for at, item in enumerate(target.items) if type(item) is ir.Starred), None)
    if star is None:
        return list(iteration.unpack(run, value, count))
    found = each(run, value, lambda option: iteration.items(run, option))
    after = star + 1 - count
    middle = Slice(Const(star), Const(after) if after else NONE, NONE)
    indices = [*map(Const, range(star)), middle, *map(Const, range(after, 0))]
    return [operators.subscript(run, found, index) for index in indices]


def augment(run: Run, node: ir.Augmented) -> None:
    target = node.target
    run.executed[node] = run.site
    if type(target) is not ir.Subscript:
        current = scopes.read_own(run, target.name) if type(target) is ir.Name else expressions.evaluate(run, target)
        operand = expressions.evaluate(run, node.value)
        run.site = Evaluation(run.frame, node, current, (operand,))
        assign(run, target, operators.augmented(run, node.operator, current, operand), node)
        return
    container, index = expressions.evaluate(run, target.value), expressions.evaluate(run, target.index)

    run.site = Evaluation(run.frame, target, container, (index,))
    current = operators.subscript(run, container, index)
    operand = expressions.evaluate(run, node.value)
    run.site = Evaluation(run.frame, node, current, (operand,))
    result = operators.augmented(run, node.operator, current, operand)
    run.site = Evaluation(run.frame, node, container, (index, result), target=target)
    rebind(run, target.value, container, operators.store(run, container, index, result))


def delete(run: Run, target: ir.Expression) -> None:
    if type(target) is ir.Display:
        for item in target.items:
            delete(run, item)
    elif type(target) is ir.Attribute:
        attributes.put(run, expressions.evaluate(run, target.value), target.name, MISSING)
    elif type(target) is ir.Subscript:
        container, index = expressions.evaluate(run, target.value), expressions.evaluate(run, target.index)
        each(run, container, lambda option: _delete_item(run, option, index))


def _delete_item(run: Run, container: Value, index: Value) -> Value:
    if type(container) is Mapping:
        containers.set_entry(run, container, index, MISSING)
    elif type(container) is Instance and (method := attributes.special(run, container, "__delitem__")):
        calls.call(run, method, [index], {})
    elif type(container) is Sequence and type(index) is Slice:
        splices.replace_slice(run, container, index, None)
    elif type(container) is Sequence and integer(index) is not None:
        containers.remove(run, container, integer(index))
    elif type(container) is Sequence:
        containers.forget_items(run, container)
    elif type(container) is External and container.name == patches.ENVIRONMENT:
        patches.forget_variables(run)
    return container
