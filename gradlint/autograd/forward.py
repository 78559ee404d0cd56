"""What a forward pass does to autograd's state: allocate, view, record, save and write."""

from __future__ import annotations

from gradlint.autograd import signs, strides, transforms
from gradlint.autograd.state import (
    Device,
    Edge,
    Forbidden,
    Handler,
    Memory,
    Node,
    Save,
    SavedInference,
    Tape,
    Tensor,
    Uses,
    ViewRestriction,
    Write,
)
from gradlint.autograd.strides import Layout
from gradlint.model.events import Route, WriteForm
from gradlint.model.guards import ALWAYS, NEVER, Guard

RESHAPES = frozenset({"unsqueeze_", "squeeze_", "t_", "transpose_", "resize_", "set_"})
KEEP_CLEAR_OF_OVERLAP = RESHAPES | {"fill_diagonal_"}
"""They write no values, or write through a view of their own that has each element once."""
NOT_DIFFERENTIABLE = ("bool", "int")
BOUNDS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("rand", "sigmoid", "softmax"), (0, 1)),
    **dict.fromkeys(("cos", "erf", "normalize", "sin", "tanh"), (-1, 1)),
}
REPEATERS = frozenset({"expand", "expand_as", "broadcast_to", "broadcast_tensors", "meshgrid", "unfold", "as_strided"})


def allocate(tape: Tape, layout: Layout, dtype: str | None, operation: str, node: Node | None = None) -> Tensor:
    tape.allocated = tape.at.tick()
    tensor = Tensor(Memory(0 if tape.is_importing else tape.allocated), layout, dtype, tape.at.site, operation)
    tensor.inference, tensor.memory.bounds = tape.inference, BOUNDS.get(operation.lower())
    tensor.memory.signs = signs.made_by(operation)
    if node is not None and dtype not in NOT_DIFFERENTIABLE:
        logic = tape.at.logic
        tensor.node = node
        tensor.needs = ALWAYS if node.guard == tape.at.guard else node.guard
        tensor.leaf = logic.negate(tensor.needs)
    return tensor


def inherit(tape: Tape, tensor: Tensor, sources: list[Tensor]) -> None:
    """Give a new tensor what it takes from those that it is computed from."""
    tensor.device = common_device(sources)
    tensor.memory.signs = tensor.memory.signs or signs.computed(tensor.operation, sources)
    if tensor.node is None and tape.grad and tensor.dtype not in NOT_DIFFERENTIABLE:
        tensor.memory.is_strange = _has_strange(sources)
    if tape.transforms:
        transforms.inherit(tape, tensor, sources)
    if tape.block:
        _note_sources(tape, tensor, sources)


def _has_strange(sources: list[Tensor]) -> bool:
    return any(each.memory.is_strange for each in sources if each.base.operation not in ("detach", "data"))


def common_device(sources: list[Tensor]) -> Device:
    """All operands are on one device, but for scalars, which may stay on the CPU."""
    if len(sources) == 1:
        return sources[0].device
    devices = {each.device for each in sources if each.device != "cpu" or each.layout.sizes != ()}
    if len(devices) == 1:
        return devices.pop()
    gpus = sorted(device for device in devices if device and device not in ("cpu", "either"))
    if "either" in devices and ("cpu" in devices or not gpus):
        return "either"
    return gpus[-1] if gpus else "cpu" if "cpu" in devices else None


def _note_sources(tape: Tape, tensor: Tensor, sources: list[Tensor]) -> None:
    if (block := tape.block) is not None and not block.captures(tensor):
        found = (
            each for source in sources for each in ((source,) if block.captures(source) else source.memory.made_from)
        )
        tensor.memory.made_from = tuple({each.memory: each for each in (*tensor.memory.made_from, *found)}.values())


def same(tape: Tape, source: Tensor, layout: Layout) -> Tensor:
    """A record of its own for what is the very same tensor to autograd."""
    tensor = _alias(tape, source, layout, source.operation)
    tensor.base, tensor.is_view, tensor.restriction = source.base, source.is_view, source.restriction
    tensor.place, tensor.versioned, tensor.is_parameter = source.place, source.versioned, source.is_parameter
    return tensor


def _alias(tape: Tape, source: Tensor, layout: Layout, operation: str) -> Tensor:
    tensor = Tensor(source.memory, layout, source.dtype, tape.at.site, operation)
    tensor.counter, tensor.inference, tensor.hidden = source.counter, source.inference, source.hidden
    tensor.region, tensor.device, tensor.move, tensor.batched_by = (
        source.region,
        source.device,
        source.move,
        source.batched_by,
    )
    tensor.rebound_at = source.rebound_at
    tensor.repeats = source.repeats or operation in REPEATERS
    tensor.expansion = source.expansion if strides.is_expanded(source.layout) else tensor.expansion
    return tensor


