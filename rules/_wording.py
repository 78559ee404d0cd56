"""Phrases that the rules' messages share. Each copes with the fields that a traced event leaves empty."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from gradlint.model.events import ForbiddenWrite, GraphLink, Remedy, SaveInfo, StaleSave, WriteInfo
from gradlint.model.findings import Finding, Label, Repair, Span

WRITE_GRADIENTS = ("backward", "clip_grad_norm", "clip_grad_value", "zero_grad")

Locate = Callable[[Span], tuple[int | None, int]]

_LONGEST_QUOTE = 48


@dataclass(frozen=True)
class Places:
    locate: Locate | None = None

    def name(self, span: Span, seen_from: Span) -> str:
        """`line 14`, `cell 3, line 2` or, in another file, `layers.py:14`."""
        cell, line = self.locate(span) if self.locate else (None, span.line)
        if span.path == seen_from.path:
            return f"line {line}" if cell is None else f"cell {cell}, line {line}"
        file = _shortest_name(span.path, seen_from.path)
        return f"{file}:{line}" if cell is None else f"{file}:cell {cell}:{line}"

    def aside(self, span: Span | None, seen_from: Span) -> str:
        """The place in brackets after a space, or nothing if it is not known."""
        return f" ({self.name(span, seen_from)})" if span else ""


def _shortest_name(path: str, other: str) -> str:
    folder, file = os.path.split(path)
    ambiguous = file in (os.path.basename(other), "__init__.py")
    return f"{os.path.basename(folder)}/{file}" if ambiguous else file


def quoted(source: str, otherwise: str) -> str:
    """Source text in backticks, on one line and of bounded length. A long path says most at its ends."""
    text = " ".join(source.split())
    if len(text) > _LONGEST_QUOTE:
        text = f"{text[: _LONGEST_QUOTE // 2].rstrip('.')}...{text[3 - _LONGEST_QUOTE // 2 :].lstrip('.')}"
    return f"`{text}`" if text else otherwise


def tensor(write: WriteInfo) -> str:
    return quoted(write.name, "a `.grad`" if write.operation in WRITE_GRADIENTS else "a tensor")


def writer(write: WriteInfo) -> str:
    if write.operation == "[]=":
        return "a subscript assignment"
    if write.form == "step":
        return "the optimizer step"
    if write.form in ("flag", "layer") and write.operation:
        return f"in-place {write.operation}"
    if write.form == "out" and write.operation and "out=" not in write.operation:
        return f"`{write.operation}(out=...)`"
    return quoted(write.operation, "an in-place write")


def saver(save: SaveInfo) -> str:
    return save.operation if save.operation[:1].isalpha() else quoted(save.operation, "an operation")


def first_saver(event: StaleSave, places: Places | None = None) -> str:
    """The operation that saved the tensor, with its place if `places` is given."""
    if not event.saves:
        return "an earlier operation"
    save = event.saves[0]
    return saver(save) + (places.aside(save.span, event.write.span) if places else "")


def save_label(save: SaveInfo) -> Label:
    what = "its result" if save.role == "result" else quoted(save.name, f"its {save.role}")
    return Label(save.span, f"{saver(save)} saves {what} here")


def carried(carriers: Iterable[GraphLink]) -> str:
    """The first carrier's name. The labels show them all."""
    return quoted(next((carrier.name for carrier in carriers if carrier.name), ""), "a tensor")


def carrier_labels(carriers: Iterable[GraphLink]) -> list[Label]:
    return [
        Label(span, f"{quoted(each.name, 'this tensor')} {text}")
        for each in carriers
        for span, text in ((each.use, "brings in the old graph here"), (each.stored, "is stored here with its graph"))
        if span
    ]


def labels(*candidates: Label | None) -> tuple[Label, ...]:
    """The first label of each place."""
    first: dict[Span, Label] = {}
    for label in filter(None, candidates):
        first.setdefault(label.span, label)
    return tuple(first.values())


def label_at(span: Span | None, text: str) -> Label | None:
    return Label(span, text) if span else None


def story(event: StaleSave) -> tuple[Label, ...]:
    """Saved here, carried here, needed here."""
    needed = label_at(event.backward, "the backward pass needs it here")
    chosen = (label_at(save.chosen, f"{saver(save)} is chosen here") for save in event.saves)
    told = labels(*map(save_label, event.saves), *carrier_labels(event.carriers), needed, *chosen)
    return labels(*told, *caller_labels(event.write, told))


def caller_labels(write: WriteInfo, told: Iterable[Label]) -> Iterator[Label]:
    """The user's lines that lead to a write: at least one in the file that it all starts from."""
    layer = write.chosen or write.constructor
    own = [label_at(layer, f"{writer(write)} is chosen here"), label_at(write.handover, "the tensor is passed in here")]
    shown = [label for label in own if label and not starts_together(label.span, write.span)]
    yield from shown
    files = {write.span.path, *(label.span.path for label in (*told, *shown))}
    if write.callers and write.callers[0].path not in files:
        yield Label([span for span in write.callers if span.path == write.callers[0].path][-1], "this call leads there")


def starts_together(one: Span, other: Span) -> bool:
    return (one.path, one.line, one.column) == (other.path, other.line, other.column)


def cure(carriers: Iterable[GraphLink], remedy: Remedy, when: str) -> str:
    """What to do with a tensor that ties the loss to an old graph. `when` says when to compute it again."""
    name = carried(carriers)
    if remedy == "detach":
        return f"{name} carries the old graph: detach it"
    advice = f"{name} carries the old graph: compute it again {when}"
    return advice if remedy else f"{advice}, or detach it if this loss is not meant to train what it came from"


def refusal(
    code: str, event: ForbiddenWrite, message: str, title: str, origin: str, advice: str, repairs: tuple[Repair, ...]
) -> Finding:
    """The finding for a write that torch refuses. `origin` is the label of the place that made the tensor."""
    told = labels(label_at(event.origin, origin), label_at(event.use, "torch raises at this use of the view"))
    return Finding(
        code,
        event.write.span,
        message,
        title=title,
        label="written here",
        related=labels(*told, *caller_labels(event.write, told)),
        notes=event.notes,
        advice=advice,
        repairs=repairs,
        callers=event.write.callers,
    )
