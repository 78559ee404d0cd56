"""The proof that a layer can be built with `inplace=False`: nothing sees the write in any call of it."""

from __future__ import annotations

import libcst as cst

from gradlint.fixes import proofs
from gradlint.fixes.aliases import classes, effects, layers, library, reflection, uses
from gradlint.fixes.aliases.liveness import is_seen_later
from gradlint.fixes.aliases.memory import is_outside, outside, overlap
from gradlint.fixes.aliases.origin_kinds import Defined, Instance, Items, Kind, Layer, Library, one
from gradlint.fixes.aliases.origins import Origins
from gradlint.fixes.aliases.outline import ADDING_METHODS
from gradlint.fixes.aliases.project import Project
from gradlint.fixes.aliases.scopes import Function, by_position, is_bound, is_self
from gradlint.fixes.aliases.sharing import Aliases
from gradlint.fixes.tree import Tree, Unproven, callee, keyword, positional
from gradlint.fixes.write_syntax import is_repeated, require_same_graph, site_of

_SEEN_TO_ELSEWHERE = (*reflection.DESCENDANTS, *reflection.HOOK_METHODS)
_INPUT = "the container's input"


def layer_out_of_place(aliases: Aliases, tree: Tree, constructor: cst.CSTNode) -> None:
    assert isinstance(constructor, cst.Call)
    origins = aliases.origins
    _require_no_walk(origins)
    proofs.require_plain_flag(constructor)
    built = origins.objects(origins.of(constructor.func))
    rows = [library.layer(each.name) if isinstance(each, Library) else None for each in built - {Kind.CHOSEN}]
    is_spelled_out = keyword(constructor, "inplace") or (positional(constructor) and Kind.CHOSEN not in built)
    if not all(row and row.in_place for row in rows) or (Kind.CHOSEN in built and not is_spelled_out):
        raise Unproven("it may build something other than one of torch's in-place layers")
    if layers.is_hooked(aliases, origins.of(constructor)) or _is_flag_used(aliases.project):
        raise Unproven("a hook may see the layer's input, or other code may read or set `inplace`")
    _require_private_inputs(aliases, [constructor], set())


def _require_private_inputs(aliases: Aliases, module: list[cst.CSTNode], seen: set[cst.CSTNode]) -> None:
    """`module` gives the layer, or a container whose own input may get as far as the layer."""
    origins = aliases.origins
    ends = [node for node in uses.ends(origins, module) if not uses.is_only_named(origins, node)]
    if not ends:
        raise Unproven("its calls lie outside the project")
    for node in set(ends) - seen:
        seen.add(node)
        tree, parent = aliases.project.tree_of(node), aliases.project.parent(node)
        if isinstance(parent, cst.Call):
            _require_private_input(aliases, tree, parent)
        elif not _is_harmless(origins, parent):
            for container, before in _places(origins, tree, parent):
                made = _made_by(origins, container)
                _require_whole(origins, made, 0, set())
                given = effects.through(aliases, layers.entries(origins, before, node), outside(root=_INPUT))
                if is_outside(given.result) or overlap(given.result, given.kept):
                    raise Unproven("the layer before it may keep its result")
                if any(region.root == _INPUT for region in given.result):
                    _require_private_inputs(aliases, made, seen)


def _is_harmless(origins: Origins, use: cst.CSTNode, *others: str) -> bool:
    """Whether it is an attribute that gets at none of a module's layers. A `Sequential` may have one of any name."""
    if not isinstance(use, cst.Attribute):
        return False
    is_own = is_self(origins.project.tree_of(use), use.value) and origins.project.has_member(use.attr.value)
    return is_own or use.attr.value in (*library.MODULE_READERS, *_SEEN_TO_ELSEWHERE, *others)


def _require_no_walk(origins: Origins) -> None:
    """`modules()` and a path reach into every container, so what they give must not be called."""
    project = origins.project
    for tree in {
        each for name in (*reflection.DESCENDANTS, "get_submodule") for each in project.trees_spelling(name + "(")
    }:
        found = [listed for _, listed in reflection.listings(tree, reflection.DESCENDANTS)]
        found += [each.value for each in reflection.accesses(tree) if each.is_deep and not each.is_store]
        if any(uses.may_call(origins, each) for each in found):
            raise Unproven("the layer may be reached by a walk over the model, and called there")
    for tree in project.trees_spelling("getattr("):
        reads = (each for each in reflection.accesses(tree) if not (each.is_store or each.is_literal))
        found = [each.value for each in reads if each.owner and classes.may_be(origins, each.owner, ())]
        if any(isinstance(project.parent(end), cst.Call) for end in uses.ends(origins, found)):
            raise Unproven("the layer may be fetched by a computed name, and called")
    for tree in project.trees_spelling(".apply("):
        given = origins.of_all(call.args[0] for call in tree.calls.get("apply", ()) if len(call.args) == 1)
        if any(_may_call_its_argument(origins, each) for each in given if isinstance(each, Defined)):
            raise Unproven("the layer may be called by a function that is applied to the model")


