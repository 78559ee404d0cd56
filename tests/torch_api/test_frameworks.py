"""Programs for frameworks that own the loop. Each is also run, if its packages are installed: see docs/operators.md."""

import re
import sys

import pytest

from tests.torch_api.snippets import HEAD, assert_agreement, assert_reported, each, verdict_of_last_write

SYSTEM = """
import lightning as L
class System(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.other = nn.Linear(4, 4), nn.Linear(4, 4)
        self.state = torch.zeros(2, 4)
        self.automatic_optimization = {automatic}
    def configure_optimizers(self):
        return {optimizers}
{body}
quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer = L.Trainer(max_epochs=1, accelerator="cpu", callbacks=[{callbacks}], **quiet)
trainer.fit(System(), torch.utils.data.DataLoader(c, batch_size=2))
"""
STEP = """
    def training_step(self, batch, index):
        return self.net(self.other(batch)).sum()
"""
CARRY = """
    def training_step(self, batch, index):
        self.state = self.net(batch + self.state).tanh(){}
        return {{"loss": self.state.sum()}}
"""
DECORATED = """
    @torch.no_grad()
    def on_before_backward(self, loss):
        self.net.weight.mul_(2)  # GL101
"""
SCALED = """
    def training_step(self, batch, index):
        features = self.state.clone()
        loss = self.net(features).sum()
        features *= 2
        return loss
"""
CACHED = """
    scale = None
    def training_step(self, batch, index):
        if self.scale is None:
            self.scale = torch.ones(4)
        return (self.net(batch) * self.scale).sum(){}
    validation_step = training_step
"""
CACHED_GRAPH = CACHED.format("").replace("torch.ones(4)", "self.other.bias.exp()")
WITH_VALIDATION = "batch_size=2))", "batch_size=2), [c])"
VALIDATED = "trainer.validate(model := System(), [c], verbose=False)\ntrainer.fit(model,"
DETACH = """
    def {}:
        self.state = self.state.detach()
        return {}
"""
TWICE = """
    def training_step(self, batch, index):
        y = self.net(self.other(batch)).tanh()
        self.manual_backward(y.sum(){})
        self.manual_backward(y.mean())
"""
TOGGLED = """
    def training_step(self, batch, index):
        own, other = self.optimizers()
        with {}:
            before = self.net(batch)
            self.manual_backward(self.other(before).sum())
        self.manual_backward((self.net(batch) * before).sum())
"""
TARGET = "y = {}(c).tanh()\ny += 1{}\n(y * w).sum().backward()"
CLAMP = """
    def {}(self, {}*_):
        with torch.no_grad():
            {}.net.weight.clamp_(-0.1, 0.1){}
"""
LANGUAGE_MODEL = """
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM
sizes = dict(vocab_size=8, hidden_size=4, intermediate_size=4, num_hidden_layers=1, num_attention_heads=2)
model = get_peft_model(LlamaForCausalLM(LlamaConfig(**sizes)), LoraConfig(r=2, target_modules=["q_proj"]))
{}
tokens = model.get_input_embeddings()(torch.arange(4)[None])
tokens[:, 0] = w[0]{}
model(inputs_embeds=tokens).logits.sum().backward()
"""
TRAINED = """
import tempfile
from transformers import Trainer, TrainerCallback, TrainingArguments
net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Tanh())
net.last = 0
class Own(Trainer):
{}
with tempfile.TemporaryDirectory() as folder:
    settings = TrainingArguments(folder, max_steps=2, use_cpu=True, report_to=[], optim="adamw_torch")
    trainer = Own(net, settings, train_dataset=[{{"input": row}} for row in c], {})
    trainer.train()
"""
RESET = """
    def compute_loss(self, model, inputs, **_):
        model.last = (model(**inputs).mean() + model.last).tanh()
        return model.last
class Reset(TrainerCallback):
    def on_step_end(self, args, state, control, model, **_):
        model.last = 0
"""
RETAINED = """
    kept = None
    def training_step(self, model, inputs, count):
        if self.kept is None:
            self.kept = model(c).sum()
        self.accelerator.backward(self.kept, retain_graph=True)
        return self.kept.detach()
"""
SHARED = """
    def training_step(self, batch, index):
        if index % {} == 0:
            self.kept = self.net(self.other(batch))
        return (self.kept * batch).sum()
    def backward(self, loss): loss.backward(retain_graph=True)
"""
SET_UP = """
import lightning as L
fabric, net = L.Fabric(accelerator="cpu", precision="bf16-mixed"), nn.Sequential(nn.Linear(4, 4), nn.Tanh())
wrapper = fabric.setup_module(net, False)
y = {}(c)
y += 1{}
fabric.backward(y.sum())
"""
SHIFTED = """
    backbone = property(lambda self: self.other)
    def training_step(self, batch, index):
        features = self.other(batch).relu()
        features += 1{}
        return self.net(features).sum()
"""
TUNED = """
class Tuned(L.pytorch.callbacks.BaseFinetuning):
    def freeze_before_training(self, module): self.freeze([module.other], train_bn=False)
    def finetune_function(self, module, epoch, optimizer): {}
"""
THAW = "epoch == 1 and self.unfreeze_and_add_param_group(module.other, optimizer)"
HALVED = STEP + "    def on_train_batch_end(self, *_): self.other.weight.mul_(0.5){}\n"
FROZEN_LATE = """
    def configure_optimizers(self):
        self.other.requires_grad_(False)
        return torch.optim.SGD(self.net.parameters(), 0.1)
"""
RENEWED = CACHED_GRAPH + "    def on_train_epoch_start(self): self.scale = None\n"
ACCUMULATED = """
from accelerate import Accelerator
accelerator, net = Accelerator(cpu=True, gradient_accumulation_steps=2), nn.Linear(4, 4)
net, optimizer = accelerator.prepare(net, torch.optim.SGD(net.parameters(), 0.1))
for index in range(4):
    with accelerator.accumulate(net):
        if index % {} == 0:
            kept = net(w)
        accelerator.backward((kept * c).sum(), retain_graph=True)
        optimizer.step(){}
"""


