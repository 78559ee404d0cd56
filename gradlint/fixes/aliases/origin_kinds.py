"""The things that an expression may stand for."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

import libcst as cst


class Kind(Enum):
    NONE = auto()
    NUMBER = auto()
    TEXT = auto()
    TENSOR = auto()
    TENSORS = auto()
    """A tuple that an operator or a layer returns."""
    NESTED = auto()
    """One that holds tuples too, as an LSTM's does."""
    ARRAY = auto()
    """NumPy's: it has a tensor's methods, but no `clone()`."""
    CHOSEN = auto()
    """A layer of `torch.nn`, or its class, that a setting or a caller outside the project may choose."""
    UNKNOWN = auto()


@dataclass(frozen=True)
class Library:
    """A qualified name from outside the project, such as `torch.nn.ReLU`, `builtins.len` or `Tensor.view`."""

    name: str


@dataclass(frozen=True)
class Package:
    """A module or a folder of the project, by its path without a suffix."""

    stem: str


@dataclass(frozen=True)
class Defined:
    node: cst.FunctionDef | cst.Lambda | cst.ClassDef
    implicit: int = 0
    """How many leading parameters a call leaves out, as it does `self`."""


@dataclass(frozen=True)
class Instance:
    definition: cst.ClassDef


@dataclass(frozen=True)
class Layer:
    """An instance of a class of `torch.nn`."""

    name: str
    constructor: cst.Call


@dataclass(frozen=True)
class Items:
    """A list, tuple, set or dictionary that holds the values of these nodes."""

    nodes: tuple[cst.CSTNode, ...]


@dataclass(frozen=True)
class Passed:
    """Whatever the callers pass. Finding them means reading other files, so that waits until it matters."""

    parameter: cst.Param


@dataclass(frozen=True)
class Computed:
    """The result of arithmetic on these operands, which waits likewise."""

    operands: tuple[cst.CSTNode, ...]


@dataclass(frozen=True)
class ArrayIf:
    """An array if this receiver of a method is one, which waits likewise."""

    receiver: cst.CSTNode


Origin = Kind | Library | Package | Defined | Instance | Layer | Items | Passed | Computed | ArrayIf
Found = frozenset[Origin]

NOTHING: Found = frozenset()
UNKNOWN: Found = frozenset({Kind.UNKNOWN})


def one(origin: Origin) -> Found:
    return frozenset({origin})
