"""What other code does to a container of layers, wherever it has been handed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from gradlint.fixes.aliases import uses
from gradlint.fixes.aliases.origin_kinds import NOTHING, Found, Items, Layer, one
from gradlint.fixes.aliases.project import ADDING_METHODS
from gradlint.fixes.aliases.reflection import accesses
from gradlint.fixes.aliases.scopes import is_bound

if TYPE_CHECKING:
    from gradlint.fixes.aliases.origins import Origins

_REMOVING_METHODS = ("clear", "pop")


def edited(origins: Origins, constructor: cst.Call, made: Found) -> Found:
    """The container once layers have been put in or taken out, if any are. None of its entries is then sure."""
    added: list[cst.CSTNode] = []
    has_lost_some = False
    for node in uses.ends(origins, [constructor]):
        tree = origins.project.tree_of(node)
        part = tree.parent(node)
        added += [each.value for each in accesses(tree) if each.is_store and each.owner is node]
        if not isinstance(part, cst.Subscript | cst.Attribute):
            continue
        method, outer = part.attr.value if isinstance(part, cst.Attribute) else "", tree.parent(part)
        has_lost_some |= isinstance(outer, cst.Del) or method in _REMOVING_METHODS
        if is_bound(tree, part):
            added.append(part if isinstance(part, cst.Subscript) else getattr(tree.statement(part), "value", part))
        elif method in ADDING_METHODS and isinstance(outer, cst.Call):
            added += outer.args[-1:]
    kept = constructor.args if has_lost_some and any(isinstance(each, Layer) for each in made) else ()
    return one(Items((*kept, *added))) if kept or added else NOTHING
