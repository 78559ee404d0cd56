"""Faults where torch's own check is off or absent. A run that copies every save is the judge."""

import inspect
import sys

import pytest

torch = pytest.importorskip("torch")

from watched import plain, watched  # noqa: E402

STALE = "modified by an inplace operation"
CHECKPOINT = "from torch.utils.checkpoint import checkpoint; block = lambda f, x: checkpoint(f, x, use_reentrant=False)"


def assert_silently_wrong(folder, snippet, corrected, place):
    """torch gives another gradient than for the corrected program. The tracer names the write, and changes nothing."""
    wrong, right, result = plain(folder, snippet), plain(folder, corrected), watched(folder, snippet)
    assert (wrong.error, right.error, result.error) == (None, None, None)
    assert not torch.allclose(wrong.names["w"].grad, right.names["w"].grad)
    assert result.places == [place]
    assert torch.equal(result.names["w"].grad, wrong.names["w"].grad)
    assert watched(folder, corrected).places == []
    return result


def test_write_inside_a_checkpoint(tmp_path):
    snippet = f"""
    {CHECKPOINT}
    def gated(x):
        gate = x.sigmoid()
        gate *= 2
        return gate.sin()
    block(gated, w + 0).sum().backward()
    """
    result = assert_silently_wrong(tmp_path, snippet, snippet.replace("gate *= 2", "gate = gate * 2"), ("GL104", 5))
    assert "sigmoid (line 4)" in result.output and "inside a non-reentrant checkpoint" in result.output


def test_write_inside_a_checkpoint_that_saves_its_own_target(tmp_path):
    snippet = f"""
    {CHECKPOINT}
    def square(x):
        y = x + 1
        y *= y
        return y.sin()
    block(square, w).sum().backward()
    """
    assert_silently_wrong(tmp_path, snippet, snippet.replace("y *= y", "y = y * y"), ("GL104", 5))


@pytest.mark.parametrize("reentrant", ["False", "True"])
@pytest.mark.parametrize("write", ["layer.weight.detach().mul_(9)", "layer.weight.data.mul_(9)", "optimizer.step()"])
def test_weight_changed_before_the_recomputation(tmp_path, write, reentrant):
    snippet = f"""
    {CHECKPOINT.replace("False", reentrant)}
    layer = nn.Linear(4, 4); optimizer = torch.optim.SGD([layer.weight], lr=1); layer.weight.grad = torch.ones(4, 4)
    loss = block(layer, w + 0).sum()
    {write}
    loss.backward()
    """
    result = assert_silently_wrong(tmp_path, snippet, snippet.replace(write, "pass"), ("GL104", 5))
    assert "computes its block again" in result.output


@pytest.mark.parametrize("reentrant", ["False", "True"])
@pytest.mark.parametrize(
    ("work", "goes_on"),
    [
        ("(x + 1).mul_(2).sin()", True),
        ("(x * count.add_(1).clone()).sin()", False),
        ("x.detach().neg_() * x.sin()", False),
    ],
    ids=["writes what it makes", "writes state", "writes its input"],
)
def test_run_goes_on_only_if_a_checkpoint_computes_the_same_again(tmp_path, work, goes_on, reentrant):
    snippet = f"""
    {CHECKPOINT.replace("False", reentrant)}; count = torch.ones(())
    y = block(lambda x: {work}, w + 0).exp()
    y += 1
    y.sum().backward()
    """
    result = watched(tmp_path, snippet)
    assert ("GL101", 4) in result.places
    if goes_on:
        assert result.error is None
        assert torch.equal(result.names["w"].grad, plain(tmp_path, snippet.replace("y += 1", "")).names["w"].grad)
    else:
        assert STALE in str(result.error)


def test_inference_tensor_given_to_a_checkpoint(tmp_path):
    snippet = f"{CHECKPOINT}\nwith torch.inference_mode(): x = w + 0\nblock(lambda x: x + w, x)\n"
    expected, result = plain(tmp_path, snippet).error, watched(tmp_path, snippet)
    assert "Inference tensors cannot be saved" in str(expected) and str(result.error) == str(expected)
    assert result.places == [("GL205", 2)] and "lambda" not in result.output


