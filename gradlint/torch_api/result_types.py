"""The dtype and the layout of an operation's result, from its row and its operands."""

from __future__ import annotations

from gradlint.autograd import strides
from gradlint.autograd.state import Uses
from gradlint.autograd.strides import Layout
from gradlint.interpret.run import Run
from gradlint.interpret.values import Const, Keywords, Unknown, Value
from gradlint.model.guards import ALWAYS
from gradlint.operators.rows import Form, Operator, Result
from gradlint.torch_api import arguments as read
from gradlint.torch_api.autocast import LOW


def dtype_of(
    result: Result, form: Form, operands: dict[str, Uses], bound: Keywords, numbers: list[Value], given: str | None
) -> str | None:
    """`numbers` are the arguments that stand in the place of a tensor."""
    if "dtype" in bound and read.given(bound["dtype"]):
        return read.dtype_of(bound["dtype"], None)
    dtypes = [t.dtype for found in operands.values() for _, t in found]
    whole = read.Integer(None) if read.Integer in map(type, dtypes) else "int"
    if given or result.dtype in ("bool", "int"):
        return given or (whole if result.dtype == "int" else "bool")
    if not any(dtypes):
        return "float" if result.dtype == "float" or (form.keeps and result.saved == "always") else None
    chosen = [found for key, found in operands.items() if key in form.grad_from] or list(operands.values())[:1]
    if any(t.dtype in LOW for _, t in operands.get("input", ())) and "self.weight" in operands:
        chosen = [operands["input"]]  # a norm's weights do not widen its input
    elif any(t.dtype == "float64" or (t.dtype in LOW and None in dtypes) for _, t in operands.get("self.weight", ())):
        chosen = [operands["self.weight"]]
    known = [t for found in chosen for _, t in found if t.memory.proven or len(chosen) == 1]
    if any(t.layout.sizes and t.dtype in read.FLOATS for t in known):  # a scalar does not widen a float tensor
        known = [t for t in known if t.layout.sizes != ()]
    dtype = read.promoted([t.dtype for t in known])
    if dtype not in ("bool", "int"):
        return dtype or ("float" if result.dtype == "float" or (form.keeps and result.saved == "always") else None)
    numbers = [] if form.promotion == "none" else numbers
    kinds = {type(each.value) for each in numbers if type(each) is Const}
    is_float = form.promotion == "float" and not read.given(bound.get("rounding_mode"))
    if is_float or float in kinds or result.dtype == "float":
        return "float32"
    if any(type(each) is Unknown and not (each.as_tensor and each.as_tensor.tensor.dtype) for each in numbers):
        return None
    return whole if dtype == "int" or int in kinds or form.promotion == "int" else "bool"


def layout_of(
    run: Run, result: Result, row: Operator, form: Form, operands: dict[str, Uses], bound: Keywords
) -> Layout:
    found = _like_operands(run, result, row, operands, bound)
    dense = Layout(found.sizes)
    if result.by_columns:
        return strides.by_columns(dense)
    if form.keeps_order == "channels_last":
        return strides.in_format_of(dense, _first(row, operands) if result.shape == "rank" else found)
    return found if form.keeps_order == "any" else dense


def _first(row: Operator, operands: dict[str, Uses]) -> Layout:
    return _agreed(operands.get(row.parameters[0], []) if row.parameters else [])


def _like_operands(run: Run, result: Result, row: Operator, operands: dict[str, Uses], bound: Keywords) -> Layout:
    keep = "keepdim" in bound and read.flag(run, bound["keepdim"]) == ALWAYS
    if result.shape == "scalar" and not keep:
        return strides.SCALAR
    first = _first(row, operands)
    if result.shape == "same":
        return strides.like(first)
    if result.shape == "broadcast":
        shapes = [_agreed(found) for found in operands.values() if any(t.memory.proven for _, t in found)]
        return strides.broadcast(shapes) if shapes else strides.UNKNOWN
    if result.shape == "reduced":
        return strides.reduced(first, read.integers(run, bound.get("dim")), keep)
    if result.shape == "other" or first.sizes is None:
        return strides.UNKNOWN
    return Layout((strides.SOME,) * len(first.sizes))


def _agreed(found: Uses) -> Layout:
    if len(found) == 1:
        return found[0][1].layout
    ranks = {strides.rank(tensor.layout) for _, tensor in found}
    if len(ranks) != 1 or None in ranks:
        return strides.UNKNOWN
    first = found[0][1].layout
    return first if all(t.layout == first for _, t in found) else Layout((strides.SOME,) * len(first.sizes or ()))
