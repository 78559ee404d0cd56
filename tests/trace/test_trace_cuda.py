"""The tracer on a GPU, where backward runs on the engine's threads and kernels run asynchronously."""

import textwrap

import pytest

torch = pytest.importorskip("torch")

from agreement import identical  # noqa: E402
from watched import plain, watched  # noqa: E402

pytestmark = pytest.mark.gpu

STALE = "modified by an inplace operation"
ON_GPU = "w = w.detach().cuda().requires_grad_(); net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).cuda()\n"
NCCL = """
    import torch.distributed as dist
    if not dist.is_initialized():
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
"""
# Each works as it stands, and fails once the comment sign is taken away. `w.grad` is compared.
LOUD = {
    "cudnn": """
        y, _ = nn.LSTM(4, 4).cuda()(w)
        # y += 1
        y.sum().backward()
    """,
    "flash attention": """
        q = w.repeat(2, 2, 2, 2).half()
        y = F.scaled_dot_product_attention(q, q, q, dropout_p=0.1)
        # y *= 2
        y.sum().backward()
    """,
    "side stream": """
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10**8)
            y = w.exp()
        torch.cuda.current_stream().wait_stream(stream)
        # y += 1
        y.sum().backward()
    """,
    "write on a side stream": """
        y, stream = w.exp(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10**8)
            # y += 1
        torch.cuda.current_stream().wait_stream(stream)
        y.sum().backward()
    """,
    "staged batch": """
        batch = torch.rand(4, 4).pin_memory().cuda(non_blocking=True)
        y = batch * w
        # batch.copy_(torch.rand(4, 4).pin_memory(), non_blocking=True)
        y.sum().backward()
    """,
    "foreach step": """
        optimizer = torch.optim.Adam(net.parameters())
        loss = net(w).sum()
        loss.backward(retain_graph=True)
        # optimizer.step()
        loss.backward()
    """,
    "scaled step": """
        optimizer, scaler = torch.optim.SGD([w], lr=0.1), torch.amp.GradScaler(init_scale=4.0)
        with torch.autocast("cuda"):
            loss = net(w.sin()).sum()
        scaler.scale(loss).backward(retain_graph=True)
        # scaler.step(optimizer)
        loss.backward()
    """,
    "reentrant checkpoint": """
        def block(x):
            y = x.sigmoid()
            # y *= 2
            return y.sin()
        torch.utils.checkpoint.checkpoint(block, w * 1, use_reentrant=True).sum().backward()
    """,
    "ddp": NCCL.replace("\n    ", "\n        ")
    + """
        y = nn.parallel.DistributedDataParallel(net)(w).tanh()
        # y += 1
        y.sum().backward()
    """,
}
SILENT = {
    "fused step": """
        optimizer = torch.optim.AdamW(net.parameters(), lr=0.5, fused=True)
        loss = net(w).sum()
        loss.backward(retain_graph=True)
        # optimizer.step()
        loss.backward()
    """,
    "data": """
        y = w.exp()
        # y.data += 1
        y.sum().backward()
    """,
    "cudnn statistics": """
        norm = nn.BatchNorm2d(4).cuda().eval()
        y = norm(w[:, :, None, None])
        # norm.train()(torch.rand(4, 4, 2, 2, device="cuda") * 9)
        y.sum().backward()
    """,
    "nccl": NCCL.replace("\n    ", "\n        ")
    + """
        y = w.exp()
        # dist.all_gather_into_tensor(y.detach(), torch.ones_like(y))
        y.sum().backward()
    """,
}
WORKING = {
    "offloaded saves": """
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            y = w.exp()
        y += 1
        y.sum().backward()
    """,
    "graphed module": """
        graphed = torch.cuda.make_graphed_callables(net, (torch.rand_like(w).requires_grad_(),))
        graphed(w).sum().backward()
    """,
    "captured steps": """
        optimizer, stream = torch.optim.Adam([w, *net.parameters()], capturable=True, fused=True), torch.cuda.Stream()
        def step():
            optimizer.zero_grad()
            net(w).sum().backward()
            optimizer.step()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step()
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()
        graph.replay()
    """,
    "captured write to data": """
        def step():
            y = w * 1
            loss = y[:2].sin().sum()
            y.data[2:] = 0
            loss.backward()
        with torch.cuda.stream(torch.cuda.Stream()):
            step()
        torch.cuda.synchronize()
        w.grad = None
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()
        graph.replay()
    """,
    "captured norms": """
        norm = nn.BatchNorm1d(4).cuda()
        def step():
            (norm(w) * norm(w * 2).exp()).sum().backward()
        with torch.cuda.stream(torch.cuda.Stream()):
            step()
        torch.cuda.synchronize()
        w.grad = None
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()
        graph.replay()
    """,
    "flattened weights": """
        rnn = nn.GRU(4, 4).cuda()
        y, _ = rnn(w)
        rnn.flatten_parameters()
        (y + rnn(w)[0]).sum().backward()
    """,
    "data parallel": "nn.DataParallel(net, device_ids=[0, 0])(w).sum().backward()",
    "moved while saved": "y = net(w); net.cpu().cuda(); y.sum().backward()",
}


def forms(snippet):
    """The working program, the faulty one, and the line of its write."""
    working = ON_GPU + textwrap.dedent(snippet)
    line = working[: working.find("# ")].count("\n") + 2
    return working.replace("# ", "pass  # "), working.replace("# ", ""), line


def gradient(result):
    assert result.error is None, repr(result.error)
    return {"w": result.names["w"].grad}


@pytest.mark.parametrize("name", [*LOUD, *SILENT, *WORKING])
def test_a_working_program_is_unchanged(tmp_path, name):
    working, _, _ = forms((LOUD | SILENT | WORKING)[name])
    expected, result = gradient(plain(tmp_path, working)), watched(tmp_path, working)
    assert identical(gradient(result), expected)
    assert result.places == []


@pytest.mark.parametrize("name", LOUD)
def test_the_write_is_named_and_the_run_goes_on_with_a_copy(tmp_path, name):
    working, faulty, line = forms(LOUD[name])
    assert STALE in str(plain(tmp_path, faulty).error)
    result = watched(tmp_path, faulty)
    assert {*result.places} == {("GL102" if "step" in name else "GL101", line)}
    if name not in ("flash attention", "scaled step", "reentrant checkpoint"):  # whose writes scale the gradient
        assert identical(gradient(result), gradient(plain(tmp_path, working)))


@pytest.mark.parametrize("name", SILENT)
def test_a_silent_write_is_named(tmp_path, name):
    working, faulty, line = forms(SILENT[name])
    wrong, result = gradient(plain(tmp_path, faulty)), watched(tmp_path, faulty)
    assert not identical(wrong, gradient(plain(tmp_path, working)))
    assert identical(gradient(result), wrong)
    assert {*result.places} == {("GL102" if "step" in name else "GL104", line)}
