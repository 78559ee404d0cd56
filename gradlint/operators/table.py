"""Reads the measured operator table. A row is decoded when it is first asked for."""

from __future__ import annotations

import json
import os
from functools import cache
from typing import Any

from gradlint.operators.rows import Form, Layer, Operator, Result, Saved

FOLDER = os.path.dirname(__file__)
OPERATOR_FILES = {"Tensor": "tensor.jsonl", "torch": "torch.jsonl", "F": "functional.jsonl"}
LAYER_FILE = "layers.jsonl"
CUDA_FILE = "cuda.jsonl"
CUDA_RESULTS = ("result", "second result")
"""What that file calls a kernel's results. A call need not return them all."""
AUTOCAST_FILE = "autocast.jsonl"


@cache
def operator(name: str) -> Operator | None:
    """The row for a name such as `Tensor.add_`, `torch.linalg.norm` or `F.relu`; `F.relu_` is `inplace=True`."""
    file = OPERATOR_FILES.get(name.partition(".")[0])
    line = _lines(file).get(name) if file else None
    return _operator(json.loads(line)) if line else None


@cache
def layer(name: str) -> Layer | None:
    """The row for a class of `torch.nn`, such as `Linear`."""
    line = _lines(LAYER_FILE).get(name)
    if line is None:
        return None
    row = json.loads(line)
    return Layer(
        arguments=tuple(row.get("arguments", ())),
        defaults=row.get("defaults", {}),
        weights=tuple(row.get("weights", ())),
        buffers=tuple(row.get("buffers", ())),
        forward=_operator(row["forward"]),
        in_place=_operator(row["in_place"]) if "in_place" in row else None,
        assumes=tuple(row.get("assumes", {}).items()),
    )


@cache
def cuda_saves(name: str) -> tuple[str, ...]:
    """The operands and results that CUDA saves for a layer or a function that has a kernel of its own there."""
    line = _lines(CUDA_FILE).get(name)
    return tuple(json.loads(line)["saves"]) if line else ()


def autocast() -> dict[str, dict[str, str]]:
    """For each of torch's operators that autocast changes: its policy by device."""
    return {row.pop("name"): row for row in map(json.loads, _lines(AUTOCAST_FILE).values())}


def operator_names() -> list[str]:
    return [name for file in OPERATOR_FILES.values() for name in _lines(file)]


def layer_names() -> list[str]:
    return list(_lines(LAYER_FILE))


@cache
def _lines(file: str) -> dict[str, str]:
    with open(os.path.join(FOLDER, file), encoding="utf-8") as stream:
        # Every line starts with {"name":"...", so the name can be had without decoding it.
        return {line.split('"', 4)[3]: line for line in stream}


def _operator(row: dict[str, Any]) -> Operator:
    return Operator(
        parameters=tuple(row.get("parameters", ())),
        forms=tuple(map(_form, row["forms"])),
        keywords=tuple(row.get("keywords", ())),
        variadic=row.get("variadic", False),
        assumes=tuple(row.get("assumes", {}).items()),
    )


def _form(row: dict[str, Any]) -> Form:
    grad_from = frozenset(row.get("grad_from", ()))
    return Form(
        tensors=frozenset(row.get("tensors", ())),
        with_dim=row.get("with_dim"),
        grad_from=grad_from,
        saves=tuple(
            Saved(operand, grad_from if when == "any" else frozenset(when), certain)
            for key, certain in (("saves", True), ("may_save", False))
            for operand, when in row.get(key, {}).items()
        ),
        unread=tuple((operand, frozenset(names)) for operand, names in row.get("unread", {}).items()),
        apart=frozenset(row.get("apart", ())),
        if_dense=frozenset(row.get("if_dense", ())),
        if_wide=frozenset(row.get("if_wide", ())),
        keeps_order=row.get("keeps_order", "any"),
        promotion=row.get("promotion", "usual"),
        keeps=row.get("keeps", False),
        writes=frozenset(row.get("writes", ())),
        returns=row.get("returns", "tensor"),
        results=tuple(map(_result, row.get("results", ()))),
        fields=tuple(row.get("fields", ())),
    )


def _result(row: dict[str, Any]) -> Result:
    return Result(
        alias=row.get("alias", "none"),
        saved=row.get("saved", "never"),
        differentiable=row.get("differentiable", False),
        dtype=row["dtype"],
        shape=row["shape"],
        members=row.get("members", 0),
        by_columns=row.get("by_columns", False),
    )
