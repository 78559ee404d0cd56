"""A long program is still judged: repeated calls are replayed, and a call that costs too much is given up."""

import json

import pytest
from benchmarks import programs
from commandline import run
from judged import agree, lay_out, program, reported, run_main, unseen

import gradlint
from gradlint.analysis import assumptions, harness
from gradlint.analysis.reports import Entry
from gradlint.index.layout import layout_of
from gradlint.index.project import Project
from gradlint.interpret.run import Run
from gradlint.model.guards import OutOfBudgetError
from gradlint.model.limits import LIMITS
from gradlint.runner.check import Checker, Task
from gradlint.runner.store import open_disk
from gradlint.torch_api.library import Torch

LAYERS = "".join("        x = self.linear(x).tanh()\n" for _ in range(20))
MODEL = f"""
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        self.is_late = False

    def forward(self, x):
{LAYERS}
        return x.sigmoid() if self.is_late else x + 1

model = Model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
"""
WARM_UP = "model(x).sum().backward()\n" * 2
ENDINGS = {
    "harmless": "y = model(x)\ny += 1\ny.sum().backward()",
    "input": "y = model(x)\nx += 1  # fails\ny.sum().backward()",
    "step": "y = model(x)\noptimizer.step()  # fails\ny.sum().backward()",
    "twice": "y = model(x)\ny.sum().backward()\ny.mean().backward()  # fails",
    "changed flag": "model.is_late = True\ny = model(x)\ny += 1  # fails\ny.sum().backward()",
    "frozen": "model.requires_grad_(False)\ny = model(x)\nx += 1\nnet(y).sum().backward()",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_replayed_call_has_the_effects_of_the_real_one(tmp_path, ending, monkeypatch):
    runs, run_once = [], harness._run
    monkeypatch.setattr(harness, "_run", lambda *given, **named: runs.append(run_once(*given, **named)) or runs[-1])
    agree(tmp_path, program(MODEL + WARM_UP + ENDINGS[ending]))
    quick = next(results for run, results in runs if run.has_replayed)
    assert bool(quick.hazards) == ("# fails" in ENDINGS[ending])


def test_a_replayed_checkpoint_makes_nothing_up_once_the_budget_is_gone(tmp_path):
    wrapped = "from torch.utils.checkpoint import checkpoint\ndef saved(x):\n    return checkpoint(model, net(x))\n"
    steps = "with torch.no_grad():\n" + "    model(x)\n" * 900 + "saved(x).sum().backward()\noptimizer.step()\n" * 3
    agree(tmp_path, program(MODEL + wrapped.replace("(x))", "(x), use_reentrant=True)") + steps))


def test_a_reset_of_every_weight_is_not_cut_short_late_in_a_run(tmp_path, without_repairs):
    steps = """
deep = nn.Sequential(*[nn.Linear(3, 3) for _ in range(4)])
for weight in deep.parameters():
    weight.fast = weight.exp()
deep[3].weight.fast.sum().backward()
"""
    reset = "for weight in deep.parameters():\n    weight.fast = weight.exp()\ndeep[3].weight.fast.sum().backward()"
    agree(tmp_path, program(steps + "x = x + 1\n" * (LIMITS.work // 3) + reset))


def test_a_loop_that_first_runs_after_a_costly_warm_up_makes_all_its_passes(tmp_path, without_repairs):
    steps = "for step in range(50):\n" + "    x = x + 0\n" * LIMITS.costly_loop
    steps += """    if step > 40:
        for update in range(20):
            y = net(x).exp()
            if update == 19:
                y += 1  # fails
            y.sum().backward()
"""
    agree(tmp_path, program(steps))


def test_a_bug_is_found_after_more_calls_than_the_budget_would_pay_for(tmp_path, without_repairs):
    agree(tmp_path, program(MODEL + "with torch.no_grad():\n" + "    model(x)\n" * 900 + ENDINGS["twice"]))


def test_a_bug_is_found_after_a_call_that_costs_more_than_the_budget(tmp_path):
    chores = "def chore_0(n):\n    return n\n" + "".join(
        f"def chore_{at + 1}(n):\n    log.append(n)\n    return chore_{at}([n]), chore_{at}((n, log))\n"
        for at in range(15)
    )
    ending = "y = net(x).exp()\ny += 1  # fails\ny.sum().backward()"
    agree(tmp_path, program(f"log = []\n{chores}done = chore_15(0)\n{ending}"))


@pytest.mark.parametrize("odd", ["round(1, -10**9)", "f'{10**9000}'", "str(10**9000)", "'%d' % 10**9000", "9**9**9"])
def test_odd_constants_get_a_quick_answer(tmp_path, odd):
    lay_out(tmp_path, program(f"n = {odd}\ny = net(x).exp()\ny += 1\ny.sum().backward()"))
    assert [each.code for each in gradlint.check_path(tmp_path)] == ["GL101"]


BUSY = "".join(f"    log.append(len(log) + {at})\n" for at in range(300))
SKETCHED = f"""
import torch
from torch import nn
log = []

def chore():
{BUSY}
def made(x):
    chore()
{BUSY}
    return x.{{operation}}()

def looked_at(x):
{BUSY}
    return x.{{use}}()

class Model(nn.Linear):
    def forward(self, x):
        chore()
        y = made(super().forward(x))
        z = looked_at(y)
        y += 1
        return y + z
"""


@pytest.mark.parametrize(
    ("operation", "use", "verdict"), [("neg", "neg", "safe"), ("exp", "neg", "breaks"), ("neg", "sin", "breaks")]
)
def test_a_sketch_follows_the_costly_calls_that_bear_on_a_write(tmp_path, operation, use, verdict):
    lay_out(tmp_path, {"model.py": SKETCHED.format(operation=operation, use=use)})
    done = run(tmp_path, "gradlint", "audit", "--no-cache", "--output-format", "json")
    assert [each["verdict"] for each in json.loads(done.stdout)["writes"]] == [verdict]


def replayed_hazards(folder):
    entry = Entry(str(folder / "main.py"), "")
    project = Project(open_disk(None), layout_of(entry.path), {}, entry.path)
    quick, results = harness._run(Run(project), entry, Torch, may_replay=True)
    assert quick.has_replayed and results.has_backward
    return results.hazards


def test_a_replayed_call_gives_an_unknown_of_its_own(tmp_path):
    mode = f"""
def mode(x):
{LAYERS.replace("        x = self.linear", "    x = net")}
    return torch.distributions.Laplace(x, 1).mean

for _ in range(3):
    mode(torch.ones(3)).view(3).sum().backward()
"""
    lay_out(tmp_path, program(mode))
    assert replayed_hazards(tmp_path) == []


def test_a_run_that_gives_up_a_call_still_shows_that_an_input_needs_grad(tmp_path, without_repairs):
    steps = "        y = y + 1\n" * 4100
    angle = "def angle(x):\n    length = x.norm(dim=-1)\n    length += 1e-6  # fails\n    return length\n"
    render = f"def render(x):\n    y = angle(net(x))\n    if True:\n{steps}    return y\n"
    agree(tmp_path, program(f"{angle}{render}render(x).sum().backward()"))


def test_the_last_item_of_a_long_list_is_known(tmp_path, without_repairs):
    filling = "kept = []\n" + "kept.append(x)\n" * 600
    ending = "y = net(x).exp()\nkept.append(y)\ny += 1  # fails\nkept[-1].sum().backward()"
    agree(tmp_path, program(filling + ending))


def test_a_stage_is_built_if_its_setting_differs_from_those_before(tmp_path):
    model = f"""
class Stage(nn.Module):
    def __init__(self, gates):
        super().__init__()
        self.gates, self.spare = gates, [{", ".join(["nn.Linear(3, 3)"] * 80)}]
        {"; ".join(f"self.size_{at} = {at}" for at in range(80))}

    def forward(self, x):
        return x.sigmoid().mul_(2) if self.gates else x  # fails

gates, stages = (0, 0, 0, 2), []
for at in range(4):
    stages.append(Stage(gates[at]))
nn.Sequential(*stages)(net(x)).sum().backward()
"""
    agree(tmp_path, program(model))


def test_a_gradient_penalty_through_a_replayed_call_has_its_own_graph(tmp_path):
    step = "for _ in range(3):\n    y = torch.ones(3, requires_grad=True)\n    score = critic(y * 2).sum()\n"
    step = "def critic(x):\n" + "    x = x.sin()\n" * 20 + "    return x\n" + step
    lay_out(
        tmp_path, program(MODEL + step + "    torch.autograd.grad(score, y, create_graph=True)[0].sum().backward()")
    )
    assert replayed_hazards(tmp_path) == []


def test_a_sketch_follows_a_costly_call_although_unknown_code_saw_the_tensor_first(tmp_path, without_repairs):
    model = SKETCHED.format(operation="neg", use="sin").replace("z = looked_at(y)", "show(y)\n        z = looked_at(y)")
    lay_out(tmp_path, {"model.py": "from somewhere import show\n" + model})
    assert [each.code for each in gradlint.check_path(tmp_path)] == ["GL101"]


def test_a_decorated_model_is_not_given_up_as_a_costly_call(tmp_path, without_repairs):
    model = f"""
from torch import nn

def logged(method):
    def wrapper(*arguments):
        return method(*arguments)
    return wrapper

class Model(nn.Linear):
    @logged
    def forward(self, x):
        y = super().forward(x).exp()
        y += 1
        {"; ".join(["y = y + 1"] * LIMITS.call)}
        return y
"""
    lay_out(tmp_path, {"model.py": model})
    assert [each.code for each in gradlint.check_path(tmp_path)] == ["GL101"]


def test_a_sketch_builds_the_costly_model_whose_layers_are_taken(tmp_path, without_repairs):
    model = f"""
from torch import nn
log = []

class Trunk(nn.Module):
    def __init__(self):
        super().__init__()
        {"; ".join(["log.append(len(log))"] * 300)}
        self.linear, self.act, self.head = nn.Linear(3, 3), nn.Sigmoid(), nn.Linear(3, 3)

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(*list(Trunk().children())[:2])

    def forward(self, x):
        return self.stem(x).mul_(2)
"""
    lay_out(tmp_path, {"model.py": model})
    assert [each.code for each in gradlint.check_path(tmp_path)] == ["GL101"]


COUNTING = "            count = 1\n" * LIMITS.call
COSTLY = f"""
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.spare = nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x):
        x = self.second(self.first(x))
        with torch.enable_grad():
{COUNTING}
        return x

def total(x):
    return model(x).sum()

model = Model()
"""


@pytest.mark.parametrize(
    ("owned", "ending"),
    [
        ("model", "loss.backward(retain_graph=True)\noptimizer.step()  # fails\nloss.backward()"),
        ("model", "loss.backward()\nloss.backward()  # fails"),
        ("model", "loss.backward()\noptimizer.step()\ntotal(x).backward()"),
        ("model.spare", "loss.backward(retain_graph=True)\noptimizer.step()\nloss.backward()"),
    ],
    ids=["step", "twice", "harmless", "a step on another part"],
)
def test_a_model_whose_call_is_given_up_does_no_worse_than_an_unknown_one(tmp_path, owned, ending, without_repairs):
    start = f"optimizer = torch.optim.SGD({owned}.parameters(), lr=0.1)\nloss = total(x)\n"
    agree(tmp_path, program(COSTLY + start + ending))


def test_a_costly_function_gives_up_its_model_and_keeps_the_graph(tmp_path, without_repairs):
    model = COSTLY.replace(COUNTING, "            count = 1\n" * (LIMITS.call // 4) + "            model.calls = [x]\n")
    ending = """
def views(batch):
    return sum([model(batch), model(batch + 1), model(batch + 2), model(batch + 3), model(batch + 4)]).sum()

optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
loss = views(x)
loss.backward(retain_graph=True)
optimizer.step()  # fails
loss.backward()
"""
    agree(tmp_path, program(model + ending))


def test_many_writes_under_conditions_do_not_blur_their_tensor(tmp_path):
    source = """
    def train(x, mask, options):
        if options.recurrent:
            states = torch.zeros(3, 3)
            for step in range(options.steps - 1):
                y = net(x[:, step]).tanh().mul_(2)  # fails
                for row in range(options.size):
                    if step == options.steps - 2 or (mask[row, step] == 1 and mask[row, step + 1] == 0):
                        states[row] = y[row]
            features = states
        else:
            features = x.reshape(-1, 3)
        if options.frozen:
            features = features.detach()
        net(features).sum().backward()
    """
    marked = lay_out(tmp_path, program(source))
    assert reported(tmp_path) == marked


def work_for(folder, source):
    lay_out(folder, {"model.py": source})
    outcome = Checker().check(Task(str(folder / "model.py"), ("GL101",)), {})
    assert len(outcome.findings) == 1
    return outcome.work


def test_a_chain_of_helper_methods_costs_no_more_than_its_length(tmp_path):
    assert work_for(tmp_path / "long", programs.deep(30)) <= 10 * work_for(tmp_path / "short", programs.deep(3))


def test_a_call_that_is_given_up_may_run_a_constructor_on_what_it_is_given(tmp_path, without_repairs):
    source = f"""
class Head(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.act = act

def rebuild(act, head):
    if head is not None:
        with torch.enable_grad():
{COUNTING}
    Head.__init__(head, act())

head = Head(nn.Identity())
rebuild(nn.Sigmoid, head)
head.act(net(x)).mul_(2).sum().backward()
"""
    lay_out(tmp_path, program(source))
    done = run(tmp_path, "gradlint", "audit", "--no-cache", "--output-format", "json")
    assert [each["verdict"] for each in json.loads(done.stdout)["writes"]] == ["undecided"]


@pytest.mark.parametrize(
    ("slot", "batch"), [("batch['y']", "first"), ("batch.y", "first"), ("batch['y']", "kit.batch()")]
)
def test_a_replay_does_not_bring_back_what_an_unknown_object_held(tmp_path, slot, batch):
    loss = f"def loss(batch):\n    y = {slot}\n" + "    y = y.sin()\n" * 20 + "    return y.sum()\n"
    loop = f"for _ in range(3):\n    batch = {batch}\n    {slot} = model(x)\n    loss(batch).backward()"
    lay_out(tmp_path, program(f"import kit\nfirst = kit.batch()\n{MODEL}{loss}{loop}"))
    assert replayed_hazards(tmp_path) == []


def test_an_enum_member_is_cheap_to_pass_on_and_to_print(tmp_path):
    shared = "".join(f"level{n + 1} = [level{n}, level{n}]\n" for n in range(40))
    ending = """
class Kind(enum.Enum):
    A = 1

def scale(y, kind):
    if repr(kind) == "<Kind.A: 1>":
        y += 1  # fails
    else:
        y *= 2
    return y

scale(net(x).exp(), Kind.A).sum().backward()
"""
    agree(tmp_path, program(f"import enum\nlevel0 = []\n{shared}{ending}"))


@pytest.fixture
def late(monkeypatch):
    """Has loops hurry after so many backward passes, as they do once a quarter of the budget is gone."""

    def start(passes):
        monkeypatch.setattr("gradlint.interpret.loops._is_late", lambda run: len(run.library.tape.backwards) >= passes)

    return start


@pytest.mark.parametrize("last", ["linear", "relu"])
def test_a_late_loop_over_one_of_several_lists_of_layers_gets_to_the_last(tmp_path, late, last):
    late(0)
    body = f"""
import sys
layers = [("linear", 3), ("relu", 0), ("linear", 3), ("{last}", 3)]
if sys.argv[1:]:
    layers = [("linear", 3), ("relu", 0), ("linear", 3)]
for name, _ in layers:
    x = net(x) if name == "linear" else x.relu()
x += 1{"  # fails" * (last == "relu")}
x.sum().backward()
"""
    agree(tmp_path, program(body))


def test_a_late_loop_skips_no_layer_whose_hook_keeps_a_graph(tmp_path, late):
    late(1)
    body = f"""
class Probe:
    def __init__(self, layer):
        layer.register_forward_hook(self.keep)
    def keep(self, layer, given, result):
        self.size = result.norm()

class Block(nn.Sequential):
    def forward(self, x):
        {"x = x.tanh(); " * LIMITS.costly_call}
        return super().forward(x)

model = nn.Sequential(*[Block(nn.Linear(3, 3)) for _ in range(6)])
probes = [Probe(block[0]) for block in model]
(model(x).sum() + probes[3].size).backward()
(model(x).sum() + probes[3].size).backward()
"""
    agree(tmp_path, program(body))


CUT_SHORT = {
    "a write": "net(x).sum().backward()\nh = net(x).exp()\nh += 1\nif True:\n    REST\nh.sum().backward()",
    "a step": "loss = net(net(x)).sum()\nloss.backward(retain_graph=True)\ntorch.optim.SGD(net.parameters()).step()\n"
    "if True:\n    REST\nloss.backward()",
    "a later pass": "scale, total = torch.ones(3), 0\nfor _ in range(2):\n    scale.mul_(2)\n"
    "    total = total + (net(x) * scale).sum()\n    net(x).sum().backward()\n"
    "    if True:\n        REST\ntotal.backward()",
}


@pytest.mark.parametrize("name", CUT_SHORT)
def test_a_write_is_not_safe_because_the_budget_ran_out_before_its_backward_pass(tmp_path, monkeypatch, name):
    monkeypatch.setattr(Run.__init__, "__defaults__", (100,))
    lay_out(tmp_path, program(CUT_SHORT[name].replace("REST", "x = x + 1; " * 100)))
    outcome = Checker().check(Task(str(tmp_path / "main.py"), ("GL101", "GL102"), audit=True), {})
    assert [each.verdict for each in outcome.verdicts] == ["undecided"]
    assert "budget" in outcome.verdicts[0].reason
    with pytest.raises(RuntimeError, match="inplace operation"):
        run_main(tmp_path)


def test_a_repeated_import_adds_no_work_to_each_class_of_a_file(tmp_path):
    def work(classes):
        (tmp_path / "models.py").write_text(programs.many(classes))
        outcome = Checker().check(Task(str(tmp_path / "models.py"), ("GL101",)), {})
        assert len(outcome.findings) == classes
        return outcome.work

    assert work(20) == 10 * work(2)


CALLED_AGAIN = {
    "after the budget": "if True:\n    REST\nh = net(x).exp()\ndouble(h)\nh.sum().backward()",
    "in a call that is given up": "def tail(x):\n    REST\n    h = net(x).exp()\n    double(h)\n    return h\n"
    "tail(x).sum().backward()",
}


@pytest.mark.parametrize("name", CALLED_AGAIN)
def test_a_helper_is_not_safe_because_its_harmful_call_was_not_reached(tmp_path, name):
    start = "def double(t):\n    t.mul_(2)\ng = net(x)\ndouble(g)\ng.sum().backward()\n"
    rest = "x = x + 1; " * {"after the budget": LIMITS.work, "in a call that is given up": LIMITS.call}[name]
    lay_out(tmp_path, program(start + CALLED_AGAIN[name].replace("REST", rest)))
    outcome = Checker().check(Task(str(tmp_path / "main.py"), ("GL101",), audit=True), {})
    assert [each.verdict for each in outcome.verdicts] == ["undecided"]
    with pytest.raises(RuntimeError, match="inplace operation"):
        run_main(tmp_path)


@pytest.mark.parametrize(("part", "mark"), [("nn.Identity()", ""), ("nn.Linear(3, 3)", "  # fails")])
def test_the_parts_of_a_model_whose_constructor_was_given_up_are_not_guessed(tmp_path, part, mark):
    body = f"""
    class Forecaster(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, size = {part}, 0
            {"size = size + 1; " * LIMITS.call}
            self.last = nn.Linear(3, 3)

        def forward(self, x):
            x = self.first(x) * 2
            x /= x.var(){mark}
            return self.last(x)

    def main():
        Forecaster()(torch.rand(2, 3)).sum().backward()

    main()
    """
    agree(tmp_path, program(body))


def test_a_checkpoint_detaches_the_items_of_a_list_whose_length_is_not_known(tmp_path):
    body = """
    import os
    from torch.utils.checkpoint import checkpoint

    features = [net(x)]
    for _ in os.path.normpath("abc"):
        features.append(checkpoint(lambda *all: net(sum(all)), *features, use_reentrant=True).tanh())
    sum(features).sum().backward()
    """
    agree(tmp_path, program(body))


def test_a_model_whose_base_is_too_costly_to_build_is_judged_by_its_own_run(tmp_path):
    model = f"""
    from torch import nn

    class Backbone(nn.Module):
        def __init__(self, size=0):
            super().__init__()
            {"size = size + 1; " * LIMITS.call}

    class Head(Backbone):
        def __init__(self):
            super().__init__()
            self.last = nn.Linear(3, 3)

        def forward(self, x):
            y = self.last(x).sigmoid()
            y *= 2  # fails
            return y
    """
    agree(tmp_path, {"model.py": model, **unseen("from model import Head\nHead()(x).sum().backward()")})


@pytest.mark.parametrize(("renewals", "verdict"), [(1, "breaks"), (2, "undecided")])
def test_the_budget_runs_out_while_hazards_are_judged(tmp_path, monkeypatch, renewals, verdict):
    holds, spent = assumptions.holds, []

    def costly(run, guard, literals):
        if spent.count(run) < renewals:
            spent.append(run)
            raise OutOfBudgetError
        return holds(run, guard, literals)

    monkeypatch.setattr(assumptions, "holds", costly)
    lay_out(tmp_path, program("y = net(x).exp()\ny += 1\ny.sum().backward()"))
    outcome = Checker().check(Task(str(tmp_path / "main.py"), ("GL101",), audit=True), {})
    assert (outcome.crash, [each.verdict for each in outcome.verdicts]) == ("", [verdict])
