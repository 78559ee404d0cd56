"""Subscripts: basic indices give views, tensors and lists give copies and are saved."""

from __future__ import annotations

from typing import NamedTuple

from gradlint.autograd import forward, regions, strides
from gradlint.autograd.state import Tensor, Uses
from gradlint.autograd.strides import Layout
from gradlint.interpret import containers
from gradlint.interpret.choices import is_plain
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Choice, Const, Sequence, Slice, Unknown, Value, integer
from gradlint.model.guards import ALWAYS
from gradlint.model.limits import LIMITS
from gradlint.source import ir
from gradlint.torch_api import operations, scalar_buffers, stand_ins, tensors, writes
from gradlint.torch_api.overlay import views
from gradlint.torch_api.session import session

ELEMENT = "element"
"""The operation behind what numbers alone select from a NumPy array: a copied scalar, unless dimensions are left."""
TUPLE_LIMIT = 32
"""torch's own: a list of this length is never taken for a tuple."""


class Index(NamedTuple):
    parts: list[Value]
    advanced: bool
    """Reading it copies."""
    doubtful: bool
    """Some part could be a number as well as a tensor or a list."""
    saved: Uses


def is_tensor_index(run: Run, index: Value) -> bool:
    """Whether no list or dict is subscripted like this."""
    parts = index.items if type(index) is Sequence and index.kind == "tuple" else []
    if any(type(part) is Slice or (type(part) is Const and part.value in (None, ...)) for part in parts):
        return True
    return index is NONE or any(tensors.is_tensor(run, part) for part in parts)


def _is_number(run: Run, part: Value) -> bool:
    if type(part) is Choice:
        return all(_is_number(run, option) for _, option in part.options)
    if type(part) is tensors.TensorValue:
        return part.tensor.layout.sizes == () and part.tensor.dtype != "bool" and not part.tensor.batched_by
    return integer(part) is not None or (type(part) is Unknown and part.kind == "number")


def _is_tuple(index: Value) -> bool:
    """torch takes a list for a tuple too, if it holds anything but numbers."""
    items = index.items if type(index) is Sequence else []
    is_nested = any(
        isinstance(item, (Slice, Sequence, tensors.TensorValue)) or (type(item) is Const and item.value in (None, ...))
        for item in items
    )
    return type(index) is Sequence and (index.kind == "tuple" or (is_nested and len(items) < TUPLE_LIMIT))


def parse(run: Run, index: Value) -> Index:
    parts = containers.exact(run, index) if _is_tuple(index) else [index]
    if parts is None:
        return Index([], True, True, [])
    advanced = doubtful = False
    saved: Uses = []
    for part in parts:
        if type(part) is Slice or _is_number(run, part) or (type(part) is Const and part.value in (None, ...)):
            continue
        advanced = True
        if type(part) is not Sequence and tensors.carries_data(run, part):
            saved += tensors.uses(run, part)
        items = part.items if type(part) is Sequence and part is index else [part]
        doubtful |= any(not (type(it) is Sequence or is_plain(it) or tensors.is_tensor(run, it)) for it in items)
    operations.note_integers(run, saved)
    return Index(parts, advanced, doubtful, saved)


def _slice_length(part: Slice, size: int) -> tuple[int, int]:
    start, stop, step = (None if bound is NONE else integer(bound) for bound in (part.start, part.stop, part.step))
    bounds = zip((part.start, part.stop, part.step), (start, stop, step), strict=True)
    if any(bound is not NONE and number is None for bound, number in bounds) or (step is not None and step < 1):
        return strides.FEWER, 1
    if size >= 0:
        return len(range(size)[start:stop:step]), step or 1
    if stop is not None and (start or 0) * stop >= 0 and stop > (start or 0):
        return len(range(start or 0, stop, step or 1)), step or 1
    return strides.FEWER, step or 1


def _layout(old: Layout, parts: list[Value]) -> Layout:
    """The layout after the basic parts of an index."""
    consuming = sum(part is not NONE and not (type(part) is Const and part.value is ...) for part in parts)
    if old.sizes is not None and consuming > len(old.sizes):
        old = strides.UNKNOWN
    shape, dim, from_end = old, 0, False
    for position, part in enumerate(parts):
        if type(part) is Const and part.value is ...:
            later = sum(after is not NONE for after in parts[position + 1 :])
            dim, from_end = (-later, True) if shape.sizes is None else (len(shape.sizes) - later, False)
        elif part is NONE:
            shape, dim = strides.unsqueezed(shape, dim), dim + (not from_end)
        elif type(part) is Slice:
            if not (part.start is NONE and part.stop is NONE and part.step is NONE):
                size = shape.sizes[dim] if shape.sizes and 0 <= dim < len(shape.sizes) else strides.SOME
                shape = strides.narrowed(shape, dim, *_slice_length(part, size))
            dim += 1
        else:
            shape, dim = strides.selected(shape, dim), dim + from_end
    return shape


