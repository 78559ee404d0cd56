"""Arguments, attributes and overrides that change what a call of torch makes or saves."""

import pytest

from tests.torch_api.snippets import HEAD, assert_agreement, each, verdict_of_last_write

TWO_LAYERS = """
first, second = nn.Linear(4, 4), nn.Linear(4, 4)
weights = [*first.parameters(), *second.parameters()]
later = second(w).sum()
"""
FUNCTION = """
class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.exp()
        ctx.save_for_backward(y)
        return y
    @staticmethod
    def backward(ctx, grad):
        {}
"""
DISTRIBUTIONS = "from torch.distributions import *\nmean, scale = w.tanh(), nn.Parameter(torch.ones(4))\n"


@each(
    any_factory_makes_a_leaf="""
        weight = torch.normal(0, 0.01, size=(4, 1), requires_grad=True)
        (c @ weight).sum().backward()
        weight -= 0.1 * weight.grad  # GL201
    """,
    asarray_does_too="y = torch.asarray(c, requires_grad=True).exp()\ny *= 2  # GL101\ny.sum().backward()",
    a_step_by_keyword="steps = torch.arange(0, 1, step=0.25)\ny = w * steps\nsteps.long().add_(1)\ny.sum().backward()",
    a_cast_to_complex="z = w.sigmoid().to(torch.complex64)\nz *= 2\nz.abs().sum().backward()",
    a_promoted_dtype="""
        y = w.bfloat16().softmax(-1)
        z = y.to(torch.promote_types(y.dtype, torch.float32))
        z *= 2
        z.sum().backward()
    """,
    a_real_part_has_gaps="z = torch.fft.fft(w)\ny = z.abs()\nz.real.contiguous().add_(1)\ny.sum().backward()",
    a_copy_has_its_dtype="y = w.to(torch.float64, copy=True).exp()\ny.double().add_(1)  # GL101\ny.sum().backward()",
    a_copy_is_not_expanded="torch.zeros(4).expand(3, 4).to(torch.float32, copy=True).add_(1)",
    a_contiguous_clone="""
        y = w.t().clone(memory_format=torch.contiguous_format)
        z = y.sin()
        y.flatten()[::5] = 0  # GL101
        z.sum().backward()
    """,
    a_channels_last_clone="""
        x = torch.randn(2, 3, 4, 4).clone(memory_format=torch.channels_last)
        y = w * x
        x.contiguous().add_(1)
        y.sum().backward()
    """,
    a_move_out_of_channels_last="""
        x = torch.randn(2, 4, 4, 3, requires_grad=True).exp()
        y = x.permute(0, 3, 1, 2).to(memory_format=torch.contiguous_format)
        y += 1
        y.sum().backward()
    """,
    a_layer_of_low_precision="""
        import pickle
        y = nn.Linear(4, 4).bfloat16()(pickle.loads(pickle.dumps(c.bfloat16()))).tanh().float()
        y += 1
        y.sum().backward()
    """,
    a_power_of_an_unknown_number="""
        import time
        decay = min(0.9, time.time()) ** torch.arange(4)
        y = w * decay.float()
        decay /= 2  # GL101
        y.sum().backward()
    """,
    an_axis="y = (torch.randn(2, 3, 4) * w[0]).unbind(axis=1)[0].reshape(-1)\ny += 1\ny.sum().backward()",
    new_data_brings_its_dtype="""
        layer = nn.Linear(4, 4)
        layer.weight.data = layer.weight.data.bfloat16()
        y = w @ layer.weight.float()
        layer.weight.detach().mul_(0.9)
        y.sum().backward()
    """,
    a_module_like_a_tensor="y = nn.Linear(4, 4).to(c.double()).weight.exp()\ny.float().add_(1)\ny.sum().backward()",
    an_array_of_doubles_is_copied="""
        array = c.double().numpy()
        y = w * torch.FloatTensor(array)
        array *= 2
        y.sum().backward()
    """,
    an_unpacked_array_gives_numbers="""
        loss = F.mse_loss(w, c)
        for left, top, right, bottom in c.numpy():
            right -= left
        loss.backward()
    """,
    each_device_has_its_autocast="""
        with torch.autocast("cpu"), torch.autocast("cuda", enabled=False):
            y = w * 2
            y += nn.Linear(4, 4)(y)
        y.sum().backward()
    """,
)
def test_the_new_tensor(source):
    assert_agreement(source)


