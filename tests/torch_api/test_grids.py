"""The results of `meshgrid` are expanded views. torch judges each program."""

import pytest

pytest.importorskip("torch")

from tests.differential.compare import compare


@pytest.mark.parametrize(
    ("given", "write", "kind"),
    [
        ("rows, columns, indexing='ij'", "first += 0.5", "expand"),
        ("[rows, columns]", "second.mul_(2)", "expand"),
        ("rows, columns, indexing='ij'", "first[:, 0] += 0.5", "runs"),
        ("rows, columns, indexing='ij'", "first[0] += 0.5", "expand"),
        ("rows, columns, indexing='xy'", "first[0] += 0.5", "runs"),
        ("rows, torch.zeros(1), indexing='ij'", "first += 0.5", "runs"),
        ("rows.long(), columns.long(), indexing='ij'", "first = first.float(); first += 0.5", "runs"),
        ("rows, columns, indexing='ij'", "first = first.flatten(); first += 0.5", "runs"),
        ("rows, columns, indexing='ij'", "first = first.reshape(-1, 1); first += 0.5", "runs"),
        ("rows, columns, indexing='ij'", "first = first.contiguous(); first += 0.5", "runs"),
        ("rows, columns, indexing='ij'", "first = torch.stack((first, second)); first += 0.5", "runs"),
        ("rows, columns", "loss = (first * weight).sum(); rows += 1; loss.backward()", "saved"),
    ],
)
def test_a_write_to_a_grid(given, write, kind):
    found = compare(f"""
import torch
rows, columns, weight = torch.arange(3.0), torch.linspace(0, 1, 4), torch.ones(4, requires_grad=True)
first, second = torch.meshgrid({given})
{write}
""")
    assert (found.kind, found.disagreement) == (kind, "")
