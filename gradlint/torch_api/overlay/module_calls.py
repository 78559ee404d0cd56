"""Calling a module, and the hooks around the call."""

from __future__ import annotations

import functools

from gradlint.autograd import forward
from gradlint.autograd.state import ViewRestriction
from gradlint.interpret import calls, classes, containers, operators
from gradlint.interpret.calls import named
from gradlint.interpret.choices import each, on_paths, options, overwrite
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    NONE,
    TRUE,
    Arguments,
    Bound,
    Const,
    Descriptor,
    Function,
    Instance,
    Keywords,
    Mapping,
    Native,
    Options,
    Sequence,
    Unknown,
    Value,
)
from gradlint.model.guards import ALWAYS, Guard
from gradlint.source import ir
from gradlint.torch_api import tensors
from gradlint.torch_api.overlay.hooks import handle, register
from gradlint.torch_api.overlay.modules import (
    MODULE,
    Method,
    State,
    method,
    state_of,
)
from gradlint.torch_api.session import session
from gradlint.torch_api.tensors import TensorValue


def hooking(kind: str) -> Method:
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
    return hooking(kind)(run, holder, arguments, keywords)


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


def switch_off_hooks(run: Run, module: Instance, kind: str) -> None:
    hooks = state_of(module).hooks
    hooks[:] = [(kind, run.logic.without(it[1], run.guard), it[2]) if it[0] == kind else it for it in hooks]


def hook_table(kind: str) -> Descriptor:
    """Taking any hook out of it, or putting an empty one in its place, is taken to remove them all."""

    def clear(run: Run, module: Instance, *_: object) -> Value:
        switch_off_hooks(run, module, kind)
        session(run).recordings.clear()
        return NONE

    def assign(run: Run, module: Instance, arguments: Arguments, _: Keywords) -> Value:
        return clear(run, module) if type(table := arguments[0]) is Mapping and not table.entries else NONE

    def read(run: Run, module: Instance, *_: object) -> Value:
        table = run.unknown("it is a table of hooks", "mapping")
        table.members |= dict.fromkeys(("clear", "pop", "popitem"), Bound(method("clear", clear), module))
        return table

    return Descriptor("property", method("hooks", read), method("hooks", assign))
