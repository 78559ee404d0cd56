"""`gradlint server`, through a real client."""

import sys

import pytest
from commandline import BUG, CALLER, FIXED, HARMLESS, HELPER, LEAF, faults, gradlint, in_process, run, startup, write
from editor import Editor
from lsprotocol import types

WRITE = "weights.mul_(2.0)"
HINT, ERROR = types.DiagnosticSeverity.Hint, types.DiagnosticSeverity.Error


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Editor(tmp_path_factory.mktemp("editor")) as editor:
        yield editor
    assert editor.errors == ""


@pytest.fixture
def editor(running, tmp_path):
    write(tmp_path, {"pyproject.toml": ""})
    yield running
    for uri in running.texts:
        if not uri.startswith("cell:"):
            running.close(uri)
    running.texts.clear()


def codes(diagnostics):
    return [each.code for each in diagnostics]


def test_a_finding_is_shown_fixed_and_cleared(editor, tmp_path):
    source = "\f\n" + BUG.replace(WRITE, f"'😀é'; {WRITE}").replace("\n", "\r\n")
    uri = editor.open((tmp_path / "mes modèles.py").as_uri(), source)
    (found,) = editor.pushed(uri)
    assert (found.code, found.source, found.severity) == ("GL101", "gradlint", ERROR)
    assert found.range == types.Range(types.Position(5, 7), types.Position(5, 24))
    assert [(each.location.uri, each.location.range) for each in found.related_information] == [
        (uri, editor.range_of(uri, words)) for words in ("torch.softmax(scores, dim=-1)", "weights.sum().backward()")
    ]
    assert editor.actions(uri, "import torch") == []
    fix = editor.actions(uri, WRITE)[0]
    assert (fix.title, fix.kind, fix.is_preferred) == ("Fix GL101: '😀é'; weights = weights.mul(2.0)", "quickfix", True)
    editor.apply(fix)
    assert editor.texts[uri] == source.replace(WRITE, "weights = weights.mul(2.0)")
    assert editor.pushed(uri) == [] and not (tmp_path / "mes modèles.py").exists()


def test_fix_all_is_safe_and_an_unsafe_fix_is_offered_singly(editor, tmp_path):
    uri = editor.open((tmp_path / "a.py").as_uri(), BUG + BUG + LEAF)
    (everything,) = editor.actions(uri, "import torch", only=["source.fixAll"])
    editor.apply(everything)
    assert editor.texts[uri] == FIXED + FIXED + LEAF
    assert editor.actions(uri, "import torch", only=["source.fixAll.gradlint"]) == []
    unsafe, _ = editor.actions(uri, "weight.mul_(0.5)")
    assert unsafe.title.startswith("Unsafe fix for GL201: ") and not unsafe.is_preferred
    editor.apply(unsafe)
    assert editor.pushed(uri) == []


def test_ignoring_a_line_and_hovering_over_its_code(editor, tmp_path):
    uri = editor.open((tmp_path / "a.py").as_uri(), BUG)
    (ignore,) = [each for each in editor.actions(uri, WRITE) if each.title == "Ignore GL101 on this line"]
    editor.apply(ignore)
    assert editor.texts[uri] == BUG.replace(WRITE, f"{WRITE}  # gradlint: ignore[GL101]")
    assert editor.pushed(uri) == []
    assert editor.hover(uri, "GL101").startswith("# GL101 ")


def test_two_findings_on_a_line_get_one_offer_to_ignore_them(editor, tmp_path):
    source = "import torch\na, b = (torch.ones(1, requires_grad=True) for _ in (1, 2))\na.add_(1); b.add_(1)\n"
    uri = editor.open((tmp_path / "a.py").as_uri(), source)
    assert codes(editor.pushed(uri)) == ["GL201", "GL201"]
    assert [each.title for each in editor.actions(uri, "a.add_")].count("Ignore GL201 on this line") == 1


def test_a_hover_says_why_one_write_fails_and_another_does_not(editor, tmp_path):
    source = BUG.replace("weights = ", "scores = scores + 1\nscores.mul_(0.5)\nweights = ")
    uri = editor.open((tmp_path / "a.py").as_uri(), source)
    assert editor.hover(uri, "mul_(0.5)").startswith("In-place write: safe\n")
    text = editor.hover(uri, WRITE)
    assert text.startswith("In-place write: breaks\nsoftmax saved it") and text.endswith("(line 6)")
    assert editor.hover(uri, "softmax") is None


def test_an_edit_in_a_helper_updates_its_importer(editor, tmp_path):
    harmless = HELPER.replace("mul_", "mul")
    write(tmp_path, {"helper.py": harmless, "train.py": CALLER})
    train = editor.open((tmp_path / "train.py").as_uri(), CALLER)
    helper = editor.open((tmp_path / "helper.py").as_uri(), harmless)
    assert editor.pushed(train) == editor.pushed(helper) == []
    editor.replace(helper, "mul", "mul_")
    (found,) = editor.pushed(train, until=bool)
    assert found.range == editor.range_of(train, "double(weights)") and "helper.py:2" in found.message
    assert types.Location(helper, editor.range_of(helper, "tensor.mul_(2.0)")) in [
        each.location for each in found.related_information
    ]
    editor.replace(helper, "(2.0)", "(2.0")
    assert codes(editor.pulled(train)) == ["GL101"]
    editor.close(helper)  # without saving
    assert editor.pushed(train, until=lambda found: not found) == []
    write(tmp_path, {"helper.py": HELPER})
    editor.changed_on_disk(tmp_path / "helper.py")
    assert codes(editor.pushed(train, until=bool)) == ["GL101"]


