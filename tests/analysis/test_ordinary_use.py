"""Where no caller decides, a write is a finding only if ordinary use is enough to break it."""

import pytest
from judged import agree, lay_out, unseen
from small_projects import FITTED, GATE, HEAD, TRAINER, UNIT, codes

import gradlint
from gradlint.model.limits import LIMITS

MIXER = """
import torch
from torch import nn

class Mixer(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.conv = nn.Conv1d(2, 2, 1)
        if how == "slices":
            self.forward = self.by_slices
        else:
            self.forward = self.conv

    def by_slices(self, x):
        x = x.clone()
        x[:, :2] = self.conv(x[:, :2])
        return x
"""
BLOCK = """
from torch import nn
from mixer import Mixer

class Block(nn.Module):
    def __init__(self, how="whole"):
        super().__init__()
        assert how in ("whole", "slices")
        self.mixer = Mixer(how)

    def forward(self, x):
        return self.mixer(x)
"""


@pytest.mark.parametrize(
    ("others", "code"),
    [
        ({}, "GL101"),
        ({"block.py": BLOCK}, "GL903"),
        ({"block.py": BLOCK, "sizes.py": "FAST = {'how': 'slices'}"}, "GL101"),
        ({"block.py": BLOCK, "fast.yaml": "how: slices"}, "GL101"),
    ],
    ids=["never built", "only tested for", "in a table", "in a data file"],
)
def test_a_variant_that_the_project_never_chooses_is_dormant(tmp_path, others, code):
    assert codes(tmp_path, {"mixer.py": MIXER, **others}) == [code]


WRAPPED = "from rows import unit\ndef units(rows):\n    return unit(rows * 2)\n"
SERVING = "import somewhere\nfrom rows import unit\ndef answer(request):\n    return unit(somewhere.rows(request.id))\n"
NORMED = """
from torch import nn
from rows import unit
class Normed(nn.Linear):
    def forward(self, x):
        return unit(super().forward(x))
"""


@pytest.mark.parametrize(
    ("others", "code"),
    [({}, "GL101"), ({"serve.py": SERVING}, "GL903"), ({"serve.py": SERVING, "layers.py": NORMED}, "GL101")],
    ids=["alone", "beside another use", "beside a layer"],
)
def test_a_wrapper_that_nothing_calls_only_repeats_the_assumption(tmp_path, others, code):
    assert codes(tmp_path, {"rows.py": UNIT, "wrapper.py": WRAPPED, **others}) == [code]


def test_many_branches_do_not_hide_that_a_hazard_needs_a_gradient_for_the_input(tmp_path):
    branches = "".join(f"    if options.a{at} and options.b{at}:\n        y = y + x\n" for at in range(12))
    source = f"import torch\ndef scaled(x, options):\n    y = torch.zeros(3, 3)\n{branches}    return y.exp().mul_(2)"
    assert codes(tmp_path, {"rows.py": source, "train.py": FITTED}) == ["GL903"]


def test_a_training_method_runs_after_the_one_that_fills_in_its_optimizer(tmp_path):
    source = """
import torch

class Trainer:
    def __init__(self, model):
        self.model = model
        self.optimizer = None

    def set_rate(self, rate):
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=rate)

    def train(self, batch):
        if self.optimizer is None:
            raise ValueError("no rate")
        loss = self.model(batch.float()).sum()
        loss.backward(retain_graph=True)
        self.optimizer.step()
        loss.backward()
"""
    assert codes(tmp_path, {"trainer.py": source}) == ["GL102"]


@pytest.mark.parametrize(("work", "code"), [(".sum().backward()", "GL101"), ("", "GL903")], ids=["trains", "does not"])
def test_a_program_that_only_serves_may_start_a_process_that_trains(tmp_path, work, code):
    main = f"""{HEAD}
def work(model):
    with torch.set_grad_enabled({bool(work)}):
        model(x, {{}}){work}
torch.multiprocessing.Process(target=work, args=(model,)).start()
with torch.no_grad():
    print(model(x, {{}}))
"""
    assert codes(tmp_path, {"gate.py": GATE.format(mark=""), "main.py": main}) == [code]


RECURRENT = """
from torch import nn

class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(3, 3)

    def forward(self, x, speaker):
        outputs, _ = self.gru(x)
        outputs += speaker
        return outputs
"""