def test_spoilt_view_that_a_checkpoint_never_reads(tmp_path):
    """Some releases of torch refuse it, and others do not look."""
    snippet = f"{CHECKPOINT}\ny = w + 0\nwith torch.no_grad(): view = y[:]\ny *= 2\nblock(lambda _: w.sin(), view)\n"
    assert str(watched(tmp_path, snippet).error) == str(plain(tmp_path, snippet).error)


def test_write_under_offloading_hooks(tmp_path):
    snippet = "with torch.autograd.graph.save_on_cpu(): y = w.exp()\ny += 1\ny.sum().backward()\n"
    assert_silently_wrong(tmp_path, snippet, snippet.replace("y += 1", "y = y + 1"), ("GL104", 3))


def test_statistics_updated_after_an_eval_pass(tmp_path):
    snippet = "norm = nn.BatchNorm1d(4)\nloss = norm.eval()(w).square().sum()\nnorm.train()(w * 5)\nloss.backward()\n"
    assert_silently_wrong(tmp_path, snippet, snippet.replace("train()", "eval()"), ("GL104", 4))


UNREAD = {
    "direct call": "y = torch.batch_norm(w, None, None, norm.running_mean, norm.running_var, True, 0.1, 1e-5, False)",
    "script": "y = torch.jit.script(norm)(w)",
    "checkpoint and penalty": "(y,) = torch.autograd.grad(block(norm, w).sin().sum(), w, create_graph=True)",
    "first convolution": "y = F.conv1d(torch.rand(4, 1), w[..., None]); w.data.mul_(2)",
    "in a checkpoint": "y = block(lambda x: F.conv1d(x, w[..., None]), torch.rand(4, 1)); w.data.mul_(2)",
}


@pytest.mark.parametrize("case", UNREAD)
def test_change_to_a_save_that_no_gradient_reads(tmp_path, case):
    if not hasattr(torch._C._autograd.SavedTensor, "data"):
        pytest.skip("this torch does not show what a node holds")
    snippet = f"{CHECKPOINT}\nnorm = nn.BatchNorm1d(4)\n{UNREAD[case]}\nnorm(w * 5)\ny.sum().backward()\n"
    result = watched(tmp_path, snippet)
    assert (result.error, result.places) == (None, [])


def test_change_to_the_weight_of_a_later_convolution(tmp_path):
    snippet = "conv = nn.Conv1d(4, 4, 1)\ny = conv(w)\nconv.weight.data.mul_(2)\ny.sum().backward()\n"
    assert_silently_wrong(tmp_path, snippet, snippet.replace("mul_", "mul"), ("GL104", 4))


def test_collective_overwrites_a_save(tmp_path, monkeypatch):
    dist = torch.distributed
    if "handle_torch_function" not in inspect.getsource(dist.all_to_all_single):
        pytest.skip("this torch shows no collective to a mode")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    snippet = (
        "x = torch.ones(4)\nloss = (w * x).sum()\ntorch.distributed.all_to_all_single(x, x * 3)\nloss.backward()\n"
    )
    try:
        assert_silently_wrong(tmp_path, snippet, snippet.replace("(x, x", "(x + 0, x"), ("GL104", 4))
    finally:
        dist.destroy_process_group()


def test_write_to_an_array_that_is_older_than_the_save(tmp_path):
    pytest.importorskip("numpy")
    snippet = "a = torch.ones(4).numpy()\nloss = (w * torch.from_numpy(a)).sum()\na *= 3\nloss.backward()\n"
    result = assert_silently_wrong(tmp_path, snippet, snippet.replace("a *= 3", "a = a * 3"), ("GL104", 3))
    assert "the write was not seen" in result.output


