"""Runs one sample and observes what autograd does with it."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.autograd.graph import increment_version, saved_tensors_hooks

from gradlint.operators.measure.calls import Call, bind, map_tensors, operands_of, tensors_in
from gradlint.operators.measure.signatures import Signature
from gradlint.operators.rows import Alias

Place = tuple[str, int]
"""An operand's name, and which tensor of it: an operand may be a list."""


class Output(NamedTuple):
    alias: Alias
    saved: bool
    needs_grad: bool
    dtype: torch.dtype
    shape: tuple[int, ...]
    is_contiguous: bool
    by_columns: bool


class Run(NamedTuple):
    saved: frozenset[Place]
    read: frozenset[Place]
    """Those of them on whose values the gradient depends. The others are kept for their shape."""
    written: frozenset[str]
    keeps: bool
    is_sequence: bool
    fields: tuple[str, ...]
    outputs: list[list[Output]]
    """The tensors in each member of what was returned; empty for a Python value."""
    first_dtype: torch.dtype | None


class Observation(NamedTuple):
    arguments: dict[str, Any]
    operands: dict[str, list[torch.Tensor]]
    """With a layer's weights and buffers."""
    plain: Run
    """Nothing needs grad."""
    tracked: dict[Place, Run]
    """Only that tensor needs grad."""
    doubled: Run | None
    """With float64 for float32, which tells a result that follows its input from one that is always float32."""
    apart: frozenset[str] = frozenset()
    """The operands whose version can go unchecked when all need grad and only one gradient is asked for."""


