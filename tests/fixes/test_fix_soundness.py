"""A sample of generated programs, small enough for CI. fix_soundness.py has the long run."""

from collections import Counter

import pytest

pytest.importorskip("torch")

from gradlint.rules import RULES
from tests.differential.generate import draw
from tests.fixes.fix_soundness import DEFAULT, HARMED, agree, as_written, verdict

PROGRAM = """\
import torch

weight = torch.ones(3, requires_grad=True)
hidden = weight.exp()
first = hidden[0]
hidden += 1
loss = first * hidden.sum()
loss.backward()
"""


@pytest.mark.parametrize(("codes", "count"), [(DEFAULT, 200), (tuple(RULES), 80)], ids=["default", "opt-in"])
def test_no_generated_program_is_harmed(codes, count):
    outcomes = {source: verdict(source, codes)[0] for source in draw(count, seed=0)}
    assert [source for source, outcome in outcomes.items() if outcome.startswith(HARMED)] == []
    assert Counter(outcomes.values())["is fixed, with the values and gradients of the original"] >= count // 12


def test_the_comparison_tells_a_wrong_fix_from_a_right_one():
    meant = as_written(PROGRAM)
    assert agree(meant, as_written(PROGRAM.replace("exp()", "exp().clone()")))
    assert not agree(meant, as_written(PROGRAM.replace("hidden += 1", "hidden = hidden + 1")))
    assert not agree(meant, as_written(PROGRAM.replace("first *", "first.detach() *")))
