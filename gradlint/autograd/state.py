"""What autograd keeps track of. Every fact carries the guard under which it holds.

A `place` is whatever the caller uses to name a point in the program.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from gradlint.autograd.strides import Layout
from gradlint.model.events import OnlyOn, Restriction, Route, WriteForm
from gradlint.model.guards import ALWAYS, NEVER, Guard, Logic

Place = Any
Device = str | None
"""Such as `cpu`, `cuda` or `cuda:1`; `either` where the program chooses at run time; None where nothing is known."""
Part = tuple[object, ...]
"""The keys by which a tensor was taken out of an unknown call's result; none for the whole."""
Signs = Literal["", "both", "positive", "zero"]
"""Values that are known to be spread around zero, never to be below it, or all to be it."""
Effect = Literal["", "scales", "negates", "masks", "shifts", "rectifies", "replaces", "rebinds", "nothing", "maybe"]
"""What is known of a write's new values. In order, it keeps every sign; turns every sign; multiplies by a fixed
tensor; adds a number; changes only negative values; keeps no old value; assigns `.data`; changes no value; may not
happen at all."""


class Position(Protocol):
    """Where the program is."""

    logic: Logic
    guard: Guard
    clock: int
    stores: list[int]
    site: Place

    def tick(self) -> int: ...


class Memory:
    __slots__ = (
        "assumption",
        "born",
        "bounds",
        "constant",
        "in_eval",
        "is_keyed",
        "is_strange",
        "is_trained",
        "is_unbatched",
        "is_viewed",
        "kept_at",
        "made_from",
        "notes",
        "proven",
        "rebound_at",
        "retained",
        "saves",
        "signs",
        "unknown_source",
        "unsaved_at",
        "was_cast",
        "writes",
    )  # fmt: skip

    def __init__(self, born: int) -> None:
        self.born = born
        self.saves: list[Save] = []
        self.writes: list[Write] = []
        self.proven = True
        """False while it could as well be a number, a list or an array."""
        self.unknown_source: Any = None
        """The unknown value that it stands for, if it is not the result of a modelled operation."""
        self.assumption: Any = None
        self.bounds: tuple[float, float] | None = None
        """Of its values when it was made."""
        self.signs: Signs = ""
        self.constant: float | None = None
        """The one number that it was made from."""
        self.rebound_at = 0
        """When `.data` was last assigned, which ends what was known of its values."""
        self.in_eval: Tensor | None = None
        """For dropout's result: its input, which the same call returns in eval mode."""
        self.is_keyed = False
        """It was indexed by a string, so it is a container that has a tensor's methods, such as a `TensorDict`."""
        self.is_strange = False
        """It stems from a tensor of which nothing is known, and which is only taken to need no grad."""
        self.unsaved_at = math.inf
        """When it would first have been saved, if that one did."""
        self.is_trained = False
        """It is that of a leaf which needs grad."""
        self.was_cast = False
        """A cast to a float dtype was taken to return it, although its own dtype is not known."""
        self.is_unbatched = False
        """It was made under `vmap`, from nothing that is batched."""
        self.is_viewed = False
        """Its first tensor is a view already, of one that the operation made and dropped."""
        self.made_from: tuple[Tensor, ...] = ()
        """Inside a checkpointed block: the tensors from outside on which its values depend."""
        self.notes: tuple[str, ...] = ()
        self.retained = False
        """An object or a global holds it."""
        self.kept_at: Place = None
        """Where it was last stored in one."""


class ViewRestriction(NamedTuple):
    """Why a view may not be written in grad mode."""

    kind: Restriction
    guard: Guard
    time: int
    place: Place
    operation: str
    piece: tuple[object, int] | None = None
    """Its split and its number there: the pieces of one split do not overlap."""


