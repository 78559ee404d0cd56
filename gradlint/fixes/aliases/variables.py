"""The state of a function at one point: the memory of each variable, over all the paths that lead there."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import libcst as cst

from gradlint.fixes.aliases.memory import EMPTY, NO_TENSOR, NONE, DTypes, Memory, is_allocation, outside, union
from gradlint.fixes.tree import callee, dotted

Variables = dict[str, Memory]
"""By dotted name. An attribute is here only while a test or a use has told something about it."""

STORED = "<stored>"
"""The key for all that has gone where others can reach it: into containers, attributes, closures and unknown code."""


def merged(states: Iterable[Variables | None]) -> Variables | None:
    """None stands for a path that does not get here."""
    live = [state for state in states if state is not None]
    names = dict.fromkeys(name for state in live for name in state)
    common = (name for name in names if "." not in name or all(name in state for state in live))
    joined = {name: union(state.get(name, EMPTY) for state in live) for name in common if name != STORED}
    return joined | {STORED: EMPTY.union(*(state.get(STORED, EMPTY) for state in live))} if live else None


def merge_into(variables: Variables, states: list[Variables]) -> None:
    joined = merged(states) or {}
    variables.clear()
    variables.update(joined)


def pattern(variables: Variables) -> Hashable:
    """Which variables share memory or a dtype, whatever those are. A loop has settled once this stays the same."""
    holders: dict[object, set[str]] = {}
    alike: dict[DTypes, set[str]] = {}
    for name, memory in variables.items():
        for region in memory:
            holders.setdefault(region.root, set()).add(name)
            alike.setdefault(region.dtypes, set()).add(name)
    shared = frozenset((None if is_allocation(root) else root, frozenset(names)) for root, names in holders.items())
    return shared, frozenset(map(frozenset, alike.values()))


def without(variables: Variables, node: cst.CSTNode, excluded: Memory) -> None:
    """Note that a variable or an attribute is none of these."""
    name = dotted(node)
    if name in variables or "." in name:
        variables[name] = variables.get(name, outside(node)) - excluded


def narrowed(variables: Variables, test: cst.BaseExpression, outcome: bool) -> Variables:
    """The variables, given how a test came out."""
    known = dict(variables)
    if isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
        return narrowed(known, test.expression, not outcome)
    if isinstance(test, cst.BooleanOperation) and isinstance(test.operator, cst.And) == outcome:
        return narrowed(narrowed(known, test.left, outcome), test.right, outcome)
    if isinstance(test, cst.Comparison) and dotted(test.comparisons[0].comparator) == "None":
        if isinstance(test.comparisons[0].operator, cst.Is | cst.Equal) != outcome:
            without(known, test.left, frozenset({NONE}))
        elif dotted(test.left) in known:
            known[dotted(test.left)] = frozenset({NONE})
    elif outcome and isinstance(test, cst.Call) and test.args:
        is_instance = callee(test) == "isinstance" and dotted(test.args[-1].value).rpartition(".")[2] == "Tensor"
        if is_instance or callee(test) == "is_tensor":
            without(known, test.args[0].value, NO_TENSOR)
    return known