def view(tape: Tape, source: Tensor, layout: Layout, operation: str, piece: tuple[object, int] | None = None) -> Tensor:
    tensor = _alias(tape, source, layout, operation)
    tensor.base, tensor.is_view = source.base, True
    at, limit = tape.at, source.restriction
    if limit is not None:
        _check_use(tape, source, ALWAYS)
        tensor.restriction = limit._replace(time=at.tick())
    off = at.logic.without(at.guard, tape.grad)
    if off and (piece is None or off == at.guard):
        tensor.restriction = ViewRestriction("no_grad", off, at.tick(), at.site, operation, piece)
    elif piece is not None:
        tensor.restriction = ViewRestriction("piece", ALWAYS, at.tick(), at.site, operation, piece)
    return tensor


def detached(tape: Tape, source: Tensor, operation: str, hidden: Route = "") -> Tensor:
    """The same memory outside the graph; with `hidden`, also outside the version check."""
    tensor = _alias(tape, source, source.layout, operation)
    tensor.versioned = tape.at.logic.negate(tape.inference)
    if hidden == "numpy":
        tensor.inference = NEVER
    if hidden:
        tensor.counter, tensor.hidden = tensor, hidden
    return tensor


def needs(tape: Tape, uses: Uses) -> Guard:
    if len(uses) == 1 and uses[0][0] == ALWAYS:
        return uses[0][1].base.needs
    logic, result = tape.at.logic, NEVER
    for guard, tensor in uses:
        result = logic.either(result, logic.both(guard, tensor.base.needs))
    return ALWAYS if result and logic.implies(tape.at.guard, result) else result


def receives(tape: Tape, uses: Uses) -> Guard:
    """When a gradient is computed for an operand. A view made with grad off says that it needs one, and gets none."""
    without = tape.at.logic.without
    cut = [
        (without(guard, t.restriction.guard) if t.restriction and t.restriction.kind == "no_grad" else guard, t)
        for guard, t in uses
    ]
    return needs(tape, cut)


def record(tape: Tape, operation: str, operands: list[Uses], keeps: bool, extra: Guard = NEVER) -> Node | None:
    """The node of an operation on these differentiable operands, if any of them needs grad, or `extra` holds."""
    at, logic = tape.at, tape.at.logic
    wanted = extra
    for uses in operands:
        wanted = logic.either(wanted, needs(tape, uses))
    guard = logic.both(logic.both(at.guard, tape.grad), wanted)
    if guard and not extra and any(tensor.inference for uses in operands for _, tensor in uses):
        guard = logic.both(guard, _any_ordinary(tape, operands))
    if not guard:
        return None
    edges = []
    for uses in operands:
        for option, tensor in uses:
            flows = logic.both(option, tensor.base.needs)
            if flows and tensor.restriction is not None:
                _check_use(tape, tensor, option)
                flows = (
                    logic.without(flows, tensor.restriction.guard) if tensor.restriction.kind == "no_grad" else flows
                )
            if flows and tensor.base.node is not None:
                # A stand-in may hide that this operand is one for other paths.
                is_here = guard == at.guard and not logic.is_vague(flows)
                edges.append(Edge(flows if is_here else logic.both(flows, guard), tensor.base.node, tensor))
    node = Node(at.tick(), guard, at.site, operation, edges, keeps=keeps)
    if tape.block is not None:
        tape.block.nodes.append(node)
    return node


def _any_ordinary(tape: Tape, operands: list[Uses]) -> Guard:
    """An operation on inference tensors alone passes autograd by, even if they need grad."""
    logic, guard = tape.at.logic, NEVER
    for option, tensor in (use for uses in operands for use in uses):
        guard = logic.either(guard, logic.without(option, tensor.inference))
    return guard


def _check_use(tape: Tape, tensor: Tensor, option: Guard) -> None:
    """A restricted view cannot follow its base through a write, and says so when it is next used."""
    limit, at = tensor.restriction, tape.at
    for write in reversed(tensor.memory.writes):
        if limit is None or write.time < limit.time:
            break
        if write.bumps and write.tensor.counter is tensor.counter:
            guard = at.guard
            for part in (option, tape.grad, tensor.base.needs, limit.guard, write.guard):
                guard = at.logic.both(guard, part)
            if guard:
                tape.hazards.append(Forbidden(guard, write, limit.kind, limit.place, limit.operation, at.site, tensor))


