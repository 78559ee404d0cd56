"""Code that is not modelled. It invents no save, alias or write; its result depends on its tensor arguments."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from gradlint.autograd import backward, forward
from gradlint.autograd.state import Device, Node, Tensor, Uses
from gradlint.index import effects
from gradlint.index.summary import Scope
from gradlint.interpret import attributes, containers, shortcuts
from gradlint.interpret.choices import options
from gradlint.interpret.handlers import REPORTS
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    FROM_OUTSIDE,
    Arguments,
    Bound,
    Choice,
    External,
    Function,
    Instance,
    Keywords,
    Mapping,
    Native,
    Sequence,
    Unknown,
    Value,
)
from gradlint.model.guards import ALWAYS, NEVER
from gradlint.operators import table
from gradlint.source import ir
from gradlint.source.bindings import last_name
from gradlint.torch_api import stand_ins, tensors, unknown_methods
from gradlint.torch_api.frameworks import transformers
from gradlint.torch_api.overlay import arrays, distributions, modules, processes, training
from gradlint.torch_api.session import UNKNOWN_CALL, Provenance, session
from gradlint.torch_api.tensors import TensorValue

OBSERVERS = ("logging.", "warnings.", "json.", "os.", "time.", "matplotlib.", "wandb.", "torch.save", "pickle.")
"""Calls that only look at their arguments."""
MAY_BE_RESET = "its module went into an unknown call"


def unknown_from(run: Run, values: list[Value], reason: str) -> Unknown:
    result = run.unknown(reason)
    stand_ins.note_escape(values)
    run.escaped += values
    if found := tensors.inside(run, values):
        tape = session(run).tape
        grad, tape.grad = tape.grad, ALWAYS  # no operation happens here: the value is one of those found
        node = forward.record(tape, "", [found], keeps=False)
        tape.grad = grad
        result.provenance = Provenance(node, node.guard if node else NEVER, device=_gpu_of(found))
    return result


def escaped_graphs(run: Run) -> set[Node]:
    """The nodes that can come back out of unknown code. The others were only ever held by variables."""
    state = session(run)
    while run.escaped:
        for _, each in tensors.references(run, [run.escaped.pop()], deep=False, enclosed=_captured):
            node = each.provenance and each.provenance.node if isinstance(each, Unknown) else each.tensor.base.node
            pending = [node] if node else []
            while pending:
                if (node := pending.pop()) not in state.escaped_nodes:
                    state.escaped_nodes.add(node)
                    pending += [edge.node for edge in node.edges]
    return state.escaped_nodes


def _captured(value: Value) -> Iterable[Value]:
    if type(value) is Bound:
        return value.function, value.receiver
    if type(value) is Native:
        return (value.attributes or {}).values()  # as the arguments of a `partial`
    return value.scope.variables.values() if type(value) is Function else ()


def _gpu_of(found: Uses) -> Device:
    """Unknown code is taken to leave a tensor on its GPU, though it may move one that is on the CPU."""
    device = forward.common_device([tensor for _, tensor in found])
    return None if device == "cpu" else device


def call(run: Run, callee: Value, arguments: Arguments, keywords: Keywords, reason: str) -> Value:
    state, given = session(run), [*arguments, *keywords.values()]
    if type(callee) is External and callee.name.startswith(OBSERVERS):
        tensors.inside(run, given)
        return run.unknown(reason)
    if "target" in keywords and processes.follow(run, callee, keywords):
        return run.unknown(reason)
    if callee in state.callables:
        return state.callables[callee](run, arguments, keywords)
    if (
        type(callee) is Unknown
        and callee.parent
        and (own := transformers.method_of_unknown(run, callee.parent, callee.key))
    ):
        return own
    receiver = callee.parent if type(callee) is Unknown and type(run.site.first) is not Instance else None
    is_method = type(callee) is Unknown and receiver is not None and run.site.first is not None
    if type(callee) is Unknown:
        reason = callee.reason if not is_method else f"the method `{callee.key}` of an unknown object is called"
        if (
            is_method
            and receiver is not None
            and (own := unknown_methods.call(run, receiver, callee.key, arguments, keywords))
        ):
            return own
    lent = [each.function.definition.name for each in given if type(each) is Bound and type(each.function) is Function]
    for name in [*lent, *([str(callee.key)] if type(callee) is Unknown and is_method else [])]:
        state.unknown_methods[name] = state.unknown_methods.get(name) or run.library.is_training()
    stand_ins.note_escape([*given, receiver])
    run.escaped += [*given, receiver or callee]
    if type(callee) is External and callee.name in ("eval", "exec"):
        run.escaped += [value for frame in (run.frame, *run.modules.values()) for value in frame.variables.values()]
    found = tensors.inside(run, [*given, receiver] if is_method and receiver else given)
    for _, tensor in found:
        state.doubt(tensor.memory)
    if run.site.node is run.discarded and any(tensor.has_graph() for _, tensor in found):
        state.graph_lent_at = run.clock  # a call whose result is not used is there to store or to change something
    if run.site.node is run.discarded and is_method and receiver:
        _renew_tensors(run, receiver, str(getattr(callee, "key", "")))
    model = None if type(callee) is not Unknown else receiver if callee.key == "forward" else callee
    model = None if _builds_layer(run, callee, found) or getattr(callee, "key", None) == "__class__" else model
    is_tokenizer = "return_tensors" in keywords  # or another of transformers' processors, which have no weights
    model = None if is_tokenizer or _is_inherited_method(run, callee) else model
    is_fed = bool(found) or (bool(given) and model in state.stand_ins)  # what has `parameters()` is given tensors
    weight = stand_ins.weights(run, model) if model and is_fed and (model is receiver or not is_method) else None
    if weight is not None:
        state.model_calls[is_recorded := bool(run.under(state.tape.grad))] = run.tick()
        state.trained_inside.update(_wrapped(run, [model]) if is_recorded else ())
    elif type(callee) is Function and callee.definition in run.with_weights and arguments:
        weight = _unread_weights(run, arguments[0])
    # A call that a sketch has given up may use weights that it is not handed.
    unseen = run.condition("weights were not seen") if _is_given_up(run, callee) else NEVER
    state.strangers_need_grad = state.strangers_need_grad or unseen
    if is_tokenizer or (is_method and (_may_give_other_data(run, callee, given) or _may_detach(run, callee, found))):
        found = [
            (path, tensor) for guard, tensor in found if (path := run.logic.both(guard, state.strangers_need_grad))
        ]
    operands = [found, [(ALWAYS, weight)] if weight else []]
    node = forward.record(state.tape, UNKNOWN_CALL, operands, False, unseen and state.strangers_need_grad)
    for _, tensor in tensors.inside(run, _within_reach(run, callee, given)) if node is not None else ():
        state.doubt(tensor.memory)
    if node is not None and weight is None:
        node.may_detach = (
            not is_method and len([value for value in given if tensors.references(run, [value], False)]) == 1
        )
    if node is not None and weight is not None:
        node.operation, node.model, node.keeps = "the model", weight, True
        forward.save(state.tape, node, [(ALWAYS, weight)], ALWAYS, "parameter")
    if type(callee) is External and "freeze" in callee.name.rpartition(".")[2]:
        _lose_gradients(run, given)
    _forget(run, [*given, *([callee.receiver] if type(callee) is Bound else [])])
    state.has_lent_code = state.has_lent_code or any(map(shortcuts.holds_code, given))
    state.has_lent_training = state.has_lent_training or any(_may_train(run, each) for each in given)
    state.altered.update(value for value in (*given, receiver if is_method else None) if type(value) is Unknown)
    result = run.unknown(reason)
    arrays.note_call(run, callee, arguments, keywords, result)
    if type(callee) is External and not found:
        state.made_by[result] = callee.name
    if type(callee) is External or (type(callee) is Unknown and callee.origin == FROM_OUTSIDE):
        result.origin = FROM_OUTSIDE
    if wrapped := _wrapped(run, given):
        state.wrapping[result] = wrapped
    if handed := _weights_among(run, given, found):
        state.given_weights[result] = handed
    if found or weight:
        result.provenance = Provenance(
            node, NEVER if node is None else ALWAYS if node.guard == run.guard else node.guard
        )
        result.provenance.device = _gpu_of(found)
        is_strange = type(callee) is Unknown or any(tensor.memory.is_strange for _, tensor in found)
        is_strange |= bool(wrapped) or any(map(shortcuts.holds_code, given))  # as a solver is handed a model
        result.provenance.is_strange = is_strange and node is None and bool(run.under(state.tape.grad))
        result.provenance.holds_tensors = weight is not None and (not found or any(t.memory.proven for _, t in found))
    return result


def _may_give_other_data(run: Run, method: Value, given: list[Value]) -> bool:
    """As a replay buffer's does. That matters if the object's graph is spent, or it may be no model's output at all."""
    if type(method) is not Unknown or not (method.parent and tensors.has_graph(run, method.parent)):
        return False
    if _is_modelled(str(method.key)) or any(tensors.has_graph(run, it) or tensors.is_tensor(run, it) for it in given):
        return False
    node = method.parent.provenance.node
    behind = backward.reach(session(run).tape, [(node, ALWAYS)]) if node.was_run else ()
    return node.model is not None or any(each.freed for each in behind)


