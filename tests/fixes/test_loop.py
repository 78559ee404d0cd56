"""The loop, with a check that goes by the text so that each way to fail can be staged."""

import re

from commandline import notebook

from gradlint.fixes.loop import fix
from gradlint.model.findings import Change, Finding, Repair, Span
from gradlint.source.document import document_from_text
from gradlint.source.text import place

PROGRAM = "x = new().exp()\nx += 1\nprint(x)\n"


def matches(document, pattern, *codemods, code="GL101", safe=True):
    for match in re.finditer(pattern, document.text, re.MULTILINE):
        span = Span(document.path, *place(document.text, match.start()), *place(document.text, match.end()))
        yield Finding(code, span, "", repairs=tuple(Repair((Change(each, span),), safe) for each in codemods))


def writes(document, overrides=None):
    return list(matches(document, r"x \+= 1", "out-of-place"))


def run(files, check, unsafe=False, writable=lambda path: True):
    documents = [document_from_text(f"/{name}", text) for name, text in files.items()]
    result = fix(documents, check, unsafe=unsafe, writable=writable)
    texts = {path[1:]: document.text for path, document in result.documents.items()}
    return texts, result.fixed, [(finding.code, finding.span.line) for finding in result.remaining]


def test_neighbouring_findings_are_all_fixed():
    assert run({"a": PROGRAM * 3}, writes) == ({"a": "x = new().exp()\nx = x + 1\nprint(x)\n" * 3}, 3, [])


def test_an_edit_that_leaves_its_finding_gives_way_to_the_next():
    def check(document, overrides):
        return list(matches(document, r"x \+= 1", "write-to-copy", "out-of-place"))

    assert run({"a": PROGRAM}, check) == ({"a": "x = new().exp()\nx = x + 1\nprint(x)\n"}, 1, [])


def test_an_edit_that_brings_a_new_finding_is_dropped():
    def check(document, overrides):
        return [*writes(document), *matches(document, r"x = x \+", code="GL201")]

    assert run({"a": PROGRAM}, check) == ({}, 0, [("GL101", 2)])


def test_an_edit_that_harms_an_importer_is_dropped():
    def check(document, overrides):
        harmed = document.path == "/b" and "/a" in overrides
        return [*writes(document), *(matches(document, "use") if harmed else ())]

    files = {"a": PROGRAM, "b": "use()\n", "c": PROGRAM}
    texts, fixed, remaining = run(files, check)
    assert (list(texts), fixed, remaining) == (["c"], 1, [("GL101", 2)])


def test_a_finding_that_only_moved_is_not_new():
    def check(document, overrides):
        return [*matches(document, r"^w -= 1", "no-grad", safe=False), *matches(document, "print", code="GL103")]

    texts, fixed, remaining = run({"a": "w -= 1\nprint(w)\n"}, check, unsafe=True)
    assert texts == {"a": "import torch\n\nwith torch.no_grad():\n    w -= 1\nprint(w)\n"}
    assert (fixed, remaining) == (1, [("GL103", 5)])


def test_distant_findings_share_one_analysis():
    calls = []

    def check(document, overrides):
        calls.append(document)
        return writes(document)

    assert run({"a": (PROGRAM + "\n" * 30) * 20}, check)[1] == 20
    assert len(calls) <= 3


def test_unsafe_repairs_and_other_files_need_permission():
    def check(document, overrides):
        return list(matches(document, r"x \+= 1", "out-of-place", safe=False))

    assert run({"a": PROGRAM}, check)[:2] == ({}, 0)
    assert run({"a": PROGRAM}, check, unsafe=True, writable=lambda path: False)[:2] == ({}, 0)
    assert run({"a": PROGRAM}, check, unsafe=True)[1] == 1


def test_an_importer_that_sees_the_write_vetoes_its_removal():
    library = document_from_text("/a", PROGRAM)

    def check(document, overrides):
        codemods = ["out-of-place"] if document.path == "/a" else []
        return list(matches(overrides.get("/a", library), r"x \+= 1", *codemods))

    assert run({"a": PROGRAM, "b": ""}, check) == ({}, 0, [("GL101", 2)])


def offers(text, check, unsafe=False):
    found = fix([document_from_text("/a", text)], check, unsafe=unsafe, writable=lambda path: True).offers
    return {line: (offer.preview, offer.repair.safe) for (_, _, line), offer in found.items()}


def test_the_offer_is_the_repair_that_worked_and_not_the_first():
    def check(document, overrides):
        return list(matches(document, r"x \+= 1", "write-to-copy", "out-of-place"))

    assert offers(PROGRAM, check) == {2: ("x = x + 1", True)}


def test_an_offer_shows_a_magic_as_it_was_typed():
    book = document_from_text("/a.ipynb", notebook(PROGRAM.replace("x += 1", "%time x += 1")))
    (offer,) = fix([book], writes, unsafe=True, writable=lambda path: True).offers.values()
    assert offer.preview == "%time x = x + 1"


def test_a_repair_that_is_not_proven_is_offered_as_unsafe():
    program = PROGRAM.replace("x += 1", "keep(x); x += 1")
    assert offers(program, writes) == {}
    assert offers(program, writes, unsafe=True) == {2: ("keep(x); x = x + 1", False)}


def test_an_offer_leaves_out_its_import_and_keeps_the_first_line_numbers():
    def check(document, overrides):
        return list(matches(document, r"^w -= 1", "no-grad"))

    wanted = ("with torch.no_grad(): w -= 1", False)
    assert offers("w -= 1\nprint(w)\nw -= 1\n", check, unsafe=True) == {1: wanted, 3: wanted}
