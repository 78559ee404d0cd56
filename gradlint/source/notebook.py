"""Reads a notebook's code cells as one program, and carries edits back into its JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from gradlint.source.magics import Header, cpython_accepts, has_prompts, header, readings
from gradlint.source.nesting import check_tokens
from gradlint.source.text import (
    SourceError,
    TextEdit,
    apply_edits,
    as_saved,
    check_size,
    narrowed,
    place,
    with_plain_newlines,
    without_surrogates,
)

# Integers are never used, and Python refuses to convert a very long one.
_JSON = json.JSONDecoder(parse_int=float)
_PUNCTUATION = re.compile(r"[\s,:\ufeff]*")
_FIRST_CODE = re.compile(r"^([ \t\f]*)[^\s#]", re.MULTILINE)
_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.")


@dataclass(frozen=True)
class Cell:
    """Where one code cell lies in the joined text."""

    number: int
    """From 1, counting Markdown cells too."""
    body: str
    """As it was typed, with its magics."""
    start: int
    added_newline: bool
    """Whether a newline follows `end` in the text because the cell's last line has none."""
    line: int
    skipped_characters: int
    skipped_lines: int
    """What `%%time` and the like take up at the top of the cell. They are not in the text."""
    is_function: bool
    """As in `Header`."""

    @property
    def end(self) -> int:
        return self.start + len(self.body)


class Notebook(NamedTuple):
    text: str
    cells: tuple[Cell, ...]
    passed_over: tuple[int, ...]
    """The numbers of the code cells that are not Python."""


def read_notebook(data: bytes) -> Notebook:
    """Joins the cells that are Python. The others would not have run, so leaving them out changes nothing."""
    # Scripts that the notebook writes come last. They bind every name that they use, and their names must not reach it.
    programs: dict[str | None, list[tuple[int, str, Header]]] = {None: []}
    passed_over = []
    size = 0
    for number, source, is_python in _code_cells(_load(data)):
        top = header(source) if is_python else None
        if top is None:
            passed_over.append(number)
        elif source[top.end :].strip():
            check_size(size := size + len(source.encode()))
            programs.setdefault(top.script, []).append((number, source, top))
    pieces, cells = [], []
    offset, line = 0, 1
    for number, source, top in chain.from_iterable(programs.values()):
        body = source[top.end :]
        if (python := _as_python(body, is_script=top.script is not None)) is None:
            passed_over.append(number)
            continue
        opening, unfinished = _opening(python), not body.endswith("\n")
        start, first_line = offset + len(opening), line + bool(opening)
        skipped = top.end, source.count("\n", 0, top.end)
        cells.append(Cell(number, body, start, unfinished, first_line, *skipped, top.is_function))
        pieces.append(opening + python + "\n" * unfinished)
        offset, line = offset + len(pieces[-1]), line + pieces[-1].count("\n")
    return Notebook("".join(pieces), tuple(cells), tuple(sorted(passed_over)))


def _as_python(body: str, *, is_script: bool) -> str | None:
    if cpython_accepts(body):
        return body
    return next((text for text in ([body] if is_script else readings(body)) if _parses(_opening(text) + text)), None)


def _opening(python: str) -> str:
    """IPython runs a cell that is indented as a whole."""
    first = _FIRST_CODE.search(python)
    return "if True:\n" if first and first[1].strip("\f") else ""


def _parses(text: str) -> bool:
    """LibCST has the last word, since it knows syntax that is newer than the running Python."""
    text = text.removesuffix("\n") + "\n"
    if cpython_accepts(text):
        return True
    import libcst

    failures = (libcst.ParserSyntaxError, libcst.CSTValidationError, SyntaxError, TypeError, ValueError, RecursionError)
    try:
        check_tokens(text)
        libcst.parse_module(text)
    except (SourceError, *failures):
        return False
    return True


def edit_notebook(data: bytes, text: str, cells: Sequence[Cell], edits: Sequence[TextEdit]) -> bytes:
    """Change only characters inside the cells' source strings."""
    raw = data.decode()
    cell_offsets = [start for start, _ in _members(raw, _member(raw, _skip(raw, 0), "cells"))]
    changes = []
    for whole in edits:
        for edit in narrowed(text, whole):
            cell = _cell_of(edit, whole, cells)
            if has_prompts(cell.body) and "\n" in edit.text + text[edit.start : edit.end]:
                raise SourceError("lines cannot be added to a cell that has pasted prompts, or removed from it")
            source = _member(raw, cell_offsets[cell.number - 1], "source")
            changes.append(_edit_source(raw, source, _within_cell(edit, cell)))
    return apply_edits(raw, changes).encode()


def _cell_of(edit: TextEdit, whole: TextEdit, cells: Sequence[Cell]) -> Cell:
    fitting = [cell for cell in cells if cell.start <= edit.start and edit.end <= cell.end + cell.added_newline]
    if not fitting:
        raise SourceError("the change does not lie within one cell of the notebook")
    # Lines inserted between two cells open the second, unless they carry on from the first.
    return fitting[0] if whole.start < edit.start or edit.text.startswith((" ", "\t")) else fitting[-1]


