"""Saved tensors, indexed by the memory that they live in, and what happens to them when that memory is written.

Callers turn `__torch_function__` off first.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import _disable_current_modes

from gradlint.trace.observations import SeenSave, SeenView, SeenWrite

_C: Any = torch._C
_is_wrapped = _C._functorch.is_functorch_wrapped_tensor
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

Held = TypeVar("Held")
Region = tuple[int, torch.Size, tuple[int, ...], torch.dtype]
"""Where a tensor lies in its storage: offset, shape, strides and dtype."""


@dataclass(eq=False)
class Saved:
    """What autograd holds in place of a saved tensor. Nothing else holds it, so it dies when autograd lets go."""

    tensor: torch.Tensor
    version: int
    seen: SeenSave
    is_original: bool
    """`tensor` is the program's own object. A saved result is held detached, since it refers to its node."""
    needed_grad: bool = False
    """Its `requires_grad` at the save. Under hooks torch goes by that, and otherwise by the present one."""
    is_read: bool = True
    """False if a write which keeps the version is to pass: backward checks no more, or the value is to be refilled."""
    copy: torch.Tensor | None = None
    """The saved value, from just before the first write."""
    write: SeenWrite | None = None
    """The first write that moved the version."""
    suspect: SeenWrite | None = None
    """A write that left the version alone: the first to change the value, or else the latest."""
    restore: Callable[[], torch.Tensor] | None = None
    """Set if the program has taken this tensor over with hooks of its own."""
    is_exposed: bool = False
    """NumPy or a raw pointer could write it unseen before a copy was taken."""
    earlier_write: SeenWrite | None = None
    """Set if a checkpoint saves this in its second run, and that write has changed it since the first."""


@dataclass(eq=False)
class Lent:
    """A save that the tracer does not hold, since other hooks or torch itself do. It keeps no memory alive."""

    seen: SeenSave
    region: Region | None
    """None if the value is not to be kept."""
    saved: Saved | None = None
    """Set at the first write to its memory, if it has a region."""
    write: SeenWrite | None = None
    """The first write to its memory that moved a version."""
    on_write: Callable[[], None] | None = None


class Memory:
    """Its sets hold weak references, which remove themselves. A `WeakSet` costs several times as much."""

    __slots__ = ("is_overwritten", "last_write", "lent", "saves", "views")

    def __init__(self) -> None:
        self.saves: set[weakref.ref[Saved]] = set()
        """Those that no write has made stale yet."""
        self.lent: set[weakref.ref[Lent]] = set()
        self.last_write: SeenWrite | None = None
        """The latest that moved a version."""
        self.is_overwritten = False
        self.views: dict[str, SeenView] = {}
        """The latest split and the latest expansion."""


def remember(references: set[weakref.ref[Held]], held: Held) -> None:
    references.add(weakref.ref(held, references.discard))


def alive(references: set[weakref.ref[Held]]) -> list[Held]:
    return [held for reference in references.copy() if (held := reference()) is not None] if references else []


_memories: weakref.WeakKeyDictionary[torch.UntypedStorage, Memory] = weakref.WeakKeyDictionary()
_WITHOUT_STORAGE = Memory()


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    while _is_wrapped(tensor):
        tensor = _C._functorch.get_unwrapped(tensor)
    try:
        return tensor.untyped_storage()
    except (NotImplementedError, RuntimeError):  # sparse and opaque layouts
        return None


def known_memory(tensor: torch.Tensor) -> Memory | None:
    storage = storage_of(tensor)
    return _WITHOUT_STORAGE if storage is None else _memories.get(storage)


def is_unrelated(tensor: torch.Tensor) -> bool:
    """Whether a write to the tensor can be passed over: it needs no grad, and nothing in its memory was ever saved."""
    with _C.DisableTorchFunction():
        return type(tensor) is torch.Tensor and not tensor.requires_grad and known_memory(tensor) is None


def memory_of(tensor: torch.Tensor) -> Memory:
    storage = storage_of(tensor)
    if storage is None:
        return _WITHOUT_STORAGE
    return _memories.get(storage) or _memories.setdefault(storage, Memory())


def follow(tensor: torch.Tensor, old: Memory) -> None:
    """After `x.data = new`, two storages share one version: a write to either makes the saves in both stale."""
    storage = storage_of(tensor)
    if storage is not None and (new := _memories.setdefault(storage, old)) is not old:
        for saved in alive(old.saves):
            remember(new.saves, saved)


