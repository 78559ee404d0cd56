"""Reading the arguments of a torch call: sizes, dimensions, dtypes and flags."""

from __future__ import annotations

from gradlint.autograd import strides
from gradlint.interpret import conditions, containers
from gradlint.interpret.calls import Spread
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    MISSING,
    NONE,
    Arguments,
    Class,
    Const,
    External,
    Keywords,
    Sequence,
    Unknown,
    Value,
    integer,
)
from gradlint.model.guards import NEVER, Guard
from gradlint.torch_api.tensors import DType


class Integer(str):
    """The dtype "int" in another width than int64's, or in one that is not known. Only a cast tells them apart."""

    __slots__ = ("width",)
    width: str | None

    def __new__(cls, width: str | None) -> Integer:
        made = super().__new__(cls, "int")
        made.width = width
        return made


FLOATS = ("float16", "bfloat16", "float32", "float64")
DTYPES = {
    "float": "float32", "float32": "float32", "double": "float64", "float64": "float64", "half": "float16",
    "float16": "float16", "bfloat16": "bfloat16", "bool": "bool", "long": "int", "int64": "int",
    "int": Integer("int32"), "short": Integer("int16"), "char": Integer("int8"), "byte": Integer("uint8"),
    **{name: Integer(name) for name in ("int32", "int16", "int8", "uint8")},
}  # fmt: skip


def exactly(dtype: str | None) -> str | None:
    return dtype.width if isinstance(dtype, Integer) else dtype


def given(value: Value | None) -> bool:
    return value is not None and value is not NONE and value is not MISSING


def flag(run: Run, value: Value | None, default: Guard = NEVER) -> Guard:
    return conditions.truth(run, value) if value is not None and value is not NONE else default


def integers(run: Run, value: Value | None) -> list[int] | None:
    """One dimension or several."""
    items = containers.exact(run, value) if type(value) is Sequence else [value]
    numbers = [number for item in items or () if (number := integer(item)) is not None]
    return numbers if items is not None and len(numbers) == len(items) else None


def listed(run: Run, arguments: Arguments) -> list[Value] | None:
    """The items of `f(a, b)` or `f((a, b))`, if their number is known."""
    if len(arguments) == 1 and type(arguments[0]) is not Const:
        only = arguments[0]
        return [only] if type(only) is Unknown and only.kind == "number" else containers.exact(run, only)
    return None if any(type(argument) is Spread for argument in arguments) else arguments


def sizes(run: Run, arguments: Arguments) -> strides.Sizes | None:
    items = listed(run, arguments)
    if items is None:
        return None
    return tuple(strides.SOME if (size := integer(item)) is None or size < 0 else size for item in items)


def dtype_of(value: Value | None, default: str | None) -> str | None:
    if type(value) is DType:
        return value.name
    if type(value) is Class and value.name in ("bool", "int", "float"):
        return "float64" if value.name == "float" else value.name
    return None if given(value) else default


def in_format(layout: strides.Layout, keywords: Keywords) -> strides.Layout:
    """The layout of a new tensor under a `memory_format`."""
    spelt = named.name if type(named := keywords.get("memory_format")) is External else ""
    if spelt.startswith("torch.channels_last"):
        return strides.channels_last(strides.with_rank(layout, 5 if spelt.endswith("3d") else 4))
    return strides.Layout(layout.sizes) if spelt == "torch.contiguous_format" else layout


def promoted(dtypes: list[str | None]) -> str | None:
    if len(dtypes) == 1 or not dtypes:
        return dtypes[0] if dtypes else None
    floats = {dtype for dtype in dtypes if dtype not in (None, "bool", "int")}
    if len(floats) == 1 and None not in dtypes:
        return floats.pop()
    if floats:
        return max(floats, key=FLOATS.index) if None not in dtypes and floats <= set(FLOATS) else "float"
    return None if None in dtypes else "int" if "int" in dtypes else "bool"