class _Packed:
    """Lives as long as the node that saved the tensor, so what a dead end of the graph saved does not count."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor.detach()
        self.version = tensor._version


def observe(function: Callable[..., Any], sample: Call, signature: Signature) -> Observation | None:
    """None if torch refuses the call."""
    plain = attempt(function, sample, signature)
    if plain is None:
        return None
    operands = operands_of(sample, signature) | _state(function)
    tracked = {}
    for name, tensors in operands.items():
        for index, tensor in enumerate(tensors):
            can_need_grad = tensor.is_floating_point() or tensor.is_complex()
            if name.startswith("self.") and not isinstance(tensor, torch.nn.Parameter):
                continue
            if can_need_grad and (run := attempt(function, sample, signature, (name, index))):
                tracked[name, index] = run
    doubled = None
    if not isinstance(function, torch.nn.Module):
        wide = map_tensors(sample, lambda tensor: tensor.double() if tensor.dtype == torch.float32 else tensor)
        doubled = attempt(function, wide, signature)
    apart = _apart(function, sample, signature, tracked)
    return Observation(bind(sample, signature), operands, plain, tracked, doubled, apart)


def _apart(function: Callable[..., Any], sample: Call, signature: Signature, runs: dict[Place, Run]) -> frozenset[str]:
    saved = {place for run in runs.values() for place in run.saved}
    spared = {(place, goal) for goal, run in runs.items() for place in saved - run.saved}
    if not spared or any(run.written for run in runs.values()):
        return frozenset()
    sample = map_tensors(sample, _dense)
    operands = operands_of(sample, signature) | _state(function)
    places = {(name, index): each for name, tensors in operands.items() for index, each in enumerate(tensors)}
    unpacked: list[torch.Tensor] = []

    def unpack(tensor: torch.Tensor) -> torch.Tensor:
        unpacked.append(tensor)
        return tensor

    unchecked = set()
    try:
        for place in runs:
            places[place].requires_grad_()
        with saved_tensors_hooks(torch.Tensor.detach, unpack):
            roots = [each for each in tensors_in(function(*sample.args, **sample.kwargs)) if each.requires_grad]
        for goal in runs:
            unpacked.clear()
            seeds = [torch.ones_like(root) for root in roots]
            torch.autograd.grad(roots, places[goal], seeds, retain_graph=True, allow_unused=True)
            unchecked |= {each[0] for each in saved if (each, goal) in spared and not moves(places[each], unpacked)}
    except Exception:
        return frozenset()
    return frozenset(unchecked)


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def attempt(
    function: Callable[..., Any],
    sample: Call,
    signature: Signature,
    tracked: Place | None = None,
    copy: Callable[[torch.Tensor], torch.Tensor] = _dense,
) -> Run | None:
    sample = map_tensors(sample, copy)
    operands = operands_of(sample, signature)
    first = next((tensors[0] for tensors in operands.values()), None)
    first_dtype = None if first is None else first.dtype
    operands |= _state(function)
    places = {(name, index): each for name, tensors in operands.items() for index, each in enumerate(tensors)}
    for place, tensor in places.items():
        if isinstance(tensor, torch.nn.Parameter):
            tensor.requires_grad_(place == tracked)
        elif place == tracked:
            # Now it needs grad and is no leaf, so it may be written.
            tensor.copy_(tensor.clone().requires_grad_())
    versions = {place: tensor._version for place, tensor in places.items()}
    alive: weakref.WeakSet[_Packed] = weakref.WeakSet()

    def pack(tensor: torch.Tensor) -> _Packed:
        alive.add(packed := _Packed(tensor))
        return packed

    try:
        with saved_tensors_hooks(pack, lambda packed: packed.tensor):
            returned = function(*sample.args, **sample.kwargs)
    except Exception:  # torch refuses a call with any of a dozen exception types
        return None
    if returned is NotImplemented:
        return None

    written = {place for place, tensor in places.items() if tensor._version != versions[place]}
    current = [packed.tensor for packed in alive if packed.version == packed.tensor._version]
    outdated = [packed.tensor for packed in alive if packed.version != packed.tensor._version]
    # What is saved after it was written is the result, not the operand.
    saved = {place for place, tensor in places.items() if moves(tensor, outdated if place in written else current)}
    is_sequence = isinstance(returned, list | tuple)
    members = [tensors_in(member) for member in (returned if is_sequence else [returned])]
    others = [tensor for tensor in places.values() if tensor is not first]

    def output(each: torch.Tensor) -> Output:
        alias, is_contiguous = _alias(each, first, others), each.layout == torch.strided and each.is_contiguous()
        by_columns = each.layout == torch.strided and each.ndim > 1 and each.mT.is_contiguous()
        is_saved = moves(each, current)
        return Output(alias, is_saved, each.requires_grad, each.dtype, (*each.shape,), is_contiguous, by_columns)

    outputs = [[*map(output, member)] for member in members]
    return Run(
        saved=frozenset(saved),
        read=frozenset(
            place
            for place in saved
            if written & {place, tracked}
            or not tracked
            or _is_read(places[place], places[tracked], returned, list(alive))
        ),
        written=frozenset(name for name, _ in written),
        keeps=bool(alive) or _refuses_second_backward(tensors_in(returned)),
        is_sequence=is_sequence,
        fields=tuple(getattr(returned, "__match_args__", ())),
        outputs=outputs if any(outputs) else [],
        first_dtype=first_dtype,
    )


def _is_read(operand: torch.Tensor, tracked: torch.Tensor, returned: Any, kept: list[_Packed]) -> bool:
    """Whether the gradient changes if the graph is handed other values for a saved operand."""
    roots = [result for result in tensors_in(returned) if result.requires_grad]
    if not (roots and operand.is_floating_point()):
        return True
    own = [(packed, packed.tensor) for packed in kept if moves(operand, [packed.tensor])]

    def gradient() -> torch.Tensor:
        seeds = [torch.arange(1, root.numel() + 1).reshape(root.shape).to(root.dtype).sqrt() for root in roots]
        return torch.autograd.grad(roots, tracked, seeds, retain_graph=True)[0]

    try:
        before = gradient()
        for fill in (math.nan, -7.5, 7.5):
            for packed, tensor in own:
                packed.tensor = torch.full_like(tensor, fill)
            if not torch.equal(before, gradient()):
                return True
    except Exception:
        return True
    finally:
        for packed, tensor in own:
            packed.tensor = tensor
    return False


def _state(function: Callable[..., Any]) -> dict[str, list[torch.Tensor]]:
    if not isinstance(function, torch.nn.Module):
        return {}
    return {f"self.{name}": [tensor] for name, tensor in (*function.named_parameters(), *function.named_buffers())}


def moves(tensor: torch.Tensor, candidates: list[torch.Tensor]) -> bool:
    """Whether a write to `tensor` moves the version of a candidate. Shared memory does not imply that."""
    if not candidates:
        return False
    before = [candidate._version for candidate in candidates]
    with torch.autograd.grad_mode._unsafe_preserve_version_counter(tensor):
        increment_version(tensor)
        return before != [candidate._version for candidate in candidates]


def _alias(result: torch.Tensor, first: torch.Tensor | None, others: list[torch.Tensor]) -> Alias:
    if first is None:
        return "none"
    if result is first:
        return "same"
    if moves(result, [first]):
        if not result._is_view() or (first.requires_grad and not result.requires_grad):
            return "detached"
        autograd: Any = torch._C._autograd
        return "piece" if autograd._get_creation_meta(result) == autograd.CreationMeta.MULTI_OUTPUT_NODE else "view"
    if moves(result, others):
        return "sometimes"  # a row can only speak of the first operand
    is_dense = result.layout == torch.strided
    return "memory" if is_dense and result.untyped_storage() is first.untyped_storage() else "none"


def _refuses_second_backward(results: list[torch.Tensor]) -> bool:
    """The hooks are not shown a saved Python number, as in `x * 2`, so ask torch."""
    roots = [result for result in results if result.requires_grad]
    if not roots:
        return False
    try:
        for _ in range(2):
            torch.autograd.backward(roots, [torch.ones_like(root) for root in roots])
    except RuntimeError as error:
        return "a second time" in str(error)
    return False
