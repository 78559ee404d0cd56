"""Applies a row of the operator table to abstract arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gradlint.autograd import forward, signs, strides, vanishing
from gradlint.autograd.state import Forbidden, Node, Tape, Tensor, Uses
from gradlint.autograd.strides import Layout
from gradlint.interpret import containers, loops
from gradlint.interpret.choices import options
from gradlint.interpret.run import Run
from gradlint.interpret.values import Arguments, Const, Keywords, Sequence, Value
from gradlint.model.events import WriteForm
from gradlint.model.guards import ALWAYS, NEVER, Guard
from gradlint.model.limits import LIMITS
from gradlint.operators import table
from gradlint.operators.rows import Form, Operator, Result, Saved
from gradlint.torch_api import arguments as read
from gradlint.torch_api import (
    autocast,
    devices,
    first_times,
    result_types,
    scalar_buffers,
    tensors,
    write_effects,
    writes,
)
from gradlint.torch_api.session import one_sample, session

ONLY_IF_SURE = ("dim", "exponent")
"""Parameters that are nearly always numbers, and change the call when they are tensors, as in `torch.min(q1, q2)`."""
MAY_OVERLAP = frozenset({
    "fill_", "zero_", "masked_fill_", "index_put_", "index_fill_", "triu_", "tril_", "fill_diagonal_",
    *forward.RESHAPES,
})  # fmt: skip

NORMS = ("batchnorm", "groupnorm", "layernorm")
"""They save their operands themselves, and not views of them."""
PRODUCTS = frozenset({"*", "*=", "mul", "mul_", "@", "matmul", "mm"})
HAND_ON_TO = {"+": 2, "+=": 2, "add": 2, "add_": 2, "-": 1, "-=": 1, "sub": 1, "sub_": 1, "clone": 1}
"""How many of its first operands get an operation's own gradient tensor."""
STATISTICS = ("self.running_mean", "self.running_var", "self.num_batches_tracked")
"""A norm's result depends on them only in eval mode."""
RUNNING = frozenset({*STATISTICS, "running_mean", "running_var"})
"""A norm that updates these still returns a new tensor."""
FILLS = frozenset({"copy_", "zero_", "fill_"})
REPLACING = FILLS | {"normal_", "uniform_"}


class Call(NamedTuple):
    """How to apply a row, where the overlay knows more than the table."""

    name: str
    form: WriteForm = "method"
    proves: bool = True
    """Only a tensor can be the first operand."""
    unsaved: frozenset[str] = frozenset()
    """Operands that are copied first, and `result` if that is not saved after all."""
    if_single: frozenset[str] = frozenset()
    """Operands that are copied first unless the batch has one sample."""
    uncast: frozenset[str] = frozenset()
    """Operands that go to a step which autocast leaves alone."""
    sure: bool | None = None
    """Whether what only some samples saved is saved here. None if there is no telling."""
    layout: Layout | None = None
    first_layout: Layout | None = None
    """Of the first of several results."""
    dtype: str | None = None
    cancels: bool = False
    """Its gradient is zero whatever the values."""
    reads_statistics: bool = False
    """In eval mode a norm's backward pass reads its running statistics. The table is measured in training mode."""
    ignores_statistics: bool = False
    saves_views: bool = False
    """What it saves may be a view of an operand, and not the operand itself."""
    gives_view: bool = False
    """Its result is a view of a new tensor."""
    has_kernel: bool = False
    """On CUDA this call goes to a kernel that saves more than the CPU's."""
    saves_last: bool = False
    """Its last result is saved, which the row's samples do not show."""
    negates: bool = False
    """It is a `-` before its first operand, as in `-x` and `1 - x`."""
    gated: Value | None = None
    """The part of the state `hx` that a gate multiplies. It is the one that the row may save."""


def row_of(name: str) -> Operator:
    found = table.operator(name)
    assert found is not None, name
    return found


def bind(row: Operator, arguments: Arguments, keywords: Keywords) -> Keywords:
    names = row.parameters
    bound = dict(zip(names, arguments, strict=False))
    if row.variadic and len(arguments) > len(names):
        bound[names[-1]] = Sequence("tuple", arguments[len(names) - 1 :])
    if keywords:
        bound.update(keywords)
        if "axis" in keywords:
            bound["dim"] = keywords["axis"]
        if "keepdims" in keywords:
            bound["keepdim"] = keywords["keepdims"]
    return bound


