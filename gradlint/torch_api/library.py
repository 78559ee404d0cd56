"""torch as the interpreter's library: answers each of its questions from the right model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile

from gradlint.autograd import backward, forward, strides
from gradlint.autograd.state import Forbidden, Tape, Tensor
from gradlint.interpret import attributes, containers, shortcuts
from gradlint.interpret.choices import options
from gradlint.interpret.models.python import Python
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    FALSE,
    Arguments,
    Choice,
    Class,
    Const,
    Function,
    Instance,
    Keywords,
    Sequence,
    Slice,
    Unknown,
    Value,
    integer,
    string,
)
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.source import ir
from gradlint.torch_api import arithmetic, first_times, members, names, replays, stand_ins, tensors, unknowns, writes
from gradlint.torch_api.overlay import data, factories, indexing, modes, module_methods, modules, views
from gradlint.torch_api.session import Session
from gradlint.torch_api.tensors import TensorValue

MODULE_METHODS = ("forward", "training_step")
DRAWS = ("choice", "choices", "randint", "randrange", "sample")
ROWS_NOTE = "this holds if `{}` is one tensor, whose rows share a version counter, and not a list of tensors"


class Torch(Session):
    __slots__ = ()

    def __init__(self, run: Run) -> None:
        super().__init__(run, Tape(run))
        run.library, run.python = self, Python()

    def external(self, name: str) -> Value | None:
        return names.resolve(name)

    def implied_base(self, definition: ir.Class) -> Class | None:
        body = definition.body
        is_module = any(member.name in MODULE_METHODS for member in body.definitions)
        return modules.MODULE if is_module else None

    def is_model(self, value: Value) -> bool:
        return modules.is_module(value)

    def is_training(self) -> bool:
        run = self.run
        holders = (frame.receiver for frame in reversed(run.stack) if type(frame.receiver) is Instance)
        mode = next((each.attributes.get("training") for each in holders if modules.is_module(each)), None)
        return mode is not FALSE and bool(run.logic.both(run.guard, self.tape.grad))

    def has_computed_since(self, time: int) -> bool:
        return self.tape.allocated > time

    def has_used_weights_since(self, time: int) -> bool:
        return self.tape.weights_saved > time

    def has_trained_since(self, time: int) -> bool:
        return any(each.time > time and each.goals is None for each in self.tape.backwards)

    def has_kept_graph_since(self, time: int) -> bool:
        return self.graph_kept_at > time

    def doubt_writes_across(self, yields: list[int]) -> None:
        for write in takewhile(lambda each: yields and each.time > yields[0], reversed(self.tape.writes)):
            if earlier := [time for time in yields if write.tensor.memory.born < time < write.time]:
                self.unsure.setdefault(write.tensor.memory, (self.run.site, earlier[0]))

    def end_paths(self) -> None:
        logic, paths = self.run.logic, self.run.guard
        for hazard in self.tape.hazards if self.tape.backwards else ():
            if logic.implies(hazard.guard, paths) and not logic.is_ruled_out(hazard.guard):
                hazard.guard = logic.given(hazard.guard, paths)

    def are_alike(self, values: list[Value]) -> bool:
        found = [value.tensor for value in values if type(value) is TensorValue and not value.tensor.is_view]
        lives = {(each.place.node, len(each.memory.saves), len(each.memory.writes)) for each in found if each.place}
        return len({each.memory for each in found}) == len(values) > 1 and len(lives) == 1

    def holds_data(self, values: list[Value]) -> bool:
        return bool(tensors.references(self.run, values, deep=False))

    def forget(self, value: Instance, names: set[str]) -> None:
        run = self.run
        for _, _, holder in modules.walk(run, value):
            for name in sorted(names.intersection(holder.attributes)):
                attributes.put(run, holder, name, run.unknown("a call that was not followed may have changed it"))

    def copied(self, value: Value, deep: bool) -> Value | None:
        run = self.run
        if type(value) is modules.State:
            return value.copy()
        if type(value) is Unknown and deep:
            twin_model = Unknown(value.reason, value.site, value.kind)
            if value in self.stand_ins and not run.under(self.stand_ins[value].needs):
                stand_ins.set_requires_grad(run, twin_model, NEVER)
            return twin_model
        if type(value) is not TensorValue:
            return None
        source = value.tensor
        if not deep:  # a leaf over the same memory, with a version of its own
            forward.set_requires_grad(
                self.tape, twin := forward.detached(self.tape, source, "copy", "copy"), source.base.needs
            )
            return tensors.wrap(run, twin)
        is_trained = run.logic.both(source.base.needs, source.base.leaf)  # torch refuses to copy any other with a graph
        copy = factories.weight(run, strides.Layout(source.layout.sizes), is_trained)
        copy.tensor.is_parameter, copy.tensor.dtype, copy.tensor.device = (
            source.is_parameter,
            source.dtype,
            source.device,
        )
        copy.tensor.may_be_frozen = source.may_be_frozen
        return copy

    def operate(self, operator: str, operands: Arguments) -> Value | None:
        return arithmetic.operate(self.run, operator, operands)

    def update(self, operator: str, target: Value, operand: Value) -> Value | None:
        return arithmetic.update(self.run, operator, target, operand)

    def _is_indexed_tensor(self, value: Value, index: Value) -> bool:
        run = self.run
        if string(index) is not None:
            if type(value) is TensorValue and (value.tensor.memory.unknown_source or value.tensor.operation == "clone"):
                value.tensor.memory.is_keyed = True
            return False
        if tensors.is_tensor(run, value):
            return True
        return (
            type(value) is Unknown
            and tensors.could_be_tensor(run, value)
            and (indexing.is_tensor_index(run, index) or (tensors.is_tensor(run, index) and bool(value.provenance)))
        )

    def index(self, value: Value, index: Value) -> Value | None:
        run = self.run
        if type(value) is Unknown and value.kind == "sequence" and type(value.hint) is TensorValue:
            if type(index) is Slice:
                return value.member(("[]", containers.key_of(index)), "sequence")
            return members.size_of(run, value.hint.tensor, integer(index))
        if self._is_indexed_tensor(value, index):
            return tensors.each_tensor(run, value, lambda source: indexing.get(run, source, index), prove=False)
        return self._row(value, index) if type(value) is Unknown else None

    def _row(self, value: Unknown, index: Value) -> Value | None:
        """An argument of which one row is read and another written is taken to be one tensor, not a list of them."""
        run, function = self.run, self.run.frame.function
        parameter = value.provenance.parameter if value.provenance and value.parent is None else None
        place = shortcuts.place_of(run, function) if parameter and function else None
        if not (parameter and place and parameter.name in run.graph.scope(place).rows):
            return None
        if integer(index) is None or not tensors.could_be_tensor(run, value):
            return None
        source = tensors.as_tensor(run, value).tensor
        source.memory.notes = (ROWS_NOTE.format(parameter.name),)
        return indexing.get(run, source, index)

    def store(self, target: Value, index: Value, value: Value) -> Value | None:
        run = self.run
        if not self._is_indexed_tensor(target, index):
            return None
        return writes.each_target(run, target, lambda tensor: indexing.put(run, tensor, index, value), prove=False)

    def iterate(self, value: Value, count: int | None) -> Sequence | None:
        run = self.run
        if type(value) is Unknown and members.is_shape(value):
            if type(value.hint) is TensorValue and count and type(run.site.node) is ir.Assign:
                tensor = value.hint.tensor
                tensor.layout = strides.with_rank(tensor.layout, count)  # unpacking a shape tells the rank
                return containers.sequence(run, "tuple", [members.size_of(run, tensor, dim) for dim in range(count)])
            return containers.sequence(
                run, "tuple", [value.member(("[]", at), "number") for at in range(count or 2)], True
            )
        if not tensors.is_tensor(run, value):
            is_looped = type(run.site.node) is not ir.Assign
            if type(value) is not Unknown or not is_looped:
                return None
            return stand_ins.children(run, value) or data.batches(run, value, count)
        name = "unpacking" if type(run.site.node) is ir.Assign else "iteration"

        def unbind(source: Tensor) -> Value:
            is_element = source.hidden == "numpy" and not strides.selected(source.layout, 0).sizes
            return views.unbind(run, indexing.ELEMENT if is_element else name, source, 0, count)

        rows = tensors.each_tensor(run, value, unbind)
        return rows if type(rows) is Sequence else None

    def length(self, value: Value) -> Value | None:
        return members.length_of(self.run, value)

    def call_on_choice(self, receiver: Choice, name: str, arguments: Arguments, keywords: Keywords) -> Value | None:
        run = self.run
        if name in members.SPECIAL_METHODS or not members.is_method(name):
            return None
        found = [option for _, option in options(run, receiver)]
        if not all(tensors.is_tensor(run, option) and not arithmetic.is_array(option) for option in found):
            return None
        return members.call_method(run, receiver, name, arguments, keywords)

    def foreign_attribute(self, owner: Value, name: str) -> Value | None:
        return members.attribute(self.run, owner, name)

    def set_attribute(self, owner: Value, name: str, value: Value) -> None:
        if type(owner) is Instance:
            module_methods.note_attribute(self.run, owner, name, value)
        else:
            members.set_attribute(self.run, owner, name, value)

    def unknown_call(self, callee: Value, arguments: Arguments, keywords: Keywords, reason: str) -> Value:
        return unknowns.call(self.run, callee, arguments, keywords, reason)

    def unknown_from(self, values: list[Value], reason: str) -> Unknown:
        return unknowns.unknown_from(self.run, values, reason)

    def one_of(self, values: list[Value], reason: str, is_unlisted: bool = False) -> Unknown:
        found = self.unknown_from(values, reason)
        if node := found.provenance and found.provenance.node:
            node.may_detach = is_unlisted or not all(edge.node.was_run for edge in node.edges)
        return found

    def is_drawn(self, index: Value) -> bool:
        draw: object = None
        if type(index) is TensorValue and index.tensor.base.operation in DRAWS:
            draw = index.tensor.base
        elif type(index) is Unknown:
            makers = ((each, self.made_by.get(each, "").rpartition(".")[2]) for each in stand_ins.lineage(index))
            draw = next((each for each, name in makers if name in DRAWS), None)
        passes = len(self.tape.backwards)
        return draw is not None and self.draws.setdefault(draw, passes) == passes

    def is_next(self, index: Value, items: Sequence) -> bool:
        source = index.tensor.base if type(index) is TensorValue else getattr(index, "parent", None)
        passes = len(self.tape.backwards)
        if source is None or self.draws.setdefault((source, items), passes) == passes:
            return False
        ends = (tensors.inside(self.run, end) for end in (items.items[:1], items.items[-1:]))
        first, last = (backward.reach(self.tape, [(t.base.node, g) for g, t in end if t.base.node]) for end in ends)
        return not any(node.freed for node in first if node in last)

    def is_spent(self, value: Value) -> bool:
        held = tensors.references(self.run, [value], deep=False) if self.tape.backwards else []
        nodes = (each.tensor.base.node for _, each in held if type(each) is TensorValue)
        return any(node is not None and node.edges and node.was_run for node in nodes)

    def was_detached(self, value: Value, since: int) -> bool:
        held = tensors.references(self.run, [value], deep=False) if self.tape.detached else []
        return any(type(each) is TensorValue and self.tape.detached.get(each.tensor, -1) >= since for _, each in held)

    def tested(self, value: Unknown, kind: Value, guard: Guard) -> Guard:
        logic, facts = self.run.logic, value.facts
        kind = tensors.TENSOR if kind is tensors.VARIABLE else kind
        if kind not in (tensors.TENSOR, tensors.PARAMETER):
            if tensors.is_tensor(self.run, value) and "not a tensor" not in facts and type(kind) is Class:
                return NEVER
            guard = logic.without(guard, facts.get(("is a", tensors.TENSOR), NEVER))
            facts["not a tensor"] = logic.either(facts.get("not a tensor", NEVER), guard)
            return guard
        if not tensors.could_be_tensor(self.run, value):
            return NEVER
        is_computed = value.is_computed or (
            value.as_tensor is not None and value.as_tensor.tensor.memory.unknown_source is None
        )
        if kind is tensors.PARAMETER and is_computed:
            return NEVER
        guard = logic.without(guard, facts.get("not a tensor", NEVER))
        if kind is tensors.TENSOR:
            facts["not a tensor"] = logic.negate(guard)
            tensors.as_tensor(self.run, value).tensor.memory.proven = True
        return guard

    def replayed(self, function: Function, given: Arguments, keywords: Keywords, inline: Callable[[], Value]) -> Value:
        return replays.call(self.run, function, given, keywords, inline)

    def forget_calls(self) -> None:
        self.recordings.clear()

    def retained(self, value: Value) -> None:
        stand_ins.note_escape([value])
        if type(value) in (TensorValue, Choice, Sequence):
            for _, tensor in tensors.inside(self.run, [value]):
                tensor.memory.retained, tensor.memory.kept_at = True, self.run.site
                if tensor.has_graph() and tensor.memory not in self.refreshed:
                    self.graph_kept_at = self.run.clock

    def stored_out_of_sight(self, owner: Unknown, value: Value) -> None:
        run = self.run
        held = tensors.references(run, [value], deep=False)
        if any(type(each) is TensorValue and each.tensor.has_graph() for _, each in held):
            self.graph_lent_at = run.clock
        if held:
            self.filled[owner] = None

    def moved(self, place: ir.Node, value: Value, holder: Value | None = None) -> None:
        if (self.run.loop or self.run.thinned) and not isinstance(value, (Const, Unknown)):
            first_times.note_move(self.run, place, value, holder)

    def keep_excluded(self) -> None:
        logic, seen = self.run.logic, self.excluded_then
        self.tape.hazards = [each for each in self.tape.hazards if each in seen or not logic.is_ruled_out(each.guard)]
        seen |= {each: logic.excluded for each in self.tape.hazards if each not in seen}

    def caught(self, since: int) -> None:
        refused = (hazard.write for hazard in self.tape.hazards if type(hazard) is Forbidden)
        self.caught_writes.update(each for each in refused if each.time > since and each.place.frame is self.run.frame)

    @contextmanager
    def at_import(self) -> Iterator[None]:
        tape = self.tape
        before, tape.block, tape.is_importing = (tape.block, tape.is_importing), None, True
        with modes.scoped(self.run, grad=ALWAYS, inference=NEVER, autocast=NEVER):
            yield
        tape.block, tape.is_importing = before
