"""Checkpointing. The block runs once here; what torch computes again in the backward pass is marked on its saves."""

from __future__ import annotations

from gradlint.autograd import backward, forward, vanishing
from gradlint.autograd.state import (
    Backward,
    Block,
    Edge,
    Forbidden,
    Hazard,
    Node,
    Save,
    SavedInference,
    Stale,
    Tensor,
    Uses,
    Write,
)
from gradlint.interpret import attributes, calls, containers, iteration
from gradlint.interpret.choices import each, on_paths
from gradlint.interpret.models import builtins
from gradlint.interpret.run import Run
from gradlint.interpret.values import (
    NONE,
    Arguments,
    External,
    Instance,
    Keywords,
    Model,
    Native,
    Value,
    constant,
    integer,
)
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.torch_api import arguments as read
from gradlint.torch_api import tensors
from gradlint.torch_api.overlay import custom, modes, wrappers
from gradlint.torch_api.session import session
from gradlint.torch_api.write_effects import SHIFTS

SETTINGS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")
KEEP_A_NUMBER = ("*", "/", "*=", "/=", "mul", "div", "mul_", "div_", "fill_diagonal_")
"""With a number for an operand they hold no tensor, so nothing of theirs is computed again."""


def checkpoint(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    function, given = builtins.first(arguments), arguments[1:]
    options = {key: value for key, value in keywords.items() if key not in SETTINGS}
    if not run.under(session(run).tape.grad):
        return calls.call(run, function, given, options)
    # Where the form is not known, it is taken to be the one that refuses less.
    reentrant = read.flag(run, keywords.get("use_reentrant"), int(calls.MORE_KEYWORDS not in keywords))
    if run.logic.implies(run.guard, reentrant):
        return _reentrant(run, function, given)
    return _non_reentrant(run, function, given, options)


def _tensor_arguments(run: Run, given: Arguments) -> list[Uses]:
    """Tensors inside a list or a dict do not count: the block only captures them."""
    spread = calls.gathered(run, given).items
    return [tensors.uses(run, value) for value in spread if tensors.carries_data(run, value)]


def _run_block(run: Run, block: Block, function: Value, given: Arguments, options: Keywords) -> Value:
    tape, site = session(run).tape, run.site
    outer, tape.block = tape.block, block
    result = calls.call(run, function, given, options)
    tape.block, run.site = outer, site
    return result


def _non_reentrant(run: Run, function: Value, given: Arguments, options: Keywords) -> Value:
    """The arguments are saved first. The first node that needs a tensor reruns the block as far as its last save."""
    tape = session(run).tape
    holder = Node(run.tick(), run.logic.both(run.guard, tape.grad), run.site, "checkpoint", [], keeps=True)
    for found in _tensor_arguments(run, given):
        for save in forward.save(tape, holder, found, ALWAYS, "operand"):
            save.read = NEVER  # the block's own saves tell whether its values matter
    block = Block(run.tick(), is_checked=False)
    result = _run_block(run, block, function, given, options)
    for node in block.nodes:
        if _holds_a_tensor(node):
            block.stop = max(block.stop, node.time, *(save.time for save in node.saves))
            node.saves += holder.saves
    return result


def _holds_a_tensor(node: Node) -> bool:
    is_copy_into_view = node.in_place is not None and (node.in_place.is_view or node.in_place.memory.is_viewed)
    return bool(node.saves) or (node.keeps and node.operation not in KEEP_A_NUMBER and not is_copy_into_view)


def _unrecord(block: Block) -> None:
    """A tensor that a reentrant block captures and writes keeps its old place in the graph outside."""
    for node in reversed(block.nodes):
        base = node.in_place.base if node.in_place else None
        if base and base.node is node and block.captures(base) and node.edges and node.edges[-1].tensor.base is base:
            base.node = node.edges[-1].node


def _watch_unrecorded(run: Run, write: Write, tensor: Tensor) -> None:
    """The block's first run records nothing, so a later use of what it wrote gets the gradient of the old values."""
    base = tensor.base
    # A sum of what needs no grad leaves the gradient as it is.
    is_sum = (write.operation in SHIFTS or write.operation.startswith("add")) and not write.value_needs
    alters = not is_sum and write.effect not in ("nothing", "rectifies")
    if alters and base.node is not None and base.node.accumulates is None:
        node = Node(run.tick(), write.guard, run.site, "checkpoint", [Edge(base.needs, base.node, base)])
        save = Save(node, tensor, tensor.memory, write.guard, write.time, "operand")

        def report(guard: Guard, *_: object) -> None:
            tape = session(run).tape
            outer = tape.running or Backward(None, run.tick(), [])
            if vanishing.would_differ(write, node, outer):
                tape.hazards.append(Stale(guard, write, save, outer, "reentrant"))
            else:
                tape.risks.append((guard, write))

        base.node = node
        forward.on_backward(session(run).tape, node, report)


def _reentrant(run: Run, function: Value, given: Arguments) -> Value:
    """A custom Function, whose backward reruns the block on leaves and differentiates it in a pass of its own."""
    tape, site = session(run).tape, run.site
    inputs = _tensor_arguments(run, given)
    node = forward.record(tape, "checkpoint", inputs, keeps=True)
    if node is None:
        with modes.scoped(run, grad=NEVER):
            return calls.call(run, function, given, {})
    leaves: list[Tensor] = []

    def as_leaf(value: Value) -> Value:
        if type(value) is calls.Spread:
            items = [(guard, each(run, item, as_leaf)) for guard, item in containers.entries(run, value.items)]
            return calls.Spread(containers.from_entries(run, "tuple", items, value.items.open))
        if not (tensors.is_tensor(run, value) or tensors.has_graph(run, value)):
            return value
        source = tensors.uses(run, value)[0][1]
        leaves.append(leaf := forward.detached(tape, source, "checkpoint"))
        forward.set_requires_grad(tape, leaf, source.base.needs)
        leaf.operation = "checkpoint"
        return tensors.wrap(run, leaf)

    block, first, first_write = Block(run.tick(), is_checked=True), len(tape.hazards), len(tape.writes)
    result = _run_block(run, block, function, [each(run, value, as_leaf) for value in given], {})
    block.stop = node.time = run.tick()
    for inner in block.nodes:
        inner.keeps = False
    # The first run records nothing, so what only grad mode refuses is refused in the backward pass.
    deferred = [hazard for hazard in tape.hazards[first:] if _needs_grad_mode(hazard)]
    tape.hazards[first:] = [hazard for hazard in tape.hazards[first:] if not _needs_grad_mode(hazard)]
    starts = [Edge(guard, root.base.node, root) for guard, root in tensors.inside(run, [result]) if root.base.node]
    used = backward.reach(tape, [(edge.node, edge.guard) for edge in starts], block.start)
    unused = {leaf.memory for leaf in leaves} - {leaf.memory for leaf in leaves if leaf.node in used}
    node.edges = [
        edge._replace(is_zero=True, is_undefined=True) if edge.tensor.memory in unused else edge for edge in node.edges
    ]
    result, _ = custom.attach(run, result, node, {*leaves, *(tensor for found in inputs for _, tensor in found)})
    for found in inputs:
        for save in forward.save(tape, node, found, ALWAYS, "operand"):
            save.read = NEVER

    _unrecord(block)
    for write in tape.writes[first_write:]:
        had_graph = write.in_graph or write.tensor.base in leaves  # a detached alias gets one only by this write
        if block.captures(write.tensor) and write.tensor.base.needs and had_graph and not _is_hidden(write):
            given_as = (tensor for found in inputs for _, tensor in found if tensor.memory is write.tensor.memory)
            _watch_unrecorded(run, write, next(given_as, write.tensor))

    def rerun() -> None:
        for hazard in deferred:
            hazard.guard = run.logic.both(hazard.guard, run.guard)
        tape.hazards += deferred
        deferred.clear()
        backward.nested_backward(tape, starts, node, site)

    def handler(guard: Guard, *_: object) -> None:
        on_paths(run, guard, rerun)

    forward.on_backward(tape, node, handler)
    return result


def _is_hidden(write: Write) -> bool:
    return bool(write.tensor.hidden or write.unrecorded)


def _needs_grad_mode(hazard: Hazard) -> bool:
    if type(hazard) is Forbidden:
        return hazard.kind in ("leaf", "piece", "function", "hook", "no_grad", "out")
    return type(hazard) is SavedInference


def _checkpoint_sequential(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """Every segment but the last is checkpointed."""
    functions, segments, value, reentrant = calls.named(
        arguments, keywords, "functions", "segments", "input", "use_reentrant"
    )
    layers, count = containers.entries(run, iteration.items(run, functions or NONE)), integer(segments)
    if not count or not 0 < count <= len(layers):
        count = min(2, len(layers))
    size, settings = len(layers) // max(count, 1), {"use_reentrant": reentrant or NONE}
    for number in range(count):
        is_last = number == count - 1
        members = containers.from_entries(run, "list", layers[number * size : None if is_last else (number + 1) * size])
        segment = Instance(wrappers.SEQUENTIAL, run.guard, run.clock, run.site)
        calls.call_method(run, segment, "extend", [members], {})
        given = [value or NONE]
        value = calls.call(run, segment, given, {}) if is_last else checkpoint(run, [segment, *given], settings)
    return value or NONE


def _wrap(run: Run, arguments: Arguments, keywords: Keywords) -> Value:
    """`checkpoint_wrapper`, of FSDP."""
    module, form = calls.named(arguments, keywords, "module", "checkpoint_impl")
    is_reentrant = type(form) is External and form.name.endswith(".REENTRANT")

    def forward(run: Run, given: Arguments, options: Keywords) -> Value:
        return checkpoint(run, [module or NONE, *given], {**options, "use_reentrant": constant(is_reentrant)})

    wrapper = calls.call(run, wrappers.WRAPPER, [module or NONE], {})
    attributes.put(run, wrapper, "forward", Native("checkpoint_wrapper", forward))
    return wrapper


MODELS: dict[str, Model] = {
    "torch.distributed.algorithms._checkpoint.checkpoint_wrapper.checkpoint_wrapper": _wrap,
    "torch.utils.checkpoint.checkpoint": checkpoint,
    "torch.utils.checkpoint.checkpoint_sequential": _checkpoint_sequential,
}
