"""Hooks on a tensor's gradient, which run in the backward pass."""

from __future__ import annotations

from collections.abc import Callable

from gradlint.autograd import forward
from gradlint.autograd.state import Tensor
from gradlint.interpret import calls
from gradlint.interpret.choices import on_paths
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Class, Instance, Model, Native, Value
from gradlint.model.guards import NEVER, Guard
from gradlint.torch_api import tensors
from gradlint.torch_api.overlay import modes
from gradlint.torch_api.session import session

_AS_CONTEXT: dict[str, Model] = {
    "__enter__": lambda _, given, __: given[0],
    "__exit__": lambda run, given, _: calls.call_method(run, given[0], "remove", [], {}),
}
HANDLE = Class("RemovableHandle", attributes={name: Native(name, each, True) for name, each in _AS_CONTEXT.items()})


def handle(run: Run, remove: Callable[[], None]) -> Value:
    def model(*_: object) -> Value:
        remove()
        return NONE

    return Instance(HANDLE, run.guard, run.clock, run.site, {"remove": Native("remove", model)})


def after_accumulation(run: Run, leaf: Tensor, hook: Value) -> Value:
    """`register_post_accumulate_grad_hook`, whose hook gets the leaf and not its gradient."""
    return register(run, leaf, Native("hook", lambda run, *_: calls.call(run, hook, [tensors.wrap(run, leaf)], {})))


def register(run: Run, tensor: Tensor, hook: Value) -> Value:
    """`tensor.register_hook(hook)`."""
    active, place = run.guard, run.site

    def call(gradient: Tensor) -> None:
        site, run.site = run.site, place
        with modes.scoped(run, grad=NEVER):
            result = calls.call(run, hook, [tensors.wrap(run, gradient)], {})
        for write in gradient.memory.writes:
            write.effect_only = result is NONE
        run.site = site

    def handler(guard: Guard, gradient_of: Callable[[Tensor], Tensor]) -> None:
        on_paths(run, run.logic.both(guard, active), lambda: call(gradient_of(tensor)))

    def remove() -> None:
        nonlocal active
        active = run.logic.without(active, run.guard)

    # The gradient of a part is not the gradient of its base, on which the node is kept.
    if tensor.base.node is not None and (not tensor.is_view or tensor.region is None):
        forward.on_backward(session(run).tape, tensor.base.node, handler, first=True)
    return handle(run, remove)
