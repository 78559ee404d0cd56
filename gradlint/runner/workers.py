"""Worker processes. They spread the work, and they keep a crash, even a segfault in the parser, to one job."""

from __future__ import annotations

import contextlib
import gc
import math
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeVar

from gradlint.model.limits import LIMITS
from gradlint.runner.check import Checker, Crash

T = TypeVar("T")
Job = Callable[[Checker], T]

_TICK_SECONDS = 0.1
_OUT_OF_MEMORY = 3
MOST_BYTES = 4 * 2**30


class Worker:
    """A process that runs one job at a time. It starts when it is first needed, and again after a crash."""

    def __init__(self) -> None:
        self._process: Any = None
        self.connection: Any = None

    def submit(self, job: Job[Any]) -> None:
        if self._process is None:
            self._start()
        with contextlib.suppress(OSError):  # `result` reports a worker that has died
            self.connection.send(job)

    def result(self) -> Any:
        """What the job returned, or a Crash."""
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            self._process.join()
            status = self._process.exitcode
        self.stop()
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        cause = f"the worker process died ({'it needed too much memory' if status == _OUT_OF_MEMORY else how})"
        return Crash(cause, cause + "\n")

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()  # it holds nothing that needs closing, and freeing its trees would take a while
            self._process.join()
            self.connection.close()
            self._process = None

    def _start(self) -> None:
        forks = sys.platform == "linux" and threading.active_count() == 1
        context: Any = multiprocessing.get_context("fork" if forks else "spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, ours if forks else None), daemon=True)
        # flake8's own workers are daemons, which may have no children lest these outlive them. Ours ends with its pipe.
        current = multiprocessing.current_process()
        was_daemon, current.daemon = current.daemon, False
        try:
            with _interrupts_deferred():
                process.start()
        finally:
            current.daemon = was_daemon
            theirs.close()
        self._process, self.connection = process, ours


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """A new process must not see Ctrl-C before it has come to ignore it."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(connection: Any, inherited: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent stops us
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if inherited is not None:
        inherited.close()
    _watch_self()
    gc.disable()  # the analyser collects between runs
    checker = Checker()
    with contextlib.suppress(EOFError, OSError):
        while True:
            connection.send(attempt(connection.recv(), checker))
    os._exit(0)


def _watch_self() -> None:
    """End in mid-job if the parent has been killed, or before a runaway analysis takes the whole machine's memory."""
    if sys.platform == "win32":
        return
    import resource

    def peak_bytes() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def look(*_: object) -> None:
        if os.getppid() != parent:
            os._exit(1)
        if peak_bytes() > limit:
            os._exit(_OUT_OF_MEMORY)

    parent, limit = os.getppid(), peak_bytes() + MOST_BYTES
    signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, 1, 1)


def attempt(job: Job[T], checker: Checker) -> T | Crash:
    try:
        return job(checker)
    except Exception as error:
        return Crash.of(error)


def run_jobs(
    jobs: Sequence[Job[T]], most_workers: int | None, tick: Callable[[int], None], share: int = LIMITS.worker_files
) -> Generator[tuple[int, T | Crash], None, None]:
    """Yield each job's index and result as it ends. `tick` hears often how many have. Closing stops the workers.

    Neighbouring files share imports, so each worker takes a run of neighbouring jobs. One that has finished its run
    takes over the far half of the longest that is left.
    """
    count = worker_count(len(jobs), most_workers, share)
    runs = {Worker(): deque(range(len(jobs) * n // count, len(jobs) * (n + 1) // count)) for n in range(count)}
    busy: dict[Any, tuple[Worker, int]] = {}
    left = set(range(len(jobs)))

    def feed(worker: Worker) -> None:
        run, longest = runs[worker], max(runs.values(), key=len)
        if not run:
            run.extendleft(longest.pop() for _ in range(math.ceil(len(longest) / 2)))
        if run:
            worker.submit(jobs[run[0]])
            busy[worker.connection] = worker, run.popleft()

    try:
        for worker in runs:
            with contextlib.suppress(OSError):  # the system grants no more processes; others take over this run
                feed(worker)
        while busy:
            for connection in multiprocessing.connection.wait(list(busy), _TICK_SECONDS):
                worker, index = busy.pop(connection)
                result = worker.result()
                with contextlib.suppress(OSError):
                    feed(worker)
                left.remove(index)
                yield index, result
            tick(len(jobs) - len(left))
    finally:
        for worker in runs:
            worker.stop()
    checker = Checker()
    for index in sorted(left):  # no worker was wanted, or none could be started
        yield index, attempt(jobs[index], checker)


def worker_count(jobs: int, most_workers: int | None, share: int = LIMITS.worker_files) -> int:
    """`share` is the number of jobs for which it pays to start one."""
    return min(usable_cores() if most_workers is None else most_workers, math.ceil(jobs / share))


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A container sees all of its host's cores, but may only use its quota.
    with contextlib.suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as stream:
        quota, period = map(int, stream.read().split())
        cores = min(cores, math.ceil(quota / period))
    return max(cores, 1)
