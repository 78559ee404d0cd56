"""The project's callers decide whether a write that could break is a finding, or dormant."""

import pytest
from judged import agree, lay_out
from small_projects import FITTED, GATE, HEAD, TRAINER, UNIT, codes

import gradlint
from gradlint.runner.check import Checker, Task

HOLDER = """
from torch import nn
from gate import Gate

class Model(nn.Module):
    def __init__(self, options):
        super().__init__()
        self.gate = Gate(**options)

    def forward(self, x):
        return self.gate(x)
"""
OPTIONAL = GATE.replace("doubled=True", "doubled=False").replace("cache is not None", "self.doubled")


def test_a_caller_that_trains_makes_a_finding(tmp_path):
    agree(tmp_path, {"gate.py": GATE.format(mark="  # fails"), "main.py": HEAD + "model(x, {}).sum().backward()"})


@pytest.mark.parametrize(
    "use",
    [
        "with torch.no_grad():\n    print(model(x, {}))",
        "model(x).sum().backward()",
        "model.eval()\nprint(torch.jit.trace(model, x))",
    ],
    ids=["only served", "argument never given", "left in eval mode"],
)
def test_a_write_that_no_caller_wakes_is_dormant(tmp_path, use):
    files = {"gate.py": GATE.format(mark=""), "main.py": HEAD + use}
    agree(tmp_path, files)
    assert codes(tmp_path, files) == ["GL903"]


@pytest.mark.parametrize(
    "others",
    [
        {},
        {"main.py": HEAD + "import somewhere\nsomewhere.Trainer().fit(model)"},
        {"serve.py": HEAD + "with torch.no_grad():\n    print(model(x, {}))", "train.py": HEAD + "print 'training'"},
    ],
    ids=["no caller", "an unknown trainer", "a caller in Python 2"],
)
def test_where_no_caller_decides_ordinary_use_does(tmp_path, others):
    assert codes(tmp_path, {"gate.py": GATE.format(mark=""), **others}) == ["GL101"]


@pytest.mark.parametrize(("options", "code"), [("**options", "GL101"), ("", "GL903")])
def test_unknown_keywords_may_set_a_flag(tmp_path, options, code):
    assert codes(tmp_path, {"gate.py": OPTIONAL.format(mark=""), "model.py": HOLDER.replace("**options", options)}) == [
        code
    ]


def test_a_package_can_have_the_name_of_a_standard_module(tmp_path):
    script = HEAD.replace("from gate", "from code.gate") + "model(x).sum().backward()"
    assert codes(tmp_path, {"code/__init__.py": "", "code/gate.py": GATE.format(mark=""), "main.py": script}) == [
        "GL903"
    ]


def test_another_class_with_the_same_attribute_resets_nothing(tmp_path):
    model = """
        import torch
        class {name}(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.scale = torch.nn.Parameter(torch.ones(3)){derived}
            def forward(self, x):
                self.scale = self.scale.to(x.device)
                return x * self.scale
    """
    files = {"a.py": model.format(name="A", derived=".exp()"), "b.py": model.format(name="B", derived="")}
    assert codes(tmp_path, files) == ["GL103"]


def test_an_unknown_layer_that_is_built_from_a_weight_has_no_graph(tmp_path):
    main = """
        import json, torch
        class Encoder(torch.nn.Module):
            def __init__(self, curvature):
                super().__init__()
                self.curvature = curvature
            def encode(self, x):
                return x * self.curvature
        class Model(torch.nn.Module):
            def __init__(self, make):
                super().__init__()
                self.curvature = torch.nn.Parameter(torch.ones(1))
                self.encoder = make(self.curvature)
        model = Model(json.loads("{}", object_hook=lambda _: Encoder))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            model.encoder.encode(torch.ones(3)).sum().backward()
            optimizer.step()
    """
    agree(tmp_path, {"main.py": main})


SETTINGS = "from somewhere import Node\ndef reset(cfg):\n    cfg.gate.doubled = False\ncfg = Node()\nreset(cfg)\n"
CONFIGURED = "from settings import cfg\n" + GATE.replace("cache is not None", "cfg.gate.doubled").format(mark="")


