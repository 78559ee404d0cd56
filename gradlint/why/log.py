"""Reads a log of any size, and gives the part that matters as one text for each process that wrote to it."""

from __future__ import annotations

import contextlib
import html
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import BinaryIO

BLOCK_BYTES = 2**17
KEPT_BLOCKS = 4
"""For each kind of marker, and for the log's end."""
_OVERLAP = 256
_BLANK = b" \t\r\n\0"
# Escape sequences, also as JSON, `repr`, `cat -v` and web pages show them, and single control codes.
_ESCAPES = re.compile(
    r"\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|(?:\x1b|\\u001b|\\x1b|\\033|\^\[|[\ufffd\u241b])\[[0-?]*[@-~]"
    r"|\[[0-9;]{1,20}m|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\ufeff]"
)
_TYPOGRAPHY = str.maketrans(
    {"“": '"', "”": '"', "„": '"', "‘": "'", "’": "'", "…": "...", "—": "---", "–": "--", "│": " ", "\r": "\n"}  # noqa: RUF001
)
_ENTITY = re.compile(r"&#?\w{1,8};")
_ESCAPED_QUOTE = re.compile(r'\\{1,7}"')
# VS Code makes links of a traceback's line numbers.
_LINKS = re.compile(r"</?a(?: href[^>\n]{0,600})?>|\[([^\][\n]{1,300})\]\([\w+-]{4,30}:[^)\n]{0,600}\)")
# torch and torchrun; Ray; Open MPI; and srun, pdsh and Docker, which put the task or host first.
_PROCESS = re.compile(
    r"\[(?:rank|default) ?\d+\]:?|\([\w.]+ pid=\d+[^)]*\)|\[\d+,\d+\]<std\w+>:|^ *\d+: |^[a-z][\w.-]*\d(?::| +\|) ",
    re.IGNORECASE,
)
_PREFIX_WIDTH = 100


def excerpt(stream: BinaryIO, *markers: Iterable[str]) -> str:
    """The log's end, and the surroundings of the last places with a phrase from each group of markers.

    The stream is read to its end, so that a program which writes to it is not cut off.
    """
    groups = [[phrase.encode().translate(None, _BLANK) for phrase in group] for group in markers]
    kept = [deque[tuple[int, bytes]](maxlen=KEPT_BLOCKS) for _ in groups]
    recent = deque[tuple[int, bytes]](maxlen=KEPT_BLOCKS)
    wants_next, seam = [False] * len(groups), b""
    for block in enumerate(iter(partial(stream.read, BLOCK_BYTES), b"")):
        dense = seam + block[1].translate(None, _BLANK)
        for at, group in enumerate(groups):
            is_marked = any(phrase in dense for phrase in group)
            if is_marked and recent and not (kept[at] and kept[at][-1] is recent[-1]):
                kept[at].append(recent[-1])
            if is_marked or wants_next[at]:
                kept[at].append(block)
            wants_next[at] = is_marked
        recent.append(block)
        seam = dense[-_OVERLAP:]
    blocks = dict(block for each in (*kept, recent) for block in each)
    joined = b"".join(b"\n" * (number - 1 not in blocks) + blocks[number] for number in sorted(blocks))
    return joined.decode(errors="replace")


def by_process(text: str) -> list[dict[int, str]]:
    """The plain lines that each process wrote, by number, and last those of all. Those of no process come first."""
    lines: dict[tuple[str, ...], dict[int, str]] = {(): {}}
    merged = {}
    for number, line in enumerate(_plain("\n".join(map(_unquoted, text.split("\n")))).split("\n")):
        labels = list(_PROCESS.finditer(line, 0, _PREFIX_WIDTH))
        process = tuple(label[0].strip() for label in labels)
        merged[number] = lines.setdefault(process, {})[number] = line[labels[-1].end() :] if labels else line
    return [*lines.values(), merged]


def _plain(text: str) -> str:
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), _ESCAPED_QUOTE.sub('"', text))
    return _LINKS.sub(r"\1", _ESCAPES.sub("", text).replace("\r\n", "\n").translate(_TYPOGRAPHY))


def _unquoted(line: str) -> str:
    """Log collectors and saved notebooks hold their text in JSON strings."""
    bare = line.strip().removesuffix(",")
    if bare.startswith(('"', "{")):
        with contextlib.suppress(ValueError, RecursionError):
            return "\n".join(each.removesuffix("\n") for each in _strings(json.loads(bare)))
    return line


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def dense(text: str) -> str:
    return "".join(text.split())


def loose(phrase: str) -> str:
    """A pattern for a phrase whose spaces may be lost, and that a terminal may have wrapped anywhere."""
    return r"\s*".join(map(re.escape, dense(phrase)))