@pytest.mark.parametrize(("move", "code"), [("cuda()", "GL101"), ("cpu()  # not on cuda", "GL903")])
def test_a_fault_on_cuda_alone_counts_in_a_project_that_uses_cuda(tmp_path, move, code):
    files = {"encoder.py": RECURRENT, "placing.py": f"def placed(model):\n    return model.{move}"}
    assert codes(tmp_path, files) == [code]


ASSEMBLED = """
from torch import nn

class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(3, 3, 1) for _ in range(2))

    def forward(self, levels):
        for at in range(2):
            levels[at] = self.convs[at](levels[at])
        return levels

def build(settings):
    return nn.Sequential(nn.Conv2d(3, 3, 1), *[eval(name)() for name in settings.layers])
"""


def test_an_unknown_list_of_layers_is_not_guessed_into_an_order_that_breaks(tmp_path):
    assert codes(tmp_path, {"assembled.py": ASSEMBLED}) == []


def test_the_forward_of_a_compiled_extension_is_not_that_of_a_layer(tmp_path):
    head = """
import torch
from torch import nn
from . import kernels
from .gate import Gate

class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.loss = Gate(), nn.MSELoss()

    def score(self, x, target):
        with torch.no_grad():
            wanted = kernels.forward(target)
        return self.loss(x, wanted)
"""
    gate = GATE.replace("cache is not None", "self.doubled").format(mark="")
    assert codes(tmp_path, {"net/__init__.py": "", "net/gate.py": gate, "net/head.py": head}) == ["GL101"]


DETECTION_HEAD = """
import torch
from torch import nn

class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def targets(self, boxes):
        boxes = boxes[:, :3] * 2
        boxes[:, :2] = boxes[:, :2].clamp_min(0.1)
        return boxes @ torch.eye(3)

    def forward(self, batch):
        scores = self.linear(batch["features"])
        return scores, self.targets({})
"""


@pytest.mark.parametrize(("boxes", "code"), [('batch["labels"]', "GL903"), ("scores", "GL101")])
def test_a_helper_method_may_be_given_labels(tmp_path, boxes, code):
    assert codes(tmp_path, {"head.py": DETECTION_HEAD.format(boxes)}) == [code]


def test_a_mask_that_is_expanded_and_then_cast_is_a_copy(tmp_path):
    loss = """
def masked(errors, mask):
    mask = mask.unsqueeze(2).expand(2, 3, 4).float()
    mask *= (errors == errors).float()
    return (errors * mask).sum()
"""
    assert codes(tmp_path, {"loss.py": loss}) == []


def test_what_is_indexed_by_a_string_is_no_tensor(tmp_path):
    source = """
def step(state, running):
    state = state.clone()
    state["action"].subtract_(1)
    state[running] = state.masked_select(running)
    return state
"""
    assert codes(tmp_path, {"env.py": source}) == []


def test_a_helper_method_whose_caller_hands_on_no_graph_is_dormant(tmp_path):
    source = (
        DETECTION_HEAD.partition("    def forward")[0]
        + "    def log(self, batch):\n        print(self.targets(batch.boxes))"
    )
    assert codes(tmp_path, {"head.py": source}) == ["GL903"]


WRAPPER = """
from torch import nn

class WithScores(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x.detach()).exp().mul_(2)
"""
WRAPPED_MODEL = (
    "import somewhere\nfrom wrapper import WithScores\nmodel = somewhere.prepared(WithScores(somewhere.load()))\n"
)


@pytest.mark.parametrize(
    ("others", "code"),
    [
        ({}, "GL101"),
        ({"train.py": TRAINER, "export.py": WRAPPED_MODEL + "somewhere.export(model)"}, "GL903"),
        ({"train.py": WRAPPED_MODEL + "model(somewhere.batch().float()).sum().backward()"}, "GL101"),
    ],
    ids=["in a library", "exported", "trained"],
)
def test_a_wrapper_without_weights_need_not_be_trained(tmp_path, others, code):
    assert codes(tmp_path, {"wrapper.py": WRAPPER, **others}) == [code]


SEARCH = """
from torch import nn

class Decoder(nn.Linear):
    def search(self, x, options):
        scores = self(x).log_softmax(1)
        if options.no_repeats:
            scores[:, 0] = -1000
        return scores
"""


