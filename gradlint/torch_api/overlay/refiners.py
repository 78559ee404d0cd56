"""Operators whose saves depend on strides or on settings."""

from __future__ import annotations

import functools
from collections.abc import Callable
from itertools import cycle

from gradlint.autograd import forward, regions, signs, strides
from gradlint.autograd.state import Tensor
from gradlint.autograd.strides import Layout
from gradlint.interpret import conditions, containers
from gradlint.interpret.choices import cases, on_paths
from gradlint.interpret.run import Run
from gradlint.interpret.values import FALSE, NONE, TRUE, Const, Keywords, Sequence, Unknown, Value, number, string
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.torch_api import arguments as read
from gradlint.torch_api import devices, operations, tensors
from gradlint.torch_api.autocast import LOW
from gradlint.torch_api.operations import Call
from gradlint.torch_api.overlay import products
from gradlint.torch_api.session import session

DROPOUT_NOTE = "dropout returns its input when its rate is 0 and in eval mode"
MODELLED_SETTINGS = (
    "batch_first", "bidirectional", "copy", "dtype", "max_norm", "need_weights", "norm_first", "padding_mode",
)  # fmt: skip
DISTANCES = ("l1loss", "mseloss", "smoothl1loss", "huberloss")
Refiner = Callable[[Run, Keywords, Call], Call]


def unmeasured(assumes: tuple[tuple[str, object], ...], given: Keywords) -> str | None:
    """A setting that is known to differ from the one that the row was measured with, and that has no model here."""
    for name, default in assumes:
        value = given.get(name)
        if name not in MODELLED_SETTINGS and type(value) is Const and value.value != default:
            return name
    return None


