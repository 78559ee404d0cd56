"""accelerate's `Accelerator`."""

from __future__ import annotations

from gradlint.interpret import attributes, calls
from gradlint.interpret.run import Run
from gradlint.interpret.values import FALSE, NONE, TRUE, Arguments, Const, Instance, Keywords, Value, string
from gradlint.model.guards import NEVER
from gradlint.torch_api.frameworks import steps
from gradlint.torch_api.frameworks.placement import PLAIN, Placement
from gradlint.torch_api.overlay import modes, modules, training, writers

PRECISIONS = {"fp16": "float16", "bf16": "bfloat16"}


def _initialize(run: Run, accelerator: Instance, _: Arguments, keywords: Keywords) -> Value:
    if "mixed_precision" in keywords:
        accelerator.attributes["mixed_precision"] = keywords["mixed_precision"]
    size = keywords.get("gradient_accumulation_plugin", NONE)
    size = keywords.get("gradient_accumulation_steps", Const(1)) if size is NONE else size
    accelerator.attributes["<window>"] = steps.Window(size)
    mixed = PRECISIONS.get(string(keywords.get("mixed_precision")) or "")
    accelerator.payload = Placement("cpu" if keywords.get("cpu") is TRUE else None, mixed)
    return NONE


def _prepare(run: Run, accelerator: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    for value in arguments if accelerator.payload else ():
        accelerator.payload.prepare(run, value)
    return training.unchanged(run, accelerator, arguments, keywords)


def _prepare_model(run: Run, accelerator: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    return _prepare(run, accelerator, [calls.named(arguments, keywords, "model")[0] or NONE], {})


def _unwrap(run: Run, _: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    model, keeps_wrapper = calls.named(arguments, keywords, "model", "keep_fp32_wrapper")
    if type(model) is Instance and PLAIN in model.attributes and keeps_wrapper is FALSE:
        attributes.put(run, model, "forward", model.attributes[PLAIN])
    return model or NONE


def _clip(name: str) -> modules.Method:
    return lambda run, _, arguments, keywords: writers.MODELS[f"torch.nn.utils.{name}"](run, arguments, keywords)


def _autocast(run: Run, accelerator: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    """Unless the program names a precision, the launcher chooses it."""
    (handler,) = calls.named(arguments, keywords, "autocast_handler")
    if type(handler) is Instance and handler.attributes.get("enabled") is FALSE:
        return modes.Mode(modes.autocast(run, NEVER))
    if string(accelerator.attributes.get("mixed_precision")) is None:
        return modes.Mode(modes.autocast(run, run.condition((accelerator, "autocast"))))
    return modes.Mode((accelerator.payload or Placement()).autocast(run))


ACCELERATOR = modules.native_class(
    "Accelerator",
    None,
    {
        **{name: _clip(name) for name in ("clip_grad_norm_", "clip_grad_value_")},
        **dict.fromkeys(("print", "log"), training.nothing),
        **dict.fromkeys(("prepare", "prepare_optimizer", "prepare_data_loader"), _prepare),
        "__init__": _initialize,
        "accumulate": lambda run, accelerator, *_: attributes.get(run, accelerator, "<window>"),
        "autocast": _autocast,
        "backward": training.backward_of_first,
        "no_sync": lambda *_: modes.Mode({}),
        "prepare_model": _prepare_model,
        "unwrap_model": _unwrap,
    },
)
AUTOCAST_SETTINGS = modules.native_class("AutocastKwargs", None, {})
ACCELERATOR.opaque = AUTOCAST_SETTINGS.opaque = True
CLASSES = {cls.name: cls for cls in (ACCELERATOR, AUTOCAST_SETTINGS)}
