"""Which part of each result a backward pass sends a gradient to. A change to another part does not show."""

from __future__ import annotations

from gradlint.autograd import signs, strides
from gradlint.autograd.state import Backward, Edge, Node, Tensor
from gradlint.model.limits import LIMITS

ELEMENTWISE = frozenset({
    "+", "-", "*", "/", "**", "+=", "-=", "*=", "/=", "abs", "add", "clamp", "clone", "cos", "div", "dropout", "elu",
    "erf", "exp", "gelu", "leakyrelu", "log", "mish", "mul", "neg", "pow", "relu", "sigmoid", "silu", "sin", "softplus",
    "sqrt", "square", "sub", "tanh",
})  # fmt: skip
ROW_WISE = frozenset({"linear", "layernorm"})
Path = tuple[tuple[object, ...], ...]
"""The selections that lead from a tensor to a part of it: each an index, or a split and the number of a piece."""


def path(region: object) -> Path:
    if type(region) is tuple:
        return (*path(region[0]), region[1:])
    return () if region is None else ((region,),)


def _part(tensor: Tensor) -> Path:
    """A region says nothing of transposes, so the index of a view with gaps need not be that of a row."""
    found = path(tensor.region)
    return found if strides.is_contiguous(tensor.layout) or all(_row(each) is None for each in found) else ()


def lies_within(part: Path, whole: Path) -> bool:
    return part[: len(whole)] == whole


def are_one(one: Tensor, other: Tensor) -> bool:
    return (one.memory, one.region, one.layout) == (other.memory, other.region, other.layout)


def misses(written: Tensor, node: Node, operand: Tensor | None, run: Backward) -> bool:
    """Whether a write goes to elements of a node's operand, or else its result, that the gradient has no part in."""
    if not (own := _part(written)):
        return False
    fed = _fed_parts(run)
    return all(_are_apart(own, part) for part in (_carried(node, operand, fed) if operand else fed.get(node, [()])))


def is_overwritten(node: Node, edge: Edge, run: Backward) -> bool:
    """Whether the gradient that comes to a write goes only to elements that it has replaced."""
    target = node.in_place
    if target is None or not node.replaces or edge.tensor.memory is not target.memory:
        return False
    return all(lies_within(part, path(target.region)) for part in _fed_parts(run).get(node, [()]))


def _fed_parts(run: Backward) -> dict[Node, set[Path]]:
    if run.fed_parts is None:
        found: dict[Node, set[Path]] = {node: {()} for node, _ in run.starts}
        run.fed_parts = found
        for node in run.reached:
            for edge in node.edges:
                parts = found.setdefault(edge.node, set())
                parts |= _carried(node, edge.tensor, found)
                found[edge.node] = parts if len(parts) <= LIMITS.options else {()}
    return run.fed_parts


def _carried(node: Node, operand: Tensor, fed: dict[Node, set[Path]]) -> set[Path]:
    """The parts of an operand's memory that go into the fed parts of the result."""
    name, parts, own = signs.plain(node.operation), fed.get(node, {()}), _part(operand)
    if not strides.is_contiguous(operand.layout):
        return {own}
    if node.in_place is not None and node.in_place.is_view:
        return parts if operand.memory is node.in_place.memory and name in ELEMENTWISE else {own}
    if name in ROW_WISE and not operand.is_parameter and len(operand.layout.sizes or ()) > 1:
        return {(*own, ((row,),)) if part and (row := _row(part[0])) is not None else own for part in parts}
    shapes = {edge.tensor.layout.sizes for edge in node.edges} | {save.tensor.layout.sizes for save in node.saves}
    return {(*own, *part) for part in parts} if name in ELEMENTWISE and len(shapes) <= 1 else {own}


def _row(selection: tuple[object, ...]) -> int | None:
    """The index along the first dimension, if a number selects it."""
    key: object = selection
    while type(key) is tuple and key:
        key = key[0]
    return key if type(key) is int else None


def _are_apart(one: Path, other: Path) -> bool:
    for ours, theirs in zip(one, other, strict=False):
        if ours != theirs:
            are_pieces = len(ours) == len(theirs) == 2 and ours[0] is theirs[0]
            rows = {row for row in map(_row, (ours, theirs)) if row is not None}
            return are_pieces or (len(rows) == 2 and (min(rows) >= 0 or max(rows) < 0))
    return False
