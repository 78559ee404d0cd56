"""The benchmark's generated models hold exactly one bug, as torch sees it."""

from types import SimpleNamespace

import pytest
from benchmarks import programs

import gradlint

torch = pytest.importorskip("torch")


def train(source, flag):
    names = {}
    exec(source, names)
    options = SimpleNamespace(**{f"flag_{index}": flag for index in range(5)})
    names["Model"]()(torch.randn(2, 4), options).sum().backward()


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("program", [programs.long, programs.branching, programs.deep])
def test_only_the_planted_write_breaks_backward(program, flag):
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        train(program(5), flag)
    train(program(5).replace("gate.mul_(2)", "pass"), flag)


@pytest.mark.parametrize(("program", "size"), [(programs.long, 500), (programs.branching, 100), (programs.deep, 30)])
def test_the_planted_write_is_found_at_the_largest_size(tmp_path, program, size, without_repairs):
    (tmp_path / "model.py").write_text(program(size))
    assert [each.code for each in gradlint.check_path(tmp_path)] == ["GL101"]
