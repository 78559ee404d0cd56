"""The cache never changes a verdict."""

import hashlib
import os
import subprocess

import pytest
from commandline import BUG, CALLER, HARMLESS, HELPER, found, gradlint, places, run, startup, write

from gradlint.index.project import Reads
from gradlint.model.findings import Change, Finding, Label, Repair, Span
from gradlint.runner import cache, store
from gradlint.runner.check import Checker, Outcome, Task, Visit
from gradlint.runner.workspace import task_for
from gradlint.settings.config import Configuration
from gradlint.source.document import read_document

NO_ANALYSIS = """\
import sys, traceback
def refuse(event, arguments):
    if event == "import" and arguments[0].startswith(("libcst", "torch", "gradlint.analysis", "gradlint.source.ir")):
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
        if any(name.startswith("gradlint") for name in callers):  # another flake8 plugin may use LibCST
            raise ImportError(arguments[0])
sys.addaudithook(refuse)
"""


def test_editing_an_imported_file_changes_the_verdict_of_its_importer(tmp_path):
    write(tmp_path, {"train.py": CALLER})
    assert found(tmp_path, "train.py") == []
    write(tmp_path, {"helper.py": HELPER})
    assert found(tmp_path, "train.py") == ["helper.py:2:5 GL101"]
    before = (tmp_path / "helper.py").stat()
    write(tmp_path, {"helper.py": HELPER.replace("mul_(", "mul (")})
    os.utime(tmp_path / "helper.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert found(tmp_path, "train.py") == []


def test_a_new_caller_changes_the_verdict_of_a_cached_file(tmp_path):
    layer = "import torch\nclass Gate(torch.nn.Linear):\n    def forward(self, x):\n"
    write(tmp_path, {"gate.py": layer + "        return super().forward(x).sigmoid().mul_(2)\n"})
    assert found(tmp_path) == ["gate.py:4:16 GL101"]
    serving = "import torch\nfrom gate import Gate\nwith torch.no_grad():\n    print(Gate(3, 3)(torch.ones(3)))\n"
    write(tmp_path, {"serve.py": serving})
    assert found(tmp_path) == []


def test_an_edit_that_changes_no_use_keeps_the_answers_about_callers(tmp_path):
    layer = "import torch\nclass Gate(torch.nn.Linear):\n    def forward(self, x):\n"
    write(tmp_path, {"gate.py": layer + "        return super().forward(x).sigmoid().mul_(2)\n"})
    path, configuration = str(tmp_path / "gate.py"), Configuration()
    task = task_for(path, configuration, configuration.layout_for(path, ()), is_whole=True)
    folder = str(tmp_path / store.FOLDER_NAME)
    write(tmp_path, {"pyproject.toml": "", "other.py": "def size():\n    return 1\n"})
    cache.Cache(folder).disk.shelf.summary(read_document(str(tmp_path / "other.py")), store.JsonStore(folder))
    outcome = Checker().check(task, {}, Visit(folder))
    cache.Cache(folder).store(task, outcome)
    assert outcome.reads.fingerprint
    write(tmp_path, {"other.py": "# A remark.\ndef size():\n    return 2\n"})
    assert cache.Cache(folder).load(task, {}) == outcome
    write(tmp_path, {"other.py": "from gate import Gate\ndef size():\n    return Gate(3, 3)\n"})
    assert cache.Cache(folder).load(task, {}) is None


def test_an_answer_about_a_setting_stands_until_a_file_names_it(tmp_path):
    layer = "import torch\nimport kit\ncfg = kit.Node()\nclass Gate(torch.nn.Linear):\n    def forward(self, x):\n"
    layer += "        y = super().forward(x).exp()\n        if cfg.get('doubles', False):\n            y *= 2\n"
    script = "import kit\nkit.loss({}).backward()\n"
    write(tmp_path, {"pyproject.toml": "", "gate.py": layer + "        return y\n", "train.py": script.format("")})
    assert found(tmp_path) == []
    path, configuration = str(tmp_path / "gate.py"), Configuration()
    task = task_for(path, configuration, configuration.layout_for(path, (str(tmp_path),)), is_whole=True)
    write(tmp_path, {"train.py": script.format("verbose=True")})
    assert cache.Cache(str(tmp_path / store.FOLDER_NAME)).load(task, {}) is not None
    write(tmp_path, {"train.py": script.format("doubles=True")})
    assert found(tmp_path) == ["gate.py:8:13 GL101"]


def test_settings_are_part_of_the_key(tmp_path):
    write(tmp_path, {"fine.py": HARMLESS})
    assert found(tmp_path) == []
    assert found(tmp_path, "--extend-select", "GL901") == ["fine.py:5:1 GL901"]


def test_a_cached_run_needs_neither_libcst_nor_the_analyser(tmp_path):
    project, blocked = tmp_path / "project", startup(tmp_path, NO_ANALYSIS)
    write(project, {"bug.py": BUG, "helper.py": HELPER, "train.py": CALLER, "old.py": "print 'x'"})
    write(project, {"wide.py": BUG.encode("utf-16"), "user.py": CALLER.replace("helper", "wide")})
    assert gradlint(project, "--no-cache", env=blocked).returncode == 2
    assert not (project / store.FOLDER_NAME).exists()
    cold, cached = gradlint(project), gradlint(project, env=blocked)
    assert (cached.returncode, cached.stdout) == (1, cold.stdout)
    for name in ("wide.py", "user.py"):  # flake8 itself cannot read the one, and must check every file to share
        (project / name).unlink()
    gradlint(project)
    shared = run(project, "flake8", "--select=GL", env=blocked)
    assert places(shared.stdout) == ["bug.py:5:1 GL101", "helper.py:2:5 GL101"]
    assert (project / store.FOLDER_NAME / ".gitignore").read_text() == "*\n"


def test_concurrent_runs_and_an_unusable_folder(tmp_path):
    write(tmp_path, {f"f{n}.py": BUG for n in range(4)})
    command = ["gradlint", "--output-format", "concise"]
    runs = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    results = [places(each.communicate()[0]) for each in runs]
    results += [found(tmp_path), found(tmp_path, "--cache-dir", "f0.py")]
    assert results == [[f"f{n}.py:5:1 GL101" for n in range(4)]] * 4


@pytest.fixture
def stored(tmp_path):
    write(tmp_path, {"bug.py": BUG})
    path, folder = str(tmp_path / "bug.py"), tmp_path / "cache"
    span = Span(path, 1, 2, 3, 4)
    repairs = (Repair((Change("clone", span),), safe=True),)
    finding = Finding("GL101", span, "message", related=(Label(span, "saved"),), repairs=repairs, callers=(span,))
    task, outcome = Task(path, ("GL101",)), Outcome((finding,), reads=Reads({path: read_document(path).digest}))
    cache.Cache(str(folder)).store(task, outcome)
    assert cache.Cache(str(folder)).load(task, {}) == outcome
    return task, outcome, folder


def resealed(data, old, new):
    payload = data.partition(b"\n")[2].replace(old, new)
    return hashlib.sha256(payload).hexdigest()[:40].encode() + b"\n" + payload


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data.replace(b"message", b"massage"),
        lambda data: resealed(data, b",1,2,", b',"1",2,'),
        lambda data: resealed(data, b",1,2,", b",1,"),
        lambda data: resealed(data, b"GL101", b"XX000"),
        lambda data: resealed(data, b'"message"', b"[" * 100_000),
    ],
)
def test_a_damaged_entry_is_a_miss(stored, damage):
    task, _, folder = stored
    (entry,) = folder.glob("*.entry")
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.Cache(str(folder)).load(task, {}) is None


