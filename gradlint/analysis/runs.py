"""Gets each entry point's report, by running it only if neither this process nor the cache has one that stands."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from gradlint.analysis.entry_points import EntryPoints
from gradlint.analysis.reports import Entry, Report
from gradlint.index.call_graph import CallGraph, Place
from gradlint.index.project import Project
from gradlint.model.findings import Span
from gradlint.model.limits import LIMITS

if TYPE_CHECKING:
    from gradlint.analysis.results import Results


@dataclass
class Kept:
    """What a process keeps from one file's check to the next."""

    reports: dict[Hashable, Report] = field(default_factory=dict)
    results: deque[tuple[Report, Results]] = field(default_factory=deque)
    """Of the latest runs with a hazard, since each file that takes part in one asks for it."""
    held: int = 0
    """Their work."""
    aged: int = 0
    """The work of the runs that have been dropped from them, which a collection of young objects does not free."""
    whole: EntryPoints | None = None

    def add(self, report: Report, results: Results) -> None:
        self.results.append((report, results))
        self.held += report.work
        while self.held > LIMITS.kept:
            dropped = self.results.popleft()[0].work
            self.held, self.aged = self.held - dropped, self.aged + dropped

    def recall(self, report: Report) -> Results | None:
        """What is asked for again is dropped last."""
        for at, (known, results) in enumerate(self.results):
            if known is report:
                del self.results[at]
                self.results.append((report, results))
                return results
        return None

    def collect(self, is_full: bool = False) -> None:
        """Frees ended runs. Mostly the young objects only: walking the kept trees each time would double the cost."""
        if is_full or self.aged > LIMITS.kept:
            self.results.clear()  # what outlives this collection waits for a full one
            gc.collect(2 if is_full else 1)
            self.held = self.aged = 0
        elif gc.get_count()[0] > LIMITS.young:
            gc.collect(0)


class Runs:
    """The entry points that one file's check has asked for."""

    def __init__(self, project: Project, kept: Kept, explain: bool, keeps_all: bool) -> None:
        """`keeps_all` is for the rules on harmless writes, which ask for the tensors of every full run."""
        self._project, self._kept, self._explain, self._keeps_all = project, kept, explain, keeps_all
        self.entries = EntryPoints(CallGraph(project, lambda: self.whole.graph))
        self._covering: dict[Entry, Entry] = {}
        self._tried: dict[Entry, Entry] = {}
        self.reports: dict[Entry, Report] = {}
        self._faulty: set[Span] = set()
        self._results: dict[Entry, Results] = {}

    @cached_property
    def whole(self) -> EntryPoints:
        """For the questions about callers. They depend on every file, so the checks of one run share the answers."""
        project, kept = self._project, self._kept
        project.reads.fingerprint = project.fingerprint
        known = kept.whole.graph.project if kept.whole else None
        is_same = known and known.disk is project.disk and known.layout == project.layout
        if not (kept.whole and known and is_same and known.fingerprint == project.fingerprint):
            kept.whole = EntryPoints(CallGraph(project.seen_from(project.path)))
        return kept.whole

    def report(self, entry: Entry) -> Report:
        if entry not in self.reports:
            self.reports[entry] = self._known(entry) or self._run(entry)[0]
            self._project.reads.add(self.reports[entry].reads)
        return self.reports[entry]

    def sketched(self, entry: Entry, focus: tuple[Place, ...]) -> Entry:
        """An entry point whose report speaks for `focus[0]` at least. A training loop's own sites need its full run."""
        is_own = not entry.key and focus == (entry.place,) and not self.entries.has_backward(entry)
        if entry in self.reports or (not is_own and self.entries.trains(entry)):
            return entry
        if self.report(focused := replace(entry, focus=focus)).is_sketch:
            return focused
        self.reports[entry] = self.reports.pop(focused)
        self._results |= {entry: self._results.pop(focused)} if focused in self._results else {}
        return entry

    def sketch(self, entry: Entry, focus: tuple[Place, ...]) -> Report:
        return self.report(self.sketched(entry, focus))

    def work(self) -> int:
        return sum(report.work for report in self.reports.values())

    def callers(self, entry: Entry, is_unrecorded: bool = False) -> Iterable[Entry]:
        """The entry points to ask next. A run that has used up its budget would do so in theirs too."""
        if not entry.key or (entry in self.reports and self.reports[entry].exhausted):
            return []
        return self.whole.callers(entry, is_unrecorded)

    def covering(self, entry: Entry) -> Entry:
        """A training loop or a main function is costly, so its one caller's run stands for its own if it got there."""
        if entry not in self._covering:
            self._covering[entry] = entry
            caller = self.entries.main_caller(entry)
            if caller is None and entry.key and self.entries.has_backward(entry):
                callers = list(islice(self.whole.callers(entry), 2))
                caller = callers[0] if len(callers) == 1 else None
            if caller:
                outer = self._tried[entry] = self.covering(caller)
                report = self.report(outer)
                if report.reached(entry.function) and not (report.exhausted and self._is_cut_off(entry, report)):
                    self._covering[entry] = outer
        return self._covering[entry]

    def tried_for(self, entries: set[Entry]) -> set[Entry]:
        """The callers that were run in the place of these entry points, whether or not they could stand for them."""
        found = list(entries)
        for entry in found:
            found += [outer] if (outer := self._tried.get(entry)) and outer not in found else []
        return set(found)

    def _is_cut_off(self, entry: Entry, report: Report) -> bool:
        """Whether a caller's budget may have run out before one of an entry point's backward passes."""
        if entry.method:
            return True
        passes = [site.span for site in self.entries.graph.scope(entry.place).sites if site.kind == "backward"]
        return not report.by_source.keys() >= set(passes)

    def results(self, entry: Entry) -> Results:
        """The tensors and graphs of a run, from which events are made. They are large, so most are made again."""
        if entry not in self._results:
            self._results[entry] = self._kept.recall(self.reports[entry]) or self._run(entry)[1]
        return self._results[entry]

    def _key(self, entry: Entry) -> Hashable:
        return entry, self._project.layout, self._explain

    def _known(self, entry: Entry) -> Report | None:
        key, store = self._key(entry), self._project.disk.store
        report = self._kept.reports.get(key)
        if report is None or not self._project.holds(report.reads):
            report = store.get(key, Report) if store else None
            if report is None or not self._project.holds(report.reads):
                return None
            self._kept.reports[key] = report
        return report

    def _run(self, entry: Entry) -> tuple[Report, Results]:
        from gradlint.analysis import harness, observe, sketches  # brings in LibCST, which a cached run does without

        self._kept.collect()
        project = self._project.seen_from(entry.path)
        run, results, work = sketches.sketch(project, entry) if entry.focus else (*harness.run_entry(project, entry), 0)
        report = replace(observe.report(run, results, self._explain), work=work or run.work())
        self._faulty.update(each.span for each in report.observations if each.state == "breaks")
        is_wanted = self._keeps_all and entry.mode == "ordinary" and not report.is_sketch
        if is_wanted or any(each.span in self._faulty for each in report.observations):
            self._results[entry] = results
            self._kept.add(self.reports.get(entry, report), results)
        if entry not in self.reports:
            self._kept.reports[self._key(entry)] = report
            if self._project.disk.store and self._project.is_on_disk(report.reads):
                self._project.disk.store.put(self._key(entry), report)
        return report, results
