"""With `find_unused_parameters`, DDP hands on copies of its module's outputs, made by one node."""

import sys

import pytest
from judged import agree, program

WRAPPED = """
import collections
Losses = collections.namedtuple("Losses", "first second")
class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(3, 3), nn.Linear(3, 3)
    def forward(self, x):
        return Losses(self.left(x).exp(), self.right(x).exp())

model = nn.parallel.DistributedDataParallel(Pair(), find_unused_parameters={})
losses = model(x)
"""


@pytest.fixture(autouse=True)
def process_group(monkeypatch):
    dist = pytest.importorskip("torch").distributed
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize("finds_unused", [True, False])
def test_a_backward_pass_from_one_output_frees_the_graphs_of_all(tmp_path, finds_unused):
    passes = "losses.first.sum().backward()\nlosses.second.sum().backward()" + "  # fails" * finds_unused
    agree(tmp_path, program(WRAPPED.format(finds_unused) + passes))


@pytest.mark.parametrize("finds_unused", [True, False])
def test_a_write_to_an_output_hits_a_copy(tmp_path, finds_unused):
    write = "losses.first.add_(1)" + "  # fails" * (not finds_unused)
    agree(tmp_path, program(f"{WRAPPED.format(finds_unused)}{write}\nsum(losses).sum().backward()"))


def test_an_input_that_is_handed_back_without_grad_is_copied_too(tmp_path):
    body = """
    class Echo(nn.Linear):
        def forward(self, x):
            return x

    model, h = nn.parallel.DistributedDataParallel(Echo(3, 3), find_unused_parameters=True), net(x).exp()
    with torch.no_grad():
        model(h).add_(1)
    h.sum().backward()
    """
    agree(tmp_path, program(body))
