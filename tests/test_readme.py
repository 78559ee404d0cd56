"""The README shows what gradlint really prints, and its links lead somewhere."""

import re

import pytest
from commandline import ROOT, gradlint

README = (ROOT / "README.md").read_text()


def test_the_first_finding_is_real():
    shown = re.search(r"```console\n\$ gradlint (\S+)\n(.*?)```", README, re.DOTALL)
    assert gradlint(ROOT, "--no-cache", shown[1]).stdout == shown[2]


def test_the_example_fails_under_torch():
    torch = pytest.importorskip("torch")
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        exec((ROOT / "fixtures/example.py").read_text(), {"torch": torch})


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