@each(
    an_unreached_weight_has_none=TWO_LAYERS
    + """first(c).sum().backward()
with torch.no_grad():
    for weight in weights:
        if weight.grad is not None:
            weight -= 0.1 * weight.grad
later.backward()
""",
    unknown_code_may_reach_any="""
        layer = nn.Sequential(nn.Linear(4, 4))
        torch.fx.symbolic_trace(layer)(w).sum().backward()
        later = layer(w).sum()
        for weight in layer.parameters():
            if weight.grad is not None:
                weight.detach().sub_(weight.grad)  # GL101
        later.backward()
    """,
    allow_unused_gives_none=TWO_LAYERS
    + """for weight, grad in zip(weights, torch.autograd.grad(first(c).sum(), weights, allow_unused=True)):
    weight.grad = grad
torch.optim.SGD(weights).step()
later.backward()
""",
    an_assigned_gradient_is_the_same_tensor="""
        (grad,) = torch.autograd.grad(w.square().sum(), w, create_graph=True)
        penalty = grad.square().sum()
        w.grad = grad.detach()
        w.grad.div_(2)  # GL101
        penalty.backward()
    """,
    inputs_by_name="y = w.exp()\nloss = y.sum()\ny += 1  # GL101\ntorch.autograd.grad(loss, {'w': w})",
    one_iteration_of_lbfgs="""
        optimizer, loss = torch.optim.LBFGS([w], max_iter=1), (w * w).sum()
        optimizer.step(lambda: (loss.backward(), loss)[1])
    """,
    a_helper_reads_what_was_saved="def saved(ctx):\n    return ctx.saved_tensors[0]"
    + FUNCTION.format("return grad * saved(ctx)")
    + "y = Exp.apply(w)\ny += 1  # GL101\ny.sum().backward()",
    a_function_saves_what_it_needs="""
        class Product(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, weight):
                ctx.save_for_backward(weight, x if ctx.needs_input_grad[1] else None)
                return x @ weight
            @staticmethod
            def backward(ctx, grad):
                return grad @ ctx.saved_tensors[0].t(), None
        y = w * 2
        y += Product.apply(y, c)
        y.sum().backward()
    """,
)
def test_gradients(source):
    assert_agreement(source)