@pytest.mark.parametrize(
    ("others", "code"),
    [
        ({"train.py": TRAINER}, "GL903"),
        ({"train.py": TRAINER, "small.yaml": "gate:\n  doubled: false\n"}, "GL903"),
        ({"train.py": TRAINER, "large.yaml": "gate:\n  doubled: true\n"}, "GL101"),
        ({"train.py": TRAINER, "run.sh": "python train.py gate.doubled True\n"}, "GL101"),
        ({"train.py": TRAINER + "from settings import cfg\ncfg.gate.doubled = len(input())\n"}, "GL101"),
        ({"train.py": TRAINER + "parser.add_argument('--doubled')\n"}, "GL101"),
        ({}, "GL101"),
    ],
    ids=["never set", "off in a file", "on in a file", "on in a script", "assigned", "an option", "a library"],
)
def test_a_setting_that_nobody_switches_on_is_dormant(tmp_path, others, code):
    assert codes(tmp_path, {"gate.py": CONFIGURED, "settings.py": SETTINGS, **others}) == [code]


@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        ("base.py", "model = dict(type='Gate')", "GL903"),
        ("base.py", "model = {'type': 'Gate', 'doubled': True}", "GL101"),
        ("base.yaml", "model:\n  target: gate.Gate\n", "GL903"),
        ("base.yaml", "model:\n  target: gate.Gate\n  params: {doubled: true}\n", "GL101"),
        ("base.py", "model = dict(type='Other')", "GL101"),
    ],
)
def test_an_option_that_no_configuration_gives_is_dormant(tmp_path, name, text, code):
    assert codes(tmp_path, {"gate.py": OPTIONAL.format(mark=""), "train.py": TRAINER, name: text}) == [code]


def test_state_that_a_caller_may_hand_in_is_for_decoding(tmp_path):
    layer = """
        import torch
        class Cell(torch.nn.Linear):
            def forward(self, x, cache=None):
                y = super().forward(x)
                if cache is not None:
                    y = y * cache.state
                    cache.state.copy_(y)
                return y
    """
    assert codes(tmp_path, {"cell.py": layer}) == ["GL903"]


def test_a_factory_does_not_make_raw_input_need_grad(tmp_path):
    model = """
        import torch
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.linear = torch.nn.Linear(3, 3)
            def forward(self, images):
                padded = torch.zeros(2, 3)
                for image, row in zip(images, padded):
                    row.copy_(image)
                return self.linear(padded)
        def pretrained():
            return Model()
    """
    files = {"model.py": model, "main.py": "import torch, model\nmodel.Model()(torch.ones(2, 3)).sum().backward()"}
    agree(tmp_path, files)


def test_a_result_that_the_only_caller_does_not_differentiate(tmp_path):
    main = """
        import torch
        class Picker(torch.nn.Module):
            def __init__(self, width=3):
                super().__init__()
                self.linear = torch.nn.Linear(width, width)
            def scores(self, x):
                log_p = self.linear(x).log_softmax(-1)
                p = log_p.exp()
                p[:, 0] = 0
                return log_p, p
            def forward(self, x):
                log_p, p = self.scores(x)
                return log_p.gather(1, p.multinomial(1))
    """
    agree(tmp_path, {"main.py": main})


def test_what_plain_code_calls_need_not_be_a_model(tmp_path):
    data = """
        def labels(texts, tokenizer):
            targets = tokenizer([text for text in texts]).input_ids.clone()
            for target in targets:
                target[:1] = -100
            return targets
    """
    assert codes(tmp_path, {"data.py": data, "train.py": TRAINER}) == ["GL903"]


def test_a_function_that_is_made_an_operator_runs_without_grad(tmp_path):
    operator = """
        import torch
        def product(a, b):
            out = torch.empty(3, 3)
            torch.mm(a, b, out=out)
            return out
        torch.library.custom_op("kit::product", product, mutates_args=(), schema="(Tensor a, Tensor b) -> Tensor")
    """
    assert codes(tmp_path, {"kit.py": operator}) == ["GL903"]


