"""Writes rows as the lines that `table.py` reads. What is empty, false or usual is left out."""

from __future__ import annotations

import json
from typing import Any

from gradlint.operators.rows import Form, Layer, Operator

_USUAL = {"returns": "tensor", "alias": "none", "saved": "never", "keeps_order": "any", "promotion": "usual"}


def line(name: str, row: Operator | Layer) -> str:
    fields = _operator(row) if isinstance(row, Operator) else _layer(row)
    return plain_line({"name": name, **fields})


def plain_line(fields: dict[str, Any]) -> str:
    return json.dumps(fields, separators=(",", ":"), allow_nan=False) + "\n"


def _layer(row: Layer) -> dict[str, Any]:
    in_place = row.in_place and _operator(row.in_place)
    return _brief(row._asdict() | {"forward": _operator(row.forward), "in_place": in_place} | _assumes(row))


def _operator(row: Operator) -> dict[str, Any]:
    return _brief(row._asdict() | {"forms": [_form(form) for form in row.forms]} | _assumes(row))


def _assumes(row: Operator | Layer) -> dict[str, Any]:
    return {"assumes": dict(row.assumes)}


def _form(form: Form) -> dict[str, Any]:
    def saves(certain: bool) -> dict[str, Any]:
        return {
            saved.operand: "any" if saved.when == form.grad_from else sorted(saved.when)
            for saved in form.saves
            if saved.certain == certain
        }

    return _brief(
        {
            "tensors": sorted(form.tensors),
            "grad_from": sorted(form.grad_from),
            "saves": saves(certain=True),
            "may_save": saves(certain=False),
            "unread": {operand: sorted(names) for operand, names in form.unread},
            "apart": sorted(form.apart),
            "if_dense": sorted(form.if_dense),
            "if_wide": sorted(form.if_wide),
            "keeps_order": form.keeps_order,
            "promotion": form.promotion,
            "keeps": form.keeps,
            "writes": sorted(form.writes),
            "returns": form.returns,
            "results": [_brief(result._asdict()) for result in form.results],
            "fields": form.fields,
        }
    ) | ({} if form.with_dim is None else {"with_dim": form.with_dim})


def _brief(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value and value != _USUAL.get(key)}
