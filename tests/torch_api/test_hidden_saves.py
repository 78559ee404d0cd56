"""Results and attributes that are saved only with some settings, or in a way that no operator's row shows."""

import pytest

from tests.torch_api.snippets import HEAD, assert_agreement, each, findings, verdict_of_last_write

POOLS = (
    "nn.MaxPool2d(2, return_indices=True)(w[None])",
    "nn.AdaptiveMaxPool1d(2, True)(w)",
    "F.max_pool2d(w[None], 2, return_indices=True)",
    "F.max_pool1d_with_indices(w, 2, return_indices=True)",
)


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("write", ["indices //= 2  # GL101", "y += 1"])
def test_a_pool_saves_the_indices_that_it_returns(pool, write):
    assert_agreement(f"{HEAD}y, indices = {pool}\n{write}\ny.sum().backward()")


@pytest.mark.parametrize(("is_averaged", "mark"), [(True, ""), (False, "  # GL101")])
def test_attention_saves_the_weights_of_its_heads(is_averaged, mark):
    call = f"nn.MultiheadAttention(4, 2)(w, w, w, average_attn_weights={is_averaged})"
    assert_agreement(f"{HEAD}y, weights = {call}\nweights[0] = 0{mark}\ny.sum().backward()")


@each(
    traced="y = torch.jit.trace(nn.Sigmoid(), c)(w)\ny += 1  # GL101\ny.sum().backward()",
    array_updated_before_it_is_shared="""
        import numpy as np
        state, loss = np.zeros(4, dtype=np.float32), 0
        for _ in range(3):
            state += 1  # GL104
            loss = loss + (w * torch.as_tensor(state)).sum()
        loss.backward()
    """,
    array_of_floats="""
        import numpy as np
        scale = np.ones(4, dtype=np.float32)
        loss = (w * torch.from_numpy(scale).float()).sum()
        scale *= 2  # GL104
        loss.backward()
    """,
    array_of_doubles="""
        import numpy as np
        scale = np.ones(4)
        loss = (w * torch.from_numpy(scale).float()).sum()
        scale *= 2
        loss.backward()
    """,
    cast_like_an_array="""
        import numpy as np
        y = w.exp().type_as(torch.from_numpy(np.ones(4).astype(np.float32)))
        y += 1  # GL101
        y.sum().backward()
    """,
    buffer_by_assignment="""
        cell = nn.Linear(4, 4)
        cell.state = nn.Buffer(torch.zeros(4))
        for _ in range(3):
            cell.state = cell(cell.state).tanh()
            cell.state.sum().backward()
            for state in cell.buffers():
                state.detach_()
    """,
    child_that_stays_in_eval_mode="""
        class Frozen(nn.Sequential):
            def train(self, mode=True):
                return super().train(False)
        y = nn.Sequential(Frozen(nn.Dropout())).train()(w.exp())
        y += 1  # GL101
        y.sum().backward()
    """,
    switch_applied_to_every_layer="""
        def switch_off(layer):
            if isinstance(layer, nn.Dropout):
                layer.eval()
        y = nn.Sequential(nn.Dropout(), nn.Dropout()).apply(switch_off)(w.exp())
        y += 1  # GL101
        y.sum().backward()
    """,
    convolution_keeps_channels_last="""
        y = nn.Conv2d(4, 4, 1)(torch.ones(2, 4, 4, 4).permute(0, 3, 1, 2)).sigmoid()
        y = y.permute(0, 2, 3, 1).contiguous()
        y += 1  # GL101
        y.sum().backward()
    """,
    context_closed_early="""
        import contextlib
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            stack.close()
            y = w.exp()
        y += 1  # GL101
        y.sum().backward()
    """,
    hook_that_goes_first="""
        layer = nn.Linear(4, 4)
        layer.register_forward_hook(lambda layer, given, y: y.exp())
        layer.register_forward_hook(lambda layer, given, y: y + 1, prepend=True)
        y = layer(c)
        y += 1  # GL101
        y.sum().backward()
    """,
    partial_state="""
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        loss = model[1](w).sum()
        model.load_state_dict({"0.weight": c}, strict=False)
        loss.backward()
    """,
    state_that_keeps_its_leaves='nn.Linear(4, 4).state_dict(keep_vars=True)["weight"].mul_(2)  # GL201',
    pretrained_table_that_is_renormalised="""
        table = nn.Embedding.from_pretrained(c.clone(), freeze=False, max_norm=0.1)
        loss = (table.weight @ w).sum()
        (loss + table(torch.tensor([0])).sum()).backward()  # GL101
    """,
    any_item_can_be_drawn="""
        import random
        random.seed(0)
        y = w.exp()
        for _ in range(50):
            random.choice([w + 1, y]).add_(1)  # GL101
        y.sum().backward()
    """,
    state_of_a_frozen_cell="""
        state = c.clone()
        hidden, _ = nn.LSTMCell(4, 4).requires_grad_(False)(c, (w, state))
        state += 1  # GL101
        hidden.sum().backward()
    """,
    state_of_a_cell_that_trains_one_weight="""
        cell, state = nn.LSTMCell(4, 4).requires_grad_(False), c.clone()
        cell.weight_hh.requires_grad_(True)
        hidden, _ = cell(c, (c, state))
        state += 1  # GL101
        hidden.sum().backward()
    """,
    new_from_a_tensor="y = w.exp()\nc.new(y).add_(1)  # GL101\ny.sum().backward()",
    norm_without_weights_copies="y = (w * 2).t()\nloss = F.group_norm(y, 2).square().sum()\ny += 1\nloss.backward()",
    subtree="""
        class Tree(nn.Module):
            def forward(self, node):
                if isinstance(node, int):
                    return w * node
                state = self(node[0])
                state += self(node[1])  # GL101
                return state.tanh()
        Tree()(((1, 2), 3)).sum().backward()
    """,
)
def test_torch_agrees(source):
    assert_agreement(source)


