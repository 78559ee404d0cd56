"""What the run of an entry point has established, with its assumptions settled."""

from __future__ import annotations

from dataclasses import dataclass, field

from gradlint.analysis.reports import Assumption, Entry
from gradlint.autograd.state import Forbidden, Freed, Hazard, SavedInference, Stale, Write
from gradlint.interpret.run import Evaluation
from gradlint.interpret.values import Origin, Unknown, Value
from gradlint.model.guards import ALWAYS, Guard
from gradlint.source import ir


@dataclass(slots=True, eq=False)
class WriteRun:
    """One run of a write."""

    write: Write
    in_graph: bool
    unrecorded: bool
    differentiable_value: bool
    """For a weight, an argument that is only assumed to need grad does not count: such a write is an initialisation."""
    escaped: Evaluation | None
    """Where its memory had gone into code that is not modelled."""
    public: ir.Function | None
    """The public entry point whose argument it hits."""
    spoils: bool
    """It overwrites a saved tensor, whether or not a backward pass then needs that."""
    is_assumed: bool
    """It does so only if an argument, or a value that is not known, needs grad."""

    @property
    def site(self) -> Evaluation:
        return site_of(self.write)


@dataclass(slots=True)
class Results:
    entry: Entry
    hazards: list[Hazard] = field(default_factory=list)
    nearby: list[Hazard] = field(default_factory=list)
    """All the hazards of the runs that were merged in. Some may be one mistake with those that were taken."""
    writes: dict[ir.Node, list[WriteRun]] = field(default_factory=dict)
    """By the node that a finding would point at."""
    executed: dict[ir.Node, Evaluation] = field(default_factory=dict)
    picks: dict[Value, Origin] = field(default_factory=dict)
    doubts: dict[ir.Node, str] = field(default_factory=dict)
    """Why a write cannot be called safe, should it be no finding."""
    covers: dict[Hazard, Evaluation] = field(default_factory=dict)
    """A hidden write in the same run as a hazard, which may do harm once the hazard no longer stops the program."""
    rests_on: dict[Hazard, tuple[Assumption, ...]] = field(default_factory=dict)
    flags: dict[Hazard, tuple[str, ...]] = field(default_factory=dict)
    """The settings of unknown objects that must be on and, as `name=`, the options that must be given."""
    switches: list[tuple[Value, Value]] = field(default_factory=list)
    """The entry point's optional arguments, each with its default."""
    options: dict[str, tuple[Value, Value]] = field(default_factory=dict)
    """The constructor's undecided parameters, each with its default."""
    settings: list[Unknown] = field(default_factory=list)
    """The constructor's arguments that are not known."""
    variants: dict[Hazard, set[str]] = field(default_factory=dict)
    """The strings that those must equal."""
    renewed: set[str] = field(default_factory=set)
    """The attributes that its method reads only after it has assigned them."""
    training: Guard = ALWAYS
    """When the entry point's module is in training mode."""
    differentiates: bool = False
    has_backward: bool = False
    loops: bool = False
    """Each of its backward passes ran more than once."""
    has_layers: bool = False
    took_defaults: bool = False
    returns_loss: bool = False
    is_helper: bool = False
    """It is a method that its module calls itself, and that returns no loss. Its input may as well be a label."""

    @property
    def is_differentiated(self) -> bool:
        return self.differentiates or self.has_backward

    @property
    def may_be_rewritten(self) -> bool:
        """Whether a hazard lies in a write that a repair could change, which no step or backward pass is."""
        return any(isinstance(each, Stale | Forbidden) and each.write.form != "step" for each in self.hazards)

    def merge(self, other: Results, hazards: list[Hazard]) -> None:
        """Takes in another run's writes, and these of its hazards."""
        self.hazards += sorted(hazards, key=lambda hazard: len(other.rests_on[hazard]))
        for node, occurrences in other.writes.items():
            self.writes.setdefault(node, []).extend(occurrences)
        self.rests_on |= other.rests_on
        self.nearby += other.hazards
        self.covers |= other.covers
        self.executed |= other.executed
        self.picks |= other.picks


def site_of(write: Write) -> Evaluation:
    site: Evaluation = write.constructor if write.at_constructor and write.constructor else write.place
    return site


def place_of(hazard: Hazard) -> Evaluation:
    """Where its finding goes."""
    if isinstance(hazard, Freed):
        site: Evaluation = hazard.backward.place
    elif isinstance(hazard, SavedInference):
        site = hazard.save.node.place
    else:
        site = site_of(hazard.write)
    return site
