"""Text that is safe to show on a terminal, and its colours."""

from __future__ import annotations

import os
import sys
import unicodedata
from collections.abc import Callable
from typing import TextIO

Paint = Callable[[str, str], str]
"""Takes a role from `_STYLES`, and text."""

_STYLES = {
    "error": "bold red",
    "place": "bold",
    "heading": "bold",
    "margin": "bold blue",
    "related": "bold blue",
    "help": "bold cyan",
    "breaks": "bold red",
    "safe": "green",
    "undecided": "yellow",
}
# Control codes, invisible marks such as those that reverse text, undecodable bytes, and line separators.
_UNSAFE_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")


def plain(text: str) -> str:
    """Spell out each character that a terminal would obey instead of showing."""
    if text.isprintable():
        return text
    return "".join(ascii(each)[1:-1] if unicodedata.category(each) in _UNSAFE_CATEGORIES else each for each in text)


def complain(message: str) -> None:
    print(f"gradlint: error: {plain(message)}", file=sys.stderr)


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def painter(stream: TextIO, colour: bool | None = None) -> Paint:
    return _coloured if (wants_colour(stream) if colour is None else colour) else lambda role, text: text


def wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return os.environ.get("FORCE_COLOR", "") not in ("", "0") or is_terminal(stream)


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _coloured(role: str, text: str) -> str:
    from rich.style import Style

    return Style.parse(_STYLES[role]).render(text)
