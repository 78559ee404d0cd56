"""What is known of the values that an in-place operator leaves, which decides whether a hidden write does harm."""

from __future__ import annotations

import math

from gradlint.autograd import forward, signs, strides
from gradlint.autograd.state import Effect, Uses, Write
from gradlint.autograd.strides import Layout
from gradlint.interpret.calls import MORE_KEYWORDS, named
from gradlint.interpret.run import Run
from gradlint.interpret.values import number
from gradlint.torch_api import arguments as read
from gradlint.torch_api import tensors

STRIDES_ONLY = forward.RESHAPES - {"resize_", "set_"}
SCALINGS = frozenset({"mul_", "div_", "*=", "/=", "&="})
SHIFTS = frozenset({"add_", "sub_", "+=", "-="})
RECTIFIERS = frozenset({"relu", "abs"})


def resize(run: Run, write: Write) -> None:
    """It keeps the values, and torch counts only a change of size."""
    wanted = [each for each in run.site.given() if not tensors.is_tensor(run, each)]
    old, new = write.tensor.layout, Layout(read.sizes(run, wanted))
    is_known = strides.is_sized(old) and strides.is_sized(new)
    write.bumps = is_known and old.sizes != new.sizes
    write.effect = "nothing" if is_known or write.tensor.hidden else "maybe"


def effect(run: Run, write: Write, values: Uses) -> Effect:
    if write.operation in STRIDES_ONLY or _clamps_nothing(run, write):
        return "nothing"
    if write.operation in SHIFTS and not values:
        return "shifts"
    if (write.operation in SHIFTS or write.operation == "masked_fill_") and forward.is_zeros(values):
        return "nothing"
    name = signs.plain(write.operation)
    if name in signs.KEEP_POSITIVES and signs.of(write.tensor.memory, write.time) == "positive":
        return "nothing"
    if name in RECTIFIERS:
        return "rectifies"
    if write.operation not in SCALINGS:
        return "negates" if name == "neg" else ""
    if any((number(value) or 1) < 0 for value in run.site.given()):
        return "negates"
    previous = max((each.time for each in write.tensor.memory.writes[-2:] if each is not write), default=write.time)
    is_fixed = bool(values) and all(not t.memory.writes or t.memory.writes[-1].time < previous for _, t in values)
    return "masks" if is_fixed and write.operation in ("mul_", "*=") else "scales"


def _clamps_nothing(run: Run, write: Write) -> bool:
    """Whether it is a clamp to bounds that the values are within already."""
    memory, given = write.tensor.memory, [each for each in run.site.arguments if not tensors.is_tensor(run, each)]
    if (
        write.operation not in ("clamp_", "clip_")
        or len(memory.writes) > 1
        or MORE_KEYWORDS in (run.site.keywords or ())
    ):
        return False
    bounds = zip(named(given, run.site.keywords or {}, "min", "max"), (-math.inf, math.inf), strict=True)
    low, high = (number(bound) if read.given(bound) else default for bound, default in bounds)
    if low is None or high is None or len(given) + (write.form != "method") < len(run.site.arguments):
        return False
    known = memory.bounds if memory.constant is None or memory.is_trained else (memory.constant, memory.constant)
    return known is not None and not memory.rebound_at and low <= known[0] and known[1] <= high
