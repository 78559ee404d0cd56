"""Casts and moves, which return their operand when there is nothing to do."""

from __future__ import annotations

import re

from gradlint.autograd import forward, strides
from gradlint.autograd.state import Device, Tensor
from gradlint.interpret.choices import options, when_joined
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Choice,
    Class,
    External,
    Keywords,
    Native,
    Unknown,
    Value,
    string,
)
from gradlint.model.guards import ALWAYS, Guard
from gradlint.torch_api import arguments as read
from gradlint.torch_api import devices, tensors
from gradlint.torch_api.overlay import views
from gradlint.torch_api.session import session

TENSOR_TYPE = re.compile(r"torch\.(cuda\.)?(\w+)Tensor")
UNTRACKED_DTYPE = re.compile(r"torch\.(c(half|float|double|omplex\d+)|float[48]_\w+)")
"""Nothing tells whether a tensor has one of these already."""
FROM_ARRAYS = ("as_tensor", "asarray", "from_numpy")
NAMED_CASTS = ("float", "double", "half", "bfloat16", "long", "int", "short", "bool", "byte", "char")


def cast(run: Run, name: str, source: Tensor, dtype: str | None) -> Value:
    """To a dtype that may not be known. It copies only if the two are known to differ."""
    old, widths = source.dtype, {read.exactly(source.dtype), read.exactly(dtype)}
    if old in ("bool", "int"):
        differs = dtype != old or (None not in widths and len(widths) == 2)
    elif dtype in ("bool", "int"):
        differs = old is not None or source.memory.unknown_source is None
    else:
        differs = old in read.FLOATS and dtype in read.FLOATS and old != dtype
    if differs:
        copy = views.copied(run, name, source, strides.like(source.layout), dtype or "float")
        for _, tensor in (
            tensors.uses(run, copy) if {old, dtype} <= {*read.FLOATS} and old in session(run).recast else ()
        ):
            session(run).may_alias(tensor, source)
        return copy
    if dtype in ("bool", "int") and old is None:
        alias = forward.detached(session(run).tape, source, name)
        alias.dtype = dtype
        return tensors.wrap(run, alias)
    # A mask is often expanded first and made float afterwards, and NumPy's floats are mostly doubles.
    is_likely = old is None and (strides.is_expanded(source.layout) or (dtype and source.base.operation in FROM_ARRAYS))
    if is_likely or (old == "int" and None in widths):
        copy = views.copied(run, name, source, strides.like(source.layout), dtype)
        for _, tensor in [(ALWAYS, source), *tensors.uses(run, copy)]:
            session(run).doubt(tensor.memory)
        return copy
    source.memory.was_cast |= old is None and dtype in read.FLOATS
    return tensors.wrap(run, source)


def retype(run: Run, tensor: Tensor, dtype: str, scope: Guard = ALWAYS) -> None:
    """Give another float dtype to the tensor itself, which exists on the paths of `scope`."""
    tensor.dtype = dtype
    when_joined(run, lambda: setattr(tensor, "dtype", "float"), scope)


def _named(run: Run, name: str, source: Tensor, _: Arguments, keywords: Keywords) -> Value:
    return cast(run, name, views.in_format(run, name, source, keywords), read.DTYPES[name])


def tensor_type(run: Run, value: Value | None) -> tuple[str | None, Device]:
    """The dtype and the device of a class such as `torch.cuda.FloatTensor`, which may be given by its name."""
    if type(value) is Choice:
        found = [tensor_type(run, option) for _, option in options(run, value)]
        dtypes = {dtype for dtype, _ in found}
        return dtypes.pop() if len(dtypes) == 1 else None, devices.one_of({device for _, device in found})
    match = TENSOR_TYPE.fullmatch(value.name if isinstance(value, (Native, External)) else string(value) or "")
    return (read.DTYPES.get(match[2].lower()), "cuda" if match[1] else "cpu") if match else (None, None)


def destination(run: Run, name: str, arguments: Arguments, keywords: Keywords) -> Device:
    """The device that `to`, `cuda`, `cpu`, `type` or `type_as` is known to move to."""
    given = keywords.get("device") or (arguments[0] if arguments else None)
    if name in ("cuda", "cpu"):
        return (devices.named_by(run, given) or name) if name == "cuda" else name
    if name == "type":
        return tensor_type(run, given)[1]
    other = tensors.peek(run, given) if tensors.is_tensor(run, given) else None
    return other.device if other else devices.named_by(run, given)