@pytest.mark.parametrize(("others", "code"), [({}, "GL101"), ({"train.py": TRAINER}, "GL903")])
def test_a_setting_of_a_method_that_no_trainer_calls_is_for_decoding(tmp_path, others, code):
    assert codes(tmp_path, {"decoder.py": SEARCH, **others}) == [code]


def test_a_mode_that_is_combined_with_a_constant_is_still_the_mode(tmp_path):
    source = GATE.replace("if cache is not None", "self.training |= False\n        if not self.training")
    assert codes(
        tmp_path, {"gate.py": source.replace("self.remember(y)", "y.mul_(2)").partition("    def remember")[0]}
    ) == ["GL903"]


def test_a_public_method_is_no_helper_for_being_used_by_its_base(tmp_path):
    source = """
import torch

class Distribution:
    def score(self, value):
        return self.log_prob(value)

class Mixture(Distribution):
    def log_prob(self, value):
        result = torch.logsumexp(value, dim=-1)
        result -= 1
        return result
"""
    assert codes(tmp_path, {"mixture.py": source}) == ["GL101"]


@pytest.mark.parametrize(("name", "code"), [("unit", "GL101"), ("_unit", "GL903")])
def test_a_private_function_that_nothing_calls_is_not_offered(tmp_path, name, code):
    assert codes(tmp_path, {"rows.py": UNIT.replace("unit", name)}) == [code]


PRENORMED = """
import somewhere
from torch import nn

class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        return self.linear(x.exp().mul_(2))

class Small(Base):
    def forward(self, x):
        return somewhere.profiled(super().forward)(x)
"""
STACKED = """
from torch import nn
from models import Small

class Stacked(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), Small()

    def forward(self, x):
        return self.second(self.first(x))
"""


@pytest.mark.parametrize(("others", "code"), [({}, "GL903"), ({"stacked.py": STACKED}, "GL101")], ids=["alone", "held"])
def test_a_subclass_does_not_hold_the_top_level_model_that_it_extends(tmp_path, others, code):
    assert codes(tmp_path, {"models.py": PRENORMED, "train.py": TRAINER, **others}) == [code]


DEMO = "import torch\ndef show(model, image):\n    with torch.no_grad():\n        model(image)\nshow(*torch.load('a'))"


@pytest.mark.parametrize(
    ("others", "code"),
    [({}, "GL101"), ({"demo.py": DEMO}, "GL903"), ({"demo.py": DEMO, "stacked.py": STACKED}, "GL101")],
    ids=["a library", "a demo", "held"],
)
def test_the_top_level_model_of_a_project_that_only_serves_gets_raw_data(tmp_path, others, code):
    assert codes(tmp_path, {"models.py": PRENORMED, **others}) == [code]


CODEC = """
from torch import nn

class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def encode(self, x):
        return self.linear(x).sigmoid().mul_(255)
"""
SENDING = "import torch\n@torch.no_grad()\ndef send(codec, x):\n    return codec.encode(x)\n"
SWITCHED = """
from torch import nn

class Model(nn.Module):
    def __init__(self, codec):
        super().__init__()
        self.codec = codec

    def through(self, x, mode):
        return self.codec.encode(x) if mode == "bytes" else x * 2

    def forward(self, x):
        return self.through(x, {!r})
"""
EXECUTOR = """
import somewhere

class Executor:
    def epoch(self, codec, x):
        codec.encode(x).sum().backward()

somewhere.executor().epoch(somewhere.codec(), somewhere.batch())
"""
UNRELATED = """
class Text:
    def encode(self, text):
        return text.split()

    def count(self, text):
        return len(self.encode(text))
"""


@pytest.mark.parametrize(
    ("other", "code"),
    [
        ("def test_size(codec, x):\n    assert len(codec.encode(x)) == 3", "GL903"),
        ("def test_gradient(codec, x):\n    codec.encode(x).sum().backward()", "GL101"),
        ("def rate(codec, x):\n    return codec.encode(x).mean()", "GL101"),
        (SWITCHED.format("values"), "GL903"),
        (SWITCHED.format("bytes"), "GL101"),
        (UNRELATED, "GL903"),
        (EXECUTOR, "GL101"),
    ],
    ids=[
        "a test",
        "a backward pass",
        "a result",
        "a model passes it by",
        "a model calls it",
        "a namesake",
        "a trainer",
    ],
)
def test_a_served_method_is_dormant_unless_another_use_hands_its_graph_on(tmp_path, other, code):
    assert codes(tmp_path, {"codec.py": CODEC, "send.py": SENDING, "other.py": other}) == [code]


