"""The attributes and methods of a tensor, also on an unknown that may be one."""

from __future__ import annotations

import functools

from gradlint.autograd import backward, forward, regions, strides
from gradlint.autograd.state import Tensor
from gradlint.interpret import calls, conditions, containers, facts, operators
from gradlint.interpret.calls import named
from gradlint.interpret.choices import merge, note_store, on_paths, or_else, overwrite
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    MISSING,
    NONE,
    Arguments,
    Class,
    Const,
    External,
    Keywords,
    Native,
    Unknown,
    Value,
    integer,
    number,
)
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.operators import table
from gradlint.torch_api import arguments as read
from gradlint.torch_api import devices, functions, stand_ins, tensors
from gradlint.torch_api.overlay import arrays, casts, factories, hooks, training, views
from gradlint.torch_api.session import session
from gradlint.torch_api.tensors import DType, TensorValue

SHARED_WITH_ARRAYS = frozenset({
    "all", "any", "argmax", "argmin", "argsort", "clip", "cumprod", "cumsum", "diagonal", "dot", "flatten", "item",
    "max", "mean", "min", "nonzero", "prod", "ravel", "repeat", "reshape", "round", "squeeze", "std", "sum", "swapaxes",
    "take", "tolist", "trace", "transpose", "var", "abs", "log", "div", "mul", "sub", "corrcoef", "cov",
})  # fmt: skip
SHARED_WITH_MODULES = frozenset({"to", "cuda", "cpu", "float", "half", "double", "bfloat16", "type", "requires_grad_"})
SHARED_WITH_OTHERS = frozenset({
    "add", "count", "index", "split", "sort", "values", "indices", "resize", "put", "select", "mode", "norm", "new",
    "backward", "apply_", "map_", "is_same_size", "equal", "fill", "align_to", "inverse", "unique", "storage",
    "rename", "histogram", "real", "imag", "diff", "fix", "where", "gather", "scatter", "logit", "stride", "unfold",
})  # fmt: skip
"""Names that say nothing about an unknown receiver, unless a dimension is named."""
SHAPE_QUERIES = ("size", "dim", "ndimension", "numel", "is_inference", "is_contiguous", "is_floating_point")


def size_of(run: Run, tensor: Tensor, dim: int | None) -> Value:
    sizes = tensor.layout.sizes
    if sizes and dim is not None and -len(sizes) <= dim < len(sizes):
        if sizes[dim] >= 0:
            return Const(sizes[dim])
        dim %= len(sizes)
    key = (tensor, "size", dim)
    if key not in run.memo:
        run.memo[key] = run.unknown("it is a size", "number")
    return run.memo[key]


def shape_of(run: Run, tensor: Tensor) -> Value:
    sizes = tensor.layout.sizes
    if sizes is not None:
        return containers.sequence(run, "tuple", [size_of(run, tensor, dim) for dim in range(len(sizes))])
    key = (tensor, "shape")
    if key not in run.memo:
        shape = run.memo[key] = run.unknown("it is a shape", "sequence")
        shape.hint = TensorValue(tensor, 0)
    return run.memo[key]


def is_shape(value: Unknown) -> bool:
    """Whether it is a shape of unknown rank, or a slice of one."""
    return value.kind == "sequence" and any(type(each.hint) is TensorValue for each in stand_ins.lineage(value))


def length_of(run: Run, value: Value) -> Value | None:
    """Of a tensor, or of its shape."""
    if type(value) is Unknown and value.kind == "sequence" and type(value.hint) is TensorValue:
        return _rank(run, value.hint.tensor)
    tensor = tensors.peek(run, value) if tensors.is_tensor(run, value) else None
    return size_of(run, tensor, 0) if tensor else None


def _rank(run: Run, tensor: Tensor) -> Value:
    rank = strides.rank(tensor.layout)
    return Const(rank) if rank is not None else run.memo.setdefault((tensor, "rank"), run.unknown("a rank", "number"))


def _grad(run: Run, tensor: Tensor) -> Value:
    if tensor.grad is None:
        tensor.grad = run.unknown("it is a gradient")
        tensor.grad.as_tensor = factories.make(run, "grad", strides.like(tensor.layout), tensor.dtype, {})
        tensor.grad.as_tensor.tensor.inference = NEVER
        # As for an optimizer's step, the passes that were seen are taken for all that there are.
        is_known = tensor.is_parameter and tensor.memory.unknown_source is None and bool(session(run).tape.backwards)
        is_known &= not session(run).has_opaque_pass
        if tensor.has_grad or is_known:
            is_none = run.logic.without(ALWAYS if is_known else run.logic.atom(), tensor.has_grad)
            tensor.grad.facts |= {("==", None): is_none, "some constant": is_none}
    gradient: Value = tensor.grad
    return gradient


