"""A call that is like an earlier one, with nothing changed that it reads, gets a copy of that one's graph.

A training loop calls its models again and again, and most of a program's budget would go into that.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from gradlint.autograd import segments
from gradlint.autograd.state import Node, Tensor, Write
from gradlint.interpret.choices import is_reading, is_stored
from gradlint.interpret.run import Lookup, Run
from gradlint.interpret.values import (
    MISSING,
    Arguments,
    Choice,
    Const,
    Function,
    Keywords,
    Mapping,
    Sequence,
    Unknown,
    Value,
)
from gradlint.model.limits import LIMITS
from gradlint.torch_api import tensors
from gradlint.torch_api.session import Provenance, session
from gradlint.torch_api.tensors import TensorValue

Data = TensorValue | Unknown
_COPIED = (Choice, Const, Mapping, Sequence, TensorValue, Unknown)


@dataclass(slots=True)
class Recording:
    segment: segments.Segment
    given: list[Value]
    nodes: list[Node | None]
    """Those that the arguments had."""
    result: Value
    lookups: list[Lookup]
    states: list[object]
    """Of the values that were looked up."""


def call(run: Run, function: Function, arguments: Arguments, keywords: Keywords, inline: Callable[[], Value]) -> Value:
    state, tape, work = session(run), session(run).tape, run.work()
    if tape.block or tape.transforms or function.definition in state.cheap:
        result = inline()
        if run.work() - work >= LIMITS.costly_call:
            state.cheap.discard(function.definition)
        return result
    given, modes = _parts([*arguments, *keywords.values()]), _modes(run)
    memories = [tensor.memory for tensor in map(_tensor, given) if tensor]
    key = function, modes, tuple(map(memories.index, memories)), *keywords, *map(_kind, given)
    if (known := state.recordings.get(key)) and _fits(run, known, given):
        return _replay(run, known, given)
    nodes, start, paths = list(map(_node, given)), run.tick(), run.guard
    lookups, stores, writes, events = len(run.lookups), len(run.stores), len(tape.writes), _events(run)
    result = inline()
    if run.work() - work < LIMITS.costly_call:
        state.cheap.add(function.definition)
    elif (
        (paths, modes, events) == (run.guard, _modes(run), _events(run))
        and min(run.stores[stores:], default=start) >= start
        and all(_is_private(write, start) for write in tape.writes[writes:])
        and all(type(each) in _COPIED for each in _parts([result]))
    ):
        read = _first_reads(run.lookups[lookups:], start)
        states = _states([value for _, _, value, _ in read])
        kept = _mapped(result, lambda part: part if part in given else _anew(part, lambda node: node))
        state.recordings[key] = Recording(_cut(run, start, given, result), given, nodes, kept, read, states)
    return result


def _first_reads(lookups: list[Lookup], start: int) -> list[Lookup]:
    """Of what is older than the call."""
    return list({(id(each[0]), each[1]): each for each in reversed(lookups) if each[3] < start}.values())


def _modes(run: Run) -> Hashable:
    state = session(run)
    return state.tape.grad, state.tape.inference, state.tape.checked, state.autocast


def _events(run: Run) -> int:
    return len(session(run).tape.hazards) + len(session(run).tape.backwards) + len(run.too_costly)


def _is_new(tensor: Tensor, start: int) -> bool:
    source = tensor.memory.unknown_source
    if tensor.is_parameter or source is None or source.site is None:
        return tensor.memory.born > start and not tensor.is_parameter
    return bool(source.site.frame.time > start)


def _is_private(write: Write, start: int) -> bool:
    """Whether it can harm nothing, in this call or a later one."""
    memory = write.tensor.memory
    is_saved = bool(memory.saves) and memory.saves[0].time < write.time
    return not memory.proven or (_is_new(write.tensor, start) and not is_saved)


def _cut(run: Run, start: int, given: list[Value], result: Value) -> segments.Segment:
    returned, inputs = _parts([result]), {tensor.memory for tensor in map(_tensor, given) if tensor}
    outputs = [each for each in map(_tensor, returned) if each and (each.memory in inputs or _is_new(each, start))]
    return segments.cut(session(run).tape, start, outputs, list(map(_node, returned)))


def _parts(values: list[Value]) -> list[Value]:
    """Some values, and all that they contain."""
    found = list(values)
    for each in found:
        found += _inner(each) if len(found) < LIMITS.items else ()  # a list can hold itself
    return found


def _inner(value: Value) -> Iterable[Value]:
    if type(value) is Choice:
        return [option for _, option in value.options]
    return value.items if type(value) is Sequence else value.entries.values() if type(value) is Mapping else ()


def _tensor(value: Value) -> Tensor | None:
    reference = value.as_tensor if type(value) is Unknown else value
    return reference.tensor if type(reference) is TensorValue else None


def _node(value: Value) -> Node | None:
    if tensor := _tensor(value):
        return tensor.base.node
    return value.provenance.node if type(value) is Unknown and value.provenance else None


def _kind(value: Value) -> Hashable:
    """Equal for arguments that a call treats alike."""
    if type(value) is Unknown and any(is_stored(value, each) for each in value.members.values()):
        return value
    if tensor := _tensor(value):
        limits = tensor.inference, tensor.hidden, tensor.restriction and tensor
        return type(value) is Unknown, tensor.base.needs, tensor.layout, tensor.dtype, tensor.device, limits
    if type(value) is Unknown and not (value.hint or value.usual or value.recipe or isinstance(value.key, str)):
        return value.kind, value.provenance and (value.provenance.needs, value.provenance.parameter)
    if type(value) is Const:
        return value.count.counter if value.count else (type(value.value).__name__, value.value)
    if type(value) is Choice:
        return tuple(guard for guard, _ in value.options)
    if type(value) is Sequence:
        return value.kind, len(value.items), value.open, tuple(value.present or ())
    return tuple(value.entries) if type(value) is Mapping else value


def _outcomes(values: Iterable[Value]) -> list[list[bool]]:
    """How the tests of loops' counters come out."""
    return [each.count.counter.outcomes(each.count.at) for each in values if type(each) is Const and each.count]


