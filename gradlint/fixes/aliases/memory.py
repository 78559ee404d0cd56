"""The memory that a value may refer to, and the dtype that it has in terms of other values."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import libcst as cst

from gradlint.fixes.aliases.library import PRODUCTS, RESHAPES
from gradlint.fixes.tree import callee, dotted, walk, words

_MOST_REGIONS = 24
ANY_SLOT = -1
_OVERLAPPING = words(
    "broadcast_tensors broadcast_to dsplit expand expand_as hsplit meshgrid tensor_split unfold vsplit"
)
_EINOPS_REPEAT = ("repeat", "einops.repeat")


class Piece(NamedTuple):
    """One of the targets of an unpacking, or the item of one pass of a loop."""

    unpacking: cst.CSTNode
    position: int


Steps = tuple[cst.CSTNode | Piece, ...]
_SOME_VIEWS: Steps = (cst.Ellipsis(),) * 2


@dataclass(frozen=True, eq=False)
class DType:
    """A dtype that is not known, but equal to itself."""

    source: cst.CSTNode | None = None
    """The expression that has it."""
    operands: tuple[tuple[cst.CSTNode, DTypes], ...] = ()
    """Those that promote to it, if it is an operator's result. One may turn out to be a Python number."""


DTypes = frozenset[DType]
"""One dtype, perhaps with WIDENED. It is empty for a number or a mask, which never promotes a write's target."""
DEFAULT_FLOAT: DTypes = frozenset({DType()})
WIDENED: DTypes = frozenset({DType()})
"""Long, if the dtype that it goes with is an integer's."""


@dataclass(frozen=True, eq=False)
class Joined:
    """What `a + b` allocates. If a caller passes containers for these parameters, it holds their items."""

    parameters: frozenset[cst.Param]


class Region(NamedTuple):
    root: object
    """An allocation, a `cst.Param`, or a word for memory of another kind."""
    steps: Steps = ()
    """The views that lead from the whole allocation to this part."""
    dtypes: DTypes = frozenset()
    slot: int | None = None
    """Set if the value is a container of this memory: its position in a tuple, or `ANY_SLOT`."""


Memory = frozenset[Region]
EMPTY: Memory = frozenset()
OUTSIDE = "outside"  # an attribute, a global, or whatever unknown code returns
ATTRIBUTES = Region("attributes")  # written by whatever gives an attribute another value
NONE = Region("none")
PLAIN = Region("plain")  # a Python number, string or container
NO_TENSOR: Memory = frozenset({NONE, PLAIN})


def new_dtype(source: cst.CSTNode | None = None) -> DTypes:
    return frozenset({DType(source)})


def allocation(dtypes: DTypes) -> Memory:
    return frozenset({Region(object(), dtypes=dtypes)})


def is_allocation(root: object) -> bool:
    return type(root) in (object, Joined)


def joined(operands: Iterable[Memory], dtypes: DTypes) -> Memory:
    """The result of an operator that may join containers, and the items that it then holds."""
    containers = [each for each in operands if PLAIN in each]
    roots = [region.root for each in containers for region in each]
    passed = [each for root in roots for each in (root.parameters if isinstance(root, Joined) else [root])]
    own = Region(Joined(frozenset(each for each in passed if isinstance(each, cst.Param))), dtypes=dtypes)
    return contained(union(map(items_of, containers)), ANY_SLOT) | {own}


def items_of(memory: Memory) -> Memory:
    """What a value holds if it is a container. The pieces of a split have no slot, so that they can be told apart."""
    return frozenset(each for each in memory if each.slot is not None or is_written_out(memory))


def is_written_out(container: Memory) -> bool:
    return PLAIN in container and NONE not in container


def outside(source: cst.CSTNode | None = None, root: object = OUTSIDE) -> Memory:
    """A value that others hold too, and that may be anything."""
    return NO_TENSOR | {Region(root, dtypes=new_dtype(source))}


def union(memories: Iterable[Memory]) -> Memory:
    distinct = set(memories)
    regions = EMPTY.union(*distinct)
    if len(regions) <= _MOST_REGIONS or regions in distinct:
        return regions
    dtypes = dtype_of(regions)
    return (regions & NO_TENSOR).union(
        Region(each.root, _widened(each.steps), dtypes, None if each.slot is None else ANY_SLOT)
        for each in regions - NO_TENSOR
    )


def gathered(record: Memory, memory: Memory) -> Memory:
    """Adds to a record of what has been kept or written. That grows with a function, and its dtypes do not matter."""
    is_large = len(record) + len(memory) > _MOST_REGIONS
    new = {Region(each.root, _widened(each.steps) if is_large else each.steps) for each in memory - NO_TENSOR}
    return record if new <= record else record | new


