"""An optimizer step overwrites a weight that a later backward pass needs.

`step()` is an in-place operation: it writes over the parameters, so every graph built before it is out of date. Either
a loss was computed before the step and differentiated after it, or a tensor such as a hidden state carries the old
graph into the next iteration. torch raises "modified by an inplace operation". With `fused=True` it raises nothing,
and the gradient is computed from the wrong weights.

`retain_graph=True` is no cure: it keeps the old graph, but not the old weights.

## Bad

```python
import torch
from torch import nn

cell = nn.RNNCell(2, 2)
optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
hidden = torch.zeros(1, 2)
for _ in range(3):
    hidden = cell(torch.ones(1, 2), hidden)
    optimizer.zero_grad()
    hidden.sum().backward(retain_graph=True)
    optimizer.step()
```

## Good

```python
import torch
from torch import nn

cell = nn.RNNCell(2, 2)
optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
hidden = torch.zeros(1, 2)
for _ in range(3):
    hidden = cell(torch.ones(1, 2), hidden.detach())
    optimizer.zero_grad()
    hidden.sum().backward(retain_graph=True)
    optimizer.step()
```

## Fix

Unsafe. A carried tensor is detached, if the loss then still reaches the weights that its optimizer updates. Otherwise,
as with a critic's score that a generator's loss reuses, compute it again after the step. Steps are never reordered.
"""

from __future__ import annotations

from gradlint.model.events import Event, StaleSave
from gradlint.model.findings import Finding
from gradlint.rules._repairs import detach
from gradlint.rules._rule import Rule
from gradlint.rules._wording import Places, cure, first_saver, quoted, story

_NOTES = (
    "`step()` is an in-place operation: it writes over the weights, so whatever was computed before it is out of date",
    "`retain_graph=True` is no cure: it keeps the old graph, but not the old weights",
)


def check(event: Event, places: Places) -> Finding | None:
    if not isinstance(event, StaleSave) or not (
        event.silent == "fused" or (event.write.form == "step" and event.silent in ("", "copy", "data", "numpy"))
    ):
        return None
    span = event.write.span
    weight = quoted(event.saves[0].name if event.saves else "", "a weight")
    step = "the fused optimizer step" if event.silent == "fused" else "the optimizer step"
    silence = "; no error will appear, but the gradient is wrong" if event.silent else ""
    if event.carriers:
        remedy = advice = cure(event.carriers, event.remedy, "after the step")
    else:
        remedy = "step after that backward pass, or compute its loss after the step"
        advice = "call every `backward()` before this step, or compute the later loss after it"
    return Finding(
        "GL102",
        span,
        f"{step} overwrites {weight} in place, but {first_saver(event, places)} needs it for a later backward pass"
        f"{places.aside(event.backward, span)}{silence}; {remedy}",
        title=f"{step} overwrites {weight} in place, "
        f"but {first_saver(event)} needs it for a later backward pass{silence}",
        label="overwritten here",
        related=story(event),
        notes=(*event.notes, *_NOTES),
        advice=advice,
        repairs=detach(event.carriers),
        callers=event.write.callers,
    )


RULE = Rule("GL102", "early-step", __doc__, check)
