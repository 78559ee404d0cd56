"""The Python side of a write: its target, and who else holds the memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from gradlint.autograd import forward
from gradlint.autograd.state import Tensor, Uses, Write
from gradlint.index.summary import MAIN_METHODS
from gradlint.interpret.choices import each
from gradlint.interpret.run import Run
from gradlint.interpret.values import Choice, Mapping, Sequence, Unknown, Value
from gradlint.torch_api import layer_order, out_of_place, tensors
from gradlint.torch_api.session import session
from gradlint.torch_api.tensors import TensorValue

MAX_TRACED = 50


def each_target(run: Run, value: Value | None, write: Callable[[Tensor], Value], prove: bool) -> Value:
    def apply(option: Value) -> Value:
        result = tensors.each_tensor(run, option, write, prove)
        return option if type(option) is Unknown else result

    return run.unknown("an argument is missing") if value is None else each(run, value, apply)


def describe(run: Run, write: Write, values: Uses) -> None:
    """Note what a repair must know about a write that has just been made."""
    state, target = session(run), write.tensor
    write.value_needs = forward.needs(state.tape, values) if values else 0
    write.is_update = _is_update(run, write, values)
    if write.form == "layer" and state.layer is not None:
        write.constructor, write.at_constructor = state.layer.site, run.site is state.container_call
    write.same_dtype_and_strides = out_of_place.is_alike(write, values, bool(state.autocast))
    write.follows = _predecessor(run, write)
    for shared in filter(None, (target, target.memory.in_eval)):
        write.aliases += tuple([name for name, value in run.frame.variables.items() if _holds((value,), shared, 2)])
    if run.frame in state.listings:
        layer_order.note_write(run, write)


def _predecessor(run: Run, write: Write) -> Write | None:
    for earlier in reversed(write.tensor.memory.writes[-tensors.RECENT_WRITES : -1]):
        frame = earlier.place.frame
        is_running = frame is run.frame or frame in run.stack or frame.parent is None
        if is_running and run.logic.implies(write.guard, earlier.guard):
            return earlier
    return None


def _is_update(run: Run, write: Write, values: Uses) -> bool:
    """Whether a leaf is given values from itself, or follows weights that are trained without it."""
    target = write.tensor.base
    leaves = _leaves_behind(values) if target.node is not None and target.node.accumulates else None
    if leaves is None or leaves <= {target}:
        return leaves is not None
    passes = session(run).tape.backwards
    are_trained = all(
        each.is_parameter and any(each.node in one.reached for one in passes) for each in leaves - {target}
    )
    running = {frame.function.definition.name for frame in run.stack if frame.function}
    return are_trained and target.is_parameter and write.form == "method" and running.isdisjoint(MAIN_METHODS)


def _leaves_behind(values: Uses) -> set[Tensor] | None:
    """None if a layer has a part in the values, or they cannot be traced."""
    nodes, leaves = [tensor.base.node for _, tensor in values if tensor.base.needs], set()
    for node in nodes:
        if node is not None and node.accumulates is not None:
            leaves.add(node.accumulates)
        elif node is None or not node.edges or node.layer or node.model or len(nodes) > MAX_TRACED:
            return None
        else:
            nodes += [edge.node for edge in node.edges]
    return leaves


def _holds(values: Iterable[Value], target: Tensor, depth: int) -> bool:
    for each_value in values:
        value = each_value.as_tensor if type(each_value) is Unknown else each_value
        if type(value) is TensorValue:
            found = value.tensor.memory is target.memory and not tensors.are_siblings(value.tensor, target)
        elif type(value) is Choice:
            found = _holds([option for _, option in value.options], target, depth)
        elif type(value) is Sequence and depth:
            found = _holds(value.items, target, depth - 1)
        else:
            found = type(value) is Mapping and depth > 0 and _holds(value.entries.values(), target, depth - 1)
        if found:
            return True
    return False
