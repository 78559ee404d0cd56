"""A call means the same by keyword as by position, and as a function as it does as a method."""

import pytest

from tests.torch_api.snippets import assert_agreement, assert_reported, each

ONCE = """
class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(4))
        self.register_buffer("is_set", torch.tensor(False))
    def forward(self, x):
        if not self.is_set:
            with torch.no_grad():
                self.scale.copy_(x.std(0))
            self.is_set.{}
        return x * self.scale
norm = Norm()
(norm(w) + norm(w)).sum().backward()
"""


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@each(
    split="""
    y = w.sigmoid()
    y *= 2  # GL101
    torch.split(tensor=y, split_size_or_sections=2)[0].sum().backward()
    """,
    type_as="y = w.sigmoid()\nz = y.type_as(other=c.double())\nz += 1\nz.sum().backward()",
    type_by_class="y = w.sigmoid()\nz = y.type(dtype=torch.DoubleTensor)\nz += 1\nz.sum().backward()",
    expand_as="y = c[0].expand_as(other=c[1])\ny += 1\nw.sum().backward()",
    compiled="""
    net = torch.compile(model=nn.Sigmoid(), disable=True)
    y = net(w)
    y += 1  # GL101
    y.sum().backward()
    """,
    shared_array="""
    import numpy
    rows = numpy.ones((4, 4), "float32")
    y = w * torch.as_tensor(data=rows)
    rows[:] = 2  # GL104
    y.sum().backward()
    """,
    zeroed="y = w.exp()\ntorch.zero_(y)  # GL101\ny.sum().backward()",
    detached="y = w.exp()\ny.sum().backward()\ntorch.detach_(y)\n(y * w).sum().backward()",
    called="y = torch.exp.__call__(w)\ny += 1  # GL101\ny.sum().backward()",
    flag_filled=ONCE.format("fill_(value=1)"),
    flag_copied=ONCE.format("copy_(other=torch.tensor(data=True))"),
)
def test_under_torch(source):
    assert_agreement(source)


@each(
    default_device="""
    torch.set_default_device(device="cuda")
    y = torch.ones(3, requires_grad=True).exp()
    y.detach().cpu().add_(1)
    y.sum().backward()
    """
)
def test_on_cuda(source):
    assert_reported(source)
