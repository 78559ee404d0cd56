"""Changes to torch and `threading` that hold while anything is traced.

Some let the tracer see more. The others undo a way in which torch behaves differently under hooks or a mode.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch

from gradlint.trace import compiling, graph, lent, memory, modes, recording, sites, tracer, warned
from gradlint.trace.blocks import Block
from gradlint.trace.calls import Callee, all_tensors
from gradlint.trace.imports import after_import
from gradlint.trace.memory import Saved
from gradlint.trace.recording import running
from gradlint.trace.session import Session
from gradlint.trace.tracer import Watcher

__tracebackhide__ = True

_C: Any = torch._C
Function = Callable[..., Any]

_lock = threading.RLock()
_sessions: list[Session] = []
_sight = contextlib.ExitStack()
"""Undoes the patches that let the tracer see, when no session is open any more."""
_fidelity = contextlib.ExitStack()
"""Undoes the others, when no session's hooks and modes are left."""


@contextlib.contextmanager
def tracing(session: Session) -> Iterator[None]:
    """Trace this thread and those that start meanwhile."""

    def close() -> None:
        with _lock:
            session.is_open = False
            if not any(each.is_open for each in _sessions):
                _sight.close()

    session.close = close
    try:
        with _lock:
            is_first, is_only_open = not _sessions, not any(each.is_open for each in _sessions)
            _sessions.append(session)
            if is_first:
                _keep_behaviour(functools.partial(_replace, _fidelity), functools.partial(_wrap, _fidelity))
            if is_only_open:
                _gain_sight(functools.partial(_replace, _sight), functools.partial(_wrap, _sight))
        with tracer.attached(session):
            yield
    finally:
        with _lock:
            close()
            _sessions.remove(session)
            if not _sessions:
                _fidelity.close()


def _gain_sight(replace: Function, wrap: Function) -> None:
    wrap(torch.autograd, "_engine_run_backward", _watch_backward)
    wrap(threading.Thread, "_bootstrap_inner", _trace_thread)
    for layer in _layers_with_inplace_flag():
        wrap(layer, "__init__", _note_constructor)
    wrap(torch.nn.Module, "__setattr__", _note_store)
    for script in (_C.ScriptFunction, _C.ScriptMethod):
        wrap(script, "__call__", _watch_script)
    replace(_holder_of_apply(), "apply", classmethod(_watch_apply))
    for part in ("real", "imag"):
        replace(torch.Tensor, part, _watch_part(part))
    for module in _modules_of_optimizers():
        wrap(module, module.__name__.rpartition(".")[2], _watch_update)
    wrap(torch.UntypedStorage, "resize_", _watch_resize)
    wrap(_C, "_increment_version", _watch_increment)
    wrap(_C._autograd, "_push_saved_tensors_default_hooks", _watch_hooks)
    if hasattr(checkpoints := sys.modules.get("torch.utils.checkpoint"), "_make_saved_tensor"):
        wrap(checkpoints, "_make_saved_tensor", _watch_input)
    _sight.callback(after_import(compiling.MODULE, lambda: compiling.run_eagerly(replace, wrap)))


def _keep_behaviour(replace: Function, wrap: Function) -> None:
    wrap(_C._autograd, "_saved_tensors_hooks_disable", _lift_hooks)
    wrap(_C._autograd, "_saved_tensors_hooks_enable", _restore_hooks)
    _fidelity.callback(warned.redirect(wrap))
    wrap(_C._autograd.SavedTensor, "register_hooks", _accept_hooks)
    replace(torch.autograd.function.BackwardCFunction, "saved_tensors", property(_original_saved_tensors))
    for layer in (torch.nn.MultiheadAttention, torch.nn.TransformerEncoderLayer, torch.nn.TransformerEncoder):
        replace(layer, "__call__", _keep_fast_path(layer))
    wrap(torch.overrides, "_push_mode", _drop_finished_mode)
    for function in (Watcher.__torch_function__, Session.pack, Session.unpack):
        _hide_from_dynamo(function, and_callees=True)
    _hide_from_dynamo(_watch_apply, and_callees=False)


def _replace(undo: contextlib.ExitStack, holder: Any, name: str, new: Any) -> None:
    old = vars(holder).get(name)
    setattr(holder, name, new)

    def put_back() -> None:
        if vars(holder).get(name) is not new:
            return  # the program has wrapped ours, which is harmless where nothing is traced
        if old is None:
            delattr(holder, name)
        else:
            setattr(holder, name, old)

    undo.callback(put_back)


def _wrap(undo: contextlib.ExitStack, holder: Any, name: str, wrapper: Callable[[Function], Function]) -> None:
    real = getattr(holder, name)
    _replace(undo, holder, name, functools.wraps(real)(wrapper(real)))


