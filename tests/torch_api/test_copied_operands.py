"""Calls that save a copy of an operand, or of their result, for some layouts, dtypes and settings. torch judges."""

import pytest

from tests.torch_api.snippets import HEAD, assert_agreement, verdict_of_last_write

DENSE = "torch.rand(4, 4, 4, requires_grad=True) * 1"
TURNED = f"({DENSE}).transpose(0, 1)"
LOW = f"({DENSE}).bfloat16()"
SOFT = "c.softmax(1)"
HEADS = "torch.rand(2, 2, 4, 4, requires_grad=True) * 1"


@pytest.mark.parametrize(
    ("given", "call", "written", "fails"),
    [
        (DENSE, "nn.InstanceNorm1d(4)(x)", "x", True),
        (TURNED, "nn.InstanceNorm1d(4)(x)", "x", False),
        (TURNED, "F.instance_norm(x)", "x", False),
        (TURNED, "nn.GroupNorm(2, 4)(x)", "x", False),
        (TURNED, "nn.BatchNorm1d(4)(x)", "x", True),
        ("w * 1", "F.pdist(x)", "x", True),
        ("(w * 1).t()", "F.pdist(x)", "x", False),
        (DENSE, "nn.RMSNorm(4)(x)", "x", True),
        (LOW, "nn.RMSNorm(4).bfloat16()(x)", "x", False),
        (LOW, "F.rms_norm(x, (4,))", "x", False),
        (LOW, "F.layer_norm(x, (4,))", "x", True),
        (DENSE, "F.scaled_dot_product_attention(x * 1, x * 1, x)", "x", True),
        (LOW, "F.scaled_dot_product_attention(x * 1, x * 1, x)", "x", False),
        (HEADS, "F.scaled_dot_product_attention(x, x, x, attn_mask=c)", "y", True),
        (HEADS, "F.scaled_dot_product_attention(x, x, x, attn_mask=w)", "y", False),
        (HEADS, "F.scaled_dot_product_attention(x.transpose(1, 2), *[x.transpose(1, 2)] * 2)", "y", True),
        (HEADS, "F.scaled_dot_product_attention(x, x.transpose(2, 3), x)", "y", False),
        (DENSE, "nn.LSTM(4, 4, bidirectional=True)(x)[0]", "y", False),
        (DENSE, "nn.GRU(4, 4, batch_first=True)(x)[0]", "x", False),
        (TURNED, "nn.GRU(4, 4, batch_first=True)(x)[0]", "x", True),
        (TURNED, "nn.MultiheadAttention(4, 1, batch_first=True)(x, x, x)[0]", "x", True),
        (DENSE, "nn.TransformerEncoderLayer(4, 1, batch_first=True)(x)", "x", False),
        (DENSE, "nn.TransformerEncoderLayer(4, 1, batch_first=True, norm_first=True)(x)", "x", True),
        (DENSE, "nn.TransformerEncoderLayer(4, 1, norm_first=True)(x)", "y", False),
        (DENSE, "nn.TransformerDecoderLayer(4, 1, batch_first=True, norm_first=True)(x, x * 1)", "x", True),
        (DENSE, "nn.TransformerDecoderLayer(4, 1, batch_first=True, norm_first=True)(x * 1, x)", "x", False),
        (DENSE, "nn.Transformer(4, 1, 1, 1, batch_first=True, norm_first=True)(x, x * 1)", "x", True),
        (DENSE, "nn.Transformer(4, 1, 1, 1, norm_first=True)(x, x * 1)", "y", False),
        (SOFT, "F.cross_entropy(w, x)", "x", True),
        (SOFT, "F.cross_entropy(w, x, label_smoothing=0.1)", "x", False),
        (SOFT, "nn.CrossEntropyLoss(label_smoothing=0.1)(w, x)", "x", False),
        ("torch.arange(4)", "nn.CrossEntropyLoss(label_smoothing=0.1)(w, x)", "x", True),
    ],
)
def test_a_write_after_the_call(given, call, written, fails):
    assert_agreement(f"{HEAD}x = {given}\ny = {call}\n{written} *= 1{'  # GL101' * fails}\ny.sum().backward()\n")


