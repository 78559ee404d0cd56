"""Saved tensors, indexed by the memory that they live in, and what happens to them when that memory is written.

Callers turn `__torch_function__` off first.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from gradlint.trace.observations import SeenSave, SeenView, SeenWrite

_C: Any = torch._C


@dataclass(eq=False)
class Saved:
    """What autograd holds in place of a saved tensor. Nothing else holds it, so it dies when autograd lets go."""

    tensor: torch.Tensor
    version: int
    seen: SeenSave
    is_original: bool
    """`tensor` is the program's own object. A saved result is held detached, since it refers to its node."""
    is_read: bool = True
    """False if backward only checks its version, so that a write which keeps the version is harmless."""
    copy: torch.Tensor | None = None
    """The saved value, from just before the first write."""
    write: SeenWrite | None = None
    """The first write that moved the version."""
    suspect: SeenWrite | None = None
    """A write that left the version alone: the first to change the value, or else the latest."""
    restore: Callable[[], torch.Tensor] | None = None
    """Set if the program has taken this tensor over with hooks of its own."""


@dataclass(eq=False)
class Memory:
    saves: weakref.WeakSet[Saved] = field(default_factory=weakref.WeakSet)
    """Those that no write has made stale yet."""
    last_write: SeenWrite | None = None
    views: dict[str, SeenView] = field(default_factory=dict)
    """The latest split and the latest expansion."""


_memories: weakref.WeakKeyDictionary[torch.UntypedStorage, Memory] = weakref.WeakKeyDictionary()
_WITHOUT_STORAGE = Memory()


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    while _C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _C._functorch.get_unwrapped(tensor)
    try:
        return tensor.untyped_storage()
    except (NotImplementedError, RuntimeError):  # sparse and opaque layouts
        return None


def known_memory(tensor: torch.Tensor) -> Memory | None:
    storage = _storage(tensor)
    return _WITHOUT_STORAGE if storage is None else _memories.get(storage)


def memory_of(tensor: torch.Tensor) -> Memory:
    storage = _storage(tensor)
    if storage is None:
        return _WITHOUT_STORAGE
    return _memories.get(storage) or _memories.setdefault(storage, Memory())


def follow(tensor: torch.Tensor, old: Memory) -> None:
    """After `x.data = new`, two storages share one version: a write to either makes the saves in both stale."""
    storage = _storage(tensor)
    if storage is not None and (new := _memories.setdefault(storage, old)) is not old:
        new.saves.update(live_saves(old))


def live_saves(memory: Memory) -> list[Saved]:
    while True:
        with contextlib.suppress(RuntimeError):  # another thread saved a tensor meanwhile
            return list(memory.saves)


def before_write(saves: Iterable[Saved], write: SeenWrite) -> None:
    """Keep the values that are about to be overwritten, so that the backward pass can still finish."""
    copies: dict[object, torch.Tensor | None] = {}
    for saved in saves:
        if saved.tensor._version != saved.version:
            continue  # an unseen write came first
        if saved.copy is None:
            # A recurrent layer saves one weight at every time step.
            region = id(_storage(saved.tensor)), _region(saved.tensor)
            if region not in copies:
                copies[region] = copy_of(saved.tensor)
            saved.copy = copies[region]
            saved.suspect = write
        elif saved.suspect is None or (saved.suspect.site.key != write.site.key and not has_changed(saved)):
            saved.suspect = write


def after_write(memory: Memory, saves: Iterable[tuple[Saved, int]], write: SeenWrite) -> None:
    """Blame the write for each save whose version it moved. `saves` comes with the versions before it."""
    for saved, version in saves:
        if saved.tensor._version != version:
            memory.saves.discard(saved)
            if version == saved.version:
                saved.write = write
            elif saved.write is None:
                saved.copy = None


def _region(tensor: torch.Tensor) -> object:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided or tensor.is_nested:
        return id(tensor)
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj(), tensor.is_neg()


def is_twin(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Two objects for the same values at the same place in the graph."""
    storage = _storage(one)
    if storage is None or storage is not _storage(other) or _region(one) != _region(other):
        return False
    return (one.grad_fn, one.requires_grad, one._version) == (other.grad_fn, other.requires_grad, other._version)


def _is_readable(tensor: torch.Tensor) -> bool:
    """Sharded training shrinks the storage of a saved parameter to nothing. Reading it then would crash."""
    storage = _storage(tensor)
    return storage is None or storage.nbytes() > 0 or tensor.numel() == 0


def copy_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """A copy that the program's modes and transforms do not see, or None if there is no memory for one."""
    if not _is_readable(tensor):
        return None
    with _disable_current_modes(), _C._DisableFuncTorch(), torch.inference_mode(False):
        try:
            return tensor.detach().clone()
        except RuntimeError:
            return None


def has_changed(saved: Saved) -> bool:
    """Whether the tensor is known to differ from its copy."""
    now, then = saved.tensor, saved.copy
    if then is None or not _is_readable(now):
        return False
    with _disable_current_modes(), _C._DisableFuncTorch(), torch.no_grad():
        try:
            return bool(((now != then) & ((now == now) | (then == then))).any())  # NaN stays NaN
        except (RuntimeError, NotImplementedError):  # meta, fake and sparse tensors cannot tell
            return False
