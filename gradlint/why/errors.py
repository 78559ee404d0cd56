"""torch's errors in the wording of its releases from 1.0 on, and what a log says about one of them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO, Literal

from gradlint.why.frames import Frame, frames_in
from gradlint.why.log import by_process, dense, excerpt, loose

Kind = Literal[
    "stale",
    "freed",
    "leaf",
    "interior",  # old releases let a write through a leaf's view pass, and raise in the backward pass
    "view",
    "spoilt view",
    "expanded",
    "out",
    "inference write",
    "inference save",
    "unbatched",
    "captured",
]
PHRASES: dict[str, Kind] = {
    "modified by an inplace operation": "stale",
    "Trying to backward through the graph a second time": "freed",
    "leaf Variable that requires grad": "leaf",
    "moved into the graph interior": "interior",
    "is being modified inplace": "view",
    "output_nr_ == 0": "view",  # an internal assertion up to 1.4
    "of its base has been modified inplace": "spoilt view",
    "element of the written-to tensor": "expanded",
    "functions with out=": "out",
    "Inplace update to inference tensor": "inference write",
    "Inference tensors cannot be saved": "inference save",
    "Inference tensors do not track version": "inference save",
    "(self, *extra_args) is not possible": "unbatched",
    "would mutate a captured Tensor": "captured",
}
# Under `vmap`, arithmetic words its refusal as a clash of shapes, which means something else anywhere else.
_CLASH = "match the broadcast shape"
CODES: dict[Kind, str] = {
    "stale": "GL101", "freed": "GL103", "leaf": "GL201", "interior": "GL201", "view": "GL202", "spoilt view": "GL202",
    "expanded": "GL203", "out": "GL204", "inference write": "GL205", "inference save": "GL205", "unbatched": "GL206",
    "captured": "GL206",
}  # fmt: skip
_ANOMALY = ("Traceback of forward call that caused the error", "No forward pass information available")

_ERROR = re.compile("|".join(map(loose, (*PHRASES, _CLASH))))
_KINDS = {dense(phrase): kind for phrase, kind in PHRASES.items()}
_START = re.compile(rf"{loose('Traceback (most recent call')}|(?<!_)_{{3,}} \S{{1,200}} _{{3}}|short test summary")
# A bare `Error: ` is a logger's prefix.
_OTHER_ERROR = re.compile(r"^(?!RuntimeError|Error)[\w.]{0,100}(?:Error|Exception): ", re.MULTILINE)
_CONSEQUENCE = re.compile(f"{loose('During handling of the above')}|{loose('direct cause of the following')}")
_FORWARD = re.compile(
    rf"(?:{loose('Error detected in')}([\w:\s]{{1,100}})\.\s*)?(?:{'|'.join(map(loose, _ANOMALY))})",
)
_WITHOUT_ANOMALY = re.compile(loose("Hint: enable anomaly detection"))
_FORWARD_END = re.compile(
    "|".join((_START.pattern, _FORWARD.pattern, _ERROR.pattern, *map(loose, ("print_stack", "Triggered internally"))))
    + f"|{loose('Previous calculation was induced')}"
)
_TENSOR = re.compile(r"^:?\[(?:[\w.]*\.)?(?:CPU|CUDA|MPS|XLA)?([A-Za-z\d_]{1,30}?)(?:Tensor|Type)\[([^\]]{0,200})\]\]")
_NODE = re.compile(r"whichisoutput\d+of([\w:]{1,80}),")
_VERSIONS = re.compile(r"isatversion(\d{1,18});expectedversion(\d{1,18})")
_VIEW_NODE = re.compile(r"Output\d+of([\w:]{1,80})isaview")
_INTEGERS = ("Long", "Int", "Short", "Char", "Byte")
_MESSAGE_LENGTH = 600
_TRACEBACK_LENGTH = 2**17
_MOST_FRAMES = 400
_MOST_READ = 16
"""A job that prints the error in every step has thousands, of which the last ones say it all."""


@dataclass(frozen=True)
class Saved:
    """What the message says of the overwritten tensor. Up to torch 1.0 it says nothing."""

    dtype: str
    """`Float`, `Long`."""
    sizes: tuple[int | None, ...]
    version: int | None = None
    expected: int | None = None

    @property
    def family(self) -> str:
        """`bool`, `int` or `float`, which is as much as the analysis always tells apart."""
        return "bool" if self.dtype == "Bool" else "int" if self.dtype in _INTEGERS else "float"


@dataclass(frozen=True)
class Failure:
    kind: Kind
    stack: tuple[Frame, ...] = ()
    saved: Saved | None = None
    node: str = ""
    """The graph node whose output the tensor is, without `Backward0`."""
    saver: str = ""
    forward: tuple[Frame, ...] = ()
    """From anomaly mode: the node that failed, and the stack that made it."""
    others: int = 0
    """How many different errors come before it."""


def read_failure(stream: BinaryIO) -> Failure | None:
    """The log's last error, as its fullest copy tells it. Ranks, launchers and test summaries repeat an error."""
    processes = by_process(excerpt(stream, (*PHRASES, _CLASH), _ANOMALY))
    *texts, merged = ("\n".join(lines.values()) for lines in processes)
    numbers = dict(zip(texts, map(list, processes), strict=False))
    found = [(text, *each) for text in texts for each in _failures(text)]
    found.sort(key=lambda each: numbers[each[0]][each[0].count("\n", 0, each[1])])
    if not any(each.stack for *_, each in found):  # what looked like ranks may be the numbers of the lines
        found = [(merged, *each) for each in _failures(merged)]
    if not found:
        return None
    # A traceback is trusted over a mere mention.
    _, _, last = max(reversed(found), key=lambda each: bool(each[2].stack))
    copies = [each for each in found if _is_same(each[2], last)]
    text, at, fullest = max(reversed(copies), key=lambda each: (bool(each[2].stack), each[2].saved is not None))
    others = [(own, place, each) for own, place, each in found if each.stack and not _is_same(each, last)]
    since = max((place for own, place, _ in others if own is text and place < at), default=0)
    # A warning may have no rank, or one only on its first line.
    elsewhere = (_anomaly(each, len(each)) for each in (*texts, merged) if len(texts) > 1 and each != text)
    # If torch advises anomaly mode, a warning in the log is from another run.
    may_warn = fullest.kind in ("stale", "freed") and not _WITHOUT_ANOMALY.search(text, at, at + _MESSAGE_LENGTH)
    anomalies = (_anomaly(text[since:], at - since), *elsewhere) if may_warn else ()
    saver, forward = max(filter(None, anomalies), key=lambda each: bool(each[1]), default=("", ()))
    return replace(fullest, saver=saver, forward=forward, others=len({(e.kind, e.node) for *_, e in others}))


