"""Which of a function's variables may share memory at a statement, over all its branches.

The analyser follows only the paths that the program at hand takes. A fix has to hold on the others too.
"""

from __future__ import annotations

from itertools import pairwise

import libcst as cst

from gradlint.fixes.imports import imported_names
from gradlint.fixes.memory import (
    IMPORTED,
    NONE,
    PLAIN,
    Memory,
    Piece,
    allocation,
    declared,
    inside,
    memory_of,
    narrowed,
    outside,
    part,
    union,
)
from gradlint.fixes.tree import (
    COMPREHENSIONS,
    Tree,
    assigned,
    blocks,
    bound_names,
    callee,
    dotted,
    header,
    statements,
    walk,
    words,
)

Variables = dict[str, Memory]

STORED = "<stored>"
"""The key for all that the function has put into containers and attributes, or yielded."""
_STORING_CALLS = words(
    "append appendleft extend insert update setdefault put setattr register_buffer save_for_backward"
)
# Each level of loops is run twice up to here, and once below.
_DEEPEST_REPEATED_LOOP = 5


def variables_at(tree: Tree, node: cst.CSTNode) -> Variables:
    """What each variable may hold when `node` is reached."""
    scope = tree.scope(node)
    run = _Run(tree.statement(node))
    run.block(scope if isinstance(scope, cst.Module) else scope.body, _on_entry(tree, scope))
    variables = _merged(run.seen) or {}
    path = [node, *tree.within_statement(node)]
    for inner, outer in reversed(list(pairwise(path))):
        if isinstance(outer, COMPREHENSIONS):
            variables = inside(outer.for_in, variables)
        elif isinstance(outer, cst.Lambda):
            variables |= {each.name.value: declared(each) for each in walk(outer) if isinstance(each, cst.Param)}
        elif isinstance(outer, cst.IfExp) and inner is not outer.test:
            variables = narrowed(variables, outer.test, inner is outer.body)
    return variables


def _on_entry(tree: Tree, scope: cst.CSTNode) -> Variables:
    variables: Variables = dict.fromkeys(imported_names(tree.module), frozenset({IMPORTED}))
    if not isinstance(scope, cst.FunctionDef):
        return variables
    owner = tree.enclosing(scope, cst.ClassDef)
    for node in walk(owner) if owner else ():
        for name, value in _attribute_settings(node):
            variables[name] = variables.get(name, outside()) | (memory_of(value, {}) & {NONE, PLAIN})
    return variables | {node.name.value: declared(node) for node in walk(scope.params) if isinstance(node, cst.Param)}


def _attribute_settings(node: cst.CSTNode) -> list[tuple[str, cst.BaseExpression]]:
    if isinstance(node, cst.Assign | cst.AnnAssign) and node.value:
        return [(name, node.value) for target in assigned(node) if "." in (name := dotted(target))]
    if isinstance(node, cst.Call) and callee(node).startswith("register_") and len(node.args) > 1:
        key = node.args[0].value
        return [(f"self.{key.raw_value}", node.args[1].value)] if isinstance(key, cst.SimpleString) else []
    return []


def _merged(states: list[Variables | None]) -> Variables | None:
    """None stands for a path that does not get here."""
    live = [state for state in states if state is not None]
    names = dict.fromkeys(name for state in live for name in state)
    return {name: union(state.get(name, frozenset()) for state in live) for name in names} if live else None


