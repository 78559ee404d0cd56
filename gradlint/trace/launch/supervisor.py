"""Starts the command, reads its processes' letters while it runs, and gives the exit status."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable

from gradlint.trace import RUN_VARIABLE
from gradlint.trace.launch import boot, mailbox, signals
from gradlint.trace.launch.collector import Collector
from gradlint.trace.launch.mailbox import Orders, Untraced
from gradlint.trace.launch.strays import Strays

FOUND = 1
FAILED = 2

_KILLED = 128
_GLANCE_SECONDS = 0.05
_STRAY_SEARCH_SECONDS = 0.4
_PR_SET_PDEATHSIG = 1
_OUT_OF_REACH = "it is older than Python 3.10, or was started without the run's PYTHONPATH or GRADLINT_RUN"


def supervise(command: list[str], orders: Orders, collector: Collector) -> int:
    """Run the command to its end, and return the status of the whole run. Raises OSError if it cannot start."""
    paths = filter(None, [os.path.dirname(boot.__file__), os.environ.get("PYTHONPATH")])
    environment = {**os.environ, RUN_VARIABLE: orders.text(), "PYTHONPATH": os.pathsep.join(paths)}
    process = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=_die_with_parent())
    strays, next_search = Strays(process.pid), 0.0
    members: set[int] = set()
    with signals.passed_to(process, _GLANCE_SECONDS):
        try:
            while process.returncode is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_GLANCE_SECONDS)
                members |= mailbox.new_members(orders.mailbox)
                for letter in mailbox.letters(orders.mailbox):
                    collector.receive(letter)
                collector.write_what_is_due()
                if process.returncode is None and time.monotonic() > next_search:
                    strays.look(members)
                    next_search = time.monotonic() + _STRAY_SEARCH_SECONDS
        except Exception as error:  # it must not cost the user the job
            shutil.rmtree(orders.mailbox, ignore_errors=True)
            collector.receive(Untraced(f"each process prints its own findings from now on, because of {error!r}"))
        code = process.wait()
    status = code if code >= 0 else _KILLED - code
    # A process that is stopped while it loads torch has had no chance to sign in.
    for stray in strays.commands(members) if status < _KILLED else ():
        collector.receive(Untraced(f"cannot trace `{stray}`: {_OUT_OF_REACH}"))
    if not members and not status and not collector.has_untraced:
        collector.receive(Untraced("nothing was traced: the command started no Python process within reach"))
    collector.close()
    return FOUND if collector.has_findings else FAILED if collector.has_untraced else status


def _die_with_parent() -> Callable[[], object] | None:
    """Return what a child calls so that it does not outlive a supervisor that is killed, if the system has that."""
    if sys.platform != "linux":
        return None
    return functools.partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)
