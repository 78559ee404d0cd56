"""`nn.Module`: its parameters, modes and hooks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field

from gradlint.autograd import backward, forward, strides
from gradlint.autograd.state import Tensor, ViewRestriction
from gradlint.index import effects
from gradlint.interpret import attributes, calls, classes, conditions, containers, operators, shortcuts
from gradlint.interpret.calls import named
from gradlint.interpret.choices import each, on_paths, options, overwrite
from gradlint.interpret.models import builtins, lookups
from gradlint.interpret.run import Evaluation, Run
from gradlint.interpret.values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Bound,
    Choice,
    Class,
    Const,
    Descriptor,
    Foreign,
    Function,
    Instance,
    Keywords,
    Mapping,
    Native,
    Options,
    Sequence,
    Unknown,
    Value,
    string,
)
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.model.limits import LIMITS
from gradlint.source import ir
from gradlint.torch_api import arguments as read
from gradlint.torch_api import stand_ins, tensors
from gradlint.torch_api.overlay import casts, modes
from gradlint.torch_api.overlay.hooks import handle, register
from gradlint.torch_api.session import session
from gradlint.torch_api.tensors import TensorValue

Method = Callable[[Run, Instance, Arguments, Keywords], Value]
MODULE = Class("Module")


@dataclass(slots=True, eq=False)
class State(Foreign):
    buffers: set[str] = field(default_factory=set)
    parameters: set[str] = field(default_factory=set)
    """What was put into `_parameters`, which need be no `Parameter`, as with the fast weights of meta-learning."""
    members: set[str] = field(default_factory=set)
    """Attributes that were added as submodules, whatever they turned out to be."""
    hooks: list[tuple[str, Guard, Value]] = field(default_factory=list)
    hooked_at: Evaluation | None = None
    """Where it last got a backward hook."""

    def copy(self) -> State:
        return State(set(self.buffers), set(self.parameters), set(self.members), list(self.hooks), self.hooked_at)


def state_of(module: Instance) -> State:
    if type(module.payload) is not State:
        module.payload = State()
    return module.payload


def is_module(value: Value) -> bool:
    return type(value) is Instance and value.cls.inherits(MODULE)


def method(name: str, model: Method) -> Native:
    def bound(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
        receiver = arguments[0] if arguments else NONE
        if type(receiver) is not Instance:
            return run.library.unknown_from(arguments, f"`{name}` is called on an unknown object")
        return model(run, receiver, arguments[1:], keywords)

    return Native(name, bound, binds=True)


def native_class(name: str, base: Class | None, methods: dict[str, Method]) -> Class:
    ancestors = (base, *base.ancestors) if base else ()
    return Class(name, ancestors, {key: method(key, model) for key, model in methods.items()})


def _held(run: Run, module: Instance) -> Iterator[tuple[Guard, str, Value]]:
    for name, slot in list(module.attributes.items()):
        if type(slot) is Choice:
            yield from ((guard, name, value) for guard, value in slot.options if run.under(guard))
        elif type(slot) is not Const:
            yield ALWAYS, name, slot


def children(run: Run, module: Instance) -> Iterator[tuple[Guard, str, Instance]]:
    for guard, name, value in _held(run, module):
        if type(value) is Instance and value.cls.inherits(MODULE):
            yield guard, name, value


def walk(run: Run, module: Instance) -> list[tuple[Guard, str, Instance]]:
    """The module and its descendants, with their name prefixes."""
    found: list[tuple[Guard, str, Instance]] = []
    seen = set()
    pending = [(ALWAYS, "", module)]
    while pending and len(found) < LIMITS.items:
        guard, prefix, current = pending.pop()
        if current not in seen:
            seen.add(current)
            found.append((guard, prefix, current))
            below = [
                (run.logic.both(guard, own), f"{prefix}{name}.", child) for own, name, child in children(run, current)
            ]
            pending += below[::-1]
    return found


def held_tensors(run: Run, module: Instance, kinds: str, recurse: bool = True) -> list[tuple[Guard, str, TensorValue]]:
    """`kinds` holds `p` for parameters, `b` for buffers and `u` for the stand-ins of unknown submodules."""
    found: dict[Tensor, tuple[Guard, str, TensorValue]] = {}
    for outer, prefix, owner in walk(run, module) if recurse else [(ALWAYS, "", module)]:
        buffers, registered = (
            (owner.payload.buffers, owner.payload.parameters) if type(owner.payload) is State else ((), ())
        )
        for guard, name, value in _held(run, owner):
            if type(value) is Unknown and "u" in kinds and stand_ins.could_be_model(run, value):
                weight = stand_ins.weights(run, value)
                found.setdefault(
                    weight, (run.logic.both(outer, guard), f"{prefix}{name}.weight", TensorValue(weight, 0))
                )
            elif (
                type(value) is TensorValue
                and ("p" if value.tensor.is_parameter or name in registered else "b" * (name in buffers) or "-")
                in kinds
            ):
                found.setdefault(value.tensor, (run.logic.both(outer, guard), prefix + name, value))
    return list(found.values())


def _listing(find: Callable[[Run, Instance, Keywords], list[tuple[Guard, str, Value]]], with_names: bool) -> Method:
    def model(run: Run, module: Instance, _: Arguments, keywords: Keywords) -> Value:
        if run.focus and module in run.focus.given_up and find in (_LISTINGS["children"], _LISTINGS["modules"]):
            return attributes.get(run, module, "<layers>")  # which leads a sketch back to the call that it gave up
        entries: Options = [
            (guard, containers.sequence(run, "tuple", [Const(name.rstrip(".")), value]) if with_names else value)
            for guard, name, value in find(run, module, keywords)
        ]
        return containers.from_entries(run, "iterator", entries, module.open or module.cls.opaque or not entries)

    return model


def _mode(module: Instance, run: Run) -> Value:
    return module.attributes.get("training") or conditions.boolean(run, session(run).training)


def _train(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    mode = named(arguments, keywords, "mode")[0] or TRUE
    overriding: tuple[str, ...] = ()
    for guard, prefix, member in walk(run, module):
        if prefix.startswith(overriding):
            continue
        if prefix and type(member.attributes.get("train") or classes.lookup(run, member.cls, "train")) is Function:
            overriding += (prefix,)  # it decides for all inside it, as a frozen backbone does
            on_paths(run, guard, functools.partial(calls.call_method, run, member, "train", [mode], {}))
        else:
            run.stores += [member.time] * (member.attributes.get("training") is not mode)
            member.attributes["training"] = overwrite(run, _mode(member, run), mode, member.born, run.under(guard))
    return module


def _on_parameters(action: Callable[[Run, Tensor, Arguments, Keywords], object]) -> Method:
    def model(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
        for guard, _, value in held_tensors(run, module, "pu"):
            on_paths(run, guard, lambda: action(run, value.tensor, arguments, keywords))  # noqa: B023
        return module

    return model


def _set_requires_grad(run: Run, tensor: Tensor, arguments: Arguments, keywords: Keywords) -> None:
    wanted = read.flag(run, named(arguments, keywords, "requires_grad")[0], ALWAYS)
    forward.set_requires_grad(session(run).tape, tensor, wanted)


def write_gradient(run: Run, weight: Tensor, operation: str) -> None:
    """A write to `.grad` matters once something has saved that."""
    for _, gradient in tensors.uses(run, weight.base.grad):
        if gradient.memory.saves and not session(run).may_have_cleared:
            forward.overwrite(session(run).tape, gradient, "function", operation)


def zero_grad(run: Run, tensor: Tensor, arguments: Arguments, keywords: Keywords) -> None:
    to_none = read.flag(run, named(arguments, keywords, "set_to_none")[0], ALWAYS)
    on_paths(run, run.logic.negate(to_none), lambda: write_gradient(run, tensor, "zero_grad"))
    backward.clear_grad(session(run).tape, tensor, to_none)


def _load(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    state, strict = named(arguments, keywords, "state_dict", "strict")
    names = state.entries if strict is FALSE and type(state) is Mapping and not state.open else None
    if not read.flag(run, keywords.get("assign")):
        rewrite_all(run, module, "pb", "load_state_dict", names)
    return module


def rewrite_all(run: Run, module: Instance, kinds: str, operation: str, names: Container[object] | None = None) -> None:
    """Write a module's tensors with grad mode off, as torch's own methods do."""

    def rewrite(tensor: Tensor) -> None:
        forward.replace_all(forward.write(session(run).tape, tensor, "function", operation, None, True), None)

    with modes.scoped(run, grad=NEVER):
        for guard, name, value in held_tensors(run, module, kinds):
            if names is None or name in names:
                on_paths(run, guard, functools.partial(rewrite, value.tensor))


def may_be_replaced(run: Run, tensor: Tensor) -> None:
    """A move or a cast of its module replaces a buffer that needs grad by a copy, which is no leaf."""
    if tensor.needs and not tensor.is_parameter:
        tensor.leaf = NEVER
        session(run).doubt(tensor.memory)


def _convert(name: str) -> Method:
    """`to`, `cuda`, `half` and their kin, which change a module's tensors where they are."""

    def model(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
        dtypes = [each.name for each in (*arguments, *keywords.values()) if type(each) is tensors.DType]
        dtype = (dtypes[0] or "float") if dtypes else "float" if name == "type" else read.DTYPES.get(name)
        device = casts.destination(run, name, arguments, keywords) if name in ("to", "cuda", "cpu") else None
        is_certain = run.logic.implies(module.born, run.guard)
        for _, _, value in held_tensors(run, module, "pb"):
            tensor = value.tensor
            if dtype != tensor.dtype if dtype else device != "cpu":
                may_be_replaced(run, tensor)
            if dtype and tensor.dtype not in forward.NOT_DIFFERENTIABLE and tensor.dtype != dtype:
                tensor.dtype = dtype if is_certain else "float"
            if device and device != tensor.device:
                tensor.device = device if is_certain else "either" if device != "cpu" or tensor.device else None
            if device != "cpu" and strides.is_expanded(tensor.layout):
                tensor.layout = strides.like(tensor.layout)  # a copy has each element once
        return module

    return model


def _register(kind: str) -> Method:
    def model(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
        key, value = named(arguments, keywords, "name", {"buffers": "tensor", "members": "module"}.get(kind, "param"))
        name = lookups.dynamic_name(run, key or NONE)
        if kind in ("buffers", "members"):
            getattr(state_of(module), kind).add(name)
        for _, buffer in tensors.uses(run, value) if kind == "buffers" and type(value) is TensorValue else ():
            buffer.device = None if buffer.device == "cpu" else buffer.device  # it moves with its module
            buffer.is_parameter &= buffer.memory.retained  # it stays that of a module which holds it already
            session(run).has_trained_buffers |= bool(buffer.needs)
        module.open |= string(key) is None or module.time < run.inexact_since
        attributes.put(run, module, name, value or NONE)
        return NONE

    return model


def buffer(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """`nn.Buffer`, which registers itself under the name that it is assigned to."""
    data = named(arguments, keywords, "data")[0] or NONE
    session(run).new_buffers.add(data)
    return data


def note_attribute(run: Run, module: Instance, name: str, value: Value) -> None:
    if value in session(run).new_buffers and is_module(module):
        session(run).new_buffers.remove(value)
        _register("buffers")(run, module, [Const(name), value], {})


def _assigns(run: Run, callee: Value) -> bool:
    function = callee.function if type(callee) is Bound else callee
    return type(function) is not Function or not shortcuts.is_proven(run, function, effects.only_initialises)


def _apply(run: Run, module: Instance, arguments: Arguments, _: Keywords) -> Value:
    seen: set[Class] = set()
    for guard, _name, member in reversed(walk(run, module)):
        # Initialisers treat layers of one kind alike, so one of each is enough while no weight has been saved.
        if member.cls not in seen or session(run).tape.weights_saved or _assigns(run, builtins.first(arguments)):
            seen.add(member.cls)
            on_paths(run, guard, lambda: calls.call(run, builtins.first(arguments), [member], {}))  # noqa: B023
    return module


def _state_dict(run: Run, module: Instance, _: Arguments, keywords: Keywords) -> Value:
    tape = session(run).tape
    found = held_tensors(run, module, "pb")
    entries: dict[str, Value] = {name: value for _, name, value in found}
    if keywords.get("keep_vars") is not TRUE:
        entries = {name: tensors.wrap(run, forward.detached(tape, v.tensor, "state_dict")) for _, name, v in found}
    return containers.mapping(run, dict(entries.items()), is_open=True)


def _hook(kind: str) -> Method:
    def model(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
        hooks = state_of(module).hooks
        session(run).recordings.clear()
        run.stores.append(module.time)
        own = kind, run.guard, named(arguments, keywords, "hook")[0] or NONE
        hooks.insert(0 if keywords.get("prepend") is TRUE else len(hooks), own)
        if kind.endswith("backward"):
            state_of(module).hooked_at = run.site

        def remove() -> None:
            nonlocal own
            for at in [at for at, hook in enumerate(hooks) if hook is own]:
                own = hooks[at] = kind, run.logic.without(own[1], run.guard), own[2]

        return handle(run, remove)

    return model


def hook_all(kind: str, run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """`register_module_forward_hook` and its kin."""
    holder = session(run).every_module = session(run).every_module or Instance(MODULE, ALWAYS, 0, None)
    return _hook(kind)(run, holder, arguments, keywords)


def _restricted(run: Run, module: Instance, value: Value, in_tuple: bool = False) -> Value:
    """The views that a full backward hook puts in the place of these tensors, which may not be written."""
    tape, operation = session(run).tape, "a full backward hook"
    # Where a container or an installed model calls the layer, the line that hooked it says more.
    is_indirect = run.site is session(run).container_call or run.project.is_installed(run.site.frame.unit.path)
    place = state_of(module).hooked_at if is_indirect else run.site

    def restrict(option: Value) -> Value:
        if type(option) is Sequence and option.kind == "tuple" and option.present is None:
            return containers.sequence(run, "tuple", [_restricted(run, module, item, True) for item in option.items])
        if type(option) is not TensorValue or not run.under(run.logic.both(tape.grad, option.tensor.base.needs)):
            return option
        tensor = forward.view(tape, option.tensor, option.tensor.layout, operation)
        piece = (tensor, 0) if in_tuple else None
        tensor.restriction = ViewRestriction("hook", tape.grad, run.tick(), place, operation, piece)
        return tensors.wrap(run, tensor)

    return each(run, value, restrict)


def _replaced(run: Run, guard: Guard, hook: Value, arguments: Arguments, old: Value) -> Value:
    results: Options = []
    on_paths(run, guard, lambda: results.extend(options(run, calls.call(run, hook, arguments, {}))))
    for own, result in results:
        if result is not NONE and run.under(run.logic.both(guard, own)):
            old = overwrite(run, old, result, run.guard, run.under(run.logic.both(guard, own)))
    return old


def call(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    hooks = module.payload.hooks if type(module.payload) is State else []
    if holder := session(run).every_module:
        hooks = state_of(holder).hooks + hooks
    hooks = [hook for hook in hooks if run.under(hook[1])]
    for kind, guard, hook in hooks:
        if kind == "before":
            given = containers.sequence(run, "tuple", arguments)
            changed = _replaced(run, guard, hook, [module, given], given)
            arguments = containers.exact(run, changed) or [changed] if arguments else []
        elif kind.startswith("computes"):
            on_paths(run, guard, functools.partial(calls.call, run, hook, [module], {}))
        elif kind == "backward":
            arguments = [_restricted(run, module, argument) for argument in arguments]
    site, saves = run.site, session(run).tape.saves
    first = len(saves)
    if module.cls.definition is None:  # the models of torch's own layers read attributes directly
        run.lookups += [(module.attributes, name, value, module.time) for name, value in module.attributes.items()]
    result = calls.call_method(run, module, "forward", arguments, _with_batch(run, module, len(arguments), keywords))
    for save in saves[first:] if any(not kind.startswith("computes") for kind, _, _ in hooks) else ():
        save.is_hooked |= save.node.place is site
    for kind, guard, hook in hooks:
        if kind == "after":
            result = _replaced(run, guard, hook, [module, containers.sequence(run, "tuple", arguments), result], result)
        elif kind.endswith("backward"):
            on_paths(run, guard, functools.partial(_hook_gradient, run, module, kind, hook, result))
            result = _restricted(run, module, result)
    return result


def _with_batch(run: Run, module: Instance, given: int, keywords: Keywords) -> Keywords:
    """In `model(**batch)`, a batch may hold a tensor for any parameter of `forward` that has no other default."""
    batch = keywords.get(calls.MORE_KEYWORDS)
    if type(batch) is not Unknown or not (batch.provenance and batch.provenance.holds_tensors):
        return keywords
    method = classes.lookup(run, module.cls, "forward")
    parameters = method.definition.parts()[0].positional[1 + given :] if type(method) is Function else ()
    free = [p.name for p in parameters if not p.default or (type(p.default) is ir.Constant and p.default.value is None)]
    return {name: operators.subscript(run, batch, Const(name)) for name in free} | keywords


def _hook_gradient(run: Run, module: Instance, kind: str, hook: Value, result: Value) -> None:
    """Hand the gradient of a module's one result to its backward hook."""

    def hand_over(run: Run, gradients: Arguments, _: Keywords) -> Value:
        of_inputs = [run.unknown("it holds the gradients of a module's inputs", "sequence")] * (kind == "backward")
        return calls.call(run, hook, [module, *of_inputs, calls.gathered(run, gradients)], {})

    if type(result) is TensorValue:
        register(run, result.tensor, Native("backward hook", hand_over))


def _submodule(run: Run, module: Instance, arguments: Arguments, _: Keywords) -> Value:
    found: Value = module
    for name in (string(builtins.first(arguments)) or "<unknown>").split("."):
        found = attributes.get(run, found, name)
    return found


def _set_submodule(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    target, layer = named(arguments, keywords, "target", "module")
    path, _, name = (string(target) or "<unknown>").rpartition(".")
    attributes.put(run, _submodule(run, module, [Const(path)], {}) if path else module, name, layer or NONE)
    return NONE


def switch_off_hooks(run: Run, module: Instance, kind: str) -> None:
    hooks = state_of(module).hooks
    hooks[:] = [(kind, run.logic.without(it[1], run.guard), it[2]) if it[0] == kind else it for it in hooks]


def _hook_table(kind: str) -> Descriptor:
    """Taking any hook out of it is taken to remove them all."""

    def model(run: Run, module: Instance, *_: object) -> Value:
        def clear(run: Run, *_: object) -> Value:
            switch_off_hooks(run, module, kind)
            session(run).recordings.clear()
            return NONE

        table = run.unknown("it is a table of hooks", "mapping")
        table.members |= dict.fromkeys(("clear", "pop", "popitem"), Native("clear", clear))
        return table

    return Descriptor("property", method("hooks", model))


def functional_call(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """Calls a module with some of its tensors swapped for others."""
    module, tables, given, options = named(
        arguments, keywords, "module", "parameter_and_buffer_dicts", "args", "kwargs"
    )
    parts = containers.exact(run, tables) or [tables or NONE]
    if type(module) is not Instance or not all(type(part) is Mapping for part in parts):
        return run.library.unknown_call(NONE, arguments, keywords, "the swapped tensors are not known")
    swapped = []
    for _, name, value in (pair for part in parts if type(part) is Mapping for pair in containers.pairs(run, part)):
        path, _dot, last = str(name).rpartition(".")
        owner = _submodule(run, module, [Const(path)], {}) if path else module
        if type(owner) is Instance and last in owner.attributes:
            swapped.append((owner, last, owner.attributes[last]))
            owner.attributes[last] = value
    inputs = containers.exact(run, given) or ([given] if given else [])
    named_inputs = {str(key): value for key, value in options.entries.items()} if type(options) is Mapping else {}
    result = calls.call(run, module, list(inputs), named_inputs)
    for owner, name, value in swapped:
        owner.attributes[name] = value
    return result


def _tensors_of(kinds: str) -> Callable[[Run, Instance, Keywords], list[tuple[Guard, str, Value]]]:
    return lambda run, module, named: [*held_tensors(run, module, kinds, named.get("recurse") is not FALSE)]


_LISTINGS: dict[str, Callable[[Run, Instance, Keywords], list[tuple[Guard, str, Value]]]] = {
    "parameters": _tensors_of("pu"),
    "buffers": _tensors_of("b"),
    "children": lambda run, module, _: [*children(run, module)],
    "modules": lambda run, module, _: [*walk(run, module)],
}
_METHODS: dict[str, Method] = {
    **{name: _listing(find, with_names=False) for name, find in _LISTINGS.items()},
    **{f"named_{name}": _listing(find, with_names=True) for name, find in _LISTINGS.items()},
    **dict.fromkeys(("share_memory", "to_empty"), lambda _, module, *__: module),
    **{name: _convert(name) for name in ("to", "cuda", "cpu", "float", "half", "double", "bfloat16", "type")},
    **dict.fromkeys(("add_module", "register_module"), _register("members")),
    **dict.fromkeys(("get_buffer", "get_parameter", "get_submodule"), _submodule),
    "__call__": call,
    "__init__": lambda *_: NONE,
    "apply": _apply,
    "eval": lambda run, module, *_: calls.call_method(run, module, "train", [FALSE], {}) and module,
    "load_state_dict": _load,
    "register_buffer": _register("buffers"),
    "register_forward_hook": _hook("after"),
    "register_forward_pre_hook": _hook("before"),
    "register_full_backward_hook": _hook("backward"),
    "register_full_backward_pre_hook": _hook("before backward"),
    "register_backward_hook": lambda *_: NONE,
    "register_parameter": _register("parameters"),
    "requires_grad_": _on_parameters(_set_requires_grad),
    "set_submodule": _set_submodule,
    "state_dict": _state_dict,
    "train": _train,
    "zero_grad": _on_parameters(zero_grad),
}
MODULE.attributes = native_class("Module", None, _METHODS).attributes
MODULE.attributes |= {"_forward_hooks": _hook_table("after"), "_forward_pre_hooks": _hook_table("before")}
MODULE.attributes["training"] = Descriptor("property", method("training", lambda run, module, *_: _mode(module, run)))
