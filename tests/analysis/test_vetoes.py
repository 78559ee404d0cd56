"""A hazard is not made dormant, nor left unrun, by a caller that says nothing about it."""

import contextlib

import pytest
from judged import agree, lay_out, program, reported, run_main, unseen

from gradlint.model.limits import LIMITS
from gradlint.runner.check import Checker, Task

FILLER = "; ".join(["x = x + 0"] * 50)


@pytest.mark.parametrize("arguments", ["", "Learner, self"])
def test_a_class_that_names_itself(tmp_path, arguments):
    learner = f"""
    import torch
    from torch import nn

    class Learner(nn.Module):
        def __init__(self):
            super({arguments}).__init__()
            self.net = nn.Linear(3, 3)

        def forward(self, x):
            return self.net(x)

        def observe(self, x):
            y = self.net(x).tanh()
            y += 1  # fails
            y.sum().backward()
    """
    main = """
    import importlib, os
    kind = vars(importlib.import_module(os.path.normpath("learner")))["learner".title()]
    kind().observe(x)
    """
    agree(tmp_path, {"learner.py": learner, **program(main)})


def test_an_option_with_an_underscore_that_one_script_turns_off(tmp_path):
    model = """
    from torch import nn

    class Decoder(nn.Module):
        def __init__(self, args):
            super().__init__()
            self.args, self.layer = args, nn.Linear(3, 3)

        def forward(self, x):
            y = self.layer(x).tanh()
            if self.args.use_scale:
                y *= 2  # fails
            return y
    """
    main = """
    import argparse
    from model import Decoder
    parser = argparse.ArgumentParser()
    parser.add_argument("--use_scale", action="store_true")
    Decoder(parser.parse_args())(x).sum().backward()
    """
    files = {"model.py": model, "evaluate.py": "def plain(args):\n    args.use_scale = False\n", **program(main)}
    agree(tmp_path, files, ["--use_scale"])


def test_a_caller_that_gives_the_model_up_before_the_write(tmp_path, without_repairs):
    steps = "\n".join([f"            {FILLER}"] * 70)
    model = f"""
    from torch import nn

    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 3)

        def forward(self, x):
{steps}
            for _ in range(1):
                y = self.layer(x).tanh()
                y *= 2  # fails
            return y
    """
    agree(
        tmp_path,
        {"model.py": model, **program("from model import Head\ndef main():\n    Head()(x).sum().backward()\nmain()")},
    )


def test_a_training_loop_at_whose_start_its_caller_runs_out_of_budget(tmp_path, without_repairs):
    files = {
        "engine.py": f"""
        def train(model, x):
            for _ in range(2):
                {"; ".join([FILLER] * 100)}
                loss = model(x).exp().sum()
                loss.backward()
                loss.backward()  # fails
        """,
        **program("from engine import train\n" + "; ".join([FILLER] * 260) + "\ntrain(net, x)"),
    }
    agree(tmp_path, files)


def test_a_script_that_hands_its_optimizer_to_an_unknown_trainer(tmp_path):
    model = """
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 3)

        def forward(self, x):
            y = self.layer(x).tanh()
            y *= 2  # fails
            return y
    """
    files = {
        "model.py": model,
        "evaluate.py": "import torch\nfrom model import Net\nwith torch.no_grad():\n    print(Net()(torch.ones(3)))\n",
        **program("import runner\nfrom model import Net\nm = Net()\nrunner.run(m, torch.optim.SGD(m.parameters()))"),
    }
    marked = lay_out(tmp_path, files)
    assert reported(tmp_path) == marked


@pytest.mark.parametrize(("owner", "mark"), [("optimizer", "  # fails"), ("other", "")])
def test_an_unknown_optimizer_that_is_zeroed_after_its_step(tmp_path, owner, mark):
    adapt = f"""
    def adapt(model, optimizer, other, x):
        loss = model(x).exp().sum()
        loss.backward(retain_graph=True)
        optimizer.step(){mark}
        loss.backward()
        {owner}.zero_grad()
    """
    marked = lay_out(tmp_path, {"adapt.py": adapt})
    assert reported(tmp_path) == marked


