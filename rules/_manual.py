"""Prints docs/rules.md from the rules' docstrings: `python -m gradlint.rules._manual > docs/rules.md`."""

from __future__ import annotations

import re

from gradlint.rules import RULES

_HEAD = """\
# Rules

<!-- Generated from the docstrings in rules/: python -m gradlint.rules._manual > docs/rules.md -->

`gradlint explain CODE` prints a rule's section. Opt-in rules run only when selected, as in `--extend-select GL901`.
[Fixes](fixes.md) says what safe and unsafe mean.

| Code | Reports | Default |
|---|---|---|
"""


def manual() -> str:
    rows, sections = [], []
    for rule in RULES.values():
        link = f"[{rule.code}](#{rule.code.lower()}-{rule.name})"
        rows.append(f"| {link} | {rule.summary} | {'opt-in' if rule.opt_in else 'on'} |\n")
        sections.append(f"\n## {rule.code} {rule.name}\n\n{re.sub('(?m)^## ', '### ', rule.page)}\n")
    return "".join([_HEAD, *rows, *sections])


if __name__ == "__main__":
    print(manual(), end="")