def test_a_caller_decides_what_a_helper_shows(editor, tmp_path):
    write(tmp_path, {"helper.py": HELPER})
    helper = editor.open((tmp_path / "helper.py").as_uri(), HELPER)
    assert editor.pushed(helper) == [] and editor.hover(helper, "mul_").startswith("In-place write: undecided")
    train = editor.open((tmp_path / "scripts/train.py").as_uri(), CALLER)  # a new file, never saved
    assert [each.range for each in editor.pushed(helper, until=bool)] == [editor.range_of(helper, "tensor.mul_(2.0)")]
    assert editor.hover(helper, "mul_").startswith("In-place write: breaks")
    editor.replace(train, "torch.softmax(scores, dim=-1)", "scores + 1")
    assert editor.pushed(helper, until=lambda found: not found) == []
    write(tmp_path, {"other.py": CALLER})  # a file that is not open
    editor.changed_on_disk(tmp_path / "other.py")
    assert codes(editor.pushed(helper, until=bool)) == ["GL101"]


def test_a_half_typed_file_keeps_its_findings_and_offers_no_edit(editor, tmp_path):
    uri = editor.open((tmp_path / "a.py").as_uri(), BUG)
    editor.pushed(uri)
    editor.replace(uri, "import torch\n", "import torch\ndef half(\n\n")
    (found,) = editor.pushed(uri)
    assert (found.code, found.range) == ("GL101", editor.range_of(uri, WRITE))
    assert editor.actions(uri, WRITE) == []
    editor.replace(uri, f"{WRITE}\n", "")
    assert editor.pushed(uri) == []


def test_a_file_that_has_never_parsed_says_so(editor, tmp_path):
    uri = editor.open((tmp_path / "a.py").as_uri(), BUG + "x = = 1\n")
    (found,) = editor.pushed(uri)
    assert (found.code, found.range.start) == ("GL001", types.Position(6, 4))
    editor.replace(uri, "= =", "=")
    assert codes(editor.pushed(uri)) == ["GL101"]
    editor.close(uri)
    assert editor.pushed(uri, until=lambda found: not found) == []


def test_a_buffer_that_was_never_saved(editor):
    assert codes(editor.pushed(editor.open("untitled:Untitled-1", BUG))) == ["GL101"]


def test_settings_and_the_baseline_count_as_soon_as_they_change(editor, tmp_path):
    write(tmp_path, {"a.py": BUG + HARMLESS})
    uri = editor.open((tmp_path / "a.py").as_uri(), BUG + HARMLESS)

    def after(name, content=None):
        write(tmp_path, {} if content is None else {name: content})
        editor.changed_on_disk(tmp_path / name)
        return [(each.code, each.severity) for each in editor.pulled(uri)]

    in_process(tmp_path, "--write-baseline")
    assert after(".gradlint-baseline.json") == [("GL101", HINT)]
    assert editor.actions(uri, WRITE, only=["source.fixAll"]) == []
    assert editor.actions(uri, WRITE)[0].title.startswith("Fix GL101")
    warning = "GL901", types.DiagnosticSeverity.Warning
    assert after("pyproject.toml", '[tool.gradlint]\nextend-select = ["GL901"]') == [("GL101", HINT), warning]
    assert after("pyproject.toml", '[tool.gradlint]\nexclude = ["a.py"]') == []
    assert after("pyproject.toml", "[tool.gradlint]\nselct = []") == [("GL001", ERROR)]


def test_a_notebook(editor, tmp_path):
    book, (head, tail) = (tmp_path / "a.ipynb").as_uri(), BUG.split(WRITE)
    sources = "!ls\n" + head, "%sql\nSELECT * FROM x", f"%%time\n{WRITE}{tail}", "pip"
    first, _, last, shell = editor.open_notebook(book, *sources)
    (found,) = editor.pushed(last)
    assert found.range == editor.range_of(last, WRITE) and editor.pushed(first) == []
    assert found.related_information[0].location == types.Location(
        first, editor.range_of(first, "torch.softmax(scores, dim=-1)")
    )
    assert editor.hover(last, WRITE).endswith("(cell 2, line 5)")

    editor.replace(first, "!ls\n", "half(\n")
    editor.replace(last, "%%time\n", "%%time\n\n")
    assert [each.range for each in editor.pushed(last)] == [editor.range_of(last, WRITE)]
    editor.replace(first, "half(\n", "")
    editor.replace(last, "%%time\n", "%%time\nhalf(")
    assert editor.actions(first, "torch", only=["notebook.source.fixAll"]) == []
    editor.replace(last, "half(", "")
    editor.replace(shell, "pip", "pip list")
    editor.apply(*editor.actions(last, WRITE, only=["notebook.source.fixAll"]))
    assert editor.texts[last] == f"%%time\n\nweights = weights.mul(2.0){tail}" and editor.pushed(last) == []

    editor.replace(last, "weights = weights.mul(2.0)", WRITE)
    assert codes(editor.pushed(last)) == ["GL101"]
    removed = types.NotebookCellArrayChange(1, 1), None, [types.TextDocumentIdentifier(first)]
    editor.change_cells(book, structure=types.NotebookDocumentCellChangeStructure(*removed))
    assert editor.pushed(last, until=lambda found: not found) == []


