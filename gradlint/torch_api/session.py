"""The torch side of one run, and what it assumes about values that come from outside."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gradlint.autograd.state import Device, Hazard, Memory, Node, Tape, Tensor, Uses, Write
from gradlint.interpret.counters import Loop
from gradlint.interpret.run import Evaluation, Frame, Run
from gradlint.interpret.values import Instance, Model, Unknown, Value
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.source import ir

UNKNOWN_CALL = "the unknown call"
"""The operation of its node."""


@dataclass(slots=True, eq=False)
class Provenance:
    """What an unknown value depends on."""

    node: Node | None = None
    needs: Guard = NEVER
    parameter: ir.Parameter | None = None
    """Set for an entry point's argument, and for what is taken out of it."""
    main: bool = False
    """It is the entry point's first argument."""
    differentiable: bool = True
    holds_tensors: bool = False
    """It comes out of a layer or a data loader, so it or its item is a tensor if it takes part in arithmetic."""
    device: Device = None
    is_strange: bool = False
    """It comes from an unknown object, which may have weights."""


@dataclass(slots=True, eq=False)
class Assumption:
    """That an entry point's argument needs grad. It is settled at the end, by how the argument was used."""

    atom: Guard
    provenance: Provenance
    whole: bool
    """It is about the argument itself and not something taken out of it."""


class Loader(NamedTuple):
    dataset: Value | None
    """If its items are read."""
    has_one_batch: bool


