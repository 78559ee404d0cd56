"""Weights that torch computes from other parameters: `weight_norm`, `spectral_norm`, parametrizations and pruning.

The older utilities compute the weight in a hook before each call. A parametrization computes it at each access.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

from gradlint.autograd import forward, strides
from gradlint.interpret import attributes, calls, iteration, operators
from gradlint.interpret.choices import each, overwrite
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    MISSING,
    NONE,
    Arguments,
    Class,
    Const,
    Descriptor,
    Foreign,
    Instance,
    Keywords,
    Model,
    Native,
    Value,
    string,
)
from gradlint.model.guards import ALWAYS
from gradlint.torch_api import tensors
from gradlint.torch_api.overlay import factories, module_calls, modules, wrappers
from gradlint.torch_api.session import session

Setup = Callable[[Run, Instance, str, Value], None]
"""Given the module, the weight's name and its value so far."""
Compute = Callable[[Run, Instance], Value]
NORMED = ("weight_norm", "spectral_norm", "orthogonal")


def _utility(setup: Setup) -> Model:
    def model(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
        target, given = calls.named(arguments, keywords, "module", "name")
        name = string(given or keywords.get("tensor_name") or Const("weight"))

        def apply(module: Value) -> Value:
            if type(module) is Instance and name and tensors.is_tensor(run, old := attributes.get(run, module, name)):
                setup(run, module, name, old)
            return module

        return each(run, target or NONE, apply)

    return model


def _normalised(run: Run, operation: str, sources: list[Value]) -> Value:
    """A new weight, whose node keeps the parameters that it is computed from."""
    tape, found = session(run).tape, tensors.inside(run, sources)
    node = forward.record(tape, operation, [found], keeps=True)
    if operation == "orthogonal":  # some of its maps work on a triangle, which is a copy
        for _, tensor in found:
            session(run).doubt(tensor.memory)
    elif node is not None:
        forward.save(tape, node, found, ALWAYS, "parameter", "weight")
    like = max((tensor for _, tensor in found), key=lambda tensor: len(tensor.layout.sizes or ()), default=None)
    weight = forward.allocate(
        tape, like.layout if like else strides.UNKNOWN, like.dtype if like else None, operation, node
    )
    forward.inherit(tape, weight, [tensor for _, tensor in found])
    return tensors.wrap(run, weight)


def _new_parameter(run: Run, old: Value, keeps_frozen: bool = False) -> Value:
    source = tensors.peek(run, old)
    wanted = source.base.needs if source and keeps_frozen else ALWAYS
    return factories.weight(run, source.layout if source else strides.UNKNOWN, wanted)


def _put_computed(run: Run, module: Instance, name: str, compute: Compute) -> None:
    weight = compute(run, module)
    session(run).refreshed.update(tensor.memory for _, tensor in tensors.uses(run, weight))
    attributes.put(run, module, name, weight)


def _before_each_call(run: Run, module: Instance, name: str, compute: Compute) -> None:
    def refresh(run: Run, arguments: Arguments, _: Keywords) -> Value:
        if type(owner := arguments[0]) is Instance:  # a deep copy of the module has the same hook
            _put_computed(run, owner, name, compute)
        return NONE

    modules.state_of(module).hooks.append((f"computes {name}", run.guard, Native(name, refresh)))


def _weight_norm(run: Run, module: Instance, name: str, old: Value) -> None:
    def compute(run: Run, owner: Instance) -> Value:
        return _normalised(run, "weight_norm", [attributes.get(run, owner, f"{name}_{part}") for part in "vg"])

    attributes.put(run, module, f"{name}_g", factories.weight(run))
    attributes.put(run, module, f"{name}_v", _new_parameter(run, old))
    _put_computed(run, module, name, compute)
    _before_each_call(run, module, name, compute)


def _spectral_norm(run: Run, module: Instance, name: str, old: Value) -> None:
    def compute(run: Run, owner: Instance) -> Value:
        return _normalised(run, "spectral_norm", [attributes.get(run, owner, f"{name}_orig")])

    attributes.put(run, module, f"{name}_orig", old)
    attributes.put(run, module, name, attributes.get(run, old, "data"))
    _before_each_call(run, module, name, compute)


def _prune(run: Run, module: Instance, name: str, old: Value) -> None:
    def compute(run: Run, owner: Instance) -> Value:
        mask, original = (attributes.get(run, owner, f"{name}_{part}") for part in ("mask", "orig"))
        return operators.binary(run, "*", mask, original)

    if f"{name}_orig" not in module.attributes:
        attributes.put(run, module, f"{name}_orig", old)
        _before_each_call(run, module, name, compute)
    mask = factories.make(run, "prune", strides.UNKNOWN, "float32", {})
    calls.call_method(run, module, "register_buffer", [Const(f"{name}_mask"), mask], {})
    _put_computed(run, module, name, compute)


def _prune_globally(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    def prune(pair: Value) -> None:
        _utility(_prune)(run, iteration.unpack(run, pair, 2), {})

    iteration.loop(run, calls.named(arguments, keywords, "parameters")[0] or NONE, prune)
    return NONE


def _make_plain(run: Run, module: Instance, name: str, old: Value) -> None:
    """The weight becomes a parameter again."""
    module_calls.switch_off_hooks(run, module, f"computes {name}")
    original = module.attributes.get(f"{name}_orig")
    for part in ("g", "v", "orig", "mask"):
        if f"{name}_{part}" in module.attributes:
            attributes.put(run, module, f"{name}_{part}", MISSING)
    plain = original or _new_parameter(run, old, keeps_frozen="parametrizations" in module.attributes)
    module.attributes[name] = overwrite(run, module.attributes.get(name, MISSING), plain, module.born)


def _parametrize(step: Value, parts: int, run: Run, module: Instance, name: str, old: Value) -> None:
    """As torch does, move the weight into `parametrizations`, and give the module a class that has it as a property."""
    table = module.attributes.get("parametrizations")
    if type(table) is not Instance:
        table = module.attributes["parametrizations"] = Instance(wrappers.MODULE_DICT, module.born, run.clock, run.site)
    chain = table.attributes.get(name)
    if type(chain) is not Instance:
        chain = table.attributes[name] = Instance(wrappers.MODULE_LIST, module.born, run.clock, run.site)
        originals = ["original"] if parts == 1 else [f"original{part}" for part in range(parts)]
        for key in originals:
            attributes.put(run, chain, key, old if parts == 1 else _new_parameter(run, old, keeps_frozen=True))
        access = (modules.method(name, functools.partial(each, name, originals)) for each in (_parametrized, _assign))
        getter = Descriptor("property", *access)
        module.cls = Class(
            module.cls.name, (module.cls, *module.cls.ancestors), {name: getter}, opaque=module.cls.opaque
        )
        module.attributes[name] = MISSING
    calls.call_method(run, chain, "append", [step], {})


def _parametrized(name: str, originals: list[str], run: Run, module: Instance, *_: object) -> Value:
    cache = session(run).cached_weights
    if cache is not None and (module, name) in cache:
        return cache[module, name]
    chain = attributes.get(run, attributes.get(run, module, "parametrizations"), name)
    values = [attributes.get(run, chain, key) for key in originals]
    for step in iteration.items(run, chain).items:
        values = [calls.call(run, step, values, {})]
    if cache is not None:
        cache[module, name] = values[0]
    return values[0]


def _assign(name: str, originals: list[str], run: Run, module: Instance, *_: object) -> Value:
    """Assigning to the weight puts new data into the parameters that it is computed from."""
    chain = attributes.get(run, attributes.get(run, module, "parametrizations"), name)
    for key in originals:
        for _guard, original in tensors.uses(run, attributes.get(run, chain, key)):
            forward.overwrite(session(run).tape, original, "function", f".{name} =")
    return NONE


def _register(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    step = calls.named(arguments, keywords, "module", "tensor_name", "parametrization")[2]
    return _utility(functools.partial(_parametrize, step or NONE, 1))(run, arguments[:2], keywords)


def _built_in(name: str) -> Model:
    step = Native(name, lambda run, given, _: _normalised(run, name, given))
    return _utility(functools.partial(_parametrize, step, 2 if name == "weight_norm" else 1))


@dataclass(slots=True, eq=False)
class Cached(Foreign):
    """`parametrize.cached()`, inside which each weight is computed once."""

    def within(self, run: Run, body: Callable[[Value], None]) -> None:
        state = session(run)
        outer = state.cached_weights
        state.cached_weights = {} if outer is None else outer
        body(NONE)
        state.cached_weights = outer


PRUNING_METHOD = Class("BasePruningMethod", attributes={"apply": Native("apply", _utility(_prune))}, opaque=True)
_PRUNERS = (
    "identity",
    "random_unstructured",
    "l1_unstructured",
    "random_structured",
    "ln_structured",
    "custom_from_mask",
)
_REMOVERS = ("remove_weight_norm", "remove_spectral_norm", "prune.remove", "parametrize.remove_parametrizations")
_MODELS: dict[str, Model] = {
    **dict.fromkeys(("weight_norm", "weight_norm.weight_norm"), _utility(_weight_norm)),
    **dict.fromkeys(("spectral_norm", "spectral_norm.spectral_norm"), _utility(_spectral_norm)),
    **{f"parametrizations.{name}": _built_in(name) for name in NORMED},
    **{f"prune.{name}": _utility(_prune) for name in _PRUNERS},
    **dict.fromkeys(_REMOVERS, _utility(_make_plain)),
    "parametrize.cached": lambda *_: Cached(),
    "parametrize.register_parametrization": _register,
    "prune.global_unstructured": _prune_globally,
}
MODELS = {f"torch.nn.utils.{name}": model for name, model in _MODELS.items()}
