"""The tracer changes nothing in a correct program, holds no tensor, and leaves nothing behind."""

import gc
import io
import textwrap
import threading
import warnings
import weakref

import pytest

torch = pytest.importorskip("torch")

from agreement import compare, identical  # noqa: E402
from watched import plain, watched  # noqa: E402

from gradlint.trace import StaleSaveError, watch  # noqa: E402

NEED_PACKED_DATA = ("hooks on one saved tensor", "attributes of a saved input")
# Each leaves a tensor in `out`.
CORRECT = {
    "formulas that differ under a dispatch mode": "out = w.prod() + w.cumprod(1).sum() + torch.linalg.svdvals(w).sum()",
    "recurrent layers, which write their own memory": """
        out = nn.GRU(4, 4)(w)[0] + nn.LSTM(4, 4)(w)[0] + nn.GRUCell(4, 4)(w) + nn.LSTMCell(4, 4)(w)[0]
        """,
    "silent writes that change no saved value": """
        y = w + 0
        y.data[0, 0] = float("nan")
        out = y[:2].sin().nan_to_num()
        y.data[2:] = 7
        y.data.clamp_(-9, 9)
        """,
    "a silent write that is undone": "out = w.sin(); old = w.data.clone(); w.data.add_(1); w.data.copy_(old)",
    "a write whose version is put back": """
        y = w + 0
        out = y.sin()
        with torch.no_grad(), torch.autograd._unsafe_preserve_version_counter(y):
            y.copy_(y.clone())
        """,
    "a saved parameter is freed and refilled": """
        out, values = w.sin(), w.detach().clone()
        w.data = torch.empty(0)
        w.data = values
        """,
    "the storage of a saved weight is freed and refilled": """
        from torch.utils.checkpoint import checkpoint
        layer = nn.Linear(4, 4)
        out = layer(w) + checkpoint(layer, w, use_reentrant=True) + checkpoint(layer, w, use_reentrant=False)
        values, storage = layer.weight.detach().clone(), layer.weight.untyped_storage()
        storage.resize_(0).resize_(values.nbytes).fill_(0)
        layer.weight.data.copy_(values)
        """,
    "running statistics": """
        norm = nn.BatchNorm1d(4)
        out = norm(w) * norm(w * 2)
        norm.running_mean.data.zero_()
        """,
    "running statistics under a gradient penalty": """
        norm = nn.BatchNorm1d(4)
        (slope,) = torch.autograd.grad(norm(w).sin().sum(), w, create_graph=True)
        out = slope * norm(w * 2)
        """,
    "a write to a save that is never needed": "y = w.exp(); y += 1; out = w * 2",
    "sparse tensors": """
        s = torch.eye(4).to_sparse()
        out = torch.sparse.mm(s, w) + nn.Embedding(4, 4, sparse=True)(torch.arange(4))
        torch.eye(4).to_sparse().mul_(2)
        """,
    "nested tensors": """
        n = torch.nested.as_nested_tensor([w[:1], w[1:]], layout=torch.jagged)
        out = n.sin().values()
        """,
    "torch.func": """
        f = lambda x: x.sin().add_(1).square().sum()
        out = torch.func.vmap(torch.func.grad(f))(w) + torch.func.hessian(f)(w[0]) + torch.vmap(f)(w)
        """,
    "forward mode": """
        from torch.autograd import forward_ad
        with forward_ad.dual_level():
            out = forward_ad.unpack_dual(forward_ad.make_dual(w, w * 2).mul(w).add_(2).exp()).tangent
        """,
    "a custom Function that saves for forward mode, and lets go of its saves early": """
        class Square(torch.autograd.Function):
            clear_saved_tensors_on_access = True
            forward = staticmethod(lambda x: x * x)
            setup_context = staticmethod(lambda ctx, x, _: (ctx.save_for_forward(*x), ctx.save_for_backward(*x)))
            jvp = backward = staticmethod(lambda ctx, change: 2 * change * ctx.saved_tensors[0])
        out = Square.apply(w) * torch.func.jvp(Square.apply, (w.detach(),), (w.detach(),))[1]
        """,
    "double backward": "(out,) = torch.autograd.grad(w.tanh().square().sum(), w, create_graph=True)",
    "a weight that is frozen for a pass with create_graph": """
        x = torch.rand(4, 4, requires_grad=True)
        loss = (x @ w).sin().mul(w).sum()
        w.requires_grad_(False)
        (frozen,) = torch.autograd.grad(loss, x, create_graph=True)
        w.requires_grad_(True)
        out = frozen + torch.autograd.grad(loss, x, create_graph=True)[0]
        """,
    "checkpoints": """
        from torch.utils.checkpoint import checkpoint
        f = lambda x: F.dropout(x.sin().mul_(2), 0.5).exp()
        out = checkpoint(f, checkpoint(f, w, use_reentrant=True), use_reentrant=False)
        """,
    "state that a reentrant checkpoint writes in both of its runs": """
        from torch.utils.checkpoint import checkpoint
        norm, layer, cache = nn.BatchNorm1d(4), nn.Linear(4, 4), torch.ones(8, 4)
        def block(x):
            layer.weight.data.clamp_(-0.1, 0.1)
            return layer(norm(x)) * cache[:4]
        out = checkpoint(block, w, use_reentrant=True)
        cache[4:] = 2
        layer.bias.data.mul_(1)
        """,
    "the program's own hooks": """
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().half(), lambda t: t.float()):
            out = w.exp()
        out += 1
        """,
    "hooks on one saved tensor": """
        out = w.exp()
        out.grad_fn._raw_saved_result.register_hooks(lambda t: t.detach().half(), lambda t: t.float())
        """,
    "attributes of a saved input": """
        class Scale(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(None, x, made := x + 1)
                made.factor = 5
                return x.clone()
            @staticmethod
            def backward(ctx, grad):
                return grad * ctx.saved_tensors[1].factor * ctx.saved_tensors[2].factor
        y = Scale.apply(w)
        w.factor, y.factor = 2, 3
        out = Scale.apply(w) + Scale.apply(y)
        """,
    "fused inference": """
        net = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()
        with torch.no_grad():
            fast = net(torch.rand(2, 3, 4), src_key_padding_mask=torch.tensor([[0, 0, 1], [0, 1, 1]]).bool())
        out = w.sum() * fast
        """,
    "wrappers put on torch's functions": """
        from unittest import mock
        softmax, sin = F.softmax, torch.Tensor.sin
        with mock.patch.object(F, "softmax", lambda x, *a, **k: softmax(x * 2, *a, **k)):
            with mock.patch.object(torch.Tensor, "sin", lambda x: sin(x + 1)):
                out = F.softmax(w, 1).sin()
        """,
    "the program's own modes": """
        from torch.utils.flop_counter import FlopCounterMode
        with torch.device("cpu"), FlopCounterMode(display=False) as counter, torch.autocast("cpu"):
            out = w @ w
        out = out * counter.get_total_flops()
        """,
    "a layer that is hashed by a field": """
        class Named(nn.ReLU):
            __hash__ = lambda self: hash(self.name)
        layer = Named(inplace=True)
        layer.name = "gate"
        out = layer(w + 0)
        """,
    "a tensor subclass": """
        class Tagged(torch.Tensor): pass
        out = w.as_subclass(Tagged).sin().mul_(2).exp()
        assert type(out) is Tagged
        out = out.as_subclass(torch.Tensor)
        """,
    "fx and TorchScript": """
        net = nn.Sequential(nn.Linear(4, 4), nn.ReLU(True))
        out = torch.fx.symbolic_trace(net)(w) + torch.jit.script(net)(w) + torch.jit.trace(net, w)(w)
        """,
    "torch.cond, which needs the compiler for what its branches capture": """
        choose = lambda v: torch.cond(v.sum() > 0, lambda x: x * v, lambda x: x + v, (v.detach().sin(),))
        out = choose(w)
        """,
    "selective checkpointing": """
        import functools, warnings
        from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
        contexts = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "A saved_tensors_hooks")
            out = checkpoint(lambda x: (x @ w).sin(), w + 0, use_reentrant=False, context_fn=contexts)
        """,
    "a write after the last save in a checkpoint": """
        from torch.utils.checkpoint import checkpoint
        out = checkpoint(lambda x: (x @ w).relu().add_(x), w + 0, use_reentrant=False)
        """,
    "a write to a gradient that no other node is waiting for": """
        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 2)
            backward = staticmethod(lambda ctx, grad: grad.mul_(2))
        alone, first = Twice.apply(w).sin(), Twice.apply(w * 3)
        out = alone * (first + w.cos()) * (Twice.apply(w) + w[0].exp()) * torch.cat([w[:2], Twice.apply(w[2:])])
        """,
    "a write to a gradient that has been added to another": """
        hidden = w * 2
        branch = hidden.sin()
        branch.register_hook(lambda grad: grad.mul_(2))
        out = (hidden + branch) * hidden
        """,
    "an array that is left alone": "out = w * torch.from_numpy(w.detach().numpy().copy())",
    "torch.compile, where the program asks for it": """
        from torch._dynamo.testing import CompileCounterWithBackend
        counter = CompileCounterWithBackend("aot_eager")
        def broken(x):
            y = nn.ReLU(True)(x.sin())
            torch._dynamo.graph_break()
            return (y * y.sum().item()).exp()
        net = nn.TransformerEncoderLayer(4, 2, 8)
        whole = torch.compile(net, backend=counter, fullgraph=True)
        with torch.compiler.set_stance("default"):
            out = (whole(w) * whole(w) + torch.compile(broken, backend=counter)(w)) * counter.frame_count
        torch._dynamo.reset()
        """,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CORRECT)