def accumulating(body, mark=""):
    source = system(body).replace("max_epochs", "accumulate_grad_batches=2, max_epochs")
    return source.replace("batch_size=2))", f"batch_size=1)){mark}")


def system(body, callbacks="", manual=False):
    parts = "self.net, self.other" if manual else "self,"
    optimizers = f"[torch.optim.SGD(part.parameters(), 0.1) for part in ({parts})]"
    return SYSTEM.format(automatic=not manual, optimizers=optimizers, body=body, callbacks=callbacks)


def adapted(body, settings="target_modules=['1']"):
    net = "nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))"
    model = f"net = {net}\nmodel = get_peft_model(net, LoraConfig(r=2, {settings}))"
    return f"from peft import LoraConfig, get_peft_model\n{model}\n{body}"


def conv_module(settings, mark=""):
    call = f"ConvModule(4, 4, 1, {settings})(w[..., None, None].expand(4, 4, 2, 2) * 2)"
    return f"from mmcv.cnn import ConvModule\ny = {call}\ny += 1{mark}\ny.sum().backward()"


programs = each(
    conv_module=conv_module("", "  # GL101"),
    conv_module_in_place=conv_module("norm_cfg=dict(type='BN'), act_cfg=dict(type='LeakyReLU')", "  # GL101"),
    conv_module_not_in_place=conv_module("act_cfg=dict(type='LeakyReLU'), inplace=False"),
    conv_module_without_activation=conv_module("norm_cfg=dict(type='GN', num_groups=2), act_cfg=None"),
    conv_module_with_activation_first=conv_module("order=('act', 'conv', 'norm')"),
    conv_module_with_a_norm_has_no_bias=conv_module("norm_cfg=dict(type='BN')")
    .replace("y = ", "y = (layer := ")
    .replace(")(w", "))(w")
    .replace("y += 1", "if layer.conv.bias is not None: y += 1"),
    conv_module_ignores_circular_padding="""
        from mmcv.cnn import ConvModule
        x = torch.randn(2, 4, 2, 2)
        y = ConvModule(4, 4, 3, padding=1, padding_mode="circular")(x)
        x += 1  # GL101
        y.sum().backward()
    """,
    norm_that_is_trained_by_its_name="""
        from mmcv.cnn import ConvModule, build_norm_layer
        layer = ConvModule(4, 4, 1, norm_cfg=dict(type="BN2d"), act_cfg=None)
        for name, weight in layer.named_parameters():
            weight.requires_grad_(name.startswith("bn.") and layer.norm is layer.bn)
        y = layer(torch.randn(2, 4, 2, 2)).exp()
        if build_norm_layer(dict(type="LN"), 4, postfix=1)[0] == "ln1":
            y += 1  # GL101
        y.sum().backward()
    """,
    layers_from_configs="""
        from mmcv.cnn import build_activation_layer, build_norm_layer
        from mmengine.model import Sequential
        _, norm = build_norm_layer(dict(type="LN"), 4)
        y = Sequential(norm, build_activation_layer(dict(type="Tanh")))(w)
        y += 1  # GL101
        y.sum().backward()
    """,
    hook_before_backward=system(STEP + CLAMP.format("on_before_zero_grad", "", "self", "  # GL101")),
    decorated_hook=system(STEP + DECORATED),
    mixed_precision=system(SCALED).replace("max_epochs", 'precision="bf16-mixed", max_epochs'),
    full_precision=system(SCALED.replace("*= 2", "*= 2  # GL101")),
    cache_filled_by_validation=system(CACHED.format("  # GL205")).replace("trainer.fit(System(),", VALIDATED),
    cache_filled_by_the_sanity_check=system(CACHED.format("")).replace(*WITH_VALIDATION),
    graph_cached=system(CACHED_GRAPH.replace("exp()", "exp()  # GL103")),
    no_graph_cached_by_the_sanity_check=system(CACHED_GRAPH).replace(*WITH_VALIDATION),
    sanity_check_with_no_batches=system(CACHED_GRAPH.replace("exp()", "exp()  # GL103"))
    .replace(*WITH_VALIDATION)
    .replace("max_epochs", "limit_val_batches=0, max_epochs"),
    frozen_for_the_sanity_check=system(
        SCALED.replace("*= 2", "*= 2  # GL101")
        + "    def validation_step(self, *_): self.freeze()\n    def on_validation_model_train(self): self.unfreeze()\n"
    ).replace(*WITH_VALIDATION),
    grad_enabled_for_validation=system(
        STEP
        + "    def on_validation_model_eval(self): torch.set_grad_enabled(True)\n"
        + "    def validation_step(self, *_): self.net.weight.mul_(2)  # GL201\n"
    ).replace(*WITH_VALIDATION),
    training_mode_after_the_sanity_check=system(
        SCALED.replace("features *= 2", "if self.training: features *= 2  # GL101")
        + "    validation_step = training_step\n"
    ).replace(*WITH_VALIDATION),
    cache_of_training_mode=system(
        CACHED.format("").replace("if self.scale", "if not self.training: return\n        if self.scale")
    ).replace("trainer.fit(System(),", VALIDATED),
    cache_dropped_by_teardown=system(CACHED.format("") + "    def teardown(self, stage): self.scale = None\n").replace(
        "trainer.fit(System(),", VALIDATED
    ),
    graph_retained_in_a_window=accumulating(SHARED.format(2)),
    graph_retained_beyond_a_window=accumulating(SHARED.format(4), "  # GL102"),
    epochs_of_one_batch=system(RENEWED).replace("max_epochs=1", "max_epochs=2, limit_train_batches=1"),
    epochs_of_all_batches=system(RENEWED.replace("exp()", "exp()  # GL103")).replace(
        "max_epochs", "limit_train_batches=1.0, max_epochs"
    ),
    state_carried_between_epochs=system(CARRY.format("  # GL103")).replace(
        "max_epochs=1", "max_epochs=2, limit_train_batches=1"
    ),
    frozen_for_finetuning=system(SHIFTED.format("") + TUNED.format("pass"), "Tuned()"),
    thawed_in_a_later_epoch=system(SHIFTED.format("  # GL101") + TUNED.format(THAW), "Tuned()").replace(
        "max_epochs=1", "max_epochs=2"
    ),
    norms_stay_trained=system(SHIFTED.format("  # GL101") + TUNED.format("pass"), "Tuned()")
    .replace(", train_bn=False", "")
    .replace(", nn.Linear(4, 4)\n", ", nn.BatchNorm1d(4)\n"),
    backbone_frozen=system(
        SHIFTED.format("").replace("features += 1", "if self.current_epoch < 10: features += 1"),
        "L.pytorch.callbacks.BackboneFinetuning()",
    ),
    backbone_thawed=system(SHIFTED.format("  # GL101"), "L.pytorch.callbacks.BackboneFinetuning(0)"),
    hook_writes_a_weight=system(HALVED.format("  # GL201")),
    hook_writes_what_a_callback_froze=system(HALVED.format("") + TUNED.format("pass"), "Tuned()"),
    hook_writes_what_an_earlier_one_froze=system(HALVED.format("") + FROZEN_LATE),
    one_batch_in_all=system(CARRY.format("")).replace("max_epochs=1", "fast_dev_run=True"),
    hook_after_backward=system(STEP + CLAMP.format("on_after_backward", "", "self", "")),
    callback_before_backward=system(
        STEP + "class Clamp(L.Callback):" + CLAMP.format("on_before_backward", "trainer, own, ", "own", "  # GL101"),
        "Clamp()",
    ),
    state_carried=system(CARRY.format("  # GL103")),
    state_detached_by_a_hook=system(
        CARRY.format("") + "    def on_train_batch_end(self, *_):\n        self.state = self.state.detach()\n"
    ),
    state_detached_with_the_step=system(
        CARRY.format("") + DETACH.format("optimizer_step(self, *given)", "super().optimizer_step(*given)")
    ),
    state_detached_with_the_batch=system(
        CARRY.format("") + DETACH.format("on_after_batch_transfer(self, batch, _)", "batch")
    ),
    state_detached_by_its_own_callback=system(
        CARRY.format("")
        + "    def configure_callbacks(self): return Detach()\nclass Detach(L.Callback):"
        + DETACH.format("on_train_batch_end(_, trainer, self, *rest)", "")
    ),
    hooks_get_a_copy_of_the_loss=system(
        STEP.replace("sum", "norm") + "    def on_before_backward(self, loss): loss *= 2\n"
    ),
    manual_pass_calls_the_hooks=system(
        TWICE.format(", None, True") + CLAMP.format("on_before_backward", "", "self", "  # GL101"), manual=True
    ),
    manual_step_calls_its_hook=system(
        CARRY.format("\n        self.manual_backward(self.state.sum())\n        self.optimizers()[0].step()")
        + DETACH.format("on_before_optimizer_step(self, _)", ""),
        manual=True,
    ),
    manual_pass_hands_on_its_arguments=system(TWICE.format(", None, True"), manual=True),
    manual_pass_by_its_own_backward=system(
        TWICE.format("") + "    def backward(self, loss): loss.backward(retain_graph=True)\n", manual=True
    ),
    manual_step_between_passes=system(
        """
    def training_step(self, batch, index):
        own, _ = self.optimizers()
        later = self.net(self.other(batch)).sum()
        self.manual_backward(self.net(batch).sum())
        own.optimizer.step()  # GL102
        self.manual_backward(later)
""",
        manual=True,
    ),
    toggled=system(TOGGLED.format("self.toggled_optimizer(other)"), manual=True),
    toggled_by_the_optimizer=system(TOGGLED.format("other.toggle_model()"), manual=True),
    frozen="""
        import lightning as L
        class Teacher(L.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = nn.Linear(4, 4)
        teacher = Teacher()
        teacher.freeze()
        teacher.net.weight.mul_(0.9)
        (teacher.net(c) * w).sum().backward()
        teacher.unfreeze()
        teacher.net.weight.mul_(0.9)  # GL201
    """,
    fabric="""
        import lightning as L
        fabric = L.Fabric(accelerator="cpu")
        y = fabric.setup(nn.Sequential(nn.Linear(4, 4), nn.ReLU()))(c)
        y += 1  # GL101
        fabric.backward(y.sum())
    """,
    fabric_casts_the_input="""
        import lightning as L
        class Net(nn.Linear):
            def forward(self, x):
                y = super().forward(x)
                x += 1  # GL101
                return y.tanh()
        def train(fabric):
            y = fabric.setup(Net(4, 4))(c)
            y += 1
            fabric.backward(y.sum())
        L.Fabric(accelerator="cpu", precision="bf16-mixed").launch(train)
    """,
    accelerator_returns_a_wider_copy="""
        from accelerate import Accelerator
        accelerator = Accelerator(cpu=True, mixed_precision="bf16")
        y = accelerator.prepare(nn.Sequential(nn.Linear(4, 4), nn.Tanh()))(c)
        y += 1
        accelerator.backward(y.sum())
    """,
    accelerator_retains_in_a_window=ACCUMULATED.format(2, ""),
    accelerator_retains_beyond_a_window=ACCUMULATED.format(4, "  # GL102"),
    accelerator_prepares_one_model="""
        from accelerate import Accelerator
        accelerator = Accelerator(cpu=True)
        y = accelerator.prepare_model(model=nn.Tanh())(w) + 0
        y = accelerator.prepare_model(nn.Tanh(), True)(y)
        y += 1  # GL101
        accelerator.backward(y.sum())
    """,
    accelerator_without_autocast="""
        from accelerate import Accelerator, AutocastKwargs
        accelerator, net, x = Accelerator(cpu=True, mixed_precision="bf16"), nn.Linear(4, 4), c + 1
        with accelerator.autocast(AutocastKwargs(cache_enabled=False)):
            y = net(x)
        with accelerator.autocast(AutocastKwargs(enabled=False)):
            z = net(c)
        x += 1
        c += 1  # GL101
        accelerator.backward((y + z).sum())
    """,
    accelerator_unwraps="""
        from accelerate import Accelerator
        accelerator = Accelerator(cpu=True, mixed_precision="bf16")
        net = accelerator.prepare(nn.Sequential(nn.Linear(4, 4), nn.Tanh()))
        y = accelerator.unwrap_model(net, keep_fp32_wrapper=False)(c)
        y += 1  # GL101
        accelerator.backward(y.sum())
    """,
    copy_of_a_prepared_model="""
        from copy import deepcopy
        from accelerate import Accelerator
        accelerator = Accelerator(cpu=True, mixed_precision="bf16")
        net = accelerator.prepare(nn.Linear(4, 4))
        target = deepcopy(net).requires_grad_(False)(c)
        for _ in range(2):
            accelerator.backward((net(c) * target).sum())
    """,
    accelerator_clips="""
        from accelerate import Accelerator
        accelerator = Accelerator(cpu=True)
        accelerator.backward(w.sum())
        loss = (w * w.grad).sum()
        accelerator.clip_grad_norm_([w], 0.1)  # GL101
        accelerator.backward(loss)
    """,
    fabric_leaves_the_original=SET_UP.format("net", "  # GL101"),
    fabric_offers_the_original=SET_UP.format("wrapper.module", "  # GL101"),
    fabric_keeps_its_hooks=SET_UP.format(
        "wrapper.register_forward_hook(lambda *all: all[2] * 2)\ny = net", "  # GL101"
    ),
    fabric_wraps=SET_UP.format("wrapper", ""),
    fabric_shares_the_weights=SET_UP.format("wrapper.requires_grad_(False).module", "").replace("y.sum", "(y * w).sum"),
    fabric_casts_keywords="""
        import lightning as L
        fabric = L.Fabric(accelerator="cpu", precision="bf16-true")
        y = fabric.setup(nn.Sequential(nn.Linear(4, 4)))(input=c)
        c += 1
        fabric.backward(y.sum())
    """,
    accelerator="""
        from accelerate import Accelerator
        accelerator, net = Accelerator(cpu=True), nn.Linear(4, 4)
        net, optimizer = accelerator.prepare(net, torch.optim.SGD(net.parameters(), 0.1))
        with accelerator.accumulate(net):
            later = net(w).sum()
            accelerator.backward(net(c).sum())
            optimizer.step()  # GL102
            accelerator.backward(later)
    """,
    compute_loss="""
        import tempfile
        from transformers import Trainer, TrainingArguments
        class Own(Trainer):
            def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
                shares = model(**inputs).softmax(dim=-1)
                shares[:, 0] = 0  # GL101
                return shares.sum()
        with tempfile.TemporaryDirectory() as folder:
            settings = TrainingArguments(folder, max_steps=1, use_cpu=True, report_to=[])
            Own(nn.Linear(4, 4), settings, train_dataset=[{"input": row} for row in c]).train()
    """,
    graph_kept_by_compute_loss="""
        import tempfile
        from transformers import Trainer, TrainingArguments
        class Own(Trainer):
            last = 0
            def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
                self.last = (model(**inputs).mean() + self.last).tanh()  # GL103
                return self.last
        with tempfile.TemporaryDirectory() as folder:
            settings = TrainingArguments(folder, max_steps=2, use_cpu=True, report_to=[])
            Own(nn.Linear(4, 4), settings, train_dataset=[{"input": row} for row in c]).train()
    """,
    graph_dropped_by_a_callback=TRAINED.format(RESET, "callbacks=[Reset()]"),
    graph_dropped_by_a_callbacks_class=TRAINED.format(RESET, "callbacks=[Reset]"),
    graph_dropped_by_an_added_callback=TRAINED.format(RESET, "").replace(
        "trainer.train()", "trainer.add_callback(Reset())\n    trainer.train()"
    ),
    optimizer_of_all_weights=TRAINED.format(RETAINED, "").replace("train()", "train()  # GL102"),
    optimizer_that_waits_for_its_window=TRAINED.format(
        RETAINED.replace("if self.kept is None", "self.calls += 1\n        if self.calls % 2").replace(
            "kept = None", "calls = 0"
        ),
        "",
    ).replace("max_steps=2", "max_steps=2, gradient_accumulation_steps=2, per_device_train_batch_size=1"),
    optimizer_that_is_given=TRAINED.format(RETAINED, "optimizers=(torch.optim.SGD(net[0].parameters(), 0.1), None)"),
    loss_function_that_is_given=TRAINED.format(
        "    pass\ndef loss(y, labels, **_):\n    y += 1  # GL101\n    return y.sum()", "compute_loss_func=loss"
    ),
    labels_come_with_the_batch="""
        import tempfile
        from transformers import Trainer, TrainingArguments
        class Net(nn.Linear):
            def forward(self, features, labels=None):
                scores = super().forward(features).relu()
                if labels is None:
                    return (scores,)
                scores /= 2  # GL101
                return F.cross_entropy(scores, labels), scores
        with tempfile.TemporaryDirectory() as folder:
            settings = TrainingArguments(folder, max_steps=1, use_cpu=True, report_to=[])
            Trainer(Net(4, 4), settings, train_dataset=[{"features": row, "labels": 0} for row in c]).train()
    """,
    checkpointing_makes_leaves=LANGUAGE_MODEL.format("model.gradient_checkpointing_enable()", "  # GL201"),
    trained_embeddings="""
        from transformers import AutoModel, LlamaConfig
        sizes = dict(vocab_size=8, hidden_size=4, intermediate_size=4, num_hidden_layers=1, num_attention_heads=2)
        model = AutoModel.from_config(LlamaConfig(**sizes))
        model.enable_input_require_grads()
        model.get_input_embeddings()(torch.arange(4))[0] = w[0]
    """,
    checkpointed_layer="""
        from transformers import PretrainedConfig, PreTrainedModel
        from transformers.modeling_layers import GradientCheckpointingLayer
        class Layer(GradientCheckpointingLayer):
            def forward(self, x):
                return x.tanh()
        class Own(PreTrainedModel):
            supports_gradient_checkpointing, main_input_name = True, "x"
            def __init__(self):
                super().__init__(PretrainedConfig())
                self.layer = Layer()
        model, x = Own(), w + 1
        model.gradient_checkpointing_enable()
        y = model.layer(x)
        y += 1
        x += 1  # GL101
        y.sum().backward()
    """,
    checkpointing_switched_off="""
        from transformers import PretrainedConfig, PreTrainedModel
        from transformers.modeling_layers import GradientCheckpointingLayer
        class Layer(GradientCheckpointingLayer):
            def forward(self, x):
                return x.tanh()
        class Own(PreTrainedModel):
            supports_gradient_checkpointing = True
            def __init__(self):
                super().__init__(PretrainedConfig())
                self.layer, self.embed_tokens = Layer(), nn.Embedding(4, 4).requires_grad_(False)
        model = Own()
        model.gradient_checkpointing_enable()
        model.gradient_checkpointing_disable()
        model.disable_input_require_grads()
        x = model.embed_tokens(torch.arange(4))
        x += w
        y = model.layer(x)
        x += 1
        y.sum().backward()
    """,
    frozen_embeddings=LANGUAGE_MODEL.format("", ""),
    embeddings_made_leaves=LANGUAGE_MODEL.format("model.enable_input_require_grads()", "  # GL201"),
    adapters_freeze_their_base="""
        from peft import LoraConfig, get_peft_model
        net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Tanh())
        model = get_peft_model(net, LoraConfig(r=2, target_modules=["1"]))
        net[0].weight.mul_(0.5)
        y = model(c)
        y += 1  # GL101
        y.sum().backward()
    """,
    adapters_by_pattern=adapted(TARGET.format("net[0]", ""), "target_modules='[1-9]'"),
    adapters_left_out=adapted(TARGET.format("net[0]", ""), "target_modules=['0', '1'], exclude_modules=['0']"),
    adapters_for_inference=adapted(TARGET.format("model", ""), "target_modules=['1'], inference_mode=True"),
    adapters_with_all_biases=adapted(TARGET.format("net[0]", "  # GL101"), "target_modules=['1'], bias='all'"),
    adapters_with_their_own_biases=adapted(
        "net[0].bias.mul_(2)\nnet[1].bias.mul_(2)  # GL201", "target_modules=['1'], bias='lora_only'"
    ),
    adapters_frozen=adapted(TARGET.format("model.requires_grad_(False)", "")),
    adapters_merged=adapted(TARGET.format("model.merge_and_unload()", "")),
    adapters_disabled=adapted(
        "with model.disable_adapter(): before = model(c).tanh()\nbefore += 1\n"
        + TARGET.format("model", "  # GL101").replace("y * w", "y * before")
    ),
    adapters_stepped=adapted(
        "later = model(c).sum()\nmodel(c).sum().backward()\n"
        "torch.optim.SGD(model.parameters(), 0.1).step()  # GL102\nlater.backward()"
    ),
    einops_repeat="""
        from einops import repeat
        once = repeat(c, "a b -> a b k", k=1)
        once += 1
        twice = repeat(c, "... -> ... k", k=2)
        twice += 1  # GL203
    """,
    einops_reduce="""
        from einops.layers.torch import Reduce
        y = Reduce("a b -> a", reduction="max")(w)
        y += 1  # GL101
        y.sum().backward()
    """,
    einops_unpack="""
        from einops import unpack
        y = w.exp()
        left, right = unpack(y, [[2], [2]], "a *")
        left += 1  # GL101
        y.sum().backward()
    """,
)


