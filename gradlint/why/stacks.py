"""Finds a log's frames in the project. Only the project's own files are opened, whatever the log names."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from gradlint.model.findings import Span
from gradlint.runner.check import Read
from gradlint.source.document import SourceError
from gradlint.why.frames import Frame
from gradlint.why.log import dense

INSTALLED = re.compile(r".*(?:(?:site|dist)-packages|/lib(?:64)?/python[\d.]+|/Lib|\.egg)/")
_DEFINITION = re.compile(r"(?:async)?def(\w+)[(\[]")
_SHORTEST_TELLING = 8
"""A shorter line, such as `else:`, turns up in a frame's text by chance."""


class Line(NamedTuple):
    path: str
    number: int
    is_quoted: bool
    """The log shows this very source text."""

    def is_in(self, span: Span | None) -> bool:
        return span is not None and span.path == self.path and span.line <= self.number <= span.end_line


@dataclass(frozen=True)
class Stack:
    lines: tuple[Line, ...] = ()
    """Outermost first."""
    innermost: tuple[Line, ...] = ()
    """More than one if the project has files or lines that fit alike."""
    below: tuple[Frame, ...] = ()
    """The frames of other code that the innermost line called."""

    def passes(self, span: Span | None) -> bool:
        return any(line.is_in(span) for line in self.lines)

    def ends_in(self, span: Span | None) -> bool:
        return any(line.is_in(span) for line in self.innermost)


class Sources:
    def __init__(self, paths: Collection[str], read: Read, place_of: Callable[[str, int], object]) -> None:
        self._parts = {path: dense(path).split(os.sep) for path in sorted(paths)}
        self._read, self._place_of = read, place_of
        self._lines: dict[str, list[str]] = {}
        self._found: dict[Frame, list[Line]] = {}

    def stack(self, frames: Iterable[Frame]) -> Stack:
        stack = Stack()
        for frame in frames:
            if frame not in self._found:
                self._found[frame] = self._find(frame)
            if found := tuple(self._found[frame]):
                stack = Stack((*stack.lines, *found), found)
            else:
                stack = Stack(stack.lines, stack.innermost, (*stack.below, frame))
        return stack

    def _find(self, frame: Frame) -> list[Line]:
        installed = INSTALLED.match(frame.path)
        parts = frame.path[installed.end() if installed else 0 :].split("/")
        shared = {path: _shared_ending(own, parts) for path, own in self._parts.items()}
        # A project may run from where it is installed, but then the whole of a module's name is the same.
        named = [path for path, count in shared.items() if count >= (len(parts) if installed else 1)]
        if named:
            quoted = [((-shared[line.path], *rank), line) for rank, line in self._quoted(frame, named)]
            plain = (path for path in named if self._may_hold(path, frame))
            return _best(quoted or [((-shared[path],), Line(path, frame.line, False)) for path in plain])
        if installed:
            return []
        # A cell has no file name, and a script may have been given another.
        return _best([(rank, line) for rank, line in self._quoted(frame, self._parts) if not (frame.path and rank[0])])

    def _quoted(self, frame: Frame, paths: Iterable[str]) -> Iterator[tuple[tuple[int, ...], Line]]:
        """The lines whose text the frame shows, each with a rank: the file may have been edited since."""
        for path in paths if frame.source else ():
            for number, text in enumerate(self._text(path), 1):
                if not text or text not in frame.source:
                    continue
                homes = {self._place_of(path, each) for each in self._definitions(path, frame)}
                if homes and self._place_of(path, number) not in homes:
                    continue
                distance = abs(self._read(path).locate(number)[1] - frame.line)
                is_in_place = not distance or (homes and frame.source.startswith(frame.function + text))
                if len(text) >= _SHORTEST_TELLING or (frame.path.endswith(self._parts[path][-1]) and is_in_place):
                    yield (bool(distance), -len(text), distance), Line(path, number, True)

    def _may_hold(self, path: str, frame: Frame) -> bool:
        has_function = frame.function[:1] in "<" or any(self._definitions(path, frame))
        return has_function and 0 < frame.line <= len(self._text(path))

    def _definitions(self, path: str, frame: Frame) -> Iterator[int]:
        """The lines that define a function of the frame's name. Its source starts with that, even if it is wrapped."""
        for number, text in enumerate(self._text(path), 1) if frame.function else ():
            if (found := _DEFINITION.match(text)) and frame.source.startswith(found[1]):
                yield number

    def _text(self, path: str) -> list[str]:
        if path not in self._lines:
            try:
                lines = self._read(path).text.split("\n")
            except SourceError:
                lines = []
            self._lines[path] = [dense(line.partition("  #")[0]) for line in lines]
        return self._lines[path]


def _shared_ending(one: list[str], other: list[str]) -> int:
    return len(list(takewhile(bool, map(eq, reversed(one), reversed(other)))))


def _best(ranked: list[tuple[tuple[int, ...], Line]]) -> list[Line]:
    least = min((rank for rank, _ in ranked), default=None)
    return [line for rank, line in ranked if rank == least]
