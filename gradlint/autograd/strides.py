"""Shapes and strides, as far as they are known: they decide whether `reshape` or `matmul` works on a copy.

A size that is not known is negative, and its magnitude stands in for it when strides are computed. While even the
rank is not known, the steps that made a tensor non-contiguous are remembered, and replayed once it is.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile
from math import prod
from typing import NamedTuple

SOME = -6
"""A size that is not known."""
FEWER = -3
"""A part of such a size."""
USUAL_RANK = 3
Sizes = tuple[int, ...]
Step = tuple[str, int, int]
"""An operation and its dimension; then the other one of a swap, or the size of a slice."""
_ADDED_DIMS = {"select": -1, "unsqueeze": 1}


class Layout(NamedTuple):
    sizes: Sizes | None = None
    strides: Sizes | None = None
    """None if contiguous."""
    history: tuple[Step, ...] = ()


UNKNOWN = Layout()
SCALAR = Layout(())
SCATTERED = Layout(history=(("slice", 1, FEWER), ("slice", -1, FEWER)))
"""Not contiguous, in a way that is not known."""


def _dense(sizes: Sizes, order: Iterable[int] | None = None) -> Sizes:
    strides, step = [0] * len(sizes), 1
    for dim in reversed(range(len(sizes))) if order is None else order:
        strides[dim] = step
        step *= abs(sizes[dim]) or 1
    return tuple(strides)


def strides_of(layout: Layout) -> Sizes:
    return layout.strides or _dense(layout.sizes or ())


def strided(sizes: Sequence[int], strides: Sequence[int]) -> Layout:
    shape = tuple(sizes)
    natural = all(size == 1 or ours == dense for size, ours, dense in zip(shape, strides, _dense(shape), strict=True))
    return Layout(shape, None if natural else tuple(strides))


def rank(layout: Layout) -> int | None:
    return None if layout.sizes is None else len(layout.sizes)


def is_contiguous(layout: Layout) -> bool:
    return layout.strides is None and not layout.history


def is_sized(layout: Layout) -> bool:
    """Whether every size is known, and none is zero."""
    return layout.sizes is not None and min(layout.sizes, default=1) > 0


def is_expanded(layout: Layout) -> bool:
    if layout.sizes is None or layout.strides is None:
        return ("expand", 0, 0) in layout.history
    return any(stride == 0 and size not in (0, 1) for size, stride in zip(layout.sizes, layout.strides, strict=True))


def may_repeat_anywhere(layout: Layout) -> bool:
    """Whether it is expanded along a dimension that is not known. `with_rank` takes that for the first."""
    return layout.sizes is None and is_expanded(layout)


def with_rank(layout: Layout, count: int) -> Layout:
    if layout.sizes is not None:
        return layout
    result = Layout((SOME,) * (count - sum(_ADDED_DIMS.get(step, 0) for step, _, _ in layout.history)))
    for step, first, second in layout.history:
        if step == "swap":
            result = transposed(result, first, second)
        elif step == "slice":
            result = narrowed(result, first, second)
        elif step in _ADDED_DIMS:
            result = selected(result, first) if step == "select" else unsqueezed(result, first)
        elif result.sizes:
            result = strided(result.sizes, (0, *strides_of(result)[1:]))
    return result if rank(result) == count else with_rank(SCATTERED, count)


def guessed(layout: Layout, least: int = USUAL_RANK) -> Layout:
    needed = 0
    for step, first, second in layout.history:
        named = max(dim + 1 if dim >= 0 else -dim for dim in (first, second if step == "swap" else first))
        needed = max(needed + 1, named) if step == "unsqueeze" else max(needed, named) - (step == "select")
    return with_rank(layout, max(least + sum(step[0] == "unsqueeze" for step in layout.history), needed))


def _has(layout: Layout, *dims: int) -> bool:
    return layout.sizes is not None and all(-len(layout.sizes) <= dim < len(layout.sizes) for dim in dims)


def transposed(layout: Layout, first: int, second: int) -> Layout:
    if layout.sizes is None:
        step = ("swap", min(first, second), max(first, second))
        return Layout(history=layout.history[:-1] if layout.history[-1:] == (step,) else (*layout.history, step))
    if not _has(layout, first, second):
        return layout
    order = list(range(len(layout.sizes)))
    order[first], order[second] = order[second], order[first]
    return permuted(layout, order)


def permuted(layout: Layout, order: Sequence[int]) -> Layout:
    layout = with_rank(layout, len(order))
    if layout.sizes is None or len(layout.sizes) != len(order) or not _has(layout, *order):
        layout = Layout((SOME,) * len(order))
    if layout.sizes is None or not _has(layout, *order):
        return SCATTERED
    strides = strides_of(layout)
    return strided([layout.sizes[dim] for dim in order], [strides[dim] for dim in order])


def by_columns(layout: Layout) -> Layout:
    """The same sizes, with the last two dimensions transposed in memory."""
    return transposed(Layout(transposed(layout, -2, -1).sizes), -2, -1)


def channels_last(layout: Layout) -> Layout:
    """Only images and volumes can be so."""
    sizes = layout.sizes or ()
    return strided(sizes, _dense(sizes, (1, *range(len(sizes) - 1, 1, -1), 0))) if len(sizes) in (4, 5) else layout


def differ(left: Layout, right: Layout) -> bool:
    """Whether the shapes are known not to be the same."""
    if left.sizes is None or right.sizes is None:
        return False
    pairs = zip(left.sizes, right.sizes, strict=False)
    return len(left.sizes) != len(right.sizes) or any(a != b and SOME not in (a, b) for a, b in pairs)


def in_format_of(layout: Layout, source: Layout) -> Layout:
    """A convolution or a pool gives a channels-last result for a channels-last input."""
    is_last = not is_contiguous(source) and like(source) == channels_last(Layout(source.sizes))
    return channels_last(layout) if is_last and rank(source) in (4, 5) else layout


def _after(history: tuple[Step, ...], step: Step) -> Layout:
    return Layout(history=(*history[-3:], step))


def narrowed(layout: Layout, dim: int, size: int, step: int = 1) -> Layout:
    if layout.sizes is None:
        return layout if dim == 0 and step == 1 else _after(layout.history, ("slice", dim, 1 if size == 1 else FEWER))
    if not _has(layout, dim):
        return layout
    sizes, strides = list(layout.sizes), list(strides_of(layout))
    if size < 0 or sizes[dim] < 0:
        # The stand-in must stay below the old size, or the gap would not show.
        strides = [stride * 64 if stride > strides[dim] else stride for stride in strides]
    sizes[dim], strides[dim] = size, strides[dim] * step
    return strided(sizes, strides)


def selected(layout: Layout, dim: int) -> Layout:
    if layout.sizes is None or not _has(layout, dim):
        kept = tuple(each for each in layout.history if each[0] != "expand" or dim == -1)
        return _after(kept, ("select", dim, 0)) if kept or dim else UNKNOWN
    sizes, strides = list(layout.sizes), list(strides_of(layout))
    del sizes[dim], strides[dim]
    return strided(sizes, strides)


def unsqueezed(layout: Layout, dim: int) -> Layout:
    if layout.sizes is None:
        return _after(layout.history, ("unsqueeze", dim, 0)) if layout.history else layout
    if not -len(layout.sizes) - 1 <= dim <= len(layout.sizes):
        return layout
    dim %= len(layout.sizes) + 1
    sizes, strides = list(layout.sizes), list(strides_of(layout))
    sizes.insert(dim, 1)
    strides.insert(dim, 1)
    return strided(sizes, strides)


def expanded(layout: Layout, target: Sequence[int | None]) -> Layout:
    """None in the target keeps a size."""
    if layout.sizes is None and all(size is not None for size in target):
        return Layout(history=(("expand", 0, 0),))
    layout = with_rank(layout, len(target))
    new = len(target) - len(layout.sizes or ())
    if new < 0:
        return UNKNOWN
    sizes, strides = [*(1,) * new, *(layout.sizes or ())], [*(1,) * new, *strides_of(layout)]
    for dim, size in enumerate(target):
        # A size that is spelt out beside others that are kept is one that grows.
        if size is not None and size != 1 and (sizes[dim] == 1 or (sizes[dim] < 0 and None in target)):
            sizes[dim], strides[dim] = size, 0
    return strided(sizes, strides)


def mergeable(layout: Layout, dims: Iterable[int]) -> bool:
    """Whether these dimensions, in this order, can be viewed as one."""
    sizes, strides = layout.sizes or (), strides_of(layout)
    real = [dim for dim in dims if sizes[dim] != 1]
    return all(strides[a] == strides[b] * abs(sizes[b]) for a, b in pairwise(real))


def reshaped(layout: Layout, sizes: Sizes | None, merged: int | None) -> Layout | None:
    """The layout of the view with these sizes, or None if `reshape` would have to copy, or may.

    Without the numbers, take it that one dimension is split, or that several become the size at `merged`.
    """
    if is_contiguous(layout) or sizes == ():
        return Layout(sizes)
    if sizes is None:
        return None
    old = guessed(layout)
    before = old.sizes or ()
    if min(before + sizes, default=1) > 0 and prod(before) == prod(sizes):
        return _regrouped(old, sizes)
    for dim in reversed(range(len(before))):
        old = selected(old, dim) if before[dim] == 1 else old
    wide, count = tuple(size for size in sizes if size != 1), len(old.sizes or ())
    if not (count and wide):
        return Layout(sizes)
    shape: Layout | None = None
    if len(wide) > count or count == 1:
        shape = _split(old, wide, len(wide) - count)
    elif not may_repeat_anywhere(layout) and (len(wide) == 1 or (merged is not None and len(wide) < count)):
        shape = _merge(old, wide, sum(size != 1 for size in sizes[: merged or 0]))
    for dim, size in enumerate(sizes):
        shape = unsqueezed(shape, dim) if shape and size == 1 else shape
    return shape


def _merge(old: Layout, sizes: Sizes, at: int) -> Layout | None:
    before, strides = old.sizes or (), strides_of(old)
    last = at + len(before) - len(sizes)
    kept = zip(before[:at] + before[last + 1 :], sizes[:at] + sizes[at + 1 :], strict=True)
    if any(min(pair) >= 0 and pair[0] != pair[1] for pair in kept) or not mergeable(old, range(at, last + 1)):
        return None
    return strided(sizes, strides[:at] + strides[last:])


def _split(old: Layout, sizes: Sizes, extra: int) -> Layout:
    strides = strides_of(old)
    tail = sizes[len(sizes) - extra - 1 :]
    scale = prod(abs(size) for size in tail)
    last = strides[-1] if strides else 1
    span = last * abs((old.sizes or (1,))[-1])
    outer = [stride * scale if stride >= span else stride for stride in strides[:-1]]
    return strided(sizes, [*outer, *(last * stride for stride in _dense(tail))][: len(sizes)])


def _regrouped(old: Layout, sizes: Sizes) -> Layout | None:
    before, strides = old.sizes or (), strides_of(old)
    result = [1] * len(sizes)
    source, target = 0, 0
    while source < len(before) and target < len(sizes):
        source_end, target_end = source + 1, target + 1
        while prod(before[source:source_end]) != prod(sizes[target:target_end]):
            if prod(before[source:source_end]) < prod(sizes[target:target_end]):
                source_end += 1
            else:
                target_end += 1
        if not mergeable(old, range(source, source_end)):
            return None
        unit = next((strides[dim] for dim in reversed(range(source, source_end)) if before[dim] != 1), 1)
        result[target:target_end] = [unit * stride for stride in _dense(sizes[target:target_end])]
        source, target = source_end, target_end
    return strided(sizes, result)


def like(layout: Layout) -> Layout:
    """The layout of an elementwise result: dense, with the operand's order of dimensions."""
    if layout.sizes is None:
        latest = takewhile(lambda step: step[0] != "select", reversed(layout.history))
        steps = [step for step in latest if step[0] in ("swap", "unsqueeze")]
        return Layout(history=tuple(steps[::-1])) if any(step[0] == "swap" for step in steps) else UNKNOWN
    if layout.strides is None or 0 in layout.strides:
        return Layout(layout.sizes)
    strides = layout.strides
    return strided(layout.sizes, _dense(layout.sizes, sorted(range(len(strides)), key=lambda d: (strides[d], -d))))