def save(tape: Tape, node: Node, uses: Uses, when: Guard, role: str, name: str = "") -> list[Save]:
    logic, first = tape.at.logic, len(node.saves)
    for option, tensor in uses:
        guard = logic.both(logic.both(node.guard, when), option)
        if not guard:
            continue
        kept = logic.either(tape.aliased, tape.offloaded if tensor.device == "cpu" else NEVER)
        saved = _keep(tape, node, tensor, logic.both(guard, logic.either(tape.checked, kept)), role, name)
        saved.is_unchecked = bool(kept)
        if tensor.is_parameter and tensor.memory.unknown_source is None:
            tape.weights_saved = saved.time
        # The rerun of a checkpointed block computes it from what its sources hold by then.
        for source in tensor.memory.made_from if tape.block else ():
            read = _keep(tape, node, source, guard, "parameter" if source.is_parameter else "operand", "")
            read.derived = tensor.memory.born
        if illegal := logic.both(guard, tensor.inference):
            tape.hazards.append(SavedInference(illegal, saved))
    return node.saves[first:]


def _keep(tape: Tape, node: Node, tensor: Tensor, guard: Guard, role: str, name: str) -> Save:
    saved = Save(node, tensor, tensor.memory, guard, tape.at.tick(), role, name, tape.block, source=tensor.base.node)
    node.saves.append(saved)
    tensor.memory.saves.append(saved)
    tape.saves.append(saved)
    return saved


def overwrite(tape: Tape, target: Tensor, form: WriteForm, operation: str, bumps: bool = True) -> Write:
    """Change the contents, with no effect on the graph and no check."""
    at = tape.at
    write = Write(target, at.guard, at.tick(), at.site, form, operation, bumps)
    write.seen = target.memory.retained
    target.memory.writes.append(write)
    tape.writes.append(write)
    return write


def write(
    tape: Tape, target: Tensor, form: WriteForm, operation: str, node: Node | None, may_overlap: bool = False
) -> Write:
    """An in-place operation. `node` is its own, recorded beforehand with the target among the operands."""
    logic, base, paths = tape.at.logic, target.base, tape.at.guard
    done = overwrite(tape, target, form, operation)
    recorded = node.guard if node is not None and base.dtype not in NOT_DIFFERENTIABLE else NEVER
    tracked = logic.both(logic.both(paths, tape.grad), base.needs)
    done.spreads = target.repeats
    done.in_graph = logic.without(tracked, base.leaf)
    done.unrecorded = logic.without(logic.both(paths, base.needs), tape.grad)

    limit = target.restriction
    if limit and (guard := logic.both(logic.either(recorded, tracked), limit.guard)):
        tape.hazards.append(Forbidden(guard, done, limit.kind, limit.place, limit.operation, view=target))
    if operation != "set_" and (guard := logic.both(tracked, ALWAYS if base.may_be_frozen else base.leaf)):
        tape.hazards += [] if base.may_be_frozen else [Forbidden(guard, done, "leaf", base.place, base.operation)]
        recorded = logic.without(recorded, guard)  # the author takes it for an update, and it stays a leaf
        if node is not None:
            node.guard = recorded
    if strides.is_expanded(target.layout) and target.hidden != "numpy":

        def refuse(guard: Guard, *_: object) -> None:
            done.spreads = False
            tape.hazards.append(Forbidden(guard, done, "expanded", *target.expansion, None, target, may_overlap))

        if not may_overlap:
            refuse(paths)
        elif node is not None and recorded and target.is_view and operation not in KEEP_CLEAR_OF_OVERLAP:
            # Its backward pass copies into the same view.
            on_backward(tape, node, refuse)
    unversioned = logic.without(target.inference, target.versioned)
    if guard := logic.without(logic.both(paths, unversioned), tape.inference):
        tape.hazards.append(Forbidden(guard, done, "inference", base.place, base.operation))

    if node is not None and recorded:
        _rebase(tape, target, node)
    return done


def on_backward(tape: Tape, node: Node, handler: Handler, first: bool = False) -> None:
    node.handlers = (handler, *node.handlers) if first else (*node.handlers, handler)
    tape.has_custom_nodes = True


def note_values(tape: Tape, done: Write, values: Uses) -> None:
    """Take account of the tensors that a write reads: its values, its mask or its index."""
    _note_sources(tape, done.tensor, [tensor for _, tensor in values])
    transforms.check(tape, done, values)
    note_strangers(tape, done.tensor, values)


def note_strangers(tape: Tape, target: Tensor, values: Uses) -> None:
    """Values that are only taken to need no grad pass that doubt on to the tensor that they are written into."""
    if tape.grad and not target.base.needs and target.dtype not in NOT_DIFFERENTIABLE:
        target.memory.is_strange |= _has_strange([tensor for _, tensor in values])


