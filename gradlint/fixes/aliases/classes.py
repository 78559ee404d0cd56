"""The project's classes: their ancestors and subclasses, and what their members may be."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import libcst as cst

from gradlint.fixes.aliases import library, results
from gradlint.fixes.aliases.origin_kinds import (
    NOTHING,
    UNKNOWN,
    Defined,
    Found,
    Instance,
    Kind,
    Layer,
    Library,
    Origin,
    one,
)
from gradlint.fixes.aliases.outline import ANY_NAME, LISTINGS
from gradlint.fixes.aliases.reflection import Access, accesses
from gradlint.fixes.aliases.scopes import class_of, has_decorator, is_bound, is_self, occurrences
from gradlint.fixes.tree import Tree, callee, dotted, walk

if TYPE_CHECKING:
    from gradlint.fixes.aliases.origins import Origins

_ANY_LAYER = frozenset({Kind.CHOSEN, Kind.UNKNOWN})
_OF_MODULES = ("__init__", "__call__")
_INTERCEPTORS = ("__getattr__", "__getattribute__", "__setattr__")


def bases(origins: Origins, definition: cst.ClassDef) -> Found:
    return origins.objects(origins.of_all(definition.bases))


def lineage(origins: Origins, definition: cst.ClassDef) -> list[cst.ClassDef]:
    """The class and its ancestors in the project."""
    found = [definition]
    for each in found:
        found += [base for base in _classes(bases(origins, each)) if base not in found]
    return found


def outside_bases(origins: Origins, definition: cst.ClassDef) -> Found:
    """Its ancestors that the project does not define."""
    found = (base for each in lineage(origins, definition) for base in bases(origins, each))
    return frozenset(base for base in found if not isinstance(base, Defined))


def descendants(origins: Origins, definition: cst.ClassDef) -> frozenset[cst.ClassDef]:
    """The class and its subclasses."""

    def answer() -> Iterable[cst.ClassDef]:
        yield definition
        for tree in set(map(origins.project.tree_of, origins.reach(definition.name))):
            for other in tree.classes:
                if definition in _classes(bases(origins, other)):
                    yield from descendants(origins, other)

    return origins.solve(("descendants", definition), answer)


def explicit_receivers(origins: Origins, definition: cst.ClassDef, method: cst.FunctionDef) -> list[cst.CSTNode]:
    """The `other` in each `Class.method(other, x)`."""
    parent = origins.project.parent
    found = (parent(node) for node in origins.reach(definition.name))
    named = (node for node in found if isinstance(node, cst.Attribute) and node.attr.deep_equals(method.name))
    return [call.args[0] for call in map(parent, named) if isinstance(call, cst.Call) and call.args]


def _classes(found: Found) -> list[cst.ClassDef]:
    return [each.node for each in found if isinstance(each, Defined) and isinstance(each.node, cst.ClassDef)]


def member(origins: Origins, owner: Instance | Defined, name: str) -> Found:
    """What an attribute of an instance or of a class may be."""
    definition = owner.definition if isinstance(owner, Instance) else owner.node
    if not isinstance(definition, cst.ClassDef):
        return UNKNOWN
    hidden = UNKNOWN if origins.project.may_store_unseen(name) else NOTHING

    def answer() -> Found:
        ancestry = lineage(origins, definition)
        found = declared(origins, ancestry, name, on_instance=isinstance(owner, Instance))
        if isinstance(owner, Instance):
            found |= _assigned(origins, owner, ancestry, name)
            if any(_is_declared(origins, ancestry, each) for each in _INTERCEPTORS) and not _is_project_code(found):
                found |= UNKNOWN
        if _is_declared(origins, ancestry, name) or _mentions_on_self(origins, ancestry, name, stored=True):
            return found
        return found | _from_outside(origins, definition, name)

    return origins.solve((owner, name), answer) | hidden


def inherited(origins: Origins, node: cst.Attribute) -> Found:
    """`super().name`. With several bases, the next class may be any other one in a subclass's lineage."""
    definition, name = origins.project.tree_of(node).enclosing(node, cst.ClassDef), node.attr.value
    if definition is None:
        return UNKNOWN
    kin = descendants(origins, definition)
    others = list({each: None for heir in kin for each in lineage(origins, heir) if each not in kin})
    if _is_declared(origins, others, name):
        own = lineage(origins, definition)[1:]
        return declared(origins, own, name, on_instance=True) | declared(origins, others, name, on_instance=True)
    return _from_outside(origins, definition, name)


def _is_declared(origins: Origins, ancestry: list[cst.ClassDef], name: str) -> bool:
    return any(occurrences(origins.project.tree_of(each), each, name) for each in ancestry)


def declared(origins: Origins, ancestry: list[cst.ClassDef], name: str, *, on_instance: bool) -> Found:
    """What the bodies of these classes bind a name to, unless another of them overrides it."""
    holders = [each for each in ancestry if _is_declared(origins, [each], name)]
    hidden = {ancestor for each in holders for ancestor in lineage(origins, each)[1:]}
    found = set[Origin]()
    for holder in (each for each in holders if each not in hidden):
        tree = origins.project.tree_of(holder)
        if any(isinstance(tree.parent(each), cst.AnnAssign) for each in occurrences(tree, holder, name)):
            is_record = holder.decorators or outside_bases(origins, holder) - {Library("torch.nn.Module")}
            found |= UNKNOWN if is_record else NOTHING  # a dataclass or a named tuple takes its fields from its callers
        for each in origins.variable(tree, holder, name):
            if not isinstance(each, Defined) or class_of(tree, each.node) is None:
                found.add(each)
            elif has_decorator(each.node, "property"):
                found |= results.returned(origins, each.node)
            else:
                found.add(Defined(each.node, int(on_instance or has_decorator(each.node, "classmethod"))))
    return frozenset(found)


