"""A bug in library code is found however it is spelt, and whatever else its file holds."""

import json

import pytest
from commandline import run, write
from judged import agree, lay_out, program, reported, unseen

import gradlint
from gradlint.runner.check import Checker, Task

HEAD = "import os, torch\nimport torch.nn.functional as F\nfrom functools import partial\nfrom torch import nn\n"
PADDING = "".join(f"\n\ndef harmless_{number}(a):\n    return a + {number}\n" for number in range(80))
MODEL = """
class Model({base}):
    def __init__(self{parameter}):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        {setup}

    def forward(self, x):
        y = torch.sigmoid(self.linear(x))
        {write}
        return y
"""
BUMP = "def bump(t):\n    t += 1  # here\n"


def model(write, before="", setup="pass", parameter="", base="nn.Module"):
    return before + MODEL.format(write=write, setup=setup, parameter=parameter, base=base)


def nested(header, source):
    return header + "".join(f"    {line}\n" for line in source.splitlines())


SOURCES = {
    "augmented": model("y *= {'a': 2}['a']  # here"),
    "flag by position": model("F.dropout(y, 0.5,  # here\n            self.training, True)"),
    "flag with spaces": model("F.relu(y, inplace  = True)  # here"),
    "tuple target": model("(  # here\n            y[:, 0],\n            y[:, 1],\n        ) = 0, 1"),
    "after comments in brackets": model("n = (1,  # one\n            2)  # two\n        y += n[0]  # here"),
    "after a hash in a string": model("n = len('#'); y += n  # here"),
    "after a message": model(
        'if x.dim() > 9:\n            raise ValueError(\n f"{x}"\n) from None\n        y += 1  # here'
    ),
    "beside a docstring": model('"""Text."""; y += 1  # here'),
    "helper": model("bump(y)", BUMP),
    "helper with another script in its name": model("เพิ่ม(y)", BUMP.replace("bump", "เพิ่ม")),
    "helper as a value": model("list(map(bump, [y]))", BUMP),
    "inherited helper": model(
        "self.bump(y)", nested("class Base(nn.Module):\n", BUMP.replace("(t)", "(self, t)")), base="Base"
    ),
    "static helper": model("Tools.bump(y)", nested("class Tools:\n", "@staticmethod\n" + BUMP)),
    "layer as a default": model("self.act(y)  # here", setup="self.act = act", parameter=", act=nn.ReLU(inplace=True)"),
    "layer from a factory": model("self.act(y)  # here", "def act():\n    return nn.ReLU(True)\n", "self.act = act()"),
    "global layer": model("ACT(y)  # here", "ACT = nn.ReLU(inplace=True)\n"),
    "global partial": model("ACT(y)  # here", "ACT = partial(F.relu, inplace=True)\n"),
    "table of lambdas": model("ACTS['a'](y)", "ACTS = {'a': lambda t: t.relu_()}  # here\n"),
    "class in a class": nested("class Outer:\n", model("y += 1  # here")),
    "class in a function": nested("def make():\n", model("y += 1  # here")),
    "second caller": BUMP
    + "def one(x: torch.Tensor):\n    y = x.exp() + 1\n    bump(y)\n    return y.sum()\n"
    + "def other(x: torch.Tensor):\n    y = (x + 1).exp()\n    bump(y)\n    return y.sum()\n",
}


@pytest.fixture(autouse=True)
def in_an_empty_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("padding", ["", PADDING, "type Rows = list[int]\n"], ids=["short", "long", "newer syntax"])
@pytest.mark.parametrize("name", SOURCES)
def test_the_write_is_found(name, padding):
    source = HEAD + SOURCES[name] + padding
    line = source[: source.index("# here")].count("\n") + 1
    assert [(each.code, each.location.line) for each in gradlint.check_source(source)] == [("GL101", line)]


def test_a_global_is_not_taken_at_its_last_value():
    source = HEAD + "ON = False\nSETTINGS = {'on': ON}\nON = True\n" + model("if SETTINGS['on'] is False: y += 1")
    assert [each.code for each in gradlint.check_source(source)] == ["GL101"]


