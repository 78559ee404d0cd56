"""The weights of models that cannot be read: one leaf stands for all of a model's parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import reduce

from gradlint.autograd import backward, forward, strides
from gradlint.autograd.state import Node, Tensor, Write
from gradlint.interpret.loops import PASSES
from gradlint.interpret.run import Run
from gradlint.interpret.values import Choice, Instance, Mapping, Sequence, Unknown, Value
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.source import ir
from gradlint.source.bindings import last_name
from gradlint.torch_api.session import session, trained_models

PARAMETER_NAMES = ("weight", "bias")
LISTINGS = ("children", "named_children", "modules", "named_modules")


def weights(run: Run, model: Unknown) -> Tensor:
    """The leaf that stands for all parameters of an unknown model."""
    state = session(run)
    if model not in state.stand_ins:
        tensor = state.stand_ins[model] = forward.allocate(state.tape, strides.UNKNOWN, "float", "parameters")
        _make_leaf(run, tensor, run.logic.both(trained_models(run), _unfrozen(run, model.parent)))
        tensor.inference, tensor.memory.unknown_source = NEVER, model
        tensor.leaf = NEVER  # until something shows that it is not frozen
    if parts := state.children.pop(model, None):
        is_trained = reduce(run.logic.either, (each.needs for each in parts))
        state.stand_ins[model].needs = run.logic.both(state.stand_ins[model].needs, is_trained)
    return state.stand_ins[model]


def children(run: Run, listing: Unknown) -> Sequence | None:
    """For a loop right over an unknown model's `children()`: they are frozen if it is, and it freezes with them."""
    site = listing.site
    if site is None or site.node is not run.site.node or type(site.node) is not ir.Call or listing.parent:
        return None
    if (name := last_name(site.node)) not in LISTINGS:
        return None
    session(run).listings.setdefault(run.frame, set()).add(site.node)
    if type(site.first) is not Unknown:
        return None
    found = [listing.derived() for _ in range(PASSES)]
    whole, parts = weights(run, site.first), [weights(run, each) for each in found]
    for part in parts:
        part.needs = whole.needs
    session(run).children[site.first] = parts
    named: list[Value] = [Sequence("tuple", [run.unknown("it is a name", "text"), each]) for each in found]
    return Sequence("iterator", named if name.startswith("named") else [*found], open=True)


def of_module(run: Run, module: Instance, needs: Guard) -> Tensor:
    """The leaf that stands for the parameters which a module has used out of sight."""
    state = session(run)
    if module not in state.half_read:
        state.half_read[module] = weights(run, run.unknown("a call of its module was too costly to follow"))
        _make_leaf(run, state.half_read[module], ALWAYS)
    state.half_read[module].needs = needs
    return state.half_read[module]


def set_requires_grad(run: Run, model: Unknown, wanted: Guard) -> None:
    """For an unknown model, a part of one, or one of its weights."""
    tape, pending = session(run).tape, [model]
    forward.set_requires_grad(tape, weights(run, model), wanted)
    for whole in lineage(model.parent) if wanted != ALWAYS else ():
        weights(run, whole).may_be_frozen = True
    for part in pending:
        if part.as_tensor and part.as_tensor.tensor.is_parameter:
            forward.set_requires_grad(tape, part.as_tensor.tensor, wanted)
        pending += [each for each in part.members.values() if type(each) is Unknown and each.parent is part]


def _unfrozen(run: Run, part: Unknown | None) -> Guard:
    """When none of the models that it lies in is frozen."""
    known = session(run).stand_ins
    return reduce(run.logic.both, (known[each].needs for each in lineage(part) if each in known), ALWAYS)


def _make_leaf(run: Run, tensor: Tensor, wanted: Guard) -> None:
    guard, run.guard = run.guard, ALWAYS
    forward.set_requires_grad(session(run).tape, tensor, wanted)
    run.guard, tensor.is_parameter = guard, True


def is_stand_in(run: Run, tensor: Tensor) -> bool:
    return tensor.is_parameter and session(run).stand_ins.get(tensor.memory.unknown_source) is tensor


def could_be_model(run: Run, value: Unknown) -> bool:
    """Whether an unknown that a module holds was built by a call or handed in, or is a part that has served as one."""
    is_made = value.site is not None and isinstance(value.site.node, (ir.Call, ir.Parameter))
    is_whole = value.parent is None or value in session(run).stand_ins
    return is_made and is_whole and not (value.kind or value.provenance or value.as_tensor)


def lineage(value: Unknown | None) -> Iterator[Unknown]:
    """The value, and what it is an attribute or an item of, outward."""
    while value is not None:
        yield value
        value = value.parent


def note_escape(values: Iterable[Value | None]) -> None:
    """From here on, a tensor may share the memory of a new NumPy array in these values."""
    found, seen = [*values], set[Value]()
    for each in found:
        if type(each) is Unknown:
            for owner in lineage(each):
                owner.kind = "" if owner.kind == "array" else owner.kind
        elif type(each) is Choice:
            found += [option for _, option in each.options]
        elif isinstance(each, (Sequence, Mapping)) and each not in seen:
            seen.add(each)
            found += each.items if isinstance(each, Sequence) else each.entries.values()


def as_parameter(run: Run, tensor: Tensor) -> None:
    """Make a tensor a leaf that needs grad, if it is the `weight` or `bias` of a layer that a package built."""
    state, value = session(run), tensor.memory.unknown_source
    if value is None or value.key not in PARAMETER_NAMES or tensor.node or tensor.base is not tensor or tensor.hidden:
        return
    owners = list(lineage(value))
    maker = state.made_by.get(owners[-1])
    if maker is None or maker.startswith("torch.") or not state.altered.isdisjoint(owners):
        return
    _make_leaf(run, tensor, _unfrozen(run, value))
    tensor.leaf = ALWAYS


def step(run: Run, optimizer: Unknown) -> None:
    """An unknown optimizer that steps after a backward pass owns one of the models that the pass went through."""
    state, entry = session(run), run.guard
    last = state.tape.backwards[-1]
    reached = [node.accumulates for node, guard in last.reached.items() if guard and node.accumulates]
    if not all(is_stand_in(run, weight) for weight in reached):
        return
    state.owns_one_of[optimizer] = set(reached)
    if sum(owned <= set(reached) for owned in state.owns_one_of.values()) >= len(reached):
        state.trained.update(reached)  # there is an optimizer for each
    writes: list[Write] = []
    for weight in reached:
        run.guard = entry
        run.guard = backward.step(state.tape, weight) or entry
        writes.append(forward.overwrite(state.tape, weight, "step", "step"))
        writes[-1].rivals = writes
    run.guard = entry


def leads_to_trained_model(run: Run, start: Node) -> bool:
    """Whether the gradient gets from this node to an unknown model that is known not to be frozen."""
    trained, seen, pending = session(run).trained, {start}, [start]
    while pending and trained:
        node = pending.pop()
        if node.accumulates in trained:
            return True
        pending += (found := {edge.node for edge in node.edges} - seen)
        seen |= found
    return False
