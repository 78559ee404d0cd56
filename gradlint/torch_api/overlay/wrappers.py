"""Modules that hold other modules: `Sequential`, the list and dict classes, and wrappers such as DDP."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import partial

from gradlint.autograd import forward, strides
from gradlint.interpret import attributes, calls, containers, iteration, splices
from gradlint.interpret.choices import narrow, overwrite, split_missing
from gradlint.interpret.models import builtins, lookups, methods
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    FALSE,
    MISSING,
    NONE,
    TRUE,
    Arguments,
    Choice,
    Const,
    Instance,
    Keywords,
    Mapping,
    Sequence,
    Slice,
    Value,
    integer,
)
from gradlint.model.guards import ALWAYS, Guard
from gradlint.torch_api import tensors
from gradlint.torch_api.overlay import modules
from gradlint.torch_api.overlay.modules import MODULE, Method, native_class
from gradlint.torch_api.session import session
from gradlint.torch_api.tensors import PARAMETER, TensorValue


def _members(run: Run, holder: Instance) -> list[tuple[Guard, str, Value]]:
    added, found = modules.state_of(holder).members, []
    for name, slot in holder.attributes.items():
        alternatives = [option for _, option in slot.options] if type(slot) is Choice else [slot]
        if name in added or any(map(modules.is_module, alternatives)):
            guard, value = split_missing(run, slot)
            if guard:
                found.append((guard, name, value))
    return found


def _items(run: Run, holder: Instance, *_: object) -> Sequence:
    return containers.from_entries(
        run, "list", [(guard, value) for guard, _, value in _members(run, holder)], holder.open
    )


class _Registered(dict[Hashable, Value]):
    """A module's layers, parameters or buffers by name. What is stored in it is stored in the module."""

    def __init__(self, holder: Instance, names: Iterable[str], register: set[str]) -> None:
        super().__init__({name: holder.attributes[name] for name in names})
        self._holder, self._register = holder, register

    def __setitem__(self, name: Hashable, value: Value) -> None:
        super().__setitem__(name, value)
        if isinstance(name, str):
            self._holder.attributes[name] = value
            self._register.add(name)


def _table(run: Run, holder: Instance, *_: object) -> Mapping:
    layers = _Registered(holder, (name for _, name, _ in _members(run, holder)), modules.state_of(holder).members)
    return Mapping(layers, holder.open, holder.born, holder.time)


def _tensor_table(kind: str, run: Run, holder: Instance, *_: object) -> Mapping:
    names = (name for _, name, _ in modules.held_tensors(run, holder, kind, recurse=False))
    state = modules.state_of(holder)
    held = _Registered(holder, names, state.buffers if kind == "b" else state.parameters)
    return Mapping(held, holder.open or holder.cls.opaque, holder.born, holder.time)


def _add(run: Run, holder: Instance, name: str | None, value: Value, guard: Guard = ALWAYS) -> None:
    added = modules.state_of(holder).members
    name = str(len(added)) if name is None else name
    added.add(name)
    if type(value) is TensorValue and not value.tensor.is_parameter and holder.cls is not SEQUENTIAL:
        value = calls.call(run, PARAMETER, [value], {})  # as ParameterList and ParameterDict do
    holder.open |= holder.time < run.inexact_since
    paths = run.logic.both(run.guard, guard)
    holder.attributes[name] = overwrite(run, holder.attributes.get(name, MISSING), value, holder.born, paths)