@pytest.mark.parametrize(
    ("converted", "fails"),
    [
        ("y.to(memory_format=torch.channels_last)", False),
        ("y.float(memory_format=torch.channels_last)", False),
        ("y.contiguous(memory_format=torch.channels_last)", False),
        ("y.to(memory_format=torch.contiguous_format)", True),
        ("y.to(memory_format=torch.preserve_format)", True),
        ("y.contiguous(memory_format=torch.contiguous_format)", True),
        ("F.alpha_dropout(y, 0.5)", True),
        ("F.alpha_dropout(y, 0.5, training=True)", False),
    ],
)
def test_a_conversion_that_may_return_its_operand(converted, fails):
    saved = "y = torch.rand(2, 3, 4, 5, requires_grad=True).exp()"
    assert_agreement(f"{HEAD}{saved}\n{converted}.add_(1){'  # GL101' * fails}\ny.sum().backward()\n")


@pytest.mark.parametrize(("state", "fails"), [("c, w", False), ("w, c", True)])
def test_an_lstm_cell_saves_its_recurrent_weight_for_the_hidden_state_alone(state, fails):
    assert_agreement(f"""{HEAD}cell = nn.LSTMCell(4, 4)
y, _ = cell(c, ({state}))
cell.weight_hh.detach().add_(1){"  # GL101" * fails}
y.sum().backward()
""")


@pytest.mark.parametrize(("given", "call"), [(TURNED, "F.instance_norm(x)"), (LOW, "F.rms_norm(x, (4,))")])
def test_the_saved_copy_is_freed_by_a_backward_pass(given, call):
    assert_agreement(
        f"{HEAD}x = ({given}).detach().requires_grad_()\ny = {call}.sum()\ny.backward()\ny.backward()  # GL103\n"
    )


@pytest.mark.parametrize(
    ("dtype", "cast", "fails"),
    [
        ("int32", "int()", True),
        ("int32", "to(torch.int)", True),
        ("int32", "long()", False),
        ("int32", "type_as(torch.arange(4))", False),
        ("int64", "long()", True),
        ("int64", "to(torch.int32)", False),
    ],
)
def test_a_cast_between_integers_copies_if_their_widths_differ(dtype, cast, fails):
    steps = f"i = torch.zeros(4, dtype=torch.{dtype})\nloss = w[i].sum()\ni.{cast}.add_(1){'  # GL101' * fails}"
    assert_agreement(f"{HEAD}{steps}\nloss.backward()")


@pytest.mark.parametrize(
    "steps",
    [
        "i = torch.zeros(4).int() + 1\nloss = w[i].sum()\ni.int().add_(1)",
        "import kit\nloss = w.exp()\nloss[[slice(None)] * kit.rank].add_(1)",
    ],
)
def test_what_may_be_no_copy_is_not_safe(steps):
    assert verdict_of_last_write(f"{HEAD}{steps}\nloss.backward()") == "undecided"


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
@pytest.mark.parametrize(
    ("index", "fails"),
    [("[slice(None), slice(0, 1)]", True), ("[0, None]", True), ("[0, 1]", False), ("[slice(None), [0]]", False)],
)
def test_a_list_with_a_slice_indexes_as_a_tuple_does(index, fails):
    assert_agreement(f"{HEAD}y = w.exp()\ny[{index}].add_(1){'  # GL101' * fails}\ny.sum().backward()")


@pytest.mark.parametrize(("given", "mark"), [("c", "  # GL101"), ("c.clone()", "")])
def test_a_pretrained_embedding_shares_its_table(given, mark):
    made = f"table = nn.Embedding.from_pretrained({given})\nloss = (c * w).sum()"
    assert_agreement(f"{HEAD}{made}\ntable.weight.mul_(2){mark}\nloss.backward()")


