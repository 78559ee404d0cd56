"""NumPy arrays over a tensor's memory. Only their views and writes matter."""

from __future__ import annotations

import functools
import math

from gradlint.autograd import forward, strides
from gradlint.autograd.state import Tensor
from gradlint.interpret.models import draws
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    FALSE,
    FROM_OUTSIDE,
    NONE,
    Arguments,
    Const,
    External,
    Keywords,
    Model,
    Native,
    Unknown,
    Value,
    integer,
)
from gradlint.torch_api import functions, stand_ins, tensors
from gradlint.torch_api.overlay import views
from gradlint.torch_api.session import session
from gradlint.torch_api.tensors import TensorValue

AS_FOR_TENSORS = {"fill": "fill_", "reshape": "reshape", "ravel": "ravel", "squeeze": "squeeze"}
REORDERINGS = ("transpose", "swapaxes", "moveaxis")
VIEWING_FUNCTIONS = ("asarray", "ravel", "reshape", "squeeze", *REORDERINGS)
WRITING_METHODS = ("partition", "put", "sort")
WRITING_FUNCTIONS = ("copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask", "random.shuffle")
"""They write their first argument."""
ALLOCATORS = (
    "arange", "array", "concatenate", "copy", "empty", "empty_like", "eye", "full", "full_like", "hstack", "identity",
    "linspace", "ones", "ones_like", "stack", "vstack", "zeros", "zeros_like",
)  # fmt: skip
ALLOCATING = frozenset(f"numpy.{name}" for name in ALLOCATORS)


def note_written(run: Run, name: str, value: Value | None) -> None:
    if array := tensors.as_array(value):
        forward.overwrite(session(run).tape, array.tensor, "function", name)
    else:
        _may_write(run, name, _behind(run, value))


def _behind(run: Run, value: Value | None) -> Tensor | None:
    """The array over a tensor's memory that a value is, or may be a view of."""
    if array := tensors.as_array(value):
        return array.tensor
    views_of, parts = session(run).may_view, stand_ins.lineage(value) if type(value) is Unknown else ()
    return next((views_of[each] for each in parts if each in views_of), None)


def _may_write(run: Run, name: str, array: Tensor | None) -> None:
    """It is never a finding, but is listed as undecided if it could do harm."""
    if array and any(not save.node.was_run for save in array.memory.saves):
        forward.overwrite(session(run).tape, array, "function", name).effect = "maybe"


def note_call(run: Run, callee: Value, arguments: Arguments, keywords: Keywords, result: Value) -> None:
    """A function or a method of NumPy's that is not modelled. Its `out` comes last if it is given by position."""
    is_function = type(callee) is External and callee.name.startswith("numpy.")
    if not (is_function or session(run).may_view):
        return
    first = _behind(run, next(iter(arguments), None) if is_function else callee)
    key = callee.name.removeprefix("numpy.") if type(callee) is External else getattr(callee, "key", "")
    name = key if type(key) is str else ""
    if is_function or first:
        note_written(run, "out=", keywords.get("out"))
        _may_write(run, name, _behind(run, arguments[-1]) if len(arguments) > is_function else None)
    if first:
        session(run).may_view[result] = first
        is_writer = name.endswith(".at") if is_function else name in ("fill", *WRITING_METHODS)
        if is_writer or keywords.get("copy") is FALSE:
            _may_write(run, name, first)


def _method(name: str, array: TensorValue, run: Run, arguments: Arguments, _: Keywords) -> Value:
    if name in WRITING_METHODS:
        note_written(run, name, array)
        return NONE
    if function := functions.find(f"Tensor.{AS_FOR_TENSORS[name]}") if name in AS_FOR_TENSORS else None:
        return function(run, [array, *arguments], {}, True)
    return views.viewed(run, name, array.tensor, strides.SCATTERED)


def attribute(run: Run, array: TensorValue, name: str) -> Value:
    if name in (*AS_FOR_TENSORS, *REORDERINGS, *WRITING_METHODS):
        return Native(name, functools.partial(_method, name, array))
    if name == "T":
        return views.swap_last(run, name, array.tensor)
    found = run.unknown("it comes from a NumPy array")
    session(run).may_view[found] = array.tensor
    return found


def _function(name: str, run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    first = arguments[0] if arguments else None
    if name in WRITING_FUNCTIONS:
        note_written(run, name, first)
    elif name != "asarray" and (array := tensors.as_array(first)):
        return _method(name, array, run, arguments[1:], keywords)
    if name == "asarray" and type(first) is TensorValue and len(arguments) == 1 and not keywords:
        return tensors.wrap(run, forward.detached(session(run).tape, first.tensor, name, "numpy"))
    return run.library.unknown_call(External(f"numpy.{name}"), arguments, keywords, f"`numpy.{name}` is not modelled")


def _allocate(name: str, run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """No tensor shares a new array's memory, until it is stored or handed on."""
    tensors.inside(run, arguments)
    array = run.unknown("it is a NumPy array", "" if "copy" in keywords else "array")
    array.origin, session(run).made_by[array] = FROM_OUTSIDE, f"numpy.{name}"
    return array


def _draw(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """The arguments are sizes, not bounds. With a zero among them the array is empty, and like NaN passes no test."""
    if not arguments and not keywords:
        return draws.uniform(run)
    return Const(math.nan) if 0 in map(integer, arguments) else _function("random.rand", run, arguments, keywords)


MODELS: dict[str, Model] = {
    **{f"numpy.{name}": functools.partial(_allocate, name) for name in ALLOCATORS},
    **{f"numpy.{name}": functools.partial(_function, name) for name in (*VIEWING_FUNCTIONS, *WRITING_FUNCTIONS)},
    **dict.fromkeys(("numpy.random.rand", "numpy.random.random"), _draw),
}
