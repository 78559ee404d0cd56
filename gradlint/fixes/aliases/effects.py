"""What a call may do with the memory that it is given: return it, keep it or write it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import libcst as cst

from gradlint.fixes.aliases import layers, library, results
from gradlint.fixes.aliases.memory import (
    ANY_SLOT,
    ATTRIBUTES,
    DEFAULT_FLOAT,
    EMPTY,
    NO_TENSOR,
    NONE,
    OUTSIDE,
    PLAIN,
    WIDENED,
    DType,
    DTypes,
    Joined,
    Memory,
    Region,
    allocation,
    bounding_names,
    contained,
    dtype_of,
    is_allocation,
    joined,
    new_dtype,
    outside,
    part,
    union,
    with_dtype,
)
from gradlint.fixes.aliases.origin_kinds import Defined, Found, Instance, Items, Kind, Layer, Library, Origin
from gradlint.fixes.aliases.scopes import Function, arguments_for, by_position, occurrences, parameters
from gradlint.fixes.tree import callee, dotted, keyword, positional, walk
from gradlint.operators.rows import Operator

if TYPE_CHECKING:
    from gradlint.fixes.aliases.sharing import Aliases

Values = Mapping[cst.CSTNode, Memory]
_LITERALS = (cst.Float, cst.Integer, cst.List, cst.Tuple, cst.Element, cst.UnaryOperation, cst.Minus)
_CHECKPOINTS = {"torch.utils.checkpoint.checkpoint": 2, "torch.utils.checkpoint.checkpoint_sequential": 3}
"""By how many arguments they take with one input."""
_INPUT = cst.Name("input")
_LAYER_CALL = cst.Call(cst.Name("layer"), [cst.Arg(_INPUT)])
"""Stands for the calls that a `Sequential` makes."""


@dataclass(frozen=True)
class Effect:
    """Of one call. As a function's summary, it speaks of the function's parameters."""

    result: Memory
    kept: Memory = EMPTY
    written: Memory = EMPTY
    tensors: frozenset[cst.CSTNode] = frozenset()
    """The operands that must be tensors for the call to succeed."""


def summarised(result: Memory, kept: Memory, written: Memory) -> Effect:
    """No caller can name what a function allocates and does not return. Only the arguments that it holds count."""
    returned = {each.root for each in result}

    def visible(memory: Memory) -> Memory:
        own = {each for each in memory if is_allocation(each.root) and each.root not in returned}
        held = frozenset(p for each in own if isinstance(each.root, Joined) for p in each.root.parameters)
        return memory - own | ({Region(Joined(held))} if held else EMPTY)

    return Effect(result, visible(kept), visible(written))


def _either(effects: list[Effect]) -> Effect:
    return Effect(
        union(each.result for each in effects),
        union(each.kept for each in effects),
        union(each.written for each in effects),
        frozenset.intersection(*(each.tensors for each in effects)),
    )


def receiver_of(call: cst.Call) -> cst.BaseExpression | None:
    return call.func.value if isinstance(call.func, cst.Attribute) else None


def _given(call: cst.Call, values: Values) -> Memory:
    return union(values[each.value] for each in call.args)


def _unknown(call: cst.Call, values: Values) -> Effect:
    receiver = receiver_of(call)
    return of_unknown_code(call, _given(call, values) | (values[receiver] if receiver else EMPTY))


def of_unknown_code(node: cst.CSTNode, given: Memory) -> Effect:
    written = given | outside() - NO_TENSOR | {ATTRIBUTES}
    return Effect(outside(node) | contained(given, ANY_SLOT), kept=given, written=written)


def effect(aliases: Aliases, call: cst.Call, values: Values, called: Found | None = None) -> Effect:
    """`values` holds the call's receiver and arguments."""
    origins = aliases.origins
    objects = origins.objects(origins.of(call.func) if called is None else called)
    if layers.is_hooked(aliases, objects):
        return _unknown(call, values)
    effects = [_of(aliases, each, call, values) for each in results.callees(origins, objects)]
    return _either(effects) if effects else _unknown(call, values)


def through(aliases: Aliases, steps: Iterable[tuple[Found, bool]], given: Memory) -> Effect:
    """Run a value through layers, each with whether it is sure to be there."""
    total = Effect(given)
    for layer, is_sure in steps:
        step = effect(aliases, _LAYER_CALL, {_INPUT: total.result}, layer)
        result = step.result if is_sure else step.result | total.result
        total = Effect(result, total.kept | step.kept, total.written | step.written)
    return total


