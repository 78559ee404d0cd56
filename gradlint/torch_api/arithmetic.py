"""Python's operators on tensors."""

from __future__ import annotations

from gradlint.autograd import forward, strides
from gradlint.interpret.choices import is_plain
from gradlint.interpret.run import Run
from gradlint.interpret.values import Arguments, Const, Keywords, Unknown, Value, constant, integer
from gradlint.torch_api import operations, scalar_buffers, tensors
from gradlint.torch_api.operations import Call
from gradlint.torch_api.overlay import arrays, indexing, refiners, versions
from gradlint.torch_api.session import Provenance, session

NAMES = {
    "+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow", "@": "matmul",
    "&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift",
}  # fmt: skip
UNARY = {"-": "neg", "+": "pos", "~": "invert"}
COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


def _apply(run: Run, method: str, operands: Arguments, call: Call) -> Value:
    row = operations.row_of(f"Tensor.__{method}__")
    bound: Keywords = dict(zip(row.parameters, operands, strict=False))
    if method.endswith("pow") and type(operands[1]) is not Const and not tensors.is_tensor(run, operands[1]):
        bound[row.parameters[1]] = run.unknown("it is not known to be a tensor", "number")
    if method == "matmul" and (refine := refiners.refiner(method)):
        call = refine(run, bound, call)
    return operations.apply(run, row, bound, call)


def is_array(value: Value) -> bool:
    return tensors.as_array(value) is not None


def operate(run: Run, symbol: str, operands: Arguments) -> Value | None:
    if symbol in COMPARISONS:
        if outcome := versions.compare(run, symbol, operands):
            return outcome
        named = [each.identity() for each in operands if type(each) is tensors.DType and each.is_literal]
        if symbol in ("==", "!=") and len(set(named)) == 2:
            return constant(symbol == "!=")
        if not any(tensors.is_tensor(run, operand) for operand in operands):
            return None
        if any(type(operand) is Const and not isinstance(operand.value, (int, float)) for operand in operands):
            return None
        if symbol in ("==", "!=") and any(integer(operand) not in (None, 0, 1) for operand in operands):
            operations.note_labels(run, [use for operand in operands for use in tensors.uses(run, operand)])
        ordered = operands if tensors.is_tensor(run, operands[0]) else operands[::-1]
        result = _apply(run, COMPARISONS[symbol], ordered, Call(symbol, proves=False))
        if symbol in ("==", "!=") and type(ordered[1]) is Const:
            scalar_buffers.note_comparison(
                run, symbol, tensors.peek(run, ordered[0]), ordered[1], tensors.peek(run, result)
            )
        return result
    if not any(tensors.carries_data(run, operand) for operand in operands):
        return None
    if any(type(operand) is Const and not isinstance(operand.value, (int, float)) for operand in operands):
        return None
    if any(map(is_array, operands)):
        return run.unknown("it comes from a NumPy array")
    if symbol in ("~", "&", "|", "^"):
        for operand in operands:
            operations.note_integers(run, tensors.uses(run, operand))
    _note_tensors(run, symbol, operands)
    call = Call(symbol, proves=symbol == "@" and any(tensors.is_tensor(run, operand) for operand in operands))
    if len(operands) == 1:
        return _apply(run, UNARY[symbol], operands, call._replace(negates=symbol == "-"))
    left = operands[0]
    if tensors.carries_data(run, left) or (type(left) is Unknown and not left.kind and symbol != "**"):
        return _apply(run, NAMES[symbol], operands, call)
    return _apply(run, f"r{NAMES[symbol]}", operands[::-1], call._replace(negates=symbol == "-"))


def _note_tensors(run: Run, symbol: str, operands: Arguments) -> None:
    # `+` also joins sequences, unless the other side is a number or a tensor.
    if symbol != "+" or any(is_plain(operand) or tensors.is_tensor(run, operand) for operand in operands):
        for operand in operands:
            tensors.note_arithmetic(run, operand)


def update(run: Run, symbol: str, target: Value, operand: Value) -> Value | None:
    if symbol == "@" or (type(operand) is Const and isinstance(operand.value, str)):
        return None
    if (array := tensors.as_array(target)) is not None and array.tensor.operation == indexing.ELEMENT:
        return run.unknown("it comes from a NumPy array")
    if type(target) is Unknown and not target.as_tensor and session(run).made_by.get(target) in arrays.ALLOCATING:
        updated = Unknown(target.reason, target.site, target.kind)  # its old tests no longer hold
        updated.origin, session(run).made_by[updated] = target.origin, session(run).made_by[target]
        tensors.inside(run, [operand])
        return updated
    _note_tensors(run, symbol, [target, operand])
    if not tensors.is_tensor(run, target):
        # An unknown that is updated with a number may be a counter, whose later tests must not agree with earlier ones.
        if not (type(target) is Unknown and tensors.could_be_tensor(run, target)):
            return None
        if not tensors.carries_data(run, target) and not tensors.is_tensor(run, operand):
            return None
    result = _apply(run, f"i{NAMES[symbol]}", [target, operand], Call(f"{symbol}=", "augmented", proves=False))
    if type(target) is Unknown and not tensors.is_tensor(run, target):
        result = Unknown(target.reason, target.site)
        result.as_tensor = target.as_tensor and tensors.TensorValue(target.as_tensor.tensor, run.tick())
        result.provenance, result.facts = target.provenance, {("==", None): 0}
        if not result.provenance and result.as_tensor and (base := result.as_tensor.tensor.base).node:
            result.provenance = Provenance(
                base.node, base.needs
            )  # a number or a tensor, it now has the operand's graph
    return result


def fresh(run: Run, name: str, sources: list[Value], keeps: bool, shape: strides.Layout = strides.UNKNOWN) -> Value:
    """A result that depends on these values and saves none of them."""
    tape, found = session(run).tape, tensors.inside(run, sources)
    node = forward.record(tape, name, [found], keeps)
    tensor = forward.allocate(tape, shape, "float" if node else None, name, node)
    tensor.device = forward.common_device([source for _, source in found])
    return tensors.wrap(run, tensor)
