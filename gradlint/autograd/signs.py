"""What is known of the signs of a tensor's values. It tells whether a small change moves any across a kink at zero."""

from __future__ import annotations

from functools import cache

from gradlint.autograd.state import Memory, Signs, Tensor, Write
from gradlint.model.guards import ALWAYS

_MADE: dict[str, Signs] = {
    **dict.fromkeys(("randn", "randnlike", "linear", "bilinear", "conv1d", "conv2d", "conv3d", "embedding"), "both"),
    **dict.fromkeys(("batchnorm1d", "batchnorm2d", "batchnorm3d", "groupnorm", "layernorm"), "both"),
    **dict.fromkeys(("rnn", "gru", "lstm", "rnncell", "grucell", "lstmcell", "multiheadattention"), "both"),
    **dict.fromkeys(("ones", "oneslike", "newones"), "positive"),
    **dict.fromkeys(("rand", "randlike", "sigmoid", "softmax", "softplus", "exp", "relu", "relu6"), "positive"),
    **dict.fromkeys(("zeros", "zeroslike", "newzeros"), "zero"),
    **dict.fromkeys(("abs", "square", "sqrt", "rsqrt", "norm", "var", "std"), "positive"),
}
_FILLED: dict[str, Signs] = {"normal_": "both", "exp_": "positive", "sigmoid_": "positive"}
_KEPT = frozenset({
    "indexing", "indexselect", "gather", "clone", "contiguous", "reshape", "repeat", "flip", "roll", "dropout", "float",
    "double", "tanh", "atan", "erf", "hardtanh", "leakyrelu", "elu", "gelu", "silu", "mish", "normalize",
})  # fmt: skip
"""Each value has the sign of one in their first operand."""
KEEP_POSITIVES = frozenset({"abs", "celu", "elu", "leakyrelu", "prelu", "relu", "rrelu"})
PRODUCTS = frozenset({"*", "*=", "mul", "@", "matmul", "mm", "bmm", "einsum", "outer"})
WITH_PRODUCTS = PRODUCTS | {"addcmul", "addmm", "bilinear", "linear"}
"""The gradient of one operand is a multiple of another."""
SCALINGS = frozenset({"*", "/", "mul", "div"})
_MIXTURES = frozenset({"+", "add", "cat", "stack", "addcmul", "addmm", "-", "sub"})


@cache
def plain(operation: str) -> str:
    """One spelling for the function, the method, its in-place twin and the layer."""
    return operation.replace("_", "").lower()


def made_by(operation: str) -> Signs:
    return _MADE.get(plain(operation), "")


def computed(operation: str, sources: list[Tensor]) -> Signs:
    name = plain(operation)
    if name in _KEPT and sources:
        return of(sources[0].memory)
    if name in SCALINGS and len(sources) == 1:  # by a number, whose sign is not known
        own = of(sources[0].memory)
        return own if own == "both" or (own == "zero" and name in PRODUCTS) else ""  # zeros may be the divisor
    if name in PRODUCTS and any(of(each.memory) == "zero" for each in sources):
        return "zero"
    if name in PRODUCTS and len({each.memory for each in sources}) > 1:
        return "both" if any(of(each.memory) == "both" for each in sources) else ""
    return "both" if name in _MIXTURES and sources and all(of(each.memory) == "both" for each in sources) else ""


def of(memory: Memory, before: float = float("inf")) -> Signs:
    since = memory.rebound_at if memory.rebound_at < before else 0
    signs: Signs = "" if since else memory.signs
    later = []
    for write in reversed(memory.writes):
        if not since <= write.time < before:
            continue
        if (left := _left_by(write)) or not (_keeps(write, "both") or _keeps(write, "zero")):
            signs = left
            break
        later.append(write)
    for write in reversed(later):
        if not _keeps(write, signs):
            signs = "positive" if write.effect == "rectifies" and _covers_all(write) else ""
    return "" if signs == "zero" and memory.is_trained else signs  # training moves it off its first values


def _covers_all(write: Write) -> bool:
    """Every element, on every path."""
    return write.tensor.region is None and write.guard == ALWAYS


def _left_by(write: Write) -> Signs:
    """Whatever the values were before."""
    if not _covers_all(write):
        return ""
    return "zero" if write.constant == 0 else _FILLED.get(write.operation, "")


def _keeps(write: Write, signs: Signs) -> bool:
    if signs == "zero":
        return write.constant == 0 or write.effect in ("scales", "masks", "negates", "rectifies", "nothing")
    adds_a_tensor = write.operation in ("add_", "+=") and write.effect != "shifts"
    return write.effect == "nothing" or (signs == "both" and (write.effect in ("scales", "negates") or adds_a_tensor))
