"""`gradlint run`, through the real command. Programs that never import torch keep most of these quick."""

import importlib.util
import os
import signal
import subprocess
import sys

import pytest
from commandline import BUG, LEAF, gradlint, places, run, startup, write

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
CONCISE = ("run", "--output-format", "concise")

SHOWS_ITS_WORLD = """\
import atexit, pickle, sys, threading, time, sibling
class Own: pass
print(__name__, __file__, __package__, __spec__ and __spec__.name, sys.argv, sys.path, sorted(globals()))
print(input(), sibling.__file__, "torch" in sys.modules)
atexit.register(lambda: print(len(pickle.dumps(Own()))))
threading.Thread(target=lambda: (time.sleep(0.1), print("late"))).start()
"""


def test_without_torch_it_says_how_to_install_it(tmp_path):
    write(tmp_path, {"main.py": "print('ran')"})
    env = startup(tmp_path / "site", "import sys; sys.modules['torch'] = None")
    done = gradlint(tmp_path, "run", "main.py", env=env)
    assert (done.returncode, done.stdout) == (2, "")
    assert "flake8-gradlint[torch]" in done.stderr and "Traceback" not in done.stderr
    done = run(tmp_path, sys.executable, "-c", "from gradlint.trace import watch\nwith watch(): pass", env=env)
    assert "ModuleNotFoundError: tracing needs torch" in done.stderr


