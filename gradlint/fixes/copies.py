"""Part two tensors with a clone: where one is saved, or just before it is written."""

from __future__ import annotations

from contextlib import suppress

import libcst as cst

from gradlint.fixes import proofs
from gradlint.fixes.aliases.liveness import is_seen_later, reads
from gradlint.fixes.aliases.memory import EMPTY, NO_TENSOR, PLAIN, Memory
from gradlint.fixes.aliases.origin_kinds import Kind
from gradlint.fixes.aliases.scopes import is_bound, is_surely_bound
from gradlint.fixes.aliases.sharing import Aliases
from gradlint.fixes.edits import append_call, insert, insert_before, plain_statement, remove_argument, replace
from gradlint.fixes.imports import torch_name
from gradlint.fixes.tree import (
    Refusal,
    Tree,
    Unproven,
    assigned,
    bound_names,
    callee,
    can_be_repeated,
    dotted,
    keyword,
    walk,
    words,
)
from gradlint.fixes.write_syntax import (
    WriteSyntax,
    is_repeated,
    require_rebindable,
    require_same_graph,
    site_of,
    subscripted,
)
from gradlint.source.document import TextEdit

_ACCUMULATING = words("cumprod cumsum mean nanmean nansum prod sum")
"""They compute in the dtype of their `out=`."""


def clone(aliases: Aliases, tree: Tree, node: cst.CSTNode) -> list[TextEdit]:
    _require_value(tree, node, "clone")
    return call_on_tensor(tree, node, "clone", proofs.needed_guard(aliases, tree, node))


def call_on_tensor(tree: Tree, node: cst.CSTNode, method: str, others: Memory) -> list[TextEdit]:
    """`node.method()`, behind a test if `others` says that it may be None or some other value."""
    _require_value(tree, node, method)
    assert isinstance(node, cst.BaseExpression)
    if not others or not can_be_repeated(node):
        return append_call(tree, node, method)
    (start, end), code = tree.bounds(node), tree.code(node)
    if PLAIN in others:
        kind, edits = torch_name(tree, node, "Tensor")
        text = f".{method}() if isinstance({code}, {kind}) else {code}"
    else:
        text, edits = f".{method}() if {code} is not None else None", []
    parent = tree.parent(node)
    if node.lpar or isinstance(parent, cst.Arg | cst.Element | cst.Assign | cst.Return | cst.Index):
        return [*edits, insert(end, text)]
    return [*edits, insert(start, "("), insert(end, f"{text})")]


def _require_value(tree: Tree, node: cst.CSTNode, method: str) -> None:
    parent = tree.parent(node)
    if not isinstance(node, cst.BaseExpression) or is_bound(tree, node):
        raise Refusal("it is not a value")
    if (isinstance(parent, cst.Arg) and parent.star) or isinstance(parent, cst.StarredElement):
        raise Refusal("it is a sequence")
    if isinstance(node, cst.Call) and _is_taken_apart(tree, node):
        raise Refusal("it may give a tuple")
    if isinstance(node, cst.Call) and callee(node) == method:
        raise Refusal(f"it already ends in `{method}()`")


def _is_taken_apart(tree: Tree, call: cst.Call) -> bool:
    parent = tree.parent(call)
    if isinstance(parent, cst.Subscript) and callee(call) == "apply":
        return True
    return any(isinstance(target, cst.Tuple | cst.List) for target in assigned(parent))


def write_to_copy(aliases: Aliases, tree: Tree, write: cst.CSTNode) -> list[TextEdit]:
    site = site_of(aliases, write).on_whole_tensor()
    first, name = site.first_link, site.variable
    require_same_graph(tree, site)
    if is_repeated(tree, site) or _may_be_a_number(aliases, site.target):
        raise Refusal("the target may be written many times, or may be no tensor")
    if isinstance(write, cst.Call) and not site.is_statement and not is_seen_later(tree, site.statement, name, first):
        return call_on_tensor(tree, site.target, "clone", EMPTY)
    statement = plain_statement(tree, write)
    require_rebindable(tree, site, statement)
    is_method = site.is_statement and site.chain and tree.parent(site.target) is site.chain[0].func
    if is_method and len(reads(tree, site.whole, name)) == len(reads(tree, first, name)):
        return [insert(tree.bounds(statement)[0], f"{name} = "), *append_call(tree, site.target, "clone")]
    return [insert_before(tree, _hoisted(aliases, tree, site), f"{name} = {name}.clone()")]


