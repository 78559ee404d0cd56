"""A definition is parsed apart from its file, and must mean what it does there."""

import pytest
from judged import agree, lay_out, program, run_main

from gradlint.cli import main

LAST_LINES = {
    "a function": "def scale(y):\n    return y * 2\\\n",
    "a method": "class Scale:\n    def of(self, y):\n        return y * 2 \\\n\nscale = Scale().of",
    "an assignment": "scale = lambda y: y * 2 \\\n",
    "another statement": "if x is not None:\n    scale = lambda y: y * 2 \\\n",
}


@pytest.mark.parametrize("kind", LAST_LINES)
def test_a_stray_backslash_is_closed_by_the_blank_line_after_it(kind, tmp_path):
    steps = "\ny = scale(net(x)).exp()\ny += 1  # fails\ny.sum().backward()\n"
    agree(tmp_path, program(LAST_LINES[kind] + steps))


@pytest.mark.parametrize(
    "statement",
    [
        "return(y if y.ndim else None)",
        "assert(y.ndim if y.ndim else 1); return y",
        "return(lambda:y)()",
        "return.5 * y",
        "return[y for _ in(y if y.ndim else())if(lambda:y)][0]",
        "return y.ndim and(y if y.ndim else None)",
    ],
)
def test_a_keyword_needs_no_space_beside_it(statement, tmp_path):
    steps = "y = same(net(x)).exp()\ny += 1  # fails\ny.sum().backward()\n"
    agree(tmp_path, program(f"def same(y):\n    {statement}\n{steps}"))


def test_a_repair_beside_such_a_keyword_keeps_its_spelling(tmp_path):
    steps = "def f(y):\n    y = y.exp()\n    if(y.ndim if y.ndim else 1):y.add_(1)\n    return(y if y.ndim else y)\n"
    before = program(steps + "f(net(x)).sum().backward()\n")["main.py"]
    lay_out(tmp_path, {"main.py": before})
    assert main(["--fix", "--no-cache", str(tmp_path)]) == 0
    after = (tmp_path / "main.py").read_text()
    assert "if(y.ndim if y.ndim else 1):y" in after and "return(y if y.ndim else y)" in after
    run_main(tmp_path)
