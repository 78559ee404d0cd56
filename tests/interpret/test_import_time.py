"""What a module does as it is imported, and what other modules do to it, decides whether its write does harm."""

import pytest
from judged import agree, program

from gradlint import check_path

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
    "a helper that names it": "SETTINGS = {'inplace': not WANTED}\ndef edit(): SETTINGS['inplace'] = WANTED\nedit()",
    "a helper that assigns it": "from base import SETTINGS as OLD\nSETTINGS = OLD\n"
    "def edit():\n    global SETTINGS\n    SETTINGS = {'inplace': WANTED}\nedit()",
    "a store into an import": "from base import SETTINGS\nSETTINGS['inplace'] = WANTED",
    "a method of an import": "from base import SETTINGS\nSETTINGS.update(inplace=WANTED)",
    "a deletion": "SETTINGS = {'inplace': not WANTED}\ndel SETTINGS['inplace']\nSETTINGS.setdefault('inplace', WANTED)",
    "a store under its first name": "_C = {'inplace': not WANTED}\nSETTINGS = _C\n_C['inplace'] = WANTED",
    "a store under another name": "SETTINGS = {'inplace': not WANTED}\ncfg = SETTINGS\ncfg['inplace'] = WANTED",
    "stores under both": "_C = {}\nSETTINGS = _C\nSETTINGS['inplace'] = not WANTED\n_C['inplace'] = WANTED",
    "a third name": "SETTINGS = {}\nb = SETTINGS\nc = b\nb['inplace'] = not WANTED\nc['inplace'] = WANTED",
    "a variable that both arms compute from another": "if False:\n    FLAG = None\n    SETTINGS = [FLAG]\n"
    "else:\n    FLAG = WANTED\n    SETTINGS = {'inplace': FLAG}",
    "a store from a changed table": "ARGS = {'rate': 1, 'inplace': WANTED}\nSETTINGS = {'rate': ARGS['rate']}\n"
    "ARGS['out'] = 'runs'\nSETTINGS['inplace'] = ARGS['inplace']",
    "a store into what a star imports": "from base import *\nSETTINGS['inplace'] = WANTED",
    "a star import": "SETTINGS = {'inplace': not WANTED}\nfrom local import *",
}
PATCHES = {
    "in its own module": {"model.py": f"{PLAIN}{REPLACEMENT}Block.forward = forward"},
    "with setattr": {"model.py": f"{PLAIN}{REPLACEMENT}setattr(Block, 'forward', forward)"},
    "beside its saved original": {
        "model.py": f"{PLAIN}{REPLACEMENT}Block.forward = forward",
        "patch.py": "import model\nsaved = model.Block.forward\nmodel.Block.forward = lambda self, x: saved(self, x)",
    },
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
        "base.py": f"SETTINGS = dict(inplace={not wanted})",
        "local.py": f"SETTINGS = dict(inplace={wanted})",
        "model.py": "from settings import SETTINGS\n" + model("SETTINGS['inplace']", wanted),
    }
    agree(tmp_path, files | program(f"from model import Block\n{TRAIN}"))


@pytest.mark.parametrize("wanted", [True, False])
def test_a_global_that_the_program_assigns(tmp_path, wanted):
    files = {"model.py": f"INPLACE = {not wanted}\n" + model("INPLACE", wanted)}
    agree(tmp_path, files | program(f"import model\nmodel.INPLACE = {wanted}\nmodel.{TRAIN}"))


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("reading", ["from settings import INPLACE", "import settings\nINPLACE = settings.INPLACE"])
@pytest.mark.parametrize("is_early", [True, False])
def test_an_assignment_reaches_only_the_modules_that_are_imported_later(tmp_path, first, reading, is_early):
    files = {"settings.py": f"INPLACE = {first}", "model.py": reading + "\n" + model("INPLACE", first != is_early)}
    steps = ["import model", f"import settings\nsettings.INPLACE = {not first}"]
    agree(tmp_path, files | program("\n".join([*steps[:: -1 if is_early else 1], f"model.{TRAIN}"])))


