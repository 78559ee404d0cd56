"""Lightning: its module, its callbacks, and the order in which its trainer calls their hooks."""

from __future__ import annotations

import functools
from collections.abc import Callable

from gradlint.autograd.state import Tensor
from gradlint.interpret import attributes, calls, classes, conditions, containers, iteration, operators
from gradlint.interpret.choices import each, on_paths
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Bound,
    Const,
    Instance,
    Keywords,
    Mapping,
    Native,
    Sequence,
    Value,
    integer,
)
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.torch_api import arguments as read
from gradlint.torch_api import tensors
from gradlint.torch_api.frameworks import fabric, steps
from gradlint.torch_api.frameworks.finetuning import BACKBONE, BASE, CALLBACK
from gradlint.torch_api.overlay import factories, modes, modules, training

PACKAGES = ("lightning", "pytorch_lightning", "lightning_fabric")
EVALUATIONS = {"validate": "validation", "test": "test", "predict": "predict"}
SANITY = ("num_sanity_val_steps", "limit_val_batches")
"""Either switches the sanity check off if it is 0."""
PACING = ("accumulate_grad_batches", "fast_dev_run", "limit_train_batches")


def _optimizers(run: Run, module: Instance) -> list[Value]:
    if "<optimizers>" not in module.attributes:
        made = calls.call_method(run, module, "configure_optimizers", [], {})
        if type(made) is Sequence and made.items and type(made.items[0]) is Sequence:
            made = made.items[0]
        found = [
            containers.get_entry(run, item, Const("optimizer")) if type(item) is Mapping else item
            for item in containers.exact(run, made) or [made]
        ]
        toggle = Native("toggle_model", lambda run, given, _: _toggled(run, module, given[:1], {}))
        is_manual = not conditions.truth(run, attributes.get(run, module, "automatic_optimization"))
        hook = Native("hook", lambda run, given, _: _hook(run, module, "on_before_optimizer_step", given[0]) or NONE)
        for optimizer in found:
            if type(optimizer) is Instance:
                optimizer.attributes.setdefault("optimizer", optimizer)  # as Lightning's wrapper offers the real one
                optimizer.attributes["toggle_model"] = Bound(toggle, optimizer)
                if is_manual:
                    steps.call_if_defined(run, optimizer, "register_step_pre_hook", [hook], {})
        module.attributes["<optimizers>"] = containers.sequence(run, "list", found)
    return iteration.items(run, module.attributes["<optimizers>"]).items


def _given_optimizers(run: Run, module: Instance, *_: object) -> Value:
    found = _optimizers(run, module)
    return found[0] if len(found) == 1 else containers.sequence(run, "list", list(found))