def _extend(run: Run, holder: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    found = iteration.items(run, builtins.sole(arguments, keywords))
    for guard, value in containers.entries(run, found):
        _add(run, holder, None, value, guard)
    holder.open |= found.open
    return holder


def _update(run: Run, holder: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    source = builtins.sole(arguments, keywords)
    table = methods.update_from(run, containers.mapping(run, {}), source)
    for guard, key, value in containers.pairs(run, table):
        _add(run, holder, lookups.dynamic_name(run, containers.value_of(run, key)), value, guard)
    holder.open |= table.open
    return holder


def _initialize_sequential(run: Run, holder: Instance, arguments: Arguments, _: Keywords) -> Value:
    if len(arguments) == 1 and type(arguments[0]) is Mapping:
        return _update(run, holder, arguments, {})
    return _extend(run, holder, [calls.gathered(run, arguments)], {})


def _insert(run: Run, holder: Instance, arguments: Arguments, _: Keywords) -> Value:
    later = [name for _, name, _ in _members(run, holder)][integer(builtins.first(arguments)) or 0 :]
    _add(run, holder, None, builtins.first(arguments, 1))
    # Each layer from there on takes the name of the next.
    names = [*later, next(reversed(holder.attributes))]
    layers = [holder.attributes[name] for name in names]
    holder.attributes.update(zip(names, layers[-1:] + layers[:-1], strict=True))
    return holder


def _get_item(run: Run, holder: Instance, arguments: Arguments, _: Keywords) -> Value:
    index = builtins.first(arguments)
    found = containers.get_item(run, _items(run, holder), index)
    if type(index) is not Slice:
        return found
    span = splices.bounds(index)
    if span is None or not holder.cls.inherits(SEQUENTIAL) or containers.exact(run, _items(run, holder)) is None:
        return _like(run, holder, found)
    kept = containers.mapping(run, {name: layer for _, name, layer in _members(run, holder)[span]})
    return _update(run, _like(run, holder, NONE), [kept], {})


def _like(run: Run, holder: Instance, layers: Value) -> Instance:
    made = Instance(SEQUENTIAL if holder.cls.inherits(SEQUENTIAL) else MODULE_LIST, run.guard, run.clock, run.site)
    _extend(run, made, [layers], {})
    return made


def _set_item(run: Run, holder: Instance, arguments: Arguments, _: Keywords) -> Value:
    names, position = [name for _, name, _ in _members(run, holder)], integer(builtins.first(arguments))
    if position is not None and -len(names) <= position < len(names):
        _add(run, holder, names[position], builtins.first(arguments, 1))
    return NONE


def _pop(run: Run, holder: Instance, arguments: Arguments, _: Keywords) -> Value:
    taken, names = _get_item(run, holder, arguments, {}), [Const(name) for _, name, _ in _members(run, holder)]
    gone = containers.get_item(
        run, containers.sequence(run, "list", list(names), holder.open), builtins.first(arguments)
    )
    known = containers.exact(run, gone) if type(gone) is Sequence else [gone]
    if known is None or not all(each in names for each in known):
        holder.attributes |= {name.value: run.unknown("its layer may have been deleted") for name in names}
    for name in (each.value for each in names if each in (known or ())):
        holder.attributes[name] = overwrite(run, holder.attributes[name], MISSING, holder.born)
    return taken


def _joined(run: Run, holder: Instance, arguments: Arguments, _: Keywords) -> Value:
    return _extend(run, _like(run, holder, _items(run, holder)), arguments, {})


def _run_in_order(run: Run, holder: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    state, site, entry = session(run), run.site, run.guard
    value = builtins.sole(arguments, keywords)
    outer, state.container_call = state.container_call, site

    def call(layer: Value) -> None:
        nonlocal value
        run.site = site
        value = overwrite(run, value, calls.call(run, layer, [narrow(run, value)], {}), entry)

    iteration.loop(run, holder, call)
    state.container_call = outer
    return narrow(run, value)


def _through_table(name: str) -> Method:
    def model(run: Run, holder: Instance, arguments: Arguments, keywords: Keywords) -> Value:
        table = _table(run, holder)
        if arguments and (key := lookups.dynamic_name(run, arguments[0])) in table.entries:
            arguments = [Const(key), *arguments[1:]]
        return calls.call(run, methods.DICT.attributes[name], [table, *arguments], keywords)

    return model


def _wrap(run: Run, wrapper: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    attributes.put(run, wrapper, "module", calls.named(arguments, keywords, "module")[0] or NONE)
    finds_unused = keywords.get("find_unused_parameters", FALSE)
    wrapper.attributes["<has sink>"] = FALSE if "static_graph" in keywords else finds_unused
    return NONE


def _call_wrapped(run: Run, wrapper: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    site, result = run.site, calls.call(run, attributes.get(run, wrapper, "module"), arguments, keywords)
    run.site = site
    return _through_sink(run, result) if wrapper.attributes.get("<has sink>") is TRUE else result


def _through_sink(run: Run, result: Value) -> Value:
    """DDP copies all outputs in one node, so a backward pass from any of them runs through the graphs of all."""
    tape = session(run).tape
    node = forward.record(tape, "DDP", [tensors.inside(run, [result])], keeps=False)

    def copy(output: Value) -> Value:
        if type(output) is not TensorValue or not output.tensor.has_graph():
            return output
        source = output.tensor
        made = forward.allocate(tape, strides.like(source.layout), source.dtype, "clone", node)
        forward.inherit(tape, made, [source])
        return tensors.wrap(run, made)

    return containers.with_leaves(run, result, copy)


_LIST_METHODS: dict[str, Method] = {
    "__add__": _joined,
    "__delitem__": _pop,
    "__getitem__": _get_item,
    "__iadd__": _extend,
    "__iter__": _items,
    "__len__": lambda run, holder, *_: containers.length(run, _items(run, holder)),
    "__setitem__": _set_item,
    "append": lambda run, holder, given, named: _extend(
        run, holder, [calls.gathered(run, [*given, *named.values()])], {}
    ),
    "extend": _extend,
    "insert": _insert,
    "pop": _pop,
}
SEQUENTIAL = native_class(
    "Sequential", MODULE, {**_LIST_METHODS, "__init__": _initialize_sequential, "forward": _run_in_order}
)
MODULE_LIST = native_class("ModuleList", MODULE, {**_LIST_METHODS, "__init__": _extend})
MODULE_DICT = native_class(
    "ModuleDict",
    MODULE,
    {
        **{
            name: _through_table(name)
            for name in ("__getitem__", "__contains__", "__iter__", "__len__", "get", "items", "keys", "values")
        },
        **{name: _through_table(name) for name in ("__delitem__", "clear", "pop")},
        "__init__": _update,
        "__setitem__": lambda run, holder, given, _: _update(
            run, holder, [containers.sequence(run, "list", [calls.gathered(run, given)])], {}
        ),
        "update": _update,
    },
)
WRAPPER = native_class("DistributedDataParallel", MODULE, {"__init__": _wrap, "forward": _call_wrapped})
TABLES: dict[str, Method] = {
    "_modules": _table,
    "_parameters": partial(_tensor_table, "p"),
    "_buffers": partial(_tensor_table, "b"),
}
"""The dictionaries in which a module keeps its members."""
CLASSES = {
    "Module": MODULE,
    "Sequential": SEQUENTIAL,
    **dict.fromkeys(("ModuleList", "ParameterList"), MODULE_LIST),
    **dict.fromkeys(("ModuleDict", "ParameterDict"), MODULE_DICT),
    **dict.fromkeys(("DataParallel", "DistributedDataParallel", "FullyShardedDataParallel"), WRAPPER),
}
