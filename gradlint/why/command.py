"""The command: it reads the log, checks the project, and prints what the error means and whom it suspects."""

from __future__ import annotations

import os
import shlex
import sys
import textwrap
from argparse import Namespace
from dataclasses import replace

from gradlint.report import EDIT_FORMATS, TEXT_FORMATS, render
from gradlint.report.diagnostics import shown_path
from gradlint.report.terminal import complain, is_terminal, plain
from gradlint.runner.actions import repair_each
from gradlint.runner.check import DORMANT, reader
from gradlint.runner.placement import Scope
from gradlint.runner.repair import offered
from gradlint.runner.store import cache_folder
from gradlint.runner.workspace import Workspace
from gradlint.settings.config import Configuration, Options
from gradlint.settings.discovery import discover
from gradlint.settings.selection import UNCHECKED, UsageError, default_codes
from gradlint.why import meaning
from gradlint.why.candidates import Survey
from gradlint.why.clues import Case
from gradlint.why.errors import Failure, read_failure
from gradlint.why.stacks import INSTALLED, Sources
from gradlint.why.suspects import Suspect, as_finding, suspects


def why(options: Namespace, settings: Options) -> int:
    workspace = _workspace(options, settings)
    case = case_of(_failure(options.log), workspace)
    found = suspects(case)
    is_text = options.output_format in TEXT_FORMATS
    prose = sys.stdout if is_text else sys.stderr
    opening = plain(meaning.opening(case.failure, _proven_saver(found)))
    print(textwrap.fill(opening, 100) if is_terminal(prose) else opening, end="\n\n", file=prose)

    outcomes, findings = case.survey.outcomes, [as_finding(case, each) for each in found]
    shows_repairs = options.output_format in ("full", *EDIT_FORMATS)
    previews = offered(workspace, outcomes, findings) if shows_repairs else dict.fromkeys(findings, "")
    render(
        list(previews),
        options.output_format,
        sys.stdout,
        read=case.read,
        previews=previews,
        changes=repair_each(workspace, outcomes, list(previews)) if options.output_format in EDIT_FORMATS else None,
        colour={"auto": None, "always": True, "never": False}[options.color],
    )
    prose.write("".join(f"{plain(line)}\n" for line in _closing(case, found)))
    if crashes := case.survey.crashes:
        complain("internal error, so a part of the project was not searched; --verbose shows the details")
        sys.stderr.write("".join(crashes) if options.verbose else "")
        return 2
    return int(bool(found) and not options.exit_zero)


def case_of(failure: Failure, workspace: Workspace) -> Case:
    read, survey = reader({}), Survey(workspace)
    sources = Sources(workspace.scope.checked, read, survey.place_of)
    stack, forward = sources.stack(failure.stack), sources.stack(failure.forward)
    return Case(failure, stack, forward, survey, read, survey.reachable((*stack.lines, *forward.lines)))


def _failure(log: str) -> Failure:
    if log == "-":
        failure = read_failure(sys.stdin.buffer)
    else:
        try:
            with open(log, "rb") as stream:
                failure = read_failure(stream)
        except OSError as error:
            raise UsageError(f"cannot read the log {log}: {(error.strerror or str(error)).lower()}") from None
    if failure is None:
        name, hint = (
            ("standard input", "; torch prints them to standard error, so add 2>&1") if log == "-" else (log, "")
        )
        hint = hint or "; unpack it first" * log.endswith((".gz", ".bz2", ".xz", ".zst", ".zip"))
        raise UsageError(f"{name} holds none of torch's errors about in-place writes and freed graphs{hint}")
    return failure


def _workspace(options: Namespace, settings: Options) -> Workspace:
    configuration = Configuration(replace(settings, select=sorted({*default_codes(), DORMANT})))
    names = options.paths or ["."]
    paths = discover(names, configuration, force_exclude=options.force_exclude, gitignore=options.gitignore)
    folder = None if options.no_cache else cache_folder(configuration.for_folder(os.getcwd()).root, options.cache_dir)
    named = frozenset(map(os.path.abspath, names))
    scope = Scope(configuration, frozenset(paths), options.gitignore, comments=False, baseline=False, named=named)
    return Workspace(scope, {}, folder, options.jobs, progress=True)


def _proven_saver(found: list[Suspect]) -> str:
    lead = found[0].candidate.lead if found and found[0].is_proven else None
    name = lead.kept.by.name if lead and lead.kept else ""
    return name if name[:1].isalpha() or not name else f"`{name}`"


def _closing(case: Case, found: list[Suspect]) -> list[str]:
    lines, failure = [], case.failure
    if failure.others:
        lines.append(f"This is about the log's last error. It has {failure.others} more of another kind.")
    if not case.stack.lines and not all(INSTALLED.match(frame.path) for frame in failure.stack):
        lines.append("No frame of the traceback is in these files. Is this the project that printed the log?")
    unread = [each for _, each in case.survey.findings.values() if each.code == UNCHECKED]
    if unread and not (found and found[0].is_proven):
        lines.append(f"{len(unread)} of the files could not be read; `gradlint` says which.")
    proven = sum(each.is_proven for each in found)
    if not found:
        lines.append("No suspect: no write in these files fits the error.")
    else:
        lines.append(f"{len(found)} suspect{'s' * (len(found) > 1)}, {proven or 'none'} proven.")
    if not proven:
        lines.append(f"To have the write named in the running program, type: {_run_line(case)}")
    return lines


def _run_line(case: Case) -> str:
    """Of the log's words, none gets into a line that the user is told to type."""
    survey, lines = case.survey, case.stack.lines
    started = [line.path for line in lines if not survey.place_of(line.path, line.number).key]
    if not started and lines and os.path.basename(lines[0].path).startswith("test_"):
        return f"pytest --gradlint {shlex.quote(shown_path(lines[0].path))}"
    trainers = sorted({path for outcome in survey.outcomes.values() for path in outcome.trainers})
    scripts = started or trainers or [line.path for line in lines]
    return f"gradlint run {shlex.quote(shown_path(scripts[0])) if scripts else 'SCRIPT'}"