@pytest.mark.parametrize(
    ("write", "others", "code"),
    [
        ("self.linear(x).sigmoid().mul_(255)", {"train.py": TRAINER}, "GL903"),
        ("self.linear(x).sigmoid().mul_(255)", {}, "GL101"),
        ("self.linear(x).chunk(3)[0].mul_(255)", {"train.py": TRAINER}, "GL202"),
    ],
    ids=["in an application", "in a library", "refused at once"],
)
def test_a_method_that_only_a_demo_calls_meets_no_backward_pass(tmp_path, write, others, code):
    codec = CODEC.replace("self.linear(x).sigmoid().mul_(255)", write)
    demo = "import somewhere\nprint(somewhere.load().encode(somewhere.image()))"
    assert codes(tmp_path, {"codec.py": codec, "demo.py": demo, **others}) == [code]


@pytest.mark.parametrize(("imported", "found"), [("paddle", []), ("paddle, torch", ["GL202"]), ("math", ["GL202"])])
def test_the_tensors_of_another_framework_are_not_checked(tmp_path, imported, found):
    source = f"import {imported}\ndef scaled(x):\n    q, k = x.chunk(2, dim=1)\n    q *= 2\n    return q @ k"
    assert codes(tmp_path, {"rows.py": source}) == found


@pytest.mark.parametrize(("imported", "found"), [("mindspore", []), ("math", ["GL201"])])
def test_a_file_of_another_framework_gets_no_finding_through_a_torch_heir(tmp_path, imported, found):
    base = f"import {imported}\nclass Base:\n    def load(self, values):\n        self.weight.copy_(values)"
    main = "import torch, base\nclass Net(base.Base, torch.nn.Linear): ...\nNet(2, 2).load(torch.ones(2)).backward()"
    assert codes(tmp_path, {"base.py": base, "main.py": main}) == found


POLICY = """
import torch
from torch import nn

class Policy(nn.Linear):
    def act(self, x):
        scores = self(x).sigmoid()
        scores[:, 0] = 0
        return scores
"""
ROLLOUT = """
import torch
from policy import Policy
policy, x = Policy(3, 3), torch.ones(2, 3)
with torch.no_grad():
    chosen = policy.act(x)
"""
UPDATE = "(policy(x) * chosen).sum().backward()\n"
PLAYER = "import somewhere\nfrom policy import Policy\nplayer, x = somewhere.wrapped(Policy(3, 3)), somewhere.batch()\n"
PLAY = "player.act(x).sum().backward()\n"
PAST_THE_BUDGET = "count = 1\n" * LIMITS.work


@pytest.mark.parametrize(
    ("others", "code"),
    [
        ({"train.py": ROLLOUT + UPDATE}, "GL903"),
        ({"train.py": TRAINER, "evaluate.py": ROLLOUT}, "GL101"),
        ({"train.py": ROLLOUT + UPDATE, "tune.py": ROLLOUT + "policy.act(x).sum().backward()"}, "GL101"),
        ({"train.py": ROLLOUT + UPDATE, "tune.py": PLAYER + PLAY}, "GL101"),
    ],
    ids=["a training loop", "an evaluation", "beside one that differentiates it", "beside one that may"],
)
def test_who_outweighs_a_caller_that_cannot_tell(tmp_path, without_repairs, others, code):
    assert codes(tmp_path, {"policy.py": POLICY, "play.py": PLAYER + PAST_THE_BUDGET + PLAY, **others}) == [code]


EXPORTED = """
from torch import nn

class Scores(nn.Module):
    def forward(self, x):
        return x.exp().mul_(2)

class Exported(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.scores = model, Scores(){}

    def forward(self, x):
        return self.scores(self.model(x.detach()))
"""
BESIDE_TRAINING = "import somewhere\nfrom exported import Exported\nsomewhere.offer(Exported)\n" + TRAINER


