"""Finds the model of a tensor method or a torch function: the overlay's if it has one, otherwise the table's."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

from gradlint.autograd import forward
from gradlint.autograd.state import Tensor
from gradlint.autograd.strides import SOME, Layout
from gradlint.interpret import containers, iteration
from gradlint.interpret.choices import is_plain, on_paths
from gradlint.interpret.run import Run
from gradlint.interpret.values import FALSE, NONE, TRUE, Arguments, Keywords, Sequence, Value
from gradlint.model.events import WriteForm
from gradlint.model.guards import NEVER, Guard
from gradlint.operators import table
from gradlint.operators.rows import Operator
from gradlint.torch_api import arguments as read
from gradlint.torch_api import operations, tensors, writes
from gradlint.torch_api.operations import Call
from gradlint.torch_api.overlay import casts, factories, modes, products, refiners, views
from gradlint.torch_api.session import session

Function = Callable[[Run, Arguments, Keywords, bool], Value]
"""The last argument says whether the call proves its first operand a tensor."""
FILLS = ("zeros_", "ones_", "constant_")
FOREACH_METHODS = {"maximum_": "clamp_min_", "minimum_": "clamp_max_"}
ON_EACH_TENSOR = {**views.MODELS, **casts.MODELS}


@functools.cache
def find(name: str) -> Function | None:
    """For a name of the table, such as `Tensor.add_`, `torch.cat` or `F.relu`."""
    owner, _, short = name.rpartition(".")
    if short in ON_EACH_TENSOR and (owner == "Tensor" or (owner == "torch" and table.operator(name))):
        return functools.partial(_on_each_tensor, short)
    if short == "new":
        return _new
    if short in factories.LIKE + factories.NEW:
        return lambda run, arguments, keywords, _: factories.from_tensor(run, short, arguments, keywords)
    if short == "einsum":
        return lambda run, arguments, keywords, _: products.einsum(run, arguments, keywords)
    if name == "torch.where":
        return _where
    if name == "torch.meshgrid":
        return lambda run, arguments, keywords, _: views.meshgrid(run, arguments, keywords)
    if name == "torch.broadcast_tensors":
        return lambda run, arguments, keywords, _: views.broadcast_tensors(run, arguments, keywords)
    row = table.operator(name)
    if row is None:
        return None
    form: WriteForm = "method" if owner == "Tensor" else "function"
    if "dropout" in short and owner == "F" and not short.endswith("_"):
        return lambda run, given, named, _: refiners.dropout(
            run, operations.bind(row, given, named), Call(short, "flag")
        )
    refine, twin = refiners.refiner(short), table.operator(f"{name}_") if "inplace" in row.parameters else None

    def function(run: Run, arguments: Arguments, keywords: Keywords, proves: bool) -> Value:
        bound = operations.bind(row, arguments, keywords)
        if short == "nonzero" and read.flag(run, bound.get("as_tuple")):
            tensors.uses(run, bound.get("input"), prove=proves)
            return operations.many(run, lambda: factories.make(run, short, Layout((SOME,)), "int", {}))
        if bound.get("return_indices") is TRUE and (pool := with_indices(short)):
            return pool(run, [], {**bound, "return_indices": FALSE}, proves)
        if other := refiners.unmeasured(row.assumes, bound):
            return run.library.unknown_call(NONE, arguments, keywords, f"`{short}` is not measured with this `{other}`")
        call = Call(short, form, proves)
        return with_flag(run, row, twin, bound, refine(run, bound, call) if refine else call, "flag")

    return function


def with_indices(pool: str) -> Function | None:
    """The function that a pool, or its layer, calls when it is told to `return_indices`."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", pool).lower().removesuffix("_with_indices")
    return find(f"F.{name}_with_indices")


