"""einops, whose results are views whenever the strides allow."""

from __future__ import annotations

import functools
import re

from gradlint.autograd import strides
from gradlint.autograd.state import Tensor
from gradlint.autograd.strides import Layout
from gradlint.interpret import calls, containers
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    NONE,
    Arguments,
    Const,
    Function,
    Instance,
    Keywords,
    Mapping,
    Model,
    Native,
    Sequence,
    Value,
    integer,
    string,
)
from gradlint.torch_api import arithmetic, tensors
from gradlint.torch_api.overlay import modules, refiners, views

REDUCTIONS = {"max": "amax", "min": "amin", "sum": "sum", "mean": "mean", "prod": "prod"}


def _groups(side: str) -> list[list[str]]:
    return [re.findall(r"\w+|\.\.\.", group) for group in re.findall(r"\([^)]*\)|[^\s()]+", side)]


def _rearranged(source: Layout, before: list[list[str]], after: list[list[str]], ones: set[str]) -> Layout | None:
    """The layout of the view, or None if it takes a copy. `ones` are the axes that are given the length 1."""
    if strides.rank(source) not in (None, len(before)):
        source = strides.UNKNOWN if strides.is_contiguous(source) else strides.SCATTERED
    source = strides.with_rank(source, len(before))
    ones = ones | {group[0] for group, size in zip(before, source.sizes or (), strict=False) if size == 1 and group}
    steps = strides.strides_of(source)
    order = [
        axis
        for dim in sorted(range(len(before)), key=lambda dim: -steps[dim])
        for axis in before[dim]
        if axis not in ones
    ]
    axes = set(order)
    gaps = not strides.is_contiguous(source) and not strides.mergeable(source, range(min(2, len(before))))
    sizes, ranks = [], []
    for group in after:
        real = [axis for axis in group if axis not in ones]
        if len(real) > 1 and (not set(real) <= axes or not _adjacent(real, order, gaps, before)):
            return None
        sizes.append(strides.SOME if real else 1)
        ranks.append(order.index(real[-1]) if real and real[-1] in axes else -1)
    ranked = sorted(range(len(after)), key=lambda dim: ranks[dim])
    dense = strides.permuted(Layout(tuple(sizes[dim] for dim in ranked)), [ranked.index(d) for d in range(len(after))])
    result = [0 if rank < 0 else step for rank, step in zip(ranks, strides.strides_of(dense), strict=True)]
    shape = strides.strided(sizes, result)
    return strides.narrowed(shape, -1, strides.FEWER) if strides.is_contiguous(shape) and gaps else shape


def _adjacent(group: list[str], order: list[str], gaps: bool, before: list[list[str]]) -> bool:
    start = order.index(group[0])
    crosses_gap = gaps and bool(before[0]) and before[0][-1] in group[:-1]
    return order[start : start + len(group)] == group and not crosses_gap


def rearrange(name: str, run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    value, pattern = calls.named(arguments, keywords, "tensor", "pattern")
    left, arrow, right = (string(pattern) or "").partition("->")
    if not arrow:
        return run.library.unknown_call(NONE, arguments, keywords, f"the pattern of `{name}` is not known")
    if type(value) is Sequence:
        return arithmetic.fresh(run, name, [value or NONE], keeps=False)
    before, after = _groups(left), _groups(right)
    ones = {"1", *(axis for axis, length in keywords.items() if integer(length) == 1)}

    def apply(source: Tensor) -> Value:
        shape = _rearranged(source.layout, before, after, ones)
        if shape is None:
            return views.copied(run, name, source, Layout(None if "..." in right else (strides.SOME,) * len(after)))
        if "..." in right and strides.is_expanded(shape):
            shape = strides.expanded(strides.UNKNOWN, [strides.SOME])
        elif "..." in right:
            shape = strides.UNKNOWN if strides.is_contiguous(shape) else strides.SCATTERED
        return views.viewed(run, name, source, shape)

    return tensors.each_tensor(run, value, apply)


def _reduce(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    value, _, reduction = calls.named(arguments, keywords, "tensor", "pattern", "reduction")
    axes = run.unknown("it is named in a pattern", "number")
    if isinstance(reduction, (Function, Native)):
        return calls.call(run, reduction, [value or NONE, axes], {})
    return calls.call_method(run, value or NONE, REDUCTIONS.get(string(reduction) or "", "sum"), [], {"dim": axes})


def _unpack(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """Its results are slices, which may be written."""
    value = calls.named(arguments, keywords, "tensor")[0]
    return tensors.each_tensor(run, value, lambda source: views.pieces(run, "unpack", source, strides.SCATTERED, False))


def _einsum(run: Run, arguments: Arguments, _: Keywords) -> Value:
    letters: dict[str, str] = {}
    pattern = string(arguments[-1]) if arguments else None
    equation = re.sub(r"\w+", lambda axis: letters.setdefault(axis[0], chr(97 + len(letters))), pattern or "")
    return refiners.einsum(run, [Const(equation), *arguments[:-1]], {})


def _layer(name: str, model: Model) -> Value:
    def initialize(run: Run, layer: Instance, arguments: Arguments, keywords: Keywords) -> Value:
        layer.attributes["<arguments>"] = Sequence("tuple", arguments)
        layer.attributes["<keywords>"] = containers.mapping(run, dict(keywords.items()))
        return NONE

    def forward(run: Run, layer: Instance, arguments: Arguments, _: Keywords) -> Value:
        fixed, table = layer.attributes.get("<arguments>"), layer.attributes.get("<keywords>")
        keywords = {str(key): value for key, value in table.entries.items()} if type(table) is Mapping else {}
        return model(run, [*arguments[:1], *(fixed.items if type(fixed) is Sequence else ())], keywords)

    return modules.native_class(name, modules.MODULE, {"__init__": initialize, "forward": forward})


MODELS: dict[str, Model] = {
    "einops.rearrange": functools.partial(rearrange, "rearrange"),
    "einops.repeat": functools.partial(rearrange, "repeat"),
    "einops.reduce": _reduce,
    "einops.einsum": _einsum,
    "einops.unpack": _unpack,
}
MODELS |= {f"einops.{name}": model for name, model in MODELS.items()}  # `from einops.einops import rearrange`
CLASSES = {
    "einops.layers.torch.Rearrange": _layer("Rearrange", MODELS["einops.rearrange"]),
    "einops.layers.torch.Reduce": _layer("Reduce", _reduce),
}
