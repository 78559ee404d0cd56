"""What torch does with a program."""

from __future__ import annotations

import contextlib
import io
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import FrameType, SimpleNamespace
from unittest import mock

import torch
import torch.utils.checkpoint

FILENAME = "<program>"
MAX_NESTED_PASSES = 8
# The first match counts.
ERRORS = {
    "saved": ["needed for gradient computation has been modified by an inplace operation"],
    "freed": ["through the graph a second time"],
    "leaf": ["leaf Variable that requires grad"],
    "multiview": ["is a view and", "is a view of a view", "view was created in"],
    "expand": ["more than one element of the written-to tensor"],
    "out": ["functions with out=... arguments"],
    "inference": ["Inplace update to inference tensor", "Inference tensors cannot be saved"],
}


@dataclass
class Outcome:
    kind: str = "runs"
    """A key of ERRORS, "runs", "invalid" (any other error, or numbers that overflow) or, from `judge`, "silent"."""
    line: int | None = None
    """The program's innermost line that raised."""
    message: str = ""
    printed: str = ""
    values: dict[str, torch.Tensor] = field(default_factory=dict)
    """The tensors that variables hold after each backward pass and at the end, as in "1:x2" and "end:x2"."""
    gradients: dict[str, torch.Tensor] = field(default_factory=dict)
    """The gradients of the leaves among them, and what `autograd.grad` returned."""
    passes: int = 0
    """How many backward passes finished."""
    overwritten: bool = False
    """Backward read a saved tensor whose values had changed since. Known only with copies, and from `judge`."""

    @property
    def raises(self) -> bool:
        return self.kind in ERRORS


def run(source: str, *, copy_saved: bool = False) -> Outcome:
    """Run a program in this process, as `__main__`.

    With `copy_saved`, autograd keeps copies and nothing is checkpointed. That gives the true gradients of the program
    as it is written.
    """
    outcome, namespace = Outcome(), {"__name__": "__main__"}
    with contextlib.ExitStack() as stack:
        printed = stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.enter_context(torch.enable_grad())
        stack.callback(torch.set_default_device, None)
        stack.enter_context(watching_backward(outcome))
        if copy_saved:
            stack.enter_context(copying(outcome))
            stack.enter_context(mock.patch.object(torch.utils.checkpoint, "checkpoint", called_plainly))
        torch.manual_seed(0)
        try:
            exec(compile(source, FILENAME, "exec"), namespace)
            record(outcome, "end", namespace)
        except Exception as error:
            frames = traceback.walk_tb(error.__traceback__)
            lines = [line for frame, line in frames if frame.f_code.co_filename == FILENAME]
            outcome.line, outcome.message = lines[-1] if lines else None, f"{type(error).__name__}: {error}"
            kinds = (kind for kind, marks in ERRORS.items() if any(mark in outcome.message for mark in marks))
            outcome.kind = next(kinds, "invalid")
    outcome.printed = printed.getvalue()
    tensors = [*outcome.values.values(), *outcome.gradients.values()]
    if outcome.kind == "runs" and tensors and not torch.cat([t.flatten().cpu() for t in tensors]).isfinite().all():
        outcome.kind, outcome.message = "invalid", "a number is not finite"
    return outcome


def judge(source: str) -> Outcome:
    """`run`, but a program whose gradients differ from those with saved tensors copied is "silent"."""
    outcome = run(source)
    if outcome.kind == "runs":
        true = run(source, copy_saved=True)
        outcome.overwritten = true.overwritten
        if true.kind != "runs":
            outcome.kind, outcome.message = "invalid", f"with saved tensors copied: {true.message}"
        elif (true.overwritten or "use_reentrant" in source) and not same(outcome.gradients, true.gradients):
            outcome.kind = "silent"
    return outcome


def same(left: Mapping[str, torch.Tensor], right: Mapping[str, torch.Tensor]) -> bool:
    """Do two outcomes' `values`, or their `gradients`, agree but for rounding?"""

    def close(a: torch.Tensor, b: torch.Tensor) -> bool:
        if a.shape != b.shape or a.dtype != b.dtype:
            return False
        return torch.equal(a, b) or bool((a.double() - b.double()).abs().max() <= 1e-5 + 1e-4 * b.double().abs().max())

    return left.keys() == right.keys() and all(close(left[name], right[name]) for name in left)


def called_plainly(function, *arguments, use_reentrant=None, preserve_rng_state=None, **keywords):
    result = function(*arguments, **keywords)
    return result.view_as(result) if use_reentrant and result.is_leaf else result


def copying(outcome: Outcome) -> torch.autograd.graph.saved_tensors_hooks:
    def unpack(pair: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        original, copy = pair
        outcome.overwritten |= original.shape != copy.shape or not torch.equal(original, copy)
        return copy

    return torch.autograd.graph.saved_tensors_hooks(lambda tensor: (tensor, tensor.detach().clone()), unpack)


@contextlib.contextmanager
def watching_backward(outcome: Outcome) -> Iterator[None]:
    """Record at each pass, since `zero_grad` and the end of a function lose the evidence."""

    depth = 0

    def watched(real):
        def wrapper(*arguments, **keywords):
            nonlocal depth
            # A reentrant block that captures its own result nests passes without end.
            if depth > MAX_NESTED_PASSES:
                raise RecursionError("backward passes nest without end")
            depth += 1
            try:
                result = real(*arguments, **keywords)
            finally:
                depth -= 1
            if depth:
                return result
            outcome.passes += 1
            frame: FrameType | None = sys._getframe()
            while frame and frame.f_code.co_filename != FILENAME:
                frame = frame.f_back
            record(outcome, str(outcome.passes), frame.f_locals if frame else {})
            for name, tensor in tensors_in("grad", result):
                outcome.gradients[f"{outcome.passes}:{name}"] = tensor.detach().clone()
            return result

        return wrapper

    with mock.patch.multiple(
        torch.autograd, backward=watched(torch.autograd.backward), grad=watched(torch.autograd.grad)
    ):
        yield


def record(outcome: Outcome, moment: str, variables: Mapping[str, object]) -> None:
    for variable, held in variables.items():
        for name, tensor in () if variable.startswith("__") else tensors_in(variable, held):
            outcome.values[f"{moment}:{name}"] = tensor.data.clone()
            # Asking a view that torch has come to forbid whether it is a leaf raises.
            if not tensor._is_view() and tensor.is_leaf and tensor.grad is not None:
                outcome.gradients[f"{moment}:{name}"] = tensor.grad.data.clone()


def tensors_in(name: str, held: object) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(held, torch.Tensor):
        yield name, held
    elif isinstance(held, torch.nn.Module):
        for key, tensor in (*held.named_parameters(), *held.named_buffers()):
            yield f"{name}.{key}", tensor
    elif isinstance(held, SimpleNamespace):
        yield from tensors_in(name, vars(held))
    elif isinstance(held, dict | list | tuple):
        for key, item in held.items() if isinstance(held, dict) else enumerate(held):
            yield from tensors_in(f"{name}[{key}]", item)