def _may_detach(run: Run, method: Value, given: Uses) -> bool:
    """Whether the project's own methods of that name, one of which this may well be, all detach something."""
    name, is_alone = getattr(method, "key", None), run.stays_local or session(run).receiver is not None
    if is_alone or type(name) is not str or not any(tensor.has_graph() for _, tensor in given) or _is_modelled(name):
        return False
    found = _methods_named(run, name)
    return bool(found) and all("detach" in each.attributes for each in found)


def _is_modelled(method: str) -> bool:
    """Tensors, containers and distributions give what they were made from, and a model what it computes."""
    is_torch = (
        method == "forward" or method in distributions.members() or table.operator(f"Tensor.{method}") is not None
    )
    return is_torch or hasattr(dict, method) or hasattr(list, method)


def _weights_among(run: Run, given: list[Value], found: Uses) -> Uses:
    """The parameters that a call is given, by themselves or in an optimizer. Of a module it might take only some."""
    weights = [use for use in found if use[1].is_parameter]
    for each in given:
        if type(each) is Instance and each.cls.inherits(training.OPTIMIZER):
            weights += training.weights_of(run, each)
        weights += session(run).given_weights.get(each, [])
    return [*dict.fromkeys(weights)]


def _wrapped(run: Run, values: Iterable[Value | None]) -> list[Instance]:
    """The modules among these values, and those that went into the unknown ones."""
    found = [option for value in values if value for _, option in options(run, value)]
    sources = (source for each in found if type(each) is Unknown for source in stand_ins.lineage(each))
    inner = [module for source in sources for module in session(run).wrapping.get(source, ())]
    return [*dict.fromkeys([each for each in found if type(each) is Instance and modules.is_module(each)] + inner)]


