"""Autocast, checkpointing, computed weights, transforms and second-order passes, each also run under torch."""

from textwrap import dedent

import pytest
from judged import agree, program

from tests.torch_api.snippets import HEAD, assert_agreement, assert_reported, each, verdict_of_last_write


@each(
    product_of_a_copy="""
        x = w + 1
        with torch.autocast("cpu"):
            y = torch.addmm(c, x, w)
        x += 1
        y.sum().backward()
    """,
    low_precision_input_is_kept="""
        with torch.autocast("cpu"):
            x = w @ w
            y = x @ w
        x += 1  # GL101
        y.sum().backward()
    """,
    loss_of_a_wider_copy="""
        with torch.autocast("cpu"):
            x = w @ w
            loss = F.mse_loss(x, c)
        x += 1
        loss.backward()
    """,
    the_other_low_precision_is_a_copy="""
        with torch.autocast("cpu", torch.float16):
            x = (w @ w).relu()
        x.bfloat16().add_(1)
        x.half().add_(1)  # GL101
        x.sum().backward()
    """,
    switched_off="""
        with torch.autocast("cpu"), torch.cpu.amp.autocast(False):
            y = c @ w
        c += 1  # GL101
        y.sum().backward()
    """,
    function_that_casts_its_inputs="""
        class Square(torch.autograd.Function):
            @staticmethod
            @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x
            @staticmethod
            def backward(ctx, gradient):
                return 2 * ctx.saved_tensors[0] * gradient
        with torch.autocast("cpu"):
            narrow, wide = w @ w, w + 1
            y = Square.apply(narrow) + Square.apply(wide)
        narrow += 1
        wide += 1  # GL101
        y.sum().backward()
    """,
    norm_keeps_low_precision="""
        with torch.autocast("cpu"):
            x = nn.BatchNorm1d(4)(w @ w)
            x += x @ w  # GL101
        x.sum().backward()
    """,
    contraction_of_a_copy="""
        dtype = torch.bfloat16
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            y = torch.tensordot(c, w, 1)
        c += 1
        y.sum().backward()
    """,
    written_only_under_autocast="""
        y = c @ w
        if torch.is_autocast_enabled("cpu"):
            c += 1
        y.sum().backward()
    """,
    for_another_device="""
        with torch.autocast("cuda"):
            y = c @ w
        c += 1  # GL101
        y.sum().backward()
    """,
)
def test_autocast(source):
    assert_agreement(source)


BLOCK = """
        def block(x):
            y = x.sigmoid()
            y *= 2{}
            return {}
        checkpoint(block, w + 1, use_reentrant={}).sum().backward()
"""


@each(
    no_version_check=BLOCK.format("  # GL104", "y.sin()", False),
    after_the_last_save=BLOCK.format("", "y", False),
    reentrant_checks=BLOCK.format("  # GL101", "y", True),
    argument_is_saved_first="""
        def block(x):
            return x.relu_() @ w  # GL101
        checkpoint(block, w + 1, use_reentrant=False).sum().backward()
    """,
    reentrant_argument_is_a_leaf="""
        def block(x):
            return x.relu_() @ w  # GL201
        checkpoint(block, w + 1, use_reentrant=True).sum().backward()
    """,
    result_is_not_kept="""
        y = checkpoint(torch.exp, w, use_reentrant=False)
        y += 1
        y.sum().backward()
    """,
    bias_changes_before_the_rerun="""
        net = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        y = checkpoint(net, w, use_reentrant=True)
        with torch.no_grad():
            net[0].bias.add_(1)  # GL104
        y.sum().backward()
    """,
    inner_pass_frees_what_it_captured="""
        shared = w.exp()
        y = checkpoint(lambda x: x + shared, w, use_reentrant=True)
        (y + shared).sum().backward()  # GL103
    """,
    statistics_do_not_reach_a_training_pass="""
        net = nn.Sequential(nn.BatchNorm1d(4), nn.Tanh())
        first, second = (checkpoint(net, x, use_reentrant=False) for x in (w, w * c))
        (first * second).sum().backward()
    """,
    linear_on_a_batch_gives_a_view="""
        flat, batched = (checkpoint(nn.Linear(4, 4), x, use_reentrant=True) for x in (w, w[None] + 1))
        flat += 1
        batched += 1  # GL202
    """,
    new_data_before_the_rerun="""
        net = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        y = checkpoint(net, w, use_reentrant=False)
        net[0].weight.data = torch.ones(4, 4)  # GL104
        y.sum().backward()
    """,
    unrecorded_sum_keeps_the_gradient="""
        total = w + 1
        def block(x):
            with torch.no_grad():
                total.addmm_(x, c)
            return x * 2
        checkpoint(block, w, use_reentrant=True)
        total.sum().backward()
    """,
    wrapped_module="""
        from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
        x = w + 1
        y = checkpoint_wrapper(nn.Tanh())(x)
        y += 1
        x += 1  # GL101
        y.sum().backward()
    """,
    last_segment_runs_plainly="""
        net = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4), nn.ReLU())
        y = checkpoint_sequential(net, 2, w, use_reentrant=False)
        y += 1  # GL101
        y.sum().backward()
    """,
)
def test_checkpointing(source):
    assert_agreement(source)