def _of(aliases: Aliases, called: Origin, call: cst.Call, values: Values) -> Effect:
    aliases.spend(1 + sum(len(values[each.value]) for each in call.args))
    if isinstance(called, Defined) and not isinstance(called.node, cst.ClassDef):
        if (summary := aliases.summary(called.node)) is None:
            return _unknown(call, values)
        _charge(aliases, summary, max((len(values[each.value]) for each in call.args), default=1))
        return _applied(summary, called.node, called.implicit, call, values)
    if isinstance(called, Library):
        return _library(aliases, called.name, call, values)
    given = _given(call, values)
    if called is Kind.CHOSEN and not _is_discarded(aliases, call):
        return Effect(allocation(dtype_of(given)) | given - NO_TENSOR, written=given)
    if isinstance(called, Layer) and library.last(called.name) == "Identity":
        return Effect(given)
    if isinstance(called, Layer) and (row := library.layer(called.name)) and layers.is_torchs_own(aliases, called):
        done = _measured(called.name, row.forward, call, None, values)
        if layers.may_be_in_place(aliases.origins, called):
            return replace(done, result=done.result | given - NO_TENSOR, written=given)
        return done
    if isinstance(called, Items) or (isinstance(called, Layer) and library.last(called.name) == "Sequential"):
        with aliases.entering(called) as is_new:
            if is_new:
                return through(aliases, layers.members(aliases.origins, called), given)
    return _unknown(call, values)


def _charge(aliases: Aliases, summary: Effect, given: int) -> None:
    """Each step of a region in a parameter is taken from each region of the argument."""
    regions = (each for memory in (summary.result, summary.kept, summary.written) for each in memory)
    aliases.spend(sum(1 + given * len(each.steps) * isinstance(each.root, cst.Param) for each in regions))


def _applied(summary: Effect, function: Function, implicit: int, call: cst.Call, values: Values) -> Effect:
    """A summary with the call's arguments in place of the parameters, and allocations of its own."""
    passed: dict[object, Memory] = {}
    for parameter in parameters(function):
        given = arguments_for(call, function, parameter, implicit)
        memory = union(values[each.value] for each in given)
        if parameter in by_position(function)[:implicit]:
            memory = outside()
        elif parameter.star in ("*", "**") or any(each.star for each in given):
            memory = contained(memory, ANY_SLOT) | outside()
        passed[parameter] = memory if given or memory else outside(parameter.default)
    roots: dict[object, object] = {OUTSIDE: OUTSIDE, ATTRIBUTES.root: ATTRIBUTES.root}
    joins: dict[Joined, Memory] = {}
    dtypes: dict[DType, DTypes] = {each: frozenset({each}) for each in DEFAULT_FLOAT | WIDENED}

    def own_dtypes(theirs: DTypes) -> DTypes:
        for each in theirs - dtypes.keys():
            own = frozenset({DType(each.source, tuple((node, own_dtypes(it)) for node, it in each.operands))})
            given = passed.get(each.source)
            is_mask = given and given - NO_TENSOR and not dtype_of(given)  # which arithmetic gives another dtype
            dtypes[each] = own if given is None or is_mask else dtype_of(given)
        return frozenset().union(*(dtypes[each] for each in theirs))

    def own(region: Region) -> Memory:
        if region in NO_TENSOR:
            return frozenset({region})
        if isinstance(region.root, Joined):
            if region.root not in joins:
                joins[region.root] = joined((passed.get(each, EMPTY) for each in region.root.parameters), frozenset())
            made = with_dtype(joins[region.root], own_dtypes(region.dtypes))
            return made if region.slot is None else contained(made, region.slot)
        if region.root not in passed:
            root = roots.setdefault(region.root, object())
            return frozenset({region._replace(root=root, dtypes=own_dtypes(region.dtypes))})
        memory = passed[region.root] - NO_TENSOR
        for step in region.steps:
            memory = part(memory, call if bounding_names(step) else step)  # its bounds are those of this call alone
        memory = memory if region.slot is None else contained(memory, region.slot)
        return with_dtype(memory, own_dtypes(region.dtypes))

    return Effect(union(map(own, summary.result)), union(map(own, summary.kept)), union(map(own, summary.written)))