def either(run: Run, condition: Guard, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    sides: list[tuple[Guard, Value]] = [(condition, TRUE), (run.logic.negate(condition), FALSE)]
    sides = [side for side in sides if run.under(side[0])] or sides[:1]
    return cases(run, sides, lambda side: then() if side is TRUE else otherwise())


def dropout(run: Run, bound: Keywords, call: Call) -> Value:
    state, value = session(run), bound.get("input", NONE)
    by_default = NEVER if call.name.endswith("alpha_dropout") else ALWAYS
    rate, training = bound.get("p", Const(0.5)), read.flag(run, bound.get("training", bound.get("train")), by_default)

    def unchanged() -> Value:
        for _, tensor in tensors.uses(run, value, prove=True):
            tensor.memory.notes = (DROPOUT_NOTE,)
        return value

    if (type(rate) is Const and not rate.value) or not run.under(training):
        return unchanged()
    if training != state.training and training != ALWAYS:
        return either(run, training, lambda: dropout(run, {**bound, "training": TRUE}, call), unchanged)

    def copying() -> Value:
        positive = conditions.compare(run, ">", rate, Const(0))
        if run.logic.implies(run.guard, positive) or run.logic.implies(run.guard, read.flag(run, rate)):
            result = operations.apply(run, operations.row_of("F.dropout"), {"input": value}, call)
            if type(result) is tensors.TensorValue and (found := tensors.uses(run, value)):
                result.tensor.memory.in_eval = found[0][1]
            return result
        return unchanged()

    in_place = read.flag(run, bound.get("inplace"))
    return either(
        run, in_place, lambda: operations.apply(run, operations.row_of("F.dropout_"), {"input": value}, call), copying
    )


def _scattered(run: Run, bound: Keywords, *names: str) -> frozenset[str]:
    return frozenset(name for name in names if not tensors.every(run, bound.get(name), tensors.is_dense))


def _may_copy(*names: str) -> Refiner:
    """For an operator that copies a scattered operand for some sizes and settings, and saves it for others."""

    def refine(run: Run, bound: Keywords, call: Call) -> Call:
        scattered = _scattered(run, bound, *names)
        for _, tensor in (use for name in sorted(scattered) for use in tensors.uses(run, bound[name])):
            session(run).doubt(tensor.memory)
        return call._replace(unsaved=scattered)

    return refine


def convolution(run: Run, bound: Keywords, call: Call) -> Call:
    operations.note_activation(run, bound.get("input"))
    padding, source = string(bound.get("padding_mode")), tensors.peek(run, bound.get("input"))
    is_mirrored = padding in ("reflect", "replicate")  # the padding saves the input, but only for the input's gradient
    if is_mirrored:
        call = call._replace(uncast=frozenset({"input"}))
    if padding == "circular" or (is_mirrored and source and not source.base.needs) or _pads_unevenly(run, bound):
        call = call._replace(unsaved=frozenset({"input"}))
    sizes, spatial = tensors.sizes_of(run, bound.get("input")), call.name[-2]
    is_unbatched = sizes is not None and str(len(sizes) - 1) == spatial  # it gets a batch dimension, and loses it again
    shape = strides.in_format_of(Layout((strides.SOME,) * len(sizes)), source.layout) if source and sizes else None
    return call._replace(saves_views=True, gives_view=is_unbatched, layout=shape)


def _pads_unevenly(run: Run, bound: Keywords) -> bool:
    """The kernel pads both sides alike, so what one side has more is added to a copy."""
    if string(bound.get("padding")) != "same":
        return False
    kernel = read.integers(run, bound.get("kernel_size")) or (tensors.sizes_of(run, bound.get("weight")) or ())[2:]
    dilation = read.integers(run, bound.get("dilation", Const(1)))
    if dilation is None and any(size % 2 == 0 for size in kernel):
        for _, tensor in tensors.uses(run, bound.get("input")):
            session(run).doubt(tensor.memory)
    return any(size > 0 and step * (size - 1) % 2 for size, step in zip(kernel, cycle(dilation or [1])))


def _by_mode(saving: tuple[str, ...], default: str) -> Refiner:
    def refine(_: Run, bound: Keywords, call: Call) -> Call:
        mode = string(bound["mode"]) if "mode" in bound else default
        return call._replace(sure=None if mode is None else mode in saving)

    return refine


def _gumbel(run: Run, bound: Keywords, call: Call) -> Call:
    """The soft sample is the result of a softmax. The hard one is computed from that."""
    hard = read.flag(run, bound.get("hard"))
    return _activation(run, bound, call._replace(sure=None if hard > ALWAYS else not hard))


def _adaptive_pool(run: Run, bound: Keywords, call: Call) -> Call:
    """To a size of 1 it is a mean."""
    given, sizes = bound.get("output_size"), tensors.sizes_of(run, bound.get("input"))
    if _is_one(run, given):
        spatial = int(call.name[-2])
        return call._replace(sure=False, layout=Layout((*sizes[:-spatial], *[1] * spatial)) if sizes else None)
    is_known = read.integers(run, given) is not None or NONE in (containers.exact(run, given) or ())
    return call._replace(sure=is_known or None)


def _is_one(run: Run, size: Value | None) -> bool:
    return set(read.integers(run, size) or ()) == {1}


def _resize(run: Run, bound: Keywords, call: Call) -> Call:
    if _is_one(run, bound.get("size")):
        return call._replace(sure=False)
    return _by_mode(("area",), "nearest")(run, bound, call)


def _pad(run: Run, bound: Keywords, call: Call) -> Call:
    """A circular padding fills a new tensor, whatever the format of its input."""
    if string(bound.get("mode")) == "circular" and (sizes := tensors.sizes_of(run, bound.get("input"))):
        call = call._replace(layout=Layout((strides.SOME,) * len(sizes)))
    return _by_mode(("reflect", "replicate"), "constant")(run, bound, call)


def _attention(run: Run, bound: Keywords, call: Call) -> Call:
    """A fused kernel saves everything. It takes 4-D inputs, and on the CPU neither dropout nor a learnt mask."""
    rate, sizes = bound.get("dropout_p", FALSE), tensors.sizes_of(run, bound.get("query"))
    may_fuse = (sizes is None or len(sizes) == 4) and bool(run.under(session(run).fused_attention))
    may_fuse &= all(
        tensors.every(run, bound.get(name), _has_dense_rows) for name in ("query", "key", "value", "attn_mask")
    )
    if _is_on_cuda(run, bound.get("query")) and sizes:
        # CUDA's kernels need aligned rows, and only those for low precision take fewer heads of keys.
        is_wide = not session(run).autocast and tensors.every(
            run, bound["query"], lambda query: query.dtype == "float32"
        )
        is_grouped = bool(read.flag(run, bound.get("enable_gqa"))) and tensors.sizes_of(run, bound.get("key")) != sizes
        may_fuse &= not (is_wide and (is_grouped or max(sizes[-1], 0) % 4))
        for _, mask in tensors.uses(run, bound.get("attn_mask")):
            session(run).doubt(mask.memory)
    learnt = forward.needs(session(run).tape, tensors.uses(run, bound.get("attn_mask")))
    fused = may_fuse and not (type(rate) is Const and rate.value) and not run.logic.implies(run.guard, learnt)
    copied = (
        []
        if fused or tensors.every(run, bound.get("value"), lambda v: products.batches(v) and v.dtype not in LOW)
        else ["value"]
    )
    copied += (
        []
        if tensors.every(run, bound.get("attn_mask"), lambda mask: mask.dtype not in (None, "bool"))
        else ["attn_mask"]
    )
    shape = strides.permuted(Layout((strides.SOME,) * 4), (0, 2, 1, 3)) if fused else Layout(sizes)
    if fused and tensors.every(run, bound.get("query"), tensors.is_dense):
        shape = Layout((strides.SOME,) * 4)
    has_kernel = may_fuse and not read.flag(run, bound.get("enable_gqa"))
    return call._replace(has_kernel=has_kernel, sure=fused, unsaved=frozenset(copied), layout=shape, saves_views=True)


def _is_on_cuda(run: Run, value: Value | None) -> bool:
    tensor = tensors.peek(run, value)
    return tensor is not None and devices.kind_of(tensor.device) == "cuda"


def _has_dense_rows(tensor: Tensor) -> bool:
    sizes = tensor.layout.sizes
    return not sizes or sizes[-1] == 1 or strides.strides_of(tensor.layout)[-1] == 1


def loss(run: Run, bound: Keywords, call: Call) -> Call:
    reduction = string(bound["reduction"]) if "reduction" in bound else "mean"
    is_distance = call.name.replace("_", "").lower() in DISTANCES
    if not is_distance:  # which takes its operands either way round
        operations.note_activation(run, bound.get("input"))
    one, other = (tensors.peek(run, bound.get(name)) if is_distance else None for name in ("input", "target"))
    cancels = one is not None and other is not None and regions.are_one(one, other)
    if read.flag(run, bound.get("label_smoothing")) and not tensors.every(run, bound.get("target"), _may_be_labels):
        call = call._replace(unsaved=frozenset({"target"}))  # probabilities are smoothed into a new tensor
    elif is_distance and number(bound.get("beta")) == 0:
        call = call._replace(unsaved=frozenset({"input", "target"}))  # it is then the L1 loss of their difference
    elif signs.plain(call.name).removesuffix("loss") in ("nll", "crossentropy") and not _has_nll_kernel(run, bound):
        call = call._replace(unsaved=_scattered(run, bound, "input", "target"))
    return call._replace(layout=strides.UNKNOWN if reduction in (None, "none") else strides.SCALAR, cancels=cancels)


def _has_nll_kernel(run: Run, bound: Keywords) -> bool:
    """Rows and images have one. Other scores are made contiguous, with their labels, and viewed as images."""
    found = ((tensors.peek(run, bound.get(name)), fewer) for name, fewer in (("input", 0), ("target", 1)))
    layouts = [(tensor.layout, fewer) for tensor, fewer in found if tensor]
    known = [len(each.sizes) + fewer for each, fewer in layouts if each.sizes is not None]
    least = [len(strides.guessed(each, 1).sizes or ()) + fewer for each, fewer in layouts]
    return max(known or least, default=2) in (1, 2, 4)


def _may_be_labels(tensor: Tensor) -> bool:
    return tensor.dtype in (None, "int")


def _embedding(run: Run, bound: Keywords, call: Call) -> Call:
    tape, limit = session(run).tape, bound.get("max_norm")
    if read.given(limit) and type(limit) is not Unknown:
        for guard, weight in tensors.uses(run, bound.get("weight") or bound.get("self.weight")):
            on_paths(run, guard, lambda: forward.overwrite(tape, weight, "function", call.name))  # noqa: B023
    sizes = tensors.sizes_of(run, bound.get("input"))
    rows = tensors.peek(run, bound.get("weight") or bound.get("self.weight"))
    shape = None if sizes is None or call.name.lower() != "embedding" else Layout((*sizes, strides.SOME))
    return call._replace(layout=shape, dtype=(rows.dtype if rows else None) or "float32")


def sequence_layer(run: Run, bound: Keywords, call: Call) -> Call:
    """With `batch_first` the input is transposed, and so copied on its way into the first product."""
    inputs = ("input", "query", "key", "value", "src", "tgt", "memory")
    for name in inputs:
        operations.note_activation(run, bound.get(name))
    test = _folds_by_time if read.flag(run, bound.get("batch_first")) else products.folds
    copied = {name for name in inputs if not tensors.every(run, bound.get(name), test)}
    return call._replace(unsaved=frozenset(copied))


def _transformer(run: Run, bound: Keywords, call: Call) -> Call:
    """Its norms take any layout, and autocast copies nothing for them that is float32 already."""
    call = sequence_layer(run, bound, call)
    first = {"src", "tgt"} if read.flag(run, bound.get("norm_first")) == ALWAYS else set()
    for _, tensor in (use for name in sorted(first) for use in tensors.uses(run, bound.get(name))):
        session(run).doubt(tensor.memory)  # a frozen norm saves it too, which the row of a frozen product does not
    may_widen = session(run).autocast and session(run).autocast_on_cuda
    widened = {
        name for name in first if may_widen and not tensors.every(run, bound.get(name), lambda t: t.dtype == "float32")
    }
    return call._replace(unsaved=call.unsaved - first | widened, uncast=frozenset({"self.weight", *first}))


def _attention_layer(run: Run, bound: Keywords, call: Call) -> Call:
    """Weights that are not averaged are a view of what its softmax, or its product with the values, has saved."""
    for _, mask in tensors.uses(run, bound.get("attn_mask")) if bound.get("need_weights", TRUE) is not TRUE else ():
        session(run).doubt(mask.memory)  # without weights, a fused kernel may save it
    call = _transposing(run, bound, sequence_layer(run, bound, call), "query")
    return call._replace(saves_last=bound.get("average_attn_weights") is FALSE)


def _transposing(run: Run, bound: Keywords, call: Call, name: str) -> Call:
    """With `batch_first` it works by time all the same, and transposes its output."""
    source = tensors.peek(run, bound.get(name))
    sizes = strides.with_rank(source.layout if source else strides.UNKNOWN, 3).sizes or ()
    if read.flag(run, bound.get("batch_first")) != ALWAYS or len(sizes) != 3:
        return call
    return call._replace(first_layout=strides.transposed(Layout((sizes[1], sizes[0], strides.SOME)), 0, 1))


def _folds_by_time(tensor: Tensor) -> bool:
    sizes = tensor.layout.sizes
    return sizes is not None and (len(sizes) == 2 or (len(sizes) == 3 and strides.mergeable(tensor.layout, (1, 0))))


def _recurrent(run: Run, bound: Keywords, call: Call) -> Call:
    """The row of an LSTM is that of oneDNN, which every CPU has for float32 alone. Two directions are joined anew."""
    call = _transposing(run, bound, sequence_layer(run, bound, call), "input")
    unsaved = {"result"} if read.flag(run, bound.get("bidirectional")) else set()
    given = (bound.get("input"), bound.get("self.weight_ih_l0"))
    if not all(tensors.every(run, each, lambda tensor: tensor.dtype not in ("float64", *LOW)) for each in given):
        unsaved = {"result", "self.bias_ih_l0", "self.bias_hh_l0"}
    return call._replace(has_kernel=bool(run.under(session(run).cudnn)), unsaved=call.unsaved | unsaved)


def _lstm_cell(run: Run, bound: Keywords, call: Call) -> Call:
    state = containers.exact(run, bound.get("hx"))
    gated = state[1] if state and len(state) == 2 else None
    uncast = frozenset(() if session(run).autocast_on_cuda else {"gated"})
    call = call._replace(sure=True, gated=gated, uncast=uncast, has_kernel=True)
    return _gated_cell(run, {**bound, "hx": gated or NONE}, call)


def _gated_cell(run: Run, bound: Keywords, call: Call) -> Call:
    """The CPU's autocast lowers only the products, so the state, or the zeros made like the input, widen the result."""
    state = tensors.peek(run, bound.get("hx")) or tensors.peek(run, bound.get("input"))
    is_wide = state is not None and state.dtype == "float32" and not session(run).autocast_on_cuda
    return call._replace(dtype="float32") if is_wide and session(run).autocast else call


def _join(run: Run, bound: Keywords, call: Call) -> Call:
    parts = containers.exact(run, bound.get("tensors"))
    shapes = [tensors.sizes_of(run, part) for part in parts or ()]
    first, dims = shapes[0] if shapes else None, read.integers(run, bound.get("dim", Const(0)))
    if (
        first is None
        or not dims
        or not -len(first) - (call.name == "stack") <= dims[0] < len(first) + (call.name == "stack")
    ):
        return call
    sizes = list(first)
    if call.name == "stack":
        sizes.insert(dims[0] % (len(first) + 1), len(shapes))
    else:
        lengths = [shape[dims[0]] if shape and len(shape) == len(first) else strides.SOME for shape in shapes]
        sizes[dims[0]] = sum(lengths) if min(lengths) >= 0 else strides.SOME
    found = [tensor for part in parts or () if (tensor := tensors.peek(run, part))]
    formats = {strides.in_format_of(Layout(tuple(sizes)), each.layout) for each in found}
    return call._replace(layout=formats.pop() if len(formats) == 1 and call.name != "stack" else Layout(tuple(sizes)))


def _batch_norm(run: Run, bound: Keywords, call: Call) -> Call:
    """The function is told its mode. In training its backward pass keeps the statistics, and does not read them."""
    is_trained = bool(run.under(read.flag(run, bound.get("training"))))
    return _norm_of_images(run, bound, call._replace(ignores_statistics=is_trained))


def _norm_of_images(run: Run, bound: Keywords, call: Call) -> Call:
    """cuDNN's batch norm copies a scattered input, unless that is channels-last. It takes no matrix or half weights."""
    source, weight = tensors.peek(run, bound.get("input")), bound.get("self.weight") or bound.get("weight")
    if not (source and _is_on_cuda(run, bound["input"]) and strides.rank(source.layout) != 2):
        return _activation(run, bound, call)
    is_dense = strides.is_contiguous(source.layout) or not strides.is_contiguous(
        strides.in_format_of(Layout(source.layout.sizes), source.layout)
    )
    if not is_dense and tensors.every(run, weight, lambda tensor: tensor.dtype not in LOW):
        session(run).doubt(source.memory)
        call = call._replace(unsaved=frozenset({"input"}))
    return _activation(run, bound, call)


def _norm(run: Run, bound: Keywords, call: Call) -> Call:
    """The norms that go by singular values save those, and not the matrix."""
    order, dim = bound.get("ord") or bound.get("p"), bound.get("dim")
    reduced = read.integers(run, dim) if read.given(dim) else tensors.sizes_of(run, bound.get("input"))
    is_matrix = call.name == "matrix_norm" or len(reduced or ()) == 2
    if string(order) == "nuc":
        call = call._replace(unsaved=frozenset({"input", "result"}))
    elif "ord" in bound and is_matrix and number(order) in (2, -2):
        call = call._replace(unsaved=frozenset({"input"}))
    return _activation(run, bound, call)


def _clamp(run: Run, bound: Keywords, call: Call) -> Call:
    """Beside a number, a tensor can only be one of no dimensions, and is taken as a number too."""
    has_number = any(number(bound.get(name)) is not None for name in ("min", "max"))
    return call._replace(unsaved=frozenset({"min", "max"})) if has_number else call


def _tensordot(run: Run, bound: Keywords, call: Call) -> Call:
    """Dimensions that are named may have to be moved, which copies."""
    if type(bound.get("dims")) is not Sequence:
        return _may_copy("b")(run, bound, call)
    moved = [name for name in "ab" if len(tensors.sizes_of(run, bound.get(name)) or ()) not in (1, 2)]
    for _, tensor in tensors.inside(run, [bound.get(name, NONE) for name in moved]):
        session(run).doubt(tensor.memory)
    return call._replace(unsaved=frozenset(moved))


def _stft(run: Run, bound: Keywords, call: Call) -> Call:
    """The frames are transformed as rows, and then change places with the frequencies."""
    rank, is_complex = len(tensors.sizes_of(run, bound.get("input")) or ()), bound.get("return_complex") is not FALSE
    sizes = (strides.SOME,) * (rank + 1) + (() if is_complex else (2,))
    frames = -1 if is_complex else -2
    return call._replace(layout=strides.transposed(Layout(sizes) if rank else strides.UNKNOWN, frames - 1, frames))


def _activation(run: Run, bound: Keywords, call: Call) -> Call:
    operations.note_activation(run, bound.get("input"))
    return call


@functools.cache
def refiner(name: str) -> Refiner | None:
    """For a function's or a layer's name."""
    plain = name.replace("_", "").lower().removeprefix("lazy")
    if plain in _REFINERS:
        return _REFINERS[plain]
    if plain.startswith("conv") and plain.endswith("d"):
        return convolution
    if plain.startswith("adaptiveavgpool"):
        return _adaptive_pool
    if plain.endswith("loss") or "crossentropy" in plain or plain == "kldiv":
        return loss
    if plain.startswith("transformer"):
        return _transformer
    return _activation if plain.rstrip("123d").endswith(("norm", "softmax", "elu", "sigmoid", "normalize")) else None


_REFINERS: dict[str, Refiner] = {
    **dict.fromkeys(("matmul", "mm", "bmm", "@"), products.matmul),
    **dict.fromkeys(("rnn", "gru", "lstm"), _recurrent),
    **dict.fromkeys(("cat", "concat", "stack"), _join),
    **dict.fromkeys(("interpolate", "upsample"), _resize),
    **dict.fromkeys(("embedding", "embeddingbag"), _embedding),
    **dict.fromkeys(("batchnorm1d", "batchnorm2d", "batchnorm3d", "syncbatchnorm"), _norm_of_images),
    **dict.fromkeys(("clamp", "clip"), _clamp),
    "batchnorm": _batch_norm,
    **dict.fromkeys(("norm", "matrixnorm"), _norm),
    "bilinear": products.bilinear,
    "cdist": _may_copy("x1", "x2"),
    "grucell": _gated_cell,
    "gumbelsoftmax": _gumbel,
    "linear": products.linear,
    "lstmcell": _lstm_cell,
    "multiheadattention": _attention_layer,
    "multiheadattentionforward": sequence_layer,
    "pad": _pad,
    "scaleddotproductattention": _attention,
    "stft": _stft,
    "tensordot": _tensordot,
    "tensorsolve": _may_copy("input"),
}