class Facts(NamedTuple):
    row: Operator
    possible: frozenset[str]
    """The parameters that can be tensors."""
    required: frozenset[str]
    forms: dict[tuple[frozenset[str], bool], Form]


_FACTS: dict[int, Facts] = {}  # by identity, since hashing a row costs more than applying it


def _facts(row: Operator) -> Facts:
    if id(row) not in _FACTS:
        given = [form.tensors for form in row.forms]
        _FACTS[id(row)] = Facts(row, frozenset().union(*given), frozenset.intersection(*given), {})
    return _FACTS[id(row)]


def _form(row: Operator, facts: Facts, names: frozenset[str], with_dim: bool) -> Form:
    form = facts.forms.get((names, with_dim))
    if form is None:
        form = facts.forms[names, with_dim] = min(
            row.forms, key=lambda f: (len(f.tensors ^ names), f.with_dim not in (None, with_dim), len(f.tensors))
        )
    return form


def _operands(run: Run, facts: Facts, bound: Keywords, call: Call) -> dict[str, Uses]:
    operands = {}
    for name, value in bound.items():
        kind = type(value)
        if kind is Const or name == "out":
            continue
        expected = name in facts.possible or name.startswith("self.")
        expected = expected and (name not in ONLY_IF_SURE or tensors.has_graph(run, value))
        if kind is not tensors.TensorValue and not (expected or tensors.is_tensor(run, value)):
            continue
        if found := tensors.uses(run, value, prove=call.proves and name in facts.required):
            operands[name] = found
    return operands


def apply(run: Run, row: Operator, bound: Keywords, call: Call) -> Value:
    facts = _facts(row)
    operands = _operands(run, facts, bound, call)
    names = frozenset(name for name in operands if name in facts.possible)
    form = _form(row, facts, names, read.given(bound.get("dim")))
    if call.name == "item" and (kept := tensors.peek(run, bound.get("input"))):
        return scalar_buffers.item(run, kept)
    if form.returns == "python":
        return run.unknown(f"it is what `{call.name}` returns", "sequence" if call.name == "tolist" else "number")
    _note_roles(run, form, operands)
    if form.writes - RUNNING:
        written = next(name for name in (*row.parameters, *form.writes) if name in form.writes)

        def update(target: Tensor) -> Value:
            return _update(run, form, {**operands, written: [(ALWAYS, target)]}, target, call)

        return writes.each_target(run, bound.get(written), update, call.proves)
    first = bound.get(row.parameters[0]) if row.parameters else None
    if read.given(bound.get("out")):
        made = [call.layout or result_types.layout_of(run, each, row, form, operands, bound) for each in form.results]
        return _into(run, bound["out"], form, operands, call, made)
    if form.results and form.results[0].alias not in ("none", "sometimes"):
        return tensors.each_tensor(run, first, lambda source: _aliased(run, form, source, call), call.proves)
    return _fresh(run, row, form, operands, bound, call)


def _note_roles(run: Run, form: Form, operands: dict[str, Uses]) -> None:
    """What is saved without getting a gradient is an index or a mask."""
    for saved in form.saves:
        if saved.operand not in form.grad_from or saved.operand == "target":
            note_integers(run, operands.get(saved.operand, []))


def note_integers(run: Run, found: Uses) -> None:
    for _, tensor in found:
        if tensor.memory.assumption is not None:
            session(run).integers |= run.logic.support[tensor.memory.assumption.atom]


def note_labels(run: Run, found: Uses) -> None:
    """What is tested for equality with a number such as -100 holds labels, and so does the argument it is a copy of."""
    for _, tensor in found:
        atoms = run.logic.support[tensor.base.needs] & session(run).assumed
        session(run).integers |= atoms if atoms.bit_count() == 1 else 0


def note_activation(run: Run, value: Value | None) -> None:
    session(run).activations |= _assumed_in(run, value)


def note_factor(run: Run, value: Value | None) -> None:
    session(run).factors |= _assumed_in(run, value)


def _assumed_in(run: Run, value: Value | None) -> int:
    """The atoms of the arguments from which alone a value comes."""
    found = (run.logic.support[tensor.base.needs] & session(run).assumed for _, tensor in tensors.uses(run, value))
    return sum({atoms for atoms in found if atoms.bit_count() == 1})