def _may_train(run: Run, value: Value) -> bool:
    if type(value) is Instance:
        return value.cls.inherits(training.OPTIMIZER)
    function = value.function if type(value) is Bound else value
    return type(function) is Function and shortcuts.is_proven(run, function, effects.may_differentiate)


def _unread_weights(run: Run, module: Value) -> Tensor | None:
    """A module whose call was given up does no worse than an unknown one: one leaf stands for what it has saved."""
    if type(module) is not Instance or not modules.is_module(module):
        return None
    needs = (each.tensor.needs for _, _, each in modules.held_tensors(run, module, "p"))
    return stand_ins.of_module(run, module, reduce(run.logic.either, needs, NEVER))


def _is_given_up(run: Run, callee: Value) -> bool:
    return run.focus is not None and type(callee) is Function and callee.definition in run.too_costly


def _is_inherited_method(run: Run, callee: Value) -> bool:
    """What others call on an object that is no module, and has that from a base without source, is hardly a layer."""
    owner = run.site.first
    if type(owner) is not Instance or type(callee) is not Unknown or callee.key == "forward":
        return False
    is_inherited = owner.cls.opaque and callee.parent is owner.rest is not None
    return is_inherited and not modules.is_module(owner) and owner is not run.frame.receiver


def _builds_layer(run: Run, callee: Value, given: Uses) -> bool:
    """A constructor makes a layer, and calls none, if it looks the callee up by name or hands it only weights."""
    function, source = run.frame.function, callee.site.node if type(callee) is Unknown and callee.site else None
    is_named = type(source) is ir.Call and last_name(source) in ("getattr", "eval")
    is_named |= type(callee) is Unknown and type(callee.key) is tuple and type(callee.key[-1]) is not int
    is_constructor = function is not None and function.definition.name == "__init__"
    return is_constructor and (is_named or all(each.is_parameter for _, each in given))


