"""What a module does as it is imported, and what other modules do to it, decides whether its write does harm."""

import pytest
from judged import agree, program

TORCH = "import torch\nfrom torch import nn\n"
BLOCK = """
class Block(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.act = nn.ReLU(inplace=INPLACE)
    def forward(self, x):
        return self.act(super().forward(x).sigmoid())
"""
TRAIN = "Block()(x).sum().backward()"
PLAIN = TORCH + "class Block(nn.Linear):\n    def __init__(self): super().__init__(3, 3)\n"
REPLACEMENT = "def forward(self, x):\n    return nn.functional.linear(x, self.weight).sigmoid().WRITE\n"
SETTINGS = {
    "a loop": "SETTINGS = {'inplace': not WANTED}\nfor key in SETTINGS:\n    SETTINGS[key] = WANTED",
    "a helper": "SETTINGS = {'inplace': not WANTED}\ndef edit(given): given['inplace'] = WANTED\nedit(SETTINGS)",
}
PATCHES = {
    "in its own module": {"model.py": f"{PLAIN}{REPLACEMENT}Block.forward = forward"},
    "with setattr": {"model.py": f"{PLAIN}{REPLACEMENT}setattr(Block, 'forward', forward)"},
    "in a module that is only imported": {
        "patch.py": f"{TORCH}import model\n{REPLACEMENT}model.Block.forward = forward"
    },
}


def model(inplace, fails):
    return TORCH + BLOCK.replace("INPLACE", inplace).rstrip() + "  # fails" * fails


@pytest.mark.parametrize("wanted", [True, False])
@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_that_is_edited_at_import(tmp_path, name, wanted):
    files = {
        "settings.py": SETTINGS[name].replace("WANTED", str(wanted)),
        "model.py": "from settings import SETTINGS\n" + model("SETTINGS['inplace']", wanted),
    }
    agree(tmp_path, files | program(f"from model import Block\n{TRAIN}"))


@pytest.mark.parametrize("wanted", [True, False])
def test_a_global_that_the_program_assigns(tmp_path, wanted):
    files = {"model.py": f"INPLACE = {not wanted}\n" + model("INPLACE", wanted)}
    agree(tmp_path, files | program(f"import model\nmodel.INPLACE = {wanted}\nmodel.{TRAIN}"))


@pytest.mark.parametrize("first", [True, False])
def test_an_assignment_does_not_reach_a_name_that_was_imported_before(tmp_path, first):
    files = {
        "settings.py": f"INPLACE = {first}",
        "model.py": "from settings import INPLACE\n" + model("INPLACE", first),
    }
    agree(tmp_path, files | program(f"import model, settings\nsettings.INPLACE = {not first}\nmodel.{TRAIN}"))


@pytest.mark.parametrize("write", ["add_(1)  # fails", "add(1)"])
@pytest.mark.parametrize("name", PATCHES)
def test_a_method_that_is_replaced_at_import(tmp_path, name, write):
    files = {"model.py": PLAIN, "patch.py": ""} | {k: v.replace("WRITE", write) for k, v in PATCHES[name].items()}
    agree(tmp_path, files | program(f"import patch\nfrom model import Block\n{TRAIN}"))


@pytest.mark.parametrize(
    "freezing",
    [
        "for each in teacher.parameters():\n    each.requires_grad = False",
        "def freeze(model):\n    model.requires_grad_(False)\nfreeze(teacher)",
    ],
)
def test_a_model_that_is_frozen_at_import(tmp_path, freezing):
    main = "from shared import teacher\nteacher.weight.mul_(2)\nnet(teacher(x)).sum().backward()"
    agree(tmp_path, {"shared.py": f"{TORCH}teacher = nn.Linear(3, 3)\n{freezing}", **program(main)})


def test_a_name_that_a_with_block_assigns_again_loses_its_first_value(tmp_path):
    shared = f"{TORCH}h = torch.ones(3, requires_grad=True).exp()\nwith torch.no_grad():\n    h = h + 1"
    main = "from shared import h\nfor _ in range(2):\n    net(h).sum().backward()"
    agree(tmp_path, {"shared.py": shared, **program(main)})
