"""Python's scopes: which names are the same variable, and how a call's arguments meet a function's parameters."""

from __future__ import annotations

from itertools import takewhile

import libcst as cst

from gradlint.fixes.tree import COMPREHENSIONS, Tree, callee, dotted, keyword, positional, words

Function = cst.FunctionDef | cst.Lambda
_DEFINITIONS = (cst.ClassDef, cst.FunctionDef, cst.Lambda)
_UNPACKINGS = (cst.Element, cst.StarredElement, cst.Tuple, cst.List)
_BINDING_BY_NAME = (cst.Param, cst.FunctionDef, cst.ClassDef, cst.AsName, cst.MatchAs, cst.MatchStar)
_HOLDERS = (cst.BaseSuite, cst.Module, cst.FunctionDef, cst.For)
_CONSUMERS = words("all any dict extend frozenset list max min set sorted sum tuple")


def is_bound(tree: Tree, node: cst.CSTNode) -> bool:
    """Whether a name, an attribute or a subscript is given a value here, rather than read."""
    parent = tree.parent(node)
    if isinstance(parent, _BINDING_BY_NAME):
        return parent.name is node
    if alias := tree.enclosing(node, cst.ImportAlias):
        return alias.asname is None
    while isinstance(parent, _UNPACKINGS):
        node, parent = parent, tree.parent(parent)
    return getattr(parent, "target", None) is node or isinstance(parent, cst.AsName)


def scope_of(tree: Tree, node: cst.CSTNode) -> cst.CSTNode:
    """The innermost function, class, comprehension or module that evaluates the node."""
    parent = tree.parent(node)
    if isinstance(parent, cst.Param) and parent.name is node:
        return next(outer for outer in tree.ancestors(node) if isinstance(outer, Function))
    inner = node
    for outer in tree.ancestors(node):
        if isinstance(outer, (cst.Module, *COMPREHENSIONS)) or (
            isinstance(outer, _DEFINITIONS) and inner is outer.body
        ):
            return outer
        inner = outer
    raise AssertionError("every node lies in a module")


def home_of(tree: Tree, name: cst.Name) -> cst.CSTNode:
    """The scope that the variable belongs to."""
    if name not in tree.homes:
        same = tree.names[name.value]
        declared = {scope_of(tree, each) for each in same if isinstance(tree.parent(each), cst.NameItem)}
        binding = {scope_of(tree, each) for each in same if is_bound(tree, each)} - declared
        for each in same:
            scope = start = scope_of(tree, each)
            while scope is not tree.module and (
                scope not in binding or (isinstance(scope, cst.ClassDef) and scope is not start)
            ):
                scope = scope_of(tree, scope)
            tree.homes[each] = scope
    return tree.homes[name]


def occurrences(tree: Tree, scope: cst.CSTNode, variable: str) -> list[cst.Name]:
    """Every mention of a variable of this scope, in source order."""
    if (scope, variable) not in tree.mentions:
        tree.mentions[scope, variable] = [each for each in tree.names.get(variable, ()) if home_of(tree, each) is scope]
    return tree.mentions[scope, variable]


def is_local(tree: Tree, scope: cst.CSTNode, variable: str) -> bool:
    return any(is_bound(tree, each) for each in occurrences(tree, scope, variable))


def is_surely_bound(tree: Tree, at: cst.CSTNode, variable: str) -> bool:
    """Whether every path through its function or module to a node gives the variable a value."""
    around = set(tree.ancestors(at))
    for each in occurrences(tree, tree.scope(at), variable):
        holder = next(outer for outer in tree.ancestors(each) if isinstance(outer, _HOLDERS))
        if is_bound(tree, each) and holder in around and tree.bounds(each) < tree.bounds(at):
            return True
    return False


def is_self(tree: Tree, node: cst.CSTNode | None) -> bool:
    """A function outside a class may call its parameter `self` too, and be given anything."""
    return isinstance(node, cst.Name) and node.value == "self" and tree.enclosing(node, cst.ClassDef) is not None


def is_constant(tree: Tree, name: cst.Name) -> bool:
    """Whether a variable gets its value at most once in a run of its scope."""
    home = home_of(tree, name)
    bindings = [each for each in occurrences(tree, home, name.value) if is_bound(tree, each)]
    around = (outer for each in bindings for outer in takewhile(lambda node: node is not home, tree.ancestors(each)))
    return len(bindings) <= 1 and not any(isinstance(outer, cst.For | cst.While | cst.CompFor) for outer in around)


