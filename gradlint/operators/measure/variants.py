"""Tries other layouts and low precision: which operands are then copied and not saved, and how the result lies."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import torch

from gradlint.operators.measure.calls import Call, operands_of
from gradlint.operators.measure.probe import Observation, attempt
from gradlint.operators.measure.signatures import Signature
from gradlint.operators.rows import Order

Change = Callable[[torch.Tensor], torch.Tensor]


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


def order_kept(samples: Sequence[tuple[Callable[..., Any], Call]], signature: Signature) -> Order:
    """An order that no sample can be put in counts as kept."""

    def is_dropped(*changes: Change) -> bool:
        found = []
        for (function, sample), change in product(samples, changes):
            first = next(iter(operands_of(sample, signature).values()), [torch.zeros(())])[0]
            if not change(first).is_contiguous() and (run := attempt(function, sample, signature, None, change)):
                found += [output.is_contiguous for output in run.outputs[0]]
        return bool(found) and all(found)

    if not is_dropped(_swapped(0, 1), _swapped(-2, -1)):
        return "any"
    return "none" if is_dropped(_channels_last) else "channels_last"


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