@pytest.mark.parametrize(
    ("norm_first", "write"),
    [(True, "x += 1  # GL101"), (False, "x += 1"), (False, "optimizer.step()  # GL102")],
)
def test_autocast_copies_nothing_for_the_norms_of_a_transformer(norm_first, write):
    assert_agreement(f"""{HEAD}layer = nn.TransformerEncoderLayer(4, 1, 4, norm_first={norm_first})
optimizer, x = torch.optim.SGD(layer.parameters(), lr=0.1), w * 2
with torch.autocast("cpu"):
    loss = layer(x).sum()
loss.backward(retain_graph=True)
{write}
loss.backward()""")


def test_squeezing_a_size_that_is_not_known_keeps_a_tensor_contiguous():
    assert_agreement(
        HEAD
        + """\
picked = w.gather(1, torch.arange(4).unsqueeze(1)).squeeze(1)
loss = (picked * picked).sum()
picked.contiguous().add_(1)  # GL101
loss.backward()
"""
    )


@pytest.mark.parametrize(
    ("made", "mark"),
    [
        ("nn.LayerNorm(4)(x)", "  # GL101"),
        ("x.masked_fill(x > 2, 0)", "  # GL101"),
        ("x.cumsum(0)", "  # GL101"),
        ("F.gelu(x)", ""),
        ("nn.GroupNorm(1, 4)(x.contiguous()[None].permute(0, 3, 1, 2))", ""),
    ],
)
def test_some_results_are_contiguous_whatever_their_operand_is(made, mark):
    assert_agreement(
        f"{HEAD}x = {TURNED}\ny = {made}\nloss = y.contiguous().sin().sum()\ny += 1{mark}\nloss.backward()"
    )


@pytest.mark.parametrize("loss", ["F.cross_entropy", "nn.NLLLoss()"])
@pytest.mark.parametrize(
    ("sizes", "part", "mark"), [("2, 5, 3", ":, 1:", ""), ("2, 5, 4", ":", "  # GL101"), ("2, 5", ":, 0", "  # GL101")]
)
def test_the_scattered_labels_of_a_sequence_are_copied(loss, sizes, part, mark):
    made = f"labels = torch.zeros(2, 4, dtype=torch.long)\nscores = torch.rand({sizes}, requires_grad=True)"
    assert_agreement(f"{HEAD}{made}\nloss = {loss}(scores, labels[{part}])\nlabels += 1{mark}\nloss.backward()")


@pytest.mark.parametrize(
    ("loss", "written", "mark"),
    [
        ("torch.norm(x, 'nuc')", "loss", ""),
        ("torch.linalg.matrix_norm(x, ord='nuc')", "x", ""),
        ("torch.linalg.norm(x, 2)", "x", ""),
        ("torch.linalg.norm(x, 2)", "loss", "  # GL101"),
        ("torch.linalg.norm(x, 2, dim=1).sum()", "x", "  # GL101"),
        ("torch.norm(x, 2)", "x", "  # GL101"),
        ("F.smooth_l1_loss(x, c, beta=0.0)", "x", ""),
        ("nn.SmoothL1Loss(beta=0)(x, c)", "c", ""),
        ("nn.SmoothL1Loss()(x, c)", "c", "  # GL101"),
        ("nn.PoissonNLLLoss(log_input=False)(rates, w)", "rates", ""),
        ("torch.linalg.norm(x, 2, dim=x.argmax().item() % 2).sum()", "x", "  # GL101"),
    ],
)
def test_settings_that_change_what_a_loss_saves(loss, written, mark):
    assert_agreement(f"{HEAD}x, rates = w * 1, torch.ones(4)\nloss = {loss}\n{written} *= 2{mark}\nloss.backward()")