def _library(aliases: Aliases, name: str, call: cst.Call, values: Values) -> Effect:
    receiver = receiver_of(call) if name.startswith("Tensor.") else None
    first = receiver or (call.args[0].value if call.args else None)
    row = library.operator(name)
    is_layer = row and receiver and not row.variadic and len(positional(call)) >= len(row.parameters)
    if library.last(name) in library.BY_STORAGE or is_layer:  # as `backbone.relu(x)` calls one
        return _unknown(call, values)
    if row and (receiver or not name.startswith("Tensor.")):
        done = _measured(name, row, call, receiver, values)
        return _unknown(call, values) if receiver and _is_namesake(aliases, call, receiver, values) else done
    if (
        name in _CHECKPOINTS
        and len(positional(call)) == _CHECKPOINTS[name]
        and not any(each.star for each in call.args)
    ):
        return through(aliases, [(aliases.origins.of(call.args[0]), True)], values[positional(call)[-1].value])
    if first and name.startswith("torch.nn.init."):
        return Effect(values[first], written=values[first])
    if first and library.last(name) in library.WRAPPERS and name.startswith(("torch.", "Tensor.", "einops.")):
        shared = values[first] | _given(call, values)
        return Effect(part(shared, call) | allocation(dtype_of(shared)))
    if (name.startswith("math.") and name != "math.prod") or library.is_builtin(name, library.READERS):
        is_number = name.startswith(("math.", "builtins."))
        told_apart = _given(call, values) if _is_about_the_original(aliases, name, call) else EMPTY
        asked = _given(call, values) if name == "builtins.hasattr" else EMPTY
        return Effect(frozenset({PLAIN}) if is_number else outside(call), kept=asked, written=told_apart)
    if library.is_builtin(name, library.CARRIERS) and not keyword(call, "key"):
        given = contained(_given(call, values), ANY_SLOT)
        return Effect(given | (allocation(dtype_of(given)) | NO_TENSOR if name == "builtins.sum" else outside(call)))
    return _unknown(call, values)


def _is_about_the_original(aliases: Aliases, name: str, call: cst.Call) -> bool:
    """Whether one of the `library.READERS` would do something else with a copy."""
    if library.last(name) == "isinstance":
        return any(dotted(node).endswith(("Parameter", "Buffer")) for node in walk(call))
    if library.last(name) != "save_for_backward":
        return library.last(name) in library.BY_IDENTITY
    tree = aliases.project.tree_of(call)
    owner = tree.enclosing(call, cst.ClassDef)
    found = [tree.parent(each) for each in occurrences(tree, owner, "backward")] if owner else []
    if len(found) != 1 or not isinstance(found[0], cst.FunctionDef) or not (summary := aliases.summary(found[0])):
        return True
    return any(each.root in (OUTSIDE, *parameters(found[0])[:1]) for each in summary.written)


def _is_namesake(aliases: Aliases, call: cst.Call, receiver: cst.CSTNode, values: Values) -> bool:
    """Whether it only has the name of a tensor's method, as `replay.add(x)` has. None is called for nothing."""
    if not callee(call).endswith("_") and _is_discarded(aliases, call):
        return True
    is_defined = aliases.project.has_member(callee(call))
    if PLAIN not in values[receiver] or not (is_defined or _given(call, values) - NO_TENSOR):
        return False
    kinds = aliases.origins.kinds(receiver)
    is_other = Kind.ARRAY in kinds or any(isinstance(each, Instance | Items | Layer) for each in kinds)
    return is_other or ((is_defined or callee(call) in library.STORING) and Kind.UNKNOWN in kinds)


def _is_discarded(aliases: Aliases, call: cst.Call) -> bool:
    return call is not _LAYER_CALL and isinstance(aliases.project.parent(call), cst.Expr)