def _is_view(run: Run, tensor: Tensor) -> Guard:
    is_known = tensor.is_view or tensor.memory.unknown_source is None
    return int(tensor.is_view) if is_known else run.condition((tensor, "is a view"))


def _stride(run: Run, tensor: Tensor, dim: Value | None) -> Value:
    """Only its zeros are told, by which a program knows an expanded view."""
    layout = tensor.layout
    steps: list[Value] = [
        Const(0) if step == 0 else run.memo.setdefault((tensor, "stride", at), run.unknown("it is a stride", "number"))
        for at, step in enumerate(strides.strides_of(layout))
    ]
    if layout.sizes is None and strides.is_expanded(layout):
        return containers.sequence(run, "tuple", [Const(0)], True) if dim is None else Const(0)
    found = containers.sequence(run, "tuple", steps, layout.sizes is None)
    return found if dim is None else containers.get_item(run, found, dim)


def _version(run: Run, tensor: Tensor) -> Value:
    start = run.memo.setdefault((tensor.counter, "version"), run.unknown("it is a version", "number"))
    assert type(start) is Unknown
    bumps = sum(each.bumps and each.tensor.counter is tensor.counter for each in tensor.memory.writes)
    return facts.shifted(run, start, bumps)


def _property(run: Run, owner: Value, tensor: Tensor, name: str) -> Value | None:
    proven, tape = tensors.is_tensor(run, owner), session(run).tape
    if name == "shape":
        return shape_of(run, tensor)
    if name == "ndim":
        return _rank(run, tensor)
    if name == "dtype" and (proven or tensors.carries_data(run, owner)):
        dtype = DType(None if tensor.dtype == "float" else tensor.dtype)
        return run.memo.setdefault((tensor, name, tensor.dtype), dtype)  # so that two tests of it agree
    if name == "device" and proven:
        return devices.value_of(run, tensor.device)
    if name == "is_cuda" and proven:
        return conditions.boolean(run, devices.is_cuda(run, tensor.device))
    if not (proven or tensors.carries_data(run, owner)):
        return None
    if name in ("T", "mT", "H", "mH"):
        return tensors.each_tensor(run, owner, lambda source: views.swap_last(run, name, source), prove=False)
    if name == "data" and proven:
        return tensors.each_tensor(run, owner, lambda t: tensors.wrap(run, forward.detached(tape, t, name, "data")))
    if name in ("real", "imag") and proven:
        return tensors.each_tensor(run, owner, lambda source: views.viewed(run, name, source, strides.SCATTERED, name))
    if name == "grad":
        if tensor.is_parameter and tensor.memory.unknown_source is not None:
            tensor.leaf = ALWAYS  # a model's weights, which are not frozen if they have gradients
        return _grad(run, tensor)
    if name == "grad_fn":
        node, base = run.unknown("it is a node of the graph"), tensor.base
        node.facts["true"] = run.logic.without(base.needs, NEVER if tensor.is_view else base.leaf)
        node.facts["==", None] = node.facts["some constant"] = run.logic.negate(node.facts["true"])
        return node
    if name == "_version":
        return _version(run, tensor)
    if name == "_base" and proven:
        is_view = _is_view(run, tensor)
        return merge(run, [(is_view, tensors.wrap(run, tensor.base)), (run.logic.negate(is_view), NONE)])
    if name in ("requires_grad", "is_leaf"):
        return conditions.boolean(run, tensor.base.needs if name == "requires_grad" else tensor.base.leaf)
    return None


def _special_method(run: Run, owner: Value, name: str, arguments: Arguments, keywords: Keywords) -> Value:
    tape = session(run).tape
    tensor = tensors.peek(run, owner)
    if tensor is None:
        return run.unknown(f"it is what `{name}` returns")
    tensor.memory.proven |= name != "size" or bool(arguments)
    if name == "size":
        (dim,) = named(arguments, keywords, "dim")
        return shape_of(run, tensor) if dim is None else size_of(run, tensor, integer(dim))
    if name in ("dim", "ndimension"):
        return _rank(run, tensor)
    if name == "numel":
        return size_of(run, tensor, None)
    if name == "stride":
        return _stride(run, tensor, named(arguments, keywords, "dim")[0])
    if name == "_is_view":
        return conditions.boolean(run, _is_view(run, tensor))
    if name == "data_ptr":
        return run.memo.setdefault((tensor.memory, tensor.region, name), run.unknown("it is an address", "number"))
    if name == "is_inference":
        return conditions.boolean(run, tensor.inference)
    if name == "is_floating_point":
        is_whole = tensor.dtype in forward.NOT_DIFFERENTIABLE
        return conditions.boolean(run, run.condition((tensor, name)) if tensor.dtype is None else int(not is_whole))
    if name == "is_contiguous":
        return conditions.boolean(run, run.condition((tensor, name)) if strides.is_contiguous(tensor.layout) else NEVER)
    if name == "requires_grad_":
        forward.set_requires_grad(tape, tensor, read.flag(run, named(arguments, keywords, "requires_grad")[0], ALWAYS))
    elif name == "retain_grad" and tensor.has_graph():
        session(run).retaining[tensor.base.node] = tensor
    elif name == "detach_":
        forward.detach_in_place(tape, tensor)
    elif name == "register_hook":
        return hooks.register(run, tensor, named(arguments, keywords, "hook")[0] or NONE)
    elif name == "register_post_accumulate_grad_hook":
        return hooks.after_accumulation(run, tensor, named(arguments, keywords, "hook")[0] or NONE)
    elif name == "backward":
        return training.backward_method(run, owner, arguments, keywords)
    return owner


