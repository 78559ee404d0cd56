"""An entry point, and what its run shows: plain data, which is cached until a file that the run read changes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gradlint.index.call_graph import Place
from gradlint.index.project import Reads
from gradlint.model.findings import Span

Mode = Literal[
    "ordinary",  # with the defaults of its signature: only this mode and the last give findings
    "alone",  # with every argument unknown, `self` included: what is safe so is safe for any caller
    "configurable",  # a method, after a constructor whose every argument is unknown
    "twice",  # a method for two training steps, between which the attribute `kept` keeps its graph
]
ONLY_WITH_GRAD = "it breaks if a tensor needs grad that is not known to"
State = Literal[
    "breaks",  # under the assumptions that were made
    "suspect",  # it would under others
    "unknown",  # the target comes from, or went through, code that is not known
    "argument",  # the target belongs to the entry point's caller
    "idle",  # an in-place layer that was built and not called
    "safe",
    "plain",  # no tensor is written
]
Assumption = Literal[
    "input",  # an argument needs grad
    "plain code",  # it does so although the entry point is no module and returns no loss
    "eval",  # a backward pass follows in eval mode
    "two steps",
    "out",  # the caller hands in an optional `out` tensor
    "one sample",  # the batch has just one
    "unknown model",  # something that is not known, and is called on tensors, is a model that is trained
    "gpu",  # a device that is not known is CUDA
    "cpu",  # it is the CPU, so that a move to it copies nothing
    "cache",  # it follows although the caller hands in state, as for decoding, that is then overwritten
]


@dataclass(frozen=True)
class Entry:
    path: str
    key: str
    """Of the program, a function or a class."""
    method: str = ""
    mode: Mode = "ordinary"
    kept: Span | None = None
    """For the mode `twice`: the assignment to the attribute."""
    focus: tuple[Place, ...] = ()
    """For a sketch: the definition that it asks about, and those on the way to it."""

    @property
    def place(self) -> Place:
        return Place(self.path, self.key)

    @property
    def function(self) -> Place:
        """The scope in which the run begins, unless that is inherited."""
        return Place(self.path, f"{self.key}.{self.method}" if self.method else self.key)

    def __str__(self) -> str:
        return f"{self.path}:{self.key}:{self.method}"


@dataclass(frozen=True)
class Observation:
    """What one run shows of one write or backward pass."""

    span: Span
    source: Span | None
    """Its site in the index, if it has one: for a layer, the call that built it."""
    state: State
    holder: str
    """The function that it is in, as in `Report.entered`."""
    is_open: bool = False
    """A run from further out could know more."""
    is_write: bool = True
    is_tensor: bool = True
    spoils: bool = False
    """It overwrites a saved tensor with no assumption about inputs, whether or not a backward pass needs that."""
    is_unnoticed: bool = False
    """It does overwrite what a backward pass needs, but in a way at which torch raises nothing."""
    is_presumed: bool = False
    """It is safe only if a tensor of which nothing is known needs no grad."""
    is_cut_short: bool = False
    """It is safe only as far as the budget went."""
    on_state: bool = False
    """It writes a tensor that its object already held, which a caller may have saved before the call."""
    on_leaf: bool = False
    """It writes a leaf, which torch refuses whether or not anything is trained."""
    needs_backward: bool = False
    """Nothing fails until a backward pass follows, which the run does not hold."""
    rests_on: tuple[Assumption, ...] = ()
    flags: tuple[tuple[str, ...], ...] = ()
    """For each way in which it breaks: the settings that it needs, as in `Results.flags`."""
    variants: tuple[str, ...] = ()
    """The strings that a constructor must be given, however it breaks."""
    files: tuple[str, ...] = ()
    """Those on the way to any place in a hazard's story."""
    name: str = ""
    reason: str = ""
    where: Span | None = None


@dataclass(frozen=True)
class Report:
    observations: tuple[Observation, ...]
    entered: dict[str, bool]
    """`path:key` of each function that ran, and whether it ever did as a part of training; and of each class that was
    built, and whether unknown code may train its object."""
    unknown_methods: dict[str, bool]
    """The methods that were called on unknown objects or handed to unknown code, in the same way."""
    reads: Reads
    work: int = 0
    open_ended: tuple[str, ...] = ()
    """The functions that were given keywords which are not known, and took their defaults all the same."""
    differentiates: bool = False
    """A backward pass ran, or was assumed for a result that has a graph."""
    has_backward: bool = False
    has_layers: bool = False
    """Its object has weights, and the run is not that of a loss which uses none."""
    took_defaults: bool = False
    exhausted: bool = False
    has_gaps: bool = False
    """A call was given up, so that what the run did not come by may still be in its way."""
    is_sketch: bool = False
    """It speaks for the sites in its entry point's focus alone."""
    is_closed: bool = False
    """It has its own training loop and knows its models, so no caller can change what its backward passes meet."""
    knows_its_models: bool = False
    """It has a backward pass, calls no unknown model, and hands none of its objects to unknown code."""
    trains_out_of_sight: bool = False
    """It has no backward pass, but hands unknown code an optimizer or a function that leads to one."""
    returns_loss: bool = False
    cut_off: tuple[str, ...] = ()
    """The functions that were entered, and given up before their end."""
    trained_inside: tuple[str, ...] = ()
    """The classes of the modules that went into an unknown model, which then ran with grad mode on."""
    has_lost_models: bool = False
    """It chose among too many to follow them all."""

    @cached_property
    def by_source(self) -> dict[Span | None, list[Observation]]:
        found: dict[Span | None, list[Observation]] = {}
        for each in self.observations:
            found.setdefault(each.source, []).append(each)
        return found

    def at(self, span: Span) -> Observation | None:
        return next((each for each in self.observations if each.span == span), None)

    def only_serves(self, place: Place) -> bool:
        return self.entered.get(f"{place.path}:{place.key}") is False

    def has_wrapped(self, cls: Place) -> bool:
        return f"{cls.path}:{cls.key}" in self.trained_inside

    def lacks_settings(self, place: Place) -> bool:
        return any(f"{place.path}:{place.key}{suffix}" in self.open_ended for suffix in ("", ".__init__"))

    def reached(self, place: Place) -> bool:
        return f"{place.path}:{place.key}" in self.entered