@dataclass(slots=True, eq=False)
class Session:
    run: Run
    tape: Tape
    training: Guard = ALWAYS
    """The mode of a module that was never told its own."""
    autocast: Guard = NEVER
    autocast_on_cuda: Guard = NEVER
    autocast_to_half: Guard = NEVER
    """Its low precision is float16, and not bfloat16."""
    cudnn: Guard = ALWAYS
    fused_attention: Guard = ALWAYS
    default_dtype: str = "float32"
    default_device: Device = "cpu"
    recast: set[str | None] = field(default_factory=set)
    """The dtypes of the tensors that may have got another out of sight, and so of all that is computed from them."""
    devices: dict[Value, Device] = field(default_factory=dict)
    """What the unknowns that were used as devices name."""
    assumptions: list[tuple[Assumption, Memory]] = field(default_factory=list)
    assumed: int = 0
    """Their atoms, as a bit mask."""
    gets_batches: bool = False
    """The arguments come from a data loader, and so need no grad."""
    activations: int = 0
    """The atoms of those that went into a layer."""
    factors: int = 0
    """The atoms of those that went into a matrix product, as queries do, and also coordinates that are rotated."""
    integers: int = 0
    """The atoms of those that were used as an index or a mask."""
    container_call: Evaluation | None = None
    """The call of the `Sequential` that is running."""
    every_module: Instance | None = None
    """The holder of the hooks that run for all modules."""
    layer: Instance | None = None
    """The built-in layer that is running."""
    unsure: dict[Memory, tuple[Evaluation, int]] = field(default_factory=dict)
    """Memory that went into code that is not modelled, with where and when."""
    twins: dict[Memory, list[Tensor]] = field(default_factory=dict)
    """A tensor and its copy, each under the other's memory, if that is a view for other sizes or another index."""
    strangers_need_grad: Guard = NEVER
    """When a tensor from unknown code needs grad. It never does for a finding, but a proof must allow for it."""
    receiver: Value | None = None
    """The unknown `self` of a method that runs alone. Its layers may be named like a tensor's methods."""
    stand_ins: dict[Unknown, Tensor] = field(default_factory=dict)
    """The leaf that stands for the parameters of each unknown model."""
    children: dict[Unknown, list[Tensor]] = field(default_factory=dict)
    """Those of the children that a loop has gone over, until their model is next used."""
    listings: dict[Frame, set[ir.Node]] = field(default_factory=dict)
    """The calls of an unknown model's `children()` or the like that each frame has looped over."""
    trained: set[Tensor] = field(default_factory=set)
    """The stand-ins that an optimizer is known to own."""
    half_read: dict[Instance, Tensor] = field(default_factory=dict)
    """The stand-in for each module of which a call was given up."""
    owns_one_of: dict[Unknown, set[Tensor]] = field(default_factory=dict)
    """For each unknown optimizer that has stepped: the stand-ins that it could own."""
    given_weights: dict[Value, Uses] = field(default_factory=dict)
    """The parameters from which unknown code made each object, as it would an optimizer."""
    wrapping: dict[Value, list[Instance]] = field(default_factory=dict)
    """The modules from which unknown code made each object, as it would a wrapper for distributed training."""
    trained_inside: set[Instance] = field(default_factory=set)
    """Those whose wrapper has been called as a model, with grad mode on."""
    made_by: dict[Unknown, str] = field(default_factory=dict)
    """The dotted name of the unmodelled function or class that returned an unknown, when given no tensor."""
    may_view: dict[Value | None, Tensor] = field(default_factory=dict)
    """What NumPy has made, in a way that is not modelled, from an array over a tensor's memory."""
    altered: set[Unknown] = field(default_factory=set)
    """Unknowns that went into unknown code, which may have frozen them."""
    may_have_cleared: bool = False
    """An unknown optimizer's `zero_grad` has run, which may have dropped any gradient."""
    has_opaque_pass: bool = False
    """A backward pass has gone through code that was not followed, and so may have reached any weight."""
    has_lent_code: bool = False
    """Unknown code was given an object or a function, and may run it."""
    has_lent_training: bool = False
    """Among those was a function that leads to a backward pass, as when a process is started for it."""
    graph_lent_at: int = -1
    """When a tensor with a graph last went into an unknown object."""
    stranger_used_at: int = -1
    """When one that may have a graph last came out of one."""
    escaped_nodes: set[Node] = field(default_factory=set)
    """Those of the graphs that were stored, or handed to unknown code."""
    workers: dict[tuple[ir.Node, ir.Function], list[list[Value]]] = field(default_factory=dict)
    """By the call of `Process` and its target: the arguments of each."""
    graph_kept_at: int = -1
    """When one was last stored where it outlives the running function."""
    filled: dict[Unknown, None] = field(default_factory=dict)
    """The unknown objects, such as the dict of a batch, in which data has been stored."""
    cached_weights: dict[tuple[Instance, str], Value] | None = None
    """Inside `parametrize.cached()`: the weights that have been computed."""
    callables: dict[Value, Model] = field(default_factory=dict)
    """Unknowns of which only the call is modelled."""
    recordings: dict[Hashable, Any] = field(default_factory=dict)
    """The calls that can be replayed."""
    added: dict[Tensor, dict[str, Value]] = field(default_factory=dict)
    """The attributes that the program has given to tensors."""
    loaders: dict[Unknown, Loader] = field(default_factory=dict)
    epochs: dict[tuple[ir.Node, Unknown], int] = field(default_factory=dict)
    draws: dict[object, int] = field(default_factory=dict)
    """How many backward passes had run when each loop first took its data, and each random draw was first an index."""
    has_trained_buffers: bool = False
    """A buffer needs grad."""
    new_buffers: set[Value] = field(default_factory=set)
    """Results of `nn.Buffer` that are yet to be assigned."""
    retaining: dict[Node | None, Tensor] = field(default_factory=dict)
    """The tensors that get a `.grad` although they are no leaves."""
    refreshed: set[Memory] = field(default_factory=set)
    """The weights that torch has computed, and computes again before they are next used."""
    has_loose_copies: bool = False
    """A replay has left parts of its graph shared with the original, which can make a hazard up."""
    cheap: set[ir.Function] = field(default_factory=set)
    """The functions whose last call was not worth recording."""
    model_calls: dict[bool, int] = field(default_factory=dict)
    """When an unknown model was last called with grad mode on, and off."""
    unknown_methods: dict[str, bool] = field(default_factory=dict)
    """The methods that were called on unknown objects or handed to unknown code, and whether ever with grad mode on."""

    doubted_writes: dict[Write, str] = field(default_factory=dict)
    """Those whose hazard may not happen, and why."""
    excluded_then: dict[Hazard, tuple[Guard, ...]] = field(default_factory=dict)
    """The paths that had raised when the `try` statement around a hazard ended, which takes them back in."""
    caught_writes: set[Write] = field(default_factory=set)
    """Those that torch refuses, in a `try` statement that is there for just that."""
    firsts: set[tuple[Loop, ir.Node]] = field(default_factory=set)
    """Where each loop has freed the graph of an earlier pass."""
    delays: dict[tuple[Loop, ir.Node], int] = field(default_factory=dict)
    """Where each loop has handed on a tensor of an earlier pass, and the most passes that one had waited."""
    followed_on: dict[Loop, tuple[int, set[ir.Node]]] = field(default_factory=dict)
    """When such a tensor last called for another pass, and the writes that it could come to."""

    def may_alias(self, copy: Tensor, source: Tensor) -> None:
        older = (each for each in self.twins.get(source.memory, ()) if each.memory.born < source.memory.born)
        self.twins[copy.memory] = [source, *older]
        for each in self.twins[copy.memory]:
            self.twins.setdefault(each.memory, []).append(copy)

    def may_share(self, one: Tensor, other: Tensor) -> None:
        """For two tensors of any age. Unlike a copy's twins these can form a cycle, so none are handed on."""
        self.twins.setdefault(one.memory, []).append(other)
        self.twins.setdefault(other.memory, []).append(one)

    def doubt(self, memory: Memory) -> None:
        run = self.run
        _, time = self.unsure.setdefault(memory, (run.site, run.clock))
        if run.focus and run.site.node in run.focus.given_up:  # following that call can settle what the first left open
            self.unsure[memory] = run.site, time


def session(run: Run) -> Session:
    return run.library  # type: ignore[return-value]


def one_sample(run: Run) -> Guard:
    """That a first size which is not known is 1."""
    return run.condition("the batch has one sample")


def on_gpu(run: Run) -> Guard:
    """That a device which is not known is CUDA."""
    return run.condition("unknown devices are GPUs")


def trained_models(run: Run) -> Guard:
    """That an unknown object which is called on tensors is a model with weights that need grad."""
    return run.condition("unknown models are trained")
