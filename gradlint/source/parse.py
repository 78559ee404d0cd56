"""From a document to a LibCST tree."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import libcst as cst

from gradlint.source.document import Document
from gradlint.source.guards import check_nesting

# Enough for LibCST to walk any tree that the guards let through.
_RECURSION_LIMIT = 20_000
_VALIDATE = cst.CSTNode.__post_init__


def parse(document: Document, checked: bool = False) -> cst.Module:
    """Raises SourceError. The tree's `code` can differ from the text in white space: ask `Positions` for places."""
    if not checked:
        check_nesting(document.text)
    with room_for_trees():
        result = _attempt(document.text)
        return result if isinstance(result, cst.Module) else _parse_respelled(document.text, result)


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


@contextmanager
def unvalidated() -> Iterator[None]:
    """For text that Python has accepted. LibCST's check of each new node is a fifth of the cost of parsing."""
    cst.CSTNode.__post_init__ = tuple  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        cst.CSTNode.__post_init__ = _VALIDATE  # type: ignore[method-assign]


def _attempt(text: str) -> cst.Module | Exception:
    try:
        return cst.parse_module(text)
    except (cst.ParserSyntaxError, cst.CSTValidationError, SyntaxError, ValueError, RecursionError) as error:
        return error


def _parse_respelled(text: str, failure: Exception) -> cst.Module:
    from gradlint.source.diagnose import cpython_error, explain
    from gradlint.source.respell import respelled

    # A tab may count as one space only where Python finds the indentation unambiguous.
    other = respelled(text, tabs="\t" in text and not isinstance(cpython_error(text), IndentationError))
    if other != text:
        check_nesting(other)
        result = _attempt(other)
        if isinstance(result, cst.Module):
            return result
        failure = result
    raise explain(text, failure) from None
