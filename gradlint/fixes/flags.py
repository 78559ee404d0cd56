"""Switch `inplace` off in a call of a function or of a layer's constructor."""

from __future__ import annotations

import libcst as cst

from gradlint.fixes.edits import add_argument, insert, remove_argument, replace
from gradlint.fixes.tree import Refusal, Tree, assigned, callee, dotted, keyword, positional, walk
from gradlint.operators import table
from gradlint.source.document import TextEdit


def switch_off_flag(tree: Tree, call: cst.Call) -> list[TextEdit]:
    row, arguments = table.operator(f"F.{callee(call)}"), positional(call)
    position = row.parameters.index("inplace") if row and "inplace" in row.parameters else None
    if keyword(call, "inplace") is None and position is None:
        raise Refusal("it is not clear which argument is `inplace`")
    return _switch_off(tree, call, arguments[position] if position and position < len(arguments) else None)


def switch_off_layer(tree: Tree, constructor: cst.Call) -> list[TextEdit]:
    # `inplace` is the last parameter of every torch layer that has it, and its only Boolean one.
    last = positional(constructor)[-1:]
    is_flag = last and dotted(last[0].value).rpartition(".")[2] in ("True", "inplace")
    return _switch_off(tree, constructor, last[0] if is_flag else None)


def _switch_off(tree: Tree, call: cst.Call, by_position: cst.Arg | None) -> list[TextEdit]:
    if flag := keyword(call, "inplace") or by_position:
        if "#" in tree.text[slice(*tree.bounds(flag.value))]:
            raise Refusal("a comment lies inside the flag")
        return [replace(tree, flag.value, "False")]
    spread = [arg for arg in call.args if arg.star == "**"]
    if len(spread) != 1:
        if call.args and (spread or positional(call)):
            raise Refusal("it is not clear which argument is `inplace`")
        # The flag was bound earlier, by `partial` or a default.
        return [add_argument(tree, call, "inplace=False")]
    if _holds_only_the_flag(tree, spread[0].value):
        return remove_argument(tree, call, spread[0])
    start, end = tree.outer_bounds(spread[0].value)
    if not dotted(spread[0].value):
        raise Refusal("its keyword arguments are computed on the spot")
    return [insert(start, "{**"), insert(end, ', "inplace": False}')]


def _holds_only_the_flag(tree: Tree, options: cst.BaseExpression) -> bool:
    """A local dictionary that is written out with no other key, and is only ever spread."""
    uses = [node for node in walk(tree.scope(options)) if dotted(node) == dotted(options)]
    statements = [tree.statement(use) for use in uses if not _is_spread(tree.parent(use))]
    return (
        bool(statements)
        and isinstance(options, cst.Name)
        and all(
            isinstance(each, cst.Assign) and dotted(assigned(each)[0]) == options.value and _is_flag_literal(each.value)
            for each in statements
        )
    )


def _is_spread(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.Arg) and node.star == "**"


def _is_flag_literal(node: cst.BaseExpression) -> bool:
    if isinstance(node, cst.IfExp):
        return _is_flag_literal(node.body) and _is_flag_literal(node.orelse)
    if isinstance(node, cst.Call):
        return dotted(node.func) == "dict" and list(node.args) == [keyword(node, "inplace")]
    return isinstance(node, cst.Dict) and all(
        isinstance(each, cst.DictElement) and isinstance(each.key, cst.SimpleString) and each.key.raw_value == "inplace"
        for each in node.elements
    )
