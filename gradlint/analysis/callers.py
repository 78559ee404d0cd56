"""Asks the project's callers whether the assumptions of a hazard ever come true."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from gradlint.analysis import ordinary_use
from gradlint.analysis.entry_points import FOR_INFERENCE
from gradlint.analysis.ordinary_use import INPUT, ONE_SAMPLE, RETAINED, SETTINGS, UNSET, WITHOUT_GRAD, Heard
from gradlint.analysis.reports import Entry, Observation, Report
from gradlint.analysis.runs import Runs
from gradlint.index import effects, flags
from gradlint.index.call_graph import Place
from gradlint.index.summary import MAIN_METHODS
from gradlint.model.findings import Span
from gradlint.model.limits import LIMITS


@dataclass(frozen=True)
class Answer:
    kind: Literal["live", "dormant", "undecided", "silent"]
    """`silent` is the answer of a caller that has nothing to do with the hazard."""
    witnesses: tuple[Entry, ...] = ()
    """The outermost entry points in which it holds."""
    waking: str = ""
    """What would make a dormant one happen."""
    is_repeated: bool = False
    """Its witnesses are plain code that nothing calls. They repeat the assumption, and do not make it true."""
    is_firm: bool = False
    """It is the veto of a training loop, which shows what a function is for. A test or an evaluation does not."""


@dataclass(frozen=True)
class _Question:
    hazard: Observation
    entry: Entry
    needs_training: bool
    """It does not happen if its function runs with grad off or in eval mode."""
    may_sketch: bool
    """A library's callers are many and rest on assumptions too, so their sketches are asked first."""