def _record(run: Run, form: Form, operands: dict[str, Uses], call: Call, policy: str = "") -> Node | None:
    state = session(run)
    tape, logic = state.tape, run.logic
    if not form.grad_from:
        return None
    sources = [found for name, found in operands.items() if name in form.grad_from or name not in form.tensors]
    node = forward.record(tape, call.name, sources, form.keeps or bool(call.sure))
    if node is None:
        return None
    saves, is_needed = form.saves, False
    if call.gated is not None:
        gated, both = tensors.uses(run, call.gated), operands.get("hx", [])
        operands = {**operands, "gated": gated, "hx": both[: len(both) - len(gated)]}
        # The cell state is saved for every gradient, and the hidden state only for that of its weight.
        saves = tuple(
            Saved("gated", form.grad_from, False) if it.operand == "hx" and not it.certain else it for it in saves
        )
    for operand, when, certain in saves:
        found = operands.get(operand)
        if found is None or operand in call.unsaved:
            for _, tensor in found or ():
                if not strides.is_sized(tensor.layout):
                    state.doubt(tensor.memory)  # a size of 1 can spare the copy
            continue
        if not certain and not call.sure:
            for _, tensor in found if call.sure is None else ():
                state.doubt(tensor.memory)
            continue
        guard = ALWAYS if when == form.grad_from else _any_needs(run, when, operands, forward.receives)
        guard = logic.both(guard, one_sample(run)) if operand in call.if_single else guard
        is_needed |= bool(guard)
        if policy and operand not in call.uncast:
            found = [(logic.without(option, autocast.copies(run, policy, tensor)), tensor) for option, tensor in found]
        if operand in form.if_dense or operand in form.if_wide:
            found = [use for use in found if not _is_copied(run, form, operand, use[1])]
        own = operand.startswith("self.")
        for save in forward.save(
            tape, node, found, guard, "parameter" if own else "operand", operand[5:] if own else ""
        ):
            is_simple = not own and not call.saves_views and (len(form.saves) <= 2 or call.name.endswith("Cell"))
            is_kernel = signs.plain(call.name).startswith(NORMS) or (own and call.name.startswith("Conv"))
            save.is_direct = is_simple or is_kernel
            readers = when - dict(form.unread).get(operand, frozenset()) if form.unread else when
            readers = when if call.reads_statistics and operand.startswith("self.running") else readers
            readers = frozenset() if call.ignores_statistics and operand in RUNNING else readers
            if readers != form.grad_from:
                nodes = [
                    tensor.base.node for name in readers for _, tensor in operands.get(name, ()) if tensor.base.needs
                ]
                save.read, save.serves = _any_needs(run, readers, operands), None if None in nodes else nodes
                save.is_apart = readers == when and operand in form.apart
    if (
        form.saves
        and not (node.saves or call.unsaved or call.sure)
        and not (is_needed and (policy or form.if_dense or form.if_wide))
        and form.results[0].saved == "never"
    ):
        # `x *= w` keeps a copy of the old `x`; `addmm` keeps nothing when only its bias needs grad.
        copies_target = bool(form.writes and _any_needs(run, form.grad_from - form.writes, operands))
        node.keeps &= copies_target or not all(saved.certain for saved in form.saves)
    for save in node.saves:
        first_times.note_save(run, save)
    node.cancels = call.cancels
    node.may_cancel = vanishing.compares_twins(node)
    if not call.negates:
        _note_handed_on(run, node, operands, call.name)
    if call.name in PRODUCTS and len(operands) == 2:
        for own_name, other in zip(operands, reversed(operands.values()), strict=True):
            if forward.is_zeros(other):
                _stop_by(node, other, operands[own_name])
    elif call.name.endswith("_norm") and "input" in operands and forward.is_zeros(scale := operands.get("weight", [])):
        _stop_by(node, scale, operands["input"])
    elif call.name == "where" and forward.is_zeros(mask := operands.get("condition", [])):
        _stop_by(node, mask, [use for use in operands.get("input", []) if use not in operands.get("other", [])])
    node.layer = state.layer.site if state.layer else None
    node.constructor = state.layer.site if state.layer and run.site is state.container_call else None
    return node


def _is_copied(run: Run, form: Form, operand: str, tensor: Tensor) -> bool:
    if operand in form.if_dense and not strides.is_contiguous(tensor.layout):
        session(run).doubt(tensor.memory)  # some kernels take channels-last tensors as they are
        return True
    is_widened = operand in form.if_wide and tensor.dtype in autocast.LOW
    if is_widened and devices.kind_of(tensor.device) in ("cuda", "either"):
        session(run).doubt(tensor.memory)  # a fused kernel, such as that of `rms_norm`, takes it as it is
    return is_widened


