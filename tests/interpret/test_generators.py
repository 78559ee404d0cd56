"""A generator runs in step with its user. Where it is run ahead, what it overwrites is not called safe."""

import pytest

from tests.torch_api.snippets import HEAD, assert_agreement, verdict_of_last_write

REFILLING = """
def batches():
    batch = torch.zeros(4)
    for _ in range(3):
        yield batch.normal_(){mark}
class Loader:
    def __iter__(self):
        return batches()
total = 0
for {loop}:
    total = total + (w * x).sum()
    {step}
"""
IN_STEP = ["x in Loader()", "x in iter(Loader())", "i, x in enumerate(batches())", "i, x in enumerate(Loader(), 1)"]


@pytest.mark.parametrize("loop", IN_STEP)
def test_a_refilled_batch_spoils_the_graphs_that_wait(loop):
    assert_agreement(HEAD + REFILLING.format(mark="  # GL101", loop=loop, step="") + "total.backward()")
    assert_agreement(HEAD + REFILLING.format(mark="", loop=loop, step="total.backward(); total = 0"))


@pytest.mark.parametrize("loop", ["i, x in zip(range(3), batches())", "x in map(torch.squeeze, Loader())"])
def test_a_generator_that_is_run_ahead_proves_nothing(loop):
    assert verdict_of_last_write(HEAD + REFILLING.format(mark="", loop=loop, step="") + "total.backward()") != "safe"


def test_enumerate_counts_only_the_items_that_are_yielded():
    source = """
def even():
    for n in range(4):
        if n % 2 == 0:
            yield n
y = w.exp()
for i, n in enumerate(even()):
    if i == 2:
        y += 1
    if (i, n) == (1, 2):
        y *= 2  # GL101
y.sum().backward()
"""
    assert_agreement(HEAD + source)
