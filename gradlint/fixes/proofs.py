"""The proofs that make a fix safe. Each returns if its change keeps every value and dtype, and raises Unproven if not.

They hold for every path through the edited function, and for every caller, subclass and hook in the project.
"""

from __future__ import annotations

import libcst as cst

from gradlint.fixes import stride_proofs
from gradlint.fixes.aliases import library, uses
from gradlint.fixes.aliases.liveness import is_seen_later
from gradlint.fixes.aliases.memory import (
    EMPTY,
    NO_TENSOR,
    NONE,
    PLAIN,
    WIDENED,
    DTypes,
    Memory,
    dtype_of,
    is_outside,
    overlap,
    races,
)
from gradlint.fixes.aliases.origin_kinds import Instance, Kind, Library
from gradlint.fixes.aliases.scopes import is_bound, occurrences
from gradlint.fixes.aliases.sharing import Aliases
from gradlint.fixes.aliases.variables import STORED, Variables
from gradlint.fixes.tree import (
    Tree,
    Unproven,
    callee,
    can_be_repeated,
    dotted,
    keyword,
    positional,
    walk,
    words,
)
from gradlint.fixes.write_syntax import WriteSyntax, site_of, subscripted
from gradlint.operators.rows import Operator

_NEVER_AUTOCAST = words("add sub mul div masked_fill clamp clamp_min clamp_max relu dropout fill zero")
_MAY_SWITCH_GRAD = words("ExitStack inference_mode no_grad set_grad_enabled")
_LOOKING_UP = words("bool get getattr hasattr isinstance is_grad_enabled")
_SCRIPTING = words("jit to_torchscript")
_SPARSE = words("sparse sparse_coo_tensor sparse_csr_tensor to_sparse to_sparse_csr")
_WIDENED_BY_OUT = words("logsumexp std var")


def out_of_place(aliases: Aliases, tree: Tree, write: cst.CSTNode) -> None:
    site = site_of(aliases, write)
    require_private_target(aliases, tree, site, apart_from=site.first_link)
    _require_separate_operands(aliases, tree, site, site.target)
    _require_same_dtype(aliases, site)
    _require_sure_write(site)
    require_plain_flag(site.write)
    if isinstance(write, cst.Call) and callee(write) == "zero_" and any(map(aliases.project.mentions, _SPARSE)):
        raise Unproven("`fill` takes no sparse tensor")
    if any(isinstance(outer, cst.Try | cst.TryStar) and outer.handlers for outer in tree.ancestors(write)):
        raise Unproven("a handler may wait for the error of a write that cannot broadcast")
    if isinstance(site.write, cst.Call) and callee(site.write).startswith(library.SELECTING):
        stride_proofs.require_free_order(aliases, site.write, site.whole, site.target)


def _require_separate_operands(aliases: Aliases, tree: Tree, site: WriteSyntax, written: cst.CSTNode) -> None:
    write, operands = site.write, list[cst.BaseExpression]()
    if isinstance(write, cst.Call):
        operands = [each.value for link in site.chain or (write,) for each in link.args if each.value is not written]
    elif isinstance(assignment := tree.statement(write), cst.Assign | cst.AugAssign):
        # Once `x` is a copy, `x[1:] = x[:-1]` overlaps as it did before.
        is_copied_too = written is not site.target and dotted(subscripted(assignment.value)) == site.variable
        operands = [] if is_copied_too else [assignment.value]
    for values in (moment.values for moment in aliases.moments(site.whole)):
        if any(races(write, values[written], values[each]) for each in operands):
            raise Unproven("it may read elements that it has already written, which its rewrite would not")


def _require_sure_write(site: WriteSyntax) -> None:
    """A call that is a statement does nothing where its `inplace` is off, and its rewrite would do something."""
    call = site.write
    if site.is_statement and isinstance(call, cst.Call) and not (callee(call).endswith("_") or keyword(call, "out")):
        flag = keyword(call, "inplace") or call.args[-1]
        if dotted(flag.value) != "True":
            raise Unproven("its `inplace` may be off")


def require_plain_flag(call: cst.CSTNode) -> None:
    """`False` takes the place of its `inplace`, which as `options.pop("inplace")` does more than give a value."""
    flag = keyword(call, "inplace") if isinstance(call, cst.Call) else None
    for node in walk(flag) if flag else ():
        if isinstance(node, cst.NamedExpr) or (isinstance(node, cst.Call) and callee(node) not in _LOOKING_UP):
            raise Unproven("its `inplace` may have a side effect")


