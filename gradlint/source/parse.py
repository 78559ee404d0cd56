"""From a document to the standard parser's tree, and to LibCST's."""

from __future__ import annotations

import ast
import gc
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gradlint.source.document import Document
from gradlint.source.nesting import TOO_DEEP, check_tokens, check_tree
from gradlint.source.respell import respelled
from gradlint.source.text import SourceError

if TYPE_CHECKING:
    import libcst as cst

# Enough for LibCST to walk any tree that `nesting` lets through.
_RECURSION_LIMIT = 20_000


def python_tree(document: Document) -> ast.Module | None:
    """The standard parser's tree, or None for syntax newer than this Python, which only LibCST reads.

    Raises SourceError if neither reads the text, or if it would crash LibCST.
    """
    text = document.text
    try:
        with warnings.catch_warnings(), room_for_trees():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
    except (MemoryError, RecursionError):  # how the parser says that its stack is full
        raise SourceError(TOO_DEEP) from None
    except IndentationError as error:
        raise _invalid(text, error.msg, error.lineno, error.offset) from None
    except ValueError as error:  # a NUL in a notebook's cell, before Python 3.11.4
        raise _invalid(text, str(error), 1, 1) from None
    except SyntaxError as error:
        _check_newer_syntax(text, error)
        return None
    check_tree(tree, text)
    return tree


def parse_text(text: str) -> cst.Module:
    """LibCST's tree of text that `python_tree` has let through, or of a part of it. Raises SourceError.

    The tree's `code` can differ from the text in layout: ask `Positions` for places.
    """
    import libcst as cst  # It takes a quarter of a second, which a cached run need not spend.

    failures = (cst.ParserSyntaxError, cst.CSTValidationError, SyntaxError, TypeError, ValueError, RecursionError)
    with room_for_trees():
        try:
            return cst.parse_module(text)
        except failures as error:
            cause, line = getattr(error, "message", str(error)), getattr(error, "raw_line", 1)
        try:
            return cst.parse_module(respelled(text))
        except failures:
            raise _invalid(text, cause, line, 1) from None


def parse(document: Document) -> cst.Module:
    """LibCST's tree of a whole document. Raises SourceError."""
    python_tree(document)
    return parse_text(document.text)


@contextmanager
def room_for_trees() -> Iterator[None]:
    """Allow deep recursion, and pause the collector, which doubles the cost of building a tree and frees nothing."""
    limit, collecting = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    gc.disable()
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if collecting:
            gc.enable()


def _check_newer_syntax(text: str, error: SyntaxError) -> None:
    """Raise SourceError unless LibCST reads what Python could not."""
    check_tokens(text)
    try:
        parse_text(text)
    except SourceError as failure:
        # Python words a mistake best, unless it stopped earlier, at syntax that is merely newer than itself.
        # LibCST can be two lines late. An unclosed bracket, which it meets later still, is an error with no end.
        if (error.end_offset or 0) > 0 and (error.end_lineno or 0) + 2 < failure.line:
            raise
        raise _invalid(text, error.msg, error.lineno, error.offset) from None


def _invalid(text: str, cause: str, line: int | None, offset: int | None) -> SourceError:
    """A parser's complaint as one printable line, at a place that is in the text."""
    lines = text.removesuffix("\n").split("\n")
    line = min(max(line or 1, 1), len(lines))
    if lines[line - 1].startswith(("<<<<<<<", "=======", ">>>>>>>")):
        cause = "the file holds an unresolved merge conflict"
    # A notebook's lines are numbered otherwise.
    for tail in (" (detected at line ", " on line ", " at byte range ", "\n"):
        cause = cause.partition(tail)[0]
    cause = cause.removeprefix("invalid syntax").removeprefix("parser error: ").lstrip(". ")[:200]
    cause = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in cause)
    column = min(max((offset or 1) - 1, 0), len(lines[line - 1]))
    return SourceError(f"invalid syntax: {cause}" if cause else "invalid syntax", line, column)
