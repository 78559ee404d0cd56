"""Worker processes: the same output for any number of them, crashes, Ctrl-C and the progress bar."""

import os
import select
import signal
import subprocess
import time

import pytest
from commandline import BUG, CALLER, HELPER, LEAF, faults, gradlint, places, run, startup, write


def test_output_is_the_same_for_any_job_count_and_order(tmp_path):
    files = {f"f{n:02}.py": (BUG, CALLER, LEAF, "print 'x'")[n % 4] for n in range(13)} | {"helper.py": HELPER}
    write(tmp_path / "project", files)
    serial = gradlint(tmp_path / "project", "--no-cache", "--jobs", 1)
    assert "11 findings" in serial.stdout
    assert gradlint(tmp_path / "project", "--no-cache", "--jobs", 3, *reversed(files)).stdout == serial.stdout
    # With a second thread, workers are spawned instead of forked, as on macOS and Windows.
    threaded = startup(
        tmp_path, "import threading, time\nthreading.Thread(target=time.sleep, args=[99], daemon=True).start()"
    )
    assert gradlint(tmp_path / "project", "--no-cache", "--jobs", 2, env=threaded).stdout == serial.stdout


def test_the_check_goes_on_when_no_process_can_be_started(tmp_path):
    write(tmp_path, {"bug.py": BUG})
    limited = startup(tmp_path, "import os\ndef fork():\n    raise BlockingIOError\nos.fork = fork")
    assert places(gradlint(tmp_path, "--output-format", "concise", env=limited).stdout) == ["bug.py:5:1 GL101"]


@pytest.mark.parametrize(
    ("command", "status"),
    [(["gradlint", "--output-format=concise"], 2), (["flake8", "--select=GL", "--jobs=2"], 1)],
    ids=["command", "flake8"],
)
def test_a_crash_costs_only_its_file(tmp_path, command, status):
    write(tmp_path / "project", dict.fromkeys(["a.py", "dies.py", "m.py", "raises.py", "z.py"], BUG))
    done = run(tmp_path / "project", *command, env=faults(tmp_path))
    crashes = ["dies.py:1:1 GL001", "raises.py:1:1 GL001"]
    assert places(done.stdout) == sorted([*crashes, "a.py:5:1 GL101", "m.py:5:1 GL101", "z.py:5:1 GL101"])
    assert "Segmentation fault" in done.stdout and "KeyError: 'injected'" in done.stdout
    assert done.returncode == status and "Traceback" not in done.stderr
    assert "GL001" not in run(tmp_path / "project", *command).stdout, "a crash must not be cached"


def test_a_runaway_analysis_costs_only_its_file(tmp_path):
    write(tmp_path / "project", {"grows.py": BUG, "z.py": BUG})
    done = gradlint(tmp_path / "project", "--output-format=concise", env=faults(tmp_path))
    assert places(done.stdout) == ["grows.py:1:1 GL001", "z.py:5:1 GL101"] and "too much memory" in done.stdout


def test_a_worker_ends_when_the_command_is_killed(tmp_path):
    write(tmp_path / "project", {"hangs.py": BUG})
    environment, deadline = {**os.environ, **faults(tmp_path)}, time.monotonic() + 60
    process = subprocess.Popen(["gradlint"], cwd=tmp_path / "project", stdout=subprocess.PIPE, env=environment)
    while not list(tmp_path.glob("project/hangs.py.*")) and time.monotonic() < deadline:
        time.sleep(0.05)
    process.kill()
    # The worker shares the output pipe, which therefore ends only when the worker has.
    assert process.communicate(timeout=20)[0] == b"" and time.monotonic() < deadline


def test_a_slow_run_shows_progress_and_stops_at_once_on_ctrl_c(tmp_path, request):
    project = tmp_path / "project"
    write(project, {f"hangs{n}.py": BUG for n in range(8)})
    screen, terminal = os.openpty()
    environment = {**os.environ, **faults(tmp_path), "TERM": "xterm"}
    process = subprocess.Popen(
        ["gradlint", "-j2"],
        cwd=project,
        stderr=terminal,
        env=environment,
        start_new_session=True,
        # A suite that a shell starts in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    request.addfinalizer(process.kill)
    try:
        shown, deadline = b"", time.monotonic() + 60
        while b"0/8" not in shown or len(list(project.glob("*.py.*"))) < 2:
            assert time.monotonic() < deadline, shown
            shown += os.read(screen, 4096) if select.select([screen], [], [], 0.1)[0] else b""
    finally:
        os.killpg(process.pid, signal.SIGINT)
    assert process.wait(timeout=10) == 130
    while select.select([screen], [], [], 0)[0]:
        shown += os.read(screen, 4096)
    os.close(screen), os.close(terminal)
    assert b"Traceback" not in shown
    for mark in project.glob("*.py.*"):
        with pytest.raises(ProcessLookupError):
            os.kill(int(mark.suffix[1:]), 0)


def test_workers_without_a_cache_share_their_runs_in_a_folder_that_they_remove(tmp_path):
    write(tmp_path / "project", {f"f{n}.py": CALLER for n in range(8)} | {"helper.py": HELPER})
    (scratch := tmp_path / "scratch").mkdir()
    watch = "import sys\nsys.addaudithook(lambda e, a: e == 'os.rename' and print('kept', a[1], file=sys.stderr))"
    done = gradlint(
        tmp_path / "project", "--no-cache", "--jobs", 2, env=startup(tmp_path, watch) | {"TMPDIR": str(scratch)}
    )
    assert f"kept {scratch}" in done.stderr and "GL101" in done.stdout
    assert not [*scratch.iterdir(), *tmp_path.glob("project/.*")]


def test_a_command_that_is_terminated_removes_that_folder(tmp_path, request):
    write(tmp_path / "project", {f"hangs{n}.py": BUG for n in range(8)})
    (scratch := tmp_path / "scratch").mkdir()
    environment, deadline = {**os.environ, **faults(tmp_path), "TMPDIR": str(scratch)}, time.monotonic() + 60
    process = subprocess.Popen(["gradlint", "--no-cache", "-j2"], cwd=tmp_path / "project", env=environment)
    request.addfinalizer(process.kill)
    while len(list(tmp_path.glob("project/*.py.*"))) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert list(scratch.iterdir())
    process.terminate()
    assert process.wait(timeout=10) == 143 and not list(scratch.iterdir())
