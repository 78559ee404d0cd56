"""The `Registry` of OpenMMLab, fvcore and Detectron2. All of a project's registries are taken to share their names."""

from __future__ import annotations

import re

from gradlint.interpret import calls, containers, expressions, guesses, registries, scopes
from gradlint.interpret.choices import each
from gradlint.interpret.models import lookups
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    NONE,
    Arguments,
    Class,
    Const,
    External,
    Foreign,
    Keywords,
    Mapping,
    Native,
    Value,
)

LAYERS = {
    "BN": "BatchNorm2d", "BN1d": "BatchNorm1d", "BN2d": "BatchNorm2d", "BN3d": "BatchNorm3d", "Conv": "Conv2d",
    "GN": "GroupNorm", "IN": "InstanceNorm2d", "IN1d": "InstanceNorm1d", "IN2d": "InstanceNorm2d",
    "IN3d": "InstanceNorm3d", "LN": "LayerNorm", "SyncBN": "SyncBatchNorm", "deconv": "ConvTranspose2d",
    "reflect": "ReflectionPad2d", "replicate": "ReplicationPad2d", "zero": "ZeroPad2d",
}  # fmt: skip
"""What mmcv registers under other names than torch's."""
REASON = "its name is not found in the registry"


class Registry(Foreign):
    __slots__ = ()

    def attribute(self, run: Run, name: str) -> Value | None:
        if name == "get":
            return Native(name, lambda run, given, _: _get(run, given[0] if given else NONE))
        if name == "build":
            return Native(name, lambda run, given, named: build(run, *calls.named(given, named, "cfg", "default_args")))
        if name in ("register", "register_module"):
            return Native(name, _register)
        return Native(name, lambda *_: self) if name == "switch_scope_and_registry" else None


def _register(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    given = keywords.get("module") or (arguments[0] if arguments else NONE)
    return Native("register", _register) if type(given) is Const else given


def _registered(run: Run, name: str) -> Value | None:
    project, name = run.project, name.rpartition(".")[2]
    word = max(re.split(r"\W", name), key=len)
    loaded = [path for path in run.modules if project.is_installed(path)]
    for path in (*sorted(project.files_with(word)), *loaded):
        for scope in run.graph.summary(path).scopes:
            is_registered = any(each.endswith((".register", ".register_module")) for each in scope.decorators)
            if is_registered and not scope.owner and registries.is_called(scope, name):
                unit = project.unit(path)
                return scopes.member(run, run.module_frame(unit), scope.name) if unit else None
    return lookups.located(run, f"torch.nn.{LAYERS.get(name, name)}")


def _get(run: Run, name: Value) -> Value:
    return guesses.picked(run, name, lambda text: _registered(run, text), lambda: run.unknown(REASON))


def build(run: Run, config: Value | None, defaults: Value | None) -> Value:
    def from_option(option: Value) -> Value:
        if type(option) is not Mapping:
            return run.library.unknown_call(External("Registry.build"), [], {}, REASON)
        settings = containers.mapping(run, {})
        for source in (defaults or NONE, option):
            containers.update(run, settings, expressions.as_mapping(run, source))
        kind = settings.entries.pop("type", NONE)
        callee = kind if type(kind) is Class else _get(run, kind)
        return calls.call(run, callee, [], expressions.as_keywords(run, settings))

    return each(run, config or NONE, from_option)


def _build_from(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    config, _, defaults = calls.named(arguments, keywords, "cfg", "registry", "default_args")
    return build(run, config, defaults)


REGISTRY = Registry()
_MODULES = ("mmcv", "mmcv.utils", "mmcv.utils.registry", "mmengine", "mmengine.registry")
MODELS: dict[str, Value] = {
    **{
        f"{module}.Registry": Class("Registry", construct=lambda *_: REGISTRY)
        for module in (*_MODULES, "detectron2.utils.registry", "fvcore.common.registry")
    },
    **{f"{module}.build_from_cfg": Native("build_from_cfg", _build_from) for module in _MODULES},
    **dict.fromkeys(("mmcv.cnn.MODELS", "mmengine.MODELS", "mmengine.registry.MODELS"), REGISTRY),
}