def _states(values: list[Value]) -> list[object]:
    found: list[object] = []
    for value in values:
        found.append(None if type(value) is Unknown and is_reading(value) else value)
        if type(value) is TensorValue:
            base = value.tensor.base
            found += base.needs, base.node, base.dtype, base.device
        elif type(value) is Sequence or type(value) is Mapping:
            found += [each for each in _inner(value) if not is_reading(each)]
    return found


def _fits(run: Run, recording: Recording, given: list[Value]) -> bool:
    return (
        run.logic.implies(run.guard, recording.segment.paths)
        and _outcomes(given) == _outcomes(recording.given)
        and recording.states == _states([table.get(name, MISSING) for table, name, _, _ in recording.lookups])
    )


def _mapped(value: Value, change: Callable[[Value], Value] = lambda same: same, depth: int = LIMITS.recursion) -> Value:
    """A copy of a result's containers, with its other parts changed."""
    if type(value) is Choice:
        return Choice([(guard, _mapped(option, change, depth)) for guard, option in value.options])
    if type(value) is Sequence and depth:
        items, present = [_mapped(item, change, depth - 1) for item in value.items], value.present and [*value.present]
        return Sequence(value.kind, items, present, value.open, value.born, value.time, value.fields, value.cls)
    if type(value) is Mapping and depth:
        entries = {key: _mapped(item, change, depth - 1) for key, item in value.entries.items()}
        return Mapping(entries, value.open, value.born, value.time, is_dotted=value.is_dotted)
    return change(value)


def _anew(value: Value, node_for: Callable[[Node | None], Node | None]) -> Value:
    """An unknown that depends on tensors is another one in each call. Its caller may yet take it for a tensor."""
    if type(value) is not Unknown or value.provenance is None or value.as_tensor:
        return value
    made, old = Unknown(value.reason, value.site, value.kind), value.provenance
    made.provenance = Provenance(node_for(old.node), old.needs, holds_tensors=old.holds_tensors)
    made.origin = value.origin
    return made


def _replay(run: Run, recording: Recording, given: list[Value]) -> Value:
    state, inputs = session(run), []
    passed = dict(zip(recording.given, given, strict=True))
    for old, new in passed.items():
        if (source := _tensor(old)) and isinstance(new, Data):
            tensor = (new if isinstance(new, TensorValue) else tensors.as_tensor(run, new)).tensor
            tensor.memory.proven |= source.memory.proven
            inputs.append((source, tensor))
    nodes = {node: _node(new) for node, new in zip(recording.nodes, given, strict=True) if node}
    paste = segments.Paste(state.tape, recording.segment, inputs, nodes)
    state.has_loose_copies |= not paste.is_exact
    for old_tensor in (*(source for source, _ in inputs), *recording.segment.outputs):
        if old_tensor.memory in state.unsure:
            state.doubt(paste.tensor(old_tensor).memory)

    def copied(value: Value) -> Value:
        if value in passed:
            return passed[value]
        if (tensor := _tensor(value)) and tensor in recording.segment.outputs:
            return tensors.wrap(run, paste.tensor(tensor))
        return _anew(value, paste.node)

    run.lookups += recording.lookups
    run.has_replayed = True
    return _mapped(recording.result, copied)
