"""Calls that write a tensor although neither their name nor an operator says so."""

import pytest
from judged import PRELUDE, agree, program

pytest.importorskip("torch")

from tests.differential.compare import compare
from tests.torch_api.snippets import verdict_of_last_write


@pytest.mark.parametrize(
    "between",
    [
        "net(x).sum().backward()  # fails",
        "optimizer.zero_grad(set_to_none=False)  # fails",
        "net.zero_grad(False)  # fails",
        "optimizer.zero_grad(); net(x).sum().backward()",
        "net.bias.grad = torch.zeros(3); net(x).sum().backward()",
        "net(x).sum().backward(inputs=[net.weight])",
        "torch.autograd.grad(net(x).sum(), net.bias)",
        "net(x).sum().backward(create_graph=True)",
    ],
)
def test_a_gradient_that_a_graph_has_saved(tmp_path, between):
    body = f"""
    optimizer, rate = torch.optim.SGD(net.parameters()), torch.ones(3, requires_grad=True)
    net(x).sum().backward()
    update = (rate * net.bias.grad).sum()
    {between}
    update.backward()
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize(
    "write",
    ["np.multiply(a, 2, out=a)", "np.copyto(a, 1)", "np.random.shuffle(a)", "np.fill_diagonal(a, 5)", "a.sort()"],
)
@pytest.mark.parametrize(("convert", "outcome"), [("from_numpy", ("silent", {"GL104"})), ("tensor", ("runs", set()))])
def test_numpy_writes_an_array_that_a_tensor_shares(write, convert, outcome):
    steps = f"""
import numpy as np
a = np.random.rand(20, 3).astype("float32")
loss = (net(torch.{convert}(a)) * torch.randn(20, 3)).sum()
{write}
loss.backward()
"""
    found = compare(PRELUDE + steps)
    assert (found.kind, found.codes) == outcome


@pytest.mark.parametrize(
    "write",
    [
        "operator.setitem(h, 0, 1)  # fails",
        "operator.setitem(h.clone(), 0, 1)",
        "weakref.ref(h)().add_(1)  # fails",
        "torch.autograd.graph.increment_version(h)  # fails",
    ],
)
def test_through_a_function(tmp_path, write):
    agree(tmp_path, program(f"import operator, weakref\nh = net(x).exp()\n{write}\nh.sum().backward()"))


@pytest.mark.parametrize(
    "write",
    [
        "np.clip(a, 0, 0.1, a)",
        "np.add.at(a, [0], 1)",
        "np.nan_to_num(a, copy=False).fill(0)",
        "np.asarray(a, dtype=np.float32).fill(0)",
        "np.copyto(np.atleast_2d(a)[0], 0)",
        "a.view().fill(0)",
    ],
)
def test_a_numpy_call_that_may_write_is_undecided(write):
    source = f"{PRELUDE}import numpy as np\nloss = net(x).sum()\na = x.numpy()\n{write}\nloss.backward()"
    assert (compare(source).kind, verdict_of_last_write(source)) == ("silent", "undecided")


def test_an_item_that_a_dataset_scales_is_listed():
    source = f"""{PRELUDE}
class Rows(torch.utils.data.Dataset):
    def __init__(self, rows): self.rows = rows
    def __len__(self): return 2
    def __getitem__(self, at):
        row = self.rows[at]
        row *= 2
        return row
loss = net(x).sum()
list(torch.utils.data.DataLoader(Rows(x)))
loss.backward()
"""
    assert (compare(source).kind, verdict_of_last_write(source)) == ("saved", "undecided")


@pytest.mark.parametrize(
    "write",
    [
        "torch.zeros(2, 3, out=x)  # fails",
        "torch.rand(2, 3, out=x)  # fails",
        "torch.empty(2, 3, out=x)",
        "torch.ones(2, 3, out=None)",
        "x.__setitem__(0, 1)  # fails",
    ],
)
def test_a_factory_or_a_special_method_writes_a_saved_input(tmp_path, write):
    agree(tmp_path, program(f"y = net(x)\n{write}\ny.sum().backward()"))


@pytest.mark.parametrize("growth", ["torch.arange(n, out=buffer)", "torch.arange(n, out=buffer.resize_(n))"])
def test_a_buffer_that_is_filled_when_it_has_to_grow(tmp_path, growth):
    body = f"""
    table, buffer = nn.Embedding(9, 3), torch.LongTensor()

    def positions(n):
        if buffer.numel() < n:
            {growth}
        return buffer[:n]

    (table(positions(3)) + table(positions(3))).sum().backward()
    """
    agree(tmp_path, program(body))