@pytest.mark.parametrize(("decorator", "code"), [("@torch.no_grad()", "GL903"), ("@staticmethod", "GL101")])
def test_methods_that_all_use_each_other_get_a_quick_answer(tmp_path, decorator, code):
    calls = "".join(f"        other.step_{at}(other)\n" for at in range(14))
    steps = "".join(f"    def step_{at}(self, other):\n        other.remember(other)\n{calls}" for at in range(14))
    gate = GATE.format(mark="").replace("self.remember(y)", "pass").replace("y.mul_(2)", "return y.exp().mul_(2)")
    start = f"    {decorator}\n    def start(ring):\n        return ring.step_0(ring)\n"
    assert codes(tmp_path, {"gate.py": gate, "ring.py": f"import torch\nclass Ring:\n{steps}{start}"}) == [code]


def test_a_registry_builds_a_model_and_its_parts_by_name(tmp_path):
    parts = """
        import torch
        class Registry:
            def __init__(self):
                self.known = {}
            def add(self, cls):
                self.known[cls.__name__] = cls
                return cls
            def build(self, name):
                return self.known[name]()
        PARTS = Registry()
        @PARTS.add
        class Head(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.linear = torch.nn.Linear(3, 3)
            def forward(self, x):
                return self.linear(x)
        @PARTS.add
        class Learner:
            def __init__(self):
                self.head = PARTS.build("Head")
                self.optimizer = torch.optim.SGD(self.head.parameters(), lr=0.1)
            def learn(self, x):
                loss = self.head(self.head(x)).sum()
                loss.backward(retain_graph=True)
                self.optimizer.step()  # fails
                return loss
    """
    main = "import torch\nfrom parts import PARTS\nPARTS.build('Learner').learn(torch.ones(3)).backward()"
    agree(tmp_path, {"parts.py": parts, "main.py": main})


def test_a_graph_that_is_kept_and_then_moved_is_one_finding(tmp_path):
    model = """
        import torch
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.scale = torch.nn.Parameter(torch.ones(3)).exp()
            def forward(self, x):
                self.scale = self.scale.to(x.device)
                return x * self.scale
    """
    assert codes(tmp_path, {"model.py": model}) == ["GL103"]


def test_a_model_that_a_known_program_builds_and_never_calls(tmp_path):
    files = {"gate.py": GATE.format(mark=""), "main.py": HEAD + "if x is None:\n    model(x, {})\n" + TRAINER}
    agree(tmp_path, files)


def test_a_program_answers_for_the_helper_through_which_it_calls(tmp_path):
    helper = "def probe(x):\n    return model(x, {})\nprobe(x)\n"
    agree(tmp_path, {"gate.py": GATE.format(mark=""), "main.py": HEAD + helper + TRAINER})


def test_a_library_method_that_never_gets_there_does_not_outvote_one_that_serves(tmp_path):
    holder = f"""
import torch
from torch import nn
from gate import Gate

def smooth(x):
    {"; ".join(["x = x + 1"] * 300)}
    return x

class Model(nn.Module):
    def __init__(self, options):
        super().__init__()
        self.gate, self.head = Gate(options.target), nn.Linear(3, 3)

    @torch.no_grad()
    def predict(self, x):
        return self.gate(x)

    def forward(self, x):
        return smooth(self.head(x))
"""
    gate = """
from torch import nn

class Gate(nn.Module):
    def __init__(self, target="image"):
        super().__init__()
        self.linear, self.target = nn.Linear(3, 3), target

    def sample(self, x):
        y = self.linear(x).sigmoid()
        return y.mul_(2) if self.target == "noise" else y

    def forward(self, x):
        return self.sample(x)
"""
    assert codes(tmp_path, {"gate.py": gate, "model.py": holder}) == ["GL903"]


