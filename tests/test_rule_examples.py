"""The bad and the good example of each rule's page, under gradlint and under torch."""

import re

import pytest
from commandline import found, gradlint, write

from gradlint.rules import RULES

# What torch says to each bad example. The others run.
ERRORS = {
    "GL001": "Missing parentheses",
    "GL101": "modified by an inplace operation",
    "GL102": "modified by an inplace operation",
    "GL103": "through the graph a second time",
    "GL201": "leaf Variable that requires grad",
    "GL202": "is a view and is being modified inplace",
    "GL203": "more than one element of the written-to tensor",
    "GL204": "functions with out=... arguments",
    "GL205": "Inference tensors cannot be saved",
}
FIXABLE = [code for code in RULES if code != "GL001"]


def example(code, heading):
    return re.search(rf"## {heading}\n\n```python\n(.*?)```", RULES[code].page, re.DOTALL)[1]


def execute(source):
    pytest.importorskip("torch")
    namespace = {}
    exec(source, namespace)
    return namespace


def options(code):
    return ["--no-cache", *(["--extend-select", code] if RULES[code].opt_in else [])]


@pytest.mark.parametrize("code", RULES)
def test_gradlint_reports_only_the_bad_example(code, tmp_path):
    write(tmp_path, {"bad.py": example(code, "Bad"), "good.py": example(code, "Good")})
    assert [re.sub(r":\d+", "", each) for each in found(tmp_path, *options(code))] == [f"bad.py {code}"]


@pytest.mark.parametrize("code", FIXABLE)
def test_the_fix_is_as_safe_as_the_page_says(code, tmp_path):
    bad = example(code, "Bad")
    write(tmp_path, {"bad.py": bad})
    safe = "## Fix\n\nSafe" in RULES[code].page
    assert gradlint(tmp_path, "--fix", *options(code)).returncode == (0 if safe else 1)
    if not safe:
        assert (tmp_path / "bad.py").read_text() == bad
        assert gradlint(tmp_path, "--fix", "--unsafe-fixes", *options(code)).returncode == 0
    assert (tmp_path / "bad.py").read_text() == example(code, "Good")


@pytest.mark.parametrize("code", RULES)
def test_torch_agrees(code):
    execute(example(code, "Good"))
    if code in ERRORS:
        with pytest.raises((RuntimeError, SyntaxError), match=ERRORS[code]):
            execute(example(code, "Bad"))
    else:
        execute(example(code, "Bad"))


def test_the_hidden_write_gives_a_wrong_gradient():
    gradients = [execute(example("GL104", heading))["weight"].grad.tolist() for heading in ("Bad", "Good")]
    assert gradients == [[20.0] * 3, [2.0] * 3]


def test_the_caller_write_changes_the_argument():
    torch = pytest.importorskip("torch")
    for heading, expected in (("Bad", [-1.0, 1.0]), ("Good", [1.0, 3.0])):
        batch = torch.tensor([1.0, 3.0])
        execute(example("GL902", heading))["centre"](batch)
        assert batch.tolist() == expected
