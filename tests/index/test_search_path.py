"""A script's model is found wherever the script has put it on `sys.path`. Python and torch judge."""

import pytest
from judged import agree, lay_out, program, reported

LAYERS = "def gate(x):\n    return x.sigmoid()\n"
USE = "from layers import gate\ny = gate(net(x))\ny += 1  # fails\ny.sum().backward()\n"
HEAD = "import os, site, sys\nfrom pathlib import Path\nhere = os.path.dirname(os.path.abspath(__file__))\n"
HELPER = """
def add_path(path):
    if path not in sys.path:
        sys.path.insert(0, path)
add_path(os.path.join(here, "lib"))
"""


@pytest.mark.parametrize(
    "edit",
    [
        HELPER,
        "root = Path(here) / 'lib'\nsys.path.append(str(root))\nroot = os.path.relpath(root)",
        "if True:\n    folder = here + os.sep + 'lib'\n    sys.path.append(folder)",
        "def prepare():\n    folder = f'{here}/lib'\n    sys.path.append(folder)\nprepare()",
        "sys.path.append(os.path.split(os.path.abspath(__file__))[0] + '/lib')",
        "sys.path.append(os.path.join(sys.path[0], 'lib'))",
        "sys.path.extend([here, here + '/lib'])",
        "sys.path += [here + '/lib']",
        "sys.path[:0] = [here + '/lib']",
        "sys.path = [here + '/lib'] + sys.path",
        "site.addsitedir(here + '/lib')",
    ],
)
def test_an_edit_in_an_imported_module(tmp_path, edit):
    agree(tmp_path, {"lib/layers.py": LAYERS, "paths.py": HEAD + edit, **program(f"import paths\n{USE}")})


@pytest.mark.parametrize(
    "edit",
    [
        "from os import path, sys\nsys.path.append(path.join(path.dirname(__file__), 'lib'))\n",
        "def prepare():\n    import os, sys\n    sys.path.append(os.path.dirname(__file__) + '/lib')\nprepare()\n",
    ],
)
def test_however_sys_is_imported(tmp_path, edit):
    agree(tmp_path, {"lib/layers.py": LAYERS, "paths.py": edit, **program(f"import paths\n{USE}")})


def test_a_path_that_doubles_without_end_is_given_up(tmp_path):
    lay_out(tmp_path, {"main.py": HEAD + "here = here + here\n" * 200 + "sys.path.append(here)\n"})
    assert reported(tmp_path) == set()


def test_a_script_whose_import_cannot_be_followed_may_train_the_model(tmp_path):
    model = """
    from torch import nn

    class Gate(nn.Linear):
        def forward(self, x):
            y = super().forward(x).sigmoid()
            y += 1  # fails
            return y

    def build():
        return Gate(3, 3)
    """
    files = {
        "lib/gates.py": model,
        "lib/serve.py": "import torch\nfrom gates import build\nwith torch.no_grad():\n    build()(torch.ones(3))\n",
        **program("from gates import build\nbuild()(x).sum().backward()"),
    }
    agree(tmp_path, files, import_path=[tmp_path / "lib"])
