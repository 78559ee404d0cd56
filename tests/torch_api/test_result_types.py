"""A result's dtype and strides decide whether a later cast or `contiguous()` copies it."""

import pytest

from tests.torch_api.snippets import HEAD, assert_agreement

OPERANDS = """
steps, flags = torch.arange(1, 17).reshape(4, 4), c > 0
rows, images = torch.randn(2, 5, 4), torch.randn(2, 8, 8, 3).permute(0, 3, 1, 2)
"""
DTYPES = {
    "bool": ["flags.clone()", "flags.triu(1)", "flags * flags", "torch.cat([flags, flags])", "flags.flip(0)"],
    "long": [
        "flags.cumsum(0)",
        "flags * 2",
        "torch.where(flags, 1, 0)",
        "torch.div(steps, 2, rounding_mode='floor')",
        "steps.amax(0)",
        "steps.relu()",
        "2**steps",
        "steps.masked_fill(flags, 0.0)",
    ],
    "float": [
        "steps.log()",
        "steps.cos()",
        "steps**-0.5",
        "steps / 2",
        "flags * 0.5",
        "torch.true_divide(steps, 2)",
        "torch.autocast('cpu')(lambda: torch.einsum('i,j->ij', c[0], c[1]))()",
    ],
}
CONTIGUOUS = [
    "nn.LSTM(4, 4)(rows)[0]",
    "nn.GRU(4, 4, batch_first=True)(rows)[0].transpose(0, 1)",
    "nn.GRU(4, 4, batch_first=True)(rows)[1]",
    "torch.einsum('bnc,cm->bnm', rows, c)",
    "torch.einsum('mc,bnc->bnm', c, rows)",
    "c.inverse().mT",
    "torch.stft(torch.randn(2, 64), 16, return_complex=True).abs().transpose(1, 2)",
    "torch.stft(torch.randn(2, 64), 16, return_complex=False).transpose(1, 2)",
    "F.adaptive_avg_pool2d(images, 1)",
    "F.pad(images, (1, 1, 1, 1), 'circular')",
    "torch.stack([images, images], -1)",
    "nn.GRU(4, 4, batch_first=True)(rows[:, :1])[0]",
    "torch.einsum('bnc,nm->bmc', rows, torch.randn(5, 1))",
]
SCATTERED = [
    "nn.LSTM(4, 4, batch_first=True)(rows)[0]",
    "nn.MultiheadAttention(4, 2, batch_first=True)(rows, rows, rows)[0] + rows",
    "torch.einsum('bnc,nm->bmc', rows, torch.randn(5, 5))",
    "F.max_pool2d(images, 2)",
    "F.interpolate(images, scale_factor=2)",
    "torch.cat([images, images], 1)",
    "c.inverse()",
    "torch.linalg.qr(c).Q",
    "torch.stft(torch.randn(64), 16, return_complex=True).abs()",
    "torch.stft(torch.randn(2, 64), 16, window=torch.ones(16), return_complex=False)",
]


def program(made, converted, is_same):
    """A write to what was made breaks only if the conversion has returned that."""
    return f"""{HEAD}{OPERANDS}
made = ({made}).detach()
y = w.sum() * made.{converted}()
made.zero_(){"  # GL101" * is_same}
y.sum().backward()
"""


@pytest.mark.parametrize("cast", DTYPES)
@pytest.mark.parametrize(("dtype", "made"), [(dtype, made) for dtype, group in DTYPES.items() for made in group])
def test_the_dtype(made, dtype, cast):
    assert_agreement(program(made, cast, cast == dtype))


@pytest.mark.parametrize("made", CONTIGUOUS + SCATTERED)
def test_the_strides(made):
    assert_agreement(program(made, "contiguous", made in CONTIGUOUS))


RETYPED = {
    "default": "torch.set_default_dtype(torch.float64)",
    "data": "for weight in net.parameters(): weight.data = weight.data.double()",
    "module": "net.double()",
}
WIDE = "made = torch.ones(4) * net.bias.detach(); y = w.sum() * made.float(); made.zero_(); y.sum().backward()"


@pytest.fixture
def default_dtype():
    torch = pytest.importorskip("torch")
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("default_dtype")
@pytest.mark.parametrize("change", RETYPED)
@pytest.mark.parametrize(
    "calls",
    [
        "def main():\n    if len(sys.argv) > 999: return\n    {}\n    {}\nmain()",
        "def widen():\n    {}\ndef main():\n    if len(sys.argv) > 999: return\n    widen()\n    {}\nmain()",
        "def widen():\n    if len(sys.argv) < 999: return\n    {}\nwiden()\n{}  # GL101",
        "def main():\n    if len(sys.argv) > 999:\n        {}\n    {}  # GL101\nmain()",
    ],
)
def test_a_dtype_that_is_set_after_an_early_return_holds_until_the_paths_join(calls, change):
    assert_agreement(f"{HEAD}import sys\nnet = nn.Linear(4, 4)\n{calls.format(RETYPED[change], WIDE)}")