class Tensor:
    """A tensor object. Its place in the graph is kept on its `base`, which it shares with its differentiable views."""

    __slots__ = (
        "base",
        "batched_by",
        "counter",
        "device",
        "dtype",
        "expansion",
        "grad",
        "has_grad",
        "hidden",
        "inference",
        "is_parameter",
        "is_single",
        "is_view",
        "layout",
        "leaf",
        "may_be_frozen",
        "memory",
        "move",
        "needs",
        "node",
        "operation",
        "part",
        "place",
        "rebound_at",
        "region",
        "repeats",
        "restriction",
        "versioned",
    )  # fmt: skip

    def __init__(self, memory: Memory, layout: Layout, dtype: str | None, place: Place, operation: str) -> None:
        self.memory = memory
        self.counter: object = memory
        """Tensors with the same counter share a version."""
        self.base = self
        self.is_view = False
        """A tensor that has another for its base is no view if it is that one after a move that may not copy."""
        self.layout = layout
        self.dtype = dtype
        self.place = place
        self.operation = operation
        self.needs = NEVER
        self.leaf = ALWAYS
        self.node: Node | None = None
        self.has_grad = NEVER
        self.grad: Any = None
        self.inference = NEVER
        self.versioned = NEVER
        """When an inference tensor has a counter all the same, and so can be written. Its views have none."""
        self.restriction: ViewRestriction | None = None
        self.hidden: Route = ""
        """`data`, `copy` or `numpy`, if it has its own counter over another tensor's memory."""
        self.region: object = None
        """None if it covers all of its memory; equal for views that are known to be the same part."""
        self.rebound_at = 0
        """When its `.data` was last assigned other memory, which its older aliases do not share."""
        self.repeats = False
        """It is taken from a view that can show one element in several places."""
        self.expansion = (place, operation)
        """Where and by what its elements were made to share memory, if they do."""
        self.part: Part = ()
        self.is_parameter = False
        self.may_be_frozen = False
        """It is a parameter whose module, or a part of that, unknown code may have frozen."""
        self.is_single = False
        """The program has used it as only a tensor of one element can be used."""
        self.device: Device = None
        self.move: object = None
        """The latest move between devices that led to it, if that copies with a GPU and not without."""
        self.batched_by: Transform | None = None

    def has_graph(self) -> bool:
        return self.base.node is not None and self.base.node.accumulates is None


Uses = list[tuple[Guard, Tensor]]
"""The tensors that an operand can be."""


class Edge(NamedTuple):
    guard: Guard
    node: Node
    tensor: Tensor
    is_zero: bool = False
    """Backward runs along it, but with a gradient of zeros."""
    hands_on: Literal["", "same", "expanded"] = ""
    """The operand gets the node's own gradient tensor, or an expanded view of it, and not a new one."""
    is_undefined: bool = False
    """It carries no tensor at all."""


Handler = Callable[[Guard, Callable[[Tensor], Tensor]], None]
"""Code that runs with a node in a backward pass. It is given the paths, and a way to get an output's gradient."""


@dataclass(slots=True, eq=False)
class Node:
    time: int
    guard: Guard
    """When it exists. Elsewhere it only hands on what its edges allow."""
    place: Place
    operation: str
    edges: list[Edge]
    saves: list[Save] = field(default_factory=list)
    keeps: bool = False
    """It holds tensors, which a backward pass frees."""
    freed: list[tuple[Guard, Backward]] | None = None
    accumulates: Tensor | None = None
    in_place: Tensor | None = None
    replaces: bool = False
    """Its write leaves none of the target's old values."""
    cancels: bool = False
    """It hands on zeros, as the distance of a tensor from itself does."""
    may_cancel: bool = False
    """It does so for some data, as a fill of as many rows as there are does."""
    constructor: Place = None
    """Of its layer, if a container called that, so that no other line names it."""
    layer: Place = None
    """Where its layer was built, whoever called it."""
    zero_by: Memory | None = None
    """A factor that was all zeros, which stops the gradient unless it is written before the backward pass."""
    may_detach: bool = False
    """It stands for a function that is not known, which could be the one that cuts the state off its old graph."""
    model: Tensor | None = None
    """For the call of an unknown model: the stand-in for its weights."""
    run_at: Place = None
    """The first backward pass that went through it. One call makes a pass for each value that its loss can have."""
    run_time: float = math.inf
    handlers: tuple[Handler, ...] = ()

    @property
    def was_run(self) -> bool:
        return self.run_at is not None

    def own_saves(self) -> list[Save]:
        """Without those that a checkpoint adds for its rerun."""
        return [each for each in self.saves if each.node is self and not each.derived]