def _stop_by(node: Node, factor: Uses, scaled: Uses) -> None:
    """A factor of zeros lets no gradient through to what it multiplies."""
    node.zero_by, flowing = factor[0][1].memory, [tensor for _, tensor in scaled]
    node.edges = [edge._replace(is_zero=edge.tensor in flowing) for edge in node.edges]


def _note_handed_on(run: Run, node: Node, operands: dict[str, Uses], name: str) -> None:
    """Mark the edges along which the incoming gradient goes on without a copy."""
    keywords = run.site.keywords or {}
    if name == "sum":
        dims = read.integers(run, keywords.get("dim") or next(iter(run.site.arguments[-1:]), None))
        node.edges = [e._replace(hands_on="expanded") if _sums_several(e.tensor, dims) else e for e in node.edges]
    elif name in HAND_ON_TO:
        given = [[tensor for _, tensor in found] for found in operands.values()]
        whole = strides.broadcast([tensor.layout for found in given for tensor in found]).sizes
        takers = [tensor for found in given[: 1 if "alpha" in keywords else HAND_ON_TO[name]] for tensor in found]
        node.edges = [
            edge._replace(hands_on="same") if edge.tensor in takers and _fills(edge.tensor, whole) else edge
            for edge in node.edges
        ]


def _sums_several(tensor: Tensor, dims: list[int] | None) -> bool:
    sizes = tensor.layout.sizes
    return not sizes or not dims or any(sizes[dim % len(sizes)] != 1 for dim in dims)


def _fills(tensor: Tensor, whole: strides.Sizes | None) -> bool:
    """Whether an operand is not known to be broadcast."""
    sizes = tensor.layout.sizes
    if sizes is None or whole is None:
        return sizes is None or (bool(sizes) and 1 not in sizes and not tensor.is_parameter)
    return len(sizes) == len(whole) and all(own != 1 or size == 1 for own, size in zip(sizes, whole, strict=True))


def _any_needs(
    run: Run, names: frozenset[str], operands: dict[str, Uses], needs: Callable[[Tape, Uses], Guard] = forward.needs
) -> Guard:
    guard = NEVER
    for name, found in operands.items():
        if name in names:
            guard = run.logic.either(guard, needs(session(run).tape, found))
    return guard


def _update(run: Run, form: Form, operands: dict[str, Uses], target: Tensor, call: Call) -> Value:
    tape = session(run).tape
    node = _record(run, form, operands, call)
    write = forward.write(tape, target, call.form, call.name, node, call.name in MAY_OVERLAP)
    if call.name in REPLACING:
        forward.replace_all(write, node)
    values = [use for name, found in operands.items() if name not in form.writes for use in found]
    write.effect = write.effect or write_effects.effect(run, write, values)
    if call.name == "resize_":
        write_effects.resize(run, write)
    if call.name in FILLS:
        write.constant = 0 if call.name == "zero_" else scalar_buffers.constant_in(next(iter(run.site.given()), None))
    elif call.name in ("mul_", "*=") and values and all(signs.of(each.memory) == "zero" for _, each in values):
        write.constant = 0
    forward.note_refill(tape, write)
    if node is not None and call.name == "index_fill_":
        node.may_cancel = forward.may_name_all(operands.get("index", []), target)
    forward.note_values(tape, write, values)
    writes.describe(run, write, values)
    if node is not None and form.results and form.results[0].saved == "always":
        forward.save(tape, node, [(ALWAYS, target)], ALWAYS, "result")
    if call.name in ("t_", "transpose_"):
        dims = read.integers(run, Sequence("tuple", list(run.site.arguments))) if call.name != "t_" else [0, 1]
        target.layout = strides.transposed(target.layout, *dims) if dims and len(dims) == 2 else strides.SCATTERED
    elif form.results and form.results[0].shape == "other":
        target.layout = strides.UNKNOWN
    return tensors.wrap(run, target)


def _into(run: Run, out: Value, form: Form, operands: dict[str, Uses], call: Call, made: list[Layout]) -> Value:
    tape, logic = session(run).tape, run.logic

    def fill(target: Tensor) -> Value:
        wanted = logic.either(_any_needs(run, form.grad_from, operands), target.base.needs if form.grad_from else NEVER)
        write = forward.write(tape, target, "out", call.name, None)
        writes.describe(run, write, [use for found in operands.values() for use in found])
        forward.note_strangers(tape, target, [use for found in operands.values() for use in found])
        write.resizes = 0 in (target.layout.sizes or ()) or any(strides.differ(target.layout, each) for each in made)
        if guard := logic.both(logic.both(run.guard, tape.grad), wanted):
            tape.hazards.append(Forbidden(guard, write, "out", None, call.name))
        return tensors.wrap(run, target)

    if type(out) is Sequence:
        return containers.sequence(run, "tuple", [writes.each_target(run, part, fill, True) for part in out.items])
    return writes.each_target(run, out, fill, False)


