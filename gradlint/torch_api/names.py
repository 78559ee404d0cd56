"""Resolves a dotted name from torch, or from a library built on it, to its model."""

from __future__ import annotations

import functools

from gradlint.interpret import calls, conditions, containers
from gradlint.interpret.models import builtins, instances, stdlib
from gradlint.interpret.run import Run
from gradlint.interpret.values import FALSE, NONE, Arguments, Keywords, Model, Native, Value
from gradlint.torch_api import arguments as read
from gradlint.torch_api import devices, functions, members, tensors
from gradlint.torch_api.frameworks import accelerate, lightning, mmcv, peft, trainer, transformers
from gradlint.torch_api.overlay import (
    arrays,
    casts,
    checkpoints,
    computed_weights,
    custom,
    data,
    defaults,
    distributions,
    einops,
    factories,
    layers,
    modes,
    module_calls,
    module_methods,
    training,
    transforms,
    versions,
    wrappers,
    writers,
)

TRANSPARENT = (
    "compile", "jit.script", "jit.ignore", "jit.unused", "jit.export", "jit.script_method", "compiler.disable",
    "jit.trace", "_dynamo.disable", "amp.custom_bwd", "cuda.amp.custom_bwd", "autograd.function.once_differentiable",
)  # fmt: skip
FALSE_WHEN_EAGER = (
    "jit.is_scripting", "jit.is_tracing", "onnx.is_in_onnx_export", "compiler.is_compiling", "compiler.is_exporting",
    "compiler.is_dynamo_compiling", "_C._get_tracing_state", "jit._trace.is_tracing", "_jit_internal.is_scripting",
    "_C._is_tracing", "_dynamo.is_compiling", "_utils.is_compiling", "onnx.utils.is_in_onnx_export",
    "fx._symbolic_trace.is_fx_tracing",
)  # fmt: skip


