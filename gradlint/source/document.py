"""A file's bytes together with the Python text that they hold."""

from __future__ import annotations

import errno
import hashlib
import os
import stat
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gradlint.source.magics import hidden_code
from gradlint.source.notebook import Cell, edit_notebook, read_notebook
from gradlint.source.text import (
    MAX_SOURCE_BYTES,
    SURROGATE,
    SourceError,
    TextEdit,
    apply_edits,
    as_saved,
    check_size,
    narrowed,
    place,
    python_tokens,
    with_plain_newlines,
    without_surrogates,
)

__all__ = ["Document", "SourceError", "TextEdit", "document_from_bytes", "document_from_text", "read_document"]


@dataclass(frozen=True)
class Document:
    path: str
    """Absolute."""
    data: bytes = field(repr=False)
    """The bytes as they are on disk."""
    text: str = field(repr=False)
    """Python source whose lines end in "\\n"; for a notebook, its code cells joined and without their magics."""
    cells: tuple[Cell, ...] = field(default=(), repr=False)
    passed_over: tuple[int, ...] = ()
    """The numbers of a notebook's code cells that are not Python, and so are not in the text."""
    encoding: str = "utf-8"

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @cached_property
    def shown_text(self) -> str:
        """For quoting to the user: `text`, with a notebook's magics back in their places."""
        return apply_edits(self.text, [TextEdit(cell.start, cell.end, cell.body) for cell in self.cells])

    @cached_property
    def hidden_code(self) -> str:
        """What a notebook's line magics may run."""
        return "\n".join(
            line for cell in self.cells for line in hidden_code(cell.body, self.text[cell.start : cell.end])
        )

    def locate(self, line: int) -> tuple[int | None, int]:
        """The notebook cell, if any, that holds a line of `text`, and the line's number there."""
        if not self.cells:
            return None, line
        cell = next((cell for cell in reversed(self.cells) if cell.line <= line), self.cells[0])
        return cell.number, max(line - cell.line, 0) + cell.skipped_lines + 1

    def edited(self, edits: Sequence[TextEdit]) -> Document:
        """The document after edits to its text, with every other byte as it was.

        Raises SourceError if the file cannot hold the new text, and ValueError if the edits overlap.
        """
        edits = sorted(edits, key=lambda edit: (edit.start, edit.end))
        wanted = apply_edits(self.text, edits)
        if wanted == self.text:
            return self
        if _is_notebook(self.path):
            result = document_from_bytes(self.path, edit_notebook(self.data, self.text, self.cells, edits))
        else:
            parts = [part for edit in edits for part in narrowed(self.text, edit)]
            result = _script(self.path, _spliced(self.data, self.encoding, parts), self.encoding)
        if result.text != wanted:
            raise SourceError("the change cannot be saved without altering other parts of the file")
        return result


def read_document(path: str) -> Document:
    try:
        # Opening a named pipe would wait for ever.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise SourceError("cannot read the file: it is not a regular file")
        with open(path, "rb") as file:
            data = file.read() if _is_notebook(path) else file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise SourceError(f"cannot read the file: {_cause(error, path)}") from None
    except ValueError:
        raise SourceError("cannot read the file: its name is not a valid path") from None
    return document_from_bytes(path, data)


def document_from_bytes(path: str, data: bytes) -> Document:
    path = os.path.abspath(path)
    if not _is_notebook(path):
        return _script(path, data, _declared_encoding(data))
    return Document(path, data, *read_notebook(data))


def document_from_text(path: str, text: str) -> Document:
    """For source that is decoded already. If the path names a notebook, the text is its JSON."""
    data = without_surrogates(text).encode()
    return document_from_bytes(path, data) if _is_notebook(path) else _script(os.path.abspath(path), data, "utf-8")


def _declared_encoding(data: bytes) -> str:
    # A coding line is ASCII, and the comment around it may hold any byte.
    lines = (line.decode(errors="replace").encode() for line in data.splitlines(keepends=True))
    try:
        return tokenize.detect_encoding(lines.__next__)[0].removesuffix("-sig")
    except SyntaxError as error:
        raise SourceError(f"the file's coding line is wrong: {error.msg}") from None


def _script(path: str, data: bytes, encoding: str) -> Document:
    check_size(len(data))
    try:
        text = with_plain_newlines(data.decode(encoding, "surrogateescape").removeprefix("\ufeff"))
    except (UnicodeError, LookupError) as error:
        raise SourceError(f"the file cannot be read as {encoding}: {error}") from None
    if "\0" in text:
        raise SourceError("the file holds a NUL byte: save it as UTF-8 text", *place(text, text.index("\0")))
    clean = without_surrogates(text)
    if clean != text:
        comments = dict(token.start for token in python_tokens(clean) if token.type == tokenize.COMMENT)
        for number, line in enumerate(text.split("\n"), 1):
            if stray := SURROGATE.search(line, 0, comments.get(number, len(line))):
                cause = f"byte 0x{ord(stray[0]) & 0xFF:02x} is not valid {encoding}"
                advice = "save the file as UTF-8, or name its encoding in a `# coding:` line"
                raise SourceError(f"{cause}: {advice}", number, stray.start())
    return Document(path, data, clean, encoding=encoding)


def _spliced(data: bytes, encoding: str, edits: Sequence[TextEdit]) -> bytes:
    """The bytes after edits of their text. Encoding it all afresh would alter characters that have two spellings."""
    saved = data.decode(encoding, "surrogateescape")
    mark = saved.startswith("\ufeff")
    try:
        for edit in reversed(edits):
            edit = as_saved(saved, TextEdit(edit.start + mark, edit.end + mark, edit.text))
            start, end = (len(saved[:at].encode(encoding, "surrogateescape")) for at in (edit.start, edit.end))
            data = data[:start] + edit.text.encode(encoding) + data[end:]
    except UnicodeError:
        raise SourceError(f"the change cannot be written in the file's encoding, {encoding}") from None
    return data


def _is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def _cause(error: OSError, path: str) -> str:
    if error.errno == errno.ELOOP:
        return "its symbolic links form a loop"
    if error.errno == errno.ENOENT and os.path.islink(path):
        return "it is a symbolic link to a file that does not exist"
    return (error.strerror or str(error)).lower()
