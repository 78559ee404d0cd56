"""Whether a write that the version check misses does harm. torch raises nothing, so only a wrong gradient counts."""

from __future__ import annotations

from gradlint.autograd import signs
from gradlint.autograd.regions import lies_within, path
from gradlint.autograd.state import Save, Signs, Write

READ_SIDES = frozenset({
    "abs", "clamp", "clampmax", "clampmin", "clip", "fmax", "fmin", "hardtanh", "l1loss", "leakyrelu", "logsigmoid",
    "maximum", "minimum", "relu6",
})  # fmt: skip
"""They only ask on which side of a bound each value is. Whether a changed one has crossed it depends on the data."""
READ_SIGNS = frozenset({"abs", "leakyrelu"})
KINKED_AT_ZERO = frozenset({"abs", "elu", "leakyrelu", "prelu", "relu"})
KINKED = KINKED_AT_ZERO | {"clamp", "clampmax", "clampmin", "clip", "hardtanh", "relu6"}
"""Their values may all lie far from a bound, so that a shift moves none across it."""
PIECEWISE = KINKED | READ_SIDES | {"max", "min"}
"""Their gradient is constant over a range of values, which a write to a few elements may stay within."""
CENTRED = frozenset({"var", "std"})
COMPARING = frozenset({"maximum", "minimum", "mseloss", "l1loss", "smoothl1loss", "huberloss"})
POINTWISE = frozenset({"elu", "exp", "leakyrelu", "reciprocal", "relu", "rsqrt", "sigmoid", "sqrt", "tanh"})
"""Of those that save their result."""
MASKING = frozenset({"index_fill_", "masked_fill_", "tril_", "triu_"})
IDEMPOTENT = MASKING | {"clamp_", "clip_", "clamp_min_", "clamp_max_", "renorm_", "zero_", "sign_"}


def may_alter_gradient(write: Write, save: Save) -> bool:
    shifts_all = (write.effect == "shifts" or write.shifts) and write.tensor.region in (None, save.tensor.region)
    return _alters_values(write, save) and not (shifts_all and saver(save) in CENTRED)


def depends_on_data(write: Write, save: Save) -> bool:
    """The write may miss the saved values, or leave them all where the slope is flat."""
    operation, regions = saver(save), (write.tensor.region, save.tensor.region)
    if None not in regions and not lies_within(*map(path, regions)):
        return True
    if write.effect == "maybe" or _is_idle_until_trained(write):
        return True
    if write.effect != "rebinds" and write.tensor.rebound_at < save.tensor.rebound_at < save.time:
        return True  # it goes to the memory that the saved tensor had before
    is_slight = regions[0] not in (None, regions[1]) and write.effect in ("shifts", "scales")
    is_slight &= not _lifts_zeros(write, save)
    if _stops_the_gradient(write, save) or (is_slight and operation in PIECEWISE):
        return True
    if operation in COMPARING and sum(each.memory is save.memory for each in save.node.own_saves()) > 1:
        return True  # both sides change alike
    is_rebound = any(each.effect == "rebinds" and save.time < each.time <= write.time for each in save.memory.writes)
    if (is_rebound or write.effect == "rebinds") and not (save.is_direct or _is_read_again(save)):
        # What was saved may be a view, which keeps the old data.
        return True
    if write.operation == "load_state_dict":  # it may put back the very values that were saved
        return True
    if save.derived and (
        (operation in KINKED and signs.of(save.memory, write.time) != "both") or save.node.in_place is write.tensor
    ):
        return True  # the rerun takes only a mask from it
    if write.effect == "shifts":
        crosses_zero = write.operation in ("sub_", "-=") or _given(save) == "both"
        return operation in KINKED and not (operation in KINKED_AT_ZERO and crosses_zero)
    if operation in READ_SIDES:
        is_turned = write.effect == "negates" or (write.effect == "rebinds" and _given(save) == "both")
        return write.effect != "replaces" and not (is_turned and operation in READ_SIGNS)
    return operation == "relu" and write.effect in ("scales", "masks")


def _lifts_zeros(write: Write, save: Save) -> bool:
    """About half of a ReLU's results are zeros, and any number that is added to them opens their gates."""
    is_added = write.effect == "shifts" and write.operation in ("add_", "+=") and write.tensor.layout.sizes != ()
    return is_added and saver(save) == "relu" and save.role == "result" and _given(save) == "both"


def _is_idle_until_trained(write: Write) -> bool:
    """Whether it bounds a weight whose first values lie within the bounds, which training can take them out of."""
    is_bounding = signs.plain(write.operation) in signs.KEEP_POSITIVES | {"clamp", "clip"}
    return write.effect == "nothing" and is_bounding and write.tensor.memory.is_trained


def _stops_the_gradient(write: Write, save: Save) -> bool:
    """Whether no gradient gets through a recorded write to the elements that it changes in a pointwise result."""
    is_masking = write.form == "subscript" or write.effect == "rectifies" or write.operation in MASKING
    return bool(write.in_graph) and is_masking and save.role == "result" and saver(save) in POINTWISE


def _is_read_again(save: Save) -> bool:
    return save.block is not None and save.block.captures(save.tensor)


def _given(save: Save) -> Signs:
    """The signs of the operand that a saver was applied to."""
    edges = [edge.tensor.memory for edge in save.node.edges[:1]]
    operands = [each.memory for each in save.node.own_saves() if each.role == "operand"] or edges
    return signs.of(operands[0], save.node.time) if operands else ""


def is_idempotent(write: Write) -> bool:
    """Whether making the write a second time changes nothing more."""
    is_listed = write.operation in IDEMPOTENT or signs.plain(write.operation) in ("hardtanh", "relu6")
    return is_listed or write.form == "subscript" or write.effect in ("replaces", "rectifies", "masks")


def saver(save: Save) -> str:
    return signs.plain(save.node.operation)


def _alters_values(write: Write, save: Save) -> bool:
    if write.effect == "nothing":
        return _is_idle_until_trained(write)
    if signs.of(save.memory, write.time) == signs.of(save.memory, write.time + 1) == "zero":
        return write.effect == "maybe"
    if saver(save) == "prelu" and save.role == "parameter" and _given(save) == "positive":
        return False
    is_transposed = save.role == "parameter" and saver(save) == "linear" and not _is_read_again(save)
    if write.effect == "rebinds" and (save.tensor is not write.rebound or is_transposed):
        return False
    if write.effect == "rectifies" and signs.of(save.memory, write.time) == "positive":
        return False
    if write.time < save.time:  # a checkpoint's rerun makes it a second time
        return True
    before = [earlier for earlier in save.memory.writes if earlier.time < save.time]
    repeats = bool(before) and before[-1].place.node is write.place.node
    return not (repeats and (write.operation in IDEMPOTENT or write.effect in ("masks", "rebinds", "rectifies")))
