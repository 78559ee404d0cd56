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