def _within_cell(edit: TextEdit, cell: Cell) -> TextEdit:
    start, end = (min(at, cell.end) - cell.start + cell.skipped_characters for at in (edit.start, edit.end))
    if edit.end <= cell.end:
        return TextEdit(start, end, edit.text)
    # The newline that ends the cell is ours, not the notebook's.
    return TextEdit(start, end, ("\n" if edit.start > cell.end else "") + edit.text.removesuffix("\n"))


def _load(data: bytes) -> Any:
    try:
        raw = with_plain_newlines(data.decode("utf-8-sig"))
        # Jupyter opens an empty file as a new notebook.
        return _JSON.decode(raw) if raw.strip() else {"cells": []}
    except UnicodeDecodeError as error:
        before = with_plain_newlines(error.object[: error.start].decode())
        cause = "is cut off" if error.reason == "unexpected end of data" else "is not valid UTF-8"
        raise SourceError(f"the notebook {cause}", *place(before, len(before))) from None
    except json.JSONDecodeError as error:
        raise SourceError(f"the notebook {_json_problem(error)}", error.lineno, error.colno - 1) from None
    except RecursionError:
        raise SourceError("the notebook's JSON is nested too deeply") from None


def _json_problem(error: json.JSONDecodeError) -> str:
    if error.doc.startswith("<<<<<<<", error.pos):
        return "holds an unresolved merge conflict"
    if error.doc.startswith("version https://git-lfs"):
        return "is a Git LFS pointer: run `git lfs pull`"
    unfinished = "\n" not in error.doc[error.pos :].rstrip() and not error.doc.rstrip().endswith("}")
    if error.pos and (unfinished or error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")):
        return "is cut off: its JSON ends too early"
    return f"is not valid JSON: {error.msg[0].lower()}{error.msg[1:].removesuffix(' at')}"


def _code_cells(notebook: Any) -> Iterator[tuple[int, str, bool]]:
    """Yields each code cell's number, its source, and whether its metadata allow that it is Python."""
    if _get(notebook, "worksheets") is not None:
        raise SourceError("the notebook has a format older than version 4: open it in Jupyter and save it again")
    if not isinstance(_get(notebook, "cells"), list):
        raise SourceError("the file is not a notebook: its JSON has no list of `cells`")
    metadata = _get(notebook, "metadata")
    if not _is_python(_get(metadata, "kernelspec", "language") or _get(metadata, "language_info", "name")):
        return
    for number, cell in enumerate(notebook["cells"], 1):
        kind, source = _get(cell, "cell_type"), _get(cell, "source")
        if not isinstance(kind, str):
            raise SourceError(f"cell {number} of the notebook has no `cell_type`")
        if kind != "code":
            continue
        lines = source if isinstance(source, list) else [source]
        if not all(isinstance(line, str) for line in lines):
            raise SourceError(f"the `source` of cell {number} of the notebook is not text")
        language = _get(cell, "metadata", "vscode", "languageId")
        yield number, without_surrogates(with_plain_newlines("".join(lines))), _is_python(language)


def _is_python(language: object) -> bool:
    return not isinstance(language, str) or not language or language.lower().startswith(("python", "ipython"))


def _get(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _edit_source(raw: str, offset: int, edit: TextEdit) -> TextEdit:
    """The edit of the JSON that makes `edit` in the source at `offset`, which is a string or a list of lines."""
    is_list = raw[offset] == "["
    source, source_end = _JSON.raw_decode(raw, offset)
    strings = list(_members(raw, offset)) if is_list else [(offset, source_end)]
    places = [match.start() for start, end in strings for match in _CHARACTER.finditer(raw, start + 1, end - 1)]
    places.append(strings[-1][1] - 1)
    edit = as_saved("".join(source), edit)
    indent = raw[offset + 1 : strings[0][0]]
    separator = raw[strings[0][1] : strings[1][0]] if len(strings) > 1 else "," + (indent or " ")
    lines = re.split(r"(?<=\n)", edit.text) if is_list else [edit.text]
    if len(lines) > 1 and not lines[-1] and edit.end == len(places) - 1:
        lines.pop()
    if is_list and edit.text and edit.start == len(places) - 1 and source[-1].endswith("\n"):
        lines.insert(0, "")
    # A file that is ASCII, but for any byte order mark, stays so.
    text = separator.join(json.dumps(line, ensure_ascii=raw[1:].isascii()) for line in lines)
    return TextEdit(places[edit.start], places[edit.end], text[1:-1])


def _members(raw: str, offset: int) -> Iterator[tuple[int, int]]:
    """The start and end of each item of the array at `offset`; for an object, of keys and values in turn."""
    offset = _skip(raw, offset + 1)
    while raw[offset] not in "]}":
        end = _JSON.raw_decode(raw, offset)[1]
        yield offset, end
        offset = _skip(raw, end)


def _member(raw: str, offset: int, key: str) -> int:
    starts = [start for start, _ in _members(raw, offset)]
    return {_JSON.raw_decode(raw, name)[0]: value for name, value in zip(starts[::2], starts[1::2], strict=True)}[key]


def _skip(raw: str, offset: int) -> int:
    match = _PUNCTUATION.match(raw, offset)
    assert match
    return match.end()
