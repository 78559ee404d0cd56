"""A write's verdict does not depend on which files were named, nor on the front end that asks."""

import json
import re
import shlex
from argparse import Namespace
from pathlib import Path

import pytest
from commandline import ROOT, places, run
from judged import agree, program
from samples import CASES

import gradlint

pytest.importorskip("tomllib", reason="the scorer needs Python 3.11")
import cases

HOOK = shlex.split(re.search(r"entry: (.*)", (ROOT / ".pre-commit-hooks.yaml").read_text())[1])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Every case that has several Python files, each side a project of its own."""
    data = tmp_path_factory.mktemp("cases")
    for case in CASES:
        if any(len(list(side.rglob("*.py"))) > 1 for side in case.iterdir()):
            (data / case.name).symlink_to(case)
    with cases.programs(Namespace(data=data, only="*"), "bug", "ok") as (folder, laid):
        for each in laid:
            each.folder.rename(folder / f"{each.case}.{each.side}")
        yield folder


@pytest.fixture(scope="module")
def files(root):
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py") if ".venv" not in path.parts)


@pytest.fixture(scope="module")
def whole(root):
    found = reported(root, "gradlint", ".")
    assert len(found) > 10
    return found


def reported(root, *command):
    done = run(root, *command, "--no-cache", "--output-format=concise")
    assert not done.stderr
    return set(places(done.stdout))


def held_by(names, found):
    return {place for place in found if place.partition(":")[0] in names}


def test_a_file_alone_gets_its_findings_and_leads_to_no_others(root, files, whole, without_repairs):
    lost, extra = set(), set()
    for name in files:
        found = {
            f"{Path(at.path).relative_to(root).as_posix()}:{at.line}:{at.column} {each.code}"
            for each in gradlint.check_path(root / name)
            for at in [each.location]
        }
        lost |= held_by([name], whole) - found
        extra |= found - whole
    assert (lost, extra) == (set(), set())


def test_each_batch_of_pre_commit_gets_its_findings_and_leads_to_no_others(root, files, whole):
    for batch in (files[::2], files[1::2]):  # Neighbours, which import each other, are parted.
        found = reported(root, *HOOK, *batch)
        assert (held_by(batch, whole) - found, found - whole) == (set(), set())


def test_flake8_gets_the_same_findings(root, files, whole):
    done = run(root, "flake8", "--select=GL", "--gradlint-no-cache", "--jobs=1", *files)
    assert set(places(done.stdout)) == whole


def test_audit_gives_a_batch_the_verdicts_of_the_whole(root, files):
    def verdicts(*names):
        done = run(root, "gradlint", "audit", "--no-cache", "--output-format=json", *names)
        return {
            f"{Path(at['path']).relative_to(root).as_posix()}:{at['line']}:{at['column']} {write['verdict']}"
            for write in json.loads(done.stdout)["writes"]
            for at in [write["location"]]
        }

    batch, of_all = files[::2], verdicts(".")
    assert held_by(batch, verdicts(*batch)) == held_by(batch, of_all) != set()


def test_flake8_gets_the_same_findings_from_the_cache_of_the_command(root):
    project = root / "rotary_tables_cached_during_validation.bug"
    found = set(places(run(project, "gradlint", "--output-format=concise").stdout))
    assert set(places(run(project, "flake8", "--select=GL", "--jobs=1").stdout)) == found != set()


@pytest.mark.parametrize("name", ['"losses.critic"', 'f"losses.{KIND}"'])
def test_a_file_alone_is_run_by_the_program_that_imports_it_by_name(tmp_path, name):
    critic = """
    import torch

    class Critic(torch.nn.Linear):
        def forward(self, fake):
            for _ in range(2):
                super().forward(fake).sum().backward()  # fails
    """
    main = f"""
    from importlib import import_module
    KIND = "critic"
    critic = import_module({name}).Critic(3, 1)
    critic(net(x))
    net(x).sum().backward()
    """
    agree(tmp_path, {"losses/critic.py": critic, **program(main)})
    assert [each.code for each in gradlint.check_path(tmp_path / "losses/critic.py")] == ["GL103"]
