"""Findings depend on what a program does: not on its length, its names or the files that hold it."""

import re
from argparse import Namespace
from collections import Counter
from pathlib import Path

import pytest
from commandline import write
from samples import CASES, FIXTURES, PROGRAMS

import gradlint

pytest.importorskip("tomllib", reason="the scorer needs Python 3.11")
import cases
import reshape

pytestmark = pytest.mark.usefixtures("without_repairs")
ORIGIN = re.compile(r"# from (\S+:\d+)$")


def files_in(folder):
    own = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder).as_posix(): path.read_text() for path in own}


def findings(files, folder):
    write(folder, {"pyproject.toml": "", **files})
    found = gradlint.check_path(folder)
    return [(Path(each.location.path).relative_to(folder).as_posix(), each.location.line, each.code) for each in found]


def assert_findings_survive(files, folder):
    """Each reported line carries its place along in a comment."""
    original = findings(files, folder / "original")
    lines = {name: text.split("\n") for name, text in files.items()}
    for name, line in {(name, line) for name, line, _ in original}:
        lines[name][line - 1] += f"  # from {name}:{line}"
    moved = reshape.rebuilt({name: "\n".join(own) for name, own in lines.items()})
    found = []
    for name, line, code in findings(moved, folder / "rebuilt"):
        text = moved[name].split("\n")[line - 1]
        found.append((origin[1] if (origin := ORIGIN.search(text)) else f"{name}:{line} {text}", code))
    assert Counter(found) == Counter((f"{name}:{line}", code) for name, line, code in original), folder


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.relative_to(FIXTURES).as_posix())
def test_a_program_padded_packaged_launched_and_renamed(program, tmp_path):
    assert_findings_survive(files_in(program) if program.is_dir() else {"main.py": program.read_text()}, tmp_path)


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.name)
def test_a_case_padded_packaged_launched_and_renamed(case, tmp_path):
    with cases.programs(Namespace(data=case.parent, only=case.name), *cases.SIDES) as (_, laid):
        for program in laid:
            assert_findings_survive(files_in(program.folder), tmp_path / program.side)


NAMED_LAYER = """
import torch
from torch import nn

class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Module()
        {0} = nn.Linear(4, 4)

    def forward(self, x):
        coverage = torch.zeros_like(x)
        scores = {0}(coverage)
        coverage += scores
        return scores
"""


@pytest.mark.parametrize(
    "layer",
    [
        *("self.plain", "self.cov", "self.softmax", "self.expand", "self.sub", "self.split", "self.item"),
        *("self.inner.relu", "self.inner.mean", "self.inner.squeeze", "self.inner.sub", "self.inner.mul"),
    ],
)
def test_a_layer_may_be_named_like_a_method_of_tensors(tmp_path, layer):
    assert findings({"model.py": NAMED_LAYER.format(layer)}, tmp_path) == [("model.py", 14, "GL101")]