def _moved(run: Run, name: str, source: Tensor, device: Device) -> Tensor:
    """A move between devices copies. One that may or may not is followed as on the CPU, where it does not."""
    origin = source.device or _home(source, device)
    if device == origin or (device is None and origin != "cpu"):
        return source
    if devices.are_apart(device, origin):
        tensor = tensors.uses(run, views.copied(run, name, source, strides.like(source.layout)))[0][1]
        if source.device is None:  # it may have been there already
            session(run).doubt(source.memory)
            session(run).doubt(tensor.memory)
    else:
        tensor = forward.same(session(run).tape, source, source.layout)
        if "cpu" in (device, origin):
            tensor.move = tensor
    tensor.device = device
    return tensor


def _home(source: Tensor, destination: Device) -> Device:
    """Data from outside that is sent to a GPU comes from the CPU, as does a parameter that no module holds yet."""
    memory = source.memory
    is_loose = source.is_parameter and not memory.retained
    is_data = memory.unknown_source is not None and not memory.saves and destination not in (None, "either")
    return "cpu" if is_loose or is_data else None


def _may_name_a_device(run: Run, arguments: Arguments, keywords: Keywords) -> bool:
    given = keywords.get("device") or (arguments[0] if arguments else NONE)
    return isinstance(given, (Unknown, Choice)) and not tensors.is_tensor(run, given)


def may_hide_a_dtype(run: Run, name: str, arguments: Arguments, keywords: Keywords) -> bool:
    """Whether an argument of `to` or its kin could give a dtype that is not known. Mostly it is a device."""
    given = [*arguments[:2], keywords.get("dtype", NONE)] if name in ("to", "type", "type_as") else []
    found = (option for each in given for _, option in options(run, each))
    return any(
        (type(each) is Unknown and not (each.kind or devices.named_by(run, each)))
        or (type(each) is tensors.DType and (each.name is None or each not in given))
        for each in found
    )


def to(run: Run, name: str, source: Tensor, arguments: Arguments, keywords: Keywords) -> Value:
    device = destination(run, name, arguments, keywords)
    if may_hide_a_dtype(run, name, arguments, keywords):
        session(run).recast.add(source.dtype)
    if device or (name == "to" and _may_name_a_device(run, arguments, keywords)):
        source = _moved(run, name, source, device)
    result = _to_dtype(run, name, views.in_format(run, name, source, keywords), arguments, keywords)
    flags = [each for each in arguments if each in (TRUE, FALSE)]  # `non_blocking`, and then `copy`
    if (read.flag(run, keywords.get("copy")) or flags[1:] == [TRUE]) and (made := tensors.peek(run, result)):
        return views.copied(run, name, made, strides.like(made.layout))
    return result


def _to_dtype(run: Run, name: str, source: Tensor, arguments: Arguments, keywords: Keywords) -> Value:
    wanted = keywords.get("dtype") or next(iter(arguments[-1:]), None)
    if type(wanted) is External and UNTRACKED_DTYPE.fullmatch(wanted.name):
        copy = views.copied(run, name, source, strides.like(source.layout), "float")
        for _, tensor in tensors.uses(run, copy):
            session(run).may_alias(tensor, source)
        return copy
    if read.given(keywords.get("dtype")):
        return cast(run, name, source, read.dtype_of(keywords["dtype"], None))
    for argument in arguments:
        if isinstance(argument, (tensors.DType, Class)) and (type(argument) is not Class or not argument.ancestors):
            return cast(run, name, source, read.dtype_of(argument, None))
        if name == "type_as" or tensors.is_tensor(run, argument):
            other = tensors.peek(run, argument)
            return cast(run, name, source, other.dtype if other else None)
        if name == "type":
            return cast(run, name, source, tensor_type(run, argument)[0])
    if name == "type":
        return run.unknown("it is the name of a type", "text")
    return tensors.wrap(run, source)


def floats_to(run: Run, value: Value, dtype: Value) -> Value:
    """Cast the floating-point tensors in a value, as a wrapper does for what goes in or comes out."""

    def convert(source: Tensor) -> Value:
        is_float = source.dtype not in forward.NOT_DIFFERENTIABLE
        return cast(run, "to", source, read.dtype_of(dtype, None)) if is_float else tensors.wrap(run, source)

    return tensors.mapped(run, value, convert)


def promote_types(run: Run, arguments: Arguments, _: Keywords) -> Value:
    dtype = read.promoted([read.dtype_of(each, None) for each in arguments])
    return tensors.DType(None if dtype == "float" else dtype)


def _numpy(run: Run, name: str, source: Tensor, _: Arguments, __: Keywords) -> Value:
    return tensors.wrap(run, forward.detached(session(run).tape, source, name, "numpy"))


MODELS: dict[str, views.ViewModel] = {
    **dict.fromkeys(NAMED_CASTS, _named),
    **dict.fromkeys(("to", "type", "type_as", "cuda", "cpu"), to),
    "numpy": _numpy,
}