def _may_be_a_number(aliases: Aliases, node: cst.CSTNode) -> bool:
    return PLAIN in proofs.other_kinds(aliases, node) and Kind.NUMBER in aliases.origins.kinds(node)


def _hoisted(aliases: Aliases, tree: Tree, site: WriteSyntax) -> cst.CSTNode:
    """The outermost loop that does nothing with the variable but assign to its elements, or else the statement."""
    best = site.statement
    for outer in tree.ancestors(site.statement):
        if isinstance(outer, cst.SimpleStatementLine | cst.BaseSuite):
            continue
        if not isinstance(outer, cst.For) or not _only_assigns_elements(tree, outer, site.variable):
            break
        with suppress(Unproven):
            if not is_surely_bound(tree, outer, site.variable):
                raise Unproven("it may be unbound when the loop makes no pass")
            for moment in aliases.moments(outer):
                others = dict(moment.variables)
                memory = others.pop(site.variable, NO_TENSOR)
                proofs.require_unseen(aliases, tree, memory, others, outer, None)
                if memory & NO_TENSOR and aliases.origins.kinds(site.target) != {Kind.TENSOR}:
                    raise Unproven("it may be no tensor when the loop makes no pass")
            best = outer
    return best


def _only_assigns_elements(tree: Tree, loop: cst.For, name: str) -> bool:
    targets = [target for node in walk(loop) for target in assigned(node)]
    written = {subscripted(target) for target in targets if isinstance(target, cst.Subscript)}
    rebound = any(each.value == name for target in targets for each in bound_names(target))
    return not rebound and written.issuperset(reads(tree, loop, name))


def copy_result(aliases: Aliases, tree: Tree, call: cst.CSTNode) -> list[TextEdit]:
    """`f(a, out=z)` as `z.copy_(f(a))`, which everything that shares `z` still sees."""
    if not isinstance(call, cst.Call) or not (out := keyword(call, "out")):
        raise Refusal("it has no `out=`")
    destination = out.value
    if not isinstance(destination, cst.Name | cst.Attribute | cst.Subscript | cst.Call):
        raise Refusal("it has several destinations")
    if Kind.NONE in aliases.origins.kinds(destination) or _may_be_resized(tree, destination):
        raise Refusal("the destination may be None, or may not have the result's shape")
    start, end = tree.bounds(call)
    opening = insert(start, f"{tree.code(destination)}.copy_(")
    if callee(call) in _ACCUMULATING and not keyword(call, "dtype"):
        assert out.keyword
        typed = [replace(tree, out.keyword, "dtype"), insert(tree.outer_bounds(destination)[1], ".dtype")]
        return [opening, *typed, insert(end, ")")]
    return [opening, *remove_argument(tree, call, out), insert(end, ")")]


def _may_be_resized(tree: Tree, destination: cst.BaseExpression) -> bool:
    """`out=` resizes an empty tensor, and `copy_` does not."""
    sources: list[cst.CSTNode] = [destination]
    for node in walk(tree.module) if dotted(destination) else ():
        if isinstance(node, cst.Assign) and dotted(destination) in map(dotted, assigned(node)):
            sources.append(node.value)
    return any(_is_empty(node) for source in sources for node in walk(source))


def _is_empty(node: cst.CSTNode) -> bool:
    if not isinstance(node, cst.Call):
        return False
    sizes = [inner for arg in node.args if not arg.keyword for inner in walk(arg.value)]
    if callee(node).endswith(("empty", "zeros", "Tensor", "tensor", "new")):
        has_zero = any(isinstance(size, cst.Integer) and size.evaluated_value == 0 for size in sizes[:3])
        plain = all(isinstance(size, cst.Integer | cst.Tuple | cst.List | cst.Element) for size in sizes)
        return plain and (has_zero or not any(isinstance(size, cst.Integer) for size in sizes))
    return False