def is_captured(tree: Tree, scope: cst.CSTNode, variable: str) -> bool:
    """Whether a function, a class or a generator inside the scope uses the variable, and so may at any time."""
    is_exposed = "globals" in tree.calls or variable in tree.named_in_magics
    return bool(_inner_mentions(tree, scope, variable)) or (scope is tree.module and is_exposed)


def is_rebound_inside(tree: Tree, scope: cst.CSTNode, variable: str) -> bool:
    """Whether such a function assigns to it, after `global` or `nonlocal`."""
    return any(is_bound(tree, each) for each in _inner_mentions(tree, scope, variable))


def _inner_mentions(tree: Tree, scope: cst.CSTNode, variable: str) -> list[cst.Name]:
    if (scope, variable) not in tree.inner_mentions:
        own = owner_of(tree, scope) if isinstance(scope, COMPREHENSIONS) else scope
        found = occurrences(tree, scope, variable)
        found = [each for each in found if owner_of(tree, each) is not own or _is_deferred(tree, each, scope)]
        tree.inner_mentions[scope, variable] = found
    return tree.inner_mentions[scope, variable]


def _is_deferred(tree: Tree, node: cst.CSTNode, scope: cst.CSTNode) -> bool:
    """Whether it lies in a generator expression inside the scope that is not used up where it stands."""
    inner = scope_of(tree, node)
    if inner is scope or not isinstance(inner, COMPREHENSIONS):
        return False
    return (isinstance(inner, cst.GeneratorExp) and not _is_used_up(tree, inner)) or _is_deferred(tree, inner, scope)


def _is_used_up(tree: Tree, generator: cst.GeneratorExp) -> bool:
    parent = tree.parent(generator)
    if isinstance(parent, cst.Arg) and isinstance(call := tree.parent(parent), cst.Call):
        return bool(parent.star) or callee(call) in _CONSUMERS
    return isinstance(parent, cst.Assign) and all(isinstance(each.target, _UNPACKINGS) for each in parent.targets)


def owner_of(tree: Tree, node: cst.CSTNode) -> cst.CSTNode:
    """As `scope_of`, but a comprehension counts as a part of what holds it."""
    scope = scope_of(tree, node)
    return owner_of(tree, scope) if isinstance(scope, COMPREHENSIONS) else scope


def class_of(tree: Tree, function: cst.CSTNode) -> cst.ClassDef | None:
    """The class whose method this is, unless it is static."""
    if not isinstance(function, cst.FunctionDef) or has_decorator(function, "staticmethod"):
        return None
    scope = scope_of(tree, function)
    return scope if isinstance(scope, cst.ClassDef) else None


def has_decorator(function: cst.CSTNode, *names: str) -> bool:
    return any(dotted(each.decorator).rpartition(".")[2] in names for each in getattr(function, "decorators", ()))


def by_position(function: Function) -> list[cst.Param]:
    return [*function.params.posonly_params, *function.params.params]


def parameters(function: Function) -> list[cst.Param]:
    starred = [each for each in (function.params.star_arg, function.params.star_kwarg) if isinstance(each, cst.Param)]
    return [*by_position(function), *function.params.kwonly_params, *starred]


def arguments_for(call: cst.Call, function: Function, parameter: cst.Param, implicit: int) -> list[cst.Arg]:
    """The arguments that may fill a parameter, starred ones included.

    The call leaves out `implicit` leading parameters; if that is negative, it has so many arguments before them.
    """
    given, ordered = positional(call)[max(-implicit, 0) :], by_position(function)[max(implicit, 0) :]
    if parameter is function.params.star_arg:
        return [each for index, each in enumerate(given) if each.star or index >= len(ordered)]
    if parameter is function.params.star_kwarg:
        taken = {each.name.value for each in parameters(function)}
        return [each for each in call.args if each.star == "**" or (each.keyword and each.keyword.value not in taken)]
    if named := keyword(call, parameter.name.value):
        return [named]
    spread = [each for each in call.args if each.star == "**"]
    if parameter not in ordered:
        return spread
    index = ordered.index(parameter)
    if starred := [position for position, each in enumerate(given[: index + 1]) if each.star]:
        return given[starred[0] :] + spread
    return given[index : index + 1] or spread
