"""No path is dropped unseen, and none is made up."""

import time

import libcst
import pytest
from judged import PRELUDE, agree, lay_out, program, reported

from gradlint.source import lower

PROGRAMS = {
    "a setting that is true and not True": """
        import os
        mode = os.path.normpath("soft")
        h = net(x).relu()
        if mode in (True, "plain"):
            h = h + 1
        elif mode and mode.startswith("soft"):
            h += 1  # fails
        h.sum().backward()
    """,
    "a name that is tested for its truth and its value": """
        import os
        mode = os.path.normpath("soft")
        h = net(x).relu()
        if mode:
            h = h.clone()
        if mode == "soft":
            h += 1
        h.sum().backward()
    """,
    "a rate that is tested for its truth and its sign": """
        import json
        rate = json.loads('{"rate": 0.5}')["rate"]
        h = net(x).relu()
        if rate:
            h = h.clone()
        if rate > 0:
            h += 1
        h.sum().backward()
    """,
    "a rate that is false and below a bound": """
        import json
        rate = json.loads("0")
        h = net(x).relu()
        if rate:
            h = h.clone()
        if rate < 1:
            h += 1  # fails
        h.sum().backward()
    """,
    "an attribute that only some paths set": """
        import os
        class Judge:
            def loss(self, made):
                return net(made.detach()).sum()
        class Pair:
            def __init__(self, learns):
                if learns:
                    self.judge = Judge()
        made = net(x).tanh()
        Pair(os.path.isdir(".")).judge.loss(made).backward()
        made.sum().backward()
    """,
    "a flag that is tested in two ways": """
        import os
        copies = os.path.isdir(".")
        h = net(x).relu()
        if copies == True:
            h = h.clone()
        if copies:
            h += 1
        h.sum().backward()
    """,
    "fallback for a failed import": """
        FUSED = False
        try:
            import no_such_kernels
            FUSED = True
        except ImportError:
            pass
        h = net(x).relu()
        if not FUSED:
            h += 1  # fails
        h.sum().backward()
    """,
    "fallback for an unknown call": """
        import operator
        h = net(x).relu()
        try:
            out = operator.methodcaller("fused")(h)
        except AttributeError:
            out = h.add_(1)  # fails
        out.sum().backward()
    """,
    "repair after a numerical failure": """
        h = net(torch.zeros(3, 3)).sigmoid()
        try:
            factor = torch.linalg.cholesky(-h)
        except RuntimeError:
            h += 9 * torch.eye(3)  # fails
            factor = torch.linalg.cholesky(h)
        factor.sum().backward()
    """,
    "fallback for a statement that cannot fail": """
        h = net(x).relu()
        try:
            out = h.clone()
        except AttributeError:
            out = h
        out += 1
        out.sum().backward()
    """,
    "handler that only reports": """
        h = x
        for _ in range(3):
            h = net(h).tanh()
            h.sum().backward()
            try:
                h = h.detach()
            except RuntimeError as error:
                print(error)
    """,
    "call in a formatted field": """
        h = net(x).relu()
        print(f"{h.mul_(2).sum():.3f}")  # fails
        h.sum().backward()
    """,
    "name with a padded number": """
        layers = {"act01": nn.ReLU(), "act1": nn.GELU()}
        h = layers[f"act{1:02d}"](net(x))
        h += 1  # fails
        h.sum().backward()
    """,
    "name that a pattern binds": """
        h = net(x).relu()
        match [h.clone()]:
            case [h]:
                h += 1
                h.sum().backward()
    """,
    "subject that a pattern binds": """
        match net(x).relu():
            case torch.Tensor() as h:
                h += 1  # fails
                h.sum().backward()
    """,
    "error that pytest expects": """
        import pytest
        h = net(x).relu()
        h += 1
        with pytest.raises(RuntimeError):
            h.sum().backward()
    """,
    "error that unittest expects, and one that it does not": """
        import unittest
        with unittest.TestCase().assertRaises(RuntimeError):
            net.bias.add_(1)
        net.weight.add_(1)  # fails
        net(x).sum().backward()
    """,
    "error that is suppressed, and one that is not": """
        import contextlib
        with contextlib.suppress(RuntimeError):
            net.bias.add_(1)
        with contextlib.suppress(KeyError):
            net.weight.add_(1)  # fails
    """,
    "context that is only called suppress": """
        suppress = lambda _: torch.no_grad()
        with suppress(KeyError):
            net.weight.add_(1)
    """,
    "sum of lists that a subclass makes": """
        class Parts(list):
            def concat(self, other):
                return super().__add__(other)
        both = Parts([x]).concat([net(x)])
        loss = (both[1] * net.bias).sum()
        both[0] = x
        loss.backward()
    """,
    "part of a file's name": """
        import os, sys
        name, h = os.path.basename(sys.argv[0]), net(x)
        if name.split("_")[0] == "relu":
            h = h.relu()
        if name.split("_")[0] == "plain":
            h += 1
        h.sum().backward()
    """,
    "global that is set by its name": """
        SHIFTS = SCALES = False
        globals().update(SHIFTS=True)
        h = net(x).relu()
        if SCALES:
            h *= 2
        if SHIFTS:
            h += 1  # fails
        h.sum().backward()
    """,
    "text searched twice": """
        import platform
        mode = platform.node()
        h = net(x)
        if mode.find("relu") >= 0 or mode.lower().startswith("r"):
            h = h.relu()
        if mode.find("relu") < 0 and not mode.lower().startswith("r"):
            h += 1
        h.sum().backward()
    """,
    "exit after training": """
        import random, sys
        def train():
            h = net(x).relu()
            h += 1  # fails
            h.sum().backward()
            sys.exit(0)
        if random.random() < 2:
            train()
    """,
    "exception after training": """
        import random
        if random.random() < 2:
            h = net(x).relu()
            h += 1  # fails
            h.sum().backward()
            raise SystemExit
    """,
    "exit before training": """
        import os, random
        h = net(x).relu()
        if random.random() > 2:
            h += 1
            os._exit(0)
        h.sum().backward()
    """,
    "setting read twice": """
        import os
        h = net(x).relu() if os.getenv("RECTIFY") else net(x)
        if not os.getenv("RECTIFY"):
            h += 1
        h.sum().backward()
    """,
    "number compared in two ways": """
        import random
        n = random.randint(1, 3)
        h = net(x).relu() if n - 1 > 0 else net(x)
        if n == 1:
            h += 1
        h.sum().backward()
    """,
}
BUG = "h = net(x).relu()\nh += 1  # fails\nh.sum().backward()\n"