@pytest.mark.parametrize("first", [True, False])
def test_a_patch_that_is_imported_after_training_comes_too_late(tmp_path, first):
    files = {"model.py": f"INPLACE = {first}\n" + model("INPLACE", first)}
    files["export.py"] = f"import model\nmodel.INPLACE = {not first}"
    agree(tmp_path, files | program(f"from model import Block\n{TRAIN}\nimport export"))


def test_a_method_that_is_replaced_only_if_a_package_is_there(tmp_path):
    fused = "try:\n    import fused\n    Block.forward = fused.forward\nexcept ImportError:\n    pass"
    agree(tmp_path, {"model.py": f"{model('True', True)}\n{fused}", **program(f"from model import Block\n{TRAIN}")})


def test_a_copy_does_not_see_a_later_edit(tmp_path):
    shared = """
        import copy
        from torch import nn
        served = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid(), nn.ReLU())
        trained = copy.deepcopy(served)
        def save_memory(model):
            model[2].inplace = True
        save_memory(served)
    """
    agree(tmp_path, {"shared.py": shared, **program("from shared import trained\ntrained(x).sum().backward()")})


@pytest.mark.parametrize("write", ["add_(1)  # fails", "add(1)"])
@pytest.mark.parametrize("name", PATCHES)
def test_a_method_that_is_replaced_at_import(tmp_path, name, write):
    files = {"model.py": PLAIN, "patch.py": ""} | {k: v.replace("WRITE", write) for k, v in PATCHES[name].items()}
    agree(tmp_path, files | program(f"import patch\nfrom model import Block\n{TRAIN}"))


IMPORTS = {
    "a package's own import": ({"extras/__init__.py": "from . import patch"}, "from extras.tools import nothing"),
    "a dotted import": ({}, "import extras.patch"),
    "a module's import": ({"setup_run.py": "from extras import patch"}, "import setup_run"),
    "a cycle": ({"one.py": "import two", "two.py": "import one\nimport extras.patch"}, "import one"),
}
ACTIVATED = f"""{TORCH}
class Block(nn.Linear):
    def act(self, x):
        return x.FIRST()
    def forward(self, x):
        return self.act(super().forward(x)).add_(1)"""


@pytest.mark.parametrize(("first", "second"), [("clone", "sigmoid"), ("sigmoid", "clone")])
@pytest.mark.parametrize("name", IMPORTS)
def test_a_patch_that_the_program_imports_indirectly(tmp_path, name, first, second):
    modules, statement = IMPORTS[name]
    fails = second == "sigmoid"
    files = {
        "model.py": ACTIVATED.replace("FIRST", first) + "  # fails" * fails,
        "extras/__init__.py": "",
        "extras/tools.py": "nothing = None",
        "extras/patch.py": f"from model import Block\nBlock.act = lambda self, x: x.{second}()",
    }
    training = "from model import Block\nBlock(3, 3)(x).sum().backward()"
    agree(tmp_path, files | modules | program(f"{statement}\n{training}"))
    assert [each.code for each in check_path(tmp_path / "model.py")] == ["GL101"] * fails


OPS = "def act(x):\n    return x.FIRST()"
BY_NAME = f"""{TORCH}BEFORE
from ops import act
AFTER
class Block(nn.Linear):
    def forward(self, x):
        return act(super().forward(x)).add_(1)"""