def _measured(name: str, row: Operator, call: cst.Call, receiver: cst.BaseExpression | None, values: Values) -> Effect:
    bound = library.bind(row, call, receiver)
    named = dict(bound)
    needed = frozenset() if name == "torch.is_tensor" else library.tensor_parameters(row)
    tensors = frozenset(node for key, node in bound if key in needed)
    changed = library.written_parameters(row, set(named)) | {"out"}
    is_flagged = "inplace" in named and dotted(named["inplace"]) != "False"
    is_spread = "" in named or any(each.star == "**" for each in call.args)
    if is_flagged or (is_spread and "inplace" in row.parameters) or (name.endswith("_") and "__" not in name):
        changed |= {row.parameters[0]}
    written = union(values[node] for key, node in bound if key in changed or (not key and changed != {"out"}))
    written |= part(written, call) if library.last(name).startswith(library.SELECTING) else EMPTY
    if all(form.returns == "python" for form in row.forms) and not library.may_alias(name, row):
        return Effect(frozenset({PLAIN}), tensors=tensors)
    dtypes = _result_dtype(row, bound, values)
    dtypes |= WIDENED if library.last(name) in library.WIDENING else frozenset()
    dtypes = (
        new_dtype() if is_spread or "sparse" in name or "dense" in name else dtypes
    )  # a layout promotes as a dtype does
    result = allocation(dtypes)
    if "out" in named:
        result |= values[named["out"]] - {NONE}
    # `einsum` may return a view of its only operand, and computes a product of several.
    is_product = library.last(name) == "einsum" and len(bound) > 2 and isinstance(bound[0][1], cst.BaseString)
    is_product &= not is_spread
    if (library.may_alias(name, row) and not is_product) or not changed.isdisjoint(row.parameters[:1]):
        takes_over = library.last(name) in library.WRAPPERS or named.keys().isdisjoint(row.parameters[:1])
        sources = union(values[node] for key, node in bound if takes_over or key in ("", *row.parameters[:1]))
        is_whole = all(each.alias == "same" for form in row.forms for each in form.results)
        is_whole &= library.last(name) != "contiguous"  # the proofs about strides look for it among the steps
        # Whatever it was taken out of, the operand is a tensor now, whose pieces can be told apart.
        shared = contained(sources, None if library.tensor_parameters(row) & set(row.parameters[:1]) else ANY_SLOT)
        result |= with_dtype(shared if is_whole else part(shared, call), dtypes)
    if row.variadic and row.parameters == ("tensors",) and bound[1:]:
        result |= NO_TENSOR  # it may give one result for each operand, and these share no dtype
    return Effect(result if library.gives_one_tensor(row) else result | {PLAIN}, EMPTY, written, tensors)


def _result_dtype(row: Operator, bound: list[tuple[str, cst.BaseExpression]], values: Values) -> DTypes:
    kinds = {(each.dtype, each.shape == "broadcast") for form in row.forms for each in form.results}
    measured = {dtype for dtype, _ in kinds}
    if chosen := dict(bound).get("dtype"):
        is_copied = isinstance(chosen, cst.Attribute) and chosen.attr.value == "dtype" and chosen.value in values
        return dtype_of(values[chosen.value]) if is_copied else new_dtype()  # type: ignore[attr-defined]
    if measured == {"bool"}:
        return frozenset()
    literals = [node for key, value in bound if key in row.parameters for node in walk(value)]
    is_literal = all(isinstance(node, _LITERALS) for node in literals) and cst.Float in map(type, literals)
    if is_literal or (measured == {"float"} and not any(form.tensors for form in row.forms)):
        return DEFAULT_FLOAT
    is_cast = any(dotted(node).startswith("torch.") or dotted(node).endswith(".dtype") for _, node in bound[1:])
    if measured != {"same"} or not bound or "" in dict(bound) or (is_cast and row.variadic):
        return new_dtype()
    promoting = {row.parameters[0], *(name for form in row.forms for name in form.grad_from)}
    operands = [dtype_of(values[each]) for key, node in bound if key in promoting for each in _spelled_out(node)]
    if "weight" in row.parameters and "target" not in row.parameters and ("same", True) not in kinds:
        operands = operands[:1]  # a layer's weights must suit its input, whereas a loss promotes
    return promoted(operands)


def _spelled_out(operand: cst.BaseExpression) -> list[cst.BaseExpression]:
    """Nothing can have been added to a list that is written in the call."""
    return [each.value for each in operand.elements] if isinstance(operand, cst.List) else [operand]


def promoted(operands: list[DTypes], nodes: Iterable[cst.CSTNode] = ()) -> DTypes:
    """What two dtypes promote to depends on the operands' shapes too."""
    together: DTypes = frozenset().union(*operands)
    return (
        together
        if len(together - WIDENED) == 1
        else frozenset({DType(operands=tuple(zip(nodes, operands, strict=False)))})
    )


def touches_tensors(aliases: Aliases, hook: Found) -> bool:
    """Whether a hook may keep what it is shown, write the input, or return something in its place."""
    for each in results.callees(aliases.origins, hook) - {Kind.CHOSEN}:
        if not isinstance(each, Defined) or isinstance(each.node, cst.ClassDef):
            return True
        summary = aliases.summary(each.node)
        if summary is None or summary.result - {NONE}:
            return True
        tensors = [it for index, it in enumerate(parameters(each.node)[each.implicit :]) if index or it.star]
        if any(it.root in tensors for it in summary.kept) or any(it.root in tensors[:1] for it in summary.written):
            return True
    return False
