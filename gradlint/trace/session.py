"""One traced run: saved-tensor hooks that check versions in torch's place, and the reports that follow."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch

from gradlint.model.events import Event, Route
from gradlint.trace import describe, graph, lent, memory, modes, recording, sites
from gradlint.trace.graph import Node
from gradlint.trace.memory import Saved
from gradlint.trace.modes import Backward
from gradlint.trace.observations import SeenSave, SeenWrite
from gradlint.trace.recording import Call
from gradlint.trace.refusals import late_refusal, refusal
from gradlint.trace.reporter import Reporter
from gradlint.trace.syntax import Sources

__tracebackhide__ = True

_C: Any = torch._C
_FREED = "backward through the graph a second time"
_STALE = "one of the variables needed for gradient computation has been modified by an inplace operation"
_THAWED = "a tensor that was frozen in the forward pass gets no second-order gradient while it is traced"
_HALTED = f"{_STALE}. gradlint went on with a copy, and stops now because a write may have made a gradient wrong."


class Session:
    """One traced run or block, in all its threads."""

    def __init__(self, reporter: Reporter, steps: int | None = None) -> None:
        self.reporter = reporter
        self.is_open = True
        self.close: Callable[[], None] = lambda: None
        """Ends the tracing early. Whoever starts the session puts this in."""
        self.has_gradient_hooks = False
        self._steps_left = steps
        self._notes: set[str] = set()
        self._lock = threading.RLock()
        self._went_past_an_error = self._may_be_wrong = False

    @property
    def can_report(self) -> bool:
        return self.is_open and self.reporter.is_heard

    @property
    def _sources(self) -> Sources:
        return self.reporter.judge.sources

    @modes.own_hook
    def pack(self, tensor: torch.Tensor) -> Saved:
        with _C.DisableTorchFunction():
            if (node := _C._current_autograd_node()) is None:
                return recording.record_save(tensor, None)
            backward = modes.running_backward()
            saved = recording.record_save(tensor, backward.original_of(tensor) if backward else None)
            if block := node.metadata.get(graph.BLOCK):
                saved.earlier_write = block.write_behind(tensor)
            return saved

    def unpack(self, saved: Saved) -> torch.Tensor:
        if saved.restore:
            return saved.restore()
        backward = modes.running_backward()
        if backward and (node := _C._current_autograd_node()) is not None:
            graph.note_use(node, saved.seen, backward.record)
            if saved.is_original and torch.is_grad_enabled():
                backward.note_unpacked(saved)
                self._follow_freezing(saved, node)
        with _C.DisableTorchFunction():
            if saved.tensor._version != saved.version:
                return self._replacement(saved)
            if saved.copy is not None and saved.is_read and memory.has_changed(saved) and not graph.is_unread(saved):
                self.report_silent(saved.seen, saved.suspect, describe.silent_route(saved.suspect))
            elif saved.earlier_write and saved.is_read and not graph.is_unread(saved):
                self.report_silent(saved.seen, saved.earlier_write, "recomputation")
            return saved.tensor  # as plain torch would, changed or not

    def _follow_freezing(self, saved: Saved, node: Node) -> None:
        """An edge too many can be cut, but one that torch leaves out cannot be added."""
        with _C.DisableTorchFunction():
            if saved.needed_grad and not saved.tensor.requires_grad:
                graph.cut_off(node, saved.tensor)
            elif saved.tensor.requires_grad and not saved.needed_grad and saved.tensor._version == saved.version:
                self.note(_THAWED)

    def _replacement(self, saved: Saved) -> torch.Tensor:
        """Return the value that was saved, if it is certain and the user is told. Otherwise raise as torch does."""
        is_certain = saved.write and not saved.is_exposed and not self.reporter.raises
        if is_certain and saved.copy is not None and self._report_stale(saved.seen, saved.write, ""):
            self._went_past_an_error = True
            return saved.copy
        error = RuntimeError(self._stale_message(saved))
        self._report_stale(saved.seen, saved.write, "", error)
        raise error

    def doubt_gradients(self) -> None:
        """A write has hit what a checkpoint reads. That need not reach a gradient, so it is no finding yet."""
        self._may_be_wrong = True

    def report_silent(self, save: SeenSave, write: SeenWrite | None, route: Route) -> None:
        self._may_be_wrong |= self._report_stale(save, write, route)

    def report_shared_gradient(self, write: SeenWrite, fork: sites.Stack | None) -> None:
        key = write.site.key, "shared"
        self._may_be_wrong |= self._report(key, lambda: describe.shared_gradient(self._sources, write, fork))

    def _report_stale(
        self,
        save: SeenSave,
        write: SeenWrite | None,
        route: Route,
        error: RuntimeError | None = None,
        backward: Backward | None = None,
    ) -> bool:
        backward = backward or modes.running_backward()

        def event() -> Event:
            site = backward.record.site if backward else sites.whole_site(sites.here())
            carrier = None
            if backward and write and write.means == "step":
                carrier = graph.carrier(backward.roots, _C._current_autograd_node(), write.clock)
            return describe.stale_save(self._sources, save, write, site, carrier, route)

        is_told = self._report((save.site.key, write and write.site.key, route), event, error)
        if is_told and not backward and not error:
            self.reporter.flush()
        return is_told

    def _report(self, key: object, event: Callable[[], Event], error: RuntimeError | None = None) -> bool:
        """Return whether the user is told of a fault. One that raises is told anew: a test may catch the first."""
        if not self.can_report:
            return False
        with self._lock:
            answers = self.reporter.answers
            if error or key not in answers:
                answers[key] = self.reporter.add(event(), error)
            return answers[key]

    def _stale_message(self, saved: Saved) -> str:
        def where(site: sites.Stack) -> str:
            span = self._sources.place(site).span
            return f"line {span.line} of {span.path}"

        tensor = saved.tensor
        shape = "" if tensor.is_nested else f" {list(tensor.shape)}"
        written = f" and overwritten at {where(saved.write.site)}" if saved.write else ""
        return (
            f"{_STALE}: [{tensor.type()}{shape}] is at version {tensor._version}; expected version {saved.version} "
            f"instead. It was saved at {where(saved.seen.site)}{written}."
        )

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            self.reporter.note(text)

    def explain(self, error: RuntimeError, call: Call) -> None:
        """Report the write behind an error that a call has raised, if there is one."""
        if self.can_report:
            with self._lock, _C.DisableTorchFunction():
                if event := refusal(self._sources, str(error), call):
                    self.reporter.add(event, error)

    def explain_backward(self, error: RuntimeError, backward: Backward) -> None:
        """The same for a backward pass."""
        if not self.can_report:
            return
        message, roots, event = str(error), backward.roots, None
        with self._lock, _C.DisableTorchFunction():
            if _STALE in message:
                for each in lent.stale_saves(roots):
                    self._report_stale(each.seen, each.write, "", error, backward)
            elif _FREED in message:
                event = self._freed_graph(roots, backward.record)
            else:
                event = late_refusal(self._sources, message, roots)
            if event:
                self.reporter.add(event, error)

    def _freed_graph(self, roots: list[Node], record: graph.Pass) -> Event | None:
        if not (found := graph.freed_node(roots, record)):
            return None
        node, earlier, save = found
        carrier = graph.carrier(roots, node, earlier.clock)
        return describe.freed_graph(self._sources, record.site, earlier.site, save, carrier)

    def end_step(self) -> None:
        """Wind up a backward pass that no other encloses. Raises if torch would never have given its gradient."""
        if self.can_report:
            with self._lock:
                self.reporter.flush()
        if self._may_be_wrong and self._went_past_an_error:
            raise RuntimeError(_HALTED)
        if self._steps_left is not None:
            self._steps_left -= 1
            if self._steps_left <= 0:
                self.close()