def test_a_syntax_error_is_reported_in_a_function_that_is_never_run():
    (finding,) = gradlint.check_source(HEAD + PADDING + "def broken():\n    return 1 +\n")
    assert (finding.code, finding.location.line) == ("GL001", (HEAD + PADDING).count("\n") + 2)


def test_a_write_that_only_further_keywords_lead_to_is_found(tmp_path):
    model = """
from torch import nn

class Model(nn.Linear):
    def forward(self, x, **options):
        y = super().forward(x).exp()
        if options.get("cache") is not None:
            y += 1
        return y
"""
    lay_out(tmp_path, {"model.py": model})
    assert [each.code for each in gradlint.check_path(tmp_path)] == ["GL101"]


@pytest.mark.parametrize(("filling", "verdict"), [("self.is_full = True", "undecided"), ("pass", "safe")])
def test_a_first_call_proves_nothing_of_later_ones_if_it_changes_its_object(tmp_path, filling, verdict):
    source = f"""
import torch

class Bank(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.ones(8, 4))
        self.is_full = False

    def forward(self, x):
        loss = (x @ self.keys.t()).sum() if self.is_full else x.sum()
        self.keys[:2] = x.detach()
        {filling}
        return loss
"""
    write(tmp_path, {"bank.py": source})
    done = run(tmp_path, "gradlint", "audit", "--no-cache", "--output-format", "json")
    assert [each["verdict"] for each in json.loads(done.stdout)["writes"]] == [verdict]


@pytest.mark.parametrize(("cut", "mark"), [("", "  # fails"), (".detach()", "")])
def test_a_decorated_function_leads_to_the_backward_pass_of_its_wrapper(tmp_path, cut, mark):
    steps = f"""
    def optimizes(function):
        def wrapper(state):
            state = function(state)
            state.sum().backward(){mark}
            return state
        return wrapper
    """
    main = f"""
    from steps import optimizes

    @optimizes
    def learn(state):
        return net(state{cut})

    for _ in range(3):
        x = learn(x)
    """
    agree(tmp_path, {"steps.py": steps, **program(main)})


LATE_PART = """
class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.main, self.extra = nn.Linear(3, 3), None

    def forward(self, x):
        y = self.main(x).relu()
        if self.extra:
            y += self.extra(x){}
        return y

def extend(model):
    for module in model.modules():
        if isinstance(module, Layer):
            module.{} = nn.Linear(3, 3)
"""


@pytest.mark.parametrize(("name", "mark"), [("extra", "  # fails"), ("spare", "")])
def test_a_part_that_is_added_after_the_constructor(tmp_path, name, mark):
    library = program(LATE_PART.format(mark, name))
    marked = lay_out(tmp_path, library)
    assert reported(tmp_path) == marked
    agree(tmp_path, {"main.py": library["main.py"] + "model = Layer()\nextend(model)\nmodel(x).sum().backward()"})


def test_data_that_other_code_copies_is_no_such_part(tmp_path):
    library = """
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.main, self.mask, self.last = nn.Linear(3, 3), torch.ones(3), None

        def forward(self, x):
            self.shown = self.main(x) * self.mask
            return self.shown

        def prune(self):
            if self.last is not None:
                self.forward(self.last)
            self.mask[0] = 0

    def copy(old, new):
        new.last = old.last
    """
    agree(tmp_path, program(library))


def test_a_base_without_a_forward_pass_leaves_the_answer_to_its_heirs(tmp_path):
    library = """
    def shift(h):
        return h.add_(1)  # fails

    class Family(nn.Module):
        activation = staticmethod(shift)

    class Member(Family):
        def forward(self, x):
            return self.activation(net(x).exp())
    """
    marked = lay_out(tmp_path, program(library))
    assert reported(tmp_path) == marked
    entries = Checker().check(Task(str(tmp_path / "main.py"), ("GL101",)), {}).entries
    assert [each for each in entries if each.endswith(":forward")] == [f"{tmp_path}/main.py:Member:forward"]


