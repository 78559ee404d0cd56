"""One verdict for each write, from what all the runs that concern it have shown."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import get_args

from gradlint.analysis.callers import Answer
from gradlint.analysis.reports import ONLY_WITH_GRAD, Observation, State
from gradlint.index.call_graph import CallGraph
from gradlint.index.summary import Site
from gradlint.model.events import Verdict
from gradlint.model.findings import Span

STATES: tuple[State, ...] = get_args(State)
"""The likeliest to break comes first."""
UNREACHED = "no entry point reaches it"
CUT_SHORT = "the budget ran out before all that may need its old values had run"
UNSEEN_STATE = "its object keeps it, and what runs before this method, which may save it, was not seen"


def unreached(site: Site) -> Observation:
    is_write = site.kind in ("write", "unrecorded", "step")
    return Observation(site.span, site.span, "idle", "", False, is_write, site.is_tensor, reason=UNREACHED)


def verdicts(
    graph: CallGraph, observations: Iterable[Observation], hazards: Mapping[Span, tuple[Observation, Answer]]
) -> Iterator[Verdict]:
    worst: dict[Span, Observation] = {}
    for each in observations:
        if each.state == "safe" and each.is_presumed:
            each = replace(each, state="suspect", reason=ONLY_WITH_GRAD, where=None)
        if each.state == "safe" and each.on_state and each.is_open:
            each = replace(each, state="suspect", reason=UNSEEN_STATE, where=None)
        if each.state == "safe" and each.is_cut_short:
            each = replace(each, state="suspect", reason=CUT_SHORT, where=None)
        if each.is_write and (each.span not in worst or _rank(each) < _rank(worst[each.span])):
            worst[each.span] = each
    worst |= {span: hazard for span, (hazard, _) in hazards.items() if hazard.is_write}
    for span, each in worst.items():
        answer = hazards[span][1] if span in hazards else None
        verdict, reason = "safe" if each.state == "safe" else "undecided", each.reason
        if answer and answer.kind == "live":
            verdict = "breaks"
        elif answer:
            reason = f"it is dormant: it breaks if {answer.waking}"
        elif each.state == "breaks":
            reason = "it would break with other settings than its defaults"
        if each.state != "plain":
            yield Verdict(span, each.name, verdict, reason, _function(graph, span), each.where, _rank(each))  # type: ignore[arg-type]


def _rank(observation: Observation) -> int:
    """Among the undecided, a target that may be no tensor at all comes last."""
    position = STATES.index(observation.state)
    is_doubtful = not observation.is_tensor and observation.state in ("unknown", "argument", "idle")
    return 2 * STATES.index("idle") + 1 if is_doubtful else 2 * position


def _function(graph: CallGraph, span: Span) -> str:
    around = [s for s in graph.summary(span.path).scopes if s.first <= span.line <= s.last and s.kind != "variable"]
    return ".".join(part.partition("#")[0] for part in around[-1].key.split(".")) if around else ""