def _aliased(run: Run, form: Form, source: Tensor, call: Call) -> Value:
    tape, result = session(run).tape, form.results[0]
    shape = call.layout or (source.layout if result.shape == "same" else strides.SCATTERED)

    def make() -> Value:
        if result.alias == "same":
            return tensors.wrap(run, source)
        if result.alias == "detached":
            return tensors.wrap(run, forward.detached(tape, source, call.name))
        tensor = forward.view(tape, source, shape, call.name)
        tensor.region = tensor
        if result.alias == "memory":
            tensor.counter, tensor.hidden = tensor, "data"
        return tensors.wrap(run, tensor)

    return many(run, make) if form.returns == "many" else make()


def many(run: Run, make: Callable[[], Value], count: int | None = None) -> Value:
    """A tuple of like tensors. If their number is not known, it is as long as its user expects."""
    if count is not None and count <= LIMITS.unrolled:
        return containers.sequence(run, "tuple", [make() for _ in range(count)])
    result = containers.sequence(run, "tuple", [make() for _ in range(loops.PASSES)], True)
    result.spare = [make() for _ in range(7)]
    return result


def _fresh(run: Run, row: Operator, form: Form, operands: dict[str, Uses], bound: Keywords, call: Call) -> Value:
    state, made = session(run), list[Tensor]()
    sources, proven = [], call.proves
    for name, found in operands.items():
        for _, tensor in found:
            proven = proven or (tensor.memory.proven and not name.startswith("self."))
            if call.reads_statistics or name not in STATISTICS:
                sources.append(tensor)
    policy = "" if call.uncast.issuperset(operands) else autocast.policy(run, call.name, sources)
    node = _record(run, form, operands, call, policy)
    numbers = [each for name in _facts(row).possible if name in bound for _, each in options(run, bound[name])]

    def make(result: Result) -> Value:
        shape = (result is form.results[0] and call.first_layout) or call.layout
        shape = shape or result_types.layout_of(run, result, row, form, operands, bound)
        dtype = result_types.dtype_of(result, form, operands, bound, numbers, call.dtype)
        if policy and not (call.dtype or read.given(bound.get("dtype"))):
            dtype = autocast.result_dtype(run, policy, dtype)
        shape = read.in_format(shape, bound) if "memory_format" in bound else shape
        tensor = forward.allocate(state.tape, shape, dtype, call.name, node if result.differentiable else None)
        if "requires_grad" in bound:
            forward.make_leaf(state.tape, tensor, read.flag(run, bound["requires_grad"]))
        tensor.memory.proven, tensor.memory.is_viewed = proven, call.gives_view
        forward.inherit(state.tape, tensor, sources)
        made.append(tensor)
        if result.alias == "sometimes" or (result.saved == "sometimes" and call.sure is None):
            state.doubt(tensor.memory)
        is_saved = result.saved == "always" or (result.saved == "sometimes" and call.sure)
        is_saved = is_saved or (call.saves_last and result is form.results[-1])
        if tensor.memory.is_strange:
            unsaved = [each for saved in form.saves for _, each in operands.get(saved.operand, ())]
            for each in (*unsaved, *[tensor] * bool(is_saved)):
                each.memory.unsaved_at = min(each.memory.unsaved_at, run.clock)
        if node is not None and is_saved and "result" not in call.unsaved:
            for save in forward.save(state.tape, node, [(ALWAYS, tensor)], ALWAYS, "result"):
                save.read = NEVER if call.name == "LSTM" else ALWAYS  # its kernel reads only some steps of its output
        return tensors.wrap(run, tensor)

    if form.returns == "many":
        return many(run, lambda: make(form.results[0]))
    values = [
        containers.sequence(run, "tuple", [make(each) for _ in range(each.members)]) if each.members else make(each)
        for each in form.results
    ]
    if node is not None and call.has_kernel:
        devices.add_kernel_saves(run, node, call.name, operands, made)
    return Sequence("tuple", values, fields=form.fields) if form.returns == "tuple" else values[0]
