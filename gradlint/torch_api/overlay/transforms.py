"""Functions that torch maps or differentiates for the caller: `torch.func`, `vmap` and `autograd.functional`."""

from __future__ import annotations

import functools
from collections.abc import Callable

from gradlint.autograd import backward, forward, second_order, strides
from gradlint.autograd.state import Edge, Tensor, Transform, Uses
from gradlint.interpret import calls, containers, iteration
from gradlint.interpret.models import builtins
from gradlint.interpret.run import Evaluation, Run
from gradlint.interpret.values import (
    NONE,
    Arguments,
    Const,
    Instance,
    Keywords,
    Model,
    Native,
    Sequence,
    Value,
    integer,
    string,
)
from gradlint.model.guards import ALWAYS, Guard
from gradlint.torch_api import arguments as read
from gradlint.torch_api import arithmetic, tensors
from gradlint.torch_api.overlay import factories, modes, modules
from gradlint.torch_api.session import session


def _mapped(run: Run, value: Value, change: Callable[[Tensor], Tensor]) -> Value:
    return tensors.mapped(run, value, lambda tensor: tensors.wrap(run, change(tensor)))


def _call_inside(run: Run, transform: Transform, function: Value, given: Arguments, options: Keywords) -> Value:
    tape, site = session(run).tape, run.site
    transform.arguments.update(tensor.memory for _, tensor in tensors.inside(run, [*given, *options.values()]))
    tape.transforms.append(transform)
    run.discarded = None  # the transform uses the result, even where its own is not used
    tape.has_transformed |= not transform.maps
    result = calls.call(run, function, given, options)
    tape.transforms.pop()
    run.site = site
    return result


