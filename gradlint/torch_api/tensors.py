"""Tensors as the interpreter's values, and unknown values taken as tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import takewhile

from gradlint.autograd import strides
from gradlint.autograd.state import Memory, Part, Tensor, Uses
from gradlint.interpret import containers
from gradlint.interpret.calls import Spread
from gradlint.interpret.choices import each, options
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    Choice,
    Class,
    Const,
    Foreign,
    Generator,
    Instance,
    Mapping,
    Sequence,
    Unknown,
    Value,
)
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.model.limits import LIMITS
from gradlint.torch_api import scalar_buffers, stand_ins
from gradlint.torch_api.session import Assumption, Provenance, session

TENSOR = Class("Tensor")
PARAMETER = Class("Parameter", (TENSOR,))
VARIABLE = Class("Variable")
"""Every tensor passes for one."""
NOT_TENSORS = ("number", "flag", "text", "sequence", "mapping", "object", "array")
RECENT_WRITES = 32


class TensorValue(Foreign):
    """One reference to a tensor. A write gives a new one, so that reads through older ones can be told apart."""

    __slots__ = ("tensor", "time")

    def __init__(self, tensor: Tensor, time: int) -> None:
        self.tensor = tensor
        self.time = time

    def attribute(self, run: Run, name: str) -> Value | None:
        return run.library.foreign_attribute(self, name)

    def set_attribute(self, run: Run, name: str, value: Value) -> None:
        run.library.set_attribute(self, name, value)

    def truth(self, run: Run) -> Guard:
        return scalar_buffers.truth(run, self.tensor)

    def identity(self) -> object:
        return self.tensor

    def own_key(self) -> object | None:
        tensor = self.tensor
        return None if tensor.memory.unknown_source else tensor if tensor.is_view else tensor.base

    def is_older_than(self, other: Value) -> bool:
        return type(other) is TensorValue and self.time < other.time

    def is_instance(self, cls: Class) -> bool:
        is_tensor = cls in (TENSOR, VARIABLE) or (cls is PARAMETER and self.tensor.is_parameter)
        return is_tensor and self.tensor.hidden != "numpy"

    def is_container(self) -> bool:
        return True

    def own_class(self) -> Class | None:
        return None if self.tensor.hidden == "numpy" else PARAMETER if self.tensor.is_parameter else TENSOR


@dataclass(slots=True, eq=False)
class DType(Foreign):
    name: str | None
    is_literal: bool = False
    """The program names it. That of a tensor is only the likeliest, since code that is not seen may cast a model."""

    def identity(self) -> object:
        return getattr(self.name, "width", self.name) or self

    def is_constant(self) -> bool:
        return self.is_literal


def wrap(run: Run, tensor: Tensor) -> Value:
    """The value for a tensor; it is an unknown as long as nothing has shown that it is a tensor."""
    reference = TensorValue(tensor, run.tick())
    if tensor.memory.proven:
        return reference
    doubt = tensor.memory.unknown_source
    value = Unknown(doubt.reason, doubt.site) if doubt else run.unknown("nothing shows that it is a tensor")
    value.as_tensor, value.provenance = reference, Provenance(tensor.base.node, tensor.base.needs)
    value.facts["==", None] = NEVER
    return value


def as_tensor(run: Run, value: Unknown) -> TensorValue:
    """The tensor that an unknown is, should it be one."""
    if value.as_tensor is None:
        memory = Memory(0)
        memory.proven, memory.unknown_source = False, value
        tensor = Tensor(memory, strides.UNKNOWN, None, value.site, "")
        tensor.leaf = NEVER
        origin: Provenance | None = value.provenance
        if origin is not None and origin.parameter is not None:
            memory.assumption = Assumption(run.logic.atom(), origin, value.parent is None)
            session(run).assumptions.append((memory.assumption, memory))
            session(run).assumed |= run.logic.support[memory.assumption.atom]
            tensor.needs = memory.assumption.atom
        elif origin is not None:
            tensor.node, tensor.needs, tensor.device = origin.node, origin.needs, origin.device
            tensor.part, memory.is_strange = _part(value), origin.is_strange
        else:
            tensor.needs, memory.is_strange = session(run).strangers_need_grad, True
        value.as_tensor = TensorValue(tensor, 0)
    reference: TensorValue = value.as_tensor
    return reference


def _part(value: Unknown) -> Part:
    """Past the first key only names count, since a number may well index a tensor."""
    keys = [each.key for each in stand_ins.lineage(value) if each.parent][::-1]
    return (*keys[:1], *takewhile(lambda key: isinstance(key[-1] if type(key) is tuple else key, str), keys[1:]))


def could_be_tensor(run: Run, value: Unknown) -> bool:
    if value.kind in NOT_TENSORS:
        return False
    other = value.facts.get("not a tensor")
    return other is None or not run.logic.implies(run.guard, other)


def is_tensor(run: Run, value: Value | None) -> bool:
    """Whether it is surely a tensor, or None."""
    if type(value) is Unknown:
        return value.as_tensor is not None and value.as_tensor.tensor.memory.proven and could_be_tensor(run, value)
    if type(value) is Choice:
        return any(is_tensor(run, option) for _, option in value.options)
    return type(value) is TensorValue


def note_arithmetic(run: Run, value: Value) -> None:
    """Take what comes out of an unknown layer or a data loader for a tensor, now that it is computed with."""
    if type(value) is Unknown and value.provenance is not None and value.provenance.holds_tensors:
        uses(run, value, prove=not any(isinstance(each.key, str) for each in stand_ins.lineage(value)))


def as_array(value: Value | None) -> TensorValue | None:
    """A NumPy array that shares a tensor's memory."""
    reference = value.as_tensor if type(value) is Unknown else value
    return reference if type(reference) is TensorValue and reference.tensor.hidden == "numpy" else None


