"""Copies the part of the graph that a call has made, for other inputs of the same kind."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeVar

from gradlint.autograd.state import Edge, Memory, Node, Save, Tape, Tensor
from gradlint.model.guards import Guard

T = TypeVar("T", Tensor, Memory, Node, Save)


@dataclass(slots=True)
class Segment:
    start: int
    stop: int
    paths: Guard
    outputs: dict[Tensor, Tensor]
    """Each result and its base, as it was when the call ended."""
    roots: list[Node | None]


def cut(tape: Tape, start: int, outputs: list[Tensor], roots: list[Node | None]) -> Segment:
    kept = {each: _copy(each) for output in outputs for each in (output, output.base)}
    return Segment(start, tape.at.tick(), tape.at.guard, kept, roots)


def _copy(original: T) -> T:
    """A fifth of the cost of `copy.copy`."""
    made = object.__new__(type(original))
    for name in original.__slots__:
        setattr(made, name, getattr(original, name))
    return made


class Paste:
    """One copy of a segment. The tensors between its inputs and outputs are left out, since nothing can write them."""

    def __init__(
        self, tape: Tape, segment: Segment, inputs: list[tuple[Tensor, Tensor]], nodes: dict[Node, Node | None]
    ) -> None:
        """`inputs` and `nodes` lead from the old arguments to the new."""
        self._tape, self._segment, self._nodes = tape, segment, nodes
        self._tensors = {old.base: new.base for old, new in inputs} | dict(inputs)
        self._memories = {old.memory: new.memory for old, new in inputs}
        self._counters = {old.counter: new.counter for old, new in inputs}
        for output in segment.outputs.values():
            self._allocate(output.memory)
        originals = self._made()
        self.is_exact = not any(node.handlers or any(save.block for save in node.saves) for node in originals)
        """A checkpoint's rerun and a custom backward still run on the original."""
        self._nodes |= {node: _copy(node) for node in originals}
        for node in originals:
            self._link(node)

    def node(self, old: Node | None) -> Node | None:
        return old and self._nodes.get(old, old)

    def tensor(self, old: Tensor) -> Tensor:
        if old.memory not in self._memories:
            return old
        if old not in self._tensors:
            new = self._tensors[old] = _copy(self._segment.outputs.get(old, old))
            new.memory, new.counter = self._memories[old.memory], self._counters.get(new.counter, new.counter)
            new.base, new.node = self.tensor(new.base), self.node(new.node)
            new.restriction = new.restriction and new.restriction._replace(time=self._tape.at.tick())
        return self._tensors[old]

    def _allocate(self, old: Memory) -> None:
        if old not in self._memories:
            new = self._counters[old] = self._memories[old] = _copy(old)
            new.born, new.saves, new.retained = self._tape.at.tick(), [], False
            new.writes = [write for write in old.writes if write.time < self._segment.stop]

    def _made(self) -> list[Node]:
        """The segment's nodes that lead to its outputs, oldest first."""
        found: set[Node] = set()
        pending = [*self._segment.roots]
        while pending:
            node = pending.pop()
            if node and node not in found and node.time > self._segment.start and node.accumulates is None:
                found.add(node)
                pending += [edge.node for edge in node.edges]
        return sorted(found, key=lambda node: node.time)

    def _link(self, old: Node) -> None:
        at, new = self._tape.at, self._nodes[old]
        assert new is not None
        new.time, new.guard = at.tick(), at.logic.both(old.guard, at.guard)
        new.freed, new.run_at, new.run_time, new.saves = None, None, math.inf, []
        new.edges = [
            Edge(edge.guard, node, self.tensor(edge.tensor), edge.is_zero, edge.hands_on, edge.is_undefined)
            for edge in old.edges
            if (node := self.node(edge.node))
        ]
        for save in old.saves:
            if save.memory in self._memories or save.memory.born < self._segment.start or save.tensor.is_parameter:
                own = _copy(save)
                own.node, own.tensor, own.time = new, self.tensor(save.tensor), new.time
                own.memory, own.guard = own.tensor.memory, at.logic.both(save.guard, at.guard)
                own.source = self.node(save.source)
                own.serves = save.serves and list(map(self.node, save.serves))
                new.saves.append(own)
                own.memory.saves.append(own)