def _is_same(one: Failure, other: Failure) -> bool:
    if one.saved and other.saved:
        return (one.node, one.saved.dtype) == (other.node, other.saved.dtype)
    return one.kind == other.kind


def _failures(text: str) -> Iterator[tuple[int, Failure]]:
    errors = list(_ERROR.finditer(text))[-_MOST_READ:]
    starts = [start.end() for start in _START.finditer(text)]
    previous: Failure | None = None
    for at, error in enumerate(errors):
        since = errors[at - 1].end() if at else 0
        start = max((each for each in starts if each <= error.start()), default=since)
        # A traceback that nothing links to the one before it starts a new chain, as that of a later run does.
        links = len(_CONSEQUENCE.findall(text, since, start))
        if previous and previous.stack and 0 < sum(since < each <= start for each in starts) <= links:
            continue
        before = _OTHER_ERROR.split(text[max(start, error.start() - _TRACEBACK_LENGTH) : error.start()])[-1]
        after = text[error.end() : error.end() + _MESSAGE_LENGTH]
        stack = _stack(before, after)
        is_mapped = any("vmap" in frame.path or "vmap" in frame.source for frame in stack)
        if kind := _KINDS.get(dense(error[0]), "unbatched" if is_mapped else None):
            previous = _with_details(Failure(kind, stack), dense(before[-_MESSAGE_LENGTH:]), dense(after))
            yield error.start(), previous


def _stack(before: str, after: str) -> tuple[Frame, ...]:
    """Anomaly mode's stack may interrupt the traceback, and pytest names its last frame below the error."""
    if (forward := _FORWARD.search(before)) and (end := _FORWARD_END.search(before, forward.end())):
        before = before[: forward.start()] + before[end.end() :]
    elif forward:
        before = before[: forward.start()]
    below = re.search(r"\S+\.py:\d+: RuntimeError", after)
    return tuple(frames_in(f"{before}\n{below[0]}" if below else before)[-_MOST_FRAMES:])


def _with_details(failure: Failure, before: str, after: str) -> Failure:
    if failure.kind in ("view", "spoilt view"):
        return replace(failure, node=_node_name("".join(_VIEW_NODE.findall(before)[-1:])))
    if failure.kind != "stale" or not (tensor := _TENSOR.match(after)):
        return failure
    rest = after[tensor.end() :].partition("instead")[0]
    node, versions = _NODE.search(rest), _VERSIONS.search(rest)
    sizes = tuple(int(size) if size.isdecimal() else None for size in tensor[2].split(",") if size)
    saved = Saved(tensor[1], sizes, *map(int, versions.groups() if versions else ()))
    return replace(failure, saved=saved, node=_node_name(node[1]) if node else "")


def _anomaly(text: str, error: int) -> tuple[str, tuple[Frame, ...]] | None:
    """The last warning before the error, or else the last of all: pytest and buffered streams print them later."""
    warnings = list(_FORWARD.finditer(text))
    warning = next((each for each in reversed(warnings) if each.start() < error), warnings[-1] if warnings else None)
    if warning is None:
        return None
    end = _FORWARD_END.search(text, warning.end())
    stack = frames_in(text[warning.end() : end.start() if end else None][:_TRACEBACK_LENGTH])
    return _node_name(dense(warning[1] or "")), tuple(stack[-_MOST_FRAMES:])


def _node_name(name: str) -> str:
    return re.sub(r"(?<=.)Backward\d*$", "", name.rpartition(":")[2])
