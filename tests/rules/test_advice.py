"""What whole programs are told: one finding for one mistake, the right cure, and only the repair that is made."""

import pytest
from samples import FIXTURES

from gradlint import check_source, fix_source

PATH = "/example/main.py"
HEAD = "import torch\nfrom torch import nn\nw = torch.randn(4, 4, requires_grad=True)\n"
MODULE = "class Net(nn.Module):\n    def __init__(self{}):\n        super().__init__()\n        {}\n"
MODULE += "    def forward(self, x):\n        {}\n        return {}\n"
TRAINING = """\
net, optimizer = Net(), torch.optim.SGD([w], lr=0.1)
for _ in range(2):
    net(torch.ones(4)).sum().backward()
    optimizer.step()
"""
CLOSURE = """\
optimizer, hidden = torch.optim.LBFGS([w]), w.tanh()
def closure():
    loss = hidden.sum()
    loss.backward()
    return loss
optimizer.step(closure)
"""
OTHER_BATCH = """\
class Critic(nn.Linear):
    def forward(self, x):
        return super().forward(x).tanh()
critic = Critic(4, 1)
first, second = torch.optim.SGD([w], lr=0.1), torch.optim.SGD(critic.parameters(), lr=0.1)
score = critic(w @ w)
score.sum().backward(retain_graph=True)
first.step()
(score + critic(torch.ones(4, 4))).sum().backward()
second.step()
"""
SHARED_BLOCK = """\
class Block(nn.Linear):
    def forward(self, x):
        return super().forward(x) + x
encoder, head = Block(4, 4), Block(4, 4)
first = torch.optim.SGD(encoder.parameters(), lr=0.1)
second = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
features = encoder(w)
features.sum().backward(retain_graph=True)
first.step()
(head(features).sum() + encoder.weight.norm() + encoder.bias.norm()).backward()
second.step()
"""
PENDING_LOSS = """\
optimizer, total = torch.optim.SGD([w], lr=0.1), 0
for _ in range(3):
    (w @ w).sum().backward()
    optimizer.step()
    total = total + (w @ w.t()).sum()
total.backward()
optimizer.step()
"""


def only(body):
    (finding,) = check_source(HEAD + body, PATH)
    return finding


def case(name):
    return (FIXTURES / "cases-advice" / name / "bug.py").read_text()


@pytest.mark.parametrize(
    ("body", "advice", "preview"),
    [
        (case("reused_score_advised_to_detach"), "compute it again after the step", None),
        (case("sharpness_second_pass_reuses_output"), "compute it again for this backward pass", None),
        (case("undetached_fake_offered_retain_graph"), "give the earlier loss `fake.detach()`", "fake.detach()"),
        (MODULE.format("", "self.row = w[0].exp()", "pass", "x @ w * self.row") + TRAINING, "compute it again", None),
        (CLOSURE, "`hidden` carries the old graph: compute it again", None),
        (MODULE.format("", "self.scale = w.exp()", "pass", "x * self.scale"), "again in each forward pass", None),
        (
            MODULE.format("", "self.cell, self.h = nn.GRUCell(4, 4), None", "self.h = self.cell(x, self.h)", "self.h"),
            "detach it between steps",
            "self.h.detach()",
        ),
        (OTHER_BATCH, "`score` carries the old graph: compute it again", None),
        (SHARED_BLOCK, "`features` carries the old graph: compute it again", None),
        (PENDING_LOSS, "`total` carries the old graph: compute it again", None),
    ],
    ids=["score", "second pass", "fake", "derived", "closure", "constructor", "state", "batch", "block", "pending"],
)
def test_a_detach_is_advised_only_where_it_is_the_cure(body, advice, preview):
    finding = only(body)
    assert advice in finding.advice
    assert preview in finding.fix.preview if preview else finding.fix is None and "detach" not in finding.advice


def test_no_backward_pass_is_pointed_at_where_none_is_written():
    finding = only(MODULE.format("", "self.scale = w.exp()", "pass", "x * self.scale"))
    assert finding.message.startswith("`self.scale` keeps its graph from one training step to the next")
    assert "assumes that each call is followed by `backward()`" in finding.notes[0]


@pytest.mark.parametrize(
    "body",
    [
        "y = w.exp()\ny.div_(2).round_().mul_(2)\ny.sum().backward()",
        "y = w.exp()\ny += 1\ny.relu_()\ny.sum().backward()",
        "for row in w * 2:\n    row.sub_(1).div_(2)",
    ],
)
def test_one_mistake_gives_one_finding(body):
    assert only(body).location.line == 5


def test_the_line_that_chose_the_activation_is_shown():
    net = MODULE.format(", act=nn.GELU", "self.act = act()", "y = self.act(x * w); y += 1", "y")
    finding = only(f"{net}Net(act=nn.Sigmoid)(w).sum().backward()")
    assert (11, "Sigmoid is chosen here") in [(each.location.line, each.message) for each in finding.related]


def test_an_expansion_is_blamed_and_not_a_later_view():
    assert "expand (line 4)" in only("rows = w[:1].exp().expand(4, 4)\ncolumns = rows.t()\ncolumns += 1").message


@pytest.mark.parametrize("write", ["y += 1", "y += w.double()", "eval('print')(y); y += 1"])
def test_the_preview_is_what_the_fix_writes(write):
    source = f"{HEAD}y = w.exp()\n{write}\ny.sum().backward()\n"
    (finding,) = check_source(source, PATH)
    assert finding.fix.applicability == "safe"
    assert finding.fix.preview.rpartition(": ")[2] in fix_source(source, PATH).source


def test_a_chain_that_runs_many_times_gives_one_finding():
    body = "def centre(rows):\n    for row, mean in zip(rows, [1, 2, 3]):\n        row.sub_(mean).div_(2)\n"
    body += "def show(rows):\n    centre(rows * 2)\n" + "show(w)\n" * 6
    assert "`row` is written by `sub_`" in only(body).message


def test_a_long_name_keeps_both_its_ends():
    path = "encoder.layers_of_the_first_stage.output_block.dense_projection.weight"
    net = "from types import SimpleNamespace as Box\ndense = Box(dense_projection=nn.Linear(4, 4))\n"
    net += "encoder = Box(layers_of_the_first_stage=Box(output_block=dense))\n"
    assert only(f"{net}{path}[0] = 1").message.startswith("`encoder.layers_of_the_fi...nse_projection.weight`")
