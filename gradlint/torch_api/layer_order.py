"""A loop that leads a tensor through an unknown model's layers, and does for each what its kind calls for."""

from __future__ import annotations

from gradlint.autograd.state import Forbidden, Write
from gradlint.interpret.loops import is_decided_anew
from gradlint.interpret.run import Run
from gradlint.source import ir
from gradlint.source.bindings import names_in
from gradlint.torch_api.session import session

UNKNOWN_ORDER = "which tensor it meets depends on the order of an unknown model's layers"


def note_write(run: Run, write: Write) -> None:
    """No finding rests on an in-place layer being the first, or the next after a certain other."""
    state, base = session(run), write.tensor.base
    if run.loop is None or base.memory.born > run.loop.pass_began or base.is_parameter:
        return
    if is_decided_anew(run, write.guard) and not _handed_on(run, run.site.node).isdisjoint(write.aliases):
        write.is_guessed, state.doubted_writes[write] = True, UNKNOWN_ORDER
        state.tape.hazards[:] = [it for it in state.tape.hazards if type(it) is not Forbidden or it.write is not write]


def _handed_on(run: Run, inner: ir.Node) -> set[str]:
    """The variables to which such a loop around this node assigns."""
    frame, listings = run.frame, session(run).listings[run.frame]
    body = frame.function.definition.body if frame.function else frame.unit.body
    loops = (it for it in ir.walk(body.statements) if type(it) is ir.For and it.iterable in listings)
    parts = next((found for it in loops if inner in (found := [*ir.walk(it.body)])), [])
    return {name for it in parts if type(it) is ir.Assign for target in it.targets for name in names_in(target)}
