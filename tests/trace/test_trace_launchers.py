"""Real launchers, pytest and a Jupyter kernel. Each names the write once, and leaves a corrected program as it is."""

import importlib.util
import json
import socket
import sys

import pytest
from commandline import gradlint, notebook, places, run, write

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
needs_jupyter = pytest.mark.skipif(not importlib.util.find_spec("nbclient"), reason="needs Jupyter")

CONCISE = ("run", "--output-format", "concise")
WRITE, CORRECTION = "y *= 2", "y = y * 2"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}

GRADIENT = f"""\
import torch
def gradient(seed):
    weight = torch.full((2,), seed + 0.5, requires_grad=True)
    y = weight.sigmoid()
    {WRITE}
    y.sum().backward()
    return weight.grad
"""
RANKS = """\
import pathlib, torch, torch.distributed as dist
from model import gradient
dist.init_process_group("gloo")
total = gradient(dist.get_rank())
dist.all_reduce(total)
pathlib.Path(f"{dist.get_rank()}.gradient").write_text(str(total.tolist()))
dist.destroy_process_group()
"""
SPAWNS = """\
import pathlib, torch
from model import gradient
def work(rank):
    pathlib.Path(f"{rank}.gradient").write_text(str(gradient(rank).tolist()))
if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
"""


def correct(folder):
    write(folder, {"model.py": GRADIENT.replace(WRITE, CORRECTION)})


def true_gradients():
    names = {}
    exec(GRADIENT.replace(WRITE, CORRECTION), names)
    return [names["gradient"](rank) for rank in (0, 1)]


def written(folder):
    return [json.loads((folder / f"{rank}.gradient").read_text()) for rank in (0, 1)]


def torchrun():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    return "torchrun", "--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", port, "main.py"


def test_torchrun(tmp_path):
    write(tmp_path, {"model.py": GRADIENT, "main.py": RANKS})
    done = gradlint(tmp_path, *CONCISE, *torchrun(), env=LOOPBACK)
    assert (done.returncode, places(done.stderr)) == (1, ["model.py:5:5 GL101"]), done.stderr
    assert "(in ranks 0 and 1)" in done.stderr
    correct(tmp_path)
    done = gradlint(tmp_path, *CONCISE, *torchrun(), env=LOOPBACK)
    assert (done.returncode, places(done.stderr)) == (0, []), done.stderr
    assert written(tmp_path) == [sum(true_gradients()).tolist()] * 2


def test_spawn(tmp_path):
    write(tmp_path, {"model.py": GRADIENT, "main.py": SPAWNS})
    done = gradlint(tmp_path, "run", "--output-format", "json", "python", "main.py")
    (finding,) = json.loads(done.stderr)
    assert (done.returncode, finding["code"], finding["location"]["line"]) == (1, "GL101", 5)
    assert finding["message"].endswith("(in processes SpawnProcess-1 and SpawnProcess-2)")
    correct(tmp_path)
    done = gradlint(tmp_path, "run", "main.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert written(tmp_path) == [each.tolist() for each in true_gradients()]


TESTS = """\
import pathlib, pytest, torch
from model import gradient
@pytest.mark.parametrize("seed", [0, 1])
def test_gradient(seed):
    pathlib.Path(f"{seed}.gradient").write_text(str(gradient(seed).tolist()))
def test_expected():
    weight = torch.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        weight.exp().add_(1).sum().backward()
    with pytest.raises(RuntimeError, match="leaf"):
        weight.add_(1)
"""


def test_pytest_with_xdist(tmp_path):
    write(tmp_path, {"model.py": GRADIENT, "test_model.py": TESTS})
    command = (*CONCISE, "pytest", "-q", "-n", "2", "-W", "error::pytest.PytestWarning")
    done = gradlint(tmp_path, *command)
    assert (done.returncode, places(done.stderr)) == (1, ["model.py:5:5 GL101"]), done.stdout
    assert "2 failed, 1 passed" in done.stdout and places(done.stdout)[:2] == ["model.py:5:5 GL101"] * 2
    correct(tmp_path)
    done = gradlint(tmp_path, *command)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert written(tmp_path) == [each.tolist() for each in true_gradients()]


def test_pytest_flag(tmp_path):
    silent = """\
def silent():
    weight = torch.ones(2, requires_grad=True)
    loss = weight.sin().sum()
    weight.data.mul_(2)
    loss.backward()
def test_silent():
    silent()
def test_silent_and_wrong():
    silent()
    assert "its own" == "failure"
@pytest.mark.xfail(strict=True)
def test_known():
    silent()
"""
    at_import = "from test_model import silent\nsilent()\ndef test_nothing(): pass\n"
    write(tmp_path, {"model.py": GRADIENT, "test_model.py": TESTS + silent, "test_import.py": at_import})
    done = run(tmp_path, "pytest", "--gradlint", "-q", "-rN", "--continue-on-collection-errors")
    assert done.returncode == 1 and "4 failed, 1 passed, 1 xfailed, 1 error" in done.stdout, done.stdout
    assert (done.stdout.count("--> model.py:5:5"), done.stdout.count("--> test_model.py:15:5")) == (2, 3)
    assert "'its own' == 'failure'" in done.stdout


def test_plugin_without_its_flag_loads_nothing(tmp_path):
    loaded = "[name for name in sys.modules if name.startswith(('torch', 'gradlint'))]"
    expected = ["gradlint", "gradlint.trace", "gradlint.trace.pytest_plugin"]
    write(tmp_path, {"test_it.py": f"import sys\ndef test_it():\n    assert sorted({loaded}) == {expected}\n"})
    done = run(tmp_path, "pytest", "-q")
    assert done.returncode == 0, done.stdout


SETUP = "import torch\nweight = torch.full((2,), 0.5, requires_grad=True)"


@needs_jupyter
def test_notebook_file(tmp_path):
    book = notebook(
        SETUP, "\ny = weight.sigmoid()", f"%%time\npass\n{WRITE}", "y.sum().backward()\nweight.grad.tolist()"
    )
    write(tmp_path, {"book.ipynb": book})
    done = gradlint(tmp_path, *CONCISE, "book.ipynb")
    assert (done.returncode, places(done.stderr)) == (1, ["book.ipynb:cell 4:3:1 GL101"]), done.stderr
    assert "sigmoid (cell 3, line 2)" in done.stderr
    assert (tmp_path / "book.ipynb").read_text() == book
    write(tmp_path, {"book.ipynb": book.replace(WRITE, CORRECTION)})
    done = gradlint(tmp_path, *CONCISE, "book.ipynb")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, str(true_gradients()[0].tolist())), done.stderr