def _first(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    given = [*arguments, *(keywords[name] for name in ("model", "obj", "func", "fn") if name in keywords)]
    return given[0] if given else stdlib.transparent_decorator(run, arguments, keywords)


def _is_tensor(run: Run, arguments: Arguments, _: Keywords) -> Value:
    return conditions.boolean(run, instances.test(run, builtins.first(arguments), tensors.TENSOR))


def _tree_map(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    function, tree = calls.named(arguments, keywords, "func", "tree")
    if function is None or tree is None or len(arguments) + len(keywords) != 2:
        return run.library.unknown_call(NONE, arguments, keywords, "`tree_map` is modelled for one tree")
    return containers.with_leaves(run, tree, lambda leaf: calls.call(run, function, [leaf], {}))


_FUNCTIONS: dict[str, Model] = {
    **factories.MODELS,
    **training.MODELS,
    **arrays.MODELS,
    **checkpoints.MODELS,
    **computed_weights.MODELS,
    **custom.MODELS,
    **data.MODELS,
    **defaults.MODELS,
    **devices.MODELS,
    **einops.MODELS,
    **layers.MODELS,
    **peft.MODELS,
    **writers.MODELS,
    **modes.BY_NAME,
    **transforms.MODELS,
    **versions.MODELS,
    **{f"torch.{name}": _first for name in TRANSPARENT},
    **{f"torch.{name}": lambda *_: FALSE for name in FALSE_WHEN_EAGER},
    **dict.fromkeys(("torch._assert", "torch._check"), lambda *_: NONE),
    "torchvision._is_tracing": lambda *_: FALSE,
    "torch.Size": lambda run, given, _: calls.call(run, builtins.BUILTINS["tuple"], given, {}),
    "torch.distributions.kl_divergence": distributions.divergence,
    "torch.distributions.kl.kl_divergence": distributions.divergence,
    "torch.func.functional_call": module_methods.functional_call,
    "torch.nn.utils.stateless.functional_call": module_methods.functional_call,
    **dict.fromkeys(("torch.utils._pytree.tree_map", "torch.utils._cxx_pytree.tree_map"), _tree_map),
    "torch.promote_types": casts.promote_types,
    "torch.is_tensor": _is_tensor,
    **{f"torch.{name}": functools.partial(members.unbound, name) for name in ("detach_", "zero_")},
    "torch.jit.annotate": lambda _, given, __: builtins.first(given, 1),
    "torch.nn.Buffer": module_methods.buffer,
    "torch.nn.modules.module.register_module_forward_hook": functools.partial(module_calls.hook_all, "after"),
    "torch.nn.modules.module.register_module_forward_pre_hook": functools.partial(module_calls.hook_all, "before"),
}


def _class(name: str) -> Value | None:
    package, _, last = name.rpartition(".")
    if name.partition(".")[0] in lightning.PACKAGES:
        return lightning.CLASSES.get(last)
    if name.startswith("accelerate."):
        return accelerate.CLASSES.get(last)
    if name == "peft.LoraConfig":
        return peft.CONFIG
    if not name.startswith("torch."):
        return einops.CLASSES.get(name) or transformers.CLASSES.get(name) or trainer.CLASSES.get(name)
    if package == "torch.nn.utils.prune" and last != "PruningContainer":
        return computed_weights.PRUNING_METHOD
    if package.startswith(("torch.nn", "torch.distributed.fsdp")) and not package.startswith("torch.nn.quantized"):
        return tensors.PARAMETER if last == "Parameter" else wrappers.CLASSES.get(last) or layers.find(last)
    if package == "torch.optim.lr_scheduler" and last.lstrip("_")[:1].isupper():
        return training.SCHEDULER
    if package.startswith(("torch.optim", "torch.distributed.optim")):
        return writers.AVERAGED_MODEL if last == "AveragedModel" else training.CLASSES.get(last)
    if package.startswith("torch.distributions"):
        return distributions.find(last)
    if package.startswith("torch.autograd") and last in ("Function", "InplaceFunction"):
        return custom.FUNCTION
    if name == "torch.jit.ScriptModule":
        return layers.SCRIPTED
    return {"GradScaler": training.SCALER, "Tensor": tensors.TENSOR, "Variable": tensors.VARIABLE}.get(last)


def _function(name: str) -> Model | None:
    package, _, last = name.rpartition(".")
    if name in _FUNCTIONS or not name.startswith("torch."):
        return _FUNCTIONS.get(name)
    if last in modes.MODELS:
        return modes.MODELS[last]
    if package == "torch.nn.init" and last != "calculate_gain" and not last.startswith("_calculate"):
        return functools.partial(functions.initialize, last)
    if last.startswith("_foreach_"):
        return functools.partial(functions.for_each, last.removeprefix("_foreach_"))
    if package == "torch.ops.aten":
        return _function(f"torch.{last}") or functools.partial(functions.as_method, last)
    found = functions.find(f"F.{last}" if package == "torch.nn.functional" else name)
    if found is None and package == "torch.nn.functional":
        found = functions.find(f"torch.{last}")
    return (lambda run, arguments, keywords: found(run, arguments, keywords, True)) if found else None


@functools.cache
def resolve(name: str) -> Value | None:
    package, _, last = name.rpartition(".")
    if name in ("torch.__version__", "torch.version.__version__"):
        return versions.TORCH
    if name in mmcv.NAMES:
        return mmcv.NAMES[name]
    if name == "torch.backends.cudnn":
        return defaults.CUDNN
    if package == "torch" and last in read.DTYPES:
        return tensors.DType(read.DTYPES[last], is_literal=True)
    if last.lstrip("_")[:1].isupper() and (found := _class(name)):
        return found
    function = _function(name)
    if function is None:
        return None
    if last in factories.TYPED:
        return Native(name, function)
    overloads = ("default", "Tensor", "Scalar") if package == "torch.ops.aten" else ()
    return Native(last, function, attributes={overload: Native(last, function) for overload in overloads})
