"""torch's own layers, built from the table's rows."""

from __future__ import annotations

import functools

from gradlint.autograd import forward, strides
from gradlint.autograd.strides import Layout
from gradlint.interpret import attributes, calls, classes, conditions, containers
from gradlint.interpret.calls import Spread, named
from gradlint.interpret.choices import each, on_paths, or_else
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Choice,
    Class,
    Descriptor,
    Function,
    Instance,
    Keywords,
    Model,
    Native,
    Unknown,
    Value,
    constant,
    integer,
    number,
    string,
)
from gradlint.model.guards import ALWAYS
from gradlint.operators import table
from gradlint.operators.rows import Layer, Saved
from gradlint.torch_api import arguments as read
from gradlint.torch_api import functions, operations, tensors
from gradlint.torch_api.operations import Call
from gradlint.torch_api.overlay import factories, module_tensors, modules, refiners, views
from gradlint.torch_api.session import session

MAX_WEIGHTS = 8
"""A layer with more, such as a whole transformer, gets one parameter that stands for all."""
SETTINGS = (
    "batch_first", "beta", "bidirectional", "dilation", "inplace", "kernel_size", "label_smoothing", "max_norm", "mode",
    "norm_first", "output_size", "p", "padding", "padding_mode", "reduction",
)  # fmt: skip
PER_DIMENSION = ("dilation", "kernel_size", "output_padding", "padding", "stride")
"""A convolution keeps these as tuples."""
FAMILIES = {"_BatchNorm": "BatchNorm", "_InstanceNorm": "InstanceNorm", "_ConvNd": "Conv", "_Loss": "Loss"}
BASES = {name: Class(name, (modules.MODULE,)) for name in FAMILIES}
OTHER_BASE = Class("Module", (modules.MODULE,), opaque=True)
"""For torch's other abstract modules, whose own weights and settings are not known."""
SCRIPTED = Class("ScriptModule", (modules.MODULE,))
STAND_INS = {"_BatchNorm": "BatchNorm2d", "_InstanceNorm": "InstanceNorm2d"}


def _collapsed(row: Layer) -> Layer:
    def rename(names: frozenset[str]) -> frozenset[str]:
        return frozenset("self.weight" if name.startswith("self.") else name for name in names)

    forms = []
    for form in row.forward.forms:
        own = (Saved("self.weight", rename(form.grad_from), True),)
        saves = tuple(saved._replace(when=rename(saved.when)) for saved in form.saves if "." not in saved.operand)
        forms.append(form._replace(grad_from=rename(form.grad_from), saves=own + saves))
    return row._replace(weights=("weight",), forward=row.forward._replace(forms=tuple(forms)))


