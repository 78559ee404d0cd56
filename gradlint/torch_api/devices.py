"""Where tensors live, and what CUDA's kernels save beyond the CPU's."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from gradlint.autograd import forward
from gradlint.autograd.state import Device, Node, Tensor, Uses
from gradlint.interpret import attributes, conditions, guesses
from gradlint.interpret.calls import named
from gradlint.interpret.choices import each, options
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    NONE,
    Arguments,
    Choice,
    Const,
    Foreign,
    Keywords,
    Model,
    Unknown,
    Value,
    integer,
    string,
)
from gradlint.model.guards import ALWAYS, Guard
from gradlint.operators import table
from gradlint.torch_api import autocast
from gradlint.torch_api.session import on_gpu, session

NAME = re.compile(r"(cpu|cuda|mps|xpu|npu|hpu|xla|mtia)(:\d+$|(?=:)|$)")


@dataclass(slots=True, eq=False)
class Named(Foreign):
    """A `torch.device` whose type is known."""

    name: str

    def identity(self) -> object:
        return self.name

    def is_constant(self) -> bool:
        return True

    def attribute(self, run: Run, name: str) -> Value | None:
        return Const(kind_of(self.name)) if name == "type" else None

    def within(self, run: Run, body: Callable[[Value], None]) -> None:
        state = session(run)
        outer, state.default_device = state.default_device, self.name
        body(self)
        state.default_device = outer


def kind_of(device: Device) -> Device:
    return device and device.partition(":")[0]


def are_apart(one: Device, other: Device) -> bool:
    """Whether two devices are known to differ. A GPU without an index may be any."""
    if not one or not other or "either" in (one, other):
        return False
    return kind_of(one) != kind_of(other) or (":" in one and ":" in other and one != other)


def value_of(run: Run, device: Device) -> Value:
    """What `tensor.device` gives: one unknown for each device, so that two tests of it agree."""
    value = run.memo.setdefault(("device", device), run.unknown("it is a device", "object"))
    session(run).devices[value] = device
    return value


def is_cuda(run: Run, device: Device) -> Guard:
    if kind_of(device) == "cuda":
        return ALWAYS
    return conditions.compare(run, "==", attributes.get(run, value_of(run, device), "type"), Const("cuda"))


def named_by(run: Run, value: Value | None) -> Device:
    """The device that an argument names. One that is computed goes by the defaults and settings of the project."""
    known = session(run).devices
    if type(value) is Choice:
        return one_of({named_by(run, option) for _, option in options(run, value)})
    if type(value) is Unknown and value not in known:
        found = one_of({named_by(run, guess.value) for guess in guesses.possible(run, value)})
        if found is None and value.recipe and string(template := value.recipe[1][0]):  # `"cuda:%d" % rank`
            found = kind_of(named_by(run, template))
        known[value] = "cuda" if value.kind == "number" else found
    if type(value) is Const:
        match = NAME.match(f"cuda:{value.value}" if type(value.value) is int else str(value.value))
        return match[0] if match and (integer(value) or 0) >= 0 else None
    return value.name if type(value) is Named else known.get(value or NONE)


def one_of(devices: set[Device]) -> Device:
    kinds = set(map(kind_of, devices))
    if len(kinds) == 1:
        return devices.pop() if len(devices) == 1 else kinds.pop()
    return "either" if kinds - {None, "cpu"} else None


def _device(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    kind, index = named(arguments, keywords, "type", "index")

    def make(option: Value) -> Value:
        name = named_by(run, option) if type(option) is Const else None
        if name is None:
            return option
        return Named(name if integer(index) is None else f"{name}:{integer(index)}")

    return each(run, kind or run.unknown("it is a device", "object"), make)


def add_kernel_saves(run: Run, node: Node, name: str, operands: dict[str, Uses], made: list[Tensor]) -> None:
    """Save what the CUDA kernel of an operation saves and the node does not hold yet."""
    state, result = session(run), made[0]
    results = {name: [(ALWAYS, each)] for name, each in zip(table.CUDA_RESULTS, made, strict=False)}
    held = {save.tensor for save in node.saves}
    for operand in table.cuda_saves(name) if kind_of(result.device) in ("cuda", "either", None) else ():
        when = on_gpu(run) if result.device is None else ALWAYS
        found = [use for use in (operands | results).get(operand, []) if use[1] not in held]
        if state.autocast and operand not in results:
            found = [(run.logic.without(option, autocast.copies(run, "lower", each)), each) for option, each in found]
        own = operand.startswith("self.")
        role = "result" if operand in results else "parameter" if own else "operand"
        for save in forward.save(state.tape, node, found, when, role, operand[5:] if own else ""):
            save.only_on_cuda = kind_of(result.device) != "cuda"


MODELS: dict[str, Model] = {
    "torch.accelerator.current_accelerator": lambda run, *_: value_of(run, "cuda"),
    "torch.cuda.current_device": lambda run, *_: run.unknown("it is the index of a GPU", "number"),
    "torch.device": _device,
}
