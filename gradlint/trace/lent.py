"""Saves that do not pass through the tracer's hooks: under the program's own, and inside `torch.func`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from gradlint.model.events import Route
from gradlint.trace import graph, memory, modes, recording
from gradlint.trace.blocks import Block
from gradlint.trace.graph import Node
from gradlint.trace.memory import Lent, Saved

if TYPE_CHECKING:
    from gradlint.trace.session import Session

__tracebackhide__ = True

_C: Any = torch._C
_LENT = "gradlint.lent"
_RAW = "_raw"

Function = Callable[..., Any]


class _Observed:
    """One of the program's hooks, with the tracer's part around it. torch still finds its attributes."""

    def __init__(self, hook: Function, call: Function, block: Block | None) -> None:
        self._hook, self._call, self.block = hook, call, block

    def __call__(self, value: Any) -> Any:
        return self._call(value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hook, name)


def observed(session: Session, pack: Function, unpack: Function) -> tuple[Function, Function]:
    """Return hooks that do what the program's do, and report a value that a write has changed on the way."""
    is_checkpoint = getattr(pack, "__module__", "") == "torch.utils.checkpoint"

    def observed_pack(tensor: torch.Tensor) -> tuple[Lent, Any]:
        with _C.DisableTorchFunction():
            lent = recording.record_lent(tensor, by_value=True)
        return lent, pack(tensor)

    def observed_unpack(packed: tuple[Lent, Any]) -> Any:
        tensor, saved = unpack(packed[1]), packed[0].saved
        if saved and saved.suspect and isinstance(tensor, torch.Tensor):
            with _C.DisableTorchFunction():
                # Hooks may round, and a recomputation may differ by itself. Neither is a write's doing.
                known = memory.known_memory(tensor)
                if (
                    known
                    and known.is_overwritten
                    and memory.differs(tensor, saved.copy)
                    and not graph.is_unread(packed)
                ):
                    route = _route_in_checkpoint(tensor, saved) if is_checkpoint else "hooks"
                    session.report_silent(saved.seen, saved.suspect, route)
        return tensor

    block = Block(session.doubt_gradients, by_value=False) if is_checkpoint else None
    return _Observed(pack, observed_pack, block), _Observed(unpack, observed_unpack, block)


def running_block() -> Block | None:
    """The checkpointed block that this thread is in."""
    hooks = modes.top_hooks()
    return recording.running.block or (hooks[0].block if hooks and type(hooks[0]) is _Observed else None)


def _route_in_checkpoint(unpacked: torch.Tensor, saved: Saved) -> Route:
    # What the block makes is made anew. What it only reads is still in the same memory.
    return "recomputation" if memory.storage_of(unpacked) is memory.storage_of(saved.tensor) else "checkpoint"


def note_new_saves(results: Any, clock: int) -> None:
    """Read what a call saved off the nodes that it made since `clock`. A transform has a graph at each level."""
    with _C.DisableTorchFunction():
        pending = [level.grad_fn for tensor in _tensors(results) for level in _levels(tensor)]
        while pending:
            node: Node = pending.pop()
            if node is None or type(node) is graph.ACCUMULATOR or node._sequence_nr() < clock or _LENT in node.metadata:
                continue
            node.metadata[_LENT] = [
                (name, recording.record_lent(tensor, by_value=False))
                for name in _slots(node)
                for tensor in _tensors(_unpacked(node, name))
            ]
            pending += [following for following, _ in node.next_functions]


def stale_saves(roots: list[Node]) -> Iterator[Lent]:
    """Yield the saves noted by `note_new_saves` that a write has hit, and that torch now refuses to give back."""
    for node in graph.nodes(roots):
        for name, lent in node.metadata.get(_LENT, ()):
            if lent.write and isinstance(error := _unpacked(node, name), RuntimeError) and "inplace" in str(error):
                yield lent


def _slots(node: Node) -> list[str]:
    return [name.removeprefix(_RAW) for name in dir(type(node)) if name.startswith(f"{_RAW}_saved_")]


def _unpacked(node: Node, name: str) -> object:
    try:
        return getattr(node, name, None)
    except RuntimeError as error:
        return error


def _tensors(value: object) -> list[torch.Tensor]:
    return [each for each in (value if isinstance(value, tuple | list) else (value,)) if isinstance(each, torch.Tensor)]


def _levels(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    yield tensor
    while _C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _C._functorch.get_unwrapped(tensor)
        yield tensor
