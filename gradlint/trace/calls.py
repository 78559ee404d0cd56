"""Which arguments a torch call writes, told from its name or schema before it runs."""

from __future__ import annotations

import functools
import gc
import inspect
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any, Literal

import torch

from gradlint.trace.observations import Means, Position
from gradlint.trace.sites import owner

Kind = Literal[
    "plain",
    "write",
    "rebind",
    "numpy",
    "kernel",
    "escape",
    "piece",
    "expanded",
    "detach",
    "fork",
    "hook",
    "backward",
    "custom",
]
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Argument = tuple[Position, torch.Tensor]

_SPECIAL: dict[str, Kind] = {
    **dict.fromkeys(("requires_grad_", "detach_", "share_memory_", "rename_", "_coalesced_"), "plain"),
    **dict.fromkeys(
        ("module_load", "__setitem__", "__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__"), "write"
    ),
    **dict.fromkeys(("__iadd__", "__isub__", "__imul__", "__idiv__", "__itruediv__", "__ipow__", "__imod__"), "write"),
    **dict.fromkeys(("numpy", "__array__"), "numpy"),
    **dict.fromkeys(("chunk", "split", "split_with_sizes", "unbind"), "piece"),
    **dict.fromkeys(("expand", "expand_as", "broadcast_to", "broadcast_tensors", "meshgrid"), "expanded"),
    **dict.fromkeys(("backward", "grad"), "backward"),
    **dict.fromkeys(("add", "__add__", "__radd__"), "fork"),
    **dict.fromkeys(("data_ptr", "untyped_storage", "storage", "__dlpack__"), "escape"),
    "register_hook": "hook",
    "detach": "detach",
}
# These write parameters, gradients and optimizer state, each in a list.
_FUSED_STEPS = ("_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_")
_FIRST_ARGUMENT = (0, "input", "tensor", "self")
_OPTIONS = frozenset({type(None), bool, int, float, str})
_MOST_CALLEES = 10_000


@dataclass(frozen=True, slots=True)
class Callee:
    name: str
    kind: Kind
    is_method: bool = False
    written: tuple[Position, ...] = ()
    is_foreign: bool = False
    """It is not torch's own."""
    clock: int = 0
    """For a custom Function, the sequence number of the next graph node when the call began."""


_callees: dict[object, Callee] = {}


def callee(function: Any) -> Callee:
    try:
        return _callees[function]
    except TypeError:
        return _classify(function)
    except KeyError:
        if len(_callees) > _MOST_CALLEES:  # a program can make functions without end
            _callees.clear()
        found = _callees[function] = _classify(function)
        return found


def _classify(function: Any) -> Callee:
    name = str(getattr(function, "__name__", "")).partition(".")[0]
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        written = _written_by_schema(function)
        return Callee(name, "write" if written else "plain", written=written)
    if name == "__set__" and getattr(function.__self__, "__name__", "") == "data":
        return Callee(".data =", "rebind", written=(0,))
    if getattr(function, "__module__", "") == "torch.distributed.distributed_c10d":
        is_output_first = name not in ("send", "isend", "gather")
        return Callee(name, "kernel", written=(0,)) if is_output_first else Callee(name, "escape")
    is_method = str(getattr(function, "__qualname__", "")).startswith(("Tensor.", "TensorBase."))
    kind = _SPECIAL.get(name, "write" if name.endswith("_") and not name.endswith("__") else "plain")
    if name in _FUSED_STEPS:
        return Callee(name, kind, written=(0, 1, 2, 3, 4))
    return Callee(name, kind, is_method, _FIRST_ARGUMENT if kind in ("write", "numpy") else (), _is_foreign(function))


def _is_foreign(function: Any) -> bool:
    if isinstance(function, FunctionType):
        return owner(function.__code__.co_filename) != "torch"
    return not inspect.isroutine(function) and not type(function).__module__.startswith("torch.")


def unpatched(function: Any, caller: FrameType) -> Any:
    """The function of torch's that was really called, where the program has put a wrapper under its name.

    torch finds what to hand to a mode by name, and calling that would run the wrapper a second time.
    """
    asker = caller.f_back
    if caller.f_code.co_name == "handle_torch_function" and asker is not None:
        is_torch = owner(asker.f_code.co_filename) == "torch"
        return (is_torch and _function_with(asker.f_code)) or function
    name = next((name for name, value in vars(torch.Tensor).items() if value is function), "")
    return getattr(torch._C.TensorBase, name, function)


@functools.cache
def _function_with(code: CodeType) -> FunctionType | None:
    functions = [each for each in gc.get_referrers(code) if isinstance(each, FunctionType)]
    return functions[0] if len(functions) == 1 else None


def _written_by_schema(operator: Any) -> tuple[Position, ...]:
    is_packet = isinstance(operator, torch._ops.OpOverloadPacket)
    schemas = torch._C._jit_get_schemas_for_operator(operator._qualified_op_name) if is_packet else [operator._schema]
    written: list[Position] = []
    for schema in schemas:
        for index, argument in enumerate(schema.arguments):
            # TorchScript's list overloads share names with tensor operators that write nothing: `sort`, `add`.
            is_list_method = is_packet and index == 0 and not schema.name.endswith("_") and "aten::" in schema.name
            if argument.alias_info and argument.alias_info.is_write and not is_list_method:
                written += [argument.name] if argument.kwarg_only else [index, argument.name]
    return tuple(dict.fromkeys(written))


def written_arguments(called: Callee, keywords: Keywords) -> tuple[Means, tuple[Position, ...]]:
    """How this call writes, and the arguments that it may write. `torch.nn.functional` passes options by keyword."""
    if keywords:
        if keywords.get("out") is not None:
            return "out", ("out",)
        flag = keywords.get("inplace")
        if isinstance(flag, int) and flag:
            return "flag", _FIRST_ARGUMENT
        if keywords.get("max_norm") is not None and called.name in ("embedding", "embedding_bag"):
            return "call", (1,)
        if called.name == "batch_norm" and keywords.get("training"):
            return "statistics", (1, 2)
    return (called.kind if called.kind in ("rebind", "numpy", "kernel") else "call"), called.written


def tensors_at(positions: tuple[Position, ...], arguments: Arguments, keywords: Keywords) -> list[Argument]:
    return [each for each in all_tensors(arguments, keywords) if each[0] in positions]


def all_tensors(arguments: Arguments, keywords: Keywords) -> list[Argument]:
    """This runs at each save, and attention alone has 25 arguments, most of them options."""
    found: list[Argument] = []
    given: list[tuple[Position, Any]] = [*enumerate(arguments), *keywords.items()]
    for position, value in given:
        if type(value) in _OPTIONS:
            continue
        if isinstance(value, torch.Tensor):
            found.append((position, value))
        elif isinstance(value, (list, tuple)):
            found += [(position, item) for item in value if isinstance(item, torch.Tensor)]
    return found