def _widened(steps: Steps) -> Steps:
    """It stays a view, or a view of one, and one that may be a copy. Where elements repeat, every step counts."""
    if any(map(may_repeat_elements, steps)):
        return steps
    return (*_SOME_VIEWS[: len(steps)], *islice(filter(may_copy, steps), 1))


def steps_beyond(inner: Region, outer: Region) -> Steps:
    """Those by which a region may have been taken from another."""
    return inner.steps if _SOME_VIEWS[0] in inner.steps + outer.steps else inner.steps[len(outer.steps) :]


def may_copy(step: cst.CSTNode | Piece) -> bool:
    return isinstance(step, cst.Call) and callee(step) in RESHAPES


def dtype_of(memory: Memory) -> DTypes:
    kinds = {region.dtypes for region in memory - NO_TENSOR}
    return new_dtype() if len(kinds) > 1 else next(iter(kinds), frozenset())


def with_dtype(memory: Memory, dtypes: DTypes) -> Memory:
    return frozenset(each if each in NO_TENSOR else each._replace(dtypes=dtypes) for each in memory)


def part(memory: Memory, step: cst.CSTNode | Piece) -> Memory:
    """A view, or an item. Two items of a container may be one tensor, so they are never told apart."""
    return frozenset(
        each._replace(steps=(*each.steps, step)) if each.slot is None else each._replace(slot=ANY_SLOT)
        for each in memory - NO_TENSOR
    )


def contained(memory: Memory, slot: int | None) -> Memory:
    """The memory as a container holds it; without a slot, as a tensor does."""
    return frozenset(each._replace(slot=slot) for each in memory - NO_TENSOR)


def is_outside(memory: Memory) -> bool:
    return any(region.root == OUTSIDE or isinstance(region.root, cst.Param) for region in memory)


def overlap(left: Memory, right: Memory) -> bool:
    by_root: dict[object, list[Region]] = {}
    for region in left - NO_TENSOR:
        by_root.setdefault(region.root, []).append(region)
    return bool(by_root) and any(not _apart(a, b) for b in right for a in by_root.get(b.root, ()))


def races(write: cst.CSTNode, target: Memory, operand: Memory) -> bool:
    """Whether a write may read elements that it has already changed, as `x -= x[:, :1]` does."""
    is_indexed = operand and isinstance(write, cst.AugAssign) and isinstance(write.value, cst.Subscript)
    if is_indexed and write.value.value.deep_equals(write.target):  # type: ignore[attr-defined]
        return True  # the regions of an attribute or an item do not show it
    is_product = isinstance(write, cst.Call) and callee(write).removesuffix("_").endswith(PRODUCTS)
    pairs = ((a, b) for a in target - NO_TENSOR for b in operand if a.root == b.root != OUTSIDE and not _apart(a, b))
    return any(is_product or len(a.steps) != len(b.steps) or not all(map(_in_step, a.steps, b.steps)) for a, b in pairs)


def _in_step(left: cst.CSTNode | Piece, right: cst.CSTNode | Piece) -> bool:
    """Whether two views are the same or apart, as two rows are."""
    if isinstance(left, cst.SubscriptElement):
        return False  # it stands for a slice whose bounds vary, as from one pass to the next
    if not (isinstance(left, cst.Subscript) and isinstance(right, cst.Subscript)):
        return left == right != _SOME_VIEWS[0]
    pairs = zip(left.slice, right.slice, strict=False)
    return len(left.slice) == len(right.slice) and all(
        a.slice.deep_equals(b.slice) or (_is_position(a.slice) and _is_position(b.slice)) for a, b in pairs
    )


def _is_position(index: cst.BaseSlice) -> bool:
    return isinstance(index, cst.Index) and not isinstance(index.value, cst.Ellipsis) and dotted(index.value) != "None"


def bounding_names(step: cst.CSTNode | Piece) -> list[cst.Name]:
    """The variables in the bounds of a subscript's slices, which are compared by their text."""
    slices = [each.slice for each in step.slice] if isinstance(step, cst.Subscript) else []
    return [node for each in slices if isinstance(each, cst.Slice) for node in walk(each) if type(node) is cst.Name]


def may_repeat_elements(step: cst.CSTNode | Piece) -> bool:
    return isinstance(step, cst.Call) and (callee(step) in _OVERLAPPING or dotted(step.func) in _EINOPS_REPEAT)


def _apart(left: Region, right: Region) -> bool:
    for a, b in zip(left.steps, right.steps, strict=False):
        if may_repeat_elements(a):
            return False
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