@pytest.mark.parametrize(("mode", "code"), [("", "GL101"), (".eval()", "GL903")])
def test_a_wrapper_that_puts_its_part_into_eval_mode_is_not_for_training(tmp_path, mode, code):
    assert codes(tmp_path, {"exported.py": EXPORTED.format(mode), "train.py": BESIDE_TRAINING}) == [code]


def test_a_part_that_its_holder_builds_only_with_other_settings(tmp_path):
    source = EXPORTED.format(".eval()").replace("self, model)", "self, model, version=2)")
    source = source.replace("Scores().eval()", "(Scores() if version < 2 else nn.Identity()).eval()")
    assert codes(tmp_path, {"exported.py": source, "train.py": BESIDE_TRAINING}) == ["GL903"]


BY_NAME = """
import somewhere, torch
from exported import *
torch.nn.Sequential(*[eval(name)() for name in somewhere.layers()])(somewhere.batch()).sum().backward()
"""


@pytest.mark.parametrize(("layers", "code"), [("[Other]", "GL903"), ("[Other, Scores]", "GL101")])
def test_a_computed_name_outvotes_a_holder_only_if_the_project_spells_it(tmp_path, layers, code):
    files = {"exported.py": EXPORTED.format(".eval()"), "train.py": BY_NAME, "net.yaml": f"layers: {layers}"}
    assert codes(tmp_path, files) == [code]


CONFIGURED = """
import lightning, somewhere
trainer = lightning.Trainer.from_argparse_args(somewhere.options())
trainer.{}(somewhere.instantiate("task.yaml"))
"""


@pytest.mark.parametrize(("action", "code"), [("fit", "GL903"), ("predict", "GL101")])
def test_a_script_that_fits_a_model_from_a_configuration_makes_an_application(tmp_path, action, code):
    task = FITTED.rpartition("lightning.Trainer")[0]
    assert codes(tmp_path, {"rows.py": UNIT, "task.py": task, "main.py": CONFIGURED.format(action)}) == [code]


LAUNCHER = """
import importlib, sys
{}
"""
RECIPE = """
import torch
def run():
    torch.nn.Linear(3, 3)(torch.ones(3)).sum().backward()
"""


@pytest.mark.parametrize(
    ("launch", "code"),
    [
        ('if __name__ == "__main__": importlib.import_module(f"recipes.{sys.argv[1]}").run()', "GL903"),
        ('if __name__ == "__main__": print(1)', "GL101"),
        ('importlib.import_module(f"backends.{sys.platform}").register()', "GL101"),
        ('importlib.import_module(f"backends.{sys.platform}").register()  # before __main__ runs', "GL101"),
        ('importlib.import_module(f"{__name__}.{sys.platform}").register(skip="__main__")', "GL101"),
    ],
)
def test_a_script_that_imports_its_trainer_by_name_makes_an_application(tmp_path, launch, code):
    assert codes(tmp_path, {"rows.py": UNIT, "recipes/small.py": RECIPE, "main.py": LAUNCHER.format(launch)}) == [code]


PROJECTION = """
import torch
def error(points, cameras):
    first, _ = torch.unbind(cameras, 1)
    first[:, :2] *= 2
    return (first @ points).abs().mean()
"""
ON_BATCHES = """
import somewhere, torch
from projection import error
net = torch.nn.Linear(3, 3)
for batch in torch.utils.data.DataLoader(somewhere.views()):
    error(net(batch["image"]), {}).backward()
"""


@pytest.mark.parametrize(
    ("cameras", "code"), [('batch["cameras"]', "GL903"), ("somewhere.cameras()", "GL202"), ('net(batch["a"])', "GL202")]
)
def test_a_training_script_shows_that_an_input_is_raw_data(tmp_path, cameras, code):
    assert codes(tmp_path, {"projection.py": PROJECTION, "train.py": ON_BATCHES.format(cameras)}) == [code]


def test_the_first_operand_of_a_distance_may_be_the_target(tmp_path):
    loss = """
    from torch import nn

    class DepthLoss(nn.Module):
        def forward(self, predicted, true):
            true /= true.max()
            return nn.functional.l1_loss(true, predicted)
    """
    agree(tmp_path, {"loss.py": loss, **unseen("from loss import DepthLoss; DepthLoss()(net(x), x + 1).backward()")})