SERVED = """
import torch
from torch import nn

class Head(nn.Linear):
    def forward(self, x):
        return super().forward(x).sigmoid().mul_(2)

class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = Head(3, 3)

    def forward(self, x):
        return self.head(x)
"""


@pytest.mark.parametrize(("exports", "code"), [("from .model import Detector\n", "GL101"), ("", "GL903")])
def test_a_library_that_can_train_offers_the_models_that_it_exports(tmp_path, exports, code):
    serving = "import torch\nfrom .model import Detector\n@torch.no_grad()\ndef detect(x):\n    return Detector()(x)\n"
    training = "def fit(model, x):\n    model(x).sum().backward()\n"
    files = {"__init__.py": exports, "model.py": SERVED, "serving.py": serving, "training.py": training}
    assert codes(tmp_path, {f"vision/{name}": text for name, text in files.items()}) == [code]


@pytest.mark.parametrize("source", ["builtins import map", "six.moves import map", "somewhere import each as map"])
def test_a_method_that_is_handed_on_may_be_called(tmp_path, source):
    model = f"""
from torch import nn
from {source}

class Head(nn.Linear):
    def level(self, x):
        return super().forward(x).relu().mul_(2)

    def forward(self, levels):
        return sum(map(self.level, levels)) + self.bias
"""
    assert codes(tmp_path, {"model.py": model}) == ["GL101"]


def test_a_sketch_of_an_outer_model_follows_the_costly_layer_that_it_is_asked_about(tmp_path, without_repairs):
    model = f"""
from torch import nn

class Attention(nn.Linear):
    def forward(self, x):
        {"; ".join(["x = x + 1"] * 300)}
        return super().forward(x).softmax(-1).mul_(2)
""" + "".join(
        f"""
class {outer}(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.norm = {inner}, nn.LayerNorm(3)

    def forward(self, x):
        return self.inner(x) + self.norm(x)
"""
        for outer, inner in (("Layer", "Attention(3, 3)"), ("Decoder", "Layer()"))
    )
    assert codes(tmp_path, {"model.py": model}) == ["GL101"]


ATTENTION = """
import torch
from torch import nn

class Attention(nn.Linear):
    def forward(self, x):
        batch, length, _ = x.shape
        query = (super().forward(x) + 1).view(batch, length, 2, 2).transpose(1, 2)
        scores = query @ (self.weight[:2, :2] * torch.ones(batch, 2, 1, 1))
        query.mul_(2){mark}
        return scores + query
"""


@pytest.mark.parametrize("batch", [1, 2])
def test_matmul_saves_a_transposed_view_only_for_one_sample(tmp_path, batch):
    step = f"Attention(4, 4)(torch.ones({batch}, 3, 4)).sum().backward()\n"
    agree(tmp_path, {"main.py": ATTENTION.format(mark="  # fails" * (batch == 1)) + step})


@pytest.mark.parametrize(
    ("use", "code"), [("", "GL101"), ("Attention(4, 4)(torch.load('batch.pt')).sum().backward()\n", "GL903")]
)
def test_only_a_library_must_expect_a_batch_of_one(tmp_path, use, code):
    assert codes(tmp_path, {"main.py": ATTENTION.format(mark="") + use}) == [code]


@pytest.mark.parametrize("reading", ["getattr(cfg, 'twice', {})", "cfg.get('twice', {})"])
@pytest.mark.parametrize(("default", "code"), [(False, "GL903"), (True, "GL101")])
def test_a_default_is_all_that_sets_a_setting(tmp_path, reading, default, code):
    gate = "from somewhere import Node\ncfg = Node()\n" + GATE.replace(
        "cache is not None", reading.format(default)
    ).format(mark="")
    assert codes(tmp_path, {"gate.py": gate, "train.py": TRAINER}) == [code]


DECODER = """
import torch
from torch import nn

class Layer(nn.Linear):
    def forward(self, x, state=None):
        y = super().forward(x if state is None else state[0])
        if state is not None:
            state[0].copy_(x)
        return y

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = Layer(3, 3)

    def forward(self, x, use_cache=False):
        return self.layer(x, [torch.zeros(2, 3)] if {test} else None)
"""