def _gathered_layout(run: Run, old: Layout, index: Index) -> Layout:
    if old.sizes is None or index.doubtful or len(index.saved) != 1 or index.saved[0][1].layout.sizes is None:
        return strides.UNKNOWN
    key = index.saved[0][1]
    if any(type(part) is Sequence for part in index.parts) or key.dtype not in ("bool", "int"):
        return strides.UNKNOWN
    count = len(key.layout.sizes or ())
    basic = len(old.sizes) + index.parts.count(NONE) - sum(_is_number(run, part) for part in index.parts)
    return Layout((strides.SOME,) * max(1, basic - count + 1 if key.dtype == "bool" else basic + count - 1))


def get(run: Run, source: Tensor, key: Value) -> Value:
    index, state = parse(run, key), session(run)
    if not index.advanced:
        part = None if all(map(_is_everything, index.parts)) else (containers.key_of(key),)
        layout = _layout(source.layout, index.parts)
        is_element = source.hidden == "numpy" and not layout.sizes and all(_is_number(run, p) for p in index.parts)
        return views.viewed(run, ELEMENT if is_element else "indexing", source, layout, part)
    node = forward.record(state.tape, "indexing", [[(ALWAYS, source)]], keeps=True)
    if node is not None:
        forward.save(state.tape, node, index.saved, ALWAYS, "operand")
        node.cancels = _selects_nothing(index)
    tensor = forward.allocate(state.tape, _gathered_layout(run, source.layout, index), source.dtype, "indexing", node)
    tensor.memory.proven = source.memory.proven
    forward.inherit(state.tape, tensor, [source, *(key for _, key in index.saved)])
    tensor.device = source.device  # an index may stay on the CPU
    if index.doubtful and all(not tensors.is_tensor(run, part) or _is_number(run, part) for part in index.parts):
        state.may_alias(tensor, source)  # what is not known may be numbers and slices
    if not index.parts:
        state.doubt(source.memory)
    return tensors.wrap(run, tensor)


def _selects_nothing(index: Index) -> bool:
    return forward.is_zeros(index.saved) and index.saved[0][1].dtype == "bool"


def _is_everything(part: Value) -> bool:
    if type(part) is Slice:
        return part.start is NONE and part.stop is NONE and part.step is NONE
    return type(part) is Const and part.value is ...


def _is_own_value(value: Tensor, part: Tensor) -> bool:
    """As in `x[i] = x[i]`, or a clone of that."""
    node = value.node if value.operation == "clone" and not value.memory.writes else None
    source = node.edges[0].tensor if node and node.edges else value
    is_current = source is value or all(each.time < value.memory.born for each in part.memory.writes[:-1])
    return part.region is not None and regions.are_one(source, part) and is_current


def put(run: Run, target: Tensor, key: Value, value: Value) -> Value:
    tape, statement = session(run).tape, run.site.node
    if type(statement) is ir.Augmented:
        for write in reversed(tape.writes[-LIMITS.options :]):
            write.indexed |= write.place.node is statement and write.place.frame is run.frame
        part = tensors.peek(run, value)
        if part is not None and part.memory is target.memory:  # `x[i] += y` has written through the view already
            return tensors.wrap(run, target)
    index, values = parse(run, key), tensors.uses(run, value)
    if target.memory.unknown_source is not None and target.memory.unknown_source.key in stand_ins.PARAMETER_NAMES:
        target.memory.proven |= tensors.is_tensor(run, value)
        stand_ins.as_parameter(run, target.base)
    written, is_whole = target, not index.advanced and all(map(_is_everything, index.parts))
    if not index.advanced and not is_whole:
        written = forward.view(tape, target, _layout(target.layout, index.parts), "indexing")
        written.place, written.operation = target.place, target.operation
        written.region = (target.region, (containers.key_of(key),))
    node = forward.record(tape, "subscript assignment", [[(ALWAYS, written)], values], keeps=index.advanced)
    if node is not None:
        forward.save(tape, node, index.saved, ALWAYS, "operand")
    if type(statement) is ir.Augmented:
        write = forward.write(tape, written, "augmented", f"{statement.operator}=", node, index.advanced)
        write.indexed = True
    else:
        write = forward.write(tape, written, "subscript", "[]=", node, index.advanced)
        write.constant = None if index.advanced else scalar_buffers.constant_in(value)
        if is_whole:
            forward.replace_all(write, node)
        forward.note_refill(tape, write)
    if node is not None and not values and len(index.saved) == 1:
        node.may_cancel = forward.may_name_all(index.saved, target)
    if _selects_nothing(index) or (values and all(_is_own_value(each, written) for _, each in values)):
        write.effect = "nothing"
    scalars = [(ALWAYS, part.tensor) for part in index.parts if type(part) is tensors.TensorValue]
    forward.note_values(tape, write, values + (index.saved or scalars))
    writes.describe(run, write, values)
    return tensors.wrap(run, target)
