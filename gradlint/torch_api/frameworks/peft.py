"""peft's `get_peft_model`, which freezes a model and gives some of its layers a small trained branch."""

from __future__ import annotations

from functools import partial

from gradlint.interpret import attributes, calls, conditions, containers, operators
from gradlint.interpret.choices import each, on_paths
from gradlint.interpret.models import builtins, matching
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    FALSE,
    NONE,
    Arguments,
    Bound,
    Const,
    Instance,
    Keywords,
    Model,
    Native,
    Unknown,
    Value,
    string,
)
from gradlint.model.guards import ALWAYS, NEVER
from gradlint.torch_api import arguments as read
from gradlint.torch_api import tensors
from gradlint.torch_api.frameworks import steps, transformers
from gradlint.torch_api.overlay import factories, layers, modules
from gradlint.torch_api.session import session

ADAPTERS = ("lora_A", "lora_B")


def _names(run: Run, config: Value | None, setting: str) -> list[str] | None:
    """The layers that a setting lists; None if they are not known."""
    given = config.attributes.get(setting) if type(config) is Instance else None
    names = [string(item) or "" for item in containers.exact(run, given) or ()]
    return names if names and all(names) else None


def _may_train_embeddings(run: Run, config: Value | None) -> bool:
    """For a model whose layers cannot be read, so that there are only the names to go by."""
    given = config.attributes if type(config) is Instance else {}
    trains_more = any(read.given(given.get(setting)) for setting in ("modules_to_save", "trainable_token_indices"))
    return trains_more or any("emb" in name for name in _names(run, config, "target_modules") or ())


def _selects(run: Run, config: Value | None, setting: str, path: str) -> bool | None:
    """Whether a setting, which is a list of last names or one pattern, names this layer. None if that is not known."""
    pattern = string(config.attributes.get(setting)) if type(config) is Instance else None
    if pattern and pattern != "all-linear":
        match = matching.MODELS["re.fullmatch"](run, [Const(pattern), Const(path.removesuffix("."))], {})
        return {ALWAYS: True, NEVER: False}.get(conditions.truth(run, match))
    names = _names(run, config, setting)
    return any(f".{path}".endswith(f".{name}.") for name in names) if names else None


def _add_branch(run: Run, arguments: Arguments, _: Keywords) -> Value:
    """A forward hook. The branch saves its input unless dropout or a cast copies it, so a write is undecided."""
    for _guard, tensor in tensors.inside(run, arguments[1:2]):
        session(run).doubt(tensor.memory)
    down, up = (attributes.get(run, arguments[0], name) for name in ADAPTERS)
    return operators.binary(run, "+", builtins.first(arguments, 2), operators.binary(run, "*", down, up))


def _disable(run: Run, model: Instance, *_: object) -> Value:
    return steps.Freeze([weight.tensor for _, _, weight in modules.held_tensors(run, model, "p")])


def _unload(run: Run, model: Instance, *_: object) -> Value:
    held = modules.held_tensors(run, model, "p")
    steps.Freeze([weight.tensor for _, name, weight in held if name.endswith(ADAPTERS)]).start(run)
    return model


def _adapt(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    target, config = calls.named(arguments, keywords, "model", "peft_config")
    given, linear = config.attributes if type(config) is Instance else {}, layers.find("Linear")
    trains = run.logic.negate(read.flag(run, given.get("inference_mode")))

    def train_biases(part: Instance, setting: str) -> None:
        asked = conditions.compare(run, "==", given.get("bias", NONE), Const(setting))
        for _, name, weight in modules.held_tensors(run, part, "p"):
            if "bias" in name:
                on_paths(run, asked, partial(calls.call_method, run, weight, "requires_grad_", [], {}))

    def adapt(model: Value) -> Value:
        if type(model) is not Instance or not modules.is_module(model):
            run.library.unknown_call(NONE, [model], {}, "it gets adapters")  # which freezes what is not known
            if type(model) is Unknown:
                model.facts[transformers.FROZEN] = NEVER if _may_train_embeddings(run, config) else run.guard
            return model
        calls.call_method(run, model, "requires_grad_", [FALSE], {})
        train_biases(model, "all")
        for _, path, layer in modules.walk(run, model):
            is_target = _selects(run, config, "target_modules", path)
            is_target = layer.cls is linear if is_target is None else is_target
            if _selects(run, config, "modules_to_save", path):
                calls.call_method(run, layer, "requires_grad_", [], {})
            elif is_target and not _selects(run, config, "exclude_modules", path):
                train_biases(layer, "lora_only")
                for name in ADAPTERS:
                    attributes.put(run, layer, name, factories.weight(run, wanted=trains))
                calls.call_method(run, layer, "register_forward_hook", [Native("adapter", _add_branch)], {})
        for name, method in {"disable_adapter": _disable, "merge_and_unload": _unload, "unload": _unload}.items():
            attributes.put(run, model, name, Bound(modules.method(name, method), model))
        return model

    return each(run, target or NONE, adapt)


CONFIG = modules.native_class("LoraConfig", None, {})
CONFIG.opaque = True
MODELS: dict[str, Model] = {"peft.get_peft_model": _adapt}
