"""Turn a write into the expression that computes a new tensor, or its layer into one that does."""

from __future__ import annotations

import libcst as cst

from gradlint.fixes.aliases import uses
from gradlint.fixes.aliases.liveness import is_seen_later, reads
from gradlint.fixes.aliases.sharing import Aliases
from gradlint.fixes.edits import insert, remove_argument, replace
from gradlint.fixes.flags import switch_off_flag, switch_off_layer
from gradlint.fixes.imports import torch_name
from gradlint.fixes.tree import Refusal, Tree, assigned, callee, is_number, keyword, walk, words
from gradlint.fixes.write_syntax import WriteSyntax, is_repeated, require_rebindable, require_same_graph, site_of
from gradlint.operators import table
from gradlint.source.document import TextEdit

# The twin of a draw reads the tensor, that of a sum widens integers, and the others change no value.
_UNLIKE_THEIR_TWINS = words("bernoulli_ normal_ cumsum_ cumprod_ as_strided_ detach_ resize_ resize_as_ fill_")
_LEVELS = (("BitOr",), ("BitXor",), ("BitAnd",), ("LeftShift", "RightShift"), ("Add", "Subtract"))
_TIGHTER_LEVELS = (("Multiply", "MatrixMultiply", "Divide", "FloorDivide", "Modulo"), ("Power",))
_PRECEDENCE = {name: level for level, names in enumerate(_LEVELS + _TIGHTER_LEVELS) for name in names}
_LOOSE = (cst.Comparison, cst.BooleanOperation, cst.IfExp, cst.Lambda, cst.NamedExpr, cst.Yield, cst.Tuple)


def out_of_place(aliases: Aliases, tree: Tree, write: cst.CSTNode) -> list[TextEdit]:
    return _rewrite(tree, site_of(aliases, write))


def result_only(aliases: Aliases, tree: Tree, write: cst.CSTNode) -> list[TextEdit]:
    """For a call that is there for its result: leave the target as it was, for its own variable too."""
    site = site_of(aliases, write)
    _require_used_result(site)
    return _drop_the_write(tree, site)


def layer_out_of_place(aliases: Aliases, tree: Tree, constructor: cst.CSTNode) -> list[TextEdit]:
    if not isinstance(constructor, cst.Call):
        raise Refusal("the layer is not built by a call")
    if any(site_of(aliases, call).is_statement for call in _calls(aliases, constructor)):
        raise Refusal("a call of the layer is there for its side effect")
    return switch_off_layer(tree, constructor)


def layer_result_only(aliases: Aliases, tree: Tree, constructor: cst.CSTNode) -> list[TextEdit]:
    """For a layer that is given a leaf: no call may put the result in the leaf's place."""
    for call in _calls(aliases, constructor):
        _require_used_result(site_of(aliases, call))
    return layer_out_of_place(aliases, tree, constructor)


def _calls(aliases: Aliases, constructor: cst.CSTNode) -> list[cst.Call]:
    parents = map(aliases.project.parent, uses.ends(aliases.origins, [constructor]))
    return [parent for parent in parents if isinstance(parent, cst.Call)]


def _require_used_result(site: WriteSyntax) -> None:
    if site.is_statement:
        raise Refusal("its result is not used")
    if any(not isinstance(target, cst.Name) or target.value == site.variable for target in assigned(site.statement)):
        raise Refusal("its result replaces the tensor, so it is an update")


def _rewrite(tree: Tree, site: WriteSyntax) -> list[TextEdit]:
    require_same_graph(tree, site)
    if is_repeated(tree, site):
        raise Refusal("it may hit the same tensor many times")
    if site.is_statement:
        require_rebindable(tree, site, site.statement)
    if isinstance(site.write, cst.AugAssign):
        return _spell_out(tree, site.write, site.variable)
    if not site.is_statement:
        if site.variable and is_seen_later(tree, site.statement, site.variable, site.first_link):
            raise Refusal("both its result and its target are read")
        return _drop_the_write(tree, site)
    if len(reads(tree, site.whole, site.variable)) > len(reads(tree, site.first_link, site.variable)):
        raise Refusal("a later link of the chain reads the target")
    return [insert(tree.bounds(site.statement)[0], f"{site.variable} = "), *_drop_the_write(tree, site)]


