"""Where a function, a class or a layer goes in the project, and so who calls it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import libcst as cst

from gradlint.fixes.aliases import classes, library, reflection, results
from gradlint.fixes.aliases.origin_kinds import UNKNOWN, Defined, Instance, Kind, Library, Package, one
from gradlint.fixes.aliases.outline import ANY_NAME
from gradlint.fixes.aliases.scopes import (
    Function,
    arguments_for,
    class_of,
    home_of,
    is_bound,
    is_self,
    occurrences,
    owner_of,
    parameters,
    scope_of,
)
from gradlint.fixes.tree import Tree, assigned, bound_names, callee, dotted, mentions, positional, words

if TYPE_CHECKING:
    from gradlint.fixes.aliases.origins import Origins


_INSPECTORS = ("torch.nn.utils.", *(f"builtins.{name}" for name in ("hasattr", "isinstance", "len", "print", "type")))
_DESCRIBING = words("__class__ __dict__ __doc__ __init__ __name__")
_OPENING = words("forward get insert items pop values")


class Caller(NamedTuple):
    call: cst.Call
    implicit: int
    """As `Defined.implicit`."""


def callers(origins: Origins, function: Function) -> frozenset[Caller | None]:
    """Every call of a function. None stands for those that cannot be seen, once it has been handed to other code."""
    return origins.solve(("callers", function), lambda: _callers(origins, function))


def _callers(origins: Origins, function: Function) -> Iterator[Caller | None]:
    tree = origins.project.tree_of(function)
    owner, name = scope_of(tree, function), function.name.value if isinstance(function, cst.FunctionDef) else ""
    if isinstance(function, cst.FunctionDef) and origins.bound(function.name) != {Defined(function)}:
        yield None
    if owner is tree.module and os.path.basename(tree.path) == "hubconf.py":  # `torch.hub.load` calls it by its name
        yield None
    start = readers(origins, function.name) if isinstance(function, cst.FunctionDef) else [function]
    for caller in _calls(origins, start):
        found = origins.objects(origins.of(caller.call.func)) if caller else ()
        known = {each.implicit for each in found if isinstance(each, Defined) and each.node is function}
        guessed = {int(class_of(tree, function) is not None) + (caller.implicit if caller else 0)}
        yield from (Caller(caller.call, implicit) for implicit in known or guessed) if caller else [None]
    if not isinstance(owner, cst.ClassDef) or name not in ("__init__", "forward", "__call__"):
        yield from [None] if name.startswith("__") and name.endswith("__") else []  # Python itself calls it
        return
    for heir in classes.descendants(origins, owner):
        runs = origins.attribute(frozenset({Instance(heir)}), name)
        if any(isinstance(each, Defined) and each.node is function for each in runs):
            calls = constructions(origins, heir) if name == "__init__" else _calls_of_instances(origins, heir)
            yield from (Caller(each.call, each.implicit + 1) if each else None for each in calls)


def constructions(origins: Origins, definition: cst.ClassDef) -> list[Caller | None]:
    """The calls of a class. A decorator may register it, so that a setting builds it."""
    tree = origins.project.tree_of(definition)
    is_registered = any("dataclass" not in tree.code(each.decorator) for each in definition.decorators)
    own = [*_own_names(origins, definition, "cls"), *_own_class(origins, definition)]
    calls = _calls(origins, [*readers(origins, definition.name), *own])
    return calls + [None] * is_registered


def instances(origins: Origins, definition: cst.ClassDef) -> list[cst.CSTNode] | None:
    """The expressions that give an instance of a class, `self` among them; None if some cannot be seen."""
    calls = constructions(origins, definition)
    made = (each.call for each in calls if each and callee(each.call) != "partial")
    return None if None in calls else [*made, *_own_names(origins, definition, "self")]


def _own_names(origins: Origins, definition: cst.ClassDef, name: str) -> Iterator[cst.Name]:
    for each in classes.lineage(origins, definition):
        tree = origins.project.tree_of(each)
        names = (node for node in tree.names.get(name, ()) if not is_bound(tree, node))
        yield from (node for node in names if tree.enclosing(node, cst.ClassDef) is each)


def _own_class(origins: Origins, definition: cst.ClassDef) -> Iterator[cst.CSTNode]:
    """Each `self.__class__` and `type(self)` that is called."""
    parent = origins.project.parent
    for name in _own_names(origins, definition, "self"):
        node = parent(name) if isinstance(parent(name), cst.Attribute) else parent(parent(name))
        is_class = dotted(node) == "self.__class__" or (isinstance(node, cst.Call) and dotted(node.func) == "type")
        yield from [node] if is_class and isinstance(parent(node), cst.Call) else []


def _calls_of_instances(origins: Origins, definition: cst.ClassDef) -> list[Caller | None]:
    made = instances(origins, definition)
    is_driven = any(base != Library("torch.nn.Module") for base in classes.outside_bases(origins, definition))
    return [None] if made is None else _calls(origins, made) + [None] * is_driven


def _calls(origins: Origins, start: Iterable[cst.CSTNode]) -> list[Caller | None]:
    """The calls that a value reaches, with None for each place where it gets out of sight."""
    found: list[Caller | None] = []
    for node in ends(origins, start):
        parent = origins.project.parent(node)
        outer = origins.project.parent(parent)
        if isinstance(parent, cst.Call):
            found.append(Caller(parent, 0))
        elif isinstance(outer, cst.Call) and callee(outer) == "partial" and outer.args[0] is parent:
            later = origins.solve(("partial", outer), partial(_calls, origins, [outer]))
            given = len(positional(outer)) - 1
            found += [Caller(outer, -1), *(each and Caller(each.call, each.implicit + given) for each in later)]
        elif _is_protocol(parent) if isinstance(parent, cst.Attribute) else not is_only_named(origins, node):
            found.append(None)
    return found


def _is_protocol(attribute: cst.Attribute) -> bool:
    """Such as `__call__` or `__getitem__`, which do what an operator does."""
    return attribute.attr.value.startswith("__") and attribute.attr.value not in _DESCRIBING


def is_only_named(origins: Origins, node: cst.CSTNode) -> bool:
    """Whether the value is tested, printed, inherited from or named in an annotation, and goes no further."""
    tree = origins.project.tree_of(node)
    parent = tree.parent(node)
    if isinstance(parent, cst.Element):
        node = tree.parent(parent)
        parent = tree.parent(node)
    if isinstance(parent, cst.IfExp):
        return node is parent.test
    if isinstance(parent, cst.Arg):
        outer = tree.parent(parent)
        return not isinstance(outer, cst.Call) or dotted(outer.func) in ("isinstance", "issubclass", "super", "print")
    tests = (cst.Comparison, cst.ComparisonTarget, cst.If, cst.UnaryOperation, cst.Expr, cst.NameItem)
    return isinstance(parent, tests) or tree.enclosing(node, cst.Annotation) is not None


def ends(origins: Origins, start: Iterable[cst.CSTNode], *, into_attributes: bool = True) -> list[cst.CSTNode]:
    """The expressions that a value may reach through variables, attributes, arguments and returns, and no further."""
    pending, found = list(dict.fromkeys(start)), []
    seen = set(pending)
    for node in pending:
        is_stored = cst.Attribute in map(type, assigned(origins.project.parent(node)))
        onward = _onward(origins, node) if into_attributes or not is_stored else None
        if onward is None:
            found.append(node)
        else:
            pending += [each for each in dict.fromkeys(onward) if each not in seen]
            seen.update(onward)
    return found


def _onward(origins: Origins, node: cst.CSTNode) -> list[cst.CSTNode] | None:
    tree = origins.project.tree_of(node)
    parent = tree.parent(node)
    if isinstance(parent, cst.Assign | cst.AnnAssign):
        targets = assigned(parent)
        is_simple = all(isinstance(each, cst.Name | cst.Attribute) for each in targets)
        return [reader for each in targets for reader in readers(origins, each)] if is_simple else None
    if isinstance(parent, cst.BooleanOperation) or (isinstance(parent, cst.IfExp) and node is not parent.test):
        return [parent]
    if isinstance(parent, cst.Param):
        return readers(origins, parent.name)
    if isinstance(parent, cst.Return) and isinstance(function := owner_of(tree, parent), cst.FunctionDef):
        calls = callers(origins, function)
        return None if None in calls else [each.call for each in calls if each]
    if isinstance(parent, cst.Attribute) and parent.attr.value in library.MODULE_SETTERS:
        return [outer] if isinstance(outer := tree.parent(parent), cst.Call) else None
    if isinstance(parent, cst.Arg) and not parent.star and isinstance(call := tree.parent(parent), cst.Call):
        return [call] if callee(call) == "deepcopy" else _receivers(origins, call, parent)
    return None


def _receivers(origins: Origins, call: cst.Call, argument: cst.Arg) -> list[cst.CSTNode] | None:
    """The readers of the parameters that an argument fills, if the project defines all that the call may run."""
    found: list[cst.CSTNode] = []
    pending = list(results.callees(origins, origins.of(call.func)))
    for each in pending:
        if not isinstance(each, Defined):
            return None
        if isinstance(each.node, cst.ClassDef):
            pending += origins.attribute(frozenset({Instance(each.node)}), "__init__")
            continue
        for parameter in parameters(each.node):
            if argument in arguments_for(call, each.node, parameter, each.implicit):
                if parameter in (each.node.params.star_arg, each.node.params.star_kwarg):
                    return None
                found += readers(origins, parameter.name)
    return found


def readers(origins: Origins, target: cst.CSTNode) -> list[cst.CSTNode]:
    """The expressions, in any file, that may read what a variable or an attribute is given."""
    return list(origins.solve(("readers", target), lambda: _readers(origins, target)))


def _readers(origins: Origins, target: cst.CSTNode) -> Iterator[cst.CSTNode]:
    tree = origins.project.tree_of(target)
    is_member = isinstance(target, cst.Attribute) or (
        isinstance(target, cst.Name) and isinstance(home_of(tree, target), cst.ClassDef | cst.Module)
    )
    if is_member and origins.project.may_read_unseen(dotted(getattr(target, "attr", target))):
        yield tree.statement(target)  # no use that anything knows, so the value counts as out of sight
    if isinstance(target, cst.Attribute):
        owner = tree.enclosing(target, cst.ClassDef) if is_self(tree, target.value) else None
        yield from _member_readers(origins, tree, owner, target.attr.value)
        yield from _called_children(origins, owner) if owner else ()
        return
    assert isinstance(target, cst.Name)
    home = home_of(tree, target)
    yield from (each for each in occurrences(tree, home, target.value) if _is_read(tree, each))
    if isinstance(home, cst.ClassDef):
        yield from _member_readers(origins, tree, home, target.value)
    elif home is tree.module:
        yield from _importers(origins, tree, target)


def _is_read(tree: Tree, node: cst.CSTNode) -> bool:
    return not is_bound(tree, node) and tree.enclosing(node, cst.ImportAlias) is None


def _importers(origins: Origins, home: Tree, target: cst.Name) -> Iterator[cst.CSTNode]:
    wanted = origins.of(target)
    for tree in origins.project.trees_naming(target.value):
        for node in () if tree is home else (*tree.names.get(target.value, ()), *tree.attributes.get(target.value, ())):
            alias = tree.parent(node)
            if isinstance(alias, cst.ImportAlias) and alias.asname:
                renamed = alias.asname.name
                yield from () if wanted.isdisjoint(origins.bound(renamed)) else readers(origins, renamed)
            elif _is_read(tree, node) and not wanted.isdisjoint(origins.of(node)):
                yield node
    for tree in {*origins.project.trees_naming(target.value), *origins.project.trees_naming(ANY_NAME)}:
        for each in reflection.accesses(tree):
            if not each.is_store and each.may_name(target.value):
                owners = origins.of(each.owner) if each.owner else one(Package(os.path.splitext(tree.path)[0]))
                modules = frozenset(owner for owner in owners if isinstance(owner, Package))
                yield from () if wanted.isdisjoint(origins.attribute(modules, target.value) - UNKNOWN) else [each.value]


def _called_children(origins: Origins, owner: cst.ClassDef) -> Iterator[cst.CSTNode]:
    """Where a list of the children of one of the class's instances may lead to a call of them."""
    project, heirs = origins.project, classes.descendants(origins, owner)
    trees = {project.tree_of(each) for heir in heirs for each in classes.lineage(origins, heir)}
    for tree in trees.union(*map(project.trees_naming, reflection.CHILDREN)):
        for module, listed in reflection.listings(tree, reflection.CHILDREN):
            called = may_call(origins, listed)
            yield from called if called and classes.may_be(origins, module, map(Instance, heirs)) else ()