def _may_call_its_argument(origins: Origins, function: Defined) -> bool:
    taken = by_position(function.node)[function.implicit :][:1] if isinstance(function.node, Function) else []
    return any(uses.may_call(origins, reader) for each in taken for reader in uses.readers(origins, each.name))


def _is_flag_used(project: Project) -> bool:
    trees = project.trees_spelling(".inplace")
    return project.may_store_unseen("inplace") or not all(
        is_self(tree, node.value) for tree in trees for node in tree.attributes.get("inplace", ())
    )


def _require_private_input(aliases: Aliases, tree: Tree, call: cst.Call) -> None:
    site = site_of(aliases, call)
    proofs.require_private_target(aliases, tree, site, apart_from=call)
    require_same_graph(tree, site)
    if site.is_statement or is_repeated(tree, site):
        raise Unproven("a call of the layer is there for its side effect")
    if site.variable and is_seen_later(tree, site.statement, site.variable, call):
        raise Unproven("the input of a call of the layer is read afterwards")


def _places(origins: Origins, tree: Tree, entry: cst.CSTNode) -> list[tuple[cst.Call, list[layers.Step]]]:
    """Each `Sequential` that an argument or an element goes into, with the layers before it."""
    found = []
    for call in (*tree.calls.get("Sequential", ()), *tree.calls.get("__init__", ())):
        steps = layers.steps(origins, call) if tree.scope(call) is tree.scope(entry) else []
        if (entry, True) in steps:
            found.append((call, steps[: steps.index(layers.Step(entry, True))]))
    if not found:
        raise Unproven("the layer is handed on, so not all of its calls can be seen")
    return found


def _made_by(origins: Origins, container: cst.Call) -> list[cst.CSTNode]:
    """The expressions that give the container. `super().__init__(*layers)` makes one of every instance."""
    if callee(container) != "__init__":
        return [container]
    definition = origins.project.tree_of(container).enclosing(container, cst.ClassDef)
    made: list[cst.CSTNode] = []
    for heir in classes.descendants(origins, definition) if definition else ():
        runs = origins.attribute(one(Instance(heir)), "forward")
        found = uses.instances(origins, heir)
        if found is None or not all(isinstance(each, Layer) for each in runs):
            raise Unproven("the container's layers may be called in other ways")
        made += found
    return made


def _require_whole(origins: Origins, value: list[cst.CSTNode], depth: int, seen: set[cst.CSTNode]) -> None:
    """Nothing may run a container's layers one by one. `value` holds it inside `depth` other containers."""
    for node in set(uses.ends(origins, value)) - seen:
        seen.add(node)
        tree, parent = origins.project.tree_of(node), origins.project.parent(node)
        if isinstance(parent, cst.Call) or uses.is_only_named(origins, node):
            continue
        outer = tree.parent(parent)
        if _is_harmless(origins, parent, *(ADDING_METHODS if depth else ("append", "extend")), "forward"):
            continue
        is_read = isinstance(parent, cst.Subscript) and not is_bound(tree, parent) and not isinstance(outer, cst.Del)
        if is_read and not depth and not uses.may_call(origins, parent):
            continue  # as in `layers[0].weight`
        if isinstance(parent, cst.Subscript) and depth:
            is_slice = any(isinstance(each.slice, cst.Slice) for each in parent.slice)
            _require_whole(origins, [parent], depth - (not is_slice), seen)
        elif depth and (items := uses.loop_items(origins, reflection.in_turn(tree, node))) is not None:
            _require_whole(origins, items, depth - 1, seen)
        else:
            holder, levels = _holder(origins, parent, outer)
            if depth + levels < 1:
                raise Unproven("the container's layers may be run one by one")
            _require_whole(origins, holder, depth + levels, seen)


def _holder(origins: Origins, entry: cst.CSTNode, outer: cst.CSTNode) -> tuple[list[cst.CSTNode], int]:
    """The container that a value is put into, and by how much that deepens its nesting."""
    levels = int(not getattr(entry, "star", "") and not isinstance(entry, cst.StarredElement))
    if isinstance(entry, cst.ListComp):
        return [entry], 1
    if isinstance(outer, cst.List | cst.Tuple | cst.Dict):
        return [outer], levels
    if isinstance(entry, cst.Arg) and isinstance(outer, cst.Call):
        if isinstance(outer.func, cst.Attribute) and callee(outer) in ADDING_METHODS - {"extend", "update"}:
            owner = outer.func.value
            if isinstance(owner, cst.Name | cst.Attribute) and Instance not in map(type, origins.of(owner)):
                return uses.readers(origins, owner), 1
        elif callee(outer) in library.LAYER_LISTS:
            return [outer], 0
        elif all(isinstance(each, Layer | Items) for each in origins.of(outer)):
            return [outer], levels
    raise Unproven("the container is handed on, so its layers may be run one by one")
