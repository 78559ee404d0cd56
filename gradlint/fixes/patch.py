"""A fix as a patch for `git apply` or `patch -p1`."""

from __future__ import annotations

import difflib
import io
import os
import re
from itertools import islice

from gradlint.source.document import Document

_NEEDS_ESCAPE = re.compile(rb'[\x00-\x1f\x7f"\\]|\xc2[\x80-\x9f]')


def patch(before: Document, after: Document, shown_path: str) -> bytes:
    """Compares bytes, so that the patch fits the file whatever its encoding and line ends. Empty for no change."""
    # Only "\n" ends a line of a patch, and bytes.splitlines would also split at a lone "\r".
    old, new = (io.BytesIO(document.data).readlines() for document in (before, after))
    hunks = b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        for line in islice(difflib.diff_bytes(difflib.unified_diff, old, new), 2, None)
    )
    if not hunks:
        return b""
    name = os.fsencode(_patchable_path(before.path, shown_path).replace(os.sep, "/").lstrip("/"))
    # No `diff --git` line: with one, git skips the patch without a word when run from a subfolder.
    return b"--- %s\n+++ %s\n%s" % (_quoted(b"a/" + name), _quoted(b"b/" + name), hunks)


def _patchable_path(path: str, shown_path: str) -> str:
    """git takes no `./`, no absolute path and no path through a symbolic link."""
    if os.path.abspath(shown_path) == path:
        real, folder = os.path.realpath(path), os.path.join(os.path.realpath(os.curdir), "")
        if real.startswith(folder):
            return real.removeprefix(folder)
    return os.path.normpath(shown_path)


def _quoted(name: bytes) -> bytes:
    escaped = _NEEDS_ESCAPE.sub(lambda match: b"".join(b"\\%03o" % byte for byte in match[0]), name)
    if escaped != name:
        return b'"%s"' % escaped
    return name + b"\t" if b" " in name else name