def test_correct_program_computes_the_same_bits(tmp_path, name):
    def numbers(result):
        assert result.error is None
        return {"out": result.names["out"].detach(), "gradient": result.names["w"].grad}

    if name in NEED_PACKED_DATA and not hasattr(torch._C._autograd.SavedTensor, "data"):
        pytest.skip("this torch does not show what a saved tensor was packed into")
    snippet = textwrap.dedent(CORRECT[name]).rstrip() + "\nout.square().sum().backward()\n"
    expected, result = numbers(plain(tmp_path, snippet)), watched(tmp_path, snippet)
    assert identical(numbers(result), expected)
    assert result.findings == []


def test_generated_programs_agree_with_torch(tmp_path):
    kinds, wrong = compare(80, 0, tmp_path)
    assert wrong == []
    assert kinds["runs"] > 10 and kinds["saved"] > 10


def test_weight_that_is_unfrozen_for_a_pass_with_create_graph_gets_a_note(tmp_path):
    snippet = "v = torch.ones(4)\ny = (w * v).sum()\nv.requires_grad_()\ntorch.autograd.grad(y, w, create_graph=True)"
    assert "no second-order gradient" in watched(tmp_path, snippet).output
    assert watched(tmp_path, snippet.replace("create_graph", "retain_graph")).output == ""


