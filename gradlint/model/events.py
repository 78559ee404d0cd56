"""What the analyser and the tracer tell the rules. Events are plain data; the flow analysis is already done."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gradlint.model.findings import Finding, Span

WriteForm = Literal[
    "method",  # x.add_(y)
    "augmented",  # x += y, x[i] += y
    "subscript",  # x[i] = y
    "flag",  # F.relu(x, inplace=True)
    "layer",  # a call of nn.ReLU(inplace=True)
    "out",  # torch.add(x, y, out=z)
    "function",  # torch.relu_(x), nn.init.zeros_(x), load_state_dict, Embedding(max_norm=)
    "step",  # optimizer.step()
]
Route = Literal[
    "",  # none: torch notices the write
    "data",
    "copy",  # copy.copy, which shares a tensor's memory but not its version
    "numpy",
    "fused",  # a fused optimizer step
    "hooks",  # the tensor was saved under checkpointing or saved-tensor hooks, which check no versions
    "statistics",  # a normalisation layer updates its running statistics
    "kernel",  # a collective, which moves no version
    "checkpoint",  # both the save and the write are inside a non-reentrant checkpoint
    "reentrant",  # the write is inside a reentrant checkpoint, whose first run records nothing
    "recomputation",  # a checkpointed block is run again on what was written since
]
Restriction = Literal[
    "leaf",  # a leaf that needs grad, or a view of one
    "piece",  # from chunk, split, unbind, iteration or unpacking
    "function",  # a view that a custom Function returned
    "hook",  # a view that a full backward hook made
    "no_grad",  # a view made under no_grad
    "expanded",
    "out",
    "inference",
    "unbatched",  # under vmap, a tensor without the batch dimension that is given a value with it
    "captured",  # under a torch.func transform, a tensor from outside the function
    "gradient",  # the gradient that a custom `backward` or a hook is handed, which another node shares
    "hook gradient",  # the same, in a hook that returns nothing and so works through the write alone
]
Remedy = Literal[
    "",  # nothing shows which weights the loss is meant to train
    "detach",  # without the old graph, the loss still reaches the weights that are updated after it
    "recompute",  # it would not
]
OnlyOn = Literal["", "cpu", "cuda"]
"""The device on which a fault occurs, in a program that can also run on the other."""


@dataclass(frozen=True)
class WriteInfo:
    span: Span
    """The call or the assignment. For an in-place layer inside a `Sequential`, its constructor call."""
    form: WriteForm
    operation: str
    """As a user would say it: `masked_fill_`, `+=`, `ReLU`, `step`; `[]=` for subscript assignment."""
    name: str
    """The source text of the written tensor, or "" if it has none."""
    constructor: Span | None = None
    """For the form `layer`: the call that built it."""
    callers: tuple[Span, ...] = ()
    handover: Span | None = None
    """The argument by which a caller passes the tensor down to the write."""
    chosen: Span | None = None
    """The argument that chose the writing layer."""
    follows: Span | None = None
    """An earlier write that is the same mistake: whatever repairs that one cures this one."""
    private: bool = False
    """In every run of this write, only its result (or its target's variable) saw it: no alias, container or caller."""
    leaf: Literal["", "itself", "detached"] = ""
    """How it gets at a parameter or another leaf that needs grad, if it does."""
    is_item: bool = False
    """The target is taken out of a list or a dict, which has no `clone()`."""
    same_dtype_and_strides: bool = True
    """False if something shows that the out-of-place form could give another dtype or other strides."""
    resizes: bool = False
    """It gives an empty `out=` tensor its size."""
    is_update: bool = False
    """What is written flows from the target alone, as in a weight decay, or from weights that are trained anyway."""
    differentiable_value: bool = False
    """What is written needs grad, so `no_grad` around the write would lose a gradient."""


@dataclass(frozen=True)
class SaveInfo:
    span: Span
    operation: str
    """`softmax`, `*`, `Linear`, a custom Function's name."""
    role: Literal["operand", "result", "parameter"]
    name: str = ""
    """The saved operand's source text or the parameter's name, if it has one."""
    copies: tuple[Span, ...] = ()
    """Expressions, innermost first, where `.clone()` parts the saved tensor from the written one and changes no value.

    For an operand: the operand itself, then the arguments that passed it down. For a result: the saving
    expression, then the calls that returned it.
    """
    chosen: Span | None = None
    """The argument, or else the constructor call, that chose the operation, if `span` does not show that."""


@dataclass(frozen=True)
class DetachPoint:
    """Where state that is computed anew in each pass can be detached, with no gradient lost within a pass."""

    span: Span
    holder: Literal["tensor", "tuple", "list", "target"] = "tensor"
    """`target` is a tensor that is written in place there, for which a detached copy would not help."""
    may_be_none: bool = False


@dataclass(frozen=True)
class GraphLink:
    """A tensor that ties a new graph to one that an earlier backward has run through."""

    name: str
    use: Span
    """The expression where the new graph takes it in."""
    cut: DetachPoint | None = None
    stored: Span | None = None
    """The assignment that keeps it on an object from one pass to the next."""


@dataclass(frozen=True)
class StaleSave:
    """Saved, then overwritten, then needed."""

    write: WriteInfo
    saves: tuple[SaveInfo, ...]
    backward: Span | None
    """None if the backward pass is assumed, as in library code."""
    silent: Route = ""
    """How the write escapes the version check, if it does."""
    carriers: tuple[GraphLink, ...] = ()
    notes: tuple[str, ...] = ()
    """Conditions that the story rests on."""
    covers: Span | None = None
    """A hidden write that may make a gradient wrong, with no error, once this fault no longer stops the program."""
    only_on: OnlyOn = ""
    remedy: Remedy = ""
    by_saver: bool = False
    """The saver's own code writes, as a checkpointed block or a Function's `backward` may. It would hit a clone too."""


@dataclass(frozen=True)
class FreedGraph:
    """A backward pass needs saved tensors that an earlier one freed."""

    backward: Span
    earlier: Span
    save: SaveInfo | None
    carriers: tuple[GraphLink, ...] = ()
    """Empty if the whole graph was built before the earlier backward."""
    remedy: Remedy = ""
    leaks: tuple[GraphLink, ...] = ()
    """Where the earlier loss takes in the shared graph, if its optimizer updates none of that graph's weights."""
    stepped: Span | None = None
    """An update between the two of weights that the shared graph was computed with: keeping that graph is no cure."""
    callers: tuple[Span, ...] = ()
    kept: str = ""
    """If both passes are assumed: the attribute that keeps the graph. `backward` is then the statement that sets it."""


@dataclass(frozen=True)
class ForbiddenWrite:
    """A write that torch refuses, at once or at the next use of a view that it spoilt.

    It forbids a write to a shared gradient too, but does not check for it.
    """

    write: WriteInfo
    restriction: Restriction
    origin: Span | None = None
    """Where the leaf, the view or the inference tensor was made, or the operation that forked the gradient."""
    operation: str = ""
    """What made it: `chunk`, `iteration`, `expand`, a custom Function's name."""
    use: Span | None = None
    """If the write hit the base or a sibling of the restricted view: the later use of that view, which raises."""
    copies: tuple[Span, ...] = ()
    """Expressions where `.clone()` lifts the restriction and changes no value."""
    notes: tuple[str, ...] = ()
    covers: Span | None = None
    """As `StaleSave.covers`."""
    goes_through: bool = False
    """torch makes this write to an expanded tensor, in every place that shares an element, and fails only later."""
    only_on: OnlyOn = ""


@dataclass(frozen=True)
class InferenceSave:
    """An inference tensor is saved for backward."""

    save: SaveInfo
    origin: Span | None = None
    callers: tuple[Span, ...] = ()


@dataclass(frozen=True)
class GraphWrite:
    """A write, harmful or not, to a tensor that flows from a differentiable operation."""

    write: WriteInfo


@dataclass(frozen=True)
class CallerWrite:
    """A public function or `forward` writes to its caller's tensor, or to something that may be it."""

    write: WriteInfo
    function: str
    parameter: str
    origin: Span | None = None
    """The parameter."""


@dataclass(frozen=True)
class DormantWrite:
    """A fault that nothing in the project brings about."""

    event: Event
    waking: str
    """What would."""
    finding: Finding | None = None
    """What the other rules make of the fault."""


Event = DormantWrite | StaleSave | FreedGraph | ForbiddenWrite | InferenceSave | GraphWrite | CallerWrite


@dataclass(frozen=True)
class Verdict:
    """What `gradlint audit` says about one write."""

    span: Span
    name: str
    verdict: Literal["breaks", "safe", "undecided"]
    reason: str
    function: str = ""
    """The qualified name of the function that holds the write."""
    where: Span | None = None
    """The place that the reason speaks of."""
    rank: int = 0
    """The lower, the likelier it is to break."""


@dataclass(frozen=True)
class Analysis:
    """Everything learnt from one file's sites and entry points."""

    events: tuple[Event, ...]
    verdicts: tuple[Verdict, ...]
    entries: dict[str, bool]
    """The entry points that it took, and whether each ran out of budget."""
    trainers: tuple[str, ...]
    """The files of the programs among them that reach a backward pass."""
    by_caller: tuple[Event, ...] = ()
    """The events that several files lead to, as each entry point alone shows them."""
    work: int = 0
    """Of those entry points together."""
