"""What the models of frameworks have in common."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gradlint.autograd import forward
from gradlint.autograd.state import Device, Freed, Stale, Tensor
from gradlint.interpret import calls, classes, containers, iteration
from gradlint.interpret.choices import each
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Arguments, Foreign, Instance, Keywords, Value, integer
from gradlint.model.guards import NEVER, Guard
from gradlint.model.limits import LIMITS
from gradlint.torch_api.overlay import training
from gradlint.torch_api.session import Provenance, session

COUNT = 2
"""Enough for one step to meet what the step before has left."""
IN_ONE_WINDOW = "its optimizer accumulates gradients, and may not step between the save and its use"


@dataclass(slots=True, eq=False)
class Freeze(Foreign):
    """Freezes some weights, and puts back what they were."""

    weights: list[Tensor]
    before: dict[Tensor, Guard] = field(default_factory=dict)

    def start(self, run: Run) -> None:
        self.before = {weight: weight.needs for weight in self.weights}
        for weight in self.before:
            forward.set_requires_grad(session(run).tape, weight, NEVER)

    def end(self, run: Run) -> None:
        for weight, needs in self.before.items():
            forward.set_requires_grad(session(run).tape, weight, needs)

    def within(self, run: Run, body: Callable[[Value], None]) -> None:
        self.start(run)
        body(NONE)
        self.end(run)


@dataclass(slots=True, eq=False)
class Window(Foreign):
    """Gradient accumulation, as a block around each batch. Which batches end with a step is not known."""

    size: Value
    ends: list[int] = field(default_factory=list)

    def count(self) -> int:
        """How many batches to run: enough to leave a short window."""
        size = integer(self.size) or 1
        return max(size + 1, COUNT) if size <= LIMITS.accumulation else COUNT

    def within(self, run: Run, body: Callable[[Value], None]) -> None:
        tape, size = session(run).tape, integer(self.size) or math.inf
        first = len(tape.hazards)
        body(NONE)
        for hazard in tape.hazards[first:]:
            if type(hazard) is Stale and hazard.write.form == "step":
                since = [end for end in self.ends if end > hazard.save.time]
                if 0 < len(since) < size and hazard.write.time < since[-1]:  # the graph may be used in one window
                    tape.hazards.remove(hazard)
                    session(run).doubted_writes[hazard.write] = IN_ONE_WINDOW
        self.ends.append(run.tick())


def batch(run: Run, device: Device = None) -> Value:
    value = run.unknown("it comes from a data loader")
    value.provenance = Provenance(holds_tensors=True, device=device)
    return value


def backward(run: Run, _: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    """For a method that is given the loss, and hands its other arguments on."""
    loss = calls.named(arguments, keywords, "loss")[0] or keywords.get("tensor", NONE)
    rest = [] if "retain_graph" in keywords else arguments[1:]  # Lightning 1 put the optimizer and its index first
    return training.backward_method(run, loss, rest, keywords)


def listed(run: Run, callbacks: Value | None) -> Value:
    def as_list(given: Value) -> Value:
        return containers.sequence(run, "list", [given]) if type(given) is Instance or given is NONE else given

    return each(run, callbacks or NONE, as_list)


def call_if_defined(run: Run, owner: Value, name: str, arguments: Arguments, keywords: Keywords) -> Value | None:
    if type(owner) is not Instance or not classes.lookup(run, owner.cls, name):
        return None
    site, result = run.site, calls.call_method(run, owner, name, arguments, keywords)
    run.site = site
    return result


def call_back(run: Run, callbacks: Value, name: str, arguments: Arguments, keywords: Keywords) -> None:
    def call(callback: Value) -> None:
        each(run, callback, lambda option: call_if_defined(run, option, name, arguments, keywords) or NONE)

    iteration.loop(run, callbacks, call)


@contextmanager
def blaming_what_is_kept(run: Run) -> Iterator[None]:
    """No line of the program runs this pass, so a graph that it finds freed is blamed on the line that kept it."""
    tape = session(run).tape
    first = len(tape.hazards)
    yield
    for hazard in tape.hazards[first:]:
        if type(hazard) is Freed and hazard.backward.place is hazard.earlier.place:
            old = hazard.earlier.time
            edges = [edge for node in hazard.backward.reached if node.time > old for edge in node.edges]
            places = [
                edge.tensor.memory.kept_at for edge in edges if edge.node.time < old and not edge.node.accumulates
            ]
            hazard.backward.place = hazard.earlier.place = next(filter(None, places), hazard.backward.place)