def write_to_copy(aliases: Aliases, tree: Tree, write: cst.CSTNode) -> None:
    part = site_of(aliases, write)
    site = part.on_whole_tensor()
    first = site.first_link
    require_private_target(aliases, tree, site, apart_from=first if isinstance(first, cst.Call) else site.statement)
    _require_separate_operands(aliases, tree, site, part.target)
    if other_kinds(aliases, site.target):
        raise Unproven("the target may be no tensor")
    if isinstance(first, cst.Call) and aliases.copy_of(site.target).is_outdated:
        raise Unproven("its arguments may write the original after the copy is made")
    if library.DRAWS.intersection(map(callee, site.chain)) and stride_proofs.views(aliases, site.whole, site.target):
        raise Unproven("the numbers that it draws depend on the strides")


def clone(aliases: Aliases, tree: Tree, node: cst.CSTNode) -> None:
    """Either nothing but its consumer sees the copy, or nothing sees the original any more."""
    copy = aliases.copy_of(node)
    if copy.is_kept or copy.is_written:
        require_private(aliases, tree, node)
        flow = aliases.flow_through(node)
        if overlap(stride_proofs.expansions(aliases, node, node), flow.kept | flow.returned):
            raise Unproven("its elements may share memory, and other code may write some of them")
        if any(overlap(moment.values[node], flow.leaves) for moment in flow.seen):
            raise Unproven("a copy of a leaf is no leaf, and gets no gradient of its own")
    if copy.is_outdated:
        raise Unproven("the original may be written before the copy is used")
    if not needed_guard(aliases, tree, node):
        return
    if not can_be_repeated(node) or _may_run_code(aliases, node):
        raise Unproven("it may be no tensor, and cannot be tested without being evaluated twice")
    if not isinstance(node, cst.Name) and _is_scripted(aliases):
        raise Unproven("TorchScript learns nothing from a test of what is no variable")


def _is_scripted(aliases: Aliases) -> bool:
    return any(map(aliases.project.mentions, _SCRIPTING))


def _may_run_code(aliases: Aliases, node: cst.CSTNode) -> bool:
    """As a property of the project does, or its `__getitem__`."""
    if any(isinstance(each, cst.Attribute) and aliases.project.has_function(each.attr.value) for each in walk(node)):
        return True
    indexed = (each.value for each in walk(node) if isinstance(each, cst.Subscript))
    return any(map(aliases.origins.may_be_instance, indexed))


def needed_guard(aliases: Aliases, tree: Tree, node: cst.CSTNode) -> Memory:
    """As `other_kinds`, less what the expression's consumer would raise an error for."""
    parent = tree.parent(node)
    kinds = aliases.origins.kinds(node) if isinstance(parent, cst.Attribute | cst.BinaryOperation) else ()
    others = other_kinds(aliases, node)
    is_own_kind = Kind.ARRAY in kinds or Instance in map(type, kinds)
    if others and not is_own_kind and node in aliases.flow_through(node).tensors:
        return EMPTY
    return others & {PLAIN} if isinstance(parent, cst.Attribute | cst.Subscript | cst.BinaryOperation) else others


def copy_result(aliases: Aliases, tree: Tree, call: cst.CSTNode) -> None:
    """`out=` resizes its destination and `copy_` does not, so the function has to have made it to measure."""
    site = site_of(aliases, call)
    target = site.target
    if any(is_outside(each.values[target]) for each in aliases.moments(call)) or other_kinds(aliases, target):
        raise Unproven("a caller may pass an empty destination, or none")
    if _has_fixed_size(tree, target) and _has_several_callers(aliases, call):
        raise Unproven("another caller's result may have another size")
    assert isinstance(call, cst.Call)
    if f"{callee(call)}_" in library.DRAWS or callee(call) in _WIDENED_BY_OUT:
        raise Unproven("its values depend on the destination's strides or dtype")
    _require_separate_operands(aliases, tree, site, target)
    if _joins_several_dtypes(aliases, call):
        raise Unproven("its operands would be promoted before they are cast to the destination's dtype")
    if callee(call) not in _NEVER_AUTOCAST and _has_autocast(aliases):
        raise Unproven("autocast may cast its operands once it has no `out=`")
    names = (callee(each) for each in walk(target) if isinstance(each, cst.Call))
    if any(name.endswith("_") or not library.operator(f"Tensor.{name}") for name in names):
        raise Unproven("the destination would be computed before the operands")


