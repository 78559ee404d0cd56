"""Grad modes and their kin, as blocks and as decorators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gradlint.autograd import forward, strides
from gradlint.autograd.state import Device
from gradlint.interpret import calls, conditions, iteration
from gradlint.interpret.calls import named
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    NONE,
    Arguments,
    Bound,
    Foreign,
    Function,
    Generator,
    Keywords,
    Model,
    Native,
    Value,
)
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.torch_api import arguments as read
from gradlint.torch_api import devices, tensors
from gradlint.torch_api.session import session

Settings = dict[str, Guard]


OF_TAPE = ("grad", "inference", "checked", "aliased", "offloaded")
OF_SESSION = ("autocast", "autocast_on_cuda", "autocast_to_half", "cudnn", "fused_attention")


def current(run: Run) -> Settings:
    state = session(run)
    return {name: getattr(state.tape if name in OF_TAPE else state, name) for name in OF_TAPE + OF_SESSION}


def _set(run: Run, settings: Settings) -> None:
    state = session(run)
    for name, guard in settings.items():
        setattr(state.tape if name in OF_TAPE else state, name, guard)


def switch(run: Run, settings: Settings) -> None:
    """Change modes on the current paths."""
    before = current(run)
    if "grad" in settings and "inference" not in settings:
        settings = {"grad": run.logic.without(settings["grad"], before["inference"])}
    _set(run, {name: run.logic.choose(run.guard, guard, before[name]) for name, guard in settings.items()})


@contextmanager
def scoped(run: Run, **settings: Guard) -> Iterator[None]:
    """Only the paths that enter run inside, so the modes can be set outright and put back."""
    before = current(run)
    if "grad" in settings and "inference" not in settings:
        settings["grad"] = run.logic.without(settings["grad"], before["inference"])
    _set(run, settings)
    yield
    _set(run, {name: before[name] for name in settings})


@dataclass(slots=True, eq=False)
class Mode(Foreign):
    settings: Settings
    before: Settings | None = None
    """For a mode that was switched when it was made or entered by hand."""

    def _undo(self, run: Run) -> None:
        if self.before is not None:
            _set(run, self.before)
            self.before = None

    def within(self, run: Run, body: Callable[[Value], None]) -> None:
        self._undo(run)
        with scoped(run, **self.settings):
            body(NONE)

    def call(self, run: Run, arguments: Arguments, keywords: Keywords) -> Value:
        self._undo(run)
        function = arguments[0] if arguments else NONE

        def wrapper(run: Run, given: Arguments, named: Keywords) -> Value:
            with scoped(run, **self.settings):
                result = calls.call(run, function, given, named)
                return iteration.items(run, result) if type(result) is Generator else result

        return Native("in a mode", wrapper, binds=True)

    def attribute(self, run: Run, name: str) -> Value | None:
        def enter(run: Run, *_: object) -> Value:
            self.before = self.before or current(run)
            switch(run, self.settings)
            return NONE

        def leave(run: Run, *_: object) -> Value:
            self._undo(run)
            return NONE

        return Native(name, enter if name == "__enter__" else leave) if name in ("__enter__", "__exit__") else None


def _mode(settings: Callable[[Run, Arguments, Keywords], Settings]) -> Model:
    def model(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
        if arguments and isinstance(arguments[0], (Function, Native, Bound)) and len(arguments) == 1:
            return Mode(settings(run, [], {})).call(run, arguments, {})
        return Mode(settings(run, arguments, keywords))

    return model


def _inference(run: Run, arguments: Arguments, keywords: Keywords) -> Settings:
    enabled = read.flag(run, named(arguments, keywords, "mode")[0], ALWAYS)
    return {"inference": enabled, "grad": run.logic.negate(enabled)}


def _set_grad_enabled(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    mode = Mode({"grad": read.flag(run, named(arguments, keywords, "mode")[0])}, current(run))
    switch(run, mode.settings)
    return mode


def autocast(run: Run, enabled: Guard, device: Device = None, dtype: str | None = None) -> Settings:
    """`dtype` is `default` for the device's own: float16 on CUDA and bfloat16 on the CPU."""
    device = devices.kind_of(device)
    on_cuda = ALWAYS if device == "cuda" else NEVER if device == "cpu" else run.condition("autocast runs on CUDA")
    to_half = {"default": on_cuda, "float16": ALWAYS, "bfloat16": NEVER}.get(dtype or "")
    to_half = run.condition("autocast is to float16") if to_half is None else to_half
    enabled = NEVER if dtype == "float32" and device == "cpu" else enabled
    if not enabled and session(run).autocast and {on_cuda, session(run).autocast_on_cuda} == {ALWAYS, NEVER}:
        return {}  # each device has its own switch
    return {"autocast": enabled, "autocast_on_cuda": on_cuda, "autocast_to_half": to_half}


