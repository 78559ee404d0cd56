"""The analysis of one file: each of its sites is followed outward, and each hazard is put to the callers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from gradlint.analysis import audit as auditing
from gradlint.analysis.callers import Answer, Callers
from gradlint.analysis.entry_points import EntryPoints
from gradlint.analysis.reports import Entry, Observation
from gradlint.analysis.runs import Kept, Runs
from gradlint.analysis.walk import Walk
from gradlint.index.call_graph import Place
from gradlint.index.files import Disk, Shelf
from gradlint.index.layout import Layout
from gradlint.index.project import Project
from gradlint.model.events import Analysis, DormantWrite, Event
from gradlint.model.findings import Span
from gradlint.source.document import Document
from gradlint.source.parse import room_for_trees

if TYPE_CHECKING:
    from gradlint.analysis.results import Results

Hazards = dict[Span, tuple[Observation, Answer]]


class Analyser:
    """Keeps summaries, parsed modules and reports between files. Results never depend on the order."""

    def __init__(self) -> None:
        self.shelf = Shelf()
        self._kept = Kept()

    def analyse(
        self,
        document: Document,
        *,
        project: Project | None = None,
        is_whole: bool = False,
        is_pooled: bool = True,
        opt_in: bool = False,
        dormant: bool = False,
        audit: bool = False,
    ) -> Analysis:
        """Without `project` the document stands alone. `is_whole` says that the project's other files are checked too.

        Raises SourceError.
        """
        path = document.path
        project = project or Project(Disk(self.shelf, lambda _: ()), Layout(path), {path: document}, path)
        with room_for_trees():
            self.shelf.summary(document, project.disk.store)
            runs = Runs(project, self._kept, audit, keeps_all=opt_in)
            analysis = _analysis(project, runs, is_whole, is_pooled, opt_in, dormant)
            if project.reads.fingerprint:  # the questions about callers are answered for all files at once
                project.reads.add(runs.whole.graph.project.unlisted_reads())
            del runs  # with its tensors, before they are collected
            self._kept.collect(is_full=self.shelf.trim())
        return analysis


def _analysis(project: Project, runs: Runs, is_whole: bool, is_pooled: bool, opt_in: bool, dormant: bool) -> Analysis:
    path, entries = project.path, runs.entries
    walk = Walk(runs)
    places = [Place(path, scope.key) for scope in entries.graph.summary(path).scopes]
    decided: dict[Span, list[Observation]] = {}
    sites = [(place, site) for place in places for site in entries.graph.scope(place).sites]
    for place, site in sites:
        decided.setdefault(site.span, []).extend(walk.decide(place, site))
    listed = set(project.disk.files(project.layout)) if is_whole else set()
    walk.lead_outward(path, listed.__contains__)
    walk.lead_from_bases(path)
    is_apart = not (is_whole and is_pooled)
    if is_apart:
        walk.lead_inward(path)
    hazards = _judged(path, runs, walk.trainers, is_apart)
    observations = [each for _, site in sites for each in decided[site.span] or [auditing.unreached(site)]]
    unnamed = (each for report in runs.reports.values() for each in report.by_source.get(None, ()))
    observations += [each for each in unnamed if each.is_unnoticed and each.span.path == path]
    events = list(_events(runs, hazards, dormant))
    if opt_in:
        events += _remarks(runs, [entry for place, site in sites for entry in entries.own(place, site)], entries, path)
    ran = {str(entry): report.exhausted or report.has_gaps for entry, report in runs.reports.items() if _is_full(entry)}
    verdicts = auditing.verdicts(entries.graph, observations, hazards)
    trainers = tuple(entry.path for entry, report in runs.reports.items() if report.has_backward and not entry.key)
    return Analysis(tuple(events), tuple(verdicts), ran, trainers, tuple(_by_caller(runs, hazards)), runs.work())


def _is_full(entry: Entry) -> bool:
    return entry.mode == "ordinary" and not entry.focus


def _judged(path: str, runs: Runs, trainers: set[Entry], is_apart: bool) -> Hazards:
    """The hazards that lie in the file or that its entry points lead to, each with the callers' answer.

    A trainer's other hazards count only where all files' findings are pooled, and so are shown in their own files.
    """
    callers, found = Callers(runs), Hazards()
    for entry, report in list(runs.reports.items()):
        for each in report.observations:
            is_trained_here = entry in trainers and (path in each.files or not is_apart)
            is_concerned = path in (entry.path, each.span.path, (each.source or each.span).path) or is_trained_here
            if each.state != "breaks" or entry.mode == "alone" or entry.focus or not is_concerned:
                continue
            if entry.mode == "configurable" and runs.report(replace(entry, mode="ordinary")).at(each.span):
                continue  # the defaults reach it and do no harm, so only a caller can show a setting that does
            answer = callers.judge(entry, each)
            _, known = found.get(each.span, (each, None))
            if known and known.kind == answer.kind == "live":
                answer = replace(answer, witnesses=tuple(dict.fromkeys((*known.witnesses, *answer.witnesses))))
            if known is None or answer.kind == "live":
                found[each.span] = each, answer
    return found


def _events(runs: Runs, hazards: Hazards, dormant: bool) -> Iterator[Event]:
    passing: dict[Span, dict[Entry, None]] = {span: {} for span in hazards}
    for entry, report in runs.reports.items():
        for each in report.observations if hazards and _is_full(entry) else ():
            passing.get(each.span, {})[entry] = None
    for span, (_, answer) in hazards.items():
        if answer.kind == "live" or dormant:
            from gradlint.analysis import to_events

            results = _shown_by(runs, answer.witnesses, span)
            # Every run of a write has a say in its repair, also one in which it does no harm.
            for entry in passing[span] if results.may_be_rewritten else ():
                if entry not in answer.witnesses:
                    results.merge(runs.results(entry), [])
            for event in to_events.events_of(results, opt_in=False):
                yield event if answer.kind == "live" else DormantWrite(event, answer.waking)


def _by_caller(runs: Runs, hazards: Hazards) -> Iterator[Event]:
    for span, (_, answer) in hazards.items():
        if answer.kind == "live" and len({entry.path for entry in answer.witnesses}) > 1:
            from gradlint.analysis import to_events

            for entry in answer.witnesses:
                yield from to_events.events_of(_shown_by(runs, (entry,), span), opt_in=False)


def _shown_by(runs: Runs, witnesses: tuple[Entry, ...], span: Span) -> Results:
    from gradlint.analysis.observe import hazard_span
    from gradlint.analysis.results import Results
    from gradlint.analysis.triage import is_refused_from_afar

    results = Results(witnesses[0])
    heard = map(runs.results, dict.fromkeys(witnesses))
    stories = [(own, [each for each in own.hazards if hazard_span(each) == span]) for own in heard]
    has_near_story = any(hazards and not any(map(is_refused_from_afar, hazards)) for _, hazards in stories)
    for own, hazards in stories:
        results.merge(own, [each for each in hazards if not (has_near_story and is_refused_from_afar(each))])
    return results


def _remarks(runs: Runs, own: list[Entry], entries: EntryPoints, path: str) -> Iterator[Event]:
    """The events of the opt-in rules that speak of harmless writes."""
    from gradlint.analysis import to_events
    from gradlint.analysis.results import Results

    found = [entry for entry in (*own, *runs.reports) if _is_full(entry) and not entries.is_relay(entry)]
    results = Results(Entry(path, ""))
    for entry in dict.fromkeys(found):
        runs.report(entry)
        results.merge(runs.results(entry), [])
    yield from to_events.events_of(results, opt_in=True)