def _joins_several_dtypes(aliases: Aliases, call: cst.Call) -> bool:
    """As `cat` and `stack` may."""
    row = library.operator(f"torch.{callee(call)}")
    if row is None or row.parameters[0] != "tensors":
        return False
    given = (keyword(call, "tensors") or call.args[0]).value
    parts = [each.value for each in given.elements] if isinstance(given, cst.List | cst.Tuple) else []
    return any(len({dtype_of(moment.values[each]) for each in parts}) != 1 for moment in aliases.moments(call))


def _has_autocast(aliases: Aliases) -> bool:
    return any(map(aliases.project.mentions, library.DTYPE_SWITCHES))


def _has_several_callers(aliases: Aliases, node: cst.CSTNode) -> bool:
    function = aliases.project.tree_of(node).enclosing(node, cst.FunctionDef)
    callers = uses.callers(aliases.origins, function) if function else frozenset()
    return len(callers) > 1 or None in callers


def _has_fixed_size(tree: Tree, target: cst.BaseExpression) -> bool:
    statements = map(tree.statement, occurrences(tree, tree.scope(target), dotted(target)))
    values = (each.value for each in statements if isinstance(each, cst.Assign))
    sizes = (
        [node for each in positional(value) for node in walk(each)] for value in values if isinstance(value, cst.Call)
    )
    return any(nodes and cst.Name not in map(type, nodes) for nodes in sizes)


def require_private(aliases: Aliases, tree: Tree, node: cst.CSTNode) -> None:
    """Once an expression has been evaluated, nothing else may reach its memory."""
    for moment in aliases.moments(node):
        require_unseen(aliases, tree, moment.values[node], moment.variables, tree.statement(node), node)
    stride_proofs.require_same_sharing(aliases, node, node)


def require_private_target(aliases: Aliases, tree: Tree, site: WriteSyntax, apart_from: cst.CSTNode) -> None:
    """Nothing but the target's own variable may see the write. Reads under `apart_from` come before it."""
    _require_recorded(aliases, tree, site)
    start = tree.bounds(site.statement)[0]
    if tree.scope(site.write) is tree.module and any(
        it.is_function and it.start <= start < it.end for it in tree.cells
    ):
        raise Unproven("under `%%timeit`, an assignment makes the variable a local one")
    is_reshaped = any(shape != "same" for link in site.chain for _, shape in library.results_of(callee(link)))
    for moment in aliases.moments(site.whole):
        others = {name: memory for name, memory in moment.variables.items() if name != site.variable}
        target = moment.values[site.target]
        require_unseen(aliases, tree, target, others, site.statement, apart_from)
        if is_reshaped and any(overlap(target, each) for each in others.values()):
            raise Unproven("another variable may show the new shape")
    stride_proofs.require_same_sharing(aliases, site.whole, site.target)


def _require_recorded(aliases: Aliases, tree: Tree, site: WriteSyntax) -> None:
    """With gradients off a write keeps its target's history, and a new tensor has none."""
    scope = tree.scope(site.write)
    switches = (call for call in tree.calls.get("set_grad_enabled", ()) if isinstance(tree.parent(call), cst.Expr))
    if any(tree.scope(call) is scope for call in switches):
        raise Unproven("the function switches gradients on and off")
    bindings = [each for each in occurrences(tree, scope, site.variable) if is_bound(tree, each)]
    for outer in tree.ancestors(site.write):
        if isinstance(outer, cst.With) and any(outer not in tree.ancestors(each) for each in bindings):
            called = (each.item.func if isinstance(each.item, cst.Call) else each for each in outer.items)
            found = aliases.origins.of_all(called)
            if not all(isinstance(each, Library) and library.last(each.name) not in _MAY_SWITCH_GRAD for each in found):
                raise Unproven("the context around it may switch gradients off")


def require_unseen(
    aliases: Aliases, tree: Tree, memory: Memory, others: Variables, at: cst.CSTNode, apart_from: cst.CSTNode | None
) -> None:
    if is_outside(memory):
        raise Unproven("the tensor may be an argument, an attribute or a global")
    if overlap(memory, others.get(STORED, EMPTY)):
        raise Unproven("the tensor may have been stored elsewhere")
    for name in sorted(name for name, held in others.items() if overlap(memory, held)):
        if is_seen_later(tree, at, name, apart_from) or _is_imported_elsewhere(aliases, tree, at, name):
            raise Unproven(f"`{name}` may share its memory and is read later")