STORE = "from model import Block\nBlock.act = lambda self, x: x.{}()\n"
SAVING = "from model import Block\nold = Block.act\n"
ORDERS = {
    "a store and then an import of the importer": {
        "model.py": BY_NAME.replace("BEFORE", "").replace("AFTER", ""),
        "setup_run.py": "import ops\nops.act = lambda x: x.SECOND()\nimport model",
    },
    "a patch before the import of the name": {
        "model.py": BY_NAME.replace("BEFORE", "import patch").replace("AFTER", ""),
        "patch.py": "import ops\nops.act = lambda x: x.SECOND()",
    },
    "a patch after it": {
        "ops.py": OPS.replace("FIRST", "SECOND"),
        "model.py": BY_NAME.replace("BEFORE", "").replace("AFTER", "import patch"),
        "patch.py": "import ops\nops.act = lambda x: x.FIRST()",
    },
    "an import after a store": {
        "setup_run.py": STORE.format("FIRST") + "import patch",
        "patch.py": STORE.format("SECOND"),
    },
    "an import that is tried": {
        "setup_run.py": "try:\n    import patch\nexcept ImportError:\n    pass",
        "patch.py": STORE.format("SECOND"),
    },
    "a helper that patches": {
        "setup_run.py": "import model\ndef act(self, x):\n    return x.SECOND()\n"
        "def install():\n    model.Block.act = act\ninstall()"
    },
    "a helper that restores": {
        "model.py": ACTIVATED.replace("FIRST", "SECOND"),
        "setup_run.py": f"{SAVING}def restore():\n    Block.act = old\n"
        "Block.act = lambda self, x: x.FIRST()\nrestore()",
    },
    "a finally that restores": {
        "model.py": ACTIVATED.replace("FIRST", "SECOND"),
        "setup_run.py": f"{SAVING}try:\n    Block.act = lambda self, x: x.FIRST()\nfinally:\n    Block.act = old",
    },
    "a name that hides the patch": {
        "model.py": ACTIVATED.replace("FIRST", "SECOND"),
        "setup_run.py": "from extras import patch",
        "extras/__init__.py": "patch = None",
        "extras/patch.py": STORE.format("FIRST"),
    },
}


@pytest.mark.parametrize(("first", "second"), [("clone", "sigmoid"), ("sigmoid", "clone")])
@pytest.mark.parametrize("name", ORDERS)
def test_the_last_store_in_the_order_of_loading_counts(tmp_path, name, first, second):
    files = {"model.py": ACTIVATED, "ops.py": OPS, "setup_run.py": ""} | ORDERS[name]
    files = {path: text.replace("FIRST", first).replace("SECOND", second) for path, text in files.items()}
    files["model.py"] += "  # fails" * (second == "sigmoid")
    agree(tmp_path, files | program("import setup_run\nfrom model import Block\nBlock(3, 3)(x).sum().backward()"))


def test_a_method_that_unknown_code_replaces_is_no_longer_run(tmp_path):
    replacing = "import pickle\nBlock.act = pickle.loads(pickle.dumps(nn.Identity()))"
    model = f"{ACTIVATED.replace('FIRST', 'sigmoid')}\n{replacing}"
    agree(tmp_path, {"model.py": model, **program("from model import Block\nBlock(3, 3)(x).sum().backward()")})


def test_a_method_that_unknown_code_wraps_is_still_run(tmp_path):
    wrapping = "import typing\nBlock.act = typing.no_type_check(typing.final(Block.act))"
    model = f"{ACTIVATED.replace('FIRST', 'sigmoid')}  # fails\n{wrapping}"
    agree(tmp_path, {"model.py": model, **program("from model import Block\nBlock(3, 3)(x).sum().backward()")})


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


@pytest.mark.parametrize(("first", "second"), [("clone", "sigmoid"), ("sigmoid", "clone")])
@pytest.mark.parametrize("is_taken", [True, False])
@pytest.mark.parametrize("test", ["WANTED", "os.environ['FAST'] == 'True'"])
def test_a_patch_that_a_module_imports_under_a_condition(tmp_path, monkeypatch, test, is_taken, first, second):
    monkeypatch.setenv("FAST", "")
    files = {
        "model.py": ACTIVATED.replace("FIRST", first) + "  # fails" * ((second if is_taken else first) == "sigmoid"),
        "patch.py": STORE.format(second),
        "setup_run.py": f"import os\nWANTED = {is_taken}\nif {test}:\n    import patch",
    }
    main = f"import os\nos.environ['FAST'] = '{is_taken}'\nimport setup_run\nfrom model import Block\n"
    agree(tmp_path, files | program(main + "Block(3, 3)(x).sum().backward()"))