@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_torch(tmp_path, name):
    agree(tmp_path, program(PROGRAMS[name]))


@pytest.mark.skipif(not hasattr(libcst, "LazyImport"), reason="this LibCST does not parse Python 3.15")
def test_lazy_import_is_an_import(tmp_path):
    source = (PRELUDE + BUG).replace("import torch", "lazy import torch").replace("from torch", "lazy from torch")
    marked = lay_out(tmp_path, {"main.py": source})
    assert reported(tmp_path) == marked


def test_unknown_statement_forgets_the_names_in_it(tmp_path, monkeypatch):
    monkeypatch.delitem(lower._STATEMENTS, libcst.AnnAssign)
    agree(tmp_path, program("h = net(x).relu()\nh: object = h.clone()\nh += 1\nh.sum().backward()\n"))


@pytest.mark.parametrize(
    "odd",
    [
        "round(1, -10**9)",
        f"f'{{0x{'f' * 9000}}}'",
        "str(int('9' * 64) ** 64 ** 64)",
        "f'{1:1000000000}', '{:{}}'.format(1, 10**9), '%1000000000d' % 1, '%.1000000000f' % 1",
        f"'{'a' * 200_000}'.replace('', '{'b' * 200_000}')",
        "t = ()\n" + "t = (t, t)\n" * 60 + "{t: 1}",
        "[i for i in range(10**18) if i % 10**17 == 7 or i * 1e308 > 1e999]",
        "(-1) ** 0.5 < 1, 1 << 10**9, 10.0 ** 400, int(1e999), len(range(-10**19, 10**19))",
    ],
    ids=lambda source: source[:20],
)
def test_odd_source_gets_a_quick_answer(tmp_path, odd):
    marked, start = lay_out(tmp_path, {"main.py": f"{PRELUDE}{odd}\n{BUG}"}), time.process_time()
    assert reported(tmp_path) == marked
    assert time.process_time() - start < 5


@pytest.mark.parametrize(("sizes", "mark"), [("", "  # fails"), ("0, 1", "")])
def test_an_empty_random_draw_passes_no_test(tmp_path, sizes, mark):
    body = f"""
    import contextlib, numpy
    h = net(x).exp()
    with contextlib.suppress(ValueError):
        if numpy.random.rand({sizes}) < 2:
            h += 1{mark}
    h.sum().backward()
    """
    agree(tmp_path, program(body))
