"""The base classes of transformers' models, and `enable_input_require_grads()`, which makes embeddings leaves."""

from __future__ import annotations

from gradlint.autograd import forward, strides
from gradlint.interpret import attributes, calls, classes, conditions
from gradlint.interpret.choices import each
from gradlint.interpret.models import builtins, methods
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Class,
    Descriptor,
    Instance,
    Keywords,
    Mapping,
    Native,
    Unknown,
    Value,
    string,
)
from gradlint.model.guards import NEVER, Guard
from gradlint.torch_api import tensors
from gradlint.torch_api.overlay import checkpoints, module_calls, modules, refiners
from gradlint.torch_api.session import session

MAKES_LEAVES = "its embeddings are made to need grad"
CHECKPOINTS = "it checkpoints its layers"
FROZEN = "its embeddings are frozen"
START_CHECKPOINTING = ("gradient_checkpointing_enable", "activation_checkpointing_enable")


def method_of_unknown(run: Run, model: Unknown, name: object) -> Value | None:
    """Call a method of a model whose class, or whose base class, cannot be read. None if it is not one of these."""
    if name == "enable_input_require_grads":
        if type(model.hint) is Instance:
            embedding = calls.call_method(run, model.hint, "get_input_embeddings", [], {})
            each(run, embedding, lambda option: _add_hook(run, option))
        model.facts[MAKES_LEAVES] = run.logic.either(model.facts.get(MAKES_LEAVES, NEVER), run.guard)
        return NONE
    if name == "disable_input_require_grads":
        model.facts[MAKES_LEAVES] = run.logic.without(model.facts.get(MAKES_LEAVES, NEVER), run.guard)
        return NONE
    if name in START_CHECKPOINTING:
        model.facts[CHECKPOINTS] = run.logic.either(model.facts.get(CHECKPOINTS, NEVER), run.guard)
        return NONE
    if name == "get_input_embeddings" and _gives_leaves(run, model):
        embedding = run.unknown("it is the embedding of an unknown model")
        session(run).callables[embedding] = lambda run, given, _: _embed(run, model, given)
        return embedding
    return None


def _gives_leaves(run: Run, model: Unknown) -> Guard:
    """`enable_input_require_grads` is for frozen embeddings, so only a model that is still as built has others."""
    state, logic, facts = session(run), run.logic, model.facts
    is_as_built = state.made_by.get(model, "").startswith("transformers.") and model not in state.altered
    if FROZEN in facts:
        return logic.both(facts[FROZEN], logic.either(facts.get(MAKES_LEAVES, NEVER), facts.get(CHECKPOINTS, NEVER)))
    if is_as_built and (model not in state.stand_ins or run.under(state.stand_ins[model].needs)):
        return NEVER
    return facts.get(MAKES_LEAVES, NEVER)


def _add_hook(run: Run, embedding: Value) -> Value:
    def hook(run: Run, arguments: Arguments, _: Keywords) -> Value:
        calls.call_method(run, builtins.first(arguments, 2), "requires_grad_", [], {})
        return NONE

    if not modules.is_module(embedding):
        return NONE
    return calls.call_method(run, embedding, "register_forward_hook", [Native("make_inputs_require_grads", hook)], {})


def _embed(run: Run, model: Unknown, given: Arguments) -> Value:
    def leaf() -> Value:
        tensor = forward.allocate(session(run).tape, strides.UNKNOWN, "float", "Embedding")
        forward.set_requires_grad(session(run).tape, tensor, run.guard)
        tensor.operation = "enable_input_require_grads"
        return tensors.wrap(run, tensor)

    def unknown() -> Value:
        return run.library.unknown_call(model.member("<embedding>"), given, {}, model.reason)

    return refiners.either(run, _gives_leaves(run, model), leaf, unknown)


