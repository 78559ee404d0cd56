"""Matrix products, which save a copy of an operand whose dimensions they cannot merge in a view."""

from __future__ import annotations

from string import digits

from gradlint.autograd import forward, strides
from gradlint.autograd.state import Tensor
from gradlint.autograd.strides import Layout
from gradlint.interpret import containers
from gradlint.interpret.run import Run
from gradlint.interpret.values import Arguments, Keywords, Value, string
from gradlint.torch_api import operations, tensors
from gradlint.torch_api.operations import Call
from gradlint.torch_api.overlay import views
from gradlint.torch_api.session import session


def folds(tensor: Tensor) -> bool:
    """Whether all but the last dimension can be viewed as one."""
    shape = strides.guessed(tensor.layout)
    return strides.mergeable(shape, range(len(shape.sizes or ()) - 1))


def _folds_transposed(tensor: Tensor) -> bool:
    shape = strides.transposed(tensor.layout, -2, -1)
    return strides.mergeable(shape, range(len(shape.sizes or ()) - 1))


def batches(tensor: Tensor) -> bool:
    shape = strides.guessed(tensor.layout, 4)
    return strides.mergeable(shape, range(len(shape.sizes or ()) - 2))


def _batches_if_single(tensor: Tensor) -> bool:
    """Whether it needs no copy if its first size, which is not known, is 1."""
    shape = strides.guessed(tensor.layout, 4)
    sizes = shape.sizes or ()
    has_heads = tensor.layout.sizes is not None or any(step[0] == "swap" for step in tensor.layout.history)
    return has_heads and len(sizes) > 2 and sizes[0] < 0 and strides.mergeable(shape, range(1, len(sizes) - 2))


def linear(run: Run, bound: Keywords, call: Call) -> Call:
    operations.note_activation(run, bound.get("input"))
    sizes, weight = (
        tensors.sizes_of(run, bound.get("input")),
        tensors.sizes_of(run, bound.get("weight") or bound.get("self.weight")),
    )
    shape = Layout((*sizes[:-1], weight[0] if weight else strides.SOME)) if sizes else None
    copied = () if tensors.every(run, bound.get("input"), folds) else ("input",)
    # With a bias, it folds the leading dimensions for one `addmm`, and unfolds the result.
    has_bias = tensors.is_tensor(run, bound.get("bias") or bound.get("self.bias"))
    is_dense = tensors.every(run, bound.get("input"), tensors.is_dense)
    unfolds = has_bias and is_dense and len(sizes or ()) > 2
    views_one = len(sizes or ()) != 2 or "weight" in bound
    return call._replace(unsaved=frozenset(copied), layout=shape, saves_views=views_one, gives_view=unfolds)


def bilinear(run: Run, bound: Keywords, call: Call) -> Call:
    return call._replace(
        unsaved=frozenset(name for name in ("input1", "input2") if not tensors.every(run, bound.get(name), folds))
    )


def matmul(run: Run, bound: Keywords, call: Call) -> Call:
    names = [name for name in bound if name != "out"][:2]
    if len(names) < 2:
        return call
    left, right = (tensors.sizes_of(run, bound[name]) for name in names)
    copied, shape, is_batched = [], None, False
    if call.name in ("mm", "bmm"):
        pass  # they take their operands as they are
    elif right is not None and len(right) <= 2 and (left is None or len(left) > 2):
        needs = forward.needs(session(run).tape, tensors.uses(run, bound[names[1]]))
        copied += [names[0]] if needs and not tensors.every(run, bound[names[0]], folds) else []
    elif left and right and len(left) <= 2 < len(right):  # the same, with both transposed
        needs = forward.needs(session(run).tape, tensors.uses(run, bound[names[0]]))
        copied += [names[1]] if needs and not tensors.every(run, bound[names[1]], _folds_transposed) else []
    else:
        copied, is_batched = [name for name in names if not tensors.every(run, bound[name], batches)], True
    if_single = frozenset(name for name in copied if is_batched and tensors.every(run, bound[name], _batches_if_single))
    copied = [name for name in copied if name not in if_single]
    if left and right:
        batch = strides.broadcast([Layout(left[:-2]), Layout(right[:-2])]).sizes or ()
        shape = Layout((*batch, *left[-2:-1], *right[-1:][: len(right) - 1]))
        if len(left) > 2 and len(right) > 2 and min(batch) > 0:
            own = (left[:-2], right[:-2])
            copied += [n for n, b in zip(names, own, strict=True) if b != batch and max(b) > 1]
    for name in names:
        operations.note_factor(run, bound[name])
    are_matrices = len(left or ()) == len(right or ()) == 2
    return call._replace(unsaved=frozenset(copied), if_single=if_single, layout=shape, saves_views=not are_matrices)


