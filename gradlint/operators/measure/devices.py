"""Measures what CUDA kernels save, on meta tensors, and reads autocast's lists. Neither needs a GPU."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.autograd.graph import saved_tensors_hooks

from gradlint.operators import table
from gradlint.operators.measure.probe import moves

Operands = dict[str, torch.Tensor]
aten: Any = torch.ops.aten
LISTS = {"LOWER_PRECISION_FP": "lower", "FP32": "float32", "FP32_SET_OPT_DTYPE": "widen"}
"""The macros of `autocast_mode.h`, which hold CUDA's lists."""


def _recurrent(mode: int, gates: int) -> tuple[dict[str, tuple[int, ...]], Callable[[Operands], Any]]:
    weights: dict[str, tuple[int, ...]] = {"weight_ih_l0": (3 * gates, 3), "weight_hh_l0": (3 * gates, 3)}
    weights |= {"bias_ih_l0": (3 * gates,), "bias_hh_l0": (3 * gates,)}
    shapes = {"input": (2, 4, 3), "hx": (1, 2, 3), **{f"self.{name}": shape for name, shape in weights.items()}}

    def kernel(given: Operands) -> Any:
        own = [given[f"self.{name}"] for name in weights]
        flat, cell = torch.empty(24 * gates, device="meta"), given["hx"] if gates == 4 else None
        # One layer, batch first, in training.
        settings: tuple[Any, ...] = (mode, 3, 0, 1, True, 0.0, True, False, [], None)
        return aten._cudnn_rnn(given["input"], own, 4, flat, given["hx"], cell, *settings)

    return shapes, kernel


def _kernels() -> Iterator[tuple[str, dict[str, tuple[int, ...]], list[Callable[[Operands], Any]]]]:
    """Each name, its operands' shapes, and the kernels among which CUDA chooses."""
    for name, mode, gates in (("GRU", 3, 3), ("LSTM", 2, 4), ("RNN", 1, 1)):
        shapes, kernel = _recurrent(mode, gates)
        yield name, shapes, [kernel]
    cell: dict[str, tuple[int, ...]] = {"input_gates": (2, 12), "hidden_gates": (2, 12), "cx": (2, 3)}
    cell |= {"self.bias_ih": (12,), "self.bias_hh": (12,)}
    yield "LSTMCell", cell, [lambda given: aten._thnn_fused_lstm_cell(*given.values())]
    yield "dropout", {"input": (4, 4)}, [lambda given: aten.native_dropout(given["input"], 0.1, True)]
    yield (
        "scaled_dot_product_attention",
        dict.fromkeys(("query", "key", "value"), (2, 2, 8, 8)),
        [
            lambda given: aten._scaled_dot_product_flash_attention(*given.values(), 0.1),
            lambda given: aten._scaled_dot_product_efficient_attention(*given.values(), None, True, 0.1),
            lambda given: aten._scaled_dot_product_cudnn_attention(*given.values(), None, True, 0.1),
        ],
    )


def _saved_by(kernel: Callable[[Operands], Any], shapes: dict[str, tuple[int, ...]]) -> set[str]:
    given = {name: torch.empty(shape, device="meta", requires_grad=True).clone() for name, shape in shapes.items()}
    kept: list[torch.Tensor] = []
    with saved_tensors_hooks(lambda tensor: kept.append(tensor.detach()), lambda _: kept[0]):
        results = dict(zip(table.CUDA_RESULTS, kernel(given), strict=False))
    return {name for name, tensor in (given | results).items() if moves(tensor, kept)}


def measure_kernels() -> Iterator[dict[str, Any]]:
    for name, shapes, kernels in _kernels():
        yield {"name": name, "saves": sorted(set.intersection(*(_saved_by(kernel, shapes) for kernel in kernels)))}


def read_autocast() -> Iterator[dict[str, Any]]:
    """For each operator that autocast changes: its policy on the CPU and on CUDA."""
    from torch.testing._internal.autocast_test_lists import AutocastCPUTestLists

    header = (Path(torch.__file__).parent / "include" / "ATen" / "autocast_mode.h").read_text("utf-8")
    cuda = {
        name: policy
        for macro, policy in LISTS.items()
        for body in re.findall(rf"#define AT_FORALL_{macro}\(_\)((?:.*\\\n)+.*)", header)
        for name in re.findall(r"_\((\w+)", body)
    }
    # The CPU's lists are not in a header, but the dispatcher knows who is on one, and torch's tests tell which.
    tested: Any = AutocastCPUTestLists("cpu")  # type: ignore[no-untyped-call]
    lowered = {entry[0] for entry in (*tested.torch_16, *tested.nn_16)} | {n for n in cuda if cuda[n] == "lower"}
    promoted = {entry[0] for entry in tested.torch_need_autocast_promote} | {"index_copy"}
    registered = torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCPU")
    names = {name.removeprefix("aten::").partition(".")[0] for name in registered} - promoted
    cpu = {name: "lower" if name in lowered else "float32" for name in names}
    for name in sorted(cpu | cuda):
        if not name.startswith(("_", "mkldnn")):
            yield {"name": name} | {device: own[name] for device, own in (("cpu", cpu), ("cuda", cuda)) if name in own}
