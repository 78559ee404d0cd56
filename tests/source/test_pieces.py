"""A definition is parsed apart from its file, and must mean what it does there."""

import pytest
from judged import agree, program

LAST_LINES = {
    "a function": "def scale(y):\n    return y * 2\\\n",
    "a method": "class Scale:\n    def of(self, y):\n        return y * 2 \\\n\nscale = Scale().of",
    "an assignment": "scale = lambda y: y * 2 \\\n",
    "another statement": "if x is not None:\n    scale = lambda y: y * 2 \\\n",
}


@pytest.mark.parametrize("kind", LAST_LINES)
def test_a_stray_backslash_before_a_blank_line_ends(kind, tmp_path):
    steps = "\ny = scale(net(x)).exp()\ny += 1  # fails\ny.sum().backward()\n"
    agree(tmp_path, program(LAST_LINES[kind] + steps))
