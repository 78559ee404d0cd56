"""The memory that a value may refer to, and the dtype that it has in terms of other values."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import libcst as cst

from gradlint.fixes.tree import callee, walk, words

_MOST_REGIONS = 24
ANY_SLOT = -1
_OVERLAPPING = words(
    "broadcast_tensors broadcast_to dsplit expand expand_as hsplit meshgrid tensor_split unfold vsplit"
)


@dataclass(frozen=True)
class Piece:
    """One of the targets of an unpacking, or the item of one pass of a loop."""

    unpacking: cst.CSTNode
    index: int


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


@dataclass(frozen=True)
class Region:
    root: object
    """An allocation, a `cst.Param`, or a word for memory of another kind."""
    steps: tuple[cst.CSTNode | Piece, ...] = ()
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
    regions = EMPTY.union(*memories)
    if len(regions) <= _MOST_REGIONS:
        return regions
    dtypes = dtype_of(regions)
    exact = frozenset(each for each in regions if each in NO_TENSOR or any(map(may_repeat_elements, each.steps)))
    return exact.union(Region(it.root, (), dtypes, None if it.slot is None else ANY_SLOT) for it in regions - exact)


def dtype_of(memory: Memory) -> DTypes:
    kinds = {region.dtypes for region in memory - NO_TENSOR}
    return new_dtype() if len(kinds) > 1 else next(iter(kinds), frozenset())


def with_dtype(memory: Memory, dtypes: DTypes) -> Memory:
    return frozenset(each if each in NO_TENSOR else replace(each, dtypes=dtypes) for each in memory)


def part(memory: Memory, step: cst.CSTNode | Piece) -> Memory:
    """A view, or an item. Two items of a container may be one tensor, so they are never told apart."""
    return frozenset(
        replace(each, steps=(*each.steps, step)) if each.slot is None else replace(each, slot=ANY_SLOT)
        for each in memory - NO_TENSOR
    )


def contained(memory: Memory, slot: int | None) -> Memory:
    """The memory as a container holds it; without a slot, as a tensor does."""
    return frozenset(replace(each, slot=slot) for each in memory - NO_TENSOR)


def is_outside(memory: Memory) -> bool:
    return any(region.root == OUTSIDE or isinstance(region.root, cst.Param) for region in memory)


def overlap(left: Memory, right: Memory) -> bool:
    return any(a.root == b.root and not _apart(a, b) for a in left - NO_TENSOR for b in right)


def bounding_names(step: cst.CSTNode | Piece) -> list[cst.Name]:
    """The variables in the bounds of a subscript's slices, which are compared by their text."""
    slices = [each.slice for each in step.slice] if isinstance(step, cst.Subscript) else []
    return [node for each in slices if isinstance(each, cst.Slice) for node in walk(each) if type(node) is cst.Name]


def may_repeat_elements(step: cst.CSTNode | Piece) -> bool:
    return isinstance(step, cst.Call) and callee(step) in _OVERLAPPING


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