@pytest.mark.parametrize("start", ["", "import warnings; warnings.resetwarnings(); "])
def test_warnings_keep_their_place(tmp_path, start):
    def places(run):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            run(tmp_path, f"{start}[torch.tensor(w) for _ in range(2)]\ntorch.tensor(w)\nF.mse_loss(w, w[0])\n")
        return [(each.filename, each.lineno) for each in caught]

    assert places(watched) == places(plain) == [(str(tmp_path / "snippet.py"), line) for line in (2, 3, 4)]


@pytest.mark.parametrize(("rule", "exception"), [("error", "ignore"), ("ignore", "error")])
def test_warning_filters_apply_to_the_programs_modules(tmp_path, rule, exception):
    filters = f"import warnings; warnings.simplefilter({rule!r}); warnings.filterwarnings({exception!r}, module='snip')"
    with warnings.catch_warnings():
        result = watched(tmp_path, f"{filters}\ntorch.tensor(w)\n")
    assert isinstance(result.error, UserWarning) == (exception == "error")


def test_tracing_resumes_after_torch_func(tmp_path):
    snippet = "torch.func.grad(torch.sum)(w)\nw.exp().add_(1).sum().backward()\n"
    assert watched(tmp_path, snippet).places == [("GL101", 3)]


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        result = x * x
        ctx.save_for_backward(x, result)
        return result

    @staticmethod
    def backward(ctx, grad):
        return grad * 2 * ctx.saved_tensors[0]


