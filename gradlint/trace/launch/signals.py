"""Passing on the signals that were sent to gradlint alone.

The command shares gradlint's process group, so that terminals and job control treat it as usual. What is sent to the
group, or to each process of a job, has reached it already, and a second Ctrl-C would cut its cleanup short. A signal
does not say whom else it went to, so an idle process stands by in the group: if that has died of it, it went to all.
"""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_END = 0


@contextlib.contextmanager
def passed_to(process: subprocess.Popen[bytes], patience: float) -> Iterator[None]:
    """`patience` is the time in seconds that a sender gets to reach the other processes."""
    received: queue.SimpleQueue[int] = queue.SimpleQueue()
    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    handlers = {number: signal.signal(number, lambda number, _: received.put(number)) for number in numbers}
    relay = threading.Thread(target=_relay, args=(received, process, patience, _new_witness()))
    relay.start()
    try:
        yield
    finally:
        received.put(_END)
        relay.join()
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _relay(
    received: queue.SimpleQueue[int],
    process: subprocess.Popen[bytes],
    patience: float,
    witness: subprocess.Popen[bytes] | None,
) -> None:
    numbers: list[int] = []
    while _END not in numbers:
        numbers = [received.get()]
        if numbers != [_END]:
            time.sleep(patience)
        numbers += [received.get() for _ in range(received.qsize())]
        old, witness = witness, None if _END in numbers else _new_witness()
        # Without a witness, as on Windows, Ctrl-C is taken to come from the console.
        sent_to_all = _cause_of_death(old) if old else signal.SIGINT
        with contextlib.suppress(ProcessLookupError):
            for number in dict.fromkeys(filter(None, numbers)):
                if number != sent_to_all or (sys.platform != "win32" and os.getpgid(process.pid) != os.getpgrp()):
                    process.send_signal(number)


def _new_witness() -> subprocess.Popen[bytes] | None:
    """It ends when its input does, and so with gradlint. It is no Python, so a kill by name passes it by."""
    command, quiet = ["sh", "-c", "ulimit -c 0; exec cat"], subprocess.DEVNULL
    try:
        return None if sys.platform == "win32" else subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet)
    except OSError:
        return None


def _cause_of_death(witness: subprocess.Popen[bytes]) -> int:
    witness.communicate()
    return -witness.returncode
