"""A leaf that requires grad, or a view of one, is written while gradients are recorded.

Parameters and tensors made with `requires_grad=True` are where gradients end up, so autograd cannot record a write
to them. torch raises "a leaf Variable that requires grad is being used in an in-place operation".

## Bad

```python
import torch

weight = torch.ones(3, requires_grad=True)
(weight * weight).sum().backward()
weight -= 0.1 * weight.grad
```

## Good

```python
import torch

weight = torch.ones(3, requires_grad=True)
(weight * weight).sum().backward()
with torch.no_grad():
    weight -= 0.1 * weight.grad
```

## Fix

Unsafe. The write goes under `torch.no_grad()`, which is right for an update or an initialisation. A call whose
result is used, such as an in-place activation, becomes out-of-place. One case is safe: a differentiable value written
into a leaf that nothing else holds goes to a clone of it.
"""

from __future__ import annotations

from gradlint.model.events import Event, ForbiddenWrite, WriteInfo
from gradlint.model.findings import Finding, Repair
from gradlint.rules._repairs import result_only, spare_the_tensor, spare_the_tensor_regardless, unsafe
from gradlint.rules._rule import Rule
from gradlint.rules._wording import Places, refusal, tensor, writer

_UPDATE = "put an update under `with torch.no_grad():`"
_COMPUTE = "compute a new tensor or write to a `.clone()`"


def check(event: Event, places: Places) -> Finding | None:
    if not isinstance(event, ForbiddenWrite) or event.restriction != "leaf":
        return None
    write = event.write
    # A reentrant checkpoint makes leaves of its inputs, and differentiates the function that writes to them.
    is_computation = event.origin in write.callers
    return refusal(
        "GL201",
        event,
        message=f"{tensor(write)} is written by {writer(write)}, "
        f"but it is a leaf that requires grad{places.aside(event.origin, write.span)} or a view of one",
        title=f"{tensor(write)} is written in place, but it is a leaf that requires grad or a view of one",
        origin="the leaf is made here",
        advice=_COMPUTE if is_computation else f"{_UPDATE}; if gradients should flow through the write, {_COMPUTE}",
        repairs=spare_the_tensor_regardless(write) if is_computation else _repairs(write),
    )


def _repairs(write: WriteInfo) -> tuple[Repair, ...]:
    update = result_only(write) + unsafe("no-grad", write.span)
    if not write.differentiable_value:
        return update
    # Any other value with a graph makes it a step of the computation, whose gradient `no_grad` would cut off.
    return spare_the_tensor(write) + (update if write.is_update else spare_the_tensor_regardless(write))


RULE = Rule("GL201", "leaf-write", __doc__, check)