@pytest.fixture(autouse=True)
def forget_the_precision():
    """accelerate keeps its first settings for the whole process."""
    yield
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)


@each(
    reset_for_each_epoch=system(CARRY.format("  # GL103") + "    def on_train_epoch_start(self): self.state = 0"),
    frozen_by_an_earlier_hook=system(HALVED.format("") + FROZEN_LATE),
    graph_retained=system(CARRY.format("") + "    def backward(self, loss): loss.backward(retain_graph=True)"),
)
def test_a_module_with_no_trainer_in_sight(source):
    assert_reported(source.partition("quiet =")[0])


def test_a_backward_hook_of_lightning_1_hands_on_its_keywords():
    hook = "    def backward(self, loss, optimizer, index, **rest): super().backward(loss, optimizer, index, **rest)"
    assert_reported(HEAD + system(TWICE.format(", retain_graph=True") + hook, manual=True))


def test_what_an_earlier_epoch_may_have_thawed_is_not_called_safe():
    step = SHIFTED.format("").replace("features += 1", "if self.current_epoch > 1: features += 1")
    assert verdict_of_last_write(HEAD + system(step + TUNED.format(THAW), "Tuned()")) != "safe"


def test_a_write_to_an_adapters_input_is_not_called_safe():
    source = HEAD + adapted("y = net[1](c)\nc += 1\ny.sum().backward()")
    assert verdict_of_last_write(source) == "undecided"


@programs
def test_gradlint_reports_the_marks(source):
    assert_reported(source)


@programs
def test_the_package_agrees(source):
    for package in re.findall(r"(?m)^(?:from|import) (\w+)", source):
        pytest.importorskip(package)
    assert_agreement(source)


def test_a_costly_pattern_of_targets_is_not_matched():
    assert_reported(f"""{HEAD}import peft
model = nn.ModuleDict({{"{"a" * 60}": nn.Linear(4, 4)}})
peft.get_peft_model(model, peft.LoraConfig(target_modules="(a*)*b"))
w.exp().add_(1).sum().backward()  # GL101
""")