def _where(run: Run, arguments: Arguments, keywords: Keywords, proves: bool) -> Value:
    if len(arguments) == 1 and not keywords:
        tensors.uses(run, arguments[0], prove=True)
        return operations.many(run, lambda: factories.make(run, "where", Layout((SOME,)), "int", {}))
    row = operations.row_of("torch.where")
    return operations.apply(run, row, operations.bind(row, arguments, keywords), Call("where", proves=proves))


def with_flag(run: Run, row: Operator, twin: Operator | None, bound: Keywords, call: Call, form: WriteForm) -> Value:
    """Apply a row, or its in-place twin where `inplace` is set."""
    in_place = read.flag(run, bound.pop("inplace", None)) if twin else NEVER
    if twin is None or not in_place:
        return operations.apply(run, row, bound, call)
    return refiners.either(
        run,
        in_place,
        lambda: operations.apply(run, twin, bound, call._replace(form=form)),
        lambda: operations.apply(run, row, bound, call),
    )


def _new(run: Run, arguments: Arguments, keywords: Keywords, proves: bool) -> Value:
    """Given a tensor, and not sizes or data, it returns a view of that."""
    if len(arguments) == 2 and type(arguments[1]) is tensors.TensorValue:
        return operations.apply(run, operations.row_of("Tensor.view_as"), {"input": arguments[1]}, Call("new"))
    return factories.from_tensor(run, "new", arguments, keywords)


def _on_each_tensor(name: str, run: Run, arguments: Arguments, keywords: Keywords, proves: bool) -> Value:
    model, leading = ON_EACH_TENSOR[name], ("input", "tensor", "dtype" if name == "type" else "other")
    if keywords:
        arguments = [*arguments, *(keywords[key] for key in leading if key in keywords)]
        keywords = {key: value for key, value in keywords.items() if key not in leading}
    source = arguments[0] if arguments else None
    return tensors.each_tensor(run, source, lambda tensor: model(run, name, tensor, arguments[1:], keywords), proves)


def initialize(name: str, run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """`nn.init`'s functions, which write with grad mode off."""

    def fill(target: Tensor) -> Value:
        with modes.scoped(run, grad=NEVER):
            write = forward.write(session(run).tape, target, "function", name, None, name in FILLS)
        forward.replace_all(write, None)
        write.constant = 0 if name == "zeros_" else None
        return tensors.wrap(run, target)

    return writes.each_target(run, arguments[0] if arguments else keywords.get("tensor"), fill, True)


def for_each(name: str, run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """`torch._foreach_add_` and its kin: the method on each tensor of the first list, with its peers in the others."""
    function = find(f"Tensor.{FOREACH_METHODS.get(name, name)}")
    if function is None or not arguments:
        return run.library.unknown_call(NONE, arguments, keywords, f"`_foreach_{name}` is not modelled")
    first, results = iteration.items(run, arguments[0]), []
    if run.under(session(run).tape.grad) and not name.endswith("_"):
        for _, tensor in tensors.inside(run, arguments):
            session(run).doubt(tensor.memory)  # its node may keep the lists, where the method's keeps nothing

    def peer(other: Value, position: int) -> Value:
        if type(other) is Sequence and len(other.items) == len(first.items):
            return other.items[position]
        is_single = is_plain(other) or tensors.is_tensor(run, other)
        return other if is_single else run.library.unknown_from([other], "it is an item")

    def apply(guard: Guard, position: int, item: Value) -> None:
        results.append((guard, function(run, [item, *(peer(other, position) for other in arguments[1:])], {}, True)))

    for position, (guard, item) in enumerate(containers.entries(run, first)):
        on_paths(run, guard, functools.partial(apply, guard, position, item))
    return containers.from_entries(run, "tuple", results, first.open)


def as_method(name: str, run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """An operator of `torch.ops.aten` that torch offers only as a method."""
    if function := find(f"Tensor.{name}"):
        return function(run, arguments, keywords, True)
    return run.library.unknown_call(NONE, arguments, keywords, f"`aten.{name}` is not modelled")
