"""Backward passes, optimizers and the gradient scaler."""

from __future__ import annotations

from functools import partial

from gradlint.autograd import backward, forward, second_order, strides
from gradlint.autograd.state import Backward, Forbidden, Node, Uses
from gradlint.interpret import calls, containers, iteration, loops, operators
from gradlint.interpret.calls import named
from gradlint.interpret.choices import on_paths
from gradlint.interpret.models import builtins
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    MISSING,
    NONE,
    TRUE,
    Arguments,
    Const,
    Instance,
    Keywords,
    Mapping,
    Model,
    Sequence,
    Value,
    integer,
)
from gradlint.model.guards import ALWAYS
from gradlint.torch_api import arguments as read
from gradlint.torch_api import first_times, tensors
from gradlint.torch_api.overlay import hooks, modes, module_tensors, modules
from gradlint.torch_api.overlay.modules import Method, native_class
from gradlint.torch_api.session import UNKNOWN_CALL, session

OPTIMIZERS = (
    "Adadelta", "Adafactor", "Adagrad", "Adam", "Adamax", "AdamW", "ASGD", "LBFGS", "Muon", "NAdam", "RAdam",
    "RMSprop", "Rprop", "SGD", "SparseAdam", "ZeroRedundancyOptimizer",
)  # fmt: skip
_HOOKS = "_optimizer_step_{}_hooks"


def _differentiate(
    run: Run, roots: Value | None, retain: Value | None, create: Value | None, inputs: Value | None, accumulate: bool
) -> Backward:
    tape = session(run).tape
    retained = read.flag(run, retain, read.flag(run, create))
    if loops.is_decided_anew(run, retained):  # such as `item != items[-1]`, which holds until the last pass
        retained = ALWAYS
    goals = None
    if inputs is not None and inputs is not NONE:
        goals = tensors.uses(run, inputs if tensors.peek(run, inputs) else iteration.items(run, inputs))
    starts = tensors.uses(run, roots, prove=True)
    if any(tensor.memory.is_strange for _, tensor in starts):
        session(run).stranger_used_at = run.clock
    first = len(tape.writes)
    done = backward.backward(tape, starts, retained, goals, accumulate)
    if read.flag(run, create):  # a hook or a custom `backward` then runs with grad mode on, and may save what it writes
        tape.risks += [(write.guard, write) for write in tape.writes[first:]]
    first_times.note_backward(run, done)
    behind = done.reached if goals is None else backward.reach(tape, done.starts)
    is_opaque = any(node.model or node.operation == UNKNOWN_CALL for node in behind)
    session(run).has_opaque_pass |= is_opaque or bool(run.truncated) or not done.starts
    if run.truncated:  # a call that was not followed may have cut the graph
        tape.hazards = [hazard for hazard in tape.hazards if getattr(hazard, "backward", None) is not done]
    for node, guard in done.reached.items():
        if accumulate and (inner := session(run).retaining.get(node)):
            inner.grad, inner.has_grad = None, run.logic.either(inner.has_grad, guard)
        leaf = node.accumulates
        if leaf is not None and accumulate:
            if leaf.grad is not None:  # without a graph of its own, the new gradient is added to it in place
                added = run.logic.without(guard, read.flag(run, create))
                on_paths(run, added, partial(module_tensors.write_gradient, run, leaf, "backward"))
            leaf.grad = None
            if leaf.is_parameter and leaf.memory.unknown_source is not None:
                leaf.leaf = run.logic.either(leaf.leaf, guard)
    return done


def _graphs(run: Run, done: Backward, seeds: Value | None, create: Value | None) -> dict[Node, Node]:
    created = read.flag(run, create)
    return second_order.differentiate(session(run).tape, done, tensors.uses(run, seeds), created) if created else {}


def _accumulate(run: Run, roots: Value | None, given: list[Value | None]) -> Value:
    seeds, retain, create, inputs = given
    done = _differentiate(run, roots, retain, create, inputs, accumulate=True)
    for node, graph in _graphs(run, done, seeds, create).items():
        if (leaf := node.accumulates) is not None:
            leaf.grad = tensors.wrap(run, forward.allocate(session(run).tape, leaf.layout, leaf.dtype, "grad", graph))
    return NONE


def backward_method(run: Run, root: Value, arguments: Arguments, keywords: Keywords) -> Value:
    seed, retain, *rest = named(arguments, keywords, "gradient", "retain_graph", "create_graph", "inputs")
    return _accumulate(run, root, [seed, retain or keywords.get("retain_variables"), *rest])  # its name in torch 0.1