@pytest.mark.parametrize(("test", "code"), [("use_cache", "GL903"), ("not use_cache", "GL101")])
def test_state_that_a_model_makes_only_on_request_is_for_decoding(tmp_path, test, code):
    assert codes(tmp_path, {"model.py": DECODER.format(test=test)}) == [code]


def test_state_that_a_getter_takes_out_of_an_optional_cache_is_for_decoding(tmp_path):
    source = """
from torch import nn
from somewhere import Cache

class Layer(nn.Linear):
    def forward(self, x, cache=None):
        state = cache.get_state(0) if cache is not None else None
        if state is None:
            return super().forward(x)
        y = state.float() * super().forward(x)
        state.copy_(y)
        return y

class Model(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.layer, self.config = Layer(3, 3), config

    def forward(self, x, cache=None):
        if cache is None and self.config.use_cache:
            cache = Cache()
        return self.layer(x, cache)
"""
    assert codes(tmp_path, {"model.py": source}) == ["GL903"]


def test_a_method_that_trains_may_update_a_target_network_whose_state_it_keeps(tmp_path):
    source = """
import copy
from torch import nn

class Learner:
    def __init__(self):
        self.online = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
        self.target = copy.deepcopy(self.online)

    def learn(self, x):
        self.hidden = self.target(x)
        (self.online(x) - self.hidden.detach()).sum().backward()
        self.target.load_state_dict(self.online.state_dict())
"""
    assert codes(tmp_path, {"learner.py": source}) == []


def test_a_weight_that_torch_computes_again_is_not_differentiated_after_a_load(tmp_path):
    source = """
from torch import nn

class Editor:
    def load(self, state):
        self.layer = nn.utils.weight_norm(nn.Linear(3, 3))
        self.layer.load_state_dict(state)
"""
    assert codes(tmp_path, {"editor.py": source}) == []


@pytest.mark.parametrize(
    ("others", "code"),
    [
        ({}, "GL101"),
        ({"evaluate.py": "import torch\nfrom rows import unit\nprint(unit(torch.ones(2, 3)))"}, "GL903"),
        ({"train.py": FITTED}, "GL903"),
    ],
    ids=["in a library", "used by a script", "beside a Lightning script"],
)
def test_a_plain_function_is_assumed_to_be_trained_only_in_a_library(tmp_path, others, code):
    assert codes(tmp_path, {"rows.py": UNIT, **others}) == [code]


@pytest.mark.parametrize(("default", "code"), [(" = None", "GL903"), ("", "GL204")])
def test_an_optional_out_is_the_choice_of_the_caller(tmp_path, default, code):
    source = (
        f"import torch\ndef scaled(x: torch.Tensor, out: torch.Tensor{default}):\n    return torch.mul(x, 2, out=out)\n"
    )
    assert codes(tmp_path, {"scaling.py": source}) == [code]


def test_a_decorator_may_choose_how_to_turn_grad_off(tmp_path):
    source = """
import torch
from torch import nn
from somewhere import IS_RECENT

def served(function):
    return (torch.inference_mode if IS_RECENT else torch.no_grad)()(function)

class Encoder(nn.Linear):
    @served
    def encode(self, x):
        return self(x).exp().mul_(2)
"""
    assert codes(tmp_path, {"encoder.py": source}) == []


def test_a_long_test_that_rules_out_grad_is_not_forgotten(tmp_path):
    others = " and ".join(f"backends.flag_{at}" for at in range(6))
    source = f"""
import torch
import somewhere

backends = somewhere.load()

def is_plain(x):
    return {others} and somewhere.IS_FAST and not x.requires_grad and backends.last

def blurred(x: torch.Tensor):
    return x.exp().mul_(2) if is_plain(x) else x.exp() * 2
"""
    assert "GL101" not in codes(tmp_path, {"filters.py": source})


