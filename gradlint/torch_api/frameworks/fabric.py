"""Lightning's Fabric, which leaves the loop to the program."""

from __future__ import annotations

from gradlint.interpret import calls
from gradlint.interpret.models import builtins
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Arguments, Const, Instance, Keywords, Value, string
from gradlint.torch_api.frameworks import steps
from gradlint.torch_api.frameworks.placement import Placement
from gradlint.torch_api.overlay import modes, modules, training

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


def _set_up(run: Run, fabric: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    (fabric.payload or Placement()).prepare(run, builtins.first(arguments), casts_inputs=True)
    return training.unchanged(run, fabric, arguments, keywords)


def _launch(run: Run, fabric: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    return calls.call(run, arguments[0], [fabric, *arguments[1:]], keywords) if arguments else NONE


FABRIC = modules.native_class(
    "Fabric",
    None,
    {
        **dict.fromkeys(("clip_gradients", "print", "log", "log_dict"), training.nothing),
        **dict.fromkeys(("setup", "setup_module"), _set_up),
        **dict.fromkeys(("setup_optimizers", "setup_dataloaders", "to_device"), training.unchanged),
        "__init__": _initialize,
        "autocast": lambda run, fabric, *_: modes.Mode((fabric.payload or Placement()).autocast(run)),
        "backward": steps.backward,
        "launch": _launch,
        "no_backward_sync": lambda *_: modes.Mode({}),
    },
)