def test_another_gradlint_does_not_use_the_entry(stored, monkeypatch):
    task, _, folder = stored
    monkeypatch.setattr("gradlint.__version__", "99")
    monkeypatch.setattr(store, "_installation", store._installation.__wrapped__)
    assert cache.Cache(str(folder)).load(task, {}) is None


def test_old_and_surplus_entries_go_and_other_files_stay(stored, monkeypatch):
    task, outcome, folder = stored
    (entry,) = folder.glob("*.entry")
    ancient, older, killed = (
        folder / name for name in ("0" * 40 + ".entry", "1" * 40 + ".entry", f"{entry.name}.1.tmp")
    )
    for path, age in (
        (ancient, 2 * store.MOST_SECONDS),
        (killed, 2 * store.MOST_SECONDS),
        (older, 60),
        (folder / "notes", 10**8),
    ):
        path.touch()
        os.utime(path, (0, entry.stat().st_mtime - age))
    cache.Cache(str(folder)).store(task, outcome)
    assert [path.exists() for path in (ancient, killed, older)] == [False, False, True]
    monkeypatch.setattr(store, "MOST_ENTRIES", 1)
    cache.Cache(str(folder)).store(task, outcome)
    assert {path.name for path in folder.iterdir()} == {entry.name, "notes", ".gitignore", "CACHEDIR.TAG"}


def test_a_module_that_appears_on_a_path_which_another_file_adds(tmp_path):
    write(
        tmp_path, {"pyproject.toml": "", "train.py": CALLER, "paths.py": "import sys\nsys.path.insert(0, 'vendor')\n"}
    )
    write(tmp_path, {"vendor/other.py": ""})
    assert found(tmp_path, "train.py") == []
    write(tmp_path, {"vendor/helper.py": HELPER})
    assert found(tmp_path, "train.py") == ["vendor/helper.py:2:5 GL101"]


NET = """\
import torch
class Net(torch.nn.Sequential):
    def __init__(self, rate=None):
        super().__init__(torch.nn.Linear(3, 3), torch.nn.Tanh())
        self.rate = rate

    def forward(self, x):
        y = super().forward(x)
        if self.rate:
            y += 1
        return y
"""
TRAINING = "import torch, local\nfrom {} import Net\nmodel = Net({})\n{}\nmodel(torch.ones(3)).sum().backward()\n"
LOCAL = {".gitignore": "local.py\n", "pyproject.toml": "", "local.py": "", "nets/model.py": NET}
HOOKING = "seen = []\ndef setup(model):\n    model[1].register_forward_hook(lambda *given: seen.append(given))\n"
UNLISTED = {
    "a project that gets published": (
        {"nets/__init__.py": "from .model import Net", "main.py": TRAINING.format("nets", "", "")},
        {"pyproject.toml": "[build-system]"},
    ),
    "an ignored module that a caller imports from": (
        {"local.py": "from somewhere import Net", "main.py": "import nets.model\n" + TRAINING.format("local", "", "")},
        {"local.py": "from nets.model import Net"},
    ),
    "an ignored module that a proof reads": (
        {
            "main.py": TRAINING.format("nets.model", 1, ""),
            "show.py": "import local, nets.model\nlocal.setup(nets.model.Net())",
            "local.py": "def setup(model):\n    pass",
        },
        {"local.py": HOOKING},
    ),
}


@pytest.mark.parametrize("case", UNLISTED)
def test_a_file_that_is_not_checked_counts_too(tmp_path, case):
    files, edit = UNLISTED[case]
    write(tmp_path, LOCAL | files)
    before = gradlint(tmp_path, "--extend-select", "GL903").stdout
    write(tmp_path, edit)
    after = gradlint(tmp_path, "--extend-select", "GL903").stdout
    assert before != after == gradlint(tmp_path, "--extend-select", "GL903", "--no-cache").stdout
