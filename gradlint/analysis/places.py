"""Where things happened in the source: the expressions of a site, their values, and the calls that led there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gradlint.autograd.state import Memory, Node, Tensor
from gradlint.interpret.run import Evaluation
from gradlint.interpret.values import Choice, Sequence, Unknown, Value
from gradlint.model.findings import Span
from gradlint.source import ir
from gradlint.torch_api.tensors import TensorValue

Runs = dict[ir.Node, dict[Evaluation, list[Node]]]
"""For each operation or call in a graph: every time that it ran, with the nodes that it made."""


def span(site: Evaluation, node: ir.Node | None = None) -> Span:
    return site.frame.unit.site_span(node or site.node)


def text_of(site: Evaluation, node: ir.Node | None) -> str:
    return site.frame.unit.text(node) if node else ""


def calls_to(site: Evaluation) -> Iterator[Evaluation]:
    """The calls that lead to a site, innermost first. An entry point is called from nowhere."""
    outer = site.frame.site
    while outer is not None and not isinstance(outer.node, (ir.Function, ir.Class)):
        yield outer
        outer = outer.frame.site


def callers(site: Evaluation) -> tuple[Span, ...]:
    return tuple(span(outer) for outer in reversed(list(calls_to(site))))


def operands_of(site: Evaluation) -> Iterator[tuple[ir.Expression, Value]]:
    """The expressions of a site, with the values that they had."""
    node, first = site.node, site.first
    if type(node) is ir.Call:
        if first is not None and type(node.function) is ir.Attribute:
            yield node.function.value, first
        if not any(type(argument) is ir.Starred for argument in node.arguments):
            yield from zip(node.arguments, site.arguments, strict=False)
        keywords = site.keywords or {}
        yield from ((value, keywords[key]) for key, value in node.keywords if key in keywords and key)
        return
    expressions: tuple[ir.Expression, ...] = ()
    if site.target is not None and isinstance(node, (ir.Assign, ir.Augmented)):
        expressions = (site.target.value, site.target.index, *([node.value] if type(node) is ir.Assign else []))
    elif type(node) is ir.Augmented:
        expressions = (node.target, node.value)
    elif type(node) is ir.Subscript:
        expressions = (node.value, node.index)
    elif isinstance(node, (ir.Binary, ir.Compare)):
        expressions = (node.left, node.right)
    elif type(node) is ir.Unary:
        expressions = (node.operand,)
    elif type(node) is ir.Attribute:
        expressions = (node.value,)
    if first is not None:
        yield from zip(expressions, (first, *site.arguments), strict=False)


def tensors_in(value: Value) -> Iterator[Tensor]:
    if type(value) is Choice:
        for _, option in value.options:
            yield from tensors_in(option)
    elif type(value) is TensorValue:
        yield value.tensor
    elif type(value) is Unknown and value.as_tensor is not None:
        yield value.as_tensor.tensor


def holding(site: Evaluation, wanted: Tensor | Memory) -> list[ir.Expression]:
    """The expressions of a site whose value is this tensor, or lies in this memory."""
    found, pending = [], list(operands_of(site))
    for expression, value in pending:
        if type(expression) is ir.Display and type(value) is Sequence and len(expression.items) == len(value.items):
            pending += zip(expression.items, value.items, strict=True)
        elif any(wanted in (tensor, tensor.memory) for tensor in tensors_in(value)):
            found.append(expression)
    return found


def is_within(site: Evaluation, call: Evaluation) -> bool:
    return site is call or any(outer is call for outer in calls_to(site))


def runs_of(nodes: Iterable[Node]) -> Runs:
    found: Runs = {}
    for node in nodes:
        for site in (node.place, *calls_to(node.place)):
            found.setdefault(site.node, {}).setdefault(site, []).append(node)
    return found


def values_of(runs: Runs, call: Evaluation, expression: ir.Expression) -> list[Value]:
    """All that an operand of a call has been."""
    pending = [value for site in runs.get(call.node, [call]) for each, value in operands_of(site) if each is expression]
    for value in pending:
        pending += [option for _, option in value.options] if type(value) is Choice else []
    return [value for value in pending if type(value) is not Choice]
