"""The function mode that sees writes, and the backward pass as it runs under it.

A dispatch mode would see more, but under one torch picks other formulas for operations such as `prod`, which changes
results, and foreach writes stop moving versions. A function mode leaves everything below Python as it is.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from gradlint.trace import gradients, graph, lent, memory, modes, recording, sites
from gradlint.trace.calls import Argument, Arguments, Keywords, callee, tensors_at, unpatched, written_arguments
from gradlint.trace.graph import Pass
from gradlint.trace.modes import Backward, OwnMode
from gradlint.trace.observations import Means
from gradlint.trace.recording import Call, running
from gradlint.trace.session import Session

__tracebackhide__ = True

_C: Any = torch._C
_is_compiling = torch.compiler.is_dynamo_compiling


class _Local(threading.local):
    session: Session | None = None
    backward: Backward | None = None
    """The pass that encloses the one that is starting. A mode is off the stack while it handles a call."""


_local = _Local()


def current_session() -> Session | None:
    return _local.session


class Watcher(OwnMode):
    def __torch_function__(self, func: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None) -> Any:
        if kwargs is None:
            kwargs = {}
        if _is_compiling():
            return func(*args, **kwargs)
        called = callee(func)
        if called.is_foreign:
            func = unpatched(func, sys._getframe(1))
            called = callee(func)
        outer = running.call
        running.call = call = called, args, kwargs
        try:
            if running.lifted_hooks:
                return self._run_in_transform(func, call)
            if block := lent.running_block():
                return block.run(functools.partial(self._run, func, call), args, kwargs)
            if called.kind == "plain" and not kwargs:
                return func(*args)
            # Most writes are an optimizer's, to its own state.
            if called.is_method and called.kind == "write" and not self.backward and memory.is_unrelated(args[0]):
                return func(*args, **kwargs)
            return self._run(func, call)
        except RuntimeError as error:
            self.session.explain(error, call)
            raise
        finally:
            running.call = outer

    def _run(self, function: Any, call: Call) -> Any:
        called, arguments, keywords = call
        means, positions = written_arguments(called, keywords)
        if positions:
            written = tensors_at(positions, arguments, keywords)
            write = functools.partial(function, *arguments, **keywords)
            if self.backward and self.backward.forks and means != "rebind":
                return self._write_in_backward(self.backward.forks, call, means, written, write)
            return recording.run_write(called, means, written, write)
        if called.kind == "backward":
            outer = _local.session, _local.backward
            _local.session, _local.backward = self.session, self.backward
            try:
                return function(*arguments, **keywords)
            finally:
                _local.session, _local.backward = outer
        result = function(*arguments, **keywords)
        if called.kind == "fork":
            gradients.note_fork(result)
        elif called.kind in ("piece", "expanded"):
            recording.record_view(called, result)
        elif called.kind == "detach" and arguments:
            recording.record_detach(arguments[0])
        elif called.kind == "escape":
            recording.record_escape(arguments, keywords)
        elif called.kind == "hook":
            self.session.has_gradient_hooks = True
        return result

    def _run_in_transform(self, function: Any, call: Call) -> Any:
        clock = _C._autograd._get_sequence_nr()
        result = self._run(function, call)
        if _C._autograd._get_sequence_nr() > clock:
            lent.note_new_saves(call[1][:1] if result is None else result, clock)
        return result

    def _write_in_backward(
        self,
        forks: gradients.Forks,
        call: Call,
        means: Means,
        written: Sequence[Argument],
        write: Callable[[], Any],
    ) -> Any:
        with _C.DisableTorchFunction():
            shared = [
                (position, view, memory.copy_of(view), fork)
                for position, tensor in written
                for view, fork in forks.sharers(tensor)
            ]
        result = recording.run_write(call[0], means, written, write)
        with _C.DisableTorchFunction():
            for position, view, before, fork in shared:
                if memory.differs(view, before):
                    self.session.report_shared_gradient(recording.see_write(call[0], means, position), fork)
        return result


def run_backward(session: Session, engine: Callable[[], Any], outputs: Any, inputs: Any, *, frees: bool) -> Any:
    with _C.DisableTorchFunction():
        roots = graph.roots_of(outputs)
    outer = _local.backward
    site = sites.whole_site(sites.here())
    if outer and not site.frames:  # a nested pass on a device's thread
        site = outer.record.site
    nodes = graph.nodes(roots)
    backward = Backward(Pass(site, _C._autograd._get_sequence_nr(), frees), roots)
    if session.has_gradient_hooks or gradients.runs_python(nodes):
        backward.forks = gradients.Forks(nodes)
    call, running.call = running.call, None
    try:
        with modes.pushed(Watcher(session, backward)):
            result = engine()
    except RuntimeError as error:
        session.explain_backward(error, backward)
        raise
    finally:
        running.call = call
        if backward.forks:
            backward.forks.close()
    if frees and inputs:
        with _C.DisableTorchFunction():
            graph.note_freed_toward(roots, inputs, backward.record)
    elif frees:
        graph.note_freed(nodes, backward.record)
    if outer is None:
        session.end_step()
    return result


@contextlib.contextmanager
def attached(session: Session) -> Iterator[None]:
    """Trace this thread."""
    outer, _local.session = _local.session, session
    if modes.hooks_are_free():
        modes.push_hooks(session.pack, session.unpack)
    try:
        with modes.pushed(Watcher(session)):
            yield
    finally:
        _local.session = outer
        modes.remove_hooks(session)


def leave_if_finished(watcher: Watcher) -> bool:
    """Take a closed session's hooks off this thread, and return whether its mode is to go too."""
    if watcher.session.is_open or watcher.backward or running.lifted_hooks:
        return False
    modes.remove_hooks(watcher.session)
    return True