def _initialize(name: str, row: Layer, run: Run, layer: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    known = next((at for at, value in enumerate(arguments) if type(value) is Spread), len(arguments))
    given = {**dict(zip(row.arguments, arguments[:known], strict=False)), **keywords}
    values: Keywords = {key: constant(value) for key, value in row.defaults.items()}
    for key, value in given.items():
        fallback = values.get(key, NONE)
        values[key] = or_else(run, value, lambda: fallback) if type(value) is Choice else value  # noqa: B023
    for key in PER_DIMENSION if name.removeprefix("Lazy").startswith("Conv") else ():
        if key in values:
            values[key] = each(run, values[key], functools.partial(_per_dimension, run, int(name[-2])))
    plain = FALSE in (values.get("affine"), values.get("elementwise_affine"))
    is_unbiased = values.get("bias") is FALSE
    placed: Keywords = {key: given[key] for key in ("device", "dtype") if key in given}
    for weight in row.weights:
        absent = plain or ("bias" in weight and is_unbiased)
        shape = strides.UNKNOWN
        values.pop(weight, None)  # `bias` is an argument too, and `parameters()` goes by the order of the attributes
        if name == "Linear":
            sizes = [values.get("out_features", NONE), values.get("in_features", NONE)]
            shape = Layout((read.sizes(run, sizes) or ())[: 1 + (weight == "weight")])
        elif weight == "weight" and name.startswith("Conv"):
            shape = strides.with_rank(shape, int(name[-2]) + 2)
        values[weight] = NONE if absent else factories.weight(run, shape, keywords=placed)
    if name.startswith("Embedding"):
        wanted = conditions.boolean(run, run.logic.negate(read.flag(run, given.get("_freeze"))))
        if wanted is not TRUE or read.given(given.get("_weight")):
            data = given["_weight"] if read.given(given.get("_weight")) else values["weight"]
            values["weight"] = calls.call(run, tensors.PARAMETER, [data, wanted], {})
    for buffer in row.buffers if values.get("track_running_stats") is not FALSE else ():
        values[buffer] = factories.held(run, name, strides.UNKNOWN, None, {"device": given.get("device", NONE)})
        modules.state_of(layer).buffers.add(buffer)
    if name == "MultiheadAttention":  # it reads the weights of this submodule, and never calls it
        own = {key: values.pop(f"out_proj.{key}") for key in ("weight", "bias")}
        values["out_proj"] = Instance(find("Linear") or modules.MODULE, run.guard, run.clock, run.site, own)
    if run.guard == layer.born:
        layer.attributes.update(values)
    else:
        for key, value in values.items():
            attributes.put(run, layer, key, value)
    is_composite = name.startswith(("Multihead", "Transformer"))
    if row.weights and not is_composite and type(classes.lookup(run, layer.cls, "reset_parameters")) is Function:
        calls.call_method(run, layer, "reset_parameters", [], {})
    return NONE


def _per_dimension(run: Run, count: int, value: Value) -> Value:
    is_number = integer(value) is not None or (type(value) is Unknown and value.kind == "number")
    return containers.sequence(run, "tuple", [value] * count) if is_number else value


def _rank_of(name: str) -> int | None:
    spatial = name.endswith(("2d", "3d")) or name in ("Conv1d", "ConvTranspose1d")
    return int(name[-2]) + 2 if spatial else None


def _spatial(run: Run, rank: int, given: Value, settings: Keywords) -> Layout | None:
    """The result of a layer for images. None for an unbatched one, which keeps its input's rank."""
    source = tensor.layout if (tensor := tensors.peek(run, given)) else strides.UNKNOWN
    if strides.rank(source) not in (None, rank):
        return None
    sides = read.integers(run, settings.get("output_size")) or [strides.SOME]
    sizes = (strides.SOME, integer(settings.get("out_channels")) or strides.SOME, *(sides * rank)[: rank - 2])
    kernel = tensors.peek(run, settings.get("weight"))
    return strides.in_format_of(strides.in_format_of(Layout(sizes), source), kernel.layout if kernel else source)


def _held(run: Run, layer: Instance, key: str) -> Value:
    """A weight or a buffer, which may be a submodule's or be computed by a property. None if the layer lacks it."""
    path, _, name = key.rpartition(".")
    if key not in layer.attributes and type(child := layer.attributes.get(path)) is Instance:
        return _held(run, child, name)
    return attributes.get(run, layer, key) if key in layer.attributes else NONE


def _update_statistics(run: Run, name: str, bound: Keywords) -> None:
    """A norm in training mode writes its running statistics, with no change of version."""
    tape = session(run).tape
    for _, buffer in tensors.uses(run, bound.get("self.running_var")):
        if tape.transforms or any(save.read and not save.node.was_run for save in buffer.memory.saves[-2:]):
            write = forward.overwrite(tape, buffer, "layer", name, bumps=False)
            forward.note_values(tape, write, tensors.uses(run, bound.get("input")))


def _reset(kinds: str, operation: str, run: Run, layer: Instance, *_: object) -> Value:
    module_tensors.rewrite_all(run, layer, kinds, operation)
    return NONE


def _forward(name: str, row: Layer, run: Run, layer: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    state, own = session(run), layer.attributes
    bound = operations.bind(row.forward, arguments, keywords)
    value = bound.get("input", NONE)
    if own.get("return_indices") is TRUE and (pool := functions.with_indices(name)):
        return pool(run, [value], {}, True)
    if other := refiners.unmeasured(row.assumes, own) or refiners.unmeasured(row.forward.assumes, bound):
        return run.library.unknown_call(NONE, arguments, keywords, f"`{name}` is not measured with this `{other}`")
    if name[:-2] == "Conv" and type(classes.lookup(run, layer.cls, "_conv_forward")) is Function:
        parameters = (attributes.get(run, layer, key) for key in ("weight", "bias"))
        return calls.call_method(run, layer, "_conv_forward", [value, *parameters], {})
    if name == "Identity":
        return value
    if name in ("Flatten", "Unflatten"):
        model = views.flatten if name == "Flatten" else views.unflatten
        given = [own.get(key, NONE) for key in row.arguments[:2]]
        return tensors.each_tensor(run, value, lambda source: model(run, name, source, given, {}))
    for key in (*row.weights, *row.buffers):
        if (held := _held(run, layer, key)) is not NONE:
            bound[f"self.{key}"] = held
    for key in SETTINGS:
        if key in own:
            bound[key] = own[key]
    outer, state.layer = state.layer, layer
    call = Call(name, "layer")
    if "Dropout" in name:
        result = refiners.dropout(run, {**bound, "training": attributes.get(run, layer, "training")}, call)
    else:
        refine = refiners.refiner(name)
        call = refine(run, bound, call) if refine else call
        if row.buffers and (training := read.flag(run, attributes.get(run, layer, "training"))):
            if own.get("track_running_stats") is not FALSE and number(own.get("momentum")) != 0:
                on_paths(run, training, lambda: _update_statistics(run, name, bound))
        elif row.buffers:
            call = call._replace(reads_statistics=True)
        rank, source = _rank_of(name), tensors.peek(run, value)
        if rank and ("Conv" in name or "Pool" in name or not (call.layout or (source and source.layout.sizes))):
            call = call._replace(layout=_spatial(run, rank, value, own))
        operands = {key: item for key, item in bound.items() if key not in SETTINGS or key == "inplace"}
        result = functions.with_flag(run, row.forward, row.in_place, operands, call, "layer")
        given_weights = [own.get(key, NONE) for key in ("weight", "pos_weight") if name.endswith("Loss")]
        for _, weights in tensors.inside(run, given_weights):
            state.doubt(weights.memory)  # a loss saves them, or the copy that a move of it has made
    state.layer = outer
    return result


def _drop_statistics(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    root = named(arguments, keywords, "root")[0] or NONE
    for _, _, layer in modules.walk(run, root) if type(root) is Instance else ():
        for buffer in modules.state_of(layer).buffers if layer.cls.inherits(find("_BatchNorm") or layer.cls) else ():
            attributes.put(run, layer, buffer, NONE)
    return root


def _convolve(name: str, run: Run, layer: Instance, arguments: Arguments, keywords: Keywords) -> Value:
    convolve, pad = functions.find(f"F.{name.lower()}"), functions.find("F.pad")
    if pad and arguments and string(mode := layer.attributes.get("padding_mode", NONE)) not in (None, "zeros"):
        padding = run.unknown("it is a layer's padding", "sequence")
        arguments = [pad(run, [arguments[0], padding], {"mode": mode}, True), *arguments[1:]]
    return (
        convolve(run, arguments, keywords, True)
        if convolve
        else run.library.unknown_from(arguments, "it is not modelled")
    )


def _pretrained(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    cls = arguments[0]
    assert type(cls) is Class
    given, freeze = named(arguments[1:], keywords, "embeddings", "freeze")
    wanted = conditions.boolean(run, run.logic.negate(read.flag(run, freeze, ALWAYS)))
    weight = calls.call(run, tensors.PARAMETER, [given or NONE, wanted], {})
    settings = {name: value for name, value in keywords.items() if name in SETTINGS}
    return Instance(cls, run.guard, run.clock, run.site, {"weight": weight, **settings})


@functools.cache
def find(name: str) -> Class | None:
    row = table.layer(STAND_INS.get(name, name))
    if row is None:
        return BASES.get(name) or (OTHER_BASE if name.startswith("_") or name.endswith("Base") else None)
    row = _collapsed(row) if len(row.weights) > MAX_WEIGHTS else row
    methods: dict[str, modules.Method] = {
        "__init__": functools.partial(_initialize, name, row),
        "forward": functools.partial(_forward, name, row),
        "reset_parameters": functools.partial(_reset, "pb", "reset_parameters"),
        "reset_running_stats": functools.partial(_reset, "b", "reset_running_stats"),
    }
    if name.startswith("Conv"):
        methods["_conv_forward"] = functools.partial(_convolve, name)
    base = next((find(base) for base, word in FAMILIES.items() if word in name and base != name), modules.MODULE)
    cls = modules.native_class(name, base, methods)
    if name == "Embedding":
        cls.attributes["from_pretrained"] = Descriptor("classmethod", Native("from_pretrained", _pretrained))
    if name == "SyncBatchNorm":
        cls.attributes["convert_sync_batchnorm"] = Native(
            name, lambda _, given, own: named(given, own, "module")[0] or NONE
        )
    return cls


MODELS: dict[str, Model] = {"torch.func.replace_all_batch_norm_modules_": _drop_statistics}
