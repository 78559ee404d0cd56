"""Callers that reach a write through a process, a holder or a shared name, and show that it does no harm."""

import pytest
from judged import agree, unseen
from small_projects import codes

from gradlint.model.limits import LIMITS

WORKER = """
import torch

def work(teacher):
    optimizer = torch.optim.SGD([weight := torch.ones(2, requires_grad=True)])
    state = torch.zeros(2)
    print(list(teacher.parameters()))
    for _ in range(3):
        state = teacher(state)
        (weight * state).sum().backward()
        optimizer.step()
"""


@pytest.mark.parametrize("maker", ["mp", "mp.get_context('spawn')"])
@pytest.mark.parametrize(("is_trained", "found"), [(False, []), (True, ["GL103"])])
def test_a_process_is_given_the_model_as_its_parent_made_it(tmp_path, maker, is_trained, found):
    main = f"""
    import torch, torch.multiprocessing as mp
    from worker import work
    teacher = torch.nn.Linear(2, 2).requires_grad_({is_trained})
    for rank in range(4):
        {maker}.Process(target=work, args=(teacher,)).start()
    """
    assert codes(tmp_path, {"worker.py": WORKER, "main.py": main}) == found


def test_a_process_changes_its_own_copies(tmp_path):
    main = """
    import multiprocessing, torch
    def work(model, optimizers, x):
        model(x.normal_()).sum().backward()
        optimizers[0].step()
    model, x = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)), torch.ones(2)
    loss = model(x).sum()
    multiprocessing.Process(target=work, args=(model, [torch.optim.SGD(model.parameters())], x)).start()
    loss.backward()
    """
    assert codes(tmp_path, {"main.py": main}) == []


def test_the_first_process_speaks_neither_for_the_others_nor_for_its_parent(tmp_path):
    main = """
    import multiprocessing, torch
    def squash(model):
        return model(torch.ones(2)).sigmoid().add_(1).sum()
    def work(rank, model):
        if rank == 0:
            torch.set_grad_enabled(False)
        else:
            model(torch.ones(2)).tanh().add_(1).sum().backward()
    model = torch.nn.Linear(2, 2)
    for rank in range(4):
        multiprocessing.Process(target=work, args=(rank, model)).start()
    squash(model).backward()
    """
    assert codes(tmp_path, {"main.py": main}) == ["GL101", "GL101"]


@pytest.mark.parametrize(
    ("use", "code"),
    [
        ("rows.append(agent.act(x).detach())", "GL903"),
        ("rows.append(agent.act(x))", "GL101"),
        ("holder.action = agent.act(x)", "GL101"),
        ("action = agent.act(x); kit.call_later(lambda: action)", "GL101"),
    ],
)
def test_only_a_graph_that_is_handed_over_can_come_back_from_unknown_code(tmp_path, use, code):
    agent = """
    import torch
    class Agent:
        def __init__(self):
            self.policy = torch.nn.Linear(2, 2)

        def act(self, x):
            action = self.policy(x).tanh()
            action += torch.randn(2)
            return action
    """
    main = f"""
    import kit, torch, types
    from agent import Agent
    agent, x, rows, holder = Agent(), torch.ones(2), [], types.SimpleNamespace()
    memory = kit.Memory(rows, holder)
    {use}
    agent.policy(memory.sample()).sum().backward()
    """
    assert codes(tmp_path, {"agent.py": agent, "main.py": main}) == [code]


@pytest.mark.parametrize(("option", "code"), [("", "GL903"), ("heads=1", "GL101")])
def test_a_holder_decides_which_helper_its_part_calls(tmp_path, option, code):
    cell = """
    from torch import nn
    class Cell(nn.Module):
        def __init__(self, heads=2):
            super().__init__()
            self.linear, self.heads = nn.Linear(2, 2), heads

        def forward(self, x):
            step = self._plain if self.heads < 2 else self.linear
            return step(x)

        def _plain(self, x):
            return self.linear(x).sigmoid().add_(1)
    """
    net = f"""
    from torch import nn
    from cell import Cell
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = Cell({option})

        def forward(self, x):
            return self.cell(x)
    """
    assert codes(tmp_path, {"cell.py": cell, "net.py": net}) == [code]


@pytest.mark.parametrize(("model", "code"), [("Own()", "GL903"), ("flow.Step(2, 2)", "GL101")])
def test_a_script_with_a_method_of_the_same_name_means_its_own(tmp_path, model, code):
    flow = """
    import torch
    class Step(torch.nn.Linear):
        def inverse(self, x):
            return self(x).exp().add_(1)

    @torch.no_grad()
    def draw(model):
        return model.inverse(torch.ones(2))
    """
    script = f"""
    import flow, kit, torch
    class Own:
        def inverse(self, x):
            return x
    kit.wrap({model}).inverse(torch.ones(2)).sum().backward()
    """
    sampler = "import flow, kit\nflow.draw(kit.wrap(flow.Step(2, 2)))\nkit.loss().backward()"
    files = {"flow.py": flow, "script.py": script, "sample.py": sampler}
    assert codes(tmp_path, files) == [code]


def test_a_save_is_a_nearer_story_than_another_callers_split(tmp_path):
    start = "import torch\nfrom ops import scale\nw = torch.ones(4, requires_grad=True)\n"
    files = {
        "ops.py": "def scale(x):\n    y = x.sin()\n    x *= 2\n    return y\n",
        "pieces.py": f"{start}scale((w * 2).chunk(2)[0]).sum().backward()\n",
        "whole.py": f"{start}scale(w * 2).sum().backward()\n",
    }
    assert codes(tmp_path, files) == ["GL101"]


ZOO = """
from torch import nn

def initialise(model):
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            layer.weight.zero_()  # fails

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        initialise(self)

    def forward(self, x):
        return self.linear(x)
"""


def test_scripts_that_may_take_any_member_of_a_module_do_not_crowd_out_a_caller_that_names_one(tmp_path):
    script = (
        "import sys, torch, zoo\nx = torch.ones(3)\nzoo.__dict__[sys.argv[1]](x)\n" + "x = x + 1\n" * LIMITS.callers
    )
    driver = unseen("import zoo; zoo.Net()")
    agree(tmp_path, {"evaluate.py": script + "x.backward()", "zoo.py": ZOO, **driver})