class Callers:
    def __init__(self, runs: Runs) -> None:
        self.entries, self.graph, self.runs = runs.entries, runs.entries.graph, runs
        self._work = 0
        self._is_never_set = cache(lambda flag: flag[-1] != "=" and flags.is_never_set(self.graph.project, flag))
        self._with_grad: set[Span] = set()
        """The hazards whose input a training run has shown to need grad, before it lost track of the result."""
        self._near_training: set[Span] = set()
        """Those with a caller that may train, whether or not its run came by them."""
        self._in_training: set[Span] = set()
        """Those whose function a caller may have run with grad on and in training mode."""
        self._harmless: set[Span] = set()
        """Those whose write or function a caller has been seen to run without harm, or with grad off."""
        self._maybe_trained: set[Span] = set()
        """Those with an outermost caller that says nothing, although it trains or runs them with grad on."""
        self._passed_by: set[tuple[Entry, Span]] = set()
        """The methods, each with its hazard, that the forward pass of their own object has run without."""
        self._answers: dict[tuple[Entry, object], Answer] = {}

    def judge(self, entry: Entry, hazard: Observation) -> Answer:
        """Whether a hazard that holds in an entry point's run is live or dormant."""
        self._work = 0
        answer = self._judge(entry, hazard)
        for own in ordinary_use.holders(self.runs, hazard) if answer.is_repeated else ():
            found = self.runs.report(own).at(hazard.span)
            if found and found.state == "breaks" and (inner := self._judge(own, found)).kind == "dormant":
                return inner
        return answer

    def _judge(self, entry: Entry, hazard: Observation) -> Answer:
        key = entry, hazard.span
        if key not in self._answers and (flag := ordinary_use.unset(self.runs, hazard, self._is_never_set)):
            self._answers[key] = Answer("dormant", (entry,), UNSET.format(flag))
        if "one sample" in hazard.rests_on and (self.runs.report(entry).has_backward or self.runs.whole.is_application):
            self._answers[key] = Answer("dormant", (entry,), ONE_SAMPLE)
        if key not in self._answers:
            self._answers[key] = Answer("silent")  # callers can form a cycle
            needs_training = self.runs.report(entry).entered.get(hazard.holder, False)
            question = _Question(hazard, entry, needs_training, may_sketch=not self.runs.whole.is_application)
            answer = self._poll(question)
            if "two steps" in hazard.rests_on and answer.waking == WITHOUT_GRAD and hazard.span in self._maybe_trained:
                answer = Answer("silent")
            if answer.kind in ("undecided", "silent"):
                is_used, span = answer.kind == "undecided", hazard.span
                heard = Heard(
                    needs_training,
                    is_used,
                    span in self._near_training,
                    span in self._with_grad,
                    key in self._passed_by,
                )
                waking = ordinary_use.waking(self.runs, entry, hazard, heard)
                is_repeated = not waking and "plain code" in hazard.rests_on
                answer = Answer("dormant" if waking else "live", (entry,), waking, is_repeated)
            elif answer.kind == "live" and not entry.focus and all(each.focus for each in answer.witnesses):
                answer = replace(answer, witnesses=(entry, *answer.witnesses))  # a sketch may tell only half the story
            self._answers[key] = answer if answer.witnesses else Answer("dormant", (entry,), answer.waking)
        return self._answers[key]

    def _poll(self, question: _Question) -> Answer:
        """A sketch's doubt must not outvote a caller that vetoes the hazard: then the full runs decide."""
        seen: dict[Entry, Answer] = {}
        answer, work = self._ask_callers(question, question.entry, seen), self._work
        if question.may_sketch and answer.kind == "undecided" and any(a.kind == "dormant" for a in seen.values()):
            self._work = 0
            answer = self._ask_callers(replace(question, may_sketch=False), question.entry, {})
            self._work += work
        return answer

    def _ask_callers(self, question: _Question, inner: Entry, seen: dict[Entry, Answer]) -> Answer:
        answers: list[Answer] = []
        witnesses: dict[str, tuple[Entry, ...]] = {}
        repeating: dict[str, tuple[Entry, ...]] = {}
        whole = self.runs.whole
        # A spent budget ends the search, but a program that only serves may show that grad is off before it is spent.
        for caller in self.runs.callers(inner) or (whole.callers(inner) if whole.is_only_served(inner) else ()):
            if self._work > (LIMITS.callers if witnesses else LIMITS.verdict):
                answers.append(Answer("undecided"))
                break
            if caller in seen:
                answers += [seen[caller]] if seen[caller].kind != "live" else []
            elif caller.path not in witnesses:  # one in each file, where a comment can silence it
                seen[caller] = Answer("silent")
                answer = self._ask(question, self._deputy(question, caller, inner), inner, seen)
                is_void = answer.kind == "dormant" and self._is_convenience(caller, inner)
                answer = seen[caller] = Answer("silent") if is_void else answer
                answers.append(answer)
                if answer.kind == "live":
                    (repeating if answer.is_repeated else witnesses).setdefault(caller.path, answer.witnesses)
        if witnesses or (repeating and all(each.kind in ("live", "silent") for each in answers)):
            found = tuple(each for entries in (repeating | witnesses).values() for each in entries)
            return Answer("live", found, is_repeated=not witnesses)
        if veto := self._veto_of_holders(inner, seen):
            return veto
        answers += [Answer("undecided")] if inner.key and self.graph.has_unseen_users(inner.place.outermost) else []
        is_vetoed = any(each.kind == "dormant" for each in answers)
        is_untried = is_vetoed and question.hazard.span not in self._harmless and whole.is_published(inner)
        answers += [Answer("undecided")] if is_untried or (is_vetoed and whole.is_offered(inner)) else []
        is_doubted = "input" in question.hazard.rests_on and question.hazard.span not in self._with_grad
        if is_doubted and (raw := [each for each in answers if each.waking == INPUT]):
            return raw[0]  # a caller that cannot tell is no sign that it has other input than the one that can
        if question.hazard.span not in self._in_training and (firm := [each for each in answers if each.is_firm]):
            return firm[0]
        return next((a for kind in ("undecided", "dormant") for a in answers if a.kind == kind), Answer("silent"))

    def _is_convenience(self, caller: Entry, inner: Entry) -> bool:
        """That a module has a method such as `generate` does not say that a project does not train its `forward`."""
        is_own = caller.place == inner.place and inner.method in MAIN_METHODS
        is_own &= caller.method not in MAIN_METHODS and not self.entries.has_backward(caller)
        return is_own and self.runs.whole.is_application

    def _veto_of_holders(self, inner: Entry, seen: dict[Entry, Answer]) -> Answer | None:
        """A computed name does not outvote all the classes that hold a part, unless the project spells that name."""
        part, graph = inner.place, self.graph
        vetoes = {caller.place: answer for caller, answer in seen.items() if caller.method and answer.kind == "dormant"}
        if not (inner.method and vetoes) or graph.scope(part).decorators or graph.has_unseen_users(part.outermost):
            return None
        users = [user for user in graph.users(part.outermost) if user.outermost != part]
        naming = [user for user in users if part in graph.places(user.path, graph.scope(user).names)]
        is_vetoed = 0 < len(naming) < len(users) and all(user.outermost in vetoes for user in naming)
        is_unlisted = is_vetoed and flags.is_never_chosen(graph.project, graph.scope(part).name)
        return vetoes[naming[0].outermost] if is_unlisted else None

    def _ask(self, question: _Question, caller: Entry, inner: Entry, seen: dict[Entry, Answer]) -> Answer:
        hazard, report = question.hazard, self.runs.report(caller)
        self._work += report.work
        found, whole = report.at(hazard.span), self.runs.whole
        if report.returns_loss or whole.trains(caller) or whole.has(effects.may_fit, caller.place):
            self._near_training.add(hazard.span)
        if found and found.spoils and (report.has_gaps or report.exhausted) and whole.trains(caller):
            self._with_grad.add(hazard.span)
        if found and found.state == "breaks":
            answer = self._judge(caller, found)
            return answer if answer.kind == "live" else Answer(answer.kind, waking=answer.waking)
        if (found and found.state == "safe") or report.entered.get(hazard.holder) is False:
            self._harmless.add(hazard.span)
        if report.entered.get(hazard.holder) or report.unknown_methods.get(inner.method):
            self._in_training.add(hazard.span)
        if inner.method in effects.FRAMEWORK_STEPS and whole.is_application and not report.differentiates:
            return self._ask_callers(question, caller, seen)  # to serve a model says nothing of its training step
        if self._may_train_unseen(question, caller, report):
            return Answer("undecided")
        if "two steps" in hazard.rests_on and report.only_serves(question.entry.function) and not report.has_backward:
            self._harmless.add(hazard.span)
            further = self._ask_callers(question, caller, seen)  # a subclass may have a pass of its own
            is_open = report.exhausted or further.kind == "live"
            return further if is_open else Answer("dormant", waking=WITHOUT_GRAD)
        if question.needs_training and report.entered.get(hazard.holder) is False and not report.exhausted:
            is_assumed = FOR_INFERENCE.fullmatch(caller.method)  # a `predict` may be what computes the loss
            further = self._ask_callers(question, caller, seen) if is_assumed else Answer("silent")
            is_firm = report.has_backward and question.entry.method not in MAIN_METHODS
            return further if further.kind == "live" else Answer("dormant", waking=WITHOUT_GRAD, is_firm=is_firm)
        own, further = (
            self._own_answer(question, caller, inner, report, found),
            self._ask_callers(question, caller, seen),
        )
        if own.kind == further.kind == "silent" and (self._ran(report, question.entry) or whole.trains(caller)):
            self._maybe_trained.add(hazard.span)
        if own.waking == SETTINGS and further.kind != "dormant" and self._offers_settings(caller, hazard):
            own = Answer("undecided")
        is_own_pass = caller.place == question.entry.place and caller.method in MAIN_METHODS
        if own.waking == SETTINGS and is_own_pass and not self._ran(report, question.entry):
            self._passed_by.add((question.entry, hazard.span))
        if further.kind == "live" or own.kind == "silent":
            return further
        return further if own.kind == "undecided" and further.kind == "dormant" else own

    def _may_train_unseen(self, question: _Question, caller: Entry, report: Report) -> bool:
        """In unknown code, in a call that was given up, or through an unknown wrapper."""
        if report.has_backward:
            return report.has_wrapped(question.entry.place) and not report.entered.get(question.hazard.holder)
        is_lost = report.trains_out_of_sight or (report.has_gaps and self.runs.whole.trains(caller))
        return is_lost and report.reached(question.entry.place) and not caller.key

    def _deputy(self, question: _Question, caller: Entry, inner: Entry) -> Entry:
        """The run that answers for a caller."""
        if not question.may_sketch:
            return self.runs.covering(caller)
        entry, (path, _, key) = question.entry, question.hazard.holder.rpartition(":")
        holder = [Place(path, key).outermost] if key in self.graph.summary(path).by_key else []
        return self.runs.sketched(caller, tuple(dict.fromkeys((*holder, *entry.focus, entry.place, inner.place))))

    def _own_answer(
        self, question: _Question, caller: Entry, inner: Entry, report: Report, found: Observation | None
    ) -> Answer:
        """For a caller in whose run the hazard does not hold."""
        hazard, entry = question.hazard, question.entry
        if "two steps" in hazard.rests_on:
            is_refuted = report.has_backward and hazard.holder and report.reached(entry.place) and not report.exhausted
            return Answer("dormant", waking=RETAINED) if is_refuted else Answer("silent")
        is_passed_by = bool(entry.method) and entry.method not in MAIN_METHODS and report.reached(entry.place)
        if report.exhausted and report.has_backward and is_passed_by and hazard.holder not in report.entered:
            return Answer("silent")  # it trained without the method, and leaves the answer to those who call that
        if report.exhausted or (report.differentiates and report.lacks_settings(entry.place)):
            return Answer("undecided")
        if hazard.holder in report.entered:
            if not report.differentiates:
                return self._without_backward(hazard, caller, report)
            if found and found.state == "unknown" and _is_raw_data(hazard, found) and not caller.key:
                return Answer("dormant", waking=INPUT)
            if found and found.state in ("unknown", "argument", "suspect") and not found.is_unnoticed:
                return Answer("undecided")
            if not found and hazard.holder in report.cut_off:
                return Answer("undecided")
            return Answer("dormant", waking=INPUT if found and "input" in hazard.rests_on else SETTINGS)
        lost = report.unknown_methods.get(inner.method)
        if lost is not None:
            is_served = question.needs_training and not lost
            return Answer("dormant", waking=WITHOUT_GRAD) if is_served else Answer("undecided")
        if not report.differentiates:
            is_served = question.needs_training and report.only_serves(entry.place)
            return Answer("dormant", waking=WITHOUT_GRAD) if is_served else Answer("silent")
        if report.has_gaps or report.has_lost_models or (report.is_sketch and not self._ran(report, entry)):
            return Answer("undecided")
        has_run = self._ran(report, entry) or (not entry.method and self._calls_by_name(caller, entry.place))
        if has_run and not self._has_only_built(report, entry, hazard):
            return Answer("dormant", waking=SETTINGS)
        is_unused = not caller.key and report.knows_its_models and report.reached(entry.place)
        is_own_pass = inner.place == entry.place and inner.method in MAIN_METHODS and self._ran(report, inner)
        if is_unused or (is_passed_by and (caller.place == entry.place or is_own_pass)):
            return Answer("dormant", waking=SETTINGS)
        return Answer("silent") if is_passed_by else self._with_other_settings(question, caller, inner)

    def _with_other_settings(self, question: _Question, caller: Entry, inner: Entry) -> Answer:
        """A holder whose defaults build another part answers by the run in which it builds this one."""
        if caller.method and inner == question.entry and self.runs.report(caller).took_defaults:
            configured = replace(caller, mode="configurable")
            found = self.runs.report(configured).at(question.hazard.span)
            if found and found.state == "breaks" and (answer := self._judge(configured, found)).kind == "dormant":
                return Answer("dormant", waking=answer.waking)
        return Answer("undecided")

    def _without_backward(self, hazard: Observation, caller: Entry, report: Report) -> Answer:
        """A smoke test says nothing about training, but another file's script shows what plain code is for."""
        if caller.method in effects.FRAMEWORK_STEPS or (report.has_gaps and self.runs.whole.trains(caller)):
            return Answer("undecided")  # its loss was lost, or its backward pass may lie in a gap
        is_served = "plain code" in hazard.rests_on and not caller.key and caller.path != hazard.span.path
        return Answer("dormant", waking=INPUT) if is_served else Answer("silent")

    def _offers_settings(self, caller: Entry, hazard: Observation) -> bool:
        """Whether only the defaults of a caller's constructor keep it from the hazard."""
        if not (caller.method and self.runs.report(caller).took_defaults):
            return False
        report = self.runs.report(replace(caller, mode="configurable"))
        found = report.at(hazard.span)
        harmless = ("safe", "suspect") if self.runs.report(caller).at(hazard.span) else ("safe",)
        return report.exhausted or (found is not None and found.state not in harmless)

    def _ran(self, report: Report, entry: Entry) -> bool:
        """Whether a run went through an entry point's own function."""
        places = self.graph.methods(entry.place).get(entry.method, []) if entry.method else [entry.place]
        return report.reached(entry.place) and any(map(report.reached, places[:1]))

    def _has_only_built(self, report: Report, factory: Entry, hazard: Observation) -> bool:
        """Whether a run has had a function build the faulty model, was not seen to call that, and may train it."""
        path, _, key = hazard.holder.rpartition(":")
        if factory.method or "." not in key or not report.entered.get(f"{path}:{key.partition('.')[0]}"):
            return False
        steps = (each for each in self.runs.report(factory).entered if each.rpartition(".")[2] in MAIN_METHODS)
        return report.entered.keys().isdisjoint(steps)

    def _calls_by_name(self, caller: Entry, function: Place) -> bool:
        return any(function in self.graph.places(caller.path, scope.called) for scope in self.entries.scopes(caller))


def _is_raw_data(hazard: Observation, found: Observation) -> bool:
    """Whether a write that needs an input with grad has hit a tensor without, whose origin then does not matter."""
    return "input" in hazard.rests_on and found.is_tensor and not (found.spoils or found.is_presumed)