def _is_imported_elsewhere(aliases: Aliases, tree: Tree, at: cst.CSTNode, name: str) -> bool:
    mentions = occurrences(tree, tree.module, name) if tree.scope(at) is tree.module else []
    readers = uses.readers(aliases.origins, mentions[0]) if mentions else []
    return any(aliases.project.tree_of(each) is not tree for each in readers)


def other_kinds(aliases: Aliases, node: cst.CSTNode) -> Memory:
    """What an expression may be besides a tensor: NONE, or PLAIN for anything else."""
    if (kinds := aliases.origins.kinds(node)) == {Kind.TENSOR}:
        return EMPTY
    possible = NO_TENSOR & EMPTY.union(*(each.values[node] for each in aliases.moments(node)))
    if Kind.ARRAY in kinds:
        return possible | {PLAIN}
    if not kinds or not kinds <= {Kind.TENSOR, Kind.NONE}:
        return possible
    return possible & {NONE}


def _require_same_dtype(aliases: Aliases, site: WriteSyntax) -> None:
    """A write keeps its target's dtype and shape. One that succeeds has no operand that would broadcast the target."""
    write = site.write
    has_autocast = _has_autocast(aliases)
    if isinstance(write, cst.AugAssign):
        operands, may_be_cast = [write.value], isinstance(write.operator, cst.MatrixMultiplyAssign | cst.PowerAssign)
    else:
        assert isinstance(write, cst.Call)
        operands = _promoting_operands(aliases, site, write)
        names = {callee(link).removesuffix("_") for link in site.chain or (write,)}
        may_be_cast = not names <= _NEVER_AUTOCAST
    if has_autocast and may_be_cast:
        raise Unproven("autocast may cast the operands of its out-of-place form")
    # Only floating-point tensors can be divided in place.
    spare = WIDENED if isinstance(getattr(write, "operator", None), cst.DivideAssign) else frozenset()
    for moment in (each for each in aliases.moments(site.whole) if each.values[site.target]):
        own = _tensor_dtypes(aliases, dtype_of(moment.values[site.target]))
        if isinstance(write, cst.Call) and keyword(write, "out"):
            made = [each.dtypes for each in moment.values[write] - moment.values[site.target] - NO_TENSOR]
            if has_autocast or any(_tensor_dtypes(aliases, each) != own for each in made):
                raise Unproven("the result may have another dtype than the destination")
            if _has_several_callers(aliases, write):
                raise Unproven("another caller's result may have other strides than the destination")
        for operand in operands:
            theirs = _tensor_dtypes(aliases, dtype_of(moment.values[operand]))
            is_same = theirs | spare == own | spare or theirs | WIDENED == own
            if theirs and aliases.origins.kinds(operand) != {Kind.NUMBER} and (has_autocast or not is_same):
                raise Unproven("an operand may promote the result to another dtype")


def _tensor_dtypes(aliases: Aliases, dtypes: DTypes) -> DTypes:
    """The result of a tensor and a Python number counts as having the tensor's."""
    found: DTypes = frozenset()
    for each in dtypes:
        tensors = [its for node, its in each.operands if aliases.origins.kinds(node) != {Kind.NUMBER}]
        parts = frozenset().union(*(_tensor_dtypes(aliases, its) for its in tensors))
        found |= parts if len(tensors) == 1 and parts else {each}
    return found


def _promoting_operands(aliases: Aliases, site: WriteSyntax, call: cst.Call) -> list[cst.BaseExpression]:
    called = aliases.origins.objects(aliases.origins.of(call.func)) - {Kind.CHOSEN}
    rows = [library.operator(each.name) if isinstance(each, Library) else None for each in called]
    if not rows or None in rows:
        raise Unproven("the call may run something other than torch's own operator")
    if keyword(call, "out") or callee(call).startswith(("masked_", "index_", "scatter", "fill_")):
        return []  # these take the dtype of their first operand
    receiver = call.func.value if site.chain and isinstance(call.func, cst.Attribute) else None
    bound = [(row, *pair) for row in filter(None, rows) for pair in library.bind(row, call, receiver)]
    return [node for row, key, node in bound if _may_promote(row, key)]


def _may_promote(row: Operator, parameter: str) -> bool:
    takes_tensors = any(parameter in form.tensors for form in row.forms)
    return parameter != row.parameters[0] and (takes_tensors or not parameter)