@dataclass(slots=True, eq=False)
class Block:
    """One run of a checkpointed function."""

    start: int
    is_checked: bool
    """The rerun checks versions, as the reentrant form does."""
    stop: int = 0
    """How far the rerun goes."""
    nodes: list[Node] = field(default_factory=list)

    def captures(self, tensor: Tensor) -> bool:
        """Whether the tensor's memory is older than the block, so that the rerun reads it as it is by then."""
        memory = tensor.memory
        return memory.born < self.start and (
            memory.unknown_source is None or tensor.is_parameter or bool(memory.assumption)
        )


@dataclass(slots=True, eq=False)
class Transform:
    """One run of a function under `vmap`, or under a `torch.func` transform that differentiates it."""

    start: int
    place: Place
    name: str
    maps: bool
    draws_apart: bool = False
    """Random numbers may differ along the mapped dimension."""
    arguments: set[Memory] = field(default_factory=set)


@dataclass(slots=True, eq=False)
class Save:
    node: Node
    tensor: Tensor
    memory: Memory
    guard: Guard
    time: int
    role: str
    name: str = ""
    """For a layer's own parameter or buffer."""
    block: Block | None = None
    """The checkpointed block that drops it and computes it again."""
    is_unchecked: bool = False
    """Saved-tensor hooks keep it, with no copy and no version check."""
    only_on_cuda: bool = False
    source: Node | None = None
    read: Guard = ALWAYS
    """When a gradient depends on its values."""
    is_direct: bool = False
    """The graph holds this very tensor, not a view of it."""
    serves: list[Node | None] | None = None
    """The operands whose gradients depend on its values; None for all."""
    is_hooked: bool = False
    """A hook of its layer got the tensor, and would keep the old one if the layer's caller made a copy."""
    derived: int = 0
    """If what was saved is not this tensor but is computed again from it in a checkpoint: when that was first made."""
    is_apart: bool = False
    """Its operation is several nodes in torch, so it is not even checked unless one of those gradients is wanted."""


@dataclass(slots=True, eq=False)
class Write:
    tensor: Tensor
    guard: Guard
    time: int
    place: Place
    form: WriteForm
    operation: str
    bumps: bool = True
    constructor: Place = None
    at_constructor: bool = False
    """The layer was called by a container, so no line of the program names it but its constructor."""
    effect: Effect = ""
    constant: float | None = None
    """The number that it writes everywhere."""
    rebound: Tensor | None = None
    shifts: bool = False
    """It assigns `.data` the old values plus a number."""
    indexed: bool = False
    """An augmented assignment to a part of a tensor."""
    in_graph: Guard = NEVER
    """When the target flows from a differentiable operation."""
    unrecorded: Guard = NEVER
    """When the target needs grad and grad mode is off."""
    value_needs: Guard = NEVER
    is_update: bool = True
    same_dtype_and_strides: bool = True
    resizes: bool = False
    spreads: bool = False
    """torch allows it on a view that repeats elements, so it changes more of them than it would in a copy."""
    seen: bool = False
    """Something read the new contents through an older reference."""
    aliases: tuple[str, ...] = ()
    effect_only: bool = False
    """It is made by a gradient hook that returns nothing, and so has no other way to take effect."""
    follows: Write | None = None
    """The latest earlier write to its memory that is sure to have run, in the same call or one that led to it."""
    is_guessed: bool = False
    """Only a guess leads it to this tensor, so it spoils no save."""
    rivals: list[Write] | None = None
    """The writes, this one among them, of which only one is sure to happen."""


