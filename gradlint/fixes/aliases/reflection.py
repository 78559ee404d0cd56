"""Members that are read or set by a name that may be computed, as `getattr(model, name)` reads one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import libcst as cst

from gradlint.fixes.aliases.scopes import is_bound
from gradlint.fixes.tree import Tree, callee, words

SETTERS = ("add_module", "register_module", "set_submodule", "register_buffer", "register_parameter")
HOOK_METHODS = ("register_forward_hook", "register_forward_pre_hook")
TABLES = ("_modules", "__dict__")
CHILDREN = ("children", "named_children", "_modules")
DESCENDANTS = ("modules", "named_modules")
_IN_TURN = words("enumerate items list reversed tuple values zip")


class Access(NamedTuple):
    value: cst.CSTNode
    """What gives the member, or what it is set to."""
    owner: cst.BaseExpression | None
    """None for the file's own globals."""
    key: cst.BaseExpression
    is_store: bool
    is_deep: bool = False
    """The key is a path, so the member may belong to any module inside the owner."""
    keeps_kind: bool = False
    """torch's own setters put a layer in the place of a layer only."""

    @property
    def is_literal(self) -> bool:
        return isinstance(self.key, cst.SimpleString)

    def may_name(self, name: str) -> bool:
        """A path such as `layer1.act` names its last part."""
        if isinstance(self.key, cst.SimpleString):
            return self.key.raw_value.rpartition(".")[2] == name
        parts = self.key.parts if isinstance(self.key, cst.FormattedString) else [self.key]
        pattern = (re.escape(each.value) if isinstance(each, cst.FormattedStringText) else ".*" for each in parts)
        return re.fullmatch("".join(pattern).rpartition(r"\.")[2], name) is not None


@lru_cache(maxsize=64)
def accesses(tree: Tree) -> list[Access]:
    return [*_by_call(tree), *_by_subscript(tree)]


def _by_call(tree: Tree) -> Iterator[Access]:
    for name in ("getattr", "get_submodule", "eval", "setattr", "__setattr__", "object", *SETTERS):
        for call in tree.calls.get(name, ()):
            owner = call.func.value if isinstance(call.func, cst.Attribute) else None
            given = list(call.args)
            if (name.endswith("attr") and given) or (name in ("__setattr__", "object") and len(given) == 3):
                owner = given.pop(0).value  # `object` is that of `mock.patch`
            is_store = name not in ("getattr", "get_submodule", "eval")
            if len(given) > is_store and (owner is None) == (name == "eval"):
                value = given[1] if is_store else call
                yield Access(value, owner, given[0].value, is_store, "submodule" in name, name in SETTERS)


def _by_subscript(tree: Tree) -> Iterator[Access]:
    tables: list[tuple[cst.BaseExpression, cst.BaseExpression]]
    tables = [(node, node.value) for name in TABLES for node in tree.attributes.get(name, ())]
    tables += [(call, call.args[0].value) for call in tree.calls.get("vars", ()) if call.args]
    for table, owner in (*tables, *((call, None) for call in tree.calls.get("globals", ()))):
        item = tree.parent(table)
        if isinstance(item, cst.Subscript) and isinstance(index := item.slice[0].slice, cst.Index):
            yield Access(item, owner, index.value, is_bound(tree, item))
        elif isinstance(call := tree.parent(item), cst.Call) and callee(call) == "update" and call.func is item:
            for each in call.args:
                key = cst.SimpleString(repr(each.keyword.value)) if each.keyword else each.value
                yield Access(each.value if each.keyword else each, owner, key, True)


def listings(tree: Tree, names: tuple[str, ...]) -> Iterator[tuple[cst.BaseExpression, cst.CSTNode]]:
    """Each module whose layers are listed, with the target of the loop that takes them, or else with the list."""
    for node in (node for name in names for node in tree.attributes.get(name, ())):
        parent = tree.parent(node)
        is_method = isinstance(parent, cst.Call) and parent.func is node
        if is_method == (node.attr.value == "_modules") or isinstance(parent, cst.Subscript):
            continue  # the attribute of something else, such as `sys.modules`, or one of the `accesses`
        yield node.value, in_turn(tree, node, names)


def in_turn(tree: Tree, items: cst.CSTNode, methods: tuple[str, ...] = ()) -> cst.CSTNode:
    """The target of the loop that takes these items, or else the last list that is made of them."""
    for outer in tree.ancestors(items):
        if isinstance(outer, cst.For | cst.CompFor) and outer.iter is items:
            return outer.target
        if isinstance(outer, cst.Call) and callee(outer) in (*methods, *_IN_TURN):
            items = outer
        elif not isinstance(outer, cst.Arg | cst.Attribute):
            break
    return items
