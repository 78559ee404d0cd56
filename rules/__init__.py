"""The rules. Each module here without a leading underscore holds one `RULE`, and its docstring is the rule's page."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from gradlint.model.events import DormantWrite, Event, ForbiddenWrite, FreedGraph, InferenceSave, StaleSave
from gradlint.model.findings import Finding, Label, Span
from gradlint.rules._rule import Rule
from gradlint.rules._wording import Locate, Places, starts_together

__all__ = ["RULES", "Rule", "findings_for"]


def _discover() -> dict[str, Rule]:
    names = (module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))
    rules: list[Rule] = [importlib.import_module(f"{__name__}.{name}").RULE for name in names]
    return {rule.code: rule for rule in sorted(rules, key=lambda rule: rule.code)}


RULES = _discover()

# The order in which torch would raise. Other rules follow by code.
_PRECEDENCE = (
    "GL206",
    "GL204",
    "GL202",
    "GL201",
    "GL203",
    "GL205",
    "GL101",
    "GL103",
    "GL102",
    "GL104",
    "GL105",
    "GL903",
    "GL902",
)
_DEVICES = {
    "cpu": ("on the CPU", "with a GPU, the move between devices makes a copy"),
    "cuda": ("on CUDA", "the CPU's kernel does not save this tensor"),
}


def findings_for(events: Iterable[Event], codes: Collection[str], locate: Locate | None = None) -> list[Finding]:
    """The findings of the rules in `codes`, one per write, in source order.

    `locate` gives the notebook cell and line of a span, for the places that messages name.
    """
    places = Places(locate)
    merged = _merge_saves(_with_findings(list(events), locate))
    order = [*_PRECEDENCE, *(code for code in RULES if code not in _PRECEDENCE)]
    findings: dict[Span, Finding] = {}
    leaders: dict[Span, Span] = {}
    for rule in (RULES[code] for code in order if code in codes):
        for event in merged:
            if (finding := rule.check(event, places)) and finding.span not in findings:
                findings[finding.span] = _held_back(_with_device(finding, event), event, places)
                if leader := _leader(event, merged):
                    leaders[finding.span] = leader
    for span, leader in sorted(leaders.items()):
        if leader in findings and leader not in leaders and findings[leader].code == findings[span].code:
            findings[leader] = _with_follower(findings[leader], findings.pop(span))
    return [findings[span] for span in sorted(findings)]


def _leader(event: Event, events: list[Event]) -> Span | None:
    """The finding whose cure is this event's too. A save that no clone can mend waits for its tensor's origin."""
    if isinstance(event, InferenceSave) and event.origin and not event.save.copies:
        writes = (each for each in events if isinstance(each, ForbiddenWrite) and each.restriction == "inference")
        return next((each.write.span for each in writes if each.origin == event.origin), None)
    if isinstance(event, FreedGraph) and event.kept:  # the graph that one attribute keeps is one mistake
        same = (each for each in events if isinstance(each, FreedGraph) and each.kept == event.kept)
        first = min(each.backward for each in same if each.save == event.save)
        return first if first != event.backward else None
    if isinstance(event, ForbiddenWrite) and not event.write.follows:
        links = (each.write.span for each in events if isinstance(each, ForbiddenWrite) and _is_chained(each, event))
        return first if (first := min(links)) != event.write.span else None
    return event.write.follows if isinstance(event, (StaleSave, ForbiddenWrite)) else None


def _is_chained(one: ForbiddenWrite, other: ForbiddenWrite) -> bool:
    """Whether they are refused for one reason, in one chain such as `t.sub_(mean).div_(std)`."""
    is_alike = (one.restriction, one.origin) == (other.restriction, other.origin)
    return is_alike and starts_together(one.write.span, other.write.span)


def _with_follower(finding: Finding, follower: Finding) -> Finding:
    """One mistake gives one finding. The other links of a chain need no label."""
    span = follower.span
    is_chained = starts_together(span, finding.span)
    related = finding.related if is_chained else (*finding.related, Label(span, f"also {follower.label}"))
    return replace(finding, related=related, followers=(*finding.followers, span))


def _with_device(finding: Finding, event: Event) -> Finding:
    if not isinstance(event, (StaleSave, ForbiddenWrite)) or not event.only_on:
        return finding
    where, why = _DEVICES[event.only_on]
    return replace(
        finding, message=f"{finding.message} (only {where})", notes=(*finding.notes, f"this fails only {where}: {why}")
    )


def _held_back(finding: Finding, event: Event, places: Places) -> Finding:
    """No repair is safe if it may trade an error for a gradient that is wrong in silence."""
    covered = event.covers if isinstance(event, (StaleSave, ForbiddenWrite)) else None
    if covered is None or not any(repair.safe for repair in finding.repairs):
        return finding
    note = (
        f"check the write at {places.name(covered, finding.span)} first: torch does not notice it, "
        "and it may make a gradient wrong once this error is gone"
    )
    repairs = tuple(replace(repair, safe=False) for repair in finding.repairs)
    return replace(finding, notes=(*finding.notes, note), repairs=repairs)


def _with_findings(events: list[Event], locate: Locate | None) -> Iterator[Event]:
    """Words each dormant fault as it would be reported if it were live."""
    default = [code for code, rule in RULES.items() if not rule.opt_in]
    for event in events:
        if isinstance(event, DormantWrite):
            yield from (replace(event, finding=each) for each in findings_for([event.event], default, locate))
        else:
            yield event


def _merge_saves(events: Iterable[Event]) -> list[Event]:
    """Make one event of all that a write spoils, since its repair has to cover every save and suit every caller."""
    others: list[Event] = []
    stale: dict[tuple[Span, str], StaleSave] = {}
    for event in events:
        if not isinstance(event, StaleSave):
            others.append(event)
            continue
        key = event.write.span, event.silent
        first = stale.get(key, event)
        write = replace(
            first.write,
            private=first.write.private and event.write.private,
            same_dtype_and_strides=first.write.same_dtype_and_strides and event.write.same_dtype_and_strides,
            follows=first.write.follows if event.write.follows else None,
            leaf=first.write.leaf or event.write.leaf,
        )
        saves = tuple(dict.fromkeys(first.saves + event.saves))
        carriers = tuple(dict.fromkeys(first.carriers + event.carriers))
        stale[key] = replace(first, write=write, saves=saves, carriers=carriers, covers=first.covers or event.covers)
        if first.only_on != event.only_on:
            stale[key] = replace(stale[key], only_on="")
    return [*stale.values(), *others]
