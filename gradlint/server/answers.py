"""Code actions and hovers."""

from __future__ import annotations

import os
from collections.abc import Sequence

from lsprotocol import types

from gradlint.report.diagnostics import Edit, Location
from gradlint.report.terminal import plain
from gradlint.rules import RULES
from gradlint.server import jobs
from gradlint.server.session import Session
from gradlint.server.view import View
from gradlint.settings.selection import UNCHECKED
from gradlint.settings.suppress import STALE_COMMENT, Suppressions
from gradlint.source.text import place, with_plain_newlines

QUICK_FIX = "quickfix"
FIX_ALL = "source.fixAll.gradlint"
NOTEBOOK_FIX_ALL = f"notebook.{FIX_ALL}"


async def code_actions(
    session: Session, view: View, params: types.CodeActionParams, *, versioned: bool
) -> list[types.CodeAction]:
    def is_wanted(kind: str) -> bool:
        return any(f"{kind}.".startswith(f"{each}.") for each in only)

    def offer(
        title: str, kind: str, edits: Sequence[Edit], about: types.Diagnostic | None = None, best: bool = False
    ) -> None:
        if edits and not any((action.kind, made) == (kind, edits) for action, made in offers):
            offers.append((types.CodeAction(plain(title), kind, [about] if about else None, best), edits))

    report, asked = view.report, params.range
    if not view.is_current(params.text_document.uri):
        return []
    here = [
        (shown, each)
        for shown, each in view.diagnostics(params.text_document.uri)
        if each.range.start.line <= asked.end.line and asked.start.line <= each.range.end.line
    ]
    only = [getattr(kind, "value", kind) for kind in params.context.only or ([QUICK_FIX, FIX_ALL] if here else [])]
    offers: list[tuple[types.CodeAction, Sequence[Edit]]] = []
    for shown, each in here if is_wanted(QUICK_FIX) else ():
        finding, code = shown.finding, shown.finding.code
        if finding.repairs:
            for fix in await session.ask(report, jobs.fix_one, report.checked.outcome, finding, key=finding):
                is_safe = fix.applicability == "safe"
                offer(
                    f"{'Fix' if is_safe else 'Unsafe fix for'} {code}: {fix.preview}",
                    QUICK_FIX,
                    fix.edits,
                    each,
                    is_safe,
                )
        if code not in (UNCHECKED, STALE_COMMENT):
            edits = await session.ask(report, jobs.ignore, code, shown.line, key=(code, shown.line))
            offer(f"Ignore {code} on this line", QUICK_FIX, edits, each)
    has_safe_fix = any(each.safe for shown in report.checked.shown for each in shown.finding.repairs)
    if has_safe_fix and (kind := next(filter(is_wanted, (FIX_ALL, NOTEBOOK_FIX_ALL)), None)):
        edits = await session.ask(report, jobs.fix_all, report.checked.outcome)
        offer("Apply all of gradlint's safe fixes", kind, edits)
    offers = [(action, edits) for action, edits in offers if view.fits(edits)]  # the user may have typed on meanwhile
    for action, edits in offers:
        action.edit = view.workspace_edit(edits, versioned=versioned)
    return [action for action, _ in offers]


def rule_hover(text: str, position: tuple[int, int]) -> types.Hover | None:
    """Returns the page of the rule whose code is at a line and column, in a suppression comment."""
    comments = Suppressions(with_plain_newlines(text).removeprefix("\ufeff"))
    for comment in comments.all:
        for selector in comment.selectors:
            line, column = place(comments.text, selector.start)
            if (rule := RULES.get(selector.text)) and (line, column) < position <= (line, column + len(rule.code)):
                page = f"# {rule.code} {rule.name}\n\n{rule.page}"
                return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, page))
    return None


async def verdict_hover(session: Session, view: View, params: types.HoverParams) -> types.Hover | None:
    """Returns the verdict on the innermost write at the position, as plain text, since it quotes the user's code."""
    found = [
        (where.range, each)
        for each in await session.ask(view.report, jobs.judge)
        if (where := view.location(each.location))
        and where.uri == params.text_document.uri
        and where.range.start <= params.position < where.range.end
    ]
    if not found:
        return None
    extent, judged = min(found, key=lambda pair: (-pair[0].start.line, -pair[0].start.character, pair[0].end))
    text = f"In-place write: {judged.verdict.verdict}\n{plain(judged.verdict.reason)}"
    if judged.where and judged.where != judged.location:
        text += f" ({plain(_seen_from(judged.location, judged.where, view))})"
    return types.Hover(types.MarkupContent(types.MarkupKind.PlainText, text), extent)


def _seen_from(here: Location, there: Location, view: View) -> str:
    now = view.location(there) if there.path == here.path else None
    file = "" if there.path == here.path else f"{os.path.basename(there.path)}, "
    cell = "" if there.cell is None else f"cell {there.cell}, "
    return f"{file}{cell}line {now.range.start.line + 1 if now else there.line}"
