"""Lightning's Fabric, which leaves the loop to the program."""

from __future__ import annotations

from dataclasses import replace

from gradlint.interpret import calls
from gradlint.interpret.choices import each
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Arguments, Const, Descriptor, Instance, Keywords, Value, string
from gradlint.torch_api.frameworks import steps
from gradlint.torch_api.frameworks.placement import Placement
from gradlint.torch_api.overlay import casts, modes, module_calls, modules, training
from gradlint.torch_api.tensors import DType

ACCELERATORS = {"cpu": "cpu", "cuda": "cuda", "gpu": "cuda", "mps": "mps"}
PRECISIONS = {"16": "float16", "bf16": "bfloat16", "64": "float64"}


def placement(keywords: Keywords) -> Placement:
    """Lightning's trainer takes the same settings."""
    given = keywords.get("precision")
    name, _, kind = (str(given.value) if type(given) is Const else "").partition("-")
    device, dtype = ACCELERATORS.get(string(keywords.get("accelerator")) or ""), PRECISIONS.get(name)
    if kind == "true" or dtype == "float64":
        return Placement(device, dtype=dtype)
    return Placement(device, "bfloat16" if dtype and device == "cpu" else dtype)


def _initialize(run: Run, fabric: Instance, _: Arguments, keywords: Keywords) -> Value:
    fabric.payload = placement(keywords)
    return NONE


def _wrap(run: Run, place: Placement, model: Value) -> Value:
    """The wrapper shares the module's attributes, but Fabric's precision and its hooks are its own."""
    place.move(run, model)
    if type(model) is not Instance or not modules.is_module(model):
        return model

    def inner(_: Run, wrapper: Instance, *__: object) -> Value:
        """A deep copy has attributes of its own."""
        return model if wrapper.attributes is model.attributes else replace(model, attributes=wrapper.attributes)

    def forward(run: Run, wrapper: Instance, arguments: Arguments, keywords: Keywords) -> Value:
        def cast(value: Value) -> Value:
            return casts.floats_to(run, value, DType(low)) if (low := place.mixed or place.dtype) else value

        named = {name: value if name == calls.MORE_KEYWORDS else cast(value) for name, value in keywords.items()}
        return place.call(run, inner(run, wrapper), "__call__", [cast(value) for value in arguments], named)

    cls = modules.native_class(model.cls.name, model.cls, {"__call__": module_calls.call, "forward": forward})
    cls.attributes["module"], cls.opaque = Descriptor("property", modules.method("module", inner)), model.cls.opaque
    return replace(model, cls=cls, payload=replace(modules.state_of(model), hooks=[]))


def _set_up_module(run: Run, fabric: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    (module,) = calls.named(arguments, keywords, "module")
    return each(run, module or NONE, lambda one: _wrap(run, fabric.payload or Placement(), one))


def _set_up(run: Run, fabric: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    return training.unchanged(run, fabric, [_set_up_module(run, fabric, arguments, keywords), *arguments[1:]], {})


def _launch(run: Run, fabric: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    return calls.call(run, arguments[0], [fabric, *arguments[1:]], keywords) if arguments else NONE


FABRIC = modules.native_class(
    "Fabric",
    None,
    {
        **dict.fromkeys(("clip_gradients", "print", "log", "log_dict"), training.nothing),
        **dict.fromkeys(("setup_optimizers", "setup_dataloaders", "to_device"), training.unchanged),
        "__init__": _initialize,
        "autocast": lambda run, fabric, *_: modes.Mode((fabric.payload or Placement()).autocast(run)),
        "backward": steps.backward,
        "launch": _launch,
        "no_backward_sync": lambda *_: modes.Mode({}),
        "setup": _set_up,
        "setup_module": _set_up_module,
    },
)
