"""Samples for the layers that `module_db` lacks, or uses only in unusual ways. They replace its samples."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import nn

from gradlint.operators.measure.calls import Call, call
from gradlint.operators.measure.operator_samples import floats, indices


class Use(NamedTuple):
    build: Call
    forward: Call


def own_samples() -> dict[str, list[Use]]:
    groups = _simple() | _spatial() | _sequential()
    return {name: uses for names, uses in groups.items() for name in names.split()}


def _simple() -> dict[str, list[Use]]:
    x, line, image = floats(3, 4), floats(2, 4, 6), floats(2, 4, 6, 6)
    return {
        "Identity Dropout AlphaDropout FeatureAlphaDropout Hardsigmoid RReLU": [Use(call(), call(line))],
        "Flatten": [Use(call(), call(image))],
        "Unflatten": [Use(call(1, (2, 2)), call(x))],
        "LazyLinear": [Use(call(5), call(x)), Use(call(5), call(line))],
        "CosineSimilarity PairwiseDistance": [Use(call(), call(x, x)), Use(call(), call(line, line))],
        "TripletMarginLoss TripletMarginWithDistanceLoss": [
            Use(call(reduction=reduction), call(x, x, x)) for reduction in ("mean", "none")
        ],
        "CrossEntropyLoss": [
            *(Use(call(reduction=each), call(x, target)) for each in ("mean", "none") for target in (indices(3), x)),
            Use(call(label_smoothing=0.1), call(x, indices(3))),
        ],
        "PoissonNLLLoss": [Use(call(full=True), call(x, x)), Use(call(reduction="none"), call(x, x))],
        "NLLLoss2d": [Use(call(reduction=each), call(image, indices(2, 6, 6))) for each in ("mean", "none")],
        "EmbeddingBag": [
            Use(call(5, 4), call(indices(2, 3))),
            Use(call(5, 4), call(indices(4), indices(2))),
            Use(call(5, 4, mode="sum"), call(indices(4), indices(2), floats(4))),
        ],
        "AdaptiveLogSoftmaxWithLoss": [Use(call(4, 6, [2]), call(x, indices(3, below=6)))],
        "PixelShuffle PixelUnshuffle ChannelShuffle": [Use(call(2), call(image))],
        "Unfold CrossMapLRN2d": [Use(call(3), call(image))],
        "Fold": [Use(call((4, 4), 2), call(floats(2, 8, 9)))],
        "Upsample UpsamplingBilinear2d UpsamplingNearest2d": [Use(call(scale_factor=2), call(image))],
        "SyncBatchNorm": [Use(call(4), call(image))],
    }


def _spatial() -> dict[str, list[Use]]:
    groups = {}
    for rank in (1, 2, 3):
        x = floats(2, 4, *[3] * rank)
        groups[f"Dropout{rank}d LazyBatchNorm{rank}d LazyInstanceNorm{rank}d"] = [Use(call(), call(x))]
        groups[f"AdaptiveAvgPool{rank}d"] = [Use(call(size), call(x)) for size in (1, 2)]
        groups[f"FractionalMaxPool{rank}d"] = [Use(call(2, 1), call(x))]
        groups[f"MaxUnpool{rank}d"] = [Use(call(2), call(x, indices(*x.shape)))]
    return groups


def _sequential() -> dict[str, list[Use]]:
    steps, memory, state = floats(5, 3, 4), floats(6, 3, 4), floats(1, 3, 6)
    causal, padding = torch.full((5, 5), -torch.inf).triu(1), torch.zeros(3, 5, dtype=torch.bool)
    masks = [{}, {"attn_mask": causal}, {"attn_mask": causal.bool()}]
    encoder, decoder = nn.TransformerEncoderLayer(4, 2, 8), nn.TransformerDecoderLayer(4, 2, 8)
    return {
        "RNN GRU": [Use(call(4, 6), call(steps, state))],
        "LSTM": [Use(call(4, 6), call(steps, (state, state)))],
        "MultiheadAttention": [
            Use(call(4, 2), call(steps, steps, steps, key_padding_mask=padding, **mask)) for mask in masks
        ],
        "TransformerEncoderLayer": _masked(call(4, 2, 8), (steps,), "src_mask", "src_key_padding_mask"),
        "TransformerEncoder": _masked(call(encoder, 1), (steps,), "mask", "src_key_padding_mask"),
        "TransformerDecoderLayer": _masked(call(4, 2, 8), (steps, memory), "tgt_mask", "tgt_key_padding_mask"),
        "TransformerDecoder": _masked(call(decoder, 1), (steps, memory), "tgt_mask", "tgt_key_padding_mask"),
        "Transformer": _masked(call(4, 2, 1, 1, 8), (memory, steps), "tgt_mask", "tgt_key_padding_mask"),
    }


def _masked(build: Call, inputs: tuple[torch.Tensor, ...], mask_name: str, padding_name: str) -> list[Use]:
    mask = {mask_name: torch.ones(5, 5, dtype=torch.bool).triu(1)}
    padding = {padding_name: torch.zeros(3, 5, dtype=torch.bool)}
    return [Use(build, Call(inputs, masks)) for masks in ({}, mask, padding, mask | padding)]