def _spell_out(tree: Tree, write: cst.AugAssign, variable: str) -> list[TextEdit]:
    """`x /= n + eps` as `x = x / (n + eps)`."""
    start, end = tree.bounds(write.operator)
    symbol = tree.text[start:end].removesuffix("=")
    space = "" if tree.text[end] not in " \t\\" else " "
    edits = [TextEdit(start, end, f"={space}{variable}{space}{symbol}")]
    if _needs_brackets(write.value, type(write.operator).__name__.removesuffix("Assign")):
        first, last = tree.bounds(write.value)
        edits += [insert(first, "("), insert(last, ")")]
    return edits


def _needs_brackets(value: cst.BaseExpression, operator: str) -> bool:
    if value.lpar:
        return False
    if isinstance(value, cst.BinaryOperation):
        # Equal precedence too: floating-point addition is not associative.
        return _PRECEDENCE[type(value.operator).__name__] <= _PRECEDENCE[operator]
    return isinstance(value, _LOOSE) or (isinstance(value, cst.UnaryOperation) and isinstance(value.operator, cst.Not))


def _drop_the_write(tree: Tree, site: WriteSyntax) -> list[TextEdit]:
    call = site.write
    if not isinstance(call, cst.Call):
        raise Refusal("a subscript assignment has no out-of-place form")
    if out := keyword(call, "out"):
        if isinstance(out.value, cst.Tuple | cst.List):
            raise Refusal("it has several destinations")
        return remove_argument(tree, call, out)
    if site.chain:
        return _rewrite_chain(tree, site)
    if not callee(call).endswith("_"):
        return switch_off_flag(tree, call)
    if call.args[1:] and table.operator(f"F.{callee(call).removesuffix('_')}"):
        raise Refusal("its twin in `torch.nn.functional` takes other arguments")
    return [_twin(tree, call)]


def _rewrite_chain(tree: Tree, site: WriteSyntax) -> list[TextEdit]:
    """The write's own link, and each other one whose twin surely keeps the dtype."""
    edits = []
    for link in site.chain:
        if link is site.write and callee(link) in ("zero_", "fill_"):
            edits += _fill(tree, link)
        elif link is site.write or _keeps_dtype(link):
            edits.append(_twin(tree, link))
    return edits


def _keeps_dtype(link: cst.Call) -> bool:
    return has_twin(callee(link)) and all(is_number(arg.value) for arg in link.args)


def has_twin(name: str) -> bool:
    """Whether the name less its underscore computes the same values, in its operand's dtype."""
    rows = (table.operator(f"{owner}.{name.removesuffix('_')}") for owner in ("Tensor", "torch", "F"))
    row = next(filter(None, rows), None)
    keeps_dtype = row is not None and all({each.dtype for each in form.results} == {"same"} for form in row.forms)
    return keeps_dtype and name not in _UNLIKE_THEIR_TWINS


def _twin(tree: Tree, call: cst.Call) -> TextEdit:
    name = callee(call).removesuffix("_")
    if not has_twin(callee(call)) or not isinstance(call.func, cst.Attribute):
        raise Refusal(f"`{callee(call)}` has no out-of-place twin at hand")
    return replace(tree, call.func.attr, name)


def _fill(tree: Tree, call: cst.Call) -> list[TextEdit]:
    """`torch.fill`, because `zeros_like` would cut the graph and turn zero gradients into None."""
    assert isinstance(call.func, cst.Attribute)
    receiver = call.func.value
    (start, receiver_end), end = tree.outer_bounds(receiver), tree.bounds(call)[1]
    nested = any(isinstance(node, cst.Call) and callee(node).endswith("_") for node in walk(receiver))
    if nested or "\n" in tree.text[receiver_end:end] or any(arg.star for arg in call.args):
        raise Refusal("the call is too involved to turn inside out")
    function, imports = torch_name(tree, call, "fill")
    value = tree.code(call.args[0].value) if call.args else "0"
    return [*imports, insert(start, f"{function}("), TextEdit(receiver_end, end, f", {value})")]
