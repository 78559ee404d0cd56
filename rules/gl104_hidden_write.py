"""A write that autograd cannot see changes a saved tensor.

`.data`, `copy.copy` and NumPy arrays share a tensor's memory but not its version counter. A write through them
between the forward and the backward pass escapes torch's check. No error appears, and the gradient is computed from the
new values.

The same happens under saved-tensor hooks that keep no copy, inside a non-reentrant checkpoint, and to a weight that
changes before a checkpoint computes its block again. `all_reduce`, `broadcast` and BatchNorm's update of its
statistics move no counter either.

## Bad

```python
import torch

weight = torch.ones(3, requires_grad=True)
scale = torch.full((3,), 2.0)
loss = (weight * scale).sum()
scale.data.mul_(10)
loss.backward()
print(weight.grad)
```

## Good

```python
import torch

weight = torch.ones(3, requires_grad=True)
scale = torch.full((3,), 2.0)
loss = (weight * scale.clone()).sum()
scale.data.mul_(10)
loss.backward()
print(weight.grad)
```

## Fix

Unsafe. The saving operation gets a clone. That changes the gradients of a program that runs today, and some code
writes through `.data` for this very effect. Where only a checkpoint or a saved-tensor hook hides an ordinary write, the
fix is as safe as it would be without them.
"""

from __future__ import annotations

from gradlint.model.events import Event, StaleSave
from gradlint.model.findings import Finding, Repair
from gradlint.rules._repairs import clone_saves, spare_the_tensor
from gradlint.rules._rule import Rule
from gradlint.rules._wording import Places, first_saver, story, tensor, writer

_ROUTES = {
    "data": "through `.data`",
    "copy": "through a shallow copy",
    "numpy": "through NumPy",
    "hooks": "where checkpointing or a hook has turned torch's check off",
    "statistics": "as a running statistic",
    "kernel": "with no change of version",
    "checkpoint": "inside a non-reentrant checkpoint, which has no version check",
    "reentrant": "inside a reentrant checkpoint, which does not record it",
    "recomputation": "before a checkpoint computes its block again",
}
_SILENCE = "no error will appear, but the gradient is wrong"


def check(event: Event, places: Places) -> Finding | None:
    if not isinstance(event, StaleSave) or event.silent not in _ROUTES:
        return None
    if event.write.form == "step" and event.silent in ("copy", "data", "numpy"):
        return None
    write, route = event.write, _ROUTES[event.silent]
    return Finding(
        "GL104",
        write.span,
        f"{tensor(write)} is overwritten by {writer(write)} {route}, "
        f"and {first_saver(event, places)} needs it for the backward pass; {_SILENCE}",
        title=f"{tensor(write)} is overwritten {route}, and {first_saver(event)} needs it; {_SILENCE}",
        label="overwritten here, unseen by autograd",
        related=story(event),
        notes=event.notes,
        advice=_advice(event),
        repairs=_repairs(event),
        callers=write.callers,
    )


def _repairs(event: StaleSave) -> tuple[Repair, ...]:
    if event.silent in ("recomputation", "reentrant"):  # a copy inside the block would be made again from new values
        return ()
    if event.silent in ("checkpoint", "hooks") and not event.write.leaf:
        return spare_the_tensor(event.write) + clone_saves(event.saves)
    return clone_saves(event.saves, safe=False)


def _advice(event: StaleSave) -> str:
    if event.silent in ("checkpoint", "reentrant"):
        return "compute a new tensor instead"
    if event.silent == "recomputation":
        return "move this write after the backward pass"
    return f"move this write after the backward pass, or let {first_saver(event)} keep a `.clone()`"


RULE = Rule("GL104", "hidden-write", __doc__, check)
