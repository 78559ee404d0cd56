"""einops, whose results are views whenever the strides allow."""

from __future__ import annotations

import functools
import re
from itertools import pairwise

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
from gradlint.torch_api.overlay import modules, products, views

REDUCTIONS = {"max": "amax", "min": "amin", "sum": "sum", "mean": "mean", "prod": "prod"}
Groups = list[list[str]]
"""The axes of each dimension, on one side of a pattern."""


def _groups(side: str) -> Groups:
    """A group in brackets begins with one, which tells `(...)` from `...`."""
    return [re.findall(r"\(|\w+|\.\.\.", group) for group in re.findall(r"\([^)]*\)|[^\s()]+", side)]


def _spelt_out(groups: Groups, count: int) -> Groups:
    """With so many axes in the place of an ellipsis."""
    axes = [f"...{number}" for number in range(count)]
    return [
        each
        for group in groups
        for each in (
            [[axis] for axis in axes]
            if group == ["..."]
            else [[axis for name in group if name != "(" for axis in (axes if name == "..." else [name])]]
        )
    ]


def _rearranged(source: Layout, before: Groups, after: Groups, ones: set[str]) -> Layout | None:
    """The layout of the view, or None if it takes a copy. `ones` are the axes that are given the length 1."""
    if strides.may_repeat_anywhere(source) and any("(" in group for group in after):
        return None
    if ["..."] not in before:
        return _regrouped(strides.with_rank(source, len(before)), before, after, ones)
    ranks = (len(before) + more for more in (-1, 0, 1))
    found = [_regrouped(strides.guessed(source, rank), before, after, ones) for rank in ranks]
    return None if None in found else found[-1]


def _regrouped(old: Layout, before: Groups, after: Groups, ones: set[str]) -> Layout | None:
    before, after = (_spelt_out(each, len(old.sizes or ()) - len(before) + 1) for each in (before, after))
    if strides.rank(old) != len(before):
        old = strides.with_rank(strides.UNKNOWN if strides.is_contiguous(old) else strides.SCATTERED, len(before))
    sizes, steps = old.sizes or (), strides.strides_of(old)
    ones = ones | {axis for group, size in zip(before, sizes, strict=True) if size == 1 for axis in group}
    before, after = ([[axis for axis in group if axis not in ones] for group in each] for each in (before, after))
    dims = sorted((dim for dim, group in enumerate(before) if group and steps[dim]), key=steps.__getitem__)
    order = [axis for dim in dims for axis in reversed(before[dim])]  # innermost first, and none that is expanded
    gaps = {before[outer][-1] for inner, outer in pairwise(dims) if not strides.mergeable(old, (outer, inner))}
    gaps |= {before[dim][-1] for dim in dims[:1] if steps[dim] != 1}
    touching = {(outer, inner) for inner, outer in pairwise(order) if outer not in gaps}
    if not all(pair in touching for group in after for pair in pairwise(group)):
        return None
    result, step = {}, 1
    for axis in (each for each in order if any(group[-1:] == [each] for group in after)):
        result[axis] = step = step * (2 if axis in gaps else 1)
        step *= abs(strides.SOME)
    lengths = [strides.SOME if group else 1 for group in after]
    return strides.strided(lengths, [result.get(group[-1], 0) if group else 1 for group in after])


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
            return views.made_dense(
                run, name, source, Layout(None if ["..."] in after else (strides.SOME,) * len(after))
            )
        is_guessed = ["..."] in after and source.layout.sizes is None
        if is_guessed and strides.is_expanded(shape):
            shape = strides.expanded(strides.UNKNOWN, [strides.SOME])
        elif is_guessed:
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
    return products.einsum(run, [Const(equation), *arguments[:-1]], {})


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