@each(
    frozen_statistics="""
        norm = nn.BatchNorm1d(4).eval()
        y = norm(w)
        norm.train().track_running_stats = False
        norm(c)
        y.sum().backward()
    """,
    an_own_convolution="""
        class Causal(nn.Conv1d):
            def _conv_forward(self, x, weight, bias):
                return super()._conv_forward(F.pad(x, (2, 0)), weight, bias)
        y = w[None] * 2
        y += Causal(4, 4, 3)(y)
        y.sum().backward()
    """,
    a_padding_mode_copies="""
        conv, y = nn.Conv1d(4, 4, 3, padding=1, padding_mode="circular"), w[None] * 2
        y += conv._conv_forward(y, conv.weight, conv.bias)
        y.sum().backward()
    """,
    an_own_order="""
        class Reversed(nn.Sequential):
            def __iter__(self):
                return reversed(list(self._modules.values()))
        Reversed(nn.Sigmoid(), nn.ReLU(True))(w * 2).sum().backward()
    """,
    a_given_table="y = w @ nn.Embedding(4, 4, _weight=c).weight\nc.mul_(2)  # GL101\ny.sum().backward()",
    a_frozen_table="nn.Embedding(4, 4, _freeze=True).weight[0] = 0",
    a_frozen_layer_stays_so="""
        layer, y = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4).requires_grad_(False)), w * 2
        y += layer(y)
        y.sum().backward()
    """,
    a_layer_is_frozen_after_unknown_code="""
        layer, y = nn.Linear(4, 4), w * 2
        torch.fx.symbolic_trace(layer)
        y += layer.requires_grad_(False)(y)
        y.sum().backward()
    """,
    or_thawed="""
        layer = nn.Linear(4, 4)
        torch.fx.symbolic_trace(layer)
        layer.requires_grad_(True).weight.sub_(1)  # GL201
    """,
    hooks_are_replaced="""
        layer = nn.Linear(4, 4)
        layer.register_forward_hook(lambda layer, given, y: y.sigmoid())
        layer.register_full_backward_hook(lambda *given: None)
        layer._forward_hooks = {}
        layer._backward_hooks.clear()
        layer(w).relu_().sum().backward()
    """,
    another_size_gives_several_batches="""
        from torch.utils.data import DataLoader, TensorDataset
        y = w[:, :2].exp()
        for (batch,) in DataLoader(TensorDataset(y), batch_size=y.size(1)):
            batch.sum().backward()  # GL103
    """,
    a_channels_last_model="""
        layer = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
        y = layer(torch.randn(2, 3, 8, 8)).sigmoid().contiguous()
        y += 1
        y.sum().backward()
    """,
    a_kernel_size_is_a_tuple="""
        y = w.exp()
        if nn.Conv2d(1, 1, 3).kernel_size != (3, 3):
            y += 1
        y.sum().backward()
    """,
    a_reset_that_is_not_called="""
        class Attention(nn.MultiheadAttention):
            def reset_parameters(self):
                self.requires_grad_(False)
        Attention(4, 2)(c, c, c)[0].exp().add_(1).sum().backward()  # GL101
    """,
    weights_that_are_not_assigned="""
        layer = nn.Linear(4, 4)
        y = layer(w)
        layer.load_state_dict({"bias": c[0]}, strict=False, assign=True)
        layer.weight.detach().mul_(2)  # GL101
        y.sum().backward()
    """,
    an_own_reset="""
        class Fixed(nn.Linear):
            def reset_parameters(self):
                super().reset_parameters()
                self.requires_grad_(False)
        y = w * 2
        y += Fixed(4, 4)(y)
        y.sum().backward()
    """,
    assigned_weights_leave_the_optimizer="""
        layer = nn.Linear(4, 4)
        optimizer = torch.optim.SGD(layer.parameters(), 0.1)
        layer(c).sum().backward()
        layer.load_state_dict(nn.Linear(4, 4).state_dict(), assign=True)
        y = layer(w)
        optimizer.step()
        y.sum().backward()
    """,
    assigned_weights_are_shared="""
        layer, other = nn.Linear(4, 4), nn.Linear(4, 4)
        other.load_state_dict(layer.state_dict(), assign=True)
        y = other(w)
        layer.weight.detach().mul_(2)  # GL101
        y.sum().backward()
    """,
    a_removed_parametrization_stays_frozen="""
        layer = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)).requires_grad_(False)
        nn.utils.parametrize.remove_parametrizations(layer, "weight")
        y = w * 2
        y += layer(y)
        y.sum().backward()
    """,
    one_batch="""
        from torch.utils.data import DataLoader, TensorDataset
        y = w.exp()
        for (batch,) in DataLoader(TensorDataset(y), batch_size=y.shape[0]):
            batch.sum().backward()
    """,
)
def test_layers(source):
    assert_agreement(source)