def broadcast(layouts: Sequence[Layout]) -> Layout:
    first = layouts[0]
    shapes = [layout.sizes for layout in layouts if layout.sizes is not None]
    if len(shapes) < len(layouts):
        widest = max(map(len, shapes), default=0)
        return Layout((SOME,) * widest) if widest >= USUAL_RANK else like(first) if first.sizes is None else UNKNOWN
    sizes = []
    for dim in range(-max(map(len, shapes)), 0):
        column = [shape[dim] for shape in shapes if len(shape) >= -dim and shape[dim] != 1]
        sizes.append(max(column, default=1))
    is_whole = len(sizes) == rank(first) and all(
        own in (size, SOME) for own, size in zip(shapes[0], sizes, strict=True)
    )
    return like(Layout(tuple(sizes), first.strides if is_whole else None))


def reduced(layout: Layout, dims: Sequence[int] | None, keep: bool) -> Layout:
    if layout.sizes is None or dims is None or not _has(layout, *dims):
        return Layout((SOME,) * len(layout.sizes)) if keep and layout.sizes is not None else UNKNOWN
    gone = {dim % len(layout.sizes) for dim in dims}
    return Layout(tuple(1 if dim in gone else size for dim, size in enumerate(layout.sizes) if keep or dim not in gone))
