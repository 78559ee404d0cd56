"""The proofs that nothing depends on how a tensor lies in memory, which its stand-in need not keep."""

from __future__ import annotations

from itertools import dropwhile

import libcst as cst

from gradlint.fixes.aliases import library
from gradlint.fixes.aliases.memory import (
    Memory,
    Piece,
    Region,
    may_copy,
    may_repeat_elements,
    overlap,
    steps_beyond,
    union,
)
from gradlint.fixes.aliases.origin_kinds import Kind
from gradlint.fixes.aliases.sharing import Aliases
from gradlint.fixes.tree import Unproven, callee, children, positional, words

_SIZED = words("empty eye ones rand randn reshape view zeros")


def views(aliases: Aliases, at: cst.CSTNode, tensor: cst.CSTNode) -> Memory:
    return frozenset(region for moment in aliases.moments(at) for region in moment.values[tensor] if region.steps)


def expansions(aliases: Aliases, at: cst.CSTNode, tensor: cst.CSTNode) -> Memory:
    return frozenset(filter(_since_expansion, views(aliases, at, tensor)))


def require_free_order(aliases: Aliases, write: cst.Call, at: cst.CSTNode, tensor: cst.CSTNode) -> None:
    """For a stand-in that is contiguous, whatever the order of the original's strides."""
    if aliases.project.is_on_reordered(write) and any(map(aliases.project.mentions, library.DRAWS_LIKE)):
        raise Unproven("random numbers may later be drawn in the order of its strides")
    flow = aliases.flow_through(at)
    whole = union(moment.values[tensor] for moment in flow.seen)
    turned = frozenset(region for region in flow.viewed if len(region.steps) > 1)  # as by `x.t().view(-1)`
    if overlap(whole, turned) or aliases.project.views_reordered():
        raise Unproven("a later `view` may rest on strides that the out-of-place form does not keep")
    _require_same_copies(aliases, at, whole)


def require_same_sharing(aliases: Aliases, at: cst.CSTNode, tensor: cst.CSTNode) -> None:
    """For a stand-in that is dense, whereas a slice has gaps and an expansion repeats elements."""
    _require_same_copies(aliases, at, views(aliases, at, tensor))
    expanded = expansions(aliases, at, tensor)
    if any(overlap(frozenset({it}), expanded) and _spreads(aliases, it) for it in aliases.flow_through(at).writes):
        raise Unproven("its elements may share memory, so that a write to some of them reaches others")


def _require_same_copies(aliases: Aliases, at: cst.CSTNode, memory: Memory) -> None:
    flow = aliases.flow_through(at)
    # These steps include those that a helper takes.
    onward = (steps_beyond(it, own) for own in memory for it in flow.writes if it.root == own.root)
    is_reshaped = any(may_copy(step) for steps in onward for step in steps)
    if is_reshaped or overlap(memory, flow.written_if_reshaped):
        raise Unproven("a later write goes to a copy that the new strides would not make")


def _name(step: cst.CSTNode | Piece) -> str:
    return callee(step) if isinstance(step, cst.Call) else ""


def _since_expansion(region: Region) -> list[cst.CSTNode | Piece]:
    """The steps from the first that may repeat elements, less casts, which move none."""
    start = max((index for index, step in enumerate(region.steps) if _name(step) == "contiguous"), default=0)
    steps = dropwhile(lambda step: not may_repeat_elements(step), region.steps[start:])
    return [step for step in steps if not library.is_cast(_name(step))]


def _spreads(aliases: Aliases, written: Region) -> bool:
    """torch refuses a write that takes in all the repetitions of an element, unless it gives them one value."""
    steps = _since_expansion(written)
    if not steps or not isinstance(expansion := steps[0], cst.Call):
        return False
    later = steps[1:]
    if not later:
        return callee(expansion) == "unfold"  # torch does not notice that windows overlap
    if callee(expansion) != "expand" or later[1:] or not isinstance(later[0], cst.Subscript):
        return True
    kept, parts = _kept_dimensions(aliases, expansion), [each.slice for each in later[0].slice]
    position = 0
    for index, each in enumerate(parts):
        bounds = [node for node in children(each) if isinstance(node, cst.BaseExpression)]
        if cst.Ellipsis in map(type, bounds):
            position = len(kept) - len(parts) + index
        elif bounds and kept[position : position + 1] != [True]:
            return True
        elif isinstance(each, cst.Index) and aliases.origins.kinds(each.value) != {Kind.NUMBER}:
            return True  # with a tensor for an index, torch checks nothing
        position += 1
    return False


def _kept_dimensions(aliases: Aliases, expansion: cst.Call) -> list[bool]:
    """For each dimension: whether its size is -1, or spelled as in the call that makes the source."""
    source = expansion.func.value if isinstance(expansion.func, cst.Attribute) else expansion.func
    before, after = _sizes(aliases, source) if _name(source) in _SIZED else [], _sizes(aliases, expansion)
    before = [""] * len(after) + ((before * 2)[:2] if _name(source) == "eye" else before)
    return [size in ("-1", old) for size, old in zip(after, before[-len(after) :], strict=False)]


def _sizes(aliases: Aliases, call: cst.CSTNode) -> list[str]:
    assert isinstance(call, cst.Call)
    given: list[cst.Arg | cst.BaseElement] = [*positional(call)]
    if len(given) == 1 and isinstance(given[0].value, cst.Tuple | cst.List):
        given = [*given[0].value.elements]
    is_spread = any(isinstance(each, cst.StarredElement) or getattr(each, "star", "") for each in given)
    return [] if is_spread else [aliases.project.tree_of(call).code(each.value) for each in given]
