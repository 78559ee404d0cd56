"""What the alias analysis knows of torch and of Python's own functions. Facts about operators come from the table."""

from __future__ import annotations

from functools import cache

import libcst as cst

from gradlint.fixes.tree import words
from gradlint.operators import table
from gradlint.operators.rows import Alias, Layer, Operator

METADATA = words(
    "shape size dim ndim ndimension numel nelement dtype device is_cuda is_floating_point "
    "new_zeros new_ones new_empty new_full new_tensor"
)
"""Members of a tensor that do not look at its elements."""
VIEWS = words("T mT H mH data")
MODULE_SETTERS = words(
    "apply bfloat16 cpu cuda double eval float half ipu mtia requires_grad_ share_memory to to_empty train type xpu"
)
"""Methods that return the module that they are called on."""
MODULE_READERS = words(
    "__class__ buffers load_state_dict named_buffers named_parameters parameters state_dict training zero_grad"
)
"""Members of a module that neither run it nor hand on any of its layers."""
NUMBER_FUNCTIONS = words("len int float bool round")
READERS = NUMBER_FUNCTIONS | words(
    "print str repr format range isinstance hasattr type id any all backward grad save_for_backward is_tensor"
)
"""Functions that neither keep, write nor return their arguments."""
BY_IDENTITY = words("grad backward id type is_leaf grad_fn")
"""Functions and attributes that tell a tensor from its copy. For a clone, that is as bad as a write."""
CARRIERS = words("list tuple set dict zip enumerate reversed sorted iter min max sum OrderedDict")
"""Functions whose result holds, or may be, what their arguments hold."""
NAMESPACES = words("torch torch.nn torch.nn.functional")
LAYER_LISTS = words("ModuleList ModuleDict ParameterList ParameterDict")
CONTAINERS = words("ModuleDict ModuleList Sequential")
WRAPPERS = words("Parameter Buffer Variable new from_numpy cuda rearrange repeat")
"""Calls that may share their operand's memory, although no measured row says so."""
LEAF_MAKERS = words("Buffer Parameter Variable requires_grad_")
BY_STORAGE = words(
    "as_strided as_strided_ data_ptr is_contiguous numpy set_ storage storage_offset stride untyped_storage"
)
"""Methods that show how a tensor lies in memory, hand that memory out, or give it another's."""
RESHAPES = words("contiguous flatten ravel rearrange reshape reshape_as")
"""They copy for some strides, and share the memory for others."""
SELECTING = ("fill_diagonal", "index_", "masked_", "put", "scatter", "tril", "triu")
"""How the operators begin that change only some elements. In place they take any strides; their twins keep none."""
PRODUCTS = ("addr", "matmul", "mm", "mv")
"""How the operators end that read an element of an operand for many of the result."""
DRAWS = words("bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_")
DRAWS_LIKE = DRAWS | words("AlphaDropout Dropout alpha_dropout bernoulli dropout rand_like randint_like randn_like")
"""They hand out their numbers in the order in which an operand lies in memory."""
STORING = words("add put")
"""A set's and a queue's methods, which a tensor has too."""
SHARED_WITH_NUMPY = words(
    "all any argmax argmin argsort clip conj cumprod cumsum diagonal dot flatten max mean min nonzero prod ravel "
    "repeat reshape round squeeze std sum swapaxes take trace transpose var view"
)
DTYPE_SWITCHES = words(
    "autocast amp accelerate Accelerator lightning pytorch_lightning Trainer TrainingArguments deepspeed "
    "MixedPrecision MixedPrecisionPolicy mmengine mmcv detectron2 ignite fastai composer trl Fabric "
    "set_autocast_enabled set_autocast_cpu_enabled set_default_dtype set_default_tensor_type"
)
"""Names that switch autocast on, or whose configuration can, or that change the default dtype."""
WIDENING = words("sum nansum prod cumsum cumprod trace")
"""They keep a floating-point dtype, which is all that the table measures, and make every integer a long."""


def operator(name: str) -> Operator | None:
    """The row for a qualified name such as `torch.nn.functional.relu` or `Tensor.add_`."""
    return table.operator(name.replace("torch.nn.functional.", "F."))


def layer(name: str) -> Layer | None:
    return table.layer(last(name)) if name.startswith("torch.nn.") else None


def last(name: str) -> str:
    return name.rpartition(".")[2]


def is_builtin(name: str, among: frozenset[str]) -> bool:
    """Whether a qualified name is one of these names of Python's or torch's own."""
    return name.startswith(("builtins.", "collections.", "torch.", "Tensor.")) and last(name) in among


def may_alias(name: str, row: Operator) -> bool:
    """Whether the result may share memory with an operand. Dropout's does in eval mode, which no row measures."""
    measured = any(result.alias != "none" for form in row.forms for result in form.results)
    return measured or "dropout" in name.lower() or (last(name) in WRAPPERS and last(name) != "repeat")


def results_of(method: str) -> set[tuple[Alias, str]]:
    """What a tensor's method shares with its receiver, and its shape, in each of its forms."""
    row = operator(f"Tensor.{method}")
    return {(each.alias, each.shape) for form in (row.forms if row else ()) for each in form.results}


def is_cast(method: str) -> bool:
    """Whether it may give its receiver again, with each element in its place."""
    return method == "cuda" or results_of(method) in ({("sometimes", "same")}, {("detached", "same")})


def written_parameters(row: Operator, given: set[str]) -> set[str]:
    """The operands that a call may write. No version counter shows a write to running statistics."""
    written = {name for form in row.forms for name in form.writes}
    written |= {name for name in row.parameters if name.startswith("running_")}
    return written | ({"weight"} if "max_norm" in given else set())


@cache
def tensor_parameters(row: Operator) -> frozenset[str]:
    """The parameters that take exactly one tensor in every call. Those of a recurrent layer may be packed or pairs."""
    if row.variadic and len(row.parameters) == 1:
        return frozenset()
    if any(result.members for form in row.forms for result in form.results) or "hx" in row.parameters:
        return frozenset()
    optional = {"weight", "bias"} if "running_mean" in row.parameters else set()
    return frozenset.intersection(*(form.tensors for form in row.forms)) - {"tensors", "indices"} - optional


def gives_one_tensor(row: Operator) -> bool:
    return all(form.returns == "tensor" for form in row.forms)


def bind(row: Operator, call: cst.Call, receiver: cst.BaseExpression | None) -> list[tuple[str, cst.BaseExpression]]:
    """Each operand with the name of its parameter; "" where that is not known."""
    given = [(receiver, False)] if receiver else []
    given += [(each.value, bool(each.star)) for each in call.args if not each.keyword]
    bound, is_lost = [], False
    for index, (value, is_starred) in enumerate(given):
        is_lost |= is_starred or (index >= len(row.parameters) and not row.variadic)
        bound.append(("" if is_lost else row.parameters[min(index, len(row.parameters) - 1)], value))
    return bound + [(each.keyword.value, each.value) for each in call.args if each.keyword]