@needs_jupyter
def test_notebook_with_a_skipped_cell_and_a_kernel_that_dies(tmp_path):
    bug = f"{SETUP}\ny = weight.sigmoid()\n{WRITE}\ny.sum().backward()"
    book = json.loads(notebook("pass", bug, "import os; os._exit(3)"))
    book["cells"][1]["metadata"]["tags"] = ["skip-execution"]
    write(tmp_path, {"book.ipynb": json.dumps(book)})
    done = gradlint(tmp_path, *CONCISE, "book.ipynb")
    assert (done.returncode, places(done.stderr)) == (1, ["book.ipynb:cell 3:4:1 GL101"]), done.stderr
    assert "kernel died" in done.stderr and "Traceback" not in done.stderr


@needs_jupyter
def test_extension_in_a_kernel(tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.delenv("JPY_SESSION_NAME", raising=False)
    bug = f"y = weight.sigmoid()\n{WRITE}\ny.sum().backward()"
    cells = [
        "%load_ext gradlint",
        SETUP,
        bug,
        "%%time\ndef double(x):\n    x.mul_(2)",
        "%%time\nz = weight.exp()\ndouble(z)\nz.sum().backward()",
        bug.replace(WRITE, f"{WRITE}  # noqa: GL101"),
        "%gradlint off",
        bug.replace("sigmoid", "tanh"),
        f"%%gradlint\n\n{bug}".replace("sigmoid", "exp"),
        bug.replace("sigmoid", "sqrt"),
        f"%%gradlint\nweight.grad = None\n{bug.replace(WRITE, CORRECTION)}\nprint(weight.grad.tolist())",
    ]
    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(book, allow_errors=True, resources={"metadata": {"path": str(tmp_path)}}).execute()
    # Before IPython 9, `%%time` shows an error and then calls the cell a success.
    failed = [at for at, cell in enumerate(book.cells, 1) if any(out.output_type == "error" for out in cell.outputs)]
    texts = ["".join(output.get("text", "") for output in cell.outputs) for cell in book.cells]
    shown = [(number, line) for number, text in enumerate(texts, 1) for line in text.splitlines() if "-->" in line]
    assert [(number, line.split("<notebook>:")[1]) for number, line in shown] == [
        (3, "cell 3:2:1"),
        (5, "cell 4:3:5"),
        (9, "cell 9:4:1"),
    ]
    assert "cell 5:2:" in texts[4]
    assert failed == [3, 5, 6, 8, 9, 10]
    assert texts[-1].strip() == str(true_gradients()[0].tolist())
