"""Small programs, checked by gradlint and run under torch. A comment such as `# GL101` marks a line to be reported."""

import re
from textwrap import dedent

import pytest

from gradlint.rules import RULES
from gradlint.runner.check import Checker, Task
from gradlint.source.document import document_from_text

HEAD = """\
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

w = torch.randn(4, 4, requires_grad=True)
c = torch.randn(4, 4)
"""
CODES = tuple(code for code, rule in RULES.items() if not rule.opt_in)


def each(**snippets):
    """Parametrizes `source` with these snippets, after the common head."""
    sources = [HEAD + dedent(snippet).lstrip("\n") for snippet in snippets.values()]
    return pytest.mark.parametrize("source", sources, ids=list(snippets))


def findings(source):
    document = document_from_text("/example/main.py", re.sub(r"  # GL\d+", "", source))
    return Checker().check(Task(document.path, CODES), {document.path: document}).findings


def verdict_of_last_write(source):
    document = document_from_text("/example/main.py", source)
    verdicts = Checker().check(Task(document.path, CODES, audit=True), {document.path: document}).verdicts
    return max(verdicts, key=lambda each: each.span.line).verdict


def marks(source):
    return [
        (number, mark[1])
        for number, line in enumerate(source.split("\n"), 1)
        if (mark := re.search(r"# (GL\d+)", line))
    ]


def assert_reported(source):
    reported = [(finding.span.line, finding.code) for finding in findings(source)]
    assert reported == marks(source), reported


def assert_agreement(source):
    """gradlint reports the marks, and torch raises their error, gives a wrong gradient, or works if there are none."""
    assert_reported(source)
    pytest.importorskip("torch")
    from tests.differential.compare import CODES as BY_KIND
    from tests.differential.oracle import judge, run

    codes = {code for _, code in marks(source)}
    outcome = run(source) if "torch.func" in source else judge(source)  # which refuses saved-tensor hooks
    if "GL206" in codes:
        assert re.search("vmap: .*is not possible|would mutate a captured Tensor", outcome.message)
    elif codes:
        assert codes & BY_KIND.get(outcome.kind, set()), (outcome.kind, outcome.message)
    else:
        assert outcome.kind == "runs", outcome.message
