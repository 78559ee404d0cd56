"""Turns the observations of one form into its row. What the samples disagree on is marked so."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch

from gradlint.operators.measure.probe import Observation, Output, Run
from gradlint.operators.rows import Alias, Form, Result, Saved


def merge(tensors: frozenset[str], seen: Sequence[Observation], shapes: Sequence[Observation], many: bool) -> Form:
    """`shapes` are further observations, too odd to judge anything by but the shape of the result."""
    # A form has one kind of result: `torch.atleast_2d` counts as returning a tensor.
    seen = [each for each in seen if not each.plain.is_sequence] or seen
    model = seen[0].plain
    shapes = [each for each in shapes if each.plain.is_sequence == model.is_sequence]
    many = model.is_sequence and (many or len({len(each.plain.outputs) for each in seen}) > 1)
    returns: Literal["tensor", "tuple", "many", "python"]
    returns = "python" if not model.outputs else "many" if many else "tuple" if model.is_sequence else "tensor"
    members = [slice(None)] if returns == "many" else [slice(index, index + 1) for index in range(len(model.outputs))]
    return Form(
        tensors=tensors,
        with_dim=None,
        grad_from=frozenset(name for each in seen for name, _ in _flowing(each)),
        saves=tuple(_saves(seen)),
        unread=_unread(seen),
        apart=frozenset.intersection(*(each.apart for each in seen)),
        keeps=_always([any(run.keeps for _, run in _flowing(each)) for each in seen if _flowing(each)]),
        writes=frozenset.intersection(*(each.plain.written for each in seen)),
        returns=returns,
        results=tuple(_result(member, seen, shapes) for member in members),
        fields=model.fields,
    )


def _always(answers: Sequence[bool]) -> bool:
    return bool(answers) and all(answers)


def _flowing(seen: Observation) -> list[tuple[str, Run]]:
    """The runs in which the gradient reaches the tracked operand, with its name."""
    return [
        (name, run)
        for (name, _), run in seen.tracked.items()
        if any(output.needs_grad for output in _outputs(run, slice(None)))
    ]


def _outputs(run: Run, member: slice) -> list[Output]:
    return [output for outputs in run.outputs[member] for output in outputs]


def _saves(seen: Sequence[Observation]) -> Iterator[Saved]:
    answers: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for each in seen:
        for tracked, run in _flowing(each):
            for name, tensors in each.operands.items():
                answers[name][tracked] += [(name, index) in run.saved for index in range(len(tensors))]
    for name, by_tracked in sorted(answers.items()):
        always = frozenset(tracked for tracked, saved in by_tracked.items() if all(saved))
        ever = frozenset(tracked for tracked, saved in by_tracked.items() if any(saved))
        yield from (Saved(name, when, when is always) for when in (always, ever - always) if when)


def _unread(seen: Sequence[Observation]) -> tuple[tuple[str, frozenset[str]], ...]:
    runs = [pair for each in seen for pair in _flowing(each)]
    idle = {(name, tracked) for tracked, run in runs for name, _ in run.saved}
    idle -= {(name, tracked) for tracked, run in runs for name, _ in run.read}
    operands = sorted({name for name, _ in idle})
    return tuple((operand, frozenset(tracked for name, tracked in idle if name == operand)) for operand in operands)


def _result(member: slice, seen: Sequence[Observation], shapes: Sequence[Observation]) -> Result:
    tracked = [output for each in seen for _, run in _flowing(each) for output in _outputs(run, member)]
    saved = [output.saved for output in tracked]
    untracked = [run for each in seen for run in (each.plain, each.doubled) if run]
    nested = len(seen[0].plain.outputs[member][0])
    fresh = [output for run in untracked for output in _outputs(run, member) if output.alias == "none"]
    return Result(
        alias=_alias({output.alias for run in untracked for output in _outputs(run, member)}, tracked),
        saved="always" if _always(saved) else "sometimes" if any(saved) else "never",
        differentiable=any(output.needs_grad for output in tracked),
        dtype=_dtype([(run.first_dtype, output.dtype) for run in untracked for output in _outputs(run, member)]),
        shape=_shape(member, [*seen, *shapes]),
        members=nested if nested > 1 else 0,
        by_columns=_always([each.by_columns for each in fresh if not (each.by_columns and each.is_contiguous)]),
    )


def _alias(aliases: set[Alias], tracked: Sequence[Output]) -> Alias:
    aliases = aliases | {output.alias for output in tracked}
    if aliases == {"same", "view"}:
        return "view"
    return aliases.pop() if len(aliases) == 1 else "sometimes"


def _dtype(pairs: Sequence[tuple[torch.dtype | None, torch.dtype]]) -> Literal["same", "bool", "int", "float", "other"]:
    if all(first == result for first, result in pairs):
        return "same"
    results = {result for _, result in pairs}
    if results == {torch.bool}:
        return "bool"
    if all(result.is_floating_point for result in results):
        return "float"
    if any(result.is_floating_point or result.is_complex or result == torch.bool for result in results):
        return "other"
    return "int"


_Shape = Literal["broadcast", "same", "rank", "scalar", "reduced", "other"]
_MOST_TELLING_FIRST: tuple[_Shape, ...] = ("same", "broadcast", "reduced", "scalar", "rank")


def _shape(member: slice, seen: Sequence[Observation]) -> _Shape:
    fits = [
        _fitting(output.shape, each)
        for each in seen
        if not each.arguments.get("keepdim")
        for output in _outputs(each.plain, member)
    ]
    return next((shape for shape in _MOST_TELLING_FIRST if _always([shape in fit for fit in fits])), "other")


def _fitting(shape: tuple[int, ...], seen: Observation) -> set[_Shape]:
    given = [(*each.shape,) for name, tensors in seen.operands.items() if name in seen.arguments for each in tensors]
    fits: dict[_Shape, bool] = {"scalar": not shape}
    if given:
        fits["same"] = shape == given[0]
        fits["rank"] = len(shape) == len(given[0])
        fits["broadcast"] = shape == _broadcast(given)
        fits["reduced"] = shape == _without(given[0], seen.arguments.get("dim"))
    return {name for name, holds in fits.items() if holds}


def _broadcast(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...] | None:
    try:
        return tuple(torch.broadcast_shapes(*shapes))  # type: ignore[no-untyped-call]
    except RuntimeError:
        return None


def _without(shape: tuple[int, ...], dim: Any) -> tuple[int, ...] | None:
    dims = dim if isinstance(dim, list | tuple) else [dim]
    if not all(isinstance(each, int) for each in dims):
        return None
    return tuple(size for index, size in enumerate(shape) if index not in dims and index - len(shape) not in dims)