@needs_torch
@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "name a script"),
        (["-m"], "-m needs a module"),
        (["absent.py"], "cannot open absent.py: not found"),
        (["--output-format", "xml", "main.py"], "invalid choice"),
        (["--steps", "0", "main.py"], "above 0"),
        (["main.ipynb", "--steps"], "cannot open main.ipynb"),
        (["true"], "nothing was traced"),
        (["--ignore", "GL999", "main.py"], "GL999"),
    ],
)
def test_bad_usage(tmp_path, arguments, complaint):
    write(tmp_path, {"main.py": "print('ran')"})
    done = gradlint(tmp_path, "run", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


@needs_torch
@pytest.mark.parametrize("program", [["app/__main__.py"], ["app"], ["-m", "app"], ["-mapp"]])
def test_program_sees_what_it_does_under_python(tmp_path, program):
    write(tmp_path, {"app/__main__.py": SHOWS_ITS_WORLD, "app/sibling.py": "", "sibling.py": ""})
    arguments = [*program, "--output-format", "-m", "--", "é"]
    expected = run(tmp_path, sys.executable, *arguments, stdin="typed\n")
    done = gradlint(tmp_path, "run", *arguments, stdin="typed\n")
    assert expected.returncode == 0 and "late" in expected.stdout
    assert (done.returncode, done.stdout, done.stderr) == (0, expected.stdout, "")


@needs_torch
@pytest.mark.parametrize(
    "ending", ["exit(7)", "exit('why')", "exit()", "import os; os._exit(5)", "raise KeyError from OSError()", "def"]
)
def test_program_ends_as_it_does_under_python(tmp_path, ending):
    write(tmp_path, {"main.py": ending + "\n"})
    expected, done = run(tmp_path, sys.executable, "main.py"), gradlint(tmp_path, "run", "main.py")
    assert (done.returncode, done.stderr) == (expected.returncode, expected.stderr)


@needs_torch
def test_finding_is_written_at_once_and_survives_a_hard_exit(tmp_path):
    program = BUG + (
        "import os, sys\nprint('after', file=sys.stderr, flush=True)\nos.chdir('deep')\nsys.stderr.close()\n"
        "scores.exp().add_(1).sum().backward()\n"
        "if not os.fork():\n"
        "    scores.tanh().add_(1).sum().backward()\n"
        "    os._exit(0)\n"
        "print(os.wait()[1], flush=True)\nos._exit(0)\n"
    )
    write(tmp_path, {"deep/main.py": program})
    done = gradlint(tmp_path, *CONCISE, "deep/main.py")
    assert (done.returncode, done.stdout) == (1, "0\n")
    assert places(done.stderr) == ["deep/main.py:5:1 GL101", "deep/main.py:11:1 GL101", "deep/main.py:13:5 GL101"]
    assert done.stderr.splitlines()[1] == "after"


@needs_torch
def test_refusal_under_a_shell_script_with_its_own_pythonpath(tmp_path):
    write(tmp_path, {"main.py": LEAF, "job": "#!/usr/bin/env bash\nPYTHONPATH=. python main.py\n"})
    done = gradlint(tmp_path, "run", "job")
    traceback, _, explanation = done.stderr.partition("GL201")
    assert done.returncode == 1
    assert "RuntimeError: a leaf Variable" in traceback and "gradlint" not in traceback.replace(str(tmp_path), "")
    assert "--> main.py:4:1" in explanation


@needs_torch
def test_steps_end_the_tracing_and_without_columns_spans_are_whole_statements(tmp_path):
    """Python 3.10 records only lines, as later ones do under this variable."""
    program = "import torch\nw = torch.ones(2, requires_grad=True)\ny = (\n    w.exp()\n)\n"
    write(tmp_path, {"main.py": program + "z = 2 * y.mul_(3)\nz.sum().backward()\nw.tanh().add_(1).sum().backward()\n"})
    env = {"PYTHONNODEBUGRANGES": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    done = gradlint(tmp_path, *CONCISE, "--steps", "1", "main.py", env=env)
    assert (done.returncode, places(done.stderr)) == (1, ["main.py:6:1 GL101"])
    assert "output 0 of Tanh" in done.stderr
    assert done.stderr.startswith("main.py:6:1: GL101 `y` is overwritten by `mul_`, but exp (line 3)")


def fake_torch(folder, version):
    """An environment whose torch has nothing but a version."""
    write(folder, {"fake/torch/__init__.py": f"__version__ = {version!r}\n"})
    return {"PYTHONPATH": str(folder / "fake")}


@pytest.mark.parametrize(("version", "cause"), [("2.5.1", "needs torch 2.8 or later"), ("9.0.0", "its self-test")])
def test_torch_that_cannot_be_traced_stops_the_program(tmp_path, version, cause):
    write(tmp_path, {"main.py": "try: import torch\nexcept BaseException: pass\nprint('ran')"})
    done = gradlint(tmp_path, "run", "main.py", env=fake_torch(tmp_path, version))
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr and version in done.stderr and "Traceback" not in done.stderr


def test_old_release_is_refused_before_the_first_line(tmp_path):
    metadata = "Metadata-Version: 2.1\nName: torch\nVersion: 2.5.1\n"
    write(tmp_path, {"main.py": "print('ran')", "fake/torch-2.5.1.dist-info/METADATA": metadata})
    done = gradlint(tmp_path, "run", "main.py", env=fake_torch(tmp_path, "2.5.1"))
    assert (done.returncode, done.stdout) == (2, "")
    assert "this is 2.5.1" in done.stderr


def test_child_that_cannot_be_traced_goes_on_and_is_named(tmp_path):
    write(tmp_path, {"main.py": "import torch; print('ran')", "job.sh": "python main.py\necho done\n"})
    done = gradlint(tmp_path, "run", "job.sh", env=fake_torch(tmp_path, "2.5.1"))
    assert (done.returncode, done.stdout) == (2, "ran\ndone\n")
    assert "cannot trace `python main.py`: tracing needs torch 2.8" in done.stderr


@needs_torch
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_child_with_a_cleared_environment_is_said_to_be_untraced(tmp_path):
    child = "[sys.executable, '-c', 'import time, torch; time.sleep(1)']"
    write(tmp_path, {"main.py": f"import subprocess, sys\nsubprocess.run({child}, env={{}}, check=True)\n"})
    done = gradlint(tmp_path, "run", "main.py")
    assert done.returncode == 2
    assert "cannot trace `" in done.stderr and "import time, torch" in done.stderr


def test_job_outlives_the_loss_of_the_temporary_folder(tmp_path):
    program = "import glob, shutil, time; shutil.rmtree(*glob.glob('gradlint-*'), True); time.sleep(0.5); print('done')"
    done = gradlint(tmp_path, "run", "python", "-c", program, env={"TMPDIR": str(tmp_path)})
    assert (done.returncode, done.stdout) == (2, "done\n")
    assert "prints its own findings" in done.stderr


def test_users_own_sitecustomize_runs(tmp_path):
    env = startup(tmp_path / "site", "mark = 'mine'")
    program = "import sys; print(sys.modules['sitecustomize'].mark, sys.path)"
    done = gradlint(tmp_path, "run", "python", "-c", program, env=env)
    assert (done.returncode, done.stdout) == (0, run(tmp_path, "python", "-c", program, env=env).stdout)
    assert done.stdout.startswith("mine")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals")
@pytest.mark.parametrize(("name", "status", "said"), [("SIGTERM", 9, "saved\n"), ("SIGKILL", -9, "")])
def test_signal_reaches_the_program(name, status, said):
    program = "import signal, time; signal.signal(15, lambda *_: (print('saved'), exit(9))); print(); time.sleep(60)"
    command = ["gradlint", "run", "python", "-u", "-c", program]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        process.stdout.readline()
        os.kill(process.pid, getattr(signal, name))
        assert (process.communicate(timeout=30)[0], process.returncode) == (said, status)


COUNTS_SIGNALS = """\
import signal
numbers = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("ready")
while (number := signal.sigwait(numbers)) != signal.SIGUSR1:
    print(number.name)
    if signal.sigtimedwait(numbers - {signal.SIGUSR1}, 0.5):
        print("again")
    print("ready")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals")
@pytest.mark.parametrize("start", ["", "import os; os.setpgrp()\n"], ids=["in the group", "in a group of its own"])
def test_signal_arrives_once_whether_sent_to_the_group_or_to_gradlint(start):
    command = ["gradlint", "run", "python", "-u", "-c", start + COUNTS_SIGNALS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            for send, name in [(os.killpg, "SIGINT"), (os.kill, "SIGINT"), (os.killpg, "SIGTERM")]:
                send(process.pid, getattr(signal, name))
                assert [process.stdout.readline(), process.stdout.readline()] == [f"{name}\n", "ready\n"]
        finally:
            os.kill(process.pid, signal.SIGUSR1)
    assert process.returncode == 0


@needs_torch
def test_users_own_sysconfig(tmp_path):
    write(
        tmp_path, {"job/sysconfig.py": "mark = 'mine'", "job/main.py": "import torch, sysconfig; print(sysconfig.mark)"}
    )
    done = gradlint(tmp_path, "run", "job/main.py")
    assert (done.returncode, done.stdout) == (0, "mine\n")