@each(
    normalised_weight_is_no_leaf="""
        layer = nn.utils.weight_norm(nn.Linear(4, 4))
        layer.weight.mul_(0.1)
        layer(w).sum().backward()
    """,
    its_magnitude_is_saved="""
        layer = nn.utils.weight_norm(nn.Linear(4, 4))
        y = layer(c)
        with torch.no_grad():
            layer.weight_g.mul_(2)  # GL101
        y.sum().backward()
    """,
    removed_again="""
        layer = nn.utils.remove_weight_norm(nn.utils.weight_norm(nn.Linear(4, 4)))
        layer(c).sum().backward()
        layer.weight.mul_(0.1)  # GL201
    """,
    step_off_the_path="""
        critic = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))
        optimizer = torch.optim.SGD(critic.parameters(), 0.1)
        loss = critic(w).sum()
        critic(c).sum().backward()
        optimizer.step()
        loss.backward(inputs=[w])
    """,
    cache_shares_one_graph="""
        layer = nn.utils.parametrize.register_parametrization(nn.Linear(4, 4), "weight", nn.Tanh())
        layer(c).sum().backward()
        layer(c).sum().backward()
        with nn.utils.parametrize.cached():
            layer(c).sum().backward()
            layer(c).sum().backward()  # GL103
    """,
    assigned_weight_is_still_computed="""
        layer = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
        layer.weight = torch.eye(4)
        y = layer(w)
        layer.weight.mul_(2)
        layer.weight = torch.eye(4)  # GL101
        y.sum().backward()
    """,
    pruned_by_a_class="""
        from torch.nn.utils import prune
        prune.RandomUnstructured.apply(layer := nn.Linear(4, 4), "weight", 0.5)
        for _ in range(2):
            layer(c).sum().backward()
        layer.weight.sum().backward()  # GL103
    """,
    pruned_weight_without_its_hook="""
        from torch.nn.utils import prune
        layer = prune.l1_unstructured(nn.Linear(4, 4), "weight", 0.5)
        for _ in range(2):
            layer(c).sum().backward()
        for _ in range(2):
            F.linear(c, layer.weight).sum().backward()  # GL103
    """,
)
def test_computed_weights(source):
    assert_agreement(source)


FIELD = """
        def field(x):
            y = x.tanh()
            y *= 2  # GL101
            return y.sum()
"""