def test_a_second_pass_through_the_weighted_losses_of_an_unknown_model(tmp_path):
    engine = """
    def train(model, criterion, x):
        losses = criterion(model(x))
        total = sum(losses[key] * criterion.weights[key] for key in losses)
        total.backward()
        total.backward()  # fails
    """
    marked = lay_out(tmp_path, {"engine.py": engine})
    assert reported(tmp_path) == marked


def verdicts(folder, body):
    lay_out(folder, program(body))
    return [each.verdict for each in Checker().check(Task(str(folder / "main.py"), (), audit=True), {}).verdicts]


@pytest.mark.parametrize(
    ("made", "verdict"),
    [
        ("torch.tanh(store.load())", "undecided"),
        ("torch.tanh(store.load()).clone()", "safe"),
        ("torch.tanh(torch.sin(store.load()).detach())", "safe"),
    ],
)
def test_safe_does_not_rest_on_an_unknown_tensor_needing_no_grad(tmp_path, made, verdict):
    assert verdicts(tmp_path, f"import store\ny = {made}\ny += 1\n(net(x) + y).sum().backward()") == [verdict]


def test_a_step_that_is_not_seen_to_write_is_listed(tmp_path):
    body = "import store\noptimizer = torch.optim.SGD(store.weights())\nnet(x).sum().backward()\noptimizer.step()"
    assert verdicts(tmp_path, body) == ["undecided"]


@pytest.mark.parametrize(
    ("between", "listed"),
    [
        ("pass", []),
        ("store.keep(a)", ["undecided"]),
        ("torch.from_numpy(a if store.on else numpy.ones(3))", ["undecided"]),
        ("store.keep(dict(b=[a]))", ["undecided"]),
        ("net.table = a", ["undecided"]),
    ],
)
def test_a_new_numpy_array_is_no_tensor_until_it_is_handed_on(tmp_path, between, listed):
    assert verdicts(tmp_path, f"import numpy, store\na = numpy.zeros((2, 3))\n{between}\na[:, 0] = 1") == listed


def test_a_loss_in_a_third_file_is_judged_by_a_script_that_runs_out_of_budget(tmp_path, without_repairs):
    files = {
        "losses.py": """
        def soften(pair):
            shares = pair["student"].softmax(-1)
            shares *= 2  # fails
            return shares
        """,
        "engine.py": f"""
        from losses import soften

        class Trainer:
            def train(self, scores):
                soften(dict(student=scores)).sum().backward()
                for _ in range(2):
                    {"; ".join(["scores = 0"] * (LIMITS.work // 2))}
        """,
        **program("from engine import Trainer\nTrainer().train(net(x))"),
    }
    agree(tmp_path, files)


def test_a_demo_beside_a_trainer_that_gets_the_model_from_a_registry(tmp_path):
    registry = """
    MODELS = {}

    def register(name):
        def enter(cls):
            MODELS[name] = cls
            return cls
        return enter

    def build(name):
        return MODELS[name](3, 3)
    """
    model = """
    from torch import nn
    from registry import register

    @register("gated")
    class Gate(nn.Linear):
        def forward(self, x):
            y = super().forward(x).sigmoid()
            y += 1  # fails
            return y
    """
    demo = "import torch\nfrom gates import Gate\nwith torch.no_grad():\n    Gate(3, 3)(torch.ones(3))\n"
    main = """
    import importlib, sys
    from registry import build
    importlib.import_module(sys.argv[1])
    build(sys.argv[2])(x).sum().backward()
    """
    agree(tmp_path, {"registry.py": registry, "gates.py": model, "demo.py": demo, **program(main)}, ["gates", "gated"])


def test_an_unknown_model_on_unknown_data_saves_its_parameters(tmp_path):
    main = """
    import pickle
    model, batch = pickle.loads(pickle.dumps((nn.Sequential(net, nn.Linear(3, 3)), x)))
    optimizer = torch.optim.SGD(model.parameters())
    loss = nn.functional.cross_entropy(model(batch), torch.arange(2))
    loss.backward(retain_graph=True)
    optimizer.step()  # fails
    loss.backward()
    """
    agree(tmp_path, program(main))