def _backward_function(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    roots, *rest = named(arguments, keywords, "tensors", "grad_tensors", "retain_graph", "create_graph")
    return _accumulate(run, roots, [*rest, keywords.get("inputs")])


def _grad(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    tape = session(run).tape
    names = ("outputs", "inputs", "grad_outputs", "retain_graph", "create_graph")
    roots, inputs, seeds, retain, create = named(arguments, keywords, *names)
    is_by_name = type(inputs) is Mapping
    inputs = calls.call_method(run, inputs, "values", [], {}) if inputs and is_by_name else inputs
    single = inputs is None or tensors.is_tensor(run, inputs) or tensors.carries_data(run, inputs)
    wanted = containers.sequence(run, "tuple", [inputs or NONE]) if single else iteration.items(run, inputs or NONE)
    done = _differentiate(run, roots, retain, create, wanted, accumulate=False)
    graphs = _graphs(run, done, seeds, create)
    may_be_none = keywords.get("allow_unused") is TRUE and "materialize_grads" not in keywords
    may_be_none &= not session(run).has_opaque_pass
    edges = [edge for node in done.reached for edge in node.edges]
    used = {node for node, _ in done.starts} | {edge.node for edge in edges}
    handed_on = {edge.node for edge in edges if edge.hands_on}

    def gradient(of: Value) -> Value:
        source = tensors.peek(run, of)
        if may_be_none and source and source.memory.unknown_source is None and source.base.node not in used:
            return NONE
        shape = strides.Layout(source.layout.sizes) if source else strides.UNKNOWN
        node = graphs.get(source.base.node) if source and source.base.node else None
        tensor = forward.allocate(tape, shape, (source and source.dtype) or "float", "autograd.grad", node)
        tensor.device = source.device if source else None
        if source and source.base.node in handed_on:
            session(run).doubt(tensor.memory)  # it may be expanded, or be another tensor's gradient too
        return tensors.wrap(run, tensor)

    gradients = [(guard, gradient(value)) for guard, value in containers.entries(run, wanted)]
    found = containers.from_entries(run, "tuple", gradients, wanted.open)
    return run.library.unknown_from([found], "they are gradients by name") if is_by_name else found


def _add_group(run: Run, optimizer: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    group, groups = builtins.sole(arguments, keywords), optimizer.attributes.get("param_groups")
    if type(group) is Mapping and type(groups) is Sequence:
        given = containers.get_entry(run, group, Const("params"))
        found = (
            containers.sequence(run, "list", [given]) if tensors.is_tensor(run, given) else iteration.items(run, given)
        )
        weights = containers.from_entries(run, "list", containers.entries(run, found), found.open)
        if found.open:  # as an unknown model's own `parameters()` is; a module around it may train only its other parts
            session(run).trained.update(item.tensor for item in found.items if type(item) is tensors.TensorValue)
        containers.append(run, groups, containers.mapping(run, {**group.entries, "params": weights}, is_open=True))
    return NONE


def _initialize(run: Run, optimizer: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    optimizer.attributes["param_groups"] = containers.sequence(run, "list", [])
    optimizer.attributes |= {name: keywords.get(name, NONE) for name in ("fused", "max_iter")}
    given = iteration.items(run, named(arguments, keywords, "params")[0] or NONE)
    if any(type(item) is Mapping for item in given.items):
        iteration.loop(run, given, lambda group: _add_group(run, optimizer, [group], {}) and None)  # type: ignore[arg-type]
    else:
        _add_group(run, optimizer, [containers.mapping(run, {"params": given})], {})
    return NONE


def weights_of(run: Run, optimizer: Instance) -> Uses:
    found = tensors.references(run, [optimizer.attributes.get("param_groups", NONE)], deep=False)
    own = [(guard, value.tensor) for guard, value in reversed(found) if type(value) is tensors.TensorValue]
    return own + [(ALWAYS, leaf) for module, leaf in session(run).half_read.items() if _owns_all(run, own, module)]


def _owns_all(run: Run, own: Uses, module: Instance) -> bool:
    """Which of a module's weights an unread call has saved is not known, so only a step on all is sure to hit one."""
    trained = {each.tensor for _, _, each in modules.held_tensors(run, module, "p") if each.tensor.needs}
    return trained <= {weight for _, weight in own}


def _step(run: Run, optimizer: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    site = run.site
    (closure,) = named(arguments, keywords, "closure")
    repeats = any(cls.name == "LBFGS" for cls in (optimizer.cls, *optimizer.cls.ancestors))
    bumps = read.flag(run, optimizer.attributes.get("fused")) != ALWAYS
    result: Value = NONE
    run.unresolved[site.node] = optimizer  # should it write nothing, its weights may not have been seen
    _call_hooks(run, optimizer, "pre")
    for _pass in range(2 if repeats and integer(optimizer.attributes.get("max_iter")) != 1 else 1):
        if closure is not None and closure is not NONE:
            with modes.scoped(run, grad=ALWAYS):
                result = calls.call(run, closure, [], {})
        run.site = site
        update(run, weights_of(run, optimizer), bumps, needs_gradient=not repeats)
    _call_hooks(run, optimizer, "post")
    return result


def update(run: Run, weights: Uses, bumps: bool = True, needs_gradient: bool = True) -> None:
    """The writes of one step."""
    tape, entry = session(run).tape, run.guard
    for guard, weight in weights:
        run.guard = backward.step(tape, weight, guard) if needs_gradient else run.under(guard)
        if run.guard:
            write = forward.overwrite(tape, weight, "step", "step", bumps)
            if strides.is_expanded(weight.layout):
                tape.hazards.append(Forbidden(run.guard, write, "expanded", *weight.expansion))
        run.guard = entry


def _add_hook(when: str, run: Run, optimizer: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    table = optimizer.attributes.setdefault(_HOOKS.format(when), Mapping({}))
    assert type(table) is Mapping
    key = Const(len(table.entries))
    containers.set_entry(run, table, key, named(arguments, keywords, "hook")[0] or NONE)
    return hooks.handle(run, lambda: containers.set_entry(run, table, key, MISSING))


def _call_hooks(run: Run, optimizer: Instance, when: str) -> None:
    table, site = optimizer.attributes.get(_HOOKS.format(when)), run.site
    for guard, _, hook in containers.pairs(run, table) if type(table) is Mapping else ():
        given = [optimizer, containers.sequence(run, "tuple", [optimizer]), containers.mapping(run, {})]
        on_paths(run, guard, partial(calls.call, run, hook, given, {}))
        run.site = site


def _zero_grad(run: Run, optimizer: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    for guard, weight in weights_of(run, optimizer):
        on_paths(run, guard, lambda: module_tensors.zero_grad(run, weight, arguments, keywords))  # noqa: B023
    return NONE


def nothing(*_: object) -> Value:
    return NONE


def _plain_state(run: Run, *_: object) -> Value:
    """It holds rates and moments, and none of the weights."""
    return containers.mapping(run, {}, is_open=True)


def _schedule(run: Run, scheduler: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    scheduler.attributes["optimizer"] = named(arguments, keywords, "optimizer")[0] or NONE
    return NONE


def _scale(run: Run, _: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    """A scaler that is disabled, or finds no GPU, returns the loss itself."""
    loss = builtins.sole(arguments, keywords)
    scaled = operators.binary(run, "*", loss, Const(2.0))
    if (copy := tensors.peek(run, scaled)) and (source := tensors.peek(run, loss)):
        session(run).may_alias(copy, source)
    return scaled


def unchanged(run: Run, _: Instance, arguments: Arguments, __: Keywords) -> Value:
    """For a framework's method that wraps each of its arguments."""
    return arguments[0] if len(arguments) == 1 else calls.gathered(run, arguments)


def backward_of_first(run: Run, _: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    """For a framework's method that is given the loss."""
    return backward_method(run, calls.named(arguments, keywords, "loss")[0] or NONE, [], keywords)


_OPTIMIZER_METHODS: dict[str, Method] = {
    "__init__": _initialize,
    "add_param_group": _add_group,
    "load_state_dict": nothing,
    "register_step_post_hook": partial(_add_hook, "post"),
    "register_step_pre_hook": partial(_add_hook, "pre"),
    "state_dict": _plain_state,
    "zero_grad": _zero_grad,
}
OPTIMIZER = native_class("Optimizer", None, _OPTIMIZER_METHODS)
CLASSES = {
    "Optimizer": OPTIMIZER,
    **{name: native_class(name, OPTIMIZER, {"step": _step}) for name in OPTIMIZERS},
}
SCHEDULER = native_class(
    "LRScheduler",
    None,
    {
        **dict.fromkeys(("step", "load_state_dict"), nothing),
        "__init__": _schedule,
        "state_dict": _plain_state,
    },
)
SCHEDULER.opaque = True
SCALER = native_class(
    "GradScaler",
    None,
    {
        **dict.fromkeys(("__init__", "update", "unscale_"), nothing),
        "scale": _scale,
        "step": lambda run, _, given, own: calls.call_method(run, builtins.sole(given, own), "step", [], {}),
    },
)
MODELS: dict[str, Model] = {"torch.autograd.backward": _backward_function, "torch.autograd.grad": _grad}
