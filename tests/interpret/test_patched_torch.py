"""A program that patches torch runs its own code in the place of torch's."""

import collections

import pytest
from judged import agree, program

PATCHES = {
    "a class": "old = nn.ReLU\nnn.ReLU = lambda _: old(WANTED)MARK\nact = nn.Sequential(nn.ReLU(not WANTED))",
    "a function": "old = F.relu\nF.relu = lambda h, inplace: old(h, WANTED)MARK\nact = lambda h: F.relu(h, not WANTED)",
    "a method of a layer": "nn.ReLU.forward = lambda self, h: F.relu(h, WANTED)MARK\nact = nn.ReLU(not WANTED)",
    "a method of all modules": "nn.Module.rectify = lambda self, h: F.relu(h, WANTED)MARK\nact = net.rectify",
    "a name that was imported before": "from torch.nn.functional import relu\nF.relu = lambda h, _: h\n"
    "def act(h):\n    return relu(h, WANTED)MARK",
    "a name that is imported afterwards": "old = F.relu\nF.relu = lambda h, _: old(h, WANTED)MARK\n"
    "from torch.nn.functional import relu\nact = lambda h: relu(h, not WANTED)",
    "a hook for all modules": "def copy(layer, given):\n    return given if WANTED else given[0].clone()\n"
    "nn.modules.module.register_module_forward_pre_hook(copy)\nact = nn.Sequential(nn.ReLU(True))MARK",
    "a wrapper without source": "import typing\nF.relu = typing.final(F.relu)\nact = lambda h: F.relu(h, WANTED)MARK",
}
HEAD = "import torch.nn.functional as F\n"
TRAIN = "\nact(net(x).sigmoid()).sum().backward()"


@pytest.fixture(autouse=True)
def restored(monkeypatch):
    nn = pytest.importorskip("torch").nn
    for owner, name in ((nn.ReLU, "forward"), (nn, "ReLU"), (nn.functional, "relu"), (nn.Module, "rectify")):
        monkeypatch.setattr(owner, name, getattr(owner, name, None), raising=False)
    monkeypatch.setattr(nn.modules.module, "_global_forward_pre_hooks", collections.OrderedDict())


@pytest.mark.parametrize("wanted", [True, False])
@pytest.mark.parametrize("name", PATCHES)
def test_agrees_with_torch(tmp_path, name, wanted):
    patch = PATCHES[name].replace("WANTED", str(wanted)).replace("MARK", "  # fails" * wanted)
    agree(tmp_path, program(HEAD + patch + TRAIN))


@pytest.mark.parametrize("wanted", [True, False])
def test_a_patch_that_is_imported(tmp_path, wanted):
    patch = f"{HEAD}old = F.relu\nF.relu = lambda h, inplace: old(h, {wanted})" + "  # fails" * wanted
    main = f"{HEAD}import patch\nact = lambda h: F.relu(h, {not wanted}){TRAIN}"
    agree(tmp_path, {"patch.py": patch, **program(main)})


SAVED = {
    "a function": ("F.relu", "lambda h, inplace: old(h.clone(), inplace)"),
    "a method": ("nn.ReLU.forward", "lambda self, h: old(self, h.clone())"),
}


@pytest.mark.parametrize("steps", ["apply()", "apply(); patch.undo()"])
@pytest.mark.parametrize("name", SAVED)
def test_a_saved_original_is_older_than_the_patch_that_a_function_makes(tmp_path, name, steps):
    target, wrapper = SAVED[name]
    patch = f"from torch import nn\n{HEAD}old = {target}\n"
    patch += f"def apply():\n    {target} = {wrapper}\ndef undo():\n    {target} = old"
    act = "lambda h: F.relu(h, True)" if name == "a function" else "nn.Sequential(nn.ReLU(True))"
    main = f"{HEAD}import patch\npatch.{steps}\nact = {act}" + "  # fails" * ("undo" in steps)
    agree(tmp_path, {"patch.py": patch, **program(main + TRAIN)})


def test_a_patch_that_is_undone_under_another_name(tmp_path):
    patch = "import torch\nfrom torch import nn\nold = torch.nn.ReLU\nnn.ReLU = lambda: old(True)\ntorch.nn.ReLU = old"
    agree(tmp_path, {"patch.py": patch, **program(f"import patch\nact = nn.ReLU(){TRAIN}")})


def test_a_method_that_is_deleted_again(tmp_path):
    patch = "nn.ReLU.__call__ = lambda self, h: h\ndel nn.ReLU.__call__\nact = nn.Sequential(nn.ReLU(True))  # fails"
    agree(tmp_path, program(patch + TRAIN))


def test_a_patch_ends_with_its_program(tmp_path):
    patched = program(f"nn.ReLU.forward = lambda self, h: h.relu()\nact = nn.ReLU(True){TRAIN}")["main.py"]
    agree(tmp_path, {"a.py": patched, **program(f"act = nn.Sequential(nn.ReLU(True))  # fails{TRAIN}")})


@pytest.mark.parametrize("module", ["numbers", "missing_extension"])
def test_a_patch_in_the_fallback_for_an_import(tmp_path, module):
    mark = "  # fails" * (module != "numbers")
    main = f"{HEAD}try:\n    import {module}\nexcept ImportError:\n    F.relu = lambda h: h.relu_(){mark}\nact = F.relu"
    agree(tmp_path, program(main + TRAIN))