def test_a_cell_that_changes_its_kind(editor, tmp_path):
    book = (tmp_path / "a.ipynb").as_uri()
    (cell,) = editor.open_notebook(book, BUG)
    assert codes(editor.pushed(cell)) == ["GL101"]
    editor.change_cells(book, data=[types.NotebookCell(types.NotebookCellKind.Markup, cell)])
    assert editor.pushed(cell, until=lambda found: not found) == []
    editor.change_cells(book, data=[types.NotebookCell(types.NotebookCellKind.Code, cell)])
    assert codes(editor.pushed(cell, until=bool)) == ["GL101"]


def test_two_uris_of_one_path_keep_their_own_findings(editor, tmp_path):
    uri = (tmp_path / "a.py").as_uri()
    first, second = editor.open(uri, BUG), editor.open(uri.replace("a.py", "%61.py"), LEAF)
    assert (codes(editor.pulled(first)), codes(editor.pulled(second))) == (["GL101"], ["GL201"])


def test_a_client_that_pulls_and_counts_in_bytes(tmp_path):
    capabilities = types.ClientCapabilities(
        general=types.GeneralClientCapabilities(position_encodings=["utf-8"]),
        text_document=types.TextDocumentClientCapabilities(diagnostic=types.DiagnosticClientCapabilities()),
        workspace=types.WorkspaceClientCapabilities(
            diagnostics=types.DiagnosticWorkspaceClientCapabilities(refresh_support=True),
            workspace_edit=types.WorkspaceEditClientCapabilities(document_changes=True),
            did_change_watched_files=types.DidChangeWatchedFilesClientCapabilities(dynamic_registration=True),
        ),
    )
    with Editor(tmp_path, "--stdio", "--ignore", "GL201", capabilities=capabilities) as editor:
        assert editor.capabilities.diagnostic_provider.inter_file_dependencies
        uri = editor.open((tmp_path / "a.py").as_uri(), BUG.replace(WRITE, f"'😀é'; {WRITE}") + LEAF)
        assert [each.range.start for each in editor.pulled(uri)] == [types.Position(4, 10)]
        assert editor.actions(uri, WRITE)[0].edit.document_changes[0].text_document.version == 1
        train = editor.open((tmp_path / "scripts/train.py").as_uri(), CALLER)
        assert editor.pulled(train) == [] and editor.requests == [types.CLIENT_REGISTER_CAPABILITY]
        editor.open((tmp_path / "helper.py").as_uri(), HELPER)
        editor.wait_for(lambda: types.WORKSPACE_DIAGNOSTIC_REFRESH in editor.requests)
        assert codes(editor.pulled(train)) == ["GL101"] and editor.published == {}


def test_a_crash_in_the_analysis_costs_only_its_file(tmp_path):
    with Editor(tmp_path, env=faults(tmp_path / "faults")) as editor:
        for name in ("raises.py", "dies.py"):
            uri = editor.open((tmp_path / name).as_uri(), BUG)
            (found,) = editor.pushed(uri)
            assert found.code == "GL001" and "internal error" in found.message
            editor.close(uri)
        assert codes(editor.pushed(editor.open((tmp_path / "a.py").as_uri(), BUG))) == ["GL101"]
    assert "KeyError: 'injected'" in editor.errors


def test_a_crash_in_parsing_an_edit_leaves_no_old_finding(tmp_path):
    fault = "import gradlint.server.buffers as b, os\nreal = b.python_tree\n"
    fault += "b.python_tree = lambda document: os._exit(1) if 'dies' in document.text else real(document)"
    with Editor(tmp_path, env=startup(tmp_path / "site", fault)) as editor:
        uri = editor.open((tmp_path / "a.py").as_uri(), BUG)
        for old, new, wanted in ((WRITE, WRITE, "GL101"), (WRITE, "dies", "GL001"), ("dies", WRITE, "GL101")):
            editor.replace(uri, old, new)
            assert codes(editor.pushed(uri)) == [wanted]


def test_mistakes_in_starting_it_are_explained(tmp_path):
    done = gradlint(tmp_path, "server")
    assert done.returncode == 2 and "write ./server" in done.stderr
    assert "did you mean GL101" in in_process(tmp_path, "server", "--select", "GL1O1").stderr
    script = "import sys; sys.modules['pygls'] = None; from gradlint.cli import main; sys.exit(main(['server']))"
    done = run(tmp_path, sys.executable, "-c", script)
    assert done.returncode == 2 and "extra `server`" in done.stderr
