"""gradlint against torch, on a sample small enough for CI. It is too small for rates, so each verdict is pinned."""

import pytest

pytest.importorskip("torch")

from .compare import compare
from .generate import draw

KNOWN = {
    14: "missed-silent",  # a hidden ReLU on an operand of `maximum`, which only some data shows
    244: "false-alarm-GL104",  # a saved operand does change, but a later clamp stops the gradient that reads it
}


def test_gradlint_agrees_with_torch():
    found = {number: compare(source).disagreement for number, source in enumerate(draw(400, seed=0))}
    wrong = {number: label for number, label in found.items() if label and not label.startswith("wrong-code")}
    assert wrong == KNOWN, "To shrink: python -m tests.differential --count 400 --seed 0"


@pytest.mark.parametrize(
    "steps",
    [
        "result = x.softmax(-1); x.detach()[0] = 0; return result",
        "twice = x.repeat(2, 1); x.detach()[0] = 0; return torch.nn.functional.softplus(twice)",
    ],
)
def test_a_reentrant_block_that_writes_what_its_rerun_reads_raises_nothing(steps):
    found = compare(f"""
import torch
from torch.utils.checkpoint import checkpoint
def block(x):
    {steps}
weight = torch.randn(4, 4, requires_grad=True)
checkpoint(block, weight * 2, use_reentrant=True).pow(2).sum().backward()
""")
    assert (found.kind, found.codes) == ("silent", {"GL104"})