def _autocast(device: Device, run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """With a device, this is the older class of that device's own package, which takes `enabled` first."""
    if device is None:
        kind, dtype, enabled = named(arguments, keywords, "device_type", "dtype", "enabled")
        device = devices.named_by(run, kind)
    else:
        enabled, dtype = named(arguments, keywords, "enabled", "dtype")
    return Mode(autocast(run, read.flag(run, enabled, ALWAYS), device, read.dtype_of(dtype, "default")))


def _is_autocast_enabled(run: Run, arguments: Arguments, _: Keywords) -> Value:
    state, kind = session(run), devices.kind_of(devices.named_by(run, arguments[0])) if arguments else "cuda"
    matches = {"cuda": state.autocast_on_cuda, "cpu": run.logic.negate(state.autocast_on_cuda)}.get(kind or "", ALWAYS)
    return conditions.boolean(run, run.logic.both(state.autocast, matches))


def _hooks(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """Saved-tensor hooks. A trial call of the pack hook shows whether it keeps the tensor or a copy."""
    tape, pack = session(run).tape, named(arguments, keywords, "pack_hook")[0]
    probe = forward.allocate(tape, strides.UNKNOWN, "float", "saved tensor")
    packed = calls.call(run, pack, [tensors.wrap(run, probe)], {}) if type(pack) is Function else NONE
    kept = [tensor.memory is probe.memory and tensor.move is None for _, tensor in tensors.inside(run, [packed])]
    return Mode({"checked": NEVER, "aliased": int(bool(kept) and all(kept)), "offloaded": NEVER})


def _save_on_cpu(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    pinned = read.flag(run, named(arguments, keywords, "pin_memory")[0])
    return Mode({"checked": NEVER, "aliased": NEVER, "offloaded": run.logic.negate(pinned)})


@dataclass(slots=True, eq=False)
class KeptVersions(Foreign):
    """`_unsafe_preserve_version_counter`, whose user answers for the values."""

    kept: set[object]

    def within(self, run: Run, body: Callable[[Value], None]) -> None:
        state = session(run)
        first = len(state.tape.writes)
        body(NONE)
        for write in state.tape.writes[first:]:
            if write.tensor.counter in self.kept:
                write.bumps, write.effect = False, "nothing"
                state.tape.risks.append((write.guard, write))


BY_NAME: dict[str, Model] = {
    "torch.cpu.amp.autocast": functools.partial(_autocast, "cpu"),
    "torch.cuda.amp.autocast": functools.partial(_autocast, "cuda"),
    "torch.cuda.amp.autocast_mode.autocast": functools.partial(_autocast, "cuda"),
}
MODELS: dict[str, Model] = {
    "no_grad": _mode(lambda *_: {"grad": NEVER}),
    **dict.fromkeys(("custom_op", "triton_op"), lambda *_: Mode({"grad": NEVER})),  # their bodies run below autograd
    "enable_grad": _mode(lambda *_: {"grad": ALWAYS}),
    "inference_mode": _mode(_inference),
    **dict.fromkeys(("set_grad_enabled", "_set_grad_enabled"), _set_grad_enabled),
    "autocast": functools.partial(_autocast, None),
    "saved_tensors_hooks": _hooks,
    "save_on_cpu": _save_on_cpu,
    "allow_mutation_on_saved_tensors": _mode(lambda *_: {"checked": NEVER, "aliased": NEVER, "offloaded": NEVER}),
    "_unsafe_preserve_version_counter": lambda run, given, _: KeptVersions(
        {t.counter for _, t in tensors.inside(run, given)}
    ),
    "is_autocast_enabled": _is_autocast_enabled,
    "is_grad_enabled": lambda run, *_: conditions.boolean(run, session(run).tape.grad),
    "is_inference_mode_enabled": lambda run, *_: conditions.boolean(run, session(run).tape.inference),
}
"""By last name, since torch offers each under several."""
