"""Small projects on which gradlint must agree with torch. `# fails` marks the line to report."""

import contextlib
import importlib
import runpy
import sys
import textwrap
from unittest import mock

import pytest
from commandline import write

from gradlint import check_path

PRELUDE = """\
import torch
from torch import nn

net = nn.Linear(3, 3)
x = torch.ones(2, 3)
"""
AUTOGRAD_ERRORS = "inplace operation|a second time|leaf Variable|is a view and|more than one element"


def program(body):
    return {"main.py": PRELUDE + textwrap.dedent(body)}


def unseen(driver):
    """A program that torch runs and gradlint cannot read."""
    return program(f"exec(bytes.fromhex('{driver.encode().hex()}'))")


def lay_out(folder, files):
    """Write the project, and return its marked lines."""
    files = {"pyproject.toml": "", **{name: textwrap.dedent(text) for name, text in files.items()}}
    write(folder, files)
    lines = ((name, number, line) for name, text in files.items() for number, line in enumerate(text.split("\n"), 1))
    return {(name, number) for name, number, line in lines if line.endswith("# fails")}


def reported(folder, options=None):
    findings = check_path(folder, options)
    assert [each.message for each in findings if each.code == "GL001"] == []
    return {(each.location.path.removeprefix(f"{folder}/"), each.location.line) for each in findings}


def run_main(folder, arguments=(), import_path=()):
    pytest.importorskip("torch")
    importlib.invalidate_caches()
    try:
        with (
            pytest.MonkeyPatch.context() as patch,
            mock.patch.object(sys, "argv", ["main.py", *arguments]),
            mock.patch.object(sys, "path", [str(folder), *map(str, import_path), *sys.path]),
        ):
            patch.chdir(folder)
            runpy.run_path("main.py", run_name="__main__")
    finally:
        for name, module in list(sys.modules.items()):
            own = vars(module) if hasattr(module, "__dict__") else {}
            if str(folder) in str((own.get("__file__"), own.get("__path__"))):
                del sys.modules[name]


def agree(folder, files, arguments=(), import_path=()):
    """gradlint reports just the marked lines, and torch raises just if there are some."""
    marked = lay_out(folder, files)
    assert reported(folder) == marked
    with pytest.raises(RuntimeError, match=AUTOGRAD_ERRORS) if marked else contextlib.nullcontext():
        run_main(folder, arguments, import_path)