def _hide_from_dynamo(function: Function, *, and_callees: bool) -> None:
    """Python code that runs between two compiled graphs is compiled in its turn, unless it is marked."""
    frames = _C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        strategy = frames._FrameExecStrategy(skip, skip if and_callees else frames._FrameAction.DEFAULT)
        frames.set_code_exec_strategy(function.__code__, strategy)


def _watch_backward(real: Function) -> Function:
    def run_backward(outputs: Any, *arguments: Any, **keywords: Any) -> Any:
        session = tracer.current_session()
        engine = functools.partial(real, outputs, *arguments, **keywords)
        if session is None or not session.is_open or len(arguments) < 4:
            return engine()
        _, retain_graph, _, inputs = arguments[:4]
        return tracer.run_backward(session, engine, outputs, inputs, frees=not retain_graph)

    return run_backward


def _trace_thread(real: Function) -> Function:
    def bootstrap(thread: threading.Thread) -> None:
        latest = [session for session in _sessions if session.is_open][-1:]
        with tracer.attached(latest[0]) if latest else contextlib.nullcontext():
            real(thread)

    return bootstrap


def _layers_with_inplace_flag() -> set[type]:
    layers = [each for each in vars(torch.nn).values() if isinstance(each, type) and issubclass(each, torch.nn.Module)]
    owners = {next(base for base in layer.__mro__ if "__init__" in vars(base)) for layer in layers}
    return {owner for owner in owners if "inplace" in inspect.signature(vars(owner)["__init__"]).parameters}


def _note_constructor(real: Function) -> Function:
    def construct(layer: torch.nn.Module, *arguments: Any, **keywords: Any) -> None:
        real(layer, *arguments, **keywords)
        if not torch.compiler.is_dynamo_compiling():
            recording.constructors[layer] = sites.innermost_site(sites.here())

    return construct


def _note_store(real: Function) -> Function:
    def store(module: torch.nn.Module, name: str, value: Any) -> None:
        real(module, name, value)
        if isinstance(value, (torch.Tensor, tuple, list)) and not torch.compiler.is_dynamo_compiling():
            recording.record_store(name, value)

    return store


def _watch_hooks(real: Function) -> Function:
    """Checkpointing and offloading put their own hooks above ours, and those check no versions."""

    def push(pack: Function, unpack: Function) -> None:
        watcher = modes.top_watcher()
        # torch.compile inlines hooks that are modules, and must find them as they are.
        if watcher is None or isinstance(pack, torch.nn.Module):
            real(pack, unpack)
        else:
            real(*lent.observed(watcher.session, pack, unpack))

    return push


def _watch_input(real: Function) -> Function:
    """No mode sees a checkpoint save its inputs, but torch may refuse one."""

    def save(*arguments: Any, **keywords: Any) -> Any:
        try:
            return real(*arguments, **keywords)
        except RuntimeError as error:
            if session := tracer.current_session():
                # The tensor's place among the checkpoint's arguments is not known here.
                session.explain(error, (Callee("checkpoint", "plain"), (), {"": arguments[0]}))
            raise

    return save


def _drop_finished_mode(real: Function) -> Function:
    """torch puts a mode back by this function after a call. That is the chance to leave a thread after `steps`."""

    def push(mode: Any) -> None:
        if not (isinstance(mode, Watcher) and tracer.leave_if_finished(mode)):
            real(mode)

    return push


def _watch_script(real: Function) -> Function:
    def call(script: Any, /, *arguments: Any, **keywords: Any) -> Any:
        run = functools.partial(real, script, *arguments, **keywords)
        return recording.run_write(Callee(script.name, "write"), "opaque", all_tensors(arguments, keywords), run)

    return call


def _holder_of_apply() -> type:
    """The class in which `Function.apply` finds the C method. Before torch 2.14 it gets there by `super()`."""
    function = torch.autograd.Function
    is_python = isinstance(vars(function)["apply"], classmethod)
    return torch.autograd.function._SingleLevelFunction if is_python else function


