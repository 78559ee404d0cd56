"""The proofs end on code that multiplies their work, and a proof that is given up proves nothing."""

import pytest
from commandline import BUG, in_process, places, write

from gradlint.fixes.aliases import fixpoint
from gradlint.fixes.tree import Unproven
from gradlint.model.limits import Limits
from tests.fixes.test_whole_programs import fixed

FAULT = "y = w.exp()\ny += 1\ny.sum().backward()"


def new_lines(body):
    before, after = fixed(body, unsafe=False)
    return [line.strip() for line in after.splitlines() if line not in before.splitlines()]


def test_optional_views_of_an_expansion_double_the_regions_and_end_the_proof():
    def viewing(count):
        return "v = w.detach().expand(2, 4, 4)\n" + "if input():\n    v = v.transpose(1, 2)\n" * count

    assert new_lines(viewing(3) + FAULT) == ["y = y + 1"]
    assert new_lines(viewing(40) + FAULT) == []


def test_what_helpers_allocate_for_themselves_does_not_add_up_in_their_callers():
    helpers = "def step0(x):\n    [].append(x * 2)\n"
    for level in range(1, 25):
        helpers += f"def step{level}(x):\n    return step{level - 1}(x) if input() else step{level - 1}(x)\n"
    assert new_lines(f"{helpers}{FAULT}\nif False:\n    step24(w)") == ["y = y + 1"]


def test_containers_that_may_hold_each_other_end_the_proof():
    nesting = "net = nn.Identity()\n" + "net = nn.Sequential(net, nn.Linear(4, 4), nn.Tanh())\n" * 12
    before, after = fixed(f"{nesting}y = net(w)\ny += 1\ny.sum().backward()", unsafe=False)
    assert after == before


def ring(solver, size, asked):
    def members(position):
        def answer():
            asked.append(position)
            return {position} | members((position + 1) % size)

        return solver.solve(position, answer)

    return members


def test_each_question_in_a_cycle_gets_the_whole_answer():
    members = ring(fixpoint.Solver(), 20, asked := [])
    assert members(0) == set(range(20))
    count = len(asked)
    assert all(members(position) == set(range(20)) for position in range(20))
    assert len(asked) == count


def test_a_search_that_is_given_up_leaves_no_partial_answer(monkeypatch):
    members = ring(fixpoint.Solver(), 20, [])
    with monkeypatch.context() as patch, pytest.raises(Unproven):
        patch.setattr(fixpoint, "LIMITS", Limits(origins=250))
        members(0)
    assert members(10) == set(range(20))


@pytest.mark.parametrize("is_quiet", [True, False])
def test_no_repair_is_tried_for_a_summary_that_is_not_printed(tmp_path, monkeypatch, is_quiet):
    tried = []
    monkeypatch.setattr("gradlint.runner.repair._offers", lambda *given: tried.extend(given[-1]) or ())
    write(tmp_path, {"bug.py": BUG})
    done = in_process(tmp_path, "--output-format", "concise", *["--quiet"] * is_quiet, ".")
    assert places(done.stdout) == ["bug.py:5:1 GL101"]
    assert bool(tried) != is_quiet
