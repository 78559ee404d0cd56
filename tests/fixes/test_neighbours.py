"""A file that gets at a model without importing it has a say in its fixes, though it is not being checked."""

import json

import pytest
from commandline import in_process, write

from gradlint.model.limits import LIMITS

MODEL = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.act = nn.Tanh()

    def forward(self, x):
        y = self.act(self.fc(x))
        y += 1
        return y
"""
TRAIN = "import torch\nfrom nets.small import Net\nNet()(torch.ones(2, 3)).sum().backward()\n"
HOOK = "seen = []\nmodel.act.register_forward_hook(lambda layer, given, y: seen.append(y))\n"
USERS = {
    "a pickle that is hooked": {"tools/show.py": f"import pickle\nmodel = pickle.load(open('net.pt', 'rb'))\n{HOOK}"},
    "a whole model that is edited": {
        "tools/strip.py": "import torch\nmodel = torch.load('net.pt', weights_only=False)\n"
        "model.fc = model.act = torch.nn.Identity()\n"
    },
    "a path in a string": {"tools/show.py": f"from pydoc import locate\nmodel = locate('nets.small.Net')()\n{HOOK}"},
    "a file's path": {"tools/show.py": f"import runpy\nmodel = runpy.run_path('nets/small.py')['Net']()\n{HOOK}"},
    "a path in parts": {
        "tools/show.py": "import os, runpy\npath = os.path.join('nets', 'small.py')\n"
        f"model = runpy.run_path(path)['Net']()\n{HOOK}"
    },
    "a fixture": {
        "tests/conftest.py": "import pytest\nfrom nets.small import Net\n"
        "@pytest.fixture\ndef model():\n    return Net()\n",
        "tests/test_net.py": "def test_features(model):\n    " + HOOK.replace("\n", "\n    "),
    },
}


def is_rewritten(folder, others):
    write(folder, {"pyproject.toml": "", "nets/__init__.py": "", "nets/small.py": MODEL, "train.py": TRAIN, **others})
    in_process(folder, "--no-cache", "--fix", "nets", "train.py")
    return (folder / "nets" / "small.py").read_text() != MODEL


@pytest.mark.parametrize("name", USERS)
def test_a_user_without_an_import_vetoes_the_fix(name, tmp_path):
    assert not is_rewritten(tmp_path, USERS[name])


@pytest.mark.parametrize("statement", ["import nets.small", "try:\n    import nets.small\nexcept OSError:\n    pass"])
def test_a_user_with_a_dotted_import_vetoes_the_fix(statement, tmp_path):
    assert not is_rewritten(tmp_path, {"tools/show.py": f"{statement}\nmodel = nets.small.Net()\n{HOOK}"})


def test_a_hook_on_an_unrelated_model_has_no_say(tmp_path):
    assert is_rewritten(tmp_path, {"tools/show.py": f"import timm\nmodel = timm.create_model('resnet18')\n{HOOK}"})


@pytest.mark.parametrize(("importers", "is_safe"), [(10, True), (LIMITS.neighbours, False)])
def test_no_fix_is_safe_where_more_files_have_a_say_than_are_read(tmp_path, importers, is_safe):
    others = {f"tools/use{number}.py": "from nets import small\n" for number in range(importers)}
    assert is_rewritten(tmp_path, others) == is_safe


GATED = """\
import torch
def step(x, gate):
    y = x * gate
    if torch.is_tensor(gate):
        gate.mul_(2)
    return y
"""
STEP = "step(torch.ones(3, requires_grad=True), torch.ones(3)).sum().backward()\n"
START = "import torch\nw = torch.ones(3, requires_grad=True)\ny = w.exp()"


def notebook(*sources):
    cells = [{"cell_type": "code", "metadata": {}, "outputs": [], "source": source} for source in sources]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5})


@pytest.mark.parametrize(
    ("others", "is_guarded"),
    [
        ({"a.ipynb": notebook("from gated import step", "%matplotlib inline")}, False),
        ({"a.ipynb": notebook("from gated import step", "%timeit step(1, 2.0)")}, True),
        ({"a.ipynb": notebook("%run gated.py", "step(1, 2.0)")}, True),
        ({"hubconf.py": "from gated import step\ndef stepper():\n    return step\n"}, True),
    ],
)
def test_a_caller_that_no_code_shows_may_pass_anything(tmp_path, others, is_guarded):
    train = f"import torch\nfrom gated import step\n{STEP}"
    write(tmp_path, {"pyproject.toml": "", "gated.py": GATED, "train.py": train, **others})
    in_process(tmp_path, "--no-cache", "--fix", "gated.py", "train.py")
    assert ("(gate.clone() if " if is_guarded else "x * gate.clone()\n") in (tmp_path / "gated.py").read_text()


@pytest.mark.parametrize("cells", [["flat = y.view(-1)\ny += 1", "total = %time flat.sum()"], ["%%timeit\ny.add_(1)"]])
def test_a_variable_that_a_magic_uses_is_not_assigned_anew(tmp_path, cells):
    write(tmp_path, {"pyproject.toml": "", "a.ipynb": notebook(START, *cells, "y.sum().backward()")})
    in_process(tmp_path, "--no-cache", "--fix", ".")
    assert (tmp_path / "a.ipynb").read_text() == notebook(f"{START}.clone()", *cells, "y.sum().backward()")