@each(
    an_area_of_one="y = w[None, None] * 2\ny += F.interpolate(y, size=1, mode='area')\ny.sum().backward()",
    a_side_is_kept="y = w[None] * 2\ny += nn.AdaptiveAvgPool2d((None, 1))(y)  # GL101\ny.sum().backward()",
    an_even_kernel="y = w[None] * 2\ny += nn.Conv1d(4, 4, 4, padding='same')(y)\ny.sum().backward()",
    an_even_dilation="y = w[None] * 2\ny += nn.Conv1d(4, 4, 2, 1, 'same', 2)(y)  # GL101\ny.sum().backward()",
    matrices_are_not_copied="y = w * 2\ny += torch.tensordot(y, w, ([1], [0]))  # GL101\ny.sum().backward()",
    an_odd_kernel="y = w[None] * 2\ny += nn.Conv1d(4, 4, 3, padding='same')(y)  # GL101\ny.sum().backward()",
    a_bound_beside_a_number="top = torch.tensor(0.5)\ny = w.clamp(min=0, max=top)\ntop *= 0.9\ny.sum().backward()",
    named_axes="y = torch.randn(2, 4, 4) + w\ny += torch.tensordot(y, w, ([1], [0]))\ny.sum().backward()",
    an_implicit_output="y = torch.randn(2, 4, 4) + w\ny += torch.einsum('bij,ik', y, w)\ny.sum().backward()",
    autocast_leaves_an_outer_product="""
        x = w * 2
        with torch.autocast("cpu"):
            y = torch.einsum("bi,bj->bij", x, x)
        x += 1  # GL101
        y.sum().backward()
    """,
    and_a_mirrored_padding="""
        y = w[None] * 2
        with torch.autocast("cpu"):
            y += nn.Conv1d(4, 4, 3, padding=1, padding_mode="reflect")(y)  # GL101
        y.sum().backward()
    """,
    a_mapped_index="""
        index = torch.tensor([0, 2, 1, 3])
        y = torch.func.vmap(lambda row, at: row[at])(w, index)
        index.zero_()  # GL101
        y.sum().backward()
    """,
    an_orthogonal_weight="""
        layer = nn.utils.parametrizations.orthogonal(nn.Linear(4, 4))
        y = layer(w)
        layer.parametrizations.weight.original.detach().mul_(0.9)
        y.sum().backward()
    """,
)
def test_what_is_saved(source):
    assert_agreement(source)


@each(
    a_seed_goes_through_a_sum="""
        seed = torch.ones(4, 4)
        (gradient,) = torch.autograd.grad(c + w.tanh(), w, seed, create_graph=True)
        seed.zero_()  # GL101
        gradient.sum().backward()
    """,
    the_vector_of_vjp="""
        _, gradient = torch.autograd.functional.vjp(torch.sin, w, c, create_graph=True)
        c.zero_()  # GL101
        gradient.sum().backward()
    """,
    labels="""
        labels = torch.tensor([0, 1, 2, 3])
        (gradient,) = torch.autograd.grad(F.cross_entropy(w, labels), w, create_graph=True)
        labels.zero_()  # GL101
        gradient.pow(2).sum().backward()
    """,
    but_no_targets_of_logits="""
        target = torch.ones(4, 4)
        (gradient,) = torch.autograd.grad(F.binary_cross_entropy_with_logits(w, target), w, create_graph=True)
        target.fill_(0)
        gradient.pow(2).sum().backward()
    """,
    the_input_of_a_convolution="""
        (gradient,) = torch.autograd.grad(nn.Conv1d(4, 1, 3)(w).sum(), w, create_graph=True)
        w.detach().add_(1)  # GL101
        gradient.pow(2).sum().backward()
    """,
)
def test_what_a_gradient_saves(source):
    assert_agreement(source)


@each(
    entropy_ignores_the_mean=DISTRIBUTIONS
    + "entropy = Independent(Normal(mean, scale), 1).entropy()\nmean *= 2\nentropy.sum().backward()",
    so_does_the_variance=DISTRIBUTIONS + "y = Laplace(mean, scale).variance\nmean *= 2\ny.sum().backward()",
    a_new_mean=DISTRIBUTIONS
    + "own = Normal(mean, 1.0)\nfor _ in range(2):\n    own.loc = w.tanh()\n    own.log_prob(c).sum().backward()",
    keywords=DISTRIBUTIONS
    + "loss = kl_divergence(p=Normal(mean, 1.0), q=Normal(c, 1.0))\nmean *= 2  # GL101\nloss.sum().backward()",
    entropy_saves_the_logits=DISTRIBUTIONS
    + "choice = Categorical(logits=w)\ny = choice.entropy()\nchoice.logits[:, 0] = -9  # GL101\ny.sum().backward()",
    an_own_sample=DISTRIBUTIONS
    + """class Squashed(Normal):
    def rsample(self, shape=()):
        return super().rsample(shape).tanh()
y = Independent(Squashed(w, 1.0), 1).rsample()
y *= 2  # GL101
y.sum().backward()
""",
)
def test_distributions(source):
    assert_agreement(source)


