"""What each backward pass did to the graph, kept on the nodes so that it lives only as long as they do."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from gradlint.trace.observations import SeenCarrier, SeenSave, SeenStore, SeenView, SeenWrite
from gradlint.trace.sites import Stack

Node = Any
ACCUMULATOR = torch._C._functions.AccumulateGrad  # type: ignore[attr-defined]

_SAVES = "gradlint.saves"
_FREED = "gradlint.freed"
_OVERLAP = "gradlint.overlap"
_STORE = "gradlint.store"
BLOCK = "gradlint.block"


@dataclass(frozen=True, eq=False)
class Pass:
    site: Stack
    clock: int
    """The sequence number of the next graph node when the pass began."""
    frees: bool


def roots_of(outputs: Iterable[Any]) -> list[Node]:
    nodes = (each.grad_fn if isinstance(each, torch.Tensor) else getattr(each, "node", None) for each in outputs)
    return [node for node in nodes if node is not None]


def note_use(node: Node, save: SeenSave, backward: Pass) -> None:
    metadata = node.metadata
    saves = metadata.setdefault(_SAVES, [])
    if not any(each is save for each in saves):
        saves.append(save)
    if backward.frees:
        metadata.setdefault(_FREED, backward)


def is_unread(packed: object) -> bool:
    """Whether the running node unpacks this save only to pass over its values."""
    node: Node = torch._C._current_autograd_node()
    slots = []
    # In training, a norm computes with the statistics of the batch.
    if getattr(node, "_saved_training", False) or getattr(node, "_saved_train", False):
        slots += ["running_mean", "running_var"]
    # A layer's weight serves only the gradient of its input. That does not hold for the node of a second derivative.
    is_layer = hasattr(node, "_raw_saved_input") and not any(name.startswith("_raw_saved_grad") for name in dir(node))
    if is_layer and node.next_functions[0][0] is None:
        slots += ["weight"]
    return any(getattr(getattr(node, f"_raw_saved_{slot}", None), "data", None) is packed for slot in slots)


def cut_off(node: Node, leaf: torch.Tensor) -> None:
    """Let no gradient reach a leaf through the graph that the running node makes of its formula."""
    clock = torch._C._autograd._get_sequence_nr()

    def cut(gradients: Sequence[torch.Tensor | None], received: object) -> None:
        handle.remove()
        with torch._C.DisableTorchFunction():
            made = nodes(roots_of(gradients), lambda each: each._sequence_nr() >= clock)
        for each in made:
            if cuts := {i for i, (to, _) in enumerate(each.next_functions) if getattr(to, "variable", None) is leaf}:
                each.register_hook(functools.partial(_without, cuts))

    handle = node.register_hook(cut)


def _without(cuts: set[int], gradients: Sequence[torch.Tensor | None], received: object) -> tuple[object, ...]:
    return tuple(None if index in cuts else gradient for index, gradient in enumerate(gradients))


def note_store(node: Node, store: SeenStore) -> None:
    node.metadata[_STORE] = store


def nodes(roots: list[Node], is_wanted: Callable[[Node], bool] | None = None) -> list[Node]:
    """Return every node once, breadth first. The search ends at those that are not wanted."""
    order, seen = list(filter(is_wanted, roots)), {None, *roots}
    for node in order:
        for following, _ in node.next_functions:
            if following not in seen:
                seen.add(following)
                if is_wanted is None or is_wanted(following):
                    order.append(following)
    return order


def note_freed(graph: list[Node], backward: Pass) -> None:
    """Mark a whole graph. `note_use` misses the nodes that save only a Python number, as `x * 2` does."""
    for node in graph:
        if type(node) is not ACCUMULATOR:  # it lasts as long as its leaf
            node.metadata.setdefault(_FREED, backward)
            node.metadata.pop(BLOCK, None)  # or the next step would copy the block's weights


def note_freed_toward(roots: list[Node], inputs: Sequence[Any], backward: Pass) -> None:
    """The same for a pass that ran only the nodes on the way to these tensors."""
    goals, leaves = set(roots_of(inputs)), set(map(id, inputs))
    parents: dict[Node, list[Node]] = {}
    for parent, node in edges(roots):
        parents.setdefault(node, []).extend([parent] if parent is not None else [])
    pending = [node for node in parents if node in goals or id(getattr(node, "variable", None)) in leaves]
    while pending:
        for parent in parents.pop(pending.pop(), ()):
            parent.metadata.setdefault(_FREED, backward)
            pending.append(parent)


def note_overlap(written: torch.Tensor, write: SeenWrite, view: SeenView) -> None:
    """torch lets an indexed write to an expanded tensor pass, and raises when it differentiates that write."""
    base = written._base
    if base is None or base.grad_fn is None or not torch.is_grad_enabled() or written.is_nested:
        return
    if any(stride == 0 and size > 1 for size, stride in zip(written.shape, written.stride(), strict=True)):
        base.grad_fn.metadata[_OVERLAP] = write, view  # type: ignore[index]


def overlapping_write(roots: list[Node]) -> tuple[SeenWrite, SeenView] | None:
    return next((node.metadata[_OVERLAP] for node in nodes(roots) if _OVERLAP in node.metadata), None)


def edges(roots: list[Node]) -> Iterator[tuple[Node | None, Node]]:
    """Every edge, breadth first, starting with one into each root."""
    order, seen = list(roots), set(roots)
    yield from ((None, root) for root in roots)
    for node in order:
        for following, _ in node.next_functions:
            if following is not None:
                yield node, following
                if following not in seen:
                    seen.add(following)
                    order.append(following)


def freed_node(roots: list[Node], backward: Pass) -> tuple[Node, Pass, SeenSave | None] | None:
    """The nearest node whose saved tensors an earlier pass freed, with that pass and one of the saves."""
    freed = [node for node in nodes(roots) if node.metadata.get(_FREED, backward) is not backward]
    for node in freed:
        if saves := node.metadata.get(_SAVES):
            return node, node.metadata[_FREED], saves[0]
    for node in freed:
        if node.name().endswith("CopySlices") or any(name.startswith("_raw_saved_") for name in dir(node)):
            return node, node.metadata[_FREED], None
    return None


def carrier(roots: list[Node], old: Node, clock: int) -> SeenCarrier | None:
    """Where the graph made since `clock` takes in the tensor that leads to `old`, if part of it is that new."""
    parents: dict[Node, Node | None] = {}
    for parent, node in edges(roots):
        parents.setdefault(node, parent)
    if old not in parents:
        return None
    last_old, new = old, parents[old]
    while new is not None and new._sequence_nr() < clock:
        last_old, new = new, parents[new]
    if new is None:
        return None
    store = last_old.metadata.get(_STORE)
    for node in parents:
        for save in node.metadata.get(_SAVES, ()) if node._sequence_nr() >= clock else ():
            if save.source == last_old._sequence_nr():
                return SeenCarrier(save, exact=True, store=store)
    while new is not None and _SAVES not in new.metadata:
        new = parents[new]
    return SeenCarrier(new.metadata[_SAVES][0] if new is not None else None, exact=False, store=store)
