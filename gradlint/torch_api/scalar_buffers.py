"""Tests of a tensor of one element: the answer to a query, or a buffer that serves as a flag or a counter.

What a buffer holds at first is not known, since a checkpoint may have been loaded. A write of a constant decides later
tests.
"""

from __future__ import annotations

from collections.abc import Hashable

from gradlint.autograd.state import Tensor
from gradlint.interpret import containers, facts
from gradlint.interpret.run import Run
from gradlint.interpret.values import Const, External, Foreign, Unknown, Value
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.model.limits import LIMITS

MAX_WRITES = 16
QUERIES = frozenset({"all", "any", "isfinite", "isinf", "isnan", "max", "min", "sum", *facts.COMPARISONS, "!="})


def constant_in(value: Value | None) -> float | None:
    """The number that a value is, or that a tensor was made from."""
    if type(value) is Const:
        return value.value if isinstance(value.value, (int, float)) else None
    tensor = _tensor_in(value) if isinstance(value, Foreign) else None
    return tensor.memory.constant if tensor and not tensor.memory.writes else None


def _tensor_in(value: Value | None) -> Tensor | None:
    source = value.as_tensor if type(value) is Unknown else value
    return held if isinstance(source, Foreign) and isinstance(held := source.identity(), Tensor) else None


def truth(run: Run, tensor: Tensor) -> Guard:
    """Only a tensor of one element has one, which shows the size of what was compared too."""
    site = tensor.place
    compared = (site.first, *site.arguments) if tensor.operation in (*facts.COMPARISONS, "!=") else ()
    for each in filter(None, (tensor, *map(_tensor_in, compared))):
        each.is_single = True
    known = _outcome(run, tensor, *compared) if len(compared) == 2 and not tensor.memory.writes else None
    return run.logic.negate(equals(run, tensor, 0)) if known is None else known


def _outcome(run: Run, test: Tensor, left: Value | None, right: Value | None) -> Guard | None:
    """A tensor that is compared with numbers is one number in all these tests. `equals` has the buffers."""
    symbol = "==" if test.operation == "!=" else test.operation
    if type(left) is Const:
        symbol, left, right = facts.MIRRORED[symbol], right, left
    tensor, bound = _tensor_in(left), right.value if type(right) is Const else None
    if tensor is None or tensor.memory.retained or not facts.is_number(bound):
        return None
    version = sum(write.time < test.memory.born for write in tensor.memory.writes)
    holds = facts.against(run, symbol, _number_in(run, tensor, version), bound)
    return run.logic.negate(holds) if test.operation == "!=" else holds


def _number_in(run: Run, tensor: Tensor, version: int) -> Unknown:
    key = "item", _content(tensor, version)
    found = run.memo.setdefault(key, run.unknown("it is what `item` returns", "number"))
    assert type(found) is Unknown
    return found


def equals(run: Run, tensor: Tensor, number: float) -> Guard:
    """When a tensor of one element holds this number."""
    logic, memory, writes = run.logic, tensor.memory, tensor.memory.writes

    def undecided(version: int) -> Guard:
        return run.condition((_content(tensor, version), number))

    if len(writes) > MAX_WRITES:
        return undecided(len(writes))
    holds = int(memory.constant == number) if _is_set_in_forward(tensor) else undecided(0)
    for version, write in enumerate(writes, 1):
        is_hit = tensor.region is None or write.tensor.region in (None, tensor.region)
        if is_hit and write.constant is not None:
            after = ALWAYS if write.constant == number else NEVER
        elif is_hit and write.effect == "shifts" and memory.constant == number:
            after = NEVER  # a counter does not come back to its start
        else:
            after = undecided(version)
        holds = logic.choose(write.guard, after, holds)
    return holds


def _content(tensor: Tensor, version: int, depth: int = LIMITS.queries) -> Hashable:
    """Equal for tensors that the same queries computed from the same values, as two calls of `mask.any()` do."""
    if version or not depth or tensor.is_view or tensor.operation not in QUERIES:
        return tensor.memory, tensor.region, version

    def operand(value: Value | None) -> Hashable:
        if held := _tensor_in(value):
            return _content(held, sum(write.time < tensor.memory.born for write in held.memory.writes), depth - 1)
        return value and (value.name if type(value) is External else containers.key_of(value))

    site = tensor.place
    return tensor.operation, *map(operand, (site.first, *site.given()))


def _is_set_in_forward(tensor: Tensor) -> bool:
    """As by `self.ready = torch.tensor(True)`, which comes after any loading."""
    function = tensor.base.place.frame.function if tensor.memory.constant is not None else None
    return function is not None and tensor.memory.retained and function.definition.name == "forward"


def item(run: Run, tensor: Tensor) -> Value:
    if not tensor.memory.retained:
        return _number_in(run, tensor, len(tensor.memory.writes))
    value = run.unknown("it is what `item` returns", "number")
    zero = equals(run, tensor, 0)
    one = run.logic.without(equals(run, tensor, 1), zero)
    value.facts.update({"true": run.logic.negate(zero), ("==", 0): zero, ("==", 1): one})
    value.facts["some constant"] = run.logic.either(zero, one)
    return value


def note_comparison(run: Run, symbol: str, tensor: Tensor | None, other: Value, result: Tensor | None) -> None:
    """`flag == 0` is a tensor too, whose truth follows from the flag."""
    number = constant_in(other)
    if tensor is not None and result is not None and number is not None and tensor.memory.retained:
        same = equals(run, tensor, number)
        run.conditions[_content(result, 0), 0] = run.logic.negate(same) if symbol == "==" else same