def may_call(origins: Origins, listed: cst.CSTNode) -> list[cst.CSTNode]:
    """Where the layers of one of the `reflection.listings` are called or handed on, and not only looked at."""
    start = loop_items(origins, listed)
    return [node for node in ends(origins, [listed] if start is None else start) if not _is_looked_at(origins, node)]


def loop_items(origins: Origins, target: cst.CSTNode) -> list[cst.CSTNode] | None:
    """The expressions that read the items which a loop takes. None unless the node is a loop's target."""
    loop = origins.project.parent(target)
    if not isinstance(loop, cst.For | cst.CompFor) or loop.target is not target:
        return None
    names, is_zipped = bound_names(target), bool(mentions(loop.iter, "zip"))
    # Before the item comes its name or its number.
    return [each for name in (names if is_zipped else names[-1:]) for each in readers(origins, name)]


def _is_looked_at(origins: Origins, node: cst.CSTNode) -> bool:
    parent = origins.project.parent(node)
    if isinstance(parent, cst.Attribute):
        return parent.attr.value not in _OPENING and not _is_protocol(parent)
    if isinstance(parent, cst.Arg) and isinstance(call := origins.project.parent(parent), cst.Call):
        return all(isinstance(each, Library) and each.name.startswith(_INSPECTORS) for each in origins.of(call.func))
    return is_only_named(origins, node)


