"""Which repair a whole program gets. Each case gives the lines that change, or none if it must be left alone."""

import difflib
import functools

import pytest

from gradlint.fixes.loop import fix
from gradlint.rules import RULES
from gradlint.runner.check import Checker, Task
from gradlint.source.document import document_from_text

DEFAULT = tuple(code for code, rule in RULES.items() if not rule.opt_in)
HEAD = """\
import torch
from torch import nn
torch.manual_seed(0)
w = torch.randn(4, 4, requires_grad=True)
"""
RECURRENT = """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.{cell}(4, 4)
    def forward(self, xs, state):
        for x in xs:
            state = self.cell(x, state)
        return state
net = Net()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
hidden = {first}
for _ in range(3):
    hidden = net(torch.ones(2, 1, 4), hidden)
    hidden[0].sum().backward()
    optimizer.step()
"""
BEHIND_THE_ERROR = "v = w.abs()\nw.data.mul_(w.data > 0)\ny = v.exp()\ny += 1\ny.sum().backward()"
SPREADING = "rows = (w[:1] * 2).expand(4, 4)\nrows[torch.tensor([0, 2])] = 0\nrows.sum().backward()"
SAFE = {
    "a draw has no twin": ("y = w.exp()\ny.normal_(0, 2)\ny.sum().backward()", ["y = y.clone().normal_(0, 2)"]),
    "a helper would no longer write to a copy": (
        "def bump(t):\n    t.reshape(-1).add_(1)\n"
        "h = (w * 1)[:, :2]\ny = h * h\nh += 1\nbump(h)\n(h + y).sum().backward()",
        ["y = h.clone() * h.clone()"],
    ),
    "nor would one that has many writes": (
        "def bump(t, k):\n"
        + "".join(f"    if k == {number}:\n        t[{number}] = 0\n" for number in range(30))
        + "    t.reshape(-1)[0] = 100\ny = w.exp()[:, :2]\ny += 1\nbump(y, 0)\ny.sum().backward()",
        ["y = w.exp().clone()[:, :2]"],
    ),
    "gradients may be off": (
        "import contextlib\ny = w.exp()\nwith contextlib.ExitStack():\n    y *= 2\ny.sum().backward()",
        ["y = w.exp().clone()"],
    ),
    "a guard would run a property twice": (
        "rows = torch.ones(2, 4)\nclass Bank:\n    @property\n    def row(self):\n"
        "        return rows[0] if print() is None else None\nbank = Bank()\n"
        "y = nn.functional.layer_norm(w, (4,), bank.row)\nrows.mul_(2)\ny.sum().backward()",
        [],
    ),
    "a generator reads the written tensor again": (
        "x = w * 2\ntotal = x\nfor y in (w * x for _ in range(2)):\n    total += y\ntotal.sum().backward()",
        ["for y in (w * x.clone() for _ in range(2)):"],
    ),
    "a slice's copy would not be copied again": (
        "y = w * 2\nz = y.sin()\nv = y[:, 0]\nv /= 2\nu = v.detach().contiguous()\nu += 1\n(z + v).sum().backward()",
        ["z = y.clone().sin()"],
    ),
    "a later view needs the old strides": (
        "y = w.exp().t()\ny.masked_fill_(y > 1, 0)\ny.t().view(-1).sum().backward()",
        ["y = y.clone().masked_fill_(y > 1, 0)"],
    ),
    "the error covers a hidden write": (BEHIND_THE_ERROR, []),
    "a refused write covers a hidden write": (
        "v = w.abs()\nw.data.sub_(0.5)\ny = torch.empty(4, 4)\ntorch.add(v, 1, out=y)\ny.sum().backward()",
        [],
    ),
    "the error covers new data for a layer's input": (
        "y = nn.Linear(4, 4)(w).exp()\ny += 1\nw.data = w.data - 1\ny.sum().backward()",
        [],
    ),
    "a write to an expansion reaches a source that is read": (
        "y = w * 2\nrows = y[:1].expand(4, 4)\nrows.fill_(0)\ny.sum().backward()",
        [],
    ),
    "a write to an expansion reaches a source that is not read": (
        "rows = (w[:1] * 2).expand(4, -1)\nrows[:, :2] = w[:, 2:]\nrows.sum().backward()",
        ["rows = rows.clone()"],
    ),
    "a write to an expansion would work without gradients, and reach every row": (SPREADING, []),
    "out= is a leaf": (
        "v = torch.rand(4).requires_grad_()\ntorch.add(torch.ones(4), 1, out=v)\nv.sum().backward()",
        [],
    ),
    "the error covers a hidden write to a slice that may be the saved one": (
        "rows = torch.ones(4, 4)\ny = (w * rows[:2].T[:, :1]).exp()\ny += 1\nrows.data[1:] += 1\ny.sum().backward()",
        [],
    ),
    "a product overwrites its own factor": ("y = w * 2\nz = y\ny.addmm_(y, w)\nz.sum().backward()", []),
    "a hidden write comes after the backward pass": (
        "y = w.abs().exp()\ny += 1\ny.sum().backward()\nw.data.sub_(0.5)",
        ["y = y + 1"],
    ),
    "a hidden write moves every value of a variance alike": (
        "v = w.var()\nw.data.sub_(0.5)\ny = v.exp()\ny += 1\ny.backward()",
        ["y = y + 1"],
    ),
    "an alias is read": ("y = w.exp()\nrow = y[0]\ny += 1\n(y * row).sum().backward()", ["y = w.exp().clone()"]),
    "an alias is read on a branch that is not taken": (
        "def same(t):\n    return t\ny = w.exp()\nz = same(y)\ny += 1\nif False:\n    print(z)\ny.sum().backward()",
        ["y = w.exp().clone()"],
    ),
    "a write to one row of an expansion reaches every row": (
        "rows = torch.ones(1, 4).expand(4, 4)\ny = w * rows\nrows[0] = 2\n(y + rows).sum().backward()",
        ["y = w * rows.clone()"],
    ),
    "a write to one window reaches the next": (
        "windows = torch.ones(7).unfold(0, 4, 1)\ny = w * windows\nwindows[0] = 2\n(y + windows).sum().backward()",
        ["y = w * windows.clone()"],
    ),
    "the twin would be contiguous": (
        "y = w.exp().t()\ny.tril_()\ny.t().view(-1).sum().backward()",
        ["y = y.clone().tril_()"],
    ),
    "a later view shows that it is channels-last": (
        "y = nn.Conv2d(3, 4, 1)(torch.ones(2, 5, 5, 3).permute(0, 3, 1, 2)).relu()\ny.masked_fill_(y > 1, 0)\n"
        "y.permute(0, 2, 3, 1).view(-1, 4).sum().backward()",
        ["y = y.clone().masked_fill_(y > 1, 0)"],
    ),
    "autocast would narrow the twin": (
        "with torch.autocast('cpu'):\n    y = w.exp()\n    y.addmm_(w, w)\n"
        "assert y.dtype == w.dtype\ny.sum().backward()",
        ["y = y.clone().addmm_(w, w)"],
    ),
    "a scalar would widen a scalar": (
        "y = w.norm()\ny += torch.tensor(0.5, dtype=torch.float64)\ny.backward()",
        ["y = y.clone()"],
    ),
    "data of unknown dtype could widen it": (
        "y = w.exp()\ny *= torch.tensor(eval('[1.0]'))\ny.sum().backward()",
        ["y = y.clone()"],
    ),
    "a constant would widen a model that was cast": (
        "layer = nn.Linear(4, 4).to(torch.bfloat16)\ny = layer(w.bfloat16()).exp()\ny *= torch.ones(4)\n"
        "layer(y).sum().backward()",
        ["y = y.clone()"],
    ),
    "the destination has another dtype": (
        "y = torch.empty(4, 4, dtype=torch.float64)\ntorch.mul(w, 2, out=y)\ny.sum().backward()",
        ["y.copy_(torch.mul(w, 2))"],
    ),
    "a sum accumulates in its destination": (
        "y = torch.empty(4)\ntorch.sum(w.bfloat16(), 1, out=y)\ny.sum().backward()",
        ["y.copy_(torch.sum(w.bfloat16(), 1, dtype=y.dtype))"],
    ),
    "the destination is resized": (
        "y = torch.empty(4, 4, dtype=torch.float64)\ntorch.sum(w, 0, out=y)\ny.sum().backward()",
        [],
    ),
    "the caller's destination is empty": (
        "def total(x, into):\n    torch.sum(x, 0, out=into)\n    return into\n"
        "total(w, torch.empty(0)).sum().backward()",
        [],
    ),
    "a hook keeps the result": (
        "act, kept = nn.ReLU(), []\nact.register_forward_hook(lambda *given: kept.append(given[2]))\n"
        "y = act(w)\ny += 1\n(y * kept[0]).sum().backward()",
        [],
    ),
    "another call gives a number": (
        "def scaled(factor):\n    y = w * factor\n    factor *= 0.9\n    return y\n"
        "scaled(2.0)\nscaled(torch.ones(4)).sum().backward()",
        ["y = w * (factor.clone() if isinstance(factor, torch.Tensor) else factor)"],
    ),
    "dropout returns its input in eval mode": (
        "a = w * 2\nb = nn.Dropout(0.1)(a)\nb /= b.norm()\n(a + b).sum().backward()",
        ["b /= b.clone().norm()"],
    ),
    "a residual block takes its norm from its caller": (
        "class Block(nn.Module):\n    def __init__(self, norm=None):\n        super().__init__()\n"
        "        self.fc, self.norm, self.relu = nn.Linear(4, 4), (norm or nn.LayerNorm)(4), nn.ReLU(True)\n"
        "    def forward(self, x):\n        out = self.relu(self.norm(self.fc(x)))\n        out += x\n"
        "        return self.relu(out)\nBlock()(w).sum().backward()",
        ["out = out + x"],
    ),
    "a run of writes": ("y = w.exp()\ny[0] = 0\ny[1] = 0\ny.sum().backward()", ["y = y.clone()"]),
    "the dtype would widen": (
        "y = w.half().exp()\ny += torch.ones(4)\ny.sum().backward()",
        ["y = y.clone()"],
    ),
    "the write is not recorded": (
        "y = w.exp()\nwith torch.no_grad():\n    y += 1\ny.sum().backward()",
        ["y = w.exp().clone()"],
    ),
    "a caller reads the argument": (
        "def bump(t):\n    t += 1\n    return t\ny = w.exp()\n(bump(y) * y).sum().backward()",
        ["y = w.exp().clone()"],
    ),
    "the target is an item of a dict": (
        "held = dict(a=w + 1)\ny = held['a'].sin()\nheld['a'][0] = 0\ny.sum().backward()",
        ["y = held['a'].clone().sin()"],
    ),
    "zeroed": ("y = w.exp()\nz = y + 1\ny.zero_()\n(y + z).sum().backward()", ["y = torch.fill(y, 0)"]),
    "a value is written into a private leaf": (
        "y = torch.zeros(4, 4, requires_grad=True)\ny[0] = w[0]\ny.sum().backward()",
        ["y = y.clone()"],
    ),
    "a leaf is updated": ("w.sum().backward()\nw -= 0.1 * (w.grad + w)\nprint(w)", []),
    "the saved result is in a tuple": (
        "out = nn.LSTM(4, 4)(torch.ones(2, 1, 4))[0]\nlast = out[-1]\nlast += 1\nout.sum().backward()",
        [],
    ),
    "the base of a piece is read": ("y = w * 2\na, b = y.chunk(2)\na *= 2\n(y.sum() + a.sum()).backward()", []),
    "the operand is None at first": (
        "cell = nn.GRUCell(4, 4)\ndef step(x, h):\n    return cell(x, h)\nh = None\ntotal = 0\n"
        "for x in w:\n    new = step(x, h)\n    if h is not None:\n        h[:2].mul_(2)\n"
        "        total = total + h.sum()\n    h = new\n(total + h.sum()).backward()",
        ["return cell(x, h.clone() if h is not None else None)"],
    ),
}
UNSAFE = {
    "a write to an expansion was meant for some rows": (SPREADING, ["rows = rows.clone()"]),
    "the error covers a hidden write, which the author accepts": (BEHIND_THE_ERROR, ["y = y + 1"]),
    "state is cut between sequences, not within one": (
        RECURRENT.format(cell="GRUCell", first="torch.zeros(1, 4)"),
        ["hidden = net(torch.ones(2, 1, 4), hidden.detach())"],
    ),
    "state is a tuple, and None at first": (
        RECURRENT.format(cell="LSTMCell", first="None"),
        ["hidden = net(torch.ones(2, 1, 4), tuple(part.detach() for part in hidden) if hidden is not None else None)"],
    ),
    "every use of the state would be cut": (
        "h = torch.ones(4)\nfor _ in range(3):\n    for t in range(2):\n        h = (w @ h).tanh()\n"
        "    h.sum().backward()",
        [],
    ),
    "two losses share a forward pass": (
        "y = w.exp()\ny.sum().backward()\ny.mean().backward()",
        ["y.sum().backward(retain_graph=True)"],
    ),
    "a critic is fed a fake that its generator's loss needs": (
        "critic = nn.Linear(4, 1)\noptimizer = torch.optim.SGD(critic.parameters(), lr=0.1)\nfake = w.tanh()\n"
        "critic(fake).sum().backward()\noptimizer.step()\ncritic(fake).mean().backward()",
        ["critic(fake.detach()).sum().backward()"],
    ),
    "a leaf is updated and then normalised": (
        "for _ in range(2):\n    w.sum().backward()\n    w -= w.grad\n    w /= w.norm()",
        ["with torch.no_grad():", "w -= w.grad", "w /= w.norm()"],
    ),
    "another weight is added to a part of a leaf": (
        "b = torch.ones(4, requires_grad=True)\nx = w[:2]\nx += b.exp()\n(x.sum() + w.sum()).backward()",
        ["x = x + b.exp()"],
    ),
    "a target network follows the one that is trained": (
        "net, target = nn.Linear(4, 4), nn.Linear(4, 4)\nnet(w).sum().backward()\n"
        "for p, t in zip(net.parameters(), target.parameters()):\n    t.copy_(0.1 * p + 0.9 * t)",
        ["with torch.no_grad():", "t.copy_(0.1 * p + 0.9 * t)"],
    ),
    "a weight is trained only through its copy": (
        "net, fast = nn.Linear(4, 4), nn.Linear(4, 4)\nfor _ in range(2):\n"
        "    fast.weight.copy_(net.weight)\n    fast(w).sum().backward()",
        [],
    ),
    "a layer computes another's weights": (
        "maker, net = nn.Linear(4, 4), nn.Linear(4, 4)\nmaker(w).sum().backward()\n"
        "net.bias.copy_(maker(maker.bias))\nnet(w).sum().backward()",
        [],
    ),
    "a forward pass puts one weight into another": (
        "class Tied(nn.Linear):\n    def forward(self, x):\n        self.weight.copy_(self.bias)\n"
        "        return x @ self.weight\nnet = Tied(4, 4)\nnet.bias.sum().backward()\nnet(w).sum().backward()",
        [],
    ),
    "an initialiser is given its values": (
        "class Head(nn.Linear):\n    def set_prior(self, counts):\n"
        "        self.bias[:] = torch.log(counts / counts.sum())\n"
        "Head(4, 4).set_prior(torch.ones(4))",
        ["with torch.no_grad():", "self.bias[:] = torch.log(counts / counts.sum())"],
    ),
    "two updates share a block": (
        "b = torch.ones(4, requires_grad=True)\n(w * b).sum().backward()\nw -= w.grad\nb -= b.grad",
        ["with torch.no_grad():", "w -= w.grad", "b -= b.grad"],
    ),
}