@each(
    grad=FIELD + "        torch.func.grad(field)(c)",
    jacrev_without_grad_mode=FIELD + "        with torch.no_grad(): torch.func.jacrev(field)(c)",
    vjp=FIELD + "        torch.func.vjp(field, c)[1](torch.ones(()))",
    per_sample=FIELD + "        torch.vmap(torch.func.grad(field))(c)",
    jacobian=FIELD + "        torch.autograd.functional.jacobian(field, c)",
    forward_mode_saves_nothing=FIELD.replace("  # GL101", "") + "        torch.func.jacfwd(field)(c)",
    argument_is_a_leaf="torch.func.grad(lambda x: x.add_(1).sum())(c)  # GL201",
    gradient_of_plain_data_is_plain="""
        slope = torch.func.grad(lambda x: x.sin().sum())(c)
        y = slope.exp()
        y += 1
        (y * w).sum().backward()
    """,
    captured="""
        def count(x):
            c[0] += 1  # GL206
            return x.sum()
        torch.func.grad(count)(torch.ones(4))
    """,
    captured_statistics="""
        norm = nn.BatchNorm1d(4)
        def loss(x):
            return norm(x).sum()  # GL206
        torch.func.grad(loss)(c)
    """,
    unbatched="""
        def row(x):
            out = torch.zeros(4)
            out[0] = 1.0
            out[1] = x[0] * 2  # GL206
            return out
        torch.vmap(row)(c)
    """,
    made_like_a_shared_argument="""
        def row(x, shared):
            out = torch.zeros_like(shared)
            out[0] = x[0]  # GL206
            return out
        torch.vmap(row, in_dims=(0, None))(c, torch.ones(4))
    """,
    batched_index="""
        def one_hot(index):
            out = torch.zeros(4)
            out[index] = 1.0  # GL206
            return out
        torch.vmap(one_hot)(torch.arange(4))
    """,
    random_numbers_of_its_own='torch.func.vmap(lambda x: torch.randn(4).add_(x), randomness="different")(c)',
    statistics_switched_off="""
        norm = torch.func.replace_all_batch_norm_modules_(nn.BatchNorm1d(4))
        torch.func.grad(lambda x: norm(x).sum())(c)
    """,
    ensemble="""
        class Net(nn.Linear):
            def forward(self, x):
                out = torch.zeros(4)
                out[0] = super().forward(x).sum()  # GL206
                return out
        nets = [Net(4, 4), Net(4, 4)]
        weights, _ = torch.func.stack_module_state(nets)
        torch.vmap(lambda own: torch.func.functional_call(nets[0], own, (c,)))(weights)
    """,
    batched_or_shared="""
        def row(x, shared):
            out, total = x.new_zeros(4), torch.zeros(4)
            out[1] = x[0]
            total += shared
            return out + total
        torch.vmap(row, in_dims=(0, None))(c, torch.ones(4))
    """,
)
def test_transforms(source):
    assert_agreement(source)


@each(
    input_is_saved_again="""
        x = w + 1
        (slope,) = torch.autograd.grad(x.sin().sum(), x, create_graph=True)
        x += 1  # GL101
        slope.sum().backward()
    """,
    constant_factor_is_not="""
        (slope,) = torch.autograd.grad((w * c).sum(), w, create_graph=True)
        c += 1
        (slope * w).sum().backward()
    """,
    penalty_after_a_step="""
        critic = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
        optimizer = torch.optim.SGD(critic.parameters(), 0.1)
        (slope,) = torch.autograd.grad(critic(w).sum(), w, create_graph=True)
        critic(c).sum().backward()
        optimizer.step()  # GL102
        slope.pow(2).sum().backward()
    """,
    clipped_after_its_save="""
        w.sin().sum().backward(create_graph=True)
        penalty = w.grad.pow(2).sum()
        nn.utils.clip_grad_norm_([w], 1.0)  # GL101
        penalty.backward()
    """,
)
def test_gradients_of_gradients(source):
    assert_agreement(source)


NET = """
        net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        loss = net(w).exp().sum()
        {}
        loss.backward()
"""


