"""What each command does once its options are parsed. Each returns the exit status."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TextIO

from gradlint.model.findings import Finding
from gradlint.report import EDIT_FORMATS, TEXT_FORMATS, render, summary
from gradlint.report.diagnostics import shown_path
from gradlint.report.remarks import on_baselines, on_logs, on_notebooks, on_writing
from gradlint.report.terminal import complain, painter
from gradlint.rules import RULES
from gradlint.runner.actions import Changed, add_ignores, repair_all, repair_each, reported, with_documents
from gradlint.runner.baselining import Comparison, compare
from gradlint.runner.check import Outcome, reader, unchecked
from gradlint.runner.placement import Scope
from gradlint.runner.repair import Repaired, is_quick_to_try, offered, revised
from gradlint.runner.store import cache_folder
from gradlint.runner.workspace import Workspace
from gradlint.settings import baseline
from gradlint.settings.config import Configuration, Options
from gradlint.settings.discovery import discover, is_force_excluded
from gradlint.settings.selection import UNCHECKED, UsageError, unknown_rule
from gradlint.source.document import SourceError, document_from_bytes
from gradlint.source.root import project_root

_COLOUR = {"auto": None, "always": True, "never": False}


def check(options: Namespace) -> int:
    if options.statistics and options.output_format not in (*TEXT_FORMATS, "json"):
        raise UsageError(f"--statistics has no {options.output_format} form; use full, concise or json")
    piped = _piped(options)
    _refuse_conflicts(options, is_piped=piped is not None)
    project, outcomes = _checked(options, piped)
    if options.diff:
        return _diff(options, project, outcomes)
    if options.fix:
        return _fix(options, project, outcomes, piped)
    if options.add_ignore:
        return _add_ignores(options, project, outcomes)
    if options.write_baseline or options.prune_baseline:
        return _write_baselines(options, project, outcomes)
    findings, remarks = _report(options, project, outcomes, sys.stdout)
    safe, unsafe = summary.fixable(findings)
    text = summary.of_check(len(outcomes), len(findings), safe, unsafe, options.unsafe_fixes)
    text = summary.with_silence(text, project.verdicts(outcomes), outcomes)
    _summarise(options, remarks + on_logs(findings) + text, sys.stdout)
    return _status(options, outcomes, bool(findings))


def _refuse_conflicts(options: Namespace, *, is_piped: bool) -> None:
    def given(*names: str) -> list[str]:
        return [f"--{name.replace('_', '-')}" for name in names if getattr(options, name)]

    adopting = given("add_ignore", "write_baseline", "prune_baseline")
    others = [*adopting[1:], *given("fix", "diff", "ignore_noqa"), *["standard input"] * is_piped]
    if adopting and others:
        raise UsageError(f"{adopting[0]} cannot be used with {others[0]}")
    if options.no_baseline and (writing := given("write_baseline", "prune_baseline")):
        raise UsageError(f"{writing[0]} cannot be used with --no-baseline")
    if options.output_file and options.fix and is_piped and not options.diff:
        raise UsageError("--output-file cannot be used with --fix on standard input")


def _add_ignores(options: Namespace, project: Workspace, outcomes: dict[str, Outcome]) -> int:
    changed = add_ignores(project, outcomes)
    stored = _store(changed)
    findings, remarks = _report(options, project, revised(project, outcomes, stored), sys.stdout)
    text = f"Added ignore comments to {summary.counted(len(stored), 'file')}.\n"
    _summarise(options, remarks + text, sys.stdout)
    status = _status(options, outcomes, bool(findings))
    return status if len(stored) == len(changed) else 2


def _write_baselines(options: Namespace, project: Workspace, outcomes: dict[str, Outcome]) -> int:
    grow, baselines = options.write_baseline, project.scope.configuration.baselines
    for path in sorted(map(os.path.abspath, options.paths or ["."])) if grow else ():
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        baselines.start(project_root(folder) or folder)
    findings, comparisons = _compared(project, outcomes)
    if not comparisons and not grow:
        raise UsageError("no baseline governs these files; --write-baseline starts one")
    for each in comparisons:
        baseline.save(each.updated(grow=grow))
    remaining = [finding for finding in findings if not (grow and any(finding in each.new for each in comparisons))]
    _render(options, remaining, project, outcomes, sys.stdout)
    text = "".join(on_writing(each, grow=grow) for each in comparisons)
    _summarise(options, text or summary.of_check(len(outcomes), len(remaining), 0, 0, False), sys.stdout)
    return _status(options, outcomes, bool(remaining))


def _fix(options: Namespace, project: Workspace, outcomes: dict[str, Outcome], piped: bytes | None) -> int:
    found = len(reported(project, outcomes))
    repaired = repair_all(project, outcomes, unsafe=options.unsafe_fixes)
    stream, changed = sys.stdout, {after.path: after for _, after in repaired.documents}
    if piped is None:
        stored = _store(repaired.documents)
    else:
        sys.stdout.buffer.write(next((after.data for after in changed.values()), piped))
        stream, stored, project = sys.stderr, list(changed), with_documents(project, repaired.documents)
    outcomes = revised(project, outcomes, stored)
    findings, remarks = _report(options, project, outcomes, stream)
    complete = len(stored) == len(changed)
    fixed = repaired.fixed if complete else max(found - len(findings), 0)
    unsafe = summary.fixable(findings)[1] if complete and not options.unsafe_fixes else 0
    _summarise(options, remarks + summary.of_fix(len(outcomes), fixed, len(findings), unsafe), stream)
    status = _status(options, outcomes, bool(findings or (fixed and options.exit_non_zero_on_fix)))
    return 2 if _report_failures(options, repaired) or not complete else status


def _diff(options: Namespace, project: Workspace, outcomes: dict[str, Outcome]) -> int:
    from gradlint.fixes.patch import patch

    findings = reported(project, outcomes)
    repaired = repair_all(project, outcomes, unsafe=options.unsafe_fixes)
    for before, after in repaired.documents:
        # git does not patch through a link.
        target = os.path.relpath(os.path.realpath(before.path))
        sys.stdout.buffer.write(patch(before, after, target.replace(os.sep, "/")))
    sys.stdout.flush()
    render([each for each in findings if each.code == UNCHECKED], "concise", sys.stderr, read=reader(project.overrides))
    _summarise(options, summary.of_diff(len(outcomes), repaired.fixed, len(findings)), sys.stderr)
    status = _status(options, outcomes, bool(repaired.documents))
    return 2 if _report_failures(options, repaired) else status


def _store(changed: Changed) -> list[str]:
    from gradlint.fixes.store import StoreError, store

    stored = []
    for before, after in changed:
        try:
            store(before, after)
            stored.append(after.path)
        except StoreError as error:
            complain(f"{shown_path(before.path)} was not fixed: {error}")
    return stored


def _report_failures(options: Namespace, repaired: Repaired) -> bool:
    for path, crash in repaired.crashes:
        complain(f"internal error, so {shown_path(path)} was not fixed: {crash.cause}")
        sys.stderr.write(crash.details if options.verbose else "")
    return bool(repaired.crashes)


def _compared(project: Workspace, outcomes: Mapping[str, Outcome]) -> tuple[list[Finding], list[Comparison]]:
    """Returns the findings to report, and how the run compares with its baselines."""
    findings = reported(replace(project, scope=replace(project.scope, baseline=False)), outcomes)
    comparisons = compare(findings, project.scope, reader(project.overrides)) if project.scope.baseline else []
    return [finding for finding in findings if not any(finding in each.known for each in comparisons)], comparisons


def _report(
    options: Namespace, project: Workspace, outcomes: Mapping[str, Outcome], stream: TextIO
) -> tuple[list[Finding], str]:
    """Prints the findings. Returns them, and the remarks on what was left out."""
    findings, comparisons = _compared(project, outcomes)
    findings = _render(options, findings, project, outcomes, stream)
    notebooks = on_notebooks(outcomes, reader(project.overrides), verbose=options.verbose)
    return findings, notebooks + on_baselines(comparisons)


def _render(
    options: Namespace, findings: list[Finding], project: Workspace, outcomes: Mapping[str, Outcome], stream: TextIO
) -> list[Finding]:
    """Prints the findings, and returns them with the repairs that `--fix` would make."""
    shows_repairs = options.statistics or options.output_format in ("full", *EDIT_FORMATS)
    if not shows_repairs and (options.quiet or not is_quick_to_try(outcomes)):  # only the summary would count them
        findings = [replace(each, repairs=()) for each in findings]
    previews = offered(project, outcomes, findings)
    findings = list(previews)
    if options.statistics:
        stream.write(summary.statistics(findings, outcomes, as_json=options.output_format == "json"))
        return findings
    render(
        findings,
        options.output_format,
        stream,
        read=reader(project.overrides),
        previews=previews,
        changes=repair_each(project, outcomes, findings) if options.output_format in EDIT_FORMATS else None,
        colour=_COLOUR[options.color],
    )
    return findings


def _summarise(options: Namespace, text: str, stream: TextIO) -> None:
    if not options.quiet:
        (stream if options.output_format in TEXT_FORMATS and not options.output_file else sys.stderr).write(text)


def audit(options: Namespace) -> int:
    from gradlint.report import verdicts as report

    project, outcomes = _checked(options, _piped(options), audit=True)
    verdicts, read = project.verdicts(outcomes), reader(project.overrides)
    errors = [finding for outcome in outcomes.values() for finding in outcome.findings if finding.code == UNCHECKED]
    if options.output_format == "json":
        sys.stdout.write(report.as_json(verdicts, options.verdict, errors, read))
    else:
        render(errors, "concise", sys.stdout, read=read, colour=_COLOUR[options.color])
        sys.stdout.write(report.as_text(verdicts, options.verdict, read, painter(sys.stdout, _COLOUR[options.color])))
    return _status(options, outcomes, bool(errors) or any(each.verdict == "breaks" for each in verdicts))


def explain(options: Namespace) -> int:
    if options.rule is None:
        longest = max(len(rule.name) for rule in RULES.values())
        for rule in RULES.values():
            print(f"{rule.code}  {rule.name:{longest}}  {rule.summary}{' (opt-in)' * rule.opt_in}")
        return 0
    for rule in RULES.values():
        if options.rule.lower() in (rule.code.lower(), rule.name):
            print(f"# {rule.code} {rule.name}{' (opt-in)' * rule.opt_in}\n\n{rule.page}")
            return 0
    raise unknown_rule(options.rule)


def _piped(options: Namespace) -> bytes | None:
    if "-" not in options.paths and options.stdin_filename is None:
        return None
    if others := [path for path in options.paths if path not in ("-", options.stdin_filename)]:
        raise UsageError(f"cannot check standard input together with {others[0]}")
    return sys.stdin.buffer.read()


def options_of(options: Namespace) -> Options:
    if options.isolated and options.config:
        raise UsageError("--isolated and --config exclude each other")
    return Options(
        select=options.select,
        extend_select=options.extend_select or (),
        ignore=options.ignore or (),
        exclude=options.exclude,
        extend_exclude=options.extend_exclude or (),
        source_roots=options.source_root or (),
        python=options.python,
        config=options.config,
        isolated=options.isolated,
        baseline=not options.no_baseline,
    )


def _checked(options: Namespace, piped: bytes | None, *, audit: bool = False) -> tuple[Workspace, dict[str, Outcome]]:
    configuration = Configuration(options_of(options))
    paths: Sequence[str]
    overrides, refused, folder = {}, {}, None
    if piped is None:
        names = options.paths or ["."]
        paths = discover(names, configuration, force_exclude=options.force_exclude, gitignore=options.gitignore)
        if not options.no_cache:
            folder = cache_folder(configuration.for_folder(os.getcwd()).root, options.cache_dir)
    else:
        path = os.path.abspath(options.stdin_filename or "stdin")
        paths = [] if options.force_exclude and is_force_excluded(path, configuration) else [path]
        try:
            overrides = {path: document_from_bytes(path, piped) for path in paths}
        except SourceError as error:
            refused = {path: Outcome((unchecked(path, error.message, error.line, error.column),))}
    scope = Scope(configuration, frozenset(paths), options.gitignore, not options.ignore_noqa, not options.no_baseline)
    scope = replace(scope, named=frozenset(map(os.path.abspath, options.paths or ["."])))
    project = Workspace(scope, overrides, folder, options.jobs, progress=True, audit=audit)
    return project, refused or project.outcomes()


def _status(options: Namespace, outcomes: Mapping[str, Outcome], found: bool) -> int:
    crashes = {path: outcome.crash for path, outcome in outcomes.items() if outcome.crash}
    if not crashes:
        return int(found and not options.exit_zero)
    sys.stdout.flush()
    for path, details in crashes.items():
        complain(f"internal error in {shown_path(path)}")
        sys.stderr.write(details if options.verbose else "")
    if not options.verbose:
        print("gradlint: this is a bug in gradlint; --verbose shows the details", file=sys.stderr)
    return 2