def _initialize(run: Run, model: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    attributes.put(run, model, "config", calls.named(arguments, keywords, "config")[0] or NONE)
    return NONE


def _from_pretrained(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    cls = builtins.first(arguments)
    config = run.unknown("it is the configuration of a pretrained model")
    if type(cls) is Class and type(kind := classes.lookup(run, cls, "config_class")) is Class:
        config.hint = kind
    model = calls.call(run, cls, [keywords.get("config", config)], {})
    return calls.call_method(run, model, "eval", [], {})


def _input_embeddings(run: Run, model: Instance, *_: object) -> Value:
    if "embed_tokens" in model.attributes:
        return attributes.get(run, model, "embed_tokens")
    inner = string(classes.lookup(run, model.cls, "base_model_prefix"))
    if inner in model.attributes:
        return calls.call_method(run, attributes.get(run, model, inner), "get_input_embeddings", [], {})
    return run.unknown("it is the embedding of an unknown model")


def _require_input_grads(run: Run, model: Instance, *_: object) -> Value:
    embedding = calls.call_method(run, model, "get_input_embeddings", [], {})
    model.attributes["<grad hook>"] = each(run, embedding, lambda one: _add_hook(run, one))
    return NONE


def _release_input_grads(run: Run, model: Instance, *_: object) -> Value:
    handle = model.attributes.get("<grad hook>", NONE)
    return each(run, handle, lambda one: one if one is NONE else calls.call_method(run, one, "remove", [], {}))


def _stop_checkpointing(run: Run, model: Instance, *_: object) -> Value:
    for _guard, _path, module in modules.walk(run, model):
        if "gradient_checkpointing" in module.attributes:
            attributes.put(run, module, "gradient_checkpointing", FALSE)
    return NONE


def _start_checkpointing(run: Run, model: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    options = next((each for each in (*arguments, *keywords.values()) if each is not NONE), None)
    given = {str(key): value for key, value in options.entries.items()} if type(options) is Mapping else {}
    settings = {"use_reentrant": FALSE, **given}
    function = Native("checkpoint", lambda run, given, own: checkpoints.checkpoint(run, given, {**settings, **own}))
    for _, _, module in modules.walk(run, model):
        if "gradient_checkpointing" in module.attributes or module.cls.inherits(LAYER):
            attributes.put(run, module, "gradient_checkpointing", TRUE)
            attributes.put(run, module, "_gradient_checkpointing_func", function)
    if string(classes.lookup(run, model.cls, "main_input_name")) in (None, "input_ids"):
        _require_input_grads(run, model)
    return NONE


def _call_layer(run: Run, layer: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    plain = Native("layer", lambda run, given, _: module_calls.call(run, layer, given, keywords))
    flags = (conditions.truth(run, attributes.get(run, layer, name)) for name in ("gradient_checkpointing", "training"))
    return refiners.either(
        run,
        run.logic.both(*flags) if "_gradient_checkpointing_func" in layer.attributes else NEVER,
        lambda: calls.call_method(run, layer, "_gradient_checkpointing_func", [plain, *arguments], {}),
        lambda: calls.call(run, plain, arguments, {}),
    )


LAYER = modules.native_class("GradientCheckpointingLayer", modules.MODULE, {"__call__": _call_layer})
LAYER.attributes["gradient_checkpointing"] = FALSE
PRETRAINED = modules.native_class(
    "PreTrainedModel",
    modules.MODULE,
    {
        "__init__": _initialize,
        "disable_input_require_grads": _release_input_grads,
        "enable_input_require_grads": _require_input_grads,
        "get_input_embeddings": _input_embeddings,
        **dict.fromkeys(START_CHECKPOINTING, _start_checkpointing),
        **{name.replace("enable", "disable"): _stop_checkpointing for name in START_CHECKPOINTING},
        **dict.fromkeys(("init_weights", "post_init"), lambda *_: NONE),
    },
)
PRETRAINED.opaque = True
PRETRAINED.attributes["from_pretrained"] = Descriptor("classmethod", Native("from_pretrained", _from_pretrained))
CLASSES = {
    **dict.fromkeys(("transformers.PreTrainedModel", "transformers.modeling_utils.PreTrainedModel"), PRETRAINED),
    **dict.fromkeys(
        (f"transformers.{module}.ModelOutput" for module in ("file_utils", "utils", "utils.generic")),
        Class("ModelOutput", (methods.DICT,)),
    ),
    "transformers.modeling_layers.GradientCheckpointingLayer": LAYER,
}
