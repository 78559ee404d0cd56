"""Graphs that reach a training loop through a data loader or a replay buffer."""

import textwrap

import pytest

from gradlint.model.limits import LIMITS
from tests.torch_api.snippets import HEAD, assert_agreement, each, verdict_of_last_write

PRELUDE = f"""{HEAD}
import random
import numpy as np
from torch.utils.data import DataLoader, TensorDataset
net, features = nn.Linear(4, 4), w.tanh()
class Rows(torch.utils.data.Dataset):
    def __init__(self, rows, others): self.rows, self.others = rows, others
    def __len__(self): return len(self.rows)
    def __getitem__(self, at): return self.rows[at], self.others[at]
"""


@pytest.mark.parametrize("dataset", ["TensorDataset", "Rows"])
@pytest.mark.parametrize(("columns", "mark"), [("features, c", "  # GL103"), ("c, features", ""), ("c, c", "")])
def test_the_batches_of_one_tensor_share_its_graph(dataset, columns, mark):
    loop = f"for x, y in DataLoader({dataset}({columns}), batch_size=2):\n    net(x).sum().backward(){mark}"
    assert_agreement(PRELUDE + loop)


REPLAY = """
random.seed(0), np.random.seed(0)
buffer = []
for step in range(40):
    buffer.append(net(c){})
    if step > 3:
        (torch.stack({}) * w).sum().backward(){}
"""


@pytest.mark.parametrize(
    "drawn",
    [
        "[buffer[at] for at in np.random.choice(len(buffer), 3)]",
        "[buffer[at] for at in random.sample(range(len(buffer)), 3)]",
        "[buffer[random.randrange(len(buffer))]]",
        "[buffer[at] for at in torch.randint(len(buffer), (3,))]",
    ],
)
@pytest.mark.parametrize(("cut", "mark"), [("", "  # GL103"), (".detach()", "")])
def test_a_random_index_can_draw_a_spent_graph(drawn, cut, mark):
    assert_agreement(PRELUDE + REPLAY.format(cut, drawn, mark))


@pytest.mark.parametrize(("carried", "verdict"), [("kit.cut(state)", "undecided"), ("state.detach()", "safe")])
def test_a_step_is_not_safe_if_unknown_code_must_cut_the_graph(carried, verdict):
    loop = f"""
import kit
optimizer, state = torch.optim.SGD(net.parameters()), features
for _ in range(3):
    state = net({carried})
    state.sum().backward()
    optimizer.step()
"""
    assert verdict_of_last_write(PRELUDE + loop) == verdict


@each(
    each_epoch_has_batches_of_its_own="""
        loader, loss = DataLoader(TensorDataset(c), batch_size=2), 0
        for epoch in range(2):
            for (x,) in loader:
                x.mul_(2)
                loss = loss + net(x).sum()
        loss.backward()
    """,
    so_has_a_nested_loop="""
        loader = DataLoader(TensorDataset(c), batch_size=2)
        for (x,) in loader:
            loss = net(x).sum()
            for (other,) in loader:
                other.mul_(2)
            loss.backward()
    """,
    one_batch="""
        for (x,) in DataLoader(TensorDataset(features), batch_size=len(features)):
            x.sum().backward()
    """,
)
def test_torch_agrees_on_batches(source):
    assert_agreement(PRELUDE + textwrap.dedent(source))


def test_no_pass_is_skipped_of_a_costly_loop_that_cuts_spent_graphs():
    assert_agreement(f"""{PRELUDE}
states = [w * 1 for _ in range(8)]
for _ in range(3):
    sum(states).sum().backward()
    for state in states:
        {"; ".join(["c = c + 0"] * LIMITS.costly_pass)}
        state.detach_()
    states = [state * w for state in states]
""")


def test_nor_of_one_that_cuts_graphs_that_have_not_run_yet():
    assert_agreement(f"""{PRELUDE}
states = [w.exp() + 1 for _ in range(8)]
w.sum().backward()
for state in states:
    {"; ".join(["c = c + 0"] * LIMITS.costly_pass)}
    state.detach_()
for _ in range(2):
    (sum(states) + w).sum().backward()
""")


@pytest.mark.parametrize("order", ["torch.randperm(3)", "np.random.permutation(3)"])
@pytest.mark.parametrize(
    ("given", "epochs", "mark"), [("c", 1, ""), ("c", 2, "  # GL103"), ("features", 1, "  # GL103")]
)
def test_a_permutation_takes_each_graph_once(order, given, epochs, mark):
    losses = f"losses = [net({given}).sum(), net({given}).mean(), net({given}).max()]"
    loop = f"for _ in range({epochs}):\n    for at in {order}:\n        losses[at].backward(){mark}"
    assert_agreement(f"{PRELUDE}{losses}\n{loop}")


def test_a_batch_size_that_is_some_length_proves_no_single_batch():
    source = f"""{PRELUDE}
classes, loss = ["cat", "dog"], (w * c).sum()
for _ in DataLoader(range(4), batch_size=len(classes)):
    loss.backward(retain_graph=True)
    c += 1
"""
    assert verdict_of_last_write(source) == "undecided"
    pytest.importorskip("torch")
    with pytest.raises(RuntimeError, match="inplace"):
        exec(source, {})