@each(
    reset_parameters=NET.format("net[0].reset_parameters()  # GL101"),
    reset_running_stats=NET.format("net[1].reset_running_stats()  # GL101"),
    second_training_pass=NET.format("net(c)"),
    training_pass_after_eval=NET.format("net.train()(c * 5)  # GL104").replace("net(w)", "net.eval()(w)"),
    flat_vector=NET.format("nn.utils.vector_to_parameters(torch.rand(28), net.parameters())  # GL104"),
    foreach="y = torch._foreach_exp([w])[0]\ntorch._foreach_maximum_([y], [c])  # GL101\ny.sum().backward()",
    aten="y = w.exp()\ntorch.ops.aten.add_.Tensor(y, c)  # GL101\ny.sum().backward()",
    imaginary_part="z = torch.complex(w, c).exp()\nz.imag = 0.0  # GL101\nz.abs().sum().backward()",
    strides_alone="y = w.exp()\ny.data.transpose_(0, 1)\ny.sum().backward()",
    numpy_scalar="y = w[0].exp()\nfirst = y.detach().numpy()[0]\nfirst += 1\ny.sum().backward()",
    numpy_views="""
        import numpy as np
        y = w.exp()
        picture = np.squeeze(np.asarray(y.detach()).transpose(1, 0))
        picture *= 255  # GL104
        y.sum().backward()
    """,
    shift_across_zero="y = w.relu()\ny.data.add_(0.75)  # GL104\ny.sum().backward()",
    shift_of_positive_values="y = w.exp().relu()\ny.data.add_(0.75)\ny.sum().backward()",
    random_fill="x = w + 1\ny = x.abs()\nx.data.normal_()  # GL104\ny.sum().backward()",
    write_to_an_unbatched_convolution="""
        total = nn.Conv1d(4, 4, 1).requires_grad_(False)(c)
        for _ in range(2):
            total += w
            total.sum().backward()  # GL103
    """,
    numpy_element="y = w[0].exp()\ny.detach().numpy()[0] += 1  # GL104\ny.sum().backward()",
    average="""
        average = torch.optim.swa_utils.AveragedModel(net := nn.Linear(4, 4))
        loss = average(w).sum()
        average.update_parameters(net)  # GL101
        loss.backward()
    """,
    step_on_expanded_parameter="""
        rows = nn.ParameterList([c[0].expand(4, 4)])
        rows[0].sum().backward()
        torch.optim.SGD(rows.parameters(), 0.1).step()  # GL203
    """,
    loaded_into_inference_tensors="""
        with torch.inference_mode():
            layer = nn.Linear(4, 4)
        layer.load_state_dict(nn.Linear(4, 4).state_dict())  # GL205
    """,
    data_from_inference_mode="""
        layer = nn.Linear(4, 4)
        with torch.inference_mode():
            layer.weight.data = layer.weight.data * 0.5
        layer.weight.pow(2).sum()
        layer(w).sum().backward()  # GL205
    """,
    step_inside_the_backward_pass="""
        optimizer = torch.optim.SGD([w], 0.1)
        w.register_post_accumulate_grad_hook(lambda _: optimizer.step())  # GL102
        y = w.sin()
        y.sum().backward(retain_graph=True)
        y.mean().backward()
    """,
    deep_copy_of_a_leaf="import copy\ncopy.deepcopy(w)[0] = 1  # GL201",
    default_dtype="""
        torch.set_default_dtype(torch.float64)
        y = nn.Linear(4, 4)(torch.randn(4)).tanh()
        torch.set_default_dtype(torch.float32)
        y.float().add_(1)
        y.double().add_(1)  # GL101
        y.sum().backward()
    """,
    cast_by_a_tensor_class="y = w.exp()\ny.type(torch.DoubleTensor).add_(1)\ny.sum().backward()",
    plain_attention_kernel="""
        from torch.nn.attention import SDPBackend, sdpa_kernel
        q = w.expand(2, 2, 4, 4)
        with sdpa_kernel(SDPBackend.MATH):
            y = F.scaled_dot_product_attention(q, q, q)
        y *= 2
        y.sum().backward()
    """,
    hooks_that_copy="""
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t.clone(), lambda t: t):
            y = w.exp()
        y += 1
        y.sum().backward()
    """,
)
def test_other_writers(source):
    assert_agreement(source)


def test_the_deep_copy_of_an_argument_needs_no_grad():
    """torch refuses to copy a tensor that has a graph, so no argument that is copied is one."""
    assert_reported("""
import copy, torch
class Prompt(torch.nn.Module):
    def forward(self, coords):
        coords = copy.deepcopy(coords).to(torch.float)
        coords[..., 0] = coords[..., 0] * 2
        return coords
""")


def gradient_of_w(source):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    exec(source, namespace := {})
    return namespace["w"].grad


DOUBLE = """
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x * 2
            @staticmethod
            def backward(ctx, gradient):
                return gradient.mul_(2){}
        x = w + 1
        ({} * c).sum().backward()
"""


@each(
    residual=DOUBLE.format("  # GL105", "(x + Double.apply(x))"),
    negated=DOUBLE.format("", "(x + -Double.apply(x))"),
    taken_from_a_number=DOUBLE.format("", "(x + (1 - Double.apply(x)))"),
    through_a_view=DOUBLE.format("  # GL105", "(Double.apply(x).t() + x)"),
    sibling_has_run=DOUBLE.format("", "(Double.apply(x) + x.sin())"),
    sibling_is_a_leaf=DOUBLE.format("", "(w + Double.apply(c.clone().requires_grad_()))"),
    leaf_waits_for_more=DOUBLE.format("  # GL105", "(w + Double.apply(x))"),
    subtrahend_gets_its_own=DOUBLE.format("", "(x - Double.apply(x))"),
    broadcast_gets_its_own=DOUBLE.format("", "(x + Double.apply(x[0]))"),
    hook="""
        x, y = w.sin(), w.cos()
        y.register_hook(lambda gradient: gradient.mul_(2))  # GL105
        ((x + y) * c).sum().backward()
    """,
    scaled_operand_gets_its_own=DOUBLE.format("", "torch.add(x, Double.apply(x), alpha=2)"),
    hook_of_a_module="""
        x, layer = w.sin(), nn.Linear(4, 4)
        layer.register_full_backward_pre_hook(lambda _, gradients: (gradients[0].mul_(2),))  # GL105
        ((x + layer(x)) * c).sum().backward()
    """,
    unchecked_save="""
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach(), lambda t: t):
            y = w.exp()
        y = y.mul_(2)  # GL104
        y.sum().backward()
    """,
)
def test_silent_faults_change_the_gradient(source):
    assert_reported(source)
    right = gradient_of_w(source.replace(".mul_(", ".mul("))
    assert gradient_of_w(source).allclose(right) == ("# GL" not in source)