def note_shrinking(storage: torch.UntypedStorage) -> None:
    """Sharded training frees a weight and fills it in again. What lies there before that write was never saved."""
    if known := _memories.get(storage):
        for saved in alive(known.saves):
            if saved.copy is None:
                saved.is_read, saved.is_exposed = False, True
        for lent in alive(known.lent):
            lent.region = None


def is_exposed(tensor: torch.Tensor) -> bool:
    """Whether a NumPy array or a buffer may share the memory. torch marks such a storage as not resizable."""
    storage = storage_of(tensor) if tensor.is_cpu else None
    return storage is not None and not storage.resizable()


def recall_lent(memory: Memory, written: torch.Tensor) -> None:
    """Turn the lent saves in memory that is about to be written into ordinary ones, to be compared by value."""
    for lent in alive(memory.lent):
        if lent.region and lent.saved is None and (view := view_of(written, lent.region)) is not None:
            lent.saved = Saved(view, view._version, lent.seen, is_original=False)
            remember(memory.saves, lent.saved)


def region_of(tensor: torch.Tensor) -> Region | None:
    """Return where a tensor lies, or None if that alone does not give its values."""
    is_plain = type(tensor) in _PLAIN_TYPES and tensor.layout == torch.strided and not _is_wrapped(tensor)
    if not is_plain or tensor.is_nested or tensor.is_conj() or tensor.is_neg() or tensor.is_quantized:
        return None
    return int(tensor.storage_offset()), tensor.shape, tensor.stride(), tensor.dtype


def view_of(tensor: torch.Tensor, region: Region) -> torch.Tensor | None:
    """Return a region of a tensor's storage, with a version of its own, or None if the storage has shrunk."""
    offset, shape, strides, dtype = region
    storage = storage_of(tensor)
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if storage is None or (last + 1) * dtype.itemsize > storage.nbytes():
        return None
    with _disable_current_modes(), _C._DisableFuncTorch(), torch.inference_mode(False):
        view: Any = torch.empty(0, dtype=dtype, device=storage.device)
        view.set_(storage, offset, shape, strides)
    return view  # type: ignore[no-any-return]


def before_write(saves: Iterable[Saved], write: SeenWrite) -> None:
    """Keep the values that are about to be overwritten, so that the backward pass can still finish."""
    copies: dict[object, torch.Tensor | None] = {}
    for saved in saves:
        if saved.tensor._version != saved.version:
            continue  # an unseen write came first
        if saved.copy is None:
            # A recurrent layer saves one weight at every time step.
            region = id(storage_of(saved.tensor)), region_of(saved.tensor) or id(saved.tensor)
            if region not in copies:
                copies[region] = copy_of(saved.tensor)
            saved.copy = copies[region]
            saved.suspect = write
        elif (saved.suspect is None or saved.suspect.site.key != write.site.key) and not has_changed(saved):
            saved.suspect = write


def after_write(memory: Memory, saves: Iterable[tuple[Saved, int]], write: SeenWrite) -> None:
    """Blame the write for each save whose version it moved. `saves` comes with the versions before it."""
    for saved, version in saves:
        if saved.tensor._version != version:
            memory.saves.discard(weakref.ref(saved))
            if version == saved.version:
                saved.write = write
            elif saved.write is None:
                saved.copy = None


def is_twin(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Two objects for the same values at the same place in the graph."""
    storage = storage_of(one)
    if (
        storage is None
        or storage is not storage_of(other)
        or (region := region_of(one)) is None
        or region != region_of(other)
    ):
        return False
    return (one.grad_fn, one.requires_grad, one._version) == (other.grad_fn, other.requires_grad, other._version)


def _is_readable(tensor: torch.Tensor) -> bool:
    """Sharded training shrinks the storage of a saved parameter to nothing. Reading it then would crash."""
    storage = storage_of(tensor)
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
    return differs(saved.tensor, saved.copy)


def differs(now: torch.Tensor, then: torch.Tensor | None) -> bool:
    if now.is_cuda and torch.cuda.is_current_stream_capturing():
        return False  # no kernel has run yet, and waiting for one would end the capture
    if then is None or not _is_readable(now):
        return False
    with _disable_current_modes(), _C._DisableFuncTorch(), torch.no_grad():
        try:
            if torch.equal(now, then):
                return False
            return bool(((now != then) & ((now == now) | (then == then))).any())  # NaN stays NaN
        except (RuntimeError, NotImplementedError):  # meta, fake and sparse tensors cannot tell
            return False
