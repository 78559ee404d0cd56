"""Follows a site outward from its own definition, for as long as a caller could know more about it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from gradlint.analysis.entry_points import CONSTRUCTOR, EntryPoints
from gradlint.analysis.reports import Entry, Observation, Report
from gradlint.analysis.runs import Runs
from gradlint.index import effects
from gradlint.index.call_graph import Place
from gradlint.index.summary import EPOCH_HOOKS, MAIN_METHODS, Scope, Site
from gradlint.model.limits import LIMITS

CONSTRUCTING = "it runs only while the model is built, before anything is saved"
NO_TENSOR = "nothing shows whether the target is a tensor"
UNTRAINED = "it records no graph, and the program that runs it has no backward pass"


@dataclass
class _Step:
    """One caller on the way outward from a site."""

    entry: Entry
    found: list[Observation]
    goes_on: bool = True
    has_run: bool = True
    is_complete: bool = True
    """None of its own callers may reach the site in a way that was not seen."""
    further: list[_Step] = field(default_factory=list)
    way: tuple[Place, ...] = ()


class Walk:
    def __init__(self, runs: Runs) -> None:
        self.entries, self.graph, self.runs = runs.entries, runs.entries.graph, runs
        self._open: dict[Place, bool] = {}
        self._focus = Place("", "")
        """The scope of the site that is being decided."""
        self._abroad = 0
        """The work of the runs in other files by which `lead_outward` finds its way."""
        self.trainers: set[Entry] = set()
        """Those that were run for a backward pass."""

    def decide(self, place: Place, site: Site) -> list[Observation]:
        """The last word of each chain of callers on a site, and on the calls of the layer that it builds."""
        self._focus = place
        if site.kind == "keeps":
            for entry in self._two_steps(place, site):
                once = self.runs.sketch(entry, (place.outermost,))
                if {each.state for each in _about(once, site)} != {"plain"} and (once.is_sketch or not once.exhausted):
                    self.runs.report(replace(entry, mode="twice", kept=site.span))
            return []
        if site.kind == "unrecorded" and self.entries.only_constructs(place):
            return [Observation(site.span, site.span, "safe", "", is_tensor=site.is_tensor, reason=CONSTRUCTING)]
        if site.kind == "layer" and self._is_own_code(place.path, site.attribute):
            return [Observation(site.span, site.span, "plain", "")]
        own = self.entries.own(place, site)
        if not site.on_argument and site.kind == "write" and not any(self.entries.uses_tensors(e.place) for e in own):
            if site.on_self:
                return [Observation(site.span, site.span, "unknown", "", is_tensor=False, reason=NO_TENSOR)]
            return [Observation(site.span, site.span, "plain", "")] if own[0].key[:1] != "=" else []
        general = self._alone(place, site, own)
        if general and not any(each.is_open or each.state not in ("safe", "plain") for each in general):
            return general
        seen: set[Entry] = set()
        found = [each for entry in own for each in self._from_own(site, entry, general, seen)]
        self.trainers |= self.runs.tried_for(seen) if site.kind == "backward" else set()
        return found

    def _is_own_code(self, path: str, callee: str) -> bool:
        """Whether a flag goes to a function of the project, whose own sites then speak for it."""
        found = self.graph.places(path, [callee])
        return bool(found) and all(
            self.graph.scope(each).kind == "function" and not self.graph.project.is_installed(each.path)
            for each in found
        )

    def _alone(self, place: Place, site: Site, own: list[Entry]) -> list[Observation]:
        """Most writes are safe whoever calls, which their function shows without any model being built."""
        is_cheap = self.graph.scope(place).kind in ("function", "method") and site.kind in ("write", "unrecorded")
        if not is_cheap or self.entries.is_relay(own[0], site.kind == "unrecorded"):
            return []
        report = self.runs.report(Entry(*place, mode="alone"))
        return [] if report.exhausted or report.has_gaps else report.by_source.get(site.span, [])

    def _from_own(self, site: Site, entry: Entry, general: list[Observation], seen: set[Entry]) -> list[Observation]:
        if self.entries.is_relay(entry, site.kind == "unrecorded"):
            return self._from_callers(site, entry, [], seen)
        if not entry.key and _cannot_matter(self.entries, site, entry, _Step(entry, [])):
            return self._unrun(site, entry)
        entry = self.runs.covering(entry)
        seen.add(entry)
        report = self._report(site, entry, must_reach=len(seen) == 1)
        found = _about(report, site)
        if site.kind in ("backward", "step"):
            return found if report.is_closed and found else self._from_callers(site, entry, found, seen)
        if (
            entry.method
            and report.took_defaults
            and not report.has_gaps
            and all(each.state in ("safe", "plain") for each in found)
        ):
            general = _about(self._report(site, replace(entry, mode="configurable")), site)
        elif entry.method:
            doubts = _AT_RISK if self.entries.reads_state(entry) else {"suspect"}
            general = [each for each in general if each.state in doubts or not found]
        is_setup = self.graph.scope(self._focus) in self.entries.scopes(replace(entry, method=CONSTRUCTOR))
        # What is safe with the defaults is proven only if it is with any settings.
        doubted = {each.span: each for each in general if each.state not in ("safe", "plain")}
        found = [
            replace(doubted.get(each.span, each), is_open=each.span in doubted or (each.on_state and not is_setup))
            if each.state in ("safe", "plain")
            else each
            for each in found
        ] + [each for span, each in doubted.items() if not any(own.span == span for own in found)]
        is_open = _needs_callers(found) if found else site.is_tensor or self._may_hit_outside(site)
        if not is_open:
            return found
        return self._from_chain(site, entry) or self._from_callers(site, entry, found, seen)

    def _from_chain(self, site: Site, entry: Entry) -> list[Observation]:
        """Where helper methods each have one caller, a hazard in the first needs no run of those in between."""
        chain = [entry]
        while site.on_argument and self._is_link(chain[-1]):
            callers = list(islice(self.runs.callers(chain[-1]), 2))
            if len(callers) != 1 or callers[0].place != entry.place or callers[0] in chain:
                break
            chain += callers
        found = _about(self._report(site, chain[-1]), site) if chain[2:] else []
        return found if all(each.state == "breaks" for each in found) else []

    def _from_callers(self, site: Site, entry: Entry, found: list[Observation], seen: set[Entry]) -> list[Observation]:
        """The nearest callers first, so that a spent budget costs only the furthest."""
        steps, work = [_Step(entry, found)], 0
        for step in steps:
            if step.goes_on and self._is_spent(work):
                step.goes_on = step.is_complete = False
            for caller in self.runs.callers(step.entry, site.kind == "unrecorded") if step.goes_on else ():
                if self._is_spent(work):
                    step.is_complete = False
                    break
                if caller in seen:
                    continue
                seen.add(caller)
                work += LIMITS.costly_call  # a library's helper can have thousands of callers that need no run
                if work > LIMITS.callers and not self.runs.whole.trains(caller):
                    step.is_complete = False
                    following = _Step(caller, step.found, has_run=False)
                elif _cannot_matter(self.runs.whole, site, caller, step):
                    known = step.found if caller.key else self._unrun(site, caller)
                    following = _Step(caller, known, has_run=not caller.key)
                else:
                    report = self._report(site, caller := self.runs.covering(caller), step.way)
                    seen.add(caller)
                    work, known = work + report.work, _about(report, site)
                    following = _Step(caller, known, _goes_on(site, caller, report, step.entry))
                    may_miss = report.has_gaps or report.is_sketch or report.has_backward
                    step.is_complete &= not report.exhausted and bool(known or not may_miss)
                following.way = (*step.way, caller.place)
                step.further.append(following)
                steps.append(following)
        if work > LIMITS.callers and entry.method and site.kind == "write":
            steps[0].further += self._outermost_methods(site, entry, seen)
        for step in reversed(steps):
            further = [each for following in step.further for each in following.found]
            step.is_complete &= all(each.has_run or each.is_complete for each in step.further)
            step.found = _replaced(step.found, further, step.is_complete) if step.has_run else further
        return steps[0].found

    def _outermost_methods(self, site: Site, entry: Entry, seen: set[Entry]) -> Iterator[_Step]:
        """An object's `forward` is asked however many of its own methods lie between it and the site."""
        scopes = self.entries.methods(entry.place).get(entry.method, [])
        for outer in (replace(entry, method=name) for name in MAIN_METHODS):
            if outer not in seen and any(each in scopes for each in self.entries.scopes(outer)):
                seen.add(outer)
                yield _Step(outer, _about(self._report(site, outer), site))

    def _report(self, site: Site, entry: Entry, way: tuple[Place, ...] = (), must_reach: bool = False) -> Report:
        """A sketch will do unless it suspects the site. `way` holds the callers on the way from it."""
        if site.kind not in ("backward", "step", "inference"):
            is_own = not way and site.kind != "layer" and entry.function == self._focus and self._is_link(entry)
            report = self.runs.sketch(
                entry, (self._focus,) if is_own else (*dict.fromkeys((self._focus.outermost, *way)),)
            )
            states = {each.state for each in report.by_source.get(site.span, ())} - {"idle"}
            is_cut_short = report.exhausted and bool(states or must_reach)
            if not report.is_sketch or not (states & _AT_RISK or is_cut_short or (must_reach and not states)):
                return report
        return self.runs.report(entry)

    def _is_link(self, entry: Entry) -> bool:
        """A helper method. If each in a chain ran all that follow it, the cost would grow with the square."""
        return entry.mode == "ordinary" and self.entries.is_helper(entry)

    def _may_hit_outside(self, site: Site) -> bool:
        return (site.on_argument or site.on_self) and self.graph.scope(self._focus).shows_tensors

    def _is_spent(self, work: int) -> bool:
        return work > LIMITS.trainers or (work > LIMITS.callers and not self.runs.whole.is_application)

    def _unrun(self, site: Site, program: Entry) -> list[Observation]:
        """What a program that need not run shows of a site."""
        found = Observation(site.span, site.span, "safe", "", is_tensor=site.is_tensor, reason=UNTRAINED)
        return [found] if site.kind == "unrecorded" and self.entries.only_serves(program) else []

    def _two_steps(self, place: Place, site: Site) -> Iterator[Entry]:
        """An attribute that other code assigns or detaches is reset between steps, as far as can be told."""
        name, scope = site.attribute, self.graph.scope(place)
        cls = Place(place.path, scope.owner)
        if scope.kind != "method" or not self.entries.uses_tensors(cls):
            return
        for entry in self.entries.own(cls):
            scopes = self.entries.scopes(entry)
            is_step = entry.method in MAIN_METHODS or any(s.kind == "backward" for each in scopes for s in each.sites)
            if is_step and any(name in each.own for each in scopes) and (scope.name == CONSTRUCTOR or scope in scopes):
                resets = [*self.graph.scopes_with(name, partial(_may_reset, name))]
                resets += (
                    self.graph.scopes_with("detach_", _detaches_buffers) if _has_buffers(self.entries, cls) else ()
                )
                if not any(self.graph.scope(each) not in scopes and self._reaches(each, cls, name) for each in resets):
                    yield entry

    def _reaches(self, reset: Place, cls: Place, name: str) -> bool:
        """Whether a scope that resets an attribute can do so on an object of this class, after it has been built."""
        scope, owner = self.graph.scope(reset), Place(reset.path, self.graph.scope(reset).owner)
        if name in scope.stored_outside or name in scope.attributes or scope.kind != "method":
            return True
        return scope.name != CONSTRUCTOR and (owner in self.graph.lineage(cls) or cls in self.graph.lineage(owner))

    def lead_outward(self, path: str, is_checked: Callable[[str], bool]) -> None:
        """Runs a file's definitions that hand tensors to writes in files which are not being checked themselves."""
        for scope in self.graph.summary(path).scopes:
            self._is_open(Place(path, scope.key), path, is_checked)

    def lead_from_bases(self, path: str) -> None:
        """Runs a file's classes that call an inherited in-place layer, whose own walk ends at the base."""
        for cls in (Place(path, scope.key) for scope in self.graph.summary(path).scopes if scope.kind == "class"):
            for entry in self.entries.own(cls) if self.entries.calls_inherited_layer(cls) else ():
                if any(each.state in _AT_RISK for each in self.runs.sketch(entry, (cls,)).observations):
                    self.runs.report(entry)

    def lead_inward(self, path: str) -> None:
        """Follows the backward passes of the programs that use a file, as the checks of their own files would."""
        scopes, whole = self.graph.summary(path).scopes, self.runs.whole
        kinds = {site.kind for scope in scopes for site in scope.sites}
        # What is only kept can go wrong here if it was made in inference mode.
        if not (kinds - {"keeps"} or (kinds and self.graph.project.files_with("inference_mode"))):
            return
        if not whole.is_application:
            return
        before = self.runs.work()
        programs = whole.programs_running(path)
        for place in (each for program in programs for each in effects.backward_passes(whole.graph, program)):
            if self.runs.work() - before > LIMITS.trainers:
                return
            if place.path != path and not whole.graph.project.is_installed(place.path):
                trainers = set(self.trainers)
                for site in (each for each in self.graph.scope(place).sites if each.kind in ("backward", "step")):
                    self.decide(place, site)
                self.trainers = trainers

    def _is_open(self, place: Place, home: str, is_checked: Callable[[str], bool], depth: int = 0) -> bool:
        """Whether a scope leads to a write, outside the file `home`, on which its callers have a say."""
        if place in self._open or (place.path != home and is_checked(place.path)):
            return self._open.get(place, False)
        self._open[place] = False
        scope, is_installed = self.graph.scope(place), self.graph.project.is_installed(place.path)
        holds = place.path != home and any(s.on_argument or s.kind != "write" for s in scope.sites if s.kind in _HANDED)
        depth = depth + 1 if place.path != home else 0
        callees = [] if is_installed or depth > LIMITS.recursion else self.graph.callees(place)
        if holds and scope.kind != "variable" and any(site.kind == "backward" for site in scope.sites):
            self._open[place] = True
        elif holds or any(self._is_open(callee, home, is_checked, depth) for callee in callees):
            answers = [self._hands_on(entry, home) for entry in self.entries.own(place)]  # each must run
            self._open[place] = any(answers)
        return self._open[place]

    def _handing(self, entry: Entry, home: str) -> Report:
        """For a library's model a sketch will do, unless it suspects a write in another file."""
        if entry.method and not self.runs.whole.is_application:
            report = self.runs.sketch(entry, (entry.place,))
            if not any(each.state in _AT_RISK and each.span.path != home for each in report.observations):
                return report
        return self.runs.report(entry)

    def _hands_on(self, entry: Entry, home: str) -> bool:
        if self.entries.is_relay(entry):
            return True
        if entry.path != home and self._abroad > LIMITS.callers:
            return not entry.method
        report = self._handing(self.runs.covering(entry), home)
        self._abroad += report.work * (entry.path != home)
        observations = report.observations
        return not entry.method or any(
            each.is_open and each.span.path != home and (each.state in _OF_CALLERS or not each.is_write)
            for each in observations
        )


