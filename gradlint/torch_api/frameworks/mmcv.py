"""The layers that OpenMMLab's models are made of: mmcv's `ConvModule`, and those that it builds from a config."""

from __future__ import annotations

import re

from gradlint.interpret import attributes, calls, conditions, containers
from gradlint.interpret.choices import each, or_else
from gradlint.interpret.models import lookups, registry
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    FALSE,
    MISSING,
    NONE,
    TRUE,
    Arguments,
    Const,
    Descriptor,
    Instance,
    Keywords,
    Mapping,
    Native,
    Value,
    string,
)
from gradlint.torch_api.overlay import modules, refiners, wrappers

PARTS = {"conv": "conv", "norm": "norm", "act": "activate"}
"""The attribute for each step of `order`."""
OF_CONV = ("out_channels", "padding_mode")
SETTINGS = (
    "in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "bias", "conv_cfg",
    "norm_cfg", "act_cfg", "inplace", "with_spectral_norm", "padding_mode", "order",
)  # fmt: skip


def _config(run: Run, kind: str) -> Mapping:
    return containers.mapping(run, {"type": Const(kind)})


def _built(run: Run, config: Value, like: str, settings: Keywords | None = None) -> Value:
    """All convolutions save alike, and so do all norms, so one stands for a config that is not known."""
    defaults = containers.mapping(run, dict((settings or {}).items()))

    def build(own: Value) -> Value:
        layer = registry.build(run, own if type(own) is Mapping else _config(run, like), defaults)
        if type(own) is Mapping and (is_trained := own.entries.get("requires_grad", TRUE)) is not TRUE:
            calls.call_method(run, layer, "requires_grad_", [is_trained], {})
        return layer

    return each(run, config, build)


def _norm_name(run: Run, config: Value) -> str:
    """`bn` for `SyncBN` and `BN2d`."""
    kind = config.entries.get("type", NONE) if type(config) is Mapping else config
    known = re.fullmatch("(?:Sync)?([BGIL]N)(?:[123]d)?", string(kind) or "")
    return known[1].lower() if known else f"<{lookups.identity(run, config).value}>"


def _norm(run: Run, layer: Instance, *_: object) -> Value:
    return attributes.get(run, layer, string(layer.attributes.get("norm_name")) or "<norm>")


def _initialize(run: Run, layer: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    given, has_more = dict(zip(SETTINGS, arguments, strict=False)) | keywords, calls.MORE_KEYWORDS in keywords

    def setting(name: str, default: Value) -> Value:
        unseen = run.unknown(f"`{name}` may be among its keywords") if has_more else default
        return or_else(run, given.get(name, MISSING), lambda: unseen)

    norm, act = setting("norm_cfg", NONE), setting("act_cfg", _config(run, "ReLU"))
    flag = containers.mapping(run, {"inplace": setting("inplace", TRUE)})
    no_norm, no_act = (conditions.is_none(run, config) for config in (norm, act))
    # mmcv accepts circular padding, and never hands it to the convolution.
    of_conv = {name: given[name] for name in OF_CONV if name in given and string(given[name]) != "circular"}
    bias = setting("bias", Const("auto"))
    of_conv["bias"] = conditions.boolean(run, no_norm) if string(bias) == "auto" else bias
    parts = {
        "conv": _built(run, setting("conv_cfg", NONE), "Conv2d", of_conv),
        "with_norm": conditions.boolean(run, run.logic.negate(no_norm)),
        "with_activation": conditions.boolean(run, run.logic.negate(no_act)),
        _norm_name(run, norm): refiners.either(run, no_norm, lambda: NONE, lambda: _built(run, norm, "GN")),
        "activate": refiners.either(run, no_act, lambda: NONE, lambda: registry.build(run, act, flag)),
    }
    for name, value in (given | parts | {"norm_name": Const(_norm_name(run, norm))}).items():
        attributes.put(run, layer, name, value)
    layer.open = True
    return NONE


def _forward(run: Run, layer: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    first, activate, norm = calls.named(arguments, keywords, "x", "activate", "norm")
    order = containers.exact(run, layer.attributes.get("order", containers.sequence(run, "tuple", [])))
    steps = [string(step) or "" for step in order] if order else list(PARTS)
    if order is None or set(steps) != PARTS.keys() or not {activate, norm} <= {None, TRUE, FALSE}:
        return run.library.unknown_call(NONE, arguments, keywords, "the steps of its `ConvModule` are not known")
    value = first or NONE
    for step in steps:
        if {"act": activate, "norm": norm}.get(step) is not FALSE:
            value = _through(run, attributes.get(run, layer, PARTS[step]), value)
    return value


def _through(run: Run, part: Value, value: Value) -> Value:
    return each(run, part, lambda own: value if own is NONE else calls.call(run, own, [value], {}))


def _builder(like: str | None) -> Native:
    def model(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
        config = calls.named(arguments, keywords, "cfg")[0] or NONE
        layer = _built(run, config, like) if like else registry.build(run, config, None)
        postfix = calls.named(arguments, keywords, "cfg", "num_features", "postfix")[2] or Const("")
        text = f"{_norm_name(run, config)}{postfix.value}" if type(postfix) is Const else ""
        name = Const(text) if text.isidentifier() else run.unknown("it is a norm's name", "text")
        return containers.sequence(run, "tuple", [name, layer]) if like == "GN" else layer

    return Native("build_layer", model)


CONV_MODULE = modules.native_class("ConvModule", modules.MODULE, {"__init__": _initialize, "forward": _forward})
CONV_MODULE.attributes["norm"] = Descriptor("property", modules.method("norm", _norm))
_OF_CNN: dict[str, Value] = {
    "ConvModule": CONV_MODULE,
    "build_activation_layer": _builder(None),
    "build_conv_layer": _builder("Conv2d"),
    "build_norm_layer": _builder("GN"),
}
NAMES: dict[str, Value] = {
    **{f"{module}.{name}": model for module in ("mmcv.cnn", "mmcv.cnn.bricks") for name, model in _OF_CNN.items()},
    **{
        f"{module}.{name}": wrappers.CLASSES[name]
        for module in ("mmcv.runner", "mmcv.runner.base_module", "mmengine.model")
        for name in ("ModuleDict", "ModuleList", "Sequential")
    },
}
