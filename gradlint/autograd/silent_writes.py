"""Whether a write that the version check misses does harm. torch raises nothing, so only a wrong gradient counts."""

from __future__ import annotations

from gradlint.autograd.state import EITHER_SIGN, Save, Write

READ_SIDES = frozenset({
    "abs", "clamp", "clampmax", "clampmin", "clip", "fmax", "fmin", "hardtanh", "l1loss", "leakyrelu", "logsigmoid",
    "maximum", "minimum", "relu6",
})  # fmt: skip
"""They only ask on which side of a bound each value is. Whether a changed one has crossed it depends on the data."""
CLAMPS = frozenset({"clamp", "clampmax", "clampmin", "clip", "hardtanh", "relu", "relu6"})
"""Their values may all lie far from a bound, so that a shift moves none across it."""
CENTRED = frozenset({"var", "std"})
NEVER_NEGATIVE = frozenset({"relu", "exp", "sigmoid", "softmax", "sqrt", "rsqrt", "norm"})
IDEMPOTENT = frozenset({"clamp_", "clip_", "clamp_min_", "clamp_max_", "masked_fill_", "renorm_", "zero_", "sign_"})


def may_alter_gradient(write: Write, save: Save) -> bool:
    shifts_all = write.effect == "shifts" and write.tensor.region in (None, save.tensor.region)
    return _alters_values(write, save) and not (shifts_all and saver(save) in CENTRED)


def depends_on_data(write: Write, save: Save) -> bool:
    """The write may miss the saved values, or leave them all where the slope is flat."""
    operation, regions = saver(save), (write.tensor.region, save.tensor.region)
    if None not in regions and regions[0] != regions[1]:
        return True
    if write.effect == "rebinds" and not (save.is_direct or _is_read_again(save)):
        # What was saved may be a view, which keeps the old data.
        return True
    if write.operation == "load_state_dict":  # it may put back the very values that were saved
        return True
    if write.effect == "shifts":
        return operation in CLAMPS and not (regions[0] is None and _is_given_either_sign(save))
    if operation in READ_SIDES:
        return write.effect != "replaces"
    return operation == "relu" and write.effect in ("scales", "masks")


def _is_read_again(save: Save) -> bool:
    return save.block is not None and save.block.captures(save.tensor)


def _is_given_either_sign(save: Save) -> bool:
    operands = [edge.tensor.memory for edge in save.node.edges[:1]]
    return any(
        memory.bounds == EITHER_SIGN and all(w.time > save.node.time or _keeps_signs(w) for w in memory.writes)
        for memory in operands
    )


def _is_given_no_negatives(save: Save) -> bool:
    operands = [each.memory for each in save.node.saves if each.role == "operand"]
    return bool(operands) and all(each.bounds and each.bounds[0] >= 0 and not each.writes for each in operands)


def _keeps_signs(write: Write) -> bool:
    """Whether values that are spread around zero stay so: it scales them, or adds a tensor."""
    return write.effect == "scales" or (write.operation in ("add_", "+=") and write.effect != "shifts")


def is_idempotent(write: Write) -> bool:
    """Whether making the write a second time changes nothing more."""
    return (
        write.form == "subscript" or write.operation in IDEMPOTENT or write.effect in ("replaces", "rectifies", "masks")
    )


def saver(save: Save) -> str:
    """One spelling for the function, the method, its in-place twin and the layer."""
    return save.node.operation.replace("_", "").lower()


def _alters_values(write: Write, save: Save) -> bool:
    if write.effect == "nothing":
        return False
    if write.effect in ("scales", "masks") and save.memory.constant == 0 and save.memory.writes[0] is write:
        return False
    if saver(save) == "prelu" and save.role == "parameter" and _is_given_no_negatives(save):
        return False
    is_transposed = save.role == "parameter" and saver(save) == "linear" and not _is_read_again(save)
    if write.effect == "rebinds" and (save.tensor is not write.rebound or is_transposed):
        return False
    if write.effect == "rectifies" and save.role == "result" and saver(save) in NEVER_NEGATIVE:
        return False
    if write.time < save.time:  # a checkpoint's rerun makes it a second time
        return True
    before = [earlier for earlier in save.memory.writes if earlier.time < save.time]
    repeats = bool(before) and before[-1].place.node is write.place.node
    return not (repeats and (write.operation in IDEMPOTENT or write.effect in ("masks", "rebinds", "rectifies")))