def of_old_view(x):
    view = x[0]
    x.add_(1)
    return Square.apply(view)


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("without_collector")
@pytest.mark.parametrize("ending", ["dropped", "backward"])
@pytest.mark.parametrize(
    "operation",
    [torch.exp, torch.sin, torch.relu_, Square.apply, of_old_view, lambda x: x[:1].sigmoid_(), lambda x: x.max(0)[0]],
    ids=["result", "operand", "in place", "custom", "custom on a view", "in place on a view", "indices"],
)
def test_saved_memory_is_freed_when_autograd_lets_go(operation, ending):
    weight = torch.ones(2, 2, requires_grad=True)
    with watch(stream=io.StringIO()):
        operand = weight + 0
        result = operation(operand)
        loss = result.sum()
        storages = [weakref.ref(each.untyped_storage()) for each in (operand, result)]
        del operand, result
        if ending == "backward":
            loss.backward()
        else:
            del loss
        assert [each() for each in storages] == [None, None]


@pytest.mark.usefixtures("without_collector")
def test_step_copies_no_weight_of_a_checkpoint_that_has_run_again(monkeypatch):
    from torch.utils.checkpoint import checkpoint

    from gradlint.trace import memory

    layer = torch.nn.Linear(2, 2)
    with watch():
        loss = checkpoint(layer, torch.ones(2, requires_grad=True), use_reentrant=True).sum()
        loss.backward()
        monkeypatch.setattr(memory, "copy_of", lambda tensor: pytest.fail("copied"))
        layer.weight.data.zero_()


def test_tracing_stops_after_its_steps():
    weight = torch.ones(2, requires_grad=True)
    engine, stream = torch.autograd._engine_run_backward, io.StringIO()
    with pytest.raises(StaleSaveError), watch(stream=stream, steps=2) as findings:
        weight.sin().sum().backward()
        early = weight.exp()
        weight.tanh().add_(1).sum().backward()
        assert torch._C._len_torch_function_stack() == 0
        assert torch._C._autograd._top_saved_tensors_default_hooks(True) is None
        assert torch.autograd._engine_run_backward is engine
        for stale in (early.add_(1), weight.sigmoid().add_(1)):
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                stale.sum().backward()
    assert ["tanh" in each.message for each in findings] == [True]


def test_self_test_notices_a_tracer_that_misses_writes(monkeypatch):
    from gradlint.trace import proof, recording

    state = torch.get_rng_state()
    proof.find_known_bug()
    assert torch.equal(torch.get_rng_state(), state)
    monkeypatch.setattr(recording, "start_write", lambda *arguments: None)
    with pytest.raises(RuntimeError):
        proof.find_known_bug()


def test_nothing_is_left_behind():
    def state():
        holders = (torch.autograd, torch._C._autograd, threading.Thread, torch.nn.ReLU, torch.nn.MultiheadAttention)
        hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
        modes = torch._C._len_torch_function_stack()
        return [dict(vars(holder)) for holder in holders], hooks, modes, list(warnings.filters)

    with watch():
        pass
    before = state()
    with pytest.raises(KeyError), watch():
        assert state() != before
        raise KeyError
    assert state() == before
