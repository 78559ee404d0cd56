"""Two spellings of one project get one verdict."""

import pytest
from commandline import found
from judged import agree, lay_out, program
from small_projects import GATE, TRAINER, codes

SPOILED = "import torch\nclass Net(torch.nn.Linear):\n    def forward(self, x):\n        return x.exp().mul_(2)\n"
SERVING = "import torch\nfrom models import Net\nwith torch.no_grad():\n    Net(3, 3)(torch.ones(3))\n"


@pytest.mark.parametrize("star", ["import *", "import  *", "import \\\n    *"])
def test_a_star_import(tmp_path, star):
    assert codes(tmp_path, {"net.py": SPOILED, "models.py": f"from net {star}", "main.py": SERVING}) == ["GL903"]


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({"reset.py": "def reset(cfg):\n    cfg.doubles: bool = False"}, "GL903"),
        ({"run.sh": "# The rate doubles in each epoch.\npython train.py"}, "GL903"),
        ({"run.sh": "python train.py doubles=1"}, "GL101"),
    ],
)
def test_a_setting_that_is_only_mentioned(tmp_path, files, code):
    gate = "import kit\ncfg = kit.Node()\n" + GATE.replace("cache is not None", "cfg.get('doubles', 0)").format(mark="")
    assert codes(tmp_path, files | {"gate.py": gate, "train.py": TRAINER}) == [code]


@pytest.mark.parametrize("edit", ["import sys as system\nsystem.path", "from sys import path\npath"])
def test_the_search_path(tmp_path, edit):
    main = f"{edit}.insert(0, 'lib')\nfrom gates import gate\ny = gate(net(x))\ny *= 2  # fails\ny.sum().backward()"
    agree(tmp_path, program(main) | {"lib/gates.py": "def gate(x):\n    return x.sigmoid()"})


def test_a_registering_decorator_under_another_name(tmp_path):
    files = {
        "table.py": "KNOWN = {}\ndef register(function):\n    KNOWN[function.__name__] = function",
        "parts.py": "from table import register as known\n@known\ndef sharp(x):\n    return x.relu()",
    }
    main = "import parts, table\ny = table.KNOWN['sharp'](net(x))\ny += 1  # fails\ny.sum().backward()"
    agree(tmp_path, program(main) | files)


@pytest.mark.parametrize(("test", "first", "second"), [("FAST", True, False), ("not FAST", False, True)])
def test_the_order_of_two_arms(tmp_path, test, first, second):
    arm = "    FLAG = {}\n    OPTIONS = dict(inplace=FLAG)\n"
    settings = f"FAST = False\nif {test}:\n{arm.format(first)}else:\n{arm.format(second)}"
    main = "from settings import OPTIONS\nnn.ReLU(**OPTIONS)(net(x).sigmoid()).sum().backward()"
    agree(tmp_path, program(main) | {"settings.py": settings})


@pytest.mark.parametrize(
    "body",
    [
        "y = net(x).exp()\ny.to(torch.float32, False, True).mul_(2)\ny.sum().backward()",
        "net.apply(fn=lambda layer: layer.requires_grad_(False))\nnet.weight.mul_(2)",
        """
        scaler, optimizer = torch.amp.GradScaler("cpu"), torch.optim.SGD(net.parameters())
        loss = net(net(x)).sum()
        scaler.scale(outputs=loss).backward(retain_graph=True)
        scaler.step(optimizer=optimizer)  # fails
        loss.backward()
        """,
    ],
)
def test_an_argument_by_position_or_by_name(tmp_path, body):
    agree(tmp_path, program(body))


def test_a_patch_is_judged_by_the_programs_that_use_what_it_patches(tmp_path):
    patch = (
        "import model\ndef forward(self, x):\n    return (x * self.bias).exp().add_(1)\nmodel.Block.forward = forward"
    )
    files = {"model.py": "import torch\nclass Block(torch.nn.Linear):\n    pass", "patch.py": patch}
    lay_out(tmp_path, files | program("import patch\nfrom model import Block\nBlock(3, 3)(x).sum().backward()"))
    assert found(tmp_path, "patch.py") == found(tmp_path) == ["patch.py:3:12 GL101"]
