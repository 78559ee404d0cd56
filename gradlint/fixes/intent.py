"""Repairs that guess what the author meant: `no_grad`, `detach()` and `retain_graph=True`."""

from __future__ import annotations

import libcst as cst

from gradlint.fixes.aliases.memory import NONE, PLAIN, Memory
from gradlint.fixes.aliases.origin_kinds import Items, Kind
from gradlint.fixes.aliases.scopes import is_local
from gradlint.fixes.aliases.sharing import Aliases
from gradlint.fixes.copies import call_on_tensor
from gradlint.fixes.edits import add_argument, append_call, insert, insert_before, plain_statement, replace
from gradlint.fixes.imports import torch_name
from gradlint.fixes.proofs import other_kinds
from gradlint.fixes.tree import Refusal, Tree, assigned, callee, dotted, keyword, positional, walk
from gradlint.fixes.write_syntax import site_of, subscripted
from gradlint.source.document import TextEdit


def no_grad(aliases: Aliases, tree: Tree, write: cst.CSTNode) -> list[TextEdit]:
    site = site_of(aliases, write)
    statement = plain_statement(tree, write)
    line = tree.parent(statement)
    reassigned = [dotted(target) for target in assigned(statement)] == [dotted(site.target)]
    if not (site.is_statement or (reassigned and isinstance(statement, cst.Assign) and statement.value is site.whole)):
        raise Refusal("its result goes into a computation")
    if not isinstance(line, cst.SimpleStatementLine) or len(line.body) > 1:
        raise Refusal("it shares its line")
    start, end = tree.bounds(statement)
    indent = tree.indent(statement)
    if previous := _preceding_no_grad(tree, line):
        step = tree.indent(previous.body[0]).removeprefix(indent)
        comments = len(line.leading_lines)
        for _ in range(comments):
            start = tree.line_start(tree.line_start(start) - 1)
        return _indented(tree, statement, tree.line_start(start), end, step)
    name, imports = torch_name(tree, write, "no_grad")
    step = tree.module.default_indent
    opening = insert(start, f"with {name}():\n{indent}{step}")
    return [*imports, opening, *_indented(tree, statement, start + 1, end, step)]


def _preceding_no_grad(tree: Tree, line: cst.SimpleStatementLine) -> cst.IndentedBlock | None:
    """The block that the line can join."""
    block = tree.parent(line)
    assert isinstance(block, cst.Module | cst.IndentedBlock)
    index = list(block.body).index(line)
    previous = block.body[index - 1] if index else None
    if isinstance(previous, cst.With) and len(previous.items) == 1 and isinstance(previous.body, cst.IndentedBlock):
        item = previous.items[0].item
        if isinstance(item, cst.Call) and callee(item) == "no_grad":
            return previous.body
    return None


def _indented(tree: Tree, statement: cst.CSTNode, start: int, end: int, step: str) -> list[TextEdit]:
    """Indent each line that begins between two offsets, unless it is blank or lies inside a string."""
    kinds = cst.SimpleString | cst.FormattedString
    strings = [tree.bounds(node) for node in walk(statement) if isinstance(node, kinds)]
    return [
        insert(offset, step)
        for offset in range(start, end)
        if tree.text[offset - 1] == "\n"
        and tree.text[offset] != "\n"
        and not any(first < offset < last for first, last in strings)
    ]


def detach(holder: str, may_be_none: bool, aliases: Aliases, tree: Tree, node: cst.CSTNode) -> list[TextEdit]:
    if holder == "tensor" and not may_be_none:
        others = _shown_kinds(aliases, node)
        if PLAIN in others:
            raise Refusal("it may be a number or a container")
        return call_on_tensor(tree, node, "detach", others)
    name, parent = dotted(node), tree.parent(node)
    if not (name and isinstance(node, cst.BaseExpression) and isinstance(parent, cst.Arg) and not parent.star):
        raise Refusal("it is not a named argument")
    parts = f"part.detach() for part in {name}"
    code = {"tensor": f"{name}.detach()", "tuple": f"tuple({parts})", "list": f"[{parts}]"}[holder]
    return [replace(tree, node, f"{code} if {name} is not None else None" if may_be_none else code)]


def _shown_kinds(aliases: Aliases, node: cst.CSTNode) -> Memory:
    """What the project shows the value to be besides a tensor. A guess takes what is unknown for a tensor."""
    kinds = aliases.origins.kinds(node)
    is_plain = Kind.NUMBER in kinds or any(isinstance(each, Items) for each in kinds)
    shown = [NONE] * (Kind.NONE in kinds) + [PLAIN] * is_plain
    return other_kinds(aliases, node).intersection(shown)


def detach_target(aliases: Aliases, tree: Tree, node: cst.CSTNode) -> list[TextEdit]:
    """Cut the history off a tensor that is about to be written. `node` is the write or its target."""
    parent = tree.parent(node)
    is_write = isinstance(node, cst.BaseSmallStatement) or (isinstance(node, cst.Call) and callee(node).endswith("_"))
    written = site_of(aliases, node).target if is_write else node
    if not isinstance(written, cst.BaseExpression) or not (name := dotted(target := subscripted(written))):
        raise Refusal("the tensor has no name")
    if _shown_kinds(aliases, target) and not isinstance(parent, cst.Subscript):
        raise Refusal("it may be no tensor")
    if "." in name or (is_local(tree, tree.scope(node), name) and not _is_borrowed(tree, target)):
        return [insert_before(tree, plain_statement(tree, node), f"{name} = {name}.detach()")]
    # Rebinding a loop variable or an argument would leave the history on its owner's tensor.
    if isinstance(tree.parent(target), cst.Attribute):
        return append_call(tree, target, "detach_")
    return [insert_before(tree, plain_statement(tree, node), f"{name}.detach_()")]


def _is_borrowed(tree: Tree, variable: cst.BaseExpression) -> bool:
    binders = (node for node in walk(tree.scope(variable)) if isinstance(node, cst.For | cst.Param))
    bound = (node.target if isinstance(node, cst.For) else node.name for node in binders)
    return any(dotted(each) == dotted(variable) for target in bound for each in walk(target))


def retain_graph(aliases: Aliases, tree: Tree, call: cst.CSTNode) -> list[TextEdit]:
    if not isinstance(call, cst.Call) or callee(call) not in ("backward", "grad", "manual_backward"):
        raise Refusal("it is no call of `backward` or `grad`")
    if flag := keyword(call, "retain_graph"):
        if dotted(flag.value) not in ("False", "None"):
            raise Refusal("`retain_graph` is computed")
        return [replace(tree, flag.value, "True")]
    is_function = callee(call) == "grad" or dotted(call.func).endswith("autograd.backward")
    room = (3 if callee(call) == "grad" else 2) if is_function else 1
    if len(positional(call)) > room or any(arg.star for arg in call.args):
        raise Refusal("`retain_graph` may be among its other arguments")
    return [add_argument(tree, call, "retain_graph=True")]