def _toggled(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> steps.Freeze:
    """Freezes the weights of the module's other optimizers."""

    def weights(optimizer: Value | None) -> list[Tensor]:
        return [weight for _, weight in training.weights_of(run, optimizer)] if type(optimizer) is Instance else []

    (optimizer,) = calls.named(arguments, keywords, "optimizer")
    others, own = _optimizers(run, module) if type(optimizer) is Instance else (), set(weights(optimizer))
    return steps.Freeze([weight for other in others for weight in weights(other) if weight not in own])


def _toggle(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    toggle = module.attributes["<toggle>"] = _toggled(run, module, arguments, keywords)
    toggle.start(run)
    return NONE


def _untoggle(run: Run, module: Instance, *_: object) -> Value:
    if type(toggle := module.attributes.get("<toggle>")) is steps.Freeze:
        toggle.end(run)
    return NONE


def _set_frozen(trains: Value) -> modules.Method:
    def model(run: Run, module: Instance, *_: object) -> Value:
        calls.call_method(run, module, "requires_grad_", [trains], {})
        calls.call_method(run, module, "train", [trains], {})
        return module

    return model


def _eval(run: Run, module: Instance, *_: object) -> Value:
    return calls.call_method(run, module, "eval", [], {})


def _hook(run: Run, module: Instance, name: str, *given: Value) -> Value | None:
    """Call a hook of each callback, and then the module's own."""
    if type(trainer := module.attributes.get("trainer")) is Instance:
        steps.call_back(run, trainer.attributes.get("callbacks", NONE), name, [trainer, module, *given], {})
    return steps.call_if_defined(run, module, name, list(given), {})


def _loss_in(run: Run, outputs: Value) -> Value:
    key = Const("loss")
    return each(run, outputs, lambda out: containers.get_entry(run, out, key) if type(out) is Mapping else out)


def _backward(run: Run, module: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    """`manual_backward`, whose way automatic optimisation takes too."""
    rest = dict(keywords)
    loss = arguments[0] if arguments else rest.pop("loss", NONE)
    _hook(run, module, "on_before_backward", loss)
    steps.call_if_defined(run, module, "backward", [loss, *arguments[1:]], rest)
    _hook(run, module, "on_after_backward")
    return NONE


def _on_optimizer(name: str) -> modules.Method:
    def model(run: Run, _: Instance, arguments: Arguments, keywords: Keywords) -> Value:
        optimizer = calls.named(arguments, keywords, "epoch", "batch_idx", "optimizer")[2]
        return calls.call_method(run, optimizer or NONE, name, [], {})

    return model


def _optimize(run: Run, trainer: Instance, module: Instance, optimizer: Value, given: Arguments) -> None:
    """One step of automatic optimisation."""
    loss = _loss_in(run, _step(run, trainer, module, "training_step", given))
    place = [attributes.get(run, module, "current_epoch"), given[1], optimizer]
    _hook(run, module, "on_before_zero_grad", optimizer)
    _hook(run, module, "optimizer_zero_grad", *place)
    if tensors.carries_data(run, loss):
        with steps.blaming_what_is_kept(run):  # the hooks get a new tensor: the loss over `accumulate_grad_batches`
            _backward(run, module, [operators.binary(run, "/", loss, Const(1))], {})
    _hook(run, module, "on_before_optimizer_step", optimizer)
    # All of the above is the closure. It has run already, since an optimizer that is not known would never call it.
    _hook(run, module, "optimizer_step", *place, Native("closure", lambda *_: loss))


def _step(run: Run, trainer: Instance, module: Instance, name: str, given: Arguments) -> Value:
    with modes.scoped(run, **trainer.payload.autocast(run)):
        return steps.call_if_defined(run, module, name, given, {}) or run.unknown("it is a step's result")


def _train_batch(run: Run, trainer: Instance, module: Instance, index: Value) -> None:
    batch, optimizers = steps.batch(run, trainer.payload.device), _optimizers(run, module)
    automatic = conditions.truth(run, attributes.get(run, module, "automatic_optimization"))

    def automatically() -> None:
        for number, optimizer in enumerate(optimizers):  # before Lightning 2, there could be several
            given = [batch, index, *([Const(number)] if len(optimizers) > 1 else [])]
            toggle = _toggled(run, module, [optimizer], {})
            toggle.start(run)
            _optimize(run, trainer, module, optimizer, given)
            toggle.end(run)

    for name in ("on_before_batch_transfer", "on_after_batch_transfer"):
        batch = _hook(run, module, name, batch, Const(0)) or batch
    _hook(run, module, "on_train_batch_start", batch, index)
    on_paths(run, automatic, automatically)
    on_paths(run, run.logic.negate(automatic), lambda: _step(run, trainer, module, "training_step", [batch, index]))
    _hook(run, module, "on_train_batch_end", run.unknown("it is a step's result"), batch, index)


def _has_validation(run: Run, module: Instance, data: list[Value | None]) -> bool:
    owners = (each for each in (module, data[0]) if type(each) is Instance)
    return any(map(read.given, data[1:])) or any(classes.lookup(run, each.cls, "val_dataloader") for each in owners)


def _fit(run: Run, trainer: Instance, module: Instance, data: list[Value | None]) -> Value:
    trainer.attributes["optimizers"] = containers.sequence(run, "list", list(_optimizers(run, module)))
    _hook(run, module, "on_fit_start")
    if _has_validation(run, module, data):  # what the sanity check leaves behind has no graph
        checks = run.logic.both(*(read.flag(run, trainer.attributes.get(name), ALWAYS) for name in SANITY))
        on_paths(run, checks, lambda: _evaluate("validation", run, trainer, module, data, NEVER))
    window = steps.Window(trainer.attributes.get("accumulate_grad_batches", Const(1)))
    epochs, batches = 1, window.count()
    if trainer.attributes.get("fast_dev_run") is TRUE:
        batches = 1
    elif integer(trainer.attributes.get("limit_train_batches")) == 1:
        epochs, batches = batches, 1
    _hook(run, module, "on_train_start")
    for _epoch in range(epochs):
        _hook(run, module, "on_train_epoch_start")
        for index in range(batches):
            window.within(run, lambda _: _train_batch(run, trainer, module, Const(index)))  # noqa: B023
        _hook(run, module, "on_train_epoch_end")
    for name in ("on_train_end", "on_fit_end"):
        _hook(run, module, name)
    return NONE


def _evaluate(stage: str, run: Run, trainer: Instance, module: Instance, _: object, inference: Guard = ALWAYS) -> Value:
    """`validate`, `test` and `predict` run in inference mode unless the trainer was told otherwise. `fit` does not."""
    inference = run.logic.both(inference, read.flag(run, trainer.attributes.get("inference_mode"), ALWAYS))
    before = [(part, attributes.get(run, part, "training")) for _, _, part in modules.walk(run, module)]
    given = [steps.batch(run), Const(0)]
    with modes.scoped(run, grad=NEVER, inference=inference):
        for name in (f"on_{stage}_model_eval", f"on_{stage}_start", f"on_{stage}_epoch_start"):
            _hook(run, module, name)
        _hook(run, module, f"on_{stage}_batch_start", *given)
        _step(run, trainer, module, f"{stage}_step", given)
        _hook(run, module, f"on_{stage}_batch_end", run.unknown("it is a step's result"), *given)
        for name in (f"on_{stage}_epoch_end", f"on_{stage}_end"):
            _hook(run, module, name)
    for part, mode in before:
        attributes.put(run, part, "training", mode)
    _hook(run, module, f"on_{stage}_model_train")
    return run.unknown("it holds the results of an evaluation")


def _stage(stage: str, body: Callable[[Run, Instance, Instance, list[Value | None]], Value]) -> modules.Method:
    def model(run: Run, trainer: Instance, arguments: Arguments, keywords: Keywords) -> Value:
        given, *data = calls.named(arguments, keywords, "model", "train_dataloaders", "val_dataloaders", "datamodule")

        def start(module: Value) -> Value:
            if type(module) is not Instance or not module.cls.inherits(MODULE) or trainer.payload is None:
                return run.library.unknown_call(NONE, [module], {}, "the model is not known")
            module.attributes["trainer"] = trainer
            if own := steps.call_if_defined(run, module, "configure_callbacks", [], {}):
                calls.call_method(run, trainer.attributes["callbacks"], "extend", [steps.listed(run, own)], {})
            _hook(run, module, "setup", Const(stage))
            _hook(run, module, "configure_model")
            trainer.payload.move(run, module)
            result = body(run, trainer, module, data)
            _hook(run, module, "teardown", Const(stage))
            return result

        return each(run, given or NONE, start)

    return model


def _initialize_trainer(run: Run, trainer: Instance, _: Arguments, keywords: Keywords) -> Value:
    trainer.attributes["callbacks"] = steps.listed(run, keywords.get("callbacks"))
    default = run.unknown("it may be among the trainer's settings", "flag") if calls.MORE_KEYWORDS in keywords else TRUE
    trainer.attributes["inference_mode"] = keywords.get("inference_mode", default)
    trainer.attributes |= {name: keywords[name] for name in SANITY + PACING if name in keywords}
    trainer.payload = fabric.placement(keywords)
    return NONE


def own_backward(run: Run, module: Instance, outputs: Value) -> bool:
    """Differentiate a step's result by the module's own `backward`. False if it has none."""
    inherited = MODULE.attributes["backward"]
    has_one = module.cls.inherits(MODULE) and classes.lookup(run, module.cls, "backward") is not inherited
    if has_one:
        calls.call_method(run, module, "backward", [_loss_in(run, outputs)], {})
    return has_one


def run_hook(run: Run, owner: Instance, name: str) -> bool:
    """Run a hook that precedes the backward pass inside its step. False if the owner is none of Lightning's."""
    trainer = classes.new_instance(run, TRAINER)
    if owner.cls.inherits(MODULE):
        _initialize_trainer(run, trainer, [], {})
        owner.attributes["trainer"] = trainer
        _train_batch(run, trainer, owner, run.unknown("it is a batch's number", "number"))
    elif owner.cls.inherits(CALLBACK):
        module, site = run.unknown("it is the module that is trained"), run.site
        loss = calls.call(run, module, [factories.weight(run)], {})
        given = loss if name == "on_before_backward" else run.unknown("it is the optimizer")
        calls.call_method(run, owner, name, [trainer, module, given], {})
        run.site = site
        training.backward_method(run, loss, [], {})
    return owner.cls.inherits(MODULE) or owner.cls.inherits(CALLBACK)


MODULE = modules.native_class(
    "LightningModule",
    modules.MODULE,
    {
        **dict.fromkeys(("log", "log_dict", "save_hyperparameters", "clip_gradients"), training.nothing),
        **{f"on_{stage}_model_eval": _eval for stage in EVALUATIONS.values()},
        "backward": steps.backward,
        "freeze": _set_frozen(FALSE),
        "manual_backward": _backward,
        "optimizer_step": _on_optimizer("step"),
        "optimizer_zero_grad": _on_optimizer("zero_grad"),
        "optimizers": _given_optimizers,
        "predict_step": lambda run, module, given, _: calls.call(run, module, given[:1], {}),
        "toggle_optimizer": _toggle,
        "toggled_optimizer": _toggled,
        "unfreeze": _set_frozen(TRUE),
        "untoggle_optimizer": _untoggle,
    },
)
MODULE.attributes["automatic_optimization"] = TRUE
TRAINER = modules.native_class(
    "Trainer",
    None,
    {
        **{name: _stage(name, functools.partial(_evaluate, stage)) for name, stage in EVALUATIONS.items()},
        "__init__": _initialize_trainer,
        "fit": _stage("fit", _fit),
    },
)
CLASSES = {cls.name: cls for cls in (MODULE, CALLBACK, BASE, BACKBONE, TRAINER, fabric.FABRIC)}
MODULE.opaque = TRAINER.opaque = fabric.FABRIC.opaque = True  # each has many more members than these
