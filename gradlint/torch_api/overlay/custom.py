"""Custom `autograd.Function`s."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection

from gradlint.autograd import forward, signs
from gradlint.autograd.state import Node, Stale, Tensor, ViewRestriction
from gradlint.interpret import attributes, calls, classes, conditions, containers
from gradlint.interpret.calls import Spread
from gradlint.interpret.choices import each, on_paths
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    FALSE,
    NONE,
    Arguments,
    Class,
    Const,
    Descriptor,
    Function,
    Instance,
    Keywords,
    Model,
    Native,
    Sequence,
    Unknown,
    Value,
)
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.source import ir
from gradlint.torch_api import tensors
from gradlint.torch_api.overlay import casts, modes, modules, refiners
from gradlint.torch_api.session import session
from gradlint.torch_api.tensors import TensorValue


def _remember(slot: str) -> modules.Method:
    def model(run: Run, context: Instance, arguments: Arguments, _: Keywords) -> Value:
        attributes.put(run, context, slot, calls.gathered(run, arguments))
        return NONE

    return model


def _unpack(run: Run, context: Instance, *_: object) -> Value:
    """The payload holds the paths on which the saves are asked for, and so checked."""
    context.payload = run.logic.either(context.payload or NEVER, run.guard)
    return attributes.get(run, context, "<saved>")


READERS = ("saved_tensors", "saved_variables")
SLOTS = {"save_for_backward": "<saved>", "mark_dirty": "<dirty>", "mark_non_differentiable": "<constant>"}
CONTEXT = modules.native_class(
    "FunctionCtx",
    None,
    {**{name: _remember(slot) for name, slot in SLOTS.items()}, "set_materialize_grads": lambda *_: NONE},
)
CONTEXT.attributes |= {name: Descriptor("property", modules.method(name, _unpack)) for name in READERS}


def _marked(run: Run, context: Instance, slot: str) -> set[Tensor]:
    return {tensor for _, tensor in tensors.uses(run, context.attributes.get(slot))}


def _reads_saved(run: Run, cls: Class) -> bool:
    """What was saved is checked only when `backward` asks for it."""
    method = attributes.get(run, cls, "backward")
    if type(method) is not Function:
        return True
    nodes, context = [*ir.walk(method.definition.body.statements)], method.definition.parts()[0].positional[:1]
    owners = {each.value for each in nodes if type(each) is ir.Attribute}
    handed_on = {each.name for each in nodes if type(each) is ir.Name and each not in owners}
    read = {each.name for each in nodes if type(each) is ir.Attribute}
    return any(each.name in handed_on for each in context) or not read.isdisjoint(READERS)


def _needs_grad(run: Run, value: Value) -> Value:
    if type(value) is TensorValue and value.tensor.memory.unknown_source is None:
        return conditions.boolean(run, value.tensor.base.needs)
    return FALSE if type(value) is Const else run.unknown("it says whether an input needs grad", "flag")


def _apply(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    cls, given, site, tape = arguments[0], arguments[1:], run.site, session(run).tape
    assert type(cls) is Class
    inputs = [
        tensors.uses(run, value) for value in given if type(value) is not Sequence and tensors.carries_data(run, value)
    ]
    node = forward.record(tape, cls.name, inputs, keeps=False)
    context = classes.new_instance(run, CONTEXT)
    needs = (_needs_grad(run, value) for value in given)
    context.attributes["needs_input_grad"] = containers.sequence(run, "tuple", [*needs], Spread in map(type, given))
    separate = classes.lookup(run, cls, "setup_context") is not None
    with modes.scoped(run, grad=NEVER):
        result = calls.call_method(run, cls, "forward", given if separate else [context, *given], keywords)
        if separate:
            calls.call_method(run, cls, "setup_context", [context, calls.gathered(run, given), result], {})
    run.site = site
    if node is None:
        return result
    node.time = run.tick()
    dirty, constant = _marked(run, context, "<dirty>"), _marked(run, context, "<constant>")
    result, outputs = attach(run, result, node, {tensor for found in inputs for _, tensor in found}, dirty, constant)
    saved = tensors.uses(run, context.attributes.get("<saved>"))
    node.keeps = bool(saved) and _reads_saved(run, cls)
    for guard, tensor in saved if node.keeps else ():
        for save in forward.save(tape, node, [(guard, tensor)], ALWAYS, "result" if tensor in outputs else "operand"):
            save.is_direct = tensor not in outputs or any(tensor is each for found in inputs for _, each in found)
    kept = [value for name, value in context.attributes.items() if name not in SLOTS.values()]
    for _, tensor in tensors.inside(run, kept):  # `backward` may need their old values, or share them on purpose
        session(run).doubt(tensor.memory)
    forward.on_backward(tape, node, functools.partial(_run_backward, run, cls, context, node, [*outputs.values()]))
    return result


def attach(
    run: Run,
    result: Value,
    node: Node,
    given: Collection[Tensor],
    dirty: Collection[Tensor] = (),
    constant: Collection[Tensor] = (),
) -> tuple[Value, dict[Tensor, Tensor]]:
    """Make what `forward` returned the outputs of the Function's node. Also returns each tensor's output."""
    tape, logic = session(run).tape, run.logic
    outputs: dict[Tensor, Tensor] = {}

    def output(value: Value) -> Value:
        if type(value) is Sequence and value.present is None:
            return containers.sequence(run, value.kind, [each(run, item, output) for item in value.items])
        found = tensors.uses(run, value) if isinstance(value, (TensorValue, Unknown)) else []
        if not found or found[0][1] in constant or found[0][1].dtype in forward.NOT_DIFFERENTIABLE:
            return value
        source = tensor = found[0][1]
        if source in dirty:
            forward.write(tape, source, "function", node.operation, node)
        else:
            tensor = forward.detached(tape, source, node.operation)
            tensor.node, tensor.needs = node, ALWAYS if node.guard == run.guard else node.guard
            tensor.leaf = logic.negate(tensor.needs)
            if source in given or source.is_view or source.memory.is_viewed:
                tensor.restriction = ViewRestriction(
                    "function", ALWAYS, run.tick(), run.site, node.operation, None if value is result else (tensor, 0)
                )
            elif signs.plain(source.operation) == "linear" and source.layout.sizes is None:
                session(run).doubt(source.memory)  # it is a view if it has a bias and more than two dimensions
        outputs[source] = tensor
        return tensors.wrap(run, tensor)

    return each(run, result, output), outputs


def _run_backward(
    run: Run,
    cls: Class,
    context: Instance,
    node: Node,
    outputs: list[Tensor],
    guard: Guard,
    gradient_of: Callable[[Tensor], Tensor],
) -> None:
    site, tape, escaped = run.site, session(run).tape, len(run.escaped)
    gradients: Arguments = [tensors.wrap(run, gradient_of(output)) for output in outputs]
    with modes.scoped(run, grad=NEVER):
        on_paths(run, guard, lambda: calls.call_method(run, cls, "backward", [context, *gradients], {}))
    run.site = site
    is_lost = run.abandoned or context.rest or context in run.escaped[escaped:]  # to unknown code, or a computed name
    if node.saves and not is_lost and (unread := run.logic.without(run.under(guard), context.payload or NEVER)):
        for hazard in [it for it in tape.hazards if type(it) is Stale and it.save.node is node]:
            hazard.guard = run.logic.without(hazard.guard, unread)
            if not hazard.guard:
                tape.hazards.remove(hazard)


def _custom_forward(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """`custom_fwd`. With `cast_inputs`, under autocast, `forward` gets casts of its arguments and runs without it."""
    if not arguments:
        return Native("custom_fwd", lambda run, given, _: _custom_forward(run, given, keywords))
    function, dtype = arguments[0], keywords.get("cast_inputs", NONE)

    def cast(run: Run, given: Arguments, named: Keywords) -> Value:
        given = [casts.floats_to(run, value, dtype) for value in given]
        with modes.scoped(run, autocast=NEVER):
            return calls.call(run, function, given, named)

    def wrapper(run: Run, given: Arguments, named: Keywords) -> Value:
        on = session(run).autocast
        return refiners.either(
            run, on, lambda: cast(run, given, named), lambda: calls.call(run, function, given, named)
        )

    return function if dtype is NONE else Native("custom_fwd", wrapper, binds=True)


MODELS: dict[str, Model] = dict.fromkeys(("torch.amp.custom_fwd", "torch.cuda.amp.custom_fwd"), _custom_forward)
FUNCTION = Class("Function", attributes={"apply": Descriptor("classmethod", Native("apply", _apply))})
