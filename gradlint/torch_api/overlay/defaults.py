"""torch's process-wide settings: the dtype and device of new tensors, and which kernels it may choose."""

from __future__ import annotations

from dataclasses import dataclass

from gradlint.interpret import patches
from gradlint.interpret.calls import named
from gradlint.interpret.choices import when_joined
from gradlint.interpret.models import builtins
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Arguments, External, Foreign, Keywords, Model, Value
from gradlint.model.guards import ALWAYS, NEVER
from gradlint.torch_api import arguments as read
from gradlint.torch_api import devices
from gradlint.torch_api.overlay import casts, modes
from gradlint.torch_api.session import session
from gradlint.torch_api.tensors import DType


def _set_dtype(run: Run, dtype: str | None) -> Value:
    state = session(run)
    if dtype != state.default_dtype:
        state.default_dtype = dtype or "float"
        when_joined(run, lambda: setattr(state, "default_dtype", "float"))
    return NONE


def _set_device(run: Run, device: str | None) -> Value:
    state = session(run)
    if device != state.default_device:
        state.default_device = device
        when_joined(run, lambda: setattr(state, "default_device", device and "either"))
    return NONE


def _set_tensor_type(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    dtype, device = casts.tensor_type(run, builtins.sole(arguments, keywords))
    _set_dtype(run, dtype)
    return _set_device(run, device)


@dataclass(slots=True, eq=False)
class Cudnn(Foreign):
    """The module `torch.backends.cudnn`."""

    def attribute(self, run: Run, name: str) -> Value | None:
        return patches.external(run, f"torch.backends.cudnn.{name}")

    def set_attribute(self, run: Run, name: str, value: Value) -> None:
        if name == "enabled":
            modes.switch(run, {"cudnn": read.flag(run, value)})


def _attention_kernels(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    given = [named(arguments, keywords, "backends")[0] or NONE]
    allowed = read.listed(run, given) or given
    is_plain = all(type(each) is External and each.name.endswith(".MATH") for each in allowed)
    return modes.Mode({"fused_attention": NEVER if is_plain else ALWAYS})


def _attention_flags(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    flash, _, efficient = named(arguments, keywords, "enable_flash", "enable_math", "enable_mem_efficient")
    fused = run.logic.either(read.flag(run, flash, ALWAYS), read.flag(run, efficient, ALWAYS))
    return modes.Mode({"fused_attention": fused})


CUDNN = Cudnn()
MODELS: dict[str, Model] = {
    "torch.backends.cuda.sdp_kernel": _attention_flags,
    "torch.backends.cudnn.flags": lambda run, given, keywords: modes.Mode(
        {"cudnn": read.flag(run, named(given, keywords, "enabled")[0])}
    ),
    "torch.get_default_dtype": lambda run, *_: DType(
        None if session(run).default_dtype == "float" else session(run).default_dtype
    ),
    "torch.nn.attention.sdpa_kernel": _attention_kernels,
    "torch.set_default_device": lambda run, *given: _set_device(run, devices.named_by(run, builtins.sole(*given))),
    "torch.set_default_dtype": lambda run, *given: _set_dtype(run, read.dtype_of(builtins.sole(*given), None)),
    "torch.set_default_tensor_type": _set_tensor_type,
}
