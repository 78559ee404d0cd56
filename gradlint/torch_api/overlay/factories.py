"""Functions that make tensors."""

from __future__ import annotations

from gradlint.autograd import forward, strides, transforms
from gradlint.autograd.state import Device, Tensor
from gradlint.autograd.strides import Layout
from gradlint.interpret import calls, containers
from gradlint.interpret.calls import named
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    NONE,
    Arguments,
    Const,
    External,
    Keywords,
    Model,
    Sequence,
    Unknown,
    Value,
    integer,
    string,
)
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.source import ir
from gradlint.source.bindings import last_name
from gradlint.torch_api import arguments as read
from gradlint.torch_api import devices, scalar_buffers, stand_ins, tensors, writes
from gradlint.torch_api.overlay import casts
from gradlint.torch_api.session import session
from gradlint.torch_api.tensors import TensorValue

SIZED = ("zeros", "ones", "empty", "rand", "randn")
LIKE = ("zeros_like", "ones_like", "empty_like", "rand_like", "randn_like", "full_like", "randint_like")
NEW = ("new_zeros", "new_ones", "new_empty", "new_full", "new_tensor", "new")
TYPED = ("FloatTensor", "DoubleTensor", "HalfTensor", "LongTensor", "IntTensor", "BoolTensor", "ByteTensor")


def make(
    run: Run, name: str, shape: Layout, dtype: str | None, keywords: Keywords, device: Device = None
) -> TensorValue:
    tape = session(run).tape
    tensor = forward.allocate(tape, read.in_format(shape, keywords), read.dtype_of(keywords.get("dtype"), dtype), name)
    tensor.device = devices.named_by(run, keywords["device"]) if read.given(keywords.get("device")) else device
    if wanted := read.flag(run, keywords.get("requires_grad")):
        forward.make_leaf(tape, tensor, wanted)
    return TensorValue(tensor, run.clock)


def _by_default(run: Run, name: str, shape: Layout, dtype: str | None, keywords: Keywords) -> TensorValue:
    """A tensor that is made from no other, in the default dtype if it holds floats."""
    state = session(run)
    made = make(run, name, shape, state.default_dtype if dtype == "float32" else dtype, keywords, state.default_device)
    maps = [each for each in state.tape.transforms if each.maps]
    made.tensor.memory.is_unbatched = bool(maps) and not (name.startswith("rand") and maps[-1].draws_apart)
    return made


def held(run: Run, name: str, shape: Layout, dtype: str | None, keywords: Keywords) -> TensorValue:
    """A tensor of a module. One that is made on the CPU may be moved with its module, by code that is not seen."""
    value = _by_default(run, name, shape, dtype, keywords)
    value.tensor.device = None if value.tensor.device == "cpu" else value.tensor.device
    value.tensor.memory.is_unbatched = False
    return value


def weight(
    run: Run, shape: Layout = strides.UNKNOWN, wanted: Guard = ALWAYS, keywords: Keywords | None = None
) -> TensorValue:
    value = held(run, "Parameter", shape, "float32", keywords or {})
    value.tensor.is_parameter = value.tensor.memory.retained = True
    forward.make_leaf(session(run).tape, value.tensor, wanted)
    return value


def _literal(run: Run, data: Value | None) -> tuple[strides.Sizes | None, str | None]:
    if type(data) is Const:
        return (), {bool: "bool", int: "int", float: "float32"}.get(type(data.value))
    if type(data) is TensorValue:
        return data.tensor.layout.sizes, data.tensor.dtype
    if type(data) is Unknown and data.site and data.site.arguments and data.site.keywords in (None, {}):
        maker, first = session(run).made_by.get(data, "").removeprefix("numpy."), data.site.arguments[0]
        is_array = data.kind == "array" and type(data.site.node) is ir.Call
        if is_array and maker in ("array", *SIZED):
            return _literal(run, first)[0] if maker == "array" else read.sizes(run, [first]), None
    if type(data) is not Sequence or not data.items:
        return None, None
    parts = [_literal(run, item) for item in data.items[:8]]
    length = len(data.items) if containers.exact(run, data) is not None else strides.SOME
    return None if parts[0][0] is None else (length, *parts[0][0]), read.promoted([dtype for _, dtype in parts])


