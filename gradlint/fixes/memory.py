"""What memory an expression may refer to, going by its syntax alone.

A call of anything but a known view is taken to give new memory: following calls is the analyser's job.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import libcst as cst

from gradlint.fixes.liveness import METADATA
from gradlint.fixes.tree import COMPREHENSIONS, bound_names, callee, dotted, is_number, keyword, positional, walk, words

# Calls whose result may share memory with their receiver or first argument.
_VIEWS = words(
    "view view_as reshape reshape_as flatten unflatten ravel contiguous squeeze unsqueeze permute transpose t adjoint "
    "movedim moveaxis swapaxes swapdims expand expand_as broadcast_to narrow select diagonal unfold as_strided detach "
    "chunk split split_with_sizes tensor_split hsplit vsplit dsplit unbind view_as_real view_as_complex conj "
    "atleast_1d atleast_2d atleast_3d to type type_as float double half bfloat16 long int bool cpu cuda numpy "
    "from_numpy as_tensor asarray Parameter Variable rearrange dropout dropout1d dropout2d dropout3d alpha_dropout "
    "items values get pop"
)
# Calls whose result holds, or may be, any of their arguments.
_CARRIERS = words("list tuple dict zip enumerate reversed sorted iter next getattr cast get pop")
_MOST_REGIONS = 24


@dataclass(frozen=True)
class Piece:
    """One of the targets of an unpacking."""

    unpacking: cst.CSTNode
    index: int


@dataclass(frozen=True)
class Region:
    root: object
    """The expression that allocated it, or a word for memory of another kind."""
    steps: tuple[cst.CSTNode | Piece, ...] = ()
    """The views that lead from the whole allocation to this part."""


Memory = frozenset[Region]
OUTSIDE = "outside"  # a parameter, an attribute or a global
NONE = Region("none")
IMPORTED = Region(OUTSIDE, (cst.Name("imported"),))
PLAIN = Region("plain")  # a Python number, string or container


def allocation() -> Memory:
    return frozenset({Region(object())})


def outside() -> Memory:
    return frozenset({Region(OUTSIDE)})


def union(memories: Iterable[Memory]) -> Memory:
    regions = frozenset(region for memory in memories for region in memory)
    return regions if len(regions) <= _MOST_REGIONS else frozenset(Region(region.root) for region in regions)


def part(memory: Memory, step: cst.CSTNode | Piece) -> Memory:
    return frozenset(Region(region.root, (*region.steps, step)) for region in memory - {NONE, PLAIN})


def is_outside(memory: Memory) -> bool:
    return any(region.root == OUTSIDE for region in memory)


def overlap(left: Memory, right: Memory) -> bool:
    return any(a.root == b.root and not _apart(a, b) for a in left - {NONE, PLAIN} for b in right)


def _apart(left: Region, right: Region) -> bool:
    for a, b in zip(left.steps, right.steps, strict=False):
        if isinstance(a, Piece) and isinstance(b, Piece) and a.unpacking is b.unpacking and a != b:
            return True
        if a != b:
            return isinstance(a, cst.Subscript) and isinstance(b, cst.Subscript) and _disjoint(a, b)
    return False


def _disjoint(left: cst.Subscript, right: cst.Subscript) -> bool:
    for a, b in zip(left.slice, right.slice, strict=False):
        ours, theirs = a.slice, b.slice
        if isinstance(ours, cst.Slice) and isinstance(theirs, cst.Slice):
            if _ends_before(ours, theirs) or _ends_before(theirs, ours):
                return True
        elif isinstance(ours, cst.Index) and isinstance(theirs, cst.Index):
            if isinstance(ours.value, cst.Integer) and isinstance(theirs.value, cst.Integer):
                if ours.value.evaluated_value != theirs.value.evaluated_value:
                    return True
            elif not ours.deep_equals(theirs) or len(left.slice) != len(right.slice):
                return False
        else:
            return False
    return False


def _ends_before(first: cst.Slice, second: cst.Slice) -> bool:
    if first.upper is None or second.lower is None:
        return False
    if isinstance(first.upper, cst.Integer) and isinstance(second.lower, cst.Integer):
        return first.upper.evaluated_value <= second.lower.evaluated_value
    return first.upper.deep_equals(second.lower)


def memory_of(node: cst.CSTNode, variables: Mapping[str, Memory]) -> Memory:
    """`variables` is keyed by dotted name. One that it lacks comes from outside."""
    if dotted(node) == "None":
        return frozenset({NONE})
    if is_number(node) or isinstance(node, cst.BaseString):
        return frozenset({PLAIN})
    if dotted(node) in variables:
        return variables[dotted(node)]
    if isinstance(node, cst.Name):
        return outside()
    if isinstance(node, cst.Attribute) and node.attr.value in METADATA:
        return frozenset({PLAIN})
    if isinstance(node, cst.Attribute | cst.Subscript):
        return part(memory_of(node.value, variables), node)
    if isinstance(node, cst.Call):
        return _result(node, variables)
    if isinstance(node, cst.IfExp):
        arms = (node.body, True), (node.orelse, False)
        return union(memory_of(arm, narrowed(variables, node.test, outcome)) for arm, outcome in arms)
    if isinstance(node, cst.BooleanOperation):
        return union([memory_of(node.left, variables) - {NONE}, memory_of(node.right, variables)])
    if isinstance(node, cst.Tuple | cst.List | cst.Set | cst.Dict):
        return union([frozenset({PLAIN}), *(memory_of(each.value, variables) - {NONE} for each in node.elements)])
    if isinstance(node, COMPREHENSIONS):
        element = node.value if isinstance(node, cst.DictComp) else node.elt
        return memory_of(element, inside(node.for_in, variables)) - {NONE} | {PLAIN}
    if isinstance(node, cst.NamedExpr):
        return memory_of(node.value, variables) | outside()
    if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Plus):
        return memory_of(node.expression, variables)
    if isinstance(node, cst.BinaryOperation):
        joined = [side for side in (node.left, node.right) if isinstance(side, cst.Tuple | cst.List)]
        return union(memory_of(side, variables) for side in (node.left, node.right)) if joined else allocation()
    return outside() if isinstance(node, cst.Await | cst.Yield) else allocation()


def _result(call: cst.Call, variables: Mapping[str, Memory]) -> Memory:
    name = callee(call)
    if out := keyword(call, "out"):
        return memory_of(out.value, variables)
    sources: list[cst.CSTNode] = [arg.value for arg in call.args] if name in _CARRIERS else []
    flag = keyword(call, "inplace")
    if name in _VIEWS or name.endswith("_") or (flag and dotted(flag.value) != "False"):
        receiver = call.func.value if isinstance(call.func, cst.Attribute) else None
        if receiver is None or flag or "dropout" in name or is_imported(receiver, variables):
            sources += [arg.value for arg in positional(call)[:1]]
        else:
            sources.append(receiver)
    if not sources:
        return allocation()
    return part(union(memory_of(source, variables) for source in sources), call) or allocation()


def is_imported(node: cst.CSTNode, variables: Mapping[str, Memory]) -> bool:
    """`torch` or `nn.init`, as against a tensor."""
    return IMPORTED in variables.get(dotted(node).partition(".")[0], ())


def inside(clause: cst.CompFor | None, variables: Mapping[str, Memory]) -> dict[str, Memory]:
    """The variables within a comprehension."""
    inner = dict(variables)
    while clause:
        element = part(memory_of(clause.iter, inner), clause)
        inner.update({name.value: element for name in bound_names(clause.target)})
        for condition in clause.ifs:
            inner = narrowed(inner, condition.test, True)
        clause = clause.inner_for_in
    return inner


def narrowed(variables: Mapping[str, Memory], test: cst.BaseExpression, outcome: bool) -> dict[str, Memory]:
    """The variables, given how a test came out."""
    known = dict(variables)
    if isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
        return narrowed(known, test.expression, not outcome)
    if isinstance(test, cst.BooleanOperation) and isinstance(test.operator, cst.And) == outcome:
        return narrowed(narrowed(known, test.left, outcome), test.right, outcome)
    if isinstance(test, cst.Comparison) and dotted(test.comparisons[0].comparator) == "None":
        is_none = isinstance(test.comparisons[0].operator, cst.Is | cst.Equal) == outcome
        if (name := dotted(test.left)) in known:
            known[name] = frozenset({NONE}) if is_none else known[name] - {NONE}
    elif outcome and (name := _tested_for_tensor(test)) in known:
        known[name] -= {NONE, PLAIN}
    return known


def _tested_for_tensor(test: cst.BaseExpression) -> str:
    if not isinstance(test, cst.Call) or not test.args:
        return ""
    is_instance = callee(test) == "isinstance" and dotted(test.args[-1].value).endswith("Tensor")
    return dotted(test.args[0].value) if is_instance or callee(test) == "is_tensor" else ""


def declared(parameter: cst.Param) -> Memory:
    """A parameter's memory, with what its default and its annotation allow besides a tensor."""
    types = {dotted(node) for node in walk(parameter.annotation)} if parameter.annotation else set()
    types = {name.rpartition(".")[2] for name in types}
    memory = outside() | (memory_of(parameter.default, {}) & {NONE, PLAIN} if parameter.default else frozenset())
    memory |= {NONE} if types & {"None", "Optional"} else set()
    return memory | ({PLAIN} if types & {"int", "float", "bool", "list", "tuple", "List", "Tuple"} else set())
