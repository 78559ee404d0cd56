"""Whether an operation saves a view or a copy, where the sizes or even the rank are not known. torch judges."""

from contextlib import nullcontext

import pytest

from tests.torch_api.snippets import HEAD, verdict_of_last_write

pytest.importorskip("torch")

HIDING = "import pickle\nfrom einops import rearrange, repeat\nhide = lambda value: pickle.loads(pickle.dumps(value))\n"
MADE = {"sizes": "hide(4), hide(6), hide(8)", "rank": "hide((4, 6, 8))"}
VIEWS = [
    "[:, 1:]", "[..., :2]", "[:, :1]", ".transpose(0, 1)", ".transpose(1, 2)", ".chunk(2, -1)[0]",
    "[:, 0].unsqueeze(0)", ".transpose(0, 1)[:, :, 0, None]",
]  # fmt: skip
USES = [
    "v.contiguous()", "v.ravel()", "v.flatten(1)", "v.reshape(-1, 1)", "v.reshape(1, -1)", "v.reshape(a, -1)",
    "v.reshape(a, 1, -1)", "v.reshape(-1, c)", "v.reshape(a * b, -1)", "v.reshape(-1, b * c)", "v.reshape(c, b, a)",
    "v.reshape(-1, c * 1)", "repeat(v, 'b ... -> b r ...', r=2).reshape(a, -1)",
    "nn.Bilinear(c, c, 3)(v, v)", "torch.rand(3, b, requires_grad=True) @ v", "torch.cdist(v, v + 1)",
    "rearrange(v, 'b t d -> b (t d)')", "rearrange(v, '... d -> (...) d')", "rearrange(v, 'b ... -> b (...)')",
    "rearrange(v, 'b t d -> b t d 1').contiguous()", "rearrange(v, 'b t d -> t (b d)')",
    "nn.Linear(c, 3)(v)", "torch.einsum('...d,de->...e', v, torch.rand(c, 3, requires_grad=True))",
]  # fmt: skip


def judged(made, view, use, rest="loss = made.sin().sum()\nwhole += 1"):
    """Whether torch raises, and gradlint's verdict."""
    source = f"""{HEAD}{HIDING}whole = torch.rand({made}, requires_grad=True) * 1
v = whole{view}
a, b, c = v.shape
made = {use}
{rest}
loss.backward()
"""
    try:
        exec(source, {})
    except RuntimeError as error:
        assert "inplace operation" in str(error)
        return True, verdict_of_last_write(source)
    return False, verdict_of_last_write(source)


@pytest.mark.parametrize("made", MADE)
@pytest.mark.parametrize("view", VIEWS)
def test_a_guess_gives_neither_a_false_alarm_nor_a_false_proof(made, view):
    outcomes = {use: judged(MADE[made], view, use) for use in USES}
    assert [use for use, outcome in outcomes.items() if outcome in ((False, "breaks"), (True, "safe"))] == []


@pytest.mark.parametrize("made", MADE)
@pytest.mark.parametrize(
    ("view", "use"),
    [
        ("[..., :2]", "v.reshape(-1, c)"),
        ("[..., :2]", "v.reshape(a * b, c)"),
        ("[..., :4]", "v.reshape(a, b, 2, -1)"),
        ("[:, 1:]", "v.reshape(a, -1)"),
        ("[:, 1:]", "v.reshape(a, 1, b * c)"),
        ("[..., :4]", "rearrange(v, 'b t (h d) -> (b t) h d', h=2)"),
        (".transpose(0, 1)", "rearrange(v, 't b ... -> (b t) ...')"),
        ("[:, :1]", "nn.Linear(c, 3)(v)"),
    ],
)
def test_a_view_for_any_sizes_is_found(made, view, use):
    assert judged(MADE[made], view, use) == (True, "breaks")


@pytest.mark.parametrize("use", ["v.flatten(1)", "v.reshape(a, -1)", "v.contiguous()"])
@pytest.mark.parametrize("rest", ["loss = made.sin().sum()\nwhole += 1", "loss = whole.sin().sum()\nmade += 1"])
def test_a_copy_that_a_size_of_one_would_spare_proves_nothing(use, rest):
    assert judged("3, 3, 4", "[..., :2]", use, rest) == (False, "safe")
    assert judged("hide(1), hide(1), 4", "[..., :2]", use, rest) == (True, "undecided")


def test_a_batch_of_one_is_not_copied_on_its_way_into_a_recurrent_layer():
    use = "nn.LSTM(c, 3, batch_first=True)(v)[0]"
    assert judged("3, 3, 4", "", use) == (False, "safe")
    assert judged("hide(1), 3, 4", "", use) == (True, "undecided")


@pytest.mark.parametrize(
    "steps",
    [
        "row = w[hide(1)]\nrow += 1",
        "row = w[hide(1)][hide(1) :][hide(0)]\nrow += 1",
        "h = w * 1\nloss = h[hide(1)].sin().sum()\nh += 1\nloss.backward()",
        "h = w * 1\nrow = h[hide(1)]\nloss = h.sin().sum()\nrow += 1\nloss.backward()",
        "k = c[0]\nloss = nn.CrossEntropyLoss(weight=k)(w, torch.arange(4))\nk += 1\nloss.backward()",
        "m = nn.Module()\nm.register_buffer('b', nn.Parameter(c))\nm.to(hide('cpu'))\nm.b += 1",
        "h = torch.rand(hide((4, 1))).expand(hide(4), hide(4))\nh[0] += 1",
    ],
)
def test_what_may_be_a_copy_proves_nothing(steps):
    source = f"{HEAD}{HIDING}{steps}\n"
    assert verdict_of_last_write(source) == "undecided"
    with pytest.raises(RuntimeError, match=r"in-?place operation|more than one element"):
        exec(source, {})


@pytest.mark.parametrize(
    ("sizes", "saver", "raises"),
    [
        ("4, 6", "rearrange(h.transpose(0, 1), '... a b -> ... (a b)').sin()", False),
        ("4, 6, 8", "h.transpose(0, 1).unsqueeze(0).reshape(-1, 2, 8).sin()", False),
        ("4, 6", "F.cross_entropy(torch.rand(hide((4, 5)), requires_grad=True), h[:, 0])", True),
    ],
)
def test_a_rank_that_nothing_tells(sizes, saver, raises):
    made = (
        f"h = torch.zeros(hide(({sizes})), dtype=torch.long)"
        if raises
        else f"h = w.sum() * torch.ones(hide(({sizes})))"
    )
    source = f"{HEAD}{HIDING}{made}\nloss = {saver}.sum()\nh += 1\nloss.backward()"
    assert verdict_of_last_write(source) == ("breaks" if raises else "undecided")
    with pytest.raises(RuntimeError, match="inplace operation") if raises else nullcontext():
        exec(source, {})
