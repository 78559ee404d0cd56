"""Paths and open files, as far as it takes to tell which file a configuration comes from."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

from gradlint.interpret import folding, operators
from gradlint.interpret.calls import named
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    NONE,
    Arguments,
    Class,
    Const,
    Foreign,
    Keywords,
    Model,
    Native,
    Sequence,
    Value,
)


@dataclass(slots=True, eq=False)
class File(Foreign):
    """An open file, or the text in it."""

    path: Value

    def attribute(self, run: Run, name: str) -> Value | None:
        return Native(name, lambda *_: self) if name in ("read", "decode") else None

    def truth(self, run: Run) -> int:
        return run.condition(self)


def _open(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    return File(named(arguments, keywords, "file")[0] or NONE)


def of_path(path: Const, name: str) -> Value | None:
    """An attribute of a `pathlib.Path`."""
    if name in ("parent", "name", "stem", "suffix"):
        return Const(getattr(path.value, name))
    if name == "parents":
        return Sequence("tuple", [Const(each) for each in path.value.parents])
    if name in ("resolve", "absolute", "expanduser"):
        return Native(name, lambda *_: path)
    if name in ("joinpath", "with_name", "with_suffix"):
        return Native(
            name, lambda run, given, _: _on_paths(name, getattr(PurePosixPath, name), "")(run, [path, *given], {})
        )
    return Native(name, lambda *_: File(path)) if name in ("open", "read_text", "read_bytes") else None


def _on_paths(name: str, function: Callable[..., object], kind: str = "text") -> Model:
    return lambda run, given, _: operators.computed(
        run, name, lambda *parts: folding.call(function, parts), given, kind
    )


MODELS: dict[str, Model] = {
    **dict.fromkeys(("codecs.open", "io.open"), _open),
    **{f"os.path.{name}": _on_paths("path", os.fspath) for name in ("abspath", "expanduser", "realpath")},
    "os.path.basename": _on_paths("basename", posixpath.basename),
    "os.path.dirname": _on_paths("dirname", posixpath.dirname),
    "os.path.join": _on_paths("join", posixpath.join),
}
OPEN = Native("open", _open)
PATH = Class("Path", construct=_on_paths("Path", PurePosixPath, "object"), opaque=True)