def note_refill(tape: Tape, done: Write) -> None:
    """To fill in the number that is there already changes no value, as when a GAN's labels are set for each loss."""
    memory = done.tensor.memory
    if done.constant is None or memory.is_trained or memory.rebound_at:
        return
    last = next((each for each in reversed(memory.writes) if each is not done and each.effect != "nothing"), None)
    is_sure = last is None or (last.tensor.region is None and tape.at.logic.implies(done.guard, last.guard))
    if is_sure and (last or memory).constant == done.constant:
        done.effect = "maybe"  # no proof, since a pass of a loop that was not run may have another number


def is_zeros(uses: Uses) -> bool:
    return bool(uses) and all(signs.of(tensor.memory) == "zero" for _, tensor in uses)


def may_name_all(index: Uses, target: Tensor) -> bool:
    """Whether an index is as long as a dimension of the target, or counts up to a length that may be that."""
    is_unsized = min(target.layout.sizes or (strides.SOME,)) < 0
    if is_unsized and any(each.operation in ("arange", "randperm") for _, each in index):
        return True
    shapes = [each.layout.sizes for _, each in index if each.dtype != "bool"]
    return any((size,) in shapes for size in target.layout.sizes or () if size > 0)


def replace_all(done: Write, node: Node | None) -> None:
    """After a write that leaves none of the old values, only zeros flow back to where they came from."""
    done.effect, target = "replaces", done.tensor
    if node is None:
        return
    node.replaces = True
    if not target.is_view or (target.base.region is None and target.layout == target.base.layout):
        node.edges = [edge._replace(is_zero=edge.tensor.memory is target.memory) for edge in node.edges]


def _rebase(tape: Tape, target: Tensor, node: Node) -> None:
    logic, base = tape.at.logic, target.base
    node.in_place = target
    node.keeps |= target.is_view or target.memory.is_viewed  # CopySlices holds the write's own node
    # Where the write does not happen, the new node must lead to the old one and nowhere else.
    node.edges = [edge._replace(guard=logic.both(edge.guard, node.guard)) for edge in node.edges]
    if base.node is not None:
        is_linked = not target.is_view and any(
            edge.tensor.base is base and not edge.tensor.is_view and (edge.hands_on or edge.is_zero)
            for edge in node.edges
        )
        node.edges.append(Edge(logic.without(base.needs, node.guard) if is_linked else base.needs, base.node, target))
    if target.is_view:
        node.edges = [edge._replace(hands_on="") for edge in node.edges]
    base.node = node
    base.needs = logic.either(base.needs, node.guard)
    base.leaf = logic.without(base.leaf, node.guard)


def set_requires_grad(tape: Tape, tensor: Tensor, wanted: Guard) -> None:
    logic, at = tape.at.logic, tape.at
    at.stores.append(tensor.memory.born)
    if logic.both(at.guard, tensor.base.needs):
        if tensor.is_view:
            return
        tensor = tensor.base
    elif tensor.base is not tensor:  # a view of plain data becomes a leaf of its own
        tensor.base, tensor.is_view, tensor.restriction = tensor, False, None
    tensor.may_be_frozen &= at.guard != ALWAYS
    changed = logic.both(at.guard, tensor.leaf)
    if tensor.memory.unknown_source is not None:
        changed = at.guard if not wanted else logic.without(at.guard, tensor.needs)
    tensor.needs = logic.choose(changed, wanted, tensor.needs)
    if not logic.both(changed, wanted):
        return
    tensor.memory.is_trained = True
    tensor.place, tensor.operation = at.site, tensor.operation if tensor.is_parameter else "requires_grad"
    if tensor.node is None or tensor.node.accumulates is None:
        edges = [Edge(logic.negate(changed), tensor.node, tensor)] if tensor.node else []
        tensor.node = Node(at.tick(), ALWAYS, at.site, "leaf", edges, accumulates=tensor)


def make_leaf(tape: Tape, tensor: Tensor, wanted: Guard) -> None:
    """For a new tensor. It exists on the current paths alone, so there are no others to keep apart."""
    guard, tape.at.guard = tape.at.guard, ALWAYS
    set_requires_grad(tape, tensor, wanted)
    tape.at.guard = guard


def detach_in_place(tape: Tape, tensor: Tensor) -> None:
    logic, at, base = tape.at.logic, tape.at, tensor.base
    at.stores.append(tensor.memory.born)
    tape.detached[tensor] = at.clock
    if base.node is not None and base.node.accumulates is None:
        base.node = Node(at.tick(), NEVER, at.site, "detach_", [Edge(logic.negate(at.guard), base.node, base)])
    base.needs = logic.without(base.needs, at.guard)
    base.leaf = logic.either(base.leaf, at.guard)