def test_a_refused_write_in_eval_mode_waits_for_no_backward_pass(tmp_path):
    model = """
    import torch

    class Segmenter(torch.nn.Linear):
        def forward(self, x):
            patches = super().forward(x)
            if not self.training:
                for patch in patches:
                    patch += 1
            return patches
    """
    lay_out(tmp_path, {"model.py": model})
    (finding,) = gradlint.check_path(tmp_path, gradlint.Options(extend_select=["GL903"]))
    assert finding.message.startswith("this breaks if it runs in eval mode with grad mode on")


@pytest.mark.parametrize(
    ("default", "use", "code"),
    [(False, "forward", "GL903"), (True, "forward", "GL202"), (False, "augmented", "GL202")],
)
def test_a_method_that_the_forward_pass_calls_only_under_an_option(tmp_path, default, use, code):
    model = f"""
    from torch import nn
    class Base(nn.Linear):
        def forward(self, x):
            return self.scores(x)

        def scores(self, x, augment={default}):
            return self.augmented(x) if augment else super().forward(x)

    class Detector(Base):
        def augmented(self, x):
            return nn.Linear.forward(self, x).unbind()[0].mul_(2)
    """
    serving = f"import other\nfrom model import Detector\ndef run(x):\n    return other.wrap(Detector(3, 3)).{use}(x)"
    files = {"model.py": model, "serve.py": serving, "train.py": TRAINER, "unread.py": "print Detector"}
    assert codes(tmp_path, files) == [code]


@pytest.mark.parametrize(("default", "code"), [("None", "GL204"), ("join", "GL903")])
def test_a_callback_that_torch_would_refuse_at_once_gets_no_grad(tmp_path, default, code):
    source = f"""
import torch

def join(rows):
    return torch.stack(rows, out=torch.empty(0))

class Loader(torch.utils.data.DataLoader):
    def __init__(self, rows, collate_fn={default}):
        super().__init__(rows, collate_fn=collate_fn)
"""
    assert codes(tmp_path, {"batches.py": source}) == [code]


SUMMED = """
import torch

def total_loss(losses, device):
    total = torch.tensor(0.0, requires_grad=True).to(device)
    total += losses.mean()
    return total
"""


@pytest.mark.parametrize(
    ("device", "code"),
    [
        ("'cuda'", "GL903"),
        ("torch.device('cpu')", "GL201"),
        ("'cuda' if cuda.is_available() else 'cpu'", "GL201"),
        ("None\nfrom torch.cuda import is_available as has_gpu\ndevice = ['cpu', 'cuda'][has_gpu()]", "GL201"),
    ],
)
def test_a_fault_on_the_cpu_alone_counts_in_a_project_that_can_run_there(tmp_path, device, code):
    script = f"{TRAINER}from torch import cuda\ntorch.cuda.manual_seed(0)\ndevice = {device}"
    assert codes(tmp_path, {"losses.py": SUMMED, "train.py": script}) == [code]


@pytest.mark.parametrize(("method", "found"), [("training_step", []), ("forward", ["GL101"])])
def test_lightnings_batch_needs_no_grad(tmp_path, method, found):
    task = f"""
    import lightning, torch

    class Flow(lightning.LightningModule):
        def {method}(self, batch):
            time = torch.rand(len(batch), 1)
            mixed = time * batch
            time *= 2
            return mixed.sum()
    """
    assert codes(tmp_path, {"flow.py": task}) == found


@pytest.mark.parametrize(("move", "mark"), [("", "  # fails"), (".double()", "")])
def test_a_buffer_that_needs_grad_is_a_leaf_until_its_module_is_moved(tmp_path, move, mark):
    script = f"""
    import torch
    from torch import nn

    class Codebook(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("used", nn.Parameter(torch.zeros(3)))

        def forward(self, x):
            self.used[0] = 1{mark}
            return x * 2

    Codebook(){move}(torch.ones(3, requires_grad=True)).sum().backward()
    """
    agree(tmp_path, {"main.py": script})


