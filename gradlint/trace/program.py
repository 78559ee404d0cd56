"""Running a script or a module the way `python` does."""

from __future__ import annotations

import builtins
import importlib.abc
import importlib.machinery
import importlib.util
import os
import pkgutil
import runpy
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from types import ModuleType, TracebackType
from typing import Any

from gradlint.trace.sites import is_tracer


def run(target: str, arguments: Sequence[str], *, is_module: bool) -> int:
    """Run the program as `__main__`, wait for its threads, and give its exit status."""
    try:
        _execute(target, arguments, is_module)
        status = 0
    except SystemExit as request:
        status = _status_of(request)
    except BaseException as error:
        _drop_own_frames(error)
        sys.excepthook(type(error), error, error.__traceback__)
        status = 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    try:
        threading._shutdown()  # type: ignore[attr-defined]
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status


def _execute(target: str, arguments: Sequence[str], is_module: bool) -> None:
    # `runpy.run_path` would take `__main__` away again before the program's threads and exit handlers are done.
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.argv = ["-m" if is_module else target, *arguments]
    path = os.path.abspath(target)
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    if is_module:
        _set_first_path(os.getcwd())
        run_as_main(target)
    elif target != "-" and pkgutil.get_importer(path) is not None:  # a folder or a zip file
        _set_first_path(path, always=True)
        run_as_main("__main__", alter_argv=False)
    else:
        if target == "-":
            path, source = "<stdin>", sys.stdin.buffer.read()
        else:
            with open(path, "rb") as file:
                source = file.read()
        _set_first_path("" if target == "-" else os.path.dirname(os.path.realpath(path)))
        loader = importlib.machinery.SourceFileLoader("__main__", path)
        vars(main).update(__file__=path, __cached__=None, __loader__=loader)
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))


def _set_first_path(folder: str, *, always: bool = False) -> None:
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)


def _status_of(request: SystemExit) -> int:
    if request.code is None or isinstance(request.code, int):
        return request.code or 0
    print(request.code, file=sys.stderr)
    return 1


def _drop_own_frames(error: BaseException | None) -> None:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        kept: list[TracebackType] = []
        entry = error.__traceback__
        while entry is not None:
            if not is_tracer(entry.tb_frame.f_code.co_filename):
                kept.append(entry)
            entry = entry.tb_next
        error.__traceback__ = None
        for entry in reversed(kept):
            error.__traceback__ = TracebackType(error.__traceback__, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        error = error.__cause__ or error.__context__


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name, self._action = name, action
        self._is_searching = False

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname != self._name or fullname in sys.modules or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_then_act(module: ModuleType) -> None:
                vars(loader).pop("exec_module", None)
                execute(module)
                if self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self._action()

            loader.exec_module = execute_then_act
        return spec


def after_import(name: str, action: Callable[[], None]) -> None:
    """Act as soon as the program has imported a module. It may first set variables that the import reads."""
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _AfterImport(name, action))
