"""What an `nn.Module` holds: its submodules and tensors. Its methods are in `module_methods`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from gradlint.autograd.state import Tensor
from gradlint.interpret.run import Evaluation, Run
from gradlint.interpret.values import (
    NONE,
    Arguments,
    Choice,
    Class,
    Const,
    Foreign,
    Instance,
    Keywords,
    Native,
    Unknown,
    Value,
)
from gradlint.model.guards import ALWAYS, Guard
from gradlint.model.limits import LIMITS
from gradlint.torch_api import stand_ins
from gradlint.torch_api.tensors import TensorValue

Method = Callable[[Run, Instance, Arguments, Keywords], Value]
MODULE = Class("Module")


@dataclass(slots=True, eq=False)
class State(Foreign):
    buffers: set[str] = field(default_factory=set)
    parameters: set[str] = field(default_factory=set)
    """What was put into `_parameters`, which need be no `Parameter`, as with the fast weights of meta-learning."""
    members: set[str] = field(default_factory=set)
    """Attributes that were added as submodules, whatever they turned out to be."""
    hooks: list[tuple[str, Guard, Value]] = field(default_factory=list)
    hooked_at: Evaluation | None = None
    """Where it last got a backward hook."""
    transient: frozenset[str] = frozenset()
    """The buffers that are no part of its state dict."""

    def copy(self) -> State:
        names = set(self.buffers), set(self.parameters), set(self.members)
        return State(*names, list(self.hooks), self.hooked_at, self.transient)


_NO_STATE = State()


def state_of(module: Instance) -> State:
    if type(module.payload) is not State:
        module.payload = State()
    return module.payload


def is_module(value: Value) -> bool:
    return type(value) is Instance and value.cls.inherits(MODULE)


def method(name: str, model: Method) -> Native:
    def bound(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
        receiver = arguments[0] if arguments else NONE
        if type(receiver) is not Instance:
            return run.library.unknown_from(arguments, f"`{name}` is called on an unknown object")
        return model(run, receiver, arguments[1:], keywords)

    return Native(name, bound, binds=True)


def native_class(name: str, base: Class | None, methods: dict[str, Method]) -> Class:
    ancestors = (base, *base.ancestors) if base else ()
    return Class(name, ancestors, {key: method(key, model) for key, model in methods.items()})


def _held(run: Run, module: Instance) -> Iterator[tuple[Guard, str, Value]]:
    for name, slot in list(module.attributes.items()):
        if type(slot) is Choice:
            yield from ((guard, name, value) for guard, value in slot.options if run.under(guard))
        elif type(slot) is not Const:
            yield ALWAYS, name, slot


def children(run: Run, module: Instance) -> Iterator[tuple[Guard, str, Instance]]:
    for guard, name, value in _held(run, module):
        if type(value) is Instance and value.cls.inherits(MODULE):
            yield guard, name, value


def walk(run: Run, module: Instance) -> list[tuple[Guard, str, Instance]]:
    """The module and its descendants, with their name prefixes."""
    found: list[tuple[Guard, str, Instance]] = []
    seen = set()
    pending = [(ALWAYS, "", module)]
    while pending and len(found) < LIMITS.items:
        guard, prefix, current = pending.pop()
        if current not in seen:
            seen.add(current)
            found.append((guard, prefix, current))
            below = [
                (run.logic.both(guard, own), f"{prefix}{name}.", child) for own, name, child in children(run, current)
            ]
            pending += below[::-1]
    return found


def held_tensors(run: Run, module: Instance, kinds: str, recurse: bool = True) -> list[tuple[Guard, str, TensorValue]]:
    """`kinds` holds `p` for parameters, `b` for buffers, `s` for persistent ones, `u` for unknown layers' weights."""
    found: dict[Tensor, tuple[Guard, str, TensorValue]] = {}
    for outer, prefix, owner in walk(run, module) if recurse else [(ALWAYS, "", module)]:
        state = owner.payload if type(owner.payload) is State else _NO_STATE
        buffers = state.buffers if "b" in kinds else state.buffers - state.transient if "s" in kinds else ()
        for guard, name, value in _held(run, owner):
            if type(value) is Unknown and "u" in kinds and stand_ins.could_be_model(run, value):
                weight = stand_ins.weights(run, value)
                found.setdefault(
                    weight, (run.logic.both(outer, guard), f"{prefix}{name}.weight", TensorValue(weight, 0))
                )
            elif type(value) is TensorValue and (
                "p" in kinds if value.tensor.is_parameter or name in state.parameters else name in buffers
            ):
                found.setdefault(value.tensor, (run.logic.both(outer, guard), prefix + name, value))
    return list(found.values())
