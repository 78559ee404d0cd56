"""Lightning's callbacks that freeze a part of a model, and thaw it in a later epoch."""

from __future__ import annotations

import functools

from gradlint.interpret import attributes, calls, conditions, containers, iteration
from gradlint.interpret.choices import each, on_paths
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Class,
    Const,
    Instance,
    Keywords,
    Native,
    Sequence,
    Value,
)
from gradlint.torch_api.overlay import layers, modules


def _set_trained(run: Run, given: Value, trains: Value, trains_norms: Value, optimizer: Value | None = None) -> Value:
    """For a module, or a nested list of them."""

    def set_one(module: Value) -> Value:
        if type(module) is Sequence:
            iteration.loop(run, module, lambda item: each(run, item, set_one) and None)  # type: ignore[arg-type]
            return NONE
        calls.call_method(run, module, "requires_grad_", [trains], {})
        for guard, _, part in modules.walk(run, module) if type(module) is Instance else ():
            if layers.find("_BatchNorm") in part.cls.ancestors:
                on_paths(
                    run, guard, functools.partial(calls.call_method, run, part, "requires_grad_", [trains_norms], {})
                )
            for _, _, weight in modules.held_tensors(run, part, "p", recurse=False):
                weight.tensor.memory.is_strange = True  # one epoch is run, and an earlier one may have thawed it
        if optimizer:
            group = containers.mapping(run, {"params": calls.call_method(run, module, "parameters", [], {})})
            calls.call_method(run, optimizer, "add_param_group", [group], {})
        return NONE

    return each(run, given, set_one)


def _freeze(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    given, trains_norms = calls.named(arguments, keywords, "modules", "train_bn")
    return _set_trained(run, given or NONE, FALSE, trains_norms or TRUE)


def _thaw(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    given, optimizer = calls.named(arguments, keywords, "modules", "optimizer")
    return _set_trained(run, given or NONE, TRUE, TRUE, optimizer)


def _set_up(run: Run, callback: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    module = calls.named(arguments, keywords, "trainer", "pl_module")[1] or NONE
    return calls.call_method(run, callback, "freeze_before_training", [module], {})


def _start_epoch(run: Run, callback: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    trainer, module = (value or NONE for value in calls.named(arguments, keywords, "trainer", "pl_module"))
    epoch = attributes.get(run, module, "current_epoch")
    for optimizer in iteration.items(run, attributes.get(run, trainer, "optimizers")).items:
        calls.call_method(run, callback, "finetune_function", [module, epoch, optimizer], {})
    return NONE


def _note_epoch(run: Run, callback: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    attributes.put(run, callback, THAWS_AT, calls.named(arguments, keywords, THAWS_AT)[0] or Const(10))
    return NONE


def _backbone(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    return attributes.get(run, calls.named(arguments, keywords, "pl_module")[0] or NONE, "backbone")


def _thaw_backbone(run: Run, callback: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    _, epoch, optimizer = calls.named(arguments, keywords, "pl_module", "epoch", "optimizer")
    is_due = conditions.compare(run, "==", epoch or NONE, attributes.get(run, callback, THAWS_AT))
    on_paths(run, is_due, lambda: _set_trained(run, _backbone(run, arguments, keywords), TRUE, TRUE, optimizer))
    return NONE


THAWS_AT = "unfreeze_backbone_at_epoch"
CALLBACK = Class("Callback")
BASE = modules.native_class("BaseFinetuning", CALLBACK, {"setup": _set_up, "on_train_epoch_start": _start_epoch})
BASE.attributes |= dict.fromkeys(("make_trainable", "unfreeze_and_add_param_group"), Native("thaw", _thaw))
BASE.attributes["freeze"] = Native("freeze", _freeze)
BACKBONE = modules.native_class(
    "BackboneFinetuning",
    BASE,
    {
        "__init__": _note_epoch,
        "finetune_function": _thaw_backbone,
        "freeze_before_training": lambda run, _, given, named: _freeze(run, [_backbone(run, given, named)], {}),
    },
)
CALLBACK.opaque = BASE.opaque = BACKBONE.opaque = True
