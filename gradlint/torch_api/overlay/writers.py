"""Functions and classes of torch that write tensors, though their names do not say so."""

from __future__ import annotations

import functools

from gradlint.autograd import forward
from gradlint.interpret import attributes, calls, iteration
from gradlint.interpret.choices import on_paths
from gradlint.interpret.models import instances
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Arguments, Instance, Keywords, Model, Value
from gradlint.torch_api import arithmetic, tensors
from gradlint.torch_api.overlay import module_tensors, modules, wrappers
from gradlint.torch_api.session import session

GATHERS = {
    "all_gather": "tensor_list",
    "all_gather_into_tensor": "output_tensor",
    "reduce_scatter_tensor": "output",
}
"""Collectives that copy into their first argument, by its name."""
UNCOUNTED = ("all_reduce", "reduce", "broadcast")
"""They write theirs with no change of version."""
BUMP = "increment_version"


def _collective(name: str, run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    tape = session(run).tape
    tensors.inside(run, arguments[1:])
    for guard, target in tensors.uses(run, calls.named(arguments, keywords, GATHERS.get(name, "tensor"))[0], True):
        on_paths(run, guard, functools.partial(forward.overwrite, tape, target, "function", name, name in GATHERS))
    return run.unknown(f"it is what `{name}` returns", "object")


def _increment_version(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    for guard, target in tensors.uses(run, calls.named(arguments, keywords, "tensor")[0], True):
        on_paths(run, guard, functools.partial(forward.overwrite, session(run).tape, target, "function", BUMP))
    return NONE


def _each_parameter(run: Run, given: Value | None) -> list[Value]:
    return [given or NONE] if tensors.is_tensor(run, given) else iteration.items(run, given or NONE).items


def _vector_to_parameters(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    vector, parameters = calls.named(arguments, keywords, "vec", "parameters")
    tensors.uses(run, vector, prove=True)
    for parameter in _each_parameter(run, parameters):
        attributes.put(run, parameter, "data", vector or NONE)
    return NONE


def _parameters_to_vector(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    parameters = _each_parameter(run, calls.named(arguments, keywords, "parameters")[0])
    return arithmetic.fresh(run, "parameters_to_vector", parameters, keeps=False)


def _clip(name: str, run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    for _, weight in tensors.inside(run, _each_parameter(run, calls.named(arguments, keywords, "parameters")[0])):
        module_tensors.write_gradient(run, weight, name.rstrip("_"))
    return run.unknown("it is a norm")


def _copy_model(run: Run, average: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    model = calls.named(arguments, keywords, "model")[0] or NONE
    attributes.put(run, average, "module", instances.copied(run, model, {}))
    return NONE


def _update_average(run: Run, average: Instance, *_: object) -> Value:
    module_tensors.rewrite_all(run, average, "pb", "update_parameters")
    return NONE


AVERAGED_MODEL = modules.native_class(
    "AveragedModel", wrappers.WRAPPER, {"__init__": _copy_model, "update_parameters": _update_average}
)
MODELS: dict[str, Model] = {
    **{f"torch.distributed.{name}": functools.partial(_collective, name) for name in (*GATHERS, *UNCOUNTED)},
    **{
        f"torch.nn.utils.{package}{name}": functools.partial(_clip, name)
        for name in ("clip_grad_norm_", "clip_grad_value_", "clip_grad_norm")
        for package in ("", "clip_grad.")
    },
    f"torch.autograd.graph.{BUMP}": _increment_version,
    "torch.nn.utils.parameters_to_vector": _parameters_to_vector,
    "torch.nn.utils.vector_to_parameters": _vector_to_parameters,
}
