"""The shape of the measured operator table."""

from __future__ import annotations

from typing import Literal, NamedTuple

Alias = Literal[
    "none",  # fresh memory
    "same",  # the first operand itself
    "view",  # a differentiable view of it
    "piece",  # one of several views, which may not be written in grad mode
    "detached",  # shares its version counter, but not its graph
    "memory",  # shares its memory, but not its version counter
    "sometimes",  # the samples disagree
]
Order = Literal["any", "channels_last", "none"]
"""Which orders of dimensions in memory a result takes over from its operand. Otherwise it is contiguous."""
Promotion = Literal[
    "usual",  # integers and Booleans stay so, unless a number of a wider kind takes part
    "none",  # they stay so whatever the number
    "int",  # Booleans become integers
    "float",  # both become floats
]


class Saved(NamedTuple):
    operand: str
    """A parameter's name; for a layer also `self.weight` and the like."""
    when: frozenset[str]
    """It is saved if any of these operands needs grad."""
    certain: bool
    """False if only some samples saved it."""


class Result(NamedTuple):
    alias: Alias
    saved: Literal["always", "sometimes", "never"]
    differentiable: bool
    dtype: Literal["same", "bool", "int", "float", "other"]
    shape: Literal["broadcast", "same", "rank", "scalar", "reduced", "other"]
    """That of all operands broadcast; of the first; only its rank; 0-dim; the first less `dim`; anything else.

    It describes a call without `keepdim=True`.
    """
    members: int = 0
    """If not 0, this is itself a tuple of so many such tensors, like the state that an LSTM returns."""
    by_columns: bool = False
    """Its last two dimensions lie transposed in memory, as LAPACK leaves them."""


class Form(NamedTuple):
    """One way to call an operator."""

    tensors: frozenset[str]
    """The parameters that were given tensors, or lists of them."""
    with_dim: bool | None
    """Whether `dim` was given; None if that makes no difference."""
    grad_from: frozenset[str]
    """The operands that the gradient flows back to."""
    saves: tuple[Saved, ...]
    unread: tuple[tuple[str, frozenset[str]], ...]
    """A saved operand, and those whose gradients do not depend on its values. Its version is checked all the same."""
    apart: frozenset[str]
    """The saved operands that a pass for only some gradients can leave unchecked, since it is several nodes."""
    keeps: bool
    """Its node holds some tensor, also one that callers cannot reach, so a second backward through it raises."""
    writes: frozenset[str]
    returns: Literal["tensor", "tuple", "many", "python"]
    """`tuple` has one entry in `results` for each member; `many` is any number of the one entry."""
    results: tuple[Result, ...]
    fields: tuple[str, ...]
    """The member names of a named tuple."""
    if_dense: frozenset[str] = frozenset()
    """The operands that are saved only if they are contiguous. Otherwise a copy is."""
    if_wide: frozenset[str] = frozenset()
    """Those of which a float32 copy is saved if they are of low precision."""
    keeps_order: Order = "any"
    promotion: Promotion = "usual"


class Operator(NamedTuple):
    parameters: tuple[str, ...]
    """Names in positional order. A method's receiver comes first, as `input`."""
    forms: tuple[Form, ...]
    keywords: tuple[str, ...] = ()
    """Names that can only be given by keyword."""
    variadic: bool = False
    """The last of `parameters` takes all remaining positional arguments, as in `x.view(2, 3)`."""
    assumes: tuple[tuple[str, object], ...] = ()
    """Settings and their defaults. The forms were measured with these, and may not hold with other values."""


class Layer(NamedTuple):
    arguments: tuple[str, ...]
    """The constructor's parameters, in positional order."""
    defaults: dict[str, object]
    """Those of its defaults that are None, Booleans, numbers or strings."""
    weights: tuple[str, ...]
    """The parameters of a layer built with the defaults, by dotted name."""
    buffers: tuple[str, ...]
    forward: Operator
    in_place: Operator | None
    """`forward` when built with `inplace=True`."""
    assumes: tuple[tuple[str, object], ...] = ()
    """As `Operator.assumes`, for the constructor."""