SPECIAL_METHODS = (
    *SHAPE_QUERIES, "requires_grad_", "detach_", "backward", "retain_grad", "register_hook",
    "register_post_accumulate_grad_hook", "_is_view", "data_ptr", "stride",
)  # fmt: skip


def _is_layer_call(run: Run, name: str, arguments: Arguments) -> bool:
    """Whether the tensor method of this name could not take the argument, as in `model.softmax(scores)`."""
    row = table.operator(f"Tensor.{name}")
    if row is None or not arguments or any(form.tensors.intersection(row.parameters[1:2]) for form in row.forms):
        return False
    given = tensors.peek(run, arguments[0]) if tensors.is_tensor(run, arguments[0]) else None
    return len(row.parameters) == 1 or (given is not None and given.dtype != "int" and given.layout.sizes != ())


def call_method(run: Run, owner: Value, name: str, arguments: Arguments, keywords: Keywords) -> Value:
    proven = tensors.is_tensor(run, owner)
    if not proven and type(owner) is Unknown and _is_layer_call(run, name, arguments):
        return run.library.unknown_call(owner.member(name), arguments, keywords, owner.reason)
    if not proven and type(owner) is Unknown and isinstance(owner.key, str) and arguments:
        for _, tensor in tensors.inside(run, arguments):  # it may as well be a module with a layer of this name
            session(run).doubt(tensor.memory)
    if name in SHARED_WITH_ARRAYS:
        tensors.note_arithmetic(run, owner)
    telling = "dim" in keywords or "keepdim" in keywords
    if not proven and not telling and type(owner) is Unknown:
        is_backward = name == "backward" and not arguments
        data = tensors.carries_data(run, owner)
        if (name in SHARED_WITH_OTHERS and not (is_backward and data)) or (name in SHARED_WITH_MODULES and not data):
            return run.library.unknown_call(owner.member(name), arguments, keywords, owner.reason)
    if name in SPECIAL_METHODS:
        return _special_method(run, owner, name, arguments, keywords)
    function = functions.find(f"Tensor.{name}")
    assert function is not None
    shared = name in SHARED_WITH_ARRAYS or name in ("to", "cuda", "cpu", "half")
    return function(run, [owner, *arguments], keywords, proven or telling or not shared)


def is_method(name: str) -> bool:
    return name in SPECIAL_METHODS or functions.find(f"Tensor.{name}") is not None


