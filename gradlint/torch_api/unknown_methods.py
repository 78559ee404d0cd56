"""The methods that mean the same on every model, optimizer, list or dict, also on one that is not known."""

from __future__ import annotations

from gradlint.autograd import backward
from gradlint.interpret import calls, containers
from gradlint.interpret.choices import overwrite
from gradlint.interpret.models import configs
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    NONE,
    TRUE,
    Arguments,
    Keywords,
    Mapping,
    Sequence,
    Unknown,
    Value,
)
from gradlint.model.guards import ALWAYS, NEVER
from gradlint.source import ir
from gradlint.torch_api import arguments as read
from gradlint.torch_api import stand_ins, tensors
from gradlint.torch_api.overlay import training
from gradlint.torch_api.session import session, trained_models
from gradlint.torch_api.tensors import TensorValue

SELF_RETURNING = frozenset({"to", "cuda", "cpu", "train", "eval", "float", "half", "double"})


def _is_zeroed_later(run: Run) -> bool:
    """Whether the code that calls this `step` also calls `zero_grad` on its object, which a scheduler lacks."""
    node, frame = run.site.node, run.frame
    if (node, "zeroed") not in run.conditions:
        owner = ir.dotted(getattr(node, "function", None)).removesuffix("step")
        body = frame.function.definition.body if frame.function else frame.unit.body
        run.conditions[node, "zeroed"] = bool(owner) and f"{owner}zero_grad" in map(ir.dotted, ir.walk(body.statements))
    return bool(run.conditions[node, "zeroed"])


def call(run: Run, receiver: Unknown, name: object, arguments: Arguments, keywords: Keywords) -> Value | None:
    """None if the call is to be treated as any other of unknown code."""
    tape = session(run).tape
    if name in SELF_RETURNING:
        is_given_data = name in ("train", "eval") and any(tensors.carries_data(run, each) for each in arguments)
        return None if is_given_data else receiver
    if name in ("parameters", "named_parameters"):
        weight = TensorValue(stand_ins.weights(run, receiver), 0)
        weight.tensor.needs = run.logic.choose(trained_models(run), weight.tensor.needs, ALWAYS)
        session(run).altered.add(receiver)
        item: Value = (
            weight if name == "parameters" else Sequence("tuple", [run.unknown("it is a name", "text"), weight])
        )
        return Sequence("iterator", [item], open=True)
    if name in ("requires_grad_", "freeze", "unfreeze"):
        given = calls.named(arguments, keywords, "requires_grad")[0]
        wanted = NEVER if name == "freeze" else read.flag(run, given, ALWAYS)
        stand_ins.set_requires_grad(run, receiver, wanted)
        return receiver
    if name == "get" and arguments and _is_key(run, receiver, arguments):
        value = receiver.member(("[]", containers.key_of(arguments[0])))
        if type(value) is Unknown and len(arguments) > 1 and value.hint is None:
            value.hint = arguments[1]
        return value
    if name == "update":
        _add_entries(run, receiver, [*arguments, containers.mapping(run, dict(keywords.items()))])
    if name in configs.MERGES:
        configs.merge_settings(run, receiver)
        return NONE
    if name == "zero_grad":
        receiver.facts["zeroed"], session(run).may_have_cleared = ALWAYS, True
        if receiver in session(run).stand_ins:
            backward.clear_grad(tape, stand_ins.weights(run, receiver))
        for guard, owned in session(run).given_weights.get(receiver, ()):
            backward.clear_grad(tape, owned, guard)
        return NONE
    if name == "backward" and arguments and _is_loss(run, receiver, arguments[0]):
        # As training frameworks offer it. What may yet be a gradient must not count as freed.
        kept: Keywords = {} if tensors.is_tensor(run, arguments[0]) else {"retain_graph": TRUE}
        return calls.call_method(run, arguments[0], "backward", [], keywords | kept)
    if name == "step" and not arguments and tape.backwards and ("zeroed" in receiver.facts or _is_zeroed_later(run)):
        _step(run, receiver)
        return NONE
    return None


def _is_key(run: Run, table: Unknown, arguments: Arguments) -> bool:
    """A queue's `get` takes a flag, and a replay buffer's a size."""
    key = containers.key_of(arguments[0])
    is_number = isinstance(key, (int, float)) and not arguments[1:] and ("[]", key) not in table.members
    return not is_number and not tensors.carries_data(run, arguments[0])


def _is_loss(run: Run, engine: Unknown, given: Value) -> bool:
    """Whether `engine.backward(given)` differentiates its argument. To a tensor that would be the gradient."""
    if engine.is_computed or tensors.is_tensor(run, engine):
        return False
    if tensors.is_tensor(run, given) and run.site.node is not run.discarded and tensors.sizes_of(run, given) != ():
        return False  # a flow's inverse, whose result is used
    return tensors.is_tensor(run, given) or (tensors.has_graph(run, given) and not tensors.has_graph(run, engine))


def _add_entries(run: Run, table: Unknown, given: list[Value]) -> None:
    """It may as well be a meter, which keeps only numbers, so no spent graph is reached through its entries."""
    for guard, key, item in (pair for each in given if type(each) is Mapping for pair in containers.pairs(run, each)):
        if tensors.carries_data(run, item):
            entry = run.library.one_of([item], "it went into an unknown object", is_unlisted=True)
            table.members["[]", key] = overwrite(run, table.member(("[]", key)), entry, ALWAYS, run.under(guard))
            run.library.stored_out_of_sight(table, item)


def _step(run: Run, optimizer: Unknown) -> None:
    state = session(run)
    if not (owned := state.given_weights.get(optimizer)):
        return stand_ins.step(run, optimizer)
    state.trained.update(weight for _, weight in owned if len(owned) == 1)
    training.update(run, owned)
