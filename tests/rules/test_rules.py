"""The rules over events that are written out, and the examples on their pages."""

import re
from dataclasses import replace

import pytest
from commandline import ROOT

from gradlint.model.events import (
    DetachPoint,
    ForbiddenWrite,
    FreedGraph,
    GraphLink,
    GraphWrite,
    SaveInfo,
    StaleSave,
    WriteInfo,
)
from gradlint.model.findings import Span
from gradlint.rules import RULES, findings_for
from gradlint.rules._manual import manual


def at(line, path="/project/model.py"):
    return Span(path, line, 4, line, 20)


WRITE = WriteInfo(at(16), "method", "masked_fill_", "weights")
SAVE = SaveInfo(at(14), "softmax", "result", copies=(at(14),))
STALE = StaleSave(WRITE, (SAVE,), at(30))
STEP = StaleSave(WriteInfo(at(20), "step", "step", ""), (SaveInfo(at(14), "Linear", "parameter", "weight"),), at(30))
FREED = FreedGraph(at(30), at(25), SAVE)
HIDDEN = (GraphLink("hidden", at(12), DetachPoint(at(12))),)


def only(*events, **keywords):
    (finding,) = findings_for(events, RULES, **keywords)
    return finding


def codemods(finding):
    return [(repair.changes[0].codemod, repair.safe) for repair in finding.repairs]


def test_the_message_names_the_write_the_save_and_its_line():
    assert only(STALE).message == (
        "`weights` is overwritten by `masked_fill_`, but softmax (line 14) needs it for the backward pass"
    )


@pytest.mark.parametrize(
    ("path", "place"), [("/project/layers.py", "(layers.py:14)"), ("/project/old/model.py", "(old/model.py:14)")]
)
def test_a_save_in_another_file_is_named_without_its_absolute_path(path, place):
    assert place in only(replace(STALE, saves=(replace(SAVE, span=at(14, path)),))).message


def test_a_save_in_a_notebook_is_named_by_its_cell():
    assert "(cell 3, line 2)" in only(STALE, locate=lambda span: (3, span.line - 12)).message


@pytest.mark.parametrize(
    ("event", "code"), [(replace(STALE, silent="data"), "GL104"), (replace(STEP, silent="fused"), "GL102")]
)
def test_silent_faults_say_that_no_error_will_appear(event, code):
    finding = only(event)
    assert finding.code == code
    assert "no error will appear" in finding.message
    assert not any(repair.safe for repair in finding.repairs)


@pytest.mark.parametrize(
    "event",
    [replace(STEP, carriers=HIDDEN), replace(FREED, carriers=HIDDEN, stepped=at(27))],
)
def test_a_carrier_is_named_and_retain_graph_is_warned_of(event):
    finding = only(replace(event, remedy="detach"))
    assert "`hidden` carries the old graph: detach it" in finding.message
    assert any("`retain_graph=True` is no cure" in note for note in finding.notes)
    assert not re.search(r"GL\d", " ".join((finding.message, finding.advice, *finding.notes)))
    assert codemods(finding) == [("detach-tensor", False)]


def test_retain_graph_is_offered_only_where_no_step_intervenes():
    assert codemods(only(FREED)) == [("retain-graph", False)]
    assert codemods(only(replace(FREED, stepped=at(27)))) == []


def test_competing_rules_follow_torch():
    refusals = [ForbiddenWrite(WRITE, restriction) for restriction in ("expanded", "leaf", "piece", "out")]
    events = [GraphWrite(WRITE), STALE, *refusals]
    winners = [only(*events[:count]).code for count in range(1, 7)]
    assert winners == ["GL901", "GL101", "GL203", "GL201", "GL202", "GL204"]


def test_a_repair_covers_the_saves_of_every_caller():
    private = replace(STALE, write=replace(WRITE, private=True))
    other = replace(STALE, saves=(SaveInfo(at(9), "exp", "result", copies=(at(9),)),))
    assert codemods(only(private))[0] == ("out-of-place", True)
    (repair,) = only(private, other).repairs
    assert [(change.codemod, change.span.line) for change in repair.changes] == [("clone", 9), ("clone", 14)]


def test_one_clone_is_preferred_to_several():
    saves = tuple(SaveInfo(at(line), "*", "operand", "x", copies=(at(line), at(40))) for line in (3, 4))
    assert [change.span.line for change in only(replace(STALE, saves=saves)).repairs[0].changes] == [40]


BARE = WriteInfo(at(16), "method", "", "")


@pytest.mark.parametrize(
    "event",
    [
        *(StaleSave(BARE, (), None, silent) for silent in ("", "data", "numpy", "fused")),
        StaleSave(BARE, (SaveInfo(at(3), "", "operand"),), None),
        FreedGraph(at(30), at(30), None),
        *(ForbiddenWrite(BARE, kind) for kind in ("leaf", "piece", "function", "hook", "expanded", "out", "inference")),
    ],
)
def test_an_event_with_empty_fields_still_gives_a_sentence_and_advice(event):
    finding = only(event)
    assert finding.advice
    assert not re.search(r"``|\(\)[ ,]|  |None", finding.message + finding.title)


def test_the_manual_is_the_docstrings():
    assert (ROOT / "docs" / "rules.md").read_text(encoding="utf-8") == manual()