def check(document, overrides):
    return Checker().check(Task(document.path, DEFAULT), {document.path: document}).findings


@functools.cache
def fixed(body, unsafe):
    document = document_from_text("/example/main.py", f"{HEAD}{body}\n")
    assert {finding.code for finding in check(document, {})} - {"GL001"}
    result = fix([document], check, unsafe=unsafe, writable=lambda path: True)
    return document.text, result.documents.get(document.path, document).text


CASES = [pytest.param(*case, cases is UNSAFE, id=name) for cases in (SAFE, UNSAFE) for name, case in cases.items()]


@pytest.mark.parametrize(("body", "lines", "unsafe"), CASES)
def test_repair(body, lines, unsafe):
    before, after = fixed(body, unsafe)
    difference = difflib.ndiff(before.splitlines(), after.splitlines())
    assert [line[1:].strip() for line in difference if line.startswith("+")] == lines


@pytest.mark.parametrize(("body", "lines", "unsafe"), CASES)
def test_torch_refuses_the_program_and_runs_its_repair(body, lines, unsafe):
    pytest.importorskip("torch")
    before, after = fixed(body, unsafe)
    with pytest.raises(RuntimeError, match=r"inplace|in-place|second time|out=|single memory location"):
        exec(before, {})
    if lines:
        exec(after, {})