_AT_RISK = {"breaks", "suspect"}
_HANDED = ("write", "layer", "backward")
_OF_CALLERS = ("breaks", "suspect", "argument", "idle")


def _cannot_matter(entries: EntryPoints, site: Site, caller: Entry, inner: _Step) -> bool:
    """Whether a caller need not run. With no backward pass, a write fails only if torch refuses its target."""
    found = inner.found
    if site.kind in ("backward", "step"):
        return caller.method == "forward" and not entries.trains(caller)
    if site.kind == "write":
        may_be_refused = any(each.state in ("argument", "unknown") and each.is_tensor for each in found)
        may_be_refused |= site.on_argument and all(each.state == "argument" for each in found)
        return not may_be_refused and caller.path != site.span.path and entries.only_serves(caller)
    if site.kind == "layer":
        return bool(found) and entries.only_serves(caller)
    if site.kind != "unrecorded":
        return False
    if caller.method:  # an object that holds the writer, and does not name a method that is not `forward`
        is_named = any(inner.entry.method in scope.attributes + scope.own for scope in entries.scopes(caller))
        return inner.entry.method not in ("", "backward", *MAIN_METHODS) and not is_named and not entries.trains(caller)
    is_vague = bool(found and caller.key) and all(each.state == "unknown" for each in found)
    is_idle = entries.only_serves(caller) or (is_vague and not entries.trains(caller))
    return is_idle and not entries.has(effects.may_keep_expansion, caller.place)


