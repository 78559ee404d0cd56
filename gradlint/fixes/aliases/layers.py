"""How the project builds torch's layers: the order in a `Sequential`, the `inplace` flag, and hooks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import libcst as cst

from gradlint.fixes.aliases import library
from gradlint.fixes.aliases.origin_kinds import Defined, Found, Instance, Items, Kind, Layer, Library, one
from gradlint.fixes.aliases.origins import Origins
from gradlint.fixes.aliases.reflection import HOOK_METHODS
from gradlint.fixes.aliases.scopes import home_of, is_bound, is_self, occurrences, owner_of
from gradlint.fixes.tree import Tree, assigned, callee, dotted, keyword, positional

if TYPE_CHECKING:
    from gradlint.fixes.aliases.sharing import Aliases

GLOBAL_HOOKS = ("register_module_forward_hook", "register_module_forward_pre_hook")


class Step(NamedTuple):
    """An entry of a `Sequential`."""

    node: cst.CSTNode
    """The argument or the element that gives it."""
    is_single: bool
    """False if it stands for any number of layers, in any order."""


def may_be_in_place(origins: Origins, layer: Layer) -> bool:
    row, call = library.layer(layer.name), layer.constructor
    if row is None or row.in_place is None:
        return False
    position = row.arguments.index("inplace")
    if flag := keyword(call, "inplace") or next(iter(positional(call)[position:]), None):
        is_set = dotted(flag.value) != "False"
    else:  # `partial` may have bound it
        is_set = any(each.star for each in call.args) or callee(call) != library.last(layer.name)
    return is_set or bool(origins.project.trees_storing("inplace")) or origins.project.may_store_unseen("inplace")


def is_torchs_own(aliases: Aliases, layer: Layer) -> bool:
    """A layer that has parts, as `TransformerEncoder` has, may be given the project's code for one."""
    origins, row = aliases.origins, library.layer(layer.name)
    given = origins.of_all(layer.constructor.args)
    has_parts = row is not None and any("." in name for name in row.weights)
    return not any(isinstance(each, Defined | Instance) for each in (origins.objects(given) if has_parts else given))


def is_hooked(aliases: Aliases, called: Found) -> bool:
    """Whether a forward hook may get hold of the input or the result of one of these."""
    modules = {each for each in called if isinstance(each, Layer | Instance) or each is Kind.CHOSEN}
    if not modules:
        return False
    return any(Kind.UNKNOWN in hooked or not modules.isdisjoint(hooked) for hooked in aliases.hooked())


def hook_registrations(origins: Origins) -> Iterator[tuple[Found, Found]]:
    """The modules of each registration in the project, and its hook. A patch counts as a hook that is not known."""
    for name in HOOK_METHODS + GLOBAL_HOOKS:
        for tree in origins.project.trees_spelling(name):
            for node in (*tree.attributes.get(name, ()), *tree.names.get(name, ())):
                owner = node.value if isinstance(node, cst.Attribute) and name in HOOK_METHODS else None
                call = tree.parent(node)
                given = [keyword(call, "hook"), *call.args] if isinstance(call, cst.Call) else []
                hook = next(filter(None, given), None)
                if not is_bound(tree, node):
                    yield _modules(origins, owner), origins.of(hook) if hook else one(Kind.UNKNOWN)
    for tree in origins.project.trees_storing("forward"):
        patched = (node.value for node in tree.attributes.get("forward", ()) if is_bound(tree, node))
        yield from ((_modules(origins, owner), one(Kind.UNKNOWN)) for owner in patched if not is_self(tree, owner))
    if origins.project.edits_listed_layers() or origins.project.may_store_unseen("forward"):
        yield one(Kind.UNKNOWN), one(Kind.UNKNOWN)


def _modules(origins: Origins, owner: cst.BaseExpression | None) -> Found:
    modules = origins.objects(origins.of(owner)) if owner else one(Kind.UNKNOWN)
    return one(Kind.UNKNOWN) if modules == {Kind.CHOSEN} or Library in map(type, modules) else modules


def members(origins: Origins, container: Layer | Items) -> list[tuple[Found, bool]]:
    """The layers that a call of a container runs, in order, each with whether it is sure to be there."""
    if isinstance(container, Items):
        return [(origins.of_all(container.nodes), False)] * 2
    return entries(origins, steps(origins, container.constructor), container.constructor)


def entries(origins: Origins, some: list[Step], seen_from: cst.CSTNode) -> list[tuple[Found, bool]]:
    """As `members`, given that the code at `seen_from` runs."""
    tree, found = origins.project.tree_of(seen_from), []
    for node, is_single in some:
        if is_single:
            found.append((origins.of(node), _block(tree, node) in tree.ancestors(seen_from)))
        else:
            found += [(origins.elements(origins.of(node)), False)] * 2
    return found


def _block(tree: Tree, node: cst.CSTNode) -> cst.CSTNode:
    return next(outer for outer in tree.ancestors(node) if isinstance(outer, cst.BaseSuite | cst.Module))


def steps(origins: Origins, constructor: cst.Call) -> list[Step]:
    tree, found = origins.project.tree_of(constructor), []
    for each in constructor.args:
        held = origins.of(each.value)
        if each.star:
            found += _listed(tree, each.value)
        elif isinstance(each.value, cst.Call) and callee(each.value) == "OrderedDict" and len(held) == 1:
            (items,) = held
            found += [Step(node, True) for node in items.nodes] if isinstance(items, Items) else [Step(each, False)]
        else:
            found.append(Step(each, True))
    return found


def _listed(tree: Tree, node: cst.BaseExpression) -> list[Step]:
    """The items of a list that is written out, or built up in one function by `append`, `extend` and `+=`."""
    if isinstance(node, cst.List | cst.Tuple):
        nested = (
            _listed(tree, each.value) if isinstance(each, cst.StarredElement) else [Step(each, True)]
            for each in node.elements
        )
        return [step for some in nested for step in some]
    if isinstance(node, cst.BinaryOperation) and isinstance(node.operator, cst.Add):
        return _listed(tree, node.left) + _listed(tree, node.right)
    built = _built_up(tree, node) if isinstance(node, cst.Name) else None
    return [Step(node, False)] if built is None else built


def _built_up(tree: Tree, variable: cst.Name) -> list[Step] | None:
    home = home_of(tree, variable)
    mentions = occurrences(tree, home, variable.value)
    if mentions[-1] is not variable or any(owner_of(tree, each) is not home for each in mentions):
        return None
    found: list[Step] = []
    entered = set(tree.ancestors(mentions[0]))
    for index, mention in enumerate(mentions[:-1]):
        statement = tree.statement(mention)
        loops = {outer for outer in tree.ancestors(mention) if isinstance(outer, cst.For | cst.While)} - entered
        found += [Step(variable, False)] if loops else []  # what the earlier passes have added
        entered |= loops
        call = statement.value if isinstance(statement, cst.Expr) and isinstance(statement.value, cst.Call) else None
        method = dotted(call.func).removeprefix(f"{variable.value}.") if call and len(call.args) == 1 else ""
        if isinstance(statement, cst.Assign | cst.AnnAssign | cst.AugAssign) and is_bound(tree, mention):
            is_shared = not index and assigned(statement) != [mention]
            if isinstance(statement, cst.AugAssign) == (index == 0) or statement.value is None or is_shared:
                return None
            found += _listed(tree, statement.value)
        elif call and index and method in ("append", "extend"):
            found += [Step(call.args[0], True)] if method == "append" else _listed(tree, call.args[0].value)
        else:
            return None
    return found if len(mentions) > 1 else None
