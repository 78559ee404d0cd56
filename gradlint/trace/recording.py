"""Noting saves and writes as they happen."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from gradlint.trace import graph, memory, sites
from gradlint.trace.blocks import Block
from gradlint.trace.calls import Argument, Arguments, Callee, Keywords, all_tensors
from gradlint.trace.memory import Lent, Memory, Saved
from gradlint.trace.observations import Means, Operation, Position, SeenSave, SeenStore, SeenView, SeenWrite
from gradlint.trace.sites import Stack

_C: Any = torch._C
_SHARDING = ("/distributed/", "\\distributed\\")

Call = tuple[Callee, Arguments, Keywords]

_UNKNOWN_CALL: Call = Callee("", "plain"), (), {}

constructors: MutableMapping[torch.nn.Module, Stack] = WeakIdKeyDictionary()
"""Where each in-place layer was built. A subclass's own hash may not work, or not yet."""


@dataclass(eq=False, slots=True)
class Target:
    """A tensor that the running call writes."""

    tensor: torch.Tensor
    position: Position
    version: int
    memory: Memory
    saves: list[tuple[Saved, int]]
    """The saves in its memory, each with its version before the write."""
    lent: list[Lent]


@dataclass(eq=False, slots=True)
class Writing:
    seen: SeenWrite
    targets: list[Target]


class _Running(threading.local):
    call: Call | None = None
    writing: Writing | None = None
    block: Block | None = None
    """Set in the first run of a reentrant checkpoint."""
    lifted_hooks: tuple[tuple[Any, Any], ...] = ()
    """The tracer's, while a transform of `torch.func` forbids them."""


running = _Running()


def _operation(
    called: Callee, codes: list[CodeType], layers: list[FrameType]
) -> tuple[Operation, torch.nn.Module | None]:
    """Return the running operation, and the layer of torch's that runs it."""
    layer = layers[0].f_locals.get("self") if layers else None
    if isinstance(layer, torch.nn.Module):
        return Operation(called.name, called.is_method, type(layer).__name__, len(layers) > 1), layer
    return Operation(called.name, called.is_method, within=tuple([code.co_name for code in codes])), None


def see_save(tensor: torch.Tensor, call: Call | None = None) -> tuple[SeenSave, bool]:
    """What saves a tensor, and whether torch would hold this very object, as it does all but a result with a node."""
    called, arguments, keywords = call or _UNKNOWN_CALL
    codes, layers, program = sites.inside_torch(sys._getframe(2))
    operation, layer = _operation(called, codes, layers)
    try:
        node = tensor.grad_fn
    except RuntimeError:  # a spoilt view has no node to give, but a checkpoint takes it as an input
        node = None
    is_result = False
    if called.kind == "custom":
        is_new = node is not None and node._sequence_nr() >= called.clock
        is_result = is_new and type(node).__name__ == f"{called.name}Backward"  # a view's node may be remade too
    elif call and running.writing:
        is_result = any(each.tensor is tensor and each.version != tensor._version for each in running.writing.targets)
    position, argument = (None, None) if is_result else _argument_behind(tensor, arguments, keywords)
    seen = SeenSave(sites.innermost_site(program), operation, "operand", position)
    if argument is None:
        seen.role = "result" if called.name else "operand"
    elif torch.nn.Parameter in type(argument).__mro__:  # `isinstance` runs Python code for this class
        seen.role = "parameter"
        for name, value in layer._parameters.items() if layer is not None else ():
            if value is argument:
                seen.parameter = name
                break
    elif (source := argument.grad_fn) is not None:
        seen.source = source._sequence_nr()
    return seen, argument is tensor or node is None or (called.kind == "custom" and not is_result)


def _argument_behind(
    tensor: torch.Tensor, arguments: Arguments, keywords: Keywords
) -> tuple[Position | None, torch.Tensor | None]:
    """The argument that is this tensor, or else one that shares its base: `linear` saves a view of its weight."""
    for index, value in enumerate(arguments):
        if value is tensor:
            return index, tensor
    base, viewed = tensor._base, (None, None)
    found: tuple[Position | None, torch.Tensor | None] = viewed
    for position, argument in all_tensors(arguments, keywords):
        if argument is tensor:
            return position, argument
        if base is not None and found is viewed and (argument is base or argument._base is base):
            found = position, argument
    return found


def record_save(tensor: torch.Tensor, original: Saved | None) -> Saved:
    call = running.call
    seen, is_original = see_save(tensor, call)
    if original is not None:
        tensor, is_original = original.tensor, True
    saved = Saved(tensor if is_original else tensor.detach(), tensor._version, seen, is_original, tensor.requires_grad)
    # The derivative of a backward formula reads no more than the formula does.
    saved.is_read = original.is_read if original and not call else is_read(seen, call)
    if saved.is_read and memory.is_exposed(tensor):
        # A copy is the only way to notice NumPy's writes. Weights that were mapped from a file are too large for it.
        if seen.role != "parameter":
            saved.copy = memory.copy_of(tensor)
        saved.is_exposed = saved.copy is None
    held = memory.memory_of(tensor)
    memory.remember(held.saves, saved)
    if running.writing and saved.is_read:
        for target in _yet_to_write(running.writing, held):
            target.saves.append((saved, saved.version))
            memory.before_write([saved], running.writing.seen)
    return saved


def _yet_to_write(writing: Writing, held: Memory) -> list[Target]:
    """`x *= x` saves its own target before it writes."""
    return [target for target in writing.targets if target.memory is held and target.tensor._version == target.version]


def is_read(seen: SeenSave, call: Call | None) -> bool:
    """In training, batch norm saves its running statistics but computes with those of the batch."""
    return not (call and call[0].name == "batch_norm" and seen.position in (1, 2) and call[2].get("training"))