@pytest.mark.parametrize(("later", "fails"), [("", False), ("import patch", True)])
def test_a_patch_that_the_program_imports_on_some_paths(tmp_path, later, fails):
    files = {"model.py": ACTIVATED.replace("FIRST", "clone") + "  # fails" * fails, "patch.py": STORE.format("sigmoid")}
    main = f"""
        import sys
        from model import Block
        exports = bool(sys.argv[1:])
        if exports:
            import patch
        {later}
        if not exports:
            Block(3, 3)(x).sum().backward()
    """
    agree(tmp_path, files | program(main))


def test_an_option_that_imports_a_harmful_patch(tmp_path):
    files = {"model.py": ACTIVATED.replace("FIRST", "clone") + "  # fails", "patch.py": STORE.format("sigmoid")}
    main = "import sys\nif sys.argv[1:]:\n    import patch\nfrom model import Block\nBlock(3, 3)(x).sum().backward()"
    agree(tmp_path, files | program(main), ["--fast"])


@pytest.mark.parametrize(
    "undoing",
    [
        "",
        "import training",
        "def on():\n    torch.set_grad_enabled(True)\non()",
        "for on in [True]:\n    torch.set_grad_enabled(on)",
    ],
)
def test_a_module_that_sets_the_grad_mode(tmp_path, undoing):
    files = {"serving.py": f"{TORCH}torch.set_grad_enabled(False)\n{undoing}"}
    files["training.py"] = f"{TORCH}torch.set_grad_enabled(True)"
    with pytest.importorskip("torch").enable_grad():
        agree(tmp_path, files | program("import serving\nnet.weight.mul_(2)" + "  # fails" * bool(undoing)))


@pytest.mark.parametrize(
    "undoing",
    [
        "os.environ.pop('PURE')",
        "del os.environ['PURE']",
        "os.environ.update(PURE='')",
        "os.environ[os.path.normpath('PURE')] = ''",
    ],
)
def test_an_environment_variable_that_is_taken_back(tmp_path, monkeypatch, undoing):
    monkeypatch.setenv("PURE", "")
    main = f"import os\nos.environ['PURE'] = '1'\n{undoing}\nfrom model import Block\n{TRAIN}"
    agree(tmp_path, {"model.py": "import os\n" + model("not os.getenv('PURE')", True), **program(main)})


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("is_early", [True, False])
def test_an_environment_variable_counts_as_it_was_when_it_was_read(tmp_path, monkeypatch, first, is_early):
    monkeypatch.setenv("INPLACE", "")
    files = {"model.py": "import os\nINPLACE = os.getenv('INPLACE') == 'True'\n" + model("INPLACE", is_early and first)}
    setting = f"os.environ['INPLACE'] = '{first}'"
    steps = [setting, "import model"] if is_early else ["import model", setting]
    if not is_early:  # whatever the user's shell holds decides
        files["model.py"] += "  # fails"
        monkeypatch.setenv("INPLACE", "True")
    agree(tmp_path, files | program("\n".join(["import os", *steps, f"model.{TRAIN}"])))


@pytest.mark.parametrize("listing", ["", "__all__ = ['torch']"])
def test_a_star_import_hides_the_submodule_that_it_comes_from(tmp_path, listing):
    main = """
    from utils import *
    weight = torch.ones(3, requires_grad=True)
    with torch.no_grad():
        weight += 1
    weight.mul_(2)  # fails
    """
    package = {"utils/__init__.py": "from utils.torch import *", "utils/torch.py": f"import torch\n{listing}"}
    agree(tmp_path, {**package, "main.py": main})


def test_a_submodule_that_does_not_offer_its_name_stays(tmp_path):
    package = {
        "parts/__init__.py": "from .gate import *",
        "parts/gate.py": "__all__ = []\ndef gate(h):\n    h += 1  # fails",
    }
    agree(tmp_path, package | program("from parts import gate\nh = net(x).exp()\ngate.gate(h)\nh.sum().backward()"))
