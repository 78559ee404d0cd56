"""A saved tensor that changes unseen is reported only where a gradient shows it. torch judges each program."""

import pytest

pytest.importorskip("torch")

from gradlint.cli import main
from tests.differential.compare import compare, gradlint
from tests.torch_api.snippets import assert_agreement, each, verdict_of_last_write

START = """
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
torch.manual_seed(0)
weight = torch.randn(4, 4, requires_grad=True)
other = torch.randn(4, 4)
layer = nn.Linear(4, 4)
labels = torch.arange(4)
"""
SHIFT_WEIGHTS = "for each in layer.parameters():\n    each.data.add_(0.25)"
PENALTY = """
(slope,) = torch.autograd.grad(distance + weight.pow(2).sum(), weight, create_graph=True)
loss = slope.pow(2).sum()
other.data.mul_(2)"""
SQUARE_IN_BLOCK = """
def block(x, zeros):
    y = x + 1
    y[0] = y[0] * x[0]
    return y * {}
loss = checkpoint(block, weight, torch.zeros(4), use_reentrant=False).sum()"""

# In each pair the first hides the change, and the second is a near twin that shows it.
PAIRS = {
    "a softmax under a plain sum": (
        "y = (weight * other).softmax(-1); loss = y.sum(); other.data.mul_(2)",
        "y = (weight * other).softmax(-1); loss = y.pow(2).sum(); other.data.mul_(2)",
    ),
    "a copy, unless it is a shallow one": (
        "import copy; loss = (weight * other).sum(); copy.deepcopy(other).add_(1)",
        "import copy; loss = (weight * other).sum(); copy.copy(other).add_(1)",
    ),
    "another row": (
        "y = weight * 1; loss = y.sin()[2].sum(); y.data[0] += 1",
        "y = weight * 1; loss = y.sin()[2].sum(); y.data[2] += 1",
    ),
    "another row, unless the rows are mixed": (
        "y = weight * 1; loss = layer(y).tanh()[2].sum(); y.data[0] += 1",
        "y = weight * 1; loss = (other @ y.sin())[2].sum(); y.data[0] += 1",
    ),
    "another row, counted from the end": (
        "y = weight * 1; loss = y.sin()[-2].sum(); y.data[-1] += 1",
        "y = weight * 1; loss = y.sin()[3].sum(); y.data[-1] += 1",
    ),
    "another row, and not a column": (
        "y = weight * 1; loss = y.sin()[1].sum(); y.data[0] += 1",
        "y = weight * 1; loss = y.sin()[1].sum(); y.data.t()[0] += 1",
    ),
    "another row than the one that gets the gradient, and not than a column": (
        "y = weight * 1; loss = y.cos()[1].sum(); y.data[0] += 1",
        "y = weight * 1; loss = y.cos().t()[1].sum(); y.data[0] += 1",
    ),
    "another piece": (
        "a, b = weight.tanh().chunk(2, 1); loss = a.sum(); b.data.mul_(2)",
        "a, b = weight.tanh().chunk(2, 1); loss = a.sum(); a.data.mul_(2)",
    ),
    "a row that is overwritten before it is used": (
        "row = (weight * other)[0]; row[:] = 1; loss = row.exp().sum(); other.data.mul_(2)",
        "y = weight * other; y[0][:] = 1; loss = y.exp().sum(); other.data.mul_(2)",
    ),
    "a difference of twins": (
        "y = weight * other; loss = (y - y.clone()).exp().sum(); other.data.mul_(2)",
        "y = weight * other; loss = (y - y.mean()).exp().sum(); other.data.mul_(2)",
    ),
    "one layer on one input, twice": (
        "a, b = layer(other), layer(other); loss = F.mse_loss(a, b); a.data.add_(1)",
        "a, b = layer(other), layer(other.exp()); loss = F.mse_loss(a, b); a.data.add_(1)",
    ),
    "weights shifted alike behind a softmax": (
        f"loss = layer(weight.softmax(-1)).exp().sum()\n{SHIFT_WEIGHTS}",
        f"loss = layer(weight.sigmoid()).exp().sum()\n{SHIFT_WEIGHTS}",
    ),
    "a gradient that is not asked for": (
        "y = layer(other).tanh(); total = (y + weight).sum(); y.data.mul_(2); loss = weight.sum()\n"
        "torch.autograd.grad(total, weight)",
        "y = layer(other).tanh(); loss = (y + weight).sum(); y.data.mul_(2)",
    ),
    "an argument that a reentrant block does not use": (
        "loss = checkpoint(lambda a, b: a + 1, weight, weight * other, use_reentrant=True).sum(); other.data.mul_(2)",
        "loss = checkpoint(lambda a, b: a + b, weight, weight * other, use_reentrant=True).sum(); other.data.mul_(2)",
    ),
    "a reentrant block that trains what it captures, and not its argument": (
        "loss = checkpoint(lambda _: layer(other), weight, use_reentrant=True).sum(); weight.data.mul_(2)",
        "loss = checkpoint(lambda _: layer(other), weight, use_reentrant=True).sum(); other.data.mul_(2)",
    ),
    "a write to the data that has replaced what was saved": (
        "y = weight.tanh(); y.data = y.data + 0; loss = y.sum(); y.data.mul_(2)",
        "y = weight.tanh(); loss = y.sum(); y.data.mul_(2)",
    ),
    "a row that is set to the like-numbered row, not column": (
        "loss = (weight * other).sum(); data = other.data; data[0] = data[0]",
        "loss = (weight * other).sum(); data = other.data; data.t()[0] = data[0]",
    ),
    "a layer norm under a mean": (
        "loss = F.layer_norm(weight * other, (4,)).mean(); other.data.mul_(2)",
        "loss = F.layer_norm(weight * other, (4,)).exp().mean(); other.data.mul_(2)",
    ),
    "a layer norm whose weights differ": (
        "loss = F.layer_norm(weight * other, (4,)).sum(); other.data.mul_(2)",
        "loss = F.layer_norm(weight * other, (4,), torch.randn(4)).sum(); other.data.mul_(2)",
    ),
    "weights shifted alike before a cross entropy": (
        f"loss = F.cross_entropy(layer(weight), labels)\n{SHIFT_WEIGHTS}",
        f"loss = F.mse_loss(layer(weight), other)\n{SHIFT_WEIGHTS}",
    ),
    "the side of `where` that a mask of zeros never takes": (
        "loss = torch.where(torch.zeros(4, dtype=torch.bool), weight * other, 1.0).sum(); other.data.mul_(2)",
        "loss = torch.where(torch.zeros(4, dtype=torch.bool), 1.0, weight * other).sum(); other.data.mul_(2)",
    ),
    "a variance, of data that is assigned a shift of itself": (
        "loss = weight.var(); weight.data = weight.data - 0.75",
        "loss = weight.var(); weight.data = weight.data - other",
    ),
    "a variance, of data that is assigned its negative": (
        "loss = weight.var(); weight.data = weight.data + 1",
        "loss = weight.var(); weight.data = -weight.data",
    ),
    "a variance, unless the shift is one of older values": (
        "moved = weight.data + 1; loss = weight.var(); weight.data = moved",
        "moved = weight.data + 1; weight.data.mul_(3); loss = weight.var(); weight.data = moved",
    ),
    "the old memory of an alias whose data is assigned": (
        "alias = other.detach(); alias.data = other * 2; loss = (weight * alias).sum(); other.data.add_(1)",
        "alias = other.detach(); alias.data = other * 2; loss = (weight * alias).sum(); alias.data.add_(1)",
    ),
    "the gradient of a distance from itself": (
        f"y = (weight * other).sin(); distance = F.mse_loss(y, y)\n{PENALTY}",
        f"y = (weight * other).sin(); distance = F.mse_loss(y, -y)\n{PENALTY}",
    ),
    "a product with zeros": (
        "loss = ((weight * other) @ torch.zeros(4, 4)).sum(); other.data.mul_(2)",
        "loss = ((weight * other) @ torch.randn(4, 4)).sum(); other.data.mul_(2)",
    ),
    "a multiple of zeros, and not a quotient by them": (
        "loss = (weight * other * (2 * torch.zeros(4)).tanh()).sum(); other.data.mul_(2)",
        "loss = (weight * other * (2 / torch.zeros(4)).tanh()).sum(); other.data.mul_(2)",
    ),
    "zeros that are scaled": (
        "other = torch.zeros(4, 4); loss = (weight * other).sum(); other.data.mul_(2)",
        "other = torch.zeros(4, 4); loss = (weight * other).sum(); other.data.add_(2)",
    ),
    "zeros that have been added to since": (
        "other.zero_(); loss = (weight * other).sum(); other.data.mul_(2)",
        "other.zero_(); other += torch.randn(4, 4); loss = (weight * other).sum(); other.data.mul_(2)",
    ),
    "zeros of which some are set": (
        "other = torch.zeros(4, 4); loss = (weight * other).sum(); other.data[0] = 0",
        "other = torch.zeros(4, 4); loss = (weight * other).sum(); other.data[0] = 2",
    ),
    "zeros on one path alone": (
        "other.zero_()\nloss = (weight * other).sum(); other.data.mul_(2)",
        "if other.sum() > 99:\n    other.zero_()\nloss = (weight * other).sum(); other.data.mul_(2)",
    ),
    "zeros that were replaced through data": (
        "zeros = torch.zeros(4, 4); loss = (weight * zeros).sum(); zeros.data.mul_(2)",
        "zeros = torch.zeros(4, 4); zeros.data = other; loss = (weight * zeros).sum(); zeros.data.mul_(2)",
    ),
    "zeros among the arguments of a checkpoint": (
        SQUARE_IN_BLOCK.format("zeros"),
        SQUARE_IN_BLOCK.format("other"),
    ),
    "values rectified on one path alone": (
        "other.relu_()\nloss = (weight * other).sum(); other.data.abs_()",
        "if other.sum() > 99:\n    other.relu_()\nloss = (weight * other).sum(); other.data.abs_()",
    ),
    "a fill of every row": (
        "y = weight * other; y.index_fill_(0, labels, 1.0); loss = y.sum(); other.data.mul_(2)",
        "y = weight * other; y.index_fill_(0, labels[:1], 1.0); loss = y.sum(); other.data.mul_(2)",
    ),
    "a tensor compared with itself": (
        "y = weight * 2; loss = torch.maximum(y, y).sum(); y.data.normal_()",
        "y = weight * 2; loss = torch.maximum(y, other).sum(); y.data.normal_()",
    ),
    "positive values shifted away from a kink": (
        "y = weight.sigmoid().clone(); loss = F.elu(y).sum(); y.data.add_(0.75)",
        "y = weight.sigmoid().clone(); loss = F.elu(y).sum(); y.data.sub_(0.75)",
    ),
    "a shift that reaches no bound": (
        "y = weight * 0.1; loss = y.clamp(max=2).sum(); y.data.add_(0.75)",
        "y = weight * 0.1; loss = y.abs().sum(); y.data.add_(0.75)",
    ),
    "a difference from its own rows, shifted": (
        "y = weight.roll(1, 0); loss = F.mse_loss(y, weight); y.data.add_(1)",
        "y = weight.roll(1, 0) * 2; loss = F.mse_loss(y, weight); y.data.add_(1)",
    ),
    "a layer whose weight is zeros": (
        "loss = F.linear(weight * other, torch.zeros(4, 4).tanh()).exp().sum(); other.data.mul_(2)",
        "loss = F.linear(torch.zeros(4, 4), weight, (weight * other)[0]).exp().sum(); other.data.mul_(2)",
    ),
    "the weight of a norm under a plain sum, beside another path": (
        f"layer = nn.GroupNorm(1, 4); loss = layer(weight).sort()[0].sum() + weight.sum()\n{SHIFT_WEIGHTS}",
        f"layer = nn.GroupNorm(1, 4); loss = layer(weight).exp().sum() + weight.sum()\n{SHIFT_WEIGHTS}",
    ),
    "weights shifted alike before a sum and a softmax": (
        f"loss = (layer(weight) + other).softmax(-1).pow(2).sum()\n{SHIFT_WEIGHTS}",
        f"loss = (layer(weight) * other).softmax(-1).pow(2).sum()\n{SHIFT_WEIGHTS}",
    ),
    "a plain sum beside a distance of zero": (
        "y = (weight * other).softmax(-1); loss = F.mse_loss(y, y) + y.sum(); other.data.mul_(2)",
        "y = (weight * other).softmax(-1); loss = F.mse_loss(y, y * 2) + y.sum(); other.data.mul_(2)",
    ),
    "zeros from a reentrant block, squared": (
        "y = weight * 2; checkpoint(lambda x: x.zero_() + 1, y, use_reentrant=True); loss = y.pow(2).sum()",
        "y = weight * 2; checkpoint(lambda x: x.zero_() + 1, y, use_reentrant=True); loss = y.exp().sum()",
    ),
    "new data for what a norm has not saved": (
        "loss = F.layer_norm(weight, (4,), other[0] * 1).exp().sum(); other.data = other * 2",
        "other = other[0]; loss = F.layer_norm(weight, (4,), other).exp().sum(); other.data = other * 2",
    ),
    "a row assigned to itself": (
        "loss = (weight * other).sum(); view = other.data; view[0] = view[0]",
        "loss = (weight * other).sum(); view = other.data; view[0] = view[1]",
    ),
    "a row changed by a reentrant block": (
        "def block(x):\n    x[0] += 1\n    return x * 1\ny = weight * 2\n"
        "checkpoint(block, y, use_reentrant=True); loss = y.sum()",
        "def block(x):\n    x[0] = 0\n    return x * 1\ny = weight * 2\n"
        "checkpoint(block, y, use_reentrant=True); loss = y.sum()",
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_change_that_no_gradient_shows_is_not_reported(name):
    found = compare(f"{START}{PAIRS[name][0]}\nloss.backward()\n")
    assert (found.kind, found.codes) == ("runs", set())


@pytest.mark.parametrize("name", PAIRS)
def test_its_twin_with_a_wrong_gradient_is(name):
    found = compare(f"{START}{PAIRS[name][1]}\nloss.backward()\n")
    assert (found.kind, found.codes) == ("silent", {"GL104"})


@pytest.mark.parametrize(("given", "kind"), [("weight", "runs"), ("view", "saved")])
def test_the_gradient_of_a_view_needs_only_the_uses_of_that_view(given, kind):
    found = compare(f"{START}view = weight[:]; y = {given}.exp(); y += 1; torch.autograd.grad((y + view).sum(), view)")
    assert (found.kind, found.disagreement) == (kind, "")


def test_a_gradient_that_is_handed_to_backward_is_not_taken_for_even():
    steps = "y = (weight * other).softmax(-1); other.data.mul_(2); y.backward(torch.randn(4, 4))"
    found = compare(START + steps)
    assert (found.kind, found.codes) == ("silent", {"GL104"})


def test_nor_is_that_of_what_a_forward_returns():
    module = """
class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm = nn.Linear(4, 4), nn.LayerNorm(4)

    def forward(self, x):
        hidden = self.layer(x).tanh()
        pooled = self.norm(self.layer(hidden)).mean(0)
        hidden.data.mul_(2)
        return pooled
"""
    assert [code for _, code in gradlint(START + module)] == ["GL104"]
    assert compare(START + module + "model = Pooled(); model(weight).exp().sum().backward()").kind == "silent"


def test_a_weight_that_starts_at_zero_does_not_stay_there():
    module = """
class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(4))

    def forward(self, x):
        gated = x * self.gate
        self.gate.data.mul_(0.5)
        return gated
"""
    steps = """
model = Gated()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(2):
    model(weight).sum().backward()
    optimizer.step()
"""
    assert [code for _, code in gradlint(START + module)] == ["GL104"]
    assert compare(START + module + steps).kind == "silent"


@pytest.mark.parametrize("bound", ["clamp_(0, 1)", "relu_()"])
def test_a_bound_on_a_weight_is_not_safe_for_holding_at_first(bound, tmp_path, capsys):
    step = f"loss = (gate * gate * weight).sum()\ngate.data.{bound}\nloss.backward()\n"
    first = START + "gate = nn.Parameter(torch.rand(4))\n"
    assert compare(first + step).kind == "runs"
    assert compare(first + "gate.data.sub_(2)\n" + step).kind == "silent"
    (tmp_path / "main.py").write_text(first + step)
    main(["audit", "--no-cache", str(tmp_path)])
    assert "undecided `gate.data`" in capsys.readouterr().out


def test_a_reentrant_block_that_writes_through_a_detached_alias_changes_no_graph():
    program = """
def block(a):
    a.detach()[labels] += a
    return a * 2

scaled = weight * 2
checkpoint(block, scaled, use_reentrant=True)
scaled.pow(2).mean().backward()
"""
    judged = compare(START + program)
    assert (judged.kind, judged.findings) == ("runs", ())


@pytest.mark.parametrize(
    ("write", "result", "kind"),
    [
        ("y[0] *= other[0]", "a", "runs"),
        ("y[0] *= other[0]", "a + 0 * b", "saved"),
        ("y *= other", "a", "saved"),
        ("y[0] *= other[0]; y = checkpoint(torch.sin, y, use_reentrant=True)", "a", "saved"),
    ],
)
def test_a_write_through_a_view_checks_nothing_for_an_input_that_a_reentrant_block_ignores(write, result, kind):
    steps = f"y = weight * 1; {write}; other.add_(1)\n"
    steps += f"checkpoint(lambda a, b: {result}, weight, y, use_reentrant=True).sum().backward()"
    found = compare(START + steps)
    assert (found.kind, found.disagreement) == (kind, "")


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        ("label = torch.ones(4)", "label.data.fill_(1)", "runs"),
        ("label = torch.ones(4)", "label.data.fill_(0)", "silent"),
        ("label = torch.ones(4)", "label.fill_(1)", "saved"),
        ("label = torch.ones(4); label[0] = 0", "label.data.fill_(1)", "silent"),
        ("label = torch.rand(4); label[0] = 1", "label.data.fill_(1)", "silent"),
        ("label = torch.rand(4); label.data.resize_(4).fill_(1)", "label.data.resize_(4).fill_(1)", "runs"),
        ("label = torch.rand(4); label[:] = 1", "label.data[:2] = 1", "runs"),
        ("label = torch.rand(4)", "label.resize_(4)", "runs"),
        ("label = torch.rand(4)", "label.resize_(5)", "saved"),
    ],
)
def test_labels_that_are_set_again(before, after, kind):
    found = compare(f"{START}{before}\nloss = (weight * label).sum()\n{after}\nloss.backward()")
    assert (found.kind, found.disagreement) == (kind, "")


