"""Runs under torch the live bugs of docs/accuracy.md. It exits 0 if every one raises.

Unlike the suites, this imports the libraries. From the repository's root, in an environment with the releases of
transformers, timm and pyro that fixtures/libraries.txt names: python -m tests.yardstick.live_bugs
"""

import importlib
import sys
from functools import partial
from types import SimpleNamespace

import torch

from tests.fixes.fix_libraries import import_timm

STATE_SPACES = (
    "bamba", "falcon_h1", "falcon_mamba", "granitemoehybrid", "jamba", "mamba",
    "mamba2", "nemotron_h", "zamba", "zamba2",
)  # fmt: skip
SEGMENTERS = ("edgetam", "edgetam_video", "sam", "sam2", "sam2_video", "sam3_tracker", "sam3_tracker_video", "sam_hq")


def tracked(*sizes):
    return torch.randn(*sizes, requires_grad=True) * 1


def member(model, ending, file=None):
    module = importlib.import_module(f"transformers.models.{model}.{file or f'modeling_{model}'}")
    return next(value for name, value in vars(module).items() if name.endswith(ending))


def state_update(model):
    update = member(model, "selective_state_update")
    if update.__name__.startswith("mamba2"):
        sizes = (1, 2, 3, 4), (1, 2, 3), (1, 2, 3), (2, 3, 4), (1, 1, 4), (1, 1, 4)
    else:
        sizes = (1, 3, 4), (1, 3), (1, 3), (3, 4), (1, 4), (1, 4)
    return update(torch.randn(sizes[0]), *map(tracked, sizes[1:]))


def target_embedding(model):
    settings = member(model, "MaskDecoderConfig")(attn_implementation="eager")
    points, image = (1, 1, 3, 256), (1, 256, 2, 2)
    transformer = member(model, "TwoWayTransformer")(settings)
    return transformer(tracked(points), tracked(image), tracked(image), None, target_embedding=tracked(points))[0]


def doge(file):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_experts": 16, "num_experts_per_tok": 2}
    settings = member("doge", "DogeConfig")(**sizes, num_attention_heads=2, norm_topk_prob=True)
    return member("doge", "DogeCDMoE", file)(settings)(tracked(1, 2, 8))[0]


def esmfold(**options):
    layer = member("esm", "TriangleMultiplicativeUpdate", "modeling_esmfold")(SimpleNamespace(pairwise_state_dim=4))
    return layer(tracked(1, 4, 4, 4), inplace_safe=True, **options)


def rwkv():
    settings = member("rwkv", "RwkvConfig")(vocab_size=8, hidden_size=8, num_hidden_layers=2, context_length=8)
    return member("rwkv", "RwkvModel")(settings).train()(torch.tensor([[1]]), use_cache=True)[0]


def xlstm():
    settings = member("xlstm", "xLSTMConfig")(vocab_size=8, hidden_size=128, num_hidden_layers=1, num_heads=2)
    return member("xlstm", "xLSTMModel")(settings).train()(torch.ones(1, settings.chunk_size, dtype=torch.long))[0]


def esmfold2(file):
    settings = member("esmfold2", "EsmFold2Config")()
    head = member("esmfold2", "ConfidenceHead", file)(settings)
    pair, positions = (1, 2, 2, settings.pairwise_hidden_size), torch.tensor([[0, 1]])
    single, present = tracked(1, 2, settings.single_inputs_size), torch.ones(1, 2, dtype=torch.bool)
    given = (single, tracked(pair), torch.randn(1, 2, 3), positions, present, positions, present, positions * 0)
    return head(*given, positions * 0, tracked(pair), tracked(pair))["pae_logits"]


def scale_mixture():
    scales = (tracked(size).exp() for size in (2, 3, 3))
    return importlib.import_module("pyro.distributions").GaussianScaleMixture(*scales).log_prob(torch.rand(2))


def main():
    models = import_timm(".").models
    runs = {
        **{model: partial(state_update, model) for model in STATE_SPACES},
        **{model: partial(target_embedding, model) for model in SEGMENTERS},
        **{f"{kind}_doge": partial(doge, f"{kind}_doge") for kind in ("modeling", "modular")},
        **{f"{kind}_esmfold2": partial(esmfold2, f"{kind}_esmfold2") for kind in ("modeling", "modular")},
        "esmfold": esmfold,
        "esmfold, adding": partial(esmfold, _add_with_inplace=True),
        "rwkv": rwkv,
        "xlstm": xlstm,
        "fasternet": lambda: models.fasternet.Partial_conv3(8, 2, "slicing")(tracked(1, 8, 4, 4)),
        "nfnet": lambda: models.nfnet.GammaAct("relu", 1.7)(tracked(3)),
        "pyro": scale_mixture,
    }
    failures = 0
    for name, run in runs.items():
        try:
            run().square().sum().backward()
            outcome = "RUNS"
        except RuntimeError as error:
            outcome = "raises" if "modified by an inplace operation" in str(error) else f"OTHER ERROR: {error}"
        failures += outcome != "raises"
        print(f"{name}: {outcome}")
    return failures


if __name__ == "__main__":
    sys.exit(bool(main()))