def carries_data(run: Run, value: Value | None) -> bool:
    """Whether it is a tensor, or an unknown that stems from one or from the entry point's arguments."""
    if type(value) is Unknown:
        return (value.provenance is not None and could_be_tensor(run, value)) or is_tensor(run, value)
    if type(value) is Choice:
        return any(carries_data(run, option) for _, option in value.options)
    return type(value) is TensorValue


def has_graph(run: Run, value: Value) -> bool:
    """Whether it is an unknown that was computed from what may need grad, as the output of an unknown model is."""
    return type(value) is Unknown and carries_data(run, value) and bool(value.provenance and value.provenance.node)


def _read(run: Run, reference: TensorValue, guard: Guard) -> Tensor:
    tensor = reference.tensor
    if len(tensor.memory.writes) > RECENT_WRITES and tensor.memory.writes[-RECENT_WRITES - 1].time > reference.time:
        tensor.memory.retained = True
    for write in reversed(tensor.memory.writes[-RECENT_WRITES:]):
        if write.time < reference.time:
            break
        if not write.seen and not are_siblings(tensor, write.tensor):
            write.seen = bool(run.logic.both(run.logic.both(run.guard, guard), write.guard))
    return tensor


def are_siblings(one: Tensor, other: Tensor) -> bool:
    ours, theirs = (tensor.restriction.piece if tensor.restriction else None for tensor in (one, other))
    return ours is not None and theirs is not None and ours[0] is theirs[0] and ours[1] != theirs[1]


def uses(run: Run, value: Value | None, prove: bool = False, guard: Guard = ALWAYS) -> Uses:
    """The tensors in an operand. With `prove`, it stands where only a tensor can."""
    if type(value) is TensorValue:
        return [(guard, _read(run, value, guard) if value.tensor.memory.writes else value.tensor)]
    if type(value) is Unknown:
        if not could_be_tensor(run, value) and not (prove and value.kind == "flag"):
            return []
        reference = as_tensor(run, value)
        memory = reference.tensor.memory
        if prove and memory.is_strange and not memory.proven:
            session(run).stranger_used_at = run.clock
        memory.proven |= prove
        if prove:
            stand_ins.as_parameter(run, reference.tensor)
        if value.kind == "flag":  # a comparison, of what has now turned out to be a tensor
            value.kind, reference.tensor.dtype = "", "bool"
        return [(guard, _read(run, reference, guard))]
    if type(value) is Spread:
        value = value.items
    if type(value) is Choice or type(value) is Sequence:
        parts = options(run, value) if type(value) is Choice else containers.entries(run, value)  # type: ignore[arg-type]
        return [use for inner, part in parts for use in uses(run, part, prove, run.logic.both(guard, inner))]
    return []