@pytest.mark.parametrize(("made", "first"), [("ones", 1), ("zeros", 0)])
def test_a_refill_is_no_proof_where_passes_are_skipped(made, first):
    steps = ["loss = (weight * label).sum()", f"label.data.fill_({first} + i // 70)", "loss.backward()"]
    source = f"{START}label = torch.{made}(4)\nfor i in range(100):\n    {'; '.join(steps)}"
    assert (compare(source).kind, verdict_of_last_write(source)) == ("silent", "undecided")


@each(
    a_clamp_by_keyword="y = w.softmax(-1)\ny.data.clamp_(min=0)\n(y * c).sum().backward()",
    a_row_of_closed_gates="""
        y = (torch.randn(4, 64) * w.sum()).relu()
        y.data[0] += 0.75  # GL104
        y.sum().backward()
    """,
    a_recurrent_layer_feels_a_shift="""
        layer = nn.GRU(4, 4)
        y = layer(c[None].repeat(2, 1, 1))[0][-1]
        layer.weight_hh_l0.data.add_(0.25)  # GL104
        F.cross_entropy(y, torch.arange(4)).backward()
    """,
    a_rerun_bounds_nothing_more="""
        y = w + 1
        checkpoint(lambda _: F.relu6(y, inplace=True).cos(), w, use_reentrant=True).sum().backward()
    """,
    the_gradient_of_a_constant_sum="""
        y = w.tanh()
        y.data -= 0.75
        (slope,) = torch.autograd.grad(y.softmax(0).mean() + w.pow(2).sum(), w, create_graph=True)
        slope.pow(2).mean().backward()
    """,
)
def test_a_hidden_write_is_reported_where_it_must_show(source):
    assert_agreement(source)
