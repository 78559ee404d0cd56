"""The one check that the command, flake8 and the API share: a file in, findings out."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from gradlint.index.files import Disk
from gradlint.index.layout import Layout, layout_of
from gradlint.index.project import Project, Reads
from gradlint.model.events import Verdict
from gradlint.model.findings import Finding, Span
from gradlint.rules import findings_for
from gradlint.runner.store import open_disk
from gradlint.settings.selection import UNCHECKED
from gradlint.source.document import Document, SourceError, read_document

if TYPE_CHECKING:
    from gradlint.analysis.analyser import Analyser

Read = Callable[[str], Document]
Overrides = Mapping[str, Document]
"""Documents that stand in for the files on disk, by absolute path."""
DORMANT = "GL903"
_OF_HARMLESS_WRITES = ("GL901", "GL902")


@dataclass(frozen=True)
class Task:
    path: str
    codes: tuple[str, ...]
    layout: Layout | None = None
    """By default, that of the file when it is named alone."""
    audit: bool = False
    """Whether verdicts come with their reasons."""
    is_whole: bool = False
    """Whether all other files of the project are checked in the same run."""
    is_pooled: bool = True
    """Whether what the check of another file finds in this one can be shown here. flake8 keeps the files apart."""


@dataclass(frozen=True)
class Visit:
    """One look at the disk, which the checks of a run share."""

    cache_folder: str | None = None
    token: bytes = field(default_factory=lambda: os.urandom(16))


@dataclass(frozen=True)
class Outcome:
    """What one file leads to, wherever the writes are, before any comment silences it."""

    findings: tuple[Finding, ...]
    verdicts: tuple[Verdict, ...] = ()
    reads: Reads = field(default_factory=Reads)
    entries: dict[str, bool] = field(default_factory=dict)
    """The entry points that it took, and whether each ran out of budget."""
    trainers: tuple[str, ...] = ()
    """The programs among them that reach a backward pass."""
    work: int = 0
    crash: str = ""
    """The details of an internal error."""

    @property
    def read(self) -> dict[str, str]:
        return self.reads.read


class Checker:
    """Checks one file after another, and keeps what it has parsed and run for the next."""

    def __init__(self) -> None:
        self._analyser: Analyser | None = None
        self._disk: tuple[Visit, Disk] | None = None

    def check(self, task: Task, overrides: Overrides, visit: Visit | None = None) -> Outcome:
        """Raises nothing: whatever goes wrong, the outcome says so."""
        document = None
        try:
            document = overrides.get(task.path) or read_document(task.path)
            return self._analyse(task, document, overrides, visit or Visit())
        except SourceError as error:
            read = {task.path: document.digest} if document else {}
            return Outcome((unchecked(task.path, error.message, error.line, error.column),), reads=Reads(read))
        except Exception as error:
            self._analyser = self._disk = None
            return crashed(task.path, Crash.of(error))

    def project(self, task: Task, overrides: Overrides, visit: Visit) -> Project:
        """The project as seen from the task's file."""
        if self._disk is None or self._disk[0] != visit:
            self._disk = visit, open_disk(visit.cache_folder, self._started().shelf)
        return Project(self._disk[1], task.layout or layout_of(task.path), overrides, task.path)

    def _started(self) -> Analyser:
        from gradlint.analysis.analyser import Analyser

        self._analyser = self._analyser or Analyser()
        return self._analyser

    def _analyse(self, task: Task, document: Document, overrides: Overrides, visit: Visit) -> Outcome:
        project = self.project(task, {**overrides, task.path: document}, visit)
        analysis = self._started().analyse(
            document,
            project=project,
            is_whole=task.is_whole,
            is_pooled=task.is_pooled,
            opt_in=any(code in _OF_HARMLESS_WRITES for code in task.codes),
            dormant=DORMANT in task.codes,
            audit=task.audit,
        )

        def locate(span: Span) -> tuple[int | None, int]:
            holder = project.document(span.path)
            return holder.locate(span.line) if holder else (None, span.line)

        findings = tuple(findings_for(analysis.events, task.codes, locate))
        project.reads.read[document.path] = document.digest
        singly = [each for event in analysis.by_caller for each in findings_for([event], task.codes, locate)]
        findings = tuple(_with_variants(each, singly) for each in findings)
        return Outcome(findings, analysis.verdicts, project.reads, analysis.entries, analysis.trainers, analysis.work)


def _with_variants(finding: Finding, singly: list[Finding]) -> Finding:
    by_callers = {each.callers: each for each in singly if (each.span, each.code) == (finding.span, finding.code)}
    by_callers.pop(finding.callers, None)
    return replace(finding, variants=tuple(replace(each, repairs=()) for each in by_callers.values()))


@dataclass(frozen=True)
class Crash:
    cause: str
    details: str

    @staticmethod
    def of(error: Exception) -> Crash:
        import traceback

        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {str(error)[:200]} ({os.path.basename(frame.filename)}:{frame.lineno})"
        return Crash(cause, "".join(traceback.format_exception(error)))


def unchecked(path: str, message: str, line: int = 1, column: int = 0) -> Finding:
    line, column = max(line, 1), max(column, 0)
    return Finding(UNCHECKED, Span(path, line, column, line, column), message)


def crashed(path: str, crash: Crash) -> Outcome:
    return Outcome(
        (unchecked(path, f"internal error, so this file was not checked: {crash.cause}"),), crash=crash.details
    )


def digest_of(path: str, read: Read) -> str:
    """As in `Outcome.read`, where a file that cannot be read has an empty digest."""
    try:
        return read(path).digest
    except SourceError:
        return ""


def reader(overrides: Overrides) -> Read:
    """A function that reads each file once."""
    documents = dict(overrides)

    def read(path: str) -> Document:
        if path not in documents:
            documents[path] = read_document(path)
        return documents[path]

    return read
