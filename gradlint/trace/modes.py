"""The tracer's entries on torch's two stacks of the running thread: function modes and saved-tensor hooks."""

from __future__ import annotations

import contextlib
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from gradlint.trace import memory
from gradlint.trace.graph import Node, Pass

if TYPE_CHECKING:
    from gradlint.trace.gradients import Forks
    from gradlint.trace.session import Session

_C: Any = torch._C

Hooks = tuple[Any, Any]
Hook = TypeVar("Hook", bound=Callable[..., Any])


@dataclass(eq=False)
class Backward:
    """A backward pass that is running."""

    record: Pass
    roots: list[Node]
    forks: Forks | None = None
    """Set if Python code in the graph could write a gradient."""
    _unpacked: deque[weakref.ref[memory.Saved]] = field(default_factory=lambda: deque(maxlen=16))

    def note_unpacked(self, saved: memory.Saved) -> None:
        """With `create_graph`, one of the program's own tensors is handed to a node."""
        self._unpacked.append(weakref.ref(saved))

    def original_of(self, tensor: torch.Tensor) -> memory.Saved | None:
        """Under hooks a node gets a twin of what it saved. Saved again, the twin would not follow `x.data = new`."""
        for reference in reversed(self._unpacked):
            if (original := reference()) is not None and memory.is_twin(tensor, original.tensor):
                return original
        return None


class OwnMode(TorchFunctionMode):
    """The engine hands a mode on to its own threads, and with it the session and the pass that they work for."""

    def __init__(self, session: Session, backward: Backward | None = None) -> None:
        self.session = session
        self.backward = backward


def top_watcher() -> OwnMode | None:
    for index in range(_C._len_torch_function_stack() - 1, -1, -1):
        if isinstance(mode := _C._get_function_stack_at(index), OwnMode):
            return mode
    return None


def running_backward() -> Backward | None:
    watcher = top_watcher()
    return watcher.backward if watcher else None


@contextlib.contextmanager
def pushed(watcher: OwnMode | None) -> Iterator[None]:
    """Put this in the place of the tracer's present mode, or just take that away."""
    outer = _replace_watchers([watcher] if watcher else [])
    try:
        yield
    finally:
        _replace_watchers(outer)


def _replace_watchers(watchers: list[OwnMode]) -> list[OwnMode]:
    """Swap the tracer's modes for others, leaving the program's in order. Ours goes where the first one was."""
    stack = [_C._pop_torch_function_stack() for _ in range(_C._len_torch_function_stack())][::-1]
    removed = [mode for mode in stack if isinstance(mode, OwnMode)]
    others = [mode for mode in stack if not isinstance(mode, OwnMode)]
    # torch insists that the default device's mode stays at the bottom.
    bottom = [mode for mode in others[:1] if type(mode).__name__ == "DeviceContext"]
    for mode in (*bottom, *watchers, *others[len(bottom) :]):
        _C._push_on_torch_function_stack(mode)
    return removed


def own_hook(pack: Hook) -> Hook:
    """Mark the tracer's pack hook. Selective checkpointing looks past it, as it does past its own."""
    vars(pack).update(_checkpoint_internal=True, _user_hooks=None, is_gradlints=True)
    return pack


def top_hooks() -> Hooks | None:
    hooks: Hooks | None = _C._autograd._top_saved_tensors_default_hooks(True)
    return hooks


def is_ours(hooks: Hooks | None) -> bool:
    return hooks is not None and hasattr(hooks[0], "is_gradlints")


def hooks_are_free() -> bool:
    """Hooks that the program has installed, as checkpointing does, stay in charge."""
    hooks = top_hooks()
    return bool(_C._autograd._saved_tensors_hooks_is_enabled()) and (hooks is None or is_ours(hooks))


def remove_hooks(session: Session) -> None:
    """Take a session's hooks off the stack, if they are on it. The program may have left its own above them."""
    others = []
    while (hooks := top_hooks()) is not None:
        _C._autograd._pop_saved_tensors_default_hooks()
        if hooks[0] == session.pack:
            break
        others.append(hooks)
    for hooks in reversed(others):
        push_hooks(*hooks)


push_hooks = _C._autograd._push_saved_tensors_default_hooks
"""torch's own function, which the tracer wraps."""