def _within_reach(run: Run, callee: Value, given: list[Value]) -> list[Value]:
    """What else a call may save: what is stored on the callee, its modules' weights and buffers, a lambda's names."""
    found: list[Value] = []
    if type(callee) is Unknown:
        found += [each for each in callee.members.values() if type(each) is TensorValue]
    for module in _wrapped(run, [callee, *given]):
        found += [tensor for _, _, tensor in modules.held_tensors(run, module, "pb")]
    for function in (each for each in given if type(each) is Function and each.definition.name == "<lambda>"):
        names = (each.name for each in ir.walk(function.definition.body.statements) if type(each) is ir.Name)
        found += [value for name in names if type(value := function.scope.variables.get(name)) is TensorValue]
    return found


def _lose_gradients(run: Run, given: list[Value]) -> None:
    """For a package's function that freezes or thaws some of a module's weights, which is then not known of any."""
    for module in _wrapped(run, given):
        for _, _, weight in modules.held_tensors(run, module, "p"):
            forward.set_requires_grad(session(run).tape, weight.tensor, NEVER)
            weight.tensor.memory.is_strange = True


def _forget(run: Run, given: list[Value]) -> None:
    """What the callee could change becomes unknown."""
    for value in given:
        if isinstance(value, (Sequence, Mapping)) and not (
            value.items if isinstance(value, Sequence) else value.entries
        ):
            containers.reopen(value)
        found = (each for _, each in options(run, value) if type(each) is Instance and modules.is_module(each))
        for _, _, module in (part for whole in found for part in modules.walk(run, whole)):
            _forget_state(run, module)


def _renew_tensors(run: Run, owner: Unknown, method: str) -> None:
    """A method may have put other tensors in the place of those that were read from its object and saved."""
    for key, part in list(owner.members.items()):
        tensor = part.as_tensor.tensor if type(part) is Unknown and part.parent is owner and part.as_tensor else None
        if type(key) is str and tensor and tensor.memory.saves and not tensor.is_parameter and method not in REPORTS:
            own = _methods_named(run, method)
            if not own or any(key in each.stored for each in own):
                del owner.members[key]


def _methods_named(run: Run, name: str) -> list[Scope]:
    found = run.graph.scopes_with(name, lambda scope: scope.kind == "method" and scope.name == name)
    return [*map(run.graph.scope, found)]


def _forget_state(run: Run, module: Instance) -> None:
    def reset(value: Value) -> Value:
        return run.unknown(MAY_BE_RESET) if type(value) is TensorValue and value.tensor.has_graph() else value

    for name, held in list(module.attributes.items()):
        if type(held) is TensorValue and held.tensor.is_parameter:
            held.tensor.may_be_frozen = True
            session(run).recast.add(held.tensor.dtype)
        elif type(held) is TensorValue and held.tensor.base.needs:
            attributes.put(run, module, name, run.unknown(MAY_BE_RESET))
        elif isinstance(held, (Choice, Mapping, Sequence)) and tensors.holds_graph(run, [held]):
            attributes.put(run, module, name, containers.with_leaves(run, held, reset))