def _needs_callers(found: list[Observation]) -> bool:
    """A hazard is put to the callers apart from this walk, and only until one of them confirms it."""
    return any(each.is_open and each.state != "breaks" for each in found)


def _may_reset(name: str, scope: Scope) -> bool:
    if scope.name in EPOCH_HOOKS:
        return False
    return name in scope.stored or ("detach_" in scope.attributes and name in scope.own + scope.attributes)


def _detaches_buffers(scope: Scope) -> bool:
    listings = {"_buffers", "buffers", "named_buffers"}
    return "detach_" in scope.attributes and not listings.isdisjoint(scope.own + scope.attributes)


def _has_buffers(entries: EntryPoints, cls: Place) -> bool:
    return any("register_buffer" in scope.own for scopes in entries.methods(cls).values() for scope in scopes)


def _about(report: Report, site: Site) -> list[Observation]:
    """A layer that is made through `partial` or a table is not tied to its site, so it may be any that has none."""
    found = report.by_source.get(site.span, [])
    if site.kind == "layer" and all(each.state in ("idle", "plain") for each in found):
        return report.by_source.get(None, []) or found
    return found


def _goes_on(site: Site, caller: Entry, report: Report, inner: Entry) -> bool:
    """Whether a caller's own callers could still know more."""
    known = _about(report, site)
    if not known:
        return not caller.method or report.reached(inner.place)
    if report.is_closed and site.kind in ("backward", "step"):
        return False
    return _needs_callers([each for each in known if each.is_tensor or each.state != "unknown"])


def _replaced(found: list[Observation], further: list[Observation], is_complete: bool) -> list[Observation]:
    """Callers beat assumptions, unless one of them may reach the site in a way that was not seen."""
    decided = {each.span for each in further} | {each.source for each in further} if is_complete else set()
    # One that is known to hit a tensor stays listed, although the callers have lost track of that.
    lost = {each.span for each in found if each.is_tensor and each.state in ("safe", "suspect")}
    decided -= lost - {place for each in further if each.state != "plain" for place in (each.span, each.source)}
    return [*further, *(each for each in found if not each.is_open or each.span not in decided)]