@pytest.mark.parametrize(
    ("store", "verdict"), [("graph.edges = y", "undecided"), ("graph.data['w'] = y", "undecided"), ("", "safe")]
)
def test_a_graph_that_is_stored_in_an_unknown_object(tmp_path, store, verdict):
    main = f"""
    import somewhere
    graph, y = somewhere.graph(), net(x).exp()
    y *= 2
    {store}
    (graph.messages() * net(x)).sum().backward()
    """
    lay_out(tmp_path, program(main))
    outcome = Checker().check(Task(str(tmp_path / "main.py"), (), audit=True), {})
    assert [each.verdict for each in outcome.verdicts if each.span.line == 9] == [verdict]


def test_a_script_that_trains_past_its_budget_does_not_outvote_the_decoding_that_it_never_reaches(tmp_path):
    files = {
        "tagger.py": """
        from torch import nn

        class Tagger(nn.Linear):
            def best(self, x):
                scores, tags = self(x).topk(2)
                tags.masked_fill_(tags > 1, 0)
                return scores, tags
        """,
        "main.py": f"""
        import torch
        from tagger import Tagger

        def evaluate(model, is_ranked=False):
            model.eval()
            print(model.best(torch.ones(2, 3)) if is_ranked else model(torch.ones(2, 3)))

        def decode():
            evaluate(Tagger(3, 3), True)

        def train():
            model = Tagger(3, 3)
            model(torch.ones(2, 3)).sum().backward()
            evaluate(model)
            for _ in range(2):
                {"; ".join(["scores = 0"] * (LIMITS.work // 2))}

        train()
        decode()
        """,
    }
    agree(tmp_path, files)


MOMENTS = """
import torch
from torch import nn

class Moments(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(3))
        self.register_buffer("count", torch.ones(()))

    def update(self, x):
        delta = x.mean(0) - self.mean
        self.mean[:] = x.mean(0) - delta * self.count
        self.count += len(x){}

class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.moments, self.head = Moments(), nn.Linear(3, 1)

    def forward(self, x):
        return self.head(x - self.moments.mean)

    def observe(self, x):
        self.moments.update(x)
"""


def test_a_method_that_only_keeps_statistics_is_given_data(tmp_path):
    learner = "def learn(policy, x):\n    policy.observe(x)\n    policy(x).sum().backward()"
    lay_out(tmp_path, {"moments.py": MOMENTS.format(""), "learner.py": learner})
    assert reported(tmp_path) == set()


def test_unless_a_caller_trains_through_it(tmp_path):
    training = "from moments import Moments\nmoments = Moments()\nmoments.update(net(x))\nmoments.mean.sum().backward()"
    agree(tmp_path, {"moments.py": MOMENTS.format("  # fails"), **program(training)})


@pytest.mark.parametrize(("method", "mark"), [("draw", ""), ("rsample", "  # fails"), ("exp", "  # fails")])
def test_an_unknown_object_need_not_hand_out_what_it_was_made_from(tmp_path, method, mark, without_repairs):
    loop = (
        f"import kit\nmade = kit.make(net(x).exp(), x)\nfor _ in range(3):\n    made.{method}().sum().backward(){mark}"
    )
    marked = lay_out(tmp_path, program(loop))
    assert reported(tmp_path) == marked


CELL = """
import torch
from torch import nn

class Stateful(nn.Module):
    def reset(self):
        for state in self.{}():
            state.detach_()

class Leaky(Stateful):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.zeros(3))
        self.decay = nn.Parameter(torch.tensor(0.5))

    def forward(self, x):
        self.level = self.decay * self.level + x{}
        return self.level
"""


@pytest.mark.parametrize(("listing", "mark"), [("buffers", ""), ("parameters", "  # fails")])
def test_a_base_that_detaches_all_buffers_resets_a_kept_graph(tmp_path, listing, mark):
    marked = lay_out(tmp_path, {"cell.py": CELL.format(listing, mark)})
    assert reported(tmp_path) == marked
    step = "cell(net(x)).sum().backward()\ncell.reset()\n"
    lay_out(tmp_path, program(f"from cell import Leaky\ncell = Leaky()\n{step * 2}"))
    with pytest.raises(RuntimeError, match="a second time") if mark else contextlib.nullcontext():
        run_main(tmp_path)