def peek(run: Run, value: Value | None) -> Tensor | None:
    """The tensor that a value is, or the likeliest; for its shape and dtype. This is no read of it."""
    if type(value) is TensorValue:
        return value.tensor
    if type(value) is Unknown:
        return as_tensor(run, value).tensor if could_be_tensor(run, value) else None
    if type(value) is Choice:
        found = [tensor for _, option in options(run, value) if (tensor := peek(run, option))]
        return found[0] if found and all(tensor.layout.sizes == found[0].layout.sizes for tensor in found) else None
    return None


def every(run: Run, value: Value | None, test: Callable[[Tensor], bool]) -> bool:
    return all(test(tensor) for _, tensor in uses(run, value))


def sizes_of(run: Run, value: Value | None) -> strides.Sizes | None:
    tensor = peek(run, value)
    return tensor.layout.sizes if tensor else None


def is_dense(tensor: Tensor) -> bool:
    return strides.is_contiguous(tensor.layout)


def each_tensor(run: Run, value: Value | None, action: Callable[[Tensor], Value], prove: bool = True) -> Value:
    def apply(option: Value) -> Value:
        found = uses(run, option, prove) if isinstance(option, (TensorValue, Unknown)) else []
        return action(found[0][1]) if found else run.library.unknown_from([option], "it was not seen to be a tensor")

    return run.unknown("an argument is missing") if value is None else each(run, value, apply)


def mapped(run: Run, value: Value, change: Callable[[Tensor], Value]) -> Value:
    """The value with each tensor changed, also inside tuples, lists and dicts."""

    def changed(leaf: Value) -> Value:
        found = uses(run, leaf) if carries_data(run, leaf) else []
        return change(found[0][1]) if found else leaf

    return containers.with_leaves(run, value, changed)


def references(
    run: Run, values: list[Value], deep: bool, enclosed: Callable[[Value], Iterable[Value]] | None = None
) -> list[tuple[Guard, TensorValue | Unknown]]:
    """The tensors, and the unknowns that stem from tensors, inside these values.

    `deep` looks into modules too, and `enclosed` gives what else a value holds.
    """
    found: list[tuple[Guard, TensorValue | Unknown]] = []
    pending: list[tuple[Guard, Value]] = [(ALWAYS, value) for value in values]
    seen: set[Value] = set()
    both = run.logic.both
    while pending and len(seen) < LIMITS.items:
        guard, value = pending.pop()
        if enclosed and value not in seen and (parts := enclosed(value)):
            seen.add(value)
            pending += [(guard, part) for part in parts]
        if type(value) is TensorValue or (type(value) is Unknown and (value.as_tensor or value.provenance)):
            found.append((guard, value))
        elif type(value) is Choice:
            pending += [(path, option) for inner, option in value.options if (path := both(guard, inner))]
        elif type(value) is Spread:
            pending.append((guard, value.items))
        elif value not in seen and isinstance(value, (Sequence, Mapping, Instance, Generator)):
            seen.add(value)
            if isinstance(value, Generator):
                pending += [(guard, item) for item in value.frame.variables.values()]
            elif isinstance(value, Sequence):
                present = value.present or [ALWAYS] * len(value.items)
                items = zip(present, value.items, strict=True)
                pending += [(both(guard, there), item) for there, item in items if type(item) is not Const]
            elif isinstance(value, Mapping):
                pending += [(guard, item) for item in value.entries.values() if type(item) is not Const]
            elif deep or not any(ancestor.name == "Module" for ancestor in value.cls.ancestors):
                pending += [(guard, item) for item in value.attributes.values() if type(item) is not Const]
                pending += [(guard, value.payload)] if isinstance(value.payload, (Sequence, Mapping)) else []
    return found


def holds_graph(run: Run, values: list[Value]) -> bool:
    return any(type(each) is TensorValue and each.tensor.has_graph() for _, each in references(run, values, deep=False))


def inside(run: Run, values: list[Value], deep: bool = False) -> Uses:
    """Read every tensor inside these values."""
    return [use for guard, value in references(run, values, deep) for use in uses(run, value, guard=guard)]
