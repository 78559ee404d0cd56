"""A file's bytes together with the Python text that they hold."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gradlint.source.text import SourceError, TextEdit, apply_edits, with_plain_newlines

__all__ = ["Document", "SourceError", "TextEdit", "document_from_bytes", "document_from_text", "read_document"]


@dataclass(frozen=True)
class Document:
    path: str
    data: bytes = field(repr=False)
    text: str = field(repr=False)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def locate(self, line: int) -> tuple[int | None, int]:
        return None, line

    def edited(self, edits: Sequence[TextEdit]) -> Document:
        return document_from_text(self.path, apply_edits(self.text, sorted(edits, key=lambda e: (e.start, e.end))))


def read_document(path: str) -> Document:
    try:
        with open(path, "rb") as file:
            return document_from_bytes(path, file.read())
    except OSError as error:
        raise SourceError(f"cannot read the file: {error.strerror}") from None


def document_from_bytes(path: str, data: bytes) -> Document:
    return Document(os.path.abspath(path), data, with_plain_newlines(data.decode("utf-8-sig", "replace")))


def document_from_text(path: str, text: str) -> Document:
    return document_from_bytes(path, text.encode())