def test_a_caller_that_was_first_met_behind_a_veto_still_has_its_doubt(tmp_path):
    models = """
    import torch
    from torch import nn

    MODELS = {}

    def register(cls):
        MODELS[cls.__name__] = cls
        return cls

    def build(name):
        return MODELS[name]()

    @register
    class Gate(nn.Module):
        def forward(self, x):
            return nn.Linear(3, 3)(x).sigmoid().mul_(2)  # fails
    """
    holder = """
    @register
    class {}(nn.Module):
        def __init__(self):
            super().__init__()
            self.part = build(os.path.normpath("Gate"))

        def forward(self, x):
            return self.part.forward(x)

        @torch.no_grad()
        def inference(self, x):
            return self.forward(x)
    """
    head = "\n    import os, torch\n    from torch import nn\n    from models import build, register\n"
    main = """
    import os, holders, models
    model = models.build(os.path.normpath("Second"))
    model.inference(x)
    net(model(x)).sum().backward()
    """
    holders = head + holder.format("First") + holder.format("Second")
    agree(tmp_path, {"models.py": models, "holders.py": holders, **program(main)})


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_model_that_spends_the_budget_after_its_write_is_still_put_to_a_script(tmp_path, without_repairs, is_trained):
    steps = "; ".join([FILLER] * 4)
    stages = ", ".join(f"stage(x, {number})" for number in range(LIMITS.work // 200))
    model = f"""
    from torch import nn

    class Mixer(nn.Linear):
        def forward(self, x, mode):
            if mode == "scale":
                return super().forward(x).sigmoid().mul_(2){"  # fails" * is_trained}
            return {stages}

    def stage(x, number):
        {steps}
        return x + number
    """
    call = "Mixer(3, 3)(x, 'scale')"
    main = f"{call}.sum().backward()" if is_trained else f"with torch.no_grad():\n    {call}"
    agree(tmp_path, {"model.py": model, **program(f"from model import Mixer\n{main}\n")})


@pytest.mark.parametrize("decorator", ["", "@torch.no_grad()"])
@pytest.mark.parametrize("rows", ["self.rows", "self.rows.clone()"])
def test_a_library_updates_a_bank_whose_rows_it_has_saved(tmp_path, decorator, rows):
    library = f"""
    import torch
    from torch import nn

    class Bank:
        def __init__(self):
            self.rows = torch.zeros(8, 3)

        def get(self):
            return {rows}

        {decorator}
        def queue(self, rows):
            self.rows[:2] = rows{"" if "clone" in rows else "  # fails"}

    class Contrast(nn.Module):
        def __init__(self):
            super().__init__()
            self.bank, self.net = Bank(), nn.Linear(3, 3)

        def forward(self, x):
            y = self.net(x)
            loss = (y @ self.bank.get().t()).sum()
            self.bank.queue(y.detach())
            return loss
    """
    marked = lay_out(tmp_path, {"library.py": library})
    assert reported(tmp_path) == marked
    agree(tmp_path, {"library.py": library, **program("from library import Contrast\nContrast()(x).backward()\n")})


NET = """
import torch
from torch import nn

class Net(nn.Linear):
    def forward(self, x):
        y = super().forward(x).sigmoid()
        y += 1  # fails
        return y
"""
UNSEEN = "import pickle\nmodel = pickle.loads(pickle.dumps({}))\nmodel(x).sum().backward()\n"


def test_a_builder_that_returns_the_model_among_other_things(tmp_path):
    builders = """
def make_net():
    return Net(3, 3)

def make_all():
    return make_net(), nn.Linear(3, 3).weight * 2
"""
    agree(
        tmp_path, {"net.py": NET + builders, **program("from net import make_all\n" + UNSEEN.format("make_all()[0]"))}
    )


def test_a_factory_whose_model_another_one_holds(tmp_path):
    holder = """
def make_net():
    return Net(3, 3)

class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = pickle.loads(pickle.dumps(make_net()))

    def forward(self, x):
        return self.net(x)
"""
    main = "from net import Holder\nHolder()(x).sum().backward()"
    agree(tmp_path, {"net.py": "import pickle\n" + NET + holder, **program(main)})


def test_a_method_of_the_model_that_serves_it(tmp_path):
    serving = "\n    @torch.no_grad()\n    def generate(self, x):\n        return self.forward(x)\n"
    files = {"net.py": NET + serving, "other.py": program("net(x).sum().backward()")["main.py"]}
    agree(tmp_path, {**files, **unseen("from net import Net; Net(3, 3)(x).sum().backward()")})
    (tmp_path / "other.py").unlink()
    assert reported(tmp_path) == set(), "a project that trains nothing only serves it"


def test_a_step_with_its_own_backward_pass_needs_no_other(tmp_path):
    trainer = """
class Trainer:
    def __init__(self, model):
        self.model = model

    def train_step(self, x):
        loss = self.model(x).sum().sigmoid()
        loss += 1  # fails
        loss.backward()
"""
    loop = "def train(trainer, x):\n    trainer.train_step(x)\n"
    main = "from loop import train; from trainer import Trainer; train(Trainer(net), x)"
    other = program("net(x).sum().backward()")["main.py"]
    agree(tmp_path, {"trainer.py": trainer, "loop.py": loop, "other.py": other, **unseen(main)})


def test_a_demo_says_nothing_of_a_training_step(tmp_path):
    task = """
import lightning, torch

class Task(lightning.LightningModule):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def training_step(self, batch):
        loss = self.net(batch).sum().sigmoid()
        loss += 1  # fails
        return loss
"""
    demo = "import torch\nfrom task import Task\ntask = Task(torch.nn.Linear(3, 3)).eval()\ntask.net(torch.ones(3))\n"
    fit = "import lightning\nfrom somewhere import build\nlightning.Trainer().fit(build())\n"
    marked = lay_out(tmp_path, {"task.py": task, "demo.py": demo, "fit.py": fit})
    assert reported(tmp_path) == marked


def test_the_input_of_a_loss_method_is_no_raw_data(tmp_path):
    model = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        return self.linear(x)

    def loss(self, labels, scores):
        total = nn.functional.cross_entropy(scores, labels).sqrt()
        total += 1  # fails
        return total
"""
    main = """
    import pickle
    from net import Net
    model = pickle.loads(pickle.dumps(Net()))
    model.loss(x, model(x)).backward()
    """
    agree(tmp_path, {"net.py": model, **program(main)})


@pytest.mark.parametrize(
    ("packaging", "is_reported"),
    [({"setup.py": ""}, True), ({"pyproject.toml": "[build-system]\n"}, True), ({}, False)],
    ids=["setup.py", "pyproject.toml", "none"],
)
def test_the_examples_of_a_package_are_not_all_its_users(tmp_path, packaging, is_reported):
    model = """
from torch import nn

class Net(nn.Sequential):
    def __init__(self, rate=None):
        super().__init__(nn.Linear(3, 3), nn.ReLU())
        if rate is not None:
            self.append(nn.Dropout(rate, inplace=True))  # fails
"""
    files = {"nets/__init__.py": "from .model import Net\n", "nets/model.py": model, **packaging}
    marked = lay_out(tmp_path, {**files, **program("from nets import Net\nNet()(x).sum().backward()")})
    assert reported(tmp_path) == (marked if is_reported else set())


def test_a_script_whose_budget_ends_between_two_backward_passes(tmp_path):
    script = f"""
    def train(critic, generator, warm_up, x):
        critic(x).sum().backward()
        warm_up(x)
        loss = generator(x).sum().sigmoid()
        loss += 1  # fails
        loss.backward()

    def step(x):
        net(x).sum().backward()
        {FILLER}

    def warm_up(x):
        {"; ".join(["step(x)"] * (LIMITS.work // 50))}

    train(net, net, warm_up, x)
    """
    agree(tmp_path, program(script))


@pytest.mark.parametrize(
    ("wrapped", "mark"), [("model", "  # fails"), ("net", ""), ("model.requires_grad_(False)", "")]
)
def test_a_model_that_is_validated_as_it_is_and_trained_inside_a_wrapper(tmp_path, wrapped, mark):
    main = f"""
    from net import Net
    model = Net(3, 3)
    with torch.no_grad():
        print(model(x))
    torch.ao.quantization.QuantWrapper({wrapped})(x).add(net.bias).sum().backward()
    """
    agree(tmp_path, {"net.py": NET.replace("  # fails", mark), **program(main)})


def test_a_second_pass_through_a_model_and_a_criterion_that_are_not_known(tmp_path):
    loop = """
    import torch

    def train(model, criterion, loader, optimizer, scaler):
        for x in loader:
            loss = criterion(model(x), x)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.scale(loss).backward()  # fails
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
    """
    given = "net, nn.MSELoss(), [x], torch.optim.SGD(net.parameters()), torch.amp.GradScaler('cpu')"
    agree(tmp_path, {"loop.py": loop, **unseen(f"from loop import train; train({given})")})


def test_a_package_that_only_serves_the_model_that_it_exports(tmp_path):
    files = {"nets/__init__.py": "from .net import Net\n", "nets/net.py": NET.replace("  # fails", ""), "setup.py": ""}
    main = "from nets import Net\nnet(x).sum().backward()\nwith torch.no_grad():\n    Net(3, 3)(x)"
    agree(tmp_path, {**files, **program(main)})


def test_layers_that_go_through_unknown_code_again_and_again(tmp_path):
    steps = "a, b = fused(net, a, b)\n" * 60
    marked = lay_out(tmp_path, program(f"from somewhere import fused\na = b = x\n{steps}a += 1"))
    assert reported(tmp_path) == marked


def test_a_holder_is_asked_by_the_method_that_calls_the_part(tmp_path):
    flows = """
    import torch
    from torch import nn

    class Shift(nn.Module):
        def forward(self, x):
            return x + 1

        def undo(self, x):
            x -= 1  # fails
            return x

    class Flow(nn.Module):
        def __init__(self):
            super().__init__()
            self.net, self.shift = nn.Linear(3, 3), Shift()

        def forward(self, x):
            return self.shift(self.net(x))

        def undo(self, x):
            return self.shift.undo(self.net(x).tanh())
    """
    agree(tmp_path, {"flows.py": flows, **unseen("import flows; flows.Flow().undo(x).sum().backward()")})


CACHING = """\
import torch
from torch import nn

class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.cache = nn.Linear(3, 3), torch.zeros(3)

    def forward(self, x):
        self.cache = self.cache + self.project(x).tanh()MARK
        return x * self.cache

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = Attention()

    def forward(self, x):
        return self.attention(x)

class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()

    @torch.no_grad()
    def forward(self, x):
        return self.block(x)
"""
OTHER_HOLDER = """
class Learner(Decoder):
    def forward(self, x):
        return self.block(x)
"""


@pytest.mark.parametrize(("holder", "mark"), [("", ""), (OTHER_HOLDER, "  # fails")])
def test_a_graph_is_not_kept_between_steps_if_every_holder_turns_grad_off(tmp_path, holder, mark):
    step = f"{'Learner' if holder else 'Decoder'}()"
    driver = f"from model import *\nmodel = {step}\nfor _ in range(2):\n    net(model(x[0])).sum().backward()"
    agree(tmp_path, {"model.py": CACHING.replace("MARK", mark) + holder, **unseen(driver)})


@pytest.mark.parametrize(("returned", "mark"), [("values.detach()", ""), ("values", "  # fails")])
def test_the_method_of_an_unknown_object_may_be_the_projects_own(tmp_path, returned, mark):
    body = f"""
    import copyreg

    class Episodes:
        def advantages(self, values):
            return 1 - {returned}

    episodes = copyreg.__newobj__(Episodes)
    scaled = episodes.advantages(net(x)) * 2
    scaled.div_((scaled**2).mean()){mark}
    (net(x) * scaled).sum().backward()
    """
    agree(tmp_path, program(body))


def test_a_caller_that_never_differentiates_a_fill_of_an_expanded_tensor(tmp_path):
    body = """
    class Rows(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(3, 3)

        def forward(self, mask):
            return self.table(torch.arange(3))[:1].expand(3, 3).masked_fill_(mask, -1)

    Rows()(torch.eye(3) > 0)
    net(x).sum().backward()
    """
    agree(tmp_path, program(body))