def _member_readers(origins: Origins, home: Tree, owner: cst.ClassDef | None, name: str) -> Iterator[cst.CSTNode]:
    """Each `x.name` where `x` may be an instance of the class or of a subclass; any at all, without a class."""
    heirs = classes.descendants(origins, owner) if owner else frozenset()
    kin = {each for heir in heirs for each in classes.lineage(origins, heir)}
    wanted = [kind(each) for each in heirs for kind in (Instance, Defined)]
    trees = {home, *map(origins.project.tree_of, kin)}
    named = () if name == "__init__" else origins.project.trees_naming(name)
    for tree in trees.union(named):
        for node in (node for node in tree.attributes.get(name, ()) if _is_read(tree, node)):
            if isinstance(node.value, cst.Call) and dotted(node.value.func) == "super":
                found = [each.node for each in origins.of(node) if isinstance(each, Defined)]
                is_ours = any(scope_of(origins.project.tree_of(each), each) is owner for each in found)
            elif is_self(tree, node.value):
                is_ours = owner is None or tree.enclosing(node, cst.ClassDef) in kin
            else:
                is_ours = owner is None or classes.may_be(origins, node.value, wanted)
            if is_ours:
                yield node
    for tree in trees.union(*(origins.project.trees_naming(each.name.value) for each in heirs), named):
        for each in reflection.accesses(tree):
            if each.owner and not each.is_store and each.may_name(name) and name != "__init__":
                # A computed name on an object of which nothing is known is nearly always a setting's.
                owners = origins.objects(origins.of(each.owner))
                if each.is_deep or not owners.isdisjoint([*wanted, *[Kind.UNKNOWN] * each.is_literal]):
                    yield each.value
