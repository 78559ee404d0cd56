"""What changes all tensors of a module at once: moves, loading, freezing and clearing gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container

from gradlint.autograd import backward, forward, strides
from gradlint.autograd.state import Tensor
from gradlint.interpret import attributes, calls, conditions, containers
from gradlint.interpret.calls import named
from gradlint.interpret.choices import on_paths
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    FALSE,
    TRUE,
    Arguments,
    Instance,
    Keywords,
    Mapping,
    Value,
)
from gradlint.model.guards import ALWAYS, NEVER
from gradlint.torch_api import arguments as read
from gradlint.torch_api import tensors
from gradlint.torch_api.overlay import casts, factories, modes
from gradlint.torch_api.overlay.modules import Method, held_tensors, walk
from gradlint.torch_api.session import session


def on_parameters(action: Callable[[Run, Tensor, Arguments, Keywords], object]) -> Method:
    def model(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
        for guard, _, value in held_tensors(run, module, "pu"):
            on_paths(run, guard, lambda: action(run, value.tensor, arguments, keywords))  # noqa: B023
        return module

    return model


def set_requires_grad(run: Run, tensor: Tensor, arguments: Arguments, keywords: Keywords) -> None:
    wanted = read.flag(run, named(arguments, keywords, "requires_grad")[0], ALWAYS)
    forward.set_requires_grad(session(run).tape, tensor, wanted)


def write_gradient(run: Run, weight: Tensor, operation: str) -> None:
    """A write to `.grad` matters once something has saved that."""
    for _, gradient in tensors.uses(run, weight.base.grad):
        if gradient.memory.saves and not session(run).may_have_cleared:
            forward.overwrite(session(run).tape, gradient, "function", operation)


def zero_grad(run: Run, tensor: Tensor, arguments: Arguments, keywords: Keywords) -> None:
    to_none = read.flag(run, named(arguments, keywords, "set_to_none")[0], ALWAYS)
    on_paths(run, run.logic.negate(to_none), lambda: write_gradient(run, tensor, "zero_grad"))
    backward.clear_grad(session(run).tape, tensor, to_none)


def load(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    state, strict, assign = named(arguments, keywords, "state_dict", "strict", "assign")
    names = None
    if strict is FALSE and type(state) is Mapping and not any(map(containers.is_vague, state.entries)):
        listed = {key for _, key, _ in containers.pairs(run, state)}
        own = held_tensors(run, module, "ps") if state.open else []
        # A state dict is open for the sake of unknown layers. If it lists some weights, the rest were filtered out.
        names = listed if not state.open or any(name in listed for _, name, _ in own) else None
        for _, name, value in own if names else ():
            if name not in listed:
                session(run).doubt(value.tensor.memory)
    assigns = read.flag(run, assign)
    on_paths(run, assigns, lambda: _adopt(run, module, state, names))
    on_paths(run, run.logic.negate(assigns), lambda: rewrite_all(run, module, "ps", "load_state_dict", names))
    return module


def _adopt(run: Run, module: Instance, state: Value | None, names: Container[object] | None) -> None:
    """The module gets new tensors over the memory of the state dict's."""
    given = {key: value for _, key, value in containers.pairs(run, state)} if type(state) is Mapping else {}
    for _, prefix, owner in walk(run, module):
        for guard, name, old in held_tensors(run, owner, "ps", recurse=False):
            if names is not None and prefix + name not in names:
                continue
            data = given.get(prefix + name) or factories.make(run, "load", old.tensor.layout, old.tensor.dtype, {})
            if old.tensor.is_parameter:
                data = calls.call(run, tensors.PARAMETER, [data, conditions.boolean(run, old.tensor.needs)], {})
            on_paths(run, guard, functools.partial(attributes.put, run, owner, name, data))


def rewrite_all(run: Run, module: Instance, kinds: str, operation: str, names: Container[object] | None = None) -> None:
    """Write a module's tensors with grad mode off, as torch's own methods do."""

    def rewrite(tensor: Tensor) -> None:
        forward.replace_all(forward.write(session(run).tape, tensor, "function", operation, None, True), None)

    with modes.scoped(run, grad=NEVER):
        for guard, name, value in held_tensors(run, module, kinds):
            if names is None or name in names:
                on_paths(run, guard, functools.partial(rewrite, value.tensor))


def may_be_replaced(run: Run, tensor: Tensor) -> None:
    """A move or a cast of its module replaces a buffer that needs grad by a copy, which is no leaf."""
    if tensor.needs and not tensor.is_parameter:
        tensor.leaf = NEVER
        session(run).doubt(tensor.memory)


def converting(name: str) -> Method:
    """`to`, `cuda`, `half` and their kin, which change a module's tensors where they are."""

    def model(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
        dtypes = [each.name for each in (*arguments, *keywords.values()) if type(each) is tensors.DType]
        dtypes += [each.tensor.dtype for each in arguments if type(each) is tensors.TensorValue]
        dtype = (dtypes[0] or "float") if dtypes else "float" if name == "type" else read.DTYPES.get(name)
        device = casts.destination(run, name, arguments, keywords) if name in ("to", "cuda", "cpu") else None
        is_certain = run.logic.implies(module.born, run.guard)
        may_recast = casts.may_hide_a_dtype(run, name, arguments, keywords)
        for _, _, value in held_tensors(run, module, "pb"):
            tensor = value.tensor
            session(run).recast.update([tensor.dtype] * may_recast)
            if is_certain and strides.rank(tensor.layout) in (4, 5):
                tensor.layout = read.in_format(tensor.layout, keywords)
            if dtype != tensor.dtype if dtype else device != "cpu":
                may_be_replaced(run, tensor)
            if dtype and tensor.dtype not in forward.NOT_DIFFERENTIABLE and tensor.dtype != dtype:
                casts.retype(run, tensor, dtype, module.born)
            if device and device != tensor.device:
                tensor.device = device if is_certain else "either" if device != "cpu" or tensor.device else None
            if device != "cpu" and strides.is_expanded(tensor.layout):
                tensor.layout = strides.like(tensor.layout)  # a copy has each element once
        return module

    return model


def state_dict(run: Run, module: Instance, _: Arguments, keywords: Keywords) -> Value:
    tape = session(run).tape
    found = held_tensors(run, module, "ps")
    entries: dict[str, Value] = {name: value for _, name, value in found}
    if keywords.get("keep_vars") is not TRUE:
        entries = {name: tensors.wrap(run, forward.detached(tape, v.tensor, "state_dict")) for _, name, v in found}
    return containers.mapping(run, dict(entries.items()), is_open=True)
