"""The messages that the server takes and sends."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterable, Sequence

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from gradlint import __version__
from gradlint.server import answers
from gradlint.server.buffers import Buffer, Part
from gradlint.server.session import Report, Session
from gradlint.server.texts import changed, from_client
from gradlint.server.view import View
from gradlint.settings.baseline import FILE_NAME
from gradlint.settings.config import Options

_WATCHED = "**/*.{py,ipynb,toml,json,yaml,yml}"
# Other data files matter only if a check has read them. Training writes many.
_ALWAYS_RELEVANT = (".py", ".ipynb", "pyproject.toml", FILE_NAME)


class Server(LanguageServer):
    def __init__(self, options: Options) -> None:
        cells = types.NotebookDocumentFilterWithCells(cells=[types.NotebookCellLanguage("python")])
        super().__init__("gradlint", __version__, notebook_document_sync=types.NotebookDocumentSyncOptions([cells]))
        self.session = Session(options, self._announce)
        self.status: int | None = None
        self._announced: dict[str, tuple[int | None, list[types.Diagnostic]]] = {}

    def supports(self, capability: str) -> bool:
        found: object = self.client_capabilities
        for name in capability.split("."):
            found = getattr(found, name, None)
        return bool(found)

    async def view(self, uri: str) -> View | None:
        report = await self.session.report(uri)
        buffer = next((each for each in self.session.buffers.values() if uri in each.uris.values()), None)
        return View(report, self.session.parts, buffer, self.workspace.position_codec) if report and buffer else None

    def open_parts(self, items: Iterable[types.TextDocumentItem]) -> None:
        for item in items:
            self.session.parts[item.uri] = Part(item.uri, item.text, item.version)

    def change_part(
        self, document: types.VersionedTextDocumentIdentifier, changes: Sequence[types.TextDocumentContentChangeEvent]
    ) -> None:
        text = self.session.parts[document.uri].text
        for change in changes:
            text = changed(text, change, self.workspace.position_codec)
        self.session.parts[document.uri] = Part(document.uri, text, document.version)

    def close_parts(self, uris: Iterable[str]) -> None:
        for uri in uris:
            self.session.parts.pop(uri, None)
            self._withdraw(uri)

    def _withdraw(self, uri: str) -> None:
        if self._announced.pop(uri, None):
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))

    def list_cells(self, uri: str, *, is_edited: bool) -> None:
        notebook, buffer = self.workspace.get_notebook_document(notebook_uri=uri), self.session.buffers[uri]
        before = buffer.uris
        buffer.uris = {
            number: cell.document
            for number, cell in enumerate(notebook.cells if notebook else (), 1)
            if cell.kind == types.NotebookCellKind.Code
            and cell.document in self.session.parts
            and self.workspace.get_text_document(cell.document).language_id == "python"
        }
        for cell_uri in set(before.values()) - set(buffer.uris.values()):
            self._withdraw(cell_uri)
        if is_edited or buffer.uris != before:  # not if a cell was merely run
            self.session.note_change(uri)

    def pushes(self, buffer: Buffer) -> bool:
        """Clients do not reliably ask for a cell's diagnostics."""
        return None not in buffer.uris or not self.supports("text_document.diagnostic")

    def _announce(self, buffer: Buffer, report: Report) -> None:
        view = View(report, self.session.parts, buffer, self.workspace.position_codec)
        for uri in buffer.uris.values():
            version, found = self.session.parts[uri].version, [each for _, each in view.diagnostics(uri)]
            before, self._announced[uri] = self._announced.get(uri), (version, found)
            if before == (version, found):
                continue
            if self.pushes(buffer):
                self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, found, version))
            elif before and before[0] == version and self.supports("workspace.diagnostics.refresh_support"):
                self.workspace_diagnostic_refresh(None)  # another file changed it, so the client may not ask


def serve(options: Options) -> int | None:
    """Speak the protocol on standard input and output. Returns the exit status, or None if no client spoke."""
    server = Server(options)
    pulled = types.DiagnosticOptions(inter_file_dependencies=True, workspace_diagnostics=False, identifier="gradlint")
    actions = types.CodeActionOptions([answers.QUICK_FIX, answers.FIX_ALL, answers.NOTEBOOK_FIX_ALL])
    server.feature(types.INITIALIZE)(_initialize)
    server.feature(types.INITIALIZED)(_initialized)
    server.feature(types.SHUTDOWN)(_shut_down)
    server.feature(types.TEXT_DOCUMENT_DID_OPEN)(_script_opened)
    server.feature(types.TEXT_DOCUMENT_DID_CHANGE)(_script_changed)
    server.feature(types.TEXT_DOCUMENT_DID_SAVE)(_script_saved)
    server.feature(types.TEXT_DOCUMENT_DID_CLOSE)(_script_closed)
    server.feature(types.NOTEBOOK_DOCUMENT_DID_OPEN)(_notebook_opened)
    server.feature(types.NOTEBOOK_DOCUMENT_DID_CHANGE)(_notebook_changed)
    server.feature(types.NOTEBOOK_DOCUMENT_DID_CLOSE)(_notebook_closed)
    server.feature(types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS)(_folders_changed)
    server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)(_files_changed)
    server.feature(types.TEXT_DOCUMENT_DIAGNOSTIC, pulled)(_diagnostics)
    server.feature(types.TEXT_DOCUMENT_CODE_ACTION, actions)(_code_actions)
    server.feature(types.TEXT_DOCUMENT_HOVER)(_hover)
    try:
        with open(os.dup(sys.stdout.fileno()), "wb") as output:  # pygls closes what it is given
            server.start_io(stdout=output)
    finally:
        server.session.stop()
    return server.status


