"""Tries other layouts and dtypes: which operands are then copied and not saved, and what the result is like."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import torch

from gradlint.operators.measure.calls import Call, bind, replace
from gradlint.operators.measure.probe import Observation, attempt
from gradlint.operators.measure.signatures import Signature
from gradlint.operators.rows import Order, Promotion, Result

Change = Callable[[torch.Tensor], torch.Tensor]
Samples = Sequence[tuple[Callable[..., Any], Call]]


def _swapped(first: int, second: int) -> Change:
    def swap(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.ndim < 2:
            return tensor.clone()
        return tensor.transpose(first, second).contiguous().transpose(first, second).clone()

    return swap


def _with_gaps(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.ndim < 2:
        return tensor.clone()
    strides = [*(2 * stride for stride in tensor.contiguous().stride()[:-1]), 1]
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return tensor.clone(memory_format=formats.get(tensor.ndim, torch.contiguous_format))


def _lowered(tensor: torch.Tensor) -> torch.Tensor:
    dtype = torch.bfloat16 if tensor.dtype == torch.float32 else tensor.dtype
    return tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)


def copied_if_scattered(
    function: Callable[..., Any], sample: Call, signature: Signature, seen: Observation
) -> frozenset[str]:
    """Only those that are copied in each of three layouts. What copes with some needs a refiner."""
    names = _unsaved(_saved_operands(seen), function, sample, signature, seen, _with_gaps)
    for change in (_swapped(0, 1), _swapped(-2, -1)):
        unmoved = {name for name in names if change(seen.operands[name][0]).is_contiguous()}  # by a size of 1
        names = _unsaved(names - unmoved, function, sample, signature, seen, change) | unmoved
    return names


def copied_if_low(
    function: Callable[..., Any], sample: Call, signature: Signature, seen: Observation
) -> frozenset[str]:
    names = _saved_operands(seen)
    if names and isinstance(function, torch.nn.Module):
        function = copy.deepcopy(function).bfloat16()
    return names and _unsaved(names, function, sample, signature, seen, _lowered)


def order_kept(samples: Samples, signature: Signature, result: Result) -> Order:
    """For a result of its operand's shape, an order that no sample can be put in counts as kept."""

    def contiguous(*changes: Change) -> list[bool]:
        found = []
        for (function, sample), change in product(samples, changes):
            first = next((each for each in bind(sample, signature).values() if torch.is_tensor(each)), torch.zeros(()))
            if not change(first).is_contiguous() and (run := attempt(function, sample, signature, None, change)):
                found += [output.is_contiguous for output in run.outputs[0]]
        return found

    if result.alias != "none" or result.shape not in ("same", "broadcast", "rank"):
        return "any"
    if result.shape == "rank":
        return "channels_last" if False in contiguous(_channels_last) and not result.by_columns else "any"
    if set(contiguous(_swapped(0, 1), _swapped(-2, -1))) != {True}:
        return "any"
    return "none" if set(contiguous(_channels_last)) == {True} else "channels_last"


def promotion(samples: Samples, signature: Signature) -> Promotion:
    """Of the first result, when integers or Booleans stand in for the floats."""

    def results(dtype: torch.dtype, number: float) -> set[torch.dtype]:
        def change(tensor: torch.Tensor) -> torch.Tensor:
            return torch.ones_like(tensor, dtype=dtype) if tensor.is_floating_point() else tensor.clone()

        found = set()
        for function, sample in samples:
            for name in _numbers(sample, signature):
                sample = replace(sample, signature, name, number)
            if (run := attempt(function, sample, signature, None, change)) and run.outputs:
                found.add(run.outputs[0][0].dtype)
        return found

    if torch.float32 in results(torch.int64, 2):
        return "float"
    if results(torch.bool, True) == {torch.int64}:
        return "int"
    has_number = all(_numbers(sample, signature) for _, sample in samples)
    return "none" if has_number and results(torch.int64, 2.5) == {torch.int64} else "usual"


def _numbers(sample: Call, signature: Signature) -> list[str]:
    """The parameters that are given a number in the place of a tensor."""
    operands = signature.take_tensors - {"dim"} | {"other"}  # Python's operators have no schema
    return [name for name, value in bind(sample, signature).items() if type(value) in (int, float) and name in operands]


def _saved_operands(seen: Observation) -> frozenset[str]:
    return frozenset(name for run in seen.tracked.values() for name, _ in run.saved if not name.startswith("self."))


def _unsaved(
    names: frozenset[str],
    function: Callable[..., Any],
    sample: Call,
    signature: Signature,
    seen: Observation,
    change: Change,
) -> frozenset[str]:
    for tracked, before in seen.tracked.items():
        if any(name in names for name, _ in before.saved):
            run = attempt(function, sample, signature, tracked, change)
            names = names - {name for name, _ in run.saved} if run else frozenset()
    return names