@pytest.mark.parametrize(
    "total", ["other + Twice.apply(w)", "hidden + Twice.apply(hidden.sin())", "other.t() + Twice.apply(w).view(4, 4)"]
)
def test_custom_backward_writes_a_shared_gradient(tmp_path, total):
    snippet = f"""
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad.mul_(2))
    other, hidden = w.cos(), w * 3
    total = {total}
    total.square().sum().backward()
    """
    result = assert_silently_wrong(tmp_path, snippet, snippet.replace("mul_", "mul"), ("GL105", 4))
    assert [each.location.line for each in result.findings[0].related] == [6]


def test_hook_writes_a_gradient_that_was_passed_on(tmp_path):
    snippet = """
    early, hooked = w.cos(), w.sin()
    hooked.register_hook(lambda grad: grad.mul_(2))
    (early.view(4, 4) + hooked).square().sum().backward()
    """
    assert_silently_wrong(tmp_path, snippet, snippet.replace("mul_", "mul"), ("GL105", 3))


@pytest.mark.parametrize("part", ["real", "imag"])
def test_assignment_to_a_part_of_a_complex_tensor(tmp_path, part):
    snippet = f"z = torch.fft.fft(w)\nloss = z.abs().sum()\nz.{part} = 0.0\nloss.backward()\n"
    assert STALE in str(plain(tmp_path, snippet).error)
    result = watched(tmp_path, snippet)
    assert (result.places, result.error) == ([("GL101", 4)], None)
    assert f"`z` is overwritten by `.{part} =`" in result.output


@pytest.mark.parametrize("call", ["grad(lambda x: f(x).sum())(w)", "jacrev(f)(w[0])", "hessian(f)(w[0])"])
def test_write_inside_a_transform(tmp_path, call):
    snippet = f"def f(x):\n    y = x.tanh()\n    y *= 2\n    return y\ntorch.func.{call}\n"
    expected, result = plain(tmp_path, snippet).error, watched(tmp_path, snippet)
    assert STALE in str(expected) and STALE in str(result.error)
    assert result.places == [("GL101", 4)] and "tanh (line 3)" in result.output


def test_compiled_function_runs_eagerly_and_its_write_is_named(tmp_path):
    snippet = """
    @torch.compile(backend="aot_eager", fullgraph=True)
    def gate(x):
        y = x.sigmoid()
        y *= 2
        return y
    gate(w).sum().backward()
    gate(w)
    """
    result = watched(tmp_path, snippet)
    assert (result.places, result.error) == ([("GL101", 5)], None)
    assert result.output.count("run eagerly") == 1
    assert sys.modules["torch._dynamo.eval_frame"]._stance.stance == "default"


def test_unseen_write_before_a_seen_one_leaves_the_true_gradient(tmp_path):
    pytest.importorskip("numpy")
    snippet = "x = torch.ones(4); a = x.numpy()\nloss = (w * x).sum()\na *= 3\nx += 1\nloss.backward()\n"
    result = watched(tmp_path, snippet)
    assert (result.places, result.error) == ([("GL101", 5)], None)
    assert torch.equal(result.names["w"].grad, torch.ones(4, 4))


@pytest.mark.parametrize(
    "snippet",
    [
        "p = nn.Parameter(torch.ones(4)); a = p.detach().numpy()\nloss = (w * p).sum()\na *= 3\np.detach().add_(1)",
        "x = torch.ones(4)\nloss = (w * x).sum() + w.exp().add_(1).sum()\nx.data.mul_(3)",
        "x = torch.ones(4)\nloss = (w * x).sum()\nx.untyped_storage().fill_(0)\nx += 1",
    ],
    ids=["no copy from the time of the save", "a silent write to another tensor", "a write to the raw storage"],
)
def test_run_stops_where_torch_would_if_the_gradient_may_be_wrong(tmp_path, snippet):
    pytest.importorskip("numpy")
    snippet += "\nloss.backward()\n"
    assert STALE in str(plain(tmp_path, snippet).error)
    result = watched(tmp_path, snippet)
    assert STALE in str(result.error) and "GL101" in result.output