def test_a_forward_pass_that_is_assigned_counts_as_one(tmp_path):
    library = """
    def shift(h):
        return h.add_(1)  # fails

    def gate(self, h):
        return shift(torch.sigmoid(h))

    class Gate(nn.Module):
        forward = gate
    """
    marked = lay_out(tmp_path, program(library))
    assert reported(tmp_path) == marked


@pytest.mark.parametrize("own_use", ["", "def embed(self, x): return self.drop(x * 2)"])
def test_a_layer_that_a_base_in_another_file_builds(tmp_path, own_use):
    base = f"""
    from torch import nn
    class Base(nn.Module):
        def __init__(self):
            super().__init__()
            self.drop = nn.Dropout(0.2, inplace=True)
        {own_use}
    """
    heir = """
    from base import Base
    class Gate(Base):
        def forward(self, x):
            return self.drop(x.sigmoid())  # fails
    """
    driver = unseen("import heir; heir.Gate()(net(x)).sum().backward()")
    agree(tmp_path, {"base.py": base, "heir.py": heir} | driver)


def test_a_loop_over_an_attribute_that_the_constructor_leaves_at_none(tmp_path):
    library = """
    class Ensemble:
        def __init__(self):
            self.members = None

        def load(self, members):
            self.members = members

        def total(self, x):
            with torch.inference_mode():
                total = torch.zeros(3) + x
            for member in self.members:
                total += member  # fails
            return total
    """
    marked = lay_out(tmp_path, program(library))
    assert reported(tmp_path) == marked


@pytest.mark.parametrize("is_renewed", [True, False])
def test_a_backward_hook_may_renew_what_a_module_keeps(tmp_path, is_renewed):
    library = f"""
    import torch
    from torch import nn
    class Filter(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale, self.is_stale = nn.Parameter(torch.ones(3)), True
            self.register_full_backward_hook(lambda module, *_: setattr(module, "is_stale", {is_renewed}))
            self.refresh()

        def refresh(self):
            if self.is_stale:
                self.is_stale = False
                self.kernel = torch.exp(self.scale){"  # fails" * (not is_renewed)}

        def forward(self, x):
            self.refresh()
            return x * self.kernel
    """
    driver = unseen("import layers; f = layers.Filter()\nfor _ in range(2): f(net(x)).sum().backward()")
    agree(tmp_path, {"layers.py": library} | driver)


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_returned_metric_of_a_freed_graph_is_not_differentiated(tmp_path, is_kept):
    library = f"""
    import torch
    def step(model, x):
        loss = torch.exp(model(x)).mean()
        metric = torch.log(loss)
        loss += 1{"  # fails" * is_kept}
        loss.backward(retain_graph={is_kept})
        return metric
    """
    driver = unseen("import steps; metric = steps.step(net, x)" + "; metric.backward()" * is_kept)
    agree(tmp_path, {"steps.py": library} | driver)


def test_a_plain_class_keeps_a_graph_from_step_to_step(tmp_path):
    library = """
    import torch
    class Cell:
        def __init__(self):
            self.layer, self.state = torch.nn.Linear(3, 3), torch.zeros(2, 3)

        def forward(self, x):
            self.state = self.layer(x + self.state).tanh()  # fails
            return self.state.sum()
    """
    driver = unseen("import cells; cell = cells.Cell()\nfor _ in range(2): cell.forward(x).backward()")
    agree(tmp_path, {"cells.py": library} | driver)


BUILT_STEP = """
import torch
class Agent:
    def build(self, model):
        self.step = self._make_step(model)
        def act(x):
            with torch.no_grad():
                return model(x.float())
        self.act = act

    def _make_step(self, model):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        def step(x):
            loss = model(x.float()).sum()
            loss.backward(retain_graph=True)
            optimizer.step()  # fails
            loss.backward()
        return step
"""


@pytest.mark.parametrize("part", ["", "        self.act = act\n"])
def test_a_training_step_that_a_helper_method_returns(tmp_path, part):
    marked = lay_out(tmp_path, {"agent.py": BUILT_STEP.replace(part, "")})
    assert reported(tmp_path) == marked
