"""Programs that guard against the error by asking about a tensor, or by a callback. Without the guard, each fails."""

import pytest
from judged import agree, program

CACHED = """
import contextlib
optimizer, cache = torch.optim.SGD(net.parameters(), lr=0.1), {{}}
{}
for _ in range(3):
    with contextlib.ExitStack() as stack:
        {}
        if "weight" not in cache:
            cache["weight"] = net.weight.exp()
        (x @ cache["weight"]).sum().backward(){}
        optimizer.step()
"""


@pytest.mark.parametrize(
    ("test", "mark"),
    [
        ("part._base is not None", ""),
        ("part._base is None", "  # fails"),
        ("part._is_view()", ""),
        ("whole._is_view()", "  # fails"),
        ("part.data_ptr() == part.float().data_ptr()", ""),
    ],
)
def test_a_tensor_is_cloned_if_it_shares_memory(tmp_path, test, mark):
    body = f"""
        whole = net(x)
        part = whole.chunk(2)[0]
        if {test}:
            part = part.clone()
        part += 1{mark}
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize(
    ("before", "inside", "mark"),
    [
        ("optimizer.register_step_post_hook(lambda *_: cache.clear())", "pass", ""),
        ("optimizer.register_step_pre_hook(lambda *_: cache.clear())", "pass", ""),
        ("optimizer.register_step_post_hook(lambda *_: cache.clear()).remove()", "pass", "  # fails"),
        ("", "stack.callback(cache.pop, 'weight')", ""),
        ("", "stack.callback(cache.get, 'weight')", "  # fails"),
    ],
)
def test_a_callback_empties_a_cache(tmp_path, before, inside, mark):
    agree(tmp_path, program(CACHED.format(before, inside, mark)))


@pytest.mark.parametrize(
    ("test", "mark"),
    [
        ("0 in rows.stride()", ""),
        ("rows.stride(0) == 0", ""),
        ("not all(rows.stride())", ""),
        ("not x.ndim", "  # fails"),
    ],
)
def test_an_expanded_view_is_known_by_its_strides(tmp_path, test, mark):
    body = f"""
    rows = torch.zeros(1, 3).expand(2, 3)
    if {test}:
        rows = rows.clone()
    rows += 1{mark}
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize(
    ("caught", "handler", "mark"),
    [("RuntimeError", "w = w + 1", ""), ("RuntimeError", "raise", "  # fails"), ("KeyError", "w = w + 1", "  # fails")],
)
def test_a_refused_write_that_is_tried(tmp_path, caught, handler, mark):
    body = f"""
    w, other = net(x).chunk(2)
    try:
        w += 1{mark}
    except {caught}:
        {handler}
    (w * other).sum().backward()
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize(
    ("test", "key", "mark"),
    [
        ("key != net.weight._version", "net.weight._version", ""),
        ("key != x._version", "x._version", "  # fails"),
        ("key is not batch", "batch", ""),
        ("key is not x", "x", "  # fails"),
    ],
)
def test_a_cache_that_knows_when_it_is_stale(tmp_path, test, key, mark):
    body = f"""
    optimizer, key = torch.optim.SGD(net.parameters(), lr=0.1), None
    for batch in torch.utils.data.DataLoader(torch.ones(9, 3)):
        if {test}:
            cached, key = net.weight.exp(), {key}
        (batch @ cached).sum().backward(){mark}
        optimizer.step()
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize(("test", "mark"), [("is not None", ""), ("is None", "  # fails")])
def test_a_weight_has_a_gradient_after_the_backward_pass(tmp_path, test, mark):
    body = f"""
    state = x
    for _ in range(3):
        state = net(state).tanh()
        state.sum().backward(){mark}
        if net.weight.grad {test}:
            state = state.detach()
    """
    agree(tmp_path, program(body))


@pytest.mark.parametrize(("reset", "mark"), [("p.detach_()", ""), ("pass", "  # fails")])
def test_fast_weights_are_still_the_parameters_of_their_module(tmp_path, reset, mark):
    body = f"""
    rate = torch.ones(1, requires_grad=True)
    for _ in range(20):
        net(x).sum().backward(){mark}
        for p in net.parameters():
            if p.grad is not None:
                {reset}
        for name, p in list(net._parameters.items()):
            net._parameters[name] = p - rate * torch.ones_like(p)
            net._parameters[name].retain_grad()
    """
    agree(tmp_path, program(body))