def _from_outside(origins: Origins, definition: cst.ClassDef, name: str) -> Found:
    """A member that only an ancestor in a library can have."""
    found = set[Origin]()
    for base in outside_bases(origins, definition):
        kind = base.name if isinstance(base, Library) else ""
        if name == "apply" and kind.startswith("torch.autograd."):
            ancestry = lineage(origins, definition)
            forward = declared(origins, ancestry, "forward", on_instance=False)
            forward = UNKNOWN if _is_declared(origins, ancestry, "setup_context") else forward  # which may keep them
            found |= {Defined(each.node, 1) if isinstance(each, Defined) else each for each in forward}
        elif name == "forward" and (library.layer(kind) or library.last(kind) == "Sequential"):
            found |= {Layer(kind, call) for call in _initialisations(origins, definition)} or UNKNOWN
        elif name == "weight" and library.layer(kind):
            found.add(Kind.TENSOR)
        elif name not in _OF_MODULES:
            found.add(Kind.UNKNOWN)
    return frozenset(found) or (one(Library(f"torch.nn.Module.{name}")) if name in _OF_MODULES else UNKNOWN)


def _initialisations(origins: Origins, definition: cst.ClassDef) -> list[cst.Call]:
    """The calls of a library's `__init__` in a class, unless it may override what the library's `forward` calls."""
    nodes = [node for each in lineage(origins, definition) for node in walk(each)]
    if any(isinstance(node, cst.FunctionDef) and re.match("_(?!_init__)", node.name.value) for node in nodes):
        return []
    calls = (node for node in nodes if isinstance(node, cst.Call) and callee(node) == "__init__")
    return [each for each in calls if not _is_project_code(origins.of(each.func))]


def _is_project_code(found: Found) -> bool:
    return any(isinstance(each, Defined) for each in found)


def _mentions_on_self(origins: Origins, ancestry: list[cst.ClassDef], name: str, *, stored: bool) -> list[cst.CSTNode]:
    """Each `self.name` in these classes, and the value in each `self.register_buffer("name", value)`."""
    found: list[cst.CSTNode] = []
    for definition in ancestry:
        tree = origins.project.tree_of(definition)
        for node in tree.attributes.get(name, ()):
            if dotted(node.value) == "self" and definition in tree.ancestors(node):
                found += [node] if is_bound(tree, node) or not stored else []
        for each in accesses(tree):
            if each.is_store and each.is_literal and each.may_name(name) and _is_on_self(tree, each, [definition]):
                found.append(each.value)
    return found


def _is_on_self(tree: Tree, access: Access, ancestry: list[cst.ClassDef]) -> bool:
    return is_self(tree, access.owner) and not set(ancestry).isdisjoint(tree.ancestors(access.value))


def _assigned(origins: Origins, owner: Instance, ancestry: list[cst.ClassDef], name: str) -> Found:
    """What the instance's own methods, and any other code, may put in an attribute."""
    own = _mentions_on_self(origins, ancestry, name, stored=False)
    mentions = [node for node in own if isinstance(node, cst.Attribute)]
    for tree in origins.project.trees_storing(name):
        others = [node for node in tree.attributes.get(name, ()) if not is_self(tree, node.value)]
        mentions += [node for node in others if may_be(origins, node.value, {owner})]
        changed = origins.objects(origins.of_all(node.value for node in others if is_bound(tree, node)))
        if not changed.isdisjoint(map(Defined, ancestry)):
            return UNKNOWN  # it is replaced on the class
    found = origins.held(mentions) | origins.of_all(node for node in own if not isinstance(node, cst.Attribute))
    return found | _replacements(origins, owner, ancestry, name, found)


def _replacements(origins: Origins, owner: Instance, ancestry: list[cst.ClassDef], name: str, held: Found) -> Found:
    """What `setattr(model, name, value)` and its like may swap in."""
    found, project = set[Origin](), origins.project
    is_layer = any(isinstance(each, Layer | Instance) or each is Kind.CHOSEN for each in held)
    for tree in {*project.trees_storing(ANY_NAME), *map(project.tree_of, ancestry)}:
        for each in accesses(tree):
            may_apply = each.is_literal or is_layer or not each.keeps_kind
            if not (each.is_store and each.owner and may_apply and each.may_name(name)):
                continue
            if is_self(tree, each.owner) and not each.is_deep:
                is_ours, is_unknown = _is_on_self(tree, each, ancestry), False
            elif not held and not re.search(rf"""["'.]{name}["']""", tree.text):
                continue  # code that patches a method spells its name, and tracing every owner reads too many files
            else:
                owners = origins.objects(origins.of(each.owner))
                is_ours = not owners.isdisjoint([owner, *map(Defined, ancestry)])
                is_unknown = each.is_deep or Kind.UNKNOWN in owners
            if (is_ours and not each.keeps_kind) or (each.is_literal and (is_ours or is_unknown)):
                found |= origins.of(each.value)
            elif is_layer and (is_ours or is_unknown):
                # If nothing hints at layers, an unknown value for an unknown name of an unknown object is a setting.
                values = origins.objects(origins.of(each.value))
                is_hinted = is_ours or each.keeps_kind or any(map(tree.attributes.get, LISTINGS))
                found |= {it for it in values if isinstance(it, Layer | Instance) or (is_hinted and it in _ANY_LAYER)}
    return frozenset(found)


def may_be(origins: Origins, node: cst.CSTNode, wanted: Iterable[Origin]) -> bool:
    found = origins.objects(origins.of(node))
    return not found.isdisjoint({*wanted, Kind.UNKNOWN})
