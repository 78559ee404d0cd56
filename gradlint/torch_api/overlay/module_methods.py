"""The methods of `nn.Module`."""

from __future__ import annotations

import functools
from collections.abc import Callable

from gradlint.index import effects
from gradlint.interpret import attributes, calls, classes, conditions, containers, shortcuts
from gradlint.interpret.calls import named
from gradlint.interpret.choices import on_paths, overwrite
from gradlint.interpret.models import builtins, lookups
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Bound,
    Class,
    Const,
    Descriptor,
    Function,
    Instance,
    Keywords,
    Mapping,
    Options,
    Value,
    string,
)
from gradlint.model.guards import Guard
from gradlint.torch_api import tensors
from gradlint.torch_api.overlay import module_calls, module_tensors, wrappers
from gradlint.torch_api.overlay.modules import (
    MODULE,
    Method,
    children,
    held_tensors,
    is_module,
    method,
    state_of,
    walk,
)
from gradlint.torch_api.session import session
from gradlint.torch_api.tensors import TensorValue


def _listing(find: Callable[[Run, Instance, Keywords], list[tuple[Guard, str, Value]]], with_names: bool) -> Method:
    names = ("prefix", "recurse") if with_names else ("recurse",)
    by_position = ("memo", *names) if find is _LISTINGS["modules"] else names

    def model(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
        keywords = dict(zip(by_position, arguments, strict=False)) | keywords
        prefix = string(keywords.get("prefix")) or ""
        if run.focus and module in run.focus.given_up and find in (_LISTINGS["children"], _LISTINGS["modules"]):
            return attributes.get(run, module, "<layers>")  # which leads a sketch back to the call that it gave up
        entries: Options = [
            (
                guard,
                containers.sequence(run, "tuple", [Const(f"{prefix}.{name}".strip(".")), value])
                if with_names
                else value,
            )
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


def _register(kind: str) -> Method:
    def model(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
        key, value = named(arguments, keywords, "name", {"buffers": "tensor", "members": "module"}.get(kind, "param"))
        name = lookups.dynamic_name(run, key or NONE)
        if kind in ("buffers", "members"):
            getattr(state_of(module), kind).add(name)
        if kind == "buffers" and named(arguments, keywords, "name", "tensor", "persistent")[2] is FALSE:
            state_of(module).transient |= {name}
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


def _apply(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    function, seen = builtins.sole(arguments, keywords), set[Class]()
    for guard, _name, member in reversed(walk(run, module)):
        # Initialisers treat layers of one kind alike, so one of each is enough while no weight has been saved.
        if member.cls not in seen or session(run).tape.weights_saved or _assigns(run, function):
            seen.add(member.cls)
            on_paths(run, guard, lambda: calls.call(run, function, [member], {}))  # noqa: B023
    return module


def _submodule(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    found: Value = module
    for name in (string(builtins.sole(arguments, keywords)) or "<unknown>").split("."):
        found = attributes.get(run, found, name)
    return found


def _set_submodule(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    target, layer = named(arguments, keywords, "target", "module")
    path, _, name = (string(target) or "<unknown>").rpartition(".")
    attributes.put(run, _submodule(run, module, [Const(path)], {}) if path else module, name, layer or NONE)
    return NONE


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


def _distinct_children(run: Run, module: Instance, _: Keywords) -> list[tuple[Guard, str, Value]]:
    found: dict[tuple[Guard, Instance], str] = {}
    for guard, name, child in children(run, module):
        found.setdefault((guard, child), name)
    return [(guard, name, child) for (guard, child), name in found.items()]


_LISTINGS: dict[str, Callable[[Run, Instance, Keywords], list[tuple[Guard, str, Value]]]] = {
    "parameters": _tensors_of("pu"),
    "buffers": _tensors_of("b"),
    "children": _distinct_children,
    "modules": lambda run, module, _: [*walk(run, module)],
}
_METHODS: dict[str, Method] = {
    **{name: _listing(find, with_names=False) for name, find in _LISTINGS.items()},
    **{f"named_{name}": _listing(find, with_names=True) for name, find in _LISTINGS.items()},
    **dict.fromkeys(("share_memory", "to_empty"), lambda _, module, *__: module),
    **{
        name: module_tensors.converting(name)
        for name in ("to", "cuda", "cpu", "float", "half", "double", "bfloat16", "type")
    },
    **dict.fromkeys(("add_module", "register_module"), _register("members")),
    **dict.fromkeys(("get_buffer", "get_parameter", "get_submodule"), _submodule),
    "__call__": module_calls.call,
    "__init__": lambda *_: NONE,
    "apply": _apply,
    "eval": lambda run, module, *_: calls.call_method(run, module, "train", [FALSE], {}) and module,
    "load_state_dict": module_tensors.load,
    "register_buffer": _register("buffers"),
    "register_forward_hook": module_calls.hooking("after"),
    "register_forward_pre_hook": module_calls.hooking("before"),
    "register_full_backward_hook": module_calls.hooking("backward"),
    "register_full_backward_pre_hook": module_calls.hooking("before backward"),
    "register_backward_hook": lambda *_: NONE,
    "register_parameter": _register("parameters"),
    "requires_grad_": module_tensors.on_parameters(module_tensors.set_requires_grad),
    "set_submodule": _set_submodule,
    "state_dict": module_tensors.state_dict,
    "train": _train,
    "zero_grad": module_tensors.on_parameters(module_tensors.zero_grad),
}
_PROPERTIES: dict[str, Method] = {
    **wrappers.TABLES,
    "training": lambda run, module, *_: _mode(module, run),
}
MODULE.attributes |= {name: method(name, model) for name, model in _METHODS.items()}
MODULE.attributes |= {name: Descriptor("property", method(name, model)) for name, model in _PROPERTIES.items()}
MODULE.attributes |= {
    "_backward_hooks": module_calls.hook_table("backward"),
    "_forward_hooks": module_calls.hook_table("after"),
    "_forward_pre_hooks": module_calls.hook_table("before"),
}