def _watch_apply(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """No mode sees the call of a custom Function, but torch checks its inputs and outputs."""
    outer, session, block = (running.call, running.block), tracer.current_session(), None
    # A reentrant checkpoint, torch's or a library's, is a Function that is given the code to run.
    if session and torch.is_grad_enabled() and any(map(callable, arguments)):
        running.block = block = Block(session.doubt_gradients, by_value=True)
    called = Callee(function.__name__, "custom", clock=_C._autograd._get_sequence_nr())
    running.call = call = called, arguments, keywords
    try:
        result = vars(_C._FunctionBase)["apply"](function, *arguments, **keywords)
    except RuntimeError as error:
        is_own = error.__traceback__ is not None and error.__traceback__.tb_next is None
        if is_own and session:
            session.explain(error, call)
        raise
    finally:
        running.call, running.block = outer
    if block:
        with _C.DisableTorchFunction():
            for node in graph.roots_of(tensor for _, tensor in all_tensors((result,), {})):
                if node._sequence_nr() >= called.clock:
                    node.metadata[graph.BLOCK] = block
    return result


_watch_apply.__name__ = "apply"  # dynamo knows the method by its name


def _watch_part(name: str) -> property:
    """No mode sees an assignment to the real or the imaginary part."""
    real, called = vars(_C.TensorBase)[name], Callee(f".{name} =", "write")

    def assign(tensor: torch.Tensor, value: Any) -> None:
        recording.run_write(called, "call", [(0, tensor)], functools.partial(real.__set__, tensor, value))

    return property(real.__get__, assign, doc=real.__doc__)


def _modules_of_optimizers() -> list[ModuleType]:
    """Those of torch's that do the arithmetic in a function of their own name, as `torch.optim.adam.adam`."""
    names = {each.__module__ for each in vars(torch.optim).values() if isinstance(each, type)}
    return [sys.modules[name] for name in sorted(names) if hasattr(sys.modules[name], name.rpartition(".")[2])]


def _watch_update(real: Function) -> Function:
    """An update is one write of its weights and gradients. Watching each operation would cost a tenth of a step."""

    def update(*arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or torch.is_grad_enabled() or not modes.top_watcher():
            return real(*arguments, **keywords)
        with modes.pushed(None):
            written, run = all_tensors(arguments, keywords), functools.partial(real, *arguments, **keywords)
            return recording.run_write(Callee(real.__name__, "write"), "call", written, run)

    return update


def _watch_resize(real: Function) -> Function:
    def resize(storage: torch.UntypedStorage, size: int) -> Any:
        if size < storage.nbytes():
            memory.note_shrinking(storage)
        return real(storage, size)

    return resize


def _watch_increment(real: Function) -> Function:
    """`torch.compile` and hand-written kernels move versions by this function."""

    def increment(tensors: Any) -> None:
        tensors = tensors if isinstance(tensors, torch.Tensor) else tuple(tensors)
        run = functools.partial(real, tensors)
        if running.writing:
            run()
        else:
            recording.run_write(Callee("increment_version", "write"), "opaque", all_tensors((tensors,), {}), run)

    return increment


def _lift_hooks(real: Function) -> Function:
    """`torch.func.grad` refuses to run under hooks. Without ours, torch does its own checking."""

    def disable(*arguments: Any, **keywords: Any) -> None:
        lifted: list[tuple[Any, Any]] = []
        while (hooks := modes.top_hooks()) and modes.is_ours(hooks):
            lifted.insert(0, hooks)
            _C._autograd._pop_saved_tensors_default_hooks()
        running.lifted_hooks += tuple(lifted)
        real(*arguments, **keywords)

    return disable


def _restore_hooks(real: Function) -> Function:
    def enable() -> None:
        real()
        lifted, running.lifted_hooks = running.lifted_hooks, ()
        for hooks in lifted:
            modes.push_hooks(*hooks)

    return enable


def _accept_hooks(real: Function) -> Function:
    """A saved tensor takes one pair of hooks, so the program's have to go through ours."""

    def register_hooks(slot: Any, pack_hook: Function, unpack_hook: Function) -> None:
        saved = getattr(slot, "data", None)
        if not isinstance(saved, Saved) or saved.restore:
            real(slot, pack_hook, unpack_hook)
            return
        with torch.no_grad():
            saved.restore = functools.partial(unpack_hook, pack_hook(saved.tensor))
        saved.tensor, saved.copy, saved.is_original = torch.empty(0), None, False

    return register_hooks


def _original_saved_tensors(context: Any) -> tuple[Any, ...]:
    """Under hooks a custom Function gets new objects back, without the attributes that its inputs had."""
    # Reading the tensors may clear the slots, and those of `save_for_forward` have none.
    held = [getattr(slot, "data", None) for slot in context._raw_saved_tensors]
    tensors = _C._FunctionBase.saved_tensors.__get__(context)
    with _C.DisableTorchFunction():
        return tuple(
            saved.tensor
            if isinstance(saved, Saved) and saved.is_original and saved.tensor._version == saved.version
            else tensor
            for tensor, saved in itertools.zip_longest(tensors, held)
        )


def _keep_fast_path(kind: Any) -> Function:
    """These layers run fused kernels for inference, with other results, but not under a function mode."""

    def call(layer: torch.nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or layer.training or _learns(layer):
            return super(kind, layer).__call__(*arguments, **keywords)
        with modes.pushed(None):
            return super(kind, layer).__call__(*arguments, **keywords)

    return call


def _learns(layer: torch.nn.Module) -> bool:
    return torch.is_grad_enabled() and all(parameter.requires_grad for parameter in layer.parameters())
