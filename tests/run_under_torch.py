"""Runs each program named on standard input, and prints as JSON the error that ended it, or "" if none did.

torch is imported once, and each program gets a forked copy of this process.
"""

import json
import os
import runpy
import signal
import sys
import tempfile

import torch._dynamo  # noqa: F401  (optimizers import it on first use)


def error_of(program):
    with tempfile.TemporaryFile("w+") as report, tempfile.TemporaryDirectory() as scratch:
        if (child := os.fork()) == 0:
            try:
                signal.alarm(60)
                for descriptor in (1, 2):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
                os.chdir(scratch)
                sys.path[0], sys.argv = os.path.dirname(program), [program]
                runpy.run_path(program, run_name="__main__")
            except BaseException as error:
                report.write(f"{type(error).__name__}: {error}")
                report.flush()
            finally:
                os._exit(0)
        killed = os.waitpid(child, 0)[1]
        report.seek(0)
        return "killed" if killed else report.read()


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    print(json.dumps({program: error_of(program) for program in sys.stdin.read().splitlines()}))