def _factory(name: str) -> Model:
    def model(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
        first = arguments[0] if arguments else keywords.get("data")
        dtype: str | None = "float32"
        if read.given(keywords.get("out")) and name != "empty":
            return writes.each_target(run, keywords["out"], lambda target: _fill(run, name, target), prove=True)
        if name in SIZED:
            sizes = read.sizes(run, arguments or [keywords.get("size", NONE)])
        elif name == "full":
            size, fill = named(arguments, keywords, "size", "fill_value")
            sizes, dtype = read.sizes(run, [size or NONE]), _literal(run, fill)[1]
        elif name == "randint":
            sizes, dtype = read.sizes(run, [keywords.get("size") or (arguments or [NONE])[-1]]), "int"
        elif name == "eye":
            sizes = read.sizes(run, (arguments * 2)[:2]) if arguments else None
        elif name == "tensor":
            tensors.inside(run, [first or NONE])
            sizes, dtype = _literal(run, first)
        else:
            count = integer(arguments[-1]) if arguments and len(arguments) == (3 if name == "linspace" else 1) else None
            sizes = (strides.SOME if count is None or count < 0 else count,)
            if name != "linspace":
                bounds = filter(None, named(arguments, keywords, "start", "end", "step"))
                dtype = "float32" if any(_literal(run, bound)[1] == "float32" for bound in bounds) else "int"
        made = _by_default(run, name, Layout(sizes), dtype, keywords)
        made.tensor.memory.constant = _only_number(first) if name == "tensor" else {"zeros": 0, "ones": 1}.get(name)
        return made

    return model


def _fill(run: Run, name: str, target: Tensor) -> Value:
    if not strides.is_sized(target.layout):  # it may be a buffer that is filled only when it has to grow
        run.unresolved[run.site.node] = run.unknown("its size is not known")
        return tensors.wrap(run, target)
    write = forward.write(session(run).tape, target, "out", name, None)
    forward.replace_all(write, None)
    writes.describe(run, write, [])
    write.resizes, write.same_dtype_and_strides = True, False
    return tensors.wrap(run, target)


def _only_number(data: Value | None) -> float | None:
    return scalar_buffers.constant_in(data.items[0] if type(data) is Sequence and len(data.items) == 1 else data)


def from_tensor(run: Run, name: str, arguments: Arguments, keywords: Keywords) -> Value:
    """`zeros_like(x)`, `x.new_zeros(...)` and their kin."""
    template = arguments[0] if arguments else keywords.get("input")
    tensors.each_tensor(run, template, lambda _: NONE) if not tensors.is_tensor(run, template) else None
    source = tensors.peek(run, template)
    if name in LIKE:
        shape = strides.like(source.layout) if source else strides.UNKNOWN
    elif name == "new_tensor":
        shape = Layout(_literal(run, arguments[1] if len(arguments) > 1 else None)[0])
    else:
        given = arguments[1:2] if name == "new_full" else arguments[1:]
        shape = Layout(read.sizes(run, given) if given and name != "new" else None)
    made = make(run, name, shape, source.dtype if source else None, keywords, source.device if source else None)
    if source and session(run).tape.transforms:
        transforms.inherit(session(run).tape, made.tensor, [source])
    return made


def _is_numpy(run: Run, name: str, data: Unknown) -> bool:
    makers = (session(run).made_by.get(each, "") for each in stand_ins.lineage(data))
    return name == "from_numpy" or (name in ("as_tensor", "asarray") and any(m.startswith("numpy.") for m in makers))


def _array_dtype(array: Unknown) -> str | None:
    """The one that the call which made a NumPy array names."""
    site = array.site
    if site is None or array.parent is not None or type(site.node) is not ir.Call:
        return None
    given = (site.keywords or {}).get("dtype") or next(
        iter(site.arguments if last_name(site.node) == "astype" else ()), None
    )
    name = given.name.removeprefix("numpy.") if type(given) is External else string(given) or ""
    return read.DTYPES[name] if name in ("float16", "float32", "float64") else None


def _converted(run: Run, name: str, array: Tensor, dtype: str) -> Value:
    copy = make(run, name, array.layout, dtype, {}, array.device)
    if array.dtype in (None, "float"):  # it may have that dtype already
        session(run).may_alias(copy.tensor, array)
    return copy


def _shared(name: str, device: Device = None) -> Model:
    """Constructors that take a tensor or an array over without copying it. The typed ones have their own device."""

    def model(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
        data = arguments[0] if arguments else keywords.get("data")
        stand_ins.note_escape([data])
        default = read.DTYPES.get(name.removesuffix("Tensor").lower()) or ("float32" if name == "Tensor" else None)
        is_plain = keywords.keys() <= {"data"}
        if type(data) is Unknown and data.as_tensor is None and is_plain and _is_numpy(run, name, data):
            owner = make(run, name, strides.UNKNOWN, _array_dtype(data), {}, "cpu").tensor
            data.as_tensor = TensorValue(forward.detached(session(run).tape, owner, "numpy", "numpy"), run.tick())
        if (array := tensors.as_array(data)) is not None:
            taken = forward.detached(session(run).tape, array.tensor, name, "data")
            if default and taken.dtype != default:
                return _converted(run, name, taken, default)
            data = tensors.wrap(run, taken)
        if tensors.is_tensor(run, data) and read.flag(run, keywords.get("requires_grad")):
            return calls.call_method(run, model(run, [data or NONE], {}), "requires_grad_", [], {})
        if tensors.is_tensor(run, data):
            settings = {"device": Const(device), **keywords} if device else keywords
            return tensors.each_tensor(run, data, lambda source: casts.to(run, "to", source, [], settings))
        sizes, dtype = _literal(run, data)
        if default and (len(arguments) > 1 or integer(data) is not None):
            sizes, data = read.sizes(run, arguments), None
        made = _by_default(run, name, Layout(sizes), default or dtype, keywords)
        if device:
            made.tensor.dtype, made.tensor.device = default, device
        made.tensor.memory.constant = _only_number(data)
        return made

    return model


def _leaf(name: str, default: Guard) -> Model:
    def model(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
        data, wanted = named(arguments, keywords, "data", "requires_grad")
        source = next((tensor for _, tensor in tensors.uses(run, data, prove=True)), None)
        if source is None or source.memory.unknown_source is not None:
            tensor = make(run, name, source.layout if source else strides.UNKNOWN, None, {}).tensor
        else:
            tensor = forward.detached(session(run).tape, source, name)
        tensor.is_parameter = name == "Parameter"
        if tensor.is_parameter and tensor.device == "cpu":
            tensor.device = None  # it moves with its module
        forward.make_leaf(session(run).tape, tensor, read.flag(run, wanted, default))
        return TensorValue(tensor, run.tick())

    return model


tensors.TENSOR.construct = _shared("Tensor")
tensors.VARIABLE.construct = _leaf("Variable", NEVER)
tensors.PARAMETER.construct = _leaf("Parameter", ALWAYS)
MODELS: dict[str, Model] = {
    **{
        f"torch.{name}": _factory(name)
        for name in (*SIZED, "full", "randint", "eye", "tensor", "arange", "linspace", "randperm")
    },
    **{f"torch.{name}": _shared(name) for name in casts.FROM_ARRAYS},
    **{f"torch.{name}": _shared(name, "cpu") for name in TYPED},
    **{f"torch.cuda.{name}": _shared(name, "cuda") for name in TYPED},
}
