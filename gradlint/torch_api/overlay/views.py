"""Operators that give a view, or a view or a copy according to the strides."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from math import prod

from gradlint.autograd import forward, strides
from gradlint.autograd.state import Tensor
from gradlint.autograd.strides import Layout
from gradlint.interpret import containers
from gradlint.interpret.calls import named
from gradlint.interpret.run import Run
from gradlint.interpret.values import NONE, Arguments, External, Keywords, Sequence, Unknown, Value, integer, string
from gradlint.model.guards import ALWAYS
from gradlint.model.limits import LIMITS
from gradlint.torch_api import arguments as read
from gradlint.torch_api import operations, out_of_place, tensors
from gradlint.torch_api.session import session

ViewModel = Callable[[Run, str, Tensor, Arguments, Keywords], Value]


def viewed(run: Run, name: str, source: Tensor, shape: Layout, region: object = None) -> Value:
    tensor = forward.view(session(run).tape, source, shape, name)
    if region is not None:
        tensor.region = (source.region, region)
    if strides.is_expanded(source.layout):
        tensor.place, tensor.operation = source.place, source.operation  # a report names the expansion
    return tensors.wrap(run, tensor)


def copied(run: Run, name: str, source: Tensor, shape: Layout, dtype: str | None = None) -> Value:
    tape = session(run).tape
    node = forward.record(tape, name, [[(ALWAYS, source)]], keeps=False)
    tensor = forward.allocate(tape, shape, dtype or source.dtype, name, node)
    tensor.memory.proven = source.memory.proven
    forward.inherit(tape, tensor, [source])
    return tensors.wrap(run, tensor)


def made_dense(run: Run, name: str, source: Tensor, shape: Layout) -> Value:
    """The copy that the strides call for. A size that is not known could be 1, and then none may be needed."""
    result = copied(run, name, source, shape)
    if not (strides.is_sized(source.layout) and strides.is_sized(shape)) and (made := tensors.peek(run, result)):
        session(run).may_alias(made, source)
    return result


def reshape_to(run: Run, name: str, source: Tensor, sizes: strides.Sizes | None, merged: int | None = None) -> Value:
    old = source.layout.sizes
    if sizes and old and min(old) > 0 and sum(size < 0 for size in sizes) == 1 and 0 not in sizes:
        missing = prod(old) // prod(size for size in sizes if size > 0)
        sizes = tuple(missing if size < 0 else size for size in sizes)
    shape = strides.reshaped(source.layout, sizes, merged)
    if shape is None and name.startswith(("view", "unflatten")):
        out_of_place.note_strides_needed(source.memory)
        shape = strides.SCATTERED if sizes is None else strides.with_rank(strides.SCATTERED, len(sizes))
    if shape is not None:
        return viewed(run, name, source, shape)
    return made_dense(run, name, source, Layout(sizes))


def _reshape(run: Run, name: str, source: Tensor, arguments: Arguments, keywords: Keywords) -> Value:
    given = arguments or list(keywords.values())
    return reshape_to(run, name, source, read.sizes(run, given), _merging(read.listed(run, given) or []))


def _merging(sizes: list[Value]) -> int | None:
    """Which size stands for several dimensions: a product or the -1, if there is just one of these."""
    products = [at for at, size in enumerate(sizes) if type(size) is Unknown and size.is_computed and not size.sum]
    found = products + [at for at, size in enumerate(sizes) if integer(size) == -1]
    return found[0] if len(found) == 1 else None


def _reshape_as(run: Run, name: str, source: Tensor, arguments: Arguments, _: Keywords) -> Value:
    other = tensors.peek(run, arguments[0]) if arguments else None
    return reshape_to(run, name, source, other.layout.sizes if other else None)


def _merged(sizes: strides.Sizes) -> int:
    return prod(sizes) if min(sizes, default=1) >= 0 else -prod(map(abs, sizes))


def flatten(run: Run, name: str, source: Tensor, arguments: Arguments, keywords: Keywords) -> Value:
    start, end = named(arguments, keywords, "start_dim", "end_dim")
    first, last = integer(start) if start else 0, integer(end) if end else -1
    if source.layout.sizes is None and strides.is_contiguous(source.layout):
        known = first is not None and first >= 0 and last == -1
        return viewed(run, name, source, Layout((strides.SOME,) * ((first or 0) + 1) if known else None))
    old = strides.guessed(source.layout, 4)
    sizes = old.sizes or (1,)
    if first is None or last is None or not old.sizes:
        return reshape_to(run, name, source, None if old.sizes else (1,))
    first, last = first % len(sizes), last % len(sizes)
    if first >= last:
        return tensors.wrap(run, source)
    new = (*sizes[:first], _merged(sizes[first : last + 1]), *sizes[last + 1 :])
    known = source.layout.sizes is not None
    if not strides.mergeable(old, range(first, last + 1)):
        return made_dense(run, name, source, Layout(new if known else None))
    steps = strides.strides_of(old)
    inner = next((steps[dim] for dim in range(last, first - 1, -1) if sizes[dim] != 1), 1)
    shape = strides.strided(new, (*steps[:first], inner, *steps[last + 1 :]))
    return viewed(run, name, source, shape if known else strides.SCATTERED)


def _ravel(run: Run, name: str, source: Tensor, *_: object) -> Value:
    """Unlike `flatten`, it copies a vector with gaps."""
    if strides.is_contiguous(source.layout):
        return flatten(run, name, source, [], {})
    return made_dense(run, name, source, Layout((_merged(source.layout.sizes or (strides.SOME,)),)))


def unflatten(run: Run, name: str, source: Tensor, arguments: Arguments, keywords: Keywords) -> Value:
    dim, parts = named(arguments, keywords, "dim", "sizes")
    old, at, inner = source.layout.sizes, integer(dim), read.sizes(run, [parts]) if parts else None
    if not old or at is None or inner is None:
        return reshape_to(run, "unflatten", source, None)
    return reshape_to(run, "unflatten", source, (*old[: at % len(old)], *inner, *old[at % len(old) + 1 :]))


def _transpose(run: Run, name: str, source: Tensor, arguments: Arguments, keywords: Keywords) -> Value:
    first, second = map(integer, named(arguments, keywords, "dim0", "dim1"))
    if first is None or second is None:
        return viewed(run, name, source, strides.SCATTERED)
    return viewed(run, name, source, strides.transposed(source.layout, first, second))


def swap_last(run: Run, name: str, source: Tensor, *_: object) -> Value:
    old = strides.with_rank(source.layout, 2) if name in ("t", "T") else source.layout
    if name == "T":
        return viewed(run, name, source, strides.permuted(old, range(len(old.sizes or ()))[::-1]))
    return viewed(run, name, source, strides.transposed(old, -2, -1))


def _permute(run: Run, name: str, source: Tensor, arguments: Arguments, keywords: Keywords) -> Value:
    order = read.integers(
        run, Sequence("tuple", read.listed(run, arguments or list(keywords.values())) or [], open=False)
    )
    return viewed(run, name, source, strides.permuted(source.layout, order) if order else strides.SCATTERED)


def _unsqueeze(run: Run, name: str, source: Tensor, arguments: Arguments, keywords: Keywords) -> Value:
    dim = integer(named(arguments, keywords, "dim")[0])
    return viewed(run, name, source, strides.UNKNOWN if dim is None else strides.unsqueezed(source.layout, dim))


def _squeeze(run: Run, name: str, source: Tensor, arguments: Arguments, keywords: Keywords) -> Value:
    (given,) = named(arguments, keywords, "dim")
    shape, sizes, dim = source.layout, source.layout.sizes, integer(given)
    if sizes and dim is not None and -len(sizes) <= dim < len(sizes):
        if sizes[dim] <= 1:
            at = dim % len(sizes)
            left, steps = (part[:at] + part[at + 1 :] for part in (sizes, strides.strides_of(shape)))
            shape = Layout(left) if strides.is_contiguous(shape) else strides.strided(left, steps)
    elif sizes and given is None and min(sizes) > 0:
        for at in reversed(range(len(sizes))):
            shape = strides.selected(shape, at) if sizes[at] == 1 else shape
    elif sizes:
        shape = strides.UNKNOWN if strides.is_contiguous(shape) else strides.SCATTERED
    return viewed(run, name, source, shape)


def _expand(run: Run, name: str, source: Tensor, arguments: Arguments, keywords: Keywords) -> Value:
    target: list[int | None] | None = None
    if name == "expand_as":
        other = tensors.peek(run, arguments[0]) if arguments else None
        target = list(other.layout.sizes) if other and other.layout.sizes is not None else None
    elif (items := read.listed(run, arguments or list(keywords.values()))) is not None:
        target = [None if size == -1 else strides.SOME if size is None else size for size in map(integer, items)]
    shape = (
        strides.expanded(strides.UNKNOWN, [strides.SOME]) if target is None else strides.expanded(source.layout, target)
    )
    return viewed(run, name, source, shape)


def meshgrid(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """Each grid is its vector, expanded along the dimensions of the others."""
    vectors = read.listed(run, arguments) or []
    sources = [each for vector in vectors if (each := tensors.peek(run, vector))]
    if len(vectors) < 2 or len(sources) < len(vectors):
        return run.library.unknown_call(NONE, arguments, keywords, "the vectors of `meshgrid` are not all known")
    dims = [*range(len(sources))]
    dims[:2] = (1, 0) if string(keywords.get("indexing")) == "xy" else (0, 1)
    sizes = [(sources[at].layout.sizes or (strides.SOME,))[0] for at in dims]

    def grid(dim: int, source: Tensor) -> Value:
        return viewed(run, "meshgrid", source, strides.strided(sizes, [int(at == dim) for at in range(len(dims))]))

    grids = [tensors.each_tensor(run, vector, partial(grid, dim)) for dim, vector in zip(dims, vectors, strict=True)]
    return containers.sequence(run, "tuple", grids)


def broadcast_tensors(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    sources = [each for value in arguments if (each := tensors.peek(run, value))]
    layouts = [each.layout for each in sources]
    if not arguments or len(sources) < len(arguments) or any(each.sizes is None for each in layouts):
        return run.library.unknown_call(NONE, arguments, keywords, "the shapes that are broadcast are not all known")
    whole = strides.broadcast(layouts).sizes or ()

    def expanded(source: Tensor) -> Value:
        return viewed(run, "broadcast_tensors", source, strides.expanded(source.layout, list(whole)))

    return containers.sequence(run, "tuple", [tensors.each_tensor(run, value, expanded) for value in arguments])


def _narrow(run: Run, name: str, source: Tensor, arguments: Arguments, keywords: Keywords) -> Value:
    dim, start, length = map(integer, named(arguments, keywords, "dim", "start", "length"))
    if dim is None:
        return viewed(run, name, source, strides.SCATTERED, object())
    shape = (
        strides.selected(source.layout, dim)
        if name == "select"
        else strides.narrowed(source.layout, dim, length or strides.FEWER)
    )
    return viewed(run, name, source, shape, object() if start is None else (name, dim, start, length))


def in_format(run: Run, name: str, source: Tensor, keywords: Keywords) -> Tensor:
    """A channels-last `memory_format` copies, unless the tensor has it already, as after a layer that keeps it."""
    given = keywords.get("memory_format", NONE)
    spelt = given.name if type(given) is External else ""
    dense = Layout(source.layout.sizes)
    if spelt == "torch.contiguous_format" and strides.in_format_of(dense, source.layout) != dense:
        return tensors.uses(run, copied(run, name, source, dense))[0][1]
    if not read.given(given) or spelt in ("torch.contiguous_format", "torch.preserve_format"):
        return source
    shape = strides.channels_last(strides.with_rank(source.layout, 5 if spelt.endswith("3d") else 4))
    if shape == source.layout:
        return source
    copy = tensors.uses(run, copied(run, name, source, shape))[0][1]
    session(run).doubt(source.memory)
    session(run).doubt(copy.memory)
    return copy


def _contiguous(run: Run, name: str, source: Tensor, _: Arguments, keywords: Keywords) -> Value:
    if (formatted := in_format(run, name, source, keywords)) is not source:
        return tensors.wrap(run, formatted)
    if strides.is_contiguous(source.layout):
        return tensors.wrap(run, source)
    return made_dense(run, name, source, Layout(source.layout.sizes))


def pieces(
    run: Run, name: str, source: Tensor, shapes: list[Layout] | Layout, limited: bool = True, are_rows: bool = False
) -> Value:
    """The views that a split returns: one for each shape, or any number of one shape."""
    tape, group, numbers = session(run).tape, object(), itertools.count()

    def make() -> Value:
        number = next(numbers)
        shape = shapes[number] if isinstance(shapes, list) else shapes
        tensor = forward.view(tape, source, shape, name, (group, number) if limited else None)
        tensor.region = (source.region, (number,)) if are_rows else (source.region, group, number)
        return tensors.wrap(run, tensor)

    return operations.many(run, make, len(shapes) if isinstance(shapes, list) else None)


def _size_of(source: Tensor, dim: int) -> int:
    sizes = source.layout.sizes
    return sizes[dim] if sizes and -len(sizes) <= dim < len(sizes) else strides.SOME


def _split(run: Run, name: str, source: Tensor, arguments: Arguments, keywords: Keywords) -> Value:
    how = arguments[0] if arguments else next((v for k, v in keywords.items() if k != "dim"), None)
    along = named(arguments, keywords, "", "dim")[1] or keywords.get("axis")
    dim = 0 if along is None else integer(along)
    dim = -1 if dim is None else dim
    total, amount, listed = _size_of(source, dim), integer(how), containers.exact(run, how)
    lengths: list[int] | None = None
    if listed is not None:
        lengths = [integer(item) or strides.FEWER for item in listed]
        lengths = [strides.FEWER] * (len(listed) + 1) if name == "tensor_split" else lengths
    elif amount and amount > 0 and total > 0 and name != "tensor_split":
        step = amount if name == "split" else -(-total // amount)
        lengths = [min(step, total - start) for start in range(0, total, step)[:64]]
    elif amount and name != "split":
        lengths = [strides.FEWER] * min(amount, 64)
    whole = strides.narrowed(source.layout, dim, strides.FEWER)
    shapes = [strides.narrowed(source.layout, dim, n) for n in lengths] if lengths and len(lengths) <= 16 else whole
    return pieces(run, name, source, shapes, limited=name != "tensor_split")


def unbind(run: Run, name: str, source: Tensor, dim: int, count: int | None = None) -> Value:
    shape, size = strides.selected(source.layout, dim), _size_of(source, dim)
    count = count or (size if 0 <= size <= LIMITS.pieces else None)
    return pieces(run, name, source, shape if count is None else [shape] * count, are_rows=dim == 0 and count == size)


def _unbind(run: Run, name: str, source: Tensor, arguments: Arguments, keywords: Keywords) -> Value:
    dim = named(arguments, keywords, "dim")[0] or keywords.get("axis")
    return unbind(run, name, source, 0 if dim is None else 1 if integer(dim) is None else integer(dim) or 0)


MODELS: dict[str, ViewModel] = {
    **dict.fromkeys(("reshape", "view"), _reshape),
    **dict.fromkeys(("reshape_as", "view_as"), _reshape_as),
    **dict.fromkeys(("transpose", "swapaxes", "swapdims"), _transpose),
    **dict.fromkeys(("expand", "expand_as", "broadcast_to"), _expand),
    **dict.fromkeys(("narrow", "select"), _narrow),
    **dict.fromkeys(("chunk", "split", "split_with_sizes", "tensor_split"), _split),
    "contiguous": _contiguous,
    "flatten": flatten,
    "permute": _permute,
    "ravel": _ravel,
    "squeeze": _squeeze,
    "t": swap_last,
    "unbind": _unbind,
    "unflatten": unflatten,
    "unsqueeze": _unsqueeze,
}
