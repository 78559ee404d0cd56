"""What other code does to a container, wherever it has been handed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from gradlint.fixes.aliases import library, uses
from gradlint.fixes.aliases.origin_kinds import NOTHING, UNKNOWN, Defined, Found, Instance, Items, Layer, Library, one
from gradlint.fixes.aliases.outline import ADDING_METHODS
from gradlint.fixes.aliases.project import Project
from gradlint.fixes.aliases.reflection import accesses, in_turn
from gradlint.fixes.aliases.scopes import is_bound, is_self
from gradlint.fixes.tree import callee, words

if TYPE_CHECKING:
    from gradlint.fixes.aliases.origins import Origins

_REMOVING_METHODS = ("clear", "pop")
_DISPLAYS = (cst.List, cst.Dict, cst.ListComp, cst.DictComp)
_PLAIN = words("OrderedDict dict list")
_KEEPING_NO_CONTAINER = (
    *(cst.Subscript, cst.Attribute, cst.For, cst.CompFor, cst.StarredElement, cst.StarredDictElement),
    *(cst.BinaryOperation, cst.AugAssign, cst.Index, cst.FormattedStringExpression, cst.Call),
)


def with_edits(origins: Origins, node: cst.CSTNode, made: Found) -> Found:
    """If the node makes a container: also what it is once items have been put in or taken out."""
    name = callee(node) if isinstance(node, cst.Call) else ""
    is_plain = isinstance(node, _DISPLAYS) or name in _PLAIN
    if not (is_plain or name in library.CONTAINERS) or not any(map(_is_container, made)):
        return made
    return edited(origins, [node], made, is_plain=is_plain)


def edited(origins: Origins, start: list[cst.CSTNode], made: Found, *, is_plain: bool) -> Found:
    ends = uses.ends(origins, start, into_attributes=not is_plain)  # there are too many to follow them all that far
    lost = [end for end in ends if is_plain and _is_out_of_sight(origins, end)]
    return made | _edits(origins, ends, made) | _with_any_item(origins, lost)


def edits_of_heir(origins: Origins, owner: Instance | Defined, forward: Found) -> Found:
    """The same for an instance of a subclass of `Sequential`, as what its `forward` may run."""
    if not isinstance(owner, Instance) or not any(map(_is_container, forward)):
        return NOTHING

    def answer() -> Found:
        made = uses.instances(origins, owner.definition)
        return UNKNOWN if made is None else _edits(origins, uses.ends(origins, made), forward)

    return origins.solve(("edits", owner, forward), answer)


def additions(project: Project, mention: cst.CSTNode) -> list[cst.CSTNode]:
    """What `mention.append(x)` or `mention[k] = x` puts into a container."""
    parent = project.parent(mention)
    if isinstance(parent, cst.Subscript) and is_bound(project.tree_of(parent), parent):
        return [parent]
    call = project.parent(parent)
    if isinstance(parent, cst.Attribute) and parent.attr.value in ADDING_METHODS and isinstance(call, cst.Call):
        return list(call.args if parent.attr.value == "update" else call.args[-1:])
    return []


def has_key(project: Project, entry: cst.CSTNode) -> bool:
    """Whether one of the nodes of an `Items` may be put into a dictionary."""
    holder = project.parent(entry)
    if isinstance(holder, cst.Call) and isinstance(entry, cst.Arg):
        return callee(holder) in ("OrderedDict", "dict", "setdefault", "update") or entry.keyword is not None
    is_stored = isinstance(entry, cst.Subscript) and is_bound(project.tree_of(entry), entry)
    return is_stored or isinstance(holder, cst.Dict | cst.DictComp)


def _is_container(origin: object) -> bool:
    return isinstance(origin, Items) or (isinstance(origin, Layer) and library.last(origin.name) == "Sequential")


def _edits(origins: Origins, ends: list[cst.CSTNode], made: Found) -> Found:
    """If it is edited, none of its entries is sure."""
    added = [each for end in ends for each in _put_into(origins, end)]
    if any(_takes_out(origins, end) for end in ends):
        added += [given for each in made if isinstance(each, Layer) for given in each.constructor.args]
    found = one(Items(tuple(added))) if added else NOTHING
    inner, seen, changed = ends, set(ends), []
    while inner := [each for each in _items(origins, inner) if each not in seen]:
        seen.update(inner)
        changed += [each for each in inner if _put_into(origins, each) or _takes_out(origins, each)]
    is_nested = changed and any(map(_is_container, origins.elements(made | found)))
    return found | _with_any_item(origins, changed) if is_nested else found


def _with_any_item(origins: Origins, places: list[cst.CSTNode]) -> Found:
    """A statement is no expression, and so stands for anything."""
    return frozenset(Items((origins.project.tree_of(each).statement(each),)) for each in places[:1])


def _put_into(origins: Origins, container: cst.CSTNode) -> list[cst.CSTNode]:
    tree = origins.project.tree_of(container)
    added = additions(origins.project, container)
    added += [each.value for each in accesses(tree) if each.is_store and each.owner is container]
    if isinstance(part := tree.parent(container), cst.Attribute) and is_bound(tree, part):
        value = getattr(tree.statement(part), "value", part)
        is_setting = is_self(tree, container) and not {Layer, Instance} & set(map(type, origins.of(value)))
        added += [] if is_setting else [value]
    return added


def _takes_out(origins: Origins, container: cst.CSTNode) -> bool:
    part = origins.project.parent(container)
    is_deleted = isinstance(part, cst.Subscript | cst.Attribute) and isinstance(origins.project.parent(part), cst.Del)
    return is_deleted or (isinstance(part, cst.Attribute) and part.attr.value in _REMOVING_METHODS)


def _items(origins: Origins, containers: list[cst.CSTNode]) -> list[cst.CSTNode]:
    """The expressions that give items of these: by subscript, or in a loop."""
    found: list[cst.CSTNode] = []
    for container in containers:
        tree = origins.project.tree_of(container)
        part = tree.parent(container)
        is_read = isinstance(part, cst.Subscript) and not is_bound(tree, part)
        found += [part] if is_read else uses.loop_items(origins, in_turn(tree, container)) or []
    return uses.ends(origins, found, into_attributes=False)


def _is_out_of_sight(origins: Origins, container: cst.CSTNode) -> bool:
    """Whether code that is not followed may add to it."""
    parent = origins.project.parent(container)
    if isinstance(parent, cst.Arg) and isinstance(call := origins.project.parent(parent), cst.Call):
        called = (each.name if isinstance(each, Library) else "" for each in origins.of(call.func))
        is_read = all(name.startswith(("builtins.", "collections.", "torch.", "Tensor.")) for name in called)
        return not (is_read or parent.star or callee(call) in ("extend", "update"))
    return not isinstance(parent, _KEEPING_NO_CONTAINER) and not uses.is_only_named(origins, container)