@each(
    after_a_sum=DOUBLE.format("  # GL203", "Double.apply(x)").replace(" * c", ""),
    of_one_row=DOUBLE.format("", "Double.apply(x[:1]).sum(0)"),
)
def test_the_gradient_of_a_sum_is_expanded(source):
    assert_agreement(source)


@each(
    step_and_free_on_different_paths="""
        import os
        judge = nn.Linear(4, 4)
        optimizer, fake = torch.optim.SGD(judge.parameters()), w.exp()
        if os.getenv("JOINT"):
            fake.sum().backward()
        own, other = judge(fake.detach()).sum(), judge(fake).sum()
        own.backward()
        optimizer.step()  # GL102
        other.backward()  # GL103
    """,
    freed_before_any_version_is_compared="""
        judge = nn.Linear(4, 4)
        optimizer, score = torch.optim.SGD(judge.parameters()), judge(w).sum()
        score.backward()
        optimizer.step()
        score.backward()  # GL103
    """,
)
def test_a_freed_graph_hides_a_step_only_on_its_own_path(source):
    assert_agreement(source)


def test_the_first_name_of_retain_graph_is_no_second_backward_error():
    assert_reported(f"{HEAD}loss = w.exp().sum()\nloss.backward(retain_variables=True)\nloss.backward()")


ADAPTER = """
    class Adapter(nn.Module):
        def __init__(self):
            super().__init__()
            self.net, self.slot = nn.Linear(4, 4), torch.tensor([0])

        def forward(self, x):
            y = self.net(x)
            {}
            y = y[self.slot]
            self.slot += 1{}
            return y
"""


@pytest.mark.parametrize(
    "update",
    [
        "if y.max() > 0: y.sum().backward()",
        "(y.sum().backward() if y.max() > 0 else y.mean().backward())",
    ],
)
def test_a_result_that_its_maker_may_train_on_is_not_differentiated_again(update):
    source = HEAD + dedent(ADAPTER.format(update, ""))
    assert_reported(source)
    assert verdict_of_last_write(source) == "undecided"
    exec(f"{source}Adapter()(c)", {})


def test_a_result_whose_graph_is_kept_for_training_is_differentiated():
    update = "torch.autograd.grad(y.sum(), self.net.weight, create_graph=self.training)"
    source = HEAD + dedent(ADAPTER.format(update, "  # GL101"))
    assert_reported(source)
    with pytest.raises(RuntimeError, match="inplace"):
        exec(f"{source}Adapter()(c).sum().backward()", {})


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("base", "arguments"),
    [
        ("torch.jit.ScriptModule", ""),
        ("nn.modules.loss._WeightedLoss", ""),
        ("nn.modules.dropout._DropoutNd", ""),
        ("nn.RNNCellBase", "3, 3, True, 1"),
    ],
)
def test_a_subclass_of_one_of_torchs_other_bases_is_a_module(tmp_path, base, arguments):
    body = f"""
    class Model({base}):
        def __init__(self):
            super().__init__({arguments})
            self.inner = nn.Linear(3, 3)
        def loss(self, x):
            return self.inner(self.inner(x))
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    loss = model.loss(x).sum()
    loss.backward(retain_graph=True)
    optimizer.step()  # fails
    loss.backward()
    """
    agree(tmp_path, program(body))


def test_not_every_module_is_scripted(tmp_path):
    body = """
    if not isinstance(net, torch.jit.ScriptModule):
        net.requires_grad_(False)
    y = net(x).exp()
    y += 1
    (y * torch.ones(3, requires_grad=True)).sum().backward()
    """
    agree(tmp_path, program(body))