def test_a_predict_that_a_loss_calls_does_not_veto(tmp_path):
    source = """
from torch import nn

class Model(nn.Linear):
    def forward(self, x):
        return super().forward(x).exp().mul_(2)

    def predict(self, x):
        return self.forward(x)

    def calculate_loss(self, x):
        return self.predict(x).sum()
"""
    assert codes(tmp_path, {"model.py": source}) == ["GL101"]


def test_an_optional_argument_that_is_rebound_is_no_state(tmp_path):
    source = """
from torch import nn

class Model(nn.Linear):
    def forward(self, x, outputs=None, doubled=False):
        outputs = outputs or [super().forward(x).exp()]
        if doubled:
            outputs[0].mul_(2)
        return outputs
"""
    assert codes(tmp_path, {"model.py": source}) == ["GL101"]


def test_a_write_to_a_tensor_stays_listed_if_its_caller_loses_track_of_that(tmp_path):
    main = """
        import torch
        import sampling
        def pick(scores: torch.Tensor):
            best = scores.argmax(-1)
            chosen = torch.log_softmax(scores, -1)[0, best]
            best[:, 0] = 0
            return chosen.detach()
        print(pick(sampling.scores() * 2))
    """
    lay_out(tmp_path, {"main.py": main})
    verdicts = Checker().check(Task(str(tmp_path / "main.py"), (), audit=True), {}).verdicts
    assert [each.span.line for each in verdicts] == [7]


@pytest.mark.parametrize(("reset", "found"), [("zero_()", ["GL103"]), ("zero_().detach_()", [])])
def test_a_loop_over_the_buffers_resets_a_state_that_it_does_not_name(tmp_path, reset, found):
    base = f"""
    from torch import nn
    class Stateful(nn.Module):
        def reset(self):
            for state in self.buffers():
                state.{reset}
    """
    leaky = """
    import torch
    from base import Stateful
    class Leaky(Stateful):
        def __init__(self):
            super().__init__()
            self.register_buffer("level", torch.zeros(4))
            self.decay = torch.nn.Parameter(torch.ones(4))

        def forward(self, x):
            self.level = self.decay * self.level + x
            return self.level
    """
    assert codes(tmp_path, {"base.py": base, "leaky.py": leaky}) == found


def test_a_file_is_not_blamed_for_a_bug_that_only_shares_its_trainer(tmp_path):
    learner = "def train(model, x):\n    y = model(x).sigmoid()\n    {}\n    y.sum().backward()\n"
    main = """
    import sys, torch
    import broken, sound
    if sys.argv[1:]:
        broken.train(torch.nn.Linear(3, 3), torch.ones(3))
    else:
        sound.train(torch.nn.Linear(3, 3), torch.ones(3))
    """
    lay_out(tmp_path, {"broken.py": learner.format("y.mul_(2)"), "sound.py": learner.format("pass"), "main.py": main})
    found = {name: len(gradlint.check_path(tmp_path / name)) for name in ("sound.py", "broken.py", "main.py", ".")}
    assert found == {"sound.py": 0, "broken.py": 1, "main.py": 1, ".": 1}


def test_a_backward_pass_alone_shows_the_write_that_breaks_it(tmp_path):
    main = HEAD + "from engine import learn\nlearn(model(x, {}))\n"
    engine = "def learn(output):\n    output.sum().backward()\n"
    lay_out(tmp_path, {"gate.py": GATE.format(mark=""), "main.py": main, "engine.py": engine})
    assert [each.location.path for each in gradlint.check_path(tmp_path / "engine.py")] == [str(tmp_path / "gate.py")]


def test_so_does_the_file_that_makes_the_leaf_which_another_writes(tmp_path):
    attack = "def slope(model, x):\n    x.requires_grad_()\n    model(x).sum().backward()\n    return x.grad\n"
    main = "import torch\nfrom attack import slope\nx = torch.ones(3)\nx += slope(torch.nn.Linear(3, 3), x)\n"
    lay_out(tmp_path, {"attack.py": attack, "main.py": main})
    assert [each.code for each in gradlint.check_path(tmp_path / "attack.py")] == ["GL201"]