FUNCTION = """
    class Own(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            {}
        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.y
    def forward(x):
        y = Own.apply(x * w)
        y += 1
        return y
"""


@each(
    list_of_operands="y = w * 2\n(z,) = torch._foreach_add([y], 1)\ny += 1\nz.sum().backward()",
    stirling_term="y = w.exp() + 1\nloss = F.poisson_nll_loss(c, y, full=True)\ny += 1\nloss.backward()",
    kept_on_ctx=FUNCTION.format("ctx.y = x.exp()\n            return ctx.y"),
    linear_of_unknown_rank=FUNCTION.format("return F.linear(x, c, c[0])"),
    array_of_unknown_dtype="""
        import kit
        scale = kit.load()
        loss = (w * torch.from_numpy(scale).float()).sum()
        scale *= 2
        loss.backward()
    """,
    parameter_of_a_distribution="""
        scale = w.exp() + 1
        spread = torch.distributions.Normal(c, scale).variance
        scale.add_(1)
        spread.sum().backward()
    """,
    order_that_the_data_decides="""
        y = w.exp()
        sorted([(float(c.sum()), y), (float(c.mean()), w + 1)], key=lambda pair: pair[0])[0][1].add_(1)
        y.sum().backward()
    """,
    generator_that_runs_layers="""
        y = w * 2
        outputs = (layer(y) for layer in (nn.Identity(), nn.Linear(4, 4)))
        total = next(outputs)
        for output in outputs:
            total += output
        total.sum().backward()
    """,
)
def test_a_write_that_may_do_harm_is_not_safe(source):
    assert verdict_of_last_write(source) == "undecided"


@pytest.mark.parametrize(("test", "shape", "mark"), [("row == 0", "", ""), ("row", "", ""), ("True", "2", "  # GL101")])
def test_an_index_that_has_a_truth_may_be_a_number(test, shape, mark):
    source = f"""{HEAD}import pickle
row = pickle.loads(pickle.dumps(torch.ones([{shape}]))).long()
y = w[row]
if {test}:
    row += 1{mark}
y.sum().backward()"""
    assert_agreement(source)
    assert verdict_of_last_write(source) == ("breaks" if mark else "undecided")


def test_a_hooked_layer_in_a_container_is_blamed_on_the_line_that_hooks_it():
    source = f"""{HEAD}model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(True))  # GL202
model[0].register_full_backward_hook(lambda *_: None)
model(w).sum().backward()"""
    assert_agreement(source)
    assert [label.span.line for label in findings(source)[0].related] == [source.count("\n")]