def _initialize(ls: Server, _: types.InitializeParams) -> None:
    ls.status = 1  # as the protocol asks of an exit without a shutdown
    _folders_changed(ls, None)


def _initialized(ls: Server, _: types.InitializedParams) -> None:
    if ls.supports("workspace.did_change_watched_files.dynamic_registration"):
        watchers = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher(_WATCHED)])
        registration = types.Registration("gradlint", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, watchers)
        ls.client_register_capability(types.RegistrationParams([registration]))


def _folders_changed(ls: Server, _: types.DidChangeWorkspaceFoldersParams | None) -> None:
    uris = [folder.uri for folder in ls.workspace.folders.values()] or [ls.workspace.root_uri or ""]
    ls.session.folders = frozenset(os.path.abspath(path) for path in map(to_fs_path, uris) if path)
    ls.session.note_change()


def _shut_down(ls: Server, _: None) -> None:
    ls.status = 0


def _buffer(ls: Server, uri: str, suffix: str) -> Buffer:
    path = to_fs_path(uri)
    if path is None:  # never saved, or an old revision in a diff
        name = f"untitled_{hashlib.sha256(ascii(uri).encode()).hexdigest()[:8]}{suffix}"
        return Buffer(os.path.abspath(os.path.join(ls.workspace.root_path or "", name)), is_on_disk=False)
    if path.lower().endswith(".ipynb") != (suffix == ".ipynb"):  # a notebook shown as a script, or the reverse
        return Buffer(os.path.abspath(path) + suffix, is_on_disk=False)
    return Buffer(os.path.abspath(path), is_on_disk=True)


def _script_opened(ls: Server, params: types.DidOpenTextDocumentParams) -> None:
    item = params.text_document
    if item.language_id == "python" or item.uri.endswith(".py"):
        ls.open_parts([item])
        buffer = ls.session.buffers[item.uri] = _buffer(ls, item.uri, ".py")
        buffer.uris = {None: item.uri}
        ls.session.note_change(item.uri)


def _script_changed(ls: Server, params: types.DidChangeTextDocumentParams) -> None:
    if params.text_document.uri in ls.session.buffers:
        ls.change_part(params.text_document, params.content_changes)
        ls.session.note_change(params.text_document.uri)


def _script_saved(ls: Server, _: types.DidSaveTextDocumentParams) -> None:
    """For clients that watch no files, this is the occasion to look at the disk again."""
    ls.session.note_change()


def _script_closed(ls: Server, params: types.DidCloseTextDocumentParams) -> None:
    if params.text_document.uri in ls.session.buffers:
        ls.session.close(params.text_document.uri)
        ls.close_parts([params.text_document.uri])


def _notebook_opened(ls: Server, params: types.DidOpenNotebookDocumentParams) -> None:
    uri = params.notebook_document.uri
    ls.open_parts(params.cell_text_documents)
    ls.session.buffers[uri] = _buffer(ls, uri, ".ipynb")
    ls.list_cells(uri, is_edited=True)


def _notebook_changed(ls: Server, params: types.DidChangeNotebookDocumentParams) -> None:
    cells = params.change.cells or types.NotebookDocumentCellChanges()
    if cells.structure:
        ls.close_parts(each.uri for each in cells.structure.did_close or ())
        ls.open_parts(cells.structure.did_open or ())
    for content in cells.text_content or ():
        ls.change_part(content.document, content.changes)
    ls.list_cells(params.notebook_document.uri, is_edited=bool(cells.structure or cells.text_content))


def _notebook_closed(ls: Server, params: types.DidCloseNotebookDocumentParams) -> None:
    ls.session.close(params.notebook_document.uri)
    ls.close_parts(each.uri for each in params.cell_text_documents)


def _files_changed(ls: Server, params: types.DidChangeWatchedFilesParams) -> None:
    paths = (to_fs_path(change.uri) or "" for change in params.changes)
    if any(path.endswith(_ALWAYS_RELEVANT) or ls.session.has_read(path) for path in paths):
        ls.session.note_change()


async def _diagnostics(ls: Server, params: types.DocumentDiagnosticParams) -> types.RelatedFullDocumentDiagnosticReport:
    uri = params.text_document.uri
    view = await ls.view(uri) if uri in ls.session.buffers else None  # a cell's are pushed
    return types.RelatedFullDocumentDiagnosticReport([each for _, each in view.diagnostics(uri)] if view else [])


async def _code_actions(ls: Server, params: types.CodeActionParams) -> list[types.CodeAction]:
    view, versioned = await ls.view(params.text_document.uri), ls.supports("workspace.workspace_edit.document_changes")
    return await answers.code_actions(ls.session, view, params, versioned=versioned) if view else []


async def _hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    view = await ls.view(params.text_document.uri)
    if view is None:
        return None
    text = view.parts[params.text_document.uri].text
    rule = answers.rule_hover(text, from_client(text, params.position, view.codec))
    return rule or await answers.verdict_hover(ls.session, view, params)
