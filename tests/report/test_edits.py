"""The edits in JSON and SARIF, and `--output-file`."""

import json

import pytest
from commandline import BUG, FIXED, HARMLESS, LEAF, in_process, notebook, write


def applied(text, edits):
    """`edits` are (line, column, end line, end column, content), from 1."""
    lines = text.splitlines(keepends=True)
    for line, column, end_line, end_column, content in sorted(edits, reverse=True):
        start, end = (len("".join(lines[: row - 1])) + at - 1 for row, at in ((line, column), (end_line, end_column)))
        text = text[:start] + content + text[end:]
    return text


def json_edits(finding):
    keys = ("line", "column", "end_line", "end_column")
    return [(*(edit["location"][key] for key in keys), edit["content"]) for edit in finding["fix"]["edits"]]


@pytest.mark.parametrize(
    "source",
    [BUG.replace("weights.mul_", "'😀'; weights.mul_"), LEAF.replace("\n", "\r\n"), LEAF.replace("\n", "\r\n", 1)],
)
def test_the_edits_make_what_fix_makes(tmp_path, source):
    write(tmp_path, {"a.py": source})
    (finding,) = json.loads(in_process(tmp_path, "--output-format", "json").stdout)
    (result,) = json.loads(in_process(tmp_path, "--output-format", "sarif").stdout)["runs"][0]["results"]
    (change,) = result["fixes"][0]["artifactChanges"]
    in_sarif = [(*each["deletedRegion"].values(), each["insertedContent"]["text"]) for each in change["replacements"]]
    assert change["artifactLocation"] == {"uri": "a.py"}
    assert result["fixes"][0]["properties"]["applicability"] == finding["fix"]["applicability"]
    assert in_process(tmp_path, "--fix", "--unsafe-fixes").returncode == 0
    assert (
        applied(source, json_edits(finding)) == applied(source, in_sarif) == (tmp_path / "a.py").read_bytes().decode()
    )


def test_each_finding_has_only_its_own_edits(tmp_path):
    write(tmp_path, {"a.py": BUG + BUG})
    first, second = json.loads(in_process(tmp_path, "--output-format", "json").stdout)
    assert applied(BUG + BUG, json_edits(first)) == FIXED + BUG
    assert applied(BUG + BUG, json_edits(second)) == BUG + FIXED


def test_the_edits_of_a_notebook_lie_in_its_cells(tmp_path):
    write(tmp_path, {"a.ipynb": notebook("!ls", "%%time\n" + BUG, "%sql\nSELECT 1 FROM runs")})
    done = in_process(tmp_path, "--output-format", "json", "--verbose")
    (finding,) = json.loads(done.stdout)
    assert {edit["location"]["cell"] for edit in finding["fix"]["edits"]} == {3}
    assert applied("%%time\n" + BUG, json_edits(finding)) == "%%time\n" + FIXED
    assert done.stderr.startswith("Passed over 1 notebook cell that is not Python:\n  a.ipynb:cell 4\n")
    assert "fixes" not in json.loads(in_process(tmp_path, "--output-format", "sarif").stdout)["runs"][0]["results"][0]


def test_an_opt_in_rule_is_a_warning_on_github(tmp_path):
    write(tmp_path, {"a.py": BUG, "b.py": HARMLESS})
    lines = in_process(tmp_path, "--output-format", "github", "--extend-select", "GL901").stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["::error", "::warning"]


@pytest.mark.parametrize(
    "arguments", [["--output-format", "sarif"], ["--quiet"], ["--diff", "--unsafe-fixes"], ["audit"]]
)
def test_output_file_takes_the_place_of_standard_output(tmp_path, arguments):
    write(tmp_path, {"é.py": BUG})
    done = in_process(tmp_path, *arguments, "--output-file", "out/report")
    assert (done.returncode, done.stdout) == (1, "")
    assert (tmp_path / "out/report").read_text(encoding="utf-8") == in_process(tmp_path, *arguments).stdout != ""


def test_output_file_overwrites_neither_source_nor_a_report_with_nothing(tmp_path):
    write(tmp_path, {"a.py": BUG, "report": "earlier"})
    assert (
        in_process(tmp_path, "-o", "a.py").returncode == in_process(tmp_path, "-o", "report", "no.py").returncode == 2
    )
    assert [(tmp_path / name).read_text() for name in ("a.py", "report")] == [BUG, "earlier"]