def test_a_weight_that_may_be_an_inference_tensor_is_not_saved_when_used_alone(tmp_path):
    script = """
    import sys, torch

    served, trained = (torch.nn.Parameter(torch.ones(3)) for _ in range(2))
    with torch.inference_mode():
        served.data = served.clamp(0, 1)
    weight = trained if sys.argv[1:] else served
    weight.data = weight.clamp(0, 1)
    """
    agree(tmp_path, {"main.py": script})


CARRIED = """
import torch

class Cell(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.state = torch.zeros(3)

    def forward(self, x):
        self.state = super().forward(x + self.state).tanh()
        return self.state
"""
FITTING = "import torch, kit\nfrom cell import Cell\nkit.wrap(Cell())(torch.ones(3)).sum().backward({})\n"
OPTIONAL = "import kit\ncfg = kit.Node()\n" + GATE.replace("cache is not None", "cfg.get('doubles', 0)").format(mark="")


@pytest.mark.parametrize(("parameter", "found"), [("solver", ["GL103"]), ("solver=None", [])])
def test_a_part_that_may_be_left_out_is_not_taken_to_be_trained(tmp_path, parameter, found):
    source = f"""
import torch

class Tracker(torch.nn.Module):
    def __init__(self, {parameter}):
        super().__init__()
        self.solver, self.state = solver or torch.nn.Identity(), torch.zeros(3)

    def forward(self):
        self.state = self.solver(self.state).clone()
        return self.state
"""
    assert codes(tmp_path, {"tracker.py": source}) == found


@pytest.mark.parametrize(
    ("files", "comment", "code"),
    [
        ({"cell.py": CARRIED, "train.py": FITTING.format("")}, "retain_graph=True", "GL103"),
        ({"cell.py": CARRIED, "train.py": FITTING.format("retain_graph=False")}, "", "GL103"),
        ({"cell.py": CARRIED, "train.py": FITTING.format("retain_graph=True")}, "", "GL903"),
        ({"losses.py": SUMMED, "train.py": f"{TRAINER}torch.cuda.manual_seed(0)"}, "is_available", "GL903"),
        ({"gate.py": OPTIONAL, "train.py": TRAINER}, "--doubles", "GL903"),
        ({"mixer.py": MIXER, "block.py": BLOCK, "data.yaml": "batch: 4  # slices"}, "", "GL903"),
    ],
)
def test_a_comment_sets_nothing(tmp_path, files, comment, code):
    assert codes(tmp_path, files | {"notes.py": f"# {comment}\n"}) == [code]


FACTORY = """
from torch import nn

class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(3, width)

    def forward(self, x):
        y = self.linear(x).relu()
        y *= 2
        return y

def wide():
    return Net(8)
"""


@pytest.mark.parametrize("builder", ["wide", "Net"])
@pytest.mark.parametrize(
    "use",
    ["import somewhere\nsomewhere.register({})", "TABLE = dict(net={})", "import torch\nprint({}(*SIZES))"],
    ids=["registered", "in a table", "printed"],
)
def test_a_model_is_taken_to_be_trained_whether_a_class_or_a_function_builds_it(tmp_path, builder, use):
    user = f"from net import {builder}\nfrom sizes import SIZES\n{use.format(builder)}\n"
    assert codes(tmp_path, {"net.py": FACTORY, "use.py": user, "train.py": TRAINER}) == ["GL101"]


LOSS = """
import torch
def penalty(model):
    scores = model(torch.ones(3)).sigmoid()
    scores *= 2
    return scores.sum()
"""


@pytest.mark.parametrize(("use", "code"), [("somewhere.fit(penalty)", "GL101"), ("penalty(somewhere.net)", "GL903")])
def test_a_function_that_is_handed_to_unknown_code_may_be_differentiated_there(tmp_path, use, code):
    user = f"import somewhere\nfrom loss import penalty\n{use}\n"
    assert codes(tmp_path, {"loss.py": LOSS, "use.py": user, "train.py": TRAINER}) == [code]


CACHING = """
import torch
class Net(torch.nn.Linear):
    cached = None
    def forward(self, x, reuse={}):
        if not reuse or self.cached is None:
            self.cached = self.weight.tanh()
        return x @ self.cached
"""


@pytest.mark.parametrize(("default", "found"), [(False, []), (True, ["GL103"])])
def test_two_steps_take_a_flags_default(tmp_path, default, found):
    assert codes(tmp_path, {"net.py": CACHING.format(default)}) == found
