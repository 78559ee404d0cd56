"""The `Trainer` of transformers, which differentiates what `compute_loss` returns."""

from __future__ import annotations

from gradlint.interpret import attributes, calls, conditions, containers, iteration, operators
from gradlint.interpret.choices import each, on_paths
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, TRUE, Arguments, Class, Const, Instance, Keywords, Mapping, Sequence, Value
from gradlint.torch_api import arguments as read
from gradlint.torch_api.frameworks import accelerate, steps
from gradlint.torch_api.frameworks.placement import Placement
from gradlint.torch_api.overlay import modules, training

FUSED = Const("adamw_torch_fused")
"""The default optimizer since torch 2.8. Its step moves no version."""


def _initialize(run: Run, trainer: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    for name, value in zip(("model", "args"), calls.named(arguments, keywords, "model", "args"), strict=True):
        if value is not None:
            attributes.put(run, trainer, name, value)
    trainer.attributes["<callbacks>"] = containers.sequence(run, "list", [])
    _add_callbacks(run, trainer, steps.listed(run, keywords.get("callbacks")))
    if "compute_loss_func" in keywords:
        attributes.put(run, trainer, "compute_loss_func", keywords["compute_loss_func"])
    if "optimizers" in keywords:
        attributes.put(run, trainer, "optimizer", operators.subscript(run, keywords["optimizers"], Const(0)))
    attributes.put(run, trainer, "accelerator", calls.call(run, accelerate.ACCELERATOR, [], {}))
    return NONE


def _add_callbacks(run: Run, trainer: Instance, given: Value) -> Value:
    def add(callback: Value) -> None:
        built = each(run, callback, lambda one: calls.call(run, one, [], {}) if type(one) is Class else one)
        calls.call_method(run, attributes.get(run, trainer, "<callbacks>"), "append", [built], {})

    iteration.loop(run, given, add)
    return NONE


def _hook(run: Run, trainer: Instance, *names: str) -> None:
    given = [attributes.get(run, trainer, name) for name in ("args", "state", "control")]
    keywords = {name: attributes.get(run, trainer, name) for name in ("model", "optimizer")}
    for name in names:
        steps.call_back(run, attributes.get(run, trainer, "<callbacks>"), name, given, keywords)


def _create_optimizer(run: Run, trainer: Instance, *_: object) -> Value:
    def create() -> None:
        settings = trainer.attributes.get("args")
        kind = settings.attributes.get("optim", FUSED) if type(settings) is Instance else FUSED
        weights = calls.call_method(run, attributes.get(run, trainer, "model"), "parameters", [], {})
        fused = conditions.boolean(run, conditions.compare(run, "==", kind, FUSED))
        attributes.put(
            run, trainer, "optimizer", calls.call(run, training.CLASSES["AdamW"], [weights], {"fused": fused})
        )

    on_paths(run, conditions.is_none(run, attributes.get(run, trainer, "optimizer")), create)
    return attributes.get(run, trainer, "optimizer")


def _loss_of(run: Run, outputs: Value) -> Value:
    if type(outputs) is Sequence:
        return containers.get_item(run, outputs, Const(0))
    if type(outputs) is Mapping:
        return containers.get_entry(run, outputs, Const("loss"))
    return attributes.get(run, outputs, "loss")


def _compute_loss(run: Run, trainer: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    model, inputs, with_outputs = calls.named(arguments, keywords, "model", "inputs", "return_outputs")
    given = {str(key): value for key, value in inputs.entries.items()} if type(inputs) is Mapping else {}
    outputs = calls.call(run, model or NONE, [], {**given, calls.MORE_KEYWORDS: steps.batch(run)})

    def loss_by(function: Value) -> Value:
        if function is NONE:
            return each(run, outputs, lambda option: _loss_of(run, option))
        return calls.call(run, function, [outputs, steps.batch(run)], {})

    loss = each(run, trainer.attributes.get("compute_loss_func", NONE), loss_by)
    return calls.gathered(run, [loss, outputs]) if with_outputs is TRUE else loss


def _training_step(run: Run, trainer: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    model, inputs = (given or NONE for given in calls.named(arguments, keywords, "model", "inputs"))
    inputs = steps.call_if_defined(run, trainer, "_prepare_inputs", [inputs], {}) or inputs
    loss = steps.call_if_defined(run, trainer, "compute_loss", [model, inputs], {}) or NONE
    with steps.blaming_what_is_kept(run):
        training.backward_method(run, loss, [], {})
    return calls.call_method(run, loss, "detach", [], {})


def _train(run: Run, trainer: Instance, *_: object) -> Value:
    model, settings = attributes.get(run, trainer, "model"), trainer.attributes.get("args")
    given = settings.attributes if type(settings) is Instance else {}
    mixed = next((low for flag, low in accelerate.PRECISIONS.items() if given.get(flag) is TRUE), None)
    Placement(mixed=mixed).prepare(run, model)
    options = [given.get("gradient_checkpointing_kwargs", NONE)]
    on_paths(
        run,
        read.flag(run, given.get("gradient_checkpointing")),
        lambda: calls.call_method(run, model, "gradient_checkpointing_enable", options, {}),
    )
    calls.call_method(run, model, "train", [], {})
    trainer.attributes.setdefault("optimizer", NONE)  # not before, as a step that runs alone does have one
    steps.call_if_defined(run, trainer, "create_optimizer", [], {})
    optimizer = attributes.get(run, trainer, "optimizer")

    def train_batch(_: Value) -> None:
        _hook(run, trainer, "on_step_begin")
        steps.call_if_defined(run, trainer, "training_step", [model, steps.batch(run)], {})
        _hook(run, trainer, "on_pre_optimizer_step")
        calls.call_method(run, optimizer, "step", [], {})
        _hook(run, trainer, "on_optimizer_step")
        calls.call_method(run, optimizer, "zero_grad", [], {})
        _hook(run, trainer, "on_step_end")

    _hook(run, trainer, "on_train_begin", "on_epoch_begin")
    window = steps.Window(given.get("gradient_accumulation_steps", Const(1)))
    for _batch in range(window.count()):
        window.within(run, train_batch)
    _hook(run, trainer, "on_epoch_end", "on_train_end")
    return run.unknown("it is what `train` returns", "object")


TRAINER = modules.native_class(
    "Trainer",
    None,
    {
        "__init__": _initialize,
        "compute_loss": _compute_loss,
        "train": _train,
        "training_step": _training_step,
        "add_callback": lambda run, trainer, given, own: _add_callbacks(
            run, trainer, calls.gathered(run, [*given, *own.values()])
        ),
        "create_optimizer": _create_optimizer,
    },
)
ARGUMENTS = modules.native_class("TrainingArguments", None, {})
TRAINER.opaque = ARGUMENTS.opaque = True
CLASSES = {
    **dict.fromkeys(("transformers.Trainer", "transformers.trainer.Trainer", "transformers.Seq2SeqTrainer"), TRAINER),
    **dict.fromkeys(("transformers.TrainingArguments", "transformers.Seq2SeqTrainingArguments"), ARGUMENTS),
}
