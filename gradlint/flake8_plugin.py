"""The flake8 plugin. flake8 itself applies its selection and `# noqa` to what this yields."""

from __future__ import annotations

import contextlib
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from functools import cache, partial
from typing import Any, ClassVar

from gradlint.model.findings import Finding
from gradlint.report.terminal import plain
from gradlint.rules import RULES
from gradlint.runner.cache import Cache
from gradlint.runner.check import Checker, Crash, Outcome, Overrides, Task, Visit, crashed, reader
from gradlint.runner.placement import Comments, Scope, lead, locate, moved, unexcused, without_baselined
from gradlint.runner.stale_comments import misspelt_comments
from gradlint.runner.store import cache_folder
from gradlint.runner.workers import Worker, attempt
from gradlint.runner.workspace import task_for
from gradlint.settings.config import Configuration, Options
from gradlint.settings.selection import UNCHECKED, UsageError, names_opt_in
from gradlint.settings.suppress import STALE_COMMENT
from gradlint.source.document import Document, SourceError, document_from_text, read_document


class Plugin:
    options: ClassVar[Namespace]
    configuration: ClassVar[Configuration]
    seen: ClassVar[dict[str, Plugin]]
    visit: ClassVar[tuple[Cache, Visit]]
    whole: ClassVar[dict[int, bool]]
    pools: ClassVar[dict[int, list[Finding] | None]]

    def __init__(self, tree: object, lines: Sequence[str], filename: str) -> None:
        """Asking for `tree` makes flake8 call this once for each file."""
        self._text = "".join(lines)
        self._path = os.path.abspath(filename)

    @staticmethod
    def add_options(manager: Any) -> None:
        manager.add_option(
            "--gradlint-no-cache",
            action="store_true",
            parse_from_config=True,
            help="Neither read nor write gradlint's cache.",
        )
        manager.add_option(
            "--gradlint-no-baseline",
            action="store_true",
            parse_from_config=True,
            help="Also report the findings in gradlint's baseline.",
        )

    @classmethod
    def parse_options(cls, manager: Any, options: Namespace, filenames: Sequence[str]) -> None:
        # flake8's default ignore list is undone by any --ignore, so opt-in rules are gated here.
        asked = [*(options.select or ()), *(options.extend_select or ())]
        opt_in = [code for code in RULES if any(names_opt_in(selector, code) for selector in asked)]
        cls.options, cls.seen = options, {}
        # flake8 consumes --isolated early, and leaves it out of the options that it hands on.
        cls.configuration = Configuration(Options(extend_select=opt_in, isolated="--isolated" in sys.argv))

    def run(self) -> Iterator[tuple[int, int, str, type[Plugin]]]:
        """An exception from here would end flake8's whole run, so each becomes this file's GL001."""
        try:
            found = [(each.span.line, each.span.column, each.code, each.message) for each in self._findings()]
        except SourceError as error:
            found = [(error.line, error.column, UNCHECKED, error.message)]
        except UsageError as error:
            found = [(1, 0, UNCHECKED, str(error))]
        except Exception as error:
            found = [(1, 0, UNCHECKED, crashed(self._path, Crash.of(error)).findings[0].message)]
        for line, column, code, message in dict.fromkeys(found):
            yield line, column, f"{code} {plain(message)}", type(self)

    def _findings(self) -> Iterator[Finding]:
        overrides = {self._path: self._document()}
        read = reader(overrides)
        comments = Comments(read)
        heeds, baseline = not self.options.disable_noqa, not self.options.gradlint_no_baseline
        scope = Scope(self.configuration, frozenset(overrides), comments=heeds, baseline=baseline)
        # Each finding as the command shows it, which is what a baseline holds, and as flake8 does.
        shown: dict[Finding, Finding] = {}
        for found in self._outcome(self._path, overrides).findings:
            live = unexcused(found, self._path, scope, comments)
            finding = live or found
            here = finding if finding.span.path == self._path else moved(finding, lead(finding, self._path))
            if here is not finding and self._is_reported_at_the_write(finding, overrides, scope, comments):
                continue
            if live:
                shown[locate(live, self._path, scope).shown] = here
            elif heeds and _has_only_noqa(here, comments):
                yield here  # flake8 judges `noqa`, and this must not use up the baseline's entry for an equal line
        if STALE_COMMENT in self.configuration.codes_for(self._path) and heeds:
            shown |= {each: each for each in misspelt_comments(self._path, comments.of(self._path))}
        yield from (shown[each] for each in without_baselined(list(shown), scope, read))

    def _document(self) -> Document:
        """flake8's lines, which may come from an editor; the file itself if they are the same, to share the cache."""
        with contextlib.suppress(SourceError):
            if (document := read_document(self._path)).text == self._text:
                return document
        return document_from_text(self._path, self._text)

    def _is_reported_at_the_write(
        self, finding: Finding, overrides: Overrides, scope: Scope, comments: Comments
    ) -> bool:
        """Whether the file that holds the write reports it too, in this same run of flake8."""
        holder = finding.span.path
        own = self._outcome(holder, overrides).findings if _flake8_checks(holder, self.options) else ()
        return any(each.span == finding.span and unexcused(each, holder, scope, comments) for each in own)

    def _task(self, path: str) -> Task:
        named = set(map(os.path.abspath, self.options.filenames or ["."]))
        task = task_for(path, self.configuration, self.configuration.layout_for(path, named))
        if self.options.select is not None:
            selected = (*self.options.select, *(self.options.extend_select or ()))
            task = replace(task, codes=tuple(code for code in task.codes if code.startswith(selected)))
        assert task.layout
        return replace(task, is_whole=bool(task.codes) and self._checks_all(self._visit()[0].disk.files(task.layout)))

    def _outcome(self, path: str, overrides: Overrides) -> Outcome:
        task = self._task(path)
        if not task.codes:
            return Outcome(())
        cache, visit = self._visit()
        alone = replace(task, is_pooled=not task.is_whole)
        outcome = cache.load(alone, overrides) or self._left_by_the_command(task, overrides)
        if outcome is None:
            outcome = _isolated_check(alone, overrides, visit)
            cache.store(alone, outcome)
        return replace(outcome, findings=tuple(each for each in outcome.findings if each.code in task.codes))

    def _left_by_the_command(self, task: Task, overrides: Overrides) -> Outcome | None:
        """The command's cached outcome, with what its checks of the other files found in this one."""
        cache = self._visit()[0]
        own = cache.load(task, overrides) if task.is_whole else None
        if own is None or task.layout is None:
            return None
        if id(files := cache.disk.files(task.layout)) not in self.pools:
            cached = [cache.load(self._task(path), {}) for path in files if path.endswith(".py")]
            is_complete = None not in cached
            self.pools[id(files)] = [f for each in cached if each for f in each.findings] if is_complete else None
        if (pool := self.pools[id(files)]) is None:
            return None
        known = {(each.span, each.code) for each in own.findings}
        more = {
            key: each for each in pool if each.span.path == task.path and (key := (each.span, each.code)) not in known
        }
        return replace(own, findings=(*own.findings, *more.values()))

    def _visit(self) -> tuple[Cache, Visit]:
        """An editor may keep one flake8 alive while files change. A file that comes again begins a new look at them."""
        seen = Plugin.seen
        if not seen or seen.get(self._path, self) is not self:
            folder = (
                None
                if self.options.gradlint_no_cache
                else cache_folder(self.configuration.for_folder(os.getcwd()).root)
            )
            seen.clear()
            Plugin.visit, Plugin.whole, Plugin.pools = (Cache(folder), Visit(folder)), {}, {}
        seen[self._path] = self
        return Plugin.visit

    def _checks_all(self, files: Sequence[str]) -> bool:
        if id(files) not in self.whole:
            self.whole[id(files)] = all(_flake8_checks(path, self.options) for path in files if path.endswith(".py"))
        return self.whole[id(files)]


def _has_only_noqa(finding: Finding, comments: Comments) -> bool:
    return comments.silence(finding.code, finding.span) and not comments.silence(finding.code, finding.span, noqa=False)


def _flake8_checks(path: str, options: Namespace) -> bool:
    named = {os.path.abspath(name) for name in options.filenames or ["."]}
    patterns = [*options.exclude, *options.extend_exclude]
    while not any(fnmatch(path, pattern) or fnmatch(os.path.basename(path), pattern) for pattern in patterns):
        if path in named:
            return True
        if path == os.path.dirname(path):
            break
        path = os.path.dirname(path)
    return False


def _isolated_check(task: Task, overrides: Overrides, visit: Visit) -> Outcome:
    """flake8 hangs if one of its workers dies, so each of them checks in a process of its own."""
    job, worker = partial(Checker.check, task=task, overrides=overrides, visit=visit), _worker(os.getpid())
    try:
        worker.submit(job)
    except OSError:
        result = attempt(job, Checker())
    else:
        result = worker.result()
    return crashed(task.path, result) if isinstance(result, Crash) else result


@cache
def _worker(process_id: int) -> Worker:
    return Worker()