@dataclass(slots=True, eq=False)
class Backward:
    place: Place
    """None if it is assumed."""
    time: int
    starts: list[tuple[Node, Guard]]
    reached: dict[Node, Guard] = field(default_factory=dict)
    live: set[Node] | None = None
    fed: set[Node] | None = None
    fed_parts: dict[Node, set[Any]] | None = None
    """These three are worked out in `vanishing` and `regions`, when they are first needed."""
    outer: tuple[Backward, Node] | None = None
    """For the pass of a reentrant checkpoint: the one that it runs in, and its node there."""
    _parts: dict[Node | None, set[Part]] | None = None
    goals: set[Node | None] | None = None
    """If only some gradients are asked for: their nodes."""
    until: float = math.inf
    """When the next backward pass began."""

    roots: Uses = field(default_factory=list)

    def parts(self, call: Node | None) -> set[Part]:
        """The outputs through which this pass enters an unknown call or, given a model's leaf, any call of that."""
        if self._parts is None:
            edges = [edge for node, guard in self.reached.items() if guard for edge in node.edges]
            entries = [(edge.node, edge.tensor) for edge in edges] + [(root.base.node, root) for _, root in self.roots]
            self._parts = {}
            for node, tensor in entries:
                if node is not None and node.accumulates is None:
                    for key in (node, node.model.node) if node.model else (node,):
                        self._parts.setdefault(key, set()).add(tensor.base.part)
        return self._parts.get(call, set())


@dataclass(slots=True, eq=False)
class Stale:
    guard: Guard
    write: Write
    save: Save
    backward: Backward
    silent: Route

    @property
    def only_on(self) -> OnlyOn:
        return "cuda" if self.save.only_on_cuda else "" if self.write.tensor.move is self.save.tensor.move else "cpu"


@dataclass(slots=True, eq=False)
class Freed:
    guard: Guard
    node: Node
    backward: Backward
    earlier: Backward


@dataclass(slots=True, eq=False)
class Forbidden:
    guard: Guard
    write: Write
    kind: Restriction
    origin: Place
    operation: str
    use: Place = None
    view: Tensor | None = None
    goes_through: bool = False
    """The write itself succeeds, and only its backward pass raises."""

    @property
    def only_on(self) -> OnlyOn:
        target = self.write.tensor
        return "cpu" if self.kind == "leaf" and target.move is not target.base.move else ""


@dataclass(slots=True, eq=False)
class SavedInference:
    guard: Guard
    save: Save


Hazard = Stale | Freed | Forbidden | SavedInference


@dataclass(slots=True, eq=False)
class Tape:
    at: Position
    grad: Guard = ALWAYS
    inference: Guard = NEVER
    checked: Guard = ALWAYS
    """Off inside saved-tensor hooks, which take over from the version check."""
    aliased: Guard = NEVER
    """These hooks keep the tensor itself."""
    offloaded: Guard = NEVER
    """These hooks move it to the CPU, which copies only a tensor that is not there."""
    block: Block | None = None
    transforms: list[Transform] = field(default_factory=list)
    has_transformed: bool = False
    """A transform has differentiated a function, with no backward pass of the program's own."""
    running: Backward | None = None
    writes: list[Write] = field(default_factory=list)
    saves: list[Save] = field(default_factory=list)
    hazards: list[Hazard] = field(default_factory=list)
    risks: list[tuple[Guard, Write]] = field(default_factory=list)
    """Hidden writes that make a gradient wrong for some data only."""
    bypassed: dict[Node, int] = field(default_factory=dict)
    """The spent nodes that a pass was taken not to reach, since code or a key in between is not known, and when."""
    spared: list[Write] = field(default_factory=list)
    """Those that break only if a caller differentiates a result whose graph may have been freed."""
    backwards: list[Backward] = field(default_factory=list)
    has_custom_nodes: bool = False
    is_importing: bool = False
    """A global is made when it is first used, but is older than any block or call that is running."""
    detached: dict[Tensor, int] = field(default_factory=dict)
    """When each tensor was last detached in place."""
    weights_saved: int = 0
    """When a known weight was last saved."""
    allocated: int = 0
    """When the latest tensor was made."""
