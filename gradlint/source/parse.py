"""From a document to a LibCST tree."""

from __future__ import annotations

import libcst as cst

from gradlint.source.document import Document, SourceError


def parse(document: Document) -> cst.Module:
    try:
        return cst.parse_module(document.text)
    except cst.ParserSyntaxError as error:
        raise SourceError("invalid syntax", error.raw_line, error.raw_column) from None
    except (SyntaxError, cst.CSTValidationError, RecursionError) as error:
        raise SourceError(f"invalid syntax: {error}") from None
