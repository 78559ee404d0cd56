"""A generator runs in step with its user. Where it is run ahead, what it overwrites is not called safe."""

import pytest

from tests.torch_api.snippets import HEAD, assert_agreement, each, verdict_of_last_write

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


@each(
    each_epoch_goes_on="""
        def stream():
            while True:
                yield torch.randn(4)
        data = stream()
        for epoch in range(5):
            for i, x in enumerate(data):
                loss = (w * x).sum()
                if i == 9:
                    break
            loss.backward()
    """,
    a_second_loop_runs="""
        data = (lambda: (yield from range(9)))()
        for n in data:
            break
        y = w.exp()
        y += 1  # GL101
        for n in data:
            y.sum().backward()
            break
    """,
    enumerate_knows_the_last_layer="""
        layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(12))
        def in_turn():
            yield from layers
        for i, layer in enumerate(in_turn()):
            c = layer(c)
            if i < len(layers) - 1:
                c = c.relu()
        c += 1
        c.sum().backward()
    """,
    another_length_says_nothing="""
        layers, others, done = nn.ModuleList(nn.Linear(4, 4) for _ in range(12)), [0 for _ in range(30)], 0
        for layer in layers:
            c = layer(c)
            done += 1
            if done != len(others):
                c = c.relu()
        c += 1  # GL101
        c.sum().backward()
    """,
    a_count_by_hand_knows_it_too="""
        layers, done = nn.ModuleList(nn.Linear(4, 4) for _ in range(12)), 0
        for layer in layers:
            c = layer(c)
            done += 1
            if done != len(layers):
                c = c.relu()
        c += 1
        c.sum().backward()
    """,
)
def test_a_generator_is_used_in_parts(source):
    assert_agreement(source)


def test_unknown_code_gets_what_a_generator_holds():
    source = """
import heapq
def terms(y):
    yield y.sum()
w.sum().backward()
y = w.exp()
y += 1
heapq.nlargest(1, enumerate(terms(y)))[0][1].backward()
"""
    assert verdict_of_last_write(HEAD + source) != "safe"