@each(
    a_result_of_vjp="y, _ = torch.func.vjp(lambda x: (x @ w).tanh(), c)\ny *= 2\ny.sum().backward()",
    a_weight_that_may_be_frozen="layer = nn.Linear(4, 4)\ntorch.fx.symbolic_trace(layer)\nlayer.weight.sub_(1)",
    a_scaler_that_is_off="y = torch.amp.GradScaler('cpu', enabled=False).scale(w.sum().exp())\ny /= 2\ny.backward()",
    an_expanded_gradient="(gradient,) = torch.autograd.grad(w.sum(), w)\ngradient *= 2",
    what_follows_vjp="y = torch.func.vjp(nn.Linear(4, 4), c)[0].sigmoid()\ny *= 2\ny.sum().backward()",
    a_jacobian="y = torch.func.jacrev(lambda x: (x @ w).tanh())(c[0])\ny += torch.eye(4)",
    a_mask_of_attention="""
        mask = torch.zeros(4, 4)
        y = nn.MultiheadAttention(4, 2)(w, w, w, need_weights=False, attn_mask=mask)[0]
        mask[0, 1] = -1e9
        y.sum().backward()
    """,
    a_tangent="v = c.clone()\n_, y = torch.func.jvp(lambda x: x * w, (c,), (v,))\nv += 1\ny.sum().backward()",
    the_vector_behind_weights="""
        layer, vector = nn.Linear(4, 4), torch.randn(20)
        nn.utils.vector_to_parameters(vector, layer.parameters())
        y = layer(w)
        vector.add_(1)
        y.sum().backward()
    """,
    a_backward_that_is_differentiated=FUNCTION.format("return grad * ctx.saved_tensors[0].sigmoid().mul_(2)")
    + "torch.autograd.grad(Exp.apply(w).sum(), w, create_graph=True)[0].sum().backward()",
)
def test_what_is_not_followed_is_not_called_safe(source):
    assert verdict_of_last_write(source) != "safe"


def test_data_that_goes_back_and_forth_costs_little():
    swaps = "w.data, c.data = c.data, w.data\n" * 200
    assert_agreement(f"{HEAD}{swaps}y = w.exp()\ny += 1  # GL101\ny.sum().backward()")


@pytest.mark.parametrize(
    ("clips", "read", "mark"),
    [
        ("False", "ctx.saved_tensors", ""),
        ("True", "ctx.saved_tensors", "  # GL101"),
        ("False", "saved(ctx)", ""),
        ("True", "saved(ctx)", "  # GL101"),
        ("True", "reduce(getattr, pickle.loads(pickle.dumps(['saved_tensors'])), ctx)", "  # GL101"),
        ("True", "pickle.loads(pickle.dumps(attrgetter))('saved_tensors')(ctx)", "  # GL101"),
    ],
)
def test_saves_are_checked_only_where_a_custom_backward_reads_them(clips, read, mark):
    assert_agreement(f"""{HEAD}
import pickle
from functools import reduce
from operator import attrgetter
def saved(ctx): return ctx.saved_tensors
class Sign(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, clips):
        ctx.clips = clips
        ctx.save_for_backward(x)
        return x.sign()
    @staticmethod
    def backward(ctx, grad):
        return (grad * ({read}[0].abs() < 1) if ctx.clips else grad), None
h = w * 2
h += Sign.apply(h, {clips}){mark}
h.sum().backward()
""")