class _Run:
    """One pass over a function, which keeps the variables each time that it comes to `goal`."""

    def __init__(self, goal: cst.CSTNode) -> None:
        self.seen: list[Variables | None] = []
        self._goal = goal
        self._jumps: list[list[Variables | None]] = []

    def block(self, block: cst.Module | cst.BaseSuite, variables: Variables | None) -> Variables | None:
        for statement in statements(block):
            if variables is None:
                break
            variables = self._statement(statement, dict(variables))
        return variables

    def _statement(self, statement: cst.CSTNode, variables: Variables) -> Variables | None:
        if statement is self._goal:
            self.seen.append(dict(variables))
        if isinstance(statement, cst.FunctionDef | cst.ClassDef):
            return variables
        for node in (node for each in header(statement) for node in walk(each)):
            _side_effects(node, variables)
        if isinstance(statement, cst.If):
            return self._branch(statement, variables)
        if isinstance(statement, cst.For | cst.While):
            return self._loop(statement, variables)
        if isinstance(statement, cst.With):
            return self.block(statement.body, variables)
        if isinstance(statement, cst.BaseCompoundStatement):
            # Any block of a `try` or a `match` may run or not, after any of those before it.
            state: Variables | None = variables
            for block in blocks(statement):
                state = _merged([state, self.block(block, state)])
            return state
        if isinstance(statement, cst.Break | cst.Continue) and self._jumps:
            self._jumps[-1].append(variables)
        if isinstance(statement, cst.Return | cst.Raise | cst.Break | cst.Continue):
            return None
        if isinstance(statement, cst.Assert):
            return narrowed(variables, statement.test, True)
        _assign(statement, variables)
        return variables

    def _branch(self, statement: cst.If, variables: Variables) -> Variables | None:
        taken = self.block(statement.body, narrowed(variables, statement.test, True))
        otherwise = narrowed(variables, statement.test, False)
        if isinstance(statement.orelse, cst.If):
            return _merged([taken, self._statement(statement.orelse, otherwise)])
        return _merged([taken, self.block(statement.orelse.body, otherwise) if statement.orelse else otherwise])

    def _loop(self, loop: cst.For | cst.While, variables: Variables) -> Variables | None:
        elements = part(memory_of(loop.iter, variables), loop) if isinstance(loop, cst.For) else frozenset()
        for _ in range(2 if len(self._jumps) < _DEEPEST_REPEATED_LOOP else 1):
            inner = dict(variables)
            if isinstance(loop, cst.For):
                _bind(loop.target, elements, inner)
            self._jumps.append([])
            end = self.block(loop.body, inner)
            variables = _merged([variables, end, *self._jumps.pop()]) or variables
        return _merged([variables, self.block(loop.orelse.body, variables)]) if loop.orelse else variables


def _side_effects(node: cst.CSTNode, variables: Variables) -> None:
    if isinstance(node, cst.Call) and callee(node) in _STORING_CALLS:
        _store(union(memory_of(arg.value, variables) for arg in node.args), variables)
    elif isinstance(node, cst.Yield | cst.NamedExpr) and node.value:
        _store(memory_of(node.value, variables), variables)
    if isinstance(node, cst.NamedExpr | cst.AsName):
        target = node.target if isinstance(node, cst.NamedExpr) else node.name
        for name in bound_names(target):
            if IMPORTED not in variables.get(name.value, ()):
                variables[name.value] = outside()
    elif isinstance(node, cst.NameItem):
        variables[node.name.value] = outside()


def _store(memory: Memory, variables: Variables) -> None:
    variables[STORED] = union([variables.get(STORED, frozenset()), memory])


def _assign(statement: cst.CSTNode, variables: Variables) -> None:
    if isinstance(statement, cst.Assign | cst.AnnAssign) and statement.value:
        value, before = statement.value, dict(variables)
        memory = memory_of(value, before)
        for target in assigned(statement):
            if pairs := _pairs(target, value):
                for inner_target, inner_value in pairs:
                    _bind(inner_target, memory_of(inner_value, before), variables)
            else:
                _bind(target, memory, variables)
    elif isinstance(statement, cst.AugAssign):
        if isinstance(statement.value, cst.List | cst.Tuple | cst.ListComp):
            _store(memory_of(statement.value, variables), variables)
        elif PLAIN in variables.get(name := dotted(statement.target), ()):
            # `total = 0` and then `total += loss` makes a new tensor.
            variables[name] = union([variables[name], allocation()])


def _pairs(target: cst.CSTNode, value: cst.CSTNode) -> list[tuple[cst.BaseExpression, cst.BaseExpression]]:
    """The two sides of `a, b = c, d`."""
    if not isinstance(target, cst.Tuple | cst.List) or not isinstance(value, cst.Tuple | cst.List):
        return []
    if any(isinstance(each, cst.StarredElement) for each in (*target.elements, *value.elements)):
        return []
    return [(left.value, right.value) for left, right in zip(target.elements, value.elements, strict=False)]


def _bind(target: cst.CSTNode, memory: Memory, variables: Variables) -> None:
    if isinstance(target, cst.Name):
        variables[target.value] = memory
    elif isinstance(target, cst.Tuple | cst.List):
        # The members of a container that was written out may all be one tensor.
        for index, element in enumerate(target.elements):
            _bind(element.value, part(memory, target if PLAIN in memory else Piece(target, index)), variables)
    else:
        _store(memory, variables)
        if name := dotted(target):
            variables[name] = memory | outside()