def record_lent(tensor: torch.Tensor, *, by_value: bool) -> Lent:
    seen, _ = see_save(tensor, running.call)
    lent = Lent(seen, memory.region_of(tensor) if by_value and is_read(seen, running.call) else None)
    held = memory.memory_of(tensor)
    memory.remember(held.lent, lent)
    if running.writing and _yet_to_write(running.writing, held):
        memory.recall_lent(held, tensor)
        memory.before_write([lent.saved] if lent.saved else [], running.writing.seen)
    return lent


def see_write(called: Callee, means: Means, position: Position | None) -> SeenWrite:
    here = sys._getframe(1)
    clock = _C._autograd._get_sequence_nr()
    if means != "numpy" and (step := sites.enclosing_step(here)):
        return SeenWrite(sites.whole_site(step), Operation(called.name), "step", clock=clock)
    codes, layers, program = sites.inside_torch(here)
    operation, layer = _operation(called, codes, layers)
    constructor = constructors.get(layer) if means == "flag" and layer is not None else None
    is_compiled = means == "opaque" or any(map(sites.is_compiled, codes))
    return SeenWrite(sites.whole_site(program), operation, means, position, constructor, clock, is_compiled)


def start_write(called: Callee, means: Means, written: Sequence[Argument]) -> Writing | None:
    """Prepare for a write, unless it touches nothing that autograd could care about."""
    targets = []
    for position, tensor in written:
        known = memory.memory_of(tensor) if tensor.requires_grad else memory.known_memory(tensor)
        if known is not None and not tensor.is_inference():
            if known.lent and means != "rebind":
                memory.recall_lent(known, tensor)
            saves = memory.alive(known.saves)
            if means == "statistics":
                saves = [saved for saved in saves if saved.is_read]
            if means == "rebind":
                saves = [saved for saved in saves if saved.tensor is tensor]
            versions = [(saved, saved.tensor._version) for saved in saves]
            targets.append(Target(tensor, position, tensor._version, known, versions, memory.alive(known.lent)))
    if not targets:
        return None
    writing = Writing(see_write(called, means, targets[0].position), targets)
    spoilt = [saved for target in targets for saved, _ in target.saves]
    if spoilt and means != "opaque" and not _is_sharding():
        memory.before_write(spoilt, writing.seen)
    return writing


def _is_sharding() -> bool:
    """FSDP frees saved parameters and refills them behind autograd's back. Copies would undo its savings."""
    names = (code.co_filename for code in sites.inside_torch(sys._getframe(1))[0])
    return any("fsdp" in name and any(folder in name for folder in _SHARDING) for name in names)


def finish_write(writing: Writing) -> None:
    for target in writing.targets:
        target.memory.is_overwritten = True
        for lent in target.lent:
            if lent.on_write:
                lent.on_write()
        if target.tensor._version != target.version:
            target.memory.last_write = writing.seen
            for lent in target.lent:
                lent.write = lent.write or writing.seen
            if (view := target.memory.views.get("expanded")) and target.tensor.layout == torch.strided:
                graph.note_overlap(target.tensor, writing.seen, view)
        memory.after_write(target.memory, target.saves, writing.seen)
        if writing.seen.means == "rebind":
            _follow_rebinding(target)


def _follow_rebinding(target: Target) -> None:
    memory.follow(target.tensor, target.memory)
    for saved, _ in target.saves:
        # Offloading swaps a parameter for a placeholder, in order to free it.
        if saved.copy is not None and (saved.copy.shape, saved.copy.device) != (
            saved.tensor.shape,
            saved.tensor.device,
        ):
            saved.copy = saved.suspect = None


def run_write(called: Callee, means: Means, written: Sequence[Argument], write: Callable[[], Any]) -> Any:
    with _C.DisableTorchFunction():
        writing = start_write(called, means, written)
    if writing is None:
        return write()
    outer = running.writing
    running.writing = None if means == "opaque" else writing
    try:
        return write()
    finally:
        running.writing = outer
        with _C.DisableTorchFunction():
            finish_write(writing)


def record_view(called: Callee, result: Any) -> None:
    """Remember where views were made that torch may refuse a write to."""
    views = result if isinstance(result, list | tuple) else (result,)
    codes, _, program = sites.inside_torch(sys._getframe(1))
    is_iteration = any(code.co_name == "__iter__" for code in codes)
    seen = SeenView(sites.innermost_site(program), "iteration" if is_iteration else called.name)
    with _C.DisableTorchFunction():
        for view in views[:1] if called.kind == "piece" else views:
            if isinstance(view, torch.Tensor):
                memory.memory_of(view).views[called.kind] = seen


def record_detach(source: torch.Tensor) -> None:
    """A write through the alias needs no grad, and can still spoil a restricted view of this memory."""
    with _C.DisableTorchFunction():
        if source.requires_grad:
            memory.memory_of(source)


def record_escape(arguments: Arguments, keywords: Keywords) -> None:
    """Whoever holds a raw pointer can write this memory unseen, so a later copy may not hold the saved value."""
    with _C.DisableTorchFunction():
        for _, tensor in all_tensors(arguments, keywords):
            known = memory.known_memory(tensor)
            for saved in memory.alive(known.saves) if known else ():
                saved.is_exposed |= saved.copy is None


def record_store(attribute: str, value: object) -> None:
    """Remember where tensors with a graph were put on a module: they may carry it into the next step."""
    items = value if isinstance(value, tuple | list) else (value,)
    with _C.DisableTorchFunction(), contextlib.suppress(RuntimeError):  # a spoilt view has no node to give
        for item in items:
            if isinstance(item, torch.Tensor) and item.grad_fn is not None:
                graph.note_store(item.grad_fn, SeenStore(sites.innermost_site(sys._getframe(1)), attribute))