def einsum(run: Run, arguments: Arguments, _: Keywords) -> Value:
    equation = string(arguments[0]) if arguments else None
    operands = (containers.exact(run, arguments[1]) if len(arguments) == 2 else None) or arguments[1:]
    inputs, arrow, output = (equation or "").replace(" ", "").replace("...", ".").partition("->")
    terms = inputs.split(",")
    if not arrow:
        output = "".join(sorted({each for each in inputs if each == "." or inputs.count(each) == 1} - {","}))
    if len(operands) == 1 and output and sorted(terms[0]) == sorted(output) and "." not in output:
        order = [terms[0].index(letter) for letter in output]
        return tensors.each_tensor(
            run, operands[0], lambda source: views.viewed(run, "einsum", source, strides.permuted(source.layout, order))
        )
    if len(operands) != 2:
        return operations.apply(
            run,
            operations.row_of("torch.einsum"),
            {"args": containers.sequence(run, "tuple", operands)},
            Call("einsum"),
        )
    copied = []
    for name, operand, own, other in zip(("input", "other"), operands, terms, terms[::-1], strict=False):
        operations.note_factor(run, operand)
        if not tensors.every(run, operand, lambda tensor: _survives_einsum(tensor, own, other, output)):  # noqa: B023
            copied.append(name)
    is_product = len(terms) == 2 and bool(set(terms[0]) & set(terms[1]) - set(output))
    sizes = dict.fromkeys(output, strides.SOME)
    for term, operand in zip(terms, operands, strict=False):
        known = zip(term, tensors.sizes_of(run, operand) or (), strict=False)
        sizes |= {letter: 1 for letter, size in known if size == 1 and inputs.count(letter) == 1}
    shape = _einsum_result(terms[0], terms[1], output, sizes) if is_product else Layout((strides.SOME,) * len(output))
    shape = shape if output and "." not in output else strides.UNKNOWN
    # Without a sum it multiplies, which only CUDA's autocast lowers.
    uncast = frozenset(() if is_product or not equation or session(run).autocast_on_cuda else ("input", "other"))
    call = Call("einsum", unsaved=frozenset(copied), uncast=uncast, layout=shape, saves_views=True)
    return operations.apply(run, operations.row_of("Tensor.matmul"), {"input": operands[0], "other": operands[1]}, call)


def _einsum_result(left: str, right: str, output: str, sizes: dict[str, int]) -> Layout:
    """It lies as the batched product does. The operands change places if that spares a transposition."""
    batch = [letter for letter in output if letter in left and letter in right]
    rows, columns = ([letter for letter in output if letter not in other] for other in (right, left))
    if rows and columns and output.index(columns[-1]) < output.index(rows[0]):
        rows, columns = columns, rows
    order = batch + rows + columns
    return strides.permuted(
        Layout(tuple(sizes[letter] for letter in order)), [order.index(letter) for letter in output]
    )


def _survives_einsum(tensor: Tensor, own: str, other: str, output: str) -> bool:
    """A contraction becomes one batched product, for which each group of dimensions is merged."""
    if "." in own:
        shape = strides.guessed(tensor.layout, len(own) + 1)
        letters = digits[: len(shape.sizes or ()) - len(own) + 1]
        own, other, output = (each.replace(".", letters) for each in (own, other, output))
    else:
        shape = strides.with_rank(tensor.layout, len(own))
    summed = [letter for letter in own if letter not in output]
    if strides.rank(shape) != len(own) or not output or not any(letter in other for letter in summed):
        return not output or all(letter in other for letter in summed)
    batch = [letter for letter in output if letter in own and letter in other]
    free = [letter for letter in output if letter in own and letter not in other]
    groups = (batch, free, sorted(summed))
    return all(letter in other for letter in summed) and all(
        strides.mergeable(shape, [own.index(letter) for letter in group]) for group in groups
    )