def _vmap(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    function, in_dims = calls.named(arguments, keywords, "func", "in_dims")
    place, draws_apart = run.site, string(keywords.get("randomness", Const("error"))) not in ("error", "same")

    def mapped(run: Run, given: Arguments, options: Keywords) -> Value:
        tape, transform = session(run).tape, Transform(run.tick(), place, "vmap", True, draws_apart)
        dims = containers.exact(run, in_dims) or [in_dims or Const(0)] * len(given)

        def batch(dim: int, source: Tensor) -> Tensor:
            tensor = forward.same(tape, source, strides.selected(source.layout, dim))
            tensor.batched_by = transform
            return tensor

        def unbatch(source: Tensor) -> Tensor:
            tensor = forward.same(tape, source, strides.UNKNOWN)
            tensor.batched_by = None
            return tensor

        batched = list(given)
        for position, (value, dim) in enumerate(zip(given, dims, strict=False)):
            if (number := integer(dim)) is not None:
                batched[position] = _mapped(run, value, functools.partial(batch, number))
            elif dim is not NONE:
                batched[position] = run.library.unknown_from([value], "it may or may not be mapped over")
        return _mapped(run, _call_inside(run, transform, function or NONE, batched, options), unbatch)

    return Native("vmap", mapped)


def _leaf_of(run: Run, name: str, source: Tensor) -> Tensor:
    """The leaf that the function gets in place of an argument. An outer pass goes on through it."""
    tape = session(run).tape
    leaf = forward.detached(tape, source, name)
    forward.set_requires_grad(tape, leaf, ALWAYS)
    leaf.operation = name
    if leaf.node is not None and source.base.node is not None:
        leaf.node.edges.append(Edge(source.base.needs, source.base.node, source))
    return leaf


def _gradients(run: Run, outputs: Value, inputs: Value, originals: Uses, created: Guard, seeds: Value = NONE) -> Value:
    """Differentiate the outputs, and return a value shaped like the inputs. It has a graph where `created` holds."""
    tape, goals = session(run).tape, tensors.inside(run, [inputs])
    tape.has_transformed = True
    done = backward.own_backward(tape, tensors.inside(run, [outputs]), goals)
    outer = run.logic.either(forward.needs(tape, originals), backward.reaches_other_leaves(tape, done))
    created = run.logic.both(run.logic.both(created, outer), run.guard)
    graphs = second_order.differentiate(tape, done, tensors.inside(run, [seeds]), created) if created else {}

    def gradient(leaf: Tensor) -> Tensor:
        node = graphs.get(leaf.base.node) if leaf.base.node else None
        return forward.allocate(tape, strides.UNKNOWN, "float", "grad", node)

    return _mapped(run, inputs, gradient)


def _differentiated(
    run: Run, name: str, place: Evaluation, function: Value, given: Arguments, options: Keywords, wanted: list[int]
) -> tuple[Value, Arguments]:
    """Call the function with leaves for the wanted arguments; return its result and these leaves."""
    given = list(given)
    wanted = [position for position in wanted if -len(given) <= position < len(given)]
    transform = Transform(run.tick(), place, name, maps=False)
    for position in wanted:
        given[position] = _mapped(run, given[position], functools.partial(_leaf_of, run, name))
    with modes.scoped(run, grad=ALWAYS):
        return _call_inside(run, transform, function, given, options), [given[position] for position in wanted]


def _split_aux(run: Run, result: Value, has_aux: Value | None) -> tuple[Value, Arguments]:
    parts = containers.exact(run, result) if read.flag(run, has_aux) else None
    return (parts[0], parts[1:]) if parts else (result, [])


def _reverse(name: str, run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """`grad`, `grad_and_value`, `jacrev` and `hessian`."""
    function, argnums, has_aux = calls.named(arguments, keywords, "func", "argnums", "has_aux")
    place = run.site

    def derivative(run: Run, given: Arguments, options: Keywords) -> Value:
        wanted = read.integers(run, argnums or Const(0)) or []
        result, leaves = _differentiated(run, name, place, function or NONE, given, options, wanted)
        output, aux = _split_aux(run, result, has_aux)
        inputs = calls.gathered(run, leaves) if type(argnums) is Sequence else builtins.first(leaves)
        found = _gradients(run, output, inputs, tensors.inside(run, given), session(run).tape.grad)
        for _, tensor in tensors.inside(run, [found]) if name in ("jacrev", "hessian") else ():
            session(run).doubt(tensor.memory)  # it is one of several views
        rest = [result] if name == "grad_and_value" else aux
        return calls.gathered(run, [found, *(_outside(run, value) for value in rest)]) if rest else found

    return Native(name, derivative)


def _outside(run: Run, value: Value) -> Value:
    """A transformed function's own result, whose graph may have ended with the transform."""
    for _, tensor in tensors.inside(run, [value]):
        session(run).doubt(tensor.memory)
        tensor.memory.is_strange |= tensor.has_graph()
    return _mapped(run, value, lambda tensor: forward.detached(session(run).tape, tensor, tensor.operation))


def _detached(run: Run) -> Callable[[Tensor], Tensor]:
    return lambda tensor: forward.detached(session(run).tape, tensor, "detach")


def _vjp(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    given = arguments[1:]
    wanted = list(range(len(given)))
    result, leaves = _differentiated(run, "vjp", run.site, builtins.first(arguments), given, {}, wanted)
    output, aux = _split_aux(run, result, keywords.get("has_aux"))

    def pull_back(run: Run, vectors: Arguments, _: Keywords) -> Value:
        inputs, originals = calls.gathered(run, leaves), tensors.inside(run, given)
        return _gradients(run, output, inputs, originals, session(run).tape.grad, builtins.first(vectors))

    return calls.gathered(run, [_outside(run, output), Native("vjp", pull_back), *(_outside(run, v) for v in aux)])


def _forward_mode(run: Run, name: str, place: Evaluation, function: Value, given: Arguments) -> tuple[Value, Value]:
    """The function's result and its tangent. Forward mode saves nothing."""
    result = _call_inside(run, Transform(run.tick(), place, name, maps=False), function, given, {})
    return result, run.library.unknown_from(
        [arithmetic.fresh(run, name, [result], keeps=False)], f"it is what `{name}` returns"
    )


def _jvp(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    function, primals, tangents = calls.named(arguments, keywords, "func", "primals", "tangents")
    for _, tangent in tensors.uses(run, tangents):
        session(run).doubt(tangent.memory)  # the graph of the result's tangent may save it
    given = containers.exact(run, primals)
    if given is None:
        return run.library.unknown_call(NONE, arguments, keywords, "the arguments of `jvp` are not known")
    return calls.gathered(run, [*_forward_mode(run, "jvp", run.site, function or NONE, given)])


def _jacfwd(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    function, place = calls.named(arguments, keywords, "func")[0] or NONE, run.site
    return Native("jacfwd", lambda run, given, _: _forward_mode(run, "jacfwd", place, function, given)[1])


def _functional(name: str, run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """`torch.autograd.functional`, which is plain autograd and refuses nothing more."""
    with_vector = name not in ("jacobian", "hessian")
    names = ("func", "inputs", *("v",) * with_vector, "create_graph")
    function, inputs, *vector, create = calls.named(arguments, keywords, *names)
    created, site, run.discarded = read.flag(run, create), run.site, None
    if string(keywords.get("strategy")) == "forward-mode":
        session(run).tape.has_transformed = True
        result = calls.call(run, function or NONE, list(containers.exact(run, inputs) or [inputs or NONE]), {})
        return run.library.unknown_from([_outside(run, result)], f"it is what `{name}` returns")

    def prepare(source: Tensor) -> Tensor:
        is_kept = run.under(run.logic.both(created, source.base.needs))
        return source if is_kept else _leaf_of(run, name, _detached(run)(source))

    with modes.scoped(run, grad=ALWAYS):
        leaves = _mapped(run, inputs or NONE, prepare)
        result = calls.call(run, function or NONE, list(containers.exact(run, leaves) or [leaves]), {})
        run.site, found = site, result
        if name in ("hessian", "hvp", "vhp"):
            found = _gradients(run, found, leaves, tensors.inside(run, [leaves]), ALWAYS)
        seeds = vector[0] if name == "vjp" else None
        for _, tensor in tensors.uses(run, vector[0]) if with_vector and created and not seeds else ():
            session(run).doubt(tensor.memory)  # a second pass takes it, which is not modelled
        found = _gradients(run, found, leaves, tensors.inside(run, [leaves]), created, seeds or NONE)
    if not with_vector:
        return found
    return calls.gathered(run, [result if created else _mapped(run, result, _detached(run)), found])


def _stacked_state(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """`stack_module_state`: new leaves and new buffers, under the names of the first model's."""
    model = next(iter(iteration.items(run, calls.named(arguments, keywords, "models")[0] or NONE).items), None)
    if type(model) is not Instance:
        return run.library.unknown_call(NONE, arguments, keywords, "the stacked models are not known")

    def stacked(kind: str) -> Value:
        found = modules.held_tensors(run, model, kind)
        return containers.mapping(run, {name: factories.weight(run, wanted=v.tensor.needs) for _, name, v in found})

    return calls.gathered(run, [stacked("p"), stacked("b")])


_TRANSFORMS: dict[str, Model] = {
    **{name: functools.partial(_reverse, name) for name in ("grad", "grad_and_value", "jacrev", "hessian")},
    "jacfwd": _jacfwd,
    "jvp": _jvp,
    "stack_module_state": _stacked_state,
    "vjp": _vjp,
    "vmap": _vmap,
}
MODELS: dict[str, Model] = {
    **{f"{package}.{name}": model for package in ("torch.func", "functorch") for name, model in _TRANSFORMS.items()},
    **{
        f"torch.autograd.functional.{name}": functools.partial(_functional, name)
        for name in ("jacobian", "hessian", "vjp", "jvp", "hvp", "vhp")
    },
    "torch.vmap": _vmap,
}
