"""A report in the protocol's terms, with its places carried over to the text that the editor has now."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from lsprotocol import types
from pygls.workspace import PositionCodec

from gradlint.report.diagnostics import Edit, Location
from gradlint.report.terminal import plain
from gradlint.rules import RULES
from gradlint.runner.check import reader
from gradlint.server.buffers import Buffer, Part
from gradlint.server.jobs import Shown
from gradlint.server.session import Report
from gradlint.server.texts import followed, to_client
from gradlint.source.document import SourceError


class View:
    def __init__(self, report: Report, parts: Mapping[str, Part], buffer: Buffer, codec: PositionCodec) -> None:
        """`parts` and `buffer` go on changing as the user types."""
        self.report, self.parts, self.codec = report, parts, codec
        self._buffer, self._read = buffer, reader({})

    def diagnostics(self, uri: str) -> Iterator[tuple[Shown, types.Diagnostic]]:
        for shown in self.report.checked.shown:
            if (place := self.location(shown.diagnostic.location)) and place.uri == uri:
                yield shown, self._diagnostic(shown, place.range)

    def location(self, place: Location) -> types.Location | None:
        """Returns None for a line that has been deleted since."""
        uri, analysed, text = self._texts(place)
        if (line := followed(analysed, text, place.line)) is None:
            return None
        if not text:  # a closed notebook, or a file that cannot be read
            return types.Location(uri, types.Range(types.Position(0, 0), types.Position(0, 0)))
        end = max((followed(analysed, text, place.end_line) or line, place.end_column), (line, place.column))
        return types.Location(
            uri, types.Range(to_client(text, line, place.column, self.codec), to_client(text, *end, self.codec))
        )

    def is_current(self, uri: str) -> bool:
        """Whether a script or a cell was analysed as it stands. Others, such as `pip list`, may never parse."""
        snapshot, now = self.report.snapshots.get(self.report.request.path), self.parts.get(uri)
        return bool(snapshot and now and any((uri, now.text) == (at.uri, at.text) for at in snapshot.parts.values()))

    def fits(self, edits: Sequence[Edit]) -> bool:
        return all(self.is_current(self._texts(edit.location)[0]) for edit in edits)

    def workspace_edit(self, edits: Sequence[Edit], *, versioned: bool) -> types.WorkspaceEdit:
        changes: dict[str, list[types.TextEdit]] = {}
        for edit in edits:
            if place := self.location(edit.location):
                changes.setdefault(place.uri, []).append(types.TextEdit(place.range, edit.content))
        if not versioned:
            return types.WorkspaceEdit(changes=changes)
        return types.WorkspaceEdit(
            document_changes=[
                types.TextDocumentEdit(
                    types.OptionalVersionedTextDocumentIdentifier(uri, self.parts[uri].version), some
                )
                for uri, some in changes.items()
            ]
        )

    def _texts(self, place: Location) -> tuple[str, str, str]:
        """Returns the URI of a place's part, its text as analysed, and its text now."""
        snapshot = self.report.snapshots.get(place.path)
        if snapshot and (part := snapshot.parts.get(place.cell)):
            return part.uri, part.text, self.parts.get(part.uri, part).text
        first = self.parts.get(next(iter(self._buffer.uris.values()), ""))
        if place.path == self._buffer.path and first:  # GL001 for the file as a whole
            return first.uri, first.text, first.text
        try:
            text = self._read(place.path).text if place.cell is None else ""
        except SourceError:
            text = ""
        return Path(place.path).as_uri(), text, text

    def _diagnostic(self, shown: Shown, where: types.Range) -> types.Diagnostic:
        each = shown.diagnostic
        severity = types.DiagnosticSeverity.Warning if RULES[each.code].opt_in else types.DiagnosticSeverity.Error
        lines = [each.message + " (in the baseline)" * shown.is_baselined, *(f"note: {note}" for note in each.notes)]
        lines += [f"help: {each.advice}"] if each.advice else []
        return types.Diagnostic(
            where,
            "\n".join(plain(part) for line in lines for part in line.split("\n")),
            types.DiagnosticSeverity.Hint if shown.is_baselined else severity,
            each.code,
            source="gradlint",
            related_information=[
                types.DiagnosticRelatedInformation(place, plain(other.message))
                for other in each.related
                if (place := self.location(other.location))
            ],
        )