def unbound(name: str, run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    return calls.call_method(run, arguments[0] if arguments else NONE, name, arguments[1:], keywords)


def attribute(run: Run, owner: Value, name: str) -> Value | None:
    if type(owner) is Class:
        return Native(name, functools.partial(unbound, name)) if owner is tensors.TENSOR and is_method(name) else None
    if type(owner) is Unknown and (not tensors.could_be_tensor(run, owner) or name in owner.members):
        return None
    if owner is session(run).receiver:
        return None
    if (array := tensors.as_array(owner)) is not None:
        return arrays.attribute(run, array, name)
    if is_method(name):
        called = run.site.keywords is not None and run.site.first is not None
        if not called and not tensors.is_tensor(run, owner):
            return None
        bound = {"__self__": owner}
        return Native(name, lambda run, given, keywords: call_method(run, owner, name, given, keywords), False, bound)
    if name == "__setitem__" and tensors.is_tensor(run, owner):
        return Native(name, lambda run, given, _: operators.store(run, owner, *(*given, NONE, NONE)[:2]) and NONE)
    if name in PROPERTIES and (tensor := tensors.peek(run, owner)):
        return _property(run, owner, tensor, name)
    if type(owner) is TensorValue:
        added = session(run).added.setdefault(owner.tensor, {})
        run.lookups.append((added, name, value := added.get(name, MISSING), owner.tensor.memory.born))
        return or_else(run, value, lambda: _unmodelled(run, owner, name))
    return None


def _unmodelled(run: Run, owner: TensorValue, name: str) -> Value:
    """A method is unknown code that is given the tensor, so its result stays in the graph."""
    reason = f"the tensor's `{name}` is not modelled"
    if run.site.keywords is None or run.site.first is not owner or name.startswith("__"):
        return run.library.unknown_from([owner], reason)
    method = External(f"torch.Tensor.{name}")
    return Native(
        name, lambda run, given, keywords: run.library.unknown_call(method, [owner, *given], keywords, reason)
    )


PROPERTIES = frozenset({
    "shape", "ndim", "dtype", "device", "is_cuda", "T", "mT", "H", "mH", "data", "real", "imag", "grad",
    "requires_grad", "is_leaf", "grad_fn", "_base", "_version",
})  # fmt: skip


def _assign_part(run: Run, tensor: Tensor, name: str, value: Value) -> None:
    """`z.real = value` and `z.imag = value` copy into a view."""
    tape, values = session(run).tape, tensors.uses(run, value)
    part = forward.view(tape, tensor, tensor.layout, name)
    part.region = (tensor.region, name)
    node = forward.record(tape, "assignment", [[(ALWAYS, part)], values], keeps=False)
    forward.note_values(tape, forward.write(tape, part, "function", f".{name} =", node), values)


def _is_shifted(run: Run, new: Tensor, old: Tensor) -> bool:
    """Whether it holds the present values of `old`, plus a number."""
    site, memory = new.place, old.memory
    if new.operation not in ("+", "-") or not site.arguments or new.memory.writes:
        return False
    source = tensors.peek(run, site.first)
    changes = (memory.rebound_at, *(each.time for each in memory.writes if each.rebound is None))
    if source is None or source.rebound_at != old.rebound_at or max(changes) >= new.memory.born:
        return False
    return regions.are_one(source, old) and number(site.arguments[0]) is not None


def _assign_data(run: Run, tensor: Tensor, new: Tensor | None, guard: Guard) -> None:
    tape = session(run).tape
    if new and new.memory is not tensor.memory and new.memory.proven:
        if tensor.memory.saves or tape.block:
            alias = forward.detached(tape, tensor, "data", "data")
            write = forward.overwrite(tape, alias, "function", ".data =", False)
            write.effect, write.rebound = "rebinds", tensor
            write.shifts = _is_shifted(run, new, tensor)
        session(run).may_share(tensor, new)
        if new.dtype != tensor.dtype and new.dtype in read.FLOATS:
            casts.retype(run, tensor, new.dtype if guard == ALWAYS else "float")
    if new and (new.inference or tensor.inference):
        tensor.versioned = run.logic.either(tensor.versioned, run.logic.negate(tensor.inference))
        tensor.inference = run.logic.choose(run.under(guard), new.inference, tensor.inference)
    tensor.layout, tensor.memory.rebound_at = strides.UNKNOWN, run.tick()
    tensor.rebound_at = tensor.rebound_at if new and new.memory is tensor.memory else run.clock


def set_attribute(run: Run, owner: Value, name: str, value: Value) -> None:
    tape = session(run).tape
    is_weight = type(owner) is Unknown and owner.key in stand_ins.PARAMETER_NAMES
    if type(owner) is Unknown and is_weight and name == "requires_grad" and not tensors.carries_data(run, owner):
        stand_ins.set_requires_grad(run, owner, read.flag(run, value))
    if type(owner) is Unknown and not (name in ("requires_grad", "real", "imag") and tensors.carries_data(run, owner)):
        return
    for guard, tensor in tensors.uses(run, owner):
        if name == "requires_grad":
            on_paths(run, guard, lambda: forward.set_requires_grad(tape, tensor, read.flag(run, value)))  # noqa: B023
        elif name == "grad" and (value is NONE or value is MISSING):
            backward.clear_grad(tape, tensor, guard)
        elif name == "grad":
            tensor.grad = value if type(value) is TensorValue else None
            tensor.has_grad = run.logic.either(tensor.has_grad, run.guard)
        elif name in ("real", "imag"):
            on_paths(run, guard, lambda: _assign_part(run, tensor, name, value))  # noqa: B023
        elif name == "data":
            _assign_data(run, tensor, tensors.peek(run, value), guard)
        else:
            added = session(run).added.setdefault(tensor, {})
            note_store(run, tensor.memory.born, value)
            added[name] = overwrite(run, added.get(name, MISSING), value, ALWAYS, run.under(guard))
